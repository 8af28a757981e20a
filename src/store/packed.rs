//! Layers on their way to and from registries: compressed once, and verified when unpacked.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use super::{Record, Store};
use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::compress::{Compression, decompress};
use crate::oci::{Blob, Digest};

#[derive(Serialize, Deserialize)]
struct Packed {
    blob: Blob,
}

impl Record for Packed {
    const KIND: &'static str = "packed";
}

impl Store {
    pub fn compressed(
        &self,
        layer: &Blob,
        compression: Compression,
        threads: usize,
        task: &Task,
    ) -> Result<Blob> {
        let key = Digest::of_json(&(layer.digest, compression))?;
        let _only_one = self.lock(&key, || ())?;
        if let Some(Packed { blob }) = self.get(&key).filter(|packed: &Packed| self.has_blob(&packed.blob)) {
            return Ok(blob);
        }
        task.transfer("compressing", Some(layer.size));
        let blob =
            self.put_blob(|out| compression.compress(task.meter(self.read_blob(layer)?), out, threads))?;
        self.put(&key, &Packed { blob })?;
        Ok(blob)
    }

    /// Stores a layer that may be compressed, provided that it is the one expected.
    pub fn put_layer(&self, packed: impl Read, diff_id: &Digest) -> Result<Blob> {
        self.put_if_layer(packed, &[*diff_id])?.map_err(|other| {
            Error::environment(format!("the layer is corrupt: it unpacks to {other}, not {diff_id}"))
        })
    }

    /// Stores a file that may be compressed if it is one of `diff_ids`, or says what else it is.
    pub fn put_if_layer(&self, packed: impl Read, diff_ids: &[Digest]) -> Result<Result<Blob, Digest>> {
        let mut other = None;
        let copy = |out: &mut dyn Write| Ok(io::copy(&mut decompress(packed)?, out).map(drop)?);
        let stored = self.put_blob_if(copy, |blob| {
            other = Some(blob.digest).filter(|digest| !diff_ids.contains(digest));
            other.map_or(Ok(()), |_| Err(Error::environment("not a layer")))
        });
        other.map_or(stored.map(Ok), |other| Ok(Err(other)))
    }
}
