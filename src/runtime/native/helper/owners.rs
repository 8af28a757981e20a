//! Sets and reads the owners of files. With one uid they are only noted, in the ways that `init/owners.c` describes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};

use super::at;
use crate::error::{Error, Result};
use crate::oci::tar::{Entry, Node};
use crate::runtime::native::ids::Ids;

pub const ATTRIBUTE: &str = "user.rocstack.owner";

/// A uid and a gid, each in four bytes.
type Owner = [u8; 8];

/// The owners of links and pipes, by their absolute paths in a container.
#[derive(Default)]
pub struct Table(pub Vec<(Owner, PathBuf)>);

impl Table {
    pub fn read(file: &Path) -> Result<Self> {
        let bytes = fs_err::read(file)?;
        let (mut rest, mut table) = (&bytes[..], Self::default());
        while let Some((owner, more)) = rest.split_first_chunk()
            && let Some(end) = memchr::memchr(0, more)
        {
            table
                .0
                .push((*owner, OsStr::from_bytes(&more[..end]).into()));
            rest = &more[end + 1..];
        }
        Ok(table)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let line =
            |(owner, path): &(Owner, PathBuf)| [owner, path.as_os_str().as_bytes(), b"\0"].concat();
        self.0.iter().flat_map(line).collect()
    }

    /// Gives a new file its entry's owner.
    pub fn set_owner(&mut self, ids: Ids, path: &Path, entry: &Entry) -> Result<()> {
        if (entry.uid, entry.gid) == (0, 0) {
            return Ok(());
        }
        let beyond = || {
            let (path, uid, gid) = (path.display(), entry.uid, entry.gid);
            Error::environment(format!(
                "{path} belongs to {uid}:{gid}, which is beyond this user's ids"
            ))
            .help("run as root or on Docker, or take newuidmap out of PATH to work with one uid")
        };
        let uid = u32::try_from(entry.uid).map_err(|_| beyond())?;
        let gid = u32::try_from(entry.gid).map_err(|_| beyond())?;
        let mut owner = Owner::default();
        owner[..4].copy_from_slice(&uid.to_ne_bytes());
        owner[4..].copy_from_slice(&gid.to_ne_bytes());
        match (ids, &entry.node) {
            (Ids::Subordinate { uids, gids }, _) if uid > uids.count || gid > gids.count => {
                Err(beyond())
            }
            (Ids::One, Node::Dir | Node::File { .. }) => {
                lsetxattr(path, ATTRIBUTE, &owner, XattrFlags::empty()).map_err(at(path))
            }
            (Ids::One, _) => {
                self.0.push((owner, path.to_owned()));
                Ok(())
            }
            _ => Ok(fs_err::os::unix::fs::lchown(path, Some(uid), Some(gid))?),
        }
    }
}

/// The owners in the container that this process has as its root.
pub struct Owners {
    /// By device and inode. `None` if the kernel knows the owners.
    noted: Option<HashMap<(u64, u64), Owner>>,
}

impl Owners {
    pub fn new(ids: Ids, table: Table) -> Self {
        let by_inode = table.0.into_iter().filter_map(|(owner, path)| {
            let file = path.symlink_metadata().ok()?;
            Some(((file.dev(), file.ino()), owner))
        });
        Self {
            noted: (ids == Ids::One).then(|| by_inode.collect()),
        }
    }

    pub fn of(&self, path: &Path, file: &Metadata) -> (u64, u64) {
        let Some(noted) = &self.noted else {
            return (file.uid().into(), file.gid().into());
        };
        let mut owner = noted
            .get(&(file.dev(), file.ino()))
            .copied()
            .unwrap_or_default();
        // Most files are root's, and have no attribute.
        let _ = lgetxattr(path, ATTRIBUTE, &mut owner[..]);
        let [a, b, c, d, gid @ ..] = owner;
        (
            u32::from_ne_bytes([a, b, c, d]).into(),
            u32::from_ne_bytes(gid).into(),
        )
    }
}
