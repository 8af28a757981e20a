//! The trends of many runs, in words and as a page.

use itertools::Itertools;
use serde_json::json;

use super::chart;
use super::page::render;
use crate::analysis::history::History;
use crate::error::Result;
use crate::format::history::{ChangeKind, HistoryOutput};
use crate::text::{count, printable, some_of};

pub fn page(history: &History) -> Result<String> {
    let dates = history.started.iter().map(String::as_str).collect_vec();
    let mut benches = Vec::new();
    for bench in &history.benches {
        let chart = bench.plot.as_ref().and_then(|plot| {
            chart::trend(
                format!("Speed: {}", plot.measure),
                &plot.points,
                &plot.levels,
                &dates,
            )
        });
        benches.push(json!({"name": bench.name, "is_slower": bench.is_slower, "changes": bench.changes, "chart": chart}));
    }
    let span = [dates.first(), dates.last()]
        .into_iter()
        .flatten()
        .collect_vec();
    let view = json!({"output": history.output, "span": span, "benches": benches});
    render(include_str!("templates/history.html"), &view)
}

pub fn in_words(history: &History) -> String {
    let HistoryOutput {
        runs,
        changes,
        slower,
        unconfirmed,
        not_in_latest_run,
        too_few_runs,
    } = &history.output;
    let mut lines = Vec::new();
    for change in changes {
        let how = if change.kind == ChangeKind::Drift {
            "by a drift since"
        } else {
            "from"
        };
        let or_none = |list: &[String]| {
            if list.is_empty() {
                "no change".to_owned()
            } else {
                some_of(list, 8)
            }
        };
        lines.extend([
            format!(
                "{}: {:.1}% {} {how} {} ({})",
                change.bench,
                change.percent,
                change.direction,
                change.run.display(),
                change.measure
            ),
            format!("  layers: {}", or_none(&change.layers)),
            format!("  host: {}", or_none(&change.host)),
            format!("  next: {}", change.next),
            String::new(),
        ]);
    }
    for (what, benches) in [
        ("too few runs to judge", too_few_runs),
        ("no figure in the latest run", not_in_latest_run),
        (
            "far slower in the last run, which may be a stall",
            unconfirmed,
        ),
    ] {
        if !benches.is_empty() {
            lines.push(format!("{what}: {}", some_of(benches, 8)));
        }
    }
    let runs = count(*runs, "run");
    lines.push(match &slower[..] {
        [] if !unconfirmed.is_empty() => format!("{runs}; no slowdown is confirmed yet"),
        [] if history.has_trends() => format!("{runs}; no bench is slower than it has been"),
        [] => runs,
        _ => format!(
            "{runs}; slower than an earlier level: {}",
            some_of(slower, 8)
        ),
    });
    lines.iter().map(|line| printable(line)).join("\n")
}
