//! The output of rccl-tests and nccl-tests, of any age. Columns are found by the table's header.

use std::collections::BTreeSet;

use super::{Sweep, Table, number};
use crate::bench::{Measure, Row};
use crate::recipe::bench::{Judge, MAX_RANKS};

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

#[derive(Default)]
pub struct Parser {
    /// Up to the last measure. What follows it, such as the algorithm, is not needed.
    columns: Vec<Column>,
    /// The cells so far of a row. It is printed in three pieces, and other output can fall between.
    cells: Vec<String>,
    hosts: BTreeSet<String>,
}

impl Parser {
    pub fn line(&mut self, line: &str, tables: &mut Vec<Table>) {
        let line = line.trim();
        if let Some(comment) = line.strip_prefix('#').or(line.strip_prefix("Out of bounds").map(|_| line)) {
            self.comment(comment.trim(), tables);
        } else if let Some(table) = tables
            .last_mut()
            .filter(|table| table.kind == Judge::RcclTests && table.has_header && table.footer_ok.is_none())
        {
            self.piece(line, table);
        }
    }

    fn comment(&mut self, text: &str, tables: &mut Vec<Table>) {
        let words: Vec<&str> = text.split_whitespace().map(|word| word.trim_end_matches(':')).collect();
        let after = |name: &str| {
            words.iter().position(|word| *word == name).and_then(|at| words.get(at + 1)).copied()
        };
        let integer = |name: &str| after(name).and_then(|word| word.parse::<u64>().ok());
        let is_start = matches!(words.first(), Some(&("nThread" | "nThreads")));
        let is_header = matches!(words.first(), Some(&("size" | "bytes"))) && words.contains(&"busbw");
        // A run's head has up to three parts. One that it has already had, or is past, starts the next run.
        let open = tables
            .last()
            .filter(|table| table.kind == Judge::RcclTests && !table.has_header && table.footer_ok.is_none());
        let is_title = text.starts_with("Collective test starting");
        if is_title
            || is_start && open.is_none_or(|table| table.sweep.is_some())
            || is_header && open.is_none()
        {
            tables.push(Table::new(Judge::RcclTests));
            self.cells.clear();
        }
        let Some(table) = tables.last_mut().filter(|table| table.kind == Judge::RcclTests) else { return };
        let value = || text.split_once(':').and_then(|(_, rest)| number(rest.split_whitespace().next()?));
        match words[..] {
            _ if is_start => {
                let step = after("step")
                    .and_then(|step| step.split_once('('))
                    .and_then(|(step, unit)| Some((step.parse().ok()?, unit.starts_with("factor"))));
                table.sweep = integer("minBytes")
                    .zip(integer("maxBytes"))
                    .zip(step)
                    .map(|((min, max), (step, by_factor))| Sweep { min, max, step, by_factor });
                let counts = [words[0], "nGpus", "nRanks"]
                    .map(|name| integer(name).and_then(|count| u32::try_from(count).ok()).unwrap_or(1));
                table.ranks_per_process = counts.into_iter().fold(1, u32::saturating_mul);
                table.unchecked = integer("validation") == Some(0);
            }
            _ if is_header => {
                self.columns = words.iter().map(|name| Column::named(name)).collect();
                self.columns.truncate(
                    self.columns
                        .iter()
                        .rposition(|column| *column != Column::Other)
                        .map_or(0, |last| last + 1),
                );
                table.has_header = true;
            }
            ["Rank", rank, ..] => {
                let rank = rank.parse::<u32>().ok().filter(|rank| *rank < MAX_RANKS);
                table.repeats_a_rank |= rank.is_some_and(|rank| !table.ranks.insert(rank));
                self.remember_host(after("on"));
            }
            ["Reducing", "maxBytes", ..] => {
                if let (Some(sweep), Some(max)) = (&mut table.sweep, integer("to")) {
                    (sweep.min, sweep.max, table.reduced) = (sweep.min.min(max), max, true);
                }
            }
            ["Out", "of", "bounds", ..] if value().is_some() => {
                table.footer_ok =
                    Some(table.footer_ok != Some(false) && value() == Some(0.0) && !text.contains("FAILED"))
            }
            ["Avg", "bus", "bandwidth", ..] => table.avg_busbw = value(),
            _ => {}
        }
    }

    fn remember_host(&mut self, host: Option<&str>) {
        if let Some(host) = host.filter(|host| (1..=64).contains(&host.len()) && self.hosts.len() < 1024) {
            self.hosts.insert(host.to_owned());
        }
    }

