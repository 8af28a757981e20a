//! Prints a run: its benches' output as it comes, and its result.

use serde::Serialize;

use super::exit::Code;
use super::flags::Global;
use super::output;
use super::run_flags::ContainerFlags;
use crate::bench::runner::CaseEvent;
use crate::error::Result;
use crate::event::Events;
use crate::format::output::DryRunOutput;
use crate::report::files::write_job_summary;
use crate::report::terminal;
use crate::rt::running::Channel;
use crate::rt::stdio;
use crate::run::benches::Outcome;
use crate::text::{printable, shell_words};

/// How many lines of a bench are shown without `--verbose`. Its log has them all.
const SHOWN_LINES: usize = 500;

/// A listener that shows each case's title and output.
pub fn case_printer(global: &Global, flags: &ContainerFlags) -> impl FnMut(CaseEvent<'_>) {
    let channel = if global.json {
        Channel::Stderr
    } else {
        Channel::Stdout
    };
    // The log has these lines too, so they may be dropped if nobody reads.
    let show = move |line: &str| {
        let _ = stdio::offer(channel, format!("{line}\n").as_bytes());
    };
    let placement = flags.options().placement;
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
            let Some(line) = placement.shown(line) else {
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
        let summary = terminal::summary(&outcome.report, &outcome.folder);
        if global.json {
            events.note(summary);
        } else {
            printed = output::line(summary);
        }
    }
    if global.json {
        printed = output::json(json);
    }
    // The reports must not say that the run passed while the exit code says otherwise.
    if let Err(error) = printed {
        outcome.fail(error)?;
    }
    if let Err(error) = write_job_summary(&outcome.report) {
        events.warn(format_args!("cannot write the job summary: {error}"));
    }
    Ok(())
}

pub fn exit_code(outcome: Outcome) -> Result<Code> {
    match outcome.error {
        Some(error) => Err(error),
        None => Ok(Code::success_if(outcome.report.passed())),
    }
}

pub fn print_dry_run(plan: &DryRunOutput, global: &Global, flags: &ContainerFlags) -> Result<Code> {
    let mut lines = Vec::new();
    if let Some(command) = &plan.sbatch {
        lines.push(shell_words(command));
    }
    for case in &plan.runs {
        let note = case
            .obstacle
            .as_ref()
            .map(|why| format!(" (not on this host: {why})"))
            .unwrap_or_default();
        lines.push(format!("# {}{}", printable(&case.title), printable(&note)));
        if flags.ranks.show_placement {
            lines.extend(
                terminal::placement(&case.placement)
                    .lines()
                    .map(|line| format!("# {line}")),
            );
        }
        lines.push(case.command.clone());
    }
    output::result(global, plan, lines.join("\n"))?;
    Ok(Code::SUCCESS)
}
