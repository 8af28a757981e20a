//! Moves images from the store to engines, without the layers that they have, and back.

use std::io::Write;
use std::path::PathBuf;

use oci_spec::image::MediaType;

use super::{Image, LayerSource};
use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::format::Record;
use crate::format::records::{Sandbox, TaggedImage};
use crate::oci::image::{ImageConfig, Manifest};
use crate::oci::tar::{self, Node};
use crate::oci::{Blob, Digest, archive};
use crate::rt;
use crate::runtime::docker::{Engine, EngineImage};
use crate::store::Store;

/// Sending this much takes as long as looking through an engine's images.
const QUICK_TO_SEND: u64 = 4 << 20;

const FETCHES_AT_ONCE: usize = 4;

/// The repository of the images that a store loads for its own use.
pub fn own_repository(store: &Store) -> String {
    format!("localhost/rocstack/store-{}", store.id)
}

/// What the image with this config digest is called on every engine that a store loads it on.
pub fn own_name(store: &Store, image: &Digest) -> String {
    format!("{}:{}", own_repository(store), image.hex())
}

/// The name of a recipe's newest image, from the tag of any of its images.
pub fn latest_tag(tag: &str) -> String {
    format!(
        "{}:latest",
        tag.rsplit_once(':')
            .map_or(tag, |(repository, _)| repository)
    )
}

/// Loads images from one store into one engine.
pub struct Loader<'a> {
    pub store: &'a Store,
    pub engine: &'a Engine,
    pub task: &'a Task,
}

impl Loader<'_> {
    /// For the usual engine, on which layers are built. Returns the image's name there.
    pub fn load(&self, config: &ImageConfig, layers: &dyn LayerSource) -> Result<String> {
        let name = own_name(self.store, &config.digest()?);
        let count_held = || {
            let known = self.layers_in_closest_image(config)?;
            let rest: Option<u64> = config
                .diff_ids
                .iter()
                .skip(known)
                .map(|diff_id| layers.size(diff_id))
                .sum();
            if rest.is_some_and(|bytes| bytes < QUICK_TO_SEND) {
                return Ok(known);
            }
            let in_any_store = layers_held(self.engine, config, Some("localhost/rocstack/*"))?;
            Ok(in_any_store.max(layers.on_usual_engine()?))
        };
        self.load_once(&Digest::of(&name), config, layers, count_held)?;
        Ok(name)
    }

    /// For the engine of one of `--hosts`.
    pub fn load_on_host(&self, config: &ImageConfig, layers: &dyn LayerSource) -> Result<()> {
        let name = own_name(self.store, &config.digest()?);
        let key = Digest::of(format!("{name} {}", self.engine.info()?.id));
        self.load_once(&key, config, layers, || {
            layers_held(self.engine, config, None)
        })
    }

    /// Loads an image whose checks have passed into the usual engine, and gives it its tag.
    pub fn load_and_tag(&self, image: &Image, layers: &dyn LayerSource) -> Result<()> {
        self.task.detail("tagging");
        let name = own_name(self.store, &image.digest);
        let mut tags = vec![image.tag.clone()];
        if image.is_newest_of_recipe {
            tags.push(latest_tag(&image.tag));
        }
        // If nothing has changed, one call is all that it takes, and that has been made already.
        let own_key = Digest::of(&name);
        let loaded = match self.engine.seen_early(&latest_tag(&image.tag)) {
            Some(seen) if seen.is_tagged(&name) && seen.matches(&image.config) => {
                self.is_on_record(&own_key).then_some(seen)
            }
            _ => self.ready(&own_key, &image.config)?,
        };
        match loaded {
            Some(loaded) => tags.retain(|tag| !loaded.is_tagged(tag)),
            None => {
                let loaded = self.load(&image.config, layers);
                loaded.inspect_err(|_| self.task.failed())?;
            }
        }
        rt::parallel(&tags, tags.len(), |tag| self.engine.tag(&name, tag))?;
        let key = Digest::of(&image.tag);
        if !self.is_on_record(&key) {
            self.store.records.put(
                &key,
                &TaggedImage {
                    tag: image.tag.clone(),
                    diff_ids: image.config.diff_ids.clone(),
                },
            )?;
        }
        self.task.done(&image.tag);
        Ok(())
    }

    /// How many bottom layers it shares with the closest image that this store has loaded, if that is still there.
    fn layers_in_closest_image(&self, config: &ImageConfig) -> Result<usize> {
        let loaded = self.store.records.all::<TaggedImage>();
        let Some(closest) = loaded.max_by_key(|other| shared(&config.diff_ids, &other.diff_ids))
        else {
            return Ok(0);
        };
        let image = self.engine.image(&closest.tag)?;
        Ok(image.map_or(0, |image| shared(&config.diff_ids, &image.config.diff_ids)))
    }

    fn load_once(
        &self,
        key: &Digest,
        config: &ImageConfig,
        layers: &dyn LayerSource,
        count_held: impl FnOnce() -> Result<usize>,
    ) -> Result<()> {
        if self.ready(key, config)?.is_some() {
            return Ok(());
        }
        let _only_one = self.store.lock(key, || ())?;
        if self.ready(key, config)?.is_some() {
            return Ok(());
        }
        self.task.detail("asking which layers the engine has");
        let held = count_held()?;
        let sent = match self.send(config, layers, held) {
            // Engines differ in which layers they let an archive leave out.
            Err(error) if held > 0 && matches!(error.kind, Kind::Environment | Kind::Transient) => {
                self.send(config, layers, 0)
            }
            sent => sent,
        };
        sent.context("loading an image into the engine")?;
        let tag = own_name(self.store, &config.digest()?);
        self.store.records.put(
            key,
            &TaggedImage {
                tag,
                diff_ids: config.diff_ids.clone(),
            },
        )
    }

    /// The record is written after a load has succeeded. An image with only a tag may be half unpacked.
    fn is_on_record(&self, key: &Digest) -> bool {
        self.store.records.get::<TaggedImage>(key).is_some()
    }

    fn ready(&self, key: &Digest, config: &ImageConfig) -> Result<Option<EngineImage>> {
        if !self.is_on_record(key) {
            return Ok(None);
        }
        self.on_engine(config)
    }

    fn on_engine(&self, config: &ImageConfig) -> Result<Option<EngineImage>> {
        let image = self
            .engine
            .image(&own_name(self.store, &config.digest()?))?;
        Ok(image.filter(|image| image.matches(config)))
    }

    fn send(&self, config: &ImageConfig, layers: &dyn LayerSource, held: usize) -> Result<()> {
        rt::retry(|| {
            Ok(self
                .engine
                .load(archive_of(self.store, config, layers, held, self.task)?)?)
        })?;
        if self.on_engine(config)?.is_none() {
            return Err(Error::environment(
                "the engine took the archive, but has no such image",
            ));
        }
        Ok(())
    }

    /// Copies the layers of one of the engine's images into the store.
    pub fn save(&self, image: &EngineImage) -> Result<()> {
        self.task
            .transfer("copying the base image from the engine", None);
        let saved = tar::read(
            self.task.meter(self.engine.save(&image.id)),
            |_, entry, content| match entry.node {
                Node::File { .. } => self
                    .store
                    .blobs
                    .put_if_layer(content, &image.config.diff_ids),
                _ => Ok(()),
            },
        );
        saved.context(format_args!("saving {}", image.id))
    }
}

