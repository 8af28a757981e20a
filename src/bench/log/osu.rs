//! The output of the OSU micro-benchmarks. Columns are found by the table's header.

use super::{Table, number};
use crate::bench::Row;
use crate::recipe::bench::Judge;

#[derive(Default)]
pub struct Parser {
    /// In lower case and without spaces, such as "avglatency(us)".
    columns: Vec<String>,
    series: String,
}

impl Parser {
    pub fn line(&mut self, line: &str, tables: &mut Vec<Table>) {
        let line = line.trim();
        if line.starts_with("# OSU ") {
            tables.push(Table::new(Judge::Osu));
            *self = Self::default();
        }
        let Some(table) = tables.last_mut().filter(|table| table.kind == Judge::Osu) else { return };
        match line.strip_prefix('#').map(str::trim) {
            Some(text) if text.starts_with("Size") || text.starts_with("Avg Latency") => {
                self.columns = columns(text);
                table.has_header = true;
            }
            Some(text) => {
                if let Some(datatype) = text.strip_prefix("Datatype:") {
                    self.series = datatype.trim().trim_end_matches('.').chars().take(40).collect();
                }
            }
            None if table.has_header => self.row(line, table),
            None => {}
        }
    }

    fn row(&self, line: &str, table: &mut Table) {
        let cells: Vec<&str> = line.split_whitespace().take(64).collect();
        let is_cell = |cell: &&str| number(cell).is_some() || ["Pass", "Fail"].contains(cell);
        let is_no_number = |cell: &&str| cell.parse::<f64>().is_ok_and(|value| !value.is_finite());
        if cells.first().and_then(|cell| number(cell)).is_none()
            || !cells.iter().all(|cell| is_cell(cell) || is_no_number(cell))
        {
            return;
        }
        let value = |name: &str| {
            self.columns
                .iter()
                .zip(&cells)
                .find(|(column, _)| column.contains(name))
                .and_then(|(_, cell)| number(cell))
        };
        let mut row =
            Row { size: value("size").unwrap_or(0.0) as u64, series: self.series.clone(), ..Row::default() };
        if cells.contains(&"Fail") {
            table.wrong_size.get_or_insert(row.size);
        }
        if cells.iter().filter(|cell| is_cell(cell)).count() < self.columns.len() {
            table.cut_row = Some(row.size);
            return;
        }
        row.first.time_us = value("(us)");
        row.first.algbw = value("mb/s").map(|megabytes| megabytes / 1000.0);
        row.first.wrong = cells
            .last()
            .and_then(|last| ["Pass", "Fail"].iter().position(|word| word == last))
            .map(|failed| failed as f64);
        table.rows.push(row);
    }
}

/// A heading can be several words, with as little as one space before the next. It ends at a unit,
/// or at one of the words that stand alone.
fn columns(header: &str) -> Vec<String> {
    let mut columns = vec![String::new()];
    for word in header.to_lowercase().split_whitespace().take(200) {
        columns.last_mut().into_iter().for_each(|column| column.push_str(word));
        if word.ends_with(')') || word.ends_with("/s") || ["size", "iterations", "validation"].contains(&word)
        {
            columns.push(String::new());
        }
    }
    columns.retain(|column| !column.is_empty());
    columns
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &str) -> Table {
        let mut tables = Vec::new();
        let mut parser = Parser::default();
        for line in text.lines() {
            parser.line(line, &mut tables);
        }
        assert_eq!(tables.len(), 1);
        tables.remove(0)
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
        assert_eq!((row.size, row.series.as_str(), row.first.algbw), (8, "MPI_CHAR", Some(2.5)));
        let latency =
            table("# OSU MPI Latency Test\n# Size  Avg Latency(us)  Validation\n4 1.5 Pass\n8 1.6 Fail");
        assert_eq!((latency.rows[0].first.time_us, latency.wrong_size), (Some(1.5), Some(8)));
    }

    #[test]
    fn a_row_without_its_figure_is_cut() {
        for row in ["8", "8 nan"] {
            let table = table(&format!("# OSU MPI Latency Test\n# Size Latency (us)\n4 1.5\n{row}"));
            assert_eq!((table.rows.len(), table.cut_row), (1, Some(8)));
        }
    }
}
