//! Back ends: where containers run. The rest of rocstack knows them only by these traits.

mod engines;
pub mod kubernetes;
pub mod local;
mod runtime_allocation;
mod slurm;
mod survey;

use self::local::Local;
use crate::model::bench::Settings;
use crate::model::fault::Fault;
use crate::runtime::Container;
pub use survey::{Examined, SurveyOptions};

use crate::error::Result;
use crate::host::lease::Lease;
use crate::host::{Depth, Host};
use crate::image::{Image, LayerSource};
use crate::oci::Digest;
use crate::oci::image::ImageConfig;
use crate::runtime::ContainerSpec;
use crate::session::Session;

/// How many hosts are dealt with at once.
pub const FAN_OUT: usize = 32;

/// Opens a back end, if the options ask for it.
type Opener = fn(&Session, &BackendOptions) -> Result<Option<Box<dyn Backend>>>;

/// Every back end but the default one, [`local`].
const BACKENDS: &[Opener] = &[engines::open, slurm::open, kubernetes::open];

#[derive(Clone, Default)]
pub struct BackendOptions {
    /// The engines of `--hosts`.
    pub engines: Option<Vec<String>>,
    /// One of them that cannot be reached is left out, and is no error.
    pub goes_on_without_lost_hosts: bool,
    /// Nothing may be changed outside this machine.
    pub is_dry_run: bool,
    /// With `--slurm`, the options for sbatch.
    pub slurm: Option<Vec<String>>,
    pub kubernetes: Option<kubernetes::KubeOptions>,
    /// How many hosts a scheduler is asked for.
    pub nodes: Option<u32>,
    pub survey: SurveyOptions,
}

pub fn open(session: &Session, options: &BackendOptions) -> Result<Box<dyn Backend>> {
    for open in BACKENDS {
        if let Some(backend) = open(session, options)? {
            return Ok(backend);
        }
    }
    Ok(Box::new(Local::new(session, &options.survey)))
}

/// Loads any image that has bash on the back end, and returns its config digest.
pub type LoadProbeImage<'a> = &'a mut dyn FnMut() -> Result<Digest>;

/// What a run asks of a scheduler.
#[derive(Clone, Default)]
pub struct Resources<'a> {
    /// For the scheduler's queue.
    pub name: String,
    pub hosts: Option<u32>,
    /// If there are any, it must be these.
    pub host_names: Vec<String>,
    /// The most that any case needs on each host.
    pub gpus: u32,
    /// The settings of each suite, by its name.
    pub suites: Vec<(&'a str, &'a Settings)>,
    /// The image's reference, if a registry is known to have it.
    pub published: Option<String>,
}

/// What a scheduler is sent.
pub enum Submission {
    Sbatch(Vec<String>),
    Pods(Vec<serde_json::Value>),
}

pub trait Backend: Sync {
    /// Reads the hosts, once. `None` where a scheduler chooses them, for then only [`Self::allocate`] tells.
    fn survey(&self, load_probe_image: LoadProbeImage<'_>) -> Result<Option<Vec<Host>>>;

    /// Refuses, before the build, what a scheduler would refuse after it.
    fn admit(&self, _need: &Resources<'_>) -> Result<()> {
        Ok(())
    }

    /// Reads all that `doctor` looks at. Where a scheduler chooses the hosts, this waits for some.
    fn examine(
        &self,
        load_probe_image: Option<LoadProbeImage<'_>>,
        depth: Depth,
    ) -> Result<Vec<Examined>>;

    /// Whether [`Self::load`] is of no use, so that even a look at the hosts needs [`Self::deliver`].
    fn takes_whole_images_only(&self) -> bool {
        false
    }

    /// Whether its one host is the engine that builds. [`Self::allocate`] then costs nothing, and needs no delivery.
    fn is_usual_engine(&self) -> bool {
        false
    }

    /// Puts an image where the hosts can run it.
    fn load(&self, config: &ImageConfig, layers: &dyn LayerSource) -> Result<()>;

    /// The same for an image that has passed its checks, and so may get its tag.
    fn deliver(&self, image: &Image, layers: &dyn LayerSource) -> Result<()> {
        self.load(&image.config, layers)
    }

    /// Holds hosts for a run of an image that has been delivered.
    fn allocate(&self, image: &Image, need: &Resources<'_>) -> Result<Box<dyn Allocation>>;

    /// The hosts that it has left out because they cannot be reached, each with the reason.
    fn lost_hosts(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// How a user leaves these hosts out of a run, and any that are lost.
    fn exclusion(&self, _hosts: &[&Host]) -> Option<String> {
        None
    }

    /// What [`Self::allocate`] would submit to a scheduler, if anything. A dry run shows it and stops.
    fn submission(&self, _image: &Image, _need: &Resources<'_>) -> Result<Option<Submission>> {
        Ok(None)
    }
}

/// The hosts that are held for one run. A launch may use any of them, and several launches may run at once.
pub trait Allocation: Sync {
    fn hosts(&self) -> &[Host];

    /// Waits until no other run uses the hosts' GPUs. A scheduler has seen to that already.
    fn lease_gpus(&self, _holder: &str) -> Result<Vec<Lease>> {
        Ok(Vec::new())
    }

    /// Makes a container of the run's image.
    fn create(&self, host: &Host, spec: ContainerSpec) -> Result<Box<dyn Container>>;

    /// A command with which a user could start that container, if there is one. It leaves the values of the
    /// `passed` variables to the shell.
    fn shell_command(
        &self,
        _host: &Host,
        _spec: ContainerSpec,
        _passed: &[String],
    ) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// Whether a container in its cluster can have a terminal, as that of a host that stands alone can.
    fn has_terminals(&self) -> bool {
        false
    }

    /// What has gone wrong with these hosts that only the back end can see.
    fn fault(&self, _hosts: &[Host]) -> Result<Option<Fault>> {
        Ok(None)
    }

    /// Gives the hosts back. Dropping the allocation does so too, but cannot report an error.
    fn release(self: Box<Self>, _has_passed: bool) -> Result<()> {
        Ok(())
    }
}
