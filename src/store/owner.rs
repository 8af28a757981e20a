//! A job's scratch folder in the store.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use super::presence::{Presence, beats_elsewhere, empty};
use crate::error::Result;
use crate::rt::file::entries;

/// Its name is in the label of every container that the job makes. Dropping it removes the folder.
pub struct Owner {
    pub name: String,
    pub folder: PathBuf,
    presence: Option<Presence>,
    keep: AtomicBool,
}

impl Owner {
    pub(super) fn register(work: &Path) -> Result<Self> {
        fs_err::create_dir_all(work)?;
        let folder = tempfile::Builder::new()
            .prefix("")
            .rand_bytes(12)
            .tempdir_in(work)?;
        let presence = Presence::begin(folder.path())?;
        Ok(Self::new(folder.keep(), presence))
    }

    fn new(folder: PathBuf, presence: Presence) -> Self {
        Self {
            name: folder.file_name().unwrap_or_default().display().to_string(),
            folder,
            presence: Some(presence),
            keep: false.into(),
        }
    }

    fn siblings(&self) -> impl Iterator<Item = PathBuf> {
        let all = self.folder.parent().into_iter().flat_map(entries);
        all.filter(|folder| *folder != self.folder)
    }

    pub(super) fn dead_siblings(&self) -> Vec<Self> {
        let claim =
            |folder: PathBuf| Presence::of_dead_job(&folder).map(|dead| Self::new(folder, dead));
        self.siblings().filter_map(claim).collect()
    }

    pub(super) fn has_sibling_elsewhere(&self) -> bool {
        self.siblings().any(|folder| beats_elsewhere(&folder))
    }

    pub fn has_leftovers(&self) -> bool {
        self.keep.load(Ordering::Relaxed)
    }

    /// Leaves the folder behind, so that a later job removes the containers that this one could not.
    pub fn mark_for_cleanup(&self) {
        self.keep.store(true, Ordering::Relaxed);
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some(presence) = self.presence.take() else {
            return;
        };
        if *self.keep.get_mut() {
            return presence.end();
        }
        empty(&self.folder);
        let _ = std::fs::remove_dir_all(&self.folder);
        // NFS cannot remove a folder while a file in it is open.
        drop(presence);
        let _ = std::fs::remove_dir(&self.folder);
    }
}