/// How many of the image's bottom layers the engine has, in images whose names match `pattern`.
pub fn layers_held(engine: &Engine, config: &ImageConfig, pattern: Option<&str>) -> Result<usize> {
    let images = engine.images(&engine.tags(pattern)?)?;
    Ok(images
        .iter()
        .map(|other| shared(&config.diff_ids, &other.config.diff_ids))
        .max()
        .unwrap_or(0))
}

fn shared(a: &[Digest], b: &[Digest]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Fetches the image's layers but for the first `held`, and returns a function that writes them as an archive.
pub fn archive_of(
    store: &Store,
    config: &ImageConfig,
    layers: &dyn LayerSource,
    held: usize,
    task: &Task,
) -> Result<impl FnOnce(&mut dyn Write) -> Result<()> + Send> {
    let (on_engine, lacking) = config.diff_ids.split_at(held.min(config.diff_ids.len()));
    let held_blob = |diff_id: &Digest| Blob {
        digest: *diff_id,
        size: layers.size(diff_id).unwrap_or(0),
    };
    let mut blobs: Vec<Blob> = on_engine.iter().map(held_blob).collect();
    blobs.extend(rt::parallel(lacking, FETCHES_AT_ONCE, |diff_id| {
        layers.fetch(diff_id)
    })?);
    if held < blobs.len() {
        let total = blobs.iter().skip(held).map(|blob| blob.size).sum();
        task.transfer(
            format_args!("sending {} of {} layers", blobs.len() - held, blobs.len()),
            Some(total),
        );
    }
    let name = own_name(store, &config.digest()?);
    let json = config.to_json()?;
    let manifest = Manifest {
        config: (MediaType::ImageConfig, Blob::of(&json)),
        layers: blobs
            .into_iter()
            .map(|blob| (MediaType::ImageLayer, blob))
            .collect(),
        annotations: Default::default(),
    };
    let config_path = archive::blob_path(&manifest.config.1.digest);
    Ok(move |out: &mut dyn Write| {
        archive::write(
            out,
            &name,
            &manifest,
            &[(&config_path, &json)],
            held,
            |blob| Ok(task.meter(store.blobs.read(blob)?)),
        )?;
        task.detail("waiting for the engine to unpack them");
        Ok(())
    })
}

/// Where the store keeps an image that has been unpacked for Apptainer.
pub fn sandbox_folder(store: &Store, image: &Digest) -> PathBuf {
    store.root().join(Sandbox::KIND).join(image.hex())
}
