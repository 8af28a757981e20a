//! Turns a download into a snapshot. An archive is never unpacked onto this machine's disk.

use std::io::{self, Read};

use super::tree::{Leaf, Snapshot, Tree};
use crate::error::{Context, Error, Result};
use crate::oci::compress::decompress;
use crate::oci::spool::Spool;
use crate::oci::tar::{self, Node};
use crate::oci::{Blob, EntryPath};
use crate::store::Store;

/// Whether the file is a tar archive, by its first block or else by what it calls itself.
fn is_archive(store: &Store, blob: &Blob, name: &str) -> Result<bool> {
    let has_magic = tar::has_magic(decompress(store.read_blob(blob)?)?);
    let endings = [".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst"];
    Ok(has_magic || endings.iter().any(|ending| name.ends_with(ending)))
}

/// Refuses an archive that was cut short, or an error page in its place, before it is pinned.
pub fn verify(store: &Store, blob: &Blob, name: &str) -> Result<()> {
    if !is_archive(store, blob, name)? {
        return Ok(());
    }
    tar::read(decompress(store.read_blob(blob)?)?, |_, _, _| Ok(()))
        .context(format_args!("{name} is not a usable tar archive"))
        .inspect_err(|_| drop(std::fs::remove_file(store.blob_path(&blob.digest))))
}

pub fn snapshot(store: &Store, blob: &Blob, name: &str) -> Result<Snapshot> {
    if is_archive(store, blob, name)? {
        return store
            .suspecting(blob, unpack(store, decompress(store.read_blob(blob)?)?, true))
            .context(format_args!("unpacking {name}"));
    }
    let mut tree = Tree::default();
    tree.insert(EntryPath::new(name)?, Leaf::File(*blob));
    Snapshot::take(store, tree, |_| store.read_blob(blob))
}

/// A snapshot's own archive, from another store.
pub fn import(store: &Store, archive: impl Read) -> Result<Snapshot> {
    unpack(store, archive, false)
}

fn unpack(store: &Store, archive: impl Read, without_top: bool) -> Result<Snapshot> {
    let mut spool = Spool::new(store.scratch_file()?);
    spool.add_archive(archive)?;
    let sealed = spool.seal()?;
    let top = match sealed.items.first_key_value().filter(|_| without_top) {
        Some((first, item))
            if item.entry.node == Node::Dir
                && sealed.items.keys().all(|path| path.is_within(first.as_path())) =>
        {
            first.clone()
        }
        _ => EntryPath::default(),
    };
    let mut tree = Tree::default();
    for (path, item) in &sealed.items {
        let Some(path) = path.strip_prefix(&top).filter(|path| !path.is_root()) else { continue };
        let leaf = match &item.entry.node {
            Node::Dir => Leaf::Dir,
            Node::File { .. } => Leaf::file(Blob::of_reader(sealed.content(item))?, item.entry.mode),
            Node::Symlink(target) => Leaf::Link(target.clone()),
            _ => {
                return Err(Error::input(format!(
                    "{path} is a device or a pipe, which a source cannot hold"
                )));
            }
        };
        tree.insert(path, leaf);
    }
    Snapshot::take(store, tree, |path| {
        let item = sealed.items.get(&top.join(path)).ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        Ok(sealed.content(item))
    })
}
