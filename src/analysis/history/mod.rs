//! Trends over many runs: when each bench's speed changed, and what else changed then.

mod causes;
mod latest;
mod levels;
mod runs;
mod trends;

use indexmap::IndexMap;
use itertools::Itertools;

pub use self::latest::{CaseHistory, NightFacts};
pub use self::levels::MIN_RUNS;
use self::levels::{Shift, of_run};
pub use self::runs::read_runs;
use self::runs::{BenchId, PastRun, Runs};
use self::trends::{RunCurve, Trend, trends};
use super::speed::{self, Threshold};
use crate::format::history::{ChangeKind, Direction, HistoryOutput, SpeedChange};
use crate::model::case::CaseId;
use crate::model::report::Report;
use crate::text::{count, shell_words};

pub struct History {
    pub output: HistoryOutput,
    /// When each run started, oldest first.
    pub started: Vec<String>,
    /// The benches with enough runs, the slower ones first.
    pub benches: Vec<BenchHistory>,
}

pub struct BenchHistory {
    pub name: String,
    pub is_slower: bool,
    pub changes: Vec<SpeedChange>,
    pub plot: Option<Plot>,
}

/// A bench's clearest trend. Speeds are in percent of its first level.
pub struct Plot {
    pub measure: String,
    /// Each run's index and speed.
    pub points: Vec<(usize, f64)>,
    /// The fitted level at each point.
    pub levels: Vec<f64>,
}

impl History {
    pub fn of(all: &Runs) -> Self {
        let started = all
            .runs
            .iter()
            .map(|run| run.started.to_string())
            .collect_vec();

        let mut output = HistoryOutput {
            runs: all.runs.len(),
            ..HistoryOutput::default()
        };
        let mut benches = Vec::new();
        let by_bench = entries_by_bench(all);
        let ids = by_bench.keys().copied().collect_vec();
        for (bench, series) in &by_bench {
            let name = name_among(bench, &ids);
            let trends = series
                .iter()
                .flat_map(|(index, entries)| trends(&all.series[*index].1, entries))
                .collect_vec();
            if trends.is_empty() {
                output.too_few_runs.push(name);
                continue;
            }
            let mut last_entries = trends.iter().filter_map(|trend| trend.band.entries.last());
            if last_entries.any(|last| last.run + 1 < all.runs.len()) {
                output.not_in_latest_run.push(name.clone());
            }
            let shifts = clearest_shifts(&trends);
            let is_slower = trends.iter().any(|trend| trend.fit.ends_slower());
            if is_slower {
                output.slower.push(name.clone());
            } else if trends.iter().any(ends_far_below) {
                output.unconfirmed.push(name.clone());
            }
            let shown = shifts.first().map_or(&trends[0], |(trend, _)| trend);
            let in_order = shifts
                .iter()
                .sorted_by_key(|(trend, shift)| trend.band.entries[shift.at].run);
            let changes = in_order
                .map(|(trend, shift)| change(bench, &name, trend, shift, &all.runs))
                .collect_vec();
            output.changes.extend(changes.clone());
            benches.push(BenchHistory {
                name,
                is_slower,
                changes,
                plot: plot(shown),
            });
        }
        output
            .changes
            .sort_by_cached_key(|change| all.runs.iter().position(|run| run.path == change.run));
        benches.sort_by_key(|bench| (!bench.is_slower, bench.changes.is_empty()));
        Self {
            output,
            started,
            benches,
        }
    }

    /// Whether any bench has enough runs to be judged.
    pub fn has_trends(&self) -> bool {
        !self.benches.is_empty()
    }
}

/// For each bench, the runs that have each of its series. Both are in the order in which they first appear.
fn entries_by_bench(all: &Runs) -> IndexMap<&BenchId, IndexMap<usize, Vec<RunCurve<'_>>>> {
    let mut by_series: IndexMap<usize, Vec<RunCurve<'_>>> = IndexMap::new();
    for (run, past) in all.runs.iter().enumerate() {
        for variant in &past.variants {
            for curve in &variant.curves {
                by_series.entry(curve.series).or_default().push(RunCurve {
                    run,
                    conditions: &variant.conditions,
                    curve,
                });
            }
        }
    }
    let mut by_bench: IndexMap<_, IndexMap<_, _>> = IndexMap::new();
    for (series, entries) in by_series {
        by_bench
            .entry(&all.series[series].0)
            .or_default()
            .insert(series, entries);
    }
    by_bench
}

/// A bench's name, with the recipe and the ranks only where they tell it from another bench.
fn name_among(bench: &BenchId, all: &[&BenchId]) -> String {
    let mut name = bench.variant.after(&bench.case);
    let twins = all
        .iter()
        .filter(|other| other.case == bench.case && other.variant == bench.variant)
        .collect_vec();
    if twins.iter().any(|twin| twin.recipe != bench.recipe) {
        name = format!("{}: {name}", bench.recipe);
    }
    if let Some(ranks) = bench.ranks
        && twins.iter().any(|twin| twin.ranks != bench.ranks)
    {
        name += &format!(" ({})", count(ranks as usize, "rank"));
    }
    name
}

