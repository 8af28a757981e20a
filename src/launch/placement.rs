//! How many ranks go on each host, which GPUs are theirs, and which of the output is one rank's.

use std::sync::LazyLock;

use regex::Regex;

use super::Launch;
use crate::error::{Error, Result};
use crate::format::bench::MAX_RANKS;
use crate::format::case::Case;
use crate::format::report::RankPlacement;
use crate::host::Host;
use crate::text::count;

/// What the command line says of a launch's ranks.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlacementOptions {
    pub ranks: Option<u32>,
    pub ranks_per_host: Option<u32>,
    pub gpus_per_rank: Option<u32>,
    pub only_rank: Option<u32>,
}

impl PlacementOptions {
    /// Settles a launch's ranks for `hosts` hosts that have at least `gpus` GPUs. Returns the ranks on each.
    pub fn fit(self, launch: &mut Launch, hosts: u32, gpus: u32) -> Result<u32> {
        let Some(mpirun) = &mut launch.mpirun else {
            return Ok(1);
        };
        let hosts = hosts.max(1);
        let per_host = self.count_per_host(mpirun.ranks, hosts, gpus)?;
        mpirun.ranks = per_host.saturating_mul(hosts);
        if mpirun.ranks > MAX_RANKS {
            return Err(Error::input(format!("that is over {MAX_RANKS} ranks")));
        }
        if let Some(rank) = self.only_rank {
            if rank >= mpirun.ranks {
                return Err(Error::input(format!(
                    "--only-rank {rank}: the last rank is {}",
                    mpirun.ranks - 1
                )));
            }
            if !launch.is_under_mpirun() {
                return Err(Error::input("--only-rank needs mpirun as the launcher"));
            }
        }
        launch.tag_output = self.only_rank.is_some();
        launch.gpus_per_rank = self.gpus_per_rank.or(launch.gpus_per_rank);
        Ok(per_host)
    }

    fn count_per_host(self, ranks: u32, hosts: u32, gpus: u32) -> Result<u32> {
        let hosts_in_words = count(hosts as usize, "host");
        match (self.ranks, self.ranks_per_host, self.gpus_per_rank) {
            (Some(ranks), Some(each), _) if each.saturating_mul(hosts) != ranks => {
                Err(Error::input(format!(
                    "--ranks {ranks} is not --ranks-per-host {each} on {hosts_in_words}"
                ))
                .help("leave one of them out"))
            }
            (_, Some(each), _) => Ok(each),
            // With too few GPUs for one rank, it is their lack that gets reported.
            (None, None, Some(each)) if gpus <= each => Ok(1),
            (None, None, Some(each)) if gpus.is_multiple_of(each) => Ok(gpus / each),
            (None, None, Some(each)) => Err(Error::input(format!(
                "{gpus} GPUs on a host do not divide by --gpus-per-rank {each}"
            ))
            .help("choose fewer with --gpus, or give --ranks-per-host")),
            _ if ranks.is_multiple_of(hosts) => Ok(ranks / hosts),
            _ => Err(Error::input(format!(
                "{} cannot be spread evenly over {hosts_in_words}",
                count(ranks as usize, "rank")
            ))
            .help(format!(
                "give --ranks {}, or --ranks-per-host",
                ranks.next_multiple_of(hosts)
            ))),
        }
    }

    /// How many hosts the flags imply, if they do.
    pub fn hosts(self) -> Option<u32> {
        Some(self.ranks?.div_ceil(self.ranks_per_host?))
    }

    /// Those of its flags, other than `--ranks`, that cannot apply to a launch.
    pub fn ignored_by(self, launch: &Launch) -> Vec<&'static str> {
        let has_ranks = launch.mpirun.is_some();
        let mut ignored = Vec::new();
        if self.ranks_per_host.is_some() && !has_ranks {
            ignored.push("--ranks-per-host");
        }
        if self.only_rank.is_some() && !has_ranks {
            ignored.push("--only-rank");
        }
        if self.gpus_per_rank.is_some() && !(has_ranks && launch.wants_gpus) {
            ignored.push("--gpus-per-rank");
        }
        ignored
    }

    /// What `--only-rank` shows of a line: that rank's part, and whatever mpirun itself wrote.
    pub fn shown(self, line: &str) -> Option<String> {
        static TAG: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"\[[^\[\]]*,([0-9]+)\]<std(?:out|err|diag)>: ?").ok());
        let (Some(wanted), Some(tag)) = (self.only_rank, &*TAG) else {
            return Some(line.to_owned());
        };
        let mut pieces = tag.split(line);
        let mut shown = Vec::new();
        let before_any_tag = pieces.next().unwrap_or_default();
        if !before_any_tag.is_empty() || line.is_empty() {
            shown.push(before_any_tag);
        }
        for (found, piece) in tag.captures_iter(line).zip(pieces) {
            if found[1].parse() == Ok(wanted) {
                shown.push(piece);
            }
        }
        (!shown.is_empty()).then(|| shown.concat())
    }
}

