//! File locks, which the kernel releases when their holder dies.
//!
//! They are `fcntl`'s locks on an open file. On GPFS, `flock` is seen only by its own node.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::error::{Context, Result};

/// Held until dropped.
pub struct Lock(#[expect(dead_code, reason = "closing the file unlocks it")] File);

impl Lock {
    /// `waiting` is called once, if the lock is not free at once.
    pub fn exclusive(path: &Path, waiting: impl FnOnce()) -> Result<Self> {
        Self::acquire(path, libc::F_WRLCK, waiting)
    }

    pub fn shared(path: &Path, waiting: impl FnOnce()) -> Result<Self> {
        Self::acquire(path, libc::F_RDLCK, waiting)
    }

    fn acquire(path: &Path, kind: libc::c_int, waiting: impl FnOnce()) -> Result<Self> {
        if let Some(folder) = path.parent() {
            fs_err::create_dir_all(folder)?;
        }
        // A shared lock needs the file open for reading, and an exclusive one for writing.
        let (file, _) = fs_err::OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(path)?
            .into_parts();
        let mut waiting = Some(waiting);
        while !try_lock_as(&file, kind).context(format_args!("locking {}", path.display()))? {
            if let Some(say) = waiting.take() {
                say();
            }
            // Polling, because a blocked call cannot be interrupted.
            crate::rt::sleep(Duration::from_millis(50))?;
        }
        Ok(Self(file))
    }
}

/// Whether `file` could be locked for this handle alone.
pub(super) fn try_lock(file: &File) -> io::Result<bool> {
    try_lock_as(file, libc::F_WRLCK)
}

fn try_lock_as(file: &File, kind: libc::c_int) -> io::Result<bool> {
    let whole = libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    match fcntl(file, FcntlArg::F_OFD_SETLK(&whole)) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
