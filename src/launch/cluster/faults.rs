//! What has been heard from a cluster's agents, and which host is at fault. Times count from the launch.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;

use crate::model::fault::Fault;

#[derive(Default)]
pub struct HostState {
    pub name: String,
    /// When the host's agent last wrote anything.
    pub last_heard: Option<Duration>,
    /// When the host last reached the next host. A firewall may keep that from ever happening.
    last_reached_next: Option<Duration>,
    is_interface_down: bool,
    /// The agent has answered the order `sync`, so all that it wrote before has been heard.
    pub is_synced: bool,
    /// Why the agent is gone, if it is.
    pub why_gone: Option<String>,
    /// A launcher or a daemon was started there. A daemon is whatever a launcher starts through `rsh.sh`.
    pub is_used: bool,
    /// The status of the first daemon that failed there while the launcher ran.
    pub daemon_failure: Option<i64>,
    pub running_daemons: usize,
    /// How many of the host's launchers and daemons have had their stacks written.
    pub stacks_written: usize,
    pub ranks: BTreeSet<u32>,
    /// The job sizes that the host's ranks have reported.
    job_sizes: BTreeSet<u32>,
}

/// What `rsh.sh` asks for: to run a command on another host.
pub struct StartRequest {
    pub id: u32,
    pub address: String,
    /// Shell text, quoted as one shell word. `None` if it was too long to arrive whole.
    pub command: Option<String>,
}

impl HostState {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    /// Stops watching the host's link. A launch that ended well need not wait for one more proof of that.
    pub fn forget_link(&mut self) {
        self.last_reached_next = None;
    }

    /// Handles a line from the host's agent.
    pub fn on_line(&mut self, line: &str, now: Duration) -> Option<StartRequest> {
        self.last_heard = Some(now);
        match line.splitn(4, ' ').collect_vec()[..] {
            ["unwound"] => self.stacks_written += 1,
            ["reaches"] => self.last_reached_next = Some(now),
            [order @ ("beat" | "sync"), ref state @ ..] => {
                self.is_interface_down = state.first().is_some_and(|state| state.ends_with("down"));
                self.is_synced |= order == "sync";
            }
            ["rank", rank, size] => {
                self.ranks.extend(rank.parse::<u32>());
                self.job_sizes.insert(size.parse().unwrap_or(1));
            }
            ["start", id, address, command] => {
                let command = command.strip_suffix(" #end").map(String::from);
                return Some(StartRequest {
                    id: id.parse().ok()?,
                    address: address.to_owned(),
                    command,
                });
            }
            _ => {}
        }
        None
    }

    pub fn is_gone(&self) -> bool {
        self.why_gone.is_some()
    }

    pub fn is_lost(&self, since: Duration) -> bool {
        self.is_gone() || self.last_heard.is_some_and(|heard| heard < since)
    }
}

pub const STOPPED_ANSWERING: &str = "it stopped answering";

/// The hosts that are gone, or that have been silent or cut off since the time `since`. A lost host breaks its
/// neighbours' links too, so links are named only if no host is lost.
pub fn network_faults(hosts: &[HostState], since: Duration) -> Vec<Fault> {
    let mut lost = Vec::new();
    for host in hosts.iter().filter(|host| host.is_lost(since)) {
        let why = host.why_gone.as_deref().unwrap_or(STOPPED_ANSWERING);
        lost.push(Fault::HostLost {
            host: host.name.clone(),
            why: why.to_owned(),
        });
    }
    if !lost.is_empty() || hosts.len() < 2 {
        return lost;
    }
    link_faults(hosts, since)
}

/// The hosts form a ring, in which each keeps trying to reach the next.
fn link_faults(hosts: &[HostState], since: Duration) -> Vec<Fault> {
    let cannot_reach_next = |host: &HostState| {
        host.last_reached_next
            .is_some_and(|reached| reached < since)
    };
    let is_all_broken = hosts.iter().all(cannot_reach_next);
    let mut down = Vec::new();
    let mut cut_off = Vec::new();
    let mut links = Vec::new();
    for (index, host) in hosts.iter().enumerate() {
        if !cannot_reach_next(host) {
            continue;
        }
        let name = host.name.clone();
        let previous = &hosts[(index + hosts.len() - 1) % hosts.len()];
        if host.is_interface_down {
            down.push(Fault::InterfaceDown { host: name });
        } else if cannot_reach_next(previous) && !is_all_broken {
            cut_off.push(Fault::HostCutOff { host: name });
        } else {
            let to = hosts[(index + 1) % hosts.len()].name.clone();
            links.push(Fault::LinkDown { from: name, to });
        }
    }
    // Each of these kinds would cause those after it.
    [down, cut_off, links]
        .into_iter()
        .find(|faults| !faults.is_empty())
        .unwrap_or_default()
}

