//! Lines that mean that something has gone wrong. The table of them is `patterns.json`.

use std::sync::LazyLock;

use regex::RegexSet;
use serde::Deserialize;

use super::quotable;
use crate::judge::assessment::Assessment;
use crate::model::judgement::Verdict;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct LogPattern {
    /// A regular expression, matched without regard to case.
    pattern: String,
    /// What the line proves. Most only explain a failure, since they also appear in good runs.
    pub verdict: Option<Verdict>,
    /// What such a line means, or most likely means. One that guesses says so.
    pub explanation: Option<String>,
    /// The explanation is worth giving even for a pass.
    pub always: bool,
    /// The verdict holds whatever the program is, and however it exits.
    pub certain: bool,
    /// The line says that a rank exited by itself, and was not killed by a signal.
    pub rank_exit: bool,
    /// The line says that a rank called `MPI_Abort`.
    pub abort: bool,
    /// The line says that an RDMA adapter cannot be used, after which a run goes on over TCP.
    pub lost_rdma: bool,
}

static TABLE: LazyLock<(Vec<LogPattern>, RegexSet)> = LazyLock::new(|| {
    let patterns: Vec<LogPattern> =
        serde_json::from_str(include_str!("patterns.json")).unwrap_or_default();
    let set = RegexSet::new(patterns.iter().map(|each| format!("(?i){}", each.pattern)))
        .unwrap_or_default();
    (patterns, set)
});

#[derive(Clone, Debug)]
pub struct PatternMatch {
    pub line: String,
    pub pattern: &'static LogPattern,
}

impl PatternMatch {
    pub fn count_against(&self, assessment: &mut Assessment) {
        if let Some(verdict) = self.pattern.verdict {
            assessment.find(verdict, format_args!("the log says: {}", self.line));
        }
    }
}

pub fn find(line: &str) -> Vec<PatternMatch> {
    let (patterns, set) = &*TABLE;
    // A line of a shell's `set -x` may quote anything.
    if line.is_empty() || line.starts_with("+ ") || !set.is_match(line) {
        return Vec::new();
    }
    let line = line.trim();
    let mut found = Vec::new();
    for index in set.matches(line) {
        if let Some(pattern) = patterns.get(index) {
            let line = quotable(line);
            found.push(PatternMatch { line, pattern });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::verdict::of_file;
    use crate::model::judgement::Judgement;

    #[test]
    fn every_pattern_matches_its_example() {
        let table: Vec<serde_json::Value> =
            serde_json::from_str(include_str!("patterns.json")).unwrap();
        assert_eq!(TABLE.1.len(), table.len());
        for (index, entry) in table.iter().enumerate() {
            let example = entry["example"].as_str().unwrap();
            assert!(TABLE.1.matches(example).matched(index), "{entry}");
        }
    }

    fn judge(last_line: &str) -> Judgement {
        let log = format!(
            "# OSU MPI Latency Test v7.4\n# Size Latency (us)\n1 0.5\n2 0.5\n{last_line}\n"
        );
        of_file(log.as_bytes(), None).unwrap().whole
    }

    #[test]
    fn a_table_that_ends_in_an_abort_is_no_pass() {
        assert_eq!(judge("").verdict, Verdict::Pass);
        for line in [
            "MPICH ERROR [Rank 0] - Abort(1): Internal error",
            "MPICH ERROR [Rank 2] [job id 7.0] [Fri Sep 25 12:09:31 2026] [nid000002]",
            "Abort(1) (rank 0 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 1) - process 0",
            "application called MPI_Abort(MPI_COMM_WORLD, 16) - process 3",
            "Assertion failed in file ofi_events.c at line 379: dtp_ != NULL",
            "srun: error: node1: task 1: Terminated",
        ] {
            assert_eq!(judge(line).verdict, Verdict::Fail, "{line}");
        }
    }

    #[test]
    fn a_known_cause_is_quoted_and_explained() {
        for (line, explanation) in [
            (
                "ib_md.c:3 UCX  ERROR ibv_reg_mr() failed: Bad file",
                "UCX_TLS",
            ),
            (
                "mm.c:1 UCX  ERROR open(file_name=/proc/4/fd/2 flags=0x0) failed",
                "namespaces",
            ),
            (
                "Test HIP failure common.cu:1 'device kernel image is invalid'",
                ".kpack",
            ),
            ("kpack_load_code_object failed with error: 13", ".kpack"),
            (
                "[ERROR] The number of requested GPUs (8) is greater than the number of GPUs available (2)",
                "fewer --ranks",
            ),
            (
                "This test requires GIN support, but GIN support is not enabled",
                "RDMA adapter",
            ),
        ] {
            let diagnosis = judge(&format!("{line}\nAn error occurred in MPI_Barrier")).diagnosis;
            assert_eq!(diagnosis[0], format!("the log says: {line}"));
            assert!(diagnosis.concat().contains(explanation), "{diagnosis:?}");
        }
    }

    #[test]
    fn harmless_lines_prove_nothing() {
        for line in [
            "NCCL INFO NET/Plugin: Failed to find ncclNetPlugin_v6 symbol.",
            "NCCL WARN Could not read node # 3",
            "NCCL INFO HSA_NO_SCRATCH_RECLAIM=1",
        ] {
            assert!(find(line).is_empty(), "{line}");
        }
    }
}
