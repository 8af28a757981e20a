//! Benches: from a recipe's suites to cases, and from a case's output to its verdict.

pub mod assessment;
pub mod cases;
pub mod emulation;
mod evidence;
mod expectations;
pub mod judges;
mod libraries;
pub mod matrix;
mod metrics;
mod observations;
pub mod options;
pub mod output;
pub mod preflight;
pub mod runner;
pub mod selection;
mod stacks;
pub mod trace;
pub mod transport;
pub mod verdict;
