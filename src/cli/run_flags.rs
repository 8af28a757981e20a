//! The flags of the commands that run something, and the options that they stand for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use itertools::Itertools;

use super::flags::Global;
use super::flags::pair;
use super::host_flags::HostFlags;
use crate::backend;
use crate::backend::Backend;
use crate::backend::BackendOptions;
use crate::bench::matrix;
use crate::bench::options::CaseOptions;
use crate::builder::Session;
use crate::error::Result;
use crate::format::bench::parse_gpus_per_rank;
use crate::format::bench::parse_retries;
use crate::format::bench::{Mount, parse_ranks};
use crate::format::env_name;
use crate::format::point::Axes;
use crate::format::report::Report;
use crate::launch::placement::PlacementOptions;
use crate::run::{RunOptions, out_folder};
use crate::text::{parse_duration, split_words};

/// A list that one flag gives whole.
#[derive(Clone)]
pub struct List<T>(pub Vec<T>);

#[derive(Args, Default)]
#[command(next_help_heading = "Container")]
pub struct ContainerFlags {
    /// Use only these GPUs, such as 0,2 or 4-7, or `none`. `rocstack doctor` lists them. On Kubernetes, 0-7 asks for any eight
    #[arg(long, value_name = "INDICES", value_parser = gpu_indices)]
    gpus: Option<List<usize>>,
    /// Give each rank an emulated GPU, and no real one. Values are checked, and times mean nothing
    #[arg(long, conflicts_with = "gpus")]
    pub emulate: bool,
    /// Set a variable for the ranks. A bare NAME is passed through
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = matrix::variable)]
    env: Vec<(String, Option<String>)>,
    /// Mount a folder of the engine's host
    #[arg(long, value_name = "HOST:CONTAINER[:ro]")]
    mount: Vec<Mount>,
    /// Pass another device: a node, or a CDI name such as amd.com/gpu=0
    #[arg(long, value_name = "PATH|NAME")]
    device: Vec<String>,
    /// The folder to start in [default: /tmp]
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
    /// Stop a command after this long; 0 is no limit
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Add the bench's debug_env
    #[arg(long)]
    debug: bool,
    #[command(flatten)]
    pub ranks: RankFlags,
    #[command(flatten)]
    pub hosts: HostFlags,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Ranks")]
pub struct RankFlags {
    /// The number of MPI ranks
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<u32>,
    /// The ranks on each host [default: an even share]
    #[arg(long, value_name = "N", value_parser = parse_ranks)]
    ranks_per_host: Option<u32>,
    /// Give each rank this many GPUs, and hide the others from it
    #[arg(long, value_name = "N", value_parser = parse_gpus_per_rank)]
    gpus_per_rank: Option<u32>,
    /// Arguments for mpirun itself, in place of the bench's mpi_args
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true, value_parser = words)]
    mpi_args: Option<List<String>>,
    /// Show only this rank's output. The log keeps all of it
    #[arg(long, value_name = "RANK")]
    only_rank: Option<u32>,
    /// Print each rank's host and GPUs before it starts
    #[arg(long)]
    pub show_placement: bool,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Benches")]
pub struct BenchFlags {
    /// The folder for reports and logs [default: a new one in rocstack-out]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Run only these suites. A name may be a glob, such as 'rccl-*'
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
    matrix: Option<PathBuf>,
    /// The time between SIGTERM and SIGKILL at a timeout
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    kill_after: Option<Duration>,
    /// Stop a bench that has printed nothing for this long; 0 is no limit
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    stall: Option<Duration>,
    /// Bring back the core file of each process that crashes
    #[arg(long)]
    cores: bool,
    /// Run every bench this many times
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: Option<u32>,
    /// Try a bench that does not pass up to this many more times. Wrong values are never retried
    #[arg(long, value_name = "N", value_parser = parse_retries)]
    retries: Option<u32>,
    /// Run every bench with each of these values of a variable. Quote a value that has a comma
    #[arg(long, value_name = "NAME=A,B", value_parser = sweep)]
    sweep: Vec<(String, Vec<String>)>,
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
    strict: bool,
    /// Build the image, and print each bench's `docker run` command instead of running it
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub container: ContainerFlags,
}

impl ContainerFlags {
    pub fn options(&self) -> RunOptions {
        let RankFlags {
            ranks,
            ranks_per_host,
            gpus_per_rank,
            only_rank,
            ..
        } = self.ranks;
        let cases = CaseOptions {
            ranks,
            mpi_args: self.ranks.mpi_args.clone().map(|list| list.0),
            timeout: self.timeout,
            env: self.env.clone(),
            mounts: self.mount.clone(),
            devices: self.device.clone(),
            workdir: self.workdir.clone(),
            debug: self.debug,
            emulate: self.emulate,
            ..CaseOptions::default()
        };
        RunOptions {
            cases,
            placement: PlacementOptions {
                ranks,
                ranks_per_host,
                gpus_per_rank,
                only_rank,
            },
            is_strict: false,
            nodes: self.hosts.nodes,
        }
    }

