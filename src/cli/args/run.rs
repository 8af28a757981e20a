//! The flags of the commands that run something, and the request that they stand for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use itertools::Itertools;

use super::hosts::HostFlags;
use super::{Global, pair};
use crate::backend::{self, Backend};
use crate::bench::rccl_ci;
use crate::error::Result;
use crate::model::bench::{Mount, Settings, parse_gpus_per_rank, parse_ranks, parse_retries};
use crate::model::env_name;
use crate::model::point::Axes;
use crate::model::report::Report;
use crate::model::request::{Observe, OtherSuites, RunRequest, Selection};
use crate::rt::file::read_text;
use crate::run::out_folder;
use crate::session::Session;
use crate::text::{parse_duration, shell_words, split_words};

/// A list that one flag gives whole.
#[derive(Clone)]
pub struct List<T>(pub Vec<T>);

#[derive(Args, Default)]
#[command(next_help_heading = "Container")]
pub struct ContainerFlags {
    /// Give each rank an emulated GPU, and no real one. Values are checked, and times mean nothing
    #[arg(long, conflicts_with = "gpus")]
    pub emulate: bool,
    /// Set a variable for the ranks. A bare NAME is passed through
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = rccl_ci::variable)]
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
    pub only_rank: Option<u32>,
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
    #[command(flatten)]
    pub container: ContainerFlags,
}

// Kept out of `BenchFlags`, because `triage` never retries: each failure is evidence.
#[derive(Args, Default)]
#[command(next_help_heading = "Benches")]
pub struct RetryFlag {
    /// Try a bench that does not pass up to this many more times. Wrong values are never retried
    #[arg(long, value_name = "N", value_parser = parse_retries)]
    retries: Option<u32>,
}

impl RetryFlag {
    pub fn add_to(&self, mut request: RunRequest) -> RunRequest {
        request.overrides.retries = self.retries;
        request
    }
}

impl ContainerFlags {
    pub fn request(&self) -> RunRequest {
        let ranks = &self.ranks;
        RunRequest {
            overrides: Settings {
                ranks: ranks.ranks,
                ranks_per_host: ranks.ranks_per_host,
                gpus_per_rank: ranks.gpus_per_rank,
                mpi_args: ranks.mpi_args.clone().map(|list| list.0),
                timeout: self.timeout,
                env: self.env.iter().cloned().collect(),
                mounts: (!self.mount.is_empty()).then(|| self.mount.clone()),
                devices: (!self.device.is_empty()).then(|| self.device.clone()),
                workdir: self.workdir.clone(),
                ..Settings::default()
            },
            observe: Observe {
                debug: self.debug,
                only_rank: ranks.only_rank,
                ..Observe::default()
            },
            emulate: self.emulate,
            nodes: self.hosts.nodes,
            ..RunRequest::default()
        }
    }

    pub fn backend(&self, session: &Session, global: &Global) -> Result<Box<dyn Backend>> {
        backend::open(session, &self.hosts.options(global)?)
    }

    /// Whether these flags ask for a command to be run as ranks.
    pub fn has_ranks(&self) -> bool {
        self.hosts.imply_ranks()
            || self.request().overrides.counts_ranks()
            || self.ranks.only_rank.is_some()
    }
}

impl BenchFlags {
    pub fn request(&self) -> Result<RunRequest> {
        let mut request = self.container.request();
        for (name, patterns) in [
            ("ROCSTACK_TRACE_PERMIT", &self.trace_permit),
            ("ROCSTACK_TRACE_REJECT", &self.trace_reject),
        ] {
            if patterns.is_some() {
                request
                    .overrides
                    .env
                    .insert(name.to_owned(), patterns.clone());
            }
        }
        if let Some(path) = self.matrix.clone() {
            let json = read_text(&path, 1 << 20)?;
            request.suites = Some(OtherSuites::Matrix { path, json });
        }
        Ok(RunRequest {
            select: Selection {
                suites: self.suite.clone(),
                bins: self.bin.clone(),
                repeat: self.repeat,
            },
            args: self.args.clone().map(|list| list.0),
            overrides: Settings {
                kill_after: self.kill_after,
                stall: self.stall,

                sweep: self.axes(),
                ..request.overrides
            },
            observe: Observe {
                trace: self.trace,
                cores: self.cores,
                ..request.observe
            },
            strict: self.strict,
            ..request
        })
    }

    pub fn backend(
        &self,
        session: &Session,
        global: &Global,
        is_dry_run: bool,
    ) -> Result<Box<dyn Backend>> {
        let mut options = self.container.hosts.options(global)?;
        options.is_dry_run = is_dry_run;
        backend::open(session, &options)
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

    /// Runs `command`, and reports any failure in the folder of `--out`. `input` is the recipe or bundle, and
    /// `earlier` is a run that the command reads.
    pub fn reporting_errors<T>(
        &self,
        input: &Path,
        earlier: Option<&Path>,
        command: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let (Some(out), Some(earlier)) = (&self.out, earlier) {
            out_folder::require_apart(out, earlier)?;
        }
        let report = Report::new(&input.file_stem().unwrap_or_default().to_string_lossy());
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

/// The flags that make a case run as it did, for a command that is suggested to the user. That command chooses
/// its own case, and how often to try it.
pub fn to_args(request: &RunRequest) -> Vec<String> {
    let RunRequest {
        overrides: flags,
        observe,
        ..
    } = request;
    let mut args = Vec::new();
    let mut push = |flag: &str, values: Vec<String>| {
        args.extend(values.iter().map(|value| format!("--{flag}={value}")));
    };
    let number = |number: Option<u32>| Vec::from_iter(number.map(|number| number.to_string()));
    let time = |time: Option<Duration>| {
        Vec::from_iter(time.map(|time| format!("{}s", time.as_secs_f64())))
    };
    if let Some(OtherSuites::Matrix { path, .. }) = &request.suites {
        push("matrix", vec![path.display().to_string()]);
    }
    push("args", request.args.iter().map(shell_words).collect());
    push("ranks", number(flags.ranks));
    push("ranks-per-host", number(flags.ranks_per_host));
    push("gpus-per-rank", number(flags.gpus_per_rank));
    push("only-rank", number(observe.only_rank));
    push("mpi-args", flags.mpi_args.iter().map(shell_words).collect());
    push("timeout", time(flags.timeout));
    push("kill-after", time(flags.kill_after));
    push("stall", time(flags.stall));
    let variable =
        |(name, value): (&String, &Option<String>)| [name].into_iter().chain(value).join("=");
    push("env", flags.env.iter().map(variable).collect());
    push(
        "mount",
        flags
            .mounts
            .iter()
            .flatten()
            .map(Mount::to_string)
            .collect(),
    );
    push("device", flags.devices.clone().unwrap_or_default());
    push("workdir", flags.workdir.iter().cloned().collect());
    let switches = [
        ("--emulate", request.emulate),
        ("--strict", request.strict),
        ("--debug", observe.debug),
        ("--trace", observe.trace),
        ("--cores", observe.cores),
    ];
    for (flag, is_on) in switches {
        args.extend(is_on.then(|| flag.to_owned()));
    }
    args
}
