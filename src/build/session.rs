//! One job's store, engine and caches, and moving images from the first to the second.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use oci_spec::image::MediaType;
use serde::{Deserialize, Serialize};

use super::cache::Caches;
use super::{AptSettings, Made};
use crate::engine::Engine;
use crate::error::{Context, Error, Kind, Result};
use crate::event::{Events, Task};
use crate::oci::compress::decompress;
use crate::oci::image::{ImageConfig, Manifest};
use crate::oci::tar::Node;
use crate::oci::{self, Blob, Digest};
use crate::source::download::Downloader;
use crate::store::{Record, Store};

pub struct Session {
    pub store: Arc<Store>,
    pub events: Events,
    pub jobs: usize,
    pub downloader: Downloader,
    pub(super) apt: AptSettings,
    pub(super) caches: Caches,
    /// Keys whose blob turned out not to be had, and which must be built after all.
    pub(super) distrusted: Mutex<BTreeSet<Digest>>,
    pub(super) build_slots: tokio::sync::Semaphore,
    engine: OnceLock<Result<Engine>>,
}

/// Where the bytes of an image's layers are to be had.
pub trait Layers: Sync {
    /// The layer's size, if that is known without fetching it.
    fn size(&self, diff_id: &Digest) -> Option<u64>;
    /// Brings the layer into the store.
    fn fetch(&self, diff_id: &Digest) -> Result<Blob>;
    /// Gets the engine any bottom layers that it has its own way to, and counts them.
    fn held(&self) -> Result<usize> {
        Ok(0)
    }
}

/// A name that this store gave an image on some engine.
#[derive(Serialize, Deserialize)]
pub struct Tagged {
    pub tag: String,
    pub diff_ids: Vec<Digest>,
}

impl Record for Tagged {
    const KIND: &'static str = "images";
}

impl Session {
    pub fn new(
        store: Arc<Store>,
        events: Events,
        jobs: usize,
        offline: bool,
        apt: AptSettings,
        caches: Caches,
    ) -> Self {
        Self {
            downloader: Downloader::new(store.clone(), offline, Vec::new()),
            build_slots: tokio::sync::Semaphore::new(jobs),
            distrusted: Mutex::default(),
            engine: OnceLock::new(),
            store,
            events,
            jobs,
            apt,
            caches,
        }
    }

    /// Connects on first use: a mistake in a recipe is reported with no engine at all.
    pub fn engine(&self) -> Result<&Engine> {
        self.engine.get_or_init(|| Engine::connect(self.store.clone())).as_ref().map_err(Clone::clone)
    }

    /// The repository of the images that this store loads for its own use.
    pub fn own_repository(&self) -> String {
        format!("localhost/rocstack/store-{}", self.store.id)
    }

    /// Makes sure that the engine has the image, and returns a name for it there.
    pub fn load(&self, config: &ImageConfig, layers: &dyn Layers, task: &Task) -> Result<String> {
        let (engine, digest) = (self.engine()?, config.digest()?);
        let name = format!("{}:{}", self.own_repository(), digest.hex());
        let is_loaded = || {
            Ok::<_, Error>(engine.image(&name)?.is_some_and(|image| image.config.diff_ids == config.diff_ids))
        };
        // The record is written after a load has succeeded. A tag alone may be half unpacked.
        let is_ready =
            || Ok::<_, Error>(self.store.get::<Tagged>(&Digest::of(&name)).is_some() && is_loaded()?);
        if is_ready()? {
            return Ok(name);
        }
        let _only_one = self.store.lock(&Digest::of(&name), || ())?;
        if is_ready()? {
            return Ok(name);
        }
        let held = self.layers_held(config, Some("localhost/rocstack/*"))?.max(layers.held()?);
        let send = |held| {
            self.send(&name, config, layers, held, task)?;
            is_loaded()?
                .then_some(())
                .ok_or_else(|| Error::environment("the engine took the archive, but has no such image"))
        };
        // Engines differ in which layers they let an archive leave out.
        let sent = send(held)
            .or_else(|error| if held > 0 && error.kind == Kind::Environment { send(0) } else { Err(error) });
        sent.context("loading an image into the engine")?;
        self.remember(&name, config)?;
        Ok(name)
    }

    /// How many of the image's bottom layers the engine has, in images whose names match `pattern`.
    pub fn layers_held(&self, config: &ImageConfig, pattern: Option<&str>) -> Result<usize> {
        let engine = self.engine()?;
        let shared = |other: &ImageConfig| {
            config.diff_ids.iter().zip(&other.diff_ids).take_while(|(a, b)| a == b).count()
        };
        Ok(engine
            .images(&engine.tags(pattern)?)?
            .iter()
            .map(|other| shared(&other.config))
            .max()
            .unwrap_or(0))
    }

    fn send(
        &self,
        name: &str,
        config: &ImageConfig,
        layers: &dyn Layers,
        held: usize,
        task: &Task,
    ) -> Result<()> {
        let mut blobs = Vec::new();
        for (index, digest) in config.diff_ids.iter().enumerate() {
            blobs.push(if index < held {
                Blob { digest: *digest, size: layers.size(digest).unwrap_or(0) }
            } else {
                layers.fetch(digest)?
            });
        }
        if held < blobs.len() {
            let total = blobs.iter().skip(held).map(|blob| blob.size).sum();
            task.transfer(
                format_args!("sending {} of {} layers to the engine", blobs.len() - held, blobs.len()),
                Some(total),
            );
        }
        let json = config.to_json()?;
        let manifest = Manifest {
            config: (MediaType::ImageConfig, Blob::of(&json)),
            layers: blobs.into_iter().map(|blob| (MediaType::ImageLayer, blob)).collect(),
            annotations: Default::default(),
        };
        let config_path = oci::archive::blob_path(&manifest.config.1.digest);
        self.engine()?.load(|out| {
            oci::archive::write(out, name, &manifest, &[(&config_path, &json)], held, |blob| {
                Ok(task.meter(self.store.read_blob(blob)?))
            })
        })
    }

    /// Records a tag as this store's, for `gc`.
    pub(super) fn remember(&self, tag: &str, config: &ImageConfig) -> Result<()> {
        if self.store.get::<Tagged>(&Digest::of(tag)).is_some() {
            return Ok(());
        }
        self.store.put(&Digest::of(tag), &Tagged { tag: tag.to_owned(), diff_ids: config.diff_ids.clone() })
    }

    /// Copies the layers of one of the engine's images into the store.
    pub(super) fn save(&self, image: &str, diff_ids: &[Digest], task: &Task) -> Result<()> {
        task.transfer("copying the base image from the engine", None);
        oci::tar::read(task.meter(self.engine()?.save(image)), |_, entry, content| {
            if !matches!(entry.node, Node::File { .. }) {
                return Ok(());
            }
            let mut wanted = true;
            let copy =
                |out: &mut dyn std::io::Write| Ok(std::io::copy(&mut decompress(content)?, out).map(drop)?);
            let stored = self.store.put_blob_if(copy, |blob| {
                wanted = diff_ids.contains(&blob.digest);
                if wanted { Ok(()) } else { Err(Error::environment("not a layer")) }
            });
            if wanted { stored.map(drop) } else { Ok(()) }
        })
        .context(format_args!("saving {image}"))
    }

    /// Offers a layer to the caches that this job writes to.
    pub(super) fn share(&self, name: &str, made: &Made) {
        if made.shareable && self.store.has_blob(&made.record.blob) {
            self.caches.put(&made.key, &made.record, self, &self.events.task(name));
        }
    }
}
