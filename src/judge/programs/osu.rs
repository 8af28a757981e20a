//! The judge of the OSU micro-benchmarks. They announce no sizes and have no footer, but their sizes double.

use itertools::Itertools;

use super::rccl::NO_MPI;
use super::{Judge, JudgeKind, ProgramResults, RowBudget, Subject, not_one_table, number};
use crate::judge::assessment::Assessment;
use crate::model::case::PlacedCase;
use crate::model::judgement::{Measure, Row};
use crate::text::flag_value;

pub const KIND: JudgeKind = JudgeKind {
    name: "osu",
    claims: |name| name.starts_with("osu_"),
    new: || Box::new(Osu::default()),
};

#[derive(Default)]
struct Osu {
    tables: Vec<Table>,
    budget: RowBudget,
}

#[derive(Default)]
struct Table {
    /// The headings, in lower case and without spaces, such as "avglatency(us)".
    columns: Vec<String>,
    /// The data type of the rows that come next.
    series: String,
    rows: Vec<Row>,
    /// The size of the last row that was started and never finished.
    cut_row: Option<u64>,
    /// The first size with wrong values.
    wrong_size: Option<u64>,
    /// The number of ranks, which few of the benches print.
    ranks: Option<u32>,
}

impl Judge for Osu {
    fn line(&mut self, line: &str) {
        if !self.budget.allows_more(self.tables.len()) {
            return;
        }
        let line = line.trim();
        if line.starts_with("# OSU ") {
            self.tables.push(Table::default());
        }
        let Some(table) = self.tables.last_mut() else {
            return;
        };
        if let Some(comment) = line.strip_prefix('#') {
            table.read_comment(comment.trim());
        } else if line.starts_with("Overall(us)") {
            // Some versions print the header of a bench that has no sizes without its `#`.
            table.read_comment(line);
        } else if let Some(row) = table.read_row(line).or_else(|| table.read_sentence(line)) {
            table.rows.push(row);
            self.budget.rows += 1;
        }
    }

    fn runs(&self) -> usize {
        self.tables.len()
    }

    fn finish(self: Box<Self>, subject: Subject<'_>) -> Option<ProgramResults> {
        let mut results = ProgramResults::of(self.tables.iter().map(Table::assess).collect());
        match (subject, self.tables.len()) {
            (Subject::Own(_), 0) => results = not_one_table(results.runs, "it printed no table"),
            (Subject::Own(placed), 1) => check_last_size(placed, &mut results.runs[0]),
            (Subject::Own(placed), tables) => {
                let mut problem = format!("it printed {tables} headers instead of one");
                if placed.launch.ranks() > 1 {
                    problem += &format!("; {NO_MPI}");
                }
                results = not_one_table(results.runs, &problem);
            }
            (_, 0) => return None,
            (Subject::SavedLog(Some(_)), _)
                if self.tables.iter().any(|table| table.ranks.is_none()) =>
            {
                results
                    .whole
                    .remark("OSU does not list its ranks, so their number was not checked")
            }
            _ => {}
        }
        for table in &self.tables {
            if let Some((ranks, expected)) = table.ranks.zip(subject.ranks())
                && ranks != expected
            {
                let why = format!("it had {ranks} ranks, and {expected} were expected");
                results.whole.invalidate(why);
            }
        }
        self.budget.report(&mut results.whole);
        Some(results)
    }
}

impl Table {
    fn read_comment(&mut self, text: &str) {
        if ["Size", "Avg Latency", "Overall(us)"]
            .iter()
            .any(|start| text.starts_with(start))
        {
            self.columns = columns(text);
        } else if let Some(datatype) = text.strip_prefix("Datatype:") {
            self.series = datatype
                .trim()
                .trim_end_matches('.')
                .chars()
                .take(40)
                .collect();
        }
    }

    /// `None` if the line is no row, or only the start of one.
    fn read_row(&mut self, line: &str) -> Option<Row> {
        let cells = line.split_whitespace().take(64).collect_vec();
        let is_value = |cell: &str| number(cell).is_some() || cell == "Pass" || cell == "Fail";
        let is_nan_or_infinite =
            |cell: &str| cell.parse::<f64>().is_ok_and(|value| !value.is_finite());
        number(cells.first()?)?;
        if self.columns.is_empty()
            || !cells
                .iter()
                .all(|cell| is_value(cell) || is_nan_or_infinite(cell))
        {
            return None;
        }
        let value = |name: &str| {
            let index = self.columns.iter().position(|each| each.contains(name))?;
            number(cells.get(index)?)
        };
        let size = value("size").unwrap_or(0.0) as u64;
        if cells.contains(&"Fail") {
            self.wrong_size.get_or_insert(size);
        }
        if cells.iter().filter(|cell| is_value(cell)).count() < self.columns.len() {
            self.cut_row = Some(size);
            return None;
        }
        let wrong = match cells.last() {
            Some(&"Pass") => Some(0.0),
            Some(&"Fail") => Some(1.0),
            _ => None,
        };
        let algbw = value("mb/s").map(|megabytes| megabytes / 1000.0);
        let first = Measure {
            time_us: value("(us)"),
            algbw,
            busbw: None,
            wrong,
        };
        Some(Row {
            size,
            series: self.series.clone(),
            first,
            ..Row::default()
        })
    }

