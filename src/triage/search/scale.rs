//! What counts as slow among groups of one size, found from the trials themselves.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::trial::{Trial, Unit};
use crate::analysis::speed::{self, Change, Level, LogSpeed, Threshold, of_exact};

/// The most values that the noise is estimated from, because the cost is quadratic.
const NOISE_SAMPLES: usize = 48;

#[derive(Clone, Copy)]
pub struct Reference {
    /// The speed of a healthy group.
    pub speed: LogSpeed,
    /// The standard deviation of one run.
    pub noise: f64,
    pub samples: usize,
    pub threshold: Threshold,
}

impl Reference {
    pub fn of(values: &[LogSpeed], threshold: Threshold) -> Self {
        let some = &values[..values.len().min(NOISE_SAMPLES)];
        // The lower quartile of all distances tells the noise even if half of the values are of slow groups.
        let distances = some
            .iter()
            .tuple_combinations()
            .map(|(a, b)| (a - b).abs())
            .collect();
        Self {
            speed: quantile(values.to_vec(), 0.5),
            noise: 2.22 * quantile(distances, 0.25),
            samples: values.len(),
            threshold,
        }
    }

    /// How far below `speed` a run is slow.
    pub fn margin(&self) -> f64 {
        (4.0 * self.noise).max(self.threshold.0)
    }

    /// The change from a healthy group to one run. The noise widens the tolerance, and the conclusion says how far.
    fn change_to(&self, run: LogSpeed) -> Change {
        of_exact(self.speed, run, Threshold(self.margin()))
    }

    /// The median of all runs, which is surer than any one. Each run is taken to have this much `noise`.
    pub fn level(&self, noise: f64) -> Level {
        let standard_error = 1.25 * noise / (self.samples as f64).sqrt();
        Level {
            speed: self.speed,
            noise: 3.0 * standard_error,
            samples: self.samples,
        }
    }
}

/// The reference for each measure.
#[derive(Default)]
pub struct Scale(pub BTreeMap<String, Reference>);

impl Scale {
    /// `trials` are of one group size and one image.
    pub fn of(trials: &[&Trial]) -> Self {
        let mut by_measure: BTreeMap<&String, Vec<(&Trial, f64)>> = BTreeMap::new();
        for trial in trials {
            for (measure, speed) in &trial.speeds {
                by_measure.entry(measure).or_default().push((trial, *speed));
            }
        }
        let mut scale = Self::default();
        for (measure, runs) in by_measure {
            if runs.len() >= 3 {
                let usual = reference(&runs, runs[0].0.threshold);
                scale.0.insert(measure.clone(), usual);
            }
        }
        scale
    }

    /// Each speed of a trial, with the reference for its measure.
    fn references(&self, trial: &Trial) -> impl Iterator<Item = (&Reference, LogSpeed)> {
        let speeds = trial.speeds.iter();
        speeds.filter_map(|(measure, speed)| Some((self.0.get(measure)?, *speed)))
    }

    pub fn is_slow(&self, trial: &Trial) -> bool {
        self.references(trial)
            .any(|(usual, speed)| usual.change_to(speed).is_slower())
    }

    /// Whether a trial is faster than usual. Noise only slows a run, so the usual group is then not a healthy one.
    pub fn is_ahead(&self, trial: &Trial) -> bool {
        self.references(trial)
            .any(|(usual, speed)| usual.change_to(speed).is_faster())
    }

    /// A trial's speed as a share of a healthy group's, by the measure at which it stands out most.
    pub fn share(&self, trial: &Trial) -> Option<f64> {
        let behind = self
            .references(trial)
            .map(|(usual, speed)| (usual.speed - speed, usual.margin()));
        behind
            .max_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)))
            .map(|(distance, _)| speed::share(-distance))
    }

    /// The smallest margin of any measure.
    pub fn finest_margin(&self) -> Option<f64> {
        self.0.values().map(Reference::margin).reduce(f64::min)
    }
}

/// The reference of the groups whose units have each been near the fastest in some run. Choosing by unit, and not by a
/// run's own figure, keeps their unlucky runs in.
fn reference(runs: &[(&Trial, f64)], threshold: Threshold) -> Reference {
    let rough = Reference::of(
        &runs.iter().map(|(_, speed)| *speed).collect_vec(),
        threshold,
    );
    let mut best: BTreeMap<Unit, f64> = BTreeMap::new();
    for (trial, speed) in runs {
        for unit in &trial.group {
            best.entry(*unit)
                .and_modify(|best| *best = best.max(*speed))
                .or_insert(*speed);
        }
    }
    let floor = quantile(best.values().copied().collect(), 0.75) - rough.margin();
    let healthy = runs
        .iter()
        .filter(|(trial, _)| trial.group.iter().all(|unit| best[unit] >= floor));
    match &healthy.map(|(_, speed)| *speed).collect_vec()[..] {
        [] | [_] | [_, _] => rough,
        speeds => Reference::of(speeds, threshold),
    }
}

fn quantile(values: Vec<f64>, fraction: f64) -> f64 {
    speed::quantile(values, fraction).unwrap_or_default()
}
