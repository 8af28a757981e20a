//! The native runtime: crun or runc on overlayfs, with no daemon and no root.

mod config;
mod container;
mod helper;
mod ids;
mod images;
mod job;
mod layers;
mod node;
mod oci_runtime;
mod scratch;
mod terminal;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use self::ids::Ids;
use self::job::{Job, remove, remove_dead_jobs};
pub use self::layers::{remove_others, unpacked};
pub use self::node::{NODE_FLAG, NodeSetup};
use self::oci_runtime::OciRuntime;
pub use self::scratch::Scratch;
use self::scratch::name_of;
use super::{ContainerSpec, JobVolume, LocalContainer, Root, Runtime, RuntimeInfo, Volumes};
use crate::error::{Error, Result};
use crate::image::Image;
use crate::oci::Digest;
use crate::oci::image::ImageConfig;
use crate::oci::registry::RegistryAccess;
use crate::rt::file::entries;
use crate::store::Store;

/// Does the work that rocstack has been started again for, if any. It must be called before any thread is started.
pub fn helper_main() -> Option<std::process::ExitCode> {
    helper::main().or_else(node::main)
}

pub struct Native {
    store: Arc<Store>,
    registries: RegistryAccess,
    ids: Ids,
    oci_runtime: OciRuntime,
    scratch: Scratch,
    /// The folder of unpacked layers.
    layers: PathBuf,
    info: RuntimeInfo,
    /// The images that this job has loaded, by config digest.
    loaded: Mutex<HashMap<Digest, ImageConfig>>,
    job: OnceLock<Result<Arc<Job>>>,
}

impl Native {
    /// Fails unless a container can start here. With a store that is open only for reading, nothing is tried.
    pub fn open(store: Arc<Store>, scratch: Scratch, registries: RegistryAccess) -> Result<Self> {
        let ids = Ids::of_caller();
        let oci_runtime = OciRuntime::find(ids)?;
        let program = oci_runtime.name();
        let hostname = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let native = Self {
            layers: scratch.layers(ids)?,
            info: RuntimeInfo {
                id: format!("{hostname} {}", scratch.root.display()),
                hostname,
                description: format!(
                    "{program} {}, in {}",
                    ids.description(),
                    scratch.root.display()
                ),
                rootless: false,
                has_one_uid: ids == Ids::One,
                is_native: true,
            },
            loaded: Mutex::default(),
            job: OnceLock::new(),
            store,
            registries,
            ids,
            oci_runtime,
            scratch,
        };
        if native.store.is_writable() {
            native.make_ready()?;
        }
        Ok(native)
    }

    fn make_ready(&self) -> Result<()> {
        self.scratch.make()?;
        remove_dead_jobs(&self.scratch, self.ids);
        if !self.layers.exists() {
            self.try_container()?;
            for earlier in self.scratch.all_layers()?.1 {
                let _ = remove(self.ids, &earlier);
            }
            fs_err::create_dir_all(&self.layers)?;
        }
        Ok(())
    }

    /// Runs a container that has no files and no command.
    pub fn try_container(&self) -> Result<()> {
        let container =
            self.create_container(&ImageConfig::default(), &ContainerSpec::default())?;
        container.output().map(drop)
    }

    fn job(&self) -> Result<Arc<Job>> {
        let begin = || {
            self.scratch.make()?;
            Ok(Arc::new(Job::begin(&self.scratch, self.ids)?))
        };
        self.job.get_or_init(begin).clone()
    }
}

impl Runtime for Native {
    fn info(&self) -> Result<&RuntimeInfo> {
        Ok(&self.info)
    }

    fn answers_within(&self, _: Duration) -> bool {
        true
    }

    fn admit(&self, spec: &ContainerSpec) -> Result<()> {
        let (what, help) = if spec.memory.is_some() && self.ids != Ids::Root {
            (
                "`memory` without root",
                "limit the whole job, and leave out `memory`",
            )
        } else if !spec.cdi_devices.is_empty() {
            (
                "a CDI name in `devices`",
                "name the device's path, or use --runtime docker",
            )
        } else {
            return Ok(());
        };
        Err(Error::input(format!("the native runtime cannot apply {what}")).help(help))
    }

    fn create(&self, root: &Root, spec: &ContainerSpec) -> Result<Box<dyn LocalContainer>> {
        Ok(Box::new(
            self.create_container(&self.config_of(root)?, spec)?,
        ))
    }

    /// A job's containers die with it.
    fn remove_job(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn run_command(
        &self,
        _: &Image,
        _: &ContainerSpec,
        _: &[String],
    ) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    fn shell_command(&self, _: &Root) -> Option<Vec<String>> {
        None
    }
}

/// A volume in the job's folder, which goes with the job. Its name is its whole path.
struct NativeVolume(String);

impl JobVolume for NativeVolume {
    fn name(&self) -> &str {
        &self.0
    }
}

impl Volumes for Native {
    fn job_volume(&self) -> Result<Box<dyn JobVolume>> {
        Ok(Box::new(NativeVolume(
            self.job()?.new_folder()?.display().to_string(),
        )))
    }

    fn keep_volume(&self, name: &str) -> Result<()> {
        let folder = self.scratch.volumes().join(name);
        fs_err::create_dir_all(&folder)?;
        Ok(container::set_mode(&folder, 0o755)?)
    }

    fn kept_volumes(&self) -> Result<Vec<String>> {
        Ok(entries(&self.scratch.volumes())
            .map(|volume| name_of(&volume))
            .collect())
    }

    fn remove_volume(&self, name: &str) -> Result<()> {
        remove(self.ids, &self.scratch.volumes().join(name))
    }
}
