//! The base: pinned first, and built or fetched only when a file system needs it.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;

use super::Project;
use super::base_image::BaseImage;
use crate::builder::BuildContext;
use crate::cache::BuiltLayer;
use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::format::lock::ImagePin;
use crate::image;
use crate::model::stack::ArchiveFile;
use crate::model::tree::Leaf;
use crate::oci::compress::decompress;
use crate::oci::image::{ImageConfig, architecture};
use crate::oci::{Blob, Digest, Hashing, registry};
use crate::packages::PackageDownloader;
use crate::packages::apt::bootstrap;
use crate::plan::key;
use crate::recipe::Base;
use crate::runtime::docker::EngineImage;
use crate::session::Session;
use crate::source::lock::PinRequest;
use crate::source::scan::{Keep, Scan};

pub enum PinnedBase {
    Debian(Vec<ArchiveFile>),
    /// With its name in the recipe.
    Image(String, Box<ImagePin>),
    Rootfs(PathBuf, Blob),
}

impl PinnedBase {
    pub fn key(&self) -> Result<Digest> {
        match self {
            Self::Debian(packages) => key::derived(
                "debian",
                &packages.iter().map(|deb| deb.sha256).collect_vec(),
            ),
            Self::Image(_, pin) => key::derived("image", &pin.config),
            Self::Rootfs(_, archive) => key::derived("rootfs", &archive.digest),
        }
    }
}

pub struct BuiltBase {
    pub config: ImageConfig,
    /// Absent for an image, whose layers stay in the engine.
    pub layer: Option<BuiltLayer>,
}

impl From<BuiltLayer> for BuiltBase {
    fn from(layer: BuiltLayer) -> Self {
        Self {
            config: ImageConfig {
                diff_ids: vec![layer.diff_id()],
                ..Default::default()
            },
            layer: Some(layer),
        }
    }
}

pub struct BaseLayer {
    pub(super) context: BuildContext,
    project: Arc<Project>,
    packages: Arc<PackageDownloader>,
    pinned: OnceLock<Result<PinnedBase>>,
    built: OnceLock<Result<BuiltBase>>,
}

impl BaseLayer {
    pub fn new(
        context: BuildContext,
        project: Arc<Project>,
        packages: Arc<PackageDownloader>,
    ) -> Self {
        Self {
            context,
            project,
            packages,
            pinned: OnceLock::new(),
            built: OnceLock::new(),
        }
    }

    pub fn pinned(&self) -> Result<&PinnedBase> {
        self.pinned
            .get_or_init(|| self.pin())
            .as_ref()
            .map_err(Clone::clone)
    }

    fn pin(&self) -> Result<PinnedBase> {
        let task = self.context.session.events.task("base");
        match &self.project.recipe.base {
            Base::Debian(suite) => {
                let request = PinRequest::new(
                    "base",
                    format!("debian {suite}"),
                    &("debian", suite, architecture()),
                )?;
                let pin = self.project.pins.get_or(&request, &["base"], || {
                    self.context
                        .downloader
                        .require_network(&format!("the package list of Debian {suite}"))?;
                    bootstrap::resolve(&self.context.apt, suite, &task)
                })?;
                Ok(PinnedBase::Debian(pin.packages))
            }
            Base::Image(name) => Ok(PinnedBase::Image(
                name.clone(),
                Box::new(self.image(name).pin(&task)?),
            )),
            Base::Rootfs(path) => {
                let tree = Scan::new(path, &[], Keep::Files)?.tree(&self.context.session.store)?;
                let blob = tree.0.values().find_map(Leaf::blob);
                let blob =
                    blob.ok_or_else(|| Error::input(format!("{} is not a file", path.display())))?;
                Ok(PinnedBase::Rootfs(path.clone(), blob))
            }
        }
    }

    fn image<'a>(&'a self, name: &'a str) -> BaseImage<'a> {
        let BuildContext {
            session: Session { engine, events, .. },
            downloader,
            ..
        } = &self.context;
        BaseImage {
            name,
            engine,
            downloader,
            events,
            pins: &self.project.pins,
        }
    }

