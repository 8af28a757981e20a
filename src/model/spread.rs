//! How many ranks go on each host.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bench::MAX_RANKS;
use super::case::Launch;
use crate::error::{Error, Result};
use crate::text::count;

/// What a suite and the command line say of a launch's ranks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Spread {
    pub ranks: Option<u32>,
    pub ranks_per_host: Option<u32>,
    pub gpus_per_rank: Option<u32>,
    pub only_rank: Option<u32>,
}

impl Spread {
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
        launch.tag_output |= self.only_rank.is_some();
        launch.gpus_per_rank = self.gpus_per_rank.or(launch.gpus_per_rank);
        Ok(per_host)
    }

    fn count_per_host(self, ranks: u32, hosts: u32, gpus: u32) -> Result<u32> {
        let hosts_in_words = count(hosts as usize, "host");
        match (self.ranks, self.ranks_per_host, self.gpus_per_rank) {
            (Some(ranks), Some(each), _) if each.saturating_mul(hosts) != ranks => {
                Err(Error::input(format!(
                    "{ranks} ranks are not {each} per host on {hosts_in_words}"
                ))
                .help("give only one of `ranks` and `ranks_per_host`, as a key or a flag, or use as many hosts as they imply"))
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

    /// Whether it has a say in the number of ranks.
    pub fn counts_ranks(self) -> bool {
        self.ranks
            .or(self.ranks_per_host)
            .or(self.gpus_per_rank)
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::case::Mpirun;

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
        let fitted = Spread {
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
            "4 ranks are not 2 per host on 3 hosts"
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
}
