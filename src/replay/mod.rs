//! A run as one file that another machine can run again, and the search for the first bad revision.

pub mod bisect;
mod bundle;
mod pack;
mod portable;

use serde::{Deserialize, Serialize};

pub use bundle::{Bundle, is_bundle, read_report};
pub use pack::{Origin, write};

use crate::bench::job::Job;
use crate::oci::image::ImageConfig;
use crate::recipe::bench::Bench;

pub const FILE: &str = "replay.tar.gz";
const FORMAT: u32 = 1;

/// The files of a bundle, beside the report and the logs.
const MANIFEST: &str = "bundle.json";
const RECIPE: &str = "recipe.yaml";
const LOCK: &str = "recipe.lock";
/// The folder of the patches that stand for `--source` trees.
const EDITS: &str = "edits";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// Absent if the build failed.
    pub config: Option<ImageConfig>,
    pub bench: Bench,
    /// References that the image is known to have been published under.
    pub published: Vec<String>,
    /// One for each run of the report, and for any that the run did not reach.
    pub jobs: Vec<Job>,
    /// The `--prebuilt` layers, each with the member that holds its folder.
    prebuilt: Vec<(String, String)>,
}
