//! What RCCL's own log says: how it moves data, and what it warns of.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use super::quotable;
use crate::model::judgement::Transport;

const MAX_WARNINGS: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct RcclLog {
    /// For each way that a connection took, the first line that says so. `None` is a plug-in's network that may
    /// or may not be RDMA.
    pub connections: BTreeMap<Option<Transport>, String>,
    /// The line that says why RCCL has no RDMA.
    pub why_no_rdma: Option<String>,
    /// The first line of each kind. All ranks tend to say the same, with other numbers.
    warnings: IndexMap<String, String>,
}

impl RcclLog {
    pub fn line(&mut self, line: &str) {
        if let Some((_, message)) = line.split_once("NCCL INFO ") {
            if let Some(transport) = connection(message) {
                self.connections
                    .entry(transport)
                    .or_insert_with(|| quotable(line.trim()));
            }
            self.look_for_lack_of_rdma(message, line);
        } else if let Some((_, message)) = line
            .split_once("NCCL WARN ")
            .or_else(|| line.split_once("[FATAL ERROR]"))
        {
            self.look_for_lack_of_rdma(message, line);
            if self.warnings.len() < MAX_WARNINGS {
                let kind = quotable(message).replace(|c: char| c.is_ascii_digit(), "");
                self.warnings
                    .entry(kind)
                    .or_insert_with(|| quotable(line.trim()));
            }
        }
    }

    fn look_for_lack_of_rdma(&mut self, message: &str, line: &str) {
        let signs = [
            "Failed to open libibverbs",
            "NET/IB : No device found",
            "NCCL_IB_DISABLE set by environment to 1",
        ];
        if self.why_no_rdma.is_none() && signs.iter().any(|sign| message.contains(sign)) {
            self.why_no_rdma = Some(quotable(line.trim()));
        }
    }

    /// The first few warnings, less those that good runs print too.
    pub fn reasons(&self) -> impl Iterator<Item = &String> {
        static HARMLESS: LazyLock<Option<Regex>> = LazyLock::new(|| {
            Regex::new(concat!(
                "(?i)iommu=pt|NUMA auto balancing|Could not read node|NET/Plugin|TUNER/Plugin|Failed to open libibverbs",
                "|HSA_FORCE_FINE_GRAIN_PCIE|MSCCL.*(disabled|not enabled|only supported|not supported)",
            ))
            .ok()
        });
        let is_harmless = |line: &str| {
            HARMLESS
                .as_ref()
                .is_some_and(|harmless| harmless.is_match(line))
        };
        self.warnings
            .values()
            .filter(move |line| !is_harmless(line))
            .take(3)
    }

    /// The few lines from which this whole `RcclLog` could be rebuilt.
    pub fn digest(&self) -> impl Iterator<Item = &String> {
        let is_over_sockets = self.connections.contains_key(&Some(Transport::Socket));
        let why_no_rdma = self.why_no_rdma.iter().filter(move |_| is_over_sockets);
        why_no_rdma
            .chain(self.connections.values())
            .chain(self.warnings.values())
    }
}

/// The transport in "Channel 00/0 : 3[1] -> 0[0] [receive] via NET/IB/0/GDRDMA".
fn connection(message: &str) -> Option<Option<Transport>> {
    let (ends, way) = message.split_once(" via ")?;
    if !ends.contains(" -> ") {
        return None;
    }
    let mut parts = way.split(['/', ' ']);
    let transport = match (parts.next()?, parts.next().unwrap_or_default()) {
        ("P2P", _) => Transport::P2p,
        ("SHM" | "direct", _) => Transport::Shm,
        ("NET", "Socket") => Transport::Socket,
        ("NET" | "COLLNET", _) if parts.any(|part| part.starts_with("GDRDMA")) => Transport::Rdma,
        ("NET", network)
            if network.starts_with("IB")
                || network.ends_with("-IB")
                || network.ends_with("ANP") =>
        {
            Transport::Rdma
        }
        ("NET" | "COLLNET", _) => return Some(None),
        _ => return None,
    };
    Some(Some(transport))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_connection_tells_the_transport() {
        use Transport::*;
        for (way, expected) in [
            ("P2P/IPC comm 0x1 nRanks 02", Some(P2p)),
            ("SHM/direct/direct", Some(Shm)),
            ("direct shared memory", Some(Shm)),
            ("NET/Socket/0", Some(Socket)),
            ("NET/IB/0", Some(Rdma)),
            ("NET/IBext_v8/3", Some(Rdma)),
            ("NET/AWS Libfabric/3/GDRDMA", Some(Rdma)),
            ("NET/Libfabric/0", None),
        ] {
            assert_eq!(
                connection(&format!("Channel 00 : 0[0] -> 1[0] [send] via {way}")),
                Some(expected),
                "{way}"
            );
        }
        assert_eq!(connection("Using network Socket"), None);
        assert_eq!(connection("Loaded it via NET/Socket"), None);
    }

    #[test]
    fn a_warning_is_a_reason_once_unless_it_is_harmless() {
        let mut log = RcclLog::default();
        for line in [
            "NCCL WARN NUMA auto balancing enabled",
            "a:1 NCCL WARN type 4 != 3",
            "b:2 NCCL WARN type 5 != 3",
        ] {
            log.line(line);
        }
        assert_eq!(
            log.reasons().collect::<Vec<_>>(),
            ["a:1 NCCL WARN type 4 != 3"]
        );
    }
}
