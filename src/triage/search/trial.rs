//! What the search knows: each run of the suite on a group. A unit is a host, or a GPU of the one host.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::speed::{LogSpeed, Threshold};

pub type Unit = usize;
/// Units, in rising order.
pub type Group = Vec<Unit>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Software {
    /// The image that is in doubt.
    Suspect,
    /// The image of `--good`.
    Good,
}

#[derive(Clone, Debug)]
pub struct Trial {
    /// The round, from 0. The trials of one round ran at once.
    pub round: usize,
    pub software: Software,
    pub group: Group,
    pub has_failed: bool,
    /// The trial is `slow` by the suite's own `expect`.
    pub is_under_floor: bool,
    /// The speed by each measure. Empty if the trial failed.
    pub speeds: BTreeMap<String, LogSpeed>,
    /// However quiet the runs are, a smaller difference is not slow.
    pub threshold: Threshold,
}

impl Trial {
    pub fn has(&self, unit: Unit) -> bool {
        self.group.contains(&unit)
    }

    /// Whether the group has one of `units`, or both ends of one of `links`.
    pub fn involves(&self, units: &BTreeSet<Unit>, links: &BTreeSet<Group>) -> bool {
        let has_link = |link: &Group| link.iter().all(|unit| self.has(*unit));
        self.group.iter().any(|unit| units.contains(unit)) || links.iter().any(has_link)
    }
}

pub fn of_size<'a>(size: usize, trials: &[&'a Trial]) -> Vec<&'a Trial> {
    let mut trials = trials.to_vec();
    trials.retain(|trial| trial.group.len() == size);
    trials
}

/// Each unit as a group of its own.
pub fn singles(units: &[Unit]) -> Vec<Group> {
    units.iter().map(|unit| vec![*unit]).collect()
}

pub fn pair(a: Unit, b: Unit) -> Group {
    vec![a.min(b), a.max(b)]
}
