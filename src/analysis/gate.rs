//! Settles a run's result in its report, so that every output and the exit code say the same.

use itertools::Itertools;

use super::baseline::Hardware;
use super::compare::compare;
use crate::error::{Error, Kind, Result};
use crate::format::comparison::{Comparison, Conclusion};
use crate::model::judgement::Verdict;
use crate::model::report::Report;

/// Makes each bench `slow` that passed but is a regression from the baseline that had its hardware. A run with
/// a bad verdict has failed already, and is not compared.
pub fn hold_against(baselines: &[Report], report: &mut Report) -> Option<Comparison> {
    if report.has_bad_case() {
        return None;
    }
    let own = Hardware::of(report);
    let alike = baselines.iter().find(|each| Hardware::of(each) == own);
    let none = Report::new("");
    let baseline = alike.or(baselines.first()).unwrap_or(&none);
    // The run is still going on, which must not make the comparison inconclusive.
    let error = report.error.take();
    let mut comparison = compare(baseline, report);
    report.error = error;

    let earlier = Hardware::of(baseline);
    if earlier != own && !baseline.runs.is_empty() {
        comparison.conclusion = Conclusion::Inconclusive;
        for change in &mut comparison.benches {
            change.conclusion = Conclusion::Inconclusive;
            change.reason = format!(
                "the baseline ran on {}, and this run on {}",
                earlier.in_words(),
                own.in_words()
            );
        }
    }
    let regressions = comparison
        .benches
        .iter()
        .filter(|change| change.conclusion == Conclusion::Regression)
        .into_group_map_by(|change| &change.case);
    for result in &mut report.runs {
        for change in regressions.get(&result.id()).into_iter().flatten() {
            result.slower_than_baseline = true;
            result.judgement.verdict = Verdict::Slow;
            let why = format!("a regression from the baseline: {}", change.reason);
            result.judgement.diagnosis.insert(0, why);
        }
    }
    Some(comparison)
}

/// A run in which nothing failed is still no pass if nothing ran, or its comparison settles nothing.
pub fn require_proof(report: &Report, comparison: Option<&Comparison>) -> Result<()> {
    if report.has_bad_case() {
        return Ok(());
    }
    let inconclusive = |why: &str| Err(Error::new(Kind::Inconclusive, why));
    if report.runs.iter().all(|run| run.verdict() == Verdict::Skip) {
        return inconclusive("nothing ran: every suite was skipped");
    }
    let Some(comparison) = comparison.filter(|each| each.conclusion == Conclusion::Inconclusive)
    else {
        return Ok(());
    };
    let mut benches = comparison.benches.iter();
    let why = match benches.find(|change| change.conclusion == Conclusion::Inconclusive) {
        Some(change) => format!("{}: {}", change.name, change.reason),
        None => "no bench has figures".to_owned(),
    };
    inconclusive(&format!(
        "the comparison with the baseline is inconclusive: {why}"
    ))
}
