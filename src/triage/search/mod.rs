//! Decides what to run next, from the trials so far. Nothing here runs anything.
//!
//! Each unit runs alone, and then in pairs with new partners until each is cleared or blamed. Then all that are
//! left run as one group, which is shrunk if it fails. With a good image, `crossing` comes last.
//!
//! The search pairs hosts, and does not halve the fleet. One stall would send halving down the wrong half, and a
//! group's speed depends on its size.

mod crossing;
mod failures;
mod grouping;
mod luck;
mod scale;
mod slowness;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::BTreeSet;

use itertools::{Itertools, chain};

use self::failures::Failures;
use self::grouping::{Meetings, disjoint, parts_of};
pub use self::scale::Scale;
use self::slowness::Slowness;
pub use self::trial::{Group, Software, Trial, Unit};
use self::trial::{of_size, singles};

/// With fewer trials, the search knows too little of the noise.
const MIN_TRIALS: usize = 12;
/// The most rounds for units that stay in doubt. `--all-pairs` and `--repeat` come on top.
const MAX_ROUNDS: usize = 24;
/// If not even half the speed would stand out from the noise, nothing is known.
const MAX_MARGIN: f64 = std::f64::consts::LN_2;

#[derive(Clone, Copy)]
pub struct Setup {
    pub units: usize,
    /// The suite can run on more than one unit.
    pub has_groups: bool,
    pub all_pairs: bool,
    /// The fewest rounds of pairs.
    pub repeat: usize,
    pub has_good: bool,
}

pub enum NextRound {
    Round(Software, Vec<Group>),
    Done(Findings),
}

#[derive(Debug, Default)]
pub struct Findings {
    pub bad_units: BTreeSet<Unit>,
    pub bad_links: BTreeSet<Group>,
    /// What no unit or link accounts for.
    pub mystery: Option<Mystery>,
    /// What the good image has shown.
    pub good_image: Option<GoodImage>,
    /// The least slowdown that would have stood out, as a logarithm. A suite with no figures has none.
    pub margin: Option<f64>,
}

impl Findings {
    /// Whether a trial has a blamed unit or link.
    fn explains(&self, trial: &Trial) -> bool {
        trial.involves(&self.bad_units, &self.bad_links)
    }
}

#[derive(Debug, PartialEq)]
pub enum Mystery {
    TooFewUnits,
    TooNoisy,
    /// These units are faster than the majority.
    MostAreSlower(Group),
    /// This share of the small groups fail, wherever they are.
    FailsAnywhere(f64),
    /// This group fails, and no part of it that was tried does.
    FailsTogether(Group),
    /// This group is under the suite's own limit, and no unit is slower than the others.
    EvenlySlow(Group),
}

#[derive(Debug, PartialEq)]
pub enum GoodImage {
    /// The good image does well where the suspect one does not.
    Works,
    /// The good image passes on each unit alone, and the suspect one on none.
    WorksAlone,
    /// Only the suspect image does badly, and only on these units.
    WorksOn(BTreeSet<Unit>),
    /// On groups of this size, the suspect image has this share of its speed, by this measure.
    IsFaster {
        size: usize,
        measure: String,
        share: f64,
    },
    /// The good image has the same trouble.
    SuffersToo,
}

pub fn next(setup: Setup, trials: &[Trial]) -> NextRound {
    let first_good = trials
        .iter()
        .position(|trial| trial.software == Software::Good);
    let (before, since) = trials.split_at(first_good.unwrap_or(trials.len()));
    match Search::new(setup, before).next() {
        NextRound::Done(findings) if setup.has_good && setup.units > 0 => {
            crossing::next(setup, findings, before, since)
        }
        next => next,
    }
}

/// What the trials of the suspect image show.
struct Search<'a> {
    setup: Setup,
    trials: &'a [Trial],
    rounds: usize,
    /// The trials of single units and of pairs.
    small: Vec<&'a Trial>,
    failures: Failures,
    alone: Slowness,
    paired: Slowness,
}

