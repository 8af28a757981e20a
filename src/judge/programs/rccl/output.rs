//! Reads the output of rccl-tests and nccl-tests, of any age, into tables.

use std::collections::BTreeSet;

use super::rows::RowReader;
use crate::judge::programs::{RowBudget, number};
use crate::model::bench::MAX_RANKS;
use crate::model::judgement::Row;

/// The sizes that a run announces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SizeRange {
    pub min: u64,
    pub max: u64,
    pub step: u64,
    pub by_factor: bool,
}

impl SizeRange {
    pub fn sizes(self) -> impl Iterator<Item = u64> {
        let next = move |size: &u64| {
            let next = if self.by_factor {
                size.checked_mul(self.step)
            } else {
                size.checked_add(self.step)
            };
            next.filter(|next| next > size)
        };
        std::iter::successors(Some(self.min), next).take_while(move |size| *size <= self.max)
    }
}

/// The output of one run.
#[derive(Debug, Default)]
pub struct Table {
    pub sweep: Option<SizeRange>,
    /// Threads times GPUs: the ranks that each process stands for.
    pub ranks_per_process: u32,
    pub ranks: BTreeSet<u32>,
    pub repeats_a_rank: bool,
    /// The program has lowered its largest size for lack of memory.
    pub is_reduced: bool,
    pub is_unchecked: bool,
    pub has_header: bool,
    pub rows: Vec<Row>,
    /// The size of the last row that was started and never finished.
    pub cut_row: Option<u64>,
    /// The first size with wrong values.
    pub wrong_size: Option<u64>,
    /// Whether the footer says that all values were right.
    pub footer_ok: Option<bool>,
    pub avg_busbw: Option<f64>,
    /// The JSON file says that the average is under `NCCL_TESTS_MIN_BW`.
    pub is_under_own_floor: bool,
}

impl Table {
    /// Each process lists its ranks in 2,048 bytes, and puts `...` where those run out. This adds the rest of
    /// that process's ranks, and returns whether there could be such a cut here.
    fn complete_cut_rank_list(&mut self) -> bool {
        /// No fewer lines can fill that many bytes.
        const FEWEST: u32 = 6;
        let each = self.ranks_per_process.max(1);
        let Some(&last) = self.ranks.last().filter(|_| !self.has_header) else {
            return false;
        };
        if last % each + 1 < FEWEST || (last + 1).is_multiple_of(each) {
            return false;
        }
        let end = (last - last % each).saturating_add(each).min(MAX_RANKS);
        self.ranks.extend(last..end);
        true
    }
}

/// A line that starts with `#`.
struct Comment<'a> {
    text: &'a str,
    words: Vec<&'a str>,
}

impl<'a> Comment<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            text: text.trim(),
            words: text
                .split_whitespace()
                .map(|word| word.trim_end_matches(':'))
                .collect(),
        }
    }

    fn word_after(&self, name: &str) -> Option<&'a str> {
        self.words
            .get(self.words.iter().position(|word| *word == name)? + 1)
            .copied()
    }

    fn integer_after(&self, name: &str) -> Option<u64> {
        self.word_after(name)?.parse().ok()
    }

    fn number_after_colon(&self) -> Option<f64> {
        number(self.text.split_once(':')?.1.split_whitespace().next()?)
    }

    /// "nThread 1 nGpus 1 minBytes 8 maxBytes 64 step: 2(factor) ..."
    fn is_settings(&self) -> bool {
        matches!(self.words[..], ["nThread" | "nThreads", ..])
    }

    fn is_header(&self) -> bool {
        matches!(self.words[..], ["size" | "bytes", ..]) && self.words.contains(&"busbw")
    }

    fn sweep(&self) -> Option<SizeRange> {
        let (step, unit) = self.word_after("step")?.split_once('(')?;
        Some(SizeRange {
            min: self.integer_after("minBytes")?,
            max: self.integer_after("maxBytes")?,
            step: step.parse().ok()?,
            by_factor: unit.starts_with("factor"),
        })
    }

    fn ranks_per_process(&self) -> u32 {
        let counts = ["nThread", "nThreads", "nGpus", "nRanks"].map(|name| {
            self.integer_after(name)
                .and_then(|count| u32::try_from(count).ok())
        });
        counts.into_iter().flatten().fold(1, u32::saturating_mul)
    }
}

#[derive(Default)]
pub struct Parser {
    pub tables: Vec<Table>,
    pub(in crate::judge::programs) budget: RowBudget,
    rows: RowReader,
}

impl Parser {
    pub fn read_line(&mut self, line: &str) {
        if !self.budget.allows_more(self.tables.len()) {
            return;
        }
        let line = line.trim();
        if line.ends_with("...")
            && self
                .tables
                .last_mut()
                .is_some_and(Table::complete_cut_rank_list)
        {
            return;
        }
        if line.starts_with('#') || line.starts_with("Out of bounds") {
            self.read_comment(&Comment::new(line.strip_prefix('#').unwrap_or(line)));
        } else if let Some(table) = self.tables.last_mut()
            && table.has_header
            && table.footer_ok.is_none()
            && let Some(row) = self.rows.read_piece(line, table)
        {
            table.rows.push(row);
            self.budget.rows += 1;
        }
    }

