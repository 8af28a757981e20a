//! Which entries make up a system layer, once it is known what has changed.

use std::collections::{BTreeMap, BTreeSet};

use super::WHITEOUT;
use super::listing::split;
use crate::error::Result;
use crate::oci::EntryPath;
use crate::oci::tar::{Entry, Node};

#[derive(Clone)]
pub struct LayerDiff {
    pub written: BTreeSet<EntryPath>,
    /// Every old path counts as gone until the container turns out to have it.
    pub gone: BTreeSet<EntryPath>,
    /// The names of hard-linked files, each as `INODE/PATH`.
    pub linked: BTreeSet<EntryPath>,
    /// The folders that the container has turned out to have.
    pub folders: BTreeMap<EntryPath, Entry>,
}

impl LayerDiff {
    /// Notes something that the container has.
    pub fn note(&mut self, path: &EntryPath, entry: &Entry) {
        self.gone.remove(path);
        if entry.node == Node::Dir {
            self.folders.insert(path.clone(), entry.clone());
        }
    }

    /// The entries that need nothing more from the container, once all that it has is noted: folders, deletions,
    /// and the later names of hard-linked files.
    pub fn bare_entries(&self) -> Result<BTreeMap<EntryPath, Entry>> {
        let mut entries = BTreeMap::new();
        let mut first_names = BTreeMap::new();
        for (inode, path) in self.linked.iter().map(split) {
            if !self.written.contains(&path) {
                continue;
            }
            let first = first_names.entry(inode).or_insert_with(|| path.clone());
            if *first != path {
                entries.insert(path, Entry::new(Node::HardLink(first.clone()), 0));
            }
        }
        let mut needed = self.written.clone();
        for path in &self.gone {
            let parent = path.parent();
            // A folder that went, or became a file, takes its contents with it.
            if parent.is_root() || self.folders.contains_key(&parent) {
                let name = EntryPath::new([WHITEOUT, path.name()].concat())?;
                entries.insert(parent.join(&name), Entry::file(0));
                needed.extend(path.ancestors());
            }
        }
        needed.extend(self.written.iter().flat_map(EntryPath::ancestors));
        for path in needed {
            if let Some(folder) = self.folders.get(&path) {
                entries.insert(path, folder.clone());
            }
        }
        Ok(entries)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use itertools::Itertools;

    use super::*;

    pub fn paths(text: &str) -> BTreeSet<EntryPath> {
        let path = |word| EntryPath::new(word).unwrap();
        text.split(' ').map(path).collect()
    }

    #[test]
    fn a_layer_has_the_folders_above_its_changes_and_only_the_topmost_deletions() {
        let mut diff = LayerDiff {
            written: paths("a/b/first a/second new"),
            gone: paths("a c c/d c/d/e c/kept idle"),
            linked: paths("7/a/second 7/a/b/first 7/c/kept"),
            folders: BTreeMap::new(),
        };
        for folder in paths("a a/b c idle new") {
            diff.note(&folder, &Entry::dir());
        }
        for file in paths("a/b/first a/second c/kept") {
            diff.note(&file, &Entry::file(1));
        }
        let entries = diff.bare_entries().unwrap();
        assert_eq!(entries.keys().join(" "), "a a/b a/second c c/.wh.d new");
        assert_eq!(
            entries[&EntryPath::new("a/second").unwrap()].node,
            Node::HardLink(EntryPath::new("a/b/first").unwrap())
        );
    }
}
