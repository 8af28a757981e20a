//! Lines that mean that something has gone wrong. The table of them is `patterns.json`.

use std::sync::LazyLock;

use regex::RegexSet;
use serde::Deserialize;

use super::quotable;
use crate::bench::assessment::Assessment;
use crate::format::judgement::Verdict;

#[derive(Deserialize)]
struct LogPattern {
    /// A regular expression, matched without regard to case.
    pattern: String,
    /// What the line proves. Most only explain a failure, since they also appear in good runs.
    verdict: Option<Verdict>,
    /// What such a line means, or most likely means. One that guesses says so.
    explanation: Option<String>,
    /// Its explanation is worth giving even for a pass.
    #[serde(default)]
    always: bool,
    /// Its verdict holds whatever the program is, and however it exits.
    #[serde(default)]
    certain: bool,
    /// It says that a rank exited by itself, and was not killed by a signal.
    #[serde(default)]
    rank_exit: bool,
    /// It says that a rank called `MPI_Abort`.
    #[serde(default)]
    abort: bool,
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
    pub verdict: Option<Verdict>,
    pub explanation: Option<&'static str>,
    pub is_always_shown: bool,
    pub is_certain: bool,
    pub is_rank_exit: bool,
    pub is_abort: bool,
}

impl PatternMatch {
    pub fn count_against(&self, assessment: &mut Assessment) {
        if let Some(verdict) = self.verdict {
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
    for pattern in set
        .matches(line)
        .into_iter()
        .filter_map(|index| patterns.get(index))
    {
        found.push(PatternMatch {
            line: quotable(line),
            verdict: pattern.verdict,
            explanation: pattern.explanation.as_deref(),
            is_always_shown: pattern.always,
            is_certain: pattern.certain,
            is_rank_exit: pattern.rank_exit,
            is_abort: pattern.abort,
        });
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_matches_its_example() {
        let table: Vec<serde_json::Value> =
            serde_json::from_str(include_str!("patterns.json")).unwrap();
        assert_eq!(TABLE.1.len(), table.len());
        for (index, entry) in table.iter().enumerate() {
            assert!(
                TABLE
                    .1
                    .matches(entry["example"].as_str().unwrap())
                    .matched(index),
                "{entry}"
            );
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
