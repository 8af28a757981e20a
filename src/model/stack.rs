//! What an image holds and where it came from. This travels with it, beside its identity, and
//! holds no credential and no path of the machine that built it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bench::Bench;
use crate::oci::Blob;

use super::gfx::{GPU_TARGETS, Targets};
use super::{Prefix, required};
use crate::oci::Digest;

pub const STACK_FORMAT: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stack {
    pub format: u32,
    /// The version of rocstack that made it.
    pub rocstack: String,
    pub name: String,
    pub params: BTreeMap<String, String>,
    pub base: BaseInfo,
    /// In the order of building. Those that were needed only to build have no `shipped`.
    pub layers: Vec<LayerInfo>,
    /// The Debian packages that rocstack did not install. They are looked for only to publish it, or for its SBOM.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_packages: Vec<InstalledPackage>,
    /// The targets that it has device code for. Empty if that is not known.
    pub gfx_targets: BTreeSet<String>,
    /// The targets that its recipe supports. Empty if that does not say.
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

    pub fn targets(&self) -> Targets {
        Targets {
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
    pub size: u64,
    /// Its diff ID in the image, which `image.exclude` may have changed.
    #[serde(deserialize_with = "required")]
    pub shipped: Option<Digest>,
    #[serde(deserialize_with = "required")]
    pub prefix: Option<Prefix>,
    #[serde(deserialize_with = "required")]
    pub unpinned: Option<String>,
    pub packages: Vec<ArchiveFile>,
    pub sources: Vec<SourceInfo>,
    /// Its copies of the libraries that the benches expect.
    pub libraries: Vec<String>,
}

impl LayerInfo {
    /// A line's worth of what is in it: its sources, and the packages that make up a ROCm stack.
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
    /// A commit, a package's version, a download's file name, or `local`.
    pub version: String,
    #[serde(deserialize_with = "required")]
    pub url: Option<String>,
    #[serde(deserialize_with = "required")]
    pub commit: Option<String>,
    #[serde(deserialize_with = "required")]
    pub sha256: Option<Digest>,
    pub content: Digest,
    pub patches: Vec<Digest>,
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
    /// Its path below the root of any mirror, or a wheel's file name.
    pub file: String,
    pub size: u64,
    pub sha256: Digest,
}

impl ArchiveFile {
    pub fn is_wheel(&self) -> bool {
        self.file.ends_with(".whl")
    }

    /// Of a Debian package, as its file's name has it: `i386` in `pool/libc6_2.41_i386.deb`.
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
