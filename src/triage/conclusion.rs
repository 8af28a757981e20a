//! Puts the search's findings in words, with what they cannot tell.

use itertools::Itertools;

use super::search::{Findings, GoodImage, Group, Mystery, Setup, Software, Trial, runs_alone};
use crate::format::triage::Culprit;
use crate::text::{count, some_of};

/// `has_lost_hosts` says that some could not be reached at all.
pub fn culprit(found: &Findings, has_lost_hosts: bool) -> Culprit {
    match &found.good_image {
        Some(
            GoodImage::Works
            | GoodImage::WorksAlone
            | GoodImage::WorksOn(_)
            | GoodImage::IsFaster { .. },
        ) => Culprit::Software,
        Some(GoodImage::SuffersToo) => Culprit::Hardware,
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
            .filter(|trial| {
                trial.software == Software::Suspect && trial.group.len() <= 2 && is_concerned(trial)
            })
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
        Mystery::MostAreSlower(faster) => format!("Only {} reached the best speed, run after run. Either most are slow, or they are not alike.", named(faster)),
        Mystery::FailsAnywhere(rate) => format!("{:.0}% of the small groups failed, and no few are to blame.", rate * 100.0),
        Mystery::FailsTogether(group) => format!("These failed together, and no smaller part of them did: {}.", named(group)),
        Mystery::EvenlySlow(_) => "The suite is under its own `expect`, and none is slower than the others.".to_owned(),
    }));
    lines.extend(found.good_image.as_ref().map(|shown| match shown {
        GoodImage::Works => "The good image does well in the same places.".to_owned(),
        GoodImage::WorksOn(units) => format!("Only this image does badly, and only on {}.", named(&units.iter().copied().collect())),
        GoodImage::WorksAlone => "This image fails on each one alone, and the good image on none.".to_owned(),
        GoodImage::IsFaster { size, measure, share } => format!("This image has {:.0}% of the good one's speed ({measure}), on healthy groups of {size}.", share * 100.0),
        GoodImage::SuffersToo => "The good image has the same trouble, so look at what these share, such as a switch.".to_owned(),
    }));
    if found.mystery.is_none() && found.good_image.is_none() {
        lines.extend(limits(found, setup, trials));
    } else if !setup.has_good {
        lines.push(
            "--good, with an image that is known to work, tells software from hardware.".to_owned(),
        );
    } else if found.good_image.is_none() {
        let good = trials
            .iter()
            .filter(|trial| trial.software == Software::Good)
            .collect_vec();
        let failed = good.iter().filter(|trial| trial.has_failed).count();
        lines.push(format!(
            "The good image failed {failed} of its {}, which settles nothing.",
            count(good.len(), "run")
        ));
    }
    lines
}

/// What could be wrong with the units that were cleared, all the same.
fn limits(found: &Findings, setup: Setup, trials: &[Trial]) -> Vec<String> {
    let mut passes = vec![0; setup.units];
    for trial in trials.iter().filter(|trial| {
        trial.software == Software::Suspect && trial.group.len() <= 2 && !trial.has_failed
    }) {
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
        None => {
            "The suite has no table, and no metric with `better`, so nothing is known of speed."
                .to_owned()
        }
    });
    if setup.has_groups && !runs_alone(trials) {
        lines.push("The suite failed on each one alone, so it was taken to need two.".to_owned());
    }
    if !setup.has_groups {
        lines.push("The suite has no launcher, so no link was tried.".to_owned());
    } else if !setup.all_pairs {
        lines.push("A single slow link shows only with --all-pairs.".to_owned());
    }
    if !setup.has_good && found.margin.is_some() {
        lines.push("If all are evenly slow, or only large groups are, they look the same as this, unless the suite's `expect` or --good says otherwise.".to_owned());
    }
    lines
}
