//! Loads images from the store into the engine, without the layers that it already has.

use std::io::Write;

use bollard::query_parameters::ImportImageOptions;
use futures_util::TryStreamExt;

use super::images::OF_ANY_STORE;
use super::{Engine, call, refusal};
use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::format::records::TaggedImage;
use crate::image::archive::{archive_of, own_name};
use crate::image::{Image, LayerSource};
use crate::oci::Digest;
use crate::oci::image::ImageConfig;
use crate::rt::{self, stream};
use crate::runtime::{HeldImage, Images, Runtime};

/// Sending this much takes as long as looking through an engine's images.
const QUICK_TO_SEND: u64 = 4 << 20;

/// The name of a recipe's newest image, from its repository or the tag of any of its images.
pub fn latest_tag(tag: &str) -> String {
    let (repository, _) = tag.rsplit_once(':').unwrap_or((tag, ""));
    format!("{repository}:latest")
}

/// How many bottom layers two images share.
pub fn common_layers(config: &ImageConfig, other: &[Digest]) -> usize {
    let pairs = config.diff_ids.iter().zip(other);
    pairs.take_while(|(a, b)| a == b).count()
}

/// Whether an image has these layers, variables and labels. A name proves nothing, for anyone can move it.
fn has_config(image: &HeldImage, config: &ImageConfig) -> bool {
    let own = &image.config;
    own.diff_ids == config.diff_ids && own.env == config.env && own.labels == config.labels
}

impl Engine {
    pub(super) fn load_and_tag(
        &self,
        image: &Image,
        layers: &dyn LayerSource,
        task: &Task,
    ) -> Result<()> {
        task.detail("tagging");
        let name = own_name(&self.store, &image.digest);
        let mut tags = vec![image.tag.clone()];
        if image.is_newest_of_recipe {
            tags.push(latest_tag(&image.tag));
        }
        // If nothing has changed, the early look is the only call that is needed.
        let loaded = match self.seen_early(&latest_tag(&image.tag)) {
            _ if !self.has_record(&self.record_key(&name)?) => None,
            Some(seen) if seen.tags.contains(&name) && has_config(&seen, &image.config) => {
                Some(seen)
            }
            _ => self.find_loaded(&image.config)?,
        };
        if let Some(loaded) = loaded {
            tags.retain(|tag| !loaded.tags.contains(tag));
        } else {
            self.load_once(&image.config, layers, task)
                .inspect_err(|_| task.failed())?;
        }
        rt::parallel(&tags, tags.len(), |tag| self.add_tag(&name, tag))?;
        let key = self.record_key(&image.tag)?;
        if !self.has_record(&key) {
            self.record(&key, image.tag.clone(), &image.config)?;
        }
        task.done(&image.tag);
        Ok(())
    }

    pub(super) fn load_once(
        &self,
        config: &ImageConfig,
        layers: &dyn LayerSource,
        task: &Task,
    ) -> Result<()> {
        let name = own_name(&self.store, &config.digest()?);
        let key = self.record_key(&name)?;
        if self.has_record(&key) && self.find_loaded(config)?.is_some() {
            return Ok(());
        }
        let _only_one = self.store.lock(&key, || ())?;
        if self.has_record(&key) && self.find_loaded(config)?.is_some() {
            return Ok(());
        }
        task.detail("asking which layers the engine has");
        let held = self.layers_to_leave_out(config, layers)?;
        if held == 0 && self.pull_from_cache(config, layers, task).is_some() {
            return self.record(&key, name, config);
        }
        let sent = match self.send(config, layers, held, task) {
            // Engines differ in which layers they let an archive leave out.
            Err(error) if held > 0 && matches!(error.kind, Kind::Environment | Kind::Transient) => {
                self.send(config, layers, 0, task)
            }
            sent => sent,
        };
        sent.context("loading an image into the engine")?;
        self.record(&key, name, config)
    }

