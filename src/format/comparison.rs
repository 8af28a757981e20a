//! What `compare` finds.

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::case::CaseId;
use crate::model::display_in_lower_case;

/// In rising order of what a gate must know.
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
    pub stack: Vec<String>,
    pub host: Vec<String>,
    /// The benches' commands and variables.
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
    /// In place of `sizes`.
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
    pub size: u64,
    pub a: Sample,
    pub b: Sample,
    /// Of the median speed: -50 is twice the time.
    pub change_percent: f64,
    pub conclusion: Conclusion,
}

/// The repeats of one size, with their medians.
#[derive(Serialize, JsonSchema)]
pub struct Sample {
    pub samples: usize,
    pub time_us: Option<f64>,
    pub busbw: Option<f64>,
    /// The fastest repeat's speed less the slowest's, as a share of the median.
    pub scatter_percent: Option<f64>,
}
