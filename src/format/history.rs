//! What `history` finds.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::display_in_lower_case;

#[derive(Default, Serialize, JsonSchema)]
pub struct HistoryOutput {
    /// How many runs were read.
    pub runs: usize,
    /// The changes of speed, oldest first.
    pub changes: Vec<SpeedChange>,
    /// The benches whose latest runs are slower than an earlier level.
    pub slower: Vec<String>,
    /// The benches whose last run is far slower, which later runs have yet to confirm.
    pub unconfirmed: Vec<String>,
    /// The benches with a figure that the latest run lacks, and that was judged only up to an earlier run.
    pub not_in_latest_run: Vec<String>,
    /// The benches that have figures in too few runs to be judged.
    pub too_few_runs: Vec<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct SpeedChange {
    /// The first folder at the new level, or the first of a drift.
    pub run: PathBuf,
    pub bench: String,
    pub kind: ChangeKind,
    pub direction: Direction,
    /// The change in percent of the earlier speed, never negative: 50 slower is twice the time.
    pub percent: f64,
    /// The sizes or the metric where the change is clearest.
    pub measure: String,
    /// The layers that changed at the same time.
    pub layers: Vec<String>,
    /// What changed on the hosts at the same time.
    pub host: Vec<String>,
    /// The command that narrows the change down.
    pub next: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Step,
    Drift,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Slower,
    Faster,
}

display_in_lower_case!(Direction);
