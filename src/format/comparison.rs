//! What `compare` finds.

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::case::CaseId;
use crate::model::display_in_lower_case;

/// The result of a comparison. Among several, the one that is listed last here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Conclusion {
    Unchanged,
    Improvement,
    Inconclusive,
    Regression,
}

display_in_lower_case!(Conclusion);

#[derive(Serialize, JsonSchema)]
pub struct Comparison {
    pub conclusion: Conclusion,
    /// How the two images differ.
    pub stack: Vec<String>,
    /// How the hosts differ.
    pub host: Vec<String>,
    /// How the benches' commands, variables and transports differ.
    pub setup: Vec<String>,
    pub benches: Vec<BenchChange>,
}

#[derive(Serialize, JsonSchema)]
pub struct BenchChange {
    /// `name` adds the series to this, where there are several.
    #[serde(skip)]
    pub case: CaseId,
    pub name: String,
    pub conclusion: Conclusion,
    pub reason: String,
    pub sizes: Vec<SizeChange>,
    /// The change of a metric, which has no `sizes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metric: Option<MetricChange>,
}

/// The medians of a metric's repeats.
#[derive(Serialize, JsonSchema)]
pub struct MetricChange {
    pub name: String,
    pub unit: String,
    pub a: f64,
    pub b: f64,
}

#[derive(Serialize, JsonSchema)]
pub struct SizeChange {
    /// The message size in bytes.
    pub size: u64,
    pub a: Medians,
    pub b: Medians,
    /// The change of the median speed, in percent: -50 is twice the time.
    pub change_percent: f64,
    pub conclusion: Conclusion,
}

/// The repeats of one size in one run, with their medians.
#[derive(Serialize, JsonSchema)]
pub struct Medians {
    /// The number of repeats.
    pub samples: usize,
    pub time_us: Option<f64>,
    /// The bus bandwidth in GB/s, or the plain bandwidth of a bench that has no other.
    pub busbw: Option<f64>,
    /// The fastest repeat's speed less the slowest's, in percent of the median.
    pub scatter_percent: Option<f64>,
}
