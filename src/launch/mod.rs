//! Starts a command on some of an allocation's hosts, alone or as ranks, and follows it to its end.

pub mod argv;
mod cluster;
pub mod collect;
mod derive;
pub mod facts;
pub mod placement;
pub mod single;
mod spec;
mod terminal;
mod timer;
pub mod watch;

use std::time::Duration;

pub use derive::launch_for;
pub use terminal::Io;

use crate::backend::Allocation;
use crate::error::Result;
use crate::host::Host;
use crate::model::exit::Exit;
use crate::model::fault::Fault;
use crate::model::launch::{Launch, Limits};
use crate::runtime::Container;

/// Folders that the ranks can write to, and that are read back afterwards.
pub const LOG_DIR: &str = "/rocstack/logs";
pub const LOADER_DIR: &str = "/rocstack/loader";
pub const EMULATOR_DIR: &str = "/rocstack/emulator";
/// The folder of the scripts through which rocstack and a cluster's launcher reach each other.
const CONTROL_DIR: &str = "/rocstack/control";

/// The longest that a host's stacks are waited for.
const UNWIND_TIME: Duration = Duration::from_secs(60);

/// A launch that is over, whose containers still hold its files.
pub struct FinishedLaunch {
    pub exit: Exit,
    /// The containers that can still be reached.
    pub containers: Vec<HostContainer>,
    _agents: Option<cluster::Agents>,
}

pub struct HostContainer {
    /// The name of the host's folder among the results. Empty outside a cluster.
    pub folder: String,
    pub container: Box<dyn Container>,
}

impl FinishedLaunch {
    /// Removes the containers. Unlike dropping them, this reports a failure.
    pub fn remove(mut self) -> Result<Exit> {
        for each in &mut self.containers {
            each.container.remove()?;
        }
        Ok(self.exit)
    }
}

/// Runs `launch` on `hosts`, which may be any of the allocation's. If it is watched, an interrupt is no
/// error here but its [`Stop`].
pub fn run(
    allocation: &dyn Allocation,
    hosts: &[Host],
    launch: &Launch,
    limits: Limits,
    io: Io<'_>,
) -> Result<FinishedLaunch> {
    let hosts = launch.hosts_among(hosts);
    let is_lone_terminal = io.has_terminal && launch.mpirun.is_none() && allocation.has_terminals();
    let mut finished = match hosts {
        [host] if !host.is_in_cluster() || is_lone_terminal => {
            let container =
                allocation.create(host, io.attach(spec::container_spec(host, launch)))?;
            let exit = single::supervise(container.as_ref(), limits, launch.watch.is_some(), io)?;
            FinishedLaunch {
                exit,
                containers: vec![HostContainer {
                    folder: String::new(),
                    container,
                }],
                _agents: None,
            }
        }
        hosts => cluster::run(allocation, hosts, launch, limits, io)?,
    };
    if !finished.exit.is_interrupted()
        && let Some(fault) = allocation.fault(hosts)?
    {
        let faults = &mut finished.exit.faults;
        if let Fault::OutOfMemory { .. } = fault {
            faults.retain(|other| !matches!(other, Fault::OutOfMemory { .. }));
        }
        faults.insert(0, fault);
    }
    Ok(finished)
}

/// What a dry run shows: on one host the command that starts the container, and on a cluster the launcher's.
pub fn shell_command(allocation: &dyn Allocation, launch: &Launch) -> Result<Vec<String>> {
    if let [host] = allocation.hosts()
        && !host.is_in_cluster()
        && let Some(command) =
            allocation.shell_command(host, spec::container_spec(host, launch), &launch.passed)?
    {
        return Ok(command);
    }
    Ok(argv::command(launch, allocation.hosts(), 0))
}

/// The lines of `ps` for a container, or why there are none.
fn list_processes(container: &dyn Container) -> Vec<String> {
    container
        .processes()
        .unwrap_or_else(|error| vec![format!("no list of processes: {error}")])
}
