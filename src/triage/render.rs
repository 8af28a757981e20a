//! The evidence of a triage, as a table and as a page with a heat map.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Serialize;

use crate::error::Result;
use crate::format::triage::{TriageOutput, TrialSummary};
use crate::model::judgement::Verdict;
use crate::report::page::render;
use crate::report::table::Table;
use crate::text::{count, printable};

/// The most rows in a terminal's table. The worst come first.
const SHOWN_UNITS: usize = 32;
const HEADINGS: [&str; 6] = ["", "runs", "failed", "slow", "best alone", "best in pairs"];

/// Some runs of one unit, or of one pair.
#[derive(Serialize)]
struct Cell {
    /// `x` and `y` are the indices of the cell's units.
    x: usize,
    y: usize,
    /// `failed`, `mixed`, `slow` or `pass`.
    class: &'static str,
    text: String,
    tip: String,
}

#[derive(Serialize)]
struct TriagePage<'a> {
    output: &'a TriageOutput,
    names: &'a [String],
    cells: Vec<Cell>,
    headings: [&'static str; 6],
    rows: Vec<[String; 6]>,
}

/// The trials that the heat map and the table are about: single units and pairs, with the image in doubt.
fn small_trials(output: &TriageOutput) -> impl Iterator<Item = &TrialSummary> {
    output
        .trials
        .iter()
        .filter(|trial| !trial.good_image && trial.on.len() <= 2)
}

fn count_failed(trials: &[&TrialSummary]) -> usize {
    trials
        .iter()
        .filter(|each| each.verdict > Verdict::Slow)
        .count()
}

/// The best speed, because a stall or a slow partner says nothing of the unit itself.
fn percent<'a>(trials: impl Iterator<Item = &'a &'a TrialSummary>) -> Option<String> {
    trials
        .filter_map(|trial| trial.speed)
        .reduce(f64::max)
        .map(|speed| format!("{speed:.0}%"))
}

/// A row for each unit, the worst first.
fn rows(output: &TriageOutput, names: &[String]) -> Vec<[String; 6]> {
    let by_unit = small_trials(output)
        .flat_map(|trial| trial.on.iter().map(move |name| (name, trial)))
        .into_group_map();
    let mut rows = Vec::new();
    for name in names {
        let Some(own) = by_unit.get(name) else {
            continue;
        };
        let failed = count_failed(own);
        let slow = own
            .iter()
            .filter(|trial| trial.verdict == Verdict::Slow)
            .count();
        let speed = |size| {
            percent(own.iter().filter(move |trial| trial.on.len() == size))
                .unwrap_or_else(|| "-".to_owned())
        };
        rows.push((
            failed + slow,
            [
                name.clone(),
                own.len().to_string(),
                failed.to_string(),
                slow.to_string(),
                speed(1),
                speed(2),
            ],
        ));
    }
    rows.into_iter()
        .sorted_by_key(|(bad, _)| std::cmp::Reverse(*bad))
        .map(|(_, row)| row)
        .collect()
}

pub fn in_words(output: &TriageOutput, names: &[String]) -> String {
    let rows = rows(output, names);
    let mut table = Table::with_headings(&HEADINGS).align_right(1..6);
    for row in rows.iter().take(SHOWN_UNITS) {
        table.row(row);
    }
    let mut lines = vec![format!(
        "{}, after {}",
        output.conclusion,
        count(output.rounds, "round")
    )];
    lines.extend(output.explanation.iter().map(|line| format!("  {line}")));
    if !output.layers.is_empty() {
        lines.push(format!("layers that differ: {}", output.layers.join(", ")));
    }
    if let Some(command) = &output.next {
        lines.push(format!("next: {command}"));
    }
    if let Some(flags) = &output.exclude {
        lines.push(format!("to leave them out: {flags}"));
    }
    if let Some(bundle) = &output.bundle {
        lines.push(format!("the bundle of that run: {}", bundle.display()));
    }
    let text = lines.iter().map(|line| printable(line)).join("\n");
    if rows.is_empty() {
        text
    } else {
        format!("{table}\n\n{text}")
    }
}

pub fn page(output: &TriageOutput, names: &[String]) -> Result<String> {
    let places: HashMap<&String, usize> = names.iter().zip(0..).collect();
    let mut cells = Vec::new();
    for (on, trials) in small_trials(output)
        .into_group_map_by(|trial| &trial.on)
        .into_iter()
        .sorted_by_key(|(on, _)| *on)
    {
        let failed = count_failed(&trials);
        let (class, text) = match failed {
            0 if trials.iter().all(|trial| trial.verdict == Verdict::Slow) => {
                ("slow", percent(trials.iter()))
            }
            0 => ("pass", percent(trials.iter())),
            _ if failed == trials.len() => ("failed", Some(format!("✗ {failed}"))),
            _ => ("mixed", Some(format!("✗ {failed}"))),
        };
        let text = text.unwrap_or_else(|| "✓".to_owned());
        let tip = format!(
            "{}: {text}, in {}",
            on.join(" and "),
            count(trials.len(), "run")
        );
        let ends = on
            .iter()
            .filter_map(|name| places.get(name).copied())
            .minmax()
            .into_option();
        for (x, y) in ends.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).dedup() {
            cells.push(Cell {
                x,
                y,
                class,
                text: text.clone(),
                tip: tip.clone(),
            });
        }
    }
    render(
        include_str!("triage.html"),
        &TriagePage {
            output,
            names,
            cells,
            headings: HEADINGS,
            rows: rows(output, names),
        },
    )
}
