//! Pushes an image and its documents, sending only the blobs that the registry lacks.

use std::collections::BTreeSet;

use oci_spec::image::MediaType;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Package;
use crate::build::Session;
use crate::error::Result;
use crate::oci::image::descriptor;
use crate::oci::registry::{self, Repository};
use crate::oci::{Blob, Digest, canonical_json};
use crate::rt;
use crate::store::{Record, Store};
use crate::text::{count, size};

#[derive(Default, Serialize)]
pub struct Pushed {
    pub uploaded_blobs: usize,
    pub uploaded_bytes: u64,
    pub mounted_blobs: usize,
}

/// The references that a blob, or an image by its config digest, has been pushed under.
#[derive(Default, Serialize, Deserialize)]
struct Whereabouts(BTreeSet<String>);

impl Record for Whereabouts {
    const KIND: &'static str = "pushed";
}

impl Pushed {
    /// Where this store has published the image with this config digest.
    pub fn references(store: &Store, config: &Digest) -> Vec<String> {
        store.get::<Whereabouts>(config).map(|places| places.0.into_iter().collect()).unwrap_or_default()
    }
}

fn remember(store: &Store, digest: &Digest, reference: String) -> Result<()> {
    let mut places = store.get::<Whereabouts>(digest).unwrap_or_default();
    if places.0.insert(reference) { store.put(digest, &places) } else { Ok(()) }
}

pub fn push(package: &Package, repository: &Repository, session: &Session) -> Result<Pushed> {
    let (store, target) = (&session.store, &repository.reference);
    let (task, mut pushed, mut missing) =
        (session.events.task("push"), Pushed::default(), Vec::<Blob>::new());
    for (_, blob) in &package.manifest.layers {
        if missing.contains(blob) || repository.has_blob(&blob.digest)? {
            continue;
        }
        let known = Pushed::references(store, &blob.digest)
            .into_iter()
            .filter_map(|reference| registry::parse(&reference).ok());
        let known = package.origin(blob).map(|origin| origin.reference.clone()).into_iter().chain(known);
        let mut neighbours = known.filter(|other| {
            other.registry() == target.registry() && other.repository() != target.repository()
        });
        if neighbours.any(|other| repository.mount_blob(&other, &blob.digest)) {
            pushed.mounted_blobs += 1
        } else {
            missing.push(*blob)
        }
    }
    (pushed.uploaded_blobs, pushed.uploaded_bytes) =
        (missing.len(), missing.iter().map(|blob| blob.size).sum());
    if !missing.is_empty() {
        task.transfer(
            format_args!("uploading {}", count(missing.len(), "layer")),
            Some(pushed.uploaded_bytes),
        );
    }
    rt::parallel(&missing, 3, |blob| repository.put_blob(blob, || package.open(blob, session, &task)))?;

    let mut put = |kind: MediaType, bytes: &[u8]| {
        let blob = Blob::of(bytes);
        if !repository.has_blob(&blob.digest)? {
            repository.put_blob(&blob, || Ok(bytes))?;
            pushed.uploaded_blobs += 1;
            pushed.uploaded_bytes += blob.size;
        }
        descriptor(&kind, &blob)
    };
    put(MediaType::ImageConfig, &package.config)?;
    let manifest = package.manifest.to_json()?;
    let subject = Blob::of(&manifest);
    let mut documents = Vec::new();
    for (name, kind, json) in package.documents()? {
        let mut document = put(kind.into(), &json)?;
        document
            .set_annotations(Some([("org.opencontainers.image.title".to_owned(), name.to_owned())].into()));
        documents.push(document);
    }
    let artifact = json!({
        "schemaVersion": 2,
        "mediaType": MediaType::ImageManifest,
        "artifactType": "application/spdx+json",
        "config": put(MediaType::EmptyJSON, b"{}")?,
        "layers": documents,
        "subject": descriptor(&MediaType::ImageManifest, &subject)?,
    });
    repository.put_manifest(&manifest)?;
    // A registry with the referrers API lists it under its subject. The tag serves all others.
    repository
        .tagged(format!("sha256-{}.sbom", subject.digest.hex()))
        .put_manifest(&canonical_json(&artifact)?)?;

    let name = format!("{}/{}", target.registry(), target.repository());
    package.manifest.layers.iter().try_for_each(|(_, blob)| remember(store, &blob.digest, name.clone()))?;
    remember(store, &package.image.digest, format!("{name}@{}", subject.digest))?;
    task.done(format_args!(
        "uploaded {} ({})",
        count(pushed.uploaded_blobs, "blob"),
        size(pushed.uploaded_bytes)
    ));
    Ok(pushed)
}
