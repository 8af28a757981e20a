//! The command line: a file for each command, with flags in and an exit code out.

mod bench_flags;
mod benches;
mod bisect;
mod build;
mod compare;
mod doctor;
mod exec;
mod exit;
mod flags;
mod gc;
mod init;
mod inspect;
mod judge;
mod lock;
mod out_folder;
mod output;
mod place;
mod place_flags;
mod plan;
mod push;
mod replay;
mod run;
mod target;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    Init(init::Args),
    Build(build::Args),
    Run(run::Args),
    Exec(exec::Exec),
    Shell(exec::Shell),
    Plan(plan::Args),
    Lock(lock::Args),
    Verify(verify::Args),
    Judge(judge::Args),
    Compare(compare::Args),
    Replay(replay::Args),
    Bisect(bisect::Args),
    Push(push::Push),
    Export(push::Export),
    Inspect(inspect::Args),
    Doctor(doctor::Args),
    Gc(gc::Args),
    /// Print the JSON Schema of a recipe
    Schema {
        /// That of a layer file instead
        #[arg(long)]
        layer: bool,
    },
    /// Print completions for a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs rocstack with this process's arguments.
pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let outcome = crate::rt::catch_signals().and_then(|()| dispatch(command, &global));
    let mut exit = outcome.unwrap_or_else(|error| exit::report(&error, global.json));
    if let Err(error) = crate::rt::stdio::flush()
        && exit == Exit::SUCCESS
    {
        exit = exit::report(&error, false);
    }
    exit.into()
}

fn dispatch(command: Command, global: &Global) -> Result<Exit> {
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
        Command::Replay(args) => args.run(global),
        Command::Bisect(args) => args.run(global),
        Command::Push(args) => args.run(global),
        Command::Export(args) => args.run(global),
        Command::Inspect(args) => args.run(global),
        Command::Doctor(args) => args.run(global),
        Command::Gc(args) => args.run(global),
        Command::Schema { layer } => output::json(&crate::recipe::schema(layer)).map(|()| Exit::SUCCESS),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rocstack", &mut script);
            output::line(String::from_utf8_lossy(&script)).map(|()| Exit::SUCCESS)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
