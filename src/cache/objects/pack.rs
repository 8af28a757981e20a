//! Packs: tars of the files in ccache's folder, which ccache has compressed one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use itertools::Itertools;

use crate::error::Result;
use crate::format::records::PackedObject;
use crate::oci::tar::{Entry, Node, Writer};
use crate::oci::{Blob, EntryPath};
use crate::store::Store;

/// Objects by their paths in a build's volume.
pub type Listing = BTreeMap<EntryPath, PackedObject>;

/// Whether a file is one of ccache's entries, and none of its locks or unfinished files.
pub fn is_object(path: &EntryPath, entry: &Entry) -> bool {
    let Some(rest) = path.as_bytes().strip_prefix(b"objects/") else {
        return false;
    };
    let mut parts = rest.rsplit(|byte| *byte == b'/');
    let is_key = |name: &[u8]| name.len() > 20 && name.iter().all(u8::is_ascii_alphanumeric);
    matches!(entry.node, Node::File { .. })
        && parts.next().is_some_and(is_key)
        && parts.all(|folder| folder.len() == 1)
}

/// Reads a whole pack, and so fails if it is damaged.
pub fn list(store: &Store, pack: &Blob) -> Result<Listing> {
    let mut listing = Listing::new();
    store.blobs.read_tar(pack, |path, entry, content| {
        if is_object(&path, &entry) {
            let content = Blob::of_reader(content)?.digest;
            let pack = *pack;
            listing.insert(path, PackedObject { content, pack });
        }
        Ok(())
    })?;
    Ok(listing)
}

/// Appends the listed objects, each after its folders.
pub fn copy(store: &Store, listing: &Listing, tar: &mut Writer<impl Write>) -> Result<()> {
    let mut folders = BTreeSet::new();
    let packs = listing.values().map(|object| object.pack);
    for pack in packs.unique_by(|pack| pack.digest) {
        store.blobs.read_tar(&pack, |path, entry, content| {
            let is_listed = listing.get(&path).is_some_and(|object| object.pack == pack);
            if !is_listed || !is_object(&path, &entry) {
                return Ok(());
            }
            let above = std::iter::successors(Some(path.parent()), |folder| Some(folder.parent()));
            let above = above.take_while(|folder| !folder.is_root()).collect_vec();
            for folder in above.into_iter().rev() {
                if folders.insert(folder.clone()) {
                    tar.append(&folder, &Entry::dir(), io::empty())?;
                }
            }
            tar.append(&path, &Entry::file(entry.size()), content)
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_finished_entries_are_objects() {
        let key = "9qk4k1b0p3hs0m7f6v1c2d3e4f5g6h7R";
        for (path, expected) in [
            (format!("objects/a/b/{key}"), true),
            (format!("objects/a/b/{key}.tmp.x8Yz"), false),
            (format!("objects/lock/{key}"), false),
            (format!("work/a/{key}"), false),
            ("objects/a/stats".to_owned(), false),
        ] {
            let path = EntryPath::new(path).unwrap();
            assert_eq!(is_object(&path, &Entry::file(1)), expected, "{path}");
            assert!(!is_object(&path, &Entry::dir()));
        }
    }
}
