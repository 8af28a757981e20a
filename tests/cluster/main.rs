//! The rocstack binary on several hosts: real engines, sshd, Slurm and Apptainer. `scripts/test cluster`
//! makes the hosts and runs these as root; without it they fail.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod engines;
mod hosts;
mod mpis;
mod slurm;
#[allow(unused, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;
mod triage;
