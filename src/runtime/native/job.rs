//! A job's own folder in the scratch folder, and cleaning up after it.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::container::set_mode;
use super::helper::{Chore, Helper};
use super::ids::Ids;
use super::oci_runtime::container_id;
use super::scratch::{Scratch, name_of};
use crate::error::{Context, Result};
use crate::rt::file::entries;
use crate::store::Presence;

/// Starts the name of a container's folder. A volume holds whatever a build puts there, and must not pass for one.
const CONTAINER: &str = "container-";

/// Dropping it removes the folder.
pub struct Job {
    ids: Ids,
    pub folder: PathBuf,
    _presence: Presence,
}

impl Job {
    pub fn begin(scratch: &Scratch, ids: Ids) -> Result<Self> {
        let folder = new_folder(&scratch.jobs(), "")?;
        let job = Self {
            ids,
            _presence: Presence::begin(folder.path())?,
            folder: folder.keep(),
        };
        fs_err::write(
            job.init(),
            include_bytes!(concat!(env!("OUT_DIR"), "/init")),
        )?;
        set_mode(&job.init(), 0o755)?;
        Ok(job)
    }

    /// The first process of every container.
    pub fn init(&self) -> PathBuf {
        self.folder.join("init")
    }

    pub fn new_folder(&self) -> Result<PathBuf> {
        Ok(new_folder(&self.folder, "folder-")?.keep())
    }

    pub fn new_container(&self) -> Result<PathBuf> {
        Ok(new_folder(&self.folder, CONTAINER)?.keep())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // What stays is removed by the next job.
        let _ = remove_job(self.ids, &self.folder);
    }
}

fn new_folder(parent: &Path, prefix: &str) -> Result<TempDir> {
    let folder = tempfile::Builder::new()
        .prefix(prefix)
        .rand_bytes(10)
        .tempdir_in(parent)?;
    set_mode(folder.path(), 0o755)?;
    Ok(folder)
}

pub fn remove_dead_jobs(scratch: &Scratch, ids: Ids) {
    for (folder, _claim) in scratch.dead_jobs() {
        let _ = remove_job(ids, &folder);
    }
}

pub fn remove_job(ids: Ids, folder: &Path) -> Result<()> {
    // A container that still runs may be writing to the job's volumes.
    for container in entries(folder).filter(|path| name_of(path).starts_with(CONTAINER)) {
        remove_container(ids, &container)?;
    }
    for path in Presence::belongings(folder) {
        if std::fs::remove_file(&path).is_err() {
            remove(ids, &path)?;
        }
    }
    remove(ids, folder)
}

pub fn remove_container(ids: Ids, folder: &Path) -> Result<()> {
    // The OCI runtime removes its state when a container ends, unless it is killed.
    let state = folder.join("state").join(container_id(folder));
    if state.exists()
        && let Err(error) = Helper::start(ids, folder, Chore::Stop)?.wait()
    {
        tracing::debug!("stopping {}: {error}", folder.display());
    }
    remove(ids, folder).context("removing a container")
}

/// Removes a folder, whoever in a container owns its files. A missing one is no error.
pub fn remove(ids: Ids, folder: &Path) -> Result<()> {
    if std::fs::remove_dir_all(folder).is_ok() || !folder.exists() {
        return Ok(());
    }
    Helper::start(ids, folder, Chore::Remove)?.wait()
}
