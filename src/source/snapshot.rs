//! Snapshots: source trees in the store, each under its content digest.
//!
//! A tree that is close to one in the store is kept as an edit of it, which costs only the changed files.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use super::EntryPath;
use crate::error::{Error, Result};
use crate::model::tree::{EditedSnapshot, Leaf, SnapshotArchive, Tree, WholeSnapshot};
use crate::oci::tar::Writer;
use crate::oci::{Blob, Digest, Hashing};
use crate::store::Store;

/// With more changes, a tree is stored whole again, because each changed file costs a sync and a look-up.
const MAX_CHANGES: usize = 500;

#[derive(Debug)]
pub struct Snapshot {
    pub content: Digest,
    pub tree: Tree,
    /// A whole snapshot is its own parent, with no changes.
    pub(super) edit: EditedSnapshot,
    /// The parent's tar archive.
    pub(super) archive: Blob,
}

impl Snapshot {
    /// The tar archive of the tree, unless the snapshot is kept as an edit.
    pub fn whole_archive(&self) -> Option<Blob> {
        (self.edit.parent == self.content).then_some(self.archive)
    }

    fn whole(content: Digest, WholeSnapshot { tree, archive }: WholeSnapshot) -> Self {
        Self {
            content,
            tree,
            edit: no_edit(content),
            archive,
        }
    }

    fn edited(mut self, content: Digest, edit: EditedSnapshot) -> Self {
        for (path, leaf) in &edit.changes {
            match leaf {
                Some(leaf) => self.tree.0.insert(path.clone(), leaf.clone()),
                None => self.tree.0.remove(path),
            };
        }
        Self {
            content,
            edit,
            ..self
        }
    }
}

fn no_edit(parent: Digest) -> EditedSnapshot {
    EditedSnapshot {
        parent,
        changes: BTreeMap::new(),
    }
}

pub fn exists(store: &Store, content: &Digest) -> bool {
    let is_whole = |content: &Digest| {
        let snapshot = store.records.get::<SnapshotArchive>(content);
        snapshot.is_some_and(|snapshot| store.blobs.has(&snapshot.archive))
    };
    is_whole(content) || find_edit(store, content).is_some_and(|edit| is_whole(&edit.parent))
}

pub fn find(store: &Store, content: &Digest) -> Option<Snapshot> {
    if let Some(snapshot) = find_whole(store, content) {
        return Some(snapshot);
    }
    let edit = find_edit(store, content)?;
    Some(find_whole(store, &edit.parent)?.edited(*content, edit))
}

fn find_whole(store: &Store, content: &Digest) -> Option<Snapshot> {
    let whole = store.records.get::<WholeSnapshot>(content)?;
    let has_bytes = store.blobs.has(&whole.archive);
    has_bytes.then(|| Snapshot::whole(*content, whole))
}

fn find_edit(store: &Store, content: &Digest) -> Option<EditedSnapshot> {
    let edit = store.records.get::<EditedSnapshot>(content)?;
    let has_bytes = edit.blobs().all(|blob| store.blobs.has(&blob));
    has_bytes.then_some(edit)
}

/// What two snapshots of one parent have at the paths that either has edited. Only the parent's tree is read.
pub fn edited_parts(store: &Store, contents: [&Digest; 2]) -> Option<[Tree; 2]> {
    let [old, new] = contents.map(|content| find_edit(store, content).unwrap_or(no_edit(*content)));
    if old.parent != new.parent {
        return None;
    }
    let parent = find_whole(store, &old.parent)?.tree;
    Some([&old, &new].map(|edit| {
        let mut part = Tree::default();
        for path in old.changes.keys().chain(new.changes.keys()) {
            let leaf = match edit.changes.get(path) {
                Some(changed) => changed.as_ref(),
                None => parent.0.get(path),
            };
            if let Some(leaf) = leaf {
                part.0.insert(path.clone(), leaf.clone());
            }
        }
        part
    }))
}

/// Copies `tree` into the store, or only what a `similar` snapshot lacks.
pub fn take<R: Read>(
    store: &Store,
    tree: Tree,
    similar: Option<&Snapshot>,
    open: impl Fn(&EntryPath) -> Result<R>,
) -> Result<Snapshot> {
    let content = tree.content()?;
    let Some(similar) = similar else {
        return take_whole(store, content, tree, open);
    };
    let mut edit = similar.edit.clone();
    for (path, leaf) in similar.tree.changes_to(&tree) {
        edit.changes.insert(path.clone(), leaf.cloned());
        if edit.changes.len() > MAX_CHANGES {
            break;
        }
    }
    if edit.changes.len() > MAX_CHANGES {
        return take_whole(store, content, tree, open);
    }
    for (path, leaf) in &edit.changes {
        if let Some(expected) = leaf.as_ref().and_then(Leaf::blob)
            && !store.blobs.has(&expected)
        {
            let copy = |out: &mut dyn Write| Ok(io::copy(&mut open(path)?, out).map(drop)?);
            let accept = |found: &Blob| require_unchanged(path, found, &expected);
            store.blobs.put_if(copy, accept)?;
        }
    }
    store.records.put(&content, &edit)?;
    Ok(Snapshot {
        content,
        tree,
        edit,
        archive: similar.archive,
    })
}

