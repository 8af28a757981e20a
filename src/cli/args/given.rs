//! The user's own flags, for a command that is suggested to them.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Args, Command, CommandFactory};

use super::RecipeFlags;
use super::hosts::HostFlags;
use crate::cli::Cli;
use crate::model::request::RunRequest;
use crate::text::secrets;

/// The flags that make a case run as it did: those of its request, and those that name hosts or change the recipe.
/// The latter are specific to this machine and never stored, so they are read from the command line.
pub fn for_case(request: &RunRequest) -> Vec<String> {
    let mut words = super::run::to_args(request);
    words.extend(of_this_machine(std::env::args_os().collect()));
    words
}

fn of_this_machine(arguments: Vec<OsString>) -> Vec<String> {
    let Ok(matches) = Cli::command().try_get_matches_from(arguments) else {
        return Vec::new();
    };
    let Some((_, given)) = matches.subcommand() else {
        return Vec::new();
    };
    let flags = RecipeFlags::augment_args(HostFlags::augment_args(Command::default()));
    let mut words = Vec::new();
    for flag in flags.get_arguments() {
        let id = flag.get_id().as_str();
        if given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let name = flag.get_long().unwrap_or(id);
        let values: Vec<_> = given.get_raw(id).into_iter().flatten().collect();
        if values.is_empty() || !flag.get_action().takes_values() {
            words.push(format!("--{name}"));
            continue;
        }
        for value in values {
            let value = value.to_string_lossy();
            words.push(match value.split_once('=') {
                Some((param, value)) if secrets::known().has(value) => {
                    format!("--{name}={param}=...")
                }
                _ => format!("--{name}={value}"),
            });
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_come_back_in_their_long_form() {
        let line = "rocstack run r.yaml --suite s --kube --gpus 0-3 --set a=1 --source s=tree -j 2 --out o";
        assert_eq!(
            of_this_machine(line.split(' ').map(OsString::from).collect()),
            [
                "--kube",
                "--gpus=0-3",
                "--set=a=1",
                "--source=s=tree",
                "--jobs=2"
            ]
        );
    }
}
