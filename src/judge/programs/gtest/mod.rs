//! The judge of GoogleTest programs. They print PASSED, and exit with 0, even if no test ran.

mod output;

use itertools::Itertools;
use output::{MAX_TESTS, Tests};

use super::{Judge, JudgeKind, ProgramResults, Subject};
use crate::judge::assessment::Assessment;
use crate::model::judgement::Verdict;
use crate::text::{count, some_of};

pub const KIND: JudgeKind = JudgeKind {
    name: "gtest",
    claims: |_| false,
    new: || Box::new(Tests::default()),
};

impl Judge for Tests {
    fn line(&mut self, line: &str) {
        self.read_line(line);
    }

    fn finish(self: Box<Self>, subject: Subject<'_>) -> Option<ProgramResults> {
        if self.is_empty() && !matches!(subject, Subject::Own(_)) {
            return None;
        }
        Some(ProgramResults {
            runs: Vec::new(),
            whole: assess(&self),
        })
    }
}

fn assess(tests: &Tests) -> Assessment {
    let mut whole = Assessment::default();
    let results = tests.results();
    let names_with = |verdict: Verdict| {
        results
            .iter()
            .filter(|test| test.verdict == verdict)
            .map(|test| test.name.as_str())
            .collect_vec()
    };
    let failed = names_with(Verdict::Fail);
    if !failed.is_empty() {
        let (tests, names) = (count(failed.len(), "test"), some_of(&failed, 10));
        whole.find(Verdict::Fail, format_args!("{tests} failed: {names}"));
    } else if let Some(failure) = &tests.other_failure {
        whole.find(
            Verdict::Fail,
            format_args!("GoogleTest reports a failure: {failure}"),
        );
    }
    if let Some(gap) = gap(tests, &names_with(Verdict::Invalid)) {
        whole.invalidate(gap);
    } else if tests.has_empty_run {
        whole.invalidate("no test ran: does its filter match any?");
    } else if tests.passed == 0 && whole.verdict() == Verdict::Pass {
        whole.invalidate("every test was skipped");
    } else if let (Some(line), Verdict::Pass) = (&tests.failed_assertion, whole.verdict()) {
        whole.invalidate(format_args!("no test failed, but an assertion did: {line}"));
    }
    let skipped = names_with(Verdict::Skip);
    if !skipped.is_empty() {
        let (tests, names) = (count(skipped.len(), "test"), some_of(&skipped, 10));
        whole.remark(format_args!("it skipped {tests}: {names}"));
    }
    whole.tests = results;
    whole
}

