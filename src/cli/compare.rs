//! `rocstack compare`

use std::path::{Path, PathBuf};

use super::{Exit, Global, out_folder, output};
use crate::error::{Kind, Result};
use crate::replay;
use crate::report::compare::{Comparison, Conclusion, compare};
use crate::report::{Report, html};
use crate::store::write_atomically;

/// Compare two runs: their stacks, their hosts and their speed at each size
#[derive(clap::Args)]
pub struct Args {
    /// The baseline: an output folder or a replay bundle
    a: PathBuf,
    /// The run to judge against it
    b: PathBuf,
    /// Where to write the page with both curves [default: compare.html in B, if that is a folder]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let comparison = compare(&read(&self.a)?, &read(&self.b)?);
        if global.json { output::json(&comparison) } else { output::line(&comparison) }?;
        if let Some(page) =
            self.html.clone().or_else(|| self.b.is_dir().then(|| self.b.join(out_folder::COMPARISON)))
        {
            match write_page(&comparison, [&self.a, &self.b], &page) {
                Ok(()) => global.events().note(format_args!("both curves are in {}", page.display())),
                Err(error) if self.html.is_none() => global.events().warn(error),
                Err(error) => return Err(error),
            }
        }
        Ok(exit(&comparison))
    }
}

/// The report in an output folder, a report file or a bundle.
pub fn read(run: &Path) -> Result<Report> {
    if run.is_dir() || run.extension().is_some_and(|extension| extension == "json") {
        Report::read(run)
    } else {
        replay::read_report(run)
    }
}

pub fn write_page(comparison: &Comparison, [a, b]: [&Path; 2], page: &Path) -> Result<()> {
    let text = html::comparison(comparison, [&a.to_string_lossy(), &b.to_string_lossy()])?;
    write_atomically(page, |out| Ok(out.write_all(text.as_bytes())?))
}

fn exit(comparison: &Comparison) -> Exit {
    match comparison.conclusion {
        Conclusion::Regression => Exit::FAILURE,
        Conclusion::Inconclusive => Kind::Inconclusive.into(),
        Conclusion::Unchanged | Conclusion::Improvement => Exit::SUCCESS,
    }
}
