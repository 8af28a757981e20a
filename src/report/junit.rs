//! A run as JUnit XML, which CI systems show as test results.

use std::time::Duration;

use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::Report;
use crate::bench::{Judgement, Run, Verdict};
use crate::error::{Error, Result};

pub fn render(report: &Report) -> Result<String> {
    let mut suites: IndexMap<&str, Vec<TestCase>> = IndexMap::new();
    for run in &report.runs {
        suites.entry(&run.suite).or_default().extend(cases(run));
    }
    // Or a run that never got to its benches would show as green.
    if let Some(error) = &report.error {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message(error);
        suites.entry("rocstack").or_default().push(TestCase::new("run", status));
    }
    let mut junit = quick_junit::Report::new(&report.name);
    for (name, cases) in suites {
        let mut suite = TestSuite::new(name);
        if report.is_emulated() {
            suite.add_property(("emulated", "true"));
        }
        suite.add_test_cases(cases);
        junit.add_test_suite(suite);
    }
    let xml = junit.to_string().map_err(|error| Error::caused_by(&error))?;
    // XML has no way to write these two, and quick-junit removes only the control characters.
    Ok(xml.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

/// A case for each of its tests, and one for the run itself unless those say all.
fn cases(run: &Run) -> Vec<TestCase> {
    let Judgement { verdict, diagnosis, tests, .. } = &run.judgement;
    let mut cases = Vec::new();
    for test in tests {
        let why =
            if test.verdict == Verdict::Invalid { diagnosis.as_slice() } else { test.output.as_slice() };
        cases.push(case(run, &test.name, test.verdict, why, test.seconds));
    }
    if tests.iter().map(|test| test.verdict).max() != Some(*verdict) {
        let mut case = case(run, &run.bin, *verdict, diagnosis, run.seconds);
        if let Some(tail) = &run.log_tail {
            case.set_system_out(tail);
        }
        cases.push(case);
    }
    cases
}

fn case(run: &Run, name: &str, verdict: Verdict, why: &[String], seconds: f64) -> TestCase {
    let mut status = match verdict {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Skip => TestCaseStatus::skipped(),
        _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    status
        .set_type(verdict.to_string())
        .set_message(why.first().cloned().unwrap_or_default())
        .set_description(why.join("\n"));
    let name = if run.repeat > 1 { format!("{name} #{}", run.repeat) } else { name.to_owned() };
    let mut case = TestCase::new(name, status);
    case.set_classname(&run.suite).set_time(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    case
}
