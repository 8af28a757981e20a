//! The folder that holds a store's unpacked layers, volumes and containers, for one user on one machine.
//!
//! ```text
//! layers-BOOT-IDS/DIFF_ID/   root/, and the owners of its links
//! volumes/NAME/
//! jobs/JOB/                  `presence`, and a folder for each container and volume
//! ```

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use super::ids::Ids;
use crate::error::{Context, Error, Result};
use crate::rt::file::entries;
use crate::store::{Presence, Store};

/// The file systems that overlayfs cannot write to, by `statfs`'s numbers.
const UNFIT: [(u32, &str); 7] = [
    (0x6969, "NFS"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0x00c3_6400, "CephFS"),
    (0x6573_5546, "a FUSE file system"),
    (0x794c_7630, "overlayfs"),
];

pub const REMEDY: &str =
    "name a folder on this machine's own disk with --scratch or ROCSTACK_SCRATCH";

#[derive(Clone)]
pub struct Scratch {
    pub root: PathBuf,
}

impl Scratch {
    /// `given` is `--scratch`, which several users and stores may share.
    pub fn of(store: &Store, given: Option<&Path>) -> Result<Self> {
        let uid = geteuid().as_raw();
        let root = match given {
            Some(folder) => {
                std::path::absolute(folder)?.join(format!("rocstack-{uid}-{}", store.id))
            }
            None => store.root().join(format!("native-{uid}")),
        };
        Ok(Self { root })
    }

    /// A folder that one run has on a cluster's node.
    pub fn temporary(run: &str) -> Self {
        let root = std::env::temp_dir().join(format!("rocstack-{}-{run}", geteuid().as_raw()));
        Self { root }
    }

    /// Makes the folder, for this user alone: layers hold setuid programs, and containers hold secrets.
    pub fn make(&self) -> Result<()> {
        let root = &self.root;
        let parent = root.parent().unwrap_or(root);
        fs_err::create_dir_all(parent).context("making the scratch folder")?;
        let kind = rustix::fs::statfs(parent)
            .map_err(std::io::Error::from)?
            .f_type;
        if let Some((_, name)) = UNFIT.iter().find(|(number, _)| *number == kind as u32) {
            let message = format!(
                "{} is on {name}, where containers cannot be kept",
                parent.display()
            );
            return Err(Error::environment(message).help(REMEDY));
        }
        match DirBuilder::new().mode(0o700).create(root) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
            made => made.context(format_args!("making {}", root.display()))?,
        }
        self.require_own()?;
        if !root.join("jobs").exists() {
            // A project's folder may hand down its group and its ACL, which would reach the layers.
            let _ = rustix::fs::removexattr(root, "system.posix_acl_default");
            std::os::unix::fs::chown(root, None, Some(getegid().as_raw()))?;
            fs_err::set_permissions(root, PermissionsExt::from_mode(0o700))?;
            fs_err::create_dir_all(root.join("jobs"))?;
        }
        Ok(())
    }

    /// In a folder such as `/tmp`, someone else could have taken the name.
    pub fn require_own(&self) -> Result<()> {
        let found = fs_err::symlink_metadata(&self.root)?;
        if found.is_dir() && found.uid() == geteuid().as_raw() {
            return Ok(());
        }
        let message = format!("{} is not a folder of this user's", self.root.display());
        Err(Error::environment(message).help(REMEDY))
    }

    /// Unpacked layers are never synced to the disk, so they are trusted only until the machine starts again.
    pub fn layers(&self, ids: Ids) -> Result<PathBuf> {
        let name = format!("{}{}", layers_of_this_boot()?, ids.folder_name());
        Ok(self.root.join(name))
    }

    /// The folders of layers that were unpacked since the machine started, and then of those from before.
    pub fn all_layers(&self) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        let current = layers_of_this_boot()?;
        let all = entries(&self.root).filter(|path| name_of(path).starts_with("layers-"));
        Ok(all.partition(|path| name_of(path).starts_with(&current)))
    }

    pub fn volumes(&self) -> PathBuf {
        self.root.join("volumes")
    }

    pub fn jobs(&self) -> PathBuf {
        self.root.join("jobs")
    }

    /// The folders of jobs that have died, each with a claim that keeps others from removing it too.
    pub fn dead_jobs(&self) -> Vec<(PathBuf, Presence)> {
        let claim = |job: PathBuf| Presence::of_dead_job(&job).map(|claim| (job, claim));
        entries(&self.jobs()).filter_map(claim).collect()
    }
}

fn layers_of_this_boot() -> Result<String> {
    let boot = fs_err::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("layers-{boot:.8}-"))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}
