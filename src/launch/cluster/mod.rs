//! One launch over several hosts. Each holds a container, and the launcher on the first reaches the others
//! through rocstack, so an image needs no sshd and no key.

pub mod engines;
mod gang;
mod watch;

use std::collections::BTreeSet;
use std::io::Read;

pub(super) use gang::Holders;

use super::{CONTROL_DIR, Finished, INFINIBAND, Launch, Limits, Node, slurm};
use crate::engine::{ContainerSpec, Network, Volume};
use crate::error::{Context, Result};
use crate::host::network::Interface;
use crate::oci::image::parse_env;
use crate::rt::stream::Body;
use crate::rt::streamed::{Sink, Streamed};
use crate::{mpi, rt};

/// How many hosts are dealt with at once.
pub const FAN_OUT: usize = 32;

/// What each container has in [`CONTROL_DIR`].
pub(super) const SCRIPTS: [(&str, &str); 4] = [
    ("hold.sh", include_str!("hold.sh")),
    ("start.sh", include_str!("start.sh")),
    ("agent.sh", include_str!("agent.sh")),
    ("rank.sh", include_str!("rank.sh")),
];

/// A host's way to run the image: its engine, or Apptainer through srun.
pub trait Runtime: Sync {
    /// A container with [`SCRIPTS`] in it.
    fn enclose(&self, spec: ContainerSpec) -> Result<Box<dyn Enclosure>>;
}

/// A container of either runtime. Dropping it removes it.
pub trait Enclosure: Send + Sync {
    /// Its first process.
    fn hold(&self, input: Body) -> Streamed;
    fn spawn(&self, argv: Vec<String>, input: Option<Body>) -> Streamed;
    fn listing(&self) -> Result<Vec<String>>;
    fn starved(&self) -> bool;
    fn answers(&self) -> bool;
    /// A tar archive of `path`, whose entries start with its last part. Without one, [`Kind::Missing`].
    ///
    /// [`Kind::Missing`]: crate::error::Kind::Missing
    fn archive(&self, path: &str) -> Result<Box<dyn Read + '_>>;
    /// Removes it, and says so if it cannot.
    fn release(&mut self) -> Result<()>;
}

pub struct Member<'a> {
    pub node: Node,
    pub interface: Interface,
    pub runtime: Box<dyn Runtime + 'a>,
}

pub struct Cluster<'a> {
    pub members: Vec<Member<'a>>,
    /// The Slurm job that holds the hosts, if one does.
    pub job: Option<slurm::Job>,
}

pub(super) fn addresses(members: &[Member<'_>]) -> Vec<String> {
    members.iter().map(|member| member.interface.address.to_string()).collect()
}

impl Cluster<'_> {
    pub fn run(
        &self,
        launch: &Launch,
        limits: Limits,
        input: Option<Body>,
        sink: Sink<'_>,
    ) -> Result<Finished> {
        let members = launch.hosts_among(&self.members);
        let containers =
            rt::parallel(&Vec::from_iter(members.iter().enumerate()), FAN_OUT, |(index, member)| {
                member.runtime.enclose(self.spec(launch, members, *index)).context(&member.node.name)
            })?;
        let mut finished = gang::run(members, containers, launch, limits, input, sink)?;
        if let Some(trouble) = self.job.as_ref().map(slurm::Job::trouble).transpose()?.flatten() {
            finished.ending.troubles.insert(0, trouble);
        }
        Ok(finished)
    }

    fn spec(&self, launch: &Launch, members: &[Member<'_>], index: usize) -> ContainerSpec {
        let Member { node, interface, .. } = &members[index];
        let mut launch = launch.clone();
        if node.host.has_infiniband() && !launch.devices.iter().any(|device| device.starts_with(INFINIBAND)) {
            launch.devices.push(INFINIBAND.to_owned());
        }
        let mut spec = node.spec(&launch);
        let subnets = BTreeSet::from_iter(members.iter().map(|member| member.interface.subnet.to_string()));
        let mut env =
            mpi::cluster_env(&format!("{CONTROL_DIR}/agent.sh"), &Vec::from_iter(subnets).join(","));
        env.extend(parse_env([
            // The sign asks for this name and not all that start with it.
            format!("NCCL_SOCKET_IFNAME=={}", interface.name),
            format!("GLOO_SOCKET_IFNAME={}", interface.name),
            format!("MASTER_ADDR={}", members[0].interface.address),
            "MASTER_PORT=29500".to_owned(),
        ]));
        // Open MPI refuses to be told both what to use and what to avoid.
        env.retain(|name, _| {
            !spec.env.contains_key(&name.replace("_if_include", "_if_exclude"))
                || !name.ends_with("_if_include")
        });
        // Once it may oversubscribe, Open MPI 5 puts every rank on the first host under most mappings.
        if launch
            .mpirun
            .as_ref()
            .is_some_and(|mpirun| mpirun.other.is_some() || mpi::maps_ranks(&mpirun.args))
        {
            spec.env.retain(|name, _| !name.contains("_MCA_rmaps_") || launch.variables().contains_key(name));
        }
        spec.env = env.into_iter().chain(spec.env).collect();
        let next = &members[(index + 1) % members.len()].interface;
        spec.argv = vec![format!("{CONTROL_DIR}/hold.sh"), interface.name.clone(), next.address.to_string()];
        spec.volumes.push(Volume::scratch(CONTROL_DIR));
        ContainerSpec { network: Network::Host, stdin: true, auto_remove: true, ..spec }
    }
}
