//! From a log, and how its process ended, to a verdict. A pass has to be proved.

use std::cmp::Reverse;
use std::io::Read;

use super::assessment::Assessment;
use super::judges::{Subject, rccl};
use super::libraries::WrongLibrary;
use super::output::{Log, PatternMatch, Results, Symptoms};
use super::{emulation, judges, transport};
use crate::error::{Context, Error, Result};
use crate::format::bench::MinBusbw;
use crate::format::case::{Case, Mpi};
use crate::format::host::Gpu;
use crate::format::judgement::{Row, Verdict};
use crate::format::output::JudgeOutput;
use crate::launch::{Exit, Silence, Stop};
use crate::text::decoded;
use crate::text::{duration, size};

/// The findings of so many runs of one log are enough to read.
const MAX_RUN_FINDINGS: usize = 20;

/// What is known of a case that has just run, beside its log.
pub struct Circumstances<'a> {
    pub case: &'a Case,
    pub exit: &'a Exit,
    pub wrong_libraries: &'a [WrongLibrary],
    /// Those of its first host.
    pub gpus: &'a [Gpu],
    /// How many it ran on.
    pub hosts: usize,
}

/// A saved log, or a JSON file of rccl-tests.
pub fn of_file(input: impl Read, ranks: Option<u32>) -> Result<JudgeOutput> {
    const MAX_JSON: u64 = 64 << 20;
    let mut input = decoded(input);
    let mut start = Vec::new();
    input
        .by_ref()
        .take(256)
        .read_to_end(&mut start)
        .bad_input()?;
    if !rccl::json::is_json(&start) {
        return Ok(of_saved_log(Log::read(start.chain(input))?, ranks));
    }
    input.take(MAX_JSON).read_to_end(&mut start).bad_input()?;
    if start.len() as u64 > MAX_JSON {
        return Err(Error::input(format!(
            "the JSON is over the limit of {}",
            size(MAX_JSON)
        )));
    }
    let whole = rccl::json::assess(&start, ranks).into_judgement();
    Ok(JudgeOutput {
        runs: vec![whole.clone()],
        whole,
    })
}

pub fn of_saved_log(log: Log, ranks: Option<u32>) -> JudgeOutput {
    let (results, symptoms) = log.finish(None, Subject::SavedLog(ranks));
    let mut runs = results.runs.clone();
    let mut whole = combine(&results);
    if !results.is_known {
        whole.find(
            Verdict::Invalid,
            "the log holds no table of rccl-tests, nccl-tests, OSU or IMB, and no results of GoogleTest",
        );
    }
    if !results.runs.is_empty() || !results.is_known {
        count_failures(&results.other_failures, &mut whole);
    } else {
        count_failures(symptoms.certain_failure.as_slice(), &mut whole);
    }
    if symptoms.is_emulated {
        for assessment in runs.iter_mut().chain([&mut whole]) {
            emulation::drop_times(assessment);
        }
        whole.remark(emulation::CAVEAT);
    }
    if whole.has_no_rows_yet && whole.verdict() == Verdict::Invalid {
        whole.remark("The log shows no error, so the run may have hung or been cut short.");
    }
    transport::record(&symptoms.rccl, None, &mut whole);
    explain(&symptoms, symptoms.is_emulated, &mut whole);
    JudgeOutput {
        whole: whole.into_judgement(),
        runs: runs.into_iter().map(Assessment::into_judgement).collect(),
    }
}

pub fn of_case(log: Log, circumstances: &Circumstances<'_>) -> Assessment {
    let Circumstances {
        case,
        exit,
        wrong_libraries,
        gpus,
        hosts,
    } = *circumstances;
    let (results, symptoms) = match case.judge.as_str() {
        // A pipe or a script can hide a status, but not the results that were printed.
        judges::EXIT => log.finish(None, Subject::Script(case)),
        judge => log.finish(Some(judge), Subject::Own(case)),
    };
    let mut whole = combine(&results);
    // rccl-tests lists its ranks, so for it their number is never assumed.
    if case.judge != rccl::KIND.name {
        whole.ranks = Some(case.launch.ranks());
    }

    if !results.runs.is_empty() {
        count_failures(&results.other_failures, &mut whole);
    } else if exit.faults.is_empty() {
        note_failures_of_unknown_program(&results, &symptoms, &mut whole);
    }
    assess_exit(case, exit, &symptoms, &mut whole);
    for wrong in wrong_libraries {
        // A rank that died early has loaded nothing, and that is no news.
        if exit.status == 0 && exit.stop.is_none() || wrong.loaded.is_some() {
            whole.find(Verdict::Invalid, wrong);
        }
    }
    transport::record(&symptoms.rccl, case.expect.transport, &mut whole);
    if let Some(expected) = case.expect.transport {
        transport::require(expected, &symptoms.rccl, hosts, &mut whole);
    }
    assess_speed(case, gpus, &mut whole);
    explain(&symptoms, case.launch.emulated.is_some(), &mut whole);
    whole
}

