//! Pushes an image and its documents, sending only the blobs that the registry lacks.

use itertools::Itertools;
use oci_spec::image::{Descriptor, ImageManifestBuilder, MediaType};

use super::Package;
use super::package::Document;
use crate::error::{Error, Result};
use crate::event::Events;
use crate::format::output::Transfer;
use crate::format::records::PushedTo;
use crate::oci::image::descriptor;
use crate::oci::registry::Repository;
use crate::oci::{Blob, Digest, canonical_json, registry};
use crate::rt;
use crate::store::Store;
use crate::text::{count, size};

/// How many layers are sent side by side.
const AT_ONCE: usize = 4;

/// The references under which this store has pushed a blob, or the image with this config digest.
pub fn pushed_references(store: &Store, digest: &Digest) -> Vec<String> {
    store
        .records
        .get::<PushedTo>(digest)
        .unwrap_or_default()
        .0
        .into_iter()
        .collect()
}

fn remember(store: &Store, digest: &Digest, reference: String) -> Result<()> {
    let mut references = store.records.get::<PushedTo>(digest).unwrap_or_default();
    if references.0.insert(reference) {
        store.records.put(digest, &references)?;
    }
    Ok(())
}

/// The image, with its SBOM and provenance.
pub fn push(
    package: &Package,
    repository: &Repository,
    store: &Store,
    events: &Events,
) -> Result<Transfer> {
    push_with(&package.documents()?, package, repository, store, events)
}

/// For an image that is pushed only so that it can be run.
pub fn push_without_documents(
    package: &Package,
    repository: &Repository,
    store: &Store,
    events: &Events,
) -> Result<Transfer> {
    push_with(&[], package, repository, store, events)
}

fn push_with(
    documents: &[Document],
    package: &Package,
    repository: &Repository,
    store: &Store,
    events: &Events,
) -> Result<Transfer> {
    let task = events.task("push");
    let mut pusher = Pusher {
        package,
        repository,
        store,
        events,
        transfer: Transfer::default(),
    };
    pusher.put_layers()?;
    pusher.put_small_blob(MediaType::ImageConfig, &package.config)?;
    let manifest = package.manifest.to_json()?;
    let subject = Blob::of(&manifest);
    repository.put_manifest(&manifest)?;
    // The image is there now, and of use without these.
    for document in documents {
        if let Err(error) = pusher.put_document(document, &subject) {
            rt::check_interrupt()?;
            events.warn(format_args!(
                "the image is pushed, but not its {}: {error}",
                document.name
            ));
        }
    }

    let name = format!(
        "{}/{}",
        repository.reference.registry(),
        repository.reference.repository()
    );
    for (_, blob) in &package.manifest.layers {
        remember(store, &blob.digest, name.clone())?;
    }
    remember(
        store,
        &package.image.digest,
        format!("{name}@{}", subject.digest),
    )?;
    let transfer = pusher.transfer;
    task.done(format_args!(
        "uploaded {} ({})",
        count(transfer.uploaded_blobs, "blob"),
        size(transfer.uploaded_bytes)
    ));
    Ok(transfer)
}

struct Pusher<'a> {
    package: &'a Package,
    repository: &'a Repository,
    store: &'a Store,
    events: &'a Events,
    transfer: Transfer,
}

/// How a blob came to be in the repository.
enum Arrival {
    WasThere,
    Mounted,
    Uploaded,
}

impl Pusher<'_> {
    fn put_layers(&mut self) -> Result<()> {
        let blobs = self
            .package
            .manifest
            .layers
            .iter()
            .map(|(_, blob)| *blob)
            .unique_by(|blob| blob.digest)
            .collect_vec();
        let ways = rt::parallel(&blobs, AT_ONCE, |blob| self.put_layer(blob))?;
        for (blob, way) in blobs.iter().zip(ways) {
            match way {
                Arrival::WasThere => {}
                Arrival::Mounted => self.transfer.mounted_blobs += 1,
                Arrival::Uploaded => {
                    self.transfer.uploaded_blobs += 1;
                    self.transfer.uploaded_bytes += blob.size;
                }
            }
        }
        Ok(())
    }

    fn put_layer(&self, blob: &Blob) -> Result<Arrival> {
        if self.repository.has_blob(&blob.digest)? {
            return Ok(Arrival::WasThere);
        }
        if self.mount(blob) {
            return Ok(Arrival::Mounted);
        }
        let task = self.events.task(self.package.layer_name(blob));
        self.repository
            .put_blob(blob, Some(&task), || self.package.open(blob, self.store))
            .inspect_err(|_| task.failed())?;
        Ok(Arrival::Uploaded)
    }

    /// Asks the registry to share the blob from any other of its repositories that is known to have it.
    fn mount(&self, blob: &Blob) -> bool {
        let target = &self.repository.reference;
        let mut others = self
            .package
            .base_repository_of(blob)
            .map(|base| base.reference.clone())
            .into_iter()
            .collect_vec();
        others.extend(
            pushed_references(self.store, &blob.digest)
                .iter()
                .filter_map(|name| registry::parse(name).ok()),
        );
        others.retain(|other| {
            other.registry() == target.registry() && other.repository() != target.repository()
        });
        others
            .iter()
            .any(|other| self.repository.mount_blob(other, &blob.digest))
    }

    fn put_small_blob(&mut self, kind: MediaType, bytes: &[u8]) -> Result<Descriptor> {
        let blob = Blob::of(bytes);
        if !self.repository.has_blob(&blob.digest)? {
            self.repository.put_blob(&blob, None, || Ok(bytes))?;
            self.transfer.uploaded_blobs += 1;
            self.transfer.uploaded_bytes += blob.size;
        }
        descriptor(&kind, &blob)
    }

    /// Uploads a document as an artifact that refers to `subject`.
    fn put_document(&mut self, document: &Document, subject: &Blob) -> Result<()> {
        let mut layer = self.put_small_blob(document.media_type.into(), &document.json)?;
        layer.set_annotations(Some(
            [(
                "org.opencontainers.image.title".to_owned(),
                document.name.to_owned(),
            )]
            .into(),
        ));
        let manifest = ImageManifestBuilder::default()
            .schema_version(2u32)
            .media_type(MediaType::ImageManifest)
            .artifact_type(document.media_type)
            .config(self.put_small_blob(MediaType::EmptyJSON, b"{}")?)
            .layers(vec![layer])
            .subject(descriptor(&MediaType::ImageManifest, subject)?)
            .build();
        let json = canonical_json(&manifest.map_err(|error| Error::caused_by(&error))?)?;
        let mut entry = descriptor(&MediaType::ImageManifest, &Blob::of(&json))?;
        entry.set_artifact_type(Some(document.media_type.into()));
        self.repository
            .put_referrer(&json, entry, &subject.digest)?;
        if let Some(suffix) = document.tag_suffix {
            self.repository
                .tagged(format!("sha256-{}.{suffix}", subject.digest.hex()))
                .put_manifest(&json)?;
        }
        Ok(())
    }
}
