//! All that the user has asked of a run's cases. It is stored with the run, and has no mount's source and no
//! value that was passed through.

use std::path::PathBuf;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bench::{Bench, Settings, Tolerance};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunRequest {
    pub select: Selection,
    /// The suites of `--matrix` or of an old bundle, which replace the recipe's.
    pub suites: Option<OtherSuites>,
    /// The value of `--args`, which replaces the section's `args`. A suite's own still follow.
    pub args: Option<Vec<String>>,
    /// The flags that override the settings of the section and the suites.
    pub overrides: Settings,
    pub tolerance: Option<Tolerance>,
    pub observe: Observe,
    pub emulate: bool,
    /// An optional suite may not be skipped.
    pub strict: bool,
    /// How many hosts a scheduler is asked for.
    pub nodes: Option<u32>,
}

/// The values of `--suite`, `--bin` and `--repeat`.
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

/// The flags `--debug`, `--trace`, `--cores` and `--only-rank`.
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
    /// Merges a replay's request over the recorded one. The choice of cases and of hosts is never inherited.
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
}
