//! Runs the good image where the suspect one has done badly and where it has done well, to tell which is at fault.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::grouping::disjoint;
use super::luck::Tally;
use super::scale::{Reference, Scale};
use super::trial::{Group, Software, Trial, Unit, of_size, pair};
use super::{Findings, GoodImage, Mystery, NextRound, Setup, runs_alone, whole};
use crate::analysis::speed::{Change, Doubt, change, of_exact, share};

const MIN_ROUNDS: usize = 3;
/// The fewest trials of each image for their speeds to be compared.
const MIN_TRIALS: usize = 6;
/// The fewest trials of each image on the whole fleet as one group.
const WHOLE_RUNS: usize = 5;
const MAX_ROUNDS: usize = 16;

/// `found` is what the trials `before` the first of the good image have shown.
pub fn next(setup: Setup, mut found: Findings, before: &[Trial], since: &[Trial]) -> NextRound {
    let (good, again): (Vec<&Trial>, Vec<&Trial>) = since
        .iter()
        .partition(|trial| trial.software == Software::Good);
    let rounds = good.iter().map(|trial| trial.round).dedup().count();
    let size = if setup.has_groups && setup.units > 1 {
        2
    } else {
        1
    };
    let cleared = (0..setup.units)
        .filter(|unit| !found.bad_units.contains(unit))
        .collect_vec();
    let cleared_groups = disjoint(
        cleared
            .iter()
            .copied()
            .combinations(size)
            .filter(|group| !found.bad_links.contains(group)),
    );
    let is_control = |trial: &&Trial| trial.group.len() == size && !found.explains(trial);
    let controls = good.iter().copied().filter(is_control).collect_vec();
    let is_well = |trial: &&Trial| !trial.has_failed;

    match &found.mystery {
        Some(Mystery::FailsTogether(group) | Mystery::EvenlySlow(group)) => {
            if rounds < MIN_ROUNDS {
                return NextRound::Round(Software::Good, vec![group.clone()]);
            }
            // One failure of a large group may have been luck, so the suspect image must show it again.
            let is_bad = |trial: &&Trial| trial.has_failed || trial.is_under_floor;
            if !good.iter().any(is_bad) && again.is_empty() {
                return NextRound::Round(Software::Suspect, vec![group.clone()]);
            }
            found.good_image = match good.iter().copied().filter(is_bad).count() {
                0 => again.iter().any(is_bad).then_some(GoodImage::Works),
                bad => (bad == good.len()).then_some(GoodImage::SuffersToo),
            };
            return NextRound::Done(found);
        }
        Some(Mystery::FailsAnywhere(rate)) => {
            let is_beyond_luck =
                controls.len() >= MIN_ROUNDS && (1.0 - rate).powi(controls.len() as i32) <= 0.01;
            if !controls.iter().all(is_well) {
                return NextRound::Done(found);
            }
            if !is_beyond_luck && rounds < MAX_ROUNDS && !cleared_groups.is_empty() {
                return NextRound::Round(Software::Good, cleared_groups);
            }
            found.good_image = is_beyond_luck.then_some(GoodImage::Works);
            return NextRound::Done(found);
        }
        _ => {}
    }
    if cleared_groups.is_empty() {
        return NextRound::Done(found);
    }

    let doubted = doubted_groups(&found, &cleared, size);
    let lacks_runs = |group: &&Group| on(group, &good).len() < MIN_ROUNDS;
    let wanted = doubted.iter().filter(lacks_runs).cloned().collect_vec();
    if (!wanted.is_empty() || controls.len() < MIN_TRIALS || rounds < MIN_ROUNDS)
        && rounds < MAX_ROUNDS
    {
        return NextRound::Round(
            Software::Good,
            disjoint(wanted.into_iter().chain(cleared_groups)),
        );
    }

    // Comparing the suspect image with itself cannot show a fault that every single unit has, or only the whole fleet.
    let good_alone = of_size(1, &good);
    let rounds_alone = match (runs_alone(before), found.bad_units.is_empty()) {
        (false, _) => 1,
        (true, false) => MIN_ROUNDS,
        (true, true) => 0,
    };
    if size > 1 && good_alone.len() < rounds_alone * setup.units {
        return NextRound::Round(
            Software::Good,
            (0..setup.units).map(|unit| vec![unit]).collect(),
        );
    }
    if size > 1 && !runs_alone(before) && good_alone.iter().all(is_well) {
        found.good_image = Some(GoodImage::WorksAlone);
        return NextRound::Done(found);
    }
    let whole = whole(setup, &found);
    let first_whole = on(&whole, &before.iter().collect_vec());
    let good_whole = on(&whole, &good);
    let is_whole_in_doubt = whole.len() > size
        && first_whole.iter().any(|trial| !trial.speeds.is_empty())
        && (good_whole.is_empty() || is_any_ahead(&good_whole, &first_whole));
    if is_whole_in_doubt && good_whole.len() < WHOLE_RUNS {
        return NextRound::Round(Software::Good, vec![whole]);
    }

    // The fleet may have changed since the first rounds, so the suspect image runs once more.
    let first = before.iter().filter(is_control).collect_vec();
    let mut shown = None;
    let mut may_be_slower = false;
    let at_first = lead(&controls, &first);
    if at_first.proved.is_some() || at_first.is_possible || first.is_empty() {
        let again = of_size(size, &again);
        if again.len() < MIN_TRIALS {
            return NextRound::Round(Software::Suspect, cleared_groups);
        }
        let has_failed_anew =
            again.iter().all(|trial| trial.has_failed) && controls.iter().all(is_well);
        let lead = lead(&controls, &again);
        may_be_slower = lead.is_possible;
        shown = lead.proved.or(has_failed_anew.then_some(GoodImage::Works));
    }
    if shown.is_none() && is_whole_in_doubt {
        let again = on(&whole, &again);
        if again.len() < WHOLE_RUNS {
            return NextRound::Round(Software::Suspect, vec![whole]);
        }
        let lead = lead(&good_whole, &again);
        may_be_slower |= lead.is_possible;
        shown = lead.proved;
        if again.iter().any(|trial| trial.has_failed) {
            found.mystery = Some(Mystery::FailsTogether(whole));
        }
    }
    let innocent = innocent_units(&found, &good, before);
    found.bad_units.retain(|unit| !innocent.contains(unit));
    found.good_image = shown.or((!innocent.is_empty()).then_some(GoodImage::WorksOn(innocent)));
    if may_be_slower && found.good_image.is_none() {
        found.mystery.get_or_insert(Mystery::TooNoisy);
    }
    NextRound::Done(found)
}

