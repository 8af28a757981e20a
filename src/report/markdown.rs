//! A run's summary in Markdown, for the page of a CI job.

use itertools::Itertools;

use super::summary::{Summary, groups, notes};
use crate::model::host::describe;
use crate::model::report::{EMULATION_CAVEAT, Report, tally};
use crate::text::printable;

const CUT: &str = "\nThe page has no room for more. `report.html` has every case.\n\n";

/// The summary in at most `room` bytes. The cases that passed are the first to go.
pub fn render_within(reports: &[Report], room: usize) -> String {
    let whole = render(reports);
    if whole.len() <= room {
        return whole;
    }
    shorten(&whole, room)
}

fn shorten(page: &str, room: usize) -> String {
    let Some(mut left) = room.checked_sub(CUT.len()) else {
        return String::new();
    };
    let mut short = String::new();
    for line in page
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("| pass |"))
    {
        let Some(rest) = left.checked_sub(line.len()) else {
            break;
        };
        left = rest;
        short += line;
    }
    short + CUT
}

pub fn render(reports: &[Report]) -> String {
    let name = reports.first().map_or("", |report| &report.name);
    let mut page = format!("### rocstack: {}: {}\n\n", escape(name), tally(reports));
    for report in reports {
        if let Some(error) = &report.error {
            let label = escape(&report.params.after("Not passed"));
            page += &format!("**{label}:** {}\n\n", escape(error));
        }
        if let Some(image) = &report.image {
            let label = escape(&report.params.after("Image"));
            let gpus = describe(&report.host.gpus);
            page += &format!("{label} `{}` on {gpus}.\n\n", image.config_digest);
        }
    }
    if reports.iter().any(Report::is_emulated) {
        page += &format!("{EMULATION_CAVEAT}\n\n");
    }
    let groups = groups(reports);
    let Summary { columns, rows } = Summary::new(&groups);
    if !rows.is_empty() {
        let headings = columns.iter().map(|column| column.heading).join(" | ");
        let rules = columns
            .iter()
            .map(|column| if column.is_number { "--:" } else { "---" })
            .join("|");
        page += &format!("| verdict | {headings} |\n|---|{rules}|\n");
    }
    for (verdict, cells) in rows {
        page += &format!(
            "| {verdict} | {} |\n",
            cells.iter().map(|cell| escape(cell)).join(" | ")
        );
    }
    page.push('\n');
    for group in &groups {
        if let Some(result) = group.worst()
            && (result.verdict().is_bad() || result.flaky)
        {
            let notes = escape(&notes(result).join("; "));
            page += &format!("- **{}**: {notes}\n", escape(&group.title()));
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_is_too_long_keeps_its_failures() {
        let page = format!(
            "### title\n{}| fail | last |\n",
            "| pass | case |\n".repeat(100)
        );
        assert_eq!(
            shorten(&page, 200),
            format!("### title\n| fail | last |\n{CUT}")
        );
        assert!((0..200).all(|room| shorten(&page, room).len() <= room));
    }
}
