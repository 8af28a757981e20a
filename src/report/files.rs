//! The report files in a run's output folder.

use std::io::Write;
use std::path::Path;

use super::{html, junit, markdown};
use crate::error::{Context, Result};
use crate::format::comparison::Comparison;
use crate::format::read_text;
use crate::format::report::{REPORT_FILE, Report};
use crate::store::write_atomically;

/// The page that compares a run with its baseline.
pub const COMPARISON_FILE: &str = "compare.html";

/// From a report file, or the output folder that holds one.
pub fn read_report(path: &Path) -> Result<Report> {
    let path = if path.is_dir() {
        path.join(REPORT_FILE)
    } else {
        path.to_owned()
    };
    Report::parse(&read_text(&path, 1 << 30)?).context(path.display())
}

/// Writes the JSON, the JUnit file and the page.
pub fn write_report(report: &Report, folder: &Path) -> Result<()> {
    write_text(
        &folder.join(REPORT_FILE),
        &(serde_json::to_string_pretty(report)? + "\n"),
    )?;
    write_text(&folder.join("junit.xml"), &junit::render(report)?)?;
    write_text(&folder.join("report.html"), &html::report(report)?)
}

/// `runs` are the paths of the two that were compared.
pub fn write_comparison(comparison: &Comparison, runs: [&Path; 2], page: &Path) -> Result<()> {
    write_text(
        page,
        &html::comparison(comparison, runs.map(|run| run.display().to_string()))?,
    )
}

fn write_text(path: &Path, text: &str) -> Result<()> {
    write_atomically(path, |out| Ok(out.write_all(text.as_bytes())?))
}

/// Adds the summary to the page of a GitHub Actions job, if this is one.
pub fn write_job_summary(report: &Report) -> Result<()> {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    let mut file = fs_err::OpenOptions::new()
        .append(true)
        .create(true)
        .open(path)?;
    Ok(file.write_all(markdown::render(report).as_bytes())?)
}
