//! `report.json`: all that is known of a run.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::case::CaseId;
use super::host::HostSummary;
use super::judgement::{Judgement, Verdict};
use super::stack::Stack;
use super::{parse_versioned, required};
use crate::error::{Error, Result};
use crate::oci::Digest;
use crate::oci::image::Env;

pub const REPORT_FILE: &str = "report.json";
const FORMAT: u32 = 1;
/// The same, but a rocstack that knows nothing of emulation refuses it, and cannot take it for a GPU's.
const EMULATED_FORMAT: u32 = 2;

/// All that is known of a run. Every other report is drawn from this.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub format: u32,
    pub rocstack: String,
    pub name: String,
    pub started: String,
    /// Absent if the run ended before there was an image.
    #[serde(deserialize_with = "required")]
    pub image: Option<ImageInfo>,
    /// Of a cluster, the first.
    pub host: HostSummary,
    /// The names of a cluster's hosts.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// One for each case and repeat.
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
    pub fn new(name: &str, is_emulated: bool) -> Self {
        Self {
            format: if is_emulated { EMULATED_FORMAT } else { FORMAT },
            rocstack: env!("CARGO_PKG_VERSION").to_owned(),
            name: name.to_owned(),
            started: jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
            image: None,
            host: HostSummary::default(),
            hosts: Vec::new(),
            runs: Vec::new(),
            error: None,
            build_log: None,
        }
    }

    pub fn parse(json: &str) -> Result<Self> {
        parse_versioned(json, EMULATED_FORMAT)
    }

    pub fn set_error(&mut self, error: &Error) {
        let parts = [
            Some(&*error.message),
            error.output.as_deref(),
            error.help.as_deref(),
        ];
        self.error = Some(parts.into_iter().flatten().join("\n"));
    }

    /// Its logs and artifacts, relative to the output folder.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        let of_runs = self
            .runs
            .iter()
            .flat_map(|case| [&case.log].into_iter().chain(&case.files));
        self.build_log.iter().chain(of_runs)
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

    /// Some bench did not pass, and each such was stopped by something that the emulator lacks.
    pub fn is_bad_only_for_the_emulator(&self) -> bool {
        let mut bad = self
            .runs
            .iter()
            .map(|case| &case.judgement)
            .filter(|judgement| judgement.verdict.is_bad());
        self.has_bad_case() && bad.all(|judgement| !judgement.emulator_lacks.is_empty())
    }

    /// Something passed, and the rest was skipped.
    pub fn passed(&self) -> bool {
        self.error.is_none()
            && !self.has_bad_case()
            && self.runs.iter().any(|case| case.verdict() == Verdict::Pass)
    }

    /// "4 pass, 2 skip".
    pub fn tally(&self) -> String {
        let counts = self.runs.iter().counts_by(CaseResult::verdict);
        let parts: Vec<String> = counts
            .iter()
            .sorted()
            .rev()
            .map(|(verdict, count)| format!("{count} {verdict}"))
            .collect();
        let emulated = if self.is_emulated() {
            " (emulated)"
        } else {
            ""
        };
        if parts.is_empty() {
            "nothing ran".to_owned()
        } else {
            parts.join(", ") + emulated
        }
    }
}

/// What came of one case.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CaseResult {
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
    #[serde(deserialize_with = "required")]
    pub status: Option<i64>,
    pub command: Vec<String>,
    /// Without those that were passed through.
    pub env: Env,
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
    /// If it had to be stopped, how long it had printed nothing by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silent_seconds: Option<f64>,
    /// Where its processes were when they crashed or had to be stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<FoldedStack>,
}

impl CaseResult {
    /// Of a case that has not run.
    pub fn new(id: CaseId, repeat: u32) -> Self {
        Self {
            suite: id.suite,
            bin: id.bin,
            repeat,
            log: String::new(),
            judgement: Judgement::new(Verdict::Skip),
            emulated: false,
            slower_than_baseline: false,
            seconds: 0.0,
            status: None,
            command: Vec::new(),
            env: Env::new(),
            files: Vec::new(),
            trace: Vec::new(),
            log_tail: None,
            host_trouble: false,
            placement: Vec::new(),
            silent_seconds: None,
            stacks: Vec::new(),
        }
    }

    pub fn id(&self) -> CaseId {
        CaseId {
            suite: self.suite.clone(),
            bin: self.bin.clone(),
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.judgement.verdict
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TraceTotal {
    pub rank: u32,
    pub call: String,
    pub calls: u64,
    pub bytes: u64,
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RankPlacement {
    pub host: String,
    pub rank: u32,
    /// By their indices on the host.
    pub gpus: Vec<usize>,
    /// The CPUs that the launcher bound it to, such as `0-7`. Only a rank that has started has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<String>,
}

/// The threads that were in one place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FoldedStack {
    /// Empty for a program that ran without ranks.
    pub ranks: Vec<u32>,
    pub program: String,
    /// The signal that it crashed of.
    #[serde(deserialize_with = "required")]
    pub signal: Option<String>,
    /// Whether these are their processes' first threads, or those that crashed.
    pub main: bool,
    /// The functions that they were all in, innermost first. One with no name is shown by its file.
    pub frames: Vec<String>,
}
