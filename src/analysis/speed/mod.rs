//! Turns results into speeds. Every command that asks "is it slower?" reads them here, and asks [`change`].

mod change;
pub mod repeats;

use std::collections::BTreeMap;

use indexmap::IndexMap;

pub use self::change::{
    Change, Doubt, Level, Question, Threshold, change, of_exact, percent, share,
};
use crate::model::judgement::{Judgement, Measure};
use crate::model::metric::{Better, Metric};

/// The logarithm of a speed, so that a difference is a ratio. Higher is faster.
pub type LogSpeed = f64;

/// A metric, or one series of a bench's table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Series {
    Table {
        /// The data type and operation.
        name: String,
        is_in_place: bool,
    },
    Metric {
        name: String,
        unit: String,
        better: Better,
    },
}

impl Series {
    /// What is asked when two runs' repeats of this series are compared at a size.
    pub fn question(&self, bytes: u64) -> Question {
        match self {
            Self::Table { .. } => Question::Size(bytes),
            Self::Metric { .. } => Question::Metric,
        }
    }
}

/// One repeat's speed, with the figures that it was read from.
#[derive(Clone, Copy)]
pub struct Reading {
    pub speed: LogSpeed,
    pub measure: Measure,
    /// A metric's value.
    pub value: Option<f64>,
}

/// The readings at each size. A metric has only the size 0.
pub type Sizes = BTreeMap<u64, Vec<Reading>>;

/// The speeds of a case's repeats, in the order in which the series first appear.
pub fn speeds<'a>(repeats: impl IntoIterator<Item = &'a Judgement>) -> IndexMap<Series, Sizes> {
    let mut all: IndexMap<Series, Sizes> = IndexMap::new();
    for judgement in repeats {
        for rows in judgement.rows.chunk_by(|a, b| a.series == b.series) {
            for is_in_place in [false, true] {
                let series = Series::Table {
                    name: rows[0].series.clone(),
                    is_in_place,
                };
                let sizes = all.entry(series).or_default();
                for row in rows {
                    if let Some(reading) = row.halves().nth(is_in_place.into()).and_then(of_row) {
                        sizes.entry(row.size).or_default().push(reading);
                    }
                }
            }
        }
        for (series, reading) in judgement.metrics.iter().filter_map(of_metric) {
            let sizes = all.entry(series).or_default();
            sizes.entry(0).or_default().push(reading);
        }
    }
    for sizes in all.values_mut() {
        // Size 0 is a collective that did nothing, unless it is all there is, as for a barrier.
        if sizes.len() > 1 {
            sizes.remove(&0);
        }
    }
    all.retain(|_, sizes| !sizes.is_empty());
    all
}

fn of_row(measure: Measure) -> Option<Reading> {
    let speed = measure.time_us.map(f64::recip).or(measure.bandwidth())?;
    (speed > 0.0 && speed.is_finite()).then(|| Reading {
        speed: speed.ln(),
        measure,
        value: None,
    })
}

/// Values of one sign compare by their ratio. A step to 0, or across it, is larger than any ratio.
fn of_metric(metric: &Metric) -> Option<(Series, Reading)> {
    /// More than the distance between the logarithms of any two finite numbers.
    const ACROSS_ZERO: f64 = 2500.0;
    let better = metric.better.filter(|_| metric.value.is_finite())?;
    let height = if metric.value > 0.0 {
        metric.value.ln()
    } else if metric.value < 0.0 {
        -2.0 * ACROSS_ZERO - metric.value.abs().ln()
    } else {
        -ACROSS_ZERO
    };
    let series = Series::Metric {
        name: metric.name.clone(),
        unit: metric.unit.clone(),
        better,
    };
    let reading = Reading {
        speed: match better {
            Better::Higher => height,
            Better::Lower => -height,
        },
        measure: Measure::default(),
        value: Some(metric.value),
    };
    Some((series, reading))
}

/// The value that this `fraction` of the values is under. It lies between two of them, if need be.
pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().filter(|v| v.is_finite()).collect();
    let at = values.len().checked_sub(1)? as f64 * fraction.clamp(0.0, 1.0);
    let (_, below, higher) = values.select_nth_unstable_by(at as usize, f64::total_cmp);
    let above = higher.iter().copied().reduce(f64::min).unwrap_or(*below);
    if above == *below {
        return Some(above);
    }
    Some(*below * (1.0 - at.fract()) + above * at.fract())
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(values, 0.5)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn every_finite_value_has_its_place() {
        let rising = [f64::MIN, -2.0, -1.0, -5e-324, 0.0, 5e-324, 1.0, f64::MAX];
        for (better, sign) in [(Better::Higher, 1.0), (Better::Lower, -1.0)] {
            let speed = |value| {
                let metric = Metric {
                    name: "m".into(),
                    value,
                    unit: String::new(),
                    better: Some(better),
                };
                of_metric(&metric).unwrap().1.speed * sign
            };
            assert!(rising.map(speed).iter().tuple_windows().all(|(a, b)| a < b));
        }
    }

    #[test]
    fn a_quantile_lies_between_the_values() {
        assert_eq!(median([4.0, 1.0, f64::NAN, 2.0, 3.0]), Some(2.5));
        assert_eq!(quantile([3.0, 1.0, 2.0], 0.75), Some(2.5));
        assert_eq!(quantile([3.0, 1.0, 2.0], 1.0), Some(3.0));
        assert_eq!(median([f64::MIN, f64::MAX]), Some(0.0));
        assert_eq!(median([]), None);
    }
}