/// One change shows in many of a bench's trends. This keeps each where it stands out most, the clearest first.
fn clearest_shifts<'a>(trends: &'a [Trend<'a>]) -> Vec<(&'a Trend<'a>, &'a Shift)> {
    let all = trends
        .iter()
        .flat_map(|trend| trend.fit.shifts.iter().map(move |shift| (trend, shift)));
    let clarity = |(trend, shift): &(&Trend<'_>, &Shift)| shift.by.abs() / trend.fit.noise;
    // The first and last run that a shift may belong to. A drift goes on to the end.
    let reach = |(trend, shift): &(&Trend<'_>, &Shift)| {
        let run = trend.band.entries[shift.at].run;
        (run, if shift.is_drift { usize::MAX } else { run + 2 })
    };
    let mut kept: Vec<(&Trend<'_>, &Shift)> = Vec::new();
    for found in all.sorted_by(|a, b| clarity(b).total_cmp(&clarity(a))) {
        let is_the_same = |other: &(&Trend<'_>, &Shift)| {
            let ((start, end), (other_start, other_end)) = (reach(&found), reach(other));
            !std::ptr::eq(found.0, other.0)
                && (found.1.by < 0.0) == (other.1.by < 0.0)
                && start <= other_end
                && other_start <= end
        };
        if !kept.iter().any(is_the_same) {
            kept.push(found);
        }
    }
    kept
}

fn ends_far_below(trend: &Trend<'_>) -> bool {
    let Trend { band, fit } = trend;
    let threshold = band.threshold.max(Threshold::of_percent(5.0));
    let last = band.samples.last().zip(fit.levels.last());
    last.is_some_and(|(run, level)| {
        of_run(*level, run.value, 5.0 * fit.noise, threshold).is_slower()
    })
}

fn change(
    bench: &BenchId,
    name: &str,
    trend: &Trend<'_>,
    shift: &Shift,
    runs: &[PastRun],
) -> SpeedChange {
    let entries = &trend.band.entries;
    let before = entries[shift.at.saturating_sub(1)];
    let first = entries[shift.at];
    let after = entries.last().filter(|_| shift.is_drift).unwrap_or(&first);
    let percent = (speed::percent(shift.by).abs() * 10.0).round() / 10.0;
    // A bisection looks for the first slow candidate, so it cannot find a gain.
    let bisection = if shift.by < 0.0 {
        causes::bisect_command(bench, before.conditions, after.conditions, Some(percent))
    } else {
        None
    };
    let comparison = || {
        let [before, after] = [before.run, after.run].map(|run| runs[run].path.to_string_lossy());
        let slower = -speed::percent(-shift.by.abs());
        let tolerance = causes::tolerance_for(slower);
        shell_words([
            "rocstack",
            "compare",
            &before,
            &after,
            "--tolerance",
            &tolerance,
        ])
    };
    SpeedChange {
        run: runs[first.run].path.clone(),
        bench: name.to_owned(),
        kind: if shift.is_drift {
            ChangeKind::Drift
        } else {
            ChangeKind::Step
        },
        direction: if shift.by < 0.0 {
            Direction::Slower
        } else {
            Direction::Faster
        },
        percent,
        measure: trend.band.measure.clone(),
        layers: causes::layers(before.conditions, after.conditions),
        host: causes::host(before.conditions, after.conditions),
        next: bisection.unwrap_or_else(comparison),
    }
}

/// The layers in which the images of two runs differ, and the command that bisects `case` between them.
/// `slower` is the slowdown to look for, in percent.
pub fn software_change(
    good: &Report,
    bad: &Report,
    case: CaseId,
    slower: Option<f64>,
) -> (Vec<String>, Option<String>) {
    let bench = BenchId {
        recipe: bad.name.clone(),
        variant: bad.params.clone(),
        case,
        ranks: None,
    };
    let [good, bad] = [good, bad].map(runs::conditions);
    (
        causes::layers(&good, &bad),
        causes::bisect_command(&bench, &good, &bad, slower),
    )
}

fn plot(trend: &Trend<'_>) -> Option<Plot> {
    let first = trend.fit.levels.first()?;
    let percent = |value: &f64| speed::share(value - first) * 100.0;
    let mut points = Vec::new();
    for (entry, sample) in trend.band.entries.iter().zip(&trend.band.samples) {
        points.push((entry.run, percent(&sample.value)));
    }
    let levels = trend.fit.levels.iter().map(percent).collect_vec();
    Some(Plot {
        measure: trend.band.measure.clone(),
        points,
        levels,
    })
}
