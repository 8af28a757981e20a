//! The command line: a file for each command, with flags in and an exit code out.

mod build;
mod exit;
mod flags;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::Result;
use exit::Exit;
use flags::Global;

/// Builds ROCm, Open MPI and RCCL stacks into reproducible OCI images, and runs benches in them.
#[derive(Parser)]
#[command(name = "rocstack", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    Build(build::Args),
}

/// Runs rocstack with this process's arguments.
pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let outcome = crate::rt::catch_signals().and_then(|()| dispatch(command, &global));
    outcome.unwrap_or_else(|error| exit::report(&error, global.json)).into()
}

fn dispatch(command: Command, global: &Global) -> Result<Exit> {
    match command {
        Command::Build(args) => args.run(global),
    }
}
