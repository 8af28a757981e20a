//! The rocstack binary on a real Kubernetes cluster, as a user who has only the shipped Role.
//! `scripts/test kubernetes` makes the cluster and runs these as root; without it they fail.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod cluster;
mod faults;
#[allow(dead_code, reason = "the tests on engines and Slurm use the rest")]
#[path = "../cluster/hosts.rs"]
mod hosts;
mod running;
#[allow(unused, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;
