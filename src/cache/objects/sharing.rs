//! Sends a shared cache the objects that it lacks.
//!
//! Only the objects that the layer's own build used are sent. The store's packs may also hold those of a working tree
//! that nobody meant to share.

use std::time::Instant;

use oci_spec::image::MediaType;

use super::{index, new_pack, now, pack};
use crate::cache::LayerCache;
use crate::cache::location::Cache;
use crate::error::Result;
use crate::event::Task;
use crate::format::records::{ObjectIndex, ObjectPack, UsedObjects};
use crate::oci::Digest;
use crate::oci::tar::Writer;
use crate::rt;

const MAX_WRITES: usize = 4;

pub fn index_in(cache: &Cache, layer: &Digest) -> Result<ObjectIndex> {
    let entry = cache.entry(layer)?;
    Ok(entry.map(|(index, _)| index).unwrap_or_default())
}

impl LayerCache {
    /// Offers the caches of `--cache-to` the objects of a build that has left no layer.
    pub fn share_objects(&self, key: &Digest, task: &Task) {
        for cache in &self.shared.write {
            self.share_objects_with(cache, key, task);
        }
    }

    pub(in crate::cache) fn share_objects_with(&self, cache: &Cache, key: &Digest, task: &Task) {
        let Some(used) = self.store.records.get::<UsedObjects>(key) else {
            return;
        };
        let read = || index_in(cache, &used.layer);
        // A registry whose tags are immutable takes an index only once, and must still get the layers.
        if let Some(index) = cache.attempt("write to", &task.events, read)
            && let Err(error) = self.send_objects(cache, &index, used, task)
        {
            cache.warn("write objects to", &error, &task.events);
        }
    }

    fn send_objects(
        &self,
        cache: &Cache,
        index: &ObjectIndex,
        used: UsedObjects,
        task: &Task,
    ) -> Result<()> {
        let (store, time) = (&*self.store, now());
        let (mut missing, mut in_use) = (used.objects, Vec::new());
        for mut pack in index::packs_on(index, &used.parents).into_iter().rev() {
            if !store.blobs.has(&pack.blob) || !cache.has_blob(&pack.blob.digest)? {
                continue;
            }
            let (held, before) = (pack::list(store, &pack.blob)?, missing.len());
            missing.retain(|path, ours| {
                held.get(path)
                    .is_none_or(|held| held.content != ours.content)
            });
            if missing.len() < before {
                pack.last_use = time;
                in_use.push(pack);
            }
        }
        missing.retain(|_, object| store.blobs.has(&object.pack));
        if !missing.is_empty() {
            let blob = store.blobs.put(|out| {
                let mut tar = Writer::new(out);
                pack::copy(store, &missing, &mut tar)?;
                tar.finish()
            })?;
            let text = format!("storing objects in {}", cache.location);
            task.transfer(text, Some(blob.size));
            cache.write_blob(&blob, false, Some(task), || store.blobs.read(&blob))?;
            in_use.push(new_pack(blob, used.parents, time));
            self.add_packs(&used.layer, &in_use)?;
        }
        if in_use.is_empty() {
            return Ok(());
        }
        self.add_to_index(cache, &used.layer, &in_use)
    }

    /// A cache has no lock, so another runner's write may undo this one. That shows after as long as a write takes.
    fn add_to_index(&self, cache: &Cache, layer: &Digest, packs: &[ObjectPack]) -> Result<()> {
        for _ in 0..MAX_WRITES {
            let began = Instant::now();
            let mut index = ObjectIndex::default();
            let mut retired = Vec::new();
            for pack in index_in(cache, layer)?.packs {
                // A registry refuses a manifest that names a blob which it has lost.
                let is_sound = !self.is_distrusted(&pack.blob.digest)
                    && (packs.iter().any(|ours| ours.blob == pack.blob)
                        || cache.has_blob(&pack.blob.digest)?);
                if is_sound {
                    index.packs.push(pack);
                } else {
                    retired.push(pack.blob);
                }
            }
            retired.extend(index::merge(&mut index, packs));
            let layer_of = |pack: &ObjectPack| (pack.blob.digest, MediaType::ImageLayer, pack.blob);
            let layers = Vec::from_iter(index.packs.iter().map(layer_of));
            cache.write_entry(layer, &index, &layers)?;
            retired.retain(|blob| !index.packs.iter().any(|pack| pack.blob == *blob));
            for blob in &retired {
                cache.drop_blob(&blob.digest);
            }

            rt::sleep(began.elapsed())?;
            let listed = index_in(cache, layer)?.packs;
            let is_settled = |pack: &ObjectPack| {
                retired.contains(&pack.blob) || listed.iter().any(|other| other.blob == pack.blob)
            };
            if packs.iter().all(is_settled) {
                break;
            }
        }
        Ok(())
    }
}
