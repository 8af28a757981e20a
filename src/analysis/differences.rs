//! What differed in the circumstances of two runs, as lines of "what: before -> after".

use std::collections::BTreeMap;
use std::fmt::Display;

use itertools::Itertools;

use crate::model::host::{HostSummary, describe, describe_rdma};
use crate::model::report::{CaseResult, Report};
use crate::model::stack::Stack;
use crate::text::shell_words;

pub fn changed<T: Display + PartialEq>(what: impl Display, a: T, b: T) -> Option<String> {
    (a != b).then(|| format!("{what}: {a} -> {b}"))
}

pub fn hosts(a: &HostSummary, b: &HostSummary) -> Vec<String> {
    let text = |value: &Option<String>| match value.as_deref() {
        None | Some("") => "none".to_owned(),
        Some(value) => value.to_owned(),
    };
    let switch = |on: Option<bool>| on.map_or("unknown", |on| if on { "on" } else { "off" });
    let differences = [
        changed("GPUs", describe(&a.gpus), describe(&b.gpus)),
        changed("amdgpu driver", text(&a.driver), text(&b.driver)),
        changed("kernel", text(&a.kernel), text(&b.kernel)),
        changed("IOMMU options", text(&a.iommu), text(&b.iommu)),
        changed(
            "NUMA balancing",
            switch(a.numa_balancing),
            switch(b.numa_balancing),
        ),
    ];
    // An older report lacks these.
    let if_known = |what: &str, a: Option<String>, b: Option<String>| changed(what, a?, b?);
    let number = |value: Option<u32>| value.map(|value| value.to_string());
    let newer = [
        if_known(
            "RDMA devices",
            a.rdma.as_ref().map(describe_rdma),
            b.rdma.as_ref().map(describe_rdma),
        ),
        if_known("CPU", a.cpu.clone(), b.cpu.clone()),
        if_known("cores", number(a.cores), number(b.cores)),
        if_known("uid", number(a.uid), number(b.uid)),
        if_known("host name", a.name.clone(), b.name.clone()),
    ];
    differences.into_iter().chain(newer).flatten().collect()
}

/// How the first hosts of two runs differ, and the numbers of hosts.
pub fn clusters(a: &Report, b: &Report) -> Vec<String> {
    let number = changed("hosts", a.hosts.len().max(1), b.hosts.len().max(1));
    number.into_iter().chain(hosts(&a.host, &b.host)).collect()
}

pub fn stacks(a: &Stack, b: &Stack) -> Vec<String> {
    let facts = |stack: &Stack| {
        let mut facts = BTreeMap::from([("base".to_owned(), stack.base.description.clone())]);
        for (name, value) in &stack.params {
            facts.insert(format!("param {name}"), value.clone());
        }
        for layer in &stack.layers {
            facts.insert(format!("layer {}", layer.name), layer.diff_id.short());
            for source in &layer.sources {
                let what = format!("source {} of {}", source.name, layer.name);
                facts.insert(what, source.version.clone());
            }
        }
        let of_layers = stack.layers.iter().flat_map(|layer| &layer.packages);
        for package in stack.base.packages.iter().chain(of_layers) {
            facts.insert(format!("package {}", package.name), package.version.clone());
        }
        facts
    };
    between(&facts(a), &facts(b))
}

pub fn setups(a: &CaseResult, b: &CaseResult) -> Vec<String> {
    let [command_a, command_b] = [a, b].map(|side| shell_words(&side.command));
    let mut lines = Vec::from_iter(changed("command", command_a, command_b));
    lines.extend(between(&a.env, &b.env));
    let [ways_a, ways_b] = [a, b].map(|side| side.judgement.transport.iter().join(","));
    if !ways_a.is_empty() && !ways_b.is_empty() {
        lines.extend(changed("transport", ways_a, ways_b));
    }
    let id = b.id();
    lines.iter().map(|line| format!("{id}: {line}")).collect()
}

fn between(a: &BTreeMap<String, String>, b: &BTreeMap<String, String>) -> Vec<String> {
    let mut lines = Vec::new();
    for name in a.keys().merge(b.keys()).dedup() {
        let [a, b] = [a, b].map(|side| side.get(name).map_or("none", String::as_str));
        lines.extend(changed(name, a, b));
    }
    lines
}
