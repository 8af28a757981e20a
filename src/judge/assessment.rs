//! What is found out about a bench, on the way to its verdict.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Display;

use super::claims::{Claim, Ledger};
use crate::model::judgement::{Judgement, Row, TestResult, Transport, Verdict};
use crate::model::metric::Metric;
use crate::model::proof::{Exception, Proof, ProofResult};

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
    /// The other findings followed from this one.
    Cause,
    /// The log's own reason for the failure.
    Reason,
    Normal,
}

#[derive(Clone, Debug, Default)]
pub struct Assessment {
    pub ranks: Option<u32>,
    /// The average bus bandwidth in rccl-tests' footer, in GB/s.
    pub avg_busbw: Option<f64>,
    pub metrics: Vec<Metric>,
    pub rows: Vec<Row>,
    pub tests: Vec<TestResult>,
    pub findings: Vec<Finding>,
    pub transport: BTreeSet<Transport>,
    /// The output stops before its first row.
    pub has_no_rows_yet: bool,
    pub emulator_lacks: Vec<String>,
    pub ledger: Ledger,
}

impl Assessment {
    /// The worst verdict of the findings.
    pub fn verdict(&self) -> Verdict {
        self.findings
            .iter()
            .map(|finding| finding.verdict)
            .fold(Verdict::Pass, Verdict::max)
    }

    fn add(&mut self, verdict: Verdict, priority: Priority, text: impl Display) {
        self.findings.push(Finding {
            verdict,
            priority,
            text: text.to_string(),
        });
    }

    pub fn find(&mut self, verdict: Verdict, text: impl Display) {
        self.add(verdict, Priority::Normal, text);
    }

    pub fn find_cause(&mut self, verdict: Verdict, text: impl Display) {
        self.add(verdict, Priority::Cause, text);
    }

    /// Records why the output proves nothing.
    pub fn invalidate(&mut self, why: impl Display) {
        self.find(Verdict::Invalid, why);
    }

    pub fn find_wrong_values(&mut self, size: u64) {
        self.find(Verdict::Wrong, format!("values were wrong at {size} bytes"));
    }

    /// Quotes the log's own reason. The quote comes before a plain failure, and after any worse finding.
    pub fn quote_reason(&mut self, line: &str) {
        let text = format!("the log says: {line}");
        if !self.findings.iter().any(|old| old.text.ends_with(&text)) {
            self.add(self.verdict().min(Verdict::Fail), Priority::Reason, text);
        }
    }

    pub fn remark(&mut self, text: impl Display) {
        self.find(Verdict::Pass, text);
    }

    pub fn hold(&mut self, claim: Claim, evidence: impl Display) {
        self.ledger.enter(claim, ProofResult::Held, evidence, None);
    }

    /// Breaks a claim, with the verdict that follows from that.
    pub fn refute(&mut self, claim: Claim, verdict: Verdict, evidence: impl Display) {
        self.ledger
            .enter(claim, ProofResult::Broken, &evidence, None);
        self.find(verdict, evidence);
    }

    /// Says why a claim could not be checked. The case is then at best `invalid`.
    pub fn doubt(&mut self, claim: Claim, why: impl Display) {
        self.ledger
            .enter(claim, ProofResult::NotChecked, &why, None);
        self.invalidate(why);
    }

    /// Says why a claim could not be checked, in a case that may pass all the same.
    pub fn excuse(&mut self, claim: Claim, exception: Exception, why: impl Display) {
        self.ledger
            .enter(claim, ProofResult::NotChecked, &why, Some(exception));
        self.remark(why);
    }

    /// Settles a claim by what `assess` finds: the worst bad finding breaks it, and with none it is held.
    pub fn test(&mut self, claim: Claim, evidence: impl Display, assess: impl FnOnce(&mut Self)) {
        let earlier = self.findings.len();
        assess(self);
        let new = self.findings.iter().skip(earlier);
        let worst = new.min_by_key(|finding| (Reverse(finding.verdict), finding.priority));
        match worst.filter(|finding| finding.verdict.is_bad()) {
            Some(finding) => self
                .ledger
                .enter(claim, ProofResult::Broken, &finding.text, None),
            None => self.hold(claim, evidence),
        }
    }

    /// The proof of each claim. After this, the verdict is `Pass` only if each is held or excused.
    pub fn settle(&mut self, claims: &[Claim]) -> Vec<Proof> {
        let proofs: Vec<_> = claims
            .iter()
            .map(|claim| self.ledger.proof_of(claim))
            .collect();
        let is_open =
            |proof: &&Proof| proof.result != ProofResult::Held && proof.exception.is_none();
        if !self.verdict().is_bad() {
            for proof in proofs.iter().filter(is_open) {
                self.invalidate(format_args!("not proved: {proof}"));
            }
        }
        proofs
    }

    /// After a timeout or a lost host, earlier findings are side effects. Lowers them to `Fail`, except `Wrong`.
    pub fn cap_at_fail(&mut self) {
        for finding in &mut self.findings {
            if finding.verdict != Verdict::Wrong {
                finding.verdict = finding.verdict.min(Verdict::Fail);
            }
        }
    }

    pub fn keep_worst_findings(&mut self, most: usize) {
        self.findings.sort_by_key(|each| Reverse(each.verdict));
        self.findings.truncate(most);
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
    fn a_claim_with_no_evidence_is_no_pass() {
        let mut assessment = Assessment::default();
        assessment.hold(Claim::Exit, "status 0");
        assessment.excuse(Claim::MinBusbw, Exception::Emulated, "emulated");
        assessment.settle(&[Claim::Exit, Claim::MinBusbw]);
        assert_eq!(assessment.verdict(), Verdict::Pass);
        let proofs = assessment.settle(&[Claim::Exit, Claim::OneJob(2)]);
        assert_eq!(proofs[1].result, ProofResult::NotChecked);
        assert_eq!(assessment.verdict(), Verdict::Invalid);
    }

    #[test]
    fn the_worst_finding_leads_and_a_cause_precedes_its_effects() {
        let mut assessment = Assessment::default();
        assessment.remark("remark");
        assessment.find(Verdict::Crash, "signal");
        assessment.cap_at_fail();
        assessment.find_cause(Verdict::Fail, "host");
        assessment.find(Verdict::Timeout, "limit");
        let judgement = assessment.into_judgement();
        assert_eq!(judgement.verdict, Verdict::Timeout);
        assert_eq!(judgement.diagnosis, ["limit", "host", "signal", "remark"]);
    }
}
