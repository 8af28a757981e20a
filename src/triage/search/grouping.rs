//! Chooses the disjoint groups of a round.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::trial::{Group, Trial, Unit, pair};

/// How often each two units have been a pair.
pub struct Meetings(Vec<Vec<u16>>);

impl Meetings {
    pub fn of(pairs: &[&Trial], units: usize) -> Self {
        let mut counts = vec![vec![0; units]; units];
        for trial in pairs {
            if let [a, b] = trial.group[..] {
                counts[a][b] += 1;
                counts[b][a] += 1;
            }
        }
        Self(counts)
    }

    /// How many of `others` have never been paired with `unit`.
    pub fn strangers(&self, unit: Unit, others: &[Unit]) -> usize {
        others
            .iter()
            .filter(|other| **other != unit && self.0[unit][**other] == 0)
            .count()
    }

    /// Pairs up `units`. A suspect gets a partner that is not suspect, and each unit the partner that it has met least.
    pub fn pair_up(&self, units: &[Unit], suspects: &BTreeSet<Unit>, round: usize) -> Vec<Group> {
        // Neighbours often share a switch, so the order is shuffled, though the same for the same trials.
        let shuffled = |unit: Unit| {
            ((unit + 1) as u64 * (2 * round as u64 + 3))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
        };
        let mut free = units.to_vec();
        free.sort_by_cached_key(|unit| {
            (
                !suspects.contains(unit),
                std::cmp::Reverse(self.strangers(*unit, units)),
                self.0[*unit].iter().sum::<u16>(),
                shuffled(*unit),
            )
        });
        let mut free = free
            .into_iter()
            .map(|unit| (unit, suspects.contains(&unit)))
            .collect_vec();
        let mut pairs = Vec::new();
        while free.len() >= 2 {
            let (unit, is_suspect) = free.remove(0);
            let best = free
                .iter()
                .position_min_by_key(|(other, is_other_suspect)| {
                    (is_suspect && *is_other_suspect, self.0[unit][*other])
                });
            pairs.push(pair(unit, free.remove(best.unwrap_or(0)).0));
        }
        pairs
    }
}

/// Picks groups that share no unit, preferring the earlier ones.
pub fn disjoint(groups: impl IntoIterator<Item = Group>) -> Vec<Group> {
    let mut taken = BTreeSet::new();
    let mut chosen = Vec::new();
    for group in groups {
        if group.iter().all(|unit| !taken.contains(unit)) {
            taken.extend(group.clone());
            chosen.push(group);
        }
    }
    chosen
}

/// The parts of a failing group to try. Any two of its units are together in one of them.
pub fn parts_of(group: &[Unit]) -> Vec<Group> {
    /// Up to this size, each unit is left out in turn as well.
    const SMALL: usize = 8;
    let quarter = |index: usize| &group[group.len() * index / 4..group.len() * (index + 1) / 4];
    let mut parts = [(0, 1), (2, 3), (0, 2), (1, 3), (0, 3), (1, 2)]
        .map(|(a, b)| [quarter(a), quarter(b)].concat())
        .to_vec();
    if group.len() <= SMALL {
        parts.extend(group.iter().copied().combinations(group.len() - 1));
    }
    parts
        .into_iter()
        .filter(|part| part.len() >= 2)
        .unique()
        .collect()
}
