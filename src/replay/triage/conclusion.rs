//! Puts the search's findings in words, with what they cannot tell.

use itertools::Itertools;

use super::search::{Cause, Findings, Group, Mystery, Setup, Software, Trial};
use crate::format::triage::Culprit;
use crate::text::{count, some_of};

/// `has_lost_hosts` says that some could not be reached at all.
pub fn culprit(found: &Findings, has_lost_hosts: bool) -> Culprit {
    match &found.cause {
        Some(Cause::GoodWorks | Cause::GoodWorksOn(_) | Cause::GoodIsFaster(..)) => {
            Culprit::Software
        }
        Some(Cause::GoodSuffersToo) => Culprit::Hardware,
        None if has_lost_hosts || !found.bad_units.is_empty() || !found.bad_links.is_empty() => {
            Culprit::Hardware
        }
        None if found.mystery.is_some() => Culprit::Inconclusive,
        None => Culprit::Healthy,
    }
}

pub fn explain(found: &Findings, setup: Setup, trials: &[Trial], names: &[String]) -> Vec<String> {
    let named = |group: &Group| some_of(&group.iter().map(|unit| &names[*unit]).collect_vec(), 16);
    let how = |is_concerned: &dyn Fn(&Trial) -> bool| {
        let own = trials
            .iter()
            .filter(|trial| trial.group.len() <= 2 && is_concerned(trial))
            .collect_vec();
        match own.iter().filter(|trial| trial.has_failed).count() {
            0 => "is slower than the others, run after run".to_owned(),
            failed => format!("failed {failed} of its {}", count(own.len(), "run")),
        }
    };
    let mut lines = Vec::new();
    for unit in &found.bad_units {
        lines.push(format!(
            "{} {}.",
            names[*unit],
            how(&|trial| trial.has(*unit))
        ));
    }
    for link in &found.bad_links {
        lines.push(format!(
            "The pair {} {}, and each does well with others.",
            named(link),
            how(&|trial| trial.group == *link)
        ));
    }
    lines.extend(found.mystery.as_ref().map(|mystery| match mystery {
        Mystery::TooFewUnits => "It takes three hosts, or three GPUs of one, to tell which is the odd one out.".to_owned(),
        Mystery::TooNoisy => "The runs vary too much to tell a slow one. Try larger sizes, more iterations or idle hosts.".to_owned(),
        Mystery::FailsAnywhere(rate) => format!("{:.0}% of the small groups failed, and none stands out.", rate * 100.0),
        Mystery::FailsTogether(group) => format!("These failed together, and no smaller part of them did: {}.", named(group)),
        Mystery::EvenlySlow(_) => "The suite is under its own `expect`, and none is slower than the others.".to_owned(),
    }));
    lines.extend(found.cause.as_ref().map(|cause| match cause {
        Cause::GoodWorks => "The good image does well in the same places.".to_owned(),
        Cause::GoodWorksOn(units) => format!("Only this image does badly, and only on {}.", named(&units.iter().copied().collect())),
        Cause::GoodIsFaster(measure, share) => format!("This image has {:.0}% of the good one's speed ({measure}), on the same healthy groups.", share * 100.0),
        Cause::GoodSuffersToo => "The good image has the same trouble, so look at what these share, such as a switch.".to_owned(),
    }));
    if found.mystery.is_none() && found.cause.is_none() {
        lines.extend(limits(found, setup, trials));
    } else if !setup.has_good {
        lines.push(
            "--good, with an image that is known to work, tells software from hardware.".to_owned(),
        );
    }
    lines
}

/// What could be wrong with the units that were cleared, all the same.
fn limits(found: &Findings, setup: Setup, trials: &[Trial]) -> Vec<String> {
    let mut passes = vec![0; setup.units];
    for trial in trials
        .iter()
        .filter(|trial| trial.software == Software::Suspect && !trial.has_failed)
    {
        for unit in &trial.group {
            passes[*unit] += 1;
        }
    }
    let fewest = (0..setup.units)
        .filter(|unit| !found.bad_units.contains(unit))
        .map(|unit| passes[unit])
        .min()
        .unwrap_or(0);
    let who = if found.bad_units.is_empty() {
        "Each"
    } else {
        "Each of the others"
    };
    let caught = 100.0 * (1.0 - 0.05f64.powf(1.0 / fewest.max(1) as f64));
    let mut lines = vec![format!(
        "{who} passed {} or more. With 95% confidence, none fails over {caught:.0}% of its runs; --repeat lowers that.",
        count(fewest, "run")
    )];
    lines.push(match found.margin {
        Some(margin) => format!(
            "One that is always over {:.0}% slower than the others would have stood out.",
            -(-margin).exp_m1() * 100.0
        ),
        None => "The suite has no figures, so nothing is known of speed.".to_owned(),
    });
    if setup.has_groups && !setup.all_pairs {
        lines.push("A single slow link shows only with --all-pairs.".to_owned());
    }
    if !setup.has_good && found.margin.is_some() {
        lines.push("If all are evenly slow, they look the same as this, unless the suite's `expect` or --good says otherwise.".to_owned());
    }
    lines
}
