//! Chooses some of a run's cases: by name, by glob or by shard.

use std::str::FromStr;

use indexmap::IndexSet;

use crate::error::{Error, Result, suggest};
use crate::model::case::{Case, CaseId};

/// The cases whose `name` is one of `wanted`, or fits one as a glob. With none wanted, all are kept.
pub fn named(
    mut cases: Vec<Case>,
    what: &str,
    wanted: &[&str],
    name: fn(&Case) -> &str,
) -> Result<Vec<Case>> {
    if wanted.is_empty() {
        return Ok(cases);
    }
    let known: IndexSet<&str> = cases.iter().map(name).collect();
    let mut chosen = IndexSet::new();
    for pattern in wanted {
        let mut matches = known.clone();
        match globset::Glob::new(pattern) {
            Ok(glob) if !known.contains(pattern) => {
                let glob = glob.compile_matcher();
                matches.retain(|name| glob.is_match(name));
            }
            _ => matches.retain(|name| name == pattern),
        }
        if matches.is_empty() {
            return Err(
                Error::input(format!("there is no {what} `{pattern}` to run"))
                    .help(suggest(pattern, known)),
            );
        }
        chosen.extend(matches.into_iter().map(String::from));
    }
    cases.retain(|case| chosen.contains(name(case)));
    Ok(cases)
}

/// One of several jobs that share a run. Cases are dealt out in turn, and a case's repeats stay together.
#[derive(Clone, Debug)]
pub struct Shard {
    /// The shard's number, from 0.
    index: usize,
    count: usize,
    /// How many cases have been dealt, so that the next variant goes on where the last one ended.
    dealt: usize,
}

impl Shard {
    /// This shard's share of `cases`.
    pub fn deal(&mut self, mut cases: Vec<Case>) -> Vec<Case> {
        let ids: IndexSet<CaseId> = cases.iter().map(|case| case.id.clone()).collect();
        cases.retain(|case| {
            ids.get_index_of(&case.id)
                .is_some_and(|turn| (self.dealt + turn) % self.count == self.index)
        });
        self.dealt += ids.len();
        cases
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse::<usize>().ok();
        match text
            .split_once('/')
            .and_then(|(k, n)| number(k).zip(number(n)))
        {
            Some((k, count)) if (1..=count).contains(&k) => Ok(Self {
                index: k - 1,
                count,
                dealt: 0,
            }),
            _ => Err("expected K/N with K from 1 to N, such as 2/4".to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::bench::cases::expand;
    use crate::model::request::RunRequest;

    fn cases(suite: &str, repeat: u32) -> Result<Vec<Case>> {
        let mut request = RunRequest::default();
        request.select.suites = vec![suite.to_owned()];
        request.select.repeat = Some(repeat);
        let text = "bench: {command: x, suites: [{name: a1, sweep: {V: [1, 2]}}, {name: a2}, {name: 'b[1]'}, {name: b1}]}";
        expand(&crate::recipe::from_text(text).unwrap().bench, &request)
    }

    #[test]
    fn a_name_comes_before_a_glob() {
        let suites = |pattern: &str| {
            cases(pattern, 1)
                .map(|cases| cases.iter().map(|case| &case.id.suite).dedup().join(" "))
                .ok()
        };
        assert_eq!(suites("a*").unwrap(), "a1 a2");
        assert_eq!(suites("b[1]").unwrap(), "b[1]");
        assert_eq!((suites("c*"), suites("[")), (None, None));
    }

    #[test]
    fn shards_have_each_case_once_with_all_its_repeats() {
        let all = cases("*", 2).unwrap();
        let mut seen = Vec::new();
        for (text, expected) in [("1/3", 8), ("2/3", 6), ("3/3", 6)] {
            let mut shard: Shard = text.parse().unwrap();
            let before = seen.len();
            for variant in 0..2 {
                let own = shard.deal(all.clone());
                seen.extend(own.iter().map(|case| (variant, case.title())));
            }
            assert_eq!(seen.len() - before, expected);
        }
        assert!(seen.iter().all_unique());
        assert!(
            ["0/2", "3/2", "1/0", "1"]
                .iter()
                .all(|text| text.parse::<Shard>().is_err())
        );
    }
}
