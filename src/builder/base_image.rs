//! A base that is an image: pinning it, and finding that very image again.

use super::base::{BaseLayer, PinnedBase};
use crate::error::{Error, Result};
use crate::event::Task;
use crate::format::lock::ImagePin;
use crate::oci::Digest;
use crate::oci::image::architecture;
use crate::oci::registry::{self, Reference};
use crate::rt;
use crate::runtime::HeldImage;
use crate::source::lock::{LockPolicy, PinRequest};

impl BaseLayer {
    pub(super) fn pin_image(&self, name: &str, task: &Task) -> Result<ImagePin> {
        let reference = registry::parse(name)?;
        let version = reference.digest().or(reference.tag()).unwrap_or_default();
        let what = format!("{} {version}", reference.repository());
        let request = PinRequest::new("base", what, &("image", name, architecture()))?;
        self.project.pins.get_or(&request, &["base"], || {
            let image = self.current_image(name, task)?;
            let (theirs, ours) = (&image.architecture, architecture());
            if *theirs != ours {
                let message = format!("{name} is for {theirs}, and this machine is {ours}");
                return Err(Error::input(message));
            }
            Ok(ImagePin {
                digest: digest_to_pull(&reference, &image),
                engine_id: image.id,
                config: image.config,
            })
        })
    }

    /// What the name means today: the runtime's image, or under `lock --update` the registry's.
    fn current_image(&self, name: &str, task: &Task) -> Result<HeldImage> {
        let session = &self.context.session;
        let Some(local) = session.runtime()?.find(name)? else {
            return self.pull(name, task);
        };
        if !matches!(self.project.pins.policy, LockPolicy::Update(_))
            || local.repo_digests.is_empty()
        {
            return Ok(local);
        }
        // The pull may fail: the containerd store gives a digest even to an image that no registry has.
        self.pull(name, task).or_else(|error| {
            rt::check_interrupt()?;
            let warning = format!("{error}; pinning the engine's {name}");
            session.events.warn(warning);
            Ok(local)
        })
    }

    fn pull(&self, name: &str, task: &Task) -> Result<HeldImage> {
        let runtime = self.context.session.runtime()?;
        let reference = registry::parse(name)?;
        self.context.session.require_network(name)?;
        runtime.pull(&reference, task)?;
        runtime.find(&reference.whole())?.ok_or_else(|| {
            Error::environment(format!("the engine pulled {name}, but does not have it"))
        })
    }

    /// An `image` base's exact place in its registry and its number of layers, unless it never came from a registry.
    pub fn in_registry(&self) -> Result<Option<(Reference, usize)>> {
        if let PinnedBase::Image(name, pin) = self.pinned()?
            && let Some(digest) = pin.digest
        {
            let reference = registry::parse(name)?.clone_with_digest(digest.to_string());
            return Ok(Some((reference, pin.config.diff_ids.len())));
        }
        Ok(None)
    }

    /// An `image` base as it is pinned, pulled by its digest if the runtime lacks it.
    pub fn held_image(&self) -> Result<Option<HeldImage>> {
        let PinnedBase::Image(name, pin) = self.pinned()? else {
            return Ok(None);
        };
        let session = &self.context.session;
        let by_digest = self.in_registry()?.map(|(reference, _)| reference.whole());
        let is_pinned = |image: &HeldImage| image.config.diff_ids == pin.config.diff_ids;
        for name in [name, &pin.engine_id].into_iter().chain(&by_digest) {
            if let Some(image) = session.runtime()?.find(name)?.filter(is_pinned) {
                return Ok(Some(image));
            }
        }
        if let Some(name) = by_digest {
            let image = self.pull(&name, &session.events.task("base"))?;
            if is_pinned(&image) {
                return Ok(Some(image));
            }
        }
        let lock = self.project.pins.path.display();
        let message = format!("the engine does not have the {name} that {lock} pins");
        Err(Error::environment(message)
            .help("load that image, or take today's with `rocstack lock --update base`"))
    }
}

/// The digest in `reference`, or else the one by which the runtime pulled the image from that repository.
fn digest_to_pull(reference: &Reference, image: &HeldImage) -> Option<Digest> {
    let pulled = image.repo_digests.iter().map(|name| registry::parse(name));
    std::iter::once(reference.clone())
        .chain(pulled.flatten())
        .filter(|candidate| candidate.repository() == reference.repository())
        .find_map(|candidate| candidate.digest()?.parse().ok())
}
