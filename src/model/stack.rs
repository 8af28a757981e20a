//! What an image holds and where it came from. The record travels with the image, but is no part of its digest. It
//! holds no credential and no path of the machine that built it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bench::Bench;
use crate::oci::Blob;

use super::gfx::{GPU_TARGETS, GfxTargets};
use super::trimming::Trimming;
use super::{Prefix, required};
use crate::oci::Digest;

pub const STACK_FORMAT: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stack {
    pub format: u32,
    /// The version of rocstack that built the image.
    pub rocstack: String,
    /// The recipe's name.
    pub name: String,
    pub params: BTreeMap<String, String>,
    pub base: BaseInfo,
    /// The base that the prefixes were built on, if the image ships on another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_base: Option<BaseInfo>,
    /// The layers in build order. A layer that was needed only to build has no `shipped`.
    pub layers: Vec<LayerInfo>,
    /// The Debian packages that rocstack did not install. Listed only for a published image or an SBOM.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_packages: Vec<InstalledPackage>,
    /// The image's distribution. Given only for a published image or an SBOM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<System>,
    /// By a Debian package's name, its source as dpkg gives it: `NAME` or `NAME (VERSION)`. Given as `system` is.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub source_packages: BTreeMap<String, String>,
    /// The gfx targets that the image has device code for. Empty if unknown.
    pub gfx_targets: BTreeSet<String>,
    /// The gfx targets that the recipe supports. Empty if the recipe does not say.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub gpu_support: BTreeSet<String>,
    pub bench: Bench,
}

impl Stack {
    /// The name of the layer that the image has under this diff ID.
    pub fn layer_name(&self, diff_id: &Digest) -> &str {
        let layer = self
            .layers
            .iter()
            .find(|layer| layer.shipped == Some(*diff_id));
        layer.map_or("base", |layer| &layer.name)
    }

    /// The layers that have `keep`, by name.
    pub fn trimmings(&self) -> impl Iterator<Item = (&str, &Trimming)> {
        let layers = self.layers.iter();
        layers.filter_map(|layer| Some((layer.name.as_str(), layer.trimming.as_ref()?)))
    }

    pub fn targets(&self) -> GfxTargets {
        GfxTargets {
            built: self.gfx_targets.clone(),
            supported: self.gpu_support.clone(),
            is_settable: self.params.contains_key(GPU_TARGETS),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BaseInfo {
    pub description: String,
    pub key: Digest,
    pub packages: Vec<ArchiveFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LayerInfo {
    pub name: String,
    pub key: Digest,
    pub diff_id: Digest,
    /// The size in bytes, uncompressed.
    pub size: u64,
    /// The layer's diff ID in the image, which `keep` or `image.exclude` may have changed. Null if the image lacks the layer.
    #[serde(deserialize_with = "required")]
    pub shipped: Option<Digest>,
    #[serde(deserialize_with = "required")]
    pub prefix: Option<Prefix>,
    /// Why the layer may not be reproducible, or null.
    #[serde(deserialize_with = "required")]
    pub unpinned: Option<String>,
    pub packages: Vec<ArchiveFile>,
    /// The wheels with which the layer's Python packages were built from source.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub build_wheels: Vec<ArchiveFile>,
    /// The names of the Python packages that were built from a folder of one of the `sources`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub projects: Vec<String>,
    pub sources: Vec<SourceInfo>,
    /// The paths of the layer's copies of the libraries that the benches expect.
    pub libraries: Vec<String>,
    /// What `keep` left out of the layer, and why its large files stayed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trimming: Option<Trimming>,
}

impl LayerInfo {
    /// The versions of the layer's sources and of its ROCm, RCCL and MPI packages: few enough for one line.
    pub fn versions(&self) -> Vec<String> {
        let notable = ["rccl", "mpi", "amdhip", "rocm", "hsa-runtime", "hipcc"];
        let is_notable = |package: &&ArchiveFile| {
            self.packages.len() <= 4 || notable.iter().any(|word| package.name.contains(word))
        };
        let sources = self
            .sources
            .iter()
            .map(|source| format!("{} {}", source.name, source.version));
        sources
            .chain(
                self.packages
                    .iter()
                    .filter(is_notable)
                    .map(|package| format!("{} {}", package.name, package.version)),
            )
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceInfo {
    pub name: String,
    /// A commit, a package's version, a download's file name, an image's name, `fetched` or `local`.
    pub version: String,
    #[serde(deserialize_with = "required")]
    pub url: Option<String>,
    #[serde(deserialize_with = "required")]
    pub commit: Option<String>,
    /// The digest of the download, of the image's manifest, or of what a fetch left.
    #[serde(deserialize_with = "required")]
    pub sha256: Option<Digest>,
    /// The digest of the source's files.
    pub content: Digest,
    pub patches: Vec<Digest>,
}

/// A distribution, as its `os-release` names it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct System {
    pub id: String,
    /// The release's number, or its code name if it has none yet.
    pub version: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InstalledPackage {
    pub name: String,
    pub version: String,
    pub architecture: String,
}

/// A file in a package archive, as a lock holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ArchiveFile {
    pub name: String,
    pub version: String,
    /// The path below the root of any mirror, or the file name of a wheel or a source archive.
    pub file: String,
    /// The size in bytes.
    pub size: u64,
    pub sha256: Digest,
}

impl ArchiveFile {
    pub fn is_wheel(&self) -> bool {
        self.file.ends_with(".whl")
    }

    /// A Debian package's architecture, from its file name: `i386` in `pool/libc6_2.41_i386.deb`.
    pub fn architecture(&self) -> Option<&str> {
        let name = self.file.rsplit('/').next()?.strip_suffix(".deb")?;
        name.splitn(3, '_').nth(2)
    }

    pub fn blob(&self) -> Blob {
        Blob {
            digest: self.sha256,
            size: self.size,
        }
    }
}
