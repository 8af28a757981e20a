//! From a log, and how its process ended, to a verdict. A pass has to be proved.

use std::io::Read;

use super::assessment::Assessment;
use super::claims::Claim;
use super::job::JobNotes;
use super::libraries::Libraries;
use super::output::{Log, LogResults, PatternMatch, Symptoms};
use super::programs::{self, Subject, rccl};
use super::{emulation, ending, speed, transport};
use crate::error::{Context, Error, Result};
use crate::format::output::JudgeOutput;
use crate::model::case::PlacedCase;
use crate::model::exit::Exit;
use crate::model::judgement::{Row, Verdict};
use crate::model::report::EMULATION_CAVEAT;
use crate::text::{count, decoded, size};

/// The most findings that are kept from the runs of one log.
const MAX_RUN_FINDINGS: usize = 20;

/// What is known of a case that has just run, beside its log.
pub struct Observed<'a> {
    pub placed: &'a PlacedCase,
    pub exit: &'a Exit,
    /// `None` if they could not be read, or none is expected.
    pub libraries: Option<&'a Libraries>,
    pub job: &'a JobNotes,
}

/// A saved log, or a JSON or CSV file of rccl-tests.
pub fn of_file(input: impl Read, ranks: Option<u32>) -> Result<JudgeOutput> {
    const MAX_FILE: u64 = 64 << 20;
    let mut input = decoded(input);
    let mut start = Vec::new();
    (&mut input).take(256).read_to_end(&mut start).bad_input()?;
    let is_json = rccl::json::is_json(&start);
    if !is_json && !rccl::csv::is_csv(&start) {
        return Ok(of_saved_log(Log::read(start.chain(input))?, ranks));
    }
    input.take(MAX_FILE).read_to_end(&mut start).bad_input()?;
    if start.len() as u64 > MAX_FILE {
        return Err(Error::input(format!(
            "the {} is over the limit of {}",
            if is_json { "JSON" } else { "CSV" },
            size(MAX_FILE)
        )));
    }
    let run = if is_json {
        rccl::json::assess(&start, ranks)
    } else {
        rccl::csv::assess(&start, ranks)
    };
    let whole = run.into_judgement();
    Ok(JudgeOutput {
        runs: vec![whole.clone()],
        whole,
    })
}

