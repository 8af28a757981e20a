//! Finds the runs that are at one case's latest level, which are the bar for its next run.

use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

use indexmap::IndexSet;
use itertools::Itertools;

use super::levels::{Fit, fit, of_run};
use super::runs::{Conditions, Curve, conditions, curves_of_case};
use super::trends::{Band, RunCurve, bands};
use crate::analysis::speed::repeats::MIN_REPEATS;
use crate::analysis::speed::{Change, Series, Threshold, median};
use crate::model::report::{CaseResult, Report};

/// The number of latest nights among which the level is found.
const WINDOW: usize = 30;
/// Nights are taken until their repeats add up to this.
const ENOUGH_REPEATS: usize = 9;
/// The number of red nights that outweigh a single pass.
const RED_NIGHTS: usize = 3;

/// What the cases of one run share.
pub struct NightFacts {
    /// The caller's number for the run.
    pub run: usize,
    pub started: String,
    conditions: Conditions,
}

impl NightFacts {
    pub fn new(run: usize, report: &Report) -> Self {
        Self {
            run,
            started: report.started.clone(),
            conditions: conditions(report),
        }
    }
}

struct Night {
    facts: Rc<NightFacts>,
    repeats: usize,
    curves: Vec<Curve>,
}

impl Night {
    fn order(&self) -> (&str, usize) {
        (&self.facts.started, self.facts.run)
    }
}

/// One case's latest nights, oldest first.
#[derive(Default)]
pub struct CaseHistory {
    series: IndexSet<Series>,
    passed: Vec<Night>,
    /// The nights that were slower than their own baseline.
    red: Vec<Night>,
}

impl CaseHistory {
    /// The nights may come in any order.
    pub fn add(&mut self, facts: &Rc<NightFacts>, repeats: &[&CaseResult]) {
        let night = Night {
            facts: facts.clone(),
            repeats: repeats.len(),
            curves: curves_of_case(repeats, |series| self.series.insert_full(series).0),
        };
        let nights = if repeats.iter().any(|result| result.slower_than_baseline) {
            &mut self.red
        } else {
            &mut self.passed
        };
        let place = nights.partition_point(|other| other.order() < night.order());
        nights.insert(place, night);
        if nights.len() > WINDOW {
            nights.remove(0);
        }
    }

    /// The latest few nights of those that are at the level in the most bands.
    pub fn at_latest_level(&self) -> Vec<&NightFacts> {
        let nights = self.nights_that_count();
        let mut scores = vec![0; nights.len()];
        for (index, series) in self.series.iter().enumerate() {
            for band in bands(series, &entries(&nights, index)) {
                for night in at_level(&band) {
                    scores[night] += 1;
                }
            }
        }
        let best = scores.iter().copied().max().unwrap_or_default();
        let mut chosen = Vec::new();
        let mut repeats = 0;
        for night in (0..nights.len()).sorted_by_key(|night| Reverse((scores[*night], *night))) {
            let wanted = if scores[night] == best {
                ENOUGH_REPEATS
            } else {
                MIN_REPEATS
            };
            if repeats >= wanted {
                break;
            }
            repeats += nights[night].repeats;
            chosen.push(&*nights[night].facts);
        }
        chosen
    }

    /// A red night must not lower the bar for the next. But a single pass is no level, and may have been luck.
    fn nights_that_count(&self) -> Vec<&Night> {
        let mut nights = self.passed.iter().collect_vec();
        if nights.is_empty() || nights.len() == 1 && self.red.len() >= RED_NIGHTS {
            nights.extend(&self.red);
            nights.sort_by_key(|night| night.order());
        }
        nights
    }
}

fn entries<'a>(nights: &[&'a Night], series: usize) -> Vec<RunCurve<'a>> {
    let mut entries = Vec::new();
    for (run, night) in nights.iter().enumerate() {
        if let Some(curve) = night.curves.iter().find(|curve| curve.series == series) {
            entries.push(RunCurve {
                run,
                conditions: &night.facts.conditions,
                curve,
            });
        }
    }
    entries
}

/// The nights of a band's latest level, less its stalls and its lucky ones.
fn at_level(band: &Band<'_>) -> Vec<usize> {
    let values = band.samples.iter().map(|sample| sample.value).collect_vec();
    let (span, level, noise) = match fit(&band.samples, band.threshold) {
        Some(fit) => {
            let span = latest_span(&fit, band.threshold_of_two_runs);
            let level = median(values[span.clone()].iter().copied());
            (span, level, 3.0 * fit.noise)
        }
        // Too few nights show no step. Of two, the faster may have been lucky, so the lower middle one is taken.
        None => {
            let mut rising = values.iter().copied().sorted_by(f64::total_cmp);
            let level = rising.nth(values.len().saturating_sub(1) / 2);
            (0..values.len(), level, 0.0)
        }
    };
    let Some(level) = level else {
        return Vec::new();
    };
    let is_at_level = |night: &usize| {
        let change = of_run(level, values[*night], noise, band.threshold);
        !matches!(change, Change::Slower(_) | Change::Faster(_))
    };
    span.filter(is_at_level)
        .map(|night| band.entries[night].run)
        .collect()
}

/// The runs since the last shift. A slowdown that crept in under the `gate` was never accepted, so the level before
/// it still holds.
fn latest_span(fit: &Fit, gate: Threshold) -> Range<usize> {
    let mut end = fit.levels.len();
    for shift in fit.shifts.iter().rev() {
        let has_crept = shift.by < 0.0 && (shift.is_drift || -shift.by <= gate.0);
        if !has_crept {
            // A rising drift has no level yet, so its last few runs stand for one.
            let start = if shift.is_drift {
                end.saturating_sub(3)
            } else {
                shift.at
            };
            return start..end;
        }
        end = shift.at;
    }
    0..end
}
