//! What `--dry-run` and `--list` print in place of a run.

use itertools::Itertools;

use super::variants::Answer;
use crate::cli::args::run::ContainerFlags;
use crate::format::output::{DryRunOutput, ListOutput, ListedCase};
use crate::model::case::Case;
use crate::report::terminal;
use crate::text::{printable, shell_words};

pub fn commands(plan: DryRunOutput, flags: &ContainerFlags) -> Answer<DryRunOutput> {
    let mut lines = Vec::new();
    if let Some(command) = &plan.sbatch {
        lines.push(shell_words(command));
    }
    if !plan.pods.is_empty() {
        lines.push(format!(
            "{:#}",
            serde_json::json!({"apiVersion": "v1", "kind": "List", "items": plan.pods})
        ));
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
    Answer::success(plan, lines.join("\n"))
}

pub fn list(cases: &[Case]) -> Answer<ListOutput> {
    let listed = |case: &Case| ListedCase {
        suite: case.id.suite.clone(),
        bin: case.id.bin.clone(),
        sweep: case.id.sweep.clone(),
        repeat: case.repeat,
        ranks: case.asked.ranks(),
        argv: case.asked.argv.clone(),
    };
    let text = cases
        .iter()
        .map(|case| printable(&case.title()).into_owned())
        .join("\n");
    Answer::success(
        ListOutput {
            runs: cases.iter().map(listed).collect(),
        },
        text,
    )
}
