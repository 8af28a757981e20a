//! From what a log holds, and how its process ended, to a verdict. A pass has to be proved.

use super::job::{Job, flag_value};
use super::log::signs::Sighting;
use super::log::{Log, MAX_ROWS, MAX_TABLES, Sweep, Table};
use super::{Judgement, Row, Verdict, emulation, gtest};
use crate::host::Gpu;
use crate::launch::Ending;
use crate::recipe::bench::{Judge, MinBusbw};
use crate::text::{count, duration, parse_size, some_of};

pub const NO_MPI: &str = "the processes ran as separate one-rank jobs: was the program built without MPI, or with another MPI than mpirun's?";

/// A saved log: the verdict on the whole, and on each run in it.
pub fn saved(log: &Log, ranks: Option<u32>) -> (Judgement, Vec<Judgement>) {
    let (mut whole, mut runs) = found_in(log, ranks);
    if log.tables.is_empty() && !log.gtest.is_empty() {
        judge_sign(&log.certain_failure, &mut whole);
    }
    if log.is_emulated {
        runs.iter_mut().chain([&mut whole]).for_each(emulation::drop_times);
        whole.find(Verdict::Pass, emulation::CAVEAT);
    }
    if !log.has_results() {
        whole.find(
            Verdict::Invalid,
            "the log holds no table of rccl-tests, nccl-tests or OSU, and no results of GoogleTest",
        );
    }
    if ranks != Some(1) && are_one_rank_jobs(log) {
        whole.find(Verdict::Invalid, format_args!("{NO_MPI} If they were meant to, say --ranks 1."));
    }
    if ranks.is_some() && log.tables.iter().any(|table| table.kind == Judge::Osu) {
        whole.find(Verdict::Pass, "OSU does not list its ranks, so their number was not checked");
    }
    explain(&mut whole, log);
    emulation::overrule(&mut whole, &log.emulator_lacks);
    (whole, runs)
}

/// The verdict on whatever results a log holds, and on each of its tables.
fn found_in(log: &Log, ranks: Option<u32>) -> (Judgement, Vec<Judgement>) {
    // Whoever reads a log may count its processes or its GPUs.
    let processes = |table: &Table| {
        ranks.map(|ranks| {
            if ranks as usize == table.ranks.len() { ranks / table.ranks_per_process.max(1) } else { ranks }
        })
    };
    let runs: Vec<Judgement> = log.tables.iter().map(|table| judge_table(table, processes(table))).collect();
    if log.gtest.is_empty() {
        return (merge(log, &runs), runs);
    }
    let mut whole = gtest::judge(&log.gtest);
    if !runs.is_empty() {
        let tables = merge(log, &runs);
        whole.verdict = whole.verdict.max(tables.verdict);
        whole.diagnosis.extend(tables.diagnosis);
    }
    (whole, runs)
}

fn are_one_rank_jobs(log: &Log) -> bool {
    let is_alone = |table: &Table| table.ranks.len() <= 1 && table.kind == Judge::RcclTests;
    log.tables.len() > 1 && log.tables.iter().all(is_alone)
}