    pub fn backend(&self, session: &Session, global: &Global) -> Result<Box<dyn Backend>> {
        backend::open(session, &self.backend_options(global)?)
    }

    pub fn backend_options(&self, global: &Global) -> Result<BackendOptions> {
        let mut options = self.hosts.options(global)?;
        options.survey.gpus = self.gpus.clone().map(|list| list.0);
        Ok(options)
    }

    pub fn chooses_gpus(&self) -> bool {
        self.gpus.is_some()
    }

    /// Whether they ask for a command to be run as ranks.
    pub fn has_ranks(&self) -> bool {
        let RankFlags {
            ranks,
            ranks_per_host,
            gpus_per_rank,
            only_rank,
            ..
        } = self.ranks;
        self.hosts.imply_ranks()
            || ranks
                .or(ranks_per_host)
                .or(gpus_per_rank)
                .or(only_rank)
                .is_some()
    }
}

impl BenchFlags {
    pub fn options(&self) -> RunOptions {
        let RunOptions {
            mut cases,
            placement,
            nodes,
            ..
        } = self.container.options();
        for (name, patterns) in [
            ("ROCSTACK_TRACE_PERMIT", &self.trace_permit),
            ("ROCSTACK_TRACE_REJECT", &self.trace_reject),
        ] {
            if patterns.is_some() {
                cases.env.push((name.to_owned(), patterns.clone()));
            }
        }
        let cases = CaseOptions {
            suites: self.suite.clone(),
            bins: self.bin.clone(),
            matrix: self.matrix.clone(),
            args: self.args.clone().map(|list| list.0),
            kill_after: self.kill_after,
            stall: self.stall,
            cores: self.cores,
            repeat: self.repeat.unwrap_or(1),
            trace: self.trace,
            retries: self.retries,
            sweep: self.axes(),
            ..cases
        };
        RunOptions {
            cases,
            placement,
            is_strict: self.strict,
            nodes,
        }
    }

    /// The values of a variable that `--sweep` names twice add up.
    fn axes(&self) -> Axes {
        let mut axes = Axes::new();
        for (name, values) in &self.sweep {
            let all = axes.entry(name.clone()).or_default();
            *all = all.iter().chain(values).unique().cloned().collect();
        }
        axes
    }

    /// Runs `command` so that `--out` tells of any failure. `input` is the recipe or bundle, and `earlier` is
    /// a run that it reads.
    pub fn reporting_errors<T>(
        &self,
        input: &Path,
        earlier: Option<&Path>,
        command: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let (Some(out), Some(earlier)) = (&self.out, earlier) {
            out_folder::require_apart(out, earlier)?;
        }
        let report = Report::new(
            &input.file_stem().unwrap_or_default().to_string_lossy(),
            self.container.emulate,
        );
        out_folder::reporting_errors(self.out.as_deref(), report, command)
    }
}

fn words(text: &str) -> Result<List<String>, String> {
    split_words(text).map(List)
}

/// `NAME=A,B`, or `NAME="A,B",C`.
fn sweep(text: &str) -> Result<(String, Vec<String>), String> {
    let (name, list) = pair(text)?;
    let mut values = Vec::new();
    let mut value = String::new();
    let mut is_quoted = false;
    for letter in list.chars() {
        match letter {
            '"' => is_quoted = !is_quoted,
            ',' if !is_quoted => values.push(std::mem::take(&mut value)),
            _ => value.push(letter),
        }
    }
    values.push(value);
    if is_quoted || list.is_empty() {
        return Err("expected NAME=A,B, with every quote closed".to_owned());
    }
    Ok((
        env_name(&name)?,
        values
            .iter()
            .map(|value| value.trim().to_owned())
            .unique()
            .collect(),
    ))
}

pub fn gpu_indices(text: &str) -> Result<List<usize>, String> {
    let mut indices = Vec::new();
    for item in text
        .split(',')
        .map(str::trim)
        .filter(|item| !matches!(*item, "" | "none"))
    {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.parse::<u8>(), last.parse::<u8>()) {
            (Ok(first), Ok(last)) if first <= last => {
                indices.extend(usize::from(first)..=usize::from(last))
            }
            _ => return Err(format!("`{item}` is not a GPU's index or a range of them")),
        }
    }
    Ok(List(indices.into_iter().unique().collect()))
}
