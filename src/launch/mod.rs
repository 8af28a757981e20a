//! Starts an argv in an image, alone or as the ranks of a job: on one engine, on several, or on Slurm.

pub mod cluster;
mod collect;
mod command;
pub mod interactive;
pub mod placement;
mod site;
pub mod slurm;
mod supervise;

pub use collect::{collect_artifacts, collect_folder};
pub use command::{EMULATOR, EmulatedGpus, Launch, MAX_GPUS_PER_RANK, Mpirun};
pub use site::{Node, Site, memlock_limit};
pub use supervise::{Ending, Limits};

use crate::error::Result;
use cluster::{Cluster, Enclosure};

/// Folders that the ranks can write to, and that are read back afterwards.
pub const LOG_DIR: &str = "/rocstack/logs";
pub const LOADER_DIR: &str = "/rocstack/loader";
pub const EMULATOR_DIR: &str = "/rocstack/emulator";
/// The scripts through which rocstack and a cluster's launcher reach each other.
const CONTROL_DIR: &str = "/rocstack/control";
const INFINIBAND: &str = "/dev/infiniband";

/// The start of a host's name, which is fit for a folder.
pub fn short_name(host: &str) -> String {
    crate::recipe::Name::from_lossy(host.split(' ').next().unwrap_or_default()).to_string()
}

/// Where launches run.
pub enum Venue<'a> {
    Alone(Box<Node>, Site<'a>),
    Cluster(Cluster<'a>),
}

/// A launch that is over, with its files still to be had.
pub struct Finished {
    pub ending: Ending,
    /// Those that are within reach, each with a name for its host's folder if there are several.
    pub containers: Vec<(String, Box<dyn Enclosure>)>,
    _holders: Option<cluster::Holders>,
}

impl Finished {
    /// Removes the containers, and says so if that fails.
    pub fn release(mut self) -> Result<()> {
        self.containers.iter_mut().try_for_each(|(_, container)| container.release())
    }
}

impl Venue<'_> {
    pub fn nodes(&self) -> Vec<&Node> {
        match self {
            Self::Alone(node, _) => vec![node],
            Self::Cluster(cluster) => cluster.members.iter().map(|member| &member.node).collect(),
        }
    }

    /// The argv on the first host.
    pub fn command(&self, launch: &Launch) -> Vec<String> {
        match self {
            Self::Alone(..) => launch.command(),
            Self::Cluster(cluster) => launch.command_on(&cluster::addresses(&cluster.members), 0),
        }
    }

    pub fn run(
        &self,
        launch: &Launch,
        limits: Limits,
        mut output: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Finished> {
        match self {
            Self::Alone(node, site) => {
                let container = site.create(&site.spec(node, launch)?)?;
                let ending = supervise::supervise(&container, limits, output)?;
                Ok(Finished {
                    ending,
                    containers: vec![(String::new(), Box::new(container))],
                    _holders: None,
                })
            }
            Self::Cluster(cluster) => cluster.run(launch, limits, None, &mut |_, bytes| output(bytes)),
        }
    }

    /// Gives back the nodes of a Slurm job that rocstack submitted.
    pub fn close(self, passed: bool) -> Result<()> {
        match self {
            Self::Cluster(Cluster { job: Some(job), .. }) => job.end(passed),
            _ => Ok(()),
        }
    }
}
