//! Finds the steps and the drift in one series of speeds.
//!
//! The series is explained by as few levels as will do. A run costs the square of its distance from its level, in
//! units of the noise, and each further level costs a penalty. No run can cost more than one that is three units
//! off, so a stall or two cannot buy a level, however deep they are.

use crate::analysis::speed::{self, Change, Level, LogSpeed, Threshold, change, of_exact};

/// With fewer runs, nothing is known of the noise.
pub const MIN_RUNS: usize = 6;
/// The most that one run costs.
const MAX_COST: f64 = 9.0;
/// A new level takes three runs that are far from the old one.
const LEVEL_PENALTY: f64 = 22.0;
/// Two runs are enough where the image or the host has changed.
const LEVEL_PENALTY_AT_EVENT: f64 = 16.0;
const MIN_NOISE: f64 = 0.005;
/// The number of latest runs in which a drift is looked for. An older drift shows as steps.
const DRIFT_WINDOW: usize = 60;

/// One run of a series.
#[derive(Clone, Copy)]
pub struct RunSpeed {
    pub value: LogSpeed,
    /// The image or the host is not that of the run before.
    pub has_event: bool,
}

#[derive(Debug)]
pub struct Shift {
    /// The first run at the new level, or of the drift.
    pub at: usize,
    /// The new level less the old one.
    pub by: f64,
    pub is_drift: bool,
}

pub struct Fit {
    /// The fitted level of each run.
    pub levels: Vec<f64>,
    pub shifts: Vec<Shift>,
    pub noise: f64,
    /// A smaller change is no shift, until several add up to it.
    pub threshold: Threshold,
}

impl Fit {
    /// Whether the latest level is under an earlier one.
    pub fn ends_slower(&self) -> bool {
        self.levels.last().is_some_and(|last| {
            self.levels
                .iter()
                .any(|earlier| of_exact(*earlier, *last, self.threshold).is_slower())
        })
    }
}

/// The change from a level to one run, which may stray by `noise`.
pub fn of_run(level: LogSpeed, run: LogSpeed, noise: f64, threshold: Threshold) -> Change {
    change(
        &Level::exact(level),
        &Level::exact(run).with_noise(noise),
        threshold,
    )
}

/// `None` if there are too few runs.
pub fn fit(samples: &[RunSpeed], threshold: Threshold) -> Option<Fit> {
    if samples.len() < MIN_RUNS {
        return None;
    }
    let values: Vec<f64> = samples.iter().map(|sample| sample.value).collect();
    let noise = noise(&values);
    let mut levels = flat_levels(samples, &values, noise);
    merge_slow_tail(&values, &mut levels, noise, threshold);
    let drift = best_drift(samples, &levels, noise, threshold);
    let flat_runs = drift.as_ref().map_or(levels.len(), |drift| drift.start);
    if let Some(drift) = drift {
        for (run, level) in levels.iter_mut().enumerate().skip(drift.since) {
            *level = drift.level + drift.slope * (run + 1).saturating_sub(drift.start) as f64;
        }
    }

    // Levels compare as exact speeds, because noise alone cannot pay for a new level.
    let mut shifts = Vec::new();
    // The best and the worst level since the last shift, so that small steps add up.
    let mut highest = levels[0];
    let mut lowest = levels[0];
    for (at, &level) in levels.iter().enumerate().take(flat_runs) {
        highest = highest.max(level);
        lowest = lowest.min(level);
        if of_exact(highest, lowest, threshold).is_slower() {
            let by = if level == lowest {
                level - highest
            } else {
                level - lowest
            };
            shifts.push(Shift {
                at,
                by,
                is_drift: false,
            });
            highest = level;
            lowest = level;
        }
    }
    if flat_runs < levels.len() {
        shifts.push(Shift {
            at: flat_runs,
            by: levels[levels.len() - 1] - levels[flat_runs - 1],
            is_drift: true,
        });
    }
    Some(Fit {
        levels,
        shifts,
        noise,
        threshold,
    })
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    speed::median(values).unwrap_or_default()
}