impl<'a> Search<'a> {
    fn new(setup: Setup, trials: &'a [Trial]) -> Self {
        // Many benches need two ranks.
        let runs_alone = !setup.has_groups || runs_alone(trials);
        let small = trials
            .iter()
            .filter(|trial| trial.group.len() == 2 || trial.group.len() == 1 && runs_alone)
            .collect_vec();
        let failures = Failures::of(&small, setup.units);
        // With only two units, neither is the odd one out.
        let slowness = |size: usize| {
            let mut passed = of_size(size, &small);
            passed
                .retain(|trial| !trial.has_failed && !failures.explains(trial) && setup.units > 2);
            Slowness::of(&passed)
        };
        let rounds = trials.last().map_or(0, |trial| trial.round + 1);
        Self {
            setup,
            trials,
            rounds,
            alone: slowness(1),
            paired: slowness(2),
            small,
            failures,
        }
    }

    fn next(&self) -> NextRound {
        let Setup {
            units,
            all_pairs,
            repeat,
            ..
        } = self.setup;
        let (failures, alone, paired) = (&self.failures, &self.alone, &self.paired);
        let mut found = Findings::default();
        found
            .bad_units
            .extend(chain!(&failures.blamed, &alone.blamed, &paired.blamed));
        found.bad_links = &failures.blamed_links | &paired.blamed_links;
        found.margin = paired.scale.finest_margin().or(alone.scale.finest_margin());
        found
            .bad_links
            .retain(|link| link.iter().all(|unit| !found.bad_units.contains(unit)));
        let left = (0..units)
            .filter(|unit| !found.bad_units.contains(unit))
            .collect_vec();
        if self.trials.is_empty() && units >= 2 {
            return NextRound::Round(Software::Suspect, singles(&left));
        }

        let is_unexplained = |trial: &&Trial| trial.has_failed && !found.explains(trial);
        let most_rounds = MAX_ROUNDS + repeat + if all_pairs { 2 * units } else { 0 };
        let small_round = self.small_round(&left, &found);
        if let Some(groups) = small_round
            .clone()
            .filter(|_| self.rounds < most_rounds && !self.fails_everywhere())
        {
            return NextRound::Round(Software::Suspect, groups);
        }
        let in_doubt = chain!(&alone.suspects, &paired.suspects).any(|unit| left.contains(unit));
        let faster = alone.faster.union(&paired.faster).copied().collect_vec();
        let failed = self.small.iter().copied().filter(is_unexplained).count();
        found.mystery = if failed > 0 {
            let last_size = self.small.last().map(|trial| trial.group.len());
            let like = self
                .small
                .iter()
                .filter(|trial| Some(trial.group.len()) == last_size && !found.explains(trial))
                .count();
            Some(Mystery::FailsAnywhere(
                (failed as f64 / like.max(1) as f64).min(1.0),
            ))
        } else if units < 3 {
            Some(Mystery::TooFewUnits)
        } else if !faster.is_empty() {
            Some(Mystery::MostAreSlower(faster))
        } else if in_doubt || all_pairs && small_round.is_some() || found.margin > Some(MAX_MARGIN)
        {
            Some(Mystery::TooNoisy)
        } else {
            match self.large_round(&found) {
                Ok(groups) => return NextRound::Round(Software::Suspect, groups),
                Err(mystery) => mystery,
            }
        };
        NextRound::Done(found)
    }

    /// The size of the groups that decide.
    fn usual_size(&self) -> usize {
        if self.setup.has_groups && self.setup.units > 2 {
            2
        } else {
            1
        }
    }

    fn fails_everywhere(&self) -> bool {
        let usual = of_size(self.usual_size(), &self.small);
        self.rounds > 1
            && usual.len() >= self.setup.units.max(3)
            && usual.iter().all(|trial| trial.has_failed)
    }

    fn is_doubted_alone(&self, unit: Unit) -> bool {
        let last = self.small.iter().rfind(|trial| trial.group == [unit]);
        self.alone.suspects.contains(&unit)
            || self.alone.maybe_faster.contains(&vec![unit])
            || self.failures.suspects.contains(&unit) && last.is_some_and(|trial| trial.has_failed)
    }

