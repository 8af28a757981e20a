//! Layers compressed for a registry, each once.

use std::io::Write;
use std::sync::Mutex;

use super::Store;
use crate::error::Result;
use crate::event::Task;
use crate::format::records::PackedLayer;
use crate::oci::compress::Compression;
use crate::oci::{Blob, Digest};
use crate::rt::{self, Tee, lock};

/// Only one layer is compressed at a time, because each takes every core, and tens of megabytes.
static COMPRESSOR: Mutex<()> = Mutex::new(());

fn key(layer: &Blob, compression: Compression) -> Result<Digest> {
    Digest::of_json(&(layer.digest, compression))
}

pub fn compressed(
    store: &Store,
    layer: &Blob,
    compression: Compression,
    threads: usize,
    task: &Task,
) -> Result<Blob> {
    let key = key(layer, compression)?;
    let _only_one = store.lock(&key, || ())?;
    if let Some(PackedLayer { blob }) = store.records.get(&key)
        && store.blobs.has(&blob)
    {
        return Ok(blob);
    }
    let _turn = lock(&COMPRESSOR);
    task.transfer("compressing", Some(layer.size));
    let blob = store
        .blobs
        .put(|out| compression.compress(task.meter(store.blobs.read(layer)?), out, threads))?;
    store.records.put(&key, &PackedLayer { blob })?;
    Ok(blob)
}

/// Removes a layer that has just been put and that no record names, with its compressed forms.
pub fn discard(store: &Store, layer: &Blob) {
    let keys = [Compression::Gzip, Compression::Zstd].map(|compression| key(layer, compression));
    let packed = keys
        .iter()
        .flatten()
        .filter_map(|key| store.records.get::<PackedLayer>(key));
    for blob in packed.map(|packed| packed.blob).chain([*layer]) {
        let _ = std::fs::remove_file(store.blobs.path(&blob.digest));
    }
}

/// Puts a new layer in the store.
#[derive(Clone, Copy)]
pub struct LayerWriter<'a> {
    pub store: &'a Store,
    /// The compression to publish with. If set, the layer is compressed as it is written, unless the compressor is
    /// busy.
    pub compression: Option<Compression>,
    pub threads: usize,
}

impl LayerWriter<'_> {
    pub fn put(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Blob> {
        let Store { blobs, records, .. } = self.store;
        let Some(compression) = self.compression else {
            return blobs.put(write);
        };
        let Ok(_turn) = COMPRESSOR.try_lock() else {
            return blobs.put(write);
        };
        let (layer, blob) = rt::pipe(
            |copy| blobs.put(|out| write(&mut Tee(out, copy))),
            |copy| blobs.put(|out| compression.compress(copy, out, self.threads)),
        )?;
        records.put(&key(&layer, compression)?, &PackedLayer { blob })?;
        Ok(layer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Events;

    #[test]
    fn a_layer_that_is_compressed_as_it_comes_has_the_same_bytes() {
        let text: String = (0..2_000_000).map(|n: u32| n.to_string()).collect();
        let write = |out: &mut dyn Write| {
            let mut pieces = text.as_bytes().chunks(100_003);
            Ok(pieces.try_for_each(|piece| out.write_all(piece))?)
        };
        for compression in [Compression::Gzip, Compression::Zstd] {
            let [early, late] = [Some(compression), None].map(|early| {
                let folder = tempfile::tempdir().unwrap();
                let store = &Store::for_test(folder.path());
                let writer = LayerWriter {
                    store,
                    compression: early,
                    threads: 2,
                };
                let layer = writer.put(write).unwrap();
                let known = store
                    .records
                    .get::<PackedLayer>(&key(&layer, compression).unwrap());
                assert_eq!(known.is_some(), early.is_some());
                compressed(store, &layer, compression, 2, &Events::new(|_| ()).task("")).unwrap()
            });
            assert_eq!(early, late);
        }
    }
}
