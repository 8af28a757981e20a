//! Prints a run: its benches' output as it comes, and its result.

use serde::Serialize;
use std::path::Path;

use super::exit::{self, Code};
use super::variants;
use crate::bench::event::RunEvent;
use crate::cli::args::Global;
use crate::cli::args::run::ContainerFlags;
use crate::cli::print;
use crate::error::Result;
use crate::event::Events;
use crate::format::bundle::BUNDLE_FILE;
use crate::format::comparison::Comparison;
use crate::launch::placement;
use crate::report::terminal;
use crate::rt::running::Channel;
use crate::rt::{self, stdio};
use crate::run::benches::Outcome;
use crate::run::files::{COMPARISON_FILE, write_comparison, write_job_summary};
use crate::run::variants::RunResults;
use crate::text::{printable, shell_words};

/// How many lines of a bench are shown without `--verbose`. Its log has them all.
const SHOWN_LINES: usize = 500;

/// Shows a line among the benches' output. The logs keep that output, so the line may be dropped if nobody reads it.
fn show(line: &str, global: &Global) {
    let channel = if global.json {
        Channel::Stderr
    } else {
        Channel::Stdout
    };
    if !global.quiet {
        let _ = stdio::offer(channel, format!("{line}\n").as_bytes());
    }
}

/// A listener that shows each case's title and output.
pub fn printer(global: &Global, flags: &ContainerFlags) -> impl FnMut(RunEvent<'_>) {
    let show = move |line: &str| show(line, global);
    let show_title =
        move |title: String| show(&format!("\n{}", console::style(printable(&title)).bold()));
    let mut shown = 0;
    move |event| match event {
        RunEvent::VariantStarted(params) => show_title(format!("### {params}")),
        RunEvent::CaseStarted(case) => {
            shown = 0;
            let emulated = if case.asked.is_emulated {
                " (emulated)"
            } else {
                ""
            };
            show_title(format!("==> {}{emulated}", case.title()));
        }
        RunEvent::RanksPlaced(ranks) => {
            if flags.ranks.show_placement {
                show(&terminal::placement(ranks));
            }
        }
        RunEvent::Output(line) => {
            let Some(line) = placement::filter_by_rank(flags.ranks.only_rank, line) else {
                return;
            };
            shown += 1;
            if shown <= SHOWN_LINES || global.verbose {
                show(&line);
            } else if shown == SHOWN_LINES + 1 {
                show("(the rest is in the log)");
            }
        }
    }
}

/// Prints the summary. With `--json` that goes to standard error, and `json` to standard output.
pub fn print_results(
    results: &mut RunResults,
    json: &impl Serialize,
    global: &Global,
) -> Result<()> {
    let events = global.events();
    let mut printed = Ok(());
    if !results.is_flat || results.reports.iter().any(|report| !report.runs.is_empty()) {
        let summary = terminal::summary(&results.reports, &results.folder);
        if global.json {
            events.note(summary);
        } else {
            printed = print::line(summary);
        }
    }
    if global.json {
        printed = print::json(json);
    }
    // The reports must not say that the run passed while the exit code says otherwise.
    if let Err(error) = printed {
        results.fail(&error)?;
    }
    if let Err(error) = write_job_summary(&results.reports) {
        events.warn(format_args!("cannot write the job summary: {error}"));
    }
    Ok(())
}

/// A run with no matrix returns its error. For a matrix, shows each variant's error and returns the overall code.
pub fn exit_code(results: &RunResults) -> Result<Code> {
    if !results.is_flat {
        rt::check_interrupt()?;
    }
    let mut codes = Vec::new();
    for Outcome { report, error, .. } in &results.outcomes {
        codes.push(match error {
            Some(error) if results.is_flat => return Err(error.clone()),
            Some(error) => exit::report_variant(&report.params, error),
            None => Code::success_if(report.passed()),
        });
    }
    Ok(variants::overall(&codes))
}

/// Says how to replay a run that went wrong, if it has a bundle.
pub fn suggest_replay(outcome: &Outcome, events: &Events) {
    let bundle = outcome.folder.join(BUNDLE_FILE);
    if bundle.exists() && (outcome.report.has_bad_case() || outcome.report.image.is_none()) {
        let what = if outcome.report.params.is_empty() {
            "it".to_owned()
        } else {
            outcome.report.params.to_string()
        };
        events.note(format_args!(
            "replay {} with: {}",
            printable(&what),
            shell_words(["rocstack", "replay", &bundle.to_string_lossy()])
        ));
    }
}

/// Shows how a run compares with its baseline, and writes the comparison's page into `folder`.
pub fn print_comparison(comparison: &Comparison, baseline: &Path, folder: &Path, events: &Events) {
    if let Err(error) = write_comparison(
        comparison,
        [baseline, folder],
        &folder.join(COMPARISON_FILE),
    ) {
        events.warn(error);
    }
    events.note(format_args!(
        "\nagainst the baseline:\n{}",
        terminal::comparison(comparison)
    ));
}
