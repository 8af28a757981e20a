//! Pushes an image and its documents, sending only the blobs that the registry lacks.
//!
//! A layer is uploaded only after the checks pass and its digest is known. Until then, the registry cannot say whether
//! it has the layer.

use std::collections::BTreeSet;
use std::sync::Mutex;

use itertools::Itertools;
use oci_spec::image::{Descriptor, ImageManifestBuilder, MediaType};

use super::package::{Document, ReadyLayer};
use super::{Contents, Package, TITLE};
use crate::error::{Error, Result};
use crate::event::Events;
use crate::format::output::Transfer;
use crate::format::records::PushedTo;
use crate::oci::image::descriptor;
use crate::oci::registry::{self, Repository};
use crate::oci::{Blob, Digest, canonical_json};
use crate::rt::{self, lock};
use crate::session::Session;
use crate::store::Store;
use crate::text::{count, size};

/// The references under which this store has pushed a blob, or the image with this config digest.
pub fn pushed_references(store: &Store, digest: &Digest) -> Vec<String> {
    let PushedTo(references) = store.records.get(digest).unwrap_or_default();
    references.into_iter().collect()
}

fn remember(store: &Store, digest: &Digest, reference: String) -> Result<()> {
    let mut references = store.records.get::<PushedTo>(digest).unwrap_or_default();
    if references.0.insert(reference) {
        store.records.put(digest, &references)?;
    }
    Ok(())
}

/// Pushes the image, with its SBOM and provenance.
pub fn push(
    session: &Session,
    contents: Contents<'_>,
    repository: &Repository,
) -> Result<(Package, Transfer)> {
    push_with(true, session, contents, repository)
}

/// Pushes an image only so that it can be run.
pub fn push_without_documents(
    session: &Session,
    contents: Contents<'_>,
    repository: &Repository,
) -> Result<Package> {
    Ok(push_with(false, session, contents, repository)?.0)
}

fn push_with(
    has_documents: bool,
    session: &Session,
    contents: Contents<'_>,
    repository: &Repository,
) -> Result<(Package, Transfer)> {
    let Session { store, events, .. } = session;
    let task = events.task("push");
    let pusher = Pusher {
        repository,
        store,
        events,
        begun: Mutex::default(),
        transfer: Mutex::default(),
    };
    let package = Package::layer_by_layer(session, contents, |layer| pusher.put_layer(layer))?;
    let documents = has_documents.then(|| package.documents()).transpose()?;
    pusher.put_small_blob(MediaType::ImageConfig, &package.config)?;
    let manifest = package.manifest.to_json()?;
    let subject = Blob::of(&manifest);
    repository.put_manifest(&manifest)?;
    // The image is there now, and of use without its documents.
    for document in documents.iter().flatten() {
        if let Err(error) = pusher.put_document(document, &subject) {
            rt::check_interrupt()?;
            events.warn(format_args!(
                "the image is pushed, but not its {}: {error}",
                document.name
            ));
        }
    }

    let target = &repository.reference;
    let name = format!("{}/{}", target.registry(), target.repository());
    for (_, blob) in &package.manifest.layers {
        remember(store, &blob.digest, name.clone())?;
    }
    let by_digest = format!("{name}@{}", subject.digest);
    remember(store, &package.image.digest, by_digest)?;
    let transfer = std::mem::take(&mut *lock(&pusher.transfer));
    task.done(format_args!(
        "uploaded {} ({})",
        count(transfer.uploaded_blobs, "blob"),
        size(transfer.uploaded_bytes)
    ));
    Ok((package, transfer))
}

struct Pusher<'a> {
    repository: &'a Repository,
    store: &'a Store,
    events: &'a Events,
    /// The layers whose upload has begun. An image may have one layer twice.
    begun: Mutex<BTreeSet<Digest>>,
    transfer: Mutex<Transfer>,
}

impl Pusher<'_> {
    fn put_layer(&self, layer: &ReadyLayer<'_>) -> Result<()> {
        let blob = &layer.blob;
        let is_first = lock(&self.begun).insert(blob.digest);
        if !is_first || self.repository.has_blob(&blob.digest)? {
            return Ok(());
        }
        if self.mount(layer) {
            lock(&self.transfer).mounted_blobs += 1;
            return Ok(());
        }
        let task = self.events.task(layer.name);
        self.repository
            .put_blob(blob, Some(&task), || layer.open(self.store))
            .inspect_err(|_| task.failed())?;
        self.count_upload(blob);
        Ok(())
    }

    fn count_upload(&self, blob: &Blob) {
        let mut transfer = lock(&self.transfer);
        transfer.uploaded_blobs += 1;
        transfer.uploaded_bytes += blob.size;
    }

    /// Asks the registry to share the blob from any other of its repositories that is known to have it.
    fn mount(&self, ReadyLayer { blob, home, .. }: &ReadyLayer<'_>) -> bool {
        let target = &self.repository.reference;
        let mut others = home.iter().map(|base| base.reference.clone()).collect_vec();
        let pushed = pushed_references(self.store, &blob.digest);
        others.extend(pushed.iter().filter_map(|name| registry::parse(name).ok()));
        others.retain(|other| {
            other.registry() == target.registry() && other.repository() != target.repository()
        });
        others
            .iter()
            .any(|other| self.repository.mount_blob(other, &blob.digest))
    }

    fn put_small_blob(&self, kind: MediaType, bytes: &[u8]) -> Result<Descriptor> {
        let blob = Blob::of(bytes);
        if !self.repository.has_blob(&blob.digest)? {
            self.repository.put_blob(&blob, None, || Ok(bytes))?;
            self.count_upload(&blob);
        }
        descriptor(&kind, &blob)
    }

    /// Uploads a document as an artifact that refers to `subject`.
    fn put_document(&self, document: &Document, subject: &Blob) -> Result<()> {
        let mut layer = self.put_small_blob(document.media_type.into(), &document.json)?;
        layer.set_annotations(Some([(TITLE.to_owned(), document.name.to_owned())].into()));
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
