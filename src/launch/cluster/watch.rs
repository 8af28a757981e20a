//! What has been heard from a cluster's hosts, and which of them is at fault. Times count from the launch.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::text::{ranks_in_words, some_of};

#[derive(Default)]
pub struct Seen {
    pub name: String,
    /// When its holder last spoke.
    pub heard: Option<Duration>,
    /// When it last reached the next host. A firewall may keep that from ever happening.
    reached: Option<Duration>,
    is_down: bool,
    /// It has answered the last order, so all that it had to say has been heard.
    pub is_synced: bool,
    /// Why its holder is no more.
    pub gone: Option<String>,
    /// A launcher, or something at a launcher's request, was started there.
    pub is_used: bool,
    /// The status of such a request that failed while the launcher ran.
    pub failed: Option<i64>,
    /// How many such requests have yet to end.
    pub running: usize,
    pub ranks: BTreeSet<u32>,
    /// The sizes of the jobs that its ranks took themselves to be in.
    sizes: BTreeSet<u32>,
}

/// An agent's wish to run something on a host.
pub struct Request {
    pub id: u32,
    pub host: String,
    /// Shell text, quoted as one shell word. Nothing if it was too long to arrive whole.
    pub command: Option<String>,
}

impl Seen {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// A launch that ended well need not wait for one more proof of the link.
    pub fn forget_link(&mut self) {
        self.reached = None;
    }

    /// Takes a line from `hold.sh`.
    pub fn hear(&mut self, line: &str, now: Duration) -> Option<Request> {
        self.heard = Some(now);
        match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            ["reaches"] => self.reached = Some(now),
            [order @ ("beat" | "sync"), ref state @ ..] => {
                self.is_down = state.first().is_some_and(|state| state.ends_with("down"));
                self.is_synced |= order == "sync";
            }
            ["rank", rank, size] => {
                self.ranks.extend(rank.parse::<u32>());
                self.sizes.insert(size.parse().unwrap_or(1));
            }
            ["start", id, host, command] => {
                return Some(Request {
                    id: id.parse().ok()?,
                    host: host.to_owned(),
                    command: command.strip_suffix(" #end").map(String::from),
                });
            }
            _ => {}
        }
        None
    }

    pub fn is_lost(&self, since: Duration) -> bool {
        self.gone.is_some() || self.heard.is_some_and(|heard| heard < since)
    }
}

/// The hosts that are gone, or have been silent or cut off `since` then. Of these, only the kind
/// that would cause the others is named.
pub fn outages(hosts: &[Seen], since: Duration) -> Vec<String> {
    let lost = hosts.iter().filter(|host| host.is_lost(since));
    let lost = Vec::from_iter(lost.map(|host| {
        format!("{} was lost: {}", host.name, host.gone.as_deref().unwrap_or("it stopped answering"))
    }));
    let count = hosts.len();
    let is_broken =
        |from: usize| count > 1 && hosts[from % count].reached.is_some_and(|reached| reached < since);
    let cut_off = |is_so: &dyn Fn(usize) -> bool, why: &str| {
        Vec::from_iter(
            (0..count).filter(|at| is_so(*at)).map(|at| format!("{} was cut off: {why}", hosts[at].name)),
        )
    };
    let down = cut_off(&|at| hosts[at].is_down && is_broken(at), "its interface is down");
    let is_alone = |at| !(0..count).all(is_broken) && is_broken(at) && is_broken(at + count - 1);
    let links = (0..count).filter(|at| is_broken(*at));
    let links =
        links.map(|at| format!("{} can no longer reach {}", hosts[at].name, hosts[(at + 1) % count].name));
    let kinds =
        [lost, down, cut_off(&is_alone, "it and the other hosts cannot reach each other"), links.collect()];
    kinds.into_iter().find(|kind| !kind.is_empty()).unwrap_or_default()
}

/// The hosts where what the launcher asked for died or was not found, or failed without its noticing.
pub fn casualties(hosts: &[Seen], launcher_failed: bool) -> Vec<String> {
    let casualty = |host: &Seen| {
        let status = host.failed.filter(|status| *status >= 126 || !launcher_failed)?;
        Some(format!("what the launcher started on {} ended with status {status}", host.name))
    };
    hosts.iter().filter_map(casualty).collect()
}

/// What keeps this from being one job on all hosts. `ranks` is given if they answer a roll call.
pub fn absences(hosts: &[Seen], ranks: Option<u32>) -> Vec<String> {
    let names = |is_so: &dyn Fn(&Seen) -> bool| {
        let names = Vec::from_iter(hosts.iter().filter(|host| is_so(host)).map(|host| &host.name));
        (!names.is_empty()).then(|| some_of(&names, 16))
    };
    let unused = names(&|host| !host.is_used).map(|names| format!("the launcher started nothing on {names}"));
    let Some(ranks) = ranks.filter(|_| unused.is_none()) else { return Vec::from_iter(unused) };
    let started = BTreeSet::from_iter(hosts.iter().flat_map(|host| &host.ranks));
    let missing = Vec::from_iter((0..ranks).filter(|rank| !started.contains(rank)));
    let apart = names(&|host| host.sizes.iter().any(|size| *size != ranks))
        .map(|names| format!("the ranks on {names} came up outside the job of {ranks}"));
    let empty = names(&|host| host.ranks.is_empty()).map(|names| format!("no rank started on {names}"));
    let absent = (!missing.is_empty()).then(|| format!("{} never started", ranks_in_words(&missing)));
    Vec::from_iter(apart.or(empty).or(absent))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts that were all well at first, and ten seconds on have said these lines.
    fn hosts(lines: &[&[&str]]) -> Vec<Seen> {
        let host = |(lines, name): (&&[&str], char)| {
            let mut host = Seen { name: name.into(), is_used: true, ..Seen::default() };
            host.hear("reaches", Duration::ZERO);
            lines.iter().for_each(|line| drop(host.hear(line, Duration::from_secs(10))));
            host
        };
        lines.iter().zip('a'..).map(host).collect()
    }

    #[test]
    fn the_host_at_fault_is_named_and_not_its_neighbours() {
        let named = |lines| outages(&hosts(lines), Duration::from_secs(5)).join("; ");
        let (well, alone, down): (&[_], &[_], &[_]) = (&["reaches"], &["beat up"], &["beat lowerlayerdown"]);
        let cases: [(&[&[&str]], _); 6] = [
            (&[well, well, well], ""),
            (&[alone, &[], well], "b was lost: it stopped answering"),
            (&[alone, well, alone], "a was cut off: it and the other hosts cannot reach each other"),
            (&[alone, down], "b was cut off: its interface is down"),
            (&[alone, alone], "a can no longer reach b; b can no longer reach a"),
            (&[alone], ""),
        ];
        cases.into_iter().for_each(|(lines, expected)| assert_eq!(named(lines), expected));
    }

    #[test]
    fn every_rank_must_answer_as_part_of_one_job() {
        let absent = |lines, ranks| absences(&hosts(lines), Some(ranks)).concat();
        assert_eq!(absent(&[&["rank 0 2"], &["rank 1 2"]], 2), "");
        assert_eq!(absent(&[&["rank 0 2"], &[]], 2), "no rank started on b");
        assert_eq!(absent(&[&["rank 0 2"], &["rank 0 1"]], 2), "the ranks on b came up outside the job of 2");
        assert_eq!(absent(&[&["rank 0 4", "rank 1 4"], &["rank 2 4"]], 4), "rank 3 never started");
    }
}
