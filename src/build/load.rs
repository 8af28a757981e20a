//! Moves images from the store to engines, without the layers that they have, and back.

use std::io::Write;
use std::path::PathBuf;

use oci_spec::image::MediaType;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::engine::Engine;
use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::oci::image::{ImageConfig, Manifest};
use crate::oci::tar::Node;
use crate::oci::{self, Blob, Digest};
use crate::rt;
use crate::store::{Record, Store};

/// Where the bytes of an image's layers are to be had.
pub trait Layers: Sync {
    /// The layer's size, if that is known without fetching it.
    fn size(&self, diff_id: &Digest) -> Option<u64>;
    /// Brings the layer into the store.
    fn fetch(&self, diff_id: &Digest) -> Result<Blob>;
    /// Gets the session's engine any bottom layers that it has its own way to, and counts them.
    fn held(&self) -> Result<usize>;
}

/// Where an image is to run, if that is not the session's engine.
pub trait Destination {
    fn receive(&self, config: &ImageConfig, layers: &dyn Layers) -> Result<()>;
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

/// An image that has been unpacked for Apptainer, by its config digest.
#[derive(Serialize, Deserialize)]
pub struct Sandbox {
    pub diff_ids: Vec<Digest>,
}

impl Record for Sandbox {
    const KIND: &'static str = "sandboxes";
}

impl Sandbox {
    pub fn folder(store: &Store, image: &Digest) -> PathBuf {
        store.root().join(Self::KIND).join(image.hex())
    }
}

impl Session {
    /// The repository of the images that this store loads for its own use.
    pub fn own_repository(&self) -> String {
        format!("localhost/rocstack/store-{}", self.store.id)
    }

    /// What the image with this config digest is called on every engine that it is loaded on.
    pub fn own_name(&self, image: &Digest) -> String {
        format!("{}:{}", self.own_repository(), image.hex())
    }

    /// Makes sure that the session's engine has the image, and returns its name there.
    pub fn load(&self, config: &ImageConfig, layers: &dyn Layers, task: &Task) -> Result<String> {
        let (engine, name) = (self.engine()?, self.own_name(&config.digest()?));
        let held = || {
            let known = self.layers_loaded(engine, config)?;
            let rest = config.diff_ids.iter().skip(known).map(|diff_id| layers.size(diff_id));
            // Looking through an engine's images takes as long as sending this much.
            if rest.sum::<Option<u64>>().is_some_and(|bytes| bytes < 4 << 20) {
                return Ok(known);
            }
            Ok(layers_held(engine, config, Some("localhost/rocstack/*"))?.max(layers.held()?))
        };
        self.load_once(engine, &Digest::of(&name), config, layers, held, task).map(|()| name)
    }

    /// How many of the image's bottom layers are in the likest one that this store has loaded, if that is still there.
    fn layers_loaded(&self, engine: &Engine, config: &ImageConfig) -> Result<usize> {
        let likest =
            self.store.all::<Tagged>().max_by_key(|tagged| shared(&config.diff_ids, &tagged.diff_ids));
        let image = likest.map(|tagged| engine.image(&tagged.tag)).transpose()?.flatten();
        Ok(image.map_or(0, |image| shared(&config.diff_ids, &image.config.diff_ids)))
    }

    /// Tags an image that this store has loaded before, if the engine still has it. That takes one call.
    pub(super) fn tag_if_loaded(&self, image: &Digest, tag: &str) -> bool {
        let name = self.own_name(image);
        self.store.get::<Tagged>(&Digest::of(&name)).is_some()
            && self.engine().and_then(|engine| engine.tag(&name, tag)).is_ok()
    }

    /// The same as [`Self::load`] for another engine.
    pub fn load_on(
        &self,
        engine: &Engine,
        config: &ImageConfig,
        layers: &dyn Layers,
        task: &Task,
    ) -> Result<()> {
        let key = Digest::of(format!("{} {}", self.own_name(&config.digest()?), engine.info()?.id));
        self.load_once(engine, &key, config, layers, || layers_held(engine, config, None), task)
    }

    fn load_once(
        &self,
        engine: &Engine,
        key: &Digest,
        config: &ImageConfig,
        layers: &dyn Layers,
        held: impl FnOnce() -> Result<usize>,
        task: &Task,
    ) -> Result<()> {
        let name = self.own_name(&config.digest()?);
        let is_loaded = || {
            Ok::<_, Error>(engine.image(&name)?.is_some_and(|image| image.config.diff_ids == config.diff_ids))
        };
        // The record is written after a load has succeeded. A tag alone may be half unpacked.
        let is_ready = || Ok::<_, Error>(self.store.get::<Tagged>(key).is_some() && is_loaded()?);
        if is_ready()? {
            return Ok(());
        }
        let _only_one = self.store.lock(key, || ())?;
        if is_ready()? {
            return Ok(());
        }
        let held = held()?;
        let send = |held| {
            rt::retry(|| Ok(engine.load(archive(self, &name, config, layers, held, task)?)?))?;
            is_loaded()?
                .then_some(())
                .ok_or_else(|| Error::environment("the engine took the archive, but has no such image"))
        };
        // Engines differ in which layers they let an archive leave out.
        let sent = send(held).or_else(|error| {
            if held > 0 && matches!(error.kind, Kind::Environment | Kind::Transient) {
                send(0)
            } else {
                Err(error)
            }
        });
        sent.context("loading an image into the engine")?;
        self.store.put(key, &Tagged { tag: name, diff_ids: config.diff_ids.clone() })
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
        oci::tar::read(task.meter(self.engine()?.save(image)), |_, entry, content| match entry.node {
            Node::File { .. } => self.store.put_if_layer(content, diff_ids).map(drop),
            _ => Ok(()),
        })
        .context(format_args!("saving {image}"))
    }
}

/// How many of the image's bottom layers the engine has, in images whose names match `pattern`.
pub fn layers_held(engine: &Engine, config: &ImageConfig, pattern: Option<&str>) -> Result<usize> {
    let images = engine.images(&engine.tags(pattern)?)?;
    Ok(images.iter().map(|other| shared(&config.diff_ids, &other.config.diff_ids)).max().unwrap_or(0))
}

fn shared(a: &[Digest], b: &[Digest]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Fetches the image's layers but for the first `held`, and returns what writes them as an archive.
pub fn archive(
    session: &Session,
    name: &str,
    config: &ImageConfig,
    layers: &dyn Layers,
    held: usize,
    task: &Task,
) -> Result<impl FnOnce(&mut dyn Write) -> Result<()> + Send> {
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
        task.transfer(format_args!("sending {} of {} layers", blobs.len() - held, blobs.len()), Some(total));
    }
    let json = config.to_json()?;
    let manifest = Manifest {
        config: (MediaType::ImageConfig, Blob::of(&json)),
        layers: blobs.into_iter().map(|blob| (MediaType::ImageLayer, blob)).collect(),
        annotations: Default::default(),
    };
    let config_path = oci::archive::blob_path(&manifest.config.1.digest);
    Ok(move |out: &mut dyn Write| {
        oci::archive::write(out, name, &manifest, &[(&config_path, &json)], held, |blob| {
            Ok(task.meter(session.store.read_blob(blob)?))
        })
    })
}
