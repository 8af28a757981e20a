//! How likely a bad record is to be luck.

/// A number of runs, and how many of them were bad.
#[derive(Clone, Copy)]
pub struct Tally {
    pub bad: usize,
    pub runs: usize,
}

impl Tally {
    pub fn streak(runs: usize) -> Self {
        Self { bad: runs, runs }
    }

    /// The chance of a record this bad or worse, for something that is no different from the `others`.
    ///
    /// This is the tail of the beta-binomial distribution, which allows for how little a few others say of the true
    /// rate. The terms are kept as logarithms, because they can be too small for an `f64`.
    pub fn chance_beside(self, others: Tally) -> f64 {
        let bad = (others.bad + 1) as f64;
        let good = (others.runs - others.bad + 1) as f64;
        let mut exactly: f64 = (0..self.runs)
            .map(|earlier| ((bad + earlier as f64) / (bad + good + earlier as f64)).ln())
            .sum();
        let mut total = exactly.exp();
        for count in (self.bad..self.runs).rev() {
            let passes = (self.runs - count) as f64;
            let count = count as f64;
            exactly += ((count + 1.0) / passes * (good + passes - 1.0) / (bad + count)).ln();
            total += exactly.exp();
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_others_every_count_is_as_likely() {
        for (bad, runs) in [(3, 3), (2, 3), (0, 3), (1, 5000)] {
            let chance = Tally { bad, runs }.chance_beside(Tally::streak(0));
            assert!((chance - (runs - bad + 1) as f64 / (runs + 1) as f64).abs() < 1e-6);
        }
    }

    #[test]
    fn one_failure_in_many_runs_is_luck_and_a_streak_is_not() {
        let others = Tally { bad: 5, runs: 9000 };
        assert!(Tally { bad: 1, runs: 2000 }.chance_beside(others) > 0.5);
        assert!(Tally::streak(3).chance_beside(others) < 1e-6);
    }
}
