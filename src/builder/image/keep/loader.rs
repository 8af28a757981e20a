//! Finds a library, an interpreter or a `.kpack` archive in an image, as glibc's loader and HIP's would.

use std::collections::{BTreeSet, HashMap};

use super::links::Links;
use super::listing::Kind;
use super::tree::{NodeId, ROOT, Route, Tree};
use crate::model::gfx::GfxTargets;
use crate::oci::image::Env;

/// The loader's own folders, on Debian and on other systems.
const SYSTEM_FOLDERS: &str = "/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib/aarch64-linux-gnu:\
    /usr/lib/aarch64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib";
/// What `$LIB` and `$PLATFORM` may stand for.
const LIB: [&str; 4] = [
    "lib/x86_64-linux-gnu",
    "lib/aarch64-linux-gnu",
    "lib64",
    "lib",
];
const PLATFORM: [&str; 3] = ["haswell", "x86_64", "aarch64"];
const GFX_PLACEHOLDER: &str = "@GFXARCH@";

/// A file that the loader opens.
pub struct Found {
    pub route: Route,
    /// The folder that it was found in, which is its `$ORIGIN` even if the name there is a link.
    pub origin: NodeId,
}

/// The folders that one file has the loader search, besides those of the whole image.
pub struct OwnFolders {
    /// The file's `DT_RPATH`, and then those of the files that led to it.
    pub rpath: Vec<NodeId>,
    /// A file with a `DT_RUNPATH` uses no `DT_RPATH`, though it passes on those that it inherited.
    pub runpath: Option<Vec<NodeId>>,
}

pub struct Loader<'a> {
    tree: &'a Tree<'a>,
    pub path: Vec<Route>,
    pub library_path: Vec<Route>,
    /// The folders of `ld.so.conf`, and then the loader's own.
    pub system: Vec<Route>,
    /// The libraries that `/etc/ld.so.preload` lists.
    pub preloads: &'a str,
    /// By a file's name, the folders that have one and that any file's `DT_RPATH` lists.
    on_any_rpath: HashMap<&'a [u8], Vec<NodeId>>,
}

impl<'a> Loader<'a> {
    pub fn new(tree: &'a Tree<'a>, env: &Env) -> Self {
        let variable = |name| env.get(name).map_or("", String::as_str);
        let mut loader = Self {
            tree,
            path: folders(tree, variable("PATH"), None),
            library_path: folders(tree, &variable("LD_LIBRARY_PATH").replace(';', ":"), None),
            system: Vec::new(),
            preloads: "",
            on_any_rpath: HashMap::new(),
        };
        let mut rpath_folders = BTreeSet::new();
        for id in tree.beneath(ROOT) {
            let node = &tree.nodes[id];
            if let Kind::LoaderConfig(listed) = node.kind {
                loader.system.extend(folders(tree, &listed.join(":"), None));
            }
            if let Kind::Preloads(text) = node.kind {
                loader.preloads = text;
            }
            if let Some(rpath) = node.links().and_then(|links| links.rpath.as_ref()) {
                rpath_folders.extend(ends(&folders(tree, rpath, Some(node.parent))));
            }
        }
        loader.system.extend(folders(tree, SYSTEM_FOLDERS, None));
        for folder in rpath_folders {
            for name in tree.nodes[folder].children.keys() {
                loader.on_any_rpath.entry(name).or_default().push(folder);
            }
        }
        loader
    }

    /// The library that `links` gets for `name`, with any builds of it for newer processors.
    pub fn library(
        &self,
        name: &str,
        links: &Links,
        origin: NodeId,
        own: &OwnFolders,
    ) -> Vec<Found> {
        if name.contains('/') {
            let paths = expand(self.tree, name, Some(origin));
            return paths
                .iter()
                .filter_map(|path| self.file(ROOT, path))
                .collect();
        }
        let (rpath, runpath) = match &own.runpath {
            Some(runpath) => (&[][..], &runpath[..]),
            None => (&own.rpath[..], &[][..]),
        };
        let order = (rpath.iter().copied())
            .chain(ends(&self.library_path))
            .chain(runpath.iter().copied())
            .chain(ends(&self.system));
        let mut found = Vec::new();
        for folder in order {
            let variants = self.processor_folders(folder).into_iter();
            found.extend(variants.filter_map(|variant| self.library_in(variant, name, links)));
            if let Some(library) = self.library_in(folder, name, links) {
                found.push(library);
                break;
            }
        }
        found
    }

    /// The folders under `folder` in which the loader looks first, on some processor.
    fn processor_folders(&self, folder: NodeId) -> Vec<NodeId> {
        // Before glibc 2.37 it tries these too, each within those before it.
        const OLDER: [&[u8]; 5] = [b"tls", b"haswell", b"xeon_phi", b"avx512_1", b"x86_64"];
        let mut folders = vec![folder];
        for name in OLDER {
            let inner = folders
                .iter()
                .filter_map(|outer| self.tree.child(*outer, name));
            folders.extend(Vec::from_iter(inner));
        }
        if let Some(levels) = self.tree.child(folder, b"glibc-hwcaps") {
            folders.extend(self.tree.nodes[levels].children.values());
        }
        folders.split_off(1)
    }

