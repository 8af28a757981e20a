//! The cheapest way to ask an engine for some of a container's files, when it hands over only whole folders.

use std::collections::{BTreeMap, BTreeSet};

use crate::oci::EntryPath;
use crate::oci::tar::Node;
use crate::runtime::Listed;

/// What an entry and a request cost an engine, as the bytes that it could send in that time.
const ENTRY: u64 = 64 << 10;
const REQUEST: u64 = 32 << 20;

/// A request names its path in Unicode, and Podman takes it for a pattern.
pub fn can_be_asked_for(path: &[u8]) -> bool {
    str::from_utf8(path).is_ok_and(|path| !path.contains(['[', '\\', '*', '?']))
}

#[derive(Default)]
struct Folder {
    /// What sending all of its contents costs.
    weight: u64,
    /// The folder holds something wanted that cannot be asked for by itself.
    is_needed: bool,
    /// The folders to ask for in its place.
    parts: Vec<EntryPath>,
    cost_of_parts: u64,
}

impl Folder {
    fn is_best_whole(&self) -> bool {
        self.is_needed || self.weight.saturating_add(REQUEST) <= self.cost_of_parts
    }
}

/// Folders, none within another, that hold every `wanted` file. `None` if that takes the whole root.
pub fn cover(listed: &Listed, wanted: &BTreeSet<EntryPath>) -> Option<Vec<EntryPath>> {
    let mut open: BTreeMap<EntryPath, Folder> = BTreeMap::new();
    // Backwards, a folder comes after all that is in it.
    for (path, entry) in listed.iter().rev() {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::tar::Entry;

    fn paths(text: &[u8]) -> BTreeSet<EntryPath> {
        text.split(|b| *b == b' ')
            .map(|path| EntryPath::new(path).unwrap())
            .collect()
    }

    /// Folders are implied, and a file named `big` has a gigabyte.
    fn listing(files: &[u8]) -> Listed {
        let mut all = BTreeMap::new();
        for path in paths(files) {
            all.extend(path.ancestors().map(|folder| (folder, Entry::dir())));
            all.insert(
                path.clone(),
                Entry::file(if path.name() == b"big" { 1 << 30 } else { 1 }),
            );
        }
        all
    }

    #[test]
    fn what_is_large_and_unchanged_is_not_asked_for() {
        let listing = listing(
            b"top etc/a opt/rocm/big opt/x/a opt/\xff/a opt/[x]/a usr/big usr/doc/a/a usr/doc/b/b usr/lib/a",
        );
        let cover = |wanted| cover(&listing, &paths(wanted)).map(BTreeSet::from_iter);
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
}
