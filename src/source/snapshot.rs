//! Snapshots: source trees in the store, each under its content digest.

use std::io;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::EntryPath;
use crate::error::{Error, Result};
use crate::format::tree::{Snapshot, SnapshotArchive, Tree};
use crate::oci::tar::{Entry, Node, Writer};
use crate::oci::{Digest, Hashing};
use crate::store::Store;

pub fn exists(store: &Store, content: &Digest) -> bool {
    store
        .records
        .get::<SnapshotArchive>(content)
        .is_some_and(|snapshot| store.blobs.has(&snapshot.archive))
}

pub fn find(store: &Store, content: &Digest) -> Option<Snapshot> {
    store
        .records
        .get::<Snapshot>(content)
        .filter(|snapshot| store.blobs.has(&snapshot.archive))
}

/// Copies `tree` into the store, making sure that each file is still the one that was hashed.
pub fn take<R: Read>(
    store: &Store,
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
            let mut content = Hashing::new(open(path)?);
            writer.append(path, &leaf.entry(), &mut content)?;
            if content.blob() != expected {
                return Err(
                    Error::environment(format!("{path} changed while it was read"))
                        .help("run it again"),
                );
            }
        }
        writer.finish()
    })?;
    let snapshot = Snapshot { tree, archive };
    store.records.put(&snapshot.tree.content()?, &snapshot)?;
    Ok(snapshot)
}

/// Visits its entries as they would be in `folder`.
pub fn read_in(
    snapshot: &Snapshot,
    store: &Store,
    folder: &EntryPath,
    mut visit: impl FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    store
        .blobs
        .read_tar(&snapshot.archive, |path, mut entry, content| {
            if let Node::HardLink(first) = &mut entry.node {
                *first = folder.join(first);
            }
            visit(folder.join(&path), entry, content)
        })
}

/// Writes the tree into a new, empty folder. No entry of a tree lies beneath a link, so
/// nothing lands outside it.
pub fn write_to(snapshot: &Snapshot, store: &Store, folder: &Path) -> Result<()> {
    store
        .blobs
        .read_tar(&snapshot.archive, |path, entry, content| {
            let path = folder.join(path.as_path());
            match entry.node {
                Node::Dir => fs_err::create_dir(path)?,
                Node::Symlink(target) => {
                    fs_err::os::unix::fs::symlink(std::ffi::OsStr::from_bytes(&target), path)?
                }
                Node::HardLink(first) => fs_err::hard_link(folder.join(first.as_path()), path)?,
                _ => {
                    let mut file = fs_err::File::create_new(path)?;
                    io::copy(content, &mut file)?;
                    file.set_permissions(PermissionsExt::from_mode(entry.mode))?;
                }
            }
            Ok(())
        })
}
