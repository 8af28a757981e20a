//! The judge of the Intel MPI Benchmarks. A pass needs a whole table for each benchmark that the run was asked
//! for, and its last line.

mod benchmarks;

use itertools::Itertools;

use self::benchmarks::Benchmarks;
use super::rccl::NO_MPI;
use super::{Judge, JudgeKind, ProgramResults, RowBudget, Subject, not_one_table, number};
use crate::judge::assessment::Assessment;
use crate::judge::output::quotable;
use crate::model::judgement::{Measure, Row, Verdict};

pub const KIND: JudgeKind = JudgeKind {
    name: "imb",
    claims: |name| name.starts_with("IMB-"),
    new: || Box::new(Imb::default()),
};

/// The atomic operations, which have one element whatever sizes the run has.
const OF_ONE_SIZE: [&str; 2] = ["Fetch_and_op", "Compare_and_swap"];

#[derive(Default)]
struct Imb {
    runs: Vec<ImbRun>,
    budget: RowBudget,
}

/// The output of one program.
#[derive(Default)]
struct ImbRun {
    largest_size: Option<u64>,
    benchmarks: Benchmarks,
    tables: Vec<Table>,
    has_ended: bool,
}

/// One benchmark with one number of processes.
#[derive(Default)]
struct Table {
    name: String,
    /// Such as AGGREGATE.
    mode: String,
    processes: u32,
    groups: u32,
    /// The number of processes that take no part.
    waiting: u32,
    columns: Vec<String>,
    rows: Vec<Row>,
    /// The first row that has words or nothing in place of its figures.
    broken_row: Option<String>,
}

impl Judge for Imb {
    fn line(&mut self, line: &str) {
        let line = line.trim();
        let is_title = line.starts_with('#') && line.contains("(R) MPI Benchmark");
        if !is_title && self.runs.is_empty() || !self.budget.allows_more(self.runs.len()) {
            return;
        }
        if is_title {
            self.runs.push(ImbRun::default());
        }
        if let Some(run) = self.runs.last_mut().filter(|run| !run.has_ended) {
            self.budget.rows += usize::from(run.read_line(line));
        }
    }

    fn runs(&self) -> usize {
        self.runs.len()
    }

    fn finish(self: Box<Self>, subject: Subject<'_>) -> Option<ProgramResults> {
        let runs = self.runs.iter().map(|run| run.assess(subject.ranks()));
        let runs = runs.collect_vec();
        let mut results = match (subject, runs.len()) {
            (Subject::Own(_), 0) => not_one_table(runs, "it printed no table"),
            (Subject::Own(_), titles @ 2..) => not_one_table(
                runs,
                &format!("it printed {titles} titles instead of one; {NO_MPI}"),
            ),
            (_, 0) => return None,
            _ => ProgramResults::of(runs),
        };
        self.budget.report(&mut results.whole);
        Some(results)
    }
}

impl ImbRun {
    /// Returns whether anything of the line was kept.
    fn read_line(&mut self, line: &str) -> bool {
        let words = line.split_whitespace().take(32).collect_vec();
        let count = |word: &str| word.parse().unwrap_or(0);
        self.benchmarks.line(&words);
        match (&words[..], self.tables.last_mut()) {
            (["#", "Maximum", "message", "length", .., bytes], _) => {
                self.largest_size = bytes.parse().ok()
            }
            // A stencil's name is followed by its grid.
            (["#", "Benchmarking", name, ..], _) => {
                self.tables.push(Table {
                    name: quotable(name),
                    groups: 1,
                    ..Table::default()
                });
            }
            (["#", "All", "processes", "entering", "MPI_Finalize"], _) => self.has_ended = true,
            (["#", "#processes", "=", processes, ..], Some(table)) => {
                table.processes = count(processes)
            }
            (["#", "(", waiting, "additional", ..], Some(table)) => table.waiting = count(waiting),
            (["#", "(", groups, "groups", "of", processes, ..], Some(table)) => {
                table.groups = count(groups);
                table.processes = count(processes);
            }
            (["#", "MODE:", mode], Some(table)) => table.mode = quotable(mode),
            (headings, Some(table)) if headings.contains(&"#repetitions") => {
                table.columns = headings.iter().map(|heading| quotable(heading)).collect();
            }
            ([first, second, ..], Some(table)) if first.parse::<u64>().is_ok() => {
                table.read_row(&words, second)
            }
            _ => return false,
        }
        true
    }

