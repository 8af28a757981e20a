//! Which units and links make the suite fail. Wrong values and hangs come and go, so one pass clears nobody.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::luck::Tally;
use super::trial::{Group, Trial, Unit};

/// A unit or a link is blamed once the chance that any would fail so often by luck is under this.
const DOUBT: f64 = 0.005;
/// A suspect is cleared after this many passes in a row, which would catch a fault in 30% of runs 95 times in 100.
const PASSES_TO_CLEAR: usize = 9;
/// A link is blamed only if each end has passed this often with others.
const LINK_CREDIT: usize = 3;

#[derive(Default)]
pub struct Failures {
    pub blamed: BTreeSet<Unit>,
    pub blamed_links: BTreeSet<Group>,
    /// The units in a failure that nothing blamed explains, until they are cleared.
    pub suspects: BTreeSet<Unit>,
    /// The links to run again now.
    pub suspect_links: BTreeSet<Group>,
}

impl Failures {
    /// `trials` are of single units and of pairs. `units` is the size of the fleet.
    pub fn of(trials: &[&Trial], units: usize) -> Self {
        let mut found = Self::default();
        // Blame one unit or link at a time: its failures then no longer count against the others.
        loop {
            let mut open = trials.to_vec();
            open.retain(|trial| !found.explains(trial));
            let failed: BTreeSet<&Group> = open
                .iter()
                .filter(|trial| trial.has_failed)
                .map(|trial| &trial.group)
                .collect();
            let involved: BTreeSet<Unit> = failed.iter().copied().flatten().copied().collect();
            if let Some(unit) = worst_unit(&open, &involved, units) {
                found.blamed.insert(unit);
                // What most units have is hardly each one's own fault.
                if 2 * found.blamed.len() > units {
                    return Self::default();
                }
                continue;
            }
            let links = failed
                .iter()
                .filter_map(|group| FailingLink::of(&open, group))
                .collect_vec();
            if let Some(FailingLink { link, .. }) =
                links.iter().find(|link| link.is_beyond_luck(failed.len()))
            {
                found.blamed_links.insert(Group::clone(link));
                continue;
            }
            found.suspect_links = links
                .iter()
                .filter(|failing| failing.failures <= failing.credit)
                .map(|failing| failing.link.clone())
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
        trial.involves(&self.blamed, &self.blamed_links)
    }
}

fn tally(trials: &[&Trial]) -> Tally {
    Tally {
        bad: trials.iter().filter(|trial| trial.has_failed).count(),
        runs: trials.len(),
    }
}

/// The unit that most surely fails more often than the groups without it.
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
        // If the unit only ever fails with one partner, their link may be at fault.
        if failed
            .iter()
            .all(|trial| trial.group.len() == 2 && trial.group == failed[0].group)
        {
            return 1.0;
        }
        let mut others = trials.to_vec();
        others.retain(|trial| {
            !trial.has(unit) && trial.group.iter().all(|other| !dead.contains(other))
        });
        tally(&own(unit).copied().collect_vec()).chance_beside(tally(&others)) * units as f64
    };
    let (unit, doubt) = involved
        .iter()
        .map(|unit| (*unit, doubt(*unit)))
        .min_by(|a, b| a.1.total_cmp(&b.1))?;
    (doubt <= DOUBT).then_some(unit)
}

/// A pair that has never passed, beside its ends' pairs with others.
struct FailingLink<'a> {
    link: &'a Group,
    failures: usize,
    apart: Tally,
    /// The passes with others of the end that has done worse, less two for each of its failures.
    credit: usize,
}

impl<'a> FailingLink<'a> {
    fn of(trials: &[&Trial], link: &'a Group) -> Option<Self> {
        let (together, apart): (Vec<&Trial>, Vec<&Trial>) = trials
            .iter()
            .filter(|trial| trial.group.len() == 2 && link.iter().any(|unit| trial.has(*unit)))
            .partition(|trial| trial.group == *link);
        if link.len() != 2 || together.iter().any(|trial| !trial.has_failed) {
            return None;
        }
        let credit = |unit: &Unit| {
            let own = apart.iter().filter(|trial| trial.has(*unit));
            let (failed, passed): (Vec<&&Trial>, Vec<_>) = own.partition(|trial| trial.has_failed);
            passed.len().saturating_sub(2 * failed.len())
        };
        Some(Self {
            link,
            failures: together.len(),
            apart: tally(&apart),
            credit: link.iter().map(credit).min()?,
        })
    }

    /// The link's first failure does not count: it only made the link one of the `candidates`.
    fn is_beyond_luck(&self, candidates: usize) -> bool {
        let chance = Tally::streak(self.failures - 1).chance_beside(self.apart);
        self.credit >= LINK_CREDIT && chance * candidates as f64 <= DOUBT
    }
}
