//! Images for the native runtime: a config, and layers that are unpacked. A base is pulled into the store.

use super::Native;
use crate::error::{Context, Error, Kind, Result};
use crate::event::{Events, Task};
use crate::format::records::PulledImage;
use crate::image::{Image, InStore, LayerSource, RemoteImage};
use crate::oci::Digest;
use crate::oci::image::ImageConfig;
use crate::oci::registry::{self, Purpose, Reference, Repository};
use crate::rt;
use crate::runtime::{HeldImage, Images, Root};

impl Native {
    pub(super) fn config_of(&self, root: &Root) -> Result<ImageConfig> {
        let gone = || Error::new(Kind::Corrupt, "an image has gone from the store");
        match root {
            Root::Loaded(digest) => rt::lock(&self.loaded).get(digest).cloned().ok_or_else(gone),
            Root::Named(name) => {
                let config = self.find(name)?.ok_or_else(gone)?.config;
                self.unpack_all(
                    &config.diff_ids,
                    &InStore(&self.store),
                    &Events::new(|_| ()).task(name),
                )?;
                Ok(config)
            }
        }
    }
}

impl Images for Native {
    fn load(&self, config: &ImageConfig, layers: &dyn LayerSource, task: &Task) -> Result<Root> {
        for diff_id in &config.diff_ids {
            // An unpacked layer lasts as long as its blob, and this tells `gc` of the use.
            self.store.blobs.get(diff_id);
        }
        self.unpack_all(&config.diff_ids, layers, task)?;
        let digest = config.digest()?;
        rt::lock(&self.loaded).insert(digest, config.clone());
        Ok(Root::Loaded(digest))
    }

    fn deliver(&self, image: &Image, layers: &dyn LayerSource, task: &Task) -> Result<()> {
        self.load(&image.config, layers, task)
            .inspect_err(|_| task.failed())?;
        task.done(&image.tag);
        Ok(())
    }

    fn tag(&self, _: &Image, name: &str) -> Result<()> {
        Err(
            Error::input(format!("the native runtime has no engine to tag {name} on"))
                .help("use `rocstack push` or `rocstack export`, or --runtime docker"),
        )
    }

    fn layers_held(&self, config: &ImageConfig) -> Result<usize> {
        Ok(config
            .diff_ids
            .iter()
            .take_while(|id| self.has_layer(id))
            .count())
    }

    fn any_root(&self) -> Result<Option<Root>> {
        Ok(rt::lock(&self.loaded)
            .keys()
            .next()
            .copied()
            .map(Root::Loaded))
    }

    fn find(&self, name: &str) -> Result<Option<HeldImage>> {
        let name = match registry::parse(name) {
            Ok(reference) if name.parse::<Digest>().is_err() => reference.whole(),
            _ => name.to_owned(),
        };
        let Some(image) = self.store.records.get::<PulledImage>(&Digest::of(name)) else {
            return Ok(None);
        };
        let is_whole = image
            .config
            .diff_ids
            .iter()
            .all(|id| self.store.blobs.get(id).is_some());
        Ok(is_whole.then(|| HeldImage {
            id: image.id.to_string(),
            is_whole,
            is_dated: false,
            tags: Vec::new(),
            repo_digests: vec![image.reference],
            architecture: image.architecture,
            config: image.config,
        }))
    }

    fn pull(&self, reference: &Reference, task: &Task) -> Result<()> {
        let pulled = self.pull_image(reference, task);
        let image = pulled.context(format_args!("pulling {}", reference.whole()))?;
        for name in [&image.id.to_string(), &image.reference, &reference.whole()] {
            self.store.records.put(&Digest::of(name), &image)?;
        }
        Ok(())
    }

    /// A pull has put the layers there.
    fn save(&self, _: &HeldImage, _: &Task) -> Result<()> {
        Ok(())
    }

    /// Every base was pulled, so its registry has the blobs.
    fn save_blobs(&self, _: &HeldImage, _: &Task) -> Result<()> {
        Ok(())
    }

    fn unused_images(&self, _: &[String], _: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn remove_image(&self, _: &str) -> Result<()> {
        Ok(())
    }
}

impl Native {
    fn pull_image(&self, reference: &Reference, task: &Task) -> Result<PulledImage> {
        let repository = Repository::open(reference, &self.registries, Purpose::Pull)?;
        // As an engine does, pin the index of all platforms and not this one's manifest.
        let missing = || Error::environment("the registry has no such image");
        let digest = Digest::of(repository.manifest()?.ok_or_else(missing)?);
        let remote = RemoteImage::read(&repository.pinned(&digest))?;
        remote.pull_layers(&self.store, task)?;
        Ok(PulledImage {
            id: remote.id,
            reference: reference.clone_with_digest(digest.to_string()).whole(),
            architecture: remote.architecture,
            config: remote.config,
        })
    }
}
