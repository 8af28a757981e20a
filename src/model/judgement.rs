//! A verdict, with the table and the reasons behind it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metric::Metric;
use super::{display_in_lower_case, required};

/// How a case ended. The values go from the best to the worst, and the worst of several counts.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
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

display_in_lower_case!(Verdict);

/// A way for RCCL to move data between two ranks.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// From GPU to GPU, within a host.
    P2p,
    /// Through the host's memory.
    Shm,
    Rdma,
    /// TCP.
    Socket,
}

impl Transport {
    pub const ALL: [Self; 4] = [Self::P2p, Self::Shm, Self::Rdma, Self::Socket];
}

display_in_lower_case!(Transport);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Judgement {
    pub verdict: Verdict,
    #[serde(deserialize_with = "required")]
    pub ranks: Option<u32>,
    /// The average bus bandwidth in rccl-tests' footer, in GB/s.
    #[serde(deserialize_with = "required")]
    pub avg_busbw: Option<f64>,
    pub rows: Vec<Row>,
    #[serde(default)]
    pub metrics: Vec<Metric>,
    /// The reasons for the verdict, the worst first, and then any remarks.
    pub diagnosis: Vec<String>,
    /// The transports that RCCL's log shows.
    #[serde(default)]
    pub transport: BTreeSet<Transport>,
    /// The tests of a GoogleTest program, or of the suite's `junit` file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestResult>,
    /// The instructions and calls that the emulator lacked. With any, the verdict says nothing of the stack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub emulator_lacks: Vec<String>,
}

impl Judgement {
    pub fn new(verdict: Verdict) -> Self {
        Self {
            verdict,
            ..Self::default()
        }
    }

    pub fn largest_row(&self) -> Option<&Row> {
        self.rows.iter().rev().max_by_key(|row| row.size)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TestResult {
    pub name: String,
    pub verdict: Verdict,
    pub seconds: f64,
    /// The start of what a test that failed printed.
    pub output: Option<String>,
}

/// One line of a bench's table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Row {
    /// The message size in bytes.
    pub size: u64,
    /// The number of elements.
    #[serde(deserialize_with = "required")]
    pub count: Option<u64>,
    /// The data type, operation and root, which tell the sweeps of one run apart.
    pub series: String,
    /// The out-of-place figures, or the in-place ones if the table has no others.
    #[serde(flatten)]
    pub first: Measure,
    /// The in-place figures, if the table has both kinds.
    #[serde(deserialize_with = "required")]
    pub in_place: Option<Measure>,
}

impl Row {
    /// The bandwidth of the first half.
    pub fn bandwidth(&self) -> Option<f64> {
        self.first.bandwidth()
    }

    pub fn halves(&self) -> impl Iterator<Item = Measure> {
        [self.first].into_iter().chain(self.in_place)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Measure {
    /// The time in microseconds.
    #[serde(deserialize_with = "required")]
    pub time_us: Option<f64>,
    /// The algorithm bandwidth in GB/s.
    #[serde(deserialize_with = "required")]
    pub algbw: Option<f64>,
    /// The bus bandwidth in GB/s.
    #[serde(deserialize_with = "required")]
    pub busbw: Option<f64>,
    /// How many values were wrong, if they were counted.
    #[serde(deserialize_with = "required")]
    pub wrong: Option<f64>,
}

impl Measure {
    /// The bus bandwidth, or the plain one of a bench that has no other.
    pub fn bandwidth(&self) -> Option<f64> {
        self.busbw.or(self.algbw)
    }
}
