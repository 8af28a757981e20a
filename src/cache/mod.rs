//! The layer cache: the store first, then any shared caches. Each layer is built once across all jobs.

mod legacy;
mod location;
mod notes;
mod objects;
mod shared;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

pub use location::CacheLocation;
pub use objects::{ObjectScope, Objects};
pub use shared::SharedCaches;

use crate::error::{Error, Kind, Result};
use crate::event::{Events, Phase, Task};
use crate::format::output::{CompilerCache, LayerStatus};
use crate::format::records::LayerRecord;
use crate::image::inventory;
use crate::model::trimming::Trimming;
use crate::oci::image::ImageConfig;
use crate::oci::registry::Reference;
use crate::oci::{Blob, Digest};
use crate::rt::{self, lock};
use crate::session::Session;
use crate::store::Store;
use crate::text::size;

#[derive(Clone, Debug)]
pub struct BuiltLayer {
    pub key: Digest,
    pub record: LayerRecord,
    pub status: LayerStatus,
    /// Why the recipe and lock do not determine the layer.
    pub unpinned: Option<&'static str>,
    /// Neither the layer nor any of its parents is incremental or prebuilt.
    pub is_shareable: bool,
    /// What `keep` left out, if this is a layer as it ships.
    pub trimming: Option<Arc<Trimming>>,
    pub compiler_cache: Option<CompilerCache>,
}

impl BuiltLayer {
    fn new(key: &Digest, record: LayerRecord, status: LayerStatus) -> Self {
        Self {
            key: *key,
            record,
            status,
            unpinned: None,
            is_shareable: true,
            trimming: None,
            compiler_cache: None,
        }
    }

    pub fn diff_id(&self) -> Digest {
        self.record.blob.digest
    }

    /// Ends the layer's line of progress.
    pub fn announce(&self, task: &Task) {
        let status = match self.status {
            LayerStatus::Built => "built",
            LayerStatus::Cached => "cached",
            LayerStatus::Pulled => "pulled",
        };
        let mut outcome = format!("{status}, {}", size(self.record.blob.size));
        if let Some(counts) = self.compiler_cache {
            outcome += &format!(", {counts}");
        }
        if let Some(why) = self.unpinned {
            outcome += &format!(", unpinned ({why})");
        }
        task.done(outcome);
    }
}

pub struct LayerCache {
    store: Arc<Store>,
    events: Events,
    shared: SharedCaches,
    /// Keys whose bytes no cache turned out to have, and which must be built after all. Likewise packs of objects.
    distrusted: Mutex<BTreeSet<Digest>>,
    /// The builds that have failed, so that each variant that needs one does not try it again.
    failed: Mutex<BTreeMap<Digest, Error>>,
}

impl LayerCache {
    pub fn new(session: &Session, shared: SharedCaches) -> Self {
        Self {
            store: session.store.clone(),
            events: session.events.clone(),
            shared,
            distrusted: Mutex::default(),
            failed: Mutex::default(),
        }
    }

    fn is_distrusted(&self, key: &Digest) -> bool {
        lock(&self.distrusted).contains(key)
    }

    /// The layer, if the store or a shared cache has it. A shared cache is asked only for the record.
    pub fn get(&self, key: &Digest) -> Result<Option<BuiltLayer>> {
        let is_trusted = !self.is_distrusted(key);
        if let Some(mut record) = self.store.records.get::<LayerRecord>(key)
            && (record.is_metadata_only && is_trusted || self.store.blobs.has(&record.blob))
        {
            tracing::debug!("the store has {key}");
            legacy::update_inventory(&self.store, key, &mut record)?;
            return Ok(Some(BuiltLayer::new(key, record, LayerStatus::Cached)));
        }
        tracing::debug!("the store lacks {key}");
        if is_trusted && let Some(mut record) = self.shared.get(key, &self.events) {
            record.is_metadata_only = true;
            if self.store.is_writable() {
                self.store.records.put(key, &record)?;
            }
            return Ok(Some(BuiltLayer::new(key, record, LayerStatus::Pulled)));
        }
        Ok(None)
    }

    /// The layer, from `build` unless a cache has it or another job is building it.
    pub fn get_or_build(
        &self,
        key: &Digest,
        task: &Task,
        build: impl FnOnce() -> Result<Blob>,
    ) -> Result<BuiltLayer> {
        if let Some(layer) = self.get(key)? {
            return Ok(layer);
        }
        let mut has_waited = false;
        let _only_one = self.store.lock(key, || {
            has_waited = true;
            let text = "waiting for another build of the same layer";
            task.phase(Phase::Waiting, text);
        })?;
        let may_be_there_now = has_waited || self.store.records.get::<LayerRecord>(key).is_some();
        if may_be_there_now && let Some(layer) = self.get(key)? {
            return Ok(layer);
        }
        if let Some(error) = lock(&self.failed).get(key) {
            return Err(error.clone());
        }
        let blob = build().inspect_err(|error| {
            if error.kind == Kind::Build {
                lock(&self.failed).insert(*key, error.clone());
            }
        })?;
        task.detail("taking its inventory");
        let record = LayerRecord {
            blob,
            inventory: inventory::take(&self.store, &blob)?,
            is_metadata_only: false,
        };
        self.store.records.put(key, &record)?;
        Ok(BuiltLayer::new(key, record, LayerStatus::Built))
    }

    /// Brings a layer's bytes into the store.
    pub fn fetch(&self, layer: &BuiltLayer, name: &str) -> Result<Blob> {
        let blob = layer.record.blob;
        if self.store.blobs.has(&blob) {
            return Ok(blob);
        }
        let _only_one = self.store.lock(&blob.digest, || ())?;
        let task = self.events.task(name);
        if self.store.blobs.has(&blob) || self.shared.fetch(&layer.key, &blob, &self.store, &task) {
            let mut record = layer.record.clone();
            record.is_metadata_only = false;
            self.store.records.put(&layer.key, &record)?;
            return Ok(blob);
        }
        rt::check_interrupt()?;
        lock(&self.distrusted).insert(layer.key);
        let message = format!("neither the store nor a cache has the bytes of {name}");
        Err(Error::new(Kind::Corrupt, message))
    }

    /// Where a registry of `--cache` has the image with this config digest.
    pub fn image(&self, digest: &Digest) -> Option<Reference> {
        self.shared.image(digest, &self.events)
    }

    /// Offers the registries of `--cache-to` an image whose `layers` they have been offered.
    pub fn share_image(&self, image: &ImageConfig, layers: &[&BuiltLayer]) {
        self.shared.put_image(image, layers, &self.events);
    }

    /// Whether there is a `--cache-to`.
    pub fn is_sharing(&self) -> bool {
        self.shared.is_written()
    }

    /// Offers a layer to the caches of `--cache-to`.
    pub fn share(&self, layer: &BuiltLayer, name: &str) {
        if layer.is_shareable
            && self.store.is_writable()
            && self.store.blobs.has(&layer.record.blob)
        {
            let (replace, task) = (self.is_distrusted(&layer.key), self.events.task(name));
            for cache in self.shared.put(layer, replace, &self.store, &task) {
                self.share_objects_with(cache, &layer.key, &task);
            }
        }
    }
}
