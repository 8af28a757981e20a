//! Sets the variants and the sweep of one program beside each other, and finds the winner at each size, where
//! one leads beyond the noise.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::chart::{Chart, Curves, MAX_SERIES, speed_charts};
use super::summary::Group;
use crate::analysis::speed::repeats::{Pair, Repeats};
use crate::analysis::speed::{Change, Doubt, Series, Sizes, Threshold, percent, speeds};
use crate::model::judgement::Verdict;
use crate::text::{quantity, size};

/// The most series, such as data types, that are shown of one program.
const MAX_CONTESTS: usize = 8;
/// The most sizes that are shown of one series.
const MAX_SIZES: usize = 200;
const NO_WINNER: &str = "no winner";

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
    /// The fastest entrant, or [`NO_WINNER`].
    label: String,
    figure: String,
    /// The runner-up, or the entrants that cannot be told apart.
    second: String,
    /// How much faster the fastest median is than the second, in percent.
    lead: f64,
}

/// A case's part in the contest of one series.
struct Entrant<'a> {
    group: &'a Group<'a>,
    sizes: Sizes,
}

/// Only cases that have proved their figures take part.
pub fn contests(groups: &[Group<'_>]) -> Vec<Contest> {
    let mut by_program: IndexMap<String, Vec<&Group<'_>>> = IndexMap::new();
    for group in groups {
        if matches!(group.verdict(), Verdict::Pass | Verdict::Slow) {
            let program = format!("{} / {}", group.id.suite, group.id.bin);
            by_program.entry(program).or_default().push(group);
        }
    }
    let mut contests = Vec::new();
    for (program, entrants) in by_program.iter().filter(|(_, entrants)| entrants.len() > 1) {
        let mut by_series: IndexMap<Series, Vec<Entrant<'_>>> = IndexMap::new();
        for group in entrants {
            for (series, sizes) in speeds(group.judgements()) {
                by_series
                    .entry(series)
                    .or_default()
                    .push(Entrant { group, sizes });
            }
        }
        let mut tables = Vec::new();
        let mut metrics = Vec::new();
        for (series, entrants) in &by_series {
            match series {
                Series::Table {
                    is_in_place: true, ..
                } => {}
                Series::Table { name, .. } => tables.push((name, entrants)),
                Series::Metric { name, unit, .. } => {
                    metrics.extend(winner(name.clone(), unit, 0, entrants));
                }
            }
        }
        for (name, entrants) in tables.iter().take(MAX_CONTESTS) {
            let title = match tables.len() {
                1 => program.clone(),
                _ => format!("{program} ({name})"),
            };
            contests.push(of_table(title, name, entrants));
        }
        contests.push(Contest {
            title: program.clone(),
            charts: Vec::new(),
            undrawn: 0,
            winners: metrics,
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

fn of_table(title: String, series: &str, entrants: &[Entrant<'_>]) -> Contest {
    let sizes: BTreeSet<u64> = entrants
        .iter()
        .flat_map(|each| each.sizes.keys())
        .copied()
        .collect();
    let mut winners = Vec::new();
    for bytes in sizes.into_iter().take(MAX_SIZES) {
        winners.extend(winner(size(bytes), "", bytes, entrants));
    }
    let mut curves = Curves::new();
    for Entrant { group, .. } in entrants {
        if let Some(curve) = group.curves().swap_remove(&(series, false)) {
            curves.insert(label(group), curve);
        }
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

/// The medians. `unit` is a metric's.
fn in_words(repeats: Repeats<'_>, unit: &str) -> String {
    let medians = repeats.medians();
    let figures = [
        (medians.time_us, "µs"),
        (medians.busbw, "GB/s"),
        (repeats.value(), unit),
    ];
    figures
        .iter()
        .filter_map(|(value, unit)| Some(quantity((*value)?, unit)))
        .join(", ")
}

/// The row of one size. There is none without a second, and no winner unless every other entrant is proved slower.
fn winner(at: String, unit: &str, bytes: u64, entrants: &[Entrant<'_>]) -> Option<Winner> {
    let mut fastest_first = Vec::new();
    for Entrant { group, sizes } in entrants {
        if let Some(readings) = sizes.get(&bytes) {
            fastest_first.push((Repeats(readings).speed(), Repeats(readings), *group));
        }
    }
    fastest_first.sort_by(|a, b| b.0.total_cmp(&a.0));
    let ((speed, best, leader), others) = fastest_first.split_first()?;
    let (next_speed, _, second) = others.first()?;
    let mut row = Winner {
        at,
        label: label(leader),
        figure: in_words(*best, unit),
        second: label(second),
        lead: percent(speed - next_speed),
    };
    // A lead of any size wins, unless the suite has said what is too small to matter.
    let tolerance = leader.results.first().and_then(|result| result.tolerance);
    let threshold = Threshold::of_percent(tolerance.map_or(0.0, |asked| asked.percent()));
    for (_, repeats, rival) in others {
        let pair = Pair {
            a: *best,
            b: *repeats,
            threshold,
        };
        let why = match pair.change_alone([0.0; 2]) {
            Change::Slower(_) => continue,
            Change::Unknown(Doubt::TooFewRuns) => "need --repeat to be told apart",
            _ => "are within the noise",
        };
        row.second = format!("{} and {} {why}", row.label, label(rival));
        row.label = NO_WINNER.to_owned();
        break;
    }
    Some(row)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::point::Point;
    use crate::model::report::Report;
    use crate::report::summary::groups;
    use crate::testing::samples::table_result;

    /// Each entrant has a name, a verdict, and the times of each repeat. Returns the winners and their leads.
    fn winners(entrants: &[(&str, Verdict, &[&[f64]])]) -> Vec<(String, f64)> {
        let mut report = Report::new("r");
        for (name, verdict, repeats) in entrants {
            for times in *repeats {
                let mut result = table_result("s", times.iter().copied());
                result.sweep = Point([("A".to_owned(), (*name).to_owned())].into());
                result.judgement.verdict = *verdict;
                report.runs.push(result);
            }
        }
        let reports = [report];
        let [contest] = &contests(&groups(&reports))[..] else {
            panic!("not one contest")
        };
        let row = |winner: &Winner| (winner.label.clone(), winner.lead.round());
        contest.winners.iter().map(row).collect()
    }

    #[test]
    fn each_size_has_its_winner_and_a_wrong_case_never_wins() {
        let found = winners(&[
            ("ring", Verdict::Pass, &[&[3.0, 4.0][..]; 3]),
            ("tree", Verdict::Pass, &[&[2.0, 8.0][..]; 3]),
            ("odd", Verdict::Wrong, &[&[1.0, 1.0][..]; 3]),
        ]);
        assert_eq!(found, [("A=tree".into(), 50.0), ("A=ring".into(), 100.0)]);
    }

    #[test]
    fn nobody_wins_within_the_noise() {
        let against = |times: &[&[f64]]| {
            let steady: &[&[f64]] = &[&[100.0], &[100.1], &[99.9]];
            winners(&[("a", Verdict::Pass, steady), ("b", Verdict::Pass, times)])
        };
        assert_eq!(
            against(&[&[106.0], &[106.1], &[105.9]]),
            [("A=a".into(), 6.0)]
        );
        let scattered: &[&[f64]] = &[&[50.0], &[106.0], &[160.0]];
        let stalling: &[&[f64]] = &[&[105.0], &[106.0], &[300.0]];
        for times in [scattered, stalling, &[&[106.0]]] {
            assert_eq!(against(times), [(NO_WINNER.into(), 6.0)]);
        }
    }
}
