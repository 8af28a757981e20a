//! Tables for terminals and for Markdown.

use console::{Alignment, Style, measure_text_width, pad_str};

use super::Report;
use crate::bench::emulation::CAVEAT;
use crate::bench::trace::Total;
use crate::bench::{Judgement, Run, Verdict};
use crate::launch::placement::Seat;
use crate::text::{duration, printable, size};

/// Pads cells into columns. Those in `right` are aligned to the right.
pub fn align(rows: &[Vec<String>], right: std::ops::Range<usize>) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| measure_text_width(cell)).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let side = |column| if right.contains(&column) { Alignment::Right } else { Alignment::Left };
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .enumerate()
            .map(|(column, (cell, width))| pad_str(cell, *width, side(column), None))
            .collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn cells<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(|text| printable(text).into_owned()).into()
}

pub fn placement(seats: &[Seat]) -> String {
    let row = |Seat { host, rank, gpus }: &Seat| {
        let gpus = Vec::from_iter(gpus.iter().map(ToString::to_string)).join(",");
        cells([host, &rank.to_string(), if gpus.is_empty() { "none" } else { &gpus }])
    };
    align(&Vec::from_iter([cells(["host", "rank", "GPUs"])].into_iter().chain(seats.iter().map(row))), 1..2)
}

pub fn figure(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), |value| format!("{value:.2}"))
}

pub fn verdict(verdict: Verdict) -> String {
    let style = match verdict {
        Verdict::Pass => Style::new().green(),
        Verdict::Skip => Style::new().yellow(),
        _ => Style::new().red().bold(),
    };
    style.apply_to(verdict).to_string()
}

const HEADINGS: [&str; 7] = ["verdict", "suite", "bin", "ranks", "avg GB/s", "largest GB/s", "time"];

fn summary_row(run: &Run) -> Vec<String> {
    let Judgement { verdict, ranks, avg_busbw, .. } = &run.judgement;
    let largest = run.judgement.largest_row().and_then(|row| row.bandwidth());
    let time = if *verdict == Verdict::Skip {
        "-".to_owned()
    } else {
        duration(std::time::Duration::try_from_secs_f64(run.seconds).unwrap_or_default())
    };
    let ranks = ranks.map_or("-".to_owned(), |ranks| ranks.to_string());
    cells([&verdict.to_string(), &run.suite, &run.bin, &ranks, &figure(*avg_busbw), &figure(largest), &time])
}

/// The end of a run: a line for each bench, then what was found wrong with each.
pub fn summary(report: &Report, folder: &std::path::Path) -> String {
    let mut rows = vec![cells(HEADINGS)];
    let mut notes = String::new();
    for run in &report.runs {
        let label = verdict(run.judgement.verdict);
        rows.push([label.clone()].into_iter().chain(summary_row(run).into_iter().skip(1)).collect());
        let log = run.judgement.verdict.is_bad().then(|| format!("log: {}", folder.join(&run.log).display()));
        let title = printable(&run.name()).into_owned();
        match &run.judgement.diagnosis.iter().chain(&log).map(|line| printable(line)).collect::<Vec<_>>()[..]
        {
            [] => {}
            [line] => notes += &format!("\n{label} {title}: {line}"),
            lines => notes += &format!("\n{label} {title}:\n  {}", lines.join("\n  ")),
        }
    }
    if report.is_emulated() {
        notes += &format!("\n{CAVEAT}");
    }
    let traces: String = report.runs.iter().filter(|run| !run.trace.is_empty()).map(trace).collect();
    format!("{traces}\n{}\n{notes}\n{}; reports in {}", align(&rows, 3..7), report.tally(), folder.display())
}

fn trace(run: &Run) -> String {
    let mut rows = vec![cells(["call", "rank", "calls", "bytes", "seconds"])];
    let mut totals: Vec<_> = run.trace.iter().collect();
    totals.sort_by_key(|total| &total.call);
    let row = |total: &&Total| {
        cells([
            &total.call,
            &total.rank.to_string(),
            &total.calls.to_string(),
            &size(total.bytes),
            &format!("{:.3}", total.seconds),
        ])
    };
    rows.extend(totals.iter().take(200).map(row));
    format!("\ntrace of {}\n{}\n", printable(&run.name()), align(&rows, 1..5))
}

/// One run's rows, verdict and diagnosis.
pub fn judgement(judgement: &Judgement) -> String {
    let mut rows = vec![cells(["size", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "wrong"])];
    for row in &judgement.rows {
        let wrong = [row.first.wrong, row.in_place.and_then(|half| half.wrong)]
            .into_iter()
            .flatten()
            .reduce(|a, b| a + b);
        let wrong = wrong.map_or("-".to_owned(), |wrong| wrong.to_string());
        rows.push(cells([
            &size(row.size),
            &figure(row.first.time_us),
            &figure(row.first.algbw),
            &figure(row.first.busbw),
            &wrong,
        ]));
    }
    let table = if judgement.rows.is_empty() { String::new() } else { align(&rows, 0..5) + "\n\n" };
    let ranks = judgement
        .ranks
        .map(|ranks| format!(", {}", crate::text::count(ranks as usize, "rank")))
        .unwrap_or_default();
    let average =
        judgement.avg_busbw.map(|average| format!(", {average} GB/s on average")).unwrap_or_default();
    let tests = match judgement.tests.len() {
        0 => String::new(),
        tests => format!(", {}", crate::text::count(tests, "test")),
    };
    let diagnosis: String = judgement.diagnosis.iter().map(|line| format!("\n  {line}")).collect();
    format!("{table}{}{ranks}{tests}{average}{diagnosis}", verdict(judgement.verdict))
}

pub fn markdown(report: &Report) -> String {
    // As character references, no punctuation can start markup, a link or a new cell.
    let escape = |text: &str| -> String {
        let escaped = |c: char| {
            if c.is_ascii_punctuation() && !"-.,/%".contains(c) {
                format!("&#{};", c as u32)
            } else {
                c.to_string()
            }
        };
        printable(&text.replace('\n', " ")).chars().map(escaped).collect()
    };
    let line = |cells: Vec<String>| {
        format!("| {} |\n", Vec::from_iter(cells.iter().map(|cell| escape(cell))).join(" | "))
    };
    let mut page = format!("### rocstack: {}: {}\n\n", escape(&report.name), report.tally());
    page.extend(report.error.iter().map(|error| format!("**Not passed:** {}\n\n", escape(error))));
    page.extend(report.image.iter().map(|image| {
        format!("Image `{}` on {}.\n\n", image.config_digest, crate::host::describe(&report.host.gpus))
    }));
    if report.is_emulated() {
        page += &format!("{CAVEAT}\n\n");
    }
    page += &(line(cells(HEADINGS)) + "|---|---|---|--:|--:|--:|--:|\n");
    page.extend(report.runs.iter().map(|run| line(summary_row(run))));
    page.push('\n');
    for run in report.runs.iter().filter(|run| run.judgement.verdict.is_bad()) {
        page += &format!(
            "- **{} / {}**: {}\n",
            escape(&run.suite),
            escape(&run.bin),
            escape(&run.judgement.diagnosis.join("; "))
        );
    }
    page + "\n"
}
