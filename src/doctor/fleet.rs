//! Looks at several hosts together: what they have in common, and where they differ.

use indexmap::IndexMap;
use itertools::Itertools;

use super::host;
use crate::format::output::HealthCheck;
use crate::host::limits::HardLimits;
use crate::host::pci::{self, Acs};
use crate::host::{HostInfo, files, rdma};
use crate::model::host::{describe, describe_rdma};
use crate::text::{size, some_of};

/// Each host's checks, with those that several hosts share given once.
pub fn fold(checks_by_host: Vec<(String, Vec<HealthCheck>)>) -> Vec<HealthCheck> {
    let mut by_topic: IndexMap<&str, IndexMap<String, HealthCheck>> = IndexMap::new();
    for (host, checks) in checks_by_host {
        for check in checks {
            let alike = by_topic
                .entry(check.check)
                .or_default()
                .entry(check.message.clone());
            alike.or_insert(check).hosts.push(host.clone());
        }
    }
    by_topic
        .into_values()
        .flat_map(IndexMap::into_values)
        .collect()
}

/// What should be the same on all hosts of a run, by name.
pub fn facts(host: &HostInfo, limits: Option<HardLimits>) -> Vec<(&'static str, String)> {
    let summary = &host.summary;
    let or_none = |text: Option<&str>| {
        text.filter(|text| !text.is_empty())
            .unwrap_or("none")
            .to_owned()
    };
    let ports = rdma::ports(&host.files);
    let active = || ports.iter().filter(|port| port.is_active());
    let listed = |values: Vec<String>| or_none(Some(&values.iter().sorted().dedup().join(", ")));
    let mut facts = vec![
        ("GPUs", describe(&summary.gpus)),
        (
            "GPU partitions",
            listed(
                summary
                    .gpus
                    .iter()
                    .map(|gpu| gpu.partitions.to_string())
                    .collect(),
            ),
        ),
        ("amdgpu driver", or_none(summary.driver.as_deref())),
        ("kernel", or_none(summary.kernel.as_deref())),
        ("IOMMU options", or_none(summary.iommu.as_deref())),
        (
            "NUMA balancing",
            or_none(host.files.text(files::NUMA_BALANCING)),
        ),
        ("CPU", or_none(summary.cpu.as_deref())),
        ("cores", summary.cores.unwrap_or(0).to_string()),
        (
            "ptrace scope",
            or_none(host.files.text(files::PTRACE_SCOPE)),
        ),
        ("RDMA devices", describe_rdma(&rdma::drivers(&host.files))),
        (
            "active RDMA ports",
            listed(active().map(|port| port.name.clone()).collect()),
        ),
        (
            "RDMA rate",
            listed(active().map(|port| port.rate.clone()).collect()),
        ),
        (
            "RDMA firmware",
            listed(ports.iter().map(|port| port.firmware.clone()).collect()),
        ),
        (
            "RoCE v2 GID indices",
            listed(
                active()
                    .flat_map(|port| port.routable_gids.keys())
                    .map(u32::to_string)
                    .collect(),
            ),
        ),
        (
            "peer memory",
            if host::has_peer_memory(host) {
                "present"
            } else {
                "none"
            }
            .to_owned(),
        ),
    ];
    match pci::acs(&host.files) {
        Acs::Off => facts.push(("ACS", "off".to_owned())),
        Acs::On(_) => facts.push(("ACS", "on".to_owned())),
        Acs::Unreadable => {}
    }
    if let Some(HardLimits {
        memlock,
        open_files,
    }) = limits
    {
        facts.push(("memlock", memlock.map_or("unlimited".to_owned(), size)));
        facts.push((
            "open files",
            open_files.map_or("unlimited".to_owned(), |files| files.to_string()),
        ));
    }
    facts
}

/// A warning for each of the [`facts`] that differs between hosts, with the odd hosts out named first.
pub fn differences(facts_by_host: &[(String, Vec<(&'static str, String)>)]) -> Vec<HealthCheck> {
    let mut hosts_by_value: IndexMap<&str, IndexMap<&str, Vec<&str>>> = IndexMap::new();
    for (host, facts) in facts_by_host {
        for (name, value) in facts {
            hosts_by_value
                .entry(name)
                .or_default()
                .entry(value)
                .or_default()
                .push(host);
        }
    }
    let mut checks = Vec::new();
    for (name, mut groups) in hosts_by_value
        .into_iter()
        .filter(|(_, groups)| groups.len() > 1)
    {
        groups.sort_by_key(|_, hosts| hosts.len());
        let values = groups
            .iter()
            .map(|(value, hosts)| format!("{value} on {}", some_of(hosts, 8)))
            .join("; ");
        let fix = "make them alike, or leave the odd ones out";
        checks.push(HealthCheck::warning(
            "fleet",
            format!("the hosts differ in {name}: {values}"),
            fix,
        ));
    }
    if checks.is_empty() && facts_by_host.len() > 1 {
        checks.push(HealthCheck::ok(
            "fleet",
            format!("the {} hosts are alike", facts_by_host.len()),
        ));
    }
    checks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_odd_host_out_is_named_first() {
        let host = |name: &str, kernel: &str| {
            (
                name.to_owned(),
                vec![("kernel", kernel.to_owned()), ("CPU", "x".to_owned())],
            )
        };
        let [check] = &differences(&[host("a", "6.8"), host("b", "5.15"), host("c", "6.8")])[..]
        else {
            panic!()
        };
        assert_eq!(
            check.message,
            "the hosts differ in kernel: 5.15 on b; 6.8 on a, c"
        );
    }
}
