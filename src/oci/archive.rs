//! Image archives that are an OCI layout and a `docker save` file at once, so every engine loads them.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use oci_spec::image::{ImageIndex, MediaType};
use serde_json::json;

use super::image::{Manifest, descriptor};
use super::tar::{self, Entry};
use super::{Blob, Digest, EntryPath, canonical_json};
use crate::error::Result;

pub fn blob_path(digest: &Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

/// Writes an archive of `manifest` named `name`, without the first `held` layers, which the reader has.
/// `files` are its config, at [`blob_path`], and anything else that is to travel with it.
pub fn write<R: Read>(
    out: impl Write,
    name: &str,
    manifest: &Manifest,
    files: &[(&str, &[u8])],
    held: usize,
    mut open: impl FnMut(&Blob) -> Result<R>,
) -> Result<()> {
    let manifest_json = manifest.to_json()?;
    let manifest_blob = Blob::of(&manifest_json);
    let mut entry = descriptor(&MediaType::ImageManifest, &manifest_blob)?;
    let name_keys = [
        "io.containerd.image.name",
        "org.opencontainers.image.ref.name",
    ];
    let annotations = name_keys.map(|key| (key.to_owned(), name.to_owned()));
    entry.set_annotations(Some(annotations.into()));
    let mut index = ImageIndex::default();
    index
        .set_media_type(Some(MediaType::ImageIndex))
        .set_manifests(vec![entry]);
    let docker_manifest = json!([{
        "Config": blob_path(&manifest.config.1.digest),
        "RepoTags": [name],
        "Layers": manifest.layers.iter().map(|(_, blob)| blob_path(&blob.digest)).collect::<Vec<_>>(),
    }]);

    let mut tar = tar::Writer::new(out);
    tar.file("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    tar.file("index.json", &canonical_json(&index)?)?;
    tar.file("manifest.json", &canonical_json(&docker_manifest)?)?;
    tar.dir("blobs", 0o755)?;
    tar.dir("blobs/sha256", 0o755)?;
    tar.file(&blob_path(&manifest_blob.digest), &manifest_json)?;
    for (path, content) in files {
        tar.file(path, content)?;
    }
    let mut written = BTreeSet::new();
    for (_, blob) in manifest.layers.iter().skip(held) {
        if written.insert(blob.digest) {
            let path = EntryPath::new(blob_path(&blob.digest))?;
            tar.append(&path, &Entry::file(blob.size), open(blob)?)?;
        }
    }
    tar.finish()
}