    /// Reads a line that may be a row, a piece of one, or anything else.
    fn piece(&mut self, line: &str, table: &mut Table) {
        if !line.starts_with(|c: char| c.is_ascii_digit()) {
            return;
        }
        let tokens: Vec<&str> = line.split_whitespace().take(2 * self.columns.len()).collect();
        let fits = |from: usize| {
            tokens.len() >= 3
                && self
                    .columns
                    .iter()
                    .skip(from)
                    .zip(&tokens)
                    .take(3)
                    .all(|(column, token)| column.accepts(token))
        };
        if fits(0) {
            self.cells.clear();
        } else if self.cells.is_empty() || !fits(self.cells.len()) {
            return;
        }
        for token in tokens {
            // Some versions leave the operation blank for a collective that has none.
            if self.columns.get(self.cells.len()) == Some(&Column::Op) && token.parse::<f64>().is_ok() {
                self.cells.push(String::new());
            }
            let Some(&column) = self.columns.get(self.cells.len()) else { break };
            let Some(cell) =
                Some(token).filter(|token| column.accepts(token)).or_else(|| self.unglued(token, column))
            else {
                break;
            };
            if column == Column::Wrong && number(cell).is_some_and(|wrong| wrong > 0.0) {
                table.wrong_size = table.wrong_size.or(self.cells.first().and_then(|size| size.parse().ok()));
            }
            self.cells.push(cell.to_owned());
            if cell.len() < token.len() {
                break;
            }
        }
        table.cut_row = self.cells.first().and_then(|size| size.parse().ok());
        if self.cells.len() >= self.columns.len() {
            table.rows.push(self.row());
            table.cut_row = None;
            self.cells.clear();
        }
    }

    /// The cell at the start of a token that another process's line has run into, as in `0node1:12:13`.
    fn unglued<'a>(&self, token: &'a str, column: Column) -> Option<&'a str> {
        let before_colon = token.split(':').next()?;
        let known = self
            .hosts
            .iter()
            .filter_map(|host| before_colon.strip_suffix(host.as_str()))
            .find(|cell| column.accepts(cell));
        // No count starts with a 0, and a host's name may start with a digit.
        let certain = ["N/A", "-1", "0"]
            .into_iter()
            .find(|cell| token.starts_with(cell) && !token.starts_with("0.") && column.accepts(cell));
        let longest = || {
            (1..token.len().min(24))
                .rev()
                .filter_map(|end| token.get(..end))
                .find(|cell| column.accepts(cell))
        };
        known
            .or(certain)
            .or_else(|| matches!(column, Column::Root | Column::Wrong | Column::Error).then(longest)?)
    }

    fn row(&self) -> Row {
        let (mut row, mut halves, mut series) = (Row::default(), Vec::<Measure>::new(), Vec::new());
        for (column, cell) in self.columns.iter().zip(&self.cells) {
            match (column, halves.last_mut()) {
                (Column::Size, _) => row.size = cell.parse().unwrap_or(0),
                (Column::Count, _) => row.count = cell.parse().ok(),
                (Column::Type | Column::Op | Column::Root, _)
                    if !["", "none", "-1"].contains(&cell.as_str()) =>
                {
                    series.push(cell.as_str())
                }
                (Column::Time, _) => halves.push(Measure { time_us: number(cell), ..Measure::default() }),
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

#[cfg(test)]
pub(in crate::bench) mod tests {
    use super::*;

    pub const LOG: &str = "\
# nThread 1 nGpus 1 minBytes 1024 maxBytes 2048 step: 2(factor) validation: 1
#  Rank 0 Pid 10 on node7 device 0
#  Rank 1 Pid 11 on node7 device 1
# size count type redop root time algbw busbw #wrong time algbw busbw #wrong
1024 256 float sum -1 10.0 1.0 2.0 0 11.0 3.0 4.0 0
2048 512 float sum -1 20.0 5.0 6.0 0 21.0 7.0 8.0 0
# Out of bounds values : 0 OK
# Avg bus bandwidth : 5
";

    fn tables(text: &str) -> Vec<Table> {
        let mut tables = Vec::new();
        let mut parser = Parser::default();
        for line in text.lines() {
            parser.line(line, &mut tables);
        }
        tables
    }

    #[test]
    fn a_whole_table_is_read() {
        let [table] = &tables(LOG)[..] else { panic!("not one table") };
        assert_eq!(table.sweep, Some(Sweep { min: 1024, max: 2048, step: 2, by_factor: true }));
        assert_eq!((table.ranks.len(), table.footer_ok, table.avg_busbw), (2, Some(true), Some(5.0)));
        let row = &table.rows[1];
        assert_eq!((row.size, row.count, row.series.as_str()), (2048, Some(512), "float sum"));
        assert_eq!((row.first.busbw, row.in_place.unwrap().busbw), (Some(6.0), Some(8.0)));
        assert_eq!(tables(&LOG.repeat(2)).len(), 2);
    }

    #[test]
    fn other_output_may_cut_into_a_row() {
        let cut =
            LOG.replace("-1 10.0 1.0 2.0 0 ", "-1node7:10:10 [0] NCCL INFO x\n10.0 1.0 2.0 0node7:11:11 y\n");
        assert_eq!(tables(&cut)[0].rows, tables(LOG)[0].rows);
    }

    #[test]
    fn wrong_values_count_in_a_row_that_never_ends() {
        let table = tables(&LOG.replace("6.0 0 21.0 7.0 8.0 0", "6.0 3")).remove(0);
        assert_eq!((table.wrong_size, table.cut_row, table.rows.len()), (Some(2048), Some(2048), 1));
    }
}
