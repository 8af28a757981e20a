//! The base: pinned first, and made or fetched only when a file system needs it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Builder, Layers, Made, bootstrap, capture};
use crate::engine::EngineImage;
use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::oci::image::{Env, ImageConfig, architecture};
use crate::oci::{Blob, Digest, compress, registry};
use crate::plan::key;
use crate::recipe;
use crate::source::lock::Ask;
use crate::source::{ArchiveFile, scan};

#[derive(Clone)]
pub enum Pin {
    Debian(Vec<ArchiveFile>),
    Image(ImagePin),
    Rootfs(PathBuf, Blob),
}

#[derive(Serialize, Deserialize)]
pub struct PackagesPin {
    pub packages: Vec<ArchiveFile>,
    /// Its id takes in any scripts beneath it. Those of older locks do not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub covers_scripts: bool,
}

/// Enough to compute every key with no engine and no registry.
#[derive(Clone, Serialize, Deserialize)]
pub struct ImagePin {
    /// The digest to pull, unless the image never came from a registry.
    pub digest: Option<Digest>,
    /// What the engine called it, to find it again once its tag has moved.
    pub engine_id: String,
    pub config: ImageConfig,
}

impl Pin {
    pub fn key(&self) -> Result<Digest> {
        match self {
            Self::Debian(packages) => {
                key::derived("debian", &Vec::from_iter(packages.iter().map(|deb| deb.sha256)))
            }
            Self::Image(image) => key::derived("image", &image.config),
            Self::Rootfs(_, archive) => key::derived("rootfs", &archive.digest),
        }
    }
}

#[derive(Clone)]
pub struct Base {
    pub config: ImageConfig,
    /// Absent for an image, whose layers stay in the engine.
    pub made: Option<Made>,
}

impl Base {
    pub fn of(made: Made) -> Self {
        Self {
            config: ImageConfig { diff_ids: vec![made.diff_id()], env: Env::new(), labels: Env::new() },
            made: Some(made),
        }
    }
}

