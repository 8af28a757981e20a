//! Writes a file or a folder outside the store, so that it is whole or absent however the job ends.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempDir;

use super::presence::{self, Presence};
use crate::error::{Context, Result};
use crate::rt::file::entries;

const STAGING: &str = ".rocstack-partial-";

/// A hidden folder in which an output is made, beside its final path. If the job is killed, the next job removes it.
pub struct Staging {
    // NFS cannot remove a folder while a file in it is open, so this is dropped first.
    _presence: Presence,
    folder: TempDir,
}

impl Staging {
    pub fn new(parent: &Path) -> Result<Self> {
        remove_abandoned(parent);
        let folder = tempfile::Builder::new()
            .prefix(STAGING)
            .permissions(PermissionsExt::from_mode(0o777))
            .tempdir_in(parent)?;
        Ok(Self {
            _presence: Presence::begin(folder.path())?,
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

impl Drop for Staging {
    fn drop(&mut self) {
        presence::empty(self.folder.path());
    }
}

fn remove_abandoned(parent: &Path) {
    for folder in entries(parent) {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(STAGING) && Presence::of_dead_job(&folder).is_some() {
            presence::empty(&folder);
            let _ = std::fs::remove_dir_all(&folder);
        }
    }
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
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap();
        std::fs::write(dead.join("presence"), boot).unwrap();
        let live = Staging::new(folder.path()).unwrap();
        Staging::new(folder.path()).unwrap();
        assert!(!dead.exists() && live.folder.path().exists());
    }
}