/// The rows that a log has so far, for a case that could not be followed to its end.
pub fn rows_so_far(log: Log) -> Vec<Row> {
    combine(&log.finish(None, Subject::SavedLog(None)).0).rows
}

/// All runs as one. It has the rows of all, and the other figures of the worst.
fn combine(results: &Results) -> Assessment {
    let mut whole = results
        .runs
        .iter()
        .max_by_key(|run| run.verdict())
        .cloned()
        .unwrap_or_default();
    if results.runs.len() > 1 {
        whole.rows = results
            .runs
            .iter()
            .flat_map(|run| run.rows.clone())
            .collect();
        whole.findings.clear();
        for (run, number) in results.runs.iter().zip(1..) {
            for finding in &run.findings {
                whole.find(
                    finding.verdict,
                    format_args!("run {number}: {}", finding.text),
                );
            }
        }
        whole
            .findings
            .sort_by_key(|finding| Reverse(finding.verdict));
        whole.findings.truncate(MAX_RUN_FINDINGS);
    }
    whole.merge(results.whole.clone());
    whole
}

fn count_failures(failures: &[PatternMatch], whole: &mut Assessment) {
    for failure in failures {
        failure.count_against(whole);
    }
}

/// A test, or a program that no judge knows, may print what looks like a failure on purpose.
fn note_failures_of_unknown_program(
    results: &Results,
    symptoms: &Symptoms,
    whole: &mut Assessment,
) {
    if let Some(failure) = &symptoms.certain_failure {
        failure.count_against(whole);
    } else if let Some(failure) = results.other_failures.first() {
        whole.remark(format_args!("the log says: {}", failure.line));
    }
}

/// Status 137 is the same for the kernel's memory killer, for SIGKILL and for `exit(137)`. So the cause comes
/// from the engine, the clock and mpirun's own words.
fn assess_exit(case: &Case, exit: &Exit, symptoms: &Symptoms, whole: &mut Assessment) {
    if exit.stop.is_none() && exit.faults.is_empty() {
        if exit.status == 0 && symptoms.has_abort && case.launch.is_under_mpirun() {
            whole.find(
                Verdict::Fail,
                "a rank called MPI_Abort, though mpirun exited with 0",
            );
        }
        return assess_status(exit.status, case.launch.mpi, symptoms, whole);
    }
    whole.treat_as_aftermath();
    if let Some(stop) = exit.stop {
        assess_stop(stop, case, exit, whole);
    }
    if let Some(kill) = exit.memory_kill() {
        let limit = match case.launch.memory {
            Some(bytes) => format!("its memory limit of {}", size(bytes)),
            None => "the host's memory".to_owned(),
        };
        whole.find(Verdict::Oom, format_args!("{kill} for going over {limit}"));
    }
    for fault in exit.host_faults() {
        whole.find_cause(Verdict::Fail, fault);
    }
}

fn assess_stop(stop: Stop, case: &Case, exit: &Exit, whole: &mut Assessment) {
    let output = in_words(exit.silence);
    let mut text = match stop {
        Stop::TimeLimit(limit) => {
            format!("it was still running after {}, {output}", duration(limit))
        }
        Stop::Stall(limit) => format!(
            "it was silent for {}, which is its `stall` limit",
            duration(limit)
        ),
        Stop::Interrupt => {
            // Whatever else it shows came of the interrupt.
            whole
                .findings
                .retain(|finding| finding.verdict == Verdict::Wrong);
            return whole.find_cause(
                Verdict::Invalid,
                format_args!("it was interrupted, {output}"),
            );
        }
    };
    if exit.was_killed {
        text += &format!(
            "; it ignored SIGTERM for {}, and was killed",
            duration(case.limits.kill_after)
        );
    }
    whole.find_cause(
        Verdict::Timeout,
        text + "; its processes are listed at the end of the log",
    );
}

/// This is what tells a slow run from one that hangs.
fn in_words(Silence { length, is_total }: Silence) -> String {
    if is_total {
        "and had been silent from its start".to_owned()
    } else if length.as_secs() < 3 {
        format!(
            "and was still printing: its last output was {} before",
            duration(length)
        )
    } else {
        format!("and had been silent for {}", duration(length))
    }
}

