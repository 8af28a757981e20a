//! Collects entries in any order, with their content on disk, and writes them as a canonical layer.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use super::EntryPath;
use super::tar::{self, Entry, Node};
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Item {
    pub entry: Entry,
    offset: u64,
    /// Shared by the names of one hard-linked file.
    pub inode: u64,
}

pub struct Spool {
    items: BTreeMap<EntryPath, Item>,
    file: BufWriter<File>,
    length: u64,
    inodes: u64,
}

impl Spool {
    pub fn new(scratch: File) -> Self {
        let file = BufWriter::with_capacity(256 * 1024, scratch);
        Self {
            items: BTreeMap::new(),
            file,
            length: 0,
            inodes: 0,
        }
    }

    /// Adds an entry. As in unpacking, a later one replaces an earlier one of the same path.
    pub fn add(&mut self, path: EntryPath, entry: Entry, mut content: impl Read) -> Result<()> {
        self.inodes += 1;
        let item = match &entry.node {
            Node::HardLink(target) => self.items.get(target).cloned().ok_or_else(|| {
                Error::input(format!(
                    "{path} is a hard link to {target}, which is not before it"
                ))
            })?,
            _ => Item {
                entry,
                offset: self.length,
                inode: self.inodes,
            },
        };
        if let (Node::File { size }, true) = (&item.entry.node, item.inode == self.inodes) {
            let copied = io::copy(&mut content, &mut self.file)?;
            self.length += copied;
            if copied != *size {
                return Err(Error::environment(format!(
                    "{path} has {copied} of its {size} bytes"
                )));
            }
        }
        self.items.insert(path, item);
        Ok(())
    }

    pub fn add_archive(&mut self, archive: impl Read) -> Result<()> {
        tar::read(archive, |path, entry, content| {
            self.add(path, entry, content)
        })
    }

    /// Puts a layer on top of the entries so far, with its deletions.
    pub fn apply_layer(&mut self, layer: impl Read) -> Result<()> {
        let older = self.inodes;
        tar::read(layer, |path, entry, content| {
            let gone = match path.name().strip_prefix(b".wh.") {
                Some(b".wh..opq") => path.parent(),
                Some(name) => path.parent().join(&EntryPath::new(name)?),
                None if entry.node == Node::Dir => return self.add(path, entry, content),
                None => path.clone(),
            };
            // A folder sorts right before its contents.
            let within = self
                .items
                .range(gone.clone()..)
                .take_while(|(other, _)| other.is_within(gone.as_path()));
            let is_opaque = path.name() == b".wh..wh..opq";
            let hidden = within
                .filter(|(other, item)| item.inode <= older && !(is_opaque && **other == gone));
            for other in Vec::from_iter(hidden.map(|(other, _)| other.clone())) {
                self.items.remove(&other);
            }
            if gone == path {
                self.add(path, entry, content)?;
            }
            Ok(())
        })
    }

    pub fn has(&self, path: &EntryPath) -> bool {
        self.items.contains_key(path)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&EntryPath) -> bool) {
        self.items.retain(|path, _| keep(path));
    }

    /// Adds the folders that entries lie in, and refuses an entry beneath a link or a file:
    /// unpacking that one would write somewhere else.
    pub fn seal(mut self) -> Result<Sealed> {
        let mut missing = Vec::new();
        for path in self.items.keys() {
            for folder in path.ancestors() {
                match self.items.get(&folder) {
                    Some(item) if item.entry.node == Node::Dir => break,
                    Some(_) => {
                        return Err(Error::input(format!(
                            "{path} lies beneath {folder}, which is not a folder"
                        )));
                    }
                    None => missing.push(folder),
                }
            }
        }
        for folder in missing {
            self.add(folder, Entry::dir(), io::empty())?;
        }
        let file = self
            .file
            .into_inner()
            .map_err(io::IntoInnerError::into_error)?;
        Ok(Sealed {
            items: self.items,
            file,
        })
    }
}

pub struct Sealed {
    pub items: BTreeMap<EntryPath, Item>,
    file: File,
}

