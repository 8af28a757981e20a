//! What each command prints with `--json`. `run` prints its report, and `compare` its comparison.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use super::lock::LockFile;
use super::records::Mark;
use crate::error::Error;
use crate::model::host::Gpu;
use crate::model::judgement::Judgement;
use crate::model::point::Point;
use crate::model::report::{RankPlacement, Report};
use crate::model::stack::Stack;
use crate::oci::Digest;
use crate::oci::image::Env;

/// The image, and its layers. `layers` has the recipe's own and `image:run`. `build_packages` has the layers that only
/// serve builds: those of `build_packages`, and with an `image.base` the other base and the system layers on it.
#[derive(Serialize, JsonSchema)]
pub struct BuildOutput {
    pub image: ImageSummary,
    pub base: Option<LayerSummary>,
    pub layers: Vec<LayerSummary>,
    pub build_packages: Vec<LayerSummary>,
}

#[derive(Serialize, JsonSchema)]
pub struct ImageSummary {
    pub tag: String,
    pub config_digest: Digest,
    pub gfx_targets: BTreeSet<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct LayerSummary {
    pub name: String,
    pub key: Digest,
    pub diff_id: Digest,
    pub status: LayerStatus,
    /// The size in bytes, uncompressed.
    pub size: u64,
    /// Why the layer may not be reproducible, or null.
    pub unpinned: Option<&'static str>,
    /// Null unless the layer has `ccache` and was built.
    pub compiler_cache: Option<CompilerCache>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct CompilerCache {
    /// The compiles whose object came from the cache.
    pub hits: usize,
    /// The compiles that ran.
    pub misses: usize,
}

impl std::fmt::Display for CompilerCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let compiles = self.hits + self.misses;
        write!(f, "{} of {compiles} compiles cached", self.hits)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LayerStatus {
    Built,
    Cached,
    Pulled,
}

#[derive(Serialize, JsonSchema)]
pub struct PlanOutput {
    pub base: PlannedLayer,
    pub layers: Vec<PlannedLayer>,
    pub build_packages: Vec<PlannedLayer>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct PlannedLayer {
    pub name: String,
    pub status: PlannedStatus,
    /// Why the layer must be built.
    pub reasons: Vec<String>,
    pub last_build_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PlannedStatus {
    Cached,
    Remote,
    Build,
}

#[derive(Serialize, JsonSchema)]
pub struct VerifyOutput {
    pub reproducible: bool,
    pub base: Option<Verification>,
    pub layers: Vec<Verification>,
    pub build_packages: Vec<Verification>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Verification {
    pub name: String,
    pub reproducible: bool,
    /// The paths in `differences`.
    pub differing: Vec<String>,
    pub differences: Vec<Difference>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Difference {
    pub path: String,
    pub how: String,
    pub hint: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
pub struct LockOutput {
    /// Null if no file was written.
    pub path: Option<PathBuf>,
    pub lock: LockFile,
}

#[derive(Serialize, JsonSchema)]
pub struct JudgeOutput {
    #[serde(flatten)]
    pub whole: Judgement,
    /// A judgement for each run in the log. The other fields are for the whole log.
    pub runs: Vec<Judgement>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct DryRunOutput {
    pub runs: Vec<PlannedCommand>,
    /// The command that would submit the Slurm job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sbatch: Option<Vec<String>>,
    /// The Kubernetes Pods that would be made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<serde_json::Value>,
}

#[derive(Serialize, JsonSchema)]
pub struct PlannedCommand {
    #[serde(skip)]
    pub title: String,
    pub suite: String,
    pub bin: String,
    pub sweep: Point,
    pub argv: Vec<String>,
    /// `argv`, quoted for a shell.
    pub command: String,
    /// Why the case cannot run on these hosts, or null.
    pub obstacle: Option<String>,
    pub placement: Vec<RankPlacement>,
}

/// The replay's report, and how it compares with the recorded run.
#[derive(Serialize, JsonSchema)]
pub struct ReplayOutput {
    #[serde(flatten)]
    pub report: Report,
    /// Each case that ran got its recorded verdict, or a build that had failed did so again.
    pub reproduced: bool,
    /// Whether the image has the recorded digest. Null if there was no image.
    pub same_image: Option<bool>,
    pub host_differences: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct BisectOutput {
    pub first_bad: Option<String>,
    /// The candidates that may be the first bad one. Skipped candidates can leave several.
    pub suspects: Vec<String>,
    pub conclusion: String,
    pub steps: Vec<BisectStep>,
}

#[derive(Serialize, JsonSchema)]
pub struct BisectStep {
    pub candidate: String,
    pub mark: Mark,
    pub why: String,
}

#[derive(Serialize, JsonSchema)]
pub struct PushOutput {
    pub reference: String,
    /// The manifest's digest.
    pub digest: Digest,
    pub config_digest: Digest,
    pub transfer: Transfer,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Transfer {
    pub uploaded_blobs: usize,
    pub uploaded_bytes: u64,
    /// The blobs that the registry took from another of its repositories.
    pub mounted_blobs: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct ExportOutput {
    pub oci: Option<PathBuf>,
    pub dir: Option<PathBuf>,
    pub sif: Option<PathBuf>,
    pub squashfs: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_digest: Option<Digest>,
}

#[derive(Serialize, JsonSchema)]
pub struct InspectOutput {
    pub config_digest: Digest,
    /// The manifest's digest, if the image is published.
    pub digest: Option<Digest>,
    pub env: Env,
    pub stack: Stack,
}

#[derive(Serialize, JsonSchema)]
pub struct DoctorOutput {
    /// The GPUs of the first host.
    pub gpus: Vec<Gpu>,
    pub findings: Vec<HealthCheck>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HealthCheck {
    pub check: &'static str,
    pub level: HealthLevel,
    pub message: String,
    pub fix: Option<String>,
    /// The hosts that the finding is about, with `--hosts` or `--slurm`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

impl HealthCheck {
    pub fn ok(check: &'static str, message: impl Display) -> Self {
        Self {
            check,
            level: HealthLevel::Ok,
            message: message.to_string(),
            fix: None,
            hosts: Vec::new(),
        }
    }

    pub fn warning(check: &'static str, message: impl Display, fix: &str) -> Self {
        Self {
            level: HealthLevel::Warning,
            fix: Some(fix.to_owned()),
            ..Self::ok(check, message)
        }
    }

    pub fn error(check: &'static str, error: &Error) -> Self {
        Self {
            level: HealthLevel::Error,
            fix: error.help.as_deref().map(String::from),
            ..Self::ok(check, error)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HealthLevel {
    Ok,
    Warning,
    Error,
}

/// What was removed.
#[derive(Default, Serialize, JsonSchema)]
pub struct GcOutput {
    pub blobs: Vec<Digest>,
    pub images: Vec<String>,
    pub volumes: Vec<String>,
    /// The Pods, as NAMESPACE/NAME.
    pub pods: Vec<String>,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct InitOutput {
    pub files: Vec<PathBuf>,
}

/// The output of a command that fails before it has a result.
#[derive(Serialize, JsonSchema)]
pub struct ErrorOutput {
    pub error: ErrorDetails,
}

#[derive(Serialize, JsonSchema)]
pub struct ErrorDetails {
    pub message: String,
    pub help: Option<String>,
    /// The exit code.
    pub exit: u8,
}

/// What a command prints for a recipe with a matrix.
#[derive(Serialize, JsonSchema)]
pub struct VariantsOutput<T> {
    pub variants: Vec<VariantOutput<T>>,
}

#[derive(Serialize, JsonSchema)]
pub struct VariantOutput<T> {
    pub params: Point,
    #[serde(flatten)]
    pub result: Option<T>,
    /// Why the variant has no result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorDetails>,
}

/// The cases that `run --list` finds.
#[derive(Serialize, JsonSchema)]
pub struct ListOutput {
    pub runs: Vec<ListedCase>,
}

#[derive(Serialize, JsonSchema)]
pub struct ListedCase {
    pub suite: String,
    pub bin: String,
    pub sweep: Point,
    pub repeat: u32,
    pub ranks: u32,
    pub argv: Vec<String>,
}