/// Why the output does not account for every test.
fn gap(tests: &Tests, unfinished: &[&str]) -> Option<String> {
    if tests.is_too_long {
        return Some(format!(
            "the log was read only as far as its first {MAX_TESTS} tests"
        ));
    }
    if tests.is_empty() {
        return Some("it printed no results of GoogleTest".to_owned());
    }
    if !unfinished.is_empty() {
        return Some(format!(
            "{} started and never ended",
            some_of(unfinished, 10)
        ));
    }
    if tests.summaries < tests.announcements.max(1) {
        return Some("its summary is missing: it hung or was cut short".to_owned());
    }
    // --gtest_brief announces nothing, and lists only failures.
    if tests.announcements > 0 && tests.ended() < tests.announced {
        return Some(format!(
            "it announced {} tests, and {} ended",
            tests.announced,
            tests.ended()
        ));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::judgement::Judgement;

    const START: &str = "[==========] Running 2 tests from 1 test suite.\n";
    const FIRST: &str = "[ RUN      ] A.one\n[       OK ] A.one (1500 ms)\n";
    const SECOND: &str = "[ RUN      ] A.two/0\nno line end[       OK ] A.two/0 (0 ms)\n";
    const END: &str = "[==========] 2 tests from 1 test suite ran. (1500 ms total)\n";
    const PASSED: &str = "[  PASSED  ] 2 tests.\n";

    fn judged(parts: &[&str]) -> Judgement {
        let mut tests = Tests::default();
        for line in parts.concat().lines() {
            tests.line(line);
        }
        assess(&tests).into_judgement()
    }

    fn said(parts: &[&str]) -> String {
        let judgement = judged(parts);
        format!("{}: {}", judgement.verdict, judgement.diagnosis.join("; "))
    }

    #[test]
    fn a_whole_run_passes_with_each_of_its_tests() {
        let judgement = judged(&[START, FIRST, SECOND, END, PASSED]);
        let tests: Vec<_> = judgement
            .tests
            .iter()
            .map(|test| (&*test.name, test.verdict, test.seconds))
            .collect();
        assert_eq!(
            tests,
            [
                ("A.one", Verdict::Pass, 1.5),
                ("A.two/0", Verdict::Pass, 0.0)
            ]
        );
        assert_eq!(judgement.verdict, Verdict::Pass);
        assert_eq!(
            said(&[
                START, START, FIRST, SECOND, FIRST, END, SECOND, PASSED, END, PASSED
            ]),
            "pass: "
        );
        assert_eq!(said(&[END, PASSED]), "pass: ");
    }

    #[test]
    fn passed_with_no_test_is_no_pass() {
        let none = "[==========] Running 0 tests from 0 test suites.\n[==========] 0 tests from 0 test suites ran.\n";
        assert!(said(&[none, "[  PASSED  ] 0 tests.\n"]).starts_with("invalid: no test ran"));
        assert!(
            said(&[START, FIRST, SECOND, END, PASSED, none]).starts_with("invalid: no test ran")
        );
        let skipped = [FIRST, SECOND].concat().replace("      OK", " SKIPPED");
        let listed =
            "[  PASSED  ] 0 tests.\n[  SKIPPED ] 2 tests, listed below:\n[  SKIPPED ] A.one\n";
        assert!(
            said(&[START, &skipped, END, listed]).starts_with("invalid: every test was skipped")
        );
        assert_eq!(
            said(&["A.\n  one\n"]),
            "invalid: it printed no results of GoogleTest"
        );
    }

    #[test]
    fn a_run_that_is_cut_short_is_no_pass() {
        assert_eq!(
            said(&[START, FIRST, "[ RUN      ] A.two\n"]),
            "invalid: A.two started and never ended"
        );
        assert!(said(&[START, FIRST, SECOND]).starts_with("invalid: its summary is missing"));
        assert!(
            said(&[START, START, FIRST, SECOND, END, PASSED])
                .starts_with("invalid: its summary is missing")
        );
        assert_eq!(
            said(&[START, FIRST, END, PASSED]),
            "invalid: it announced 2 tests, and 1 ended"
        );
    }

    #[test]
    fn a_failure_counts_whatever_else_passes() {
        let failed = "[ RUN      ] A.two/0\na.cc:7: Failure\n[  FAILED  ] A.two/0, where GetParam() = 4 (2 ms)\n";
        let listed = "[  PASSED  ] 1 test.\n[  FAILED  ] 1 test, listed below:\n[  FAILED  ] A.two/0, where GetParam() = 4\n";
        let run = [
            START, FIRST, failed, END, listed, START, FIRST, SECOND, END, PASSED,
        ];
        assert_eq!(said(&run), "fail: 1 test failed: A.two/0");
        assert_eq!(
            judged(&run).tests[1].output.as_deref(),
            Some("a.cc:7: Failure\n")
        );
        assert!(
            said(&[START, "a.cc:7: Failure\n", FIRST, SECOND, END, PASSED])
                .starts_with("invalid: no test failed, but")
        );
        let set_up = "[  FAILED  ] A: SetUpTestSuite or TearDownTestSuite\n";
        assert!(
            said(&[START, FIRST, SECOND, END, PASSED, set_up])
                .starts_with("fail: GoogleTest reports")
        );
    }
}
