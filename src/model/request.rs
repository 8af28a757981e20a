//! All that the user has asked of a run's cases. It is stored with the run, and has no mount's source and no
//! value that was passed through.

use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bench::{Bench, Mount, Settings, Tolerance};
use super::spread::Spread;
use crate::text::shell_words;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunRequest {
    pub select: Selection,
    /// Suites in place of the recipe's.
    pub suites: Option<OtherSuites>,
    /// In place of the section's `args`. A suite's still follow.
    pub args: Option<Vec<String>>,
    /// The command line as one more level above the section and the suite.
    pub overrides: Settings,
    pub tolerance: Option<Tolerance>,
    pub observe: Observe,
    pub emulate: bool,
    /// An optional suite may not be skipped.
    pub strict: bool,
    /// How many hosts a scheduler is asked for.
    pub nodes: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Selection {
    pub suites: Vec<String>,
    pub bins: Vec<String>,
    pub repeat: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OtherSuites {
    /// The file of `--matrix`.
    Matrix {
        #[serde(skip)]
        path: PathBuf,
        json: String,
    },
    /// The cases of a bundle that has no request.
    Recorded(Box<Bench>),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Observe {
    pub debug: bool,
    pub trace: bool,
    pub cores: bool,
    pub only_rank: Option<u32>,
}

impl Selection {
    pub fn is_partial(&self) -> bool {
        !self.suites.is_empty() || !self.bins.is_empty()
    }

    pub fn repeats(&self) -> u32 {
        self.repeat.unwrap_or(1)
    }
}

impl RunRequest {
    pub fn spread(&self) -> Spread {
        self.overrides.spread(self.observe.only_rank)
    }

    /// For a replay: this request on top of the recorded one. Which cases to run, and on how many hosts, is this one's to say.
    pub fn over(self, recorded: &Self) -> Self {
        let mut below = recorded.overrides.clone();
        // `--env` and `--sweep` exclude each other for one variable, so the newer one wins.
        below
            .env
            .retain(|name, _| !self.overrides.sweep.contains_key(name));
        for (name, values) in &mut below.sweep {
            if let Some(Some(value)) = self.overrides.env.get(name) {
                *values = vec![value.clone()];
            }
        }
        let mut overrides = self.overrides;
        let fixed = below
            .sweep
            .keys()
            .filter(|name| overrides.env.get(*name).is_some_and(Option::is_some));
        for name in fixed.collect_vec() {
            overrides.env.remove(name);
        }
        Self {
            suites: self.suites.or(recorded.suites.clone()),
            args: self.args.or(recorded.args.clone()),
            overrides: overrides.flags_over(&below),
            tolerance: self.tolerance.or(recorded.tolerance),
            observe: Observe {
                debug: self.observe.debug || recorded.observe.debug,
                trace: self.observe.trace || recorded.observe.trace,
                cores: self.observe.cores || recorded.observe.cores,
                only_rank: self.observe.only_rank,
            },
            emulate: self.emulate || recorded.emulate,
            select: Selection {
                repeat: self.select.repeat.or(recorded.select.repeat),
                ..self.select
            },
            strict: self.strict,
            nodes: self.nodes,
        }
    }

    /// The flags that make a case run as it did, for a command that is suggested to the user. That command chooses
    /// its own case, and how often to try it.
    pub fn to_args(&self) -> Vec<String> {
        let Self {
            overrides: flags,
            observe,
            ..
        } = self;
        let mut args = Vec::new();
        let mut push = |flag: &str, values: Vec<String>| {
            args.extend(values.iter().map(|value| format!("--{flag}={value}")));
        };
        let number = |number: Option<u32>| Vec::from_iter(number.map(|number| number.to_string()));
        let time = |time: Option<Duration>| {
            Vec::from_iter(time.map(|time| format!("{}s", time.as_secs_f64())))
        };
        if let Some(OtherSuites::Matrix { path, .. }) = &self.suites {
            push("matrix", vec![path.display().to_string()]);
        }
        push("args", self.args.iter().map(shell_words).collect());
        push("ranks", number(flags.ranks));
        push("ranks-per-host", number(flags.ranks_per_host));
        push("gpus-per-rank", number(flags.gpus_per_rank));
        push("only-rank", number(observe.only_rank));
        push("mpi-args", flags.mpi_args.iter().map(shell_words).collect());
        push("timeout", time(flags.timeout));
        push("kill-after", time(flags.kill_after));
        push("stall", time(flags.stall));
        let variable =
            |(name, value): (&String, &Option<String>)| [name].into_iter().chain(value).join("=");
        push("env", flags.env.iter().map(variable).collect());
        push(
            "mount",
            flags
                .mounts
                .iter()
                .flatten()
                .map(Mount::to_string)
                .collect(),
        );
        push("device", flags.devices.clone().unwrap_or_default());
        push("workdir", flags.workdir.iter().cloned().collect());
        let switches = [
            ("--emulate", self.emulate),
            ("--strict", self.strict),
            ("--debug", observe.debug),
            ("--trace", observe.trace),
            ("--cores", observe.cores),
        ];
        for (flag, is_on) in switches {
            args.extend(is_on.then(|| flag.to_owned()));
        }
        args
    }
}
