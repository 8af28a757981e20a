//! An image in the form that it is published in: compressed layers, a manifest, and its documents.

use std::io::Read;
use std::path::Path;

use oci_spec::image::MediaType;

use super::annotation::{self, STACK};
use super::{PublishedBase, TITLE, sbom};
use crate::error::Result;
use crate::event::Events;
use crate::image::{Image, LayerSource};
use crate::oci::compress::Compression;
use crate::oci::image::Manifest;
use crate::oci::registry::Repository;
use crate::oci::{Blob, Digest, archive, canonical_json};
use crate::rt;
use crate::session::Session;
use crate::store::{Store, packed, write_atomically};
use crate::text::size;

/// Several registries refuse a larger layer.
const LARGE_LAYER: u64 = 10_000_000_000;

/// How many layers are under way side by side.
const AT_ONCE: usize = 4;

/// What a package is made from.
pub struct Contents<'a> {
    pub image: Image,
    pub layers: &'a dyn LayerSource,
    /// A base whose layers are taken as its registry has them.
    pub base: Option<PublishedBase>,
    pub compression: Compression,
}

pub struct Package {
    pub image: Image,
    pub(super) config: Vec<u8>,
    pub(super) manifest: Manifest,
    base: Option<PublishedBase>,
}

/// A layer that is ready for a registry.
pub(super) struct ReadyLayer<'a> {
    pub name: &'a str,
    pub blob: Blob,
    /// The base image's repository, if the bytes are there and not in the store.
    pub home: Option<&'a Repository>,
}

impl ReadyLayer<'_> {
    pub fn open(&self, store: &Store) -> Result<Box<dyn Read + Send>> {
        open(&self.blob, self.home, store)
    }
}

fn open(blob: &Blob, home: Option<&Repository>, store: &Store) -> Result<Box<dyn Read + Send>> {
    Ok(match home {
        Some(repository) => Box::new(repository.open_blob(&blob.digest)),
        None => Box::new(store.blobs.read(blob)?),
    })
}

impl Contents<'_> {
    /// Fetches and compresses the layer at `index`, unless it is one of the base's.
    fn ready_layer(&self, session: &Session, index: usize) -> Result<(MediaType, ReadyLayer<'_>)> {
        let diff_id = &self.image.config.diff_ids[index];
        let name = self.image.stack.layer_name(diff_id);
        if let Some(base) = &self.base
            && let Some((kind, blob)) = base.layers.get(index).cloned()
        {
            let home = base.repository.as_ref();
            return Ok((kind, ReadyLayer { name, blob, home }));
        }
        let (plain, compression) = (self.layers.fetch(diff_id)?, self.compression);
        let (threads, task) = (session.cores.total, session.events.task(name));
        let blob = packed::compressed(&session.store, &plain, compression, threads, &task)?;
        let home = None;
        Ok((compression.media_type(), ReadyLayer { name, blob, home }))
    }
}

/// The SBOM or the provenance.
pub(super) struct Document {
    pub name: &'static str,
    pub media_type: &'static str,
    /// The end of the tag under which cosign looks for the document.
    pub tag_suffix: Option<&'static str>,
    pub json: Vec<u8>,
}

impl Package {
    pub fn new(session: &Session, contents: Contents<'_>) -> Result<Self> {
        Self::layer_by_layer(session, contents, |_| Ok(()))
    }

    /// Makes the package, and hands each layer to `on_ready` while others are still being fetched and compressed.
    pub(super) fn layer_by_layer(
        session: &Session,
        contents: Contents<'_>,
        on_ready: impl Fn(&ReadyLayer<'_>) -> Result<()> + Sync,
    ) -> Result<Self> {
        let indexes: Vec<usize> = (0..contents.image.config.diff_ids.len()).collect();
        let layers = rt::parallel(&indexes, AT_ONCE, |index| {
            let (kind, layer) = contents.ready_layer(session, *index)?;
            if layer.blob.size > LARGE_LAYER {
                session.events.warn(format_args!(
                    "{} is {} compressed, and some registries refuse a layer over 10 GB",
                    layer.name,
                    size(layer.blob.size)
                ));
            }
            on_ready(&layer)?;
            Ok((kind, layer.blob))
        })?;
        let Contents { image, base, .. } = contents;
        let config = image.config.to_json()?;
        let annotations = [
            (STACK.to_owned(), annotation::write(&image.stack)?),
            (TITLE.to_owned(), image.stack.name.clone()),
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
    fn base_repository_of(&self, blob: &Blob) -> Option<&Repository> {
        let base = self.base.as_ref()?;
        let has_it = base.layers.iter().any(|(_, layer)| layer == blob);
        base.repository.as_ref().filter(|_| has_it)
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

    /// Writes the package as an OCI archive.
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
                Ok(task.meter(open(blob, self.base_repository_of(blob), store)?))
            })
        })?;
        task.done(path.display());
        Ok(())
    }
}
