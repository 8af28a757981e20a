//! The recipe as resolved: params filled in, layer files merged, every value checked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use indexmap::IndexMap;

use crate::error::Position;
use crate::model::bench::Bench;
use crate::model::gfx::{self, GPU_TARGETS, GfxTargets};
use crate::model::point::Point;
use crate::model::{Name, Prefix};
use crate::oci::image::{Env, Start};
use crate::oci::{Digest, EntryPath};
use crate::text::public_url;

#[derive(Clone, Debug)]
pub struct Recipe {
    pub name: Name,
    pub path: PathBuf,
    pub params: BTreeMap<String, String>,
    /// The params that the matrix varies.
    pub variant: Point,
    pub gpu_support: BTreeSet<String>,
    pub base: Base,
    pub layers: IndexMap<Name, Layer>,
    pub image: ImageSpec,
    pub bench: Bench,
}

impl Recipe {
    /// Whether `value` is in the password or the query of one of its URLs, and in the public part of none.
    pub fn is_url_secret(&self, value: &str) -> bool {
        let plain = |text: &str| {
            percent_encoding::percent_decode_str(text)
                .decode_utf8_lossy()
                .into_owned()
        };
        let urls = self.urls();
        let value = plain(value);
        urls.iter().any(|url| plain(url).contains(&value))
            && !urls
                .iter()
                .any(|url| plain(&public_url(url)).contains(&value))
    }

    /// The URLs in the recipe's sources, repositories and scripts.
    fn urls(&self) -> Vec<&str> {
        let mut urls = Vec::new();
        for layer in self.layers.values() {
            urls.extend(layer.run.iter().flat_map(|run| crate::text::urls_in(run)));
            for Archive { url, key } in layer.repositories.iter().flat_map(|repo| &repo.archive) {
                urls.push(url);
                urls.extend(key.urls());
            }
            for source in layer.sources.values() {
                match &source.origin {
                    Origin::Url(download) => urls.extend(download.urls()),
                    Origin::Git(git) => urls.push(&git.url),
                    Origin::Path { .. } | Origin::Debian(_) | Origin::Stored(_) => {}
                }
            }
        }
        urls
    }

    /// The gfx targets, as far as they are known before anything is built.
    pub fn targets(&self) -> GfxTargets {
        let listed = self.params.get(GPU_TARGETS);
        GfxTargets {
            built: listed.map(|list| gfx::listed_in(list)).unwrap_or_default(),
            supported: self.gpu_support.clone(),
            is_settable: listed.is_some(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Base {
    Debian(String),
    Image(String),
    Rootfs(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Layer {
    /// Where the recipe names the layer.
    pub position: Position,
    pub prefix: Option<Prefix>,
    pub needs: Vec<Need>,
    pub build_needs: Vec<Need>,
    pub run_needs: Vec<Need>,
    pub packages: Vec<String>,
    pub build_packages: Vec<String>,
    pub pip: Vec<String>,
    pub repositories: Vec<AptRepository>,
    pub sources: IndexMap<Name, Source>,
    pub run: Option<String>,
    pub env: Env,
    pub paths: BTreeMap<String, Vec<String>>,
    pub check: Vec<String>,
    pub network: bool,
}

impl Layer {
    pub fn empty(position: Position) -> Self {
        Self {
            position,
            prefix: None,
            needs: Vec::new(),
            build_needs: Vec::new(),
            run_needs: Vec::new(),
            packages: Vec::new(),
            build_packages: Vec::new(),
            pip: Vec::new(),
            repositories: Vec::new(),
            sources: IndexMap::new(),
            run: None,
            env: Env::new(),
            paths: BTreeMap::new(),
            check: Vec::new(),
            network: false,
        }
    }
}

/// A mention of a layer.
#[derive(Clone, Debug)]
pub struct Need {
    pub name: Name,
    pub position: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AptRepository {
    /// `None` for another suite of the base's own mirror.
    pub archive: Option<Archive>,
    pub suite: String,
    pub components: Vec<String>,
    pub priority: Option<i16>,
}

/// Where a repository is, and the key that signs it.
#[derive(Clone, Debug, PartialEq)]
pub struct Archive {
    pub url: String,
    pub key: Download,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub position: Position,
    pub origin: Origin,
    pub patches: Vec<PathBuf>,
    /// The build needs the content of files in Git LFS, and must not get their pointers.
    pub lfs: bool,
}

#[derive(Clone, Debug)]
pub enum Origin {
    /// A folder or file on this machine, or only the `subdirs` of that folder.
    Path {
        root: PathBuf,
        subdirs: Vec<EntryPath>,
    },
    Url(Download),
    Git(GitSource),
    Debian(String),
    /// A snapshot in the store, which only a replay bundle gives.
    Stored(Digest),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Download {
    pub url: String,
    /// Tried in order after `url`.
    pub mirrors: Vec<String>,
    pub sha256: Option<Digest>,
}

impl Download {
    pub fn urls(&self) -> impl Iterator<Item = &str> {
        [&self.url]
            .into_iter()
            .chain(&self.mirrors)
            .map(String::as_str)
    }
}

#[derive(Clone, Debug)]
pub struct GitSource {
    pub url: String,
    pub rev: String,
    pub subdirs: Vec<EntryPath>,
    pub submodules: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ImageSpec {
    pub layers: Vec<Need>,
    pub exclude: Vec<globset::Glob>,
    pub env: Env,
    pub labels: BTreeMap<String, String>,
    pub start: Start,
    pub has_history: bool,
    pub has_apt_sources: bool,
}
