//! Which units and links make the suite fail. Wrong values and hangs come and go, so one pass clears nobody.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::trial::{Group, Trial, Unit, chance};

/// A unit is blamed once the chance that any would fail so often by luck is under this.
const DOUBT: f64 = 0.002;
/// A suspect is let go after so many passes in a row. They would show a fault of 30% of runs, 95 times in 100.
const PASSES_TO_CLEAR: usize = 9;
/// A link is blamed after so many failures and no pass, if each of its ends has passed as often with others.
const LINK_RUNS: usize = 3;

#[derive(Default)]
pub struct Failures {
    pub blamed: BTreeSet<Unit>,
    pub blamed_links: BTreeSet<Group>,
    /// In a failure that nothing blamed explains, and not let go yet.
    pub suspects: BTreeSet<Unit>,
    /// Those to run again now.
    pub suspect_links: BTreeSet<Group>,
}

impl Failures {
    /// `trials` are of single units and of pairs, among so many `units`.
    pub fn of(trials: &[&Trial], units: usize) -> Self {
        let mut found = Self::default();
        // Each one that is blamed takes its failures off the others.
        loop {
            let open = trials
                .iter()
                .copied()
                .filter(|trial| !found.explains(trial))
                .collect_vec();
            let failed: BTreeSet<&Group> = open
                .iter()
                .filter(|trial| trial.has_failed)
                .map(|trial| &trial.group)
                .collect();
            let involved: BTreeSet<Unit> = failed.iter().copied().flatten().copied().collect();
            if let Some(unit) = worst_unit(&open, &involved, units)
                .filter(|_| 2 * (found.blamed.len() + 1) <= units)
            {
                found.blamed.insert(unit);
                continue;
            }
            let links = failed
                .iter()
                .filter_map(|group| Some((*group, link_record(&open, group)?)))
                .collect_vec();
            if let Some((link, _)) = links
                .iter()
                .find(|(_, (failures, elsewhere))| *failures.min(elsewhere) >= LINK_RUNS)
            {
                found.blamed_links.insert(Group::clone(link));
                continue;
            }
            found.suspect_links = links
                .iter()
                .filter(|(_, (failures, elsewhere))| failures <= elsewhere)
                .map(|(link, _)| Group::clone(link))
                .collect();
            let passes_in_a_row = |unit: Unit| {
                open.iter()
                    .rev()
                    .filter(|trial| trial.has(unit))
                    .take_while(|trial| !trial.has_failed)
                    .count()
            };
            found.suspects = involved
                .into_iter()
                .filter(|unit| passes_in_a_row(*unit) < PASSES_TO_CLEAR)
                .collect();
            return found;
        }
    }

    pub fn explains(&self, trial: &Trial) -> bool {
        trial.group.iter().any(|unit| self.blamed.contains(unit))
            || self
                .blamed_links
                .iter()
                .any(|link| link.iter().all(|unit| trial.has(*unit)))
    }
}

/// The one that fails the most surely more often than the groups without it do.
fn worst_unit(trials: &[&Trial], involved: &BTreeSet<Unit>, units: usize) -> Option<Unit> {
    let own = |unit: Unit| trials.iter().filter(move |trial| trial.has(unit));
    // Two dead hosts must not make each other look ordinary.
    let dead: BTreeSet<Unit> = involved
        .iter()
        .copied()
        .filter(|unit| own(*unit).count() >= 3 && own(*unit).all(|trial| trial.has_failed))
        .collect();
    let doubt = |unit: Unit| {
        let failed = own(unit).filter(|trial| trial.has_failed).collect_vec();
        // With only ever one partner, it may be their link.
        if failed
            .iter()
            .all(|trial| trial.group.len() == 2 && trial.group == failed[0].group)
        {
            return 1.0;
        }
        let others = trials
            .iter()
            .filter(|trial| {
                !trial.has(unit) && !trial.group.iter().any(|other| dead.contains(other))
            })
            .collect_vec();
        let rate = (others.iter().filter(|trial| trial.has_failed).count() as f64 + 0.5)
            / (others.len() as f64 + 1.0);
        if others.len() < 3 {
            1.0
        } else {
            chance(failed.len(), own(unit).count(), rate) * units as f64
        }
    };
    let (unit, doubt) = involved
        .iter()
        .map(|unit| (*unit, doubt(*unit)))
        .min_by(|a, b| a.1.total_cmp(&b.1))?;
    (doubt <= DOUBT).then_some(unit)
}

/// How often a pair has failed, and how often each of its ends has passed with others, less two for each failure
/// there. It is `None` if the pair has ever passed.
fn link_record(trials: &[&Trial], link: &Group) -> Option<(usize, usize)> {
    let (together, apart): (Vec<&Trial>, Vec<&Trial>) =
        trials.iter().partition(|trial| trial.group == *link);
    if link.len() != 2 || together.iter().any(|trial| !trial.has_failed) {
        return None;
    }
    let passes_elsewhere = |unit: &Unit| {
        let own = apart
            .iter()
            .filter(|trial| trial.has(*unit) && trial.group.len() == 2);
        let (failed, passed): (Vec<&&Trial>, Vec<_>) = own.partition(|trial| trial.has_failed);
        passed.len().saturating_sub(2 * failed.len())
    };
    Some((together.len(), link.iter().map(passes_elsewhere).min()?))
}
