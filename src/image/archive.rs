//! An image as an archive that an engine or Apptainer loads, and the name that it has there.

use std::io::Write;

use oci_spec::image::MediaType;

use super::LayerSource;
use crate::error::Result;
use crate::event::Task;
use crate::oci::image::{ImageConfig, Manifest};
use crate::oci::{Blob, Digest, archive};
use crate::rt;
use crate::store::Store;

const FETCHES_AT_ONCE: usize = 4;

/// The repository of the images that a store loads for its own use.
pub fn own_repository(store: &Store) -> String {
    format!("localhost/rocstack/store-{}", store.id)
}

/// What the image with this config digest is called on every engine that a store loads it on.
pub fn own_name(store: &Store, image: &Digest) -> String {
    format!("{}:{}", own_repository(store), image.hex())
}

/// Fetches the image's layers but for the first `held`, and returns a function that writes them as an archive.
///
/// Layers go uncompressed, even from a cache that has them in zstd. The containerd store keeps a blob in the form
/// that it was given, and can save or push a later image only if that image names the same form.
pub fn archive_of(
    store: &Store,
    config: &ImageConfig,
    layers: &dyn LayerSource,
    held: usize,
    task: &Task,
) -> Result<impl FnOnce(&mut dyn Write) -> Result<()> + Send> {
    let (left_out, lacking) = config.diff_ids.split_at(held.min(config.diff_ids.len()));
    let sent = rt::parallel(lacking, FETCHES_AT_ONCE, |diff_id| layers.fetch(diff_id))?;
    if !sent.is_empty() {
        let text = format!("sending {} of {} layers", sent.len(), config.diff_ids.len());
        task.transfer(text, Some(sent.iter().map(|blob| blob.size).sum()));
    }
    let held_blob = |diff_id: &Digest| Blob {
        digest: *diff_id,
        size: layers.size(diff_id).unwrap_or(0),
    };
    let blobs = left_out.iter().map(held_blob).chain(sent);
    let name = own_name(store, &config.digest()?);
    let json = config.to_json()?;
    let manifest = Manifest {
        config: (MediaType::ImageConfig, Blob::of(&json)),
        layers: blobs.map(|blob| (MediaType::ImageLayer, blob)).collect(),
        annotations: Default::default(),
    };
    let config_path = archive::blob_path(&manifest.config.1.digest);
    Ok(move |out: &mut dyn Write| {
        let open = |blob: &Blob| Ok(task.meter(store.blobs.read(blob)?));
        archive::write(out, &name, &manifest, &[(&config_path, &json)], held, open)?;
        task.detail("waiting for the engine to unpack them");
        Ok(())
    })
}
