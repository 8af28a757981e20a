//! Reads a bench's output, line by line and in bounded memory, into the tables that it holds.

mod clean;
pub mod gtest;
mod osu;
pub(super) mod rccl;
pub mod signs;

use std::io::Read;

use crate::error::{Context, Result};
use crate::text::{Lines, decoded};
use std::collections::BTreeSet;

use super::{Row, emulation};
use crate::recipe::bench::Judge;
use signs::Sighting;

/// Past these a log is not read on, and cannot pass.
pub const MAX_ROWS: usize = 50_000;
pub const MAX_TABLES: usize = 2_000;

/// The sizes that a run announces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sweep {
    pub min: u64,
    pub max: u64,
    pub step: u64,
    pub by_factor: bool,
}

/// The output of one run of one program.
#[derive(Clone, Debug)]
pub struct Table {
    pub kind: Judge,
    pub sweep: Option<Sweep>,
    /// Threads times GPUs: the ranks that each process stands for.
    pub ranks_per_process: u32,
    pub ranks: BTreeSet<u32>,
    pub repeats_a_rank: bool,
    /// It has shortened its sweep for want of memory.
    pub reduced: bool,
    pub has_header: bool,
    pub rows: Vec<Row>,
    /// The size of the last row that was started and never finished.
    pub cut_row: Option<u64>,
    /// The first size with wrong values.
    pub wrong_size: Option<u64>,
    /// Whether the footer says that all values were right.
    pub footer_ok: Option<bool>,
    pub avg_busbw: Option<f64>,
    pub unchecked: bool,
    /// The gravest sign of failure between its start and the next table's.
    pub failure: Option<Sighting>,
}

impl Table {
    fn new(kind: Judge) -> Self {
        Self {
            kind,
            sweep: None,
            ranks_per_process: 1,
            ranks: BTreeSet::new(),
            repeats_a_rank: false,
            reduced: false,
            has_header: false,
            rows: Vec::new(),
            cut_row: None,
            wrong_size: None,
            footer_ok: None,
            avg_busbw: None,
            unchecked: false,
            failure: None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Log {
    pub tables: Vec<Table>,
    /// The gravest sign of failure before any table.
    pub early_failure: Option<Sighting>,
    /// The first sign that no program prints on purpose.
    pub certain_failure: Option<Sighting>,
    /// The known failures that it shows, explained.
    pub explanations: Vec<Sighting>,
    pub too_long: bool,
    pub gtest: gtest::Tests,
    /// It lists a rank on an emulated GPU.
    pub is_emulated: bool,
    /// The first few instructions and calls that the emulator has said it lacks.
    pub emulator_lacks: Vec<String>,
}

#[derive(Default)]
pub struct Reader {
    log: Log,
    rccl: rccl::Parser,
    osu: osu::Parser,
    /// The rows of all tables but the last.
    earlier_rows: usize,
}

impl Reader {
    /// `line` has no line end and no colour codes.
    pub fn line(&mut self, line: &str) {
        let line = clean::clean(line);
        let log = &mut self.log;
        for sighting in signs::find(&line) {
            let gravest = log.tables.last_mut().map_or(&mut log.early_failure, |table| &mut table.failure);
            if sighting.verdict > gravest.as_ref().and_then(|known| known.verdict) {
                *gravest = Some(sighting.clone());
            }
            if sighting.certain {
                log.certain_failure.get_or_insert_with(|| sighting.clone());
            }
            if sighting.explanation.is_some()
                && !log.explanations.iter().any(|known| known.explanation == sighting.explanation)
            {
                log.explanations.push(sighting);
            }
        }
        if let Some((_, what)) = line.split_once(emulation::LACKS) {
            let what = short(what).trim().to_owned();
            if log.emulator_lacks.len() < 10 && !log.emulator_lacks.contains(&what) {
                log.emulator_lacks.push(what);
            }
        }
        log.is_emulated |= line.contains(emulation::DEVICE);
        log.gtest.line(&line);
        let before = log.tables.len();
        log.too_long |= before > MAX_TABLES
            || self.earlier_rows + log.tables.last().map_or(0, |table| table.rows.len()) > MAX_ROWS;
        if !log.too_long {
            self.osu.line(&line, &mut log.tables);
            self.rccl.line(&line, &mut log.tables);
        }
        if log.tables.len() > before {
            self.earlier_rows += before.checked_sub(1).map_or(0, |last| log.tables[last].rows.len());
        }
    }

    pub fn has_seen_gpu_stop(&self) -> bool {
        !self.log.emulator_lacks.is_empty() || self.log.certain_failure.is_some()
    }

    pub fn finish(self) -> Log {
        self.log
    }
}

/// As much of a log's text as a diagnosis quotes.
fn short(text: &str) -> String {
    text[..text.floor_char_boundary(300)].to_owned()
}

/// A number as C prints one. Unlike Rust's parser, this does not take a word such as "infinity".
fn number(token: &str) -> Option<f64> {
    token
        .starts_with(|c: char| c.is_ascii_digit())
        .then(|| token.parse().ok())?
        .filter(|value: &f64| value.is_finite())
}

impl Log {
    pub fn has_results(&self) -> bool {
        !self.tables.is_empty() || !self.gtest.is_empty()
    }

    /// A saved log, in any of the encodings that a shell or an editor gives it.
    pub fn read(input: impl Read) -> Result<Self> {
        let mut input = decoded(input);
        let (mut reader, mut lines, mut buffer) = (Reader::default(), Lines::default(), vec![0; 256 * 1024]);
        while let n @ 1.. = input.read(&mut buffer).bad_input()? {
            crate::rt::check_interrupt()?;
            lines.feed(&buffer[..n], |line| reader.line(line));
        }
        lines.finish(|line| reader.line(line));
        Ok(reader.finish())
    }
}
