//! One key's layer: from the store, else from a cache, else by making it, once across all jobs.

use serde::{Deserialize, Serialize};

use super::Session;
use super::inventory::Inventory;
use crate::error::{Error, Kind, Result};
use crate::event::Task;
use crate::oci::{Blob, Digest};
use crate::rt::lock;
use crate::store::Record;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LayerRecord {
    /// The layer as a plain tar, so its digest is the diff ID.
    pub blob: Blob,
    #[serde(flatten)]
    pub inventory: Inventory,
    /// A cache told of this layer, and its blob has not been needed yet. That is enough for the
    /// keys above it, and is how a runner gets by without the compilers.
    #[serde(default)]
    pub hollow: bool,
}

impl Record for LayerRecord {
    const KIND: &'static str = "layers";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Built,
    Cached,
    Pulled,
}

#[derive(Clone, Debug)]
pub struct Made {
    pub key: Digest,
    pub record: LayerRecord,
    pub status: Status,
    /// Why the recipe and lock do not determine it.
    pub unpinned: Option<&'static str>,
    /// Neither it nor anything beneath it is incremental or prebuilt.
    pub shareable: bool,
}

impl Made {
    pub fn diff_id(&self) -> Digest {
        self.record.blob.digest
    }

    pub fn announce(&self, task: &Task) {
        let status = match self.status {
            Status::Built => "built",
            Status::Cached => "cached",
            Status::Pulled => "pulled",
        };
        let unpinned = self.unpinned.map(|why| format!(", unpinned ({why})")).unwrap_or_default();
        task.done(format_args!("{status}, {}{unpinned}", crate::text::size(self.record.blob.size)));
    }
}

impl Session {
    /// The layer, if the store or a cache has it.
    pub(super) fn find(&self, key: &Digest) -> Result<Option<Made>> {
        let made = |record, status| Some(Made { key: *key, record, status, unpinned: None, shareable: true });
        let trusted = !lock(&self.distrusted).contains(key);
        let local = self.store.get::<LayerRecord>(key);
        if let Some(record) =
            local.filter(|record| record.hollow && trusted || self.store.has_blob(&record.blob))
        {
            return Ok(made(self.with_targets(key, record)?, Status::Cached));
        }
        let Some(record) = trusted.then(|| self.caches.get(key, &self.events)).flatten() else {
            return Ok(None);
        };
        let record = LayerRecord { hollow: true, ..record };
        if self.store.is_writable() {
            self.store.put(key, &record)?;
        }
        Ok(made(record, Status::Pulled))
    }

    /// Takes an older record's inventory again, once, if the store has its layer.
    fn with_targets(&self, key: &Digest, mut record: LayerRecord) -> Result<LayerRecord> {
        if record.inventory.may_lack_targets()
            && self.store.is_writable()
            && self.store.has_blob(&record.blob)
        {
            record.inventory = Inventory::take(&self.store, &record.blob)?;
            self.store.put(key, &record)?;
        }
        Ok(record)
    }

    /// The layer, made by `make` if need be. `make` may give up by returning `None`.
    pub(super) fn obtain(
        &self,
        key: &Digest,
        task: &Task,
        make: impl FnOnce() -> Result<Option<Blob>>,
    ) -> Result<Option<Made>> {
        if let Some(made) = self.find(key)? {
            return Ok(Some(made));
        }
        let mut waited = false;
        let _only_one = self.store.lock(key, || {
            waited = true;
            task.phase("waiting for another build of the same layer");
        })?;
        let is_local = self.store.get::<LayerRecord>(key).is_some();
        if let Some(made) = (waited || is_local).then(|| self.find(key)).transpose()?.flatten() {
            return Ok(Some(made));
        }
        let Some(blob) = make()? else { return Ok(None) };
        let record = LayerRecord { blob, inventory: Inventory::take(&self.store, &blob)?, hollow: false };
        self.store.put(key, &record)?;
        Ok(Some(Made { key: *key, record, status: Status::Built, unpinned: None, shareable: true }))
    }

    /// Brings a layer's bytes into the store.
    pub(super) fn materialize(&self, made: &Made, name: &str) -> Result<Blob> {
        let blob = made.record.blob;
        if self.store.has_blob(&blob) {
            return Ok(blob);
        }
        let _only_one = self.store.lock(&blob.digest, || ())?;
        if self.store.has_blob(&blob) || self.caches.fetch(&made.key, &blob, self, &self.events.task(name)) {
            self.store.put(&made.key, &LayerRecord { hollow: false, ..made.record.clone() })?;
            return Ok(blob);
        }
        crate::rt::check_interrupt()?;
        lock(&self.distrusted).insert(made.key);
        Err(Error::new(Kind::Corrupt, format!("neither the store nor a cache has the bytes of {name}")))
    }
}
