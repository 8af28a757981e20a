//! A run as JUnit XML, which CI systems show as test results.

use std::time::Duration;

use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestRerun, TestSuite};

use crate::error::{Error, Result};
use crate::model::judgement::{Judgement, Verdict};
use crate::model::report::{CaseResult, Report};

pub fn render(reports: &[Report]) -> Result<String> {
    let mut junit = quick_junit::Report::new(reports.first().map_or("", |report| &report.name));
    for report in reports {
        junit.add_test_suites(suites(report));
    }
    let xml = junit
        .to_string()
        .map_err(|error| Error::caused_by(&error))?;
    // XML has no way to write these two, and quick-junit removes only the control characters.
    Ok(xml.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

/// CI systems tell cases apart by their class and name, so the class has the variant.
fn suites(report: &Report) -> Vec<TestSuite> {
    let mut by_name: IndexMap<&str, Vec<TestCase>> = IndexMap::new();
    for result in &report.runs {
        by_name
            .entry(&result.suite)
            .or_default()
            .extend(cases(result));
    }
    // Without this test case, a run that never got to its benches would show as green.
    if let Some(error) = &report.error {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message(error);
        by_name
            .entry("rocstack")
            .or_default()
            .push(TestCase::new("run", status));
    }
    let mut suites = Vec::new();
    for (name, mut cases) in by_name {
        let name = report.params.after(name);
        for case in &mut cases {
            case.set_classname(&name);
        }
        let mut suite = TestSuite::new(name);
        if report.is_emulated() {
            suite.add_property(("emulated", "true"));
        }
        suite.add_test_cases(cases);
        suites.push(suite);
    }
    suites
}

/// A JUnit case for each of its tests, and one for the whole unless the tests already show its verdict.
fn cases(result: &CaseResult) -> Vec<TestCase> {
    let Judgement {
        verdict,
        diagnosis,
        tests,
        ..
    } = &result.judgement;
    let mut cases = Vec::new();
    for test in tests {
        let why = if test.verdict == Verdict::Invalid {
            diagnosis.as_slice()
        } else {
            test.output.as_slice()
        };
        cases.push(case(result, &test.name, test.verdict, why, test.seconds));
    }
    if tests.iter().map(|test| test.verdict).max() != Some(*verdict) || result.flaky {
        let mut case = case(result, &result.bin, *verdict, diagnosis, result.seconds);
        if let Some(tail) = &result.log_tail {
            case.set_system_out(tail);
        }
        for attempt in &result.attempts {
            let mut rerun = TestRerun::new(NonSuccessKind::Failure);
            rerun
                .set_type(attempt.verdict.to_string())
                .set_description(attempt.diagnosis.join("\n"));
            case.status.add_rerun(rerun);
        }
        for metric in &result.judgement.metrics {
            case.add_property((metric.name.as_str(), metric.value.to_string().as_str()));
        }
        cases.push(case);
    }
    cases
}

fn case(
    result: &CaseResult,
    name: &str,
    verdict: Verdict,
    why: &[String],
    seconds: f64,
) -> TestCase {
    let mut status = match verdict {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Skip => TestCaseStatus::skipped(),
        _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    status
        .set_type(verdict.to_string())
        .set_message(why.first().cloned().unwrap_or_default())
        .set_description(why.join("\n"));
    let mut name = result.sweep.after(name);
    if result.repeat > 1 {
        name += &format!(" #{}", result.repeat);
    }
    let mut case = TestCase::new(name, status);
    case.set_time(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    case
}
