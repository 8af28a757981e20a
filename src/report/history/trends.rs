//! Turns the curves of one series into trends: one for a metric, and one for each band of neighbouring sizes.

use itertools::Itertools;

use super::levels::{Fit, Sample, fit, median};
use super::runs::{Circumstances, Curve, Measured};
use crate::text::size;

/// As in `compare`, one size alone proves nothing. A band's speed is the median of so many.
const BAND: usize = 3;

/// A series in one run.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Its place among all runs.
    pub run: usize,
    pub circumstances: &'a Circumstances,
    pub curve: &'a Curve,
}

pub struct Trend<'a> {
    /// The metric or the sizes, in words.
    pub measure: String,
    /// The runs that have it, and its value in each.
    pub entries: Vec<Entry<'a>>,
    pub values: Vec<f64>,
    pub fit: Fit,
}

/// Those with enough runs, from the largest sizes down. The sizes are those of the latest run.
pub fn trends<'a>(measured: &Measured, entries: &[Entry<'a>]) -> Vec<Trend<'a>> {
    let sizes = entries
        .last()
        .iter()
        .flat_map(|latest| &latest.curve.speeds)
        .map(|(size, _)| *size)
        .collect_vec();
    let mut trends = Vec::new();
    for end in (1..=sizes.len()).rev().step_by(BAND) {
        // The last band overlaps the one before, so that it is whole too.
        let band = &sizes[end.saturating_sub(BAND)..end.max(BAND).min(sizes.len())];
        let (entries, values) = band_values(band, entries);
        let mut samples = values
            .iter()
            .map(|value| Sample {
                value: *value,
                has_event: false,
            })
            .collect_vec();
        for (sample, (before, now)) in samples
            .iter_mut()
            .skip(1)
            .zip(entries.iter().tuple_windows())
        {
            let (before, now) = (before.circumstances, now.circumstances);
            sample.has_event =
                !before.layers.values().eq(now.layers.values()) || before.host != now.host;
        }
        if let Some(fit) = fit(&samples) {
            trends.push(Trend {
                measure: in_words(measured, band),
                entries,
                values,
                fit,
            });
        }
    }
    trends
}

/// The runs that have any size of the band, and how far each is from the usual there.
fn band_values<'a>(band: &[u64], entries: &[Entry<'a>]) -> (Vec<Entry<'a>>, Vec<f64>) {
    let speeds_of = |entry: &Entry<'_>| {
        let speeds = &entry.curve.speeds;
        let at =
            |size: &u64| Some(speeds[speeds.binary_search_by_key(size, |(size, _)| *size).ok()?].1);
        std::array::from_fn(|index| band.get(index).and_then(at))
    };
    let speeds: Vec<[Option<f64>; BAND]> = entries.iter().map(speeds_of).collect();
    // Every size takes its usual speed from the same runs, or one that was added after a step would hide it.
    let whole = speeds
        .iter()
        .filter(|speeds| speeds.iter().flatten().count() == band.len())
        .collect_vec();
    let usual = (0..band.len())
        .map(|index| median(whole.iter().filter_map(|speeds| speeds[index]).collect()))
        .collect_vec();
    let mut found = (Vec::new(), Vec::new());
    for (entry, speeds) in entries.iter().zip(&speeds) {
        let distances = speeds
            .iter()
            .zip(&usual)
            .filter_map(|(speed, usual)| Some((*speed)? - usual))
            .collect_vec();
        if !distances.is_empty() {
            found.0.push(*entry);
            found.1.push(median(distances));
        }
    }
    found
}

fn in_words(measured: &Measured, band: &[u64]) -> String {
    match measured {
        Measured::Metric { name, .. } => name.clone(),
        Measured::Sizes {
            series,
            is_in_place,
        } => {
            let sizes = [band.first(), band.last()]
                .into_iter()
                .flatten()
                .dedup()
                .map(|bytes| size(*bytes))
                .join(" to ");
            [
                sizes.as_str(),
                series,
                if *is_in_place { "in place" } else { "" },
            ]
            .iter()
            .filter(|part| !part.is_empty())
            .join(", ")
        }
    }
}
