//! An image in the form that it is published in: compressed layers, a manifest, and its documents.

use std::io::Read;
use std::path::Path;

use oci_spec::image::MediaType;

use super::{STACK, sbom};
use crate::builder::Session;
use crate::error::Result;
use crate::event::Events;
use crate::image::{Image, LayerSource};
use crate::oci::compress::Compression;
use crate::oci::image::Manifest;
use crate::oci::registry::{Purpose, Reference, Repository};
use crate::oci::{Blob, Digest, archive, canonical_json};
use crate::rt;
use crate::store::{Store, packed, write_atomically};
use crate::text::size;

/// Several registries refuse a larger layer.
const LARGE_LAYER: u64 = 10_000_000_000;

/// A base image's layers as its registry has them. Those are shared with everyone who has that base, which the
/// same layers compressed again would not be.
pub struct BaseInRegistry {
    repository: Repository,
    layers: Vec<(MediaType, Blob)>,
}

impl BaseInRegistry {
    /// `None`, with a warning, if the registry cannot give its `count` layers.
    pub fn find(session: &Session, reference: &Reference, count: usize) -> Result<Option<Self>> {
        match Self::read(session, reference) {
            Ok(base) => Ok((base.layers.len() == count).then_some(base)),
            Err(error) => {
                rt::check_interrupt()?;
                session.events.warn(format_args!(
                    "{error}; taking the base's layers from the engine"
                ));
                Ok(None)
            }
        }
    }

    fn read(session: &Session, reference: &Reference) -> Result<Self> {
        session
            .downloader
            .require_network("the base image's manifest")?;
        let repository = Repository::open(reference, &session.registries, Purpose::Pull)?;
        let (Manifest { mut layers, .. }, _) = repository.image_manifest()?;
        for (kind, _) in &mut layers {
            // Docker has a name of its own for the same format.
            if kind.to_string().ends_with("gzip") {
                *kind = MediaType::ImageLayerGzip;
            }
        }
        Ok(Self { repository, layers })
    }
}

pub struct Package {
    pub image: Image,
    pub(super) config: Vec<u8>,
    pub(super) manifest: Manifest,
    base: Option<BaseInRegistry>,
}

/// The SBOM or the provenance.
pub(super) struct Document {
    pub name: &'static str,
    pub media_type: &'static str,
    /// cosign looks for it under a tag that ends in this.
    pub tag_suffix: Option<&'static str>,
    pub json: Vec<u8>,
}

impl Package {
    /// Compresses the layers that are not those of `base`.
    pub fn new(
        session: &Session,
        image: Image,
        source: &dyn LayerSource,
        base: Option<BaseInRegistry>,
        compression: Compression,
    ) -> Result<Self> {
        let task = session.events.task("compress");
        let mut layers = base
            .as_ref()
            .map(|base| base.layers.clone())
            .unwrap_or_default();
        for diff_id in image.config.diff_ids.iter().skip(layers.len()) {
            let blob = packed::compressed(
                &session.store,
                &source.fetch(diff_id)?,
                compression,
                session.cores.total,
                &task,
            )?;
            layers.push((compression.media_type(), blob));
        }
        for (diff_id, (_, blob)) in image.config.diff_ids.iter().zip(&layers) {
            if blob.size > LARGE_LAYER {
                session.events.warn(format_args!(
                    "{} is {} compressed, and some registries refuse a layer over 10 GB",
                    image.stack.layer_name(diff_id),
                    size(blob.size)
                ));
            }
        }
        let config = image.config.to_json()?;
        let annotations = [
            (
                STACK.to_owned(),
                String::from_utf8_lossy(&canonical_json(&image.stack)?).into_owned(),
            ),
            (
                "org.opencontainers.image.title".to_owned(),
                image.stack.name.clone(),
            ),
        ];
        let manifest = Manifest {
            config: (MediaType::ImageConfig, Blob::of(&config)),
            layers,
            annotations: annotations.into(),
        };
        Ok(Self {
            image,
            config,
            manifest,
            base,
        })
    }

    pub fn digest(&self) -> Result<Digest> {
        self.manifest.to_json().map(Digest::of)
    }

    /// The base image's repository, if `blob` is one of its layers.
    pub(super) fn base_repository_of(&self, blob: &Blob) -> Option<&Repository> {
        let base = self.base.as_ref()?;
        base.layers
            .iter()
            .any(|(_, layer)| layer == blob)
            .then_some(&base.repository)
    }

    pub(super) fn open(&self, blob: &Blob, store: &Store) -> Result<Box<dyn Read + Send>> {
        Ok(match self.base_repository_of(blob) {
            Some(repository) => Box::new(repository.open_blob(&blob.digest)),
            None => Box::new(store.blobs.read(blob)?),
        })
    }

    /// The name of the layer that `blob` holds.
    pub(super) fn layer_name(&self, blob: &Blob) -> &str {
        let mut layers = self.image.config.diff_ids.iter().zip(&self.manifest.layers);
        layers
            .find(|(_, (_, packed))| packed == blob)
            .map_or("base", |(diff_id, _)| self.image.stack.layer_name(diff_id))
    }

    pub(super) fn documents(&self) -> Result<[Document; 2]> {
        let Image { stack, digest, .. } = &self.image;
        let spdx = canonical_json(&sbom::spdx(stack, digest))?;
        let provenance = canonical_json(&sbom::provenance(stack, digest, Some(&self.digest()?)))?;
        Ok([
            Document {
                name: "sbom.spdx.json",
                media_type: "application/spdx+json",
                tag_suffix: Some("sbom"),
                json: spdx,
            },
            Document {
                name: "provenance.json",
                media_type: "application/vnd.in-toto+json",
                tag_suffix: None,
                json: provenance,
            },
        ])
    }

    /// Writes it as an OCI archive.
    pub fn export(&self, path: &Path, store: &Store, events: &Events) -> Result<()> {
        let task = events.task("export");
        let total = self.manifest.layers.iter().map(|(_, blob)| blob.size).sum();
        task.transfer(format_args!("writing {}", path.display()), Some(total));
        let documents = self.documents()?;
        let config_path = archive::blob_path(&self.manifest.config.1.digest);
        let mut files: Vec<(&str, &[u8])> = documents
            .iter()
            .map(|document| (document.name, &document.json[..]))
            .collect();
        files.push((&config_path, &self.config));
        write_atomically(path, |out| {
            archive::write(out, &self.image.tag, &self.manifest, &files, 0, |blob| {
                Ok(task.meter(self.open(blob, store)?))
            })
        })?;
        task.done(path.display());
        Ok(())
    }
}
