//! One launch over several hosts.
//!
//! Each host has a container whose first process is an agent, `agent.sh`. The launcher starts on the first
//! host. In place of ssh it calls `rsh.sh`, which asks the supervisor here to start its command on another
//! host. So an image needs no sshd and no key.

mod agents;
mod faults;
mod supervisor;

pub(super) use agents::Agents;
use std::hash::{BuildHasher, RandomState};

use itertools::Itertools;

use super::spec::container_spec;
use super::{CONTROL_DIR, FinishedLaunch, Io, argv};
use crate::backend::{Allocation, FAN_OUT};
use crate::error::{Context, Result};
use crate::host::Host;
use crate::host::network::Interface;
use crate::model::launch::{Launch, Limits, Mpi};
use crate::oci::image::Env;
use crate::rt;
use crate::runtime::{ContainerSpec, Network, Volume, mpi};

/// What each container has in [`CONTROL_DIR`].
const SCRIPTS: [(&str, &str); 4] = [
    ("agent.sh", include_str!("agent.sh")),
    ("start.sh", include_str!("start.sh")),
    ("rsh.sh", include_str!("rsh.sh")),
    ("rank.sh", include_str!("rank.sh")),
];

pub(super) fn run(
    allocation: &dyn Allocation,
    hosts: &[Host],
    launch: &Launch,
    limits: Limits,
    io: Io<'_>,
) -> Result<FinishedLaunch> {
    let interfaces = hosts
        .iter()
        .filter_map(|host| host.interface.as_ref())
        .collect_vec();
    let numbered = hosts.iter().enumerate().collect_vec();
    // Launches share their hosts' ports. These lie below the ones that the kernel and Kubernetes hand out.
    let port = 20_000 + RandomState::new().hash_one(()) % 9_000;
    let containers = rt::parallel(&numbered, FAN_OUT, |(index, host)| {
        let mut spec = agent_spec(host, launch, &interfaces, *index);
        if !argv::variables(launch).contains_key("MASTER_PORT") {
            spec.env.insert("MASTER_PORT".into(), port.to_string());
        }
        allocation.create(host, spec).context(&host.name)
    })?;
    supervisor::supervise(hosts, containers, launch, limits, io)
}

/// The container of the host that has `interfaces[index]`.
fn agent_spec(
    host: &Host,
    launch: &Launch,
    interfaces: &[&Interface],
    index: usize,
) -> ContainerSpec {
    let mut spec = container_spec(host, launch);
    let own = argv::variables(launch);
    for (name, value) in network_env(host, launch, interfaces, index) {
        // Open MPI refuses to be told both which interfaces to use and which to avoid.
        if !own.contains_key(&name)
            && !own.contains_key(&name.replace("_if_include", "_if_exclude"))
        {
            spec.env.insert(name, value);
        }
    }

    let next = interfaces[(index + 1) % interfaces.len()];
    spec.argv = vec![
        format!("{CONTROL_DIR}/agent.sh"),
        interfaces[index].name.clone(),
        next.address.to_string(),
    ];
    spec.volumes.push(Volume::scratch(CONTROL_DIR));
    spec.files
        .extend(SCRIPTS.map(|(name, text)| (format!("{CONTROL_DIR}/{name}"), text.into())));
    ContainerSpec {
        network: Network::Host,
        stdin: true,
        // rocstack cannot remove a container across a cut link, so each removes itself. The price is that a killed
        // container's files are lost.
        auto_remove: true,
        ..spec
    }
}

/// Keeps MPI, RCCL and PyTorch to the chosen interfaces.
fn network_env(host: &Host, launch: &Launch, interfaces: &[&Interface], index: usize) -> Env {
    let subnets = interfaces
        .iter()
        .map(|interface| interface.subnet)
        .sorted()
        .dedup()
        .join(",");
    let own = &interfaces[index].name;
    let mut env = mpi::cluster_env(launch.mpi, &format!("{CONTROL_DIR}/rsh.sh"), &subnets);
    // MPICH moves its data with UCX or libfabric. Naming one device would hide any RDMA ones from UCX.
    if launch.mpi.is_some_and(Mpi::has_hydra) {
        env.insert("FI_TCP_IFACE".into(), own.clone());
        if !host.info.has_infiniband {
            env.insert("UCX_NET_DEVICES".into(), own.clone());
        }
    }
    // The second `=` asks for this very name, and not all that start with it.
    env.insert("NCCL_SOCKET_IFNAME".into(), format!("={own}"));
    env.insert("GLOO_SOCKET_IFNAME".into(), own.clone());
    env.insert("MASTER_ADDR".into(), interfaces[0].address.to_string());
    env
}
