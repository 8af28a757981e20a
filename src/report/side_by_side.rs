//! Sets the variants and the sweep of one program beside each other, and finds the winner at each size.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::chart::{Chart, Curves, MAX_SERIES, speed_charts};
use super::repeats::speed;
use super::summary::Group;
use crate::format::judgement::{Measure, Verdict};
use crate::text::{quantity, size};

/// The most series, such as data types, that are shown of one program.
const MAX_CONTESTS: usize = 8;

#[derive(Serialize)]
pub struct Contest {
    title: String,
    charts: Vec<Chart>,
    /// The entrants that the charts have no room for. They are the ones with the fewest wins.
    undrawn: usize,
    winners: Vec<Winner>,
}

#[derive(Debug, Serialize)]
struct Winner {
    /// The size or the metric.
    at: String,
    label: String,
    figure: String,
    second: String,
    /// How much faster it is than the second, in percent.
    lead: f64,
}

/// Only cases that have proved their figures take part.
pub fn contests(groups: &[Group<'_>]) -> Vec<Contest> {
    let mut by_program: IndexMap<String, Vec<&Group<'_>>> = IndexMap::new();
    for group in groups
        .iter()
        .filter(|group| matches!(group.verdict(), Verdict::Pass | Verdict::Slow))
    {
        by_program
            .entry(format!("{} / {}", group.id.suite, group.id.bin))
            .or_default()
            .push(group);
    }
    let mut contests = Vec::new();
    for (program, entrants) in by_program.iter().filter(|(_, entrants)| entrants.len() > 1) {
        let mut by_series: IndexMap<&str, Curves> = IndexMap::new();
        for group in entrants {
            for ((series, _), curve) in group
                .curves()
                .into_iter()
                .filter(|((_, is_in_place), _)| !is_in_place)
            {
                by_series
                    .entry(series)
                    .or_default()
                    .insert(label(group), curve);
            }
        }
        let are_several = by_series.len() > 1;
        for (series, curves) in by_series.into_iter().take(MAX_CONTESTS) {
            contests.push(of_curves(
                if are_several {
                    format!("{program} ({series})")
                } else {
                    program.clone()
                },
                curves,
            ));
        }
        contests.push(Contest {
            title: program.clone(),
            charts: Vec::new(),
            undrawn: 0,
            winners: metric_winners(entrants),
        });
    }
    contests.retain(|contest| !contest.winners.is_empty());
    contests
}

fn label(group: &Group<'_>) -> String {
    format!("{} {}", group.variant, group.id.sweep)
        .trim()
        .to_owned()
}

fn of_curves(title: String, mut curves: Curves) -> Contest {
    let sizes: BTreeSet<u64> = curves.values().flat_map(BTreeMap::keys).copied().collect();
    let mut winners = Vec::new();
    for bytes in sizes.into_iter().take(200) {
        let entries = curves.iter().filter_map(|(label, curve)| {
            let measure = curve.get(&bytes)?;
            Some((label.clone(), speed(measure)?, in_words(measure)))
        });
        winners.extend(winner(size(bytes), entries.collect()));
    }
    if curves.len() > MAX_SERIES {
        let wins = winners.iter().counts_by(|winner| winner.label.as_str());
        curves.sort_by_cached_key(|label, _| std::cmp::Reverse(wins.get(label.as_str()).copied()));
    }
    Contest {
        title,
        charts: speed_charts(&curves),
        undrawn: curves.len().saturating_sub(MAX_SERIES),
        winners,
    }
}

fn in_words(measure: &Measure) -> String {
    let figures = [(measure.time_us, "µs"), (measure.bandwidth(), "GB/s")];
    figures
        .iter()
        .filter_map(|(value, unit)| Some(quantity((*value)?, unit)))
        .join(", ")
}

fn metric_winners(entrants: &[&Group<'_>]) -> Vec<Winner> {
    let mut by_name: IndexMap<String, Vec<_>> = IndexMap::new();
    for group in entrants {
        for metric in group.metrics() {
            let entry = metric
                .speed()
                .map(|speed| (label(group), speed, quantity(metric.value, &metric.unit)));
            by_name.entry(metric.name).or_default().extend(entry);
        }
    }
    by_name
        .into_iter()
        .filter_map(|(name, entries)| winner(name, entries))
        .collect()
}

/// Each entry is a label, its speed and that in words. There is no winner without a second.
fn winner(at: String, entries: Vec<(String, f64, String)>) -> Option<Winner> {
    let mut fastest_first = entries.into_iter().sorted_by(|a, b| b.1.total_cmp(&a.1));
    let (label, best, figure) = fastest_first.next()?;
    let (second, next_best, _) = fastest_first.next()?;
    Some(Winner {
        at,
        label,
        figure,
        second,
        lead: (best / next_best - 1.0) * 100.0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::case::CaseId;
    use crate::format::judgement::Row;
    use crate::format::point::Point;
    use crate::format::report::{CaseResult, Report};
    use crate::report::summary::groups;

    #[test]
    fn each_size_has_its_winner_and_a_wrong_case_never_wins() {
        let result = |algorithm: &str, verdict, times: [f64; 2]| {
            let sweep = Point([("A".to_owned(), algorithm.to_owned())].into());
            let mut result = CaseResult::new(
                CaseId {
                    suite: "s".into(),
                    bin: "b".into(),
                    sweep,
                },
                1,
            );
            result.judgement.verdict = verdict;
            for (size, time) in [8, 16].into_iter().zip(times) {
                let first = Measure {
                    time_us: Some(time),
                    ..Measure::default()
                };
                result.judgement.rows.push(Row {
                    size,
                    first,
                    ..Row::default()
                });
            }
            result
        };
        let runs = vec![
            result("ring", Verdict::Pass, [3.0, 4.0]),
            result("tree", Verdict::Pass, [2.0, 8.0]),
            result("odd", Verdict::Wrong, [1.0, 1.0]),
        ];
        let reports = [Report {
            runs,
            ..Report::new("r", false)
        }];
        let [contest] = &contests(&groups(&reports))[..] else {
            panic!("not one contest")
        };
        let winners = contest
            .winners
            .iter()
            .map(|winner| (winner.label.as_str(), winner.lead.round()))
            .collect_vec();
        assert_eq!(winners, [("A=tree", 50.0), ("A=ring", 100.0)]);
    }
}
