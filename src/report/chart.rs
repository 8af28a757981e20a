//! The geometry of a chart of something against message size, or over runs. The page draws it as SVG.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;
use std::collections::BTreeMap;

use crate::model::judgement::Measure;
use crate::text::size;

/// The plot area within a view of 480 by 260.
const LEFT: f64 = 52.0;
const RIGHT: f64 = 456.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 230.0;

/// The most lines in one chart, for which there are styles.
pub const MAX_SERIES: usize = 12;
/// The most points in one line.
const MAX_POINTS: usize = 500;

/// By label, what was measured at each size.
pub type Curves = IndexMap<String, BTreeMap<u64, Measure>>;

/// A chart of bandwidth and a chart of latency, where there are such figures.
pub fn speed_charts(curves: &Curves) -> Vec<Chart> {
    let series = |value: fn(&Measure) -> Option<f64>| {
        let mut series = Vec::new();
        for (label, measures) in curves.iter().take(MAX_SERIES) {
            let points = measures
                .iter()
                .filter_map(|(size, measure)| Some((*size, value(measure)?)));
            series.push(LineData {
                label: label.clone(),
                points: points.take(MAX_POINTS).collect(),
            });
        }
        series
    };
    let bandwidth = chart("Bandwidth (GB/s)", Axis::Linear, series(Measure::bandwidth));
    let latency = chart("Latency (µs)", Axis::Log, series(|measure| measure.time_us));
    [bandwidth, latency].into_iter().flatten().collect()
}

/// A bench's speed in percent, run by run, with the level that was found for each. `dates` has every run's.
pub fn trend(
    title: String,
    points: &[(usize, f64)],
    levels: &[f64],
    dates: &[&str],
) -> Option<Chart> {
    let (least, most) = levels
        .iter()
        .copied()
        .filter(|level| level.is_finite())
        .minmax()
        .into_option()?;
    // A stall may lie far below, and is drawn at the edge.
    let steps = round_steps((most - least + 12.0).min(1e6));
    let step = *steps.get(1)?;
    let low = ((least - 6.0) / step).floor().max(0.0) * step;
    let high = low + step * steps.len() as f64;
    let round = |position: f64| (position * 10.0).round() / 10.0;
    let last = dates.len().saturating_sub(1).max(1);
    let x = |run: usize| round(LEFT + (RIGHT - LEFT) * run as f64 / last as f64);
    let y =
        |value: f64| round(BOTTOM - (BOTTOM - TOP) * (value.clamp(low, high) - low) / (high - low));
    let date = |run: usize| dates.get(run).copied().unwrap_or_default();

    let mut dots = Vec::new();
    for (run, value) in points
        .iter()
        .rev()
        .step_by(points.len().div_ceil(200).max(1))
    {
        dots.push((x(*run), y(*value), format!("{}: {value:.1}%", date(*run))));
    }
    let mut corners = Vec::new();
    for (index, ((run, _), level)) in points.iter().zip(levels).enumerate() {
        if levels.get(index.wrapping_sub(1)) != Some(level) || levels.get(index + 1) != Some(level)
        {
            corners.push((x(*run), y(*level), String::new()));
        }
    }
    let ticks = (0..=steps.len()).map(|index| low + step * index as f64);
    Some(Chart {
        title,
        x_ticks: [0, last / 3, last * 2 / 3, last]
            .into_iter()
            .dedup()
            .map(|run| (x(run), date(run).chars().skip(5).take(5).collect()))
            .collect(),
        y_ticks: ticks
            .map(|tick| (y(tick), format!("{}%", short(tick))))
            .collect(),
        lines: vec![
            Line {
                label: "runs".to_owned(),
                points: dots,
                is_joined: false,
            },
            Line {
                label: "level".to_owned(),
                points: corners,
                is_joined: true,
            },
        ],
    })
}

struct LineData {
    label: String,
    points: Vec<(u64, f64)>,
}

