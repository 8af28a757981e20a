//! Where a command runs: the engine's host, the hosts of `--hosts`, or a Slurm job's nodes.

use std::path::Path;
use std::sync::OnceLock;

use super::Global;
use super::bench_flags::ContainerFlags;
use crate::build::{Destination, Image, Session};
use crate::engine::{Endpoint, Network};
use crate::error::{Context, Error, Result};
use crate::host::lease::Lease;
use crate::host::network::{self, Interface};
use crate::host::{Host, Readings};
use crate::launch::cluster::engines::Engines;
use crate::launch::cluster::{Cluster, FAN_OUT, Member, Runtime};
use crate::launch::slurm::{self, Apptainer, Sandboxes};
use crate::launch::{Node, Site, Venue};
use crate::rt;

/// Puts any image with bash on the session's engine or elsewhere, and gives its name there.
pub trait AnyImage: FnOnce(Option<&dyn Destination>) -> Result<String> {}
impl<F: FnOnce(Option<&dyn Destination>) -> Result<String>> AnyImage for F {}

enum Way<'a> {
    Alone,
    Engines(Engines<'a>),
    Slurm(Sandboxes<'a>),
}

pub struct Place<'a> {
    pub session: &'a Session,
    pub global: &'a Global,
    pub flags: &'a ContainerFlags,
    way: Way<'a>,
    /// On a cluster, with their interfaces.
    surveyed: OnceLock<(Vec<Node>, Vec<Interface>)>,
}

impl<'a> Place<'a> {
    /// Connects to any `--hosts`, so that one that is away shows before a long build.
    pub fn open(session: &'a Session, global: &'a Global, flags: &'a ContainerFlags) -> Result<Self> {
        let way = match flags.place.hosts()? {
            Some(hosts) => Way::Engines(Engines::connect(session, &hosts)?),
            None if flags.place.slurm => Way::Slurm(Sandboxes(session)),
            None => Way::Alone,
        };
        Ok(Self { session, global, flags, way, surveyed: OnceLock::new() })
    }

    /// Where the image has to go, if not to the session's engine.
    pub fn elsewhere(&self) -> Option<&dyn Destination> {
        match &self.way {
            Way::Alone => None,
            Way::Engines(engines) => Some(engines),
            Way::Slurm(sandboxes) => Some(sandboxes),
        }
    }

    /// The hosts, once they have been looked at.
    pub fn nodes(&self) -> Vec<&Node> {
        self.surveyed.get().into_iter().flat_map(|(nodes, _)| nodes).collect()
    }

    /// Looks at the hosts. Slurm's are not asked for until there is an image to run on them.
    pub fn survey(&self, any_image: impl AnyImage) -> Result<()> {
        let surveyed = match &self.way {
            _ if self.surveyed.get().is_some() => return Ok(()),
            Way::Slurm(_) => return Ok(()),
            Way::Alone => {
                let host = host(self.session, self.global, || any_image(None))?;
                (vec![self.flags.lone_node(host)?], Vec::new())
            }
            Way::Engines(engines) => {
                let image = any_image(Some(engines))?;
                self.join(rt::parallel(&engines.hosts, FAN_OUT, |host| {
                    let readings =
                        Readings::through(&host.engine, &image, Network::Host).context(&host.name)?;
                    Ok((host.name.clone(), readings))
                })?)?
            }
        };
        self.surveyed.get_or_init(|| surveyed);
        Ok(())
    }

    /// The value of `gpu_targets: auto`.
    pub fn auto_targets(&self, any_image: impl AnyImage) -> Result<String> {
        self.survey(any_image)?;
        let unknown = Error::input(
            "gpu_targets is `auto`, but Slurm's nodes are not asked for until the image is built",
        )
        .help("name the targets, as in `--set gpu_targets=gfx942`");
        self.nodes().first().ok_or(unknown)?.allocation.auto_targets()
    }

    /// With `--host-root`, a host's GPUs are read under its name there.
    fn join(&self, hosts: Vec<(String, Readings)>) -> Result<(Vec<Node>, Vec<Interface>)> {
        let all = Vec::from_iter(hosts.iter().map(|(name, readings)| (name.as_str(), readings.interfaces())));
        let interfaces = network::choose(&all, self.flags.place.iface.as_ref())?;
        let root = host_root(self.global)?;
        let node = |(name, readings): (String, Readings)| {
            let visible = readings.visible.clone();
            let host = match &root {
                Some(root) => Host::under(&root.join(crate::launch::short_name(&name))),
                None => Host::new("/".into(), readings),
            };
            Ok(Node { allocation: self.flags.allocate(&host, visible).context(&name)?, host, name })
        };
        Ok((hosts.into_iter().map(node).collect::<Result<_>>()?, interfaces))
    }

