//! Compares two runs, A and B, case by case.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use itertools::Itertools;

use super::differences;
use super::repeats::{Repeats, SizeRepeats, conclude};
use super::repeats::{conclude_metric, median};
use crate::format::case::CaseId;
use crate::format::comparison::MetricChange;
use crate::format::comparison::{BenchChange, Comparison, Conclusion};
use crate::format::judgement::{Measure, Verdict};
use crate::format::metric::Metric;
use crate::format::point::Point;
use crate::format::report::{CaseResult, Report};
use crate::text::quantity;

pub fn compare(a: &Report, b: &Report) -> Comparison {
    let in_a = by_case(a);
    let in_b = by_case(b);
    let mut benches = Vec::new();
    let mut setup = Vec::new();
    for id in in_b.keys().chain(in_a.keys()).unique() {
        let a = in_a.get(id).map_or(&[][..], Vec::as_slice);
        let b = in_b.get(id).map_or(&[][..], Vec::as_slice);
        benches.extend(compare_case(id, a, b));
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
pub fn compare_variants(a: &[Report], b: &[Report]) -> Vec<(Point, Comparison)> {
    if let ([a], [b]) = (a, b) {
        return vec![(b.params.clone(), compare(a, b))];
    }
    let absent = Report::new("", false);
    let mut comparisons = Vec::new();
    for params in b.iter().chain(a).map(|report| &report.params).unique() {
        let [a, b] = [a, b].map(|side| {
            side.iter()
                .find(|report| report.params == *params)
                .unwrap_or(&absent)
        });
        comparisons.push((params.clone(), compare(a, b)));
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
    for result in report
        .runs
        .iter()
        .filter(|result| result.verdict() != Verdict::Skip)
    {
        cases.entry(result.id()).or_default().push(result);
    }
    cases
}

/// One change for each series of the case, or none if it passed on both sides with no figures.
fn compare_case(id: &CaseId, a: &[&CaseResult], b: &[&CaseResult]) -> Vec<BenchChange> {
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
    changes.extend(compare_speeds(id, &by_series(a), &by_series(b)));
    changes.extend(compare_metrics(id, a, b));
    changes
}

/// A change for each metric that says which way is better.
fn compare_metrics(id: &CaseId, a: &[&CaseResult], b: &[&CaseResult]) -> Vec<BenchChange> {
    let all = b
        .iter()
        .chain(a)
        .flat_map(|result| &result.judgement.metrics);
    let mut changes = Vec::new();
    for metric in all
        .filter(|metric| metric.better.is_some())
        .unique_by(|metric| &metric.name)
    {
        let is_alike = |other: &&Metric| {
            (&other.name, &other.unit, other.better) == (&metric.name, &metric.unit, metric.better)
        };
        let [in_a, in_b] = [a, b].map(|side| {
            side.iter()
                .flat_map(|result| &result.judgement.metrics)
                .filter(is_alike)
                .collect_vec()
        });
        let values = median(in_a.iter().map(|each| each.value))
            .zip(median(in_b.iter().map(|each| each.value)));
        let [speeds_a, speeds_b] = [&in_a, &in_b].map(|side| {
            side.iter()
                .map(|each| each.speed())
                .collect::<Option<Vec<f64>>>()
        });
        let (conclusion, mut reason) = match (values, speeds_a.zip(speeds_b)) {
            (None, _) => (
                Conclusion::Inconclusive,
                "only one run has it, with this unit and this `better`".to_owned(),
            ),
            (_, Some((a, b))) => conclude_metric(
                &Repeats::of_speeds(a.into_iter()),
                &Repeats::of_speeds(b.into_iter()),
            ),
            _ if in_a
                .iter()
                .chain(&in_b)
                .all(|each| each.value == metric.value) =>
            {
                (Conclusion::Unchanged, "it is the same".to_owned())
            }
            _ => (
                Conclusion::Inconclusive,
                "a value that is not above 0 has no ratio".to_owned(),
            ),
        };
        if let Some((a, b)) = values {
            reason += &format!(" ({} -> {})", quantity(a, ""), quantity(b, &metric.unit));
        }
        changes.push(BenchChange {
            case: id.clone(),
            name: format!("{id} ({})", metric.name),
            conclusion,
            reason,
            sizes: Vec::new(),
            metric: values.map(|(a, b)| MetricChange {
                name: metric.name.clone(),
                unit: metric.unit.clone(),
                a,
                b,
            }),
        });
    }
    changes
}

/// The conclusion and its reason, if the speeds of the two sides cannot or need not be compared.
fn settled_without_speeds(a: &[&CaseResult], b: &[&CaseResult]) -> Option<(Conclusion, String)> {
    let inconclusive = |reason: &str| Some((Conclusion::Inconclusive, reason.to_owned()));
    let is_emulated = |results: &[&CaseResult]| results.iter().any(|result| result.emulated);
    let failure = |results: &[&CaseResult]| {
        results
            .iter()
            .map(|result| result.verdict())
            .max()
            .filter(|verdict| *verdict > Verdict::Slow)
    };
    let ranks = |results: &[&CaseResult]| {
        results
            .iter()
            .map(|result| result.judgement.ranks)
            .collect::<BTreeSet<_>>()
    };
    if a.is_empty() || b.is_empty() {
        return inconclusive(if a.is_empty() {
            "it did not run in A"
        } else {
            "it did not run in B"
        });
    }
    if is_emulated(a) != is_emulated(b) {
        return inconclusive(if is_emulated(a) {
            "only A was emulated"
        } else {
            "only B was emulated"
        });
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

#[derive(PartialEq, Eq, Hash)]
struct Series<'a> {
    /// The data type and operation.
    name: &'a str,
    is_in_place: bool,
}

/// The repeats of each size.
type Sweep = BTreeMap<u64, Vec<Measure>>;

fn by_series<'a>(results: &[&'a CaseResult]) -> IndexMap<Series<'a>, Sweep> {
    let mut sweeps: IndexMap<_, Sweep> = IndexMap::new();
    for row in results.iter().flat_map(|result| &result.judgement.rows) {
        let mut add = |is_in_place, half| {
            sweeps
                .entry(Series {
                    name: &row.series,
                    is_in_place,
                })
                .or_default()
                .entry(row.size)
                .or_default()
                .push(half)
        };
        add(false, row.first);
        if let Some(half) = row.in_place.filter(|half| half.time_us > Some(0.0)) {
            add(true, half);
        }
    }
    sweeps
}

/// A change for each series that either side has.
fn compare_speeds(
    id: &CaseId,
    a: &IndexMap<Series<'_>, Sweep>,
    b: &IndexMap<Series<'_>, Sweep>,
) -> Vec<BenchChange> {
    let all = b.keys().chain(a.keys()).unique().collect_vec();
    let are_several = all.iter().filter(|series| !series.is_in_place).count() > 1;
    let none = Sweep::new();
    let mut changes = Vec::new();
    for series in all {
        let name = match (are_several, series.is_in_place) {
            (false, false) => id.to_string(),
            (false, true) => format!("{id} (in place)"),
            (true, false) => format!("{id} ({})", series.name),
            (true, true) => format!("{id} ({}, in place)", series.name),
        };
        changes.push(compare_sweeps(
            id,
            name,
            a.get(series).unwrap_or(&none),
            b.get(series).unwrap_or(&none),
        ));
    }
    changes
}

fn compare_sweeps(id: &CaseId, name: String, a: &Sweep, b: &Sweep) -> BenchChange {
    // Size 0 is a collective that did nothing, unless it is all there is, as for a barrier.
    let in_a = a
        .iter()
        .filter(|(size, _)| **size > 0 || a.len() == 1)
        .collect_vec();
    let mut shared = Vec::new();
    for (size, measures) in &in_a {
        if let Some(others) = b.get(size) {
            shared.push(SizeRepeats {
                size: **size,
                a: Repeats::new(measures),
                b: Repeats::new(others),
            });
        }
    }
    let mut change = conclude(id, name, shared);
    if (1..in_a.len()).contains(&change.sizes.len()) && change.conclusion < Conclusion::Inconclusive
    {
        change.conclusion = Conclusion::Inconclusive;
        change.reason = format!(
            "B has only {} of A's {} sizes",
            change.sizes.len(),
            in_a.len()
        );
    }
    change
}
