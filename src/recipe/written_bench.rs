//! The bench section as written. The doc comments here become the JSON Schema's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::values::{List, Map, OneOr, Text};

/// The bench section, or one of its suites. A suite's keys replace the section's; `env`, `paths` and `sweep` add up.
#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bench {
    /// The suites. In the bench section only.
    pub suites: Option<Vec<Bench>>,
    /// The suite's name. In a suite only.
    pub name: Option<Text>,
    /// Programs to run, once each.
    pub bins: Option<List>,
    /// One command, in place of `bins`.
    pub command: Option<List>,
    /// A script for `bash -euo pipefail`, in place of `command`. Each rank runs it.
    pub script: Option<Text>,
    /// Variables with several values. Each combination is a case.
    pub sweep: Option<Map<List>>,
    /// Figures to read from the output, by name.
    pub metrics: Option<Map<Metric>>,
    /// How many more times a bench that does not pass is tried.
    pub retries: Option<Text>,
    /// Arguments for `bins`: the section's, then the suite's. A string is split as a shell would.
    pub args: Option<List>,
    /// Arguments that follow all others under `--emulate`, such as those of a smaller sweep.
    pub emulated_args: Option<List>,
    /// `false` skips the suite under `--emulate`.
    pub emulate: Option<Text>,
    /// Arguments for mpirun itself.
    pub mpi_args: Option<List>,
    /// A profiler to run each rank under. `{RANKDIR}` is a folder for that rank's files.
    pub wrap: Option<List>,
    /// `mpirun`, `none`, or another launcher's argv, with fields such as `{RANKS}` and `{HOSTS}`.
    pub launcher: Option<List>,
    /// The total number of ranks, over all hosts.
    pub ranks: Option<Text>,
    /// The number of ranks on each host. Without `ranks`, the suite runs on any number of hosts.
    pub ranks_per_host: Option<Text>,
    /// Gives each rank this many GPUs, and hides the others from it.
    pub gpus_per_rank: Option<Text>,
    /// The time limit, such as 600s or 10m.
    pub timeout: Option<Text>,
    /// The time between SIGTERM and SIGKILL.
    pub kill_after: Option<Text>,
    /// Ends a bench that has printed nothing for this long.
    pub stall: Option<Text>,
    pub env: Option<Map<Text>>,
    /// Folders put in front of the image's search paths.
    pub paths: Option<Map<List>>,
    /// Variables added under `--debug`. `{LOGDIR}` is a folder that comes back with the logs.
    pub debug_env: Option<Map<Text>>,
    /// The GPUs needed on each host. By default, what an rccl-tests run takes, else 0.
    pub gpus: Option<Text>,
    /// `true` skips the suite if there are too few GPUs. `any-host` skips it for any reason that it cannot run.
    pub optional: Option<Text>,
    /// `rccl-tests`, `osu`, `imb`, `gtest`, `pytest` or `exit`. By default, chosen by the program's name.
    pub judge: Option<Text>,
    pub expect: Option<Expect>,
    /// A JUnit file that the program writes. One of its tests must pass, and none may fail.
    pub junit: Option<Text>,
    /// `HOST:CONTAINER` or `HOST:CONTAINER:ro`, with HOST relative to the recipe.
    pub mounts: Option<List>,
    pub workdir: Option<Text>,
    /// Files or folders in the container to copy into the output folder.
    pub artifacts: Option<List>,
    /// More devices to pass: paths such as /dev/fuse, or CDI names such as amd.com/gpu=0.
    pub devices: Option<List>,
    /// A memory limit, such as 16G.
    pub memory: Option<Text>,
}

#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expect {
    /// The lowest bus bandwidth at the largest size, in GB/s: one number, or a map by gfx target.
    pub min_busbw: Option<OneOr<Map<Text>>>,
    /// For each library, the layer whose copy every rank must load.
    pub libraries: Option<Map<Text>>,
    /// `rdma`, `socket`, `p2p` or `shm`: the transport that RCCL must use.
    pub transport: Option<Text>,
    /// Regular expressions that some line of the output must match.
    pub output: Option<List>,
    /// Regular expressions that no line of the output may match.
    pub no_output: Option<List>,
    /// Limits on the suite's metrics, by name.
    pub metrics: Option<Map<Bounds>>,
    /// How much slower than a baseline counts as slower, such as 5%.
    pub tolerance: Option<Text>,
}

/// A metric. Give one of `regex` and `json`.
#[skip_serializing_none]
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metric {
    /// A regular expression whose one group is the number. The last match counts.
    pub regex: Option<Text>,
    /// A JSON pointer, such as /latency/p50.
    pub json: Option<Text>,
    /// A file in the container to read, in place of the output.
    pub file: Option<Text>,
    pub unit: Option<Text>,
    /// `higher` or `lower`. Without it, the metric is shown but never compared.
    pub better: Option<Text>,
}

#[skip_serializing_none]
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    pub min: Option<Text>,
    pub max: Option<Text>,
}
