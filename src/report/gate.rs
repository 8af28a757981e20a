//! Settles a run's result in its report, so that every output and the exit code say the same.

use super::Report;
use super::compare::{Comparison, Conclusion, compare};
use crate::bench::Verdict;
use crate::error::{Error, Kind, Result};

/// Makes each bench `slow` that passed but is a regression from `baseline`. A run with a bad verdict has
/// failed already, and is not compared.
pub fn hold_against(baseline: &Report, report: &mut Report) -> Option<Comparison> {
    if report.has_bad_run() {
        return None;
    }
    let comparison = compare(baseline, &Report { error: None, ..report.clone() });
    for change in comparison.benches.iter().filter(|change| change.conclusion == Conclusion::Regression) {
        for run in report.runs.iter_mut().filter(|run| run.name() == change.bench) {
            run.slower_than_baseline = true;
            run.judgement
                .find(Verdict::Slow, format_args!("a regression from the baseline: {}", change.reason));
        }
    }
    Some(comparison)
}

/// A run in which nothing failed is still no pass if nothing ran, or its comparison settles nothing.
pub fn require_proof(report: &Report, comparison: Option<&Comparison>) -> Result<()> {
    if report.has_bad_run() {
        return Ok(());
    }
    if report.runs.iter().all(|run| run.judgement.verdict == Verdict::Skip) {
        return Err(Error::new(Kind::Inconclusive, "nothing ran: every suite was skipped"));
    }
    let Some(comparison) = comparison.filter(|comparison| comparison.conclusion == Conclusion::Inconclusive)
    else {
        return Ok(());
    };
    let why = match comparison.benches.iter().find(|change| change.conclusion == Conclusion::Inconclusive) {
        Some(change) => format!("{}: {}", change.name, change.reason),
        None => "no bench has figures".to_owned(),
    };
    Err(Error::new(Kind::Inconclusive, format!("the comparison with the baseline is inconclusive: {why}")))
}
