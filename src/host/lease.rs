//! Keeps two runs off one GPU, whatever their users and stores. A lease ends with its process.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Host;
use crate::error::{Context, Result};
use crate::oci::Digest;
use crate::runtime::{Runtime, job_label};
use crate::session::Session;
use crate::store::{Owner, Store};
use crate::text::printable;

/// Each GPU's file names its holder and the label of their containers, and is emptied when they let go.
pub struct Lease {
    files: Vec<File>,
    store: Arc<Store>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A container that could not be removed may still be on the GPUs. The label leads the next holder to it.
        if self.store.owner().is_ok_and(Owner::has_leftovers) {
            return;
        }
        for file in &self.files {
            let _ = file.set_len(0);
        }
    }
}

/// Waits for each GPU in turn, and then removes from `runtime` whatever a killed holder left on them.
/// `holder` is shown to whoever has to wait.
pub fn acquire(
    host: &Host,
    holder: &str,
    runtime: &dyn Runtime,
    session: &Session,
) -> Result<Lease> {
    let Session { store, events, .. } = session;
    // Always in one order, so that two runs never wait for each other.
    let mut gpus = host.selection.gpus.clone();
    gpus.sort_by_key(|gpu| gpu.index);
    // Not $TMPDIR, which CI systems set for each job.
    let folder =
        std::env::var_os("ROCSTACK_LEASE_DIR").map_or("/tmp/rocstack-leases".into(), PathBuf::from);
    if !gpus.is_empty() && !folder.is_dir() {
        fs_err::create_dir_all(&folder)?;
        let _ = std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777));
    }
    let user = std::env::var("USER")
        .unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
    let (machine, root) = (&runtime.info()?.hostname, host.info.root.display());
    let (holder, pid, label) = (printable(holder), std::process::id(), job_label(store)?);
    let mut lease = Lease {
        files: Vec::new(),
        store: store.clone(),
    };
    for gpu in gpus {
        let index = gpu.index;
        let path = folder.join(Digest::of(format!("{machine} {root} {}", gpu.render_node)).short());
        let waiting = |other: &str| {
            events.note(format_args!(
                "waiting for GPU {index}, which is leased to {other}"
            ))
        };
        let (mut file, left) = take(&path, waiting)
            .context(format_args!("leasing GPU {index} with {}", path.display()))?;
        if let Some(earlier) = left.lines().nth(1) {
            let cleared = runtime.remove_job(earlier);
            cleared.context(format_args!("clearing GPU {index} of an earlier run"))?;
        }
        let since = jiff::Timestamp::now().strftime("%F %T UTC");
        let text = format!("{holder} ({user}, pid {pid}, since {since})\n{label}");
        file.set_len(0)?;
        file.write_all(text.as_bytes())?;
        lease.files.push(file);
    }
    Ok(lease)
}

/// The locked file, and what its last holder left in it.
fn take(path: &Path, waiting: impl Fn(&str)) -> Result<(File, String)> {
    // Anyone can write to the folder, so a link there is not followed.
    let no_links = rustix::fs::OFlags::NOFOLLOW.bits().cast_signed();
    let open = || {
        File::options()
            .read(true)
            .append(true)
            .create(true)
            .custom_flags(no_links)
            .open(path)
    };
    let read = || {
        let mut bytes = Vec::new();
        open()?
            .take(1000)
            .read_to_end(&mut bytes)
            .map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    let file = open()?;
    let mut announced = String::new();
    let _ = file.set_permissions(PermissionsExt::from_mode(0o666));
    loop {
        match file.try_lock() {
            Ok(()) => return Ok((file, read()?)),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {
                if let Some(other) = read()?.lines().next().filter(|other| *other != announced) {
                    waiting(&printable(other));
                    announced = other.to_owned();
                }
                crate::rt::sleep(Duration::from_millis(100))?;
            }
        }
    }
}
