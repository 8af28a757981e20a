//! What `keep` does to one layer: the entries that ship, and an account of it for the image's users.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::listing::{Listed, Listing};
use super::select::{Reason, Selection};
use super::tree::{NodeId, ROOT, Tree};
use crate::model::trimming::{KeptFile, LeftOut, Trimming};
use crate::oci::EntryPath;

const LARGE_FILE: u64 = 1 << 20;
const MAX_LARGE_FILES: usize = 100;
const MAX_LARGE_PARTS: usize = 20;
/// The paths that are left out travel with the image, in its manifest.
const MAX_PATHS: usize = 3000;
/// How many steps of a chain of libraries a reason names.
const MAX_STEPS: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Decision {
    /// The entries that ship, in the layer's order.
    pub shipped: Vec<EntryPath>,
    /// The entries that do not ship, but hold the content of a hard link that does.
    pub holders: BTreeSet<EntryPath>,
    pub trimming: Trimming,
}

pub fn decide(selection: &Selection<'_>, layer: usize, listing: &Listing) -> Decision {
    let tree = &selection.tree;
    let mut decision = Decision {
        shipped: Vec::new(),
        holders: BTreeSet::new(),
        trimming: Trimming::default(),
    };
    let (mut kept, mut left_out) = (Vec::new(), Vec::new());
    for (index, Listed(path, kind)) in listing.0.iter().enumerate() {
        let id = selection.ids[layer][index];
        if selection.ships(layer, index, path) {
            decision.shipped.push(path.clone());
            decision.holders.extend(kind.first_name().cloned());
            kept.extend(id);
        } else if let Some(id) =
            id.filter(|id| !tree.nodes[*id].is_folder() && tree.is_visible(*id))
        {
            // A hard link has no size of its own, so no bytes count twice.
            left_out.push((id, kind.size()));
        }
    }
    let unmatched = selection.unmatched.iter().filter(|(of, _)| *of == layer);
    let parts = parts(selection, &left_out);
    decision.trimming = Trimming {
        files_left_out: left_out.len() as u64,
        bytes_left_out: left_out.iter().map(|(_, size)| size).sum(),
        largest_left_out: largest_parts(tree, &parts),
        largest_kept: largest_kept(selection, kept),
        unmatched: unmatched.map(|(_, glob)| glob.to_string()).collect(),
        paths_left_out: paths(tree, &left_out, &parts),
    };
    decision
}

/// What is left out, as few nodes as can say it, with their sizes. A folder stands for all that lies in it.
fn parts(selection: &Selection<'_>, left_out: &[(NodeId, u64)]) -> BTreeMap<NodeId, u64> {
    let mut parts = BTreeMap::new();
    for (id, size) in left_out {
        let mut top = *id;
        loop {
            let parent = selection.tree.nodes[top].parent;
            if parent == ROOT || selection.reasons[parent].is_some() {
                break;
            }
            top = parent;
        }
        *parts.entry(top).or_default() += size;
    }
    parts
}

/// A folder's path ends with a slash.
fn shown(tree: &Tree<'_>, id: NodeId) -> String {
    let slash = if tree.nodes[id].is_folder() { "/" } else { "" };
    tree.path(id) + slash
}

fn largest_parts(tree: &Tree<'_>, parts: &BTreeMap<NodeId, u64>) -> Vec<LeftOut> {
    let largest = parts.iter().sorted_by_key(|(_, size)| Reverse(**size));
    let part = |(id, size): (&NodeId, &u64)| LeftOut {
        path: shown(tree, *id),
        size: *size,
    };
    largest.take(MAX_LARGE_PARTS).map(part).collect()
}

/// Every path if there are few. Otherwise the files that are looked for by name come first, and then the parts.
fn paths(
    tree: &Tree<'_>,
    left_out: &[(NodeId, u64)],
    parts: &BTreeMap<NodeId, u64>,
) -> Vec<String> {
    let files = left_out.iter().map(|(id, _)| *id);
    if left_out.len() <= MAX_PATHS {
        return files.map(|id| tree.path(id)).collect();
    }
    let is_sought_by_name = |id: &NodeId| {
        let node = &tree.nodes[*id];
        let name = String::from_utf8_lossy(node.name);
        let is_library = name.ends_with(".so") || name.contains(".so.");
        is_library || name.ends_with(".kpack") || tree.nodes[node.parent].name == b"bin"
    };
    let (folders, others): (Vec<_>, Vec<_>) =
        parts.keys().partition(|id| tree.nodes[**id].is_folder());
    let folders = folders.into_iter().take(MAX_PATHS / 3);
    let mut seen = HashSet::new();
    let chosen = folders.chain(files.filter(is_sought_by_name)).chain(others);
    let chosen = chosen.filter(|id| seen.insert(*id)).take(MAX_PATHS);
    chosen.map(|id| shown(tree, id)).sorted().collect()
}

fn largest_kept(selection: &Selection<'_>, mut kept: Vec<NodeId>) -> Vec<KeptFile> {
    let size = |id: NodeId| selection.tree.nodes[id].kind.size();
    kept.retain(|id| size(*id) >= LARGE_FILE);
    kept.sort_by_key(|id| Reverse(size(*id)));
    let file = |id: NodeId| KeptFile {
        path: selection.tree.path(id),
        size: size(id),
        why: why(selection, id),
    };
    kept.into_iter().take(MAX_LARGE_FILES).map(file).collect()
}

/// "needed by /opt/a/lib/liba.so, needed by /opt/b/bin/b".
pub fn why(selection: &Selection<'_>, mut id: NodeId) -> String {
    let mut steps = Vec::new();
    while steps.len() < MAX_STEPS {
        let (relation, user) = match selection.reasons[id] {
            Some(Reason::LibraryOf(user)) => ("needed by", user),
            Some(Reason::InterpreterOf(user)) => ("the interpreter of", user),
            Some(Reason::KernelsOf(user)) => ("the kernels of", user),
            Some(Reason::TargetOf(link)) => ("the target of", link),
            Some(Reason::Whole | Reason::OnTheWay) | None if !steps.is_empty() => break,
            last => {
                steps.push(match last {
                    Some(Reason::Named(glob)) => format!("kept by `{glob}`"),
                    Some(Reason::Licence) => "a licence".to_owned(),
                    Some(Reason::Variable(name)) => format!("named by {name}"),
                    Some(Reason::HidesAnother) => "in place of a lower layer's file".to_owned(),
                    _ => "outside /opt".to_owned(),
                });
                break;
            }
        };
        steps.push(format!("{relation} {}", selection.tree.path(user)));
        id = user;
    }
    steps.join(", ")
}
