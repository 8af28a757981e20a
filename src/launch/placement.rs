//! How many ranks go on each host, which GPUs are theirs, and which of the output is one rank's.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Launch, Node};
use crate::error::{Error, Result};
use crate::recipe::bench::MAX_RANKS;
use crate::text::count;

/// What the command line says of a launch's ranks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    pub ranks: Option<u32>,
    pub ranks_per_host: Option<u32>,
    pub gpus_per_rank: Option<u32>,
    pub only_rank: Option<u32>,
}

impl Spread {
    /// Settles a launch's ranks for `hosts` hosts that have at least `gpus` GPUs, and returns those on each.
    pub fn fit(self, launch: &mut Launch, hosts: u32, gpus: u32) -> Result<u32> {
        let is_under_mpirun = launch.is_under_mpirun();
        let Some(mpirun) = &mut launch.mpirun else { return Ok(1) };
        let (hosts_in_words, hosts) = (count(hosts as usize, "host"), hosts.max(1));
        let per_host = match (self.ranks, self.ranks_per_host, self.gpus_per_rank) {
            (Some(ranks), Some(each), _) if each.saturating_mul(hosts) != ranks => {
                return Err(Error::input(format!(
                    "--ranks {ranks} is not --ranks-per-host {each} on {hosts_in_words}"
                ))
                .help("leave one of them out"));
            }
            (_, Some(each), _) => each,
            // With too few GPUs for one rank, it is their lack that gets reported.
            (None, None, Some(each)) if gpus <= each => 1,
            (None, None, Some(each)) if gpus.is_multiple_of(each) => gpus / each,
            (None, None, Some(each)) => {
                return Err(Error::input(format!(
                    "{gpus} GPUs on a host do not divide by --gpus-per-rank {each}"
                ))
                .help("choose fewer with --gpus, or give --ranks-per-host"));
            }
            _ if mpirun.ranks.is_multiple_of(hosts) => mpirun.ranks / hosts,
            _ => {
                let ranks = count(mpirun.ranks as usize, "rank");
                return Err(Error::input(format!("{ranks} cannot be spread evenly over {hosts_in_words}"))
                    .help(format!(
                        "give --ranks {}, or --ranks-per-host",
                        mpirun.ranks.next_multiple_of(hosts)
                    )));
            }
        };
        mpirun.ranks = per_host.saturating_mul(hosts);
        match self.only_rank {
            _ if mpirun.ranks > MAX_RANKS => {
                return Err(Error::input(format!("that is over {MAX_RANKS} ranks")));
            }
            Some(rank) if rank >= mpirun.ranks => {
                return Err(Error::input(format!(
                    "--only-rank {rank}: the last rank is {}",
                    mpirun.ranks - 1
                )));
            }
            Some(_) if !is_under_mpirun => {
                return Err(Error::input("--only-rank needs mpirun as the launcher"));
            }
            _ => {}
        }
        launch.tag_output = self.only_rank.is_some();
        launch.gpus_per_rank = self.gpus_per_rank.or(launch.gpus_per_rank);
        Ok(per_host)
    }

    /// Those of its flags, other than `--ranks`, that cannot apply to a launch.
    pub fn ignored_by(self, launch: &Launch) -> impl Iterator<Item = &'static str> {
        let has_ranks = launch.mpirun.is_some();
        let unused = [
            ("--ranks-per-host", self.ranks_per_host.is_some() && !has_ranks),
            ("--only-rank", self.only_rank.is_some() && !has_ranks),
            ("--gpus-per-rank", self.gpus_per_rank.is_some() && !(has_ranks && launch.wants_gpus)),
        ];
        unused.into_iter().filter(|(_, is_unused)| *is_unused).map(|(name, _)| name)
    }

    /// What is to be shown of a line: the chosen rank's part, and whatever mpirun itself said.
    pub fn shown(self, line: &str) -> Option<String> {
        static TAG: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"\[[^\[\]]*,([0-9]+)\]<std(?:out|err|diag)>: ?").ok());
        let (Some(wanted), Some(tag)) = (self.only_rank, &*TAG) else { return Some(line.to_owned()) };
        let owners = tag.captures_iter(line).map(|found| found[1].parse() == Ok(wanted));
        let is_untagged = tag.find(line).is_none_or(|first| first.start() > 0);
        let pieces = tag.split(line).zip([is_untagged].into_iter().chain(owners));
        pieces
            .filter(|(_, is_shown)| *is_shown)
            .map(|(piece, _)| piece.to_owned())
            .reduce(|all, piece| all + &piece)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seat {
    pub host: String,
    pub rank: u32,
    /// By their indices on the host.
    pub gpus: Vec<usize>,
}

