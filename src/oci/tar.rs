//! The one tar writer, and the matching reader. The writer's bytes are part of the layer format.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::time::Duration;

use tar::{EntryType, Header};

use super::sparse::Sparse;
use super::{EPOCH, EntryPath};
use crate::error::{Context, Error, Result};

pub const BLOCK: u64 = 512;
/// What ends an archive.
pub const END: [u8; 1024] = [0; 1024];
const CAPABILITY: &str = "SCHILY.xattr.security.capability";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    Dir,
    File { size: u64 },
    Symlink(Vec<u8>),
    HardLink(EntryPath),
    Char(u32, u32),
    Block(u32, u32),
    Fifo,
}

/// All that a layer keeps of a file but its path and content. Times and user names are not kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub node: Node,
    pub mode: u32,
    pub uid: u64,
    pub gid: u64,
    /// File capabilities: the only extended attribute that every engine hands back.
    pub capability: Option<Vec<u8>>,
}

impl Entry {
    /// Owned by root.
    pub fn new(node: Node, mode: u32) -> Self {
        Self {
            node,
            mode,
            uid: 0,
            gid: 0,
            capability: None,
        }
    }

    pub fn dir() -> Self {
        Self::new(Node::Dir, 0o755)
    }

    pub fn file(size: u64) -> Self {
        Self::new(Node::File { size }, 0o644)
    }

    /// The size of the entry's content.
    pub fn size(&self) -> u64 {
        match self.node {
            Node::File { size } => size,
            _ => 0,
        }
    }
}

pub struct Writer<W> {
    out: W,
    /// The time that the next entries get, in seconds since 1970. A layer leaves it as it is.
    pub time: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { out, time: EPOCH }
    }

    /// Appends an entry. `content` is read for a file only, and must hold at least its size.
    pub fn append(&mut self, path: &EntryPath, entry: &Entry, content: impl Read) -> Result<()> {
        let size = self.header(path, entry)?;
        let mut content =
            io::BufReader::with_capacity(size.min(256 * 1024) as usize, content.take(size));
        if io::copy(&mut content, &mut self.out)? < size {
            return Err(Error::environment(format!(
                "{path} ended before its {size} bytes"
            )));
        }
        self.pad(size)
    }

    /// Writes an entry's header. Returns how many bytes of content must follow it, before [`Self::pad`].
    pub fn header(&mut self, path: &EntryPath, entry: &Entry) -> Result<u64> {
        let (kind, size, link, device): (_, _, &[u8], _) = match &entry.node {
            Node::Dir => (EntryType::Directory, 0, b"", (0, 0)),
            Node::File { size } => (EntryType::Regular, *size, b"", (0, 0)),
            Node::Symlink(target) => (EntryType::Symlink, 0, target, (0, 0)),
            Node::HardLink(target) => (EntryType::Link, 0, target.as_bytes(), (0, 0)),
            Node::Char(major, minor) => (EntryType::Char, 0, b"", (*major, *minor)),
            Node::Block(major, minor) => (EntryType::Block, 0, b"", (*major, *minor)),
            Node::Fifo => (EntryType::Fifo, 0, b"", (0, 0)),
        };
        let mut name = path.as_bytes().to_vec();
        if entry.node == Node::Dir {
            name.push(b'/');
        }
        if let Some(capability) = &entry.capability {
            self.extension(EntryType::XHeader, &pax_record(CAPABILITY, capability))?;
        }
        for (kind, text) in [
            (EntryType::GNULongName, &name[..]),
            (EntryType::GNULongLink, link),
        ] {
            if text.len() > 100 {
                self.extension(kind, &[text, b"\0"].concat())?;
            }
        }
        let mut header = header(kind, &name, size);
        fill(&mut header.as_old_mut().linkname, link);
        header.set_mode(entry.mode & 0o7777);
        header.set_mtime(self.time);
        header.set_uid(entry.uid);
        header.set_gid(entry.gid);
        header.set_device_major(device.0)?;
        header.set_device_minor(device.1)?;
        self.block(header)?;
        Ok(size)
    }

    pub fn pad(&mut self, size: u64) -> Result<()> {
        Ok(self
            .out
            .write_all(&[0; BLOCK as usize][..(size.wrapping_neg() % BLOCK) as usize])?)
    }

    pub fn file(&mut self, path: &str, content: &[u8]) -> Result<()> {
        let entry = Entry::file(content.len() as u64);
        self.append(&EntryPath::new(path)?, &entry, content)
    }

    pub fn dir(&mut self, path: &str, mode: u32) -> Result<()> {
        let entry = Entry::new(Node::Dir, mode);
        self.append(&EntryPath::new(path)?, &entry, io::empty())
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.out.write_all(&END)?)
    }

    fn extension(&mut self, kind: EntryType, data: &[u8]) -> Result<()> {
        self.block(header(kind, b"././@LongLink", data.len() as u64))?;
        self.out.write_all(data)?;
        self.pad(data.len() as u64)
    }

    fn block(&mut self, mut header: Header) -> io::Result<()> {
        header.set_cksum();
        self.out.write_all(header.as_bytes())
    }
}

