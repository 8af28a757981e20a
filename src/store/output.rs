//! Writes a file or a folder outside the store, so that it is whole or absent however the job ends.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempDir;

use crate::error::{Context, Result};

const STAGING: &str = ".rocstack-partial-";
/// The file in a staging folder that the folder's job keeps locked.
const LOCK: &str = "lock";
/// A staging folder with no lock file may be one that a job is just making.
const GRACE_PERIOD: Duration = Duration::from_secs(3600);

/// A hidden folder in which an output is made, beside its final path. If the job is killed, the next job removes it.
pub struct Staging {
    // NFS cannot remove a folder while a file in it is open, so the lock is dropped first.
    _lock: File,
    folder: TempDir,
}

impl Staging {
    pub fn new(parent: &Path) -> Result<Self> {
        remove_abandoned(parent);
        let folder = tempfile::Builder::new()
            .prefix(STAGING)
            .permissions(PermissionsExt::from_mode(0o777))
            .tempdir_in(parent)?;
        // The file gets its name only once it is locked, and none on a file system with no locks.
        let unnamed = folder.path().join("new");
        let lock = File::create(&unnamed)?;
        if lock.try_lock().is_ok() {
            fs_err::rename(unnamed, folder.path().join(LOCK))?;
        }
        Ok(Self {
            _lock: lock,
            folder,
        })
    }

    /// Where to make the output. Nothing is there yet.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("output")
    }

    pub fn commit(self, path: &Path) -> Result<()> {
        std::fs::rename(self.path(), path).context(format_args!("writing {}", path.display()))
    }
}

fn remove_abandoned(parent: &Path) {
    for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
        if !entry.file_name().to_string_lossy().starts_with(STAGING) {
            continue;
        }
        let folder = entry.path();
        let is_abandoned = match File::options().write(true).open(folder.join(LOCK)) {
            Ok(lock) => lock.try_lock().is_ok(),
            Err(_) => !folder.join("output").exists() && age(&folder) > Some(GRACE_PERIOD),
        };
        if is_abandoned {
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}

fn age(path: &Path) -> Option<Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

/// Writes any file so that readers see the old content or the whole of the new.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs_err::create_dir_all(folder)?;
    let fill = |file: &File| -> Result<()> {
        let mut out = BufWriter::with_capacity(256 * 1024, file);
        write(&mut out)?;
        out.flush()?;
        Ok(file.sync_all()?)
    };
    let Some((file, handle)) = nameless_file(folder) else {
        let staging = Staging::new(folder)?;
        fill(fs_err::File::create(staging.path())?.file())?;
        return staging.commit(&path);
    };
    fill(&file)?;
    let link = |to: &Path| rustix::fs::linkat(CWD, &handle, CWD, to, AtFlags::SYMLINK_FOLLOW);
    if link(&path).is_ok() {
        return Ok(());
    }
    // A link cannot replace a file.
    let staging = Staging::new(folder)?;
    link(&staging.path())
        .map_err(std::io::Error::from)
        .context(format_args!("writing {}", path.display()))?;
    staging.commit(&path)
}

/// An `O_TMPFILE` file, which vanishes with this process, and the path to link it from. NFS has no such files.
fn nameless_file(folder: &Path) -> Option<(File, PathBuf)> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?);
    let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    handle.exists().then_some((file, handle))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn a_file_is_replaced_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        for text in ["one", "two"] {
            write_atomically(&path, |out| Ok(out.write_all(text.as_bytes())?)).unwrap();
        }
        write_atomically(&path, |_| Err(Error::input("no"))).unwrap_err();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "two");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn only_a_dead_jobs_staging_folder_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let dead = folder.path().join(format!("{STAGING}dead"));
        std::fs::create_dir_all(dead.join("output")).unwrap();
        std::fs::write(dead.join(LOCK), "").unwrap();
        let live = Staging::new(folder.path()).unwrap();
        Staging::new(folder.path()).unwrap();
        assert!(!dead.exists() && live.folder.path().exists());
    }
}