/// The standard deviation of a run, from the differences between neighbours. A drift moves all of those alike, and
/// a step or a stall only a few, which are left out.
fn noise(values: &[f64]) -> f64 {
    let differences: Vec<f64> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let usual = median(differences.clone());
    let mut distances: Vec<f64> = differences
        .iter()
        .map(|difference| (difference - usual).abs())
        .collect();
    let limit = 4.5 * median(distances.clone());
    distances.retain(|distance| *distance <= limit);
    let squares: f64 = distances.iter().map(|distance| distance * distance).sum();
    let variance = squares / distances.len().max(1) as f64;
    (variance / 2.0).sqrt().max(MIN_NOISE)
}

fn cost(distance: f64, noise: f64) -> f64 {
    (distance / noise).powi(2).min(MAX_COST)
}

fn penalty(sample: &RunSpeed) -> f64 {
    if sample.has_event {
        LEVEL_PENALTY_AT_EVENT
    } else {
        LEVEL_PENALTY
    }
}

/// The cheapest level for each run, by Viterbi's algorithm over a grid of half the noise.
fn flat_levels(samples: &[RunSpeed], values: &[f64], noise: f64) -> Vec<f64> {
    let spacing = noise / 2.0;
    let mut grid = Vec::new();
    for value in values {
        let nearest = (value / spacing).round();
        grid.extend([-1.0, 0.0, 1.0].map(|offset| (nearest + offset) * spacing));
    }
    grid.sort_by(f64::total_cmp);
    grid.dedup();

    // For each level of the grid, the cheapest way to end at it: its cost, and the run at which it came there.
    let mut ways = vec![(0.0, 0); grid.len()];
    // For each run, where the last level starts in the cheapest fit that ends there.
    let mut starts = Vec::new();
    let mut cheapest = 0.0;
    for (run, sample) in samples.iter().enumerate() {
        let after_a_change = cheapest + penalty(sample);
        let mut best = (f64::INFINITY, 0);
        for (way, level) in ways.iter_mut().zip(&grid) {
            if after_a_change < way.0 {
                *way = (after_a_change, run);
            }
            way.0 += cost(sample.value - level, noise);
            if way.0 < best.0 {
                best = *way;
            }
        }
        cheapest = best.0;
        starts.push(best.1);
    }

    let mut levels = vec![0.0; samples.len()];
    let mut end = samples.len();
    while end > 0 {
        let start = starts[end - 1];
        levels[start..end].fill(median(values[start..end].to_vec()));
        end = start;
    }
    levels
}

/// Treats three or more slow runs at the end as one new level, even if their speeds differ.
fn merge_slow_tail(values: &[f64], levels: &mut [f64], noise: f64, threshold: Threshold) {
    let is_far_below =
        |run: &usize| of_run(levels[*run], values[*run], 3.0 * noise, threshold).is_slower();
    let start = values.len() - (1..values.len()).rev().take_while(is_far_below).count();
    if values.len() - start >= 3 {
        levels[start..].fill(median(values[start..].to_vec()));
    }
}

/// The runs from `since` are at `level`. From `start` to the latest, each differs by `slope` from the one before.
struct Drift {
    since: usize,
    start: usize,
    level: f64,
    slope: f64,
    /// How much cheaper the drift is than the flat levels.
    gain: f64,
}

