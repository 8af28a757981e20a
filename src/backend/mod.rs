//! Back ends: where containers run. The rest of rocstack knows them only by these traits.

mod engines;
pub mod kubernetes;
pub mod local;
mod runtime_allocation;
pub mod slurm;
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

/// The back end that the user has chosen.
#[derive(Clone, Default)]
pub enum HostRequest {
    #[default]
    Local,
    /// The addresses of `--hosts`.
    Engines(Vec<String>),
    /// The options for sbatch.
    Slurm(Vec<String>),
    Kubernetes(kubernetes::KubeOptions),
}

#[derive(Clone, Default)]
pub struct BackendOptions {
    pub hosts: HostRequest,
    /// A host of `--hosts` that cannot be reached is left out, and is no error.
    pub goes_on_without_lost_hosts: bool,
    /// Nothing may be changed outside this machine.
    pub is_dry_run: bool,
    /// How many hosts a scheduler is asked for.
    pub nodes: Option<u32>,
    pub survey: SurveyOptions,
}

pub fn open(session: &Session, options: &BackendOptions) -> Result<Box<dyn Backend>> {
    Ok(match &options.hosts {
        HostRequest::Local => Box::new(Local::new(session, &options.survey)),
        HostRequest::Engines(names) => Box::new(engines::open(session, names, options)?),
        HostRequest::Slurm(sbatch_options) => {
            Box::new(slurm::open(session, sbatch_options, options))
        }
        HostRequest::Kubernetes(kube) => Box::new(kubernetes::open(session, kube, options)?),
    })
}

/// Loads an image with bash, which a back end reads its hosts with. Returns the image's config digest.
pub type LoadProbeImage<'a> = &'a mut dyn FnMut(Probe<'_>) -> Result<Digest>;

/// How much of an image a back end needs in order to read its hosts.
#[derive(Clone, Copy)]
pub enum Probe<'a> {
    /// The base will do, which saves a build. The function puts it on the hosts.
    Base(&'a dyn Fn(&ImageConfig, &dyn LayerSource) -> Result<()>),
    /// Only a whole image will do, through [`Backend::deliver`].
    Whole,
}

/// What a run asks of a scheduler.
#[derive(Clone, Default)]
pub struct Need<'a> {
    /// The run's name in the scheduler's queue.
    pub name: String,
    pub hosts: Option<u32>,
    /// If this is not empty, the run must get these very hosts.
    pub host_names: Vec<String>,
    /// The most GPUs that any case needs on each host.
    pub gpus: u32,
    /// The most ranks that any case has on each host.
    pub ranks: u32,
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
    /// Reads the hosts, once. `None` if a scheduler chooses them: they are then unknown until [`Self::allocate`].
    fn survey(&self, load_probe_image: LoadProbeImage<'_>) -> Result<Option<Vec<Host>>>;

    /// Refuses, before the build, what a scheduler or a runtime would refuse after it.
    fn admit(&self, _need: &Need<'_>) -> Result<()> {
        Ok(())
    }

    /// Reads all that `doctor` looks at. Where a scheduler chooses the hosts, this waits for some.
    fn examine(
        &self,
        load_probe_image: Option<LoadProbeImage<'_>>,
        depth: Depth,
    ) -> Result<Vec<Examined>>;

    /// Says that an image of this recipe is about to be built and delivered, so that a slow lookup can start now.
    fn expect_image(&self, _recipe_name: &str) {}

    /// Puts an image that has passed its checks where the hosts can run it.
    fn deliver(&self, image: &Image, layers: &dyn LayerSource) -> Result<()>;

    /// Holds hosts for a run of an image that has been delivered.
    fn allocate(&self, image: &Image, need: &Need<'_>) -> Result<Box<dyn Allocation>>;

    /// Hosts that can run an image while the builder still checks it, if they cost nothing to hold.
    fn allocate_during_checks(&self, _image: &Image) -> Result<Option<Box<dyn Allocation>>> {
        Ok(None)
    }

    /// The hosts that were left out as unreachable, each with the reason.
    fn lost_hosts(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// The flags that leave these hosts, and any lost ones, out of a run.
    fn exclusion(&self, _hosts: &[&Host]) -> Option<String> {
        None
    }

    /// What [`Self::allocate`] would submit to a scheduler, if anything. A dry run shows it and stops.
    fn submission(&self, _image: &Image, _need: &Need<'_>) -> Result<Option<Submission>> {
        Ok(None)
    }
}

/// The hosts that are held for one run. A launch may use any of them, and several launches may run at once.
pub trait Allocation: Sync {
    fn hosts(&self) -> &[Host];

    /// Waits until no other run uses the hosts' GPUs. Under a scheduler, no lease is needed.
    fn lease_gpus(&self, _holder: &str) -> Result<Vec<Lease>> {
        Ok(Vec::new())
    }

    /// Makes a container of the run's image.
    fn create(&self, host: &Host, spec: ContainerSpec) -> Result<Box<dyn Container>>;

    /// A command with which a user could start the container, if there is one. The `passed` variables get their
    /// values from the user's shell.
    fn shell_command(
        &self,
        _host: &Host,
        _spec: ContainerSpec,
        _passed: &[String],
    ) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// Whether a container on a cluster's host can have a terminal. On a lone host, it always can.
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
