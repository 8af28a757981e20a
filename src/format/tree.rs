//! A source tree as a build sees it: paths, bytes, links and the executable bit, and nothing else.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Record;
use crate::error::Result;
use crate::oci::tar::{Entry, Node};
use crate::oci::{Blob, Digest, EntryPath};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Leaf {
    Dir,
    File(Blob),
    Executable(Blob),
    Link(
        #[serde(with = "hex")]
        #[schemars(with = "String")]
        Vec<u8>,
    ),
    /// Another name of the file at this path, which comes before it.
    HardLink(EntryPath),
}

impl Leaf {
    pub fn file(blob: Blob, mode: u32) -> Self {
        if mode & 0o100 == 0 {
            Self::File(blob)
        } else {
            Self::Executable(blob)
        }
    }

    pub fn blob(&self) -> Option<Blob> {
        match self {
            Self::File(blob) | Self::Executable(blob) => Some(*blob),
            Self::Dir | Self::Link(_) | Self::HardLink(_) => None,
        }
    }

    pub fn entry(&self) -> Entry {
        match self {
            Self::Dir => Entry::dir(),
            Self::File(blob) => Entry::file(blob.size),
            Self::Executable(blob) => Entry {
                mode: 0o755,
                ..Entry::file(blob.size)
            },
            Self::Link(target) => Entry::new(Node::Symlink(target.clone()), 0o777),
            Self::HardLink(first) => Entry::new(Node::HardLink(first.clone()), 0o644),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tree(pub BTreeMap<EntryPath, Leaf>);

impl Tree {
    /// Adds a leaf and the folders above it.
    pub fn insert(&mut self, path: EntryPath, leaf: Leaf) {
        for folder in path.ancestors() {
            if self.0.contains_key(&folder) {
                break;
            }
            self.0.insert(folder, Leaf::Dir);
        }
        self.0.insert(path, leaf);
    }

    /// Makes hard links of the files that have one inode.
    pub fn join_hard_links<I: Ord>(&mut self, inode: impl Fn(&EntryPath) -> Option<I>) {
        let mut first_names = BTreeMap::new();
        for (path, leaf) in self.0.iter_mut().filter(|(_, leaf)| leaf.blob().is_some()) {
            let Some(inode) = inode(path) else { continue };
            let first = first_names.entry(inode).or_insert(path);
            if *first != path {
                *leaf = Leaf::HardLink(first.clone());
            }
        }
    }

    /// A leaf's tar entry. Unpacking a hard link sets its file's mode, so it has that mode.
    pub fn entry(&self, leaf: &Leaf) -> Entry {
        let mut entry = leaf.entry();
        if let Leaf::HardLink(first) = leaf
            && let Some(file) = self.0.get(first)
        {
            entry.mode = file.entry().mode;
        }
        entry
    }

    /// What goes in a key.
    pub fn content(&self) -> Result<Digest> {
        Digest::of_json(self)
    }

    /// Everything but the folders.
    pub fn files(&self) -> BTreeMap<&EntryPath, &Leaf> {
        self.0
            .iter()
            .filter(|(_, leaf)| **leaf != Leaf::Dir)
            .collect()
    }
}

/// A tree with its bytes, kept under its content digest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    pub tree: Tree,
    pub archive: Blob,
}

impl Record for Snapshot {
    const KIND: &'static str = "snapshots";
}

/// A snapshot's record, read without its tree.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SnapshotArchive {
    pub archive: Blob,
}

impl Record for SnapshotArchive {
    const KIND: &'static str = Snapshot::KIND;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change here makes every lock's `content` pins wrong.
    #[test]
    fn golden_content() {
        let mut tree = Tree::default();
        tree.insert(
            EntryPath::new("src/a.c").unwrap(),
            Leaf::file(Blob::of(b"a"), 0o600),
        );
        tree.insert(
            EntryPath::new("configure").unwrap(),
            Leaf::file(Blob::of(b"b"), 0o700),
        );
        tree.insert(
            EntryPath::new(b"l\xff").unwrap(),
            Leaf::Link(b"../x".to_vec()),
        );
        assert_eq!(
            tree.content().unwrap().hex(),
            "50b59c26983be91d8816103fb4be9e52e74566f7bbf861b050c571eb8adfdf8f"
        );
    }
}