    /// `osu_init` and `osu_hello` print their result in words, with their ranks.
    fn read_sentence(&mut self, line: &str) -> Option<Row> {
        let words = line
            .split([' ', ','])
            .filter(|word| !word.is_empty())
            .take(16)
            .collect_vec();
        let (ranks, time_us) = match words[..] {
            ["nprocs:", ranks, .., "avg:", milliseconds, "ms"] => {
                (ranks, Some(number(milliseconds)? * 1000.0))
            }
            ["This", "is", "a", "test", "with", ranks, "processes"] => (ranks, None),
            _ => return None,
        };
        self.ranks = Some(ranks.parse().ok()?);
        Some(Row {
            first: Measure {
                time_us,
                ..Measure::default()
            },
            ..Row::default()
        })
    }

    fn assess(&self) -> Assessment {
        let mut run = Assessment {
            rows: self.rows.clone(),
            ..Assessment::default()
        };
        if let Some(size) = self.wrong_size {
            run.find_wrong_values(size);
        }
        if self.rows.is_empty() {
            run.invalidate("its table has no rows");
        }
        if let Some(size) = self.cut_row {
            run.invalidate(format_args!("its row for {size} bytes is cut short"));
        }
        for (row, next) in self.rows.iter().tuple_windows() {
            let doubled = row.size.saturating_mul(2);
            if next.size > doubled.max(4) {
                run.invalidate(format_args!("its row for {doubled} bytes is missing"));
                break;
            }
        }
        run
    }
}

/// A heading can be several words, with as little as one space before the next. It ends at a unit, or at one
/// of the words that stand alone.
fn columns(header: &str) -> Vec<String> {
    let mut columns = Vec::new();
    let mut column = String::new();
    for word in header.to_lowercase().split_whitespace().take(200) {
        column += word;
        if word.ends_with(')')
            || word.ends_with("/s")
            || ["size", "iterations", "validation"].contains(&word)
        {
            columns.push(std::mem::take(&mut column));
        }
    }
    if !column.is_empty() {
        columns.push(column);
    }
    columns
}

/// Checks the last size against the command: the MAX of `-m [MIN:]MAX`, or at least 1 MiB.
fn check_last_size(placed: &PlacedCase, run: &mut Assessment) {
    let argv = &placed.launch.argv;
    if flag_value(argv, "-M", "--mem-limit").is_some() {
        return;
    }
    let asked = flag_value(argv, "-m", "--message-size")
        .and_then(|range| range.rsplit(':').next()?.parse().ok());
    let bin = &placed.case.id.bin;
    let sweeps_by_default = bin.contains("osu_") && !bin.contains("_op") && !bin.contains("_cas");
    let Some(max) = asked.or(sweeps_by_default.then_some(1u64 << 20)) else {
        return;
    };
    let last = run.rows.last().map_or(0, |row| row.size);
    if last > 0 && last.saturating_mul(2) <= max {
        run.invalidate(format_args!("its table ends at {last} bytes, before {max}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::judgement::Verdict;

    fn table(text: &str) -> Table {
        let mut osu = Osu::default();
        for line in text.lines() {
            osu.line(line);
        }
        assert_eq!(osu.tables.len(), 1);
        osu.tables.remove(0)
    }

    #[test]
    fn a_heading_ends_at_its_unit() {
        assert_eq!(
            columns("Size Avg Latency(us) Min Latency(us) Iterations"),
            ["size", "avglatency(us)", "minlatency(us)", "iterations"]
        );
    }

    #[test]
    fn figures_are_found_by_their_heading() {
        let bandwidth = table(
            "# OSU MPI Bandwidth Test\n# Datatype: MPI_CHAR.\n# Size  Bandwidth (MB/s)\nnoise\n8 2500.00",
        );
        let row = &bandwidth.rows[0];
        assert_eq!(
            (row.size, row.series.as_str(), row.first.algbw),
            (8, "MPI_CHAR", Some(2.5))
        );
        let latency = table(
            "# OSU MPI Latency Test\n# Size  Avg Latency(us)  Validation\n4 1.5 Pass\n8 1.6 Fail",
        );
        assert_eq!(
            (latency.rows[0].first.time_us, latency.wrong_size),
            (Some(1.5), Some(8))
        );
    }

    #[test]
    fn a_row_without_its_figure_is_cut() {
        for row in ["8", "8 nan"] {
            let table = table(&format!(
                "# OSU MPI Latency Test\n# Size Latency (us)\n4 1.5\n{row}"
            ));
            assert_eq!((table.rows.len(), table.cut_row), (1, Some(8)));
        }
    }

    #[test]
    fn a_bench_with_no_sizes_has_one_row() {
        for (text, micros) in [
            (
                "nprocs: 16, min: 412 ms, max: 431 ms, avg: 420 ms",
                Some(420_000.0),
            ),
            ("This is a test with 16 processes", None),
            (
                "# Overall = Coll. Init + Compute\n  Overall(us) Compute(us) Pure Comm.(us)\n 6.1 3.3 3.0",
                Some(6.1),
            ),
            ("# Overall(us) Compute(us)\n 6.1 3.3", Some(6.1)),
        ] {
            let run = table(&format!("# OSU MPI Test\n{text}")).assess();
            assert_eq!(
                (run.verdict(), run.rows[0].first.time_us),
                (Verdict::Pass, micros),
                "{text}"
            );
        }
    }
}