    /// The sbatch command, if a job has to be submitted.
    pub fn sbatch(&self, name: &str) -> Option<Vec<String>> {
        let flags = &self.flags.place;
        let nodes = self.flags.ranks.zip(flags.ranks_per_host).map(|(ranks, each)| ranks.div_ceil(each));
        (flags.slurm && slurm::enclosing().is_none()).then(|| slurm::sbatch(name, nodes, &flags.slurm_arg))
    }

    /// The surveyed hosts or Slurm's nodes, ready to run an image that has been delivered.
    pub fn venue<'b>(&'b self, image: &'b Image) -> Result<Venue<'b>> {
        let (session, (nodes, interfaces)) = (self.session, self.surveyed.get().cloned().unwrap_or_default());
        let members = |nodes: Vec<Node>, interfaces: Vec<Interface>, runtimes: Vec<Box<dyn Runtime + 'b>>| {
            let parts = nodes.into_iter().zip(interfaces).zip(runtimes);
            parts.map(|((node, interface), runtime)| Member { node, interface, runtime }).collect()
        };
        match &self.way {
            Way::Alone => {
                let node = nodes
                    .into_iter()
                    .next()
                    .ok_or_else(|| Error::environment("the host was not looked at"))?;
                // Not by its tag, which another store's `gc` can remove.
                let name = session.own_name(&image.digest);
                Ok(Venue::Alone(node.into(), Site::new(session.engine()?, &name, &session.events)))
            }
            Way::Engines(engines) => {
                let name = session.own_name(&image.digest);
                let sites = engines
                    .hosts
                    .iter()
                    .map(|host| Box::new(Site::new(&host.engine, &name, &session.events)) as _);
                Ok(Venue::Cluster(Cluster {
                    members: members(nodes, interfaces, sites.collect()),
                    job: None,
                }))
            }
            Way::Slurm(_) => {
                let job = self.slurm_job(&image.stack.name)?;
                let look = |node: &String| Ok((node.clone(), job.look_at(node).context(node)?));
                let (nodes, interfaces) = self.join(rt::parallel(&job.nodes()?, FAN_OUT, look)?)?;
                let runtimes = nodes
                    .iter()
                    .map(|node| Box::new(Apptainer::new(&session.store, &image.config, &job, node)) as _);
                let runtimes = runtimes.collect();
                Ok(Venue::Cluster(Cluster { members: members(nodes, interfaces, runtimes), job: Some(job) }))
            }
        }
    }

    fn slurm_job(&self, name: &str) -> Result<slurm::Job> {
        if let Some(sbatch) = self.sbatch(name) {
            return slurm::Job::submit(self.session, &sbatch);
        }
        let id = slurm::enclosing().unwrap_or_default();
        if !self.flags.place.slurm_arg.is_empty() {
            self.session.events.warn(format_args!("--slurm-arg has no effect inside job {id}"));
        }
        Ok(slurm::Job::adopt(id))
    }

    /// Waits until no other run is using the hosts' GPUs. On Slurm, that is Slurm's job.
    pub fn lease(&self, holder: &str) -> Result<Vec<Lease>> {
        let engines = match &self.way {
            Way::Alone => vec![self.session.engine()?],
            Way::Engines(engines) => engines.hosts.iter().map(|host| &host.engine).collect(),
            Way::Slurm(_) => Vec::new(),
        };
        let mut hosts = Vec::from_iter(
            engines.into_iter().zip(self.nodes()).filter(|(_, node)| !node.allocation.gpus.is_empty()),
        );
        // Always in one order, so that two runs never wait for each other.
        hosts.sort_by_key(|(engine, _)| engine.info().ok().map(|info| &info.hostname));
        let leases = hosts.into_iter().map(|(engine, Node { host, allocation, .. })| {
            host.lease(&allocation.gpus, holder, engine, &self.session.events)
        });
        leases.collect()
    }
}

fn host_root(global: &Global) -> Result<Option<std::path::PathBuf>> {
    global
        .host_root
        .as_ref()
        .map(|root| fs_err::canonicalize(root).bad_input().context("--host-root"))
        .transpose()
}

/// The engine's host. `any_image` is called only if it has to be looked at through the engine.
pub fn host(session: &Session, global: &Global, any_image: impl FnOnce() -> Result<String>) -> Result<Host> {
    if let Some(root) = host_root(global)? {
        return Ok(Host::under(&root));
    }
    let here = Host::under(Path::new("/"));
    if Endpoint::chosen().ok().is_none_or(|endpoint| endpoint.is_local()) && !here.lacks_device_nodes() {
        return Ok(here);
    }
    Ok(Host::new("/".into(), Readings::through(session.engine()?, &any_image()?, Network::None)?))
}
