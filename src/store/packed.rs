//! Layers compressed for a registry, each once.

use super::Store;
use crate::error::Result;
use crate::event::Task;
use crate::format::records::PackedLayer;
use crate::oci::compress::Compression;
use crate::oci::{Blob, Digest};

pub fn compressed(
    store: &Store,
    layer: &Blob,
    compression: Compression,
    threads: usize,
    task: &Task,
) -> Result<Blob> {
    let key = Digest::of_json(&(layer.digest, compression))?;
    let _only_one = store.lock(&key, || ())?;
    if let Some(PackedLayer { blob }) = store.records.get(&key)
        && store.blobs.has(&blob)
    {
        return Ok(blob);
    }
    task.transfer("compressing", Some(layer.size));
    let blob = store
        .blobs
        .put(|out| compression.compress(task.meter(store.blobs.read(layer)?), out, threads))?;
    store.records.put(&key, &PackedLayer { blob })?;
    Ok(blob)
}
