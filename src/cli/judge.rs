//! `rocstack judge`

use std::io::Read;
use std::path::PathBuf;

use serde::Serialize;

use super::{Exit, Global, output};
use crate::bench::log::Reader;
use crate::bench::{Judgement, Verdict, judge};
use crate::error::{Context, Result};
use crate::recipe::bench::ranks;
use crate::report::table;
use crate::text::Lines;

/// Give the verdict, table and diagnosis of a saved rccl-tests, nccl-tests or OSU log
#[derive(clap::Args)]
pub struct Args {
    /// The log, or - for standard input
    log: PathBuf,
    /// The number of ranks that each run must list
    #[arg(short = 'n', long, value_name = "N", value_parser = ranks)]
    ranks: Option<u32>,
}

#[derive(Serialize)]
struct Json {
    #[serde(flatten)]
    whole: Judgement,
    runs: Vec<Judgement>,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let input: Box<dyn Read> = if self.log.as_os_str() == "-" {
            Box::new(std::io::stdin())
        } else {
            Box::new(fs_err::File::open(&self.log).bad_input()?)
        };
        let mut input = crate::text::decoded(input);
        let (mut reader, mut lines, mut buffer) = (Reader::default(), Lines::default(), vec![0; 256 * 1024]);
        while let n @ 1.. = input.read(&mut buffer).bad_input()? {
            crate::rt::check_interrupt()?;
            lines.feed(&buffer[..n], |line| reader.line(line));
        }
        lines.finish(|line| reader.line(line));
        let (whole, runs) = judge::saved(&reader.finish(), self.ranks);
        let exit = Exit::success_if(whole.verdict == Verdict::Pass);
        if global.json {
            output::json(&Json { whole, runs })?;
        } else if runs.len() > 1 {
            runs.iter().zip(1..).try_for_each(|(run, n)| {
                output::line(format_args!("run {n}\n{}\n", table::judgement(run)))
            })?;
            let whole = Judgement { diagnosis: whole.diagnosis, ..Judgement::new(whole.verdict) };
            output::line(format_args!("all {} runs: {}", runs.len(), table::judgement(&whole)))?;
        } else {
            output::line(table::judgement(&whole))?;
        }
        Ok(exit)
    }
}
