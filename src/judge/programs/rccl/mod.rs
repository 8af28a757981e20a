//! The judge of rccl-tests and nccl-tests. A pass needs every rank, every size and the footer.

pub mod csv;
pub mod json;
mod output;
mod rows;

use itertools::Itertools;
#[cfg(test)]
pub use output::tests::LOG;
use output::{Parser, SizeRange, Table};

use super::{Judge, JudgeKind, MAX_ROWS, ProgramResults, Subject, not_one_table};
use crate::judge::assessment::Assessment;
use crate::model::case::PlacedCase;
use crate::model::judgement::{Row, Verdict};
use crate::text::{count, flag_value, parse_size};

pub const KIND: JudgeKind = JudgeKind {
    name: "rccl-tests",
    claims: |name| name.ends_with("_perf") || name.ends_with("_perf_mpi"),
    new: || Box::new(Parser::default()),
};

pub const NO_MPI: &str = "the processes ran as separate one-rank jobs: was the program built without MPI, or with another MPI than mpirun's?";

impl Judge for Parser {
    fn line(&mut self, line: &str) {
        self.read_line(line);
    }

    fn runs(&self) -> usize {
        self.tables.len()
    }

    fn finish(self: Box<Self>, subject: Subject<'_>) -> Option<ProgramResults> {
        let Parser { tables, budget, .. } = *self;
        let mut results = match subject {
            Subject::Own(placed) => read_own(&tables, placed),
            _ if tables.is_empty() => return None,
            Subject::Script(placed) => read_script(&tables, placed),
            Subject::SavedLog(ranks) => read_saved(&tables, ranks),
        };
        budget.report(&mut results.whole);
        Some(results)
    }
}

fn read_own(tables: &[Table], placed: &PlacedCase) -> ProgramResults {
    let ranks = placed.launch.ranks();
    let mut runs = tables
        .iter()
        .map(|table| assess(table, Some(ranks)))
        .collect_vec();
    match tables {
        [] => not_one_table(runs, "it printed no table"),
        [table] => {
            check_range(table, &placed.launch.argv, &mut runs[0]);
            ProgramResults::of(runs)
        }
        _ => {
            // Where copies interleave, the head of one can be cut into two tables.
            let heads = tables.iter().filter(|table| table.sweep.is_some());
            let mut problem = format!("it printed {} headers instead of one", heads.count().max(2));
            let is_one_process =
                |table: &Table| table.ranks.len() <= table.ranks_per_process as usize;
            if ranks > 1 && tables.iter().all(is_one_process) {
                problem += &format!("; {NO_MPI}");
            }
            not_one_table(runs, &problem)
        }
    }
}

fn read_script(tables: &[Table], placed: &PlacedCase) -> ProgramResults {
    let mut results = ProgramResults::of(tables.iter().map(|table| assess(table, None)).collect());
    if placed.launch.ranks() > 1 && are_one_rank_jobs(tables) {
        results.whole.invalidate(NO_MPI);
    }
    results
}

fn read_saved(tables: &[Table], ranks: Option<u32>) -> ProgramResults {
    let mut results = ProgramResults::default();
    for table in tables {
        // --ranks may count the processes or the GPUs.
        let processes = match ranks {
            Some(gpus) if gpus as usize == table.ranks.len() => {
                Some(gpus / table.ranks_per_process.max(1))
            }
            processes => processes,
        };
        results.runs.push(assess(table, processes));
    }
    if ranks != Some(1) && are_one_rank_jobs(tables) {
        results.whole.invalidate(format_args!(
            "{NO_MPI} If they were meant to, say --ranks 1."
        ));
    }
    results
}

fn are_one_rank_jobs(tables: &[Table]) -> bool {
    tables.len() > 1 && tables.iter().all(|table| table.ranks.len() <= 1)
}

fn assess(table: &Table, processes: Option<u32>) -> Assessment {
    let mut run = Assessment {
        rows: table.rows.clone(),
        ..Assessment::default()
    };
    run.ranks = u32::try_from(table.ranks.len())
        .ok()
        .filter(|ranks| *ranks > 0);
    run.avg_busbw = table.avg_busbw;
    if let Some(size) = table.wrong_size {
        run.find_wrong_values(size);
    } else if table.footer_ok == Some(false) {
        run.find(Verdict::Wrong, "the footer reports values out of bounds");
    }
    for gap in gaps(table, processes) {
        run.invalidate(gap);
    }
    if table.is_under_own_floor {
        run.find(
            Verdict::Slow,
            "the average bus bandwidth is under NCCL_TESTS_MIN_BW",
        );
    }
    run.has_no_rows_yet = table.rows.is_empty() && table.footer_ok.is_none();
    if table.is_unchecked {
        run.remark("values were not checked (-c 0)");
    }
    run
}

