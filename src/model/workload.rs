//! A command with its settings, and the ranks and GPUs that it gets on some hosts.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bench::{Launcher, Settings};
use super::host::Gpu;
use super::launch::{EmulatedGpus, Limits};
use super::request::Observe;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_KILL_AFTER: Duration = Duration::from_secs(30);

/// One command with all its settings merged: that of a case, or that of `exec`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Workload {
    pub argv: Vec<String>,
    /// The keys that make up `argv` and the sweep are empty here.
    pub settings: Settings,
    pub gpu_need: GpuNeed,
    pub observe: Observe,
    pub is_emulated: bool,
}

/// The fewest GPUs that a workload can run with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GpuNeed {
    #[default]
    None,
    PerHost(u32),
    PerRank(u32),
}

impl GpuNeed {
    pub fn per_rank(self) -> Option<u32> {
        match self {
            Self::PerRank(gpus) => Some(gpus),
            _ => None,
        }
    }

    /// The need of a host that has `ranks` ranks.
    pub fn on_host(self, ranks: u32) -> u32 {
        match self {
            Self::None => 0,
            Self::PerHost(gpus) => gpus,
            Self::PerRank(gpus) => gpus.saturating_mul(ranks),
        }
    }

    /// Turns a need per host into a need per rank, if it divides by `ranks`, so that it scales with another number of
    /// ranks.
    pub fn shared_by(self, ranks: u32) -> Self {
        match self {
            Self::PerHost(gpus) if gpus.is_multiple_of(ranks) => Self::PerRank(gpus / ranks.max(1)),
            need => need,
        }
    }
}

impl Workload {
    pub fn has_launcher(&self) -> bool {
        self.settings.launcher != Some(Launcher::None)
    }

    pub fn is_under_mpirun(&self) -> bool {
        matches!(self.settings.launcher, None | Some(Launcher::Mpirun))
    }

    /// The ranks that the settings name. With `ranks_per_host` or `gpus_per_rank`, the hosts have the last word.
    pub fn ranks(&self) -> u32 {
        let named = self.settings.ranks.or(self.settings.ranks_per_host);
        named.filter(|_| self.has_launcher()).unwrap_or(1)
    }

    /// The number of hosts that `ranks` and `ranks_per_host` imply together.
    pub fn implied_hosts(&self) -> Option<u32> {
        let per_host = self.settings.ranks_per_host?.max(1);
        Some(self.settings.ranks?.div_ceil(per_host))
    }

    /// A workload is given GPUs even if it needs none, unless it says `gpus: 0`.
    pub fn wants_gpus(&self) -> bool {
        self.settings.gpus != Some(0)
    }

    pub fn wants_real_gpus(&self) -> bool {
        self.wants_gpus() && !self.is_emulated
    }

    /// The number of GPUs that each rank sees, if the others are hidden from it.
    pub fn gpu_share(&self) -> Option<u32> {
        let applies = self.has_launcher() && self.wants_gpus();
        self.settings.gpus_per_rank.filter(|_| applies)
    }

    /// The GPUs needed on a host with `ranks` ranks.
    pub fn gpus_on_host(&self, ranks: u32) -> u32 {
        let shares = self.gpu_share().unwrap_or(0).saturating_mul(ranks);
        self.gpu_need.on_host(ranks).max(shares)
    }

    pub fn limits(&self) -> Limits {
        Limits {
            timeout: self.settings.timeout.unwrap_or(DEFAULT_TIMEOUT),
            kill_after: self.settings.kill_after.unwrap_or(DEFAULT_KILL_AFTER),
            stall: self.settings.stall,
        }
    }

    /// A copy with `flags` on top of its settings.
    pub fn with(&self, flags: Settings) -> Self {
        Self {
            settings: flags.flags_over(&self.settings),
            ..self.clone()
        }
    }
}

/// The ranks and GPUs that a workload gets on some hosts.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The hosts that get ranks: always 1 with no launcher.
    pub hosts: u32,
    pub ranks_per_host: u32,
    /// The emulated GPUs, under `--emulate`.
    pub emulated: Option<EmulatedGpus>,
    /// The real GPUs of the first host.
    pub gpus: Vec<Gpu>,
    /// Every host has working RDMA.
    pub has_rdma: bool,
}

impl Placement {
    /// The placement that the settings name, with no host in mind.
    pub fn nominal(workload: &Workload) -> Self {
        Self {
            hosts: 1,
            ranks_per_host: workload.ranks(),
            emulated: workload.is_emulated.then(EmulatedGpus::default),
            gpus: Vec::new(),
            has_rdma: false,
        }
    }

    pub fn ranks(&self) -> u32 {
        self.ranks_per_host.saturating_mul(self.hosts)
    }
}
