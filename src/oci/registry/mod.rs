//! One repository of a registry, over the distribution API.
//!
//! The oci-client crate is not used. It hides a response's headers, so `Retry-After` and an upload's offset cannot be
//! read. It also cannot resume an upload, or ask for a token with the second scope that a cross-repository mount needs.

mod auth;
mod certificates;
mod connection;
mod credentials;
mod download;
mod reference;
mod upload;

use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use connection::{Call, Connection, require_digest};
pub use credentials::{Login, login};
use download::BlobReader;
use oci_spec::image::{Arch, Descriptor, ImageIndex, MediaType, Os};
pub use reference::{Reference, names_host, parse};
use reqwest::Method;
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, CONTENT_TYPE};

use super::image::{Manifest, described};
use super::{Blob, Digest, canonical_json};
use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::rt::{self, http};
use crate::text::size;

/// The largest manifest that every registry takes. It is GitLab's limit.
pub const SAFE_MANIFEST: usize = 250_000;
const MAX_MANIFEST: u64 = 16 << 20;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

/// How this machine reaches registries.
#[derive(Clone, Debug, Default)]
pub struct RegistryAccess {
    /// Registries that speak plain HTTP, besides those on loopback.
    pub plain_http: Vec<String>,
    /// PEM files to trust besides the system's.
    pub authorities: Vec<PathBuf>,
}

/// What a repository is opened for. Some registries create a repository only for a token that may push.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Pull,
    Push,
}

#[derive(Clone)]
pub struct Repository {
    connection: Arc<Connection>,
    /// Each blob's size, as the manifests read so far state it. A download that is longer fails.
    sizes: Arc<Mutex<HashMap<Digest, u64>>>,
    pub reference: Reference,
}

impl Repository {
    pub fn open(reference: &Reference, access: &RegistryAccess, purpose: Purpose) -> Result<Self> {
        let connection = Connection::open(reference, access, purpose)
            .context(format_args!("reaching {}", reference.registry()))?;
        Ok(Self {
            connection: connection.into(),
            sizes: Arc::default(),
            reference: reference.clone(),
        })
    }

    /// This repository under another tag.
    pub fn tagged(&self, tag: String) -> Self {
        let reference = Reference::with_tag(
            self.reference.registry().into(),
            self.reference.repository().into(),
            tag,
        );
        Self {
            reference,
            ..self.clone()
        }
    }

    pub fn pinned(&self, digest: &Digest) -> Self {
        Self {
            reference: self.reference.clone_with_digest(digest.to_string()),
            ..self.clone()
        }
    }

    fn manifest_path(&self) -> String {
        let name = self.reference.digest().or(self.reference.tag());
        format!("manifests/{}", name.unwrap_or("latest"))
    }

    pub fn manifest(&self) -> Result<Option<Vec<u8>>> {
        let json = rt::retry(|| {
            let call = Call::new(Method::GET, self.manifest_path()).header(ACCEPT, MANIFEST_TYPES);
            http::bytes(self.connection.send(call)?, MAX_MANIFEST)
        });
        let json = unless_missing(json).context(format_args!("reading {}", self.reference))?;
        if let Some(Ok(manifest)) = json.as_deref().map(Manifest::from_json) {
            let blobs = manifest.layers.iter().chain([&manifest.config]);
            rt::lock(&self.sizes).extend(blobs.map(|(_, blob)| (blob.digest, blob.size)));
        }
        match (&json, self.reference.digest()) {
            (Some(json), Some(digest)) if Digest::of(json).to_string() != digest => Err(
                Error::environment(format!("the registry's {} is corrupt", self.reference)),
            ),
            _ => Ok(json),
        }
    }

    /// The image's manifest and its digest. From a multi-platform image, takes this platform's.
    pub fn image_manifest(&self) -> Result<(Manifest, Digest)> {
        let fetch = |from: &Self| {
            from.manifest()?.ok_or_else(|| {
                Error::environment(format!("the registry has no {}", from.reference))
            })
        };
        let mut json = fetch(self)?;
        if let Ok(index) = serde_json::from_slice::<ImageIndex>(&json) {
            let entry = for_this_platform(&index).ok_or_else(|| {
                Error::input(format!("{} has no image for this platform", self.reference))
            })?;
            json = fetch(&self.pinned(&described(entry)?.1.digest))?;
        }
        let manifest =
            Manifest::from_json(&json).context(format_args!("reading {}", self.reference))?;
        Ok((manifest, Digest::of(&json)))
    }

    /// Writes an image's manifest, unless it is there already: an immutable tag refuses even an identical one.
    pub fn put_manifest(&self, json: &[u8]) -> Result<()> {
        if !self.has_manifest(json) {
            self.put(&MediaType::ImageManifest, json)?;
        }
        Ok(())
    }

