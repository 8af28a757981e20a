//! A layer's entries and what each links to: all that `keep` needs to know of a layer.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use tar::EntryType;

use super::links::{self, Links};
use crate::error::Result;
use crate::oci::EntryPath;

const MAX_LOADER_CONFIG: u64 = 64 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listing(pub Vec<Listed>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed(pub EntryPath, pub Kind);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    /// A file of this size. A device or a FIFO counts as an empty one.
    File(u64),
    /// An ELF file or an executable script.
    Linked(u64, Box<Links>),
    /// `/etc/ld.so.conf` or a file in `/etc/ld.so.conf.d`, with the folders that it lists.
    LoaderConfig(Vec<String>),
    /// `/etc/ld.so.preload`, with its text.
    Preloads(String),
    Symlink(Vec<u8>),
    /// Another name of an earlier entry.
    HardLink(EntryPath),
}

impl Kind {
    pub fn first_name(&self) -> Option<&EntryPath> {
        match self {
            Self::HardLink(first) => Some(first),
            _ => None,
        }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::File(size) | Self::Linked(size, _) => *size,
            _ => 0,
        }
    }
}

impl Listing {
    /// Reads a layer's tar, seeking past all but its files' headers.
    pub fn read(layer: &File) -> Result<Self> {
        let mut entries = Vec::new();
        let mut archive = tar::Archive::new(BufReader::with_capacity(512, layer));
        for entry in archive.entries_with_seek()? {
            crate::rt::check_interrupt()?;
            let entry = entry?;
            let path = EntryPath::new(entry.path_bytes())?;
            let target = entry.link_name_bytes().unwrap_or_default().into_owned();
            let kind = match entry.header().entry_type() {
                EntryType::Directory => Kind::Folder,
                EntryType::Symlink => Kind::Symlink(target),
                EntryType::Link => Kind::HardLink(EntryPath::new(target)?),
                _ => {
                    let content = Content {
                        layer,
                        start: entry.raw_file_position(),
                        size: entry.size(),
                        failure: RefCell::default(),
                    };
                    content.kind(&path, entry.header().mode()?)?
                }
            };
            if !path.is_root() {
                entries.push(Listed(path, kind));
            }
        }
        Ok(Self(entries))
    }
}

/// One file within a layer's tar.
struct Content<'a> {
    layer: &'a File,
    start: u64,
    size: u64,
    /// A read that fails must not pass for a file that links to nothing.
    failure: RefCell<Option<io::Error>>,
}

impl Content<'_> {
    fn at(&self, offset: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length.min(self.size.saturating_sub(offset)) as usize];
        if !bytes.is_empty()
            && let Err(error) = self.layer.read_exact_at(&mut bytes, self.start + offset)
        {
            self.failure.replace(Some(error));
        }
        bytes
    }

    fn kind(self, path: &EntryPath, mode: u32) -> io::Result<Kind> {
        let kind = if is_loader_config(path) {
            let text = self.at(0, MAX_LOADER_CONFIG);
            Kind::LoaderConfig(folders_in(&String::from_utf8_lossy(&text)))
        } else if path.as_bytes() == b"etc/ld.so.preload" {
            Kind::Preloads(String::from_utf8_lossy(&self.at(0, MAX_LOADER_CONFIG)).into())
        } else {
            match links::read(&|offset, length| self.at(offset, length), mode & 0o111 != 0) {
                Some(links) => Kind::Linked(self.size, Box::new(links)),
                None => Kind::File(self.size),
            }
        };
        self.failure.into_inner().map_or(Ok(kind), Err)
    }
}

fn is_loader_config(path: &EntryPath) -> bool {
    path.as_bytes() == b"etc/ld.so.conf"
        || path.is_within("etc/ld.so.conf.d") && path.name().ends_with(b".conf")
}

fn folders_in(config: &str) -> Vec<String> {
    let mut folders = Vec::new();
    for line in config.lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.starts_with('/') {
            folders.push(line.to_owned());
        }
    }
    folders
}
