//! The recipe as resolved: params filled in, layer files merged, every value checked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use indexmap::IndexMap;

use super::listed::ListedValue;
use crate::error::Position;
use crate::model::bench::Bench;
use crate::model::gfx::{self, GPU_TARGETS, GfxTargets};
use crate::model::point::Point;
use crate::model::{Name, Prefix};
use crate::oci::image::{Env, Start};
use crate::oci::{Digest, EntryPath};
use crate::text::{public_url, urls_in};

#[derive(Clone, Debug)]
pub struct Recipe {
    pub name: Name,
    pub path: PathBuf,
    pub params: BTreeMap<String, String>,
    /// The listed params that the recipe and its layer files use.
    pub listed: Vec<ListedValue>,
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
        urls.extend(self.image.run.iter().flat_map(|run| urls_in(run)));
        for layer in self.layers.values() {
            let texts = layer.run.iter().chain(&layer.pip);
            urls.extend(texts.flat_map(|text| urls_in(text)));
            for Archive { url, key } in layer.repositories.iter().flat_map(|repo| &repo.archive) {
                urls.push(url);
                urls.extend(key.iter().flat_map(Download::urls));
            }
            for source in layer.sources.values() {
                match &source.origin {
                    Origin::Url(download) => urls.extend(download.urls()),
                    Origin::Git(git) => urls.push(&git.url),
                    Origin::Fetch(fetch) => urls.extend(urls_in(&fetch.script)),
                    _ => {}
                }
            }
        }
        urls
    }

    /// The base that the image ships on.
    pub fn shipped_base(&self) -> &Base {
        self.image.base.as_ref().unwrap_or(&self.base)
    }

    /// The build's base, and the image's if it has its own.
    pub fn bases_mut(&mut self) -> impl Iterator<Item = &mut Base> {
        [&mut self.base].into_iter().chain(&mut self.image.base)
    }

    /// The names in every `secrets`.
    pub fn secret_names(&self) -> BTreeSet<&String> {
        let mut names = BTreeSet::new();
        for layer in self.layers.values() {
            names.extend(&layer.secrets);
            names.extend(layer.fetches().flat_map(|fetch| &fetch.secrets));
        }
        names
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
    /// The lines of a requirements file, as [`super::requirements`] writes them.
    pub pip: Vec<String>,
    pub repositories: Vec<AptRepository>,
    pub sources: IndexMap<Name, Source>,
    pub run: Option<String>,
    pub secrets: Vec<String>,
    pub keep: Vec<globset::Glob>,
    pub env: Env,
    pub paths: BTreeMap<String, Vec<String>>,
    pub check: Vec<String>,
    pub network: bool,
    pub ccache: bool,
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
            secrets: Vec::new(),
            keep: Vec::new(),
            env: Env::new(),
            paths: BTreeMap::new(),
            check: Vec::new(),
            network: false,
            ccache: false,
        }
    }

    /// The source that the script starts in.
    pub fn first_source(&self) -> Option<&Name> {
        let mut names = self.sources.keys();
        names.find(|name| !super::pip::is_implied_source(name))
    }

    pub fn fetches(&self) -> impl Iterator<Item = &Fetch> {
        self.sources.values().filter_map(Source::fetch)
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

/// Where a repository is, and the key that signs it unless it is `trusted`.
#[derive(Clone, Debug, PartialEq)]
pub struct Archive {
    pub url: String,
    pub key: Option<Download>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub position: Position,
    pub origin: Origin,
    pub patches: Vec<PathBuf>,
    /// The build needs the content of files in Git LFS, and must not get their pointers.
    pub lfs: bool,
    /// A `path` keeps the files that git ignores, as wheels usually are.
    pub keeps_ignored: bool,
}

impl Source {
    pub fn new(position: Position, origin: Origin) -> Self {
        Self {
            position,
            origin,
            patches: Vec::new(),
            lfs: true,
            keeps_ignored: false,
        }
    }

    pub fn fetch(&self) -> Option<&Fetch> {
        match &self.origin {
            Origin::Fetch(fetch) => Some(fetch),
            _ => None,
        }
    }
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
    Image(ImageSource),
    Fetch(Fetch),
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

#[derive(Clone, Debug)]
pub struct ImageSource {
    pub reference: String,
    pub subdirs: Vec<EntryPath>,
}

/// A source that a script makes.
#[derive(Clone, Debug)]
pub struct Fetch {
    /// The source's name.
    pub name: Name,
    pub script: String,
    pub secrets: Vec<String>,
    /// The sources and prefix layers that the script sees, with globs of a source's files. With `None` it sees all.
    pub reads: Option<BTreeMap<Name, Vec<globset::Glob>>>,
}

#[derive(Clone, Debug, Default)]
pub struct ImageSpec {
    pub base: Option<Base>,
    pub run: Option<String>,
    /// Where the recipe has `run`.
    pub run_position: Option<Position>,
    pub layers: Vec<Need>,
    pub exclude: Vec<globset::Glob>,
    pub env: Env,
    pub labels: BTreeMap<String, String>,
    pub start: Start,
    pub has_history: bool,
    pub has_apt_sources: bool,
}