/// A job that has just run. `library_faults` says which libraries were not the expected ones.
pub fn live(job: &Job, log: &Log, ending: &Ending, library_faults: &[String], gpus: &[Gpu]) -> Judgement {
    let ranks = job.launch.ranks();
    let mut whole = match job.judge {
        Judge::RcclTests | Judge::Osu => its_one_table(job, log),
        Judge::Gtest => gtest::judge(&log.gtest),
        // A pipe or a script can hide a status, but not the results that were printed.
        Judge::Exit if log.has_results() => found_in(log, None).0,
        Judge::Exit => Judgement::new(Verdict::Pass),
    };
    if job.judge == Judge::Exit && ranks > 1 && are_one_rank_jobs(log) {
        whole.find(Verdict::Invalid, NO_MPI);
    }
    if job.judge != Judge::RcclTests {
        whole.ranks = Some(ranks);
    }
    judge_ending(job, log, ending, &mut whole);
    if matches!(job.judge, Judge::Exit | Judge::Gtest) && log.tables.is_empty() && ending.troubles.is_empty()
    {
        match (&log.certain_failure, &log.early_failure) {
            (Some(_), _) => judge_sign(&log.certain_failure, &mut whole),
            // A program that rocstack cannot read may print such a line on purpose.
            (None, Some(sign)) if !ending.out_of_memory => {
                whole.find(Verdict::Pass, format_args!("the log says: {}", sign.line))
            }
            (None, _) => {}
        }
    }
    // All else that went wrong followed from these.
    if !ending.troubles.is_empty() && !ending.out_of_memory {
        whole.verdict = match whole.verdict {
            verdict @ (Verdict::Wrong | Verdict::Timeout) => verdict,
            _ => Verdict::Fail,
        };
    }
    let first = usize::from(whole.verdict > Verdict::Fail);
    whole.diagnosis.splice(first..first, ending.troubles.clone());
    // A rank that died early has loaded nothing, and that is not news.
    for fault in library_faults.iter().filter(|fault| ending.status == 0 || !fault.contains("never loaded")) {
        whole.find(Verdict::Invalid, fault);
    }
    let is_emulated = job.launch.emulated.is_some();
    match (whole.verdict, &job.expect.min_busbw) {
        (Verdict::Pass, Some(_)) if is_emulated => {
            whole.find(Verdict::Pass, "min_busbw does not apply to an emulated run")
        }
        (Verdict::Pass, Some(floor)) => judge_speed(floor, gpus, &mut whole),
        (Verdict::Timeout, _) if is_emulated => whole.find(
            Verdict::Pass,
            "Emulated GPUs are slow. If it was still printing, give it smaller sizes in `emulated_args`.",
        ),
        _ => {}
    }
    explain(&mut whole, log);
    emulation::overrule(&mut whole, &log.emulator_lacks);
    whole
}

/// A bench must print one table of its judge's kind, for all of its ranks and sizes.
fn its_one_table(job: &Job, log: &Log) -> Judgement {
    let ranks = job.launch.ranks();
    let tables: Vec<&Table> = log.tables.iter().filter(|table| table.kind == job.judge).collect();
    let runs: Vec<Judgement> = tables.iter().map(|table| judge_table(table, Some(ranks))).collect();
    let mut whole = merge(log, &runs);
    match tables[..] {
        [] => whole.find(Verdict::Invalid, "it printed no table"),
        [table] if job.judge == Judge::Osu => osu_end(table, job, &mut whole),
        [table] => rccl_range(table, job, &mut whole),
        _ => {
            // Where copies interleave, one's head can be cut into two tables.
            let headers = tables
                .iter()
                .filter(|table| table.sweep.is_some() || table.kind == Judge::Osu)
                .count()
                .max(2);
            whole.diagnosis.truncate(usize::from(whole.verdict > Verdict::Invalid));
            let are_alone =
                ranks > 1 && tables.iter().all(|table| table.ranks.len() <= table.ranks_per_process as usize);
            let cause = if are_alone { format!("; {NO_MPI}") } else { String::new() };
            whole.find(Verdict::Invalid, format_args!("it printed {headers} headers instead of one{cause}"));
        }
    }
    whole
}

fn merge(log: &Log, runs: &[Judgement]) -> Judgement {
    let worst = runs.iter().max_by_key(|run| run.verdict);
    let mut whole = worst.cloned().unwrap_or_else(|| Judgement::new(Verdict::Pass));
    if runs.len() > 1 {
        whole.rows = runs.iter().flat_map(|run| run.rows.clone()).collect();
        let mut numbered: Vec<_> = runs.iter().zip(1..).collect();
        numbered.sort_by_key(|(run, _)| std::cmp::Reverse(run.verdict));
        whole.diagnosis = numbered
            .iter()
            .flat_map(|(run, n)| run.diagnosis.iter().map(move |why| format!("run {n}: {why}")))
            .take(20)
            .collect();
    }
    judge_sign(&log.early_failure, &mut whole);
    if log.too_long {
        whole.find(
            Verdict::Invalid,
            format_args!("the log was read only as far as its first {MAX_ROWS} rows or {MAX_TABLES} tables"),
        );
    }
    whole
}

fn judge_sign(sign: &Option<Sighting>, judgement: &mut Judgement) {
    if let Some(Sighting { verdict: Some(verdict), line, .. }) = sign {
        judgement.find(*verdict, format_args!("the log says: {line}"));
    }
}

fn explain(judgement: &mut Judgement, log: &Log) {
    let relevant = log.explanations.iter().filter(|sign| sign.always || judgement.verdict.is_bad());
    judgement
        .diagnosis
        .extend(relevant.filter_map(|sign| sign.explanation.map(String::from)).collect::<Vec<_>>());
}

