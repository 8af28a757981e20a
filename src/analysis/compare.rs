//! Compares two runs, A and B, case by case.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use itertools::Itertools;

use super::compare_speeds::compare_speeds;
use super::differences;
use crate::format::comparison::{BenchChange, Comparison, Conclusion};
use crate::model::bench::Tolerance;
use crate::model::case::CaseId;
use crate::model::judgement::Verdict;
use crate::model::point::Point;
use crate::model::report::{CaseResult, Report};

/// Each case has the tolerance that it was run with in B.
pub fn compare(a: &Report, b: &Report) -> Comparison {
    compare_within(a, b, None)
}

/// A `tolerance` replaces those of the cases.
pub fn compare_within(a: &Report, b: &Report, tolerance: Option<Tolerance>) -> Comparison {
    let in_a = by_case(a);
    let in_b = by_case(b);
    let mut benches = Vec::new();
    let mut setup = Vec::new();
    for id in in_b.keys().chain(in_a.keys()).unique() {
        let a = in_a.get(id).map_or(&[][..], Vec::as_slice);
        let b = in_b.get(id).map_or(&[][..], Vec::as_slice);
        let a = &with_ranks_of(b, a);
        let tolerance = tolerance.or(b.first().and_then(|result| result.tolerance));
        benches.extend(compare_case(id, a, b, tolerance));
        if let (Some(a), Some(b)) = (a.first(), b.first()) {
            setup.extend(differences::setups(a, b));
        }
    }
    let mut conclusion = benches
        .iter()
        .map(|bench| bench.conclusion)
        .max()
        .unwrap_or(Conclusion::Inconclusive);
    // A run that was cut short cannot vouch for the benches that it never reached.
    if b.error.is_some() {
        conclusion = conclusion.max(Conclusion::Inconclusive);
    }
    let mut stack = Vec::new();
    if let (Some(a), Some(b)) = (&a.image, &b.image) {
        stack = differences::stacks(&a.stack, &b.stack);
        stack.extend(differences::changed(
            "image",
            a.config_digest.short(),
            b.config_digest.short(),
        ));
    }
    Comparison {
        conclusion,
        stack,
        host: differences::clusters(a, b),
        setup,
        benches,
    }
}

/// Pairs the variants of two runs by their params. Two runs of one image each are a pair whatever those are.
pub fn compare_variants(
    a: &[Report],
    b: &[Report],
    tolerance: Option<Tolerance>,
) -> Vec<(Point, Comparison)> {
    if let ([a], [b]) = (a, b) {
        return vec![(b.params.clone(), compare_within(a, b, tolerance))];
    }
    let absent = Report::new("");
    let mut comparisons = Vec::new();
    for params in b.iter().chain(a).map(|report| &report.params).unique() {
        let [a, b] = [a, b].map(|side| {
            side.iter()
                .find(|report| report.params == *params)
                .unwrap_or(&absent)
        });
        comparisons.push((params.clone(), compare_within(a, b, tolerance)));
    }
    comparisons
}

/// The comparisons of several variants as one, in which each line names its variant.
pub fn as_one(comparisons: Vec<(Point, Comparison)>) -> Comparison {
    let mut whole = Comparison {
        conclusion: Conclusion::Unchanged,
        stack: Vec::new(),
        host: Vec::new(),
        setup: Vec::new(),
        benches: Vec::new(),
    };
    for (variant, part) in comparisons {
        whole.conclusion = whole.conclusion.max(part.conclusion);
        whole
            .stack
            .extend(part.stack.iter().map(|line| variant.after(line)));
        whole.host = whole.host.into_iter().chain(part.host).unique().collect();
        whole
            .setup
            .extend(part.setup.iter().map(|line| variant.after(line)));
        whole
            .benches
            .extend(part.benches.into_iter().map(|bench| BenchChange {
                name: variant.after(&bench.name),
                ..bench
            }));
    }
    whole
}

/// The repeats of each case that ran.
fn by_case(report: &Report) -> IndexMap<CaseId, Vec<&CaseResult>> {
    let mut cases: IndexMap<_, Vec<_>> = IndexMap::new();
    for result in &report.runs {
        if result.verdict() != Verdict::Skip {
            cases.entry(result.id()).or_default().push(result);
        }
    }
    cases
}

/// The `results` that had as many ranks as `like`, or all if none had. A pooled baseline may have several numbers.
fn with_ranks_of<'a>(like: &[&CaseResult], results: &[&'a CaseResult]) -> Vec<&'a CaseResult> {
    let ranks = like.first().map(|result| result.judgement.ranks);
    let mut alike = results.to_vec();
    alike
        .retain(|result| Some(result.judgement.ranks) == ranks || result.verdict() > Verdict::Slow);
    if alike.is_empty() {
        results.to_vec()
    } else {
        alike
    }
}

/// One change for each series of the case, or none if it passed on both sides with no figures.
fn compare_case(
    id: &CaseId,
    a: &[&CaseResult],
    b: &[&CaseResult],
    tolerance: Option<Tolerance>,
) -> Vec<BenchChange> {
    let without_sizes = |conclusion, reason| BenchChange {
        case: id.clone(),
        name: id.to_string(),
        conclusion,
        reason,
        sizes: Vec::new(),
        metric: None,
    };
    if let Some((conclusion, reason)) = settled_without_speeds(a, b) {
        return vec![without_sizes(conclusion, reason)];
    }
    let is_under_floor = |results: &[&CaseResult]| {
        results
            .iter()
            .any(|result| result.verdict() == Verdict::Slow && !result.slower_than_baseline)
    };
    let mut changes = Vec::new();
    if is_under_floor(b) && !is_under_floor(a) {
        changes.push(without_sizes(
            Conclusion::Regression,
            "it passed in A, and its verdict in B is slow".into(),
        ));
    }
    changes.extend(compare_speeds(id, [a, b], tolerance));
    changes
}

/// The conclusion and its reason, if the speeds of the two sides cannot or need not be compared.
fn settled_without_speeds(a: &[&CaseResult], b: &[&CaseResult]) -> Option<(Conclusion, String)> {
    let inconclusive = |reason: &str| Some((Conclusion::Inconclusive, reason.to_owned()));
    let is_emulated = |results: &[&CaseResult]| results.iter().any(|result| result.emulated);
    let failure = |results: &[&CaseResult]| {
        let worst = results.iter().map(|result| result.verdict()).max();
        worst.filter(|verdict| *verdict > Verdict::Slow)
    };
    let ranks = |results: &[&CaseResult]| -> BTreeSet<_> {
        results.iter().map(|each| each.judgement.ranks).collect()
    };
    if a.is_empty() {
        return inconclusive("it did not run in A");
    }
    if b.is_empty() {
        return inconclusive("it did not run in B");
    }
    if is_emulated(a) != is_emulated(b) {
        let side = if is_emulated(a) { "A" } else { "B" };
        return inconclusive(&format!("only {side} was emulated"));
    }
    match (failure(a), failure(b)) {
        (None, Some(now)) => Some((
            Conclusion::Regression,
            format!("it passed in A, and its verdict in B is {now}"),
        )),
        (Some(was), None) => Some((
            Conclusion::Improvement,
            format!("its verdict in A was {was}, and it passes in B"),
        )),
        (Some(was), Some(now)) => {
            inconclusive(&format!("its verdicts are {was} in A and {now} in B"))
        }
        (None, None) if is_emulated(a) => {
            inconclusive("it passes in both, but emulated runs have no speed")
        }
        (None, None) if ranks(a) != ranks(b) => inconclusive("the numbers of ranks differ"),
        (None, None) => None,
    }
}
