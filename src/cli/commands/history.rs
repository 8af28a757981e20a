//! `rocstack history`

use std::path::PathBuf;

use crate::analysis::history::{History, MIN_RUNS, read_runs};
use crate::cli::args::{Global, examples};
use crate::cli::print;
use crate::cli::print::exit::Code;
use crate::error::{Error, Kind, Result};
use crate::report;
use crate::run::earlier::{distinct_runs, is_folder_of_runs, read_run};
use crate::run::files::{require_replaceable, write_text};

#[derive(clap::Args)]
#[command(after_help = examples(&[("Read every run in a folder", "rocstack history nights")]))]
pub struct Args {
    /// Output folders or bundles, or a folder of output folders
    #[arg(required = true, value_name = "DIR")]
    runs: Vec<PathBuf>,
    /// Where to write the page of trends [default: history.html in the folder of runs, or else in the latest run]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        let all = read_runs(&distinct_runs(&self.runs), read_run)?;
        let history = History::of(&all);
        print::result(global, &history.output, report::history::in_words(&history))?;

        let folder = match &self.runs[..] {
            [only] if is_folder_of_runs(only) => Some(only),
            _ => all
                .runs
                .iter()
                .map(|run| &run.path)
                .rfind(|path| path.is_dir()),
        };
        let default_page = folder.map(|folder| folder.join("history.html"));
        write_page(
            &report::history::page(&history)?,
            self.html,
            default_page,
            "the trends",
            global,
        )?;
        if !history.has_trends() {
            return Err(Error::new(
                Kind::Inconclusive,
                format!("no bench has figures in {MIN_RUNS} runs or more"),
            )
            .help("a case that failed or was emulated has none, and a metric needs `better`"));
        }
        Ok(Code::success_if(history.output.slower.is_empty()))
    }
}

/// Writes a page where it was `asked` for, or else to its `default` path, where a failure is only a warning.
pub fn write_page(
    text: &str,
    asked: Option<PathBuf>,
    default: Option<PathBuf>,
    what: &str,
    global: &Global,
) -> Result<()> {
    let events = global.events();
    let note = |page: PathBuf| events.note(format_args!("{what} are in {}", page.display()));
    if let Some(page) = asked {
        write_text(&page, text)?;
        note(page);
    } else if let Some(page) = default {
        match require_replaceable(&page).and_then(|()| write_text(&page, text)) {
            Ok(()) => note(page),
            Err(error) => events.warn(error),
        }
    }
    Ok(())
}
