//! A source tree as a build sees it: paths, bytes, links and the executable bit, and nothing else.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use itertools::{EitherOrBoth, Itertools};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::error::Result;
use crate::oci::tar::{Entry, Node};
use crate::oci::{Blob, Digest, EntryPath, Hashing};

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

    /// The digest of the tree's canonical JSON, for keys. The JSON is streamed, because a large tree's is too big to
    /// hold.
    pub fn content(&self) -> Result<Digest> {
        let mut leaves = Vec::with_capacity(self.0.len());
        for (path, leaf) in &self.0 {
            leaves.push((String::from(path.clone()), leaf));
        }
        leaves.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let mut out = BufWriter::new(Hashing::new(io::sink()));
        serde_json::Serializer::new(&mut out).collect_map(leaves)?;
        out.flush()?;
        Ok(out.get_ref().blob().digest)
    }

    /// The changes that turn this tree into `new`.
    pub fn changes_to<'a>(
        &'a self,
        new: &'a Self,
    ) -> impl Iterator<Item = (&'a EntryPath, Option<&'a Leaf>)> {
        let pairs = (self.0.iter()).merge_join_by(&new.0, |(old, _), (new, _)| old.cmp(new));
        pairs.filter_map(|pair| match pair {
            EitherOrBoth::Both((_, old), (_, new)) if old == new => None,
            EitherOrBoth::Both(_, (path, new)) | EitherOrBoth::Right((path, new)) => {
                Some((path, Some(new)))
            }
            EitherOrBoth::Left((path, _)) => Some((path, None)),
        })
    }

    /// The leaf at `folder`, and all that lie in it.
    pub fn within<'a>(
        &'a self,
        folder: &'a EntryPath,
    ) -> impl Iterator<Item = (&'a EntryPath, &'a Leaf)> {
        let from_there = self.0.range(folder..);
        from_there.take_while(|(path, _)| path.is_within(folder.as_path()))
    }

    /// Everything but the folders.
    pub fn files(&self) -> BTreeMap<&EntryPath, &Leaf> {
        self.0
            .iter()
            .filter(|(_, leaf)| **leaf != Leaf::Dir)
            .collect()
    }
}

/// A tree with a tar archive of all its bytes, kept under its content digest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WholeSnapshot {
    pub tree: Tree,
    pub archive: Blob,
}

/// A tree as a whole snapshot and what differs from it, kept under its own content digest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EditedSnapshot {
    /// The whole snapshot's content digest.
    pub parent: Digest,
    /// `None` marks a removed path. Each file here is a blob of its own.
    pub changes: BTreeMap<EntryPath, Option<Leaf>>,
}

impl EditedSnapshot {
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.changes.values().flatten().filter_map(Leaf::blob)
    }
}

/// A whole snapshot's record, read without its tree.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SnapshotArchive {
    pub archive: Blob,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn content_is_the_digest_of_the_canonical_json(names in prop::collection::vec("[a%\"é-]{1,2}(/[a%-])?", 0..8)) {
            let blob = Blob::of(b"a");
            let first = Leaf::HardLink(EntryPath::new("é").unwrap());
            let leaves = [Leaf::File(blob), Leaf::Executable(blob), Leaf::Link(vec![255]), first];
            let mut tree = Tree::default();
            for (name, leaf) in names.iter().zip(leaves.iter().cycle()) {
                tree.insert(EntryPath::new(name).unwrap(), leaf.clone());
            }
            prop_assert_eq!(tree.content().unwrap(), Digest::of_json(&tree).unwrap());
        }
    }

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