fn take_whole<R: Read>(
    store: &Store,
    content: Digest,
    tree: Tree,
    open: impl Fn(&EntryPath) -> Result<R>,
) -> Result<Snapshot> {
    let archive = store.blobs.put(|out| {
        let mut writer = Writer::new(out);
        for (path, leaf) in &tree.0 {
            let Some(expected) = leaf.blob() else {
                writer.append(path, &tree.entry(leaf), io::empty())?;
                continue;
            };
            let mut file = Hashing::new(open(path)?);
            writer.append(path, &leaf.entry(), &mut file)?;
            require_unchanged(path, &file.blob(), &expected)?;
        }
        writer.finish()
    })?;
    let whole = WholeSnapshot { tree, archive };
    store.records.put(&content, &whole)?;
    Ok(Snapshot::whole(content, whole))
}

/// A file must still be the one that was hashed.
fn require_unchanged(path: &EntryPath, found: &Blob, expected: &Blob) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::environment(format!("{path} changed while it was read")).help("run it again"))
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::error::Kind;
    use crate::source::SnapshotFiles;

    pub type Texts = BTreeMap<String, String>;

    pub fn take_texts(store: &Store, texts: &Texts, similar: Option<&Snapshot>) -> Snapshot {
        let mut tree = Tree::default();
        for (path, text) in texts {
            let leaf = Leaf::File(Blob::of(text.as_bytes()));
            tree.insert(EntryPath::new(path).unwrap(), leaf);
        }
        let open = |path: &EntryPath| Ok(texts[&path.to_string()].as_bytes());
        take(store, tree, similar, open).unwrap()
    }

    /// Each version as an edit of the one before.
    fn take_in_turn(store: &Store, versions: &[Texts]) -> Vec<Snapshot> {
        let mut snapshots = Vec::new();
        for texts in versions {
            snapshots.push(take_texts(store, texts, snapshots.last()));
        }
        snapshots
    }

    fn texts_of(store: &Store, content: &Digest) -> Result<Texts> {
        let snapshot = find(store, content).unwrap();
        let files = SnapshotFiles::new(store, &snapshot);
        let mut texts = Texts::new();
        for path in snapshot.tree.files().into_keys() {
            texts.insert(path.to_string(), io::read_to_string(files.open(path)?)?);
        }
        Ok(texts)
    }

    /// Trees that have much in common, where `c` is a file in some and a folder in others.
    pub fn similar_texts() -> impl Strategy<Value = Texts> {
        let texts = prop::collection::btree_map("[ab]|c|[cd]/[ab]|d/e/a", "([xy]\n){0,2}", 0..6);
        texts.prop_map(|mut texts| {
            if texts.keys().any(|path| path.starts_with("c/")) {
                texts.remove("c");
            }
            texts
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::testing::seeded() })]

        #[test]
        fn every_edit_reads_back_as_it_was(versions in prop::collection::vec(similar_texts(), 1..5)) {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::for_test(folder.path());
            let snapshots = take_in_turn(&store, &versions);
            for (texts, snapshot) in versions.iter().zip(&snapshots) {
                prop_assert_eq!(snapshot.edit.parent, snapshots[0].content);
                prop_assert_eq!(&find(&store, &snapshot.content).unwrap().tree, &snapshot.tree);
                prop_assert_eq!(&texts_of(&store, &snapshot.content).unwrap(), texts);
            }
        }

        #[test]
        fn edited_parts_differ_as_their_trees_do(versions in prop::collection::vec(similar_texts(), 1..5)) {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::for_test(folder.path());
            let snapshots = take_in_turn(&store, &versions);
            for old in &snapshots {
                for new in &snapshots {
                    let [before, after] = edited_parts(&store, [&old.content, &new.content]).unwrap();
                    prop_assert!(before.changes_to(&after).eq(old.tree.changes_to(&new.tree)));
                }
            }
        }
    }

    #[test]
    fn a_tree_with_many_changes_is_stored_whole() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::for_test(folder.path());
        let empty = take_texts(&store, &Texts::new(), None);
        let many = (0..=MAX_CHANGES).map(|n| (n.to_string(), String::new()));
        let snapshot = take_texts(&store, &many.collect(), Some(&empty));
        assert_eq!(snapshot.edit.parent, snapshot.content);
        assert!(edited_parts(&store, [&empty.content, &snapshot.content]).is_none());
    }

    #[test]
    fn an_edit_is_gone_once_any_of_its_bytes_are_damaged() {
        let texts = |b: &str| Texts::from([("a".into(), "kept".into()), ("b".into(), b.into())]);
        // In the parent: a header, and a file. Then the changed file.
        for (is_in_parent, offset) in [(true, 0), (true, 512), (false, 0)] {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::for_test(folder.path());
            let parent = take_texts(&store, &texts("old"), None);
            let edited = take_texts(&store, &texts("new"), Some(&parent));
            let blob = if is_in_parent {
                parent.archive
            } else {
                Blob::of(b"new")
            };
            let path = store.blobs.path(&blob.digest);
            let file = std::fs::File::options().write(true).open(path).unwrap();
            let time = file.metadata().unwrap().modified().unwrap();
            std::os::unix::fs::FileExt::write_at(&file, b"!", offset).unwrap();
            file.set_modified(time).unwrap();

            let error = texts_of(&store, &edited.content).unwrap_err();
            assert_eq!(error.kind, Kind::Corrupt);
            assert!(!exists(&store, &edited.content));
        }
    }
}
