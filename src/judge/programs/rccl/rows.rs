//! The rows of an rccl-tests table. Their columns are found by its header.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::output::Table;
use crate::judge::programs::number;
use crate::model::judgement::{Measure, Row};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Column {
    Size,
    Count,
    Type,
    Op,
    Root,
    Time,
    Algbw,
    Busbw,
    Wrong,
    /// The largest error, in old versions. Only the footer says whether it was too large.
    Error,
    Other,
}

impl Column {
    fn named(name: &str) -> Self {
        match name {
            "size" | "bytes" => Self::Size,
            "count" | "N" => Self::Count,
            "type" => Self::Type,
            "redop" | "op" => Self::Op,
            "root" => Self::Root,
            "time" | "cputime" => Self::Time,
            "algbw" => Self::Algbw,
            "busbw" => Self::Busbw,
            "#wrong" => Self::Wrong,
            "error" | "res" => Self::Error,
            _ => Self::Other,
        }
    }

    fn accepts(self, token: &str) -> bool {
        match self {
            Self::Size | Self::Count => token.parse::<u64>().is_ok(),
            Self::Root => token.parse::<i32>().is_ok(),
            Self::Type | Self::Op => {
                token.starts_with(char::is_alphabetic)
                    && token.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            }
            Self::Other => !token.contains(':'),
            _ => number(token).is_some() || ["N/A", "inf", "nan", "-nan"].contains(&token),
        }
    }
}

/// A row is printed in three pieces, and other output can fall between them.
#[derive(Default)]
pub struct RowReader {
    /// The columns up to the last measure. Later ones, such as the algorithm, are not needed.
    columns: Vec<Column>,
    /// The cells of the current row so far.
    pub cells: Vec<String>,
    hosts: BTreeSet<String>,
}

impl RowReader {
    pub fn set_columns(&mut self, headings: &[&str]) {
        self.columns = headings.iter().map(|name| Column::named(name)).collect();
        while self.columns.last() == Some(&Column::Other) {
            self.columns.pop();
        }
    }

    pub fn remember_host(&mut self, host: Option<&str>) {
        if let Some(host) =
            host.filter(|host| (1..=64).contains(&host.len()) && self.hosts.len() < 1024)
        {
            self.hosts.insert(host.to_owned());
        }
    }

    /// Takes a line that may be a row, a piece of one, or anything else. Returns the row that it completes.
    pub fn read_piece(&mut self, line: &str, table: &mut Table) -> Option<Row> {
        if !line.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        let tokens = line
            .split_whitespace()
            .take(2 * self.columns.len())
            .collect_vec();
        if self.fits_at(0, &tokens) {
            self.cells.clear();
        } else if self.cells.is_empty() || !self.fits_at(self.cells.len(), &tokens) {
            return None;
        }
        let has_wrong_values = self.add_cells(&tokens);
        let size = self.cells.first().and_then(|size| size.parse().ok());
        if has_wrong_values {
            table.wrong_size = table.wrong_size.or(size);
        }
        if self.cells.len() < self.columns.len() {
            table.cut_row = size;
            return None;
        }
        table.cut_row = None;
        let row = self.row();
        self.cells.clear();
        Some(row)
    }

    /// Whether the first three tokens suit the columns from `start` on.
    fn fits_at(&self, start: usize, tokens: &[&str]) -> bool {
        let mut pairs = self.columns.iter().skip(start).zip(tokens).take(3);
        tokens.len() >= 3 && pairs.all(|(column, token)| column.accepts(token))
    }

    /// Adds tokens for as long as they suit their columns. Returns whether any counts wrong values.
    fn add_cells(&mut self, tokens: &[&str]) -> bool {
        let mut has_wrong_values = false;
        for token in tokens {
            // Some versions leave the operation blank for a collective that has none.
            if self.columns.get(self.cells.len()) == Some(&Column::Op)
                && token.parse::<f64>().is_ok()
            {
                self.cells.push(String::new());
            }
            let Some(&column) = self.columns.get(self.cells.len()) else {
                break;
            };
            let Some(cell) = self.cell_in(token, column) else {
                break;
            };
            has_wrong_values |=
                column == Column::Wrong && cell.parse::<f64>().is_ok_and(|wrong| wrong != 0.0);
            self.cells.push(cell.to_owned());
            if cell.len() < token.len() {
                break;
            }
        }
        has_wrong_values
    }

    /// The token, or the start of one that another process's line has run into, as in `0node1:12:13`.
    fn cell_in<'a>(&self, token: &'a str, column: Column) -> Option<&'a str> {
        if column.accepts(token) {
            return Some(token);
        }
        let before_colon = token.split(':').next()?;
        let mut before_host = self
            .hosts
            .iter()
            .filter_map(|host| before_colon.strip_suffix(host.as_str()));
        if let Some(cell) = before_host.find(|cell| column.accepts(cell)) {
            return Some(cell);
        }
        // No count starts with a 0, and a host's name may start with a digit.
        for cell in ["N/A", "-1", "0"] {
            if token.starts_with(cell) && !token.starts_with("0.") && column.accepts(cell) {
                return Some(cell);
            }
        }
        if !matches!(column, Column::Root | Column::Wrong | Column::Error) {
            return None;
        }
        let mut longest_first = (1..token.len().min(24))
            .rev()
            .filter_map(|end| token.get(..end));
        longest_first.find(|cell| column.accepts(cell))
    }

    fn row(&self) -> Row {
        let mut row = Row::default();
        let mut halves = Vec::<Measure>::new();
        let mut series = Vec::new();
        for (column, cell) in self.columns.iter().zip(&self.cells) {
            match (column, halves.last_mut()) {
                (Column::Size, _) => row.size = cell.parse().unwrap_or(0),
                (Column::Count, _) => row.count = cell.parse().ok(),
                (Column::Type | Column::Op | Column::Root, _)
                    if !["", "none", "-1"].contains(&cell.as_str()) =>
                {
                    series.push(cell.as_str())
                }
                (Column::Time, _) => halves.push(Measure {
                    time_us: number(cell),
                    ..Measure::default()
                }),
                (Column::Algbw, Some(half)) => half.algbw = number(cell),
                (Column::Busbw, Some(half)) => half.busbw = number(cell),
                (Column::Wrong, Some(half)) => half.wrong = number(cell),
                _ => {}
            }
        }
        Row {
            series: series.join(" "),
            first: halves.first().copied().unwrap_or_default(),
            in_place: halves.get(1).copied(),
            ..row
        }
    }
}
