//! Turns a download into a snapshot. An archive is never unpacked onto this machine's disk.

use std::io::{self, Read};

use super::{Fidelity, Snapshot, snapshot};
use crate::error::{Context, Error, Result};
use crate::model::tree::{Leaf, Tree};
use crate::oci::compress::decompress;
use crate::oci::spool::Spool;
use crate::oci::tar::{self, Holes, Node};
use crate::oci::{Blob, EntryPath};
use crate::store::Store;

/// Whether the file is a tar archive, by its first block or else by its name.
fn is_archive(store: &Store, blob: &Blob, name: &str) -> Result<bool> {
    let has_magic = tar::has_magic(decompress(store.blobs.read(blob)?)?);
    let endings = [
        ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst",
    ];
    Ok(has_magic || endings.iter().any(|ending| name.ends_with(ending)))
}

/// Refuses an empty download, an archive that was cut short, or an error page in its place, before it is pinned.
pub fn verify(store: &Store, blob: &Blob, name: &str) -> Result<()> {
    let check = || {
        if blob.size == 0 {
            return Err(Error::environment(format!("{name} is empty"))
                .help("if it should be, give its `sha256`"));
        }
        if !is_archive(store, blob, name)? {
            return Ok(());
        }
        let mut entries = 0;
        let read = tar::read(decompress(store.blobs.read(blob)?)?, |_, _, _| {
            entries += 1;
            Ok(())
        });
        read.context(format_args!("{name} is not a usable tar archive"))?;
        if entries == 0 {
            return Err(Error::environment(format!("the archive {name} is empty")));
        }
        Ok(())
    };
    check().inspect_err(|_| drop(std::fs::remove_file(store.blobs.path(&blob.digest))))
}

pub fn snapshot(store: &Store, blob: &Blob, name: &str, fidelity: Fidelity) -> Result<Snapshot> {
    if is_archive(store, blob, name)? {
        let unpacked = unpack(store, decompress(store.blobs.read(blob)?)?, true, fidelity);
        return store
            .blobs
            .check_on_error(blob, unpacked)
            .context(format_args!("unpacking {name}"));
    }
    let mut tree = Tree::default();
    tree.insert(EntryPath::new(name)?, Leaf::File(*blob));
    snapshot::take(store, tree, None, |_| store.blobs.read(blob))
}

/// Imports a snapshot's archive from another store.
pub fn import(store: &Store, archive: impl Read) -> Result<Snapshot> {
    unpack(store, archive, false, Fidelity::Exact)
}

fn unpack(
    store: &Store,
    archive: impl Read,
    without_top: bool,
    fidelity: Fidelity,
) -> Result<Snapshot> {
    let mut spool = Spool::new(store.scratch_file()?);
    let holes = match fidelity {
        Fidelity::Legacy => Holes::LeavePacked,
        _ => Holes::Fill,
    };
    tar::read_entries(archive, holes, |path, entry, content| {
        if path.is_root() {
            Ok(())
        } else {
            spool.add(path, entry, content)
        }
    })?;
    take(store, spool, without_top, fidelity)
}

/// The snapshot of entries that came out of a container.
pub fn from_spool(store: &Store, spool: Spool) -> Result<Snapshot> {
    take(store, spool, false, Fidelity::Exact)
}

fn take(store: &Store, spool: Spool, without_top: bool, fidelity: Fidelity) -> Result<Snapshot> {
    let sealed = spool.seal()?;
    let items = &sealed.items;
    let mut top = EntryPath::default();
    if without_top
        && let Some((first, item)) = items.first_key_value()
        && item.entry.node == Node::Dir
        && items.keys().all(|path| path.is_within(first.as_path()))
    {
        top = first.clone();
    }
    let mut tree = Tree::default();
    for (path, item) in items {
        let Some(path) = path.strip_prefix(&top).filter(|path| !path.is_root()) else {
            continue;
        };
        let leaf = match &item.entry.node {
            Node::Dir => Leaf::Dir,
            Node::File { .. } => {
                Leaf::file(Blob::of_reader(sealed.content(item))?, item.entry.mode)
            }
            Node::Symlink(target) => Leaf::Link(target.clone()),
            _ => {
                return Err(Error::input(format!(
                    "{path} is a device or a pipe, which a source cannot hold"
                )));
            }
        };
        tree.insert(path, leaf);
    }
    if fidelity != Fidelity::Legacy {
        tree.join_hard_links(|path| items.get(&top.join(path)).map(|item| item.inode));
    }
    snapshot::take(store, tree, None, |path| {
        let missing = io::Error::from(io::ErrorKind::NotFound);
        let item = items.get(&top.join(path)).ok_or(missing)?;
        Ok(sealed.content(item))
    })
}
