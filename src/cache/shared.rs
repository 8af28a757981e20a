//! Layers and images in the shared caches. No trouble with a cache fails a build: it is a warning, and the layer is
//! built.

use oci_spec::image::MediaType;

use super::BuiltLayer;
use super::location::{Cache, CacheLocation};
use crate::error::Result;
use crate::event::{Events, Task};
use crate::format::records::LayerRecord;
use crate::oci::compress::Compression;
use crate::oci::image::ImageConfig;
use crate::oci::registry::{Purpose, Reference};
use crate::oci::{Blob, Digest};
use crate::session::Session;
use crate::store::{Store, packed};

pub struct SharedCaches {
    pub(super) read: Vec<Cache>,
    pub(super) write: Vec<Cache>,
    /// How many threads compress a layer.
    threads: usize,
}

impl SharedCaches {
    pub fn new(read: &[CacheLocation], write: &[CacheLocation], session: &Session) -> Self {
        let open = |locations: &[CacheLocation], purpose| {
            let reachable = locations.iter().filter(|location| {
                !session.is_offline || matches!(location, CacheLocation::Folder(_))
            });
            let cache = |location| Cache::new(location, &session.registries, purpose);
            reachable.map(cache).collect()
        };
        Self {
            read: open(read, Purpose::Pull),
            write: open(write, Purpose::Push),
            threads: session.cores.total,
        }
    }

    pub(super) fn is_written(&self) -> bool {
        !self.write.is_empty()
    }

    pub(super) fn get(&self, key: &Digest, events: &Events) -> Option<LayerRecord> {
        let entry = self
            .read
            .iter()
            .find_map(|cache| lookup(cache, key, events));
        entry.map(|(record, _)| record)
    }

    /// Whether a cache could put the layer's bytes in the store.
    pub(super) fn fetch(&self, key: &Digest, layer: &Blob, store: &Store, task: &Task) -> bool {
        self.read.iter().any(|cache| {
            let found = lookup(cache, key, &task.events);
            found.is_some_and(|(_, packed)| cache.pull(&packed, &layer.digest, store, task))
        })
    }

    /// Returns the caches that lacked the layer, and have it now.
    pub(super) fn put(
        &self,
        layer: &BuiltLayer,
        replace: bool,
        store: &Store,
        task: &Task,
    ) -> Vec<&Cache> {
        let (key, blob) = (&layer.key, &layer.record.blob);
        let put = |cache: &Cache| {
            if !replace && layer_entry(cache, key)?.is_some() {
                return Ok(false);
            }
            let packed = packed::compressed(store, blob, Compression::Zstd, self.threads, task)?;
            task.transfer(format!("storing in {}", cache.location), Some(packed.size));
            cache.write_blob(&packed, replace, Some(task), || store.blobs.read(&packed))?;
            let mut record = layer.record.clone();
            record.is_metadata_only = false;
            let layers = [(blob.digest, MediaType::ImageLayerZstd, packed)];
            cache.write_entry(key, &record, &layers)?;
            Ok(true)
        };
        let is_written =
            |cache: &&Cache| cache.attempt("write to", &task.events, || put(cache)) == Some(true);
        self.write.iter().filter(is_written).collect()
    }
}

/// A registry also gets each whole image, made of its entries' blobs, so that an engine can pull it.
impl SharedCaches {
    pub(super) fn image(&self, digest: &Digest, events: &Events) -> Option<Reference> {
        self.read
            .iter()
            .find_map(|cache| cache.attempt("read", events, || cache.image(digest))?)
    }

    pub(super) fn put_image(&self, image: &ImageConfig, layers: &[&BuiltLayer], events: &Events) {
        for cache in self
            .write
            .iter()
            .filter(|cache| matches!(cache.location, CacheLocation::Registry(_)))
        {
            cache.attempt("write to", events, || {
                if cache.image(&image.digest()?)?.is_some() {
                    return Ok(());
                }
                let mut blobs = Vec::new();
                for layer in layers {
                    match layer_entry(cache, &layer.key)? {
                        Some((record, packed)) if record.blob == layer.record.blob => {
                            blobs.push((MediaType::ImageLayerZstd, packed));
                        }
                        _ => return Ok(()),
                    }
                }
                cache.write_image(&image.digest()?, image, blobs, Default::default())
            });
        }
    }
}

fn lookup(cache: &Cache, key: &Digest, events: &Events) -> Option<(LayerRecord, Blob)> {
    let entry = cache.attempt("read", events, || layer_entry(cache, key))?;
    tracing::debug!(cache = %cache.location, found = entry.is_some(), "looked for {key}");
    entry
}

/// A layer's record, and its compressed blob.
fn layer_entry(cache: &Cache, key: &Digest) -> Result<Option<(LayerRecord, Blob)>> {
    let entry = cache.entry(key)?;
    Ok(entry.and_then(|(record, blobs)| Some((record, *blobs.first()?))))
}