/// Why a table is no proof.
fn gaps(table: &Table, processes: Option<u32>) -> Vec<String> {
    if table.rows.is_empty() && table.footer_ok.is_none() {
        let place = match table.cut_row {
            Some(size) => format!("in its first row, of {size} bytes"),
            None if table.has_header => "after the table's header, with no row".to_owned(),
            None => "before the table".to_owned(),
        };
        return vec![format!("the output stops {place}")];
    }
    let mut gaps = Vec::new();
    gaps.extend(rank_gap(table, processes));
    match table.sweep {
        Some(sweep) => gaps.extend(sweep_gap(sweep, &table.rows, table.ranks.len() as u64)),
        None => gaps.push("the line that announces its sizes is missing".to_owned()),
    }
    let lacks_figures =
        |row: &&Row| row.size > 0 && (row.first.time_us.is_none() || row.bandwidth().is_none());
    if let Some(row) = table.rows.iter().find(lacks_figures) {
        gaps.push(format!(
            "its row for {} bytes has no number for its time or bandwidth",
            row.size
        ));
    }
    if !table.rows.is_empty() && table.rows.iter().all(|row| row.size == 0) {
        gaps.push("every row has size 0, so no value was sent".to_owned());
    }
    if !table.rows.is_empty() && table.rows.iter().all(|row| row.first.time_us == Some(0.0)) {
        gaps.push("every row has a time of 0, so nothing was measured".to_owned());
    }
    if table.footer_ok.is_none() || table.avg_busbw.is_none() {
        gaps.push("its footer is missing".to_owned());
    }
    gaps
}

fn rank_gap(table: &Table, processes: Option<u32>) -> Option<String> {
    let listed = table.ranks.len();
    let Some(last) = table.ranks.last() else {
        return Some("it lists no ranks".to_owned());
    };
    if table.repeats_a_rank {
        return Some(format!("it lists a rank twice; {NO_MPI}"));
    }
    let expected = processes.map_or(listed, |processes| {
        processes.saturating_mul(table.ranks_per_process) as usize
    });
    if expected != listed {
        let mut gap = format!(
            "it lists {}, and {expected} were expected",
            count(listed, "rank")
        );
        if listed == table.ranks_per_process as usize {
            gap += &format!("; {NO_MPI}");
        }
        return Some(gap);
    }
    (*last as usize != listed - 1).then(|| "ranks are missing from its list".to_owned())
}

/// The rows must be the whole sweep, once for each type, operation or cycle.
fn sweep_gap(sweep: SizeRange, rows: &[Row], ranks: u64) -> Option<String> {
    let sizes = sweep.sizes().take(MAX_ROWS + 2).collect_vec();
    if sizes.is_empty() {
        return Some("it announces no sizes".to_owned());
    }
    let expected_rows = rows.len().max(1).next_multiple_of(sizes.len());
    for (index, size) in sizes.iter().cycle().take(expected_rows).enumerate() {
        if !rows
            .get(index)
            .is_some_and(|row| is_rounded_from(row.size, *size, ranks.max(1)))
        {
            return Some(format!(
                "its row for {size} bytes is missing ({} of {expected_rows} rows)",
                rows.len()
            ));
        }
    }
    None
}

/// A size is rounded down to 16 bytes for each rank. alltoallv rounds a small one down to nothing.
fn is_rounded_from(printed: u64, asked: u64, ranks: u64) -> bool {
    match printed {
        0 => asked < (16 * ranks).max(4 * ranks * ranks),
        // Rounding down to a multiple never takes away half.
        _ => printed <= asked && asked - printed < printed.min(16 * ranks),
    }
}

/// Remarks if the announced sizes are not those of the command, as after a wrapper script. The announced sizes are the
/// ones that must be complete.
fn check_range(table: &Table, argv: &[String], run: &mut Assessment) {
    let Some(SizeRange { min, max, .. }) = table.sweep.filter(|_| !table.is_reduced) else {
        return;
    };
    let asked = |short, long| flag_value(argv, short, long).and_then(|size| parse_size(size).ok());
    if asked("-b", "--minbytes").is_some_and(|asked| asked != min)
        || asked("-e", "--maxbytes").is_some_and(|asked| asked != max)
    {
        run.remark(format_args!(
            "it swept from {min} to {max} bytes, which is not what its -b and -e ask for"
        ));
    }
}
