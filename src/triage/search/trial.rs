//! What the search knows: each run of the suite on a group. A unit is a host, or a GPU of the one host.

use std::collections::BTreeMap;

use crate::analysis::speed::{LogSpeed, Threshold};

pub type Unit = usize;
/// In rising order.
pub type Group = Vec<Unit>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Software {
    /// The image that is in doubt.
    Suspect,
    /// That of `--good`.
    Good,
}

#[derive(Clone, Debug)]
pub struct Trial {
    /// From 0. The trials of one round ran at once.
    pub round: usize,
    pub software: Software,
    pub group: Group,
    pub has_failed: bool,
    /// It is `slow` by the suite's own `expect`.
    pub is_under_floor: bool,
    /// Its speed by each measure, unless it has failed.
    pub speeds: BTreeMap<String, LogSpeed>,
    /// However quiet the runs are, a smaller difference is not slow.
    pub threshold: Threshold,
}

impl Trial {
    pub fn has(&self, unit: Unit) -> bool {
        self.group.contains(&unit)
    }
}

pub fn pair(a: Unit, b: Unit) -> Group {
    vec![a.min(b), a.max(b)]
}
