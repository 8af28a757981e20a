//! Containers on one machine.

pub mod docker;
pub mod mpi;
mod spec;

pub use self::spec::{Bind, ContainerSpec, Device, Network, Volume};
use crate::error::Result;
use crate::rt::running::Process;
use crate::rt::stream::Body;
use std::io::Read;

/// An image that is ready to run on one host. Dropping it removes it.
pub trait Container: Send + Sync {
    /// Starts its first process.
    fn start(&self, input: Option<Body>) -> Process;

    /// Starts one more process beside the first.
    fn exec(&self, argv: Vec<String>, input: Option<Body>) -> Process;

    /// Signals the first process. In a cluster, the agent does that for a launch with no terminal.
    fn signal(&self, _signal: &str) {}

    /// Sets the size of its terminal.
    fn resize(&self, _rows: u16, _columns: u16) {}

    /// Its processes, as `ps` lists them.
    fn processes(&self) -> Result<Vec<String>>;

    /// Whether the kernel has killed one of its processes for want of memory.
    fn ran_out_of_memory(&self) -> Result<bool>;

    /// Whether its host can still be reached.
    fn answers(&self) -> bool;

    /// A tar archive of `path`, whose entries start with its last part. If there is no such path, the error is
    /// of the kind `Missing`.
    fn archive(&self, path: &str) -> Result<Box<dyn Read + '_>>;

    /// Removes it, and reports a failure to.
    fn remove(&mut self) -> Result<()>;
}
