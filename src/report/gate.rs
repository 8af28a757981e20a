//! Settles a run's result in its report, so that every output and the exit code say the same.

use super::compare::compare;
use crate::error::{Error, Kind, Result};
use crate::format::comparison::{Comparison, Conclusion};
use crate::format::judgement::Verdict;
use crate::format::report::Report;

/// Makes each bench `slow` that passed but is a regression from `baseline`. A run with a bad verdict has
/// failed already, and is not compared.
pub fn hold_against(baseline: &Report, report: &mut Report) -> Option<Comparison> {
    if report.has_bad_case() {
        return None;
    }
    let comparison = compare(
        baseline,
        &Report {
            error: None,
            ..report.clone()
        },
    );
    for change in comparison
        .benches
        .iter()
        .filter(|change| change.conclusion == Conclusion::Regression)
    {
        for result in report
            .runs
            .iter_mut()
            .filter(|result| result.id() == change.case)
        {
            result.slower_than_baseline = true;
            result.judgement.verdict = Verdict::Slow;
            result.judgement.diagnosis.insert(
                0,
                format!("a regression from the baseline: {}", change.reason),
            );
        }
    }
    Some(comparison)
}

/// A run in which nothing failed is still no pass if nothing ran, or its comparison settles nothing.
pub fn require_proof(report: &Report, comparison: Option<&Comparison>) -> Result<()> {
    if report.has_bad_case() {
        return Ok(());
    }
    if report
        .runs
        .iter()
        .all(|result| result.verdict() == Verdict::Skip)
    {
        return Err(Error::new(
            Kind::Inconclusive,
            "nothing ran: every suite was skipped",
        ));
    }
    let Some(comparison) =
        comparison.filter(|comparison| comparison.conclusion == Conclusion::Inconclusive)
    else {
        return Ok(());
    };
    let why = match comparison
        .benches
        .iter()
        .find(|change| change.conclusion == Conclusion::Inconclusive)
    {
        Some(change) => format!("{}: {}", change.name, change.reason),
        None => "no bench has figures".to_owned(),
    };
    Err(Error::new(
        Kind::Inconclusive,
        format!("the comparison with the baseline is inconclusive: {why}"),
    ))
}