fn judge_table(table: &Table, processes: Option<u32>) -> Judgement {
    let mut run =
        Judgement { avg_busbw: table.avg_busbw, rows: table.rows.clone(), ..Judgement::new(Verdict::Pass) };
    run.ranks = u32::try_from(table.ranks.len()).ok().filter(|ranks| *ranks > 0);
    match (table.wrong_size, table.footer_ok) {
        (Some(size), _) => run.find(Verdict::Wrong, format_args!("values were wrong at {size} bytes")),
        (None, Some(false)) => run.find(Verdict::Wrong, "the footer reports values out of bounds"),
        _ => {}
    }
    judge_sign(&table.failure, &mut run);
    let gaps = if table.kind == Judge::Osu { osu_gaps(table) } else { rccl_gaps(table, processes) };
    gaps.into_iter().for_each(|gap| run.find(Verdict::Invalid, gap));
    if table.unchecked {
        run.find(Verdict::Pass, "values were not checked (-c 0)");
    }
    run
}

/// What an rccl-tests table lacks to be a proof.
fn rccl_gaps(table: &Table, processes: Option<u32>) -> Vec<String> {
    let (mut gaps, listed) = (Vec::new(), table.ranks.len());
    if table.rows.is_empty() && table.footer_ok.is_none() {
        let place = match table.cut_row {
            Some(size) => format!("in its first row, of {size} bytes"),
            None if table.has_header => "after the table's header, with no row".to_owned(),
            None => "before the table".to_owned(),
        };
        return vec![format!("the output stops {place}: the run hung or was cut short")];
    }
    match processes.map(|processes| processes.saturating_mul(table.ranks_per_process) as usize) {
        _ if listed == 0 => gaps.push("it lists no ranks".to_owned()),
        _ if table.repeats_a_rank => gaps.push(format!("it lists a rank twice; {NO_MPI}")),
        Some(expected) if expected != listed => {
            let hint = if listed == table.ranks_per_process as usize {
                format!("; {NO_MPI}")
            } else {
                String::new()
            };
            gaps.push(format!("it lists {}, and {expected} were expected{hint}", count(listed, "rank")));
        }
        _ if table.ranks.last().is_some_and(|last| *last as usize != listed - 1) => {
            gaps.push("ranks are missing from its list".to_owned())
        }
        _ => {}
    }
    match table.sweep {
        Some(sweep) => gaps.extend(sweep_gap(sweep, &table.rows, listed as u64)),
        None => gaps.push("the line that announces its sizes is missing".to_owned()),
    }
    let lacks_figures =
        |row: &&Row| row.size > 0 && (row.first.time_us.is_none() || row.bandwidth().is_none());
    if let Some(row) = table.rows.iter().find(lacks_figures) {
        gaps.push(format!("its row for {} bytes has no number for its time or bandwidth", row.size));
    }
    if !table.rows.is_empty() && table.rows.iter().all(|row| row.size == 0) {
        gaps.push("every row has size 0, so no value was sent".to_owned());
    }
    if table.footer_ok.is_none() || table.avg_busbw.is_none() {
        gaps.push("its footer is missing".to_owned());
    }
    gaps
}

/// The rows must be the whole sweep, once or several times: once for each type, operation or cycle.
fn sweep_gap(sweep: Sweep, rows: &[Row], ranks: u64) -> Option<String> {
    let next = |size: &u64| {
        if sweep.by_factor { size.checked_mul(sweep.step) } else { size.checked_add(sweep.step) }
            .filter(|next| next > size)
    };
    let sizes: Vec<u64> = std::iter::successors(Some(sweep.min), next)
        .take_while(|size| *size <= sweep.max)
        .take(MAX_ROWS + 2)
        .collect();
    // A size is rounded down to 16 bytes for each rank, and by alltoallv to nothing while it is small.
    let ranks = ranks.max(1);
    let fits = |asked: u64, printed: u64| {
        printed <= asked && (asked - printed < 16 * ranks || printed == 0 && asked < 4 * ranks * ranks)
    };
    let whole_sweeps = rows.len().div_ceil(sizes.len().max(1)).max(1) * sizes.len();
    let missing = sizes
        .iter()
        .cycle()
        .take(whole_sweeps)
        .enumerate()
        .find(|(at, size)| !rows.get(*at).is_some_and(|row| fits(**size, row.size)));
    match missing {
        Some((_, size)) => {
            Some(format!("its row for {size} bytes is missing ({} of {whole_sweeps} rows)", rows.len()))
        }
        None => sizes.is_empty().then(|| "it announces no sizes".to_owned()),
    }
}

