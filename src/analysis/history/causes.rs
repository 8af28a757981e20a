//! What differed between the runs on either side of a change, and the command that narrows it down.

use itertools::Itertools;

use super::runs::{BenchId, Conditions};
use crate::analysis::differences;
use crate::text::shell_words;

pub fn layers(before: &Conditions, after: &Conditions) -> Vec<String> {
    let names = after.layers.keys().chain(before.layers.keys()).unique();
    names
        .filter(|name| before.layers.get(*name) != after.layers.get(*name))
        .cloned()
        .collect()
}

pub fn host(before: &Conditions, after: &Conditions) -> Vec<String> {
    let names = |conditions: &Conditions| {
        if conditions.hosts.is_empty() {
            "one".to_owned()
        } else {
            conditions.hosts.join(",")
        }
    };
    differences::changed("hosts", names(before), names(after))
        .into_iter()
        .chain(differences::hosts(&before.host, &after.host))
        .collect()
}

/// The tolerance with which two runs show a slowdown of `slower` percent: half of that.
pub fn tolerance_for(slower: f64) -> String {
    let half = slower / 2.0;
    let scale = if half < 1.0 { 100.0 } else { 10.0 };
    ((half * scale + 1e-6).floor() / scale).to_string()
}

/// A bisection of the first git source or param that differs, if any does. `slower` is the slowdown to look for, in
/// percent.
pub fn bisect_command(
    bench: &BenchId,
    before: &Conditions,
    after: &Conditions,
    slower: Option<f64>,
) -> Option<String> {
    let differs = |old: Option<&String>, new: &String| old.filter(|old| *old != new).cloned();
    let commits = after
        .commits
        .iter()
        .find_map(|(name, bad)| Some((name, differs(before.commits.get(name), bad)?, bad)));
    let values = after
        .params
        .iter()
        .find_map(|(name, bad)| Some((name, differs(before.params.get(name), bad)?, bad)));
    let recipe = after
        .recipe
        .clone()
        .unwrap_or_else(|| format!("{}.yaml", bench.recipe));
    let mut words = vec!["rocstack".to_owned(), "bisect".to_owned(), recipe];
    let mut add = |flag: &str, value: String| match value.starts_with('-') {
        true => words.push(format!("{flag}={value}")),
        false => words.extend([flag.to_owned(), value]),
    };
    match (commits, values) {
        (Some((source, good, bad)), _) => {
            add("--vary", source.clone());
            add("--good", good);
            add("--bad", bad.clone());
        }
        (None, Some((param, good, bad))) if !good.contains(',') && !bad.contains(',') => {
            add("--vary", param.clone());
            add("--values", format!("{good},{bad}"));
        }
        _ => return None,
    }
    for (flag, point) in [("--set", &bench.variant), ("--env", &bench.case.sweep)] {
        for (name, value) in &point.0 {
            add(flag, format!("{name}={value}"));
        }
    }
    add("--suite", bench.case.suite.clone());
    add("--repeat", "5".to_owned());
    if let Some(slower) = slower {
        add("--tolerance", tolerance_for(slower));
    }
    Some(shell_words(words))
}
