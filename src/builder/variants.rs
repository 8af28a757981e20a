//! The builders of a recipe's variants, which share one lock and this machine's cores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::project::Siblings;
use super::{BuildOptions, Builder, Project, packages};
use crate::builder::BuildContext;
use crate::error::{Error, Result, suggest};
use crate::model::Name;
use crate::plan::Plan;
use crate::recipe::Recipe;
use crate::source::lock::Policy;

/// How many variants are built at once. Each has a thread for each of its layers.
pub const AT_ONCE: usize = 8;

/// A builder for each of `recipes`.
pub fn open(
    context: &BuildContext,
    recipes: Vec<Recipe>,
    options: &BuildOptions,
) -> Result<Vec<Builder>> {
    let mut siblings = Siblings::default();
    let are_several = recipes.len() > 1;
    if are_several {
        siblings.copies = count_copies(&recipes)?;
    }
    let mut builders = Vec::new();
    for recipe in recipes {
        let mut own = context.clone();
        if are_several {
            own.session.events = context
                .session
                .events
                .labelled(super::public_variant(&recipe).to_string());
        }
        let project = Project::new(context, recipe, options.clone(), None, &siblings)?;
        siblings.pins = Some(project.pins.clone());
        builders.push(Builder::new(&own, Arc::new(project)));
    }
    Ok(builders)
}

fn count_copies(recipes: &[Recipe]) -> Result<BTreeMap<String, usize>> {
    let mut by_name: BTreeMap<String, BTreeSet<_>> = BTreeMap::new();
    for recipe in recipes {
        let plan = Plan::new(recipe)?;
        for (step, likeness) in plan.steps.iter().zip(plan.likenesses()) {
            by_name
                .entry(step.name.clone())
                .or_default()
                .insert(likeness);
        }
    }
    Ok(by_name
        .into_iter()
        .map(|(name, likenesses)| (name, likenesses.len().min(AT_ONCE)))
        .collect())
}

/// Pins every variant, and drops the pins that none of them needs.
pub fn lock(builders: &mut [Builder]) -> Result<()> {
    let Some(project) = builders.first().map(|first| first.project.clone()) else {
        return Ok(());
    };
    if let Policy::Update(Some(name)) = &project.options.policy {
        require_pin_name(builders, name)?;
    }
    for builder in builders {
        builder.repairing(Builder::lock)?;
    }
    // The variants that --set leaves out have pins too.
    let are_all_here = project
        .recipe
        .variant
        .0
        .keys()
        .all(|axis| !project.options.set.contains_key(axis));
    project.pins.finish(are_all_here)
}

fn require_pin_name(builders: &[Builder], name: &str) -> Result<()> {
    let mut known = BTreeSet::from(["base"]);
    for plan in builders.iter().map(|builder| &builder.project.plan) {
        known.extend(plan.steps.iter().flat_map(packages::pin_names));
        known.extend(plan.source_names().into_iter().map(Name::as_str));
    }
    if known.contains(name) {
        return Ok(());
    }
    Err(
        Error::input(format!("no layer, source or package is named `{name}`"))
            .help(suggest(name, known)),
    )
}