fn of_saved_log(log: Log, ranks: Option<u32>) -> JudgeOutput {
    let (results, symptoms) = log.finish(None, Subject::SavedLog(ranks));
    let mut runs = results.runs.clone();
    let mut whole = combine(&results);
    if !results.is_known {
        whole.invalidate("the log holds no table of rccl-tests, nccl-tests, OSU or IMB, and no results of GoogleTest or pytest",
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
        whole.remark(EMULATION_CAVEAT);
    }
    if whole.has_no_rows_yet && whole.verdict() == Verdict::Invalid {
        whole.remark("The log shows no error, so the run may have hung or been cut short.");
    }
    transport::record(&symptoms.rccl, &mut whole);
    transport::warn_of_sockets(&symptoms.rccl, &mut whole);
    explain(&symptoms, symptoms.is_emulated, &mut whole);
    JudgeOutput {
        whole: whole.into_judgement(),
        runs: runs.into_iter().map(Assessment::into_judgement).collect(),
    }
}

pub fn of_case(log: Log, observed: &Observed<'_>) -> Assessment {
    let Observed {
        placed,
        exit,
        libraries,
        job,
    } = *observed;
    let (results, symptoms) = match placed.case.judge.as_str() {
        // A pipe or a script can hide a status, but not the results that were printed.
        programs::EXIT => log.finish(None, Subject::Script(placed)),
        judge => log.finish(Some(judge), Subject::Own(placed)),
    };
    let mut whole = Assessment::default();
    whole.test(
        Claim::Judge(placed.case.judge.clone()),
        what_was_read(&results),
        |whole| {
            *whole = combine(&results);
            if !results.runs.is_empty() {
                count_failures(&results.other_failures, whole);
            } else if exit.faults.is_empty() {
                note_failures_of_unknown_program(&results, &symptoms, whole);
            }
        },
    );
    if exit.is_interrupted() {
        // Any other finding is a side effect of the interrupt.
        whole
            .findings
            .retain(|finding| finding.verdict == Verdict::Wrong);
    }
    whole.test(Claim::Exit, "it exited with 0", |whole| {
        ending::assess(placed, exit, &symptoms, whole)
    });

    let has_ended_well = exit.status == 0 && exit.stop.is_none() && exit.faults.is_empty();
    if has_ended_well {
        job.assess(&placed.launch, &mut whole);
    } else {
        job.assess_split(placed.launch.ranks(), &mut whole);
    }
    // rccl-tests lists its ranks, so their number is read and never assumed.
    if placed.case.judge != rccl::KIND.name {
        whole.ranks = Some(placed.launch.ranks());
    }
    if let Some(libraries) = libraries {
        libraries.assess(placed, has_ended_well, &mut whole);
    }
    transport::assess(placed, &symptoms.rccl, &mut whole);
    speed::assess(placed, &mut whole);
    explain(&symptoms, placed.launch.emulated.is_some(), &mut whole);
    whole
}

fn what_was_read(results: &LogResults) -> String {
    let rows: usize = results.runs.iter().map(|run| run.rows.len()).sum();
    match (rows, results.whole.tests.len()) {
        (0, 0) => "the log shows no certain failure".to_owned(),
        (0, tests) => format!("it lists {}, and none failed", count(tests, "test")),
        (rows, _) => format!(
            "it has {} of whole tables, and no wrong value is reported",
            count(rows, "row")
        ),
    }
}

/// The rows that a log has so far, for a case that could not be followed to its end.
pub fn rows_so_far(log: Log) -> Vec<Row> {
    combine(&log.finish(None, Subject::SavedLog(None)).0).rows
}

/// All runs as one. It has the rows of all, and the other figures of the worst.
fn combine(results: &LogResults) -> Assessment {
    let runs = &results.runs;
    let worst = runs.iter().max_by_key(|run| run.verdict());
    let mut whole = worst.cloned().unwrap_or_default();
    if runs.len() > 1 {
        whole.rows = runs.iter().flat_map(|run| run.rows.clone()).collect();
        whole.findings.clear();
        for (run, number) in runs.iter().zip(1..) {
            for finding in &run.findings {
                whole.find(finding.verdict, format!("run {number}: {}", finding.text));
            }
        }
        whole.keep_worst_findings(MAX_RUN_FINDINGS);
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
    results: &LogResults,
    symptoms: &Symptoms,
    whole: &mut Assessment,
) {
    if let Some(failure) = &symptoms.certain_failure {
        failure.count_against(whole);
    } else if let Some(failure) = results.other_failures.first() {
        whole.remark(format_args!("the log says: {}", failure.line));
    }
}

/// Quotes the log's own reasons for a failure, and then adds what its known failures may mean.
fn explain(symptoms: &Symptoms, is_emulated: bool, whole: &mut Assessment) {
    let is_bad = whole.verdict().is_bad();
    if whole.verdict() > Verdict::Slow {
        let known = symptoms
            .explained
            .iter()
            .filter(|found| !found.pattern.always)
            .map(|found| &found.line);
        for line in symptoms.rccl.reasons().chain(known) {
            whole.quote_reason(line);
        }
    }
    for found in &symptoms.explained {
        // The explanations that are always shown are about a host with real GPUs.
        let is_shown = if found.pattern.always {
            !is_emulated
        } else {
            is_bad
        };
        if let Some(explanation) = found.pattern.explanation.as_ref().filter(|_| is_shown) {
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
    use crate::judge::programs::rccl::LOG;
    use crate::model::bench::{Expect, MinBusbw, Settings};
    use crate::testing::samples;

    use crate::model::exit::Stop;
    use crate::model::fault::Fault;

    /// A case of two ranks.
    fn case_with(judge: &str, min_busbw: Option<MinBusbw>) -> PlacedCase {
        let case = samples::case(Settings {
            judge: Some(judge.to_owned()),
            ranks: Some(2),
            expect: Some(Expect {
                min_busbw,
                ..Expect::default()
            }),
            ..Settings::default()
        });
        samples::placed(case)
    }

    fn case(judge: &str) -> PlacedCase {
        case_with(judge, None)
    }

    fn verdict(placed: &PlacedCase, text: &str, exit: &Exit) -> Verdict {
        let observed = Observed {
            placed,
            exit,
            libraries: None,
            job: &JobNotes::default(),
        };
        of_case(Log::read(text.as_bytes()).unwrap(), &observed).verdict()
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
                let live = verdict(&case(judge), &text, &Exit::default());
                assert_eq!(live, expected, "{judge}\n{text}");
            }
            let saved = of_file(text.as_bytes(), Some(2)).unwrap().whole;
            assert_eq!(saved.verdict, expected, "{text}");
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
            let found = verdict(&case("rccl-tests"), LOG, &exit);
            assert_eq!(found, expected, "{exit:?}");
        }
    }

    #[test]
    fn a_floor_is_held_against_the_slower_half_of_the_largest_size() {
        for (floor, expected) in [(6.0, Verdict::Pass), (6.1, Verdict::Slow)] {
            let case = case_with("rccl-tests", Some(MinBusbw::Always(floor)));
            assert_eq!(verdict(&case, LOG, &Exit::default()), expected);
        }
    }

    #[test]
    fn a_floor_with_no_figure_for_the_host_is_no_pass() {
        let floor = MinBusbw::ByTarget([("gfx942".into(), 0.1)].into());
        let case = case_with("rccl-tests", Some(floor));
        assert_eq!(verdict(&case, LOG, &Exit::default()), Verdict::Invalid);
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
            let diagnosis = of_file(log.as_bytes(), None).unwrap().whole.diagnosis;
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
