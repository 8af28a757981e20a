//! The image: its layers trimmed and stacked, loaded, checked, and only then tagged.

use std::time::{Duration, Instant};

use globset::GlobSet;
use serde::{Deserialize, Serialize};

use super::base::FileSystem;
use super::stack::Stack;
use super::{Builder, Destination, Layers, Made, Session};
use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::Digest;
use crate::oci::image::ImageConfig;
use crate::oci::spool::Spool;
use crate::plan::{StepId, key};
use crate::rt;
use crate::store::Record;

/// An image, and the tag that it gets once its checks have passed.
#[derive(Clone)]
pub struct Image {
    pub tag: String,
    pub digest: Digest,
    pub config: ImageConfig,
    pub stack: Stack,
}

/// The image that a recipe of some name gave last.
#[derive(PartialEq, Serialize, Deserialize)]
struct Latest {
    digest: Digest,
    tag: String,
}

impl Record for Latest {
    const KIND: &'static str = "latest";
}

impl Builder<'_> {
    /// Makes all that the image needs, and leaves the engine alone.
    pub fn assemble(&self) -> Result<(Image, FileSystem<'_>)> {
        self.warn_of_unneeded_layers();
        self.make(&self.plan.image)?;
        self.pins.finish(self.plan.order(&self.plan.image).len() == self.plan.steps.len())?;
        self.refuse_occupied_prefixes()?;
        let shipped = rt::parallel(&self.plan.image, self.session.jobs, |id| self.trimmed(*id))?;
        let base = &self.base()?.config;
        let mut env = self.plan.env(&base.env, &self.plan.image);
        env.extend(self.recipe.image.env.clone());
        let stack = self.stack(&shipped, &env)?;
        let names = self.plan.image.iter().map(|id| self.plan.steps[*id].name.as_str());
        let file_system = self.file_system(names.zip(shipped).collect())?;
        let mut config =
            ImageConfig { diff_ids: file_system.diff_ids.clone(), env, labels: base.labels.clone() };
        config.labels.extend(self.recipe.image.labels.clone());
        Ok((Image::new(config, stack)?, file_system))
    }

    /// The image, checked, and put on the session's engine or else `elsewhere`.
    pub fn image(&self, elsewhere: Option<&dyn Destination>) -> Result<Image> {
        let (session, key, started) = (self.session, Digest::of(self.recipe.name.as_str()), Instant::now());
        let latest = session.store.get::<Latest>(&key);
        let likely = latest.as_ref().filter(|_| elsewhere.is_none());
        // When nothing has changed, the one engine call takes as long as finding that out.
        let (checked, is_there) = rt::join(
            || self.checked_image(),
            || likely.is_some_and(|likely| session.tag_if_loaded(&likely.digest, &likely.tag)),
        );
        let (image, layers) = checked?;
        let now = Latest { digest: image.digest, tag: image.tag.clone() };
        // After a long build, the engine may have lost the image since.
        let is_there = is_there && started.elapsed() < Duration::from_secs(1);
        if latest.as_ref() != Some(&now) {
            session.store.put(&key, &now)?;
        } else if is_there {
            return session.named(&image, &session.events.task("image")).map(|()| image);
        }
        session.deliver(&image, &layers, elsewhere).map(|()| image)
    }

    /// The image, which the engine is given only if a check has yet to pass.
    pub fn checked_image(&self) -> Result<(Image, FileSystem<'_>)> {
        // A missing engine should show before the first download.
        self.session.engine()?;
        let (image, layers) = self.assemble()?;
        self.refuse_linked_prefixes(&image)?;
        self.check(&image, &layers).map(|()| (image, layers))
    }

    /// A build has seen that its prefix is empty in the layers beneath it, but an image may have others.
    fn refuse_occupied_prefixes(&self) -> Result<()> {
        let steps = || self.plan.image.iter().map(|id| (*id, &self.plan.steps[*id]));
        for (step, prefix) in steps().filter_map(|(_, step)| Some((step, step.layer.prefix.as_ref()?))) {
            for (id, other) in
                steps().filter(|(id, other)| other.layer.prefix.is_none() && !step.beneath.contains(id))
            {
                if self
                    .made(id)?
                    .record
                    .inventory
                    .occupied
                    .iter()
                    .any(|place| std::path::Path::new(place).starts_with(prefix.to_string()))
                {
                    let message = format!(
                        "the prefix {prefix} of {} is not empty in {}, which lies beneath it in the image",
                        step.name, other.name
                    );
                    return Err(Error::build(message).at(&step.layer.site));
                }
            }
        }
        Ok(())
    }

    /// A layer as it ships, less what `image.exclude` matches.
    fn trimmed(&self, id: StepId) -> Result<Made> {
        let (step, whole, exclude) = (&self.plan.steps[id], self.made(id)?, &self.recipe.image.exclude);
        if step.layer.prefix.is_none() || exclude.is_empty() {
            return Ok(whole.clone());
        }
        let patterns: std::collections::BTreeSet<&str> = exclude.iter().map(globset::Glob::glob).collect();
        let trim = || {
            let (store, globs) = (&self.session.store, GlobSet::new(exclude).map_err(Error::input)?);
            let mut spool = Spool::new(store.scratch_file()?);
            store.read_tar(&self.session.materialize(whole, &step.name)?, |path, entry, content| {
                spool.add(path, entry, content)
            })?;
            let root = std::path::Path::new("/");
            spool.retain(|path| {
                !path.ancestors().chain([path.clone()]).any(|path| globs.is_match(root.join(path.as_path())))
            });
            store.put_blob(|out| spool.seal()?.write(out)).map(Some)
        };
        let task = self.session.events.task(&step.name);
        let made =
            self.session.obtain(&key::derived("exclude", &(whole.diff_id(), patterns))?, &task, trim)?;
        let made = Made {
            shareable: whole.shareable,
            ..made.ok_or_else(|| Error::build("a layer was not trimmed"))?
        };
        self.session.share(&step.name, &made);
        Ok(made)
    }
}

impl Image {
    pub fn new(config: ImageConfig, stack: Stack) -> Result<Self> {
        let digest = config.digest()?;
        let words: Vec<String> = stack
            .name
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect();
        let name = if words.is_empty() { "image".to_owned() } else { words.join("-") };
        Ok(Self { tag: format!("rocstack/{name}:{}", digest.short()), digest, config, stack })
    }
}

impl Session {
    /// Puts an image whose checks have passed on the session's engine, or else `elsewhere`.
    pub fn deliver(
        &self,
        image: &Image,
        layers: &dyn Layers,
        elsewhere: Option<&dyn Destination>,
    ) -> Result<()> {
        if let Some(destination) = elsewhere {
            return destination.receive(&image.config, layers);
        }
        let task = self.events.task("image");
        if !self.tag_if_loaded(&image.digest, &image.tag) {
            let loaded = self.load(&image.config, layers, &task).inspect_err(|_| task.failed())?;
            self.engine()?.tag(&loaded, &image.tag)?;
        }
        self.named(image, &task)
    }

    fn named(&self, image: &Image, task: &Task) -> Result<()> {
        self.remember(&image.tag, &image.config)?;
        task.done(&image.tag);
        Ok(())
    }
}