impl Sealed {
    pub fn content(&self, item: &Item) -> impl Read + '_ {
        ReadAt {
            file: &self.file,
            offset: item.offset,
        }
        .take(item.entry.size())
    }

    /// Writes the entries sorted. Of a hard-linked file's names, the first holds the content.
    pub fn write(&self, out: impl Write) -> Result<()> {
        let mut writer = tar::Writer::new(out);
        let mut first_names = HashMap::new();
        for (path, item) in &self.items {
            let first = *first_names.entry(item.inode).or_insert(path);
            let mut entry = item.entry.clone();
            if first != path && entry.node != Node::Dir {
                entry.node = Node::HardLink(first.clone());
            }
            writer.append(path, &entry, self.content(item))?;
        }
        writer.finish()
    }
}

/// Gives the bytes that a [`Spool`] would, with no copy on disk, while entries come in the layer's own order.
pub struct InOrder<W> {
    writer: tar::Writer<W>,
    seen: BTreeMap<EntryPath, Entry>,
}

impl<W: Write> InOrder<W> {
    pub fn new(out: W) -> Self {
        Self {
            writer: tar::Writer::new(out),
            seen: BTreeMap::new(),
        }
    }

    /// Returns false, and writes nothing, if the entry is out of order.
    pub fn add(&mut self, path: EntryPath, mut entry: Entry, content: impl Read) -> Result<bool> {
        let parent = path.parent();
        let has_folder = self
            .seen
            .get(&parent)
            .is_some_and(|folder| folder.node == Node::Dir);
        let is_last = self.seen.keys().next_back() < Some(&path);
        if !(is_last && (parent.is_root() || has_folder)) {
            return Ok(false);
        }
        if let Node::HardLink(first) = &entry.node {
            let is_linkable = |first: &&Entry| !matches!(first.node, Node::Dir | Node::HardLink(_));
            let Some(first) = self.seen.get(first).filter(is_linkable) else {
                return Ok(false);
            };
            let mut link = first.clone();
            link.node = entry.node;
            entry = link;
        }
        self.writer.append(&path, &entry, content)?;
        self.seen.insert(path, entry);
        Ok(true)
    }

    pub fn finish(self) -> Result<()> {
        self.writer.finish()
    }
}

