//! rocstack builds ROCm, Open MPI and RCCL stacks into reproducible OCI images, and runs benches in them.
//!
//! The command line is the interface that is kept stable, so [`main`] is all that is public.
//! `docs/architecture.md` has a map of the modules.

mod backend;
mod bench;
mod builder;
mod cache;
mod cli;
mod engine;
mod error;
mod event;
mod format;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod gfx;
mod host;
mod image;
mod launch;
mod mpi;
mod oci;
mod packages;
mod plan;
mod publish;
#[cfg(test)]
mod random;
mod recipe;
mod replay;
mod report;
mod rt;
mod run;
mod source;
mod store;
mod text;

pub use cli::main;

/// Property tests are quick, and give the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(0x90a),
        failure_persistence: None,
        ..Config::default()
    }
}