/// The hosts where a daemon was killed or not found, or failed without the launcher's noticing.
pub fn daemon_faults(hosts: &[HostState], has_launcher_failed: bool) -> Vec<Fault> {
    let mut faults = Vec::new();
    for host in hosts {
        if let Some(status) = host.daemon_failure
            && (status >= 126 || !has_launcher_failed)
        {
            faults.push(Fault::DaemonFailed {
                host: host.name.clone(),
                status,
            });
        }
    }
    faults
}

/// The fault, if the ranks do not form one job on all hosts. `ranks` is given if each rank reports that it has started.
pub fn missing_ranks(hosts: &[HostState], ranks: Option<u32>) -> Option<Fault> {
    let names_where = |matches: &dyn Fn(&HostState) -> bool| {
        let names = hosts
            .iter()
            .filter(|host| matches(host))
            .map(|host| host.name.clone())
            .collect_vec();
        (!names.is_empty()).then_some(names)
    };
    if let Some(hosts) = names_where(&|host| !host.is_used) {
        return Some(Fault::HostsUnused { hosts });
    }
    let ranks = ranks?;
    if let Some(hosts) = names_where(&|host| host.job_sizes.iter().any(|size| *size != ranks)) {
        return Some(Fault::RanksOutsideJob { hosts, ranks });
    }
    if let Some(hosts) = names_where(&|host| host.ranks.is_empty()) {
        return Some(Fault::HostsWithoutRanks { hosts });
    }
    let started: BTreeSet<&u32> = hosts.iter().flat_map(|host| &host.ranks).collect();
    let missing = (0..ranks)
        .filter(|rank| !started.contains(rank))
        .collect_vec();
    if !missing.is_empty() {
        return Some(Fault::RanksMissing { ranks: missing });
    }
    // The GPUs were shared out for this many.
    let planned = ranks as usize / hosts.len().max(1);
    let crowded = hosts.iter().find(|host| host.ranks.len() > planned)?;
    Some(Fault::RanksUneven {
        host: crowded.name.clone(),
        ranks: crowded.ranks.len(),
        planned,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts that were all well at first, and ten seconds on have written these lines.
    fn hosts(lines_by_host: &[&[&str]]) -> Vec<HostState> {
        let mut hosts = Vec::new();
        for (lines, name) in lines_by_host.iter().zip('a'..) {
            let mut host = HostState {
                name: name.into(),
                is_used: true,
                ..HostState::default()
            };
            host.on_line("reaches", Duration::ZERO);
            for line in *lines {
                host.on_line(line, Duration::from_secs(10));
            }
            hosts.push(host);
        }
        hosts
    }

    #[test]
    fn the_host_at_fault_is_named_and_not_its_neighbours() {
        let well: &[_] = &["reaches"];
        let alone: &[_] = &["beat up"];
        let down: &[_] = &["beat lowerlayerdown"];
        let cases: [(&[&[&str]], _); 6] = [
            (&[well, well, well], ""),
            (&[alone, &[], well], "b was lost: it stopped answering"),
            (
                &[alone, well, alone],
                "a was cut off: it and the other hosts cannot reach each other",
            ),
            (&[alone, down], "b was cut off: its interface is down"),
            (
                &[alone, alone],
                "a can no longer reach b; b can no longer reach a",
            ),
            (&[alone], ""),
        ];
        for (lines, expected) in cases {
            let faults = network_faults(&hosts(lines), Duration::from_secs(5));
            assert_eq!(faults.iter().join("; "), expected);
        }
    }

    #[test]
    fn every_rank_must_answer_as_part_of_one_job() {
        let missing = |lines, ranks| missing_ranks(&hosts(lines), Some(ranks)).iter().join("");
        assert_eq!(missing(&[&["rank 0 2"], &["rank 1 2"]], 2), "");
        assert_eq!(missing(&[&["rank 0 2"], &[]], 2), "no rank started on b");
        assert_eq!(
            missing(&[&["rank 0 2"], &["rank 0 1"]], 2),
            "the ranks on b came up outside the job of 2"
        );
        assert_eq!(
            missing(&[&["rank 0 4", "rank 1 4"], &["rank 2 4"]], 4),
            "rank 3 never started"
        );
        assert_eq!(
            missing(&[&["rank 0 4"], &["rank 1 4", "rank 2 4", "rank 3 4"]], 4),
            "mpirun put 3 ranks on b, which was to have 2"
        );
    }
}
