//! Finds and reads the reports of earlier runs.

use super::files::VARIANTS_FOLDER;
use crate::error::{Context, Result};
use crate::format::report::parse_reports;
use crate::model::report::{REPORT_FILE, Report};
use crate::rt::file::read_text;
use itertools::Itertools;
use std::path::{Path, PathBuf};

/// From a report file, or the output folder that holds one. A matrix has one for each variant.
pub fn read_reports(path: &Path) -> Result<Vec<Report>> {
    let path = if path.is_dir() {
        path.join(REPORT_FILE)
    } else {
        path.to_owned()
    };
    parse_reports(&read_text(&path, 1 << 30)?).context(path.display())
}

/// The output folders of a matrix's variants.
pub fn variant_folders(folder: &Path) -> Vec<PathBuf> {
    runs_in(&folder.join(VARIANTS_FOLDER))
}

/// Whether `path` is a folder of output folders, and not itself one.
pub fn is_folder_of_runs(path: &Path) -> bool {
    path.is_dir() && !path.join(REPORT_FILE).exists()
}

/// Each of `paths` is a run, or a folder of runs. A link such as `latest` does not count as one more run.
pub fn distinct_runs(paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut runs = Vec::new();
    for path in paths {
        if is_folder_of_runs(path) {
            runs.extend(runs_in(path));
        } else {
            runs.push(path.clone());
        }
    }
    runs.into_iter()
        .sorted_by_key(|path| path.is_symlink())
        .unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.clone()))
        .collect()
}

/// The output folders in a folder, by name.
fn runs_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| path.join(REPORT_FILE).is_file())
        .sorted()
        .collect()
}
