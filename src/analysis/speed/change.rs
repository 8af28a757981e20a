//! The one rule for "slower": behind by more than the tolerance, and by more than the noise.

use super::LogSpeed;
use crate::model::bench::Tolerance;

/// A speed, as some command has estimated it from its runs.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub speed: LogSpeed,
    /// How far luck alone may have moved `speed`.
    pub noise: f64,
    /// The number of runs behind the estimate.
    pub samples: usize,
}

impl Level {
    /// A speed whose noise is allowed for elsewhere: in the other level, or in the way that it was found.
    pub fn exact(speed: LogSpeed) -> Self {
        Self {
            speed,
            noise: 0.0,
            samples: usize::MAX,
        }
    }

    pub fn with_noise(self, noise: f64) -> Self {
        Self { noise, ..self }
    }
}

/// The percentages are of the earlier speed, and never negative: 50 slower is twice the time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Slower(f64),
    Faster(f64),
    Same,
    Unknown(Doubt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    TooFewRuns,
    /// Behind by more than the tolerance, but within the noise.
    MayBeSlower,
    /// Ahead by more than the tolerance, but within the noise.
    MayBeFaster,
}

impl Change {
    pub fn is_slower(self) -> bool {
        matches!(self, Self::Slower(_))
    }

    pub fn is_faster(self) -> bool {
        matches!(self, Self::Faster(_))
    }
}

pub fn change(from: &Level, to: &Level, threshold: Threshold) -> Change {
    /// Keeps a change of exactly the tolerance within it.
    const ROUNDING: f64 = 1e-9;
    // One run says nothing of the noise.
    if from.samples.min(to.samples) < 2 {
        return Change::Unknown(Doubt::TooFewRuns);
    }
    let ahead = to.speed - from.speed;
    if ahead.abs() <= threshold.0 + ROUNDING {
        return Change::Same;
    }
    let is_beyond_noise = ahead.abs() > from.noise.hypot(to.noise);
    match (ahead < 0.0, is_beyond_noise) {
        (true, true) => Change::Slower(-percent(ahead)),
        (true, false) => Change::Unknown(Doubt::MayBeSlower),
        (false, true) => Change::Faster(percent(ahead)),
        (false, false) => Change::Unknown(Doubt::MayBeFaster),
    }
}

/// The change between two speeds whose noise has been allowed for already.
pub fn of_exact(from: LogSpeed, to: LogSpeed, threshold: Threshold) -> Change {
    change(&Level::exact(from), &Level::exact(to), threshold)
}

/// The ratio of two speeds whose logarithms differ by `ahead`. A rise from 0 has no ratio, and counts as a millionfold.
pub fn share(ahead: f64) -> f64 {
    ahead.exp().min(1e6)
}

/// A difference of logarithms as a change in percent: -50 is twice the time.
pub fn percent(ahead: f64) -> f64 {
    (share(ahead) - 1.0) * 100.0
}

/// The kind of comparison, which sets the default tolerance.
#[derive(Clone, Copy)]
pub enum Question {
    /// The repeats of two runs, at this size.
    Size(u64),
    /// The repeats of two runs, for a metric.
    Metric,
    /// Two levels of many nights.
    Trend,
    /// A group of hosts and the others, side by side.
    Fleet,
}

/// A tolerance, as a distance between two [`LogSpeed`]s.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold(pub f64);

impl Threshold {
    /// The `asked` tolerance, or else the default. The defaults for sizes come from AMD's cluster validation suite.
    pub fn new(asked: Option<Tolerance>, question: Question) -> Self {
        let default = match question {
            Question::Size(..=0x10_0000) => 12.5,
            Question::Size(..=0x400_0000) | Question::Metric => 6.1,
            Question::Size(_) => 3.0,
            Question::Trend => 2.5,
            Question::Fleet => 4.0,
        };
        Self::of_percent(asked.map_or(default, Tolerance::percent))
    }

    pub fn of_percent(slower: f64) -> Self {
        Self(-(-slower / 100.0).ln_1p())
    }

    pub fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slower_is_past_both_the_tolerance_and_the_noise() {
        let from_100 = |speed: f64, noise| {
            let from = Level::exact(100f64.ln()).with_noise(noise);
            change(&from, &Level::exact(speed.ln()), Threshold::of_percent(5.0))
        };
        assert_eq!(from_100(95.0, 0.0), Change::Same);
        assert!(matches!(from_100(94.0, 0.0), Change::Slower(by) if by.round() == 6.0));
        assert_eq!(from_100(94.0, 0.1), Change::Unknown(Doubt::MayBeSlower));
        assert!(from_100(80.0, 0.1).is_slower());
        assert_eq!(from_100(107.0, 0.1), Change::Unknown(Doubt::MayBeFaster));
        assert!(from_100(120.0, 0.1).is_faster());
    }

    #[test]
    fn one_run_is_not_even_the_same_as_itself() {
        let once = Level {
            samples: 1,
            ..Level::exact(0.0)
        };
        assert_eq!(
            change(&once, &once, Threshold(0.1)),
            Change::Unknown(Doubt::TooFewRuns)
        );
    }
}
