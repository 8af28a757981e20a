//! Works out which files of an image ship: those that `keep` names, and all that any shipped file links to.

use std::collections::{BTreeSet, HashMap, VecDeque};

use globset::{Glob, GlobSet};
use itertools::Itertools;

use super::links::Links;
use super::listing::{Kind, Listed, Listing};
use super::loader::{Found, Loader, OwnFolders, ends, folders};
use super::names::{is_licence, named_by};
use super::tree::{NodeId, ROOT, Route, Tree, is_whiteout};
use crate::oci::EntryPath;
use crate::oci::image::Env;

/// The variables that name files for a loader to open.
const FILE_VARIABLES: [&str; 4] = [
    "LD_PRELOAD",
    "LD_AUDIT",
    "ROCM_KPACK_PATH",
    "ROCM_KPACK_PATH_PREFIX",
];
/// A library is followed once for each list of `DT_RPATH` folders that it inherits, up to this many lists. After
/// that it is followed once more, as if it inherited every such folder, so that the work stays linear.
const MAX_INHERITED_LISTS: usize = 16;

pub struct LayerInput<'a> {
    pub listing: &'a Listing,
    /// Empty for a layer that ships whole.
    pub keep: &'a [Glob],
    pub exclude: &'a GlobSet,
}

/// The first reason that was found for a node to ship.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason<'a> {
    /// `keep` does not apply to it.
    Whole,
    Named(&'a str),
    Licence,
    Variable(&'static str),
    HidesAnother,
    LibraryOf(NodeId),
    InterpreterOf(NodeId),
    KernelsOf(NodeId),
    TargetOf(NodeId),
    /// A folder or link on the way to something that ships.
    OnTheWay,
}

pub struct Selection<'a> {
    pub tree: Tree<'a>,
    /// For each layer, the node of each of its entries.
    pub ids: Vec<Vec<Option<NodeId>>>,
    /// For each node, why it ships, if it does.
    pub reasons: Vec<Option<Reason<'a>>>,
    /// The globs that match nothing, each with its layer.
    pub unmatched: Vec<(usize, &'a str)>,
}

impl Selection<'_> {
    /// Whether the entry at `index` in a layer that has `keep` ships.
    pub fn ships(&self, layer: usize, index: usize, path: &EntryPath) -> bool {
        match self.ids[layer][index] {
            Some(id) => !is_trimmable(path) || self.reasons[id].is_some(),
            None => is_whiteout(path),
        }
    }
}

/// `keep` leaves alone what a system layer has outside `/opt`, such as dpkg's records and the C library.
fn is_trimmable(path: &EntryPath) -> bool {
    path.as_bytes().starts_with(b"opt/")
}

/// `layers` are all of the image's, bottom first. `targets` are the recipe's gfx targets, or none for all.
pub fn select<'a>(
    layers: &[LayerInput<'a>],
    env: &Env,
    targets: &BTreeSet<String>,
) -> Selection<'a> {
    let mut tree = Tree::new();
    let mut ids = Vec::new();
    for (index, layer) in layers.iter().enumerate() {
        ids.push(tree.add_layer(index, layer.listing, |path| {
            path.is_matched_by(layer.exclude)
        }));
    }
    let loader = Loader::new(&tree, env);
    let mut walk = Walk {
        tree: &tree,
        loader: &loader,
        targets,
        reasons: vec![None; tree.nodes.len()],
        pending: VecDeque::new(),
        followed: HashMap::new(),
    };
    let mut unmatched = Vec::new();
    for (index, layer) in layers.iter().enumerate() {
        for glob in layer.keep {
            if !walk.add_named(index, glob) {
                unmatched.push((index, glob.glob()));
            }
        }
    }
    walk.add_environment(env);
    // Top down, so that a library's reason is the user's program and not some file of the base.
    for (layer, ids) in layers.iter().zip(&ids).rev() {
        walk.add_unasked(layer, ids);
        walk.follow_pending();
    }
    let reasons = walk.reasons;
    drop(loader);
    Selection {
        tree,
        ids,
        reasons,
        unmatched,
    }
}

/// The `DT_RPATH` folders of the files that led to a library. `None` stands for those of any file.
type Inherited = Option<Vec<NodeId>>;

/// A shipped file whose own links have yet to be followed.
struct Loaded {
    id: NodeId,
    origin: NodeId,
    inherited: Inherited,
}

struct Walk<'a, 't> {
    tree: &'t Tree<'t>,
    loader: &'t Loader<'t>,
    targets: &'t BTreeSet<String>,
    reasons: Vec<Option<Reason<'a>>>,
    pending: VecDeque<Loaded>,
    /// By a file and its `$ORIGIN`, what it had inherited each time that it was followed.
    followed: HashMap<(NodeId, NodeId), Vec<Inherited>>,
}