fn best_drift(
    samples: &[RunSpeed],
    levels: &[f64],
    noise: f64,
    threshold: Threshold,
) -> Option<Drift> {
    /// A shorter drift cannot be told from a step.
    const SHORTEST: usize = 5;
    let count = samples.len();
    let mut best: Option<Drift> = None;
    for start in count.saturating_sub(DRIFT_WINDOW).max(1)..=count - SHORTEST {
        let since = levels[..start]
            .iter()
            .rposition(|level| *level != levels[start - 1])
            .map_or(0, |run| run + 1);
        let looked_at = since.max(start.saturating_sub(DRIFT_WINDOW));
        let level = median(samples[looked_at..start].iter().map(|sample| sample.value));
        // The later runs say the most about the slope.
        let steps = samples[start..].iter().zip(1..).skip((count - start) / 3);
        let slope = median(steps.map(|(sample, steps)| (sample.value - level) / f64::from(steps)));
        if slope.abs() * ((count - start) as f64) <= 1.6 * threshold.0 {
            continue;
        }
        let mut gain = -LEVEL_PENALTY_AT_EVENT;
        let mut has_steps = false;
        for run in looked_at..count {
            let drifted = level + slope * (run + 1).saturating_sub(start) as f64;
            gain += cost(samples[run].value - levels[run], noise)
                - cost(samples[run].value - drifted, noise);
            if run >= start && levels[run] != levels[run - 1] {
                // Where a step and a drift fit equally well, prefer the step.
                gain += if has_steps {
                    LEVEL_PENALTY
                } else {
                    LEVEL_PENALTY_AT_EVENT - MAX_COST
                };
                has_steps = true;
            }
        }
        if gain > best.as_ref().map_or(0.0, |best| best.gain) {
            best = Some(Drift {
                since,
                start,
                level,
                slope,
                gain,
            });
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::random::Random;

    const TRIALS: usize = 2000;

    /// Nights with 1% noise, of which 3% stall.
    fn nights(
        random: &mut Random,
        count: usize,
        has_event: bool,
        speed: impl Fn(usize) -> f64,
    ) -> Fit {
        let sample = |night| RunSpeed {
            value: (speed(night) * random.disturbance(0.01, 0.03)).ln(),
            has_event,
        };
        let threshold = Threshold::new(None, speed::Question::Trend);
        fit(&(0..count).map(sample).collect::<Vec<_>>(), threshold).unwrap()
    }

    /// The percentage of trials that succeed: the worse of that with a new image every night and that with none.
    fn rate(what: &str, succeeds: impl Fn(&mut Random, bool, usize) -> bool) -> f64 {
        let rates = [false, true].map(|has_events| {
            let mut random = Random(1);
            (0..TRIALS)
                .filter(|trial| succeeds(&mut random, has_events, *trial))
                .count() as f64
                * 100.0
                / TRIALS as f64
        });
        println!(
            "{what}: {}% with one image, {}% with a new one each night",
            rates[0], rates[1]
        );
        rates[0].min(rates[1])
    }

    #[test]
    fn a_step_of_five_percent_is_dated_to_within_a_night() {
        let dated = rate("steps dated", |random, has_events, trial| {
            let first = 5 + trial % 21;
            let fit = nights(random, 30, has_events, |night| {
                if night < first { 1.0 } else { 1.0 / 1.05 }
            });
            fit.ends_slower()
                && matches!(&fit.shifts[..], [shift] if shift.by < 0.0 && shift.at.abs_diff(first) <= 1)
        });
        assert!(dated >= 95.0);
    }

    #[test]
    fn a_drift_of_one_percent_a_night_is_caught_within_ten() {
        for calm in [0, 20] {
            let caught = rate(
                &format!("drifts caught after {calm} calm nights"),
                |random, has_events, _| {
                    let fit = nights(random, calm + 10, has_events, |night| {
                        0.99f64.powi((night + 1).saturating_sub(calm) as i32)
                    });
                    fit.ends_slower() && fit.shifts.iter().any(|shift| shift.by < 0.0)
                },
            );
            assert!(caught >= 95.0);
        }
    }

    #[test]
    fn a_flat_series_raises_no_alarm() {
        let quiet = rate("flat series with no alarm", |random, has_events, _| {
            let fit = nights(random, 30, has_events, |_| 1.0);
            !fit.ends_slower() && fit.shifts.is_empty()
        });
        assert!(quiet >= 98.0);
    }

    #[test]
    fn a_slowdown_that_was_mended_is_two_steps_and_no_alarm() {
        let fit = nights(&mut Random(2), 30, false, |night| {
            if (10..20).contains(&night) { 0.9 } else { 1.0 }
        });
        let shifts: Vec<_> = fit
            .shifts
            .iter()
            .map(|shift| (shift.at, shift.by > 0.0))
            .collect();
        assert_eq!(
            (shifts, fit.ends_slower()),
            (vec![(10, false), (20, true)], false)
        );
    }

    #[test]
    fn slow_runs_need_not_be_alike() {
        let fit = nights(&mut Random(2), 15, false, |night| {
            [0.5, 0.3, 0.4]
                .get(night.wrapping_sub(12))
                .copied()
                .unwrap_or(1.0)
        });
        assert_eq!((fit.ends_slower(), fit.shifts[0].at), (true, 12));
    }
}
