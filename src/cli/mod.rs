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
    History(history::Args),
    Replay(replay::Args),
    Bisect(bisect::Args),
    Triage(triage::Args),
    Push(push::Push),
    Export(push::Export),
    Inspect(inspect::Args),
    Doctor(doctor::Args),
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
