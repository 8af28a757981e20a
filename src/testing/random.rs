//! Seeded noise for the simulations in unit tests.

/// SplitMix64, so that a simulation is the same wherever it runs.
pub struct Random(pub u64);

impl Random {
    /// A number from 0 to just under 1.
    pub fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ (bits >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }

    /// A factor on a run's speed. `noise` is its standard deviation, and a run that stalls takes 1.2 to 3 times as long.
    pub fn disturbance(&mut self, noise: f64, stall_rate: f64) -> f64 {
        let normal = (-2.0 * (1.0 - self.uniform()).ln()).sqrt()
            * (std::f64::consts::TAU * self.uniform()).cos();
        let stall = if self.uniform() < stall_rate {
            1.2 + 1.8 * self.uniform()
        } else {
            1.0
        };
        (noise * normal).exp() / stall
    }
}
