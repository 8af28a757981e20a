//! Marks one candidate good, bad or skipped. Doubt is never good.

use std::collections::HashSet;

use itertools::Itertools;

use crate::analysis::compare::compare;
use crate::analysis::speed::repeats::MIN_REPEATS;
use crate::error::{Error, Kind, Result};
use crate::format::comparison::Conclusion;
use crate::format::records::Mark;
use crate::model::case::CaseId;
use crate::model::judgement::Verdict;
use crate::model::report::{CaseResult, Report};
use crate::run::benches::Outcome;
use crate::text::{printable, some_of};

/// A candidate's mark, and why. The first to pass is the good end, and becomes the `baseline`.
pub fn mark(
    candidate: &str,
    outcome: Outcome,
    baseline: &mut Option<Report>,
    repeats: usize,
) -> Result<(Mark, String)> {
    let Outcome { report, folder, .. } = outcome;
    match outcome.error {
        // `Missing` is a download that is not there, such as a nightly that was never published.
        Some(error) if matches!(error.kind, Kind::Build | Kind::Missing | Kind::Inconclusive) => {
            return Ok((Mark::Skip, error.message));
        }
        Some(error) => return Err(error),
        None => {}
    }
    if report.has_host_trouble() {
        return Err(Error::environment(format!(
            "{candidate} could not be judged, for trouble with a host"
        ))
        .help(format!(
            "see {}; the same command carries on",
            folder.display()
        )));
    }
    if report.is_bad_only_for_the_emulator() {
        let lacks = report
            .runs
            .iter()
            .flat_map(|result| &result.judgement.emulator_lacks)
            .collect_vec();
        return Ok((
            Mark::Skip,
            format!("the emulator lacks {}", printable(&some_of(&lacks, 1))),
        ));
    }
    if report.has_bad_case() {
        return Ok((Mark::Bad, report.tally()));
    }
    match baseline {
        Some(good_end) => Ok(against_good_end(good_end, &report, repeats)),
        None => Ok((Mark::Good, baseline.insert(report).tally())),
    }
}

/// The mark of a candidate in which nothing failed. With fewer than [`MIN_REPEATS`], speed is not in question.
fn against_good_end(good_end: &Report, report: &Report, repeats: usize) -> (Mark, String) {
    let benches = compare(good_end, report).benches;
    if let Some(bench) = benches
        .iter()
        .find(|bench| bench.conclusion == Conclusion::Regression)
    {
        let why = format!("{} is slower than at the good end", printable(&bench.name));
        return (Mark::Bad, why);
    }
    let passed = cases(good_end, |result| result.verdict() == Verdict::Pass);
    for result in &report.runs {
        if result.verdict() == Verdict::Skip && passed.contains(&result.id()) {
            let case = result.id().to_string();
            return (Mark::Skip, format!("{} did not run", printable(&case)));
        }
    }
    let emulated = cases(report, |result| result.emulated);
    for bench in &benches {
        let has_speed = repeats >= MIN_REPEATS && !emulated.contains(&bench.case);
        if has_speed && bench.conclusion == Conclusion::Inconclusive {
            let why = format!("against the good end (A), {}: {}", bench.name, bench.reason);
            return (Mark::Skip, printable(&why).into_owned());
        }
    }
    (Mark::Good, report.tally())
}

fn cases(report: &Report, is_wanted: fn(&CaseResult) -> bool) -> HashSet<CaseId> {
    let wanted = report.runs.iter().filter(|result| is_wanted(result));
    wanted.map(CaseResult::id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::samples::table_result;

    /// A repeat for each time.
    fn report(times: &[f64]) -> Report {
        let runs = times.iter().map(|time| table_result("s", [*time; 3]));
        Report {
            runs: runs.collect(),
            ..Report::new("r")
        }
    }

    #[test]
    fn doubt_is_never_good() {
        let mark = |times| against_good_end(&report(&[10.0; 3]), &report(times), 3).0;
        assert_eq!(mark(&[10.0, 10.1, 10.2]), Mark::Good);
        assert_eq!(mark(&[20.0, 20.1, 20.2]), Mark::Bad);
        assert_eq!(mark(&[10.0, 20.1, 20.2]), Mark::Skip);
    }

    #[test]
    fn without_repeats_a_candidate_need_only_pass_what_the_good_end_passed() {
        let mut candidate = report(&[20.0]);
        assert_eq!(
            against_good_end(&report(&[10.0]), &candidate, 1).0,
            Mark::Good
        );
        candidate.runs[0].judgement.verdict = Verdict::Skip;
        assert_eq!(
            against_good_end(&report(&[10.0]), &candidate, 1).0,
            Mark::Skip
        );
    }
}
