//! Flags that shape a bench's container, and those that choose among benches.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::place_flags::PlaceFlags;
use crate::bench::job::Overrides;
use crate::bench::matrix::variable;
use crate::error::Result;
use crate::host::{Allocation, GpuChoice, Host};
use crate::launch::Node;
use crate::launch::placement::Spread;
use crate::recipe::bench::{Mount, ranks};
use crate::text::{parse_duration, split_words};

/// A list that one flag gives whole.
#[derive(Clone)]
struct List<T>(Vec<T>);

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Container")]
pub struct ContainerFlags {
    /// The number of MPI ranks
    #[arg(short = 'n', long, value_name = "N", value_parser = ranks)]
    pub ranks: Option<u32>,
    /// Use only these GPUs, such as 0,2 or 4-7, or `none`. `rocstack doctor` lists them
    #[arg(long, value_name = "INDICES", value_parser = gpu_indices)]
    gpus: Option<List<usize>>,
    /// Give each rank an emulated GPU, and no real one. Values are checked, and times mean nothing
    #[arg(long, conflicts_with = "gpus")]
    pub emulate: bool,
    /// Set a variable for the ranks. A bare NAME is passed through
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, Option<String>)>,
    /// Mount a folder of the engine's host
    #[arg(long, value_name = "HOST:CONTAINER[:ro]")]
    mount: Vec<Mount>,
    /// Pass another device node
    #[arg(long, value_name = "PATH")]
    pub device: Vec<String>,
    /// The folder to start in [default: /tmp]
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
    /// Stop a command after this long; 0 is no limit
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Add the bench's debug_env
    #[arg(long)]
    pub debug: bool,
    /// Arguments for mpirun itself, in place of the bench's mpi_args
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true, value_parser = words)]
    mpi_args: Option<List<String>>,
    #[command(flatten)]
    pub place: PlaceFlags,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Benches")]
pub struct BenchFlags {
    /// The folder for reports and logs [default: a new one in rocstack-out]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Run only these suites
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    suite: Vec<String>,
    /// Run only these programs
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    bin: Vec<String>,
    /// Arguments in place of the bench's own. A suite's still follow
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true, value_parser = words)]
    args: Option<List<String>>,
    /// Take the suites from one of RCCL's device-API JSON files
    #[arg(long, value_name = "FILE")]
    pub matrix: Option<PathBuf>,
    /// The time between SIGTERM and SIGKILL at a timeout
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    kill_after: Option<Duration>,
    /// Run every bench this many times
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: Option<u32>,
    /// Record each rank's MPI and RCCL calls, and name the rank at fault for a hang
    #[arg(long)]
    trace: bool,
    /// Trace only these calls, such as MPI_All*,ncclAllReduce
    #[arg(long, value_name = "PATTERNS", requires = "trace")]
    trace_permit: Option<String>,
    /// Do not trace these calls
    #[arg(long, value_name = "PATTERNS", requires = "trace")]
    trace_reject: Option<String>,
    /// Fail where an optional suite would be skipped
    #[arg(long)]
    pub strict: bool,
    /// Build the image, and print each bench's `docker run` command instead of running it
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub container: ContainerFlags,
}

fn words(text: &str) -> Result<List<String>, String> {
    split_words(text).map(List)
}

fn gpu_indices(text: &str) -> Result<List<usize>, String> {
    let mut indices = indexmap::IndexSet::new();
    for item in text.split(',').map(str::trim).filter(|item| !matches!(*item, "" | "none")) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range =
            first.parse::<u8>().ok().zip(last.parse::<u8>().ok()).filter(|(first, last)| first <= last);
        let (first, last) =
            range.ok_or_else(|| format!("`{item}` is not a GPU's index or a range of them"))?;
        indices.extend((first..=last).map(usize::from));
    }
    Ok(List(indices.into_iter().collect()))
}

impl ContainerFlags {
    pub fn overrides(&self) -> Overrides {
        Overrides {
            ranks: self.ranks,
            mpi_args: self.mpi_args.clone().map(|list| list.0),
            timeout: self.timeout,
            env: self.env.clone(),
            mounts: self.mount.clone(),
            devices: self.device.clone(),
            workdir: self.workdir.clone(),
            debug: self.debug,
            emulate: self.emulate,
            ..Overrides::default()
        }
    }

    pub fn chooses_gpus(&self) -> bool {
        self.gpus.is_some()
    }

    pub fn spread(&self) -> Spread {
        let PlaceFlags { ranks_per_host, gpus_per_rank, only_rank, .. } = self.place;
        Spread { ranks: self.ranks, ranks_per_host, gpus_per_rank, only_rank }
    }

    /// `visible` is the host's `ROCR_VISIBLE_DEVICES`.
    pub fn allocate(&self, host: &Host, visible: Option<String>) -> Result<Allocation> {
        let choice = GpuChoice { indices: self.gpus.clone().map(|list| list.0), visible };
        host.allocate(&choice, rustix::process::getuid().as_raw())
    }

    /// The one host of a run that names none.
    pub fn lone_node(&self, host: Host) -> Result<Node> {
        let allocation = self.allocate(&host, std::env::var("ROCR_VISIBLE_DEVICES").ok())?;
        Ok(Node { name: String::new(), host, allocation })
    }
}

impl BenchFlags {
    pub fn overrides(&self) -> Overrides {
        let mut container = self.container.overrides();
        let lists =
            [("ROCSTACK_TRACE_PERMIT", &self.trace_permit), ("ROCSTACK_TRACE_REJECT", &self.trace_reject)];
        container.env.extend(
            lists
                .into_iter()
                .filter(|(_, list)| list.is_some())
                .map(|(name, list)| (name.to_owned(), list.clone())),
        );
        Overrides {
            trace: self.trace,
            suites: self.suite.clone(),
            bins: self.bin.clone(),
            args: self.args.clone().map(|list| list.0),
            kill_after: self.kill_after,
            repeat: self.repeat.unwrap_or(0),
            ..container
        }
    }
}