    fn assess(&self, expected_ranks: Option<u32>) -> Assessment {
        let mut run = Assessment {
            ranks: self.tables.iter().map(Table::ranks).max(),
            ..Assessment::default()
        };
        for table in &self.tables {
            run.rows.extend(table.rows.clone());
            if let Some(row) = table.rows.iter().find(|row| row.first.wrong > Some(0.0)) {
                run.find(
                    Verdict::Wrong,
                    format_args!("{} had defects at {} bytes", table.title(), row.size),
                );
            }
            if let Some(gap) = table.gap(self.largest_size) {
                run.invalidate(format_args!("{}: {gap}", table.title()));
            }
        }
        let names = self.tables.iter().map(|table| table.name.as_str());
        self.benchmarks
            .assess(&names.unique().collect_vec(), &mut run);
        if self.tables.is_empty() {
            run.invalidate("it has no table");
        }
        if let Some((ranks, expected)) = run.ranks.zip(expected_ranks)
            && ranks != expected
        {
            run.invalidate(format_args!(
                "it had {ranks} ranks, and {expected} were expected"
            ));
        }
        if !self.has_ended {
            run.invalidate("the output stops before MPI_Finalize");
        }
        run.keep_worst_findings(40);
        run.has_no_rows_yet = run.rows.is_empty() && !self.has_ended;
        run
    }
}

impl Table {
    fn ranks(&self) -> u32 {
        self.processes
            .saturating_mul(self.groups)
            .saturating_add(self.waiting)
    }

    /// "Allreduce, 4 processes".
    fn title(&self) -> String {
        format!(
            "{}, {} processes",
            format!("{} {}", self.name, self.mode).trim_end(),
            self.processes
        )
    }

    fn read_row(&mut self, cells: &[&str], second: &str) {
        let value = |names: &[&str]| {
            let index = names
                .iter()
                .find_map(|name| self.columns.iter().position(|column| column == name))?;
            number(cells.get(index)?)
        };
        let is_excuse = ["time-out", "out-of-mem", "int-overflow"]
            .iter()
            .any(|word| second.starts_with(word));
        if self.columns.is_empty() || number(second).is_none() && !is_excuse {
            return;
        }
        let figures = cells
            .iter()
            .take_while(|cell| number(cell).is_some())
            .count();
        if figures < self.columns.len() || value(&["#repetitions"]) == Some(0.0) {
            self.broken_row
                .get_or_insert_with(|| quotable(&cells.join(" ")));
            return;
        }
        let first = Measure {
            time_us: value(&["t_avg[usec]", "t[usec]", "t_ovrl[usec]"]),
            algbw: value(&["Mbytes/sec"]).map(|megabytes| megabytes / 1000.0),
            busbw: None,
            wrong: value(&["defects"]),
        };
        let size = value(&["#bytes"]).unwrap_or(0.0) as u64;
        self.rows.push(Row {
            size,
            series: self.title(),
            first,
            ..Row::default()
        });
    }