    /// A run's head is a title, its settings and a header, and any may be missing. A new run starts at a part that the
    /// last run has already had or passed.
    fn starts_a_run(&self, comment: &Comment<'_>) -> bool {
        let still_in_head = self
            .tables
            .last()
            .filter(|table| !table.has_header && table.footer_ok.is_none());
        comment.text.starts_with("Collective test starting")
            || comment.is_settings() && still_in_head.is_none_or(|table| table.sweep.is_some())
            || comment.is_header() && still_in_head.is_none()
    }

    fn read_comment(&mut self, comment: &Comment<'_>) {
        if self.starts_a_run(comment) {
            self.tables.push(Table {
                ranks_per_process: 1,
                ..Table::default()
            });
            self.rows.cells.clear();
        }
        let Some(table) = self.tables.last_mut() else {
            return;
        };
        match comment.words[..] {
            _ if comment.is_settings() => {
                table.sweep = comment.sweep();
                table.ranks_per_process = comment.ranks_per_process();
                table.is_unchecked = comment.integer_after("validation") == Some(0);
            }
            _ if comment.is_header() => {
                self.rows.set_columns(&comment.words);
                table.has_header = true;
            }
            ["Rank", rank, ..] => {
                if let Ok(rank @ ..MAX_RANKS) = rank.parse() {
                    table.repeats_a_rank |= !table.ranks.insert(rank);
                }
                self.rows.remember_host(comment.word_after("on"));
            }
            ["Reducing", "maxBytes", ..] => {
                if let (Some(sweep), Some(max)) = (&mut table.sweep, comment.integer_after("to")) {
                    sweep.min = sweep.min.min(max);
                    sweep.max = max;
                    table.is_reduced = true;
                }
            }
            ["Out", "of", "bounds", ..] => {
                if let Some(wrong) = comment.number_after_colon() {
                    table.footer_ok = Some(
                        table.footer_ok != Some(false)
                            && wrong == 0.0
                            && !comment.text.contains("FAILED"),
                    );
                }
            }
            ["Avg", "bus", "bandwidth", ..] => table.avg_busbw = comment.number_after_colon(),
            _ => {}
        }
    }
}

#[cfg(test)]
pub mod tests {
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
        let mut parser = Parser::default();
        for line in text.lines() {
            parser.read_line(line);
        }
        parser.tables
    }

    #[test]
    fn a_whole_table_is_read() {
        let [table] = &tables(LOG)[..] else {
            panic!("not one table")
        };
        assert_eq!(
            table.sweep,
            Some(SizeRange {
                min: 1024,
                max: 2048,
                step: 2,
                by_factor: true
            })
        );
        assert_eq!(
            (table.ranks.len(), table.footer_ok, table.avg_busbw),
            (2, Some(true), Some(5.0))
        );
        let row = &table.rows[1];
        assert_eq!(
            (row.size, row.count, row.series.as_str()),
            (2048, Some(512), "float sum")
        );
        assert_eq!(
            (row.first.busbw, row.in_place.unwrap().busbw),
            (Some(6.0), Some(8.0))
        );
        assert_eq!(tables(&LOG.repeat(2)).len(), 2);
    }

    #[test]
    fn other_output_may_cut_into_a_row() {
        let cut = LOG.replace(
            "-1 10.0 1.0 2.0 0 ",
            "-1node7:10:10 [0] NCCL INFO x\n10.0 1.0 2.0 0node7:11:11 y\n",
        );
        assert_eq!(tables(&cut)[0].rows, tables(LOG)[0].rows);
    }

    #[test]
    fn wrong_values_count_in_a_row_that_never_ends() {
        let table = tables(&LOG.replace("6.0 0 21.0 7.0 8.0 0", "6.0 3")).remove(0);
        assert_eq!(
            (table.wrong_size, table.cut_row, table.rows.len()),
            (Some(2048), Some(2048), 1)
        );
    }

    #[test]
    fn a_rank_list_that_is_cut_counts_all_of_that_process() {
        let listed = |first: u32| {
            (first..first + 23)
                .map(|rank| format!("#  Rank {rank} Pid 1\n"))
                .collect::<String>()
        };
        let head = |gpus: u32, list: String| {
            tables(&format!(
                "# nThread 1 nGpus {gpus} minBytes 8 maxBytes 8 step: 2(factor)\n{list}"
            ))
            .remove(0)
        };
        let table = head(
            32,
            format!("{}#  Rank 2...\n{}#  Ra...\n", listed(0), listed(32)),
        );
        assert_eq!((table.ranks.len(), table.repeats_a_rank), (64, false));
        assert_eq!(head(1, listed(0) + "waiting...").ranks.len(), 23);
        assert_eq!(
            head(32, "#  Rank 0 Pid 1\nwaiting...".to_owned())
                .ranks
                .len(),
            1
        );
    }
}
