//! A run's summary in Markdown, for the page of a CI job.

use itertools::Itertools;

use super::terminal::{SUMMARY_HEADINGS, summary_cells};
use crate::bench::emulation::CAVEAT;
use crate::format::host::describe;
use crate::format::report::Report;
use crate::text::printable;

pub fn render(report: &Report) -> String {
    let mut page = format!(
        "### rocstack: {}: {}\n\n",
        escape(&report.name),
        report.tally()
    );
    if let Some(error) = &report.error {
        page += &format!("**Not passed:** {}\n\n", escape(error));
    }
    if let Some(image) = &report.image {
        page += &format!(
            "Image `{}` on {}.\n\n",
            image.config_digest,
            describe(&report.host.gpus)
        );
    }
    if report.is_emulated() {
        page += &format!("{CAVEAT}\n\n");
    }
    page += &format!(
        "| {} |\n|---|---|---|--:|--:|--:|--:|---|\n",
        SUMMARY_HEADINGS.join(" | ")
    );
    for result in &report.runs {
        page += &format!(
            "| {} | {} |\n",
            result.verdict(),
            summary_cells(result)
                .iter()
                .map(|cell| escape(cell))
                .join(" | ")
        );
    }
    page.push('\n');
    for result in report
        .runs
        .iter()
        .filter(|result| result.verdict().is_bad())
    {
        page += &format!(
            "- **{}**: {}\n",
            escape(&result.id().to_string()),
            escape(&result.judgement.diagnosis.join("; "))
        );
    }
    page + "\n"
}

/// As character references, no punctuation can start markup, a link or a new cell.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in printable(&text.replace('\n', " ")).chars() {
        if letter.is_ascii_punctuation() && !"-.,/%".contains(letter) {
            escaped += &format!("&#{};", letter as u32);
        } else {
            escaped.push(letter);
        }
    }
    escaped
}
