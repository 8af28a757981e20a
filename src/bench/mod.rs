//! Benches: from the matrix to jobs, and from a job's output to its verdict.

pub mod emulation;
mod gtest;
pub mod job;
pub mod judge;
mod libraries;
pub mod log;
pub mod matrix;
pub mod preflight;
pub mod runner;
pub mod trace;

use serde::{Deserialize, Serialize};

/// From the best to the worst, so that the worst of several is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Skip,
    Pass,
    Slow,
    Invalid,
    Fail,
    Crash,
    Timeout,
    Oom,
    Wrong,
}

impl Verdict {
    pub fn is_bad(self) -> bool {
        self > Self::Pass
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One line of a bench's table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub size: u64,
    pub count: Option<u64>,
    /// The data type, operation and root, which tell the sweeps of one run apart.
    pub series: String,
    /// The table's first half, which is out of place unless it has only the other.
    #[serde(flatten)]
    pub first: Measure,
    pub in_place: Option<Measure>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    pub time_us: Option<f64>,
    /// GB/s, as is `busbw`.
    pub algbw: Option<f64>,
    pub busbw: Option<f64>,
    /// How many values were wrong, if they were counted.
    pub wrong: Option<f64>,
}

impl Measure {
    /// The bus bandwidth, or the plain one of a bench that has no other.
    pub fn bandwidth(&self) -> Option<f64> {
        self.busbw.or(self.algbw)
    }
}

impl Row {
    /// That of its first half.
    pub fn bandwidth(&self) -> Option<f64> {
        self.first.bandwidth()
    }

    pub fn halves(&self) -> impl Iterator<Item = Measure> {
        [self.first].into_iter().chain(self.in_place)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Judgement {
    pub verdict: Verdict,
    pub ranks: Option<u32>,
    pub avg_busbw: Option<f64>,
    pub rows: Vec<Row>,
    pub diagnosis: Vec<String>,
    /// Those of a GoogleTest program.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestResult>,
    /// With any of these, the verdict says nothing of the stack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub emulator_lacks: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestResult {
    pub name: String,
    pub verdict: Verdict,
    pub seconds: f64,
    /// The start of what a test that failed printed.
    pub output: Option<String>,
}

impl Judgement {
    pub fn new(verdict: Verdict) -> Self {
        Self {
            verdict,
            ranks: None,
            avg_busbw: None,
            rows: Vec::new(),
            diagnosis: Vec::new(),
            tests: Vec::new(),
            emulator_lacks: Vec::new(),
        }
    }

    /// Records a finding, which can only make the verdict worse.
    pub fn find(&mut self, verdict: Verdict, why: impl std::fmt::Display) {
        let place = if verdict > self.verdict { 0 } else { self.diagnosis.len() };
        self.diagnosis.insert(place, why.to_string());
        self.verdict = self.verdict.max(verdict);
    }

    pub fn largest_row(&self) -> Option<&Row> {
        self.rows.iter().rev().max_by_key(|row| row.size)
    }
}

/// One job's result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub suite: String,
    pub bin: String,
    /// Counts from 1 under `--repeat`.
    pub repeat: u32,
    /// Relative to the output folder, as `files` are.
    pub log: String,
    #[serde(flatten)]
    pub judgement: Judgement,
    /// It ran under `--emulate`, so its rows have no times.
    #[serde(default)]
    pub emulated: bool,
    /// It passed, and is `slow` only for `--baseline`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slower_than_baseline: bool,
    pub seconds: f64,
    pub status: Option<i64>,
    pub command: Vec<String>,
    /// Without those that were passed through.
    pub env: crate::oci::image::Env,
    pub files: Vec<String>,
    /// Under `--trace`, what each rank spent in each function.
    pub trace: Vec<trace::Total>,
    /// The end of the log of a run that went wrong.
    pub log_tail: Option<String>,
    /// A host was lost or never joined, so the verdict says nothing of the stack.
    #[serde(default)]
    pub host_trouble: bool,
    /// On a cluster, where each rank ran.
    #[serde(default)]
    pub placement: Vec<crate::launch::placement::Seat>,
}

impl Run {
    /// The same for all its repeats.
    pub fn name(&self) -> String {
        name(&self.suite, &self.bin)
    }
}

fn name(suite: &str, bin: &str) -> String {
    format!("{suite} / {bin}")
}

/// What happens in a run, for `report`.
pub enum RunEvent<'a> {
    Started(&'a job::Job),
    Output(&'a str),
    Finished(Box<Run>),
}
