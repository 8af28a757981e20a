//! Shows that a folder's job is alive, so that others remove only what dead jobs have left.
//!
//! The job holds a lock, because a process id means nothing across containers. A shared file system may keep each
//! node's locks to itself, so a job of another kernel is dead only once its heartbeat has stopped too.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use super::locks::try_lock;
use crate::error::Result;
use crate::rt::file::entries;

/// The locked file. It holds the kernel's boot ID, and its time is the last heartbeat.
const FILE: &str = "presence";
const HEARTBEAT: Duration = Duration::from_secs(60);
const STALE: Duration = Duration::from_secs(15 * 60);
/// A folder with no such file may be one that a job is just making.
const UNCLAIMED: Duration = Duration::from_secs(24 * 3600);

static BOOT: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default());

/// The right to a folder, until it is dropped.
pub struct Presence {
    file: Option<Arc<File>>,
    /// Dropping it ends the heartbeat.
    _beating: Option<Sender<()>>,
}

impl Presence {
    /// Claims a new folder.
    pub fn begin(folder: &Path) -> Result<Self> {
        // The file gets its name only once it is locked. With no lock to be had, the heartbeat alone has to tell.
        let unnamed = folder.join("new");
        let (mut file, _) = fs_err::File::create(&unnamed)?.into_parts();
        if try_lock(&file).unwrap_or(false) {
            file.write_all(&BOOT)?;
        }
        fs_err::rename(unnamed, folder.join(FILE))?;
        let (file, (beating, ended)) = (Arc::new(file), channel());
        let weak = Arc::downgrade(&file);
        std::thread::Builder::new().spawn(move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                if let Some(file) = weak.upgrade() {
                    let _ = file.set_modified(SystemTime::now());
                }
            }
        })?;
        Ok(Self {
            file: Some(file),
            _beating: Some(beating),
        })
    }

    /// Claims a folder if its job is dead.
    pub fn of_dead_job(folder: &Path) -> Option<Self> {
        let file = match File::options().append(true).open(folder.join(FILE)) {
            Ok(file) if !beats_elsewhere(folder) && try_lock(&file).unwrap_or(true) => Some(file),
            Err(_) if !folder.join(FILE).exists() && age(folder)? > UNCLAIMED => None,
            _ => return None,
        };
        Some(Self {
            file: file.map(Arc::new),
            _beating: None,
        })
    }

    /// What a job has put in its folder. That must be removed before the folder is, or a kill could leave it with no
    /// sign that its job is dead.
    pub fn belongings(folder: &Path) -> Vec<PathBuf> {
        entries(folder)
            .filter(|path| !path.ends_with(FILE))
            .collect()
    }

    /// Tells other machines that the job has ended, though its folder stays.
    pub fn end(&self) {
        if let Some(file) = &self.file {
            let _ = file.set_modified(SystemTime::UNIX_EPOCH);
        }
    }
}

/// Removes as much as it can of a job's belongings.
pub fn empty(folder: &Path) {
    for path in Presence::belongings(folder) {
        let _ = std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path));
    }
}

/// Whether a folder's job runs under another kernel, as far as its heartbeat shows.
pub fn beats_elsewhere(folder: &Path) -> bool {
    let path = folder.join(FILE);
    std::fs::read(&path).is_ok_and(|boot| boot.is_empty() || boot != *BOOT)
        && age(&path).is_some_and(|age| age < STALE)
}

/// A time that another machine's clock has put in the future counts as now.
fn age(path: &Path) -> Option<Duration> {
    let modified = path.metadata().ok()?.modified().ok()?;
    Some(modified.elapsed().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_of_this_kernel_is_alive_while_it_holds_its_lock() {
        let folder = tempfile::tempdir().unwrap();
        assert!(Presence::of_dead_job(folder.path()).is_none());
        let _alive = Presence::begin(folder.path()).unwrap();
        assert!(Presence::of_dead_job(folder.path()).is_none());
        // The lock is one that GPFS shares between nodes.
        let file = File::options().append(true).open(folder.path().join(FILE));
        let (file, kind) = (
            file.unwrap(),
            rustix::fs::FlockOperation::NonBlockingLockExclusive,
        );
        assert!(rustix::fs::fcntl_lock(&file, kind).is_err());

        let dead = tempfile::tempdir().unwrap();
        std::fs::write(dead.path().join(FILE), &*BOOT).unwrap();
        assert!(Presence::of_dead_job(dead.path()).is_some());
    }

    #[test]
    fn a_job_of_another_kernel_is_alive_until_its_heartbeat_is_stale() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = File::create(folder.path().join(FILE)).unwrap();
        file.write_all(b"another kernel").unwrap();
        assert!(Presence::of_dead_job(folder.path()).is_none());
        file.set_modified(SystemTime::now() - STALE * 2).unwrap();
        assert!(Presence::of_dead_job(folder.path()).is_some());
    }
}
