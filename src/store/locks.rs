//! File locks, which the kernel releases when their holder dies, and the liveness built on them.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::error::{Context, Result};

/// Held until dropped.
pub struct Lock(#[expect(dead_code, reason = "closing the file unlocks it")] File);

impl Lock {
    /// `waiting` is called once, if the lock is not free at once.
    pub fn exclusive(path: &Path, waiting: impl FnOnce()) -> Result<Self> {
        Self::acquire(path, File::try_lock, waiting)
    }

    pub fn shared(path: &Path, waiting: impl FnOnce()) -> Result<Self> {
        Self::acquire(path, File::try_lock_shared, waiting)
    }

    fn acquire(
        path: &Path,
        attempt: fn(&File) -> Result<(), TryLockError>,
        waiting: impl FnOnce(),
    ) -> Result<Self> {
        if let Some(folder) = path.parent() {
            fs_err::create_dir_all(folder)?;
        }
        // NFS wants the file open for reading to share it and for writing to hold it alone.
        let (file, _) = fs_err::OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(path)?
            .into_parts();
        let mut waiting = Some(waiting);
        loop {
            match attempt(&file) {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::Error(error)) => {
                    return Err(error).context(format_args!("locking {}", path.display()));
                }
                Err(TryLockError::WouldBlock) => {
                    if let Some(say) = waiting.take() {
                        say();
                    }
                    // Polling, because a blocked flock cannot be interrupted.
                    crate::rt::sleep(Duration::from_millis(50))?;
                }
            }
        }
    }
}

/// A job's scratch folder, with a lock that shows the job to be alive. Its name is in the label of
/// every container that the job makes. Dropping it removes the folder.
///
/// A file lock is used because a process id means nothing across containers.
pub struct Owner {
    pub name: String,
    pub folder: PathBuf,
    _alive: Lock,
    keep: AtomicBool,
}

impl Owner {
    pub(super) fn register(work: &Path) -> Result<Self> {
        fs_err::create_dir_all(work)?;
        // The folder gets its real name only once it is locked, or another job could take this one for dead.
        let unnamed = tempfile::Builder::new()
            .prefix(".")
            .rand_bytes(12)
            .tempdir_in(work)?
            .keep();
        let alive = Lock::exclusive(&unnamed.join("alive"), || ())?;
        let name = unnamed
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .replace('.', "");
        let folder = work.join(&name);
        fs_err::rename(&unnamed, &folder)?;
        Ok(Self::new(name, folder, alive))
    }

    fn new(name: String, folder: PathBuf, alive: Lock) -> Self {
        Self {
            name,
            folder,
            _alive: alive,
            keep: false.into(),
        }
    }

    pub(super) fn dead_siblings(&self) -> Vec<Self> {
        let siblings = self.folder.parent().and_then(|work| work.read_dir().ok());
        let mut dead = Vec::new();
        for entry in siblings.into_iter().flatten().flatten() {
            if let Ok(name) = entry.file_name().into_string()
                && !name.starts_with('.')
                && name != self.name
                && let Ok(file) = File::options()
                    .append(true)
                    .open(entry.path().join("alive"))
                && file.try_lock().is_ok()
            {
                dead.push(Self::new(name, entry.path(), Lock(file)));
            }
        }
        dead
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
        if !*self.keep.get_mut() {
            let _ = std::fs::remove_dir_all(&self.folder);
        }
    }
}