    /// Has the engine pull the image, which spares its layers the way through the store. `None` after any failure, for
    /// the layers can still be sent. The engine must have none of them: the containerd store skips the blobs of the
    /// layers that it has, and then cannot save or push the image.
    fn pull_from_cache(
        &self,
        config: &ImageConfig,
        layers: &dyn LayerSource,
        task: &Task,
    ) -> Option<()> {
        let digest = config.digest().ok()?;
        let reference = layers
            .in_cache(&digest)
            .filter(|_| self.endpoint.is_local())?;
        // A cache's layers are in zstd.
        let version = call(self.docker.version()).ok()?.version?;
        if version.split('.').next()?.parse::<u32>().ok()? < 23
            || self.layers_held(config).ok()? > 0
        {
            return None;
        }
        let pulled = self.pull(&reference, task);
        pulled
            .inspect_err(|error| tracing::debug!("{error}"))
            .ok()?;
        let tagged = self.add_tag(&reference.whole(), &own_name(&self.store, &digest));
        let _ = self.remove_image(&reference.whole());
        tagged.ok()?;
        self.find_loaded(config).ok()?.map(drop)
    }

    /// The key of the store's record that this engine has `tag`. The engine that builds is not asked for its ID,
    /// which would cost every command a call.
    fn record_key(&self, tag: &str) -> Result<Digest> {
        if self.endpoint.is_named_host {
            return Ok(Digest::of(format!("{tag} {}", self.info()?.id)));
        }
        Ok(Digest::of(tag))
    }

    /// A record is written after a load has succeeded. An image with a tag but no record may be half unpacked.
    fn has_record(&self, key: &Digest) -> bool {
        self.store.records.get::<TaggedImage>(key).is_some()
    }

    fn record(&self, key: &Digest, tag: String, config: &ImageConfig) -> Result<()> {
        let diff_ids = config.diff_ids.clone();
        self.store.records.put(key, &TaggedImage { tag, diff_ids })
    }

    fn find_loaded(&self, config: &ImageConfig) -> Result<Option<HeldImage>> {
        let image = self.find(&own_name(&self.store, &config.digest()?))?;
        Ok(image.filter(|image| has_config(image, config)))
    }

    /// How many bottom layers the engine is known to have. The search stops early if the rest is quick to send.
    fn layers_to_leave_out(&self, config: &ImageConfig, layers: &dyn LayerSource) -> Result<usize> {
        if self.endpoint.is_named_host {
            return self.layers_held(config);
        }
        let known = self.layers_in_closest_image(config)?;
        let rest = config.diff_ids.iter().skip(known);
        let bytes: Option<u64> = rest.map(|diff_id| layers.size(diff_id)).sum();
        if bytes.is_some_and(|bytes| bytes < QUICK_TO_SEND) {
            return Ok(known);
        }
        let in_any_store = self.layers_held_in(Some(OF_ANY_STORE), config)?;
        Ok(in_any_store.max(layers.held_by_local_runtime()?))
    }

    /// How many bottom layers an image shares with the closest one that this store has loaded, if that is still there.
    fn layers_in_closest_image(&self, config: &ImageConfig) -> Result<usize> {
        let loaded = self.store.records.all::<TaggedImage>();
        let Some(closest) = loaded.max_by_key(|other| common_layers(config, &other.diff_ids))
        else {
            return Ok(0);
        };
        let image = self.find(&closest.tag)?;
        Ok(image.map_or(0, |image| common_layers(config, &image.config.diff_ids)))
    }

    fn send(
        &self,
        config: &ImageConfig,
        layers: &dyn LayerSource,
        held: usize,
        task: &Task,
    ) -> Result<()> {
        let digest = config.digest()?;
        tracing::debug!("loading the image {digest}, less {held} layers");
        let load = || {
            self.import(archive_of(&self.store, config, layers, held, task)?)?;
            let absent =
                || Error::environment("the engine took the archive, but has no such image");
            self.find_loaded(config)?.map(drop).ok_or_else(absent)
        };
        // The containerd store names an image that it cannot use, and the next load would leave that one nameless.
        let forget = |_: &Error| drop(self.remove_image(&own_name(&self.store, &digest)));
        rt::retry(|| Ok(load().inspect_err(forget)?))
    }

    fn import(&self, archive: impl FnOnce(&mut dyn Write) -> Result<()> + Send) -> Result<()> {
        let options = ImportImageOptions {
            quiet: true,
            ..Default::default()
        };
        let replies: Vec<_> = stream::send(archive, |body| {
            let replies = self.docker.import_image_stream(options, body, None);
            call(replies.try_collect())
        })?;
        // The containerd store reports a failed unpack as ordinary output.
        let mut lines = replies.into_iter().filter_map(|reply| reply.stream);
        match lines.find(|line| line.starts_with("Error")) {
            Some(line) => Err(refusal(&line)),
            None => Ok(()),
        }
    }
}
