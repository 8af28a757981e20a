//! The user's own flags, for a command that is suggested to them.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Args, Command, CommandFactory};

use super::Cli;
use super::run_flags::BenchFlags;
use crate::text::without_secrets;

/// These choose cases or shape one invocation, which the suggested command does for itself.
const LEFT_OUT: [&str; 7] = [
    "out", "suite", "bin", "repeat", "retries", "sweep", "dry_run",
];

/// The [`BenchFlags`] of this command line that say how and where a case runs.
pub fn of_benches() -> Vec<String> {
    among(std::env::args_os().collect())
}

fn among(arguments: Vec<OsString>) -> Vec<String> {
    let Ok(matches) = Cli::command().try_get_matches_from(arguments) else {
        return Vec::new();
    };
    let Some((_, given)) = matches.subcommand() else {
        return Vec::new();
    };
    let mut words = Vec::new();
    for flag in BenchFlags::augment_args(Command::default()).get_arguments() {
        let id = flag.get_id().as_str();
        if LEFT_OUT.contains(&id) || given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let name = flag.get_long().unwrap_or(id);
        let values: Vec<_> = given.get_raw(id).into_iter().flatten().collect();
        if values.is_empty() || !flag.get_action().takes_values() {
            words.push(format!("--{name}"));
            continue;
        }
        for value in values {
            words.push(format!(
                "--{name}={}",
                without_secrets(&value.to_string_lossy())
            ));
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_come_back_in_their_long_form() {
        let line = "rocstack run r.yaml --suite s -e A=1 -e B --kube --trace -n 4 --out o";
        assert_eq!(
            among(line.split(' ').map(OsString::from).collect()),
            ["--trace", "--env=A=1", "--env=B", "--ranks=4", "--kube"]
        );
    }
}
