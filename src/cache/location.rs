//! One shared cache: a folder or a registry repository that holds entries by key.
//!
//! An entry is an OCI image, because every registry takes those. Its manifest has a record as an annotation, and the
//! record's blobs as layers.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use oci_spec::image::MediaType;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Kind, Result};
use crate::event::{Events, Task};
use crate::oci::image::{ImageConfig, Manifest};
use crate::oci::registry::{self, Purpose, Reference, RegistryAccess, Repository};
use crate::oci::{Blob, Digest, archive, canonical_json};
use crate::store::{Store, write_atomically};

/// Starts every entry's name, so that formats can live side by side.
const FORMAT: &str = "v1";
const RECORD: &str = "dev.rocstack.layer";
const SEAL: &str = "dev.rocstack.layer.seal";

#[derive(Clone, Debug)]
pub enum CacheLocation {
    Folder(PathBuf),
    Registry(Reference),
}

impl std::str::FromStr for CacheLocation {
    type Err = Error;

    /// A registry must be named with its host, so that a folder's name never leads to a public one.
    fn from_str(text: &str) -> Result<Self> {
        if registry::names_host(text) && !std::path::Path::new(text).exists() {
            registry::parse(text).map(Self::Registry)
        } else {
            Ok(Self::Folder(text.into()))
        }
    }
}

impl std::fmt::Display for CacheLocation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Registry(reference) => {
                write!(f, "{}/{}", reference.registry(), reference.repository())
            }
        }
    }
}

pub(super) struct Cache {
    pub location: CacheLocation,
    access: RegistryAccess,
    purpose: Purpose,
    repository: OnceLock<Result<Repository>>,
    is_down: AtomicBool,
}

impl Cache {
    pub fn new(location: &CacheLocation, access: &RegistryAccess, purpose: Purpose) -> Self {
        Self {
            location: location.clone(),
            access: access.clone(),
            purpose,
            repository: OnceLock::new(),
            is_down: false.into(),
        }
    }

    /// After one failure the cache is left alone, or every layer would wait for it in turn.
    pub fn attempt<T>(
        &self,
        verb: &str,
        events: &Events,
        work: impl FnOnce() -> Result<T>,
    ) -> Option<T> {
        if self.is_down.load(Ordering::Relaxed) {
            return None;
        }
        let give_up = |error: &Error| {
            if !error.is_interrupt() && !self.is_down.swap(true, Ordering::Relaxed) {
                self.warn(verb, error, events);
            }
        };
        work().inspect_err(give_up).ok()
    }

    pub fn warn(&self, verb: &str, error: &Error, events: &Events) {
        if !error.is_interrupt() {
            events.warn(format_args!(
                "cannot {verb} the cache {}: {error}",
                self.location
            ));
        }
    }

    fn repository(&self, reference: &Reference) -> Result<&Repository> {
        let open = || Repository::open(reference, &self.access, self.purpose);
        let repository = self.repository.get_or_init(open);
        repository.as_ref().map_err(Clone::clone)
    }

