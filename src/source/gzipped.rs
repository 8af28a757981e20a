//! A snapshot as a gzipped tar archive. It is compressed in stretches, which the store keeps, so that an edit
//! costs one stretch.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use flate2::write::GzEncoder;

use super::{Snapshot, SnapshotFiles};
use crate::error::Result;
use crate::format::records::PackedLayer;
use crate::model::tree::Tree;
use crate::oci::tar::{BLOCK, Entry, Writer};
use crate::oci::{Blob, Digest, EntryPath};
use crate::rt;
use crate::store::Store;

/// The average size of a stretch, before it is compressed.
const STRETCH: u64 = 512 << 10;

/// The size of the tree's tar archive, without the blocks that mark its end.
pub fn size_of_entries(tree: &Tree) -> Result<u64> {
    let mut size = 0;
    let mut header = Vec::new();
    for (path, leaf) in &tree.0 {
        header.clear();
        let content = Writer::new(&mut header).header(path, &tree.entry(leaf))?;
        size += header.len() as u64 + content.next_multiple_of(BLOCK);
    }
    Ok(size)
}

/// Gzip members that, joined end to end, hold the tree's tar archive without its end blocks.
pub fn gzipped_entries(store: &Store, snapshot: &Snapshot, threads: usize) -> Result<Vec<Blob>> {
    let tree = &snapshot.tree;
    let files = SnapshotFiles::new(store, snapshot);
    let leaves: Vec<_> = tree.0.iter().collect();
    let stretches = leaves.split_inclusive(|(path, leaf)| ends_stretch(path, &leaf.entry()));
    rt::parallel(&stretches.collect::<Vec<_>>(), threads, |stretch| {
        // A hard link has the mode of a file that may be in another stretch.
        let modes: Vec<u32> = stretch
            .iter()
            .map(|(_, leaf)| tree.entry(leaf).mode)
            .collect();
        let key = Digest::of(serde_json::to_vec(&("stretch", stretch, modes))?);
        if let Some(PackedLayer { blob }) = store.records.get(&key)
            && store.blobs.has(&blob)
        {
            return Ok(blob);
        }
        let blob = store.blobs.put(|out| {
            let mut gzip = GzEncoder::new(out, flate2::Compression::new(3));
            let mut writer = Writer::new(&mut gzip);
            for (path, leaf) in *stretch {
                writer.append(path, &tree.entry(leaf), files.open(path)?)?;
            }
            Ok(gzip.try_finish()?)
        })?;
        store.records.put(&key, &PackedLayer { blob })?;
        Ok(blob)
    })
}

/// Depends on this entry alone, so that a change elsewhere moves no boundary. A larger entry is likelier to end a
/// stretch.
fn ends_stretch(path: &EntryPath, entry: &Entry) -> bool {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(path);
    hash % STRETCH < BLOCK + entry.size()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::oci::compress::decompress;
    use crate::source::snapshot::tests::{Texts, take_texts};

    #[test]
    fn an_edit_changes_few_stretches_and_they_join_to_the_whole_archive() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::for_test(folder.path());
        let file = |n: usize| (format!("{}/{n}", "d".repeat(n)), n.to_string().repeat(9999));
        let mut texts: Texts = (1..200).map(file).collect();
        let old = take_texts(&store, &texts, None);
        texts.insert("ddd/new".into(), "text".into());
        let new = take_texts(&store, &texts, Some(&old));

        let [before, after] = [&old, &new].map(|each| gzipped_entries(&store, each, 2).unwrap());
        let changed = after.iter().filter(|blob| !before.contains(blob)).count();
        assert!(
            after.len() > 4 && changed <= 2,
            "{changed} of {}",
            after.len()
        );

        let mut entries = Vec::new();
        for blob in &after {
            let mut stretch = decompress(store.blobs.read(blob).unwrap()).unwrap();
            stretch.read_to_end(&mut entries).unwrap();
        }
        assert_eq!(size_of_entries(&new.tree).unwrap(), entries.len() as u64);
        Writer::new(&mut entries).finish().unwrap();
        assert_eq!(Blob::of(&entries), take_texts(&store, &texts, None).archive);
    }
}