struct ReadAt<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file
            .read_at(buffer, self.offset)
            .inspect(|n| self.offset += *n as u64)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::oci::Digest;

    type Files = Vec<(EntryPath, Entry, Vec<u8>)>;

    fn path(text: impl AsRef<[u8]>) -> EntryPath {
        EntryPath::new(text).unwrap()
    }

    fn layer(files: &Files) -> Result<Vec<u8>> {
        let mut spool = Spool::new(tempfile::tempfile()?);
        for (path, entry, content) in files {
            spool.add(path.clone(), entry.clone(), &content[..])?;
        }
        let mut bytes = Vec::new();
        spool.seal()?.write(&mut bytes)?;
        Ok(bytes)
    }

    fn unpack(bytes: &[u8]) -> Files {
        let mut files = Vec::new();
        tar::read(bytes, |path, entry, reader| {
            let mut content = Vec::new();
            reader.read_to_end(&mut content)?;
            files.push((path, entry, content));
            Ok(())
        })
        .unwrap();
        files
    }

    /// Files and links under long, odd and non-UTF-8 names, none of which is another's folder.
    fn files() -> impl Strategy<Value = Files> {
        let name = prop::collection::vec(48u8.., 1..130);
        let content = prop::collection::vec(any::<u8>(), 0..1100);
        let link = prop::option::of(name.clone());
        let details = (content, 0u32..0o7777, 0u64..1 << 32, link);
        prop::collection::btree_map(name, details, 0..12).prop_map(|drawn| {
            let mut files = Files::new();
            for (name, (content, mode, uid, link)) in drawn {
                let path = path([&b"d/"[..], &name[..1], b"/", &name].concat());
                if let Some(target) = link {
                    files.push((path, Entry::new(Node::Symlink(target), 0o777), Vec::new()));
                } else {
                    let file = Entry::file(content.len() as u64);
                    files.push((path, Entry { mode, uid, ..file }, content));
                }
            }
            files
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn order_of_arrival_changes_nothing(
            (sorted, shuffled) in files().prop_flat_map(|f| (Just(f.clone()), Just(f).prop_shuffle()))
        ) {
            prop_assert_eq!(layer(&sorted).unwrap(), layer(&shuffled).unwrap());
        }

        #[test]
        fn entries_in_order_need_no_spool(mut files in files(), shift in 0..3usize) {
            let first = files.first().map(|(first, ..)| Entry::new(Node::HardLink(first.clone()), 0));
            files.extend(first.map(|link| (path("z"), link, Vec::new())));
            let spooled = layer(&files).unwrap();
            let mut entries = unpack(&spooled);
            let shift = shift.min(entries.len().saturating_sub(1));
            entries.rotate_left(shift);
            let mut bytes = Vec::new();
            let mut layer = InOrder::new(&mut bytes);
            let is_taken = entries.into_iter().all(|(path, entry, content)| layer.add(path, entry, &content[..]).unwrap());
            layer.finish().unwrap();
            prop_assert_eq!((is_taken, bytes == spooled), (shift == 0, shift == 0));
        }

        #[test]
        fn files_come_out_as_they_went_in(files in files()) {
            let bytes = layer(&files).unwrap();
            let mut unpacked = unpack(&bytes);
            prop_assert_eq!(layer(&unpacked).unwrap(), bytes);
            unpacked.retain(|(_, entry, _)| entry.node != Node::Dir);
            prop_assert_eq!(unpacked, files);
        }
    }

    #[test]
    fn the_first_name_of_a_hard_link_holds_the_content() {
        let link = |to| Entry::new(Node::HardLink(path(to)), 0o644);
        let one = vec![
            (path("z"), Entry::file(1), vec![7]),
            (path("a"), link("z"), vec![]),
        ];
        let other = vec![
            (path("a"), Entry::file(1), vec![7]),
            (path("z"), link("a"), vec![]),
        ];
        assert_eq!(unpack(&layer(&one).unwrap()), other);
    }

    #[test]
    fn a_layer_hides_only_what_lies_beneath_it() {
        let mut spool = Spool::new(tempfile::tempfile().unwrap());
        for names in ["a/old a-b b/c/d c/d kept", "a/new a/.wh..wh..opq .wh.b c"] {
            let mut archive = Vec::new();
            let mut writer = tar::Writer::new(&mut archive);
            for name in names.split(' ') {
                writer.file(name, b"").unwrap();
            }
            writer.finish().unwrap();
            spool.apply_layer(&archive[..]).unwrap();
        }
        let names = spool
            .seal()
            .unwrap()
            .items
            .into_keys()
            .map(|name| name.to_string());
        assert_eq!(Vec::from_iter(names), ["a", "a/new", "a-b", "c", "kept"]);
    }

    #[test]
    fn nothing_lies_beneath_a_link() {
        let link = Entry::new(Node::Symlink(b"/etc".to_vec()), 0o777);
        let files = vec![
            (path("l"), link, vec![]),
            (path("l/x/passwd"), Entry::file(0), vec![]),
        ];
        assert!(layer(&files).unwrap_err().message.contains("not a folder"));
    }

    #[test]
    fn an_endless_name_is_refused() {
        let bytes = layer(&vec![(path("n".repeat(2 << 20)), Entry::file(0), vec![])]).unwrap();
        let error = tar::read(&bytes[..], |_, _, _| Ok(())).unwrap_err();
        assert!(error.message.contains("1 MiB"));
    }

    /// A change here changes every image's digest: raise `plan::key::VERSION` with it.
    #[test]
    fn golden_layer() {
        let ping = Entry {
            mode: 0o4755,
            uid: 7,
            capability: Some(vec![1, 0, 0, 2]),
            ..Entry::file(2)
        };
        let hard_link = Entry::new(Node::HardLink(path("opt/x/ping")), 0);
        let long_link = Entry::new(Node::Symlink(vec![b't'; 120]), 0o777);
        let device = Entry::new(Node::Char(1, 3), 0o666);
        let files = vec![
            (path("opt/x/ping"), ping, b"hi".to_vec()),
            (path("opt/x/pong"), hard_link, vec![]),
            (path("n".repeat(120)), long_link, vec![]),
            (path("dev/null"), device, vec![]),
        ];
        assert_eq!(
            Digest::of(layer(&files).unwrap()).hex(),
            "f9add611f4dc3e29fb74dd5522dcda0001a695f07ce17c04b8cf87ae9db9f1f6"
        );
    }
}