fn assess_status(status: i64, mpi: Option<Mpi>, symptoms: &Symptoms, whole: &mut Assessment) {
    // MPICH's status is the signal itself.
    let is_bare_signal = mpi.is_some_and(Mpi::has_hydra) && symptoms.has_crash && status < 128;
    let signal = if is_bare_signal { status } else { status - 128 };
    let crash_signal = match signal {
        4 => Some("SIGILL"),
        6 => Some("SIGABRT"),
        7 => Some("SIGBUS"),
        8 => Some("SIGFPE"),
        11 => Some("SIGSEGV"),
        _ => None,
    };
    match crash_signal {
        _ if status == 0 => {}
        Some(name) if symptoms.has_crash || !symptoms.has_rank_exit => {
            whole.find(Verdict::Crash, format_args!("it died of {name}"))
        }
        None if symptoms.has_crash && signal > 0 => whole.find(
            Verdict::Crash,
            format_args!("a rank died of signal {signal}"),
        ),
        _ => whole.find(
            Verdict::Fail,
            format_args!("it exited with status {status}"),
        ),
    }
}

fn assess_speed(case: &Case, gpus: &[Gpu], whole: &mut Assessment) {
    let is_emulated = case.launch.emulated.is_some();
    if is_emulated && whole.verdict() == Verdict::Timeout {
        whole.remark(
            "Emulated GPUs are slow. If it was still printing, give it smaller sizes in `emulated_args`.",
        );
    }
    let (Verdict::Pass, Some(min_busbw)) = (whole.verdict(), &case.expect.min_busbw) else {
        return;
    };
    if is_emulated {
        return whole.remark("min_busbw does not apply to an emulated run");
    }
    let floor = match min_busbw {
        MinBusbw::Always(floor) => Some(*floor),
        MinBusbw::ByTarget(floors) => gpus
            .iter()
            .filter_map(|gpu| floors.get(&gpu.gfx).copied())
            .reduce(f64::min),
    };
    let Some(floor) = floor else {
        return whole.remark("min_busbw has no figure for this host's gfx target");
    };
    match slowest_at_largest_size(&whole.rows) {
        None => whole.find(
            Verdict::Invalid,
            "min_busbw is expected, but no bandwidth was read",
        ),
        Some((size, bandwidth)) if bandwidth < floor => {
            whole.find(
                Verdict::Slow,
                format_args!("{bandwidth} GB/s at {size} bytes is under the expected {floor} GB/s"),
            );
        }
        Some(_) => {}
    }
}

/// That size, and the lowest bandwidth of any series or half there.
fn slowest_at_largest_size(rows: &[Row]) -> Option<(u64, f64)> {
    let largest = rows.iter().map(|row| row.size).max()?;
    let halves = rows
        .iter()
        .filter(|row| row.size == largest)
        .flat_map(Row::halves);
    Some((
        largest,
        halves
            .filter_map(|half| half.bandwidth())
            .reduce(f64::min)?,
    ))
}

