//! A base that is an image: pinning it, and finding that very image again.

use crate::error::{Error, Result};
use crate::event::{Events, Task};
use crate::format::lock::ImagePin;
use crate::oci::Digest;
use crate::oci::image::architecture;
use crate::oci::registry::{self, Reference};
use crate::rt;
use crate::runtime::docker::{EngineImage, LazyEngine};
use crate::source::download::Downloader;
use crate::source::lock::{PinRequest, Pins, Policy};

pub struct BaseImage<'a> {
    pub name: &'a str,
    pub engine: &'a LazyEngine,
    pub downloader: &'a Downloader,
    pub events: &'a Events,
    pub pins: &'a Pins,
}

impl BaseImage<'_> {
    pub fn pin(&self, task: &Task) -> Result<ImagePin> {
        let reference = registry::parse(self.name)?;
        let version = reference.digest().or(reference.tag()).unwrap_or_default();
        let what = format!("{} {version}", reference.repository());
        let request = PinRequest::new("base", what, &("image", self.name, architecture()))?;
        self.pins.get_or(&request, &["base"], || {
            let image = self.current(task)?;
            if image.architecture != architecture() {
                let message = format!(
                    "{} is for {}, and this machine is {}",
                    self.name,
                    image.architecture,
                    architecture()
                );
                return Err(Error::input(message));
            }
            Ok(ImagePin {
                digest: digest_to_pull(&reference, &image),
                engine_id: image.id,
                config: image.config,
            })
        })
    }

    /// What the name means today: the engine's image, or under `lock --update` the registry's.
    fn current(&self, task: &Task) -> Result<EngineImage> {
        let Some(local) = self.engine.get()?.image(self.name)? else {
            return self.pull(self.name, task);
        };
        if !matches!(self.pins.policy, Policy::Update(_)) || local.repo_digests.is_empty() {
            return Ok(local);
        }
        // The containerd store gives a digest even to an image that no registry has.
        self.pull(self.name, task).or_else(|error| {
            rt::check_interrupt()?;
            self.events
                .warn(format_args!("{error}; pinning the engine's {}", self.name));
            Ok(local)
        })
    }

    fn pull(&self, name: &str, task: &Task) -> Result<EngineImage> {
        let engine = self.engine.get()?;
        let reference = registry::parse(name)?;
        self.downloader.require_network(name)?;
        engine.pull(&reference.whole(), registry::credential(&reference)?, task)?;
        let image = engine.image(&reference.whole())?;
        image.ok_or_else(|| {
            Error::environment(format!("the engine pulled {name}, but does not have it"))
        })
    }

    /// `None` for an image that never came from a registry.
    pub fn by_digest(&self, pin: &ImagePin) -> Result<Option<Reference>> {
        let reference = registry::parse(self.name)?;
        Ok(pin
            .digest
            .map(|digest| reference.clone_with_digest(digest.to_string())))
    }

    /// The pinned image, pulled by its digest if the engine lacks it.
    pub fn on_engine(&self, pin: &ImagePin) -> Result<EngineImage> {
        let by_digest = self.by_digest(pin)?.map(|reference| reference.whole());
        let is_pinned = |image: &EngineImage| image.config.diff_ids == pin.config.diff_ids;
        for name in [self.name, &pin.engine_id]
            .into_iter()
            .chain(by_digest.as_deref())
        {
            if let Some(image) = self.engine.get()?.image(name)?.filter(is_pinned) {
                return Ok(image);
            }
        }
        if let Some(name) = by_digest {
            let image = self.pull(&name, &self.events.task("base"))?;
            if is_pinned(&image) {
                return Ok(image);
            }
        }
        let message = format!(
            "the engine does not have the {} that {} pins",
            self.name,
            self.pins.path.display()
        );
        Err(Error::environment(message)
            .help("load that image, or take today's with `rocstack lock --update base`"))
    }
}

/// The digest in `reference`, or else the one by which the engine pulled the image from that repository.
fn digest_to_pull(reference: &Reference, image: &EngineImage) -> Option<Digest> {
    let mut candidates = vec![reference.clone()];
    candidates.extend(
        image
            .repo_digests
            .iter()
            .filter_map(|name| registry::parse(name).ok()),
    );
    candidates.retain(|other| other.repository() == reference.repository());
    candidates
        .iter()
        .find_map(|candidate| candidate.digest()?.parse().ok())
}
