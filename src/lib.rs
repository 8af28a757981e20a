//! rocstack builds ROCm, Open MPI and RCCL stacks into reproducible OCI images, and runs benches in them.
//!
//! The command line is the interface that is kept stable, so [`main`] is all that is public.
//! `CONTRIBUTING.md` has a map of the modules.

mod analysis;
mod backend;
mod bench;
mod bisect;
mod builder;
mod cache;
mod cli;
mod doctor;
mod error;
mod event;
mod format;
mod gc;
mod host;
mod image;
mod judge;
mod launch;
mod model;
mod oci;
mod packages;
mod plan;
mod publish;
mod recipe;
mod replay;
mod report;
mod rt;
mod run;
mod runtime;
mod session;
mod source;
mod store;
#[cfg(any(test, feature = "fuzzing"))]
mod testing;
mod text;
mod triage;

pub use cli::main;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use testing::fuzzing;