    /// An error counts as false, because a login may be allowed to write but not to read.
    fn has_manifest(&self, json: &[u8]) -> bool {
        self.manifest()
            .is_ok_and(|present| present.as_deref() == Some(json))
    }

    /// Writes a manifest that has a subject, and sees that the subject's referrers include its `entry`.
    pub fn put_referrer(&self, json: &[u8], entry: Descriptor, subject: &Digest) -> Result<()> {
        let digest = Digest::of(json);
        if self.pinned(&digest).put(&MediaType::ImageManifest, json)? {
            return Ok(());
        }
        // On a registry without the referrers API, clients look for an index under this tag.
        let fallback = self.tagged(format!("sha256-{}", subject.hex()));
        let mut index: ImageIndex = match fallback.manifest()? {
            Some(json) => serde_json::from_slice(&json)
                .context(format_args!("reading {}", fallback.reference))?,
            None => ImageIndex::default(),
        };
        let mut entries = index.manifests().clone();
        if !entries.iter().any(|old| old.digest() == entry.digest()) {
            entries.push(entry);
            index
                .set_media_type(Some(MediaType::ImageIndex))
                .set_manifests(entries);
            fallback.put(&MediaType::ImageIndex, &canonical_json(&index)?)?;
        }
        Ok(())
    }

    /// Writes a manifest. Returns whether the registry has listed it among its subject's referrers.
    fn put(&self, kind: &MediaType, json: &[u8]) -> Result<bool> {
        let response = rt::retry(|| {
            let call = Call::new(Method::PUT, self.manifest_path()).header(CONTENT_TYPE, kind);
            self.connection.send(call.bytes(json))
        });
        let response = response
            .and_then(|response| require_digest(&response, &Digest::of(json)).map(|()| response))
            .map_err(|error| with_size_help(error, json))
            .context(format_args!("writing {}", self.reference))?;
        // A gateway's login page is a success too.
        let is_confirmed = response.status() == StatusCode::CREATED
            && response.headers().contains_key("docker-content-digest");
        if !is_confirmed && !self.has_manifest(json) {
            return Err(Error::environment(format!(
                "writing {}: the answer was {}, but the registry does not have the manifest",
                self.reference,
                response.status()
            ))
            .help("a proxy or a login page may stand in front of the registry"));
        }
        Ok(response.headers().contains_key("oci-subject"))
    }

    pub fn has_blob(&self, digest: &Digest) -> Result<bool> {
        has_blob(&self.connection, digest).context(format_args!("asking {}", self.reference))
    }

    /// Starts an upload and drops it, so that a login that may not push shows before a long build.
    pub fn require_write_access(&self) -> Result<()> {
        upload::try_to_start(&self.connection)
            .context(format_args!("writing to {}", self.reference))
    }

    /// Asks the registry to share a blob of another of its repositories. Not all will.
    pub fn mount_blob(&self, from: &Reference, digest: &Digest) -> bool {
        upload::mount(&self.connection, from.repository(), digest)
    }

    /// Uploads a blob. `open` gives its bytes from the start, and is called again if some must be sent again.
    pub fn put_blob<R: Read + Send>(
        &self,
        blob: &Blob,
        task: Option<&Task>,
        open: impl Fn() -> Result<R>,
    ) -> Result<()> {
        upload::upload(&self.connection, blob, task, &|| Ok(Box::new(open()?)))
            .context(format_args!("uploading to {}", self.reference))
    }

    /// Opens a blob. The reader resumes a broken connection, and its last read fails if the digest or the size is
    /// wrong.
    pub fn open_blob(&self, digest: &Digest) -> impl Read + Send + use<> {
        let size = rt::lock(&self.sizes).get(digest).copied();
        BlobReader::new(self.connection.clone(), *digest, size.unwrap_or(u64::MAX))
    }

    pub fn blob<T>(
        &self,
        digest: &Digest,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        read(&mut self.open_blob(digest)).context(format_args!(
            "downloading blob {} of {}",
            digest.short(),
            self.reference
        ))
    }
}

pub fn for_this_platform(index: &ImageIndex) -> Option<&Descriptor> {
    index.manifests().iter().find(|entry| {
        entry.platform().as_ref().is_some_and(|platform| {
            *platform.os() == Os::Linux && *platform.architecture() == Arch::default()
        })
    })
}

fn with_size_help(error: Error, manifest: &[u8]) -> Error {
    if manifest.len() <= SAFE_MANIFEST || error.help.is_some() {
        return error;
    }
    let size = size(manifest.len() as u64);
    error.help(format!(
        "with its lists of packages, the manifest has {size}, which some registries refuse"
    ))
}

fn has_blob(connection: &Connection, digest: &Digest) -> Result<bool> {
    let answer = rt::retry(|| connection.send(Call::new(Method::HEAD, format!("blobs/{digest}"))));
    Ok(unless_missing(answer)?.is_some())
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == Kind::Missing => Ok(None),
        other => other.map(Some),
    }
}