/// Quotes the log's own reasons for a failure, and then adds what its known failures may mean.
fn explain(symptoms: &Symptoms, is_emulated: bool, whole: &mut Assessment) {
    let is_bad = whole.verdict().is_bad();
    if whole.verdict() > Verdict::Slow {
        let known = symptoms
            .explained
            .iter()
            .filter(|found| !found.is_always_shown)
            .map(|found| &found.line);
        for line in symptoms.rccl.reasons().chain(known) {
            whole.quote_reason(line);
        }
    }
    for found in &symptoms.explained {
        // Those that are always shown are about a host with real GPUs.
        let is_shown = if found.is_always_shown {
            !is_emulated
        } else {
            is_bad
        };
        if let Some(explanation) = found.explanation.filter(|_| is_shown) {
            whole.remark(explanation);
        }
    }
    emulation::overrule(whole, &symptoms.emulator_lacks);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use itertools::Itertools;

    use super::*;
    use crate::backend::Fault;
    use crate::bench::cases;
    use crate::bench::judges::rccl::LOG;
    use crate::format::case::{Launch, Mpirun};

    fn case(judge: &str) -> Case {
        let mpirun = Mpirun {
            ranks: 2,
            args: Vec::new(),
            other: None,
        };
        Case {
            judge: judge.to_owned(),
            ..cases::of_command(Launch {
                mpirun: Some(mpirun),
                ..Launch::default()
            })
        }
    }

    fn verdict(case: &Case, text: &str, exit: &Exit) -> Verdict {
        of_case(
            Log::read(text.as_bytes()).unwrap(),
            &Circumstances {
                case,
                exit,
                wrong_libraries: &[],
                gpus: &[],
                hosts: 1,
            },
        )
        .verdict()
    }

    #[test]
    fn a_live_run_and_its_saved_log_get_one_verdict() {
        let without = |part: &str| LOG.lines().filter(|line| !line.contains(part)).join("\n");
        for (text, expected) in [
            (LOG.to_owned(), Verdict::Pass),
            (without("nThread"), Verdict::Invalid),
            (without("2048 512"), Verdict::Invalid),
            (without("Out of bounds"), Verdict::Invalid),
            (without("Rank 0"), Verdict::Invalid),
            (LOG.replace("20.0", "nan"), Verdict::Invalid),
            (LOG.replace("8.0 0", "8.0 1"), Verdict::Wrong),
            (
                LOG.replace("0 OK", "1 FAILED") + "Segmentation fault",
                Verdict::Wrong,
            ),
            (LOG.to_owned() + "Segmentation fault", Verdict::Crash),
            (
                LOG.to_owned() + "# OSU MPI Latency Test\nSegmentation fault",
                Verdict::Crash,
            ),
        ] {
            for judge in ["rccl-tests", "exit"] {
                assert_eq!(
                    verdict(&case(judge), &text, &Exit::default()),
                    expected,
                    "{judge}\n{text}"
                );
            }
            assert_eq!(
                of_saved_log(Log::read(text.as_bytes()).unwrap(), Some(2))
                    .whole
                    .verdict,
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn a_good_table_does_not_excuse_a_bad_end() {
        let with_status = |status| Exit {
            status,
            ..Exit::default()
        };
        let with_fault = |fault| Exit {
            faults: vec![fault],
            ..Exit::default()
        };
        for (exit, expected) in [
            (with_status(1), Verdict::Fail),
            (with_status(137), Verdict::Fail),
            (with_status(139), Verdict::Crash),
            (
                with_fault(Fault::OutOfMemory { hosts: Vec::new() }),
                Verdict::Oom,
            ),
            (
                with_fault(Fault::HostCutOff { host: "b".into() }),
                Verdict::Fail,
            ),
            (
                Exit {
                    stop: Some(Stop::TimeLimit(Duration::from_secs(1))),
                    ..Exit::default()
                },
                Verdict::Timeout,
            ),
        ] {
            assert_eq!(
                verdict(&case("rccl-tests"), LOG, &exit),
                expected,
                "{exit:?}"
            );
        }
    }

    #[test]
    fn a_floor_is_held_against_the_slower_half_of_the_largest_size() {
        let mut case = case("rccl-tests");
        for (floor, expected) in [(6.0, Verdict::Pass), (6.1, Verdict::Slow)] {
            case.expect.min_busbw = Some(MinBusbw::Always(floor));
            assert_eq!(verdict(&case, LOG, &Exit::default()), expected);
        }
    }

    #[test]
    fn the_logs_own_reason_leads_and_a_guess_reads_as_one() {
        let head = LOG.split("# size").next().unwrap();
        for (warning, cause) in [
            (
                "Call to ibv_reg_mr failed with error Cannot allocate memory",
                "memlock",
            ),
            (
                "Call to ibv_reg_dmabuf_mr failed with error Bad address",
                "peer memory",
            ),
            (
                "NET/IB: Got completion from peer x with status=IBV_WC_RETRY_EXC_ERR(12)",
                "GID",
            ),
            (
                "NET/IB: Got completion from peer x with status=4 opcode=0",
                "ACS",
            ),
            (
                "Connect to 192.0.2.1<7> failed : Connection refused",
                "--iface",
            ),
        ] {
            let log = format!(
                "{head}n:1:2 [0] a.cc:3 NCCL WARN {warning}\nn: Test NCCL failure a.cu:1 'error'"
            );
            let diagnosis = of_saved_log(Log::read(log.as_bytes()).unwrap(), None)
                .whole
                .diagnosis;
            assert!(diagnosis[0].ends_with(warning), "{diagnosis:?}");
            let guesses = diagnosis
                .iter()
                .filter(|line| line.starts_with("Likely cause"))
                .collect_vec();
            assert!(
                matches!(guesses[..], [guess] if guess.contains(cause)),
                "{diagnosis:?}"
            );
            assert!(!diagnosis.concat().contains("hung"), "{diagnosis:?}");
        }
    }
}
