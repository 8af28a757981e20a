//! A layer as overlayfs wants it: a folder `root`, in which a deletion is a device with the number 0.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{XattrFlags, lgetxattr, llistxattr, lremovexattr, lsetxattr};

use super::owners::{self, Table};
use super::pack::walk;
use super::unpack::{CAPABILITY, Unpacker, make_folders, set_time};
use super::{Layout, at};
use crate::error::{Error, Result};
use crate::oci::tar::{self, Entry, Node};
use crate::oci::{EPOCH, EntryPath};
use crate::runtime::native::ids::Ids;

/// Marks a folder that hides all that the layers beneath have in it.
const OPAQUE: &str = "user.overlay.opaque";

pub fn unpack(ids: Ids, folder: &Path, layer: impl Read) -> Result<()> {
    let mut table = fs_err::File::create(folder.join("owners"))?;
    make_folders(&folder.join("root"))?;
    fs_err::os::unix::fs::chroot(folder.join("root"))?;
    std::env::set_current_dir("/")?;
    let mut unpacker = Unpacker::new(ids, Path::new("/"));
    tar::read_with_times(layer, |path, entry, time, content| {
        let parent = Path::new("/").join(path.parent().as_path());
        match path.name().strip_prefix(b".wh.") {
            None => unpacker.add(path.as_path(), entry, time, content),
            Some(b".wh..opq") => {
                make_folders(&parent)?;
                lsetxattr(&parent, OPAQUE, b"y", XattrFlags::empty()).map_err(at(&parent))
            }
            Some(b"" | b"." | b"..") => Err(Error::input(format!("{path} deletes no file"))),
            Some(name) => {
                let whiteout = Entry::new(Node::Char(0, 0), 0);
                unpacker.add(
                    &parent.join(OsStr::from_bytes(name)),
                    whiteout,
                    time,
                    content,
                )
            }
        }
    })?;
    Ok(table.write_all(&unpacker.finish()?.to_bytes())?)
}

/// Moves a prefix's volume into a layer, and takes from its files all that their entries do not say.
pub fn adopt(layout: &Layout, prefix: &EntryPath, folder: &Path) -> Result<()> {
    let place = Path::new("/").join(prefix.as_path());
    let mut volumes = layout.volumes.iter();
    let Some((volume, _)) = volumes.find(|(_, target)| place == Path::new(target)) else {
        return Err(Error::environment(format!("/{prefix} is no volume")));
    };
    let root = folder.join("root");
    make_folders(&root.join(prefix.parent().as_path()))?;
    fs_err::rename(volume, root.join(prefix.as_path()))?;

    let time = Duration::from_secs(EPOCH);
    let mut names = vec![0; 64 << 10];
    walk(&root, |path, file| {
        if file.file_type().is_socket() {
            fs_err::remove_file(path)?;
            return set_time(path.parent().unwrap_or(&root), time);
        }
        let length = llistxattr(path, &mut names[..]).map_err(at(path))?;
        for name in names[..length].split(|byte| *byte == 0) {
            let is_kept = name == owners::ATTRIBUTE.as_bytes() || name == CAPABILITY.as_bytes();
            if !is_kept && (name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_")) {
                lremovexattr(path, name).map_err(at(path))?;
            }
        }
        set_time(path, time)
    })?;
    let mut table = Table::read(&layout.owners())?;
    table.0.retain(|(_, path)| path.starts_with(&place));
    Ok(fs_err::write(folder.join("owners"), table.to_bytes())?)
}

/// Lists the container's upper folder.
pub fn touched(layout: &Layout, mut out: impl Write) -> Result<()> {
    let upper = layout.folder.join("upper");
    let mut opaque: Option<PathBuf> = None;
    let mut print = |sign: &[u8], path: &Path| {
        out.write_all(&[sign, path.as_os_str().as_bytes(), b"\0"].concat())
    };
    walk(&upper, |path, file| {
        let name = path.strip_prefix(&upper).unwrap_or(path);
        let is_whiteout = file.file_type().is_char_device() && file.rdev() == 0;
        print(if is_whiteout { b"-" } else { b"+" }, name)?;
        if !file.is_dir() {
            // In a user namespace, overlayfs shows a copied-up file and a new link to it as two inodes.
            if file.nlink() > 1 && !is_whiteout {
                print(format!("={}/", file.ino()).as_bytes(), name)?;
            }
            return Ok(());
        }
        if !opaque.as_ref().is_some_and(|top| name.starts_with(top)) {
            let mut mark = [0];
            if lgetxattr(path, OPAQUE, &mut mark[..]).is_err() || mark != *b"y" {
                return Ok(());
            }
            opaque = Some(name.to_owned());
        }
        for layer in &layout.layers {
            // A link in a layer would lead to this machine's own files.
            let hidden = fs_err::canonicalize(layer)?.join("root").join(name);
            if hidden.canonicalize().is_ok_and(|real| real == hidden) {
                for entry in hidden.read_dir().into_iter().flatten() {
                    print(b"-", &name.join(entry?.file_name()))?;
                }
            }
        }
        Ok(())
    })
}