impl<'a> Walk<'a, '_> {
    /// Returns whether the glob matches anything in the layer.
    fn add_named(&mut self, layer: usize, glob: &'a Glob) -> bool {
        let reason = Reason::Named(glob.glob());
        let named = named_by(self.tree, layer, glob);
        if !named.entries.is_empty() {
            self.mark_passed(&named.passed);
        }
        for id in &named.entries {
            self.add_entry(*id, reason);
        }
        !named.entries.is_empty()
    }

    fn add_environment(&mut self, env: &Env) {
        let loader = self.loader;
        for route in loader
            .path
            .iter()
            .chain(&loader.library_path)
            .chain(&loader.system)
        {
            self.mark_route(route, Reason::OnTheWay);
        }
        let no_folders = OwnFolders {
            rpath: Vec::new(),
            runpath: None,
        };
        let variables = FILE_VARIABLES.map(|name| (name, env.get(name).map_or("", String::as_str)));
        for (variable, list) in variables
            .into_iter()
            .chain([("/etc/ld.so.preload", loader.preloads)])
        {
            for name in list
                .split([':', ' ', '\t', '\n'])
                .filter(|name| !name.is_empty())
            {
                for found in loader.library(name, &Links::default(), ROOT, &no_folders) {
                    self.add_found(&found, Reason::Variable(variable), Some(Vec::new()));
                }
            }
        }
    }

    /// Adds what ships though no glob names it and nothing links to it.
    fn add_unasked(&mut self, layer: &LayerInput<'_>, ids: &[Option<NodeId>]) {
        let tree = self.tree;
        for (Listed(path, _), id) in layer.listing.0.iter().zip(ids) {
            let Some(id) = id.filter(|id| tree.is_visible(*id)) else {
                continue;
            };
            let node = &tree.nodes[id];
            if layer.keep.is_empty() {
                self.add_entry(id, Reason::Whole);
            } else if !is_trimmable(path) {
                // A package's `/usr/bin/hipcc` is a link into /opt, and must not bring the compiler along.
                if !matches!(node.kind, Kind::Symlink(_)) {
                    self.add_entry(id, Reason::Whole);
                }
            } else if node.hides_another {
                self.add_entry(id, Reason::HidesAnother);
            } else if is_licence(path, node.kind) {
                self.add_entry(id, Reason::Licence);
            } else if node.is_folder() && path.parts().count() == 2 {
                self.mark(id, Reason::OnTheWay);
            }
        }
    }

    /// Ships an entry that a user may open or run. A link to a folder brings that folder, but not what is in it.
    fn add_entry(&mut self, id: NodeId, reason: Reason<'a>) {
        self.mark(id, reason);
        let Some(route) = self.tree.follow(id) else {
            return;
        };
        let reason = match reason {
            Reason::Whole => Reason::TargetOf(id),
            reason => reason,
        };
        self.mark_route(&route, reason);
        // A library's `$ORIGIN` is the folder of the name that was opened, and a program's is that of its real file.
        for name in [id, route.end] {
            self.queue(route.end, self.tree.nodes[name].parent, Some(Vec::new()));
        }
    }

    fn add_found(&mut self, found: &Found, reason: Reason<'a>, inherited: Inherited) {
        self.mark_route(&found.route, reason);
        self.queue(found.route.end, found.origin, inherited);
    }

    fn queue(&mut self, id: NodeId, origin: NodeId, mut inherited: Inherited) {
        if self.tree.nodes[id].links().is_none() {
            return;
        }
        let earlier = self.followed.entry((id, origin)).or_default();
        if earlier.contains(&inherited) || earlier.contains(&None) {
            return;
        }
        if earlier.len() == MAX_INHERITED_LISTS {
            inherited = None;
        }
        earlier.push(inherited.clone());
        self.pending.push_back(Loaded {
            id,
            origin,
            inherited,
        });
    }

    fn follow_pending(&mut self) {
        while let Some(file) = self.pending.pop_front() {
            if let Some(links) = self.tree.nodes[file.id].links() {
                self.follow_libraries(&file, links);
                self.follow_others(&file, links);
            }
        }
    }

    fn follow_libraries(&mut self, file: &Loaded, links: &Links) {
        let mut rpath = self.own_folders(file, &links.rpath).unwrap_or_default();
        rpath.extend(file.inherited.iter().flatten());
        let own = OwnFolders {
            rpath: rpath.into_iter().unique().collect(),
            runpath: self.own_folders(file, &links.runpath),
        };
        let inherited = file.inherited.as_ref().map(|_| own.rpath.clone());
        for name in &links.needed {
            let mut found = self.loader.library(name, links, file.origin, &own);
            // A plug-in inherits the `DT_RPATH` of whichever program opens it.
            if own.runpath.is_none() && (found.is_empty() || file.inherited.is_none()) {
                found.extend(self.loader.libraries_on_any_rpath(name, links));
            }
            for library in &found {
                self.add_found(library, Reason::LibraryOf(file.id), inherited.clone());
            }
        }
    }

    /// The folders of a file's search path. They ship, if only empty, so that the path leads where it did.
    fn own_folders(&mut self, file: &Loaded, search_path: &Option<String>) -> Option<Vec<NodeId>> {
        let routes = folders(self.tree, search_path.as_ref()?, Some(file.origin));
        for route in &routes {
            self.mark_route(route, Reason::OnTheWay);
        }
        Some(ends(&routes).collect())
    }

    fn follow_others(&mut self, file: &Loaded, links: &Links) {
        for name in &links.interpreters {
            if let Some(mut program) = self.loader.program(name) {
                program.origin = self.tree.nodes[program.route.end].parent;
                self.add_found(&program, Reason::InterpreterOf(file.id), Some(Vec::new()));
            }
        }
        for pattern in &links.kpacks {
            for folder in [file.origin, self.tree.nodes[file.id].parent] {
                for archive in self.loader.kpacks(folder, pattern, self.targets) {
                    self.mark_route(&archive.route, Reason::KernelsOf(file.id));
                }
            }
        }
    }

    fn mark_route(&mut self, route: &Route, reason: Reason<'a>) {
        self.mark(route.end, reason);
        self.mark_passed(&route.passed);
    }

    fn mark_passed(&mut self, passed: &[NodeId]) {
        for id in passed {
            self.mark(*id, Reason::OnTheWay);
        }
    }

    /// Ships a node, and the folders that it lies in.
    fn mark(&mut self, mut id: NodeId, mut reason: Reason<'a>) {
        while self.reasons[id].is_none() {
            self.reasons[id] = Some(reason);
            (id, reason) = (self.tree.nodes[id].parent, Reason::OnTheWay);
        }
    }
}
