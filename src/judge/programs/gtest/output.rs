//! The output of GoogleTest. Under mpirun, the lines of several copies of a program are mixed.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use crate::judge::output::quotable;
use crate::model::judgement::{TestResult, Verdict};

/// Parsing stops at this many tests, and the log then cannot pass.
pub const MAX_TESTS: usize = 100_000;
/// The most bytes of a test's output that are kept for its failure.
const MAX_OUTPUT: usize = 4000;

/// What all the copies of a program, and all their repeats, have said together.
#[derive(Debug, Default)]
pub struct Tests {
    by_name: IndexMap<String, Test>,
    /// How often "Running N tests" was printed, and the sum of those numbers.
    pub announcements: u64,
    pub announced: u64,
    /// How often "N tests ran" was printed.
    pub summaries: u64,
    /// The sum of the summaries' "PASSED N tests".
    pub passed: u64,
    /// The first `[  FAILED  ]` that is no test's, as for a failure in setting a test suite up.
    pub other_failure: Option<String>,
    /// The first `FILE:LINE: Failure`. A forked child can print one in a test that then passes.
    pub failed_assertion: Option<String>,
    /// Some summary says that no test ran.
    pub has_empty_run: bool,
    pub is_too_long: bool,
    /// The output since the last test started.
    output: String,
}

#[derive(Debug)]
struct Test {
    result: TestResult,
    /// How many copies of the program have started the test and not ended it.
    running: u64,
    ended: u64,
}

impl Tests {
    pub fn read_line(&mut self, line: &str) {
        // A test's own output may lack its line end, so a mark can stand anywhere.
        static MARK: LazyLock<Option<Regex>> = LazyLock::new(|| {
            Regex::new(
                r"\[(?:==========| RUN      |       OK |  FAILED  |  SKIPPED |  PASSED  )\] ",
            )
            .ok()
        });
        let Some(mark) = MARK.as_ref().and_then(|mark| mark.find(line)) else {
            if line.trim_end().ends_with(": Failure") {
                self.failed_assertion.get_or_insert_with(|| quotable(line));
            }
            if self.output.len() < MAX_OUTPUT {
                self.output += &line[..line.floor_char_boundary(MAX_OUTPUT)];
                self.output.push('\n');
            }
            return;
        };
        let text = line[mark.end()..].trim();
        let number = |text: &str| {
            text.split(' ')
                .next()
                .and_then(|word| word.parse::<u32>().ok())
                .map(u64::from)
        };
        match (mark.as_str().trim_matches(['[', ']', ' ']), number(text)) {
            ("RUN", _) => {
                if let Some(test) = self.test(text) {
                    test.running += 1;
                }
            }
            ("OK", _) => self.end(text, Verdict::Pass),
            ("SKIPPED", None) => self.end(text, Verdict::Skip),
            ("FAILED", None) => self.end(text, Verdict::Fail),
            ("FAILED", Some(_)) => {
                self.other_failure.get_or_insert_with(|| quotable(text));
            }
            ("PASSED", Some(count)) => self.passed += count,
            ("==========", Some(count)) => {
                self.summaries += 1;
                self.has_empty_run |= count == 0;
            }
            ("==========", None) => {
                self.announcements += 1;
                self.announced += text.strip_prefix("Running ").and_then(number).unwrap_or(0);
            }
            _ => {}
        }
        self.output.clear();
    }

    fn test(&mut self, text: &str) -> Option<&mut Test> {
        let name = name_in(text);
        if self.by_name.len() >= MAX_TESTS && !self.by_name.contains_key(&name) {
            self.is_too_long = true;
            return None;
        }
        let result = TestResult {
            name: name.clone(),
            verdict: Verdict::Skip,
            seconds: 0.0,
            output: None,
        };
        Some(self.by_name.entry(name).or_insert(Test {
            result,
            running: 0,
            ended: 0,
        }))
    }

    fn end(&mut self, text: &str, verdict: Verdict) {
        let milliseconds = text
            .strip_suffix(" ms)")
            .and_then(|text| text.rsplit('(').next()?.parse::<u32>().ok());
        let is_running = self
            .by_name
            .get(&name_in(text))
            .is_some_and(|test| test.running > 0);
        // The summary lists tests again, with no time. --gtest_brief ends a test that it never started.
        if !is_running && milliseconds.is_none() {
            if verdict == Verdict::Fail {
                self.other_failure.get_or_insert_with(|| quotable(text));
            }
            return;
        }
        let output = std::mem::take(&mut self.output);
        let Some(test) = self.test(text) else { return };
        test.running = test.running.saturating_sub(1);
        test.ended += 1;
        let seconds = f64::from(milliseconds.unwrap_or(0)) / 1000.0;
        test.result.seconds = test.result.seconds.max(seconds);
        test.result.verdict = test.result.verdict.max(verdict);
        if verdict == Verdict::Fail {
            test.result.output.get_or_insert(output);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty() && self.announcements == 0 && self.summaries == 0
    }

    /// How often a test was seen to end.
    pub fn ended(&self) -> u64 {
        self.by_name.values().map(|test| test.ended).sum()
    }

    /// A result for each test, with its worst verdict. A test that never ended is `invalid`, unless it failed too.
    pub fn results(&self) -> Vec<TestResult> {
        let mut results = Vec::new();
        for test in self.by_name.values() {
            let mut result = test.result.clone();
            if test.running > 0 {
                result.verdict = result.verdict.max(Verdict::Invalid);
            }
            results.push(result);
        }
        results
    }
}

/// The test's name in `Suite.Name/0, where GetParam() = 4 (12 ms)`.
fn name_in(text: &str) -> String {
    quotable(text.split([' ', ',']).next().unwrap_or_default())
}
