//! What the command line changes in a case.

use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;

use super::selection::keep_named;
use crate::error::Result;
use crate::format::bench::{Mount, Tolerance};
use crate::format::case::{Case, Launch, Mpirun};
use crate::format::point::Axes;
use crate::launch::LOG_DIR;

#[derive(Clone, Debug, Default)]
pub struct CaseOptions {
    pub suites: Vec<String>,
    pub bins: Vec<String>,
    /// A file whose suites take the place of the section's.
    pub matrix: Option<PathBuf>,
    /// In place of the section's `args`. A suite's still follow.
    pub args: Option<Vec<String>>,
    pub ranks: Option<u32>,
    pub mpi_args: Option<Vec<String>>,
    pub timeout: Option<Duration>,
    pub kill_after: Option<Duration>,
    pub stall: Option<Duration>,
    /// A variable with no value is passed through from the caller.
    pub env: Vec<(String, Option<String>)>,
    pub mounts: Vec<Mount>,
    pub devices: Vec<String>,
    pub workdir: Option<String>,
    /// In place of the values that the recipe has for these variables.
    pub sweep: Axes,
    pub retries: Option<u32>,
    pub tolerance: Option<Tolerance>,
    pub repeat: u32,
    pub debug: bool,
    pub trace: bool,
    pub cores: bool,
    pub emulate: bool,
}

impl CaseOptions {
    pub fn is_selective(&self) -> bool {
        !self.suites.is_empty() || !self.bins.is_empty()
    }

    /// Keeps the cases that `--suite` and `--bin` ask for, and refuses a name that no case has.
    pub fn select(&self, mut cases: Vec<Case>) -> Result<Vec<Case>> {
        let suites = self.suites.iter().map(String::as_str).collect_vec();
        keep_named(&mut cases, "suite", &suites, |case| &case.suite)?;
        let bins = self.bins.iter().map(|bin| file_name(bin)).collect_vec();
        keep_named(&mut cases, "bin", &bins, |case| file_name(&case.bin))?;
        Ok(cases)
    }

    /// Applies all but `matrix`, `args`, `sweep` and `debug`, which are used in making a case.
    pub fn apply(&self, case: &mut Case) {
        let overrides = self.overrides_of(&case.launch);
        case.overrides.extend(overrides);
        case.retries = self.retries.unwrap_or(case.retries);
        case.expect.tolerance = self.tolerance.or(case.expect.tolerance);
        if let Some(ranks) = self.ranks {
            set_ranks(case, ranks);
        }
        if self.mpi_args.is_some() && !case.launch.is_under_mpirun() {
            case.ignored.push("--mpi-args");
        }
        if self.emulate && case.launch.emulated.is_none() {
            case.launch
                .argv
                .extend(case.emulated_args.iter().map(|word| with_log_dir(word)));
        }
        case.launch.trace |= self.trace;
        case.launch.keeps_cores |= self.cores;
        case.limits.stall = self.stall.or(case.limits.stall);
        case.limits.timeout = self.timeout.unwrap_or(case.limits.timeout);
        case.limits.kill_after = self.kill_after.unwrap_or(case.limits.kill_after);
        self.apply_to_launch(&mut case.launch);
    }

    /// The flags after which a launch no longer proves what it stood for. Those that only fit it to a host are
    /// not among them.
    fn overrides_of(&self, launch: &Launch) -> Vec<String> {
        const SYSTEM_FOLDERS: [&str; 7] =
            ["/bin", "/etc", "/lib", "/lib64", "/opt", "/sbin", "/usr"];
        let mut flags = Vec::new();
        if self.ranks.is_some_and(|ranks| ranks < launch.ranks()) {
            flags.push("--ranks".to_owned());
        }
        if let (Some(given), Some(Mpirun { args, .. })) = (&self.mpi_args, &launch.mpirun)
            && !args.is_empty()
            && !given.starts_with(args)
        {
            flags.push("--mpi-args".to_owned());
        }
        for (name, value) in &self.env {
            let chooses_code = name.starts_with("LD_")
                || ["PATH", "PYTHONPATH", "BASH_ENV"].contains(&name.as_str());
            if chooses_code
                || launch
                    .env
                    .get(name)
                    .is_some_and(|own| Some(own) != value.as_ref())
            {
                flags.push(format!("--env {name}"));
            }
        }
        for Mount { target, .. } in &self.mounts {
            let hides_code = SYSTEM_FOLDERS
                .iter()
                .any(|folder| Path::new(target).starts_with(folder));
            if hides_code && launch.mounts.iter().all(|own| own.target != *target) {
                flags.push(format!("--mount {target}"));
            }
        }
        flags
    }

    pub fn apply_to_launch(&self, launch: &mut Launch) {
        if self.emulate {
            launch.emulated.get_or_insert_default();
        }
        for (name, value) in &self.env {
            set_variable(launch, name, value.as_deref());
        }
        if let (Some(mpirun), Some(args)) = (&mut launch.mpirun, &self.mpi_args) {
            mpirun.args = args.clone();
        }
        launch
            .mounts
            .retain(|mount| self.mounts.iter().all(|given| given.target != mount.target));
        launch.mounts.extend(self.mounts.clone());
        launch
            .devices
            .retain(|device| !self.devices.contains(device));
        launch.devices.extend(self.devices.clone());
        if self.workdir.is_some() {
            launch.workdir = self.workdir.clone();
        }
    }
}

/// With `ranks: 8` and `gpus: 8`, two ranks need two GPUs.
fn set_ranks(case: &mut Case, ranks: u32) {
    let Some(mpirun) = &mut case.launch.mpirun else {
        return case.ignored.push("--ranks");
    };
    if case.gpus > 0 && case.gpus.is_multiple_of(mpirun.ranks) {
        case.gpus_per_rank.get_or_insert(case.gpus / mpirun.ranks);
    }
    if let Some(each) = case.gpus_per_rank {
        case.gpus = each.saturating_mul(ranks);
    }
    mpirun.ranks = ranks;
}

pub(super) fn set_variable(launch: &mut Launch, name: &str, value: Option<&str>) {
    launch.passed.retain(|passed| passed != name);
    if let Some(value) = value {
        launch.env.insert(name.to_owned(), with_log_dir(value));
    } else {
        launch.passed.push(name.to_owned());
    }
}

pub(super) fn with_log_dir(text: &str) -> String {
    text.replace("{LOGDIR}", LOG_DIR)
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
