//! A run as JUnit XML, which CI systems show as test results.

use std::time::Duration;

use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::Report;
use crate::bench::{Run, Verdict};
use crate::error::{Error, Result};

pub fn render(report: &Report) -> Result<String> {
    let mut suites: IndexMap<&str, Vec<TestCase>> = IndexMap::new();
    for run in &report.runs {
        suites.entry(&run.suite).or_default().push(case(run));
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
        suite.add_test_cases(cases);
        junit.add_test_suite(suite);
    }
    junit.to_string().map_err(|error| Error::caused_by(&error))
}

fn case(run: &Run) -> TestCase {
    let (verdict, diagnosis) = (run.judgement.verdict, &run.judgement.diagnosis);
    let mut status = match verdict {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Skip => TestCaseStatus::skipped(),
        _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    status
        .set_type(verdict.to_string())
        .set_message(diagnosis.first().cloned().unwrap_or_default())
        .set_description(diagnosis.join("\n"));
    let name = if run.repeat > 1 { format!("{} #{}", run.bin, run.repeat) } else { run.bin.clone() };
    let mut case = TestCase::new(name, status);
    case.set_classname(&run.suite).set_time(Duration::try_from_secs_f64(run.seconds).unwrap_or_default());
    if let Some(tail) = &run.log_tail {
        case.set_system_out(tail);
    }
    case
}