/// The sweep that has to be complete is the one announced, which a wrapper script may have changed.
fn rccl_range(table: &Table, job: &Job, judgement: &mut Judgement) {
    let Some(sweep) = table.sweep.filter(|_| !table.reduced) else { return };
    let asked =
        |short, long| flag_value(&job.launch.argv, short, long).and_then(|size| parse_size(size).ok());
    if asked("-b", "--minbytes").is_some_and(|min| min != sweep.min)
        || asked("-e", "--maxbytes").is_some_and(|max| max != sweep.max)
    {
        judgement.find(
            Verdict::Pass,
            format_args!(
                "it swept from {} to {} bytes, which is not what its -b and -e ask for",
                sweep.min, sweep.max
            ),
        );
    }
}

/// OSU announces no sizes and has no footer, but its sizes double.
fn osu_gaps(table: &Table) -> Vec<String> {
    let skipped = table.rows.windows(2).find(|pair| pair[1].size > pair[0].size.saturating_mul(2).max(4));
    let gaps = [
        table.rows.is_empty().then(|| "its table has no rows".to_owned()),
        table.cut_row.map(|size| format!("its row for {size} bytes is cut short")),
        skipped.map(|pair| format!("its row for {} bytes is missing", pair[0].size.saturating_mul(2))),
    ];
    gaps.into_iter().flatten().collect()
}

/// With the command at hand, the last size is known too: that of `-m [MIN:]MAX`, or at least 1 MiB.
fn osu_end(table: &Table, job: &Job, judgement: &mut Judgement) {
    let argv = &job.launch.argv;
    let asked =
        flag_value(argv, "-m", "--message-size").and_then(|range| range.rsplit(':').next()?.parse().ok());
    let by_default = (job.bin.contains("osu_") && !job.bin.contains("_op") && !job.bin.contains("_cas"))
        .then_some(1u64 << 20);
    let is_limited = flag_value(argv, "-M", "--mem-limit").is_some();
    if let (Some(last), Some(max), false) = (table.rows.last(), asked.or(by_default), is_limited)
        && last.size > 0
        && last.size.saturating_mul(2) <= max
    {
        judgement.find(Verdict::Invalid, format_args!("its table ends at {} bytes, before {max}", last.size));
    }
}

/// Status 137 is the same for the kernel's memory killer, for SIGKILL and for `exit(137)`, so the
/// cause comes from the engine, the clock and mpirun's own words.
fn judge_ending(job: &Job, log: &Log, ending: &Ending, judgement: &mut Judgement) {
    if ending.out_of_memory || ending.timed_out.is_some() {
        // What the log says of signals is only the aftermath.
        judgement.verdict = if judgement.verdict == Verdict::Wrong {
            Verdict::Wrong
        } else {
            judgement.verdict.min(Verdict::Fail)
        };
    }
    if let Some(limit) = ending.timed_out {
        let killed = if ending.killed {
            format!(", ignored SIGTERM for {}, and was killed", duration(job.limits.kill_after))
        } else {
            String::new()
        };
        judgement.find(
            Verdict::Timeout,
            format_args!(
                "it was still running after {}{killed}; its processes are listed at the end of the log",
                duration(limit)
            ),
        );
    }
    if ending.out_of_memory {
        let limit = job.launch.memory.map_or("the host's memory".to_owned(), |bytes| {
            format!("its memory limit of {}", crate::text::size(bytes))
        });
        let place = if ending.starved.is_empty() {
            String::new()
        } else {
            format!(" on {}", some_of(&ending.starved, 16))
        };
        judgement
            .find(Verdict::Oom, format_args!("the kernel killed a process{place} for going over {limit}"));
    }
    if ending.status == 0 || ending.out_of_memory || ending.timed_out.is_some() || !ending.troubles.is_empty()
    {
        return;
    }
    let signs = || log.tables.iter().map(|table| &table.failure).chain([&log.early_failure]).flatten();
    let said_crash = signs().any(|sign| sign.verdict == Some(Verdict::Crash));
    let said_exit = signs().any(|sign| sign.line.contains("non-zero status"));
    let faults = [(4, "SIGILL"), (6, "SIGABRT"), (7, "SIGBUS"), (8, "SIGFPE"), (11, "SIGSEGV")];
    let signal = ending.status - 128;
    match faults.iter().find(|(number, _)| *number == signal) {
        Some((_, name)) if said_crash || !said_exit => {
            judgement.find(Verdict::Crash, format_args!("it died of {name}"))
        }
        None if said_crash && signal > 0 => {
            judgement.find(Verdict::Crash, format_args!("a rank died of signal {signal}"))
        }
        _ => judgement.find(Verdict::Fail, format_args!("it exited with status {}", ending.status)),
    }
}