fn on<'a>(group: &Group, trials: &[&'a Trial]) -> Vec<&'a Trial> {
    trials
        .iter()
        .copied()
        .filter(|trial| trial.group == *group)
        .collect()
}

/// Whether one of `trials` is faster than one of `others` by some measure, if only by luck.
fn is_any_ahead(trials: &[&Trial], others: &[&Trial]) -> bool {
    for (trial, other) in trials.iter().cartesian_product(others) {
        for (measure, speed) in &trial.speeds {
            if let Some(other) = other.speeds.get(measure)
                && of_exact(*other, *speed, trial.threshold).is_faster()
            {
                return true;
            }
        }
    }
    false
}

/// Each blamed unit, with a cleared partner if the suite takes one.
fn doubted_groups(found: &Findings, cleared: &[Unit], size: usize) -> Vec<Group> {
    let with_partners = found.bad_units.iter().zip(cleared.iter().rev().cycle());
    with_partners
        .map(|(unit, partner)| {
            if size == 1 {
                vec![*unit]
            } else {
                pair(*unit, *partner)
            }
        })
        .collect()
}

/// The blamed units that were always bad with the suspect image, alone or in pairs, and never are with the good one.
/// A fault that comes and goes could have been missed.
fn innocent_units(found: &Findings, good: &[&Trial], before: &[Trial]) -> BTreeSet<Unit> {
    let sizes = if runs_alone(before) { 1..=2 } else { 2..=2 };
    let before = before.iter().collect_vec();
    let bad_runs = |trials: &[&Trial], size: usize, unit: Unit| {
        let trials = of_size(size, trials);
        let scale = Scale::of(&trials);
        let own = trials.iter().filter(|trial| trial.has(unit));
        Tally {
            runs: own.clone().count(),
            bad: own
                .filter(|trial| trial.has_failed || scale.is_slow(trial))
                .count(),
        }
    };
    let is_innocent = |unit: &Unit| {
        let mut is_shown = false;
        for size in sizes.clone() {
            let with_suspect = bad_runs(&before, size, *unit);
            let with_good = bad_runs(good, size, *unit);
            if with_good.bad > 0 {
                return false;
            }
            is_shown |=
                with_suspect.bad == with_suspect.runs.max(1) && with_good.runs >= MIN_ROUNDS;
        }
        is_shown
    };
    found
        .bad_units
        .iter()
        .copied()
        .filter(is_innocent)
        .collect()
}

/// How the good image's speed compares with the suspect one's.
#[derive(Default)]
struct Lead {
    /// The measure by which the good image is furthest ahead, beyond the noise.
    proved: Option<GoodImage>,
    /// The good image is ahead by some measure, but within the noise.
    is_possible: bool,
}

fn lead(good: &[&Trial], suspect: &[&Trial]) -> Lead {
    let mut lead = Lead::default();
    let Some(first) = good.first() else {
        return lead;
    };
    let reference = |trials: &[&Trial], measure: &String| {
        let speeds = trials
            .iter()
            .filter_map(|trial| trial.speeds.get(measure).copied())
            .collect_vec();
        (speeds.len() >= 3).then(|| Reference::of(&speeds, first.threshold))
    };
    let mut furthest = 0.0;
    for measure in good.iter().flat_map(|trial| trial.speeds.keys()).unique() {
        let Some((good, suspect)) = reference(good, measure).zip(reference(suspect, measure))
        else {
            continue;
        };
        let noise = good.noise.max(suspect.noise);
        match change(&good.level(noise), &suspect.level(noise), first.threshold) {
            Change::Slower(percent) if percent > furthest => {
                furthest = percent;
                lead.proved = Some(GoodImage::IsFaster {
                    size: first.group.len(),
                    measure: measure.clone(),
                    share: share(suspect.speed - good.speed),
                });
            }
            Change::Unknown(Doubt::MayBeSlower) => lead.is_possible = true,
            _ => {}
        }
    }
    lead
}
