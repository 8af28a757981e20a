//! Text in aligned columns.

use std::fmt;
use std::fmt::Display;
use std::ops::Range;

use itertools::Itertools;
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Padding, Style};

use crate::text::printable;

#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
    right_aligned: Range<usize>,
}

impl Table {
    pub fn with_headings(headings: &[&str]) -> Self {
        let mut table = Self::default();
        table.row(headings);
        table
    }

    pub fn align_right(self, columns: Range<usize>) -> Self {
        Self {
            right_aligned: columns,
            ..self
        }
    }

    /// The cells may hold anybody's text.
    pub fn row(&mut self, cells: &[impl AsRef<str>]) {
        let cells = cells.iter().map(|cell| printable(cell.as_ref()).into());
        self.rows.push(cells.collect());
    }

    /// A row whose last cell has a line for each item of `list`.
    pub fn row_with_list(&mut self, cells: &[&str], list: &[String]) {
        self.row(cells);
        if let Some(row) = self.rows.last_mut() {
            row.push(list.iter().map(|item| printable(item)).join("\n"));
        }
    }

    /// A row after a first cell that keeps its colour.
    pub fn labelled_row(&mut self, label: impl Display, cells: &[impl AsRef<str>]) {
        self.row(cells);
        if let Some(row) = self.rows.last_mut() {
            row.insert(0, label.to_string());
        }
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = tabled::builder::Builder::from_iter(&self.rows).build();
        table.with(Style::empty()).with(Padding::new(0, 2, 0, 0));
        table.modify(Columns::new(self.right_aligned.clone()), Alignment::right());
        f.write_str(&table.to_string().lines().map(str::trim_end).join("\n"))
    }
}

/// A measurement with two decimals, or a dash.
pub fn figure(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), |value| format!("{value:.2}"))
}
