//! The report files in a run's output folder.

use serde::Serialize;
use std::io::Write;
use std::path::Path;

use crate::error::{Error, Result};
use crate::format::comparison::Comparison;
use crate::format::report::MatrixReport;
use crate::model::report::{REPORT_FILE, Report};
use crate::report::{html, junit, markdown};
use crate::source::scan::{is_signed, is_signed_file};
use crate::store::write_atomically;

pub const JUNIT_FILE: &str = "junit.xml";
pub const PAGE_FILE: &str = "report.html";
/// The page that compares a run with its baseline.
pub const COMPARISON_FILE: &str = "compare.html";

/// Holds a folder for each variant of a matrix, with that variant's logs, bundle and `report.json`.
pub const VARIANTS_FOLDER: &str = "variants";

/// The files that a report is written as.
#[derive(Clone, Copy, PartialEq)]
pub enum ReportFiles {
    /// The JSON, the JUnit file and the page.
    All,
    /// For a variant's own folder. With a JUnit file there too, a CI system would count the cases twice.
    JsonOnly,
}

impl ReportFiles {
    pub fn write(self, report: &Report, folder: &Path) -> Result<()> {
        write_json(report, folder)?;
        if self == Self::All {
            write_pages(std::slice::from_ref(report), folder)?;
        }
        Ok(())
    }
}

/// Writes the JSON, the JUnit file and the page of all variants of a matrix.
pub fn write_matrix_report(reports: &[Report], folder: &Path) -> Result<()> {
    write_json(&MatrixReport::new(reports.to_vec()), folder)?;
    write_pages(reports, folder)
}

fn write_json(report: &impl Serialize, folder: &Path) -> Result<()> {
    write_text(
        &folder.join(REPORT_FILE),
        &(serde_json::to_string_pretty(report)? + "\n"),
    )
}

fn write_pages(reports: &[Report], folder: &Path) -> Result<()> {
    // Not `write_text`: the JUnit file has no signature, and is recognised by the report beside it.
    write_file(&folder.join(JUNIT_FILE), &junit::render(reports)?)?;
    write_text(&folder.join(PAGE_FILE), &html::report(reports)?)
}

/// `runs` are the paths of the two runs that were compared.
pub fn comparison_page(comparison: &Comparison, runs: [&Path; 2]) -> Result<String> {
    html::comparison(comparison, runs.map(|run| run.display().to_string()))
}

/// Writes the page of a comparison, to a path that rocstack has chosen.
pub fn write_comparison(comparison: &Comparison, runs: [&Path; 2], page: &Path) -> Result<()> {
    require_replaceable(page)?;
    write_text(page, &comparison_page(comparison, runs)?)
}

/// Refuses a path that rocstack has chosen, if a file of the user's is there.
pub fn require_replaceable(path: &Path) -> Result<()> {
    if path.metadata().is_ok_and(|file| file.len() > 0) && !is_signed_file(path) {
        return Err(in_the_way(path));
    }
    Ok(())
}

pub fn in_the_way(path: &Path) -> Error {
    let path = path.display();
    Error::input(format!(
        "rocstack did not write {path}, and will not replace it"
    ))
    .help("move it, or have the output go elsewhere")
}

/// Writes a report or a page. `text` must have rocstack's signature: an unsigned file would become part of a path
/// source, and would never be moved out of `--out`.
pub fn write_text(path: &Path, text: &str) -> Result<()> {
    debug_assert!(
        is_signed(text.as_bytes()),
        "source::own_output has no signature for {path:?}"
    );
    write_file(path, text)
}

fn write_file(path: &Path, text: &str) -> Result<()> {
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
    // GitHub drops the whole summary of a step that has written more than 1 MiB.
    let room = (1_000_000_u64).saturating_sub(file.metadata()?.len());
    Ok(file.write_all(markdown::render_within(reports, room as usize).as_bytes())?)
}
