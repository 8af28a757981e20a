//! Benches: from a recipe's suites to cases, and from a case's output to its verdict.

pub mod cases;
pub mod departures;
pub mod emulation;
pub mod event;
mod evidence;
pub mod needs;
mod observations;
pub mod place;
pub mod preflight;
pub mod rccl_ci;
pub mod runner;
pub mod selection;
