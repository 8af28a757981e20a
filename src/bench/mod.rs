//! Benches: from a recipe's suites to cases, and from a case's output to its verdict.

pub mod cases;
pub mod departures;
pub mod emulation;
mod evidence;
mod observations;
pub mod preflight;
pub mod rccl_ci;
pub mod runner;
pub mod selection;
