//! An image's files, as its layers stack up, and the resolving of a path among them.

use std::collections::{BTreeMap, HashMap};

use super::links::Links;
use super::listing::{Kind, Listed, Listing};
use crate::oci::EntryPath;

pub type NodeId = usize;
pub const ROOT: NodeId = 0;

/// Linux gives up on a path after this many symbolic links.
const MAX_SYMLINKS: usize = 40;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";

pub struct Node<'a> {
    pub parent: NodeId,
    pub name: &'a [u8],
    /// For a hard link, the kind of its first name.
    pub kind: &'a Kind,
    /// The topmost layer that has the entry.
    pub layer: usize,
    /// The entry hides a lower layer's, which would show again without it.
    pub hides_another: bool,
    pub children: BTreeMap<&'a [u8], NodeId>,
}

impl<'a> Node<'a> {
    pub fn is_folder(&self) -> bool {
        *self.kind == Kind::Folder
    }

    pub fn links(&self) -> Option<&'a Links> {
        match self.kind {
            Kind::Linked(_, links) => Some(links),
            _ => None,
        }
    }
}

/// Where a path leads.
pub struct Route {
    pub end: NodeId,
    /// The links and folders on the way, all of which must be there for the path to work.
    pub passed: Vec<NodeId>,
}

pub struct Tree<'a> {
    /// Entries that a higher layer hides are still here, but no folder has them.
    pub nodes: Vec<Node<'a>>,
}

pub fn is_whiteout(path: &EntryPath) -> bool {
    path.name().starts_with(WHITEOUT)
}

impl<'a> Tree<'a> {
    pub fn new() -> Self {
        let mut tree = Self { nodes: Vec::new() };
        tree.push(ROOT, b"", &Kind::Folder, 0);
        tree
    }

    /// Puts a layer on top. Returns the node of each of its entries, which an excluded one and a whiteout lack.
    pub fn add_layer(
        &mut self,
        layer: usize,
        listing: &'a Listing,
        is_excluded: impl Fn(&EntryPath) -> bool,
    ) -> Vec<Option<NodeId>> {
        let mut first_names = HashMap::new();
        for Listed(path, kind) in &listing.0 {
            if is_whiteout(path) {
                self.white_out(layer, path);
            } else if let Kind::HardLink(first) = kind {
                first_names.insert(first, None);
            }
        }
        let mut ids = Vec::with_capacity(listing.0.len());
        for Listed(path, own_kind) in &listing.0 {
            if let Some(slot) = first_names.get_mut(path) {
                *slot = Some(own_kind);
            }
            let kind = match own_kind {
                Kind::HardLink(first) => first_names.get(first).copied().flatten(),
                _ => None,
            };
            if is_whiteout(path) || is_excluded(path) {
                ids.push(None);
                continue;
            }
            let folder = self.folder_of(layer, path);
            ids.push(Some(self.put(
                folder,
                path.name(),
                kind.unwrap_or(own_kind),
                layer,
            )));
        }
        ids
    }

    fn white_out(&mut self, layer: usize, path: &'a EntryPath) {
        let folder = self.folder_of(layer, path);
        let children = &mut self.nodes[folder].children;
        if path.name() == OPAQUE {
            children.clear();
        } else if let Some(name) = path.name().strip_prefix(WHITEOUT) {
            children.remove(name);
        }
    }

    /// The folder that `path` lies in, which is made if need be.
    fn folder_of(&mut self, layer: usize, path: &'a EntryPath) -> NodeId {
        let mut folder = ROOT;
        let depth = path.parts().count().saturating_sub(1);
        for name in path.parts().take(depth) {
            folder = self.put(folder, name, &Kind::Folder, layer);
        }
        folder
    }

    /// A folder merges with one that is there. Any other entry replaces what is there.
    fn put(&mut self, folder: NodeId, name: &'a [u8], kind: &'a Kind, layer: usize) -> NodeId {
        let old = self.child(folder, name);
        if let Some(old) = old.filter(|old| self.nodes[*old].is_folder() && *kind == Kind::Folder) {
            self.nodes[old].layer = layer;
            return old;
        }
        let id = self.push(folder, name, kind, layer);
        self.nodes[id].hides_another = old.is_some();
        self.nodes[folder].children.insert(name, id);
        id
    }

    fn push(&mut self, parent: NodeId, name: &'a [u8], kind: &'a Kind, layer: usize) -> NodeId {
        self.nodes.push(Node {
            parent,
            name,
            kind,
            layer,
            hides_another: false,
            children: BTreeMap::new(),
        });
        self.nodes.len() - 1
    }

    pub fn child(&self, folder: NodeId, name: &[u8]) -> Option<NodeId> {
        self.nodes[folder].children.get(name).copied()
    }

    /// Whether no higher layer has removed or replaced the node, or a folder that it lies in.
    pub fn is_visible(&self, mut id: NodeId) -> bool {
        while id != ROOT {
            let node = &self.nodes[id];
            if self.child(node.parent, node.name) != Some(id) {
                return false;
            }
            id = node.parent;
        }
        true
    }

    /// `top` and all that lies in it, in the order of their paths. Links are not followed.
    pub fn beneath(&self, top: NodeId) -> Vec<NodeId> {
        let mut found = Vec::new();
        let mut pending = vec![top];
        while let Some(id) = pending.pop() {
            found.push(id);
            pending.extend(self.nodes[id].children.values().rev());
        }
        found
    }

    /// A node's absolute path. The root's is empty, so that a name can follow any.
    pub fn path(&self, mut id: NodeId) -> String {
        let mut names = Vec::new();
        while id != ROOT {
            names.push(String::from_utf8_lossy(self.nodes[id].name));
            id = self.nodes[id].parent;
        }
        names.iter().rev().flat_map(|name| ["/", name]).collect()
    }

    /// Resolves a path as the kernel does, with every link. A relative one starts in `folder`.
    pub fn resolve(&self, folder: NodeId, path: &[u8]) -> Option<Route> {
        let is_slash = |byte: &u8| *byte == b'/';
        let mut at = if path.starts_with(b"/") { ROOT } else { folder };
        let mut pending = Vec::from_iter(path.rsplit(is_slash));
        let mut passed = Vec::new();
        let mut symlinks = 0;
        while let Some(name) = pending.pop() {
            if name == b".." {
                passed.push(at);
                at = self.nodes[at].parent;
            } else if !matches!(name, b"" | b".") {
                let next = self.child(at, name)?;
                let Kind::Symlink(target) = self.nodes[next].kind else {
                    at = next;
                    continue;
                };
                symlinks += 1;
                if symlinks > MAX_SYMLINKS {
                    return None;
                }
                passed.push(next);
                pending.extend(target.rsplit(is_slash));
                if target.starts_with(b"/") {
                    at = ROOT;
                }
            }
        }
        Some(Route { end: at, passed })
    }

    /// Where an entry leads: to itself, unless it is a link.
    pub fn follow(&self, id: NodeId) -> Option<Route> {
        self.resolve(self.nodes[id].parent, self.nodes[id].name)
    }
}
