//! A case, as a bundle records it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bench::{Expect, MAX_GPUS_PER_RANK, MAX_RANKS, Mount, is_cdi_name};
use super::metric::MetricSpec;
use super::point::Point;
use super::required;
use super::spread::Spread;
use crate::error::{Error, Result};
use crate::oci::image::Env;
use crate::text::size;

/// Names a case. It is the same for all its repeats.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CaseId {
    pub suite: String,
    pub bin: String,
    pub sweep: Point,
}

impl Display for CaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} / {}", self.suite, self.sweep.after(&self.bin))
    }
}

/// One command of a suite, with all that is needed to run and judge it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub suite: String,
    pub bin: String,
    /// The values of the variables that its suite sweeps.
    #[serde(default, skip_serializing_if = "Point::is_empty")]
    pub sweep: Point,
    pub repeat: u32,
    pub launch: Launch,
    #[serde(default)]
    pub spread: Spread,
    pub limits: Limits,
    /// The GPUs that it needs on each host, at least.
    pub gpus: u32,
    /// Those that each rank takes, if `gpus` follows from that.
    #[serde(default)]
    pub gpus_per_rank: Option<u32>,
    pub optional: bool,
    /// If it is optional, any obstacle skips it.
    #[serde(default)]
    pub any_host: bool,
    /// They follow its other arguments once it is emulated.
    #[serde(default)]
    pub emulated_args: Vec<String>,
    /// Its suite has `emulate: false`.
    #[serde(default)]
    pub needs_real_gpus: bool,
    pub judge: String,
    pub expect: Expect,
    pub artifacts: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, MetricSpec>,
    /// The file that has its tests' results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub junit: Option<String>,
    /// How many more times it is tried if it does not pass.
    #[serde(default)]
    pub retries: u32,
    /// How it has been made easier than it is declared. That is settled once there is an image.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub overrides: BTreeSet<String>,
    /// The same case as its recipe has it, with no flag.
    #[serde(skip)]
    pub declared: Option<Arc<Case>>,
    /// The flags and keys that were given and cannot apply to it.
    #[serde(skip)]
    pub ignored: Vec<&'static str>,
}

impl Case {
    pub fn id(&self) -> CaseId {
        CaseId {
            suite: self.suite.clone(),
            bin: self.bin.clone(),
            sweep: self.sweep.clone(),
        }
    }

    pub fn title(&self) -> String {
        if self.repeat > 1 {
            format!("{} #{}", self.id(), self.repeat)
        } else {
            self.id().to_string()
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    /// Zero means none, as for timeout(1).
    pub timeout: Duration,
    pub kill_after: Duration,
    /// The longest that it may print nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<Duration>,
}

impl Limits {
    /// For a launch that starts now.
    pub fn deadline(self) -> Option<Instant> {
        if self.timeout.is_zero() {
            None
        } else {
            Instant::now().checked_add(self.timeout)
        }
    }
}

/// What to start, on any host.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    pub argv: Vec<String>,
    /// Without this, the command runs once and with no launcher.
    #[serde(deserialize_with = "required")]
    pub mpirun: Option<Mpirun>,
    pub env: Env,
    /// Folders to put in front of search paths. They move to `env` once there is an image.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub paths: BTreeMap<String, Vec<String>>,
    /// Variables whose values come from the caller's environment, and are never recorded.
    pub passed: Vec<String>,
    #[serde(deserialize_with = "required")]
    pub workdir: Option<String>,
    pub mounts: Vec<Mount>,
    pub devices: Vec<String>,
    #[serde(deserialize_with = "required")]
    pub memory: Option<u64>,
    pub wants_gpus: bool,
    /// With this, the GPUs that it wants are emulated.
    #[serde(default)]
    pub emulated: Option<EmulatedGpus>,
    /// Has the dynamic loader write what each rank loads to a file.
    pub watch_loader: bool,
    /// Preloads the image's tracer.
    pub trace: bool,
    /// A profiler's argv, to go in front of each rank's.
    pub wrap: Vec<String>,
    /// Each rank sees only its own GPUs, so many of them.
    #[serde(default)]
    pub gpus_per_rank: Option<u32>,
    /// Has mpirun mark each line with its rank.
    #[serde(default)]
    pub tag_output: bool,
    /// Keeps the core files of the processes that crash.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_cores: bool,
    /// Whose mpirun the image has. It is settled once there is an image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mpi: Option<Mpi>,
    /// A bench is watched, so that a failure can be explained, unless its image has no bash.
    #[serde(skip)]
    pub watch: Option<LogRequest>,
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

impl Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The kinds of mpirun, which differ in their options and variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mpi {
    /// Or older.
    OpenMpi4,
    OpenMpi5,
    /// Or newer.
    OpenMpi6,
    /// Or any other with its launcher, Hydra.
    Mpich,
    /// Its launcher is a Hydra with other options for hosts.
    Intel,
    /// It gets only `-np`, which every mpirun takes.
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
    /// Unless the user has set `NCCL_DEBUG`.
    Unasked,
    /// Unless the user's `NCCL_DEBUG` already shows the transport.
    Needed,
}

/// Those of each host. They are settled as the launch is fitted to its hosts.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct EmulatedGpus {
    pub count: u32,
    /// A comma list. A process gets the first for which it has code.
    pub gfx: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mpirun {
    pub ranks: u32,
    pub args: Vec<String>,
    /// Another launcher's argv, in place of mpirun and `args`.
    #[serde(default)]
    pub other: Option<Vec<String>>,
}

impl Launch {
    pub fn ranks(&self) -> u32 {
        self.mpirun.as_ref().map_or(1, |mpirun| mpirun.ranks)
    }

    pub fn workdir(&self) -> &str {
        self.workdir.as_deref().unwrap_or("/tmp")
    }

    /// Puts `paths` in front of the launch's own variables, or else the image's.
    pub fn apply_paths(&mut self, image: &Env) {
        for (name, mut folders) in std::mem::take(&mut self.paths) {
            folders.extend(self.env.get(&name).or(image.get(&name)).cloned());
            // An empty item would put the current folder on the path.
            folders.retain(|folder| !folder.is_empty());
            self.env.insert(name, folders.join(":"));
        }
    }

    /// What can be tested inside its container, by key, each with a name and a value.
    pub fn settings(&self) -> Vec<(Setting, String, String)> {
        let mut settings = Vec::new();
        for (name, value) in self
            .env
            .iter()
            .filter(|(name, _)| !self.passed.contains(name))
        {
            settings.push((Setting::Env, name.clone(), value.clone()));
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

    /// Whether the watching library is put into its processes.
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

    /// Refuses counts that no recipe or flag could have given.
    pub fn check(&self) -> Result<()> {
        let gpus = self.gpus_per_rank.unwrap_or(1);
        if (1..=MAX_RANKS).contains(&self.ranks()) && (1..=MAX_GPUS_PER_RANK).contains(&gpus) {
            return Ok(());
        }
        Err(Error::input(format!(
            "a bench cannot have {} ranks of {gpus} GPUs each",
            self.ranks()
        )))
    }

    pub fn other_launcher(&self) -> Option<&[String]> {
        self.mpirun.as_ref()?.other.as_deref()
    }

    /// Those of `hosts` that it runs on: without a launcher, the first alone.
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
