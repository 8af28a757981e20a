//! Shared caches. Each is a folder or a registry repository that holds layers by key.
//!
//! An entry is an OCI manifest with the layer's record as an annotation and its bytes as the one layer.
//! No trouble with a cache fails a build: it is a warning, and the layer is built.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use oci_spec::image::MediaType;

use super::BuiltLayer;
use crate::error::{Error, Kind, Result};
use crate::event::{Events, Task};
use crate::format::records::LayerRecord;
use crate::oci::compress::Compression;
use crate::oci::image::{ImageConfig, Manifest};
use crate::oci::registry::{self, Purpose, Reference, RegistryAccess, Repository};
use crate::oci::{Blob, Digest, archive, canonical_json};
use crate::session::Session;
use crate::store::{Store, packed, write_atomically};

/// Starts every entry's name, so that formats can live side by side.
const FORMAT: &str = "v1";
const RECORD: &str = "dev.rocstack.layer";
const SEAL: &str = "dev.rocstack.layer.seal";
const CONFIG: &[u8] = b"{}";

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

pub struct SharedCaches {
    read: Vec<Cache>,
    write: Vec<Cache>,
    /// How many threads compress a layer.
    threads: usize,
}

impl SharedCaches {
    pub fn new(read: &[CacheLocation], write: &[CacheLocation], session: &Session) -> Self {
        let open = |locations: &[CacheLocation], purpose| {
            let reachable = locations.iter().filter(|location| {
                !session.is_offline || matches!(location, CacheLocation::Folder(_))
            });
            let cache = |location: &CacheLocation| Cache {
                location: location.clone(),
                access: session.registries.clone(),
                purpose,
                repository: OnceLock::new(),
                is_down: false.into(),
            };
            reachable.map(cache).collect()
        };
        Self {
            read: open(read, Purpose::Pull),
            write: open(write, Purpose::Push),
            threads: session.cores.total,
        }
    }

    pub(super) fn is_written(&self) -> bool {
        !self.write.is_empty()
    }

    pub(super) fn get(&self, key: &Digest, events: &Events) -> Option<LayerRecord> {
        let entry = self.read.iter().find_map(|cache| cache.lookup(key, events));
        entry.map(|(record, _)| record)
    }

    /// Whether a cache could put the layer's bytes in the store.
    pub(super) fn fetch(&self, key: &Digest, layer: &Blob, store: &Store, task: &Task) -> bool {
        self.read.iter().any(|cache| {
            let Some((_, packed)) = cache.lookup(key, &task.events) else {
                return false;
            };
            let text = format!("pulling from {}", cache.location);
            task.transfer(text, Some(packed.size));
            let pulled = cache.read_blob(&packed.digest, |reader| {
                store.blobs.put_layer(task.meter(reader), &layer.digest)
            });
            if let Err(error) = &pulled {
                cache.warn("read", error, &task.events);
                // One bad blob says nothing about the others, but a silent server does.
                if error.kind == Kind::Stalled {
                    cache.is_down.store(true, Ordering::Relaxed);
                }
            }
            pulled.is_ok()
        })
    }

    pub(super) fn put(&self, layer: &BuiltLayer, replace: bool, store: &Store, task: &Task) {
        let (key, blob) = (&layer.key, &layer.record.blob);
        for cache in &self.write {
            cache.attempt("write to", &task.events, || {
                if !replace && cache.entry(key)?.is_some() {
                    return Ok(());
                }
                let packed =
                    packed::compressed(store, blob, Compression::Zstd, self.threads, task)?;
                task.transfer(format!("storing in {}", cache.location), Some(packed.size));
                cache.write_blob(&packed, replace, Some(task), || store.blobs.read(&packed))?;
                cache.write_blob(&Blob::of(CONFIG), false, None, || Ok(CONFIG))?;
                cache.write_entry(key, &manifest(layer, packed)?.to_json()?)
            });
        }
    }
}

/// A registry also gets each whole image, made of its entries' blobs, so that an engine can pull it.
impl SharedCaches {
    pub(super) fn image(&self, digest: &Digest, events: &Events) -> Option<Reference> {
        self.read
            .iter()
            .find_map(|cache| cache.attempt("read", events, || cache.image(digest))?)
    }

    pub(super) fn put_image(&self, image: &ImageConfig, layers: &[&BuiltLayer], events: &Events) {
        for cache in self
            .write
            .iter()
            .filter(|cache| matches!(cache.location, CacheLocation::Registry(_)))
        {
            cache.attempt("write to", events, || {
                let json = image.to_json()?;
                let config = Blob::of(&json);
                if cache.image(&config.digest)?.is_some() {
                    return Ok(());
                }
                let mut manifest = Manifest {
                    config: (MediaType::ImageConfig, config),
                    layers: Vec::new(),
                    annotations: Default::default(),
                };
                for layer in layers {
                    match cache.entry(&layer.key)? {
                        Some((record, packed)) if record.blob == layer.record.blob => {
                            manifest.layers.push((MediaType::ImageLayerZstd, packed));
                        }
                        _ => return Ok(()),
                    }
                }
                cache.write_blob(&config, false, None, || Ok(&json[..]))?;
                cache.write_entry(&config.digest, &manifest.to_json()?)
            });
        }
    }
}

/// The entry for a layer whose compressed bytes are `packed`.
fn manifest(layer: &BuiltLayer, packed: Blob) -> Result<Manifest> {
    let mut record = layer.record.clone();
    record.is_metadata_only = false;
    let json = canonical_json(&record)?;
    let annotations = [
        (RECORD.to_owned(), String::from_utf8_lossy(&json).into()),
        (SEAL.to_owned(), seal(&layer.key, &json).to_string()),
    ];
    Ok(Manifest {
        config: (MediaType::ImageConfig, Blob::of(CONFIG)),
        layers: vec![(MediaType::ImageLayerZstd, packed)],
        annotations: annotations.into(),
    })
}

/// Ties a record to its key, so that a damaged or misplaced entry is a miss.
fn seal(key: &Digest, record: &[u8]) -> Digest {
    Digest::of([key.hex().as_bytes(), record].concat())
}

struct Cache {
    location: CacheLocation,
    access: RegistryAccess,
    purpose: Purpose,
    repository: OnceLock<Result<Repository>>,
    is_down: AtomicBool,
}

impl Cache {
    /// After one failure the cache is left alone, or every layer would wait for it in turn.
    fn attempt<T>(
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

    fn warn(&self, verb: &str, error: &Error, events: &Events) {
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

    /// A layer's record, and its compressed blob.
    fn lookup(&self, key: &Digest, events: &Events) -> Option<(LayerRecord, Blob)> {
        let entry = self.attempt("read", events, || self.entry(key))?;
        tracing::debug!(cache = %self.location, found = entry.is_some(), "looked for {key}");
        entry
    }

    fn entry(&self, key: &Digest) -> Result<Option<(LayerRecord, Blob)>> {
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
            if *manifest.annotations.get(SEAL)? != seal(key, record.as_bytes()).to_string() {
                return None;
            }
            let (_, packed) = manifest.layers.first()?;
            Some((serde_json::from_str(record).ok()?, *packed))
        };
        Ok(json.and_then(parse))
    }

    fn image(&self, digest: &Digest) -> Result<Option<Reference>> {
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

    fn write_entry(&self, key: &Digest, json: &[u8]) -> Result<()> {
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

    fn write_blob<R: Read + Send>(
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
