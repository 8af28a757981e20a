//! `rocstack judge`

use std::io::Read;
use std::path::PathBuf;

use serde::Serialize;

use super::{Exit, Global, output};
use crate::bench::log::Log;
use crate::bench::{Judgement, Verdict, judge};
use crate::error::{Context, Result};
use crate::recipe::bench::ranks;
use crate::report::table;
use crate::rt::stream;

/// Give the verdict, table and diagnosis of a saved rccl-tests, nccl-tests, OSU or GoogleTest log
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
            // Read on another thread, so that a silent pipe does not hold up an interrupt.
            Box::new(stream::Reader::new(stream::body_of(std::io::stdin())))
        } else {
            Box::new(fs_err::File::open(&self.log).bad_input()?)
        };
        let (whole, runs) = judge::saved(&Log::read(input)?, self.ranks);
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
