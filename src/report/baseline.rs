//! The earlier run that `--baseline` holds a run against, which may be many runs pooled.

use std::path::Path;

use itertools::Itertools;

use super::files::{read_reports, runs_in};
use crate::error::Result;
use crate::format::judgement::Verdict;
use crate::format::point::Point;
use crate::format::report::{CaseResult, REPORT_FILE, Report};

/// How many of the latest runs are pooled.
const POOLED: usize = 30;

/// Whether `path` is a folder of output folders, and not itself one.
pub fn is_folder_of_runs(path: &Path) -> bool {
    path.is_dir() && !path.join(REPORT_FILE).exists()
}

/// A report for each variant of a recipe in a folder of runs. Its results are the passes of the latest runs, as repeats.
pub fn pool(folder: &Path, recipe: &str) -> Result<Vec<Report>> {
    let mut latest: Vec<Vec<Report>> = Vec::new();
    for run in runs_in(folder) {
        let mut reports = read_reports(&run)?;
        for report in &mut reports {
            // A run that was slow against its own baseline must not lower the bar for the next.
            report
                .runs
                .retain(|result| result.verdict() == Verdict::Pass && !result.emulated);
        }
        reports.retain(|report| report.name == recipe && !report.runs.is_empty());
        if !reports.is_empty() {
            latest.push(reports);
            latest.sort_by(|a, b| b[0].started.cmp(&a[0].started));
            latest.truncate(POOLED);
        }
    }
    let mut pooled: Vec<Report> = Vec::new();
    for report in latest.into_iter().flatten() {
        let Some(newest) = pooled
            .iter_mut()
            .find(|newest| newest.params == report.params)
        else {
            pooled.push(report);
            continue;
        };
        let is_comparable = |older: &CaseResult| {
            let newer = newest.runs.iter().find(|newer| newer.id() == older.id());
            newer.is_none_or(|newer| newer.judgement.ranks == older.judgement.ranks)
        };
        let older = report.runs.into_iter().filter(is_comparable).collect_vec();
        newest.runs.extend(older);
    }
    Ok(pooled)
}

/// The report that a variant is held against. If there is none it is empty, and the comparison is inconclusive.
/// A run of one image takes a baseline of one image, whatever its params are.
pub fn of_variant(reports: &[Report], variant: &Point, is_alone: bool) -> Report {
    match reports {
        [only] if is_alone => only.clone(),
        _ => reports
            .iter()
            .find(|report| report.params == *variant)
            .cloned()
            .unwrap_or_else(|| Report::new("", false)),
    }
}
