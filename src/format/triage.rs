//! What `triage` finds. It is printed, and kept as `triage.json`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::display_in_lower_case;
use crate::model::judgement::Verdict;

pub const TRIAGE_FILE: &str = "triage.json";
pub const TRIAGE_PAGE: &str = "triage.html";
/// In the output folder: the logs of all trials.
pub const TRIALS_FOLDER: &str = "trials";
/// In the output folder: the reports and the bundle of the smallest trial that went wrong.
pub const SMALLEST_FOLDER: &str = "smallest";

#[derive(Serialize, JsonSchema)]
pub struct TriageOutput {
    pub format: u32,
    pub conclusion: Culprit,
    pub bad_hosts: Vec<String>,
    pub bad_links: Vec<[String; 2]>,
    /// On one host, by their indices there.
    pub bad_gpus: Vec<usize>,
    pub rounds: usize,
    /// The conclusion in words, with what it cannot tell.
    pub explanation: Vec<String>,
    /// How to leave the bad ones out of a run.
    pub exclude: Option<String>,
    /// Those in which the two images differ, if software is to blame.
    pub layers: Vec<String>,
    pub next: Option<String>,
    /// That of the smallest run that went wrong.
    pub bundle: Option<PathBuf>,
    pub trials: Vec<TrialSummary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Culprit {
    Healthy,
    Hardware,
    Software,
    Inconclusive,
}

display_in_lower_case!(Culprit);

/// One run of the suite.
#[derive(Serialize, JsonSchema)]
pub struct TrialSummary {
    /// From 1.
    pub round: usize,
    /// Hosts, or GPUs.
    pub on: Vec<String>,
    pub good_image: bool,
    /// `slow` is against the other groups of its size.
    pub verdict: Verdict,
    /// In percent of a healthy group's.
    pub speed: Option<f64>,
    pub diagnosis: Option<String>,
    /// Relative to the output folder.
    pub log: String,
}
