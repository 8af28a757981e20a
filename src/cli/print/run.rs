//! Prints a run: its benches' output as it comes, and its result.

use serde::Serialize;
use std::path::Path;
use std::slice;

use super::exit::Code;
use crate::bench::runner::CaseEvent;
use crate::cli::args::Global;
use crate::cli::args::run::ContainerFlags;
use crate::cli::print;
use crate::error::Result;
use crate::event::Events;
use crate::format::bundle::BUNDLE_FILE;
use crate::format::comparison::Comparison;
use crate::launch::placement;
use crate::model::report::Report;
use crate::report::terminal;
use crate::rt::running::Channel;
use crate::rt::stdio;
use crate::run::benches::Outcome;
use crate::run::files::{COMPARISON_FILE, write_comparison, write_job_summary};
use crate::text::{printable, shell_words};

/// How many lines of a bench are shown without `--verbose`. Its log has them all.
const SHOWN_LINES: usize = 500;

/// Shows a line beside the benches' output. The logs have that too, so it may be dropped if nobody reads.
pub fn show(line: &str, global: &Global) {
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
pub fn case_printer(global: &Global, flags: &ContainerFlags) -> impl FnMut(CaseEvent<'_>) {
    let show = move |line: &str| show(line, global);
    let mut shown = 0;
    move |event| match event {
        CaseEvent::Started(case, ranks) => {
            shown = 0;
            let emulated = if case.launch.emulated.is_some() {
                " (emulated)"
            } else {
                ""
            };
            let title = format!("==> {}{emulated}", printable(&case.title()));
            show(&format!("\n{}", console::style(title).bold()));
            if flags.ranks.show_placement {
                show(&terminal::placement(&ranks));
            }
        }
        CaseEvent::Output(line) => {
            let Some(line) = placement::shown(flags.ranks.only_rank, line) else {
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
pub fn print_outcome(
    outcome: &mut Outcome,
    json: &impl Serialize,
    events: &Events,
    global: &Global,
) -> Result<()> {
    let mut printed = Ok(());
    if !outcome.report.runs.is_empty() {
        let summary = terminal::summary(slice::from_ref(&outcome.report), &outcome.folder);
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
        outcome.fail(error)?;
    }
    add_job_summary(slice::from_ref(&outcome.report), events);
    Ok(())
}

pub fn add_job_summary(reports: &[Report], events: &Events) {
    if let Err(error) = write_job_summary(reports) {
        events.warn(format_args!("cannot write the job summary: {error}"));
    }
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

/// Shows how a run compares with its baseline, and writes the page of that into its `folder`.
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

pub fn exit_code(outcome: Outcome) -> Result<Code> {
    match outcome.error {
        Some(error) => Err(error),
        None => Ok(Code::success_if(outcome.report.passed())),
    }
}