#[derive(Serialize)]
pub struct Chart {
    title: String,
    x_ticks: Vec<(f64, String)>,
    y_ticks: Vec<(f64, String)>,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    label: String,
    is_joined: bool,
    /// Each point's x, y and tooltip. A point with no tooltip gets no dot.
    points: Vec<(f64, f64, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Axis {
    Linear,
    Log,
}

/// `None` if there is nothing to draw. Sizes are always on a logarithmic axis.
fn chart(title: &'static str, scale: Axis, mut series: Vec<LineData>) -> Option<Chart> {
    for series in &mut series {
        series.points.retain(|(size, value)| {
            *size > 0
                && value.is_finite()
                && (*value > 0.0 || scale == Axis::Linear && *value == 0.0)
        });
    }
    series.retain(|series| !series.points.is_empty());
    let points = || series.iter().flat_map(|series| &series.points);
    let (smallest, largest) = points().map(|(size, _)| *size).minmax().into_option()?;
    let (least, most) = points().map(|(_, value)| *value).minmax().into_option()?;
    // The powers of two at the ends of the axis.
    let first = smallest.ilog2();
    let last = (largest as f64).log2().ceil() as u32;

    let ticks = if scale == Axis::Log {
        decades(least, most)
    } else {
        round_steps(most)
    };
    let flatten = |value: f64| {
        if scale == Axis::Log {
            value.log10()
        } else {
            value
        }
    };
    let low = flatten(*ticks.first()?);
    let high = flatten(*ticks.last()?);
    let round = |position: f64| (position * 10.0).round() / 10.0;
    let x = |power: f64| {
        round(LEFT + (RIGHT - LEFT) * (power - f64::from(first)) / f64::from((last - first).max(1)))
    };
    let y = |value: f64| round(BOTTOM - (BOTTOM - TOP) * (flatten(value) - low) / (high - low));

    let powers = (first..=last.min(63)).step_by((last - first).div_ceil(6).max(1) as usize);
    let line = |series: &LineData| Line {
        is_joined: true,
        label: series.label.clone(),
        points: series
            .points
            .iter()
            .map(|(bytes, value)| {
                (
                    x((*bytes as f64).log2()),
                    y(*value),
                    format!("{}: {}", size(*bytes), short(*value)),
                )
            })
            .collect(),
    };
    Some(Chart {
        title: title.to_owned(),
        x_ticks: powers
            .map(|power| (x(power.into()), size(1 << power)))
            .collect(),
        y_ticks: ticks.iter().map(|tick| (y(*tick), short(*tick))).collect(),
        lines: series.iter().map(line).collect(),
    })
}

/// Ticks from zero to at least `most`, in up to five steps of 1, 2 or 5 times a power of ten.
fn round_steps(most: f64) -> Vec<f64> {
    let most = most.clamp(0.01, 1e12);
    let decade = 10f64.powf((most / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0]
        .into_iter()
        .map(|times| times * decade)
        .find(|step| step * 5.0 >= most)
        .unwrap_or(10.0 * decade);
    (0..=(most / step).ceil() as u32)
        .map(|n| f64::from(n) * step)
        .collect()
}

fn decades(least: f64, most: f64) -> Vec<f64> {
    let low = least.clamp(1e-3, 1e12).log10().floor() as i32;
    (low..=(most.min(1e13).log10().ceil() as i32).max(low + 1))
        .map(|power| 10f64.powi(power))
        .collect()
}

fn short(value: f64) -> String {
    format!("{value:.3}")
        .trim_end_matches('0')
        .trim_end_matches('.')
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_point_lies_in_the_plot() {
        for points in [
            vec![(8, 0.0)],
            vec![(0, 1.0), (1000, 3.0), (u64::MAX, 412.5)],
            vec![(1024, 10.0), (1024, 10.0)],
        ] {
            for scale in [Axis::Linear, Axis::Log] {
                let chart = chart(
                    "",
                    scale,
                    vec![LineData {
                        label: String::new(),
                        points: points.clone(),
                    }],
                );
                assert_eq!(chart.is_none(), scale == Axis::Log && points.len() == 1);
                for (x, y, _) in chart.iter().flat_map(|chart| &chart.lines[0].points) {
                    assert!(
                        (LEFT..=RIGHT).contains(x) && (TOP..=BOTTOM).contains(y),
                        "{x} {y}"
                    );
                }
            }
        }
    }
}
