//! What `triage` finds. It is printed, and kept as `triage.json`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::display_in_lower_case;
use crate::model::judgement::Verdict;

pub const TRIAGE_FILE: &str = "triage.json";
pub const TRIAGE_PAGE: &str = "triage.html";
/// The subfolder of the output folder that has the logs of all trials.
pub const TRIALS_FOLDER: &str = "trials";
/// The subfolder that has the reports and the bundle of the smallest trial that went wrong.
pub const SMALLEST_FOLDER: &str = "smallest";

#[derive(Serialize, JsonSchema)]
pub struct TriageOutput {
    pub format: u32,
    pub conclusion: Culprit,
    pub bad_hosts: Vec<String>,
    pub bad_links: Vec<[String; 2]>,
    /// The indices of the bad GPUs, in a triage of one host.
    pub bad_gpus: Vec<usize>,
    pub rounds: usize,
    /// The conclusion in words, with what it cannot tell.
    pub explanation: Vec<String>,
    /// The flags that leave the bad hosts or GPUs out of a run.
    pub exclude: Option<String>,
    /// The layers in which the two images differ, if software is to blame.
    pub layers: Vec<String>,
    /// The command that narrows a software fault down.
    pub next: Option<String>,
    /// The replay bundle of the smallest run that went wrong.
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
    /// The round, counted from 1.
    pub round: usize,
    /// The hosts or GPUs that the trial ran on.
    pub on: Vec<String>,
    /// The trial ran the image of `--good`.
    pub good_image: bool,
    /// Here `slow` means slower than the other groups of the same size.
    pub verdict: Verdict,
    /// The speed, in percent of a healthy group's.
    pub speed: Option<f64>,
    pub diagnosis: Option<String>,
    /// The log's path, relative to the output folder.
    pub log: String,
}
