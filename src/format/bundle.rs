//! `bundle.json`, the index of a replay bundle.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::bench::Bench;
use crate::model::case::Case;
use crate::model::request::RunRequest;
use crate::model::required;
use crate::oci::image::ImageConfig;

pub const BUNDLE_FILE: &str = "replay.tar.gz";
pub const BUNDLE_FORMAT: u32 = 3;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BundleManifest {
    pub format: u32,
    /// Absent if the build failed.
    #[serde(deserialize_with = "required")]
    pub config: Option<ImageConfig>,
    pub bench: Bench,
    /// Absent before format 3.
    #[serde(default)]
    pub request: Option<RunRequest>,
    /// References that the image is known to have been published under.
    pub published: Vec<String>,
    /// One for each result in the report, and for any that the run did not reach.
    #[serde(rename = "jobs")]
    pub cases: Vec<Case>,
    /// The `--prebuilt` layers, each with the member that holds its folder.
    pub prebuilt: Vec<(String, String)>,
}
