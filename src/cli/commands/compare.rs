//! `rocstack compare`

use std::path::PathBuf;

use super::history::write_page;
use crate::analysis::compare::{as_one, compare_variants};
use crate::cli::args::{Global, examples};
use crate::cli::print;
use crate::cli::print::exit::Code;
use crate::error::{Kind, Result};
use crate::format::comparison::{Comparison, Conclusion};
use crate::format::output::{VariantOutput, VariantsOutput};
use crate::model::bench::Tolerance;
use crate::model::point::Point;
use crate::report::terminal;
use crate::run::earlier::read_run;
use crate::run::files::{COMPARISON_FILE, comparison_page};

#[derive(clap::Args)]
#[command(after_help = examples(&[("Compare two runs made with --repeat 5", "rocstack compare last-night tonight")]))]
pub struct Args {
    /// The baseline: an output folder or a replay bundle
    a: PathBuf,
    /// The run to judge against it
    b: PathBuf,
    /// How much slower counts as slower, in place of the tolerance that B was run with
    #[arg(long, value_name = "PERCENT")]
    tolerance: Option<Tolerance>,
    /// Where to write the page with both curves [default: compare.html in B, if that is a folder]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        let comparisons =
            compare_variants(&read_run(&self.a)?, &read_run(&self.b)?, self.tolerance);
        if global.json {
            print_json(&comparisons)?;
        }
        let comparison = as_one(comparisons);
        if !global.json {
            print::line(terminal::comparison(&comparison))?;
        }
        let default_page = self.b.is_dir().then(|| self.b.join(COMPARISON_FILE));
        let text = comparison_page(&comparison, [&self.a, &self.b])?;
        write_page(&text, self.html, default_page, "both curves", global)?;
        Ok(match comparison.conclusion {
            Conclusion::Regression => Code::FAILURE,
            Conclusion::Inconclusive => Kind::Inconclusive.into(),
            Conclusion::Unchanged | Conclusion::Improvement => Code::SUCCESS,
        })
    }
}

fn print_json(comparisons: &[(Point, Comparison)]) -> Result<()> {
    if let [(_, only)] = comparisons {
        return print::json(only);
    }
    let variants = comparisons
        .iter()
        .map(|(params, comparison)| VariantOutput {
            params: params.clone(),
            result: Some(comparison),
            error: None,
        });
    print::json(&VariantsOutput {
        variants: variants.collect(),
    })
}