    /// The next single units and pairs, unless nothing more is to be learnt from any.
    fn small_round(&self, left: &[Unit], found: &Findings) -> Option<Vec<Group>> {
        let size = self.usual_size();
        let mut usual = of_size(size, &self.small);
        usual.retain(|trial| !found.explains(trial));
        let mut runs = vec![0; self.setup.units];
        for unit in usual.iter().flat_map(|trial| &trial.group) {
            runs[*unit] += 1;
        }
        let least_runs = self.setup.repeat.max(if size == 1 { 4 } else { 1 });
        let lacks_runs =
            usual.len() < MIN_TRIALS || left.iter().any(|unit| runs[*unit] < least_runs);
        let mut suspects = &self.failures.suspects | &self.paired.suspects;
        suspects.retain(|unit| left.contains(unit));
        let mut doubted_alone = left.to_vec();
        doubted_alone.retain(|unit| self.is_doubted_alone(*unit));
        let single_runs = of_size(1, &self.small).len();
        if left.len() < size.max(2) || size == 1 && single_runs == 0 {
            return None;
        }
        // A few runs say little of how often a healthy unit stalls or fails, so in a small fleet all run alone again.
        let mut references = self.alone.scale.0.values();
        let is_noisy_alone = references.any(|usual| usual.margin() > usual.threshold.0);
        let lacks_singles = is_noisy_alone && single_runs < MIN_TRIALS
            || !doubted_alone.is_empty() && single_runs < 2 * MIN_TRIALS;
        if size == 1 || lacks_singles {
            let is_wanted =
                lacks_singles || lacks_runs || !suspects.is_empty() || !doubted_alone.is_empty();
            return is_wanted.then(|| singles(left));
        }

        let mut links = Vec::from_iter(self.failures.suspect_links.clone());
        // A pair that was slow once has most likely stalled, so only `--all-pairs` spends rounds on it.
        if self.setup.all_pairs {
            links.extend(self.paired.suspect_links.clone());
        }
        links.extend(self.paired.maybe_faster.clone());
        links.retain(|link| link.iter().all(|unit| left.contains(unit)));
        let mut groups = disjoint(chain!(singles(&doubted_alone), links));
        let meetings = Meetings::of(&of_size(2, &self.small), self.setup.units);
        let lacks_pairs =
            self.setup.all_pairs && left.iter().any(|unit| meetings.strangers(*unit, left) > 0);
        if groups.is_empty() && suspects.is_empty() && !lacks_runs && !lacks_pairs {
            return None;
        }
        // The others run too, and show how often a healthy pair stalls or fails.
        let mut free = left.to_vec();
        free.retain(|unit| !groups.iter().any(|group| group.contains(unit)));
        let mut pairs = meetings.pair_up(&free, &suspects, self.rounds);
        pairs.retain(|pair| !found.bad_links.contains(pair));
        groups.extend(pairs);
        Some(groups).filter(|groups| !groups.is_empty())
    }

    /// The next large groups: all remaining units as one, or the parts of the smallest group that failed. `Err` ends
    /// the search, with what is left unexplained.
    fn large_round(&self, found: &Findings) -> Result<Vec<Group>, Option<Mystery>> {
        let has_run = |group: &Group| self.trials.iter().any(|trial| trial.group == *group);
        let failed = self
            .trials
            .iter()
            .filter(|trial| trial.has_failed && trial.group.len() > 2 && !found.explains(trial));
        if let Some(smallest) = failed.min_by_key(|trial| trial.group.len()) {
            let mut untried = parts_of(&smallest.group);
            untried.retain(|part| !has_run(part));
            let parts = disjoint(untried);
            return if parts.is_empty() {
                Err(Some(Mystery::FailsTogether(smallest.group.clone())))
            } else {
                Ok(parts)
            };
        }
        let whole = whole(self.setup, found);
        if !whole.is_empty() && !has_run(&whole) {
            return Ok(vec![whole]);
        }
        // The suite's own limit was set for the whole, so it is not held against a part.
        let mut of_whole = self
            .trials
            .iter()
            .filter(|trial| trial.group == whole)
            .peekable();
        let is_slow = of_whole.peek().is_some() && of_whole.all(|trial| trial.is_under_floor);
        Err(is_slow.then(|| Mystery::EvenlySlow(whole.clone())))
    }
}

/// Whether the suite has passed on some single unit.
pub fn runs_alone(trials: &[Trial]) -> bool {
    trials
        .iter()
        .any(|trial| trial.group.len() == 1 && !trial.has_failed)
}

/// The largest group that has nothing that was blamed. Leaving out one end of a link is enough.
fn whole(setup: Setup, found: &Findings) -> Group {
    let is_kept = |unit: &Unit| {
        !found.bad_units.contains(unit) && !found.bad_links.iter().any(|link| link[1] == *unit)
    };
    (0..setup.units)
        .filter(is_kept)
        .take(if setup.has_groups { setup.units } else { 1 })
        .collect()
}
