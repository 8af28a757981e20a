//! Benches: from a recipe's suites to cases, and from a case's output to its verdict.

pub mod assessment;
pub mod cases;
mod claims;
pub mod departures;
pub mod emulation;
mod ending;
mod evidence;
mod expectations;
mod job;
pub mod judges;
mod junit;
mod libraries;
pub mod matrix;
mod metrics;
mod observations;
pub mod output;
pub mod preflight;
pub mod runner;
pub mod selection;
mod speed;
mod stacks;
pub mod trace;
pub mod transport;
pub mod verdict;
