//! Decides, from the repeats of each size in two runs, whether a difference in speed is more than noise.

use itertools::Itertools;

use crate::format::case::CaseId;
use crate::format::comparison::{BenchChange, Conclusion, Sample, SizeChange};
use crate::format::judgement::Measure;

/// With fewer on either side, nothing is known of the noise.
const MIN_SAMPLES: usize = 3;
/// A size is not called unchanged if B's best repeat has less than this share of A's usual speed.
const DOUBTFUL_BEST: f64 = 0.75;
/// Nor if B's median has less than this share of A's. A machine with two speeds can halve a median by itself.
const DOUBTFUL_MEDIAN: f64 = 0.4;

/// Finite values, in rising order.
struct Sorted(Vec<f64>);

impl Sorted {
    fn new(values: impl Iterator<Item = f64>) -> Self {
        Self(
            values
                .filter(|value| value.is_finite())
                .sorted_by(f64::total_cmp)
                .collect(),
        )
    }

    fn quantile(&self, fraction: f64) -> Option<f64> {
        let at = self.0.len().checked_sub(1)? as f64 * fraction;
        let below = self.0.get(at.floor() as usize)?;
        let above = self.0.get(at.ceil() as usize)?;
        Some(below + (above - below) * at.fract())
    }

    fn median(&self) -> Option<f64> {
        self.quantile(0.5)
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    Sorted::new(values).median()
}

/// A positive number that rises as a row gets faster.
pub fn speed(measure: &Measure) -> Option<f64> {
    measure
        .time_us
        .map(f64::recip)
        .or(measure.bandwidth())
        .filter(|speed| *speed > 0.0 && speed.is_finite())
}

/// The repeats of one size or one metric in one run.
pub struct Repeats {
    speeds: Sorted,
    pub sample: Sample,
}

impl Repeats {
    pub fn new(measures: &[Measure]) -> Self {
        let mut repeats = Self::of_speeds(measures.iter().filter_map(speed));
        repeats.sample.time_us = median(measures.iter().filter_map(|measure| measure.time_us));
        repeats.sample.busbw = median(measures.iter().filter_map(Measure::bandwidth));
        repeats
    }

    pub fn of_speeds(speeds: impl Iterator<Item = f64>) -> Self {
        let speeds = Sorted::new(speeds);
        let scatter = || Some((speeds.0.last()? - speeds.0.first()?) / speeds.median()? * 100.0);
        let sample = Sample {
            samples: speeds.0.len(),
            time_us: None,
            busbw: None,
            scatter_percent: scatter(),
        };
        Self { speeds, sample }
    }

    /// How close the upper quartile comes to the best repeat: 1 on a quiet machine.
    fn steadiness(&self) -> Option<f64> {
        Some(self.speeds.quantile(0.75)? / self.speeds.0.last()?)
    }

    /// Noise only ever slows a run, and can slow most repeats of one, so the fast ends are compared.
    /// The thresholds are those of AMD's cluster validation suite.
    fn is_slower_than(&self, other: &Self, size: u64, steadiness: f64) -> bool {
        let threshold = match size {
            ..=0x10_0000 => 0.125,
            0x10_0001..=0x400_0000 => 0.061,
            _ => 0.03,
        };
        self.never_reaches((1.0 - threshold) * steadiness, other)
    }

    fn may_be_slower_than(&self, other: &Self) -> bool {
        self.never_reaches(DOUBTFUL_BEST, other) || self.speed_relative_to(other) < DOUBTFUL_MEDIAN
    }

    /// Whether its best repeat is under this share of the other's upper quartile.
    fn never_reaches(&self, share: f64, other: &Self) -> bool {
        match (self.speeds.0.last(), other.speeds.quantile(0.75)) {
            (Some(best), Some(usual)) => *best < usual * share,
            _ => false,
        }
    }

