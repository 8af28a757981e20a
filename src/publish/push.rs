//! Pushes an image and its documents, sending only the blobs that the registry lacks.

use itertools::Itertools;
use oci_spec::image::{Descriptor, ImageManifestBuilder, MediaType};

use super::Package;
use crate::error::{Error, Result};
use crate::event::{Events, Task};
use crate::format::output::Transfer;
use crate::format::records::PushedTo;
use crate::oci::image::descriptor;
use crate::oci::registry::Repository;
use crate::oci::{Blob, Digest, canonical_json, registry};
use crate::rt;
use crate::store::Store;
use crate::text::{count, size};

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

pub fn push(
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
        task: &task,
        transfer: Transfer::default(),
    };
    pusher.put_layers()?;
    pusher.put_small_blob(MediaType::ImageConfig, &package.config)?;
    let manifest = package.manifest.to_json()?;
    let subject = Blob::of(&manifest);
    let documents = pusher.put_documents(&subject)?;
    repository.put_manifest(&manifest)?;
    // A registry with the referrers API lists it under its subject. The tag serves all others.
    repository
        .tagged(format!("sha256-{}.sbom", subject.digest.hex()))
        .put_manifest(&documents)?;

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
    task: &'a Task,
    transfer: Transfer,
}

impl Pusher<'_> {
    fn put_layers(&mut self) -> Result<()> {
        let mut missing = Vec::new();
        for (_, blob) in &self.package.manifest.layers {
            if missing.contains(blob) || self.repository.has_blob(&blob.digest)? {
                continue;
            }
            if self.mount(blob) {
                self.transfer.mounted_blobs += 1;
            } else {
                missing.push(*blob);
            }
        }
        let bytes = missing.iter().map(|blob| blob.size).sum();
        if !missing.is_empty() {
            self.task.transfer(
                format_args!("uploading {}", count(missing.len(), "layer")),
                Some(bytes),
            );
        }
        rt::parallel(&missing, 3, |blob| {
            self.repository
                .put_blob(blob, || self.package.open(blob, self.store, self.task))
        })?;
        self.transfer.uploaded_blobs += missing.len();
        self.transfer.uploaded_bytes += bytes;
        Ok(())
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
            self.repository.put_blob(&blob, || Ok(bytes))?;
            self.transfer.uploaded_blobs += 1;
            self.transfer.uploaded_bytes += blob.size;
        }
        descriptor(&kind, &blob)
    }

    /// Uploads the SBOM and the provenance, and returns the manifest that ties them to `subject`.
    fn put_documents(&mut self, subject: &Blob) -> Result<Vec<u8>> {
        let mut layers = Vec::new();
        for document in self.package.documents()? {
            let mut layer = self.put_small_blob(document.media_type.into(), &document.json)?;
            layer.set_annotations(Some(
                [(
                    "org.opencontainers.image.title".to_owned(),
                    document.name.to_owned(),
                )]
                .into(),
            ));
            layers.push(layer);
        }
        let manifest = ImageManifestBuilder::default()
            .schema_version(2u32)
            .media_type(MediaType::ImageManifest)
            .artifact_type("application/spdx+json")
            .config(self.put_small_blob(MediaType::EmptyJSON, b"{}")?)
            .layers(layers)
            .subject(descriptor(&MediaType::ImageManifest, subject)?)
            .build();
        canonical_json(&manifest.map_err(|error| Error::caused_by(&error))?)
    }
}