fn judge_speed(floor: &MinBusbw, gpus: &[Gpu], judgement: &mut Judgement) {
    let floor = match floor {
        MinBusbw::Always(floor) => Some(*floor),
        MinBusbw::ByTarget(floors) => {
            gpus.iter().filter_map(|gpu| floors.get(&gpu.gfx).copied()).reduce(f64::min)
        }
    };
    let largest = judgement.largest_row().map(|row| row.size);
    let slowest = judgement
        .rows
        .iter()
        .filter(|row| Some(row.size) == largest)
        .flat_map(Row::halves)
        .filter_map(|half| half.bandwidth())
        .reduce(f64::min);
    match (floor, largest.zip(slowest)) {
        (None, _) => judgement.find(Verdict::Pass, "min_busbw has no figure for this host's gfx target"),
        (Some(_), None) => {
            judgement.find(Verdict::Invalid, "min_busbw is expected, but no bandwidth was read")
        }
        (Some(floor), Some((size, bandwidth))) if bandwidth < floor => {
            judgement.find(
                Verdict::Slow,
                format_args!("{bandwidth} GB/s at {size} bytes is under the expected {floor} GB/s"),
            );
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::bench::log::rccl::tests::LOG;
    use crate::launch::{Launch, Mpirun};

    fn job(judge: Judge) -> Job {
        let mpirun = Mpirun { ranks: 2, args: Vec::new(), other: None };
        Job { judge, ..Job::of_command(Launch { mpirun: Some(mpirun), ..Launch::default() }) }
    }

    fn verdict(job: &Job, text: &str, ending: &Ending) -> Verdict {
        live(job, &Log::read(text.as_bytes()).unwrap(), ending, &[], &[]).verdict
    }

    #[test]
    fn a_live_run_and_its_saved_log_get_one_verdict() {
        let without =
            |part: &str| LOG.lines().filter(|line| !line.contains(part)).collect::<Vec<_>>().join("\n");
        for (text, expected) in [
            (LOG.to_owned(), Verdict::Pass),
            (without("nThread"), Verdict::Invalid),
            (without("2048 512"), Verdict::Invalid),
            (without("Out of bounds"), Verdict::Invalid),
            (without("Rank 0"), Verdict::Invalid),
            (LOG.replace("20.0", "nan"), Verdict::Invalid),
            (LOG.replace("8.0 0", "8.0 1"), Verdict::Wrong),
            (LOG.replace("0 OK", "1 FAILED") + "Segmentation fault", Verdict::Wrong),
            (LOG.to_owned() + "Segmentation fault", Verdict::Crash),
        ] {
            for judge in [Judge::RcclTests, Judge::Exit] {
                assert_eq!(verdict(&job(judge), &text, &Ending::default()), expected, "{judge:?}\n{text}");
            }
            assert_eq!(saved(&Log::read(text.as_bytes()).unwrap(), Some(2)).0.verdict, expected, "{text}");
        }
    }

    #[test]
    fn a_good_table_does_not_excuse_a_bad_end() {
        let with_status = |status| Ending { status, ..Ending::default() };
        for (ending, expected) in [
            (with_status(1), Verdict::Fail),
            (with_status(137), Verdict::Fail),
            (with_status(139), Verdict::Crash),
            (Ending { out_of_memory: true, ..with_status(0) }, Verdict::Oom),
            (Ending { timed_out: Some(Duration::from_secs(1)), ..with_status(0) }, Verdict::Timeout),
            (Ending { troubles: vec!["b was lost".into()], ..with_status(0) }, Verdict::Fail),
        ] {
            assert_eq!(verdict(&job(Judge::RcclTests), LOG, &ending), expected, "{ending:?}");
        }
    }

    #[test]
    fn a_floor_is_held_against_the_slower_half_of_the_largest_size() {
        let mut job = job(Judge::RcclTests);
        for (floor, expected) in [(6.0, Verdict::Pass), (6.1, Verdict::Slow)] {
            job.expect.min_busbw = Some(MinBusbw::Always(floor));
            assert_eq!(verdict(&job, LOG, &Ending::default()), expected);
        }
    }
}
