//! The report files in a run's output folder.

use itertools::Itertools;
use serde::Serialize;
use std::io::Write;
use std::path::Path;
use std::path::PathBuf;

use super::{html, junit, markdown};
use crate::error::{Context, Result};
use crate::format::comparison::Comparison;
use crate::format::read_text;
use crate::format::report::{MatrixReport, parse_reports};
use crate::format::report::{REPORT_FILE, Report};
use crate::store::write_atomically;

/// The page that compares a run with its baseline.
pub const COMPARISON_FILE: &str = "compare.html";

/// Has a folder for each variant of a matrix, with that variant's logs, bundle and `report.json`.
pub const VARIANTS_FOLDER: &str = "variants";

/// Writes a report's files into its output folder.
pub type WriteReport = fn(&Report, &Path) -> Result<()>;

/// From a report file, or the output folder that holds one. A matrix has one for each variant.
pub fn read_reports(path: &Path) -> Result<Vec<Report>> {
    let path = if path.is_dir() {
        path.join(REPORT_FILE)
    } else {
        path.to_owned()
    };
    parse_reports(&read_text(&path, 1 << 30)?).context(path.display())
}

/// Those in the output folder of a matrix.
pub fn variant_folders(folder: &Path) -> Vec<PathBuf> {
    runs_in(&folder.join(VARIANTS_FOLDER))
}

/// The output folders in a folder, by name.
pub fn runs_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| path.join(REPORT_FILE).is_file())
        .sorted()
        .collect()
}

/// Writes the JSON, the JUnit file and the page.
pub fn write_report(report: &Report, folder: &Path) -> Result<()> {
    write_json(report, folder)?;
    write_pages(std::slice::from_ref(report), folder)
}

/// The same for all variants of a matrix.
pub fn write_matrix_report(reports: &[Report], folder: &Path) -> Result<()> {
    write_json(&MatrixReport::new(reports.to_vec()), folder)?;
    write_pages(reports, folder)
}

/// One variant gets no more, or a CI system that looks for JUnit files would count its cases twice.
pub fn write_json(report: &impl Serialize, folder: &Path) -> Result<()> {
    write_text(
        &folder.join(REPORT_FILE),
        &(serde_json::to_string_pretty(report)? + "\n"),
    )
}

fn write_pages(reports: &[Report], folder: &Path) -> Result<()> {
    write_text(&folder.join("junit.xml"), &junit::render(reports)?)?;
    write_text(&folder.join("report.html"), &html::report(reports)?)
}

/// `runs` are the paths of the two that were compared.
pub fn write_comparison(comparison: &Comparison, runs: [&Path; 2], page: &Path) -> Result<()> {
    write_text(
        page,
        &html::comparison(comparison, runs.map(|run| run.display().to_string()))?,
    )
}

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    write_atomically(path, |out| Ok(out.write_all(text.as_bytes())?))
}

/// Adds the summary to the page of a GitHub Actions job, if this is one.
pub fn write_job_summary(reports: &[Report]) -> Result<()> {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    let mut file = fs_err::OpenOptions::new()
        .append(true)
        .create(true)
        .open(path)?;
    Ok(file.write_all(markdown::render(reports).as_bytes())?)
}
