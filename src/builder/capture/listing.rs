//! A container's files as `enter.sh` lists them, and the cheapest way to ask an engine for some of them.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::split;
use crate::oci::EntryPath;
use crate::oci::tar::{Entry, Node};

/// What an entry and a request cost an engine, as the bytes that it could send in that time.
const ENTRY: u64 = 64 << 10;
const REQUEST: u64 = 32 << 20;

/// A request names its path in Unicode, and Podman takes it for a pattern.
pub fn can_be_asked_for(path: &[u8]) -> bool {
    str::from_utf8(path).is_ok_and(|path| !path.contains(['[', '\\', '*', '?']))
}

/// Without sockets, which no archive holds. Of a file that is no folder, only the size, mode and owners mean anything.
pub struct Listing(pub BTreeMap<EntryPath, Entry>);

impl Listing {
    /// `None` unless the last line is there to say that none is missing.
    pub fn parse(lines: &BTreeSet<EntryPath>) -> Option<Self> {
        if !lines.iter().any(|line| line.as_bytes() == b"complete") {
            return None;
        }
        let file = |(stamp, path): (&[u8], EntryPath)| {
            let [kind, _, mode, uid, gid, size] =
                str::from_utf8(stamp).ok()?.split(':').collect_array()?;
            let node = if kind.starts_with('d') {
                Node::Dir
            } else {
                Node::File {
                    size: size.parse().ok()?,
                }
            };
            let entry = Entry::new(node, u32::from_str_radix(mode, 8).ok()?);
            Some((
                path,
                Entry {
                    uid: uid.parse().ok()?,
                    gid: gid.parse().ok()?,
                    ..entry
                },
            ))
        };
        lines
            .iter()
            .map(split)
            .filter(|(stamp, path)| !path.is_root() && !stamp.starts_with(b"s"))
            .map(file)
            .collect::<Option<_>>()
            .map(Self)
    }

    /// Folders, none within another, that hold all of `wanted` but its folders. `None` if that takes the root.
    pub fn cover(&self, wanted: &BTreeSet<EntryPath>) -> Option<Vec<EntryPath>> {
        #[derive(Default)]
        struct Folder {
            weight: u64,
            /// Something in it cannot be asked for by itself.
            is_needed: bool,
            parts: Vec<EntryPath>,
            cost_of_parts: u64,
        }
        impl Folder {
            fn is_best_whole(&self) -> bool {
                self.is_needed || self.weight.saturating_add(REQUEST) <= self.cost_of_parts
            }
        }
        let mut open: BTreeMap<EntryPath, Folder> = BTreeMap::new();
        // Backwards, a folder comes after all that is in it.
        for (path, entry) in self.0.iter().rev() {
            let mut own = open.remove(path).unwrap_or_default();
            if own.is_best_whole() {
                (own.parts, own.cost_of_parts) =
                    (vec![path.clone()], own.weight.saturating_add(REQUEST));
            }
            let parent = open.entry(path.parent()).or_default();
            parent.weight = [own.weight, entry.size(), ENTRY]
                .into_iter()
                .fold(parent.weight, u64::saturating_add);
            parent.is_needed |= entry.node != Node::Dir && wanted.contains(path);
            parent.is_needed |= !own.parts.is_empty() && !can_be_asked_for(path.name());
            parent.cost_of_parts = parent.cost_of_parts.saturating_add(own.cost_of_parts);
            parent.parts.extend(own.parts);
        }
        open.remove(&EntryPath::default())
            .filter(|root| !root.is_best_whole())
            .map(|root| root.parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(text: &[u8]) -> BTreeSet<EntryPath> {
        text.split(|b| *b == b' ')
            .map(|path| EntryPath::new(path).unwrap())
            .collect()
    }

    /// Its folders are implied, and what is named `big` has a gigabyte.
    fn listing(files: &[u8]) -> Listing {
        let mut all = BTreeMap::new();
        for path in paths(files) {
            all.extend(path.ancestors().map(|folder| (folder, Entry::dir())));
            all.insert(
                path.clone(),
                Entry::file(if path.name() == b"big" { 1 << 30 } else { 1 }),
            );
        }
        Listing(all)
    }

    #[test]
    fn what_is_large_and_unchanged_is_not_asked_for() {
        let listing = listing(
            b"top etc/a opt/rocm/big opt/x/a opt/\xff/a opt/[x]/a usr/big usr/doc/a/a usr/doc/b/b usr/lib/a",
        );
        let cover = |wanted| listing.cover(&paths(wanted)).map(BTreeSet::from_iter);
        assert_eq!(cover(b"etc/a opt opt/x/a"), Some(paths(b"etc opt/x")));
        assert_eq!(
            cover(b"usr/doc/a/a usr/doc/b/b usr/lib/a"),
            Some(paths(b"usr/doc usr/lib"))
        );
        assert_eq!(cover(b"usr/big usr/lib/a"), Some(paths(b"usr")));
        assert_eq!(cover(b"opt/\xff/a"), Some(paths(b"opt")));
        assert_eq!(cover(b"opt/[x]/a"), Some(paths(b"opt")));
        assert_eq!(cover(b"opt/rocm"), Some(BTreeSet::new()));
        assert_eq!(cover(b"top"), None);
    }

    #[test]
    fn a_listing_that_was_cut_short_is_not_used() {
        let lines = &b"d2:1.5:1777:3:4:4096/a f1:1.5:644:0:0:7/a/b s1:1.5:755:0:0:0/a/socket"[..];
        assert!(Listing::parse(&paths(lines)).is_none());
        let Listing(files) = Listing::parse(&paths(&[lines, b" complete"].concat())).unwrap();
        let folder = Entry {
            mode: 0o1777,
            uid: 3,
            gid: 4,
            ..Entry::dir()
        };
        assert_eq!(
            Vec::from_iter(files.into_values()),
            [folder, Entry::file(7)]
        );
    }
}
