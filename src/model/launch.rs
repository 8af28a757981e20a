//! What is started on the hosts. A launch is derived from a workload and its placement, and is never stored.

use super::bench::{Mount, is_cdi_name};
use super::display_in_lower_case;
use crate::oci::image::Env;
use crate::text::size;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

pub const DEFAULT_WORKDIR: &str = "/tmp";

#[derive(Clone, Copy, Debug)]
#[cfg_attr(test, derive(Serialize))]
pub struct Limits {
    /// Zero means none, as for timeout(1).
    pub timeout: Duration,
    pub kill_after: Duration,
    /// The longest that a launch may print nothing.
    pub stall: Option<Duration>,
}

impl Limits {
    /// When the timeout ends, for a launch that starts now.
    pub fn deadline(self) -> Option<Instant> {
        if self.timeout.is_zero() {
            None
        } else {
            Instant::now().checked_add(self.timeout)
        }
    }
}

/// What to start, on any host.
#[derive(Clone, Debug, Default)]
#[cfg_attr(test, derive(Serialize))]
pub struct Launch {
    pub argv: Vec<String>,
    /// `None` runs the command once, with no launcher.
    pub mpirun: Option<Mpirun>,
    pub env: Env,
    /// Variables whose values come from the caller's environment, and are never recorded.
    pub passed: Vec<String>,
    pub workdir: Option<String>,
    pub mounts: Vec<Mount>,
    pub devices: Vec<String>,
    pub memory: Option<u64>,
    pub wants_gpus: bool,
    /// The GPUs to emulate, if the launch wants any.
    pub emulated: Option<EmulatedGpus>,
    /// Has the dynamic loader write what each rank loads to a file.
    pub watch_loader: bool,
    /// Preloads the image's tracer.
    pub trace: bool,
    /// A profiler's argv, to go in front of each rank's.
    pub wrap: Vec<String>,
    /// The number of GPUs that each rank sees. The others are hidden from it.
    pub gpus_per_rank: Option<u32>,
    /// Has mpirun mark each line with its rank.
    pub tag_output: bool,
    /// Keeps the core files of the processes that crash.
    pub keeps_cores: bool,
    /// The kind of mpirun that the image has, if it has one.
    pub mpi: Option<Mpi>,
    /// A bench is watched, so that a failure can be explained, unless its image has no bash.
    #[cfg_attr(test, serde(skip))]
    pub watch: Option<LogRequest>,
}

impl Launch {
    pub fn ranks(&self) -> u32 {
        self.mpirun.as_ref().map_or(1, |mpirun| mpirun.ranks)
    }

    pub fn workdir(&self) -> &str {
        self.workdir.as_deref().unwrap_or(DEFAULT_WORKDIR)
    }

    /// The settings that can be checked inside the container, each as a key, a name and a value.
    pub fn settings(&self) -> Vec<(Setting, String, String)> {
        let mut settings = Vec::new();
        // `paths` may have put a value under the name of a variable that is passed through.
        for (name, value) in &self.env {
            if !self.passed.contains(name) {
                settings.push((Setting::Env, name.clone(), value.clone()));
            }
        }
        if let Some(folder) = &self.workdir {
            settings.push((Setting::Workdir, folder.clone(), String::new()));
        }
        for mount in &self.mounts {
            settings.push((Setting::Mounts, mount.target.clone(), String::new()));
        }
        // A CDI name stands for nodes that only the engine knows, and the engine refuses one that it lacks.
        for device in self.devices.iter().filter(|device| !is_cdi_name(device)) {
            settings.push((Setting::Devices, device.clone(), String::new()));
        }
        if let Some(bytes) = self.memory {
            let name = format!("a limit of {}", size(bytes));
            settings.push((Setting::Memory, name, bytes.to_string()));
        }
        settings
    }

    /// Whether the watching library is preloaded into the launch's processes.
    pub fn is_preloaded(&self) -> bool {
        let opts_out = self
            .env
            .get("ROCSTACK_NO_PRELOAD")
            .is_some_and(|value| !value.is_empty());
        self.watch.is_some() && !opts_out
    }

    pub fn wants_real_gpus(&self) -> bool {
        self.wants_gpus && self.emulated.is_none()
    }

    pub fn emulated_gpus(&self) -> Option<&EmulatedGpus> {
        self.emulated.as_ref().filter(|_| self.wants_gpus)
    }

    pub fn other_launcher(&self) -> Option<&[String]> {
        self.mpirun.as_ref()?.other.as_deref()
    }

    /// The hosts that the launch runs on: with no launcher, only the first.
    pub fn hosts_among<'a, T>(&self, hosts: &'a [T]) -> &'a [T] {
        if self.mpirun.is_some() {
            hosts
        } else {
            hosts.get(..1).unwrap_or_default()
        }
    }

    pub fn is_under_mpirun(&self) -> bool {
        self.mpirun.is_some() && self.other_launcher().is_none()
    }

    /// A launcher that is told its host's index, as torchrun is, has to be started on each.
    pub fn starts_on_each_host(&self) -> bool {
        self.other_launcher()
            .into_iter()
            .flatten()
            .any(|word| word.contains("{HOST_INDEX}"))
    }
}

/// A key of a suite that sets up its container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Env,
    Workdir,
    Mounts,
    Devices,
    Memory,
}

display_in_lower_case!(Setting);

/// The kinds of mpirun, which differ in their options and variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mpi {
    /// Open MPI 4 or older.
    OpenMpi4,
    OpenMpi5,
    /// Open MPI 6 or newer.
    OpenMpi6,
    /// MPICH, or any other MPI with its launcher, Hydra.
    Mpich,
    /// Intel MPI, whose Hydra has other options for hosts.
    Intel,
    /// An unknown mpirun gets only `-np`, which every mpirun takes.
    Unknown,
}

impl Mpi {
    pub fn has_hydra(self) -> bool {
        matches!(self, Self::Mpich | Self::Intel)
    }
}

/// When a watched launch has RCCL write its own log to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogRequest {
    Never,
    /// Log, unless the user has set `NCCL_DEBUG`.
    Unasked,
    /// Log, unless the user's `NCCL_DEBUG` already shows the transport.
    Needed,
}

/// The emulated GPUs of each host.
#[derive(Clone, Debug, Default)]
#[cfg_attr(test, derive(Serialize))]
pub struct EmulatedGpus {
    pub count: u32,
    /// The gfx targets, separated by commas. A process gets the first for which it has code.
    pub gfx: String,
}

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(Serialize))]
pub struct Mpirun {
    pub ranks: u32,
    pub args: Vec<String>,
    /// Another launcher's argv, in place of mpirun and `args`.
    pub other: Option<Vec<String>>,
}
