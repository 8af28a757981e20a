//! The nodes that a run's Pods are on, as its hosts.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use itertools::Itertools;

use super::container::PodContainer;
use super::pods::{Pod, PodGroup};
use crate::backend::survey::Machine;
use crate::backend::{Allocation, FAN_OUT, SurveyOptions};
use crate::error::{Context, Error, Result};
use crate::host::limits::{self, HardLimits};
use crate::model::fault::Fault;
use crate::runtime::{Container, ContainerSpec};
use crate::session::Session;

use crate::host::{Depth, Host, HostFiles};
use crate::rt::{self, lock};
use crate::store::Store;
use crate::text::size;

pub struct PodAllocation {
    store: Arc<Store>,
    group: PodGroup,
    /// `hosts` and `kept_files` are in the order of the group's Pods.
    hosts: Vec<Host>,
    kept_files: Vec<Mutex<BTreeSet<String>>>,
}

/// Reads a node from inside its Pod, which sees only its own GPUs.
pub fn read_node(
    Pod { status, link }: &Pod,
    options: &SurveyOptions,
    depth: Depth,
) -> Result<Machine> {
    let mut files = HostFiles::parse(&link.output(&HostFiles::probe("/", depth), None)?);
    files.set_host_name(status.node());
    let mut machine = options.machine(status.node(), files, depth)?;
    if options.interface.is_none() {
        let address = status
            .address()
            .ok_or_else(|| Error::environment("its Pod has no IPv4 address"))?;
        machine.assign_address(address);
    }
    Ok(machine)
}

pub fn read_limits(pod: &Pod) -> Result<HardLimits> {
    Ok(HardLimits::parse(
        &pod.link.output(&limits::PROBE.map(String::from), None)?,
    ))
}

impl PodAllocation {
    pub fn new(
        session: &Session,
        group: PodGroup,
        options: &SurveyOptions,
        gpu_resource: &str,
    ) -> Result<Self> {
        let machines = rt::parallel(&group.pods, FAN_OUT, |pod| {
            Ok((
                pod.status.node().to_owned(),
                read_node(pod, options, Depth::Run).context(pod.status.node())?,
            ))
        })?;
        // The scheduler has chosen the GPUs, so `--gpus` has only said how many.
        let options = SurveyOptions {
            gpus: options.gpus.clone().filter(Vec::is_empty),

            ..options.clone()
        };
        let mut hosts = options.cluster(machines)?;
        let obstacles = rt::parallel(&hosts, FAN_OUT, |host| {
            let pod = &group.pods[host.id];
            require_granted_gpus(host, pod, gpu_resource)?;
            closed_gpus(host, pod)
        })?;
        for (host, obstacle) in hosts.iter_mut().zip(obstacles) {
            host.selection.obstacle = obstacle.or(host.selection.obstacle.take());
        }
        if let Some(host) = hosts.iter().find(|host| host.info.has_infiniband)
            && let Some(bytes) = read_limits(&group.pods[host.id])?.memlock
        {
            session.events.warn(format_args!(
                "the Pods can lock only {} of memory, which is too little for RDMA unless they run as root with IPC_LOCK",
                size(bytes)
            ));
        }
        let kept_files = hosts.iter().map(|_| Mutex::default()).collect();
        Ok(Self {
            store: session.store.clone(),
            group,
            hosts,
            kept_files,
        })
    }
}

/// Fails if the Pod sees fewer GPUs than it was granted. Otherwise a broken node would only skip optional suites.
fn require_granted_gpus(host: &Host, pod: &Pod, resource: &str) -> Result<()> {
    let granted = pod.status.granted(resource);
    let seen = host.selection.gpus.len();
    if seen < granted {
        return Err(Error::environment(format!(
            "the Pod on {} was given {granted} {resource}, and sees {seen}",
            host.name
        ))
        .help("check that node's device plugin"));
    }
    Ok(())
}

/// An obstacle if the Pod's user may not open the GPUs' device nodes. A Pod's groups are fixed before its node is
/// known, so rocstack cannot add the devices' groups, as it does for a container.
fn closed_gpus(host: &Host, Pod { link, .. }: &Pod) -> Result<Option<Error>> {
    if host.selection.gpus.is_empty() {
        return Ok(None);
    }
    let listing = link
        .output(&link.task(&["closed_nodes"]), None)
        .context(&host.name)?;
    let (nodes, groups): (Vec<_>, BTreeSet<_>) = listing
        .lines()
        .filter_map(|line| line.split_once(' '))
        .unzip();
    Ok(nodes.first().map(|node| {
        Error::environment(format!("its Pod's user may not open {node}")).help(format!(
            "put `spec: {{securityContext: {{supplementalGroups: [{}]}}}}` in --kube-patch",
            groups.iter().join(", ")
        ))
    }))
}

impl Allocation for PodAllocation {
    fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    fn create(&self, host: &Host, spec: ContainerSpec) -> Result<Box<dyn Container>> {
        match PodContainer::create(
            &self.group.pods[host.id],
            &self.store,
            &mut lock(&self.kept_files[host.id]),
            &host.selection.gpus,
            spec,
        ) {
            Ok(container) => Ok(Box::new(container)),
            Err(error) => Err(self
                .group
                .fault(&[host.id])?
                .map_or(error, Error::environment)),
        }
    }

    fn has_terminals(&self) -> bool {
        true
    }

    fn fault(&self, hosts: &[Host]) -> Result<Option<Fault>> {
        self.group
            .fault(&hosts.iter().map(|host| host.id).collect_vec())
    }

    fn release(mut self: Box<Self>, _has_passed: bool) -> Result<()> {
        self.group.delete().context("deleting the Pods")
    }
}
