//! The rocstack binary against the real engine, apt, git, registry and mpirun. `scripts/test e2e` sets up
//! what these need; without it they fail.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod benches;
mod bisect;
mod building;
mod caches;
mod capturing;
mod ccache;
mod citizens;
mod containerd;
mod corpus;
mod dev_loop;
mod emulation;
mod evidence;
mod extending;
mod faults;
mod fetching;
mod formats;
mod git_servers;
mod gpus;
mod gtest;
mod hangs;
mod history;
mod intel_mpi;
mod judging;
mod keeping;
mod leaks;
mod local_sources;
mod metrics;
mod mpi;
mod native;
mod nightlies;
mod out_folder;
mod packages;
mod pages;
mod prefetching;
mod proofs;
mod properties;
mod publishing;
mod push_gate;
mod rdma;
mod reaching;
mod recipes;
mod registries;
mod replaying;
mod results;
mod second_base;
mod secrets;
mod sources;
mod store;
mod support;
mod targets;
mod triage;
mod tutorial;
mod variants;
mod wheels;