/// Each rank's host and GPUs. Where `ranks_by_host` does not tell, ranks fill the hosts in order.
pub fn place_ranks(case: &Case, hosts: &[Host], ranks_by_host: &[Vec<u32>]) -> Vec<RankPlacement> {
    let launch = &case.launch;
    let hosts = launch.hosts_among(hosts);
    let per_host = launch.ranks() / (hosts.len() as u32).max(1);
    let mut placement = Vec::new();
    for (host, index) in hosts.iter().zip(0u32..) {
        let name = if host.is_in_cluster() {
            &host.name
        } else {
            "this host"
        };
        let all_gpus: Vec<usize> = match launch.emulated_gpus() {
            Some(emulated) => (0..emulated.count as usize).collect(),
            None if launch.wants_gpus => host.selection.gpus.iter().map(|gpu| gpu.index).collect(),
            None => Vec::new(),
        };
        let planned = (index * per_host..(index + 1) * per_host).collect();
        for (local_rank, rank) in ranks_by_host
            .get(index as usize)
            .unwrap_or(&planned)
            .iter()
            .enumerate()
        {
            // A rank whose share is not known may use any.
            let gpus = match launch.gpus_per_rank.or(case.gpus_per_rank) {
                Some(each) => all_gpus
                    .iter()
                    .copied()
                    .skip(local_rank * each as usize)
                    .take(each as usize)
                    .collect(),
                None => all_gpus.clone(),
            };
            placement.push(RankPlacement {
                host: name.to_owned(),
                rank: *rank,
                gpus,
                cpus: None,
            });
        }
    }
    placement.sort_by_key(|placed| placed.rank);
    placement
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::case::Mpirun;

    /// For a suite of 4 ranks, on hosts with 8 GPUs.
    fn fit(
        hosts: u32,
        ranks: Option<u32>,
        ranks_per_host: Option<u32>,
        gpus_per_rank: Option<u32>,
    ) -> String {
        let mpirun = Mpirun {
            ranks: ranks.unwrap_or(4),
            args: Vec::new(),
            other: None,
        };
        let mut launch = Launch {
            mpirun: Some(mpirun),
            ..Launch::default()
        };
        let fitted = PlacementOptions {
            ranks,
            ranks_per_host,
            gpus_per_rank,
            only_rank: None,
        }
        .fit(&mut launch, hosts, 8);
        fitted.map_or_else(
            |error| error.message,
            |each| format!("{each} of {}", launch.ranks()),
        )
    }

    #[test]
    fn counts_divide_or_are_refused() {
        assert_eq!(fit(2, None, None, None), "2 of 4");
        assert_eq!(
            fit(3, None, None, None),
            "4 ranks cannot be spread evenly over 3 hosts"
        );
        assert_eq!(fit(3, None, Some(2), None), "2 of 6");
        assert_eq!(fit(3, Some(6), Some(2), Some(3)), "2 of 6");
        assert_eq!(
            fit(3, Some(4), Some(2), None),
            "--ranks 4 is not --ranks-per-host 2 on 3 hosts"
        );
        assert_eq!(fit(3, None, None, Some(2)), "4 of 12");
        assert_eq!(
            fit(3, None, None, Some(3)),
            "8 GPUs on a host do not divide by --gpus-per-rank 3"
        );
        assert_eq!(
            fit(1000, None, Some(1000), None),
            "that is over 65536 ranks"
        );
    }

    #[test]
    fn one_ranks_output_keeps_mpiruns_own() {
        let shown = |line| {
            PlacementOptions {
                only_rank: Some(1),
                ..PlacementOptions::default()
            }
            .shown(line)
        };
        assert_eq!(
            shown("[1,1]<stdout>: a[1,0]<stdout>: b[j@1,1]<stderr>:c").as_deref(),
            Some("ac")
        );
        assert_eq!(shown("[1,1]<stdout>:").as_deref(), Some(""));
        assert_eq!(shown("[1,10]<stdout>: b"), None);
        assert_eq!(shown("mpirun noticed").as_deref(), Some("mpirun noticed"));
    }
}
