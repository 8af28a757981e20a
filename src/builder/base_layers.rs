//! The layers of an `image` base, which stay in the runtime until something needs their bytes.

use super::base::{BaseLayer, PinnedBase};
use super::pinned_images::by_digest;
use crate::error::{Error, Result};
use crate::oci::{Blob, Digest};
use crate::publish::PublishedBase;

impl BaseLayer {
    /// Brings one of the layers into the store, and with it all the others.
    pub fn fetch_layer(&self, diff_id: &Digest) -> Result<Blob> {
        let session = &self.context.session;
        let (store, diff_ids) = (&session.store, &self.built()?.config.diff_ids);
        let _only_one = store.lock(&Digest::of_json(diff_ids)?, || ())?;
        if let Some(blob) = store.blobs.get(diff_id) {
            return Ok(blob);
        }
        let absent =
            || Error::environment(format!("the engine did not give the base layer {diff_id}"));
        let (PinnedBase::Image(name, pin), Some(image)) = (self.pinned()?, self.held_image()?)
        else {
            return Err(absent());
        };
        let task = session.events.task(self.name);
        match by_digest(name, pin)?.filter(|_| !image.is_whole) {
            Some(reference) => self
                .images()
                .in_registry(&reference)?
                .pull_layers(store, &task)?,
            None => session.runtime()?.save(&image, &task)?,
        }
        store.blobs.get(diff_id).ok_or_else(absent)
    }

    /// The layers in their published form, if they have one.
    pub fn as_published(&self) -> Result<Option<PublishedBase>> {
        let (session, images) = (&self.context.session, self.images());
        let PinnedBase::Image(name, pin) = self.pinned()? else {
            return Ok(None);
        };
        let (Some(reference), Some(digest)) = (by_digest(name, pin)?, &pin.digest) else {
            return Ok(None);
        };
        if let Some(image) = images.find(name, pin)?
            && !images.was_pulled(&image, digest)
        {
            if image.id != digest.to_string() {
                return Ok(None);
            }
            // The containerd store has the very blobs that it was given, by a registry or not.
            let in_store = || PublishedBase::in_store(&session.store, digest);
            if in_store().is_none() {
                session
                    .runtime()?
                    .save_blobs(&image, &session.events.task(self.name))?;
            }
            return Ok(in_store().filter(PublishedBase::is_compressed));
        }
        PublishedBase::in_registry(session, &reference, pin.config.diff_ids.len())
    }
}
