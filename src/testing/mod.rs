//! Helpers of the unit tests and the fuzzers.

pub mod fuzzing;
#[cfg(test)]
pub mod random;
#[cfg(test)]
pub mod samples;

/// Property tests are quick, and give the same cases on every run.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(0x90a),
        failure_persistence: None,
        ..Config::default()
    }
}
