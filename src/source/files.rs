//! Reads the files of a snapshot. Each is verified by itself, so that one can be read without the others.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::OnceLock;

use super::Snapshot;
use crate::error::{Error, Result};
use crate::model::tree::{Leaf, Tree};
use crate::oci::EntryPath;
use crate::oci::tar::{Entry, Node, Writer};
use crate::store::Store;

pub struct SnapshotFiles<'a> {
    store: &'a Store,
    snapshot: &'a Snapshot,
    /// Where each file starts in the snapshot's archive.
    offsets: OnceLock<Result<HashMap<EntryPath, u64>>>,
}

impl<'a> SnapshotFiles<'a> {
    pub fn new(store: &'a Store, snapshot: &'a Snapshot) -> Self {
        Self {
            store,
            snapshot,
            offsets: OnceLock::new(),
        }
    }

    /// Opens a file. Any other entry reads as empty.
    pub fn open(&self, path: &EntryPath) -> Result<Box<dyn Read>> {
        let archive = &self.snapshot.archive;
        let blobs = &self.store.blobs;
        let Some(blob) = self.snapshot.tree.0.get(path).and_then(Leaf::blob) else {
            return Ok(Box::new(io::empty()));
        };
        if self.snapshot.edit.changes.contains_key(path) {
            return Ok(Box::new(blobs.read(&blob)?));
        }
        let offset = blobs.check_on_error(archive, self.offset_of(path))?;
        Ok(Box::new(blobs.read_part(archive, offset, &blob)?))
    }

    fn offset_of(&self, path: &EntryPath) -> Result<u64> {
        let offsets = self.offsets.get_or_init(|| self.read_offsets());
        let offset = offsets.as_ref().map_err(Clone::clone)?.get(path).copied();
        offset.ok_or_else(|| Error::environment(format!("a snapshot's archive lacks {path}")))
    }

    fn read_offsets(&self) -> Result<HashMap<EntryPath, u64>> {
        let archive = self.store.blobs.open_unverified(&self.snapshot.archive)?;
        let mut offsets = HashMap::with_capacity(self.snapshot.tree.0.len());
        for entry in tar::Archive::new(archive).entries_with_seek()? {
            let entry = entry?;
            let path = EntryPath::new(entry.path_bytes())?;
            offsets.insert(path, entry.raw_file_position());
        }
        Ok(offsets)
    }

    /// Visits the wanted entries, with `folder` put before their paths.
    pub fn read_in(
        &self,
        folder: &EntryPath,
        is_wanted: impl Fn(&EntryPath) -> bool,
        mut visit: impl FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let tree = &self.snapshot.tree;
        for (path, leaf) in &tree.0 {
            let place = folder.join(path);
            if !is_wanted(&place) {
                continue;
            }
            let mut entry = tree.entry(leaf);
            if let Node::HardLink(first) = &mut entry.node {
                *first = folder.join(first);
            }
            visit(place, entry, &mut self.open(path)?)?;
        }
        Ok(())
    }

    /// Appends `folder`, with the wanted entries in it.
    pub fn append_to(
        &self,
        tar: &mut Writer<impl Write>,
        folder: &EntryPath,
        is_wanted: impl Fn(&EntryPath) -> bool,
    ) -> Result<()> {
        tar.append(folder, &Entry::dir(), io::empty())?;
        self.read_in(folder, is_wanted, |path, entry, content| {
            tar.append(&path, &entry, content)
        })
    }

    /// Writes the tree, or a `part` of it, into a new, empty folder. No entry of a tree lies beneath a link, so
    /// nothing lands outside it.
    pub fn write_to(&self, part: &Tree, folder: &Path) -> Result<()> {
        for (path, leaf) in &part.0 {
            let place = folder.join(path.as_path());
            match leaf {
                Leaf::Dir => fs_err::create_dir(place)?,
                Leaf::Link(target) => {
                    fs_err::os::unix::fs::symlink(OsStr::from_bytes(target), place)?
                }
                Leaf::HardLink(first) => fs_err::hard_link(folder.join(first.as_path()), place)?,
                Leaf::File(_) | Leaf::Executable(_) => {
                    let mut file = fs_err::File::create_new(place)?;
                    io::copy(&mut self.open(path)?, &mut file)?;
                    file.set_permissions(PermissionsExt::from_mode(leaf.entry().mode))?;
                }
            }
        }
        Ok(())
    }
}
