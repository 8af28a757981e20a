//! The image of a base or a source: pinning it, and finding that very image again.

use crate::error::{Context, Error, Result};
use crate::event::Task;
use crate::format::lock::ImagePin;
use crate::format::records::SeenInRegistry;
use crate::image::RemoteImage;
use crate::oci::Digest;
use crate::oci::image::architecture;
use crate::oci::registry::{self, Purpose, Reference, Repository};
use crate::rt;
use crate::runtime::HeldImage;
use crate::session::Session;
use crate::source::lock::{LockPolicy, PinRequest, Pins};

pub struct PinnedImages<'a> {
    pub session: &'a Session,
    pub pins: &'a Pins,
}

impl PinnedImages<'_> {
    /// `kind` is the pin's, and `names` are those that `lock --update` may use.
    pub fn pin(
        &self,
        kind: &'static str,
        name: &str,
        names: &[&str],
        task: &Task,
    ) -> Result<ImagePin> {
        let reference = registry::parse(name)?;
        let version = reference.digest().or(reference.tag()).unwrap_or_default();
        let what = format!("{} {version}", reference.repository());
        let request = PinRequest::new(kind, what, &("image", name, architecture()))?;
        self.pins.get_or(&request, names, || {
            let mut image = self.current_image(name, task)?;
            if !image.is_whole {
                let remote = self.in_registry(&reference.clone_with_digest(image.id.clone()))?;
                (image.architecture, image.config) = (remote.architecture, remote.config);
            }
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
        let session = self.session;
        let Some(local) = session.runtime()?.find(name)? else {
            return self.pull(name, task);
        };
        if !matches!(self.pins.policy, LockPolicy::Update(_)) || local.repo_digests.is_empty() {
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
        let runtime = self.session.runtime()?;
        let reference = registry::parse(name)?;
        self.session.require_network(name)?;
        runtime.pull(&reference, task)?;
        let image = runtime.find(&reference.whole())?.ok_or_else(|| {
            Error::environment(format!("the engine pulled {name}, but does not have it"))
        })?;
        let store = &self.session.store;
        if let Some(digest) = digest_to_pull(&reference, &image).filter(|_| store.is_writable()) {
            store.records.put(&digest, &SeenInRegistry {})?;
        }
        Ok(image)
    }

    /// Reads an image that the engine has only in part.
    pub fn in_registry(&self, reference: &Reference) -> Result<RemoteImage> {
        let read = || {
            self.session.require_network(&reference.whole())?;
            RemoteImage::read(&Repository::open(
                reference,
                &self.session.registries,
                Purpose::Pull,
            )?)
        };
        read().context(format_args!(
            "the engine lacks some of {}, so its registry is read",
            reference.repository()
        ))
    }

    /// The pinned image, if the runtime has it.
    pub fn find(&self, name: &str, pin: &ImagePin) -> Result<Option<HeldImage>> {
        let by_digest = by_digest(name, pin)?.map(|reference| reference.whole());
        for name in [name, &pin.engine_id]
            .into_iter()
            .chain(by_digest.as_deref())
        {
            let image = self.session.runtime()?.find(name)?;
            if let Some(image) = image.and_then(|image| if_pinned(image, pin)) {
                return Ok(Some(image));
            }
        }
        Ok(None)
    }

    /// Whether an image is known to have come from a registry under `digest`. No registry may be asked about any
    /// other, for it may be a private one that was only built or imported.
    pub fn was_pulled(&self, image: &HeldImage, digest: &Digest) -> bool {
        let is_true = |name: &String| !name.ends_with(&image.id);
        !image.is_whole
            || image.repo_digests.iter().any(is_true)
            || self
                .session
                .store
                .records
                .get::<SeenInRegistry>(digest)
                .is_some()
    }

    /// The pinned image, pulled by its digest if the runtime lacks it. `lock --update` knows it as `owner`.
    pub fn held(&self, name: &str, pin: &ImagePin, owner: &str, task: &Task) -> Result<HeldImage> {
        if let Some(image) = self.find(name, pin)? {
            return Ok(image);
        }
        if let Some(reference) = by_digest(name, pin)?
            && let Some(image) = if_pinned(self.pull(&reference.whole(), task)?, pin)
        {
            return Ok(image);
        }
        let lock = self.pins.path.display();
        let message = format!("the engine does not have the {name} that {lock} pins");
        Err(Error::environment(message).help(format!(
            "load that image, or take today's with `rocstack lock --update {owner}`"
        )))
    }
}

/// The image, if it is the pinned one. The pin makes up for a config that the engine cannot tell.
fn if_pinned(mut image: HeldImage, pin: &ImagePin) -> Option<HeldImage> {
    if !image.is_whole && image.id.parse().ok() == pin.digest {
        image.config = pin.config.clone();
    }
    (image.config.diff_ids == pin.config.diff_ids).then_some(image)
}

/// The image's exact place in its registry, unless it never came from one.
pub fn by_digest(name: &str, pin: &ImagePin) -> Result<Option<Reference>> {
    let reference = registry::parse(name)?;
    Ok(pin
        .digest
        .map(|digest| reference.clone_with_digest(digest.to_string())))
}

/// The digest in `reference`, or else the one by which the runtime pulled the image from that repository.
fn digest_to_pull(reference: &Reference, image: &HeldImage) -> Option<Digest> {
    let pulled = image.repo_digests.iter().map(|name| registry::parse(name));
    std::iter::once(reference.clone())
        .chain(pulled.flatten())
        .filter(|candidate| candidate.repository() == reference.repository())
        .find_map(|candidate| candidate.digest()?.parse().ok())
}
