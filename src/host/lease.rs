//! Keeps two runs off one GPU, whatever their users and stores. A lease ends with its process.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Gpu, Host};
use crate::error::{Context, Result};
use crate::event::Events;
use crate::oci::Digest;
use crate::text::printable;

pub struct Lease(#[expect(dead_code, reason = "closing the files ends the lease")] Vec<File>);

impl Host {
    /// Waits for each GPU in turn. `engine` tells this host from others, and `holder` is shown to
    /// whoever has to wait.
    pub fn lease(&self, gpus: &[Gpu], engine: &str, holder: &str, events: &Events) -> Result<Lease> {
        // Not $TMPDIR, which CI systems set for each job.
        let folder =
            std::env::var_os("ROCSTACK_LEASE_DIR").map_or("/tmp/rocstack-leases".into(), PathBuf::from);
        if !gpus.is_empty() && !folder.is_dir() {
            fs_err::create_dir_all(&folder)?;
            let _ = std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777));
        }
        // Always in one order, so that two runs never wait for each other.
        let mut gpus: Vec<&Gpu> = gpus.iter().collect();
        gpus.sort_by_key(|gpu| gpu.index);
        let take = |gpu: &Gpu| {
            let path = folder
                .join(Digest::of(format!("{engine} {} {}", self.root.display(), gpu.render_node)).short());
            take(&path, holder, |other| {
                events.note(format_args!("waiting for GPU {}, which is leased to {other}", gpu.index))
            })
            .context(format_args!("leasing GPU {} with {}", gpu.index, path.display()))
        };
        gpus.into_iter().map(take).collect::<Result<_>>().map(Lease)
    }
}

fn take(path: &Path, holder: &str, waiting: impl Fn(&str)) -> Result<File> {
    // Anyone can write to the folder, so a link there is not followed.
    let no_links = rustix::fs::OFlags::NOFOLLOW.bits().cast_signed();
    let open = || File::options().read(true).append(true).create(true).custom_flags(no_links).open(path);
    let (mut file, mut announced) = (open()?, String::new());
    let _ = file.set_permissions(PermissionsExt::from_mode(0o666));
    loop {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {
                let mut other = String::new();
                if open()?.take(300).read_to_string(&mut other).is_ok_and(|n| n > 0) && other != announced {
                    waiting(&printable(&other));
                    announced = other;
                }
                crate::rt::sleep(Duration::from_millis(100))?;
            }
        }
    }
    file.set_len(0)?;
    let user =
        std::env::var("USER").unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
    let since = jiff::Timestamp::now().strftime("%F %T UTC");
    file.write_all(format!("{holder} ({user}, pid {}, since {since})", std::process::id()).as_bytes())?;
    Ok(file)
}
