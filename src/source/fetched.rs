//! The lock's record of what a `fetch` left, by which a later fetch that differs is explained.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::error::Result;
use crate::format::lock::FetchPin;
use crate::model::tree::{Leaf, Tree};
use crate::oci::{Digest, EntryPath};

/// With more files, a pin lists folders in their place. A vendored tree would otherwise swamp the lock.
const MAX_LINES: usize = 2000;

pub fn pin_of(tree: &Tree) -> Result<FetchPin> {
    let leaves = leaves(tree);
    let mut depth = depth_of(leaves.iter().map(|(path, _)| *path));
    let lines_at =
        |depth| BTreeSet::from_iter(leaves.iter().map(|(path, _)| line_for(path, depth))).len();
    while depth > 1 && lines_at(depth) > MAX_LINES {
        depth -= 1;
    }
    Ok(FetchPin {
        content: tree.content()?,
        files: listing(tree, depth)?,
    })
}

/// The tree's files, listed as `pin` lists its own.
pub fn listing_like(pin: &FetchPin, tree: &Tree) -> Result<BTreeMap<String, String>> {
    let folders = pin.files.keys().filter(|line| line.ends_with('/'));
    let depth = folders.map(|folder| folder.matches('/').count()).max();
    listing(tree, depth.unwrap_or(usize::MAX))
}

/// The files and the empty folders.
fn leaves(tree: &Tree) -> Vec<(&EntryPath, &Leaf)> {
    let is_leaf = |(path, leaf): &(&EntryPath, &Leaf)| {
        **leaf != Leaf::Dir || tree.within(path).nth(1).is_none()
    };
    tree.0.iter().filter(is_leaf).collect()
}

fn depth_of<'a>(paths: impl Iterator<Item = &'a EntryPath>) -> usize {
    paths.map(|path| path.parts().count()).max().unwrap_or(0)
}

fn line_for(path: &EntryPath, depth: usize) -> String {
    let parts = path
        .parts()
        .take(depth)
        .map(String::from_utf8_lossy)
        .join("/");
    if path.parts().count() > depth {
        return parts + "/";
    }
    parts
}

fn listing(tree: &Tree, depth: usize) -> Result<BTreeMap<String, String>> {
    let mut by_line: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for leaf in leaves(tree) {
        by_line
            .entry(line_for(leaf.0, depth))
            .or_default()
            .push(leaf);
    }
    let mut listing = BTreeMap::new();
    for (line, leaves) in by_line {
        listing.insert(line, Digest::of_json(&leaves)?.short());
    }
    Ok(listing)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::Blob;

    #[test]
    fn a_change_is_traced_to_its_file_or_in_a_large_tree_to_its_folder() {
        for (crates, expected) in [(3, "vendor/1/src/1.rs"), (1500, "vendor/1/src/")] {
            let mut tree = Tree::default();
            for (name, file) in (0..crates).cartesian_product(0..2) {
                let path = EntryPath::new(format!("vendor/{name}/src/{file}.rs")).unwrap();
                tree.insert(path, Leaf::File(Blob::of(b"old")));
            }
            let pin = pin_of(&tree).unwrap();
            let path = EntryPath::new("vendor/1/src/1.rs").unwrap();
            tree.insert(path, Leaf::File(Blob::of(b"new")));
            let mut now = listing_like(&pin, &tree).unwrap();
            now.retain(|line, digest| pin.files.get(line) != Some(digest));
            assert_eq!(now.into_keys().collect_vec(), [expected]);
        }
    }
}
