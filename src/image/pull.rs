//! Brings an image's layers from its registry into the store.

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::Digest;
use crate::oci::image::Manifest;
use crate::oci::registry::Repository;
use crate::rt;
use crate::store::Store;

/// Only the layers that the store lacks are downloaded. Each must unpack to its diff ID.
pub fn pull_layers(
    store: &Store,
    repository: &Repository,
    manifest: &Manifest,
    diff_ids: &[Digest],
    task: &Task,
) -> Result<()> {
    if diff_ids.len() != manifest.layers.len() {
        return Err(Error::environment(
            "its config and its manifest list different layers",
        ));
    }
    let blobs = manifest.layers.iter().map(|(_, blob)| blob);
    let mut layers = diff_ids
        .iter()
        .zip(blobs)
        .unique_by(|(id, _)| *id)
        .collect_vec();
    layers.retain(|(diff_id, _)| store.blobs.get(diff_id).is_none());
    let size = layers
        .iter()
        .fold(0, |sum, (_, packed)| packed.size.saturating_add(sum));
    task.transfer(
        format_args!("pulling {}", repository.reference.whole()),
        Some(size),
    );
    rt::parallel(&layers, 4, |(diff_id, packed)| {
        let _only_one = store.lock(diff_id, || ())?;
        if store.blobs.get(diff_id).is_none() {
            repository.blob(&packed.digest, |bytes| {
                store.blobs.put_layer(task.meter(bytes), diff_id)
            })?;
        }
        Ok(())
    })?;
    Ok(())
}
