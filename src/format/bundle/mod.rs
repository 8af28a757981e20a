//! `bundle.json`, the index of a replay bundle.

mod legacy;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parse_versioned;
use crate::error::{Context, Result};
use crate::model::bench::Bench;
use crate::model::case::{Case, CaseId};
use crate::model::request::RunRequest;
use crate::model::required;
use crate::model::workload::GpuNeed;
use crate::oci::image::ImageConfig;

pub const BUNDLE_FILE: &str = "replay.tar.gz";
pub const BUNDLE_FORMAT: u32 = 3;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BundleManifest {
    pub format: u32,
    /// The image's config, or `None` if the build failed.
    #[serde(deserialize_with = "required")]
    pub config: Option<ImageConfig>,
    pub bench: Bench,
    /// A replay expands `bench` with this request again.
    pub request: RunRequest,
    /// References that the image is known to have been published under.
    pub published: Vec<String>,
    /// A case for each result in the report, and for any that the run did not reach.
    pub cases: Vec<RecordedCase>,
    /// The `--prebuilt` layers, each with the member that holds its folder.
    pub prebuilt: Vec<(String, String)>,
}

impl BundleManifest {
    /// Reads any version.
    pub fn parse(json: &str) -> Result<Self> {
        let mut fields = parse_versioned(json, BUNDLE_FORMAT)?;
        legacy::migrate(&mut fields)?;
        serde_json::from_value(fields.into()).bad_input()
    }
}

/// What a replay needs to know of a case, beyond the bench and the request.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct RecordedCase {
    pub id: CaseId,
    /// The number may have followed from the recorded hosts and their GPUs.
    pub ranks: u32,
    pub gpu_need: GpuNeed,
    /// The variables that were passed through from the caller. Their values are never recorded.
    pub passed: Vec<String>,
}

impl RecordedCase {
    pub fn new(case: &Case, ranks: u32) -> Self {
        let env = &case.asked.settings.env;
        let passed = env.iter().filter(|(_, value)| value.is_none());
        Self {
            id: case.id.clone(),
            ranks,
            gpu_need: case.asked.gpu_need,
            passed: passed.map(|(name, _)| name.clone()).collect(),
        }
    }
}
