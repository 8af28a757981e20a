//! `report.json`: all that is known of a run.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

use super::bench::Tolerance;
use super::case::CaseId;
use super::host::HostSummary;
use super::judgement::{Judgement, Verdict};
use super::point::Point;
use super::proof::Proof;
use super::request::RunRequest;
use super::required;
use super::stack::Stack;
use crate::error::Error;
use crate::oci::Digest;
use crate::oci::image::Env;
use crate::text::secrets;

pub const REPORT_FILE: &str = "report.json";
/// The format of a [`Report`] and of a `MatrixReport`. Format 3 was only a matrix's, and 1 and 2 only a plain report's.
pub const FORMAT: u32 = 4;

/// All that is known of a run. Every other report is drawn from this.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub format: u32,
    /// The version of rocstack.
    pub rocstack: String,
    /// The recipe's name.
    pub name: String,
    /// The run's variant of the recipe's matrix.
    #[serde(default, skip_serializing_if = "Point::is_empty")]
    pub params: Point,
    /// The recipe's path as given. An absolute path is cut to its file name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<String>,
    /// The commit that the recipe's checkout was at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// When the run started, in UTC, as RFC 3339.
    pub started: String,
    /// What the command line asked of the cases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<RunRequest>,
    /// Null if the run ended before there was an image.
    #[serde(deserialize_with = "required")]
    pub image: Option<ImageInfo>,
    /// The host, or a cluster's first host.
    pub host: HostSummary,
    /// The names of a cluster's hosts.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// A result for each case and repeat.
    pub runs: Vec<CaseResult>,
    /// What ended the run before its last bench, or why it proves nothing though no bench failed.
    #[serde(deserialize_with = "required")]
    pub error: Option<String>,
    /// The whole output of the build or check that failed, relative to the output folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_log: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageInfo {
    pub tag: String,
    pub config_digest: Digest,
    pub stack: Stack,
}

impl Report {
    pub fn new(name: &str) -> Self {
        Self {
            format: FORMAT,
            rocstack: env!("CARGO_PKG_VERSION").to_owned(),
            name: name.to_owned(),
            params: Point::default(),
            recipe: None,
            commit: None,
            started: jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
            request: None,
            image: None,
            host: HostSummary::default(),
            hosts: Vec::new(),
            runs: Vec::new(),
            error: None,
            build_log: None,
        }
    }

    pub fn set_error(&mut self, error: &Error) {
        let parts = [
            Some(&*error.message),
            error.output.as_deref(),
            error.help.as_deref(),
        ];
        self.error = Some(secrets::scrub(&parts.into_iter().flatten().join("\n")));
    }

    /// The run's logs and artifacts, relative to the output folder.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.build_log
            .iter()
            .chain(self.runs.iter().flat_map(CaseResult::all_files))
    }

    /// Puts `folder` in front of every path, for a report that is kept one folder up.
    pub fn under(mut self, folder: &str) -> Self {
        let mut paths: Vec<&mut String> = self.build_log.iter_mut().collect();
        for result in &mut self.runs {
            paths.push(&mut result.log);
            paths.extend(&mut result.files);
            for attempt in &mut result.attempts {
                paths.push(&mut attempt.log);
                paths.extend(&mut attempt.files);
            }
        }
        for path in paths {
            *path = format!("{folder}/{path}");
        }
        self
    }

    pub fn has_bad_case(&self) -> bool {
        self.runs.iter().any(|case| case.verdict().is_bad())
    }

    pub fn has_host_trouble(&self) -> bool {
        self.runs.iter().any(|case| case.host_trouble)
    }

    pub fn is_emulated(&self) -> bool {
        self.runs.iter().any(|case| case.emulated)
    }

    /// Whether some case is bad, and every bad case was stopped by something that the emulator lacks.
    pub fn is_bad_only_for_the_emulator(&self) -> bool {
        let mut bad = self.runs.iter().filter(|case| case.verdict().is_bad());
        self.has_bad_case() && bad.all(|case| !case.judgement.emulator_lacks.is_empty())
    }

    /// Something passed, and the rest was skipped.
    pub fn passed(&self) -> bool {
        self.error.is_none()
            && !self.has_bad_case()
            && self.runs.iter().any(|case| case.verdict() == Verdict::Pass)
    }

    pub fn tally(&self) -> String {
        tally(std::slice::from_ref(self))
    }
}

