//! From a log and an exit status to a verdict. Nothing here starts a process or reaches a container.

pub mod assessment;
pub mod claims;
pub mod crowding;
pub mod emulation;
pub mod ending;
pub mod expectations;
pub mod job;
pub mod junit;
pub mod libraries;
pub mod metrics;
pub mod output;
pub mod programs;
pub mod speed;
pub mod stacks;
pub mod trace;
pub mod transport;
pub mod verdict;
