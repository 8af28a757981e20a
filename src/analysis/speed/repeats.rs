//! Estimates levels from the repeats of two runs, A and B, and finds what has become of each size of a series.
//!
//! Noise only ever slows a run, and can slow most repeats of one. So a slowdown is proved at the fast ends: by B's
//! best repeat against A's upper quartile.

use itertools::Itertools;

use super::{Change, Doubt, Level, LogSpeed, Reading, Threshold, change, median, quantile, share};
use crate::format::comparison::Medians;

/// With fewer repeats on either side, too little is known of the noise to pass or fail a run.
pub const MIN_REPEATS: usize = 3;

/// Places among a run's repeats, as quantiles of their speeds.
const BEST: f64 = 1.0;
const FAST: f64 = 0.75;
const MIDDLE: f64 = 0.5;
const SLOW: f64 = 0.1;

/// The repeats of one size or one metric in one run.
#[derive(Clone, Copy)]
pub struct Repeats<'a>(pub &'a [Reading]);

impl Repeats<'_> {
    fn at(self, place: f64) -> LogSpeed {
        quantile(self.0.iter().map(|reading| reading.speed), place).unwrap_or_default()
    }

    fn level(self, place: f64, noise: f64) -> Level {
        Level {
            speed: self.at(place),
            noise,
            samples: self.0.len(),
        }
    }

    pub fn speed(self) -> LogSpeed {
        self.at(MIDDLE)
    }

    /// The noise of the fast end, from how far the best repeats lie apart.
    fn jitter(self) -> f64 {
        3.0 * (self.at(0.95) - self.at(FAST))
    }

    /// The width of all but the odd repeat.
    fn scatter(self) -> f64 {
        self.at(1.0 - SLOW) - self.at(SLOW)
    }

    pub fn medians(self) -> Medians {
        let measures = || self.0.iter().map(|reading| reading.measure);
        let of_median = |place| share(self.at(place) - self.speed());
        Medians {
            samples: self.0.len(),
            time_us: median(measures().filter_map(|measure| measure.time_us)),
            busbw: median(measures().filter_map(|measure| measure.bandwidth())),
            scatter_percent: Some((of_median(BEST) - of_median(0.0)) * 100.0),
        }
    }

    /// The median of a metric.
    pub fn value(self) -> Option<f64> {
        median(self.0.iter().filter_map(|reading| reading.value))
    }
}

/// One size in both runs.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub a: Repeats<'a>,
    pub b: Repeats<'a>,
    pub threshold: Threshold,
}

impl Pair<'_> {
    fn swapped(self) -> Self {
        Self {
            a: self.b,
            b: self.a,
            ..self
        }
    }

    /// The change from a quantile of A's repeats to one of B's, with the noise of each.
    fn change(self, places: [f64; 2], noises: [f64; 2]) -> Change {
        let from = self.a.level(places[0], noises[0]);
        change(&from, &self.b.level(places[1], noises[1]), self.threshold)
    }

    /// The change at this size, with no neighbour to confirm it. It must far exceed the scatter of both runs, here and
    /// at the other sizes (`usual`).
    pub fn change_alone(self, usual: [f64; 2]) -> Change {
        let scatters = [
            self.a.scatter().max(usual[0]),
            self.b.scatter().max(usual[1]),
        ];
        self.change([FAST, BEST], scatters.map(|scatter| 3.0 * scatter))
    }

    fn is_behind(self, places: [f64; 2], at_least_percent: f64) -> bool {
        let threshold = self.threshold.max(Threshold::of_percent(at_least_percent));
        let wider = Self { threshold, ..self };
        wider.change(places, [0.0; 2]).is_slower()
    }

    /// B's best repeat is behind A's fast ones, or most of B's are behind all of A's. Among many sizes, one is by luck.
    fn lags(self) -> bool {
        self.is_behind([FAST, BEST], 0.0) || self.is_behind([SLOW, MIDDLE], 0.0)
    }

    /// All of B's repeats are behind all of A's, or the lag is deep. A machine with two speeds can halve a median.
    fn lags_clearly(self) -> bool {
        self.is_behind([SLOW, BEST], 0.0)
            || self.is_behind([FAST, BEST], 25.0)
            || self.is_behind([MIDDLE, MIDDLE], 60.0)
    }
}

/// What has become of each size of one series. The `pairs` are in the order of their sizes.
pub fn changes(pairs: &[Pair<'_>]) -> Vec<Change> {
    let slower = slowdowns(pairs);
    let faster = slowdowns(&pairs.iter().map(|pair| pair.swapped()).collect_vec());
    let lags = pairs.iter().map(|pair| pair.lags()).collect_vec();
    let mut changes = Vec::new();
    for (index, pair) in pairs.iter().enumerate() {
        let lags_in_company = lags[index] && (pairs.len() == 1 || has_neighbour(&lags, index));
        let is_proved = slower[index] || faster[index];
        changes.push(if pair.a.0.len().min(pair.b.0.len()) < 2 {
            Change::Unknown(Doubt::TooFewRuns)
        } else if !slower[index] && (lags_in_company || pair.lags_clearly()) {
            Change::Unknown(Doubt::MayBeSlower)
        } else if is_proved {
            let places = if slower[index] {
                [FAST, BEST]
            } else {
                [BEST, FAST]
            };
            pair.change(places, [0.0; 2])
        } else {
            Change::Same
        });
    }
    changes
}

/// At which sizes B is proved slower: beyond the jitter at two adjacent ones, or far beyond all scatter at one.
fn slowdowns(pairs: &[Pair<'_>]) -> Vec<bool> {
    // A few repeats say little of one size's noise, so it is taken from all sizes.
    let usual = |noise: fn(Repeats<'_>) -> f64| {
        let a = median(pairs.iter().map(|pair| noise(pair.a)));
        let b = median(pairs.iter().map(|pair| noise(pair.b)));
        [a, b].map(Option::unwrap_or_default)
    };
    let jitter = usual(|repeats| repeats.jitter());
    let scatter = usual(|repeats| repeats.scatter());
    let is_slower = |pair: &Pair<'_>, noises| pair.change([FAST, BEST], noises).is_slower();

    if let [only] = pairs {
        // With no neighbour to agree, B's best repeat must also be behind nearly all of A's.
        let to_slow_end = only.a.at(FAST) - only.a.at(SLOW);
        return vec![is_slower(only, jitter) && is_slower(only, [to_slow_end, 0.0])];
    }
    let beyond_jitter = pairs.iter().map(|pair| is_slower(pair, jitter));
    let beyond_jitter = beyond_jitter.collect_vec();
    let mut proved = Vec::new();
    for (index, pair) in pairs.iter().enumerate() {
        let is_confirmed = beyond_jitter[index] && has_neighbour(&beyond_jitter, index);
        proved.push(is_confirmed || pair.change_alone(scatter).is_slower());
    }
    proved
}

fn has_neighbour(sizes: &[bool], index: usize) -> bool {
    [index.wrapping_sub(1), index + 1]
        .iter()
        .any(|other| sizes.get(*other) == Some(&true))
}
