//! Results as a terminal shows them.

use std::fmt::Display;
use std::path::Path;

use console::style;
use itertools::Itertools;

use super::summary::{self, Summary, groups};
use super::table::{Table, figure};
use crate::format::comparison::{Comparison, Conclusion, SizeChange};
use crate::model::judgement::{Judgement, Row, Verdict};
use crate::model::report::{CaseResult, EMULATION_CAVEAT, RankPlacement, Report, tally};
use crate::text::{count, printable, size};

/// The most lines shown for each kind of difference between two runs.
const SHOWN_DIFFERENCES: usize = 20;

fn coloured(verdict: Verdict) -> impl Display {
    match verdict {
        Verdict::Pass => style(verdict).green(),
        Verdict::Skip => style(verdict).yellow(),
        _ => style(verdict).red().bold(),
    }
}

/// The end of a run: a line for each case, and then what was found wrong with each.
pub fn summary(reports: &[Report], folder: &Path) -> String {
    let groups = groups(reports);
    let Summary { columns, rows } = Summary::new(&groups);
    let headings = ["verdict"]
        .into_iter()
        .chain(columns.iter().map(|column| column.heading))
        .collect_vec();
    let numbers = columns
        .iter()
        .positions(|column| column.is_number)
        .minmax()
        .into_option();
    let mut table = Table::with_headings(&headings)
        .align_right(numbers.map_or(0..0, |(first, last)| first + 1..last + 2));
    for (verdict, cells) in &rows {
        table.labelled_row(coloured(*verdict), cells);
    }
    let mut traces = String::new();
    let mut notes = String::new();
    for group in &groups {
        for result in group.results.iter().filter(|each| !each.trace.is_empty()) {
            traces += &trace(result);
        }
        // Repeats with the same notes are shown once.
        for result in group.results.iter().unique_by(|each| summary::notes(each)) {
            notes += &diagnosis(&group.title(), result, folder);
        }
    }
    if reports.iter().any(Report::is_emulated) {
        notes += &format!("\n{EMULATION_CAVEAT}");
    }
    let table = if rows.is_empty() {
        String::new()
    } else {
        table.to_string()
    };
    format!(
        "{traces}\n{table}\n{notes}\n{}; reports in {}",
        tally(reports),
        folder.display()
    )
}

fn diagnosis(title: &str, result: &CaseResult, folder: &Path) -> String {
    let mut lines = summary::notes(result);
    if result.verdict().is_bad() {
        lines.push(format!("log: {}", folder.join(&result.log).display()));
    }
    let title = format!("{} {}", coloured(result.verdict()), printable(title));
    match &lines[..] {
        [] => String::new(),
        [line] => format!("\n{title}: {}", printable(line)),
        _ => format!(
            "\n{title}:\n  {}",
            lines.iter().map(|line| printable(line)).join("\n  ")
        ),
    }
}

fn trace(result: &CaseResult) -> String {
    let mut table =
        Table::with_headings(&["call", "rank", "calls", "bytes", "seconds"]).align_right(1..5);
    let by_call = result.trace.iter().sorted_by_key(|total| &total.call);
    for total in by_call.take(200) {
        table.row(&[
            total.call.clone(),
            total.rank.to_string(),
            total.calls.to_string(),
            size(total.bytes),
            format!("{:.3}", total.seconds),
        ]);
    }
    format!(
        "\ntrace of {}\n{table}\n",
        printable(&result.id().to_string())
    )
}

pub fn placement(ranks: &[RankPlacement]) -> String {
    let mut table = Table::with_headings(&["host", "rank", "GPUs"]).align_right(1..2);
    for place in ranks {
        let gpus = if place.gpus.is_empty() {
            "none".to_owned()
        } else {
            place.gpus.iter().join(",")
        };
        table.row(&[place.host.clone(), place.rank.to_string(), gpus]);
    }
    table.to_string()
}

/// The rows, verdict and diagnosis of one run in a log.
pub fn judgement(judgement: &Judgement) -> String {
    let mut text = String::new();
    if !judgement.rows.is_empty() {
        text = format!("{}\n\n", rows(&judgement.rows));
    }
    text += &coloured(judgement.verdict).to_string();
    if let Some(ranks) = judgement.ranks {
        text += &format!(", {}", count(ranks as usize, "rank"));
    }
    if !judgement.tests.is_empty() {
        text += &format!(", {}", count(judgement.tests.len(), "test"));
    }
    if let Some(average) = judgement.avg_busbw {
        text += &format!(", {average} GB/s on average");
    }
    if !judgement.transport.is_empty() {
        text += &format!(", by {}", judgement.transport.iter().join(" and "));
    }
    for line in &judgement.diagnosis {
        text += &format!("\n  {line}");
    }
    text
}

fn rows(rows: &[Row]) -> Table {
    let mut table =
        Table::with_headings(&["size", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "wrong"])
            .align_right(0..5);
    for row in rows {
        let wrong: Option<f64> = row.halves().filter_map(|half| half.wrong).sum1();
        table.row(&[
            size(row.size),
            figure(row.first.time_us),
            figure(row.first.algbw),
            figure(row.first.busbw),
            wrong.map_or("-".to_owned(), |wrong| wrong.to_string()),
        ]);
    }
    table
}

pub fn comparison(comparison: &Comparison) -> String {
    let mut text = format!("conclusion: {}\n", comparison.conclusion);
    for bench in &comparison.benches {
        text += &format!(
            "\n{}: {}: {}\n",
            printable(&bench.name),
            bench.conclusion,
            printable(&bench.reason)
        );
        if !bench.sizes.is_empty() {
            text += &format!("{}\n", size_changes(&bench.sizes));
        }
    }
    for (title, lines) in [
        ("stacks", &comparison.stack),
        ("hosts", &comparison.host),
        ("commands", &comparison.setup),
    ] {
        text += &format!("\n{title}:");
        if lines.is_empty() {
            text += " the same";
        }
        for line in lines.iter().take(SHOWN_DIFFERENCES) {
            text += &format!("\n  {}", printable(line));
        }
        if lines.len() > SHOWN_DIFFERENCES {
            text += &format!(
                "\n  and {} more, which the page and --json list",
                lines.len() - SHOWN_DIFFERENCES
            );
        }
    }
    text
}

fn size_changes(changes: &[SizeChange]) -> Table {
    let percent = |value: Option<f64>| value.map_or("-".to_owned(), |value| format!("{value:.0}%"));
    let headings = [
        "size",
        "A (us)",
        "B (us)",
        "A (GB/s)",
        "B (GB/s)",
        "A scatter",
        "B scatter",
        "speed",
    ];
    let mut table = Table::with_headings(&headings).align_right(0..8);
    for change in changes {
        let (a, b, conclusion) = (&change.a, &change.b, change.conclusion);
        let is_change = matches!(conclusion, Conclusion::Regression | Conclusion::Improvement);
        table.row(&[
            size(change.size),
            figure(a.time_us),
            figure(b.time_us),
            figure(a.busbw),
            figure(b.busbw),
            percent(a.scatter_percent),
            percent(b.scatter_percent),
            format!("{:+.1}%", change.change_percent),
            if is_change {
                conclusion.to_string()
            } else {
                String::new()
            },
        ]);
    }
    table
}
