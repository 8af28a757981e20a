//! Turns what was read from machines into a run's hosts, each with its GPUs and its interface chosen.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::OnceLock;

use itertools::Itertools;
use rustix::process::getuid;

use crate::error::{Context, Error, Result};
use crate::format::output::HealthCheck;
use crate::host::limits::HardLimits;
use crate::host::network::{self, Interface, InterfaceChoice};
use crate::host::select::{self, GpuChoice};
use crate::host::{Depth, Host, HostFiles, HostInfo, short_name};
use crate::runtime::{LazyRuntime, Root, Runtime, RuntimeChoice};

#[derive(Clone, Default)]
pub struct SurveyOptions {
    /// `--host-root`
    pub host_root: Option<PathBuf>,
    /// `--gpus`
    pub gpus: Option<Vec<usize>>,
    /// `--iface`
    pub interface: Option<InterfaceChoice>,
}

impl SurveyOptions {
    pub fn canonical_host_root(&self) -> Result<Option<PathBuf>> {
        let root = self.host_root.as_ref().map(fs_err::canonicalize);
        root.transpose().bad_input().context("--host-root")
    }

    /// The one host of a run that names none.
    pub fn lone_host(&self, info: HostInfo) -> Result<Host> {
        let variable = |name| std::env::var(name).ok();
        let choice = GpuChoice {
            indices: self.gpus.clone(),
            visible: variable("ROCR_VISIBLE_DEVICES"),
            visible_to_hip: variable("HIP_VISIBLE_DEVICES"),
        };
        let selection = select::choose(&info, &choice, getuid().as_raw())?;
        Ok(Host {
            selection,
            ..Host::alone(info)
        })
    }

    /// Describes one of a cluster's machines. With `--host-root`, its GPUs are read under its name there.
    pub fn machine(&self, name: &str, files: HostFiles, depth: Depth) -> Result<Machine> {
        let interfaces = files.interfaces();
        let visible = files.visible.clone();
        let info = match self.canonical_host_root()? {
            Some(root) => HostInfo::under(&root.join(short_name(name)), depth),
            None => HostInfo::new("/".into(), files),
        };
        Ok(Machine {
            info,
            interfaces,
            assigned: None,
            visible,
        })
    }

    /// Turns named machines into a cluster's hosts.
    pub fn cluster(&self, machines: Vec<(String, Machine)>) -> Result<Vec<Host>> {
        let candidates = machines
            .iter()
            .map(|(name, machine)| (name.as_str(), machine.interfaces.clone()))
            .collect_vec();
        let assigned: Option<Vec<_>> = machines
            .iter()
            .map(|(_, machine)| machine.assigned.clone())
            .collect();
        let interfaces = match assigned {
            Some(interfaces) => network::in_one_subnet(interfaces),
            None => network::choose(&candidates, self.interface.as_ref())?,
        };
        let mut hosts = Vec::new();
        for ((name, Machine { info, visible, .. }), interface) in
            machines.into_iter().zip(interfaces)
        {
            let choice = GpuChoice {
                indices: self.gpus.clone(),
                visible,
                visible_to_hip: None,
            };
            let selection = select::choose(&info, &choice, getuid().as_raw()).context(&name)?;
            hosts.push(Host {
                id: hosts.len(),
                name,
                info,
                selection,
                interface: Some(interface),
            });
        }
        Ok(hosts)
    }
}

/// A host before its GPUs and its interface are chosen.
#[derive(Clone)]
pub struct Machine {
    pub info: HostInfo,
    interfaces: Vec<Interface>,
    /// The interface by which the other hosts reach this one, if a scheduler says so.
    assigned: Option<Interface>,
    /// `ROCR_VISIBLE_DEVICES`, as a scheduler set it there.
    visible: Option<String>,
}

impl Machine {
    pub fn alone(info: HostInfo) -> Self {
        Self {
            info,
            interfaces: Vec::new(),
            assigned: None,
            visible: None,
        }
    }

    pub fn assign_address(&mut self, address: Ipv4Addr) {
        self.assigned = self
            .interfaces
            .iter()
            .find(|interface| interface.address == address)
            .cloned();
    }
}

/// What `doctor` is told of a host.
pub struct Examined {
    /// Empty for the one host of a back end that names none.
    pub name: String,
    /// The health of each of the host's runtimes.
    pub runtimes: Vec<HealthCheck>,
    pub machine: Result<Machine>,
    pub limits: Option<HardLimits>,
}

/// The result of a survey, kept so that the hosts are read only once.
#[derive(Default)]
pub struct Surveyed(OnceLock<Vec<Host>>);

impl Surveyed {
    pub fn get_or_read(&self, read: impl FnOnce() -> Result<Vec<Host>>) -> Result<Vec<Host>> {
        if let Some(hosts) = self.0.get() {
            return Ok(hosts.clone());
        }
        let hosts = read()?;
        Ok(self.0.get_or_init(|| hosts).clone())
    }
}

pub fn check_runtime(runtime: &LazyRuntime) -> HealthCheck {
    match runtime.get().and_then(Runtime::info) {
        Ok(info) => HealthCheck::ok("engine", info.description.clone()),
        Err(error) => HealthCheck::error("engine", &error),
    }
}

/// A runtime that does not work is an error only if it is needed.
pub fn check_both_runtimes(runtime: &LazyRuntime) -> Vec<HealthCheck> {
    let chosen = runtime
        .get()
        .and_then(Runtime::info)
        .map(|info| info.is_native);
    let mut checks = Vec::new();
    for (name, tried) in ["engine", "native"].into_iter().zip(runtime.try_both()) {
        let is_needed = match runtime.choice() {
            RuntimeChoice::Auto => chosen.is_err(),
            RuntimeChoice::Docker => name == "engine",
            RuntimeChoice::Native => name == "native",
        };
        let is_chosen = chosen
            .as_ref()
            .is_ok_and(|is_native| *is_native == (name == "native"));
        checks.push(match tried {
            Ok(description) if is_chosen => HealthCheck::ok(name, description),
            Ok(description) => HealthCheck::ok(name, format!("{description}; not in use")),
            Err(error) if is_needed || is_chosen => HealthCheck::error(name, &error),
            Err(error) => HealthCheck::ok(name, format!("not needed, and does not work: {error}")),
        });
    }
    checks
}

/// One of rocstack's images on a runtime, to look at its host with.
pub fn any_root(runtime: &dyn Runtime) -> Result<Root> {
    runtime.any_root()?.ok_or_else(|| {
        Error::environment("the engine has no image to look at its host with")
            .help("name a recipe, or run one there first")
    })
}
