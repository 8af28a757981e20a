//! A host's hard limits on locked memory and open files, both of which RCCL runs into.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::error::{Kind, Result};
use crate::runtime::{ContainerSpec, Root, Runtime};

/// A command whose output is for [`HardLimits::parse`].
pub const PROBE: [&str; 3] = ["bash", "-c", "ulimit -Hl; ulimit -Hn"];

/// `None` is no limit.
#[derive(Clone, Copy, Debug)]
pub struct HardLimits {
    /// In bytes.
    pub memlock: Option<u64>,
    pub open_files: Option<u64>,
}

impl HardLimits {
    pub fn parse(output: &str) -> Self {
        let mut numbers = output.lines().map(|line| line.trim().parse::<u64>().ok());
        let kibibytes = numbers.next().flatten();
        Self {
            memlock: kibibytes.map(|kibibytes| kibibytes.saturating_mul(1024)),
            open_files: numbers.next().flatten(),
        }
    }

    /// This process's limits, after lifting memlock if it may.
    fn own() -> Self {
        let _ = setrlimit(
            Resource::Memlock,
            Rlimit {
                current: None,
                maximum: None,
            },
        );
        Self {
            memlock: getrlimit(Resource::Memlock).maximum,
            open_files: getrlimit(Resource::Nofile).maximum,
        }
    }

    /// Reads a container's limits. A runtime shows that it cannot lift memlock only by failing to start one.
    pub fn on(runtime: &dyn Runtime, root: impl FnOnce() -> Result<Root>) -> Result<Self> {
        if runtime.info()?.is_native {
            return Ok(Self::own());
        }
        let root = &root()?;
        let output_with = |memlock| {
            let mut spec = ContainerSpec::bash(&PROBE[1..]);
            spec.memlock = memlock;
            runtime.create(root, &spec)?.output()
        };
        let output = match output_with(Some(-1)) {
            Err(error) if error.kind == Kind::Environment => output_with(None)?,
            output => output?,
        };
        Ok(Self::parse(&output))
    }
}
