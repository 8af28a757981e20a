//! What `history` finds.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::display_in_lower_case;

#[derive(Default, Serialize, JsonSchema)]
pub struct HistoryOutput {
    /// How many runs were read.
    pub runs: usize,
    /// Oldest first.
    pub changes: Vec<Change>,
    /// The benches whose latest runs are slower than an earlier level.
    pub slower: Vec<String>,
    /// Those whose last run is far slower, which the next runs have yet to confirm.
    pub unconfirmed: Vec<String>,
    /// Those with a trend that has no figure in the latest run, and so was judged only up to an earlier one.
    pub not_in_latest_run: Vec<String>,
    /// Those that have figures in too few runs to be judged.
    pub too_few_runs: Vec<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Change {
    /// The first folder at the new level, or the first of a drift.
    pub run: PathBuf,
    pub bench: String,
    pub kind: ChangeKind,
    pub direction: Direction,
    /// Of the earlier speed, and never negative: 50 slower is twice the time.
    pub percent: f64,
    /// The sizes or the metric where it shows most clearly.
    pub measure: String,
    pub layers: Vec<String>,
    pub host: Vec<String>,
    /// The command that narrows it down.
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
