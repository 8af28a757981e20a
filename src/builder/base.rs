//! The base: pinned first, and built or fetched only when a file system needs it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;

use super::pinned_images::PinnedImages;
use super::{BuildContext, Project};
use crate::cache::BuiltLayer;
use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::format::lock::ImagePin;
use crate::image;
use crate::model::stack::ArchiveFile;
use crate::model::tree::Leaf;
use crate::oci::compress::decompress;
use crate::oci::image::{ImageConfig, architecture};
use crate::oci::{Blob, Digest, Hashing};
use crate::packages::Apt;
use crate::packages::apt::bootstrap;
use crate::plan::key;
use crate::recipe::Base;
use crate::runtime::HeldImage;
use crate::source::lock::PinRequest;
use crate::source::scan::{Keep, Scan};
use crate::store::Store;

pub enum PinnedBase {
    Debian(Vec<ArchiveFile>),
    /// The image's name in the recipe, and its pin.
    Image(String, Box<ImagePin>),
    Rootfs(PathBuf, Blob),
}

impl PinnedBase {
    pub fn key(&self) -> Result<Digest> {
        match self {
            Self::Debian(packages) => {
                let digests = packages.iter().map(|deb| deb.sha256).collect_vec();
                key::derived("debian", &digests)
            }
            Self::Image(_, pin) => key::derived("image", &pin.config),
            Self::Rootfs(_, archive) => key::derived("rootfs", &archive.digest),
        }
    }
}

pub struct BuiltBase {
    pub config: ImageConfig,
    /// Absent for an image, whose layers stay in the runtime.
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
    pub(super) project: Arc<Project>,
    /// `base`, or `base:build` for one that does not ship.
    pub name: &'static str,
    pub written: Base,
    /// Resolves and downloads the packages of the layers on this base.
    pub(super) apt: Apt,
    pinned: OnceLock<Result<PinnedBase>>,
    built: OnceLock<Result<BuiltBase>>,
}

impl BaseLayer {
    pub fn new(
        context: &BuildContext,
        project: &Arc<Project>,
        name: &'static str,
        written: &Base,
    ) -> Self {
        Self {
            apt: Apt::new(
                context.session.clone(),
                context.downloader.clone(),
                project.pins.clone(),
                context.apt.clone(),
                written,
                project.is_isolated(),
            ),
            context: context.clone(),
            project: project.clone(),
            name,
            written: written.clone(),
            pinned: OnceLock::new(),
            built: OnceLock::new(),
        }
    }

    pub fn pinned(&self) -> Result<&PinnedBase> {
        let pinned = self.pinned.get_or_init(|| self.pin());
        pinned.as_ref().map_err(Clone::clone)
    }

    fn pin(&self) -> Result<PinnedBase> {
        let session = &self.context.session;
        let task = session.events.task(self.name);
        match &self.written {
            Base::Debian(suite) => {
                let what = format!("debian {suite}");
                let request = PinRequest::new("base", what, &("debian", suite, architecture()))?;
                let pin = self.project.pins.get_or(&request, &["base"], || {
                    session.require_network(&format!("the package list of Debian {suite}"))?;
                    bootstrap::resolve(&self.context.apt, suite, &task)
                })?;
                Ok(PinnedBase::Debian(pin.packages))
            }
            Base::Image(name) => {
                let pin = self.images().pin("base", name, &["base"], &task)?;
                Ok(PinnedBase::Image(name.clone(), Box::new(pin)))
            }
            Base::Rootfs(path) => {
                let tree = Scan::new(path, &[], Keep::Files)?.tree(&session.store)?;
                let Some(blob) = tree.0.values().find_map(Leaf::blob) else {
                    return Err(Error::input(format!("{} is not a file", path.display())));
                };
                Ok(PinnedBase::Rootfs(path.clone(), blob))
            }
        }
    }

    pub(super) fn images(&self) -> PinnedImages<'_> {
        PinnedImages {
            session: &self.context.session,
            pins: &self.project.pins,
        }
    }

    /// An `image` base as it is pinned, pulled if the runtime lacks it.
    pub fn held_image(&self) -> Result<Option<HeldImage>> {
        let PinnedBase::Image(name, pin) = self.pinned()? else {
            return Ok(None);
        };
        let task = self.context.session.events.task(self.name);
        self.images().held(name, pin, "base", &task).map(Some)
    }

    /// What the packages above the base are pinned against. For an archive, only the files in it count.
    pub fn identity(&self) -> Result<Digest> {
        let pinned = self.pinned()?;
        if !matches!(pinned, PinnedBase::Rootfs(..)) {
            return pinned.key();
        }
        if !self.is_built() && !self.context.session.store.is_writable() {
            let message = "the base has not been read yet";
            return Err(Error::new(Kind::Inconclusive, message));
        }
        Digest::of_json(&self.built()?.config.diff_ids)
    }

    pub fn is_built(&self) -> bool {
        self.built.get().is_some()
    }

    pub fn built(&self) -> Result<&BuiltBase> {
        self.built_with(|| ())
    }

    /// Finds or builds the base. `on_miss` is called before a `debian` base that no cache has is installed.
    pub fn built_with(&self, on_miss: impl FnOnce()) -> Result<&BuiltBase> {
        let built = self.built.get_or_init(|| self.get_or_build(on_miss));
        built.as_ref().map_err(Clone::clone)
    }

    /// The base, unless it would have to be built.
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
        let BuildContext { session, cache, .. } = &self.context;
        let task = session.events.task(self.name);
        let layer = cache.get_or_build(&pinned.key()?, &task, || self.build(&task, on_miss));
        let layer = layer.inspect_err(|_| task.failed())?;
        layer.announce(&task);
        cache.share(&layer, self.name);
        Ok(layer.into())
    }

    /// Builds the base's layer, whatever the caches hold.
    pub fn build(&self, task: &Task, after_downloads: impl FnOnce()) -> Result<Blob> {
        let store = &self.context.session.store;
        match self.pinned()? {
            PinnedBase::Image(name, _) => Err(Error::build(format!("{name} is pulled, not built"))),
            PinnedBase::Debian(files) => {
                // A base's packages run their scripts outside any container. Someone else's recipe may have put
                // anything in the store, so only the mirror can vouch for them.
                let packages = if self.project.is_from_bundle {
                    self.apt.download_from_mirror(files, task)?
                } else {
                    self.apt.download(files, None, task)?
                };
                after_downloads();
                bootstrap::install(store, &packages, task)
            }
            PinnedBase::Rootfs(path, expected) => read_rootfs(store, path, expected, task),
        }
    }
}

fn read_rootfs(store: &Store, path: &Path, expected: &Blob, task: &Task) -> Result<Blob> {
    let name = path.display();
    task.transfer(format_args!("reading {name}"), Some(expected.size));
    let mut file = Hashing::new(task.meter(fs_err::File::open(path)?));
    let files = image::root_file_system(store, decompress(&mut file)?, |_| false)
        .bad_input()
        .context(format!("{name} is not a usable root file system archive"))?;
    if file.blob() != *expected {
        let message = format!("{name} changed while it was read");
        return Err(Error::environment(message));
    }
    store.blobs.put(|out| files.write(out))
}
