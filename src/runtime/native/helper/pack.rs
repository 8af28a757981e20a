//! Turns files into entries, in a layer's order. The process must have changed its root, so that no link leads out.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FileType, lgetxattr, major, minor};

use super::owners::Owners;
use super::unpack::CAPABILITY;
use crate::error::{Error, Kind, Result};
use crate::oci::EntryPath;
use crate::oci::tar::{Entry, Node, Writer};

/// Visits `top` and all that is in it, a folder before its contents, and those sorted by name.
pub fn walk(top: &Path, mut visit: impl FnMut(&Path, &Metadata) -> Result<()>) -> Result<()> {
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let file = fs_err::symlink_metadata(&path)?;
        visit(&path, &file)?;
        if file.is_dir() {
            let start = pending.len();
            for entry in fs_err::read_dir(&path)? {
                pending.push(entry?.path());
            }
            pending[start..].sort_by(|a, b| b.as_os_str().cmp(a.as_os_str()));
        }
    }
    Ok(())
}

/// Visits the entries of `top`, which is called `name`. A hard-linked file has its content under its first name.
pub fn entries(
    owners: &Owners,
    top: &Path,
    name: &EntryPath,
    mut visit: impl FnMut(EntryPath, Entry, Duration, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let mut first_names = HashMap::new();
    walk(top, |path, file| {
        let Some(mut entry) = describe(owners, path, file)? else {
            return Ok(());
        };
        let inner = path.strip_prefix(top).unwrap_or(path);
        let name = name.join(&EntryPath::new(inner.as_os_str().as_bytes())?);
        if file.nlink() > 1 && !file.is_dir() {
            let first = first_names
                .entry((file.dev(), file.ino()))
                .or_insert_with(|| name.clone());
            if *first != name {
                entry.node = Node::HardLink(first.clone());
            }
        }
        let time = Duration::new(
            file.mtime().try_into().unwrap_or(0),
            file.mtime_nsec() as u32,
        );
        let mut content = content_of(path, &entry)?;
        visit(name, entry, time, &mut content)
    })
}

/// Unless the archive `has_whole_paths`, its entries start with the last part of `path`, as an engine's do.
pub fn archive(owners: &Owners, path: &str, has_whole_paths: bool, out: impl Write) -> Result<()> {
    let top = PathBuf::from(format!("/{path}"));
    if find(&top)?.is_none() {
        return Err(Error::new(Kind::Missing, format!("there is no {path}")));
    }
    let name = match path.trim_end_matches('/').rsplit('/').next() {
        _ if has_whole_paths => path,
        Some("..") | None => "",
        Some(last) => last,
    };
    let mut writer = Writer::new(out);
    entries(
        owners,
        &top,
        &EntryPath::new(name)?,
        |path, entry, time, content| {
            if path.is_root() {
                return Ok(());
            }
            writer.time = time.as_secs();
            writer.append(&path, &entry, content)
        },
    )?;
    writer.finish()
}

/// Each path in `list` ends with a NUL. Those that are missing are left out.
pub fn files(owners: &Owners, mut list: impl Read, out: impl Write) -> Result<()> {
    let mut names = Vec::new();
    list.read_to_end(&mut names)?;
    let mut writer = Writer::new(out);
    for name in names
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty())
    {
        let name = EntryPath::new(name)?;
        let path = Path::new("/").join(name.as_path());
        if let Some(file) = find(&path)?
            && let Some(entry) = describe(owners, &path, &file)?
        {
            writer.append(&name, &entry, content_of(&path, &entry)?)?;
        }
    }
    writer.finish()
}

fn find(path: &Path) -> Result<Option<Metadata>> {
    match fs_err::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        file => Ok(Some(file?)),
    }
}

/// `None` for a socket, which no archive holds.
fn describe(owners: &Owners, path: &Path, file: &Metadata) -> Result<Option<Entry>> {
    let node = match FileType::from_raw_mode(file.mode()) {
        FileType::RegularFile => Node::File { size: file.len() },
        FileType::Directory => Node::Dir,
        FileType::Symlink => Node::Symlink(fs_err::read_link(path)?.into_os_string().into_vec()),
        FileType::CharacterDevice => Node::Char(major(file.rdev()), minor(file.rdev())),
        FileType::BlockDevice => Node::Block(major(file.rdev()), minor(file.rdev())),
        FileType::Fifo => Node::Fifo,
        FileType::Socket | FileType::Unknown => return Ok(None),
    };
    let mut entry = Entry::new(node, file.mode() & 0o7777);
    (entry.uid, entry.gid) = owners.of(path, file);
    let mut capability = [0; 64];
    let length = lgetxattr(path, CAPABILITY, &mut capability[..]).ok();
    entry.capability = length.and_then(|length| Some(capability.get(..length)?.to_vec()));
    Ok(Some(entry))
}

fn content_of(path: &Path, entry: &Entry) -> Result<Box<dyn Read>> {
    if entry.size() == 0 {
        return Ok(Box::new(io::empty()));
    }
    Ok(Box::new(fs_err::File::open(path)?))
}