    /// Every library of this name that the `DT_RPATH` of some other file would lead to.
    pub fn libraries_on_any_rpath(&self, name: &str, links: &Links) -> Vec<Found> {
        let folders = self.on_any_rpath.get(name.as_bytes()).into_iter().flatten();
        folders
            .filter_map(|folder| self.library_in(*folder, name, links))
            .collect()
    }

    fn library_in(&self, folder: NodeId, name: &str, user: &Links) -> Option<Found> {
        let found = self.file(folder, name)?;
        let machine = self.tree.nodes[found.route.end]
            .links()
            .and_then(|links| links.machine);
        let is_foreign = machine
            .zip(user.machine)
            .is_some_and(|(its, ours)| its != ours);
        (!is_foreign).then_some(found)
    }

    /// A program by its path, or by its name on the `PATH`.
    pub fn program(&self, name: &str) -> Option<Found> {
        if name.contains('/') {
            return self.file(ROOT, name);
        }
        ends(&self.path).find_map(|folder| self.file(folder, name))
    }

    pub fn file(&self, folder: NodeId, path: &str) -> Option<Found> {
        let route = self.tree.resolve(folder, path.as_bytes())?;
        let parent = path.rfind('/').map_or("", |slash| &path[..=slash]);
        let origin = self.tree.resolve(folder, parent.as_bytes())?.end;
        (!self.tree.nodes[route.end].is_folder()).then_some(Found { route, origin })
    }

    /// The archives that a search path of a library in `folder` names for these targets. With none, all targets count.
    pub fn kpacks(&self, folder: NodeId, pattern: &str, targets: &BTreeSet<String>) -> Vec<Found> {
        let Some((before, after)) = pattern.split_once(GFX_PLACEHOLDER) else {
            return Vec::from_iter(self.file(folder, pattern));
        };
        let (parent, start) = before.split_at(before.rfind('/').map_or(0, |slash| slash + 1));
        let end = after.split('/').next().unwrap_or_default();
        let Some(parent) = self.tree.resolve(folder, parent.as_bytes()) else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for name in self.tree.nodes[parent.end].children.keys() {
            let name = String::from_utf8_lossy(name);
            if let Some(target) = name
                .strip_prefix(start)
                .and_then(|rest| rest.strip_suffix(end))
                && serves(target, targets)
            {
                found.extend(self.file(folder, &format!("{before}{target}{after}")));
            }
        }
        found
    }
}

/// Whether HIP may open the archive for `target`, such as `gfx942:xnack+` or `gfx9-4-generic`, on one of `wanted`.
fn serves(target: &str, wanted: &BTreeSet<String>) -> bool {
    let mut bare = target;
    for feature in [":", "-xnack", "-sramecc", "_"] {
        bare = bare.split(feature).next().unwrap_or_default();
    }
    let covers = |code: &str, gpu: &str| {
        let targets = GfxTargets {
            built: [code.to_owned()].into(),
            ..GfxTargets::default()
        };
        targets.can_run_on(gpu)
    };
    let is_wanted = |gpu: &String| covers(bare, gpu) || covers(gpu, bare);
    bare.starts_with("gfx") && (wanted.is_empty() || wanted.iter().any(is_wanted))
}

pub fn ends(routes: &[Route]) -> impl Iterator<Item = NodeId> {
    routes.iter().map(|route| route.end)
}

/// The folders of a search path that are in the image.
pub fn folders(tree: &Tree<'_>, search_path: &str, origin: Option<NodeId>) -> Vec<Route> {
    let paths = search_path
        .split(':')
        .flat_map(|item| expand(tree, item, origin));
    let routes = paths.filter_map(|path| tree.resolve(ROOT, path.as_bytes()));
    routes
        .filter(|route| tree.nodes[route.end].is_folder())
        .collect()
}

/// What a path with the loader's tokens may mean. A relative one depends on the working folder, and is dropped.
fn expand(tree: &Tree<'_>, path: &str, origin: Option<NodeId>) -> Vec<String> {
    let mut paths = vec![path.to_owned()];
    if path.contains('$') {
        let origin = origin.map(|origin| tree.path(origin) + "/");
        let origin = Vec::from_iter(origin.as_deref());
        for (token, values) in [
            ("ORIGIN", &origin[..]),
            ("LIB", &LIB),
            ("PLATFORM", &PLATFORM),
        ] {
            let (plain, braced) = (format!("${token}"), format!("${{{token}}}"));
            if path.contains(&plain) || path.contains(&braced) {
                let pairs = itertools::iproduct!(&paths, values);
                let filled =
                    pairs.map(|(path, value)| path.replace(&braced, value).replace(&plain, value));
                paths = filled.collect();
            }
        }
    }
    paths.retain(|path| path.starts_with('/'));
    paths
}
