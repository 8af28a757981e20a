//! `rocstack run` for a recipe with a matrix.

use std::path::{Path, PathBuf};

use crate::analysis::compare::as_one;
use crate::cli::args::Global;
use crate::cli::args::run::BenchFlags;
use crate::cli::print::exit::{self, Code};
use crate::cli::print::run::{
    add_job_summary, case_printer, print_comparison, show, suggest_replay,
};
use crate::cli::print::{self, variants};
use crate::error::Result;
use crate::format::report::MatrixReport;
use crate::model::report::Report;
use crate::replay::write_bundle;
use crate::report::terminal;
use crate::rt;
use crate::run::benches::Outcome;
use crate::run::files::write_matrix_report;
use crate::run::variants::{MatrixRun, Variant};
use crate::run::{ImageSource, Run, out_folder};
use crate::text::printable;

pub struct MatrixOutcome {
    folder: PathBuf,
    pub reports: Vec<Report>,
    outcomes: Vec<Outcome>,
}

pub fn run(
    run: Run<'_>,
    all: Vec<Variant>,
    flags: &BenchFlags,
    global: &Global,
) -> Result<MatrixOutcome> {
    let folder = match &flags.out {
        Some(folder) => folder.clone(),
        None => out_folder::create_for(all.first().map_or("", |first| first.target.name()))?,
    };
    let matrix = MatrixRun {
        run,
        folder: &folder,
        on_start: &|target| {
            let title = format!("\n### {}", printable(&target.variant().to_string()));
            show(&console::style(title).bold().to_string(), global);
        },
        listener: &mut case_printer(global, &flags.container),
        on_end: &|target, outcome| drop(write_bundle(run.session, outcome, target.into())),
    };
    let (reports, outcomes) = matrix.all(all)?;
    Ok(MatrixOutcome {
        folder,
        reports,
        outcomes,
    })
}

impl MatrixOutcome {
    pub fn print(mut self, baseline: Option<&Path>, global: &Global) -> Result<Code> {
        let events = &global.events();
        let summary = terminal::summary(&self.reports, &self.folder);
        let printed = if global.json {
            events.note(summary);
            print::json(&MatrixReport::new(self.reports.clone()))
        } else {
            print::line(summary)
        };
        // The reports must not say that the run passed while the exit code says otherwise.
        if let Err(error) = &printed {
            for report in self
                .reports
                .iter_mut()
                .filter(|report| report.error.is_none())
            {
                report.set_error(error);
            }
            write_matrix_report(&self.reports, &self.folder)?;
        }
        add_job_summary(&self.reports, events);
        printed?;
        rt::check_interrupt()?;

        let mut codes = Vec::new();
        let mut comparisons = Vec::new();
        for outcome in self.outcomes {
            codes.push(match &outcome.error {
                Some(error) => exit::report_variant(&outcome.report.params, error),
                None => Code::success_if(outcome.report.passed()),
            });
            suggest_replay(&outcome, events);
            comparisons.extend(
                outcome
                    .comparison
                    .map(|comparison| (outcome.report.params, comparison)),
            );
        }
        if let Some(baseline) = baseline.filter(|_| !comparisons.is_empty()) {
            print_comparison(&as_one(comparisons), baseline, &self.folder, events);
        }
        Ok(variants::overall(&codes))
    }
}
