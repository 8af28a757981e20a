//! What an image holds and where it came from. This travels with it, beside its identity, and
//! holds no credential and no path of the machine that built it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::base::Pin;
use super::inventory::with_loaded_librccl;
use super::{Builder, Made};
use crate::error::Result;
use crate::gfx::Targets;
use crate::oci::Digest;
use crate::oci::image::Env;
use crate::recipe::bench::Bench;
use crate::recipe::{Base, GPU_TARGETS, Name, Origin, Prefix};
use crate::source::{ArchiveFile, Identified, Pinned};
use crate::text::{public_url, without_secrets};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stack {
    pub format: u32,
    /// The version of rocstack that made it.
    pub rocstack: String,
    pub name: String,
    pub params: BTreeMap<String, String>,
    pub base: BaseInfo,
    /// In the order of building. Those that were needed only to build have no `shipped`.
    pub layers: Vec<LayerInfo>,
    /// The targets that it has device code for. Empty if that is not known.
    pub gfx_targets: BTreeSet<String>,
    /// The targets that its recipe supports. Empty if that does not say.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub gpu_support: BTreeSet<String>,
    pub bench: Bench,
}

impl Stack {
    pub fn targets(&self) -> Targets {
        Targets {
            built: self.gfx_targets.clone(),
            supported: self.gpu_support.clone(),
            is_settable: self.params.contains_key(GPU_TARGETS),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaseInfo {
    pub description: String,
    pub key: Digest,
    pub packages: Vec<ArchiveFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LayerInfo {
    pub name: String,
    pub key: Digest,
    pub diff_id: Digest,
    pub size: u64,
    /// Its diff ID in the image, which `image.exclude` may have changed.
    pub shipped: Option<Digest>,
    pub prefix: Option<Prefix>,
    pub unpinned: Option<String>,
    pub packages: Vec<ArchiveFile>,
    pub sources: Vec<SourceInfo>,
    /// Its copies of the libraries that the benches expect.
    pub libraries: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceInfo {
    pub name: String,
    /// A commit, a package's version, a download's file name, or `local`.
    pub version: String,
    pub url: Option<String>,
    pub commit: Option<String>,
    pub sha256: Option<Digest>,
    pub content: Digest,
    pub patches: Vec<Digest>,
}

impl LayerInfo {
    /// A line's worth of what is in it: its sources, and the packages that make up a ROCm stack.
    pub fn versions(&self) -> Vec<String> {
        let notable = ["rccl", "mpi", "amdhip", "rocm", "hsa-runtime", "hipcc"];
        let is_notable = |package: &&ArchiveFile| {
            self.packages.len() <= 4 || notable.iter().any(|word| package.name.contains(word))
        };
        let sources = self.sources.iter().map(|source| format!("{} {}", source.name, source.version));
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

impl SourceInfo {
    fn new(name: &Name, source: &Identified) -> Self {
        let public = |url: &str| {
            let is_remote = !url.starts_with('/') && !url.starts_with("file:");
            is_remote.then(|| public_url(url))
        };
        let (version, url, commit, sha256) = match &source.pinned {
            Pinned::Local => (format!("local {}", source.input.content.short()), None, None, None),
            Pinned::Url(download, sha256) => {
                (download.file_name(), public(&download.url), None, Some(*sha256))
            }
            Pinned::Git(git, commit) => {
                (format!("{commit:.12}"), public(&git.url), Some(commit.clone()), None)
            }
            Pinned::Debian(_, file) => (file.version.clone(), None, None, Some(file.sha256)),
        };
        Self {
            name: name.to_string(),
            version,
            url,
            commit,
            sha256,
            content: source.input.content,
            patches: source.input.patches.clone(),
        }
    }
}

impl Builder<'_> {
    /// `env` is the image's.
    pub(super) fn stack(&self, shipped: &[Made], env: &Env) -> Result<Stack> {
        let bench = &self.recipe.bench;
        let expectations = bench.all_settings().filter_map(|settings| settings.expect.as_ref());
        let expected: Vec<&String> = expectations.flat_map(|expect| expect.libraries.keys()).collect();
        let is_expected = |path: &&String| {
            expected.iter().any(|name| path.rsplit('/').next().is_some_and(|file| file.starts_with(*name)))
        };
        let task = self.session.events.task("image");
        let mut layers = Vec::new();
        for id in self.plan.order(&self.plan.image) {
            let (step, made) = (&self.plan.steps[id], self.made(id)?);
            let in_image = self
                .plan
                .image
                .iter()
                .zip(shipped)
                .find(|(shipped, _)| **shipped == id)
                .map(|(_, made)| made);
            layers.push(LayerInfo {
                name: step.name.clone(),
                key: made.key,
                diff_id: made.diff_id(),
                size: in_image.unwrap_or(made).record.blob.size,
                shipped: in_image.map(Made::diff_id),
                prefix: step.layer.prefix.clone(),
                unpinned: made.unpinned.map(String::from),
                packages: self.packages(id, &task)?.to_vec(),
                sources: self
                    .sources(id)?
                    .iter()
                    .map(|(name, source)| SourceInfo::new(name, source))
                    .collect(),
                libraries: made.record.inventory.libraries.iter().filter(is_expected).cloned().collect(),
            });
        }
        let inventories: Vec<_> = shipped.iter().map(|made| &made.record.inventory).collect();
        let library_path = env.get("LD_LIBRARY_PATH").map_or("", String::as_str);
        let found = with_loaded_librccl(&inventories, library_path).map(|layer| &layer.gfx_targets);
        let declared = self.recipe.targets();
        let pin = self.base_pin()?;
        let description = match &self.recipe.base {
            Base::Debian(suite) => format!("debian {suite}"),
            Base::Image(name) => format!("image {name}"),
            Base::Rootfs(path) => format!("rootfs {}", path.file_name().unwrap_or_default().display()),
        };
        Ok(Stack {
            format: FORMAT,
            rocstack: env!("CARGO_PKG_VERSION").to_owned(),
            name: self.recipe.name.to_string(),
            params: self.public_params(),
            base: BaseInfo {
                description,
                key: pin.key()?,
                packages: if let Pin::Debian(packages) = pin { packages.clone() } else { Vec::new() },
            },
            layers,
            gfx_targets: found.filter(|found| !found.is_empty()).cloned().unwrap_or(declared.built),
            gpu_support: declared.supported,
            bench: bench.clone(),
        })
    }

    fn public_params(&self) -> BTreeMap<String, String> {
        let mut host_paths: Vec<String> = Vec::new();
        let mut add = |path: &std::path::Path| host_paths.push(path.display().to_string());
        if let Base::Rootfs(path) = &self.recipe.base {
            add(path);
        }
        for source in self.recipe.layers.values().flat_map(|layer| layer.sources.values()) {
            source.patches.iter().for_each(|patch| add(patch));
            match &source.origin {
                Origin::Path { root, .. } => add(root),
                Origin::Git(git) if git.url.starts_with('/') => add(git.url.as_ref()),
                _ => {}
            }
        }
        let mounts = self.recipe.bench.all_settings().flat_map(|settings| settings.mounts.iter().flatten());
        mounts.filter_map(|mount| mount.source.as_deref()).for_each(add);
        let urls = self.recipe.urls();
        let public = |value: &String| {
            if value.starts_with("file:")
                || value.contains('/') && host_paths.iter().any(|path| path.contains(value))
            {
                "(a local path)".to_owned()
            } else if value.contains("://") {
                without_secrets(value)
            } else if is_secret_of(&urls, value) {
                "(a secret of a URL)".to_owned()
            } else {
                value.clone()
            }
        };
        self.recipe.params.iter().map(|(name, value)| (name.clone(), public(value))).collect()
    }
}

/// Whether `value` is in the password or the query of some URL, and in no URL's public part.
fn is_secret_of(urls: &[&str], value: &str) -> bool {
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let value = decoded(value);
    urls.iter().any(|url| decoded(url).contains(&value))
        && !urls.iter().any(|url| decoded(&public_url(url)).contains(&value))
}