    /// Why the table is no proof. `largest_size` is the run's, unless the user has listed the sizes.
    fn gap(&self, largest_size: Option<u64>) -> Option<String> {
        if let Some(row) = &self.broken_row {
            return Some(format!("a row has no figures: {row}"));
        }
        let Some(last) = self.rows.last() else {
            return Some("its table has no rows".to_owned());
        };
        if self.rows.iter().all(|row| row.first.time_us == Some(0.0)) {
            return Some("every row has a time of 0".to_owned());
        }
        let has_sizes = self.columns.iter().any(|column| column == "#bytes")
            && !OF_ONE_SIZE.contains(&self.name.trim_start_matches("Multi-"));
        let largest = largest_size.filter(|_| has_sizes)?;
        if last.size < largest {
            return Some(format!(
                "its table ends at {} bytes, before {largest}",
                last.size
            ));
        }
        let mut sizes = self
            .rows
            .iter()
            .map(|row| row.size)
            .filter(|size| *size > 0)
            .tuple_windows();
        let (size, _) = sizes.find(|(size, next)| *next > size.saturating_mul(2))?;
        Some(format!(
            "its row for {} bytes is missing",
            size.saturating_mul(2)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::verdict::of_file;
    use crate::model::judgement::Judgement;

    const LOG: &str = "\
#    Intel(R) MPI Benchmarks 2021.3, MPI-1 part
# Maximum message length in bytes:   16
# List of Benchmarks to run:

# PingPong
# Barrier

#---------------------------------------------------
# Benchmarking PingPong
# #processes = 2
# ( 2 additional processes waiting in MPI_Barrier)
#---------------------------------------------------
       #bytes #repetitions      t[usec]   Mbytes/sec   defects
            0         1000         0.20         0.00      0.00
            4         1000         0.25        16.00      0.00
            8         1000         0.25        32.00      0.00
           16         1000         0.32        50.00      0.00
# Benchmarking Barrier
# #processes = 4
 #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]
         1000         0.50         0.70         0.60

# All processes entering MPI_Finalize
";

    fn judge(log: &str, ranks: u32) -> Judgement {
        of_file(log.as_bytes(), Some(ranks)).unwrap().whole
    }

    #[test]
    fn a_whole_run_passes_with_its_rows() {
        let judgement = judge(LOG, 4);
        assert_eq!(
            (judgement.verdict, judgement.ranks),
            (Verdict::Pass, Some(4))
        );
        let [.., ping, barrier] = &judgement.rows[..] else {
            panic!()
        };
        assert_eq!(
            (ping.size, ping.first.algbw, ping.series.as_str()),
            (16, Some(0.05), "PingPong, 2 processes")
        );
        assert_eq!((barrier.size, barrier.first.time_us), (0, Some(0.6)));
    }

    #[test]
    fn a_benchmark_may_be_left_out_only_if_nobody_named_it() {
        let verdict = |command: &str| {
            let log = LOG
                .replace("# Maximum", &format!("# Calling sequence was:\n\n# {command}\n# Minimum message\n# Maximum"))
                .replace("# Barrier", "# Barrier\n# Stencil3D\n# !! Benchmark Stencil3D is invalid for 4 processes !!");
            judge(&log, 4).verdict
        };
        assert_eq!(verdict("IMB-P2P -msglog 2:4 -msgwr off"), Verdict::Pass);
        assert_eq!(
            verdict("IMB-P2P pingpong Barrier stencil3d"),
            Verdict::Invalid
        );
        assert_eq!(
            verdict("/bin/IMB-P2P -iter 3 PingPong Pingpang"),
            Verdict::Invalid
        );
    }

    #[test]
    fn a_stencil_and_an_atomic_have_tables_of_their_own() {
        let more = "# Benchmarking Stencil2D (2 x 2)\n# #processes = 4\n#bytes #repetitions t[usec]\n16 3 1.5\n\
                    # Benchmarking Fetch_and_op\n# #processes = 2\n#bytes #repetitions t[usec]\n4 3 1.5\n# All";
        let judgement = judge(&LOG.replace("# All", more), 4);
        let series = judgement.rows.iter().skip(5).map(|row| &row.series);
        assert_eq!(
            series.collect_vec(),
            ["Stencil2D, 4 processes", "Fetch_and_op, 2 processes"]
        );
        assert_eq!(judgement.verdict, Verdict::Pass);
    }

    #[test]
    fn anything_less_does_not() {
        for (from, to, verdict) in [
            ("32.00      0.00", "32.00      1.00", Verdict::Wrong),
            (
                "1000         0.25        32.00      0.00",
                "time-out.; Time limit is over",
                Verdict::Invalid,
            ),
            (
                "8         1000         0.25        32.00      0.00",
                "",
                Verdict::Invalid,
            ),
            (
                "16         1000         0.32        50.00      0.00",
                "",
                Verdict::Invalid,
            ),
            (
                "# Barrier",
                "# Barrier\nInvalid benchmark name bcats",
                Verdict::Invalid,
            ),
            (
                "# Benchmarking Barrier",
                "Process 3: Got invalid buffer: ",
                Verdict::Wrong,
            ),
            ("0.32", "nan", Verdict::Invalid),
            ("# Barrier", "# Barrier\n# Bcast", Verdict::Invalid),
            ("# All processes", "", Verdict::Invalid),
        ] {
            assert_eq!(judge(&LOG.replace(from, to), 4).verdict, verdict, "{from}");
        }
        assert_eq!(judge(LOG, 8).verdict, Verdict::Invalid);
    }
}