    /// The record under `key`, and its blobs.
    pub fn entry<R: DeserializeOwned>(&self, key: &Digest) -> Result<Option<(R, Vec<Blob>)>> {
        let json = match &self.location {
            CacheLocation::Registry(reference) => self
                .repository(reference)?
                .tagged(entry_name(key))
                .manifest()?,
            CacheLocation::Folder(folder) => {
                match fs_err::read(folder.join("keys").join(entry_name(key))) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                    json => Some(json?),
                }
            }
        };
        let parse = |json: Vec<u8>| {
            let manifest = Manifest::from_json(&json).ok()?;
            let record = manifest.annotations.get(RECORD)?;
            if *manifest.annotations.get(SEAL)? != seal(key, record.as_bytes()) {
                return None;
            }
            let blobs = manifest.layers.iter().map(|(_, blob)| *blob).collect();
            Some((serde_json::from_str(record).ok()?, blobs))
        };
        Ok(json.and_then(parse))
    }

    pub fn image(&self, digest: &Digest) -> Result<Option<Reference>> {
        let CacheLocation::Registry(reference) = &self.location else {
            return Ok(None);
        };
        let json = self
            .repository(reference)?
            .tagged(entry_name(digest))
            .manifest()?;
        let is_it = |json: &Vec<u8>| {
            Manifest::from_json(json).is_ok_and(|found| found.config.1.digest == *digest)
        };
        Ok(json
            .filter(is_it)
            .map(|json| reference.clone_with_digest(Digest::of(json).to_string())))
    }

    /// Each of the `layers` is a diff ID, and a blob that the cache has.
    pub fn write_entry(
        &self,
        key: &Digest,
        record: &impl Serialize,
        layers: &[(Digest, MediaType, Blob)],
    ) -> Result<()> {
        let json = canonical_json(record)?;
        let annotations = [
            (RECORD.to_owned(), String::from_utf8_lossy(&json).into()),
            (SEAL.to_owned(), seal(key, &json)),
        ];
        let config = ImageConfig {
            diff_ids: layers.iter().map(|(diff_id, ..)| *diff_id).collect(),
            ..ImageConfig::default()
        };
        let blobs = layers.iter().map(|(_, kind, blob)| (kind.clone(), *blob));
        self.write_image(key, &config, blobs.collect(), annotations.into())
    }

    pub fn write_image(
        &self,
        key: &Digest,
        config: &ImageConfig,
        layers: Vec<(MediaType, Blob)>,
        annotations: BTreeMap<String, String>,
    ) -> Result<()> {
        let config = config.to_json()?;
        self.write_blob(&Blob::of(&config), false, None, || Ok(&config[..]))?;
        let manifest = Manifest {
            config: (MediaType::ImageConfig, Blob::of(&config)),
            layers,
            annotations,
        };
        let json = &manifest.to_json()?;
        match &self.location {
            CacheLocation::Registry(reference) => self
                .repository(reference)?
                .tagged(entry_name(key))
                .put_manifest(json),
            CacheLocation::Folder(folder) => {
                write_atomically(&folder.join("keys").join(entry_name(key)), |out| {
                    Ok(out.write_all(json)?)
                })
            }
        }
    }

    /// Whether a blob could be put in the store, where it must unpack to `diff_id`.
    pub fn pull(&self, blob: &Blob, diff_id: &Digest, store: &Store, task: &Task) -> bool {
        if self.is_down.load(Ordering::Relaxed) {
            return false;
        }
        task.transfer(format!("pulling from {}", self.location), Some(blob.size));
        let pulled = self.read_blob(&blob.digest, |reader| {
            store.blobs.put_layer(task.meter(reader), diff_id)
        });
        if let Err(error) = &pulled {
            self.warn("read", error, &task.events);
            // One bad blob says nothing about the others, but a silent server does.
            if error.kind == Kind::Stalled {
                self.is_down.store(true, Ordering::Relaxed);
            }
        }
        pulled.is_ok()
    }

    pub fn has_blob(&self, digest: &Digest) -> Result<bool> {
        match &self.location {
            CacheLocation::Registry(reference) => self.repository(reference)?.has_blob(digest),
            CacheLocation::Folder(folder) => Ok(folder.join(archive::blob_path(digest)).exists()),
        }
    }

    /// Gives up a blob that no entry names any longer. A registry collects those by itself.
    pub fn drop_blob(&self, digest: &Digest) {
        if let CacheLocation::Folder(folder) = &self.location {
            let _ = std::fs::remove_file(folder.join(archive::blob_path(digest)));
        }
    }

    fn read_blob<T>(
        &self,
        digest: &Digest,
        mut read: impl FnMut(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        match &self.location {
            CacheLocation::Registry(reference) => self.repository(reference)?.blob(digest, read),
            CacheLocation::Folder(folder) => read(&mut fs_err::File::open(
                folder.join(archive::blob_path(digest)),
            )?),
        }
    }

    pub fn write_blob<R: Read + Send>(
        &self,
        blob: &Blob,
        replace: bool,
        task: Option<&Task>,
        open: impl Fn() -> Result<R>,
    ) -> Result<()> {
        match &self.location {
            CacheLocation::Registry(reference) => {
                let repository = self.repository(reference)?;
                if !replace && repository.has_blob(&blob.digest)? {
                    Ok(())
                } else {
                    repository.put_blob(blob, task, open)
                }
            }
            CacheLocation::Folder(folder) => {
                write_atomically(&folder.join(archive::blob_path(&blob.digest)), |out| {
                    Ok(io::copy(&mut open()?, out).map(drop)?)
                })
            }
        }
    }
}

fn entry_name(key: &Digest) -> String {
    format!("{FORMAT}-{}", key.hex())
}

/// Ties a record to its key, so that a damaged or misplaced entry is a miss.
fn seal(key: &Digest, record: &[u8]) -> String {
    Digest::of([key.hex().as_bytes(), record].concat()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_with_a_host_is_a_registry() {
        for (text, is_registry) in [
            ("localhost/c", true),
            ("r.example.org/a/c", true),
            ("127.0.0.1:5/c", true),
            ("cache", false),
            ("team/cache", false),
            ("../a.b/c", false),
            ("/a.b/c", false),
        ] {
            assert_eq!(
                matches!(text.parse().unwrap(), CacheLocation::Registry(_)),
                is_registry,
                "{text}"
            );
        }
    }
}
