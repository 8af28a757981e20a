//! Values that are cached and shared as layers are. Each is a layer that holds one JSON file.

use std::io::BufReader;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BuiltLayer, LayerCache};
use crate::error::{Error, Kind, Result};
use crate::event::Task;
use crate::oci::{Digest, tar};

const FILE: &str = "note.json";

impl LayerCache {
    /// The value under `key`, if the store or a shared cache has one. `name` is for the lines of progress.
    pub fn note<T: DeserializeOwned>(&self, key: &Digest, name: &str) -> Result<Option<T>> {
        self.get(key)?
            .map(|layer| self.read_note(&layer, name))
            .transpose()
    }

    /// The value under `key`, from `make` unless a cache has it.
    pub fn note_or<T: Serialize + DeserializeOwned>(
        &self,
        key: &Digest,
        name: &str,
        is_shareable: bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if !self.store.is_writable() {
            return self.note_in_store(key, name);
        }
        let mut made = None;
        let mut layer = self.get_or_build(key, &self.events.task(name), || {
            let json = serde_json::to_vec(made.insert(make()?))?;
            self.store.blobs.put(|out| {
                let mut tar = tar::Writer::new(out);
                tar.file(FILE, &json)?;
                tar.finish()
            })
        })?;
        let value = match made {
            Some(value) => value,
            None => self.read_note(&layer, name)?,
        };
        layer.is_shareable = is_shareable;
        self.share(&layer, name);
        Ok(value)
    }

    /// Runs `check` unless a cache has its pass under `key`. A pass is an empty layer, which [`Self::get`] finds with no
    /// download.
    pub fn pass_or(
        &self,
        key: &Digest,
        name: &str,
        check: impl FnOnce(&Task) -> Result<()>,
    ) -> Result<()> {
        let task = self.events.task(name);
        let pass = self.get_or_build(key, &task, || {
            check(&task)?;
            self.store.blobs.put(|out| tar::Writer::new(out).finish())
        });
        self.share(&pass.inspect_err(|_| task.failed())?, name);
        Ok(())
    }

    /// `plan` writes nothing to the store, and so can neither make a value nor fetch one.
    fn note_in_store<T: DeserializeOwned>(&self, key: &Digest, name: &str) -> Result<T> {
        match self.get(key)? {
            Some(layer) if self.store.blobs.has(&layer.record.blob) => self.read_note(&layer, name),
            _ => Err(Error::new(
                Kind::Inconclusive,
                format!("waits on {name} as it ships"),
            )),
        }
    }

    fn read_note<T: DeserializeOwned>(&self, layer: &BuiltLayer, name: &str) -> Result<T> {
        let mut value = None;
        self.store
            .blobs
            .read_tar(&self.fetch(layer, name)?, |_, _, content| {
                value = Some(serde_json::from_reader(BufReader::new(content))?);
                Ok(())
            })?;
        value.ok_or_else(|| Error::environment(format!("the cache's entry {} is empty", layer.key)))
    }
}
