//! Turns entries into files. The process must have changed its root, so that no link leads out.

use std::ffi::OsStr;
use std::fs::DirBuilder;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::at;
use super::owners::Table;
use crate::error::{Context, Error, Result};
use crate::oci::tar::{self, Entry, Node};
use crate::runtime::native::ids::Ids;

pub const CAPABILITY: &str = "security.capability";

pub fn upload(ids: Ids, folder: &Path, archive: impl Read) -> Result<()> {
    let mut unpacker = Unpacker::new(ids, folder);
    tar::read_with_times(archive, |path, entry, time, content| {
        unpacker.add(path.as_path(), entry, time, content)
    })?;
    unpacker.finish().map(drop)
}

pub struct Unpacker {
    ids: Ids,
    into: PathBuf,
    /// Folders get their modes and times last, for a setgid one would pass its group on.
    folders: Vec<(PathBuf, Entry, Duration)>,
    owners: Table,
}

impl Unpacker {
    pub fn new(ids: Ids, into: &Path) -> Self {
        Self {
            ids,
            into: into.to_owned(),
            folders: Vec::new(),
            owners: Table::default(),
        }
    }

    /// An entry replaces whatever has its name, but a folder stays a folder.
    pub fn add(
        &mut self,
        name: &Path,
        entry: Entry,
        time: Duration,
        content: &mut dyn Read,
    ) -> Result<()> {
        let path = self.into.join(name);
        let mut made = self.make(&path, &entry);
        if made.as_ref().err() == Some(&Errno::NOENT) {
            make_folders(path.parent().unwrap_or(&path))?;
            made = self.make(&path, &entry);
        }
        if made.as_ref().err() == Some(&Errno::EXIST) {
            match fs_err::symlink_metadata(&path)?.is_dir() {
                true if entry.node == Node::Dir => made = Ok(None),
                true => fs_err::remove_dir_all(&path)?,
                false => fs_err::remove_file(&path)?,
            }
            made = made.or_else(|_| self.make(&path, &entry));
        }
        let file = match (made, &entry.node) {
            // A container gets a /dev of its own.
            (Err(Errno::PERM), Node::Char(..) | Node::Block(..)) if path.starts_with("/dev") => {
                return Ok(());
            }
            (Err(Errno::PERM), Node::Char(..) | Node::Block(..)) => {
                let message = format!("only root can make the device {}", path.display());
                return Err(Error::environment(message).help("run as root, or on Docker"));
            }
            (made, _) => made.map_err(at(&path))?,
        };
        if let Some(mut file) = file {
            let mut content =
                BufReader::with_capacity(entry.size().min(256 << 10) as usize, content);
            io::copy(&mut content, &mut file).context(path.display())?;
        }
        match entry.node {
            Node::HardLink(_) => {}
            Node::Dir => self.folders.push((path, entry, time)),
            _ => self.describe(&path, &entry, time)?,
        }
        Ok(())
    }

    fn make(&self, path: &Path, entry: &Entry) -> Result<Option<std::fs::File>, Errno> {
        let mode = Mode::from_raw_mode(entry.mode & 0o777);
        let node =
            |kind, (major, minor)| fs::mknodat(CWD, path, kind, mode, fs::makedev(major, minor));
        match &entry.node {
            Node::File { .. } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                return Ok(Some(fs::open(path, flags, mode)?.into()));
            }
            Node::Dir => fs::mkdir(path, Mode::from_raw_mode(0o755)),
            Node::Symlink(target) => fs::symlink(OsStr::from_bytes(target), path),
            Node::HardLink(first) => fs::link(self.into.join(first.as_path()), path),
            Node::Char(major, minor) => node(FileType::CharacterDevice, (*major, *minor)),
            Node::Block(major, minor) => node(FileType::BlockDevice, (*major, *minor)),
            Node::Fifo => node(FileType::Fifo, (0, 0)),
        }?;
        Ok(None)
    }

    /// The owner comes first, because changing it clears the setuid bit and the capabilities.
    fn describe(&mut self, path: &Path, entry: &Entry, time: Duration) -> Result<()> {
        self.owners.set_owner(self.ids, path, entry)?;
        if entry.node == Node::Dir || entry.mode > 0o777 {
            fs::chmod(path, Mode::from_raw_mode(entry.mode)).map_err(at(path))?;
        }
        if let Some(capability) = &entry.capability {
            fs::lsetxattr(path, CAPABILITY, capability, XattrFlags::empty()).map_err(at(path))?;
        }
        set_time(path, time)
    }

    /// Returns the owners that no file could be given.
    pub fn finish(mut self) -> Result<Table> {
        for (path, entry, time) in std::mem::take(&mut self.folders) {
            // A later entry may have replaced the folder.
            if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                self.describe(&path, &entry, time)?;
            }
        }
        Ok(self.owners)
    }
}

pub fn make_folders(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o755).create(path);
    made.context(format_args!("making {}", path.display()))
}

pub fn set_time(path: &Path, time: Duration) -> Result<()> {
    let time = Timespec::try_from(time).unwrap_or_default();
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).map_err(at(path))
}