/// Each rank's place. Without a `roll_call`, ranks fill the hosts in order. A rank takes `gpus_per_rank`
/// GPUs in turn or, if that is not known, may use any.
pub fn seats(
    launch: &Launch,
    nodes: &[&Node],
    gpus_per_rank: Option<u32>,
    roll_call: &[Vec<u32>],
) -> Vec<Seat> {
    let nodes = launch.hosts_among(nodes);
    let per_host = launch.ranks() / (nodes.len() as u32).max(1);
    let mut seats = Vec::new();
    for (node, at) in nodes.iter().zip(0u32..) {
        let planned = Vec::from_iter(at * per_host..(at + 1) * per_host);
        let all: Vec<usize> = match launch.emulated_gpus() {
            Some(emulated) => (0..emulated.count as usize).collect(),
            None => node.allocation.gpus.iter().filter(|_| launch.wants_gpus).map(|gpu| gpu.index).collect(),
        };
        for (local, rank) in roll_call.get(at as usize).unwrap_or(&planned).iter().enumerate() {
            let gpus = match launch.gpus_per_rank.or(gpus_per_rank).map(|each| each as usize) {
                Some(each) => all.iter().copied().skip(local * each).take(each).collect(),
                None => all.clone(),
            };
            let host = if node.name.is_empty() { "this host" } else { &node.name };
            seats.push(Seat { host: host.to_owned(), rank: *rank, gpus });
        }
    }
    seats.sort_by_key(|seat| seat.rank);
    seats
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::Mpirun;

    /// For a suite of 4 ranks, on hosts with 8 GPUs.
    fn fit(
        hosts: u32,
        ranks: Option<u32>,
        ranks_per_host: Option<u32>,
        gpus_per_rank: Option<u32>,
    ) -> String {
        let mpirun = Mpirun { ranks: ranks.unwrap_or(4), args: Vec::new(), other: None };
        let mut launch = Launch { mpirun: Some(mpirun), ..Launch::default() };
        let fitted =
            Spread { ranks, ranks_per_host, gpus_per_rank, only_rank: None }.fit(&mut launch, hosts, 8);
        fitted.map_or_else(|error| error.message, |each| format!("{each} of {}", launch.ranks()))
    }

    #[test]
    fn counts_divide_or_are_refused() {
        assert_eq!(fit(2, None, None, None), "2 of 4");
        assert_eq!(fit(3, None, None, None), "4 ranks cannot be spread evenly over 3 hosts");
        assert_eq!(fit(3, None, Some(2), None), "2 of 6");
        assert_eq!(fit(3, Some(6), Some(2), Some(3)), "2 of 6");
        assert_eq!(fit(3, Some(4), Some(2), None), "--ranks 4 is not --ranks-per-host 2 on 3 hosts");
        assert_eq!(fit(3, None, None, Some(2)), "4 of 12");
        assert_eq!(fit(3, None, None, Some(3)), "8 GPUs on a host do not divide by --gpus-per-rank 3");
        assert_eq!(fit(1000, None, Some(1000), None), "that is over 65536 ranks");
    }

    #[test]
    fn one_ranks_output_keeps_mpiruns_own() {
        let shown = |line| Spread { only_rank: Some(1), ..Spread::default() }.shown(line);
        assert_eq!(shown("[1,1]<stdout>: a[1,0]<stdout>: b[j@1,1]<stderr>:c").as_deref(), Some("ac"));
        assert_eq!(shown("[1,1]<stdout>:").as_deref(), Some(""));
        assert_eq!(shown("[1,10]<stdout>: b"), None);
        assert_eq!(shown("mpirun noticed").as_deref(), Some("mpirun noticed"));
    }
}
