//! The store's layers as folders, each unpacked once.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Native;
use super::helper::{Chore, Helper};
use super::ids::Ids;
use super::job::{Job, remove, remove_dead_jobs, remove_job};
use super::scratch::{Scratch, name_of};
use crate::error::{Context, Result};
use crate::event::Task;
use crate::image::LayerSource;
use crate::oci::{Blob, Digest};
use crate::rt;
use crate::rt::file::entries;

/// How many layers are fetched and unpacked at once.
const AT_ONCE: usize = 4;

impl Native {
    pub(super) fn has_layer(&self, diff_id: &Digest) -> bool {
        self.layers.join(diff_id.hex()).is_dir()
    }

    /// Unpacks those of the layers that are not yet unpacked.
    pub(super) fn unpack_all(
        &self,
        diff_ids: &[Digest],
        layers: &dyn LayerSource,
        task: &Task,
    ) -> Result<()> {
        let missing = diff_ids
            .iter()
            .unique()
            .filter(|id| !self.has_layer(id))
            .collect_vec();
        if !missing.is_empty() {
            task.transfer("unpacking", None);
        }
        rt::parallel(&missing, AT_ONCE, |diff_id| {
            let layer = layers.fetch(diff_id)?;
            let _only_one = self.lock_layer(diff_id)?;
            if self.has_layer(diff_id) {
                return Ok(());
            }
            let unpacked = self.unpack(&layer, task);
            let unpacked = self.store.blobs.check_on_error(&layer, unpacked);
            unpacked.context(format_args!("unpacking the layer {}", diff_id.short()))
        })?;
        Ok(())
    }

    /// The lock is not the store's, for each machine that shares the store has its own folders.
    fn lock_layer(&self, diff_id: &Digest) -> Result<crate::store::Lock> {
        crate::store::Lock::exclusive(&self.scratch.root.join("locks").join(diff_id.hex()), || ())
    }

    fn unpack(&self, layer: &Blob, task: &Task) -> Result<()> {
        let folder = self.job()?.new_folder()?;
        let mut bytes =
            io::BufReader::with_capacity(256 << 10, task.meter(self.store.blobs.read(layer)?));
        let helper = Helper::start(self.ids, &folder, Chore::Unpack)?;
        helper
            .feed(|out| Ok(io::copy(&mut bytes, out).map(drop)?))?
            .wait()?;
        commit(&folder, &self.layers.join(layer.digest.hex()))
    }
}

/// Gives a whole layer its name, unless another job has just done so.
pub fn commit(folder: &Path, name: &Path) -> Result<()> {
    match fs_err::rename(folder, name) {
        Err(_) if name.is_dir() => Ok(()),
        renamed => Ok(renamed?),
    }
}

/// The diff IDs of the layers that are unpacked.
pub fn unpacked(scratch: &Scratch) -> Result<BTreeSet<Digest>> {
    let layers = scratch
        .all_layers()?
        .0
        .into_iter()
        .flat_map(|folder| entries(&folder));
    Ok(layers
        .filter_map(|layer| name_of(&layer).parse().ok())
        .collect())
}

/// Removes what dead jobs have left, the unpacked layers that are not `kept`, and the volumes whose names start with
/// none of `volumes`. No job may be running.
pub fn remove_others(scratch: &Scratch, kept: &BTreeSet<Digest>, volumes: &[String]) -> Result<()> {
    if !scratch.jobs().exists() {
        return Ok(());
    }
    scratch.require_own()?;
    let ids = Ids::of_caller();
    remove_dead_jobs(scratch, ids);
    let (current, mut garbage) = scratch.all_layers()?;
    for layer in current.iter().flat_map(|folder| entries(folder)) {
        if !name_of(&layer).parse().is_ok_and(|id| kept.contains(&id)) {
            garbage.push(layer);
        }
    }
    let is_unused = |volume: &PathBuf| {
        !volumes
            .iter()
            .any(|start| name_of(volume).starts_with(start))
    };
    for volume in entries(&scratch.volumes()).filter(is_unused) {
        remove(ids, &volume)?;
    }
    // A layer that is half gone must not pass for a whole one.
    let job = Job::begin(scratch, ids)?;
    for (index, folder) in garbage.iter().enumerate() {
        fs_err::rename(folder, job.folder.join(index.to_string()))?;
    }
    remove_job(ids, &job.folder)?;
    remove(ids, &scratch.root.join("locks"))
}
