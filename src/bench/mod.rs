//! Benches: from a recipe's suites to cases, and from a case's output to its verdict.

pub mod assessment;
pub mod cases;
pub mod emulation;
mod evidence;
pub mod judges;
mod libraries;
pub mod matrix;
mod observations;
pub mod output;
pub mod preflight;
pub mod runner;
mod stacks;
pub mod trace;
pub mod transport;
pub mod verdict;