fn header(kind: EntryType, name: &[u8], size: u64) -> Header {
    let mut header = Header::new_gnu();
    fill(&mut header.as_old_mut().name, name);
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mtime(EPOCH);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn fill(field: &mut [u8], text: &[u8]) {
    for (slot, byte) in field.iter_mut().zip(text) {
        *slot = *byte;
    }
}

/// "LENGTH KEY=VALUE\n", where the length counts its own digits.
fn pax_record(key: &str, value: &[u8]) -> Vec<u8> {
    let rest = key.len() + value.len() + 3;
    let digits = |n: usize| n.to_string().len();
    let length = rest + digits(rest + digits(rest));
    [format!("{length} {key}=").as_bytes(), value, b"\n"].concat()
}

/// The tar crate holds a long name or an extended header in memory whole, however long it claims to be.
const MAX_HEADER: u64 = 1 << 20;

/// Padding after an archive's end marker is a few blocks.
const MAX_TRAILER: u64 = 256 << 20;

/// Fails once it has read more bytes than the shared budget has left.
struct BoundedReader<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for BoundedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        crate::rt::check_interrupt()?;
        let n = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(n as u64);
        self.1
            .set(left.ok_or_else(|| Error::input("an entry's header is over the limit of 1 MiB"))?);
        Ok(n)
    }
}

/// Whether a stream starts with a ustar header, as POSIX and GNU archives do.
pub fn has_magic(mut stream: impl Read) -> bool {
    let mut block = [0; BLOCK as usize];
    stream.read_exact(&mut block).is_ok() && &block[257..262] == b"ustar"
}

/// Visits each entry of any tar archive but its root, in the archive's order.
pub fn read(
    archive: impl Read,
    mut visit: impl FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    read_with_root(archive, |path, entry, content| {
        if path.is_root() {
            Ok(())
        } else {
            visit(path, entry, content)
        }
    })
}

pub fn read_with_root(
    archive: impl Read,
    visit: impl FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    read_entries(archive, Holes::Fill, visit)
}

/// What to do with a sparse file in a pax archive.
#[derive(Clone, Copy, PartialEq)]
pub enum Holes {
    Fill,
    /// Gives the file's map and data as they are stored, under a made-up name. Older locks pin that.
    LeavePacked,
}

pub fn read_entries(
    archive: impl Read,
    holes: Holes,
    mut visit: impl FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    read_all(archive, holes, |path, entry, _, content| {
        visit(path, entry, content)
    })
}

/// Like [`read`], with each entry's modification time since 1970. Python's compiled files depend on it.
pub fn read_with_times(
    archive: impl Read,
    mut visit: impl FnMut(EntryPath, Entry, Duration, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    read_all(archive, Holes::Fill, |path, entry, time, content| {
        if path.is_root() {
            return Ok(());
        }
        visit(path, entry, time, content)
    })
}

/// A time as pax has it: seconds, and perhaps a fraction.
fn pax_time(text: &str) -> Option<Duration> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(Duration::new(
        seconds.parse().ok()?,
        format!("{fraction:0<9.9}").parse().ok()?,
    ))
}

fn read_all(
    archive: impl Read,
    holes: Holes,
    mut visit: impl FnMut(EntryPath, Entry, Duration, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let budget = Cell::new(MAX_HEADER);
    let archive = io::BufReader::with_capacity(256 * 1024, archive);
    let mut archive = tar::Archive::new(BoundedReader(archive, &budget));
    for item in archive.entries()? {
        let mut item = item?;
        budget.set(item.size().saturating_add(MAX_HEADER));
        let path = EntryPath::new(item.path_bytes())?;
        let link = item.link_name_bytes().unwrap_or_default().into_owned();
        let header = item.header();
        let device = || -> io::Result<_> {
            Ok((
                header.device_major()?.unwrap_or(0),
                header.device_minor()?.unwrap_or(0),
            ))
        };
        let node = match header.entry_type() {
            EntryType::XGlobalHeader => continue,
            EntryType::Directory => Node::Dir,
            // Archives from before POSIX mark a folder by its name alone.
            _ if item.path_bytes().ends_with(b"/") => Node::Dir,
            EntryType::Symlink => Node::Symlink(link),
            EntryType::Link => Node::HardLink(EntryPath::new(link)?),
            EntryType::Char => device().map(|(major, minor)| Node::Char(major, minor))?,
            EntryType::Block => device().map(|(major, minor)| Node::Block(major, minor))?,
            EntryType::Fifo => Node::Fifo,
            _ => Node::File { size: item.size() },
        };
        let mode = match node {
            Node::Symlink(_) => 0o777,
            _ => header.mode()? & 0o7777,
        };
        let mut entry = Entry::new(node, mode);
        // Some writers leave the owner's fields blank.
        entry.uid = header.uid().unwrap_or(0);
        entry.gid = header.gid().unwrap_or(0);
        let mut time = Duration::from_secs(header.mtime().unwrap_or(0));
        let mut sparse = Sparse::default();
        for extension in item.pax_extensions()?.into_iter().flatten() {
            let extension = extension.map_err(|_| {
                Error::environment(format!("{path} has a line break in an extended tar header"))
            })?;
            if extension.key_bytes() == CAPABILITY.as_bytes() {
                entry.capability = Some(extension.value_bytes().to_vec());
            }
            if extension.key_bytes() == b"mtime" {
                time = extension.value().ok().and_then(pax_time).unwrap_or(time);
            }
            sparse
                .note(extension.key_bytes(), extension.value_bytes())
                .context(&path)?;
        }
        match sparse.size.filter(|_| holes == Holes::Fill) {
            Some(size) => {
                let path = sparse.path.take().unwrap_or(path);
                let mut content = sparse.fill(&mut item).context(&path)?;
                entry.node = Node::File { size };
                visit(path, entry, time, &mut content)?;
            }
            None => visit(path, entry, time, &mut item)?,
        }
        io::copy(&mut item, &mut io::sink())?;
        budget.set(MAX_HEADER);
    }
    // Digests and checksums are compared at the end of a stream.
    let mut trailer = archive.into_inner().0.take(MAX_TRAILER);
    if io::copy(&mut trailer, &mut io::sink())? == MAX_TRAILER {
        return Err(Error::input(
            "it goes on for over 256 MiB after the end of its archive",
        ));
    }
    Ok(())
}
