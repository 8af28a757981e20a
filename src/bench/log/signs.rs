//! Lines that mean something has gone wrong. The table of them is `signs.json`.

use std::sync::LazyLock;

use regex::RegexSet;
use serde::Deserialize;

use super::short;
use crate::bench::Verdict;

#[derive(Deserialize)]
struct Sign {
    /// A regular expression, matched without regard to case.
    pattern: String,
    /// What the line proves. Most only explain a failure, since they also appear in good runs.
    verdict: Option<Verdict>,
    explanation: Option<String>,
    /// Worth saying even of a pass.
    #[serde(default)]
    always: bool,
    /// Its verdict holds whatever the program is, and however it exits.
    #[serde(default)]
    certain: bool,
}

static TABLE: LazyLock<(Vec<Sign>, RegexSet)> = LazyLock::new(|| {
    let signs: Vec<Sign> = serde_json::from_str(include_str!("signs.json")).unwrap_or_default();
    let set = RegexSet::new(signs.iter().map(|sign| format!("(?i){}", sign.pattern))).unwrap_or_default();
    (signs, set)
});

#[derive(Clone, Debug)]
pub struct Sighting {
    pub line: String,
    pub verdict: Option<Verdict>,
    pub explanation: Option<&'static str>,
    pub always: bool,
    pub certain: bool,
}

pub fn find(line: &str) -> Vec<Sighting> {
    let (signs, set) = &*TABLE;
    // A line of a shell's `set -x` may quote anything.
    if line.is_empty() || line.starts_with("+ ") || !set.is_match(line) {
        return Vec::new();
    }
    let line = line.trim();
    let sighting = |sign: &'static Sign| Sighting {
        line: short(line),
        verdict: sign.verdict,
        explanation: sign.explanation.as_deref(),
        always: sign.always,
        certain: sign.certain,
    };
    set.matches(line).into_iter().filter_map(|index| signs.get(index)).map(sighting).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sign_matches_its_example() {
        let table: Vec<serde_json::Value> = serde_json::from_str(include_str!("signs.json")).unwrap();
        assert_eq!(TABLE.1.len(), table.len());
        for (index, sign) in table.iter().enumerate() {
            assert!(TABLE.1.matches(sign["example"].as_str().unwrap()).matched(index), "{sign}");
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