impl Builder<'_> {
    pub(super) fn base_pin(&self) -> Result<&Pin> {
        let pin = || {
            let task = self.session.events.task("base");
            match &self.recipe.base {
                recipe::Base::Debian(suite) => {
                    let ask =
                        Ask::new("base", format!("debian {suite}"), &("debian", suite, architecture()))?;
                    let resolve = || {
                        bootstrap::resolve(self.session, suite, &task)
                            .map(|packages| PackagesPin { packages, covers_scripts: false })
                    };
                    Ok(Pin::Debian(self.pins.get_or(&ask, &["base"], resolve)?.packages))
                }
                recipe::Base::Image(name) => {
                    let reference = registry::parse(name)?;
                    let what = format!(
                        "{} {}",
                        reference.repository(),
                        reference.digest().or(reference.tag()).unwrap_or_default()
                    );
                    let ask = Ask::new("base", what, &("image", name, architecture()))?;
                    self.pins.get_or(&ask, &["base"], || self.pin_image(name, &task)).map(Pin::Image)
                }
                recipe::Base::Rootfs(path) => {
                    let tree = scan::Scan::new(path, &[], scan::Keep::Files)?.tree(&self.session.store)?;
                    let blob = tree.0.values().find_map(crate::source::tree::Leaf::blob);
                    Ok(Pin::Rootfs(
                        path.clone(),
                        blob.ok_or_else(|| Error::input(format!("{} is not a file", path.display())))?,
                    ))
                }
            }
        };
        self.base_pin.get_or_init(pin).as_ref().map_err(Clone::clone)
    }

    /// What the packages above it are pinned against. Of an archive, only its files count.
    pub(super) fn base_identity(&self) -> Result<Digest> {
        match self.base_pin()? {
            Pin::Rootfs(..) if self.base.get().is_none() && !self.session.store.is_writable() => {
                Err(Error::new(Kind::Inconclusive, "the base has not been read yet"))
            }
            Pin::Rootfs(..) => Digest::of_json(&self.base()?.config.diff_ids),
            pin => pin.key(),
        }
    }

    pub(super) fn base(&self) -> Result<&Base> {
        let make = || {
            let pin = self.base_pin()?;
            if let Pin::Image(image) = pin {
                return Ok(Base { config: image.config.clone(), made: None });
            }
            let task = self.session.events.task("base");
            let made = self
                .session
                .obtain(&pin.key()?, &task, || self.build_base(pin, &task))
                .inspect_err(|_| task.failed())?;
            let made = made.ok_or_else(|| Error::build("the base was not built"))?;
            made.announce(&task);
            self.session.share("base", &made);
            Ok(Base::of(made))
        };
        self.base.get_or_init(make).as_ref().map_err(Clone::clone)
    }

    /// The base's layer, or `None` for an image.
    pub(super) fn build_base(&self, pin: &Pin, task: &Task) -> Result<Option<Blob>> {
        let store = &self.session.store;
        match pin {
            Pin::Image(_) => Ok(None),
            Pin::Debian(packages) => {
                let blobs = self.download_packages(packages, None, task)?;
                bootstrap::install(store, &blobs, task).map(Some)
            }
            Pin::Rootfs(path, expected) => {
                task.transfer(format_args!("reading {}", path.display()), Some(expected.size));
                let mut file = crate::oci::Hashing::new(task.meter(fs_err::File::open(path)?));
                let spool = capture::root_file_system(store, compress::decompress(&mut file)?, |_| false)
                    .bad_input()
                    .context(format_args!("{} is not a usable root file system archive", path.display()))?;
                if file.blob() != *expected {
                    return Err(Error::environment(format!("{} changed while it was read", path.display())));
                }
                store.put_blob(|out| spool.write(out)).map(Some)
            }
        }
    }

    fn pin_image(&self, name: &str, task: &Task) -> Result<ImagePin> {
        let engine = self.session.engine()?;
        let updating = matches!(self.pins.policy, crate::source::lock::Policy::Update(_));
        let image = match engine.image(name)? {
            Some(image) if !updating || image.repo_digests.is_empty() => image,
            // The containerd store gives a digest even to an image that no registry has.
            Some(image) => self.pull(name, task).or_else(|error| {
                crate::rt::check_interrupt()?;
                self.session.events.warn(format_args!("{error}; pinning the engine's {name}"));
                Ok::<_, Error>(image)
            })?,
            None => self.pull(name, task)?,
        };
        if image.architecture != architecture() {
            return Err(Error::input(format!(
                "{name} is for {}, and this machine is {}",
                image.architecture,
                architecture()
            )));
        }
        let reference = registry::parse(name)?;
        let listed = image.repo_digests.iter().filter_map(|pulled| registry::parse(pulled).ok());
        let pulled = listed.filter(|pulled| pulled.repository() == reference.repository());
        let digest = [reference.clone()]
            .into_iter()
            .chain(pulled)
            .find_map(|reference| reference.digest()?.parse().ok());
        Ok(ImagePin { digest, engine_id: image.id, config: image.config })
    }

    fn pull(&self, name: &str, task: &Task) -> Result<EngineImage> {
        let (engine, reference) = (self.session.engine()?, registry::parse(name)?);
        self.session.downloader.require_network(name)?;
        engine.pull(&reference.whole(), registry::credential(&reference)?, task)?;
        engine
            .image(&reference.whole())?
            .ok_or_else(|| Error::environment(format!("the engine pulled {name}, but does not have it")))
    }

    /// The pinned base image on the engine, pulled by its digest if it is not there.
    fn base_image(&self, name: &str, pin: &ImagePin) -> Result<EngineImage> {
        let engine = self.session.engine()?;
        let by_digest = pin
            .digest
            .map(|digest| {
                registry::parse(name).map(|reference| reference.clone_with_digest(digest.to_string()).whole())
            })
            .transpose()?;
        let is_pinned = |image: &EngineImage| image.config.diff_ids == pin.config.diff_ids;
        for candidate in [name, &pin.engine_id].into_iter().chain(by_digest.as_deref()) {
            if let Some(image) = engine.image(candidate)?.filter(is_pinned) {
                return Ok(image);
            }
        }
        let pulled = by_digest
            .map(|reference| self.pull(&reference, &self.session.events.task("base")))
            .transpose()?;
        pulled.filter(is_pinned).ok_or_else(|| {
            Error::environment(format!(
                "the engine does not have the {name} that {} pins",
                self.pins.path.display()
            ))
            .help("load that image, or take today's with `rocstack lock --update base`")
        })
    }

    /// The base and `layers` on top of it, as an engine can be given them.
    pub fn file_system<'b>(&'b self, layers: Vec<(&'b str, Made)>) -> Result<FileSystem<'b>> {
        let base = self.base()?;
        let diff_ids = base
            .config
            .diff_ids
            .iter()
            .copied()
            .chain(layers.iter().map(|(_, made)| made.diff_id()))
            .collect();
        let layers = base.made.clone().map(|made| ("base", made)).into_iter().chain(layers).collect();
        Ok(FileSystem { builder: self, layers, diff_ids })
    }
}

pub struct FileSystem<'a> {
    builder: &'a Builder<'a>,
    layers: Vec<(&'a str, Made)>,
    pub diff_ids: Vec<Digest>,
}

impl FileSystem<'_> {
    /// That of an image with these layers and nothing else.
    pub fn config(&self) -> ImageConfig {
        ImageConfig { diff_ids: self.diff_ids.clone(), ..Default::default() }
    }

    fn layer(&self, diff_id: &Digest) -> Option<&(&str, Made)> {
        self.layers.iter().find(|(_, made)| made.diff_id() == *diff_id)
    }

    fn base_image(&self) -> Result<Option<EngineImage>> {
        match (&self.builder.recipe.base, self.builder.base_pin()?) {
            (recipe::Base::Image(name), Pin::Image(pin)) => self.builder.base_image(name, pin).map(Some),
            _ => Ok(None),
        }
    }
}

impl Layers for FileSystem<'_> {
    fn size(&self, diff_id: &Digest) -> Option<u64> {
        self.layer(diff_id)
            .map(|(_, made)| made.record.blob)
            .or_else(|| self.builder.session.store.blob(diff_id))
            .map(|blob| blob.size)
    }

    fn fetch(&self, diff_id: &Digest) -> Result<Blob> {
        let session = self.builder.session;
        if let Some((name, made)) = self.layer(diff_id) {
            return session.materialize(made, name);
        }
        let _only_one = session.store.lock(diff_id, || ())?;
        if let (None, Some(image)) = (session.store.blob(diff_id), self.base_image()?) {
            session.save(&image.id, &image.config.diff_ids, &session.events.task("base"))?;
        }
        session
            .store
            .blob(diff_id)
            .ok_or_else(|| Error::environment(format!("the engine did not give the base layer {diff_id}")))
    }

    fn held(&self) -> Result<usize> {
        Ok(self.base_image()?.map_or(0, |image| image.config.diff_ids.len()))
    }
}
