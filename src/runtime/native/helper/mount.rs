//! Mounts a container's files, and the first time makes them ready to run.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree};
use rustix::process::fchdir;
use serde::{Deserialize, Serialize};

use super::owners::{Owners, Table};
use super::unpack::{Unpacker, make_folders};
use super::{at, pack};
use crate::error::{Context, Error, Result};
use crate::oci::EntryPath;
use crate::runtime::native::config::NETWORK_FILES;
use crate::runtime::native::ids::Ids;
use crate::runtime::native::oci_runtime::OciRuntime;
use crate::runtime::native::scratch::REMEDY;

/// What helpers know of a container. It is kept in the container's folder.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub folder: PathBuf,
    /// The unpacked layers, from the top down.
    pub layers: Vec<PathBuf>,
    /// Folders of this machine, each with its place in the container.
    pub volumes: Vec<(PathBuf, String)>,
    pub binds: Vec<(PathBuf, String)>,
    pub workdir: String,
    pub user: String,
    pub groups: Vec<u32>,
    /// The container runs as its root, with the caller's groups.
    pub keeps_groups: bool,
    pub oci_runtime: OciRuntime,
}

impl Layout {
    pub fn read(folder: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs_err::read(
            folder.join("layout.json"),
        )?)?)
    }

    pub fn write(&self) -> Result<()> {
        Ok(fs_err::write(
            self.folder.join("layout.json"),
            serde_json::to_vec(self)?,
        )?)
    }

    pub(super) fn owners(&self) -> PathBuf {
        self.folder.join("owners")
    }

    /// Makes the container's files this process's root.
    pub(super) fn enter(&self, ids: Ids, has_volumes: bool) -> Result<Owners> {
        let root = self.mount(ids)?;
        let table = Table::read(&self.owners())?;
        let mut trees = Vec::new();
        for (source, target) in self
            .volumes
            .iter()
            .chain(&self.binds)
            .filter(|_| has_volumes)
        {
            trees.push((detach(source)?, source.is_dir(), Path::new(target)));
        }
        trees.sort_by_key(|(_, _, target)| target.components().count());
        change_root(&root)?;
        for (tree, is_folder, target) in trees {
            if is_folder {
                make_folders(target)?;
            } else if !target.exists() {
                make_folders(target.parent().unwrap_or(target))?;
                fs_err::write(target, "")?;
            }
            let flags =
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
            move_mount(tree, "", CWD, target, flags).map_err(at(target))?;
        }
        Ok(Owners::new(ids, table))
    }

    /// Mounts the layers, with no volume, and returns where.
    pub(super) fn mount(&self, ids: Ids) -> Result<File> {
        let is_new = !self.folder.join("root").exists();
        // overlayfs refuses a work folder that a `volatile` mount has used.
        let work = tempfile::tempdir_in(&self.folder)?.keep();
        let [root, upper, empty] = ["root", "upper", "empty"].map(|name| self.folder.join(name));
        for folder in [&root, &upper, &empty] {
            make_folders(folder)?;
        }
        // Descriptors make short names, with nothing to escape. The options of a mount must fit in one page.
        let mut folders = vec![upper, work];
        folders.extend(self.layers.iter().map(|layer| layer.join("root")));
        folders.push(empty);
        let folders: Vec<_> = folders.iter().map(fs_err::File::open).try_collect()?;
        let names = folders
            .iter()
            .map(|folder| folder.as_raw_fd())
            .collect_vec();
        let (upper, work, lower) = (names[0], names[1], names[2..].iter().join(":"));
        // Without `volatile`, unmounting would sync the whole disk.
        let options = format!(
            "upperdir={upper},workdir={work},lowerdir={lower},index=off,userxattr,volatile"
        );
        let options = std::ffi::CString::new(options).map_err(Error::environment)?;
        std::env::set_current_dir("/proc/self/fd")?;
        let mounted = mount(
            "overlay",
            &root,
            "overlay",
            MountFlags::empty(),
            options.as_c_str(),
        );
        mounted.map_err(|errno| match Error::from(std::io::Error::from(errno)) {
            error if error.help.is_some() => error,
            error => error
                .about(format_args!(
                    "cannot mount overlayfs in {}",
                    self.folder.display()
                ))
                .help(format!(
                    "it takes Linux 5.11, and a file system with user attributes: {REMEDY}"
                )),
        })?;
        let root = File::open(root)?;
        if is_new {
            self.prepare(ids, &root).context("preparing a container")?;
        }
        Ok(root)
    }

    fn prepare(&self, ids: Ids, root: &File) -> Result<()> {
        // Of the links that layers have owners for, those count that no higher layer hides.
        let mut links = Vec::new();
        for layer in &self.layers {
            for (owner, path) in Table::read(&layer.join("owners"))?.0 {
                let own = layer
                    .join("root")
                    .join(path.strip_prefix("/").unwrap_or(&path));
                links.extend(own.symlink_metadata().map(|own| (own.ino(), (owner, path))));
            }
        }
        let mut empty_volumes = Vec::new();
        for (volume, target) in &self.volumes {
            if fs_err::read_dir(volume)?.next().is_none() {
                empty_volumes.push((File::open(volume)?, Path::new(target)));
            }
        }
        let table = inside(root, || {
            links.retain(|(inode, (_, path))| {
                path.symlink_metadata()
                    .is_ok_and(|seen| seen.ino() == *inode)
            });
            let table = || Table(links.iter().map(|(_, line)| line.clone()).collect());
            let owners = Owners::new(ids, table());
            for (volume, target) in &empty_volumes {
                fill_volume(ids, &owners, volume, target)?;
            }
            add_engines_files()?;
            make_folders(Path::new(&self.workdir))?;
            Ok(table())
        })?;
        Ok(fs_err::write(self.owners(), table.to_bytes())?)
    }
}

/// Runs `work` with `root` as this process's root, so that no link in an image leads to this machine's files.
pub fn inside<T>(root: &File, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outside = File::open("/")?;
    change_root(root)?;
    let result = work();
    change_root(&outside)?;
    result
}

fn change_root(root: &File) -> Result<()> {
    fchdir(root).map_err(std::io::Error::from)?;
    Ok(fs_err::os::unix::fs::chroot(".")?)
}

/// A bind mount that has no place yet.
fn detach(source: &Path) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE;
    open_tree(CWD, source, flags).map_err(at(source))
}

/// Gives a new volume what the image has at its place.
fn fill_volume(ids: Ids, owners: &Owners, volume: &File, target: &Path) -> Result<()> {
    if !target.is_dir() {
        return Ok(());
    }
    fchdir(volume.as_fd()).map_err(std::io::Error::from)?;
    let mut unpacker = Unpacker::new(ids, Path::new("."));
    pack::entries(
        owners,
        &target.join("."),
        &EntryPath::default(),
        |path, entry, time, content| unpacker.add(path.as_path(), entry, time, content),
    )?;
    unpacker.finish().map(drop)
}

/// Docker puts these in place of the image's own, and scripts look for them.
fn add_engines_files() -> Result<()> {
    make_folders(Path::new("/etc"))?;
    let files = NETWORK_FILES.map(|name| format!("/etc/{name}"));
    for path in files
        .iter()
        .map(String::as_str)
        .chain(["/.dockerenv", "/etc/mtab"])
    {
        let _ = std::fs::remove_file(path);
        if path == "/etc/mtab" {
            fs_err::os::unix::fs::symlink("/proc/mounts", path)?;
        } else {
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o755)
                .open(path)
                .context(path)?;
        }
    }
    Ok(())
}
