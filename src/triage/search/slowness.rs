//! Which units and links are slow. Noise only ever slows a run, so one good run clears all of its group.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::luck::Tally;
use super::scale::Scale;
use super::trial::{Group, Trial, Unit};

/// A unit or a link is blamed once the chance that any would look so slow by luck is under this.
const DOUBT: f64 = 0.01;
/// A small fleet gets as many runs as a fleet of this size, because less is known of its noise.
const LEAST_CANDIDATES: usize = 32;

/// A group is faster than the rest once it has been so in this many runs, and in all of its runs.
const RUNS_AHEAD: usize = 3;

#[derive(Default)]
pub struct Slowness {
    pub scale: Scale,
    pub blamed: BTreeSet<Unit>,
    /// Neither blamed nor cleared.
    pub suspects: BTreeSet<Unit>,
    pub blamed_links: BTreeSet<Group>,
    /// Pairs of cleared units that have only ever been slow together.
    pub suspect_links: BTreeSet<Group>,
    /// The units of a minority that is faster than the rest. Nobody is blamed then.
    pub faster: BTreeSet<Unit>,
    /// Groups that have been faster than the rest, but too few times.
    pub maybe_faster: BTreeSet<Group>,
}

impl Slowness {
    /// `trials` have passed, and are of one group size.
    pub fn of(trials: &[&Trial]) -> Self {
        let scale = Scale::of(trials);
        let (slow, good): (Vec<&Trial>, Vec<&Trial>) =
            trials.iter().partition(|trial| scale.is_slow(trial));
        let good_groups: BTreeSet<&Group> = good.iter().map(|trial| &trial.group).collect();
        let cleared: BTreeSet<Unit> = good_groups.iter().copied().flatten().copied().collect();

        // A slow run counts against a unit only if the rest of its group is cleared.
        let mut strikes: BTreeMap<Unit, usize> = BTreeMap::new();
        let mut link_strikes: BTreeMap<&Group, usize> = BTreeMap::new();
        let mut stalls = 0;
        for trial in slow {
            let mut uncleared = trial.group.clone();
            uncleared.retain(|unit| !cleared.contains(unit));
            for unit in &uncleared {
                *strikes.entry(*unit).or_default() += usize::from(uncleared.len() == 1);
            }
            if uncleared.is_empty() {
                stalls += 1;
            }
            if uncleared.is_empty() && !good_groups.contains(&trial.group) {
                *link_strikes.entry(&trial.group).or_default() += 1;
            }
        }

        let units = cleared.len() + strikes.len();
        let is_beyond_luck = |strikes: usize, stalls: usize, candidates: usize| {
            let chance = Tally::streak(strikes).chance_beside(Tally {
                bad: stalls,
                runs: good.len() + stalls,
            });
            chance * candidates.max(LEAST_CANDIDATES) as f64 <= DOUBT
        };
        let mut found = Self::default();
        for (unit, strikes) in strikes {
            let verdicts = if is_beyond_luck(strikes, stalls, units) {
                &mut found.blamed
            } else {
                &mut found.suspects
            };
            verdicts.insert(unit);
        }
        if 2 * cleared.len() < units {
            // If most hosts are slow, there is no healthy majority to compare with, so blame none.
            let blamed = std::mem::take(&mut found.blamed);
            if found.suspects.is_empty() {
                found.faster = cleared.clone();
            } else {
                found.suspects.extend(blamed);
            }
        }
        for (group, own) in trials.iter().into_group_map_by(|trial| &trial.group) {
            if !own.iter().all(|trial| scale.is_ahead(trial)) {
                continue;
            }
            if own.len() >= RUNS_AHEAD {
                found.faster.extend(group);
            } else {
                found.maybe_faster.insert(group.clone());
            }
        }
        for (link, strikes) in link_strikes {
            let is_blamed = is_beyond_luck(strikes, stalls - strikes, good_groups.len());
            let verdicts = if is_blamed {
                &mut found.blamed_links
            } else {
                &mut found.suspect_links
            };
            verdicts.insert(link.clone());
        }
        Self { scale, ..found }
    }
}
