//! Anyone's image in a registry, as a base or a source.

use std::io::Read;

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::image::ImageConfig;
use crate::oci::registry::Repository;
use crate::oci::{Blob, Digest};
use crate::rt;
use crate::store::Store;

const MAX_CONFIG: u64 = 16 << 20;

pub struct RemoteImage {
    repository: Repository,
    blobs: Vec<Blob>,
    /// The digest of the whole config.
    pub id: Digest,
    pub architecture: String,
    /// As much of the config as an image that is built on this one takes.
    pub config: ImageConfig,
}

impl RemoteImage {
    pub fn read(repository: &Repository) -> Result<Self> {
        let (manifest, _) = repository.image_manifest()?;
        let (id, mut json) = (manifest.config.1.digest, Vec::new());
        repository.blob(&id, |config| {
            Ok(config.take(MAX_CONFIG).read_to_end(&mut json)?)
        })?;
        let whole = ImageConfig::from_json(&json)?;
        if whole.diff_ids.len() != manifest.layers.len() {
            return Err(Error::environment(
                "its config and its manifest list different layers",
            ));
        }
        let fields: serde_json::Value = serde_json::from_slice(&json)?;
        Ok(Self {
            repository: repository.clone(),
            blobs: manifest.layers.into_iter().map(|(_, blob)| blob).collect(),
            id,
            architecture: fields["architecture"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            config: ImageConfig {
                diff_ids: whole.diff_ids,
                env: whole.env,
                labels: whole.labels,
                ..ImageConfig::default()
            },
        })
    }

    /// Downloads the layers that the store lacks.
    pub fn pull_layers(&self, store: &Store, task: &Task) -> Result<()> {
        let layers = self.config.diff_ids.iter().zip(&self.blobs);
        let mut layers = layers.unique_by(|(id, _)| *id).collect_vec();
        layers.retain(|(diff_id, _)| store.blobs.get(diff_id).is_none());
        let size = layers
            .iter()
            .fold(0, |sum, (_, packed)| packed.size.saturating_add(sum));
        let reference = &self.repository.reference;
        task.transfer(
            format_args!(
                "pulling {}/{}",
                reference.registry(),
                reference.repository()
            ),
            Some(size),
        );
        rt::parallel(&layers, 4, |(diff_id, packed)| {
            let _only_one = store.lock(diff_id, || ())?;
            if store.blobs.get(diff_id).is_none() {
                let put = |bytes: &mut dyn Read| store.blobs.put_layer(task.meter(bytes), diff_id);
                self.repository.blob(&packed.digest, put)?;
            }
            Ok(())
        })?;
        Ok(())
    }
}
