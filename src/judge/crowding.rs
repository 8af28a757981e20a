//! Whether a host's ranks had fewer cores than their number. Such a run is right, and its times mean little.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::report::RankPlacement;
use crate::text::count;

/// More processors than any machine has. It bounds what a damaged list can cost.
const MAX_CPU: u32 = 1 << 14;

/// A remark on the first host whose ranks outnumber the cores that they could use.
pub fn remark(placement: &[RankPlacement]) -> Option<String> {
    let mut hosts: BTreeMap<&str, (usize, BTreeSet<u32>)> = BTreeMap::new();
    for place in placement {
        let (ranks, cpus) = hosts.entry(&place.host).or_default();
        *ranks += 1;
        for range in place.cpus.as_ref()?.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cpus.extend(first.parse().ok()?..=last.parse::<u32>().ok()?.min(MAX_CPU));
        }
    }
    let (host, (ranks, cpus)) = hosts
        .iter()
        .find(|(_, (ranks, cpus))| *ranks > cpus.len())?;
    Some(format!(
        "{ranks} ranks shared {} on {host}",
        count(cpus.len(), "core")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_one_host(lists: &[&str]) -> Option<String> {
        let place = |list: &&str| RankPlacement {
            host: "n1".to_owned(),
            rank: 0,
            gpus: Vec::new(),
            cpus: Some(list.to_string()),
        };
        remark(&Vec::from_iter(lists.iter().map(place)))
    }

    #[test]
    fn ranks_are_crowded_only_if_all_their_cores_together_are_too_few() {
        assert_eq!(
            on_one_host(&["3", "3"]).unwrap(),
            "2 ranks shared 1 core on n1"
        );
        assert_eq!(on_one_host(&["0", "1"]), None);
        assert_eq!(on_one_host(&["0-1,4"; 3]), None);
        assert!(on_one_host(&["0-1,4"; 4]).is_some());
    }
}
