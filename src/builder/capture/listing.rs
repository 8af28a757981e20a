//! The lists of files that `enter.sh` leaves in a build's container.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::error::Result;
use crate::oci::EntryPath;
use crate::oci::tar::{Entry, Node};
use crate::runtime::{CONTROL, Listed, LocalContainer};

/// The lines of the list with this name.
pub fn read_list(container: &dyn LocalContainer, name: &str) -> Result<BTreeSet<EntryPath>> {
    let bytes = container.read_file(&format!("{CONTROL}/{name}"))?;
    let lines = bytes.split(|b| *b == 0).filter(|line| !line.is_empty());
    lines.map(EntryPath::new).collect()
}

/// Splits a line such as `0:0/etc/passwd` into what it says of a file, and the file's path.
pub fn split(line: &EntryPath) -> (&str, EntryPath) {
    let fields = line.parts().next().unwrap_or_default();
    let path = EntryPath::new(&line.as_bytes()[fields.len()..]).unwrap_or_default();
    (str::from_utf8(fields).unwrap_or_default(), path)
}

#[derive(PartialEq)]
pub struct FileStat {
    /// As `find -type` has it.
    pub kind: char,
    pub links: u64,
    modified: Box<str>,
    pub mode: u32,
    /// The uid and gid.
    pub owner: (u64, u64),
    pub size: u64,
}

impl FileStat {
    fn parse(fields: &str) -> Option<Self> {
        let [kind_and_links, modified, mode, uid, gid, size] = fields.split(':').collect_array()?;
        Some(Self {
            kind: kind_and_links.chars().next()?,
            links: kind_and_links.get(1..)?.parse().ok()?,
            modified: modified.into(),
            mode: u32::from_str_radix(mode, 8).ok()?,
            owner: (uid.parse().ok()?, gid.parse().ok()?),
            size: size.parse().ok()?,
        })
    }
}

/// Every file of the root, before or after the build.
pub struct Listing {
    pub files: BTreeMap<EntryPath, FileStat>,
    /// The listing has the line that says that none is missing, and every line could be read.
    is_complete: bool,
}

impl Listing {
    pub fn parse(lines: BTreeSet<EntryPath>) -> Self {
        let mut is_complete = lines.iter().any(|line| line.as_bytes() == b"complete");
        let mut files = BTreeMap::new();
        for line in lines {
            let (fields, path) = split(&line);
            match FileStat::parse(fields) {
                _ if path.is_root() => {}
                Some(stat) => drop(files.insert(path, stat)),
                None => is_complete = false,
            }
        }
        Self { files, is_complete }
    }

    /// `None` unless the listing is complete. Sockets are left out, for no archive holds them.
    pub fn into_entries(self) -> Option<Listed> {
        let mut entries = Listed::new();
        for (path, stat) in self.files {
            let mut entry = match stat.kind {
                's' => continue,
                'd' => Entry::new(Node::Dir, stat.mode),
                _ => Entry::new(Node::File { size: stat.size }, stat.mode),
            };
            (entry.uid, entry.gid) = stat.owner;
            entries.insert(path, entry);
        }
        self.is_complete.then_some(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builder::capture::diff::tests::paths;

    #[test]
    fn a_listing_that_was_cut_short_is_not_used() {
        let lines = "d2:1.5:1777:3:4:4096/a f1:1.5:644:0:0:7/a/b s1:1.5:755:0:0:0/a/socket";
        let entries = |lines: &str| Listing::parse(paths(lines)).into_entries();
        assert!(entries(lines).is_none());
        let files = entries(&format!("{lines} complete")).unwrap();
        let mut folder = Entry::new(Node::Dir, 0o1777);
        (folder.uid, folder.gid) = (3, 4);
        assert_eq!(
            Vec::from_iter(files.into_values()),
            [folder, Entry::file(7)]
        );
    }
}
