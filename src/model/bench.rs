//! A recipe's bench section, as a published image and a bundle carry it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::judgement::Transport;
use super::metric::{Bounds, MetricSpec};
use super::point::Axes;
use super::{Name, required};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Bench {
    pub defaults: Settings,
    pub suites: Vec<Suite>,
}

impl Bench {
    /// The settings of each suite, and the section's own.
    pub fn all_settings(&self) -> impl Iterator<Item = &Settings> {
        self.suites
            .iter()
            .map(|suite| &suite.settings)
            .chain([&self.defaults])
    }

    /// Drops the passed-through variables of someone else's bench: only the caller may choose what it sees.
    pub fn pass_nothing_through(&mut self) {
        let suites = self.suites.iter_mut().map(|suite| &mut suite.settings);
        for settings in suites.chain([&mut self.defaults]) {
            settings.env.retain(|_, value| value.is_some());
            settings.debug_env.retain(|_, value| value.is_some());
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Suite {
    pub name: String,
    pub settings: Settings,
}

/// A variable with no value, which only a matrix or a flag can give, is passed through from the caller.
pub type Variables = BTreeMap<String, Option<String>>;

/// What the section or a suite says. `None` leaves the choice to the level below.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "required")]
    pub program: Option<Program>,
    pub args: Vec<String>,
    #[serde(default)]
    pub emulated_args: Vec<String>,
    #[serde(default)]
    pub emulate: Option<bool>,
    #[serde(deserialize_with = "required")]
    pub mpi_args: Option<Vec<String>>,
    #[serde(deserialize_with = "required")]
    pub wrap: Option<Vec<String>>,
    #[serde(deserialize_with = "required")]
    pub launcher: Option<Launcher>,
    #[serde(deserialize_with = "required")]
    pub ranks: Option<u32>,
    #[serde(deserialize_with = "required")]
    pub timeout: Option<Duration>,
    #[serde(deserialize_with = "required")]
    pub kill_after: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<Duration>,
    pub env: Variables,
    pub debug_env: Variables,
    #[serde(deserialize_with = "required")]
    pub gpus: Option<u32>,
    #[serde(deserialize_with = "required")]
    pub optional: Option<bool>,
    /// `optional: any-host`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub any_host: bool,
    #[serde(deserialize_with = "required")]
    pub judge: Option<String>,
    #[serde(deserialize_with = "required")]
    pub expect: Option<Expect>,
    #[serde(deserialize_with = "required")]
    pub mounts: Option<Vec<Mount>>,
    #[serde(deserialize_with = "required")]
    pub workdir: Option<String>,
    #[serde(deserialize_with = "required")]
    pub artifacts: Option<Vec<String>>,
    #[serde(deserialize_with = "required")]
    pub devices: Option<Vec<String>>,
    #[serde(deserialize_with = "required")]
    pub memory: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// The values of each variable that is swept.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sweep: Axes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metrics: Option<BTreeMap<String, MetricSpec>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub junit: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub paths: BTreeMap<String, Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranks_per_host: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus_per_rank: Option<u32>,
}

impl Settings {
    /// Whether these settings have a say in the number of ranks.
    pub fn counts_ranks(&self) -> bool {
        self.ranks
            .or(self.ranks_per_host)
            .or(self.gpus_per_rank)
            .is_some()
    }

    /// Merges these settings over `below`. Arguments, variables, paths and sweeps add up; the rest replaces.
    pub fn over(self, below: &Self) -> Self {
        let mut below = below.clone();
        // A suite's own command takes no arguments from the section.
        if let Some(Program::Command(_) | Program::Script(_)) = self.program {
            below.emulated_args.clear();
        }
        // A value that a suite sets is not swept.
        below.sweep.retain(|name, _| !self.env.contains_key(name));
        for (name, folders) in self.paths {
            below.paths.entry(name).or_default().splice(0..0, folders);
        }
        Self {
            program: self.program.or(below.program),
            args: [below.args, self.args].concat(),
            emulated_args: [below.emulated_args, self.emulated_args].concat(),
            emulate: self.emulate.or(below.emulate),
            mpi_args: self.mpi_args.or(below.mpi_args),
            wrap: self.wrap.or(below.wrap),
            launcher: self.launcher.or(below.launcher),
            ranks: self.ranks.or(below.ranks),
            timeout: self.timeout.or(below.timeout),
            kill_after: self.kill_after.or(below.kill_after),
            stall: self.stall.or(below.stall),
            env: below.env.into_iter().chain(self.env).collect(),
            debug_env: below.debug_env.into_iter().chain(self.debug_env).collect(),
            gpus: self.gpus.or(below.gpus),
            any_host: if self.optional.is_some() {
                self.any_host
            } else {
                below.any_host
            },
            optional: self.optional.or(below.optional),
            judge: self.judge.or(below.judge),
            expect: self.expect.or(below.expect),
            mounts: self.mounts.or(below.mounts),
            workdir: self.workdir.or(below.workdir),
            artifacts: self.artifacts.or(below.artifacts),
            devices: self.devices.or(below.devices),
            memory: self.memory.or(below.memory),
            retries: self.retries.or(below.retries),
            sweep: below.sweep.into_iter().chain(self.sweep).collect(),
            metrics: self.metrics.or(below.metrics),
            junit: self.junit.or(below.junit),
            paths: below.paths,
            ranks_per_host: self.ranks_per_host.or(below.ranks_per_host),
            gpus_per_rank: self.gpus_per_rank.or(below.gpus_per_rank),
        }
    }

    /// Like [`Self::over`], for the command line's settings. Mounts and devices add up too, and a count of ranks,
    /// however it is given, replaces any below.
    pub fn flags_over(mut self, below: &Self) -> Self {
        let mut below = below.clone();
        if self.ranks.or(self.ranks_per_host).is_some() {
            below.ranks_per_host = None;
        }
        if self.counts_ranks() {
            below.ranks = None;
        }
        if let (Some(given), Some(mut mounts)) = (&mut self.mounts, below.mounts.clone()) {
            mounts.retain(|mount| given.iter().all(|other| other.target != mount.target));
            given.splice(0..0, mounts);
        }
        if let (Some(given), Some(mut devices)) = (&mut self.devices, below.devices.clone()) {
            devices.retain(|device| !given.contains(device));
            given.splice(0..0, devices);
        }
        self.over(&below)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Program {
    Bins(Vec<String>),
    Command(Vec<String>),
    Script(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Launcher {
    Mpirun,
    None,
    /// An argv with [`LAUNCHER_FIELDS`] in it, which the command follows.
    Other(Vec<String>),
}

/// What is filled in where a launcher's argv has one of these in braces.
pub const LAUNCHER_FIELDS: [&str; 8] = [
    "RANKS",
    "RANKS_PER_HOST",
    "HOSTS",
    "HOST_SLOTS",
    "HOST_COUNT",
    "HOST_INDEX",
    "FIRST_HOST",
    "AGENT",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expect {
    #[serde(deserialize_with = "required")]
    pub min_busbw: Option<MinBusbw>,
    pub libraries: BTreeMap<String, Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transport: Option<Transport>,
    /// Regular expressions that some line of the output must match.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
    /// Regular expressions that no line may match.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub no_output: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, Bounds>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<Tolerance>,
}

/// The slowdown that still counts as unchanged, in percent.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Tolerance(f64);

impl Tolerance {
    pub fn percent(self) -> f64 {
        self.0
    }
}

impl TryFrom<f64> for Tolerance {
    type Error = String;

    fn try_from(percent: f64) -> Result<Self, String> {
        if (0.0..100.0).contains(&percent) {
            return Ok(Self(percent));
        }
        Err(format!(
            "a tolerance is from 0% to under 100%, not {percent}%"
        ))
    }
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>();
        number
            .map_err(|_| format!("`{text}` is not a percentage such as 5%"))?
            .try_into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum MinBusbw {
    Always(f64),
    ByTarget(BTreeMap<String, f64>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mount {
    /// Never serialised: whoever runs a published image chooses what it may see, with `--mount`.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    pub target: String,
    pub read_only: bool,
}

impl FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (paths, read_only) = match text.rsplit_once(':') {
            Some((paths, mode @ ("ro" | "rw"))) => (paths, mode == "ro"),
            _ => (text, false),
        };
        let (source, target) = paths.rsplit_once(':').unwrap_or((paths, paths));
        if source.is_empty() || !target.starts_with('/') {
            return Err(format!(
                "`{text}` is not HOST:/CONTAINER or HOST:/CONTAINER:ro"
            ));
        }
        Ok(Self {
            source: Some(source.into()),
            target: target.to_owned(),
            read_only,
        })
    }
}

impl Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = self.source.clone().unwrap_or_default();
        let mode = if self.read_only { ":ro" } else { "" };
        write!(f, "{}:{}{mode}", source.display(), self.target)
    }
}

/// Whether a device goes by a name of the Container Device Interface, `VENDOR/CLASS=NAME`, and not by a path.
pub fn is_cdi_name(device: &str) -> bool {
    let Some((kind, name)) = device.split_once('=') else {
        return false;
    };
    !name.is_empty() && kind.starts_with(char::is_alphabetic) && kind.matches('/').count() == 1
}

pub fn parse_device(text: &str) -> Result<String, String> {
    if text.starts_with('/') || is_cdi_name(text) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "`{text}` is not an absolute path, or a CDI name such as amd.com/gpu=0"
    ))
}

pub const MAX_RANKS: u32 = 65_536;

pub fn parse_ranks(text: &str) -> Result<u32, String> {
    parse_count(text, "ranks", 1..=MAX_RANKS)
}

pub const MAX_GPUS_PER_RANK: u32 = 256;

pub fn parse_gpus_per_rank(text: &str) -> Result<u32, String> {
    parse_count(text, "GPUs", 1..=MAX_GPUS_PER_RANK)
}

pub const MAX_RETRIES: u32 = 100;

pub fn parse_retries(text: &str) -> Result<u32, String> {
    parse_count(text, "retries", 0..=MAX_RETRIES)
}

fn parse_count(text: &str, noun: &str, allowed: RangeInclusive<u32>) -> Result<u32, String> {
    let count = text.trim().parse().ok();
    count
        .filter(|count| allowed.contains(count))
        .ok_or_else(|| {
            let (least, most) = allowed.into_inner();
            format!("`{text}` is not a number of {noun} from {least} to {most}")
        })
}

/// The most combinations of one suite's sweep.
pub const MAX_SWEEP: usize = 1000;