    fn speed_relative_to(&self, other: &Self) -> f64 {
        match (self.speeds.median(), other.speeds.median()) {
            (Some(own), Some(others)) => own / others,
            _ => 1.0,
        }
    }
}

/// One size in both runs.
pub struct SizeRepeats {
    pub size: u64,
    pub a: Repeats,
    pub b: Repeats,
}

impl SizeRepeats {
    /// What this size says by itself.
    fn conclusion(&self, steadiness: f64) -> Conclusion {
        let Self { size, a, b } = self;
        if a.sample.samples.min(b.sample.samples) < MIN_SAMPLES {
            Conclusion::Inconclusive
        } else if b.is_slower_than(a, *size, steadiness) {
            Conclusion::Regression
        } else if a.is_slower_than(b, *size, steadiness) {
            Conclusion::Improvement
        } else {
            Conclusion::Unchanged
        }
    }
}

/// What has become of one series, whose `sizes` are in rising order.
pub fn conclude(case: &CaseId, name: String, sizes: Vec<SizeRepeats>) -> BenchChange {
    // A few repeats say little of one size's noise, so it is taken from all sizes. It counts once for each run.
    let each = Sorted::new(
        sizes
            .iter()
            .flat_map(|size| [size.a.steadiness(), size.b.steadiness()])
            .flatten(),
    );
    let steadiness = each.median().unwrap_or(1.0).powi(2);
    let alone = sizes
        .iter()
        .map(|size| size.conclusion(steadiness))
        .collect_vec();

    let mut changes = Vec::new();
    for (index, SizeRepeats { size, a, b }) in sizes.into_iter().enumerate() {
        // As in AMD's rule, an adjacent size must agree.
        let neighbours = [index.wrapping_sub(1), index + 1];
        let is_confirmed = neighbours
            .iter()
            .any(|other| alone.get(*other) == Some(&alone[index]));
        let conclusion = match alone[index] {
            Conclusion::Regression if is_confirmed => Conclusion::Regression,
            _ if b.may_be_slower_than(&a) => Conclusion::Inconclusive,
            Conclusion::Improvement if is_confirmed => Conclusion::Improvement,
            Conclusion::Inconclusive => Conclusion::Inconclusive,
            Conclusion::Regression if alone.len() == 1 => Conclusion::Inconclusive,
            _ => Conclusion::Unchanged,
        };
        let change_percent = (b.speed_relative_to(&a) - 1.0) * 100.0;
        changes.push(SizeChange {
            size,
            a: a.sample,
            b: b.sample,
            change_percent,
            conclusion,
        });
    }

    let conclusion = changes
        .iter()
        .map(|change| change.conclusion)
        .max()
        .unwrap_or(Conclusion::Inconclusive);
    let such = changes
        .iter()
        .filter(|change| change.conclusion == conclusion)
        .count();
    let share = format!("{such} of {} sizes", changes.len());
    let reason = match conclusion {
        Conclusion::Regression => format!("B is slower beyond the noise at {share}"),
        Conclusion::Improvement => format!("B is faster beyond the noise at {share}"),
        Conclusion::Unchanged => "no change is beyond the noise".to_owned(),
        Conclusion::Inconclusive if changes.is_empty() => "the two runs share no size".to_owned(),
        Conclusion::Inconclusive if alone.contains(&Conclusion::Inconclusive) => {
            format!("the noise is not known: run both with --repeat {MIN_SAMPLES} or more")
        }
        Conclusion::Inconclusive => {
            format!("B is slower at {share}, but the noise or the sizes beside leave a doubt")
        }
    };
    BenchChange {
        case: case.clone(),
        name,
        conclusion,
        reason,
        sizes: changes,
        metric: None,
    }
}

/// What has become of a metric, and why. It has no neighbour to agree with it, so the best repeat of the slower
/// side must also be under most repeats of the other.
pub fn conclude_metric(a: &Repeats, b: &Repeats) -> (Conclusion, String) {
    /// A size whose threshold is the middle one.
    const AS_FOR_SIZE: u64 = 16 << 20;
    if a.sample.samples.min(b.sample.samples) < MIN_SAMPLES {
        return (
            Conclusion::Inconclusive,
            format!("the noise is not known: run both with --repeat {MIN_SAMPLES} or more"),
        );
    }
    let steadiness = a.steadiness().unwrap_or(1.0) * b.steadiness().unwrap_or(1.0);
    let is_slower = |one: &Repeats, other: &Repeats| {
        one.is_slower_than(other, AS_FOR_SIZE, steadiness)
            && one.speeds.quantile(1.0) < other.speeds.quantile(0.1)
    };
    let (conclusion, reason) = if is_slower(b, a) {
        (Conclusion::Regression, "B is worse beyond the noise")
    } else if b.may_be_slower_than(a) {
        (
            Conclusion::Inconclusive,
            "B is worse, but the noise leaves a doubt",
        )
    } else if is_slower(a, b) {
        (Conclusion::Improvement, "B is better beyond the noise")
    } else {
        (Conclusion::Unchanged, "no change is beyond the noise")
    };
    (conclusion, reason.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each size from 1 MiB up, the times of A's repeats and of B's.
    fn conclusion(sizes: &[(&[f64], &[f64])]) -> Conclusion {
        let sample = |times: &[f64]| {
            let measure = |time: &f64| Measure {
                time_us: Some(*time),
                ..Measure::default()
            };
            Repeats::new(&times.iter().map(measure).collect_vec())
        };
        let sizes = sizes.iter().zip(20..).map(|((a, b), power)| SizeRepeats {
            size: 1 << power,
            a: sample(a),
            b: sample(b),
        });
        conclude(
            &CaseId {
                suite: String::new(),
                bin: String::new(),
                sweep: Default::default(),
            },
            String::new(),
            sizes.collect(),
        )
        .conclusion
    }

    #[test]
    fn a_regression_is_past_the_threshold_at_two_adjacent_sizes() {
        let (steady, slow, slightly_slow, noisy): (&[f64], &[f64], &[f64], &[f64]) = (
            &[100.0, 100.1, 99.9],
            &[200.0, 201.0, 199.0],
            &[110.0, 110.1, 109.9],
            &[90.0, 100.0, 200.0, 210.0, 220.0],
        );
        assert_eq!(
            conclusion(&[(steady, slow), (steady, slow)]),
            Conclusion::Regression
        );
        assert_eq!(
            conclusion(&[(slow, steady), (slow, steady)]),
            Conclusion::Improvement
        );
        assert_eq!(
            conclusion(&[(steady, slow), (steady, steady), (steady, slow)]),
            Conclusion::Inconclusive
        );
        assert_eq!(
            conclusion(&[(steady, noisy), (steady, noisy)]),
            Conclusion::Unchanged
        );
        // 9% is under the threshold up to 1 MiB, and over it above.
        assert_eq!(
            conclusion(&[(steady, slightly_slow); 2]),
            Conclusion::Unchanged
        );
        assert_eq!(
            conclusion(&[(steady, slightly_slow); 3]),
            Conclusion::Regression
        );
    }

    #[test]
    fn a_machine_with_two_speeds_neither_fakes_nor_hides_one() {
        let (fast, mostly_slow, doubled): (&[f64], &[f64], &[f64]) = (
            &[100.0, 103.0, 105.0, 108.0, 110.0],
            &[104.0, 210.0, 215.0, 220.0, 230.0],
            &[200.0, 205.0, 210.0, 420.0, 440.0],
        );
        assert_eq!(conclusion(&[(fast, mostly_slow); 4]), Conclusion::Unchanged);
        assert_eq!(
            conclusion(&[(&[100.0, 104.0, 210.0, 215.0, 220.0][..], doubled); 4]),
            Conclusion::Regression
        );
        let scattered: (&[f64], &[f64]) = (
            &[100.0, 115.0, 130.0, 145.0, 160.0],
            &[140.0, 160.0, 180.0, 200.0, 220.0],
        );
        assert_eq!(conclusion(&[scattered; 4]), Conclusion::Unchanged);
    }

    #[test]
    fn a_large_slowdown_that_is_not_proved_is_not_unchanged() {
        let (steady, tenfold): (&[f64], &[f64]) = (&[100.0, 100.1, 99.9], &[1000.0, 1001.0, 999.0]);
        assert_eq!(
            conclusion(&[(steady, steady), (steady, steady), (steady, tenfold)]),
            Conclusion::Inconclusive
        );
        let scattered: (&[f64], &[f64]) = (
            &[20.0, 100.0, 200.0, 300.0, 400.0],
            &[60.0, 300.0, 600.0, 900.0, 1200.0],
        );
        assert_eq!(conclusion(&[scattered; 4]), Conclusion::Inconclusive);
    }

    #[test]
    fn single_samples_prove_nothing() {
        assert_eq!(
            conclusion(&[(&[1.0], &[9.0]), (&[1.0], &[9.0])]),
            Conclusion::Inconclusive
        );
    }
}
