//! The command line: a file for each command, with flags in and an exit code out.

pub mod args;
pub mod commands;
mod log;
pub mod print;
#[cfg(test)]
mod reference;
mod secrets;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use self::args::Global;
use self::commands::{
    bisect, build, compare, doctor, exec, gc, history, init, inspect, judge, lock, plan, push,
    replay, run, triage, verify,
};
use self::print::exit::{self, Code};
use clap::{CommandFactory, Parser, Subcommand};

use crate::error::Result;

/// Builds ROCm, Open MPI and RCCL stacks into reproducible OCI images, and runs benches in them.
#[derive(Parser)]
#[command(name = "rocstack", version, max_term_width = 110)]
#[command(after_help = args::examples(&[
    ("Write the shipped recipes here", "rocstack init"),
    ("Build the smallest, and run its benches with no GPU", "rocstack run recipes/quickstart.yaml --emulate"),
    ("See a command's flags and examples", "rocstack run --help"),
]))]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

// Only the chosen command's flags are built. A doc comment on a struct of flags would replace the command's own.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Write the recipes and layer files that come with rocstack into a folder
    Init(init::Args),
    /// Build a recipe's image, and make it ready to run
    Build(build::Args),
    /// Build an image, or take a published one, and run its benches
    Run(run::Args),
    /// Run one command in the image, set up as a bench is; under mpirun with --ranks, --hosts, --slurm or --nodes
    Exec(exec::Exec),
    /// Open a shell in the image, set up as a bench is
    Shell(exec::Shell),
    /// Show what would be built or pulled, and why. Nothing is written
    Plan(plan::Args),
    /// Pin the base, the packages, the downloads and the commits of a recipe
    Lock(lock::Args),
    /// Build each layer again, and name every file that comes out differently
    Verify(verify::Args),
    /// Give the verdict, table and diagnosis of a saved rccl-tests, nccl-tests, OSU, IMB or GoogleTest log
    Judge(judge::Args),
    /// Compare two runs: their stacks, their hosts and their speed at each size
    Compare(compare::Args),
    /// Find when each bench became slower or faster over many runs, and what changed then
    History(history::Args),
    /// Run a recorded run again, from its replay.tar.gz alone. By default, only what failed
    Replay(replay::Args),
    /// Find the first bad commit of a git source, or the first bad value of a param
    ///
    /// A candidate is bad if a bench does not pass. With --repeat 3 or more, it is also bad if it is slower
    /// than the good end beyond the noise. One that does not build, or whose speed is in doubt, is skipped.
    Bisect(bisect::Args),
    /// Tell whether software or hardware makes a suite slow or fail, and name the bad host, link or GPU
    Triage(triage::Args),
    /// Build an image and push it to a registry, with its SBOM and provenance
    Push(push::Push),
    /// Build an image and write it to an OCI archive, a SIF or a squashfs, or its prefix layers to a folder
    Export(push::Export),
    /// Show what an image holds: layers, sizes, versions and gfx targets
    Inspect(inspect::Args),
    /// Check this host or a fleet: engines, GPUs, RDMA, limits and the kernel's settings
    Doctor(doctor::Args),
    /// Trim the store, and its images and volumes on the engine, least recently used first
    Gc(gc::Args),
    /// Print the JSON Schema of a recipe
    Schema {
        /// Print a layer file's schema instead
        #[arg(long)]
        layer: bool,
    },
    /// Print completions for a shell
    Completions {
        /// The shell to print them for
        shell: clap_complete::Shell,
    },
}

/// Runs rocstack with this process's arguments.
pub fn main() -> ExitCode {
    if let Some(code) = crate::runtime::helper_main() {
        return code;
    }
    secrets::learn();
    let Cli { command, global } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return exit::report_usage(&error).into(),
    };
    let result = crate::rt::catch_signals()
        .and_then(|()| log::start())
        .and_then(|()| dispatch(command, &global));
    global.print_timings();
    let mut code = result.unwrap_or_else(|error| exit::report(&error, global.json));
    if let Err(error) = crate::rt::stdio::flush()
        && code == Code::SUCCESS
    {
        code = exit::report(&error, false);
    }
    code.into()
}

fn dispatch(command: Command, global: &Global) -> Result<Code> {
    match command {
        Command::Init(args) => args.run(global),
        Command::Build(args) => args.run(global),
        Command::Run(args) => args.run(global),
        Command::Exec(args) => args.run(global),
        Command::Shell(args) => args.run(global),
        Command::Plan(args) => args.run(global),
        Command::Lock(args) => args.run(global),
        Command::Verify(args) => args.run(global),
        Command::Judge(args) => args.run(global),
        Command::Compare(args) => args.run(global),
        Command::History(args) => args.run(global),
        Command::Replay(args) => args.run(global),
        Command::Bisect(args) => args.run(global),
        Command::Triage(args) => args.run(global),
        Command::Push(args) => args.run(global),
        Command::Export(args) => args.run(global),
        Command::Inspect(args) => args.run(global),
        Command::Doctor(args) => args.run(global),
        Command::Gc(args) => args.run(global),
        Command::Schema { layer } => {
            print::json(&crate::recipe::schema(layer)).map(|()| Code::SUCCESS)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rocstack", &mut script);
            print::line(String::from_utf8_lossy(&script)).map(|()| Code::SUCCESS)
        }
    }
}
