//! `rocstack judge`

use std::io::Read;
use std::path::PathBuf;

use crate::cli::args::examples;
use crate::cli::{Code, Global, print};
use crate::error::{Context, Result};
use crate::format::output::JudgeOutput;
use crate::judge::verdict;
use crate::model::bench::parse_ranks;
use crate::model::judgement::{Judgement, Verdict};
use crate::report::terminal;
use crate::rt::stream;

#[derive(clap::Args)]
#[command(after_help = examples(&[("Judge a log from CI, which should show 8 ranks", "rocstack judge job.log --ranks 8")]))]
pub struct Args {
    /// The log or rccl-tests' JSON or CSV file, or - for standard input
    log: PathBuf,
    /// The number of ranks that each run must list
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<u32>,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        let input: Box<dyn Read> = if self.log.as_os_str() == "-" {
            // Read on another thread, so that a silent pipe does not hold up an interrupt.
            Box::new(stream::Reader::new(stream::body_of(std::io::stdin())))
        } else {
            Box::new(fs_err::File::open(&self.log).bad_input()?)
        };
        let result = verdict::of_file(input, self.ranks)?;
        print::result(global, &result, in_words(&result))?;
        Ok(Code::success_if(result.whole.verdict == Verdict::Pass))
    }
}

fn in_words(JudgeOutput { whole, runs }: &JudgeOutput) -> String {
    if runs.len() < 2 {
        return terminal::judgement(whole);
    }
    let mut text = String::new();
    for (run, number) in runs.iter().zip(1..) {
        text += &format!("run {number}\n{}\n\n", terminal::judgement(run));
    }
    let without_figures = Judgement {
        diagnosis: whole.diagnosis.clone(),
        ..Judgement::new(whole.verdict)
    };
    format!(
        "{text}all {} runs: {}",
        runs.len(),
        terminal::judgement(&without_figures)
    )
}
