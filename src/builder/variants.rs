//! The builders of a recipe's variants, which share one lock and this machine's cores.
//!
//! A variant is an ordinary recipe with its params set. Variants share a layer only because its key is the same: one
//! build waits for the other's file lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::project::Siblings;
use super::{BuildContext, BuildOptions, Builder, Project, packages};
use crate::error::{Error, Result, suggest};
use crate::model::Name;
use crate::plan::Plan;
use crate::recipe::Recipe;
use crate::source::lock::LockPolicy;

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
            let label = super::public_variant(&recipe).to_string();
            own.session.events = context.session.events.labelled(label);
        }
        let project = Project::new(context, recipe, options.clone(), None, &siblings)?;
        siblings.pins = Some(project.pins.clone());
        builders.push(Builder::new(own, Arc::new(project)));
    }
    Ok(builders)
}

/// By a step's name, how many different builds of it may run at once.
fn count_copies(recipes: &[Recipe]) -> Result<BTreeMap<String, usize>> {
    let mut seen = BTreeSet::new();
    let mut copies = BTreeMap::new();
    for recipe in recipes {
        let plan = Plan::new(recipe)?;
        for (step, key) in plan.steps.iter().zip(plan.sharing_keys()) {
            if seen.insert((step.name.clone(), key)) {
                let count = copies.entry(step.name.clone()).or_insert(0);
                *count = AT_ONCE.min(*count + 1);
            }
        }
    }
    Ok(copies)
}

/// Pins every variant, and drops the pins that none of them needs.
pub fn lock(builders: &mut [Builder]) -> Result<()> {
    let Some(project) = builders.first().map(|first| first.project.clone()) else {
        return Ok(());
    };
    if let LockPolicy::Update(Some(name)) = &project.options.policy {
        require_pin_name(builders, name)?;
    }
    for builder in builders {
        builder.repairing(Builder::lock)?;
    }
    // The variants that --set leaves out have pins too.
    let mut axes = project.recipe.variant.0.keys();
    let are_all_here = axes.all(|axis| !project.options.set.contains_key(axis));
    project.pins.finish(are_all_here)
}

fn require_pin_name(builders: &[Builder], name: &str) -> Result<()> {
    let mut known = BTreeSet::from(["base"]);
    for plan in builders.iter().map(|builder| &builder.project.plan) {
        known.extend(plan.steps.iter().flat_map(packages::pin_names));
        known.extend(plan.source_names().into_iter().map(Name::as_str));
    }
    for listed in builders
        .iter()
        .flat_map(|builder| &builder.project.recipe.listed)
    {
        known.extend(listed.param.pin_names.iter().map(String::as_str));
    }
    if known.contains(name) {
        return Ok(());
    }
    let error = Error::input(format!(
        "no layer, source or package is named `{name}`, and no listed param"
    ));
    Err(error.help(suggest(name, known)))
}