    /// What the packages above it are pinned against. Of an archive, only its files count.
    pub fn identity(&self) -> Result<Digest> {
        match self.pinned()? {
            PinnedBase::Rootfs(..)
                if !self.is_built() && !self.context.session.store.is_writable() =>
            {
                Err(Error::new(
                    Kind::Inconclusive,
                    "the base has not been read yet",
                ))
            }
            PinnedBase::Rootfs(..) => Digest::of_json(&self.built()?.config.diff_ids),
            pinned => pinned.key(),
        }
    }

    pub fn is_built(&self) -> bool {
        self.built.get().is_some()
    }

    pub fn built(&self) -> Result<&BuiltBase> {
        self.built_with(|| ())
    }

    /// The same. `on_miss` is called before a `debian` base that no cache has is installed.
    pub fn built_with(&self, on_miss: impl FnOnce()) -> Result<&BuiltBase> {
        self.built
            .get_or_init(|| self.get_or_build(on_miss))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// The same, but only if nothing has to be built.
    pub fn cached(&self) -> Result<Option<&BuiltBase>> {
        let pinned = self.pinned()?;
        if !matches!(pinned, PinnedBase::Image(..)) {
            let Some(layer) = self.context.cache.get(&pinned.key()?)? else {
                return Ok(None);
            };
            let _ = self.built.set(Ok(layer.into()));
        }
        self.built().map(Some)
    }

    fn get_or_build(&self, on_miss: impl FnOnce()) -> Result<BuiltBase> {
        let pinned = self.pinned()?;
        if let PinnedBase::Image(_, pin) = pinned {
            return Ok(BuiltBase {
                config: pin.config.clone(),
                layer: None,
            });
        }
        let task = self.context.session.events.task("base");
        let layer = self
            .context
            .cache
            .get_or_build(&pinned.key()?, &task, || self.build(&task, on_miss));
        let layer = layer.inspect_err(|_| task.failed())?;
        layer.announce(&task);
        self.context.cache.share(&layer, "base");
        Ok(layer.into())
    }

    /// Builds its layer, whatever the caches hold.
    pub fn build(&self, task: &Task, after_downloads: impl FnOnce()) -> Result<Blob> {
        let store = &self.context.session.store;
        match self.pinned()? {
            PinnedBase::Image(name, _) => Err(Error::build(format!("{name} is pulled, not built"))),
            PinnedBase::Debian(files) => {
                // A base's packages run their scripts outside any container. Someone else's recipe may have put
                // anything in the store, so only the mirror can vouch for them.
                let packages = if self.project.is_foreign {
                    self.packages.get_from_mirror(files, task)?
                } else {
                    self.packages.get(files, None, task)?
                };
                after_downloads();
                bootstrap::install(store, &packages, task)
            }
            PinnedBase::Rootfs(path, expected) => {
                task.transfer(
                    format_args!("reading {}", path.display()),
                    Some(expected.size),
                );
                let mut file = Hashing::new(task.meter(fs_err::File::open(path)?));
                let files = image::root_file_system(store, decompress(&mut file)?, |_| false)
                    .bad_input()
                    .context(format_args!(
                        "{} is not a usable root file system archive",
                        path.display()
                    ))?;
                if file.blob() != *expected {
                    return Err(Error::environment(format!(
                        "{} changed while it was read",
                        path.display()
                    )));
                }
                store.blobs.put(|out| files.write(out))
            }
        }
    }

    /// An `image` base on the engine, pulled if need be.
    pub fn engine_image(&self) -> Result<Option<EngineImage>> {
        match self.pinned()? {
            PinnedBase::Image(name, pin) => self.image(name).on_engine(pin).map(Some),
            _ => Ok(None),
        }
    }

    /// An `image` base's exact place in its registry, and its number of layers.
    pub fn in_registry(&self) -> Result<Option<(registry::Reference, usize)>> {
        let PinnedBase::Image(name, pin) = self.pinned()? else {
            return Ok(None);
        };
        Ok(self
            .image(name)
            .by_digest(pin)?
            .map(|reference| (reference, pin.config.diff_ids.len())))
    }
}
