//! Which host and GPUs each rank has, and which of the output is one rank's.

use std::sync::LazyLock;

use regex::Regex;

use crate::host::Host;
use crate::model::launch::Launch;
use crate::model::report::RankPlacement;
use crate::model::workload::GpuNeed;
use crate::text::{TAG_RANK, TAG_STREAM};

/// What `--only-rank` shows of a line: that rank's part, and whatever mpirun itself wrote.
pub fn filter_by_rank(only_rank: Option<u32>, line: &str) -> Option<String> {
    static TAG: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(&format!("{TAG_RANK}{TAG_STREAM} ?")).ok());
    let (Some(wanted), Some(tag)) = (only_rank, &*TAG) else {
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

/// Each rank's host and GPUs. Where `ranks_by_host` does not tell, ranks fill the hosts in order.
pub fn place_ranks(
    launch: &Launch,
    need: GpuNeed,
    hosts: &[Host],
    ranks_by_host: &[Vec<u32>],
) -> Vec<RankPlacement> {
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
        let ranks = ranks_by_host.get(index as usize).unwrap_or(&planned);
        for (local_rank, rank) in ranks.iter().enumerate() {
            // A rank whose share is not known may use any.
            let gpus = match launch.gpus_per_rank.or(need.per_rank()) {
                Some(each) => {
                    let from_own = all_gpus.iter().skip(local_rank * each as usize);
                    from_own.take(each as usize).copied().collect()
                }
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
    #[test]
    fn one_ranks_output_keeps_mpiruns_own() {
        let shown = |line| filter_by_rank(Some(1), line);
        assert_eq!(
            shown("[1,1]<stdout>: a[1,0]<stdout>: b[j@1,1]<stderr>:c").as_deref(),
            Some("ac")
        );
        assert_eq!(shown("[1,1]<stdout>:").as_deref(), Some(""));
        assert_eq!(shown("[1,0][host:7]<stdout>: b"), None);
        assert_eq!(shown("[1,10]<stdout>: b"), None);
        assert_eq!(shown("mpirun noticed").as_deref(), Some("mpirun noticed"));
    }
}
