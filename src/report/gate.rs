//! Settles a run's result in its report, so that every output and the exit code say the same.

use itertools::Itertools;
use std::collections::BTreeSet;
use std::collections::HashSet;

use super::compare::compare;
use crate::bench::cases;
use crate::bench::options::CaseOptions;
use crate::error::{Error, Kind, Result};
use crate::format::bench::Bench;
use crate::format::comparison::{Comparison, Conclusion};
use crate::format::judgement::Verdict;
use crate::format::report::Report;
use crate::oci::Digest;
use crate::text::some_of;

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

/// What a run proves, for `push --passed`.
pub enum Proof {
    /// The config digest of the image that passed.
    Of(Digest),
    /// Why it proves nothing, in words that follow "the run".
    None(String),
}

/// A run proves its image only if it passed every case of `bench` that is not optional, as that case now stands.
pub fn proved_image(report: &Report, bench: &Bench, allow_emulated: bool) -> Result<Proof> {
    let Some(image) = report.image.as_ref().filter(|_| report.passed()) else {
        return Ok(Proof::None(format!(
            "did not pass ({})",
            report.error.clone().unwrap_or_else(|| report.tally())
        )));
    };
    if report.is_emulated() && !allow_emulated {
        return Ok(Proof::None(
            "was emulated; if that is enough, add --allow-emulated".to_owned(),
        ));
    }
    let options = CaseOptions::default();
    let recorded: HashSet<Digest> = cases::expand(&image.stack.bench, &options)?
        .iter()
        .map(Digest::of_json)
        .try_collect()?;
    let mut missing = Vec::new();
    let mut changed = Vec::new();
    let mut overrides = BTreeSet::new();
    for case in cases::expand(bench, &options)?
        .iter()
        .filter(|case| !case.optional)
    {
        let passes = report
            .runs
            .iter()
            .filter(|result| result.id() == case.id() && result.verdict() == Verdict::Pass)
            .collect_vec();
        overrides.extend(passes.iter().flat_map(|result| &result.overrides));
        if passes.is_empty() {
            missing.push(case.id());
        } else if !recorded.contains(&Digest::of_json(case)?) {
            changed.push(case.id());
        }
    }
    if !missing.is_empty() {
        return Ok(Proof::None(format!(
            "did not run {}",
            some_of(&missing, 20)
        )));
    }
    if !changed.is_empty() {
        return Ok(Proof::None(format!(
            "had other settings than the recipe now has for {}",
            some_of(&changed, 20)
        )));
    }
    if !overrides.is_empty() {
        return Ok(Proof::None(format!(
            "replaced what the recipe or its image says, by {}",
            overrides.iter().join(", ")
        )));
    }
    Ok(Proof::Of(image.config_digest))
}
