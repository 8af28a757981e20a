//! What differed in the circumstances of two runs, as lines of "what: before -> after".

use std::collections::{BTreeMap, BTreeSet};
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
    let text = |value: &Option<String>| {
        value
            .clone()
            .filter(|value| !value.is_empty())
            .unwrap_or_else(|| "none".to_owned())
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

/// That of their first hosts, and in their number.
pub fn clusters(a: &Report, b: &Report) -> Vec<String> {
    let number = changed("hosts", a.hosts.len().max(1), b.hosts.len().max(1));
    number.into_iter().chain(hosts(&a.host, &b.host)).collect()
}

pub fn stacks(a: &Stack, b: &Stack) -> Vec<String> {
    let facts = |stack: &Stack| {
        let mut facts = BTreeMap::from([("base".to_owned(), stack.base.description.clone())]);
        facts.extend(
            stack
                .params
                .iter()
                .map(|(name, value)| (format!("param {name}"), value.clone())),
        );
        for layer in &stack.layers {
            facts.insert(format!("layer {}", layer.name), layer.diff_id.short());
            facts.extend(layer.sources.iter().map(|source| {
                (
                    format!("source {} of {}", source.name, layer.name),
                    source.version.clone(),
                )
            }));
        }
        let packages = stack
            .base
            .packages
            .iter()
            .chain(stack.layers.iter().flat_map(|layer| &layer.packages));
        facts.extend(
            packages.map(|package| (format!("package {}", package.name), package.version.clone())),
        );
        facts
    };
    between(&facts(a), &facts(b))
}

pub fn setups(a: &CaseResult, b: &CaseResult) -> Vec<String> {
    let differences = changed("command", shell_words(&a.command), shell_words(&b.command))
        .into_iter()
        .chain(between(&a.env, &b.env))
        .chain(
            transports(a)
                .zip(transports(b))
                .and_then(|(a, b)| changed("transport", a, b)),
        );
    differences
        .map(|difference| format!("{}: {difference}", b.id()))
        .collect()
}

fn transports(result: &CaseResult) -> Option<String> {
    let transport = &result.judgement.transport;
    (!transport.is_empty()).then(|| transport.iter().join(","))
}

fn between(a: &BTreeMap<String, String>, b: &BTreeMap<String, String>) -> Vec<String> {
    let value = |facts: &BTreeMap<String, String>, name| {
        facts
            .get(name)
            .cloned()
            .unwrap_or_else(|| "none".to_owned())
    };
    a.keys()
        .chain(b.keys())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter_map(|name| changed(name, value(a, name), value(b, name)))
        .collect()
}
