//! Holds the benchmarks that a run of IMB was asked for against those that it ran. IMB exits with 0 either way.

use crate::judge::assessment::Assessment;
use crate::judge::output::quotable;

/// More than any run has, so that a huge log takes bounded memory.
const MAX_NAMES: usize = 500;

#[derive(Default)]
pub struct Benchmarks {
    part: Part,
    /// The words of IMB's command line.
    arguments: Vec<String>,
    /// The benchmarks that IMB has announced.
    listed: Vec<String>,
    /// The names that IMB does not know.
    unknown: Vec<String>,
    /// The benchmarks that do not fit the number of ranks.
    skipped: Vec<String>,
}

/// The part of the header that is being read.
#[derive(Default, PartialEq)]
enum Part {
    #[default]
    Other,
    CommandLine,
    List,
}

impl Benchmarks {
    pub fn line(&mut self, words: &[&str]) {
        let add = |names: &mut Vec<String>, name: &str| {
            if names.len() < MAX_NAMES {
                names.push(quotable(name));
            }
        };
        match words {
            ["#", "Calling", "sequence", ..] => self.part = Part::CommandLine,
            ["#", "List", "of", "Benchmarks", ..] => self.part = Part::List,
            ["#", "Benchmarking" | "Minimum" | "Message", ..] => self.part = Part::Other,
            ["Invalid", "benchmark", "name", name, ..] => add(&mut self.unknown, name),
            ["#", "Attention,", "invalid", "benchmark", ..] => add(&mut self.unknown, "?"),
            ["#", "!!", "Benchmark", name, ..] => add(&mut self.skipped, name),
            ["#", name] | ["#", "(Multi-)", name] if self.part == Part::List => {
                add(&mut self.listed, name.trim_start_matches("(Multi-)"))
            }
            ["#", arguments @ ..] if self.part == Part::CommandLine => {
                for argument in arguments {
                    add(&mut self.arguments, argument);
                }
            }
            _ => {}
        }
    }

    /// `tables` are the names of those that ran.
    pub fn assess(&self, tables: &[&str], run: &mut Assessment) {
        for name in self.unknown.iter().chain(self.ignored_names()) {
            run.invalidate(format_args!(
                "IMB has no benchmark `{name}`, and ran without it"
            ));
        }
        for name in &self.listed {
            let is_this = |other: &str| other.trim_start_matches("Multi-") == name;
            if tables.iter().any(|table| is_this(table)) {
                continue;
            }
            if !self.skipped.iter().any(|skipped| is_this(skipped)) {
                run.invalidate(format_args!("{name} is listed, but has no table"));
            } else if self.is_asked_for(name) {
                run.invalidate(format_args!(
                    "{name} was asked for, but cannot run with this number of ranks"
                ));
            } else {
                run.remark(format_args!(
                    "{name} does not fit this number of ranks, so IMB left it out"
                ));
            }
        }
    }

    /// Whether the command line names the benchmark, or a file of names. Otherwise it is only among the defaults.
    fn is_asked_for(&self, name: &str) -> bool {
        let mut words = self.arguments.iter().flat_map(|word| word.split(','));
        words.any(|word| word.eq_ignore_ascii_case(name) || word == "-input")
    }

    /// IMB-P2P passes over an unknown name without a word. Each of its flags takes one value.
    fn ignored_names(&self) -> Vec<&String> {
        let mut ignored = Vec::new();
        let program = self.arguments.first();
        if !program.is_some_and(|program| program.ends_with("IMB-P2P")) {
            return ignored;
        }
        for (before, word) in self.arguments.iter().zip(&self.arguments[1..]) {
            let is_name = !word.starts_with('-') && !before.starts_with('-');
            let is_this = |name: &String| name.eq_ignore_ascii_case(word);
            if is_name && !self.listed.iter().any(is_this) {
                ignored.push(word);
            }
        }
        ignored
    }
}
