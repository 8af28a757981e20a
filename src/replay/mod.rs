//! Replay bundles: a run as one file that another machine can run again.

mod bundle;
pub mod cases;
mod confine;
mod pack;
mod portable;
pub mod rerun;

pub use self::bundle::{Bundle, is_bundle};
pub use pack::{ImageOrigin, write_bundle};

/// The files of a bundle, beside the report and the logs.
const MANIFEST: &str = "bundle.json";
const RECIPE: &str = "recipe.yaml";
const LOCK: &str = "recipe.lock";
/// The folder of the patches that stand for `--source` trees.
const EDITS: &str = "edits";
/// The folder with what the `fetch` sources left.
const FETCHED: &str = "fetched";