/// "4 pass, 2 skip".
pub fn tally(reports: &[Report]) -> String {
    let results = || reports.iter().flat_map(|report| &report.runs);
    let counts = results().counts_by(CaseResult::verdict);
    let mut text = counts
        .iter()
        .sorted()
        .rev()
        .map(|(verdict, count)| format!("{count} {verdict}"))
        .join(", ");
    if text.is_empty() {
        text += "nothing ran";
    }
    if let flaky @ 1.. = results().filter(|result| result.flaky).count() {
        text += &format!(" ({flaky} flaky)");
    }
    if reports.iter().any(Report::is_emulated) {
        text += " (emulated)";
    }
    let with_errors = reports
        .iter()
        .filter(|report| report.error.is_some())
        .count();
    if reports.len() > 1 && with_errors > 0 {
        text += &format!(
            ", and an error in {with_errors} of {} variants",
            reports.len()
        );
    }
    text
}

/// What came of one case.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CaseResult {
    pub suite: String,
    pub bin: String,
    #[serde(default)]
    pub sweep: Point,
    /// Counts from 1 under `--repeat`.
    pub repeat: u32,
    /// The log's path, relative to the output folder.
    pub log: String,
    #[serde(flatten)]
    pub judgement: Judgement,
    /// The claims that the case had to prove. A skipped case has none.
    #[serde(default)]
    pub proofs: Vec<Proof>,
    /// The case ran under `--emulate`, so its rows have no times.
    #[serde(default)]
    pub emulated: bool,
    /// The case passed, and is `slow` only because of `--baseline`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slower_than_baseline: bool,
    pub seconds: f64,
    /// The exit status. Null if the case was skipped, interrupted or could not be followed to its end.
    #[serde(deserialize_with = "required")]
    pub status: Option<i64>,
    pub command: Vec<String>,
    /// The variables that were set, except those passed through from the caller.
    pub env: Env,
    /// The case's other files, relative to the output folder.
    pub files: Vec<String>,
    /// Under `--trace`, what each rank spent in each function.
    pub trace: Vec<TraceTotal>,
    /// The end of the log of a run that went wrong.
    #[serde(deserialize_with = "required")]
    pub log_tail: Option<String>,
    /// A host was lost or never joined, so the verdict says nothing of the stack.
    #[serde(default)]
    pub host_trouble: bool,
    /// Where each rank ran.
    #[serde(default)]
    pub placement: Vec<RankPlacement>,
    /// How long the case had printed nothing when it was stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silent_seconds: Option<f64>,
    /// Where the processes were when they crashed or were stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<FoldedStack>,
    /// The case passed, but not at its first try.
    #[serde(default)]
    pub flaky: bool,
    /// The tries before this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    /// The flags that made the case easier than its recipe declares.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub overrides: BTreeSet<String>,
    /// The value of `--tolerance`, or else of `expect.tolerance`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<Tolerance>,
}

/// A try that did not pass, and was followed by another.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub verdict: Verdict,
    pub diagnosis: Vec<String>,
    pub log: String,
    pub files: Vec<String>,
}

impl CaseResult {
    /// The result of a case that has not run.
    pub fn new(id: CaseId, repeat: u32) -> Self {
        Self {
            suite: id.suite,
            bin: id.bin,
            sweep: id.sweep,
            repeat,
            ..Self::default()
        }
    }

    pub fn id(&self) -> CaseId {
        CaseId {
            suite: self.suite.clone(),
            bin: self.bin.clone(),
            sweep: self.sweep.clone(),
        }
    }

    /// The log and the other files of every try.
    pub fn all_files(&self) -> impl Iterator<Item = &String> {
        let earlier = self
            .attempts
            .iter()
            .flat_map(|attempt| [&attempt.log].into_iter().chain(&attempt.files));
        [&self.log].into_iter().chain(&self.files).chain(earlier)
    }

    pub fn verdict(&self) -> Verdict {
        self.judgement.verdict
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TraceTotal {
    pub rank: u32,
    /// The function's name.
    pub call: String,
    pub calls: u64,
    pub bytes: u64,
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RankPlacement {
    pub host: String,
    pub rank: u32,
    /// The indices of the rank's GPUs on its host.
    pub gpus: Vec<usize>,
    /// The CPUs that the launcher bound the rank to, such as `0-7`. Known only once the rank has started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<String>,
}

/// The threads that were in one place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FoldedStack {
    /// Empty for a program that ran without ranks.
    pub ranks: Vec<u32>,
    pub program: String,
    /// The signal that caused the crash, if there was one.
    #[serde(deserialize_with = "required")]
    pub signal: Option<String>,
    /// Whether the threads are main threads, or the ones that crashed.
    pub main: bool,
    /// The functions that all the threads were in, innermost first. A function with no name is shown by its file.
    pub frames: Vec<String>,
}

/// Goes with every result from emulated GPUs.
pub const EMULATION_CAVEAT: &str = "The GPUs were emulated on the CPU. That checks loading, set-up and values, and says nothing of speed, the driver or the hardware.";
