//! Turns the curves of one series into trends: one for a metric, one for each band of neighbouring sizes, and one for
//! any size that has parted from its band.

use itertools::Itertools;

use super::levels::{Fit, RunSpeed, fit, of_run};
use super::runs::{Conditions, Curve};
use crate::analysis::speed::{Change, LogSpeed, Question, Series, Threshold, median};
use crate::text::size;

/// The number of sizes in a band. Their median is steadier than any one of them.
const BAND: usize = 3;

/// A series in one run.
#[derive(Clone, Copy)]
pub struct RunCurve<'a> {
    /// The run's index among all runs.
    pub run: usize,
    pub conditions: &'a Conditions,
    pub curve: &'a Curve,
}

/// A metric or some sizes, over the runs that have them.
pub struct Band<'a> {
    /// The metric or the sizes, in words.
    pub measure: String,
    pub entries: Vec<RunCurve<'a>>,
    /// How far each entry's speed is from the usual.
    pub samples: Vec<RunSpeed>,
    /// The smallest change of level that counts.
    pub threshold: Threshold,
    /// The least that a comparison of two runs would show.
    pub threshold_of_two_runs: Threshold,
}

pub struct Trend<'a> {
    pub band: Band<'a>,
    pub fit: Fit,
}

/// The trends of the bands that have enough runs.
pub fn trends<'a>(series: &Series, entries: &[RunCurve<'a>]) -> Vec<Trend<'a>> {
    let mut trends = Vec::new();
    for band in bands(series, entries) {
        if let Some(fit) = fit(&band.samples, band.threshold) {
            trends.push(Trend { band, fit });
        }
    }
    trends
}

/// The bands, from the largest sizes down. The sizes and the tolerance are those of the latest run.
pub fn bands<'a>(series: &Series, entries: &[RunCurve<'a>]) -> Vec<Band<'a>> {
    let Some(RunCurve { curve: latest, .. }) = entries.last() else {
        return Vec::new();
    };
    let sizes = latest.speeds.iter().map(|(size, _)| *size).collect_vec();
    let of_two_runs = |size: u64| Threshold::new(latest.tolerance, series.question(size));
    let mut bands = Vec::new();
    for end in (1..=sizes.len()).rev().step_by(BAND) {
        // The last band overlaps the one before, so that it is whole too.
        let sizes = &sizes[end.saturating_sub(BAND)..end.max(BAND).min(sizes.len())];
        let distances = distances(sizes, entries);
        let middles = distances
            .iter()
            .map(|run| median(run.iter().flatten().copied()));
        let middles = middles.collect_vec();
        let mut add = |sizes: &[u64], values: &[Option<LogSpeed>], threshold| {
            let (entries, samples) = samples(entries, values);
            bands.push(Band {
                measure: in_words(series, sizes),
                entries,
                samples,
                threshold,
                threshold_of_two_runs: of_two_runs(sizes[0]),
            });
        };
        add(
            sizes,
            &middles,
            Threshold::new(latest.tolerance, Question::Trend),
        );
        for (index, size) in sizes.iter().enumerate() {
            let own = distances.iter().map(|run| run[index]).collect_vec();
            if has_parted(&own, &middles, of_two_runs(*size)) {
                add(&[*size], &own, of_two_runs(*size));
            }
        }
    }
    bands
}

/// For each run, how far each size of a band is from the usual there.
fn distances(band: &[u64], entries: &[RunCurve<'_>]) -> Vec<[Option<LogSpeed>; BAND]> {
    let speeds_of = |entry: &RunCurve<'_>| {
        let speeds = &entry.curve.speeds;
        let at =
            |size: &u64| Some(speeds[speeds.binary_search_by_key(size, |(size, _)| *size).ok()?].1);
        std::array::from_fn(|index| band.get(index).and_then(at))
    };
    let mut runs: Vec<[Option<LogSpeed>; BAND]> = entries.iter().map(speeds_of).collect();
    // Every size takes its usual speed from the same runs, or one that was added after a step would hide it.
    let whole = runs
        .iter()
        .filter(|run| run.iter().flatten().count() == band.len());
    let usual: [_; BAND] =
        std::array::from_fn(|index| median(whole.clone().filter_map(|run| run[index])));
    for run in &mut runs {
        for (speed, usual) in run.iter_mut().zip(usual) {
            *speed = speed.zip(usual).map(|(speed, usual)| speed - usual);
        }
    }
    runs
}

/// Whether one size was apart from its band in two runs in a row, which is the least that makes a level.
fn has_parted(own: &[Option<LogSpeed>], band: &[Option<LogSpeed>], threshold: Threshold) -> bool {
    let both = own
        .iter()
        .zip(band)
        .filter_map(|(own, band)| own.zip(*band));
    let is_apart = both.map(|(own, band)| of_run(band, own, 0.0, threshold) != Change::Same);
    is_apart.tuple_windows().any(|(first, next)| first && next)
}

/// The runs that have a value, and their samples.
fn samples<'a>(
    entries: &[RunCurve<'a>],
    values: &[Option<LogSpeed>],
) -> (Vec<RunCurve<'a>>, Vec<RunSpeed>) {
    let mut kept: Vec<RunCurve<'a>> = Vec::new();
    let mut samples = Vec::new();
    for (entry, value) in entries.iter().zip(values) {
        let Some(value) = *value else { continue };
        let has_event = kept.last().is_some_and(|before| {
            let (before, now) = (before.conditions, entry.conditions);
            !before.layers.values().eq(now.layers.values()) || before.host != now.host
        });
        kept.push(*entry);
        samples.push(RunSpeed { value, has_event });
    }
    (kept, samples)
}

fn in_words(series: &Series, band: &[u64]) -> String {
    match series {
        Series::Metric { name, .. } => name.clone(),
        Series::Table { name, is_in_place } => {
            let ends = band.first().into_iter().chain(band.last()).dedup();
            let sizes = ends.map(|bytes| size(*bytes)).join(" to ");
            let half = if *is_in_place { "in place" } else { "" };
            let parts = [sizes.as_str(), name, half];
            parts.iter().filter(|part| !part.is_empty()).join(", ")
        }
    }
}
