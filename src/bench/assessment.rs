//! What is found out about a bench, on the way to its verdict.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Display;

use crate::format::judgement::{Judgement, Row, TestResult, Transport, Verdict};
use crate::format::metric::Metric;

/// A reason for a verdict. One whose verdict is `Pass` is only a remark.
#[derive(Clone, Debug)]
pub struct Finding {
    pub verdict: Verdict,
    pub priority: Priority,
    pub text: String,
}

/// The order of findings that have the same verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The others followed from it.
    Cause,
    /// The log's own word on why it failed.
    Reason,
    Normal,
}

#[derive(Clone, Debug, Default)]
pub struct Assessment {
    pub ranks: Option<u32>,
    /// That of rccl-tests' footer, in GB/s.
    pub avg_busbw: Option<f64>,
    pub metrics: Vec<Metric>,
    pub rows: Vec<Row>,
    pub tests: Vec<TestResult>,
    pub findings: Vec<Finding>,
    pub transport: BTreeSet<Transport>,
    /// Its output stops before its first row.
    pub has_no_rows_yet: bool,
    pub emulator_lacks: Vec<String>,
}

impl Assessment {
    /// The worst of its findings.
    pub fn verdict(&self) -> Verdict {
        self.findings
            .iter()
            .map(|finding| finding.verdict)
            .fold(Verdict::Pass, Verdict::max)
    }

    pub fn find(&mut self, verdict: Verdict, text: impl Display) {
        self.findings.push(Finding {
            verdict,
            priority: Priority::Normal,
            text: text.to_string(),
        });
    }

    pub fn find_cause(&mut self, verdict: Verdict, text: impl Display) {
        self.findings.push(Finding {
            verdict,
            priority: Priority::Cause,
            text: text.to_string(),
        });
    }

    /// Quotes the log's own reason. That leads a plain failure, and follows any finding that says more.
    pub fn quote_reason(&mut self, line: &str) {
        let text = format!("the log says: {line}");
        if self
            .findings
            .iter()
            .all(|finding| !finding.text.ends_with(&text))
        {
            let verdict = self.verdict().min(Verdict::Fail);
            self.findings.push(Finding {
                verdict,
                priority: Priority::Reason,
                text,
            });
        }
    }

    pub fn remark(&mut self, text: impl Display) {
        self.find(Verdict::Pass, text);
    }

    /// Takes what has been found so far for the aftermath of something else, and so for no worse than `Fail`.
    /// Wrong values are never that.
    pub fn treat_as_aftermath(&mut self) {
        for finding in &mut self.findings {
            if finding.verdict != Verdict::Wrong {
                finding.verdict = finding.verdict.min(Verdict::Fail);
            }
        }
    }

    /// Adds another part of the same output.
    pub fn merge(&mut self, other: Self) {
        self.ranks = other.ranks.or(self.ranks);
        self.avg_busbw = self.avg_busbw.or(other.avg_busbw);
        self.metrics.extend(other.metrics);
        self.rows.extend(other.rows);
        self.tests.extend(other.tests);
        self.findings.extend(other.findings);
    }

    /// The diagnosis has the worst finding first.
    pub fn into_judgement(mut self) -> Judgement {
        self.findings
            .sort_by_key(|finding| (Reverse(finding.verdict), finding.priority));
        Judgement {
            verdict: self.verdict(),
            ranks: self.ranks,
            avg_busbw: self.avg_busbw,
            metrics: self.metrics,
            rows: self.rows,
            diagnosis: self
                .findings
                .into_iter()
                .map(|finding| finding.text)
                .collect(),
            transport: self.transport,
            tests: self.tests,
            emulator_lacks: self.emulator_lacks,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_finding_leads_and_a_cause_precedes_its_effects() {
        let mut assessment = Assessment::default();
        assessment.remark("remark");
        assessment.find(Verdict::Crash, "signal");
        assessment.treat_as_aftermath();
        assessment.find_cause(Verdict::Fail, "host");
        assessment.find(Verdict::Timeout, "limit");
        let judgement = assessment.into_judgement();
        assert_eq!(judgement.verdict, Verdict::Timeout);
        assert_eq!(judgement.diagnosis, ["limit", "host", "signal", "remark"]);
    }
}
