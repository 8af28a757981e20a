//! The most that a bench's process on a host can be given, of the two limits that RCCL runs into.

use crate::error::{Kind, Result};
use crate::runtime::ContainerSpec;
use crate::runtime::docker::Engine;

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
        Self {
            memlock: numbers
                .next()
                .flatten()
                .map(|kibibytes| kibibytes.saturating_mul(1024)),
            open_files: numbers.next().flatten(),
        }
    }

    /// Those of a container. An engine shows that it cannot lift its own memlock only by failing to start one.
    pub fn on(engine: &Engine, image: &str) -> Result<Self> {
        let output_with = |memlock| {
            let argv = PROBE.map(String::from).into();
            engine
                .create(&ContainerSpec {
                    image: image.to_owned(),
                    argv,
                    memlock,
                    ..Default::default()
                })?
                .output()
        };
        let output = match output_with(Some(-1)) {
            Err(error) if error.kind == Kind::Environment => output_with(None)?,
            output => output?,
        };
        Ok(Self::parse(&output))
    }
}
