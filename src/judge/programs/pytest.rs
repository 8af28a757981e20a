//! The judge of pytest's summary line. pytest exits with 0 even if it has skipped every test.

use std::sync::LazyLock;

use regex::Regex;

use super::{Judge, JudgeKind, ProgramResults, Subject};
use crate::judge::assessment::Assessment;
use crate::judge::output::quotable;
use crate::model::judgement::Verdict;

pub const KIND: JudgeKind = JudgeKind {
    name: "pytest",
    claims: |_| false,
    new: || Box::new(Pytest::default()),
};

/// Each rank prints a summary of its own, and some may rightly skip all of their tests.
#[derive(Default)]
struct Pytest {
    last: Option<String>,
    first_with_failure: Option<String>,
    has_passed: bool,
    is_interrupted: bool,
}

impl Judge for Pytest {
    fn line(&mut self, line: &str) {
        // "=== 1 failed, 2 passed, 1 warning in 62.01s (0:01:02) ===". With -q it has no rules.
        static SUMMARY: LazyLock<Option<Regex>> = LazyLock::new(|| {
            let count = r"\d+ (?:subtests )?(?:passed|failed|skipped|deselected|xfailed|xpassed|rerun|warnings?|errors?)";
            Regex::new(&format!(
                r"^=* ?(?:{count}(?:, {count})*|no tests ran) in \d+\.\d\ds(?: \(.*\))? ?=*$"
            ))
            .ok()
        });
        let line = line.trim();
        self.is_interrupted |= line.starts_with("!!!")
            && (line.contains("Interrupt") || line.contains("outcomes.Exit"));
        if !SUMMARY
            .as_ref()
            .is_some_and(|summary| summary.is_match(line))
        {
            return;
        }
        let summary = quotable(line.trim_matches(['=', ' ']));
        self.has_passed |= line.contains(" passed");
        if line.contains(" failed") || line.contains(" error") {
            self.first_with_failure.get_or_insert(summary.clone());
        }
        self.last = Some(summary);
    }

    fn finish(self: Box<Self>, subject: Subject<'_>) -> Option<ProgramResults> {
        let mut whole = Assessment::default();
        match (self.first_with_failure, self.last) {
            (Some(summary), _) => whole.find(Verdict::Fail, format_args!("pytest says: {summary}")),
            (None, Some(summary)) if self.is_interrupted => {
                whole.invalidate(format_args!("pytest was interrupted after {summary}"));
            }
            (None, Some(_)) if self.has_passed => {}
            (None, Some(summary)) => {
                whole.invalidate(format_args!("no test passed; pytest says: {summary}"))
            }
            (None, None) if matches!(subject, Subject::Own(_)) => {
                whole.invalidate("pytest printed no summary")
            }
            (None, None) => return None,
        }
        Some(ProgramResults {
            runs: Vec::new(),
            whole,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::verdict::of_file;

    #[test]
    fn a_test_must_pass_and_none_fail() {
        for (log, expected) in [
            (
                "===== 2 passed, 1 skipped, 3 warnings in 0.02s =====",
                Verdict::Pass,
            ),
            (
                "1 skipped in 0.01s\n1 passed, 1 xfailed in 62.01s (0:01:02)",
                Verdict::Pass,
            ),
            ("== 3 skipped, 1 deselected in 0.01s ==", Verdict::Invalid),
            (
                "!!!!! KeyboardInterrupt !!!!!\n== 1 passed in 5.01s ==",
                Verdict::Invalid,
            ),
            ("== no tests ran in 0.01s ==", Verdict::Invalid),
            (
                "1 failed, 2 passed in 0.10s\n3 passed in 0.10s",
                Verdict::Fail,
            ),
            ("1 passed, 1 error in 0.10s", Verdict::Fail),
        ] {
            assert_eq!(
                of_file(log.as_bytes(), None).unwrap().whole.verdict,
                expected,
                "{log}"
            );
        }
    }
}
