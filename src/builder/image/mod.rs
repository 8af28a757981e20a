//! Makes the image: its layers built, trimmed and stacked. The engine is not given it.

pub mod check;
pub mod installed;
pub mod stack;
pub mod start;

use std::collections::BTreeSet;
use std::path::Path;

use globset::{Glob, GlobSet};
use itertools::Itertools;

use super::layers::BuiltLayers;
use super::{Builder, FileSystem, Project};
use crate::builder::BuildContext;
use crate::cache::BuiltLayer;
use crate::error::{Error, Result};
use crate::event::Events;
use crate::image::Image;
use crate::oci::image::ImageConfig;
use crate::oci::spool::Spool;
use crate::oci::{EntryPath, tar};
use crate::packages::apt::bootstrap;
use crate::plan::{Plan, Step, key};
use crate::recipe::Base;
use crate::rt;
use crate::session::Session;
use crate::text::some_of;

const APT_SOURCES: &str = "apt-sources";

pub fn assemble(builder: &Builder) -> Result<(Image, FileSystem)> {
    let Builder {
        context,
        project,
        layers,
        ..
    } = builder;
    let Project { recipe, plan, .. } = &**project;
    warn_of_unneeded_layers(project, &context.session.events);
    builder.build(&plan.image)?;
    project.finish_pins(project.needed_steps().len() == plan.steps.len())?;
    refuse_occupied_prefixes(plan, layers)?;

    let shipped = rt::parallel(&plan.image, context.session.cores.total, |id| {
        trimmed(
            context,
            project.step(*id),
            layers.get(*id)?,
            &recipe.image.exclude,
        )
    })?;
    let base = &layers.base.built()?.config;
    let mut env = plan.env(&base.env, &plan.image);
    env.extend(recipe.image.env.clone());
    let mut labels = base.labels.clone();
    labels.extend(recipe.image.labels.clone());
    let stack = stack::describe_stack(builder, &shipped, &env)?;

    let names = plan.image.iter().map(|id| project.step(*id).name.clone());
    let mut named = names.zip(shipped).collect_vec();
    if let (Base::Debian(suite), true) = (&recipe.base, recipe.image.has_apt_sources) {
        // Beneath the prefixes, so that an edit to one does not move it.
        let system_layers = plan
            .image
            .iter()
            .filter(|id| project.step(**id).layer.prefix.is_none())
            .count();
        named.insert(
            system_layers,
            (APT_SOURCES.to_owned(), apt_sources(context, suite)?),
        );
    }
    let mut history = Vec::new();
    if recipe.image.has_history {
        history = vec!["rocstack: the base".to_owned(); base.diff_ids.len()];
        history.extend(
            named
                .iter()
                .map(|(name, _)| format!("rocstack: layer {name}")),
        );
    }
    let file_system = FileSystem::new(layers.base.clone(), named)?;
    let config = ImageConfig {
        diff_ids: file_system.diff_ids.clone(),
        env,
        labels,
        start: recipe.image.start.clone(),
        history,
    };
    let image = Image {
        is_newest_of_recipe: !project.is_foreign && recipe.variant.is_empty(),
        ..Image::new(config, stack)?
    };
    Ok((image, file_system))
}

/// A layer with Debian's own sources, whatever mirror this machine builds from.
fn apt_sources(
    BuildContext {
        session: Session { store, events, .. },
        cache,
        ..
    }: &BuildContext,
    suite: &str,
) -> Result<BuiltLayer> {
    let layer = cache.get_or_build(
        &key::derived("apt sources", &suite)?,
        &events.task(APT_SOURCES),
        || {
            let sources = bootstrap::sources_to_ship(suite)?;
            store.blobs.put(|out| {
                let mut tar = tar::Writer::new(out);
                // With no entries for its folders, they stay as they are.
                tar.file("etc/apt/sources.list.d/debian.sources", sources.as_bytes())?;
                tar.finish()
            })
        },
    )?;
    cache.share(&layer, APT_SOURCES);
    Ok(layer)
}

pub(super) fn warn_of_unneeded_layers(project: &Project, events: &Events) {
    if !project.unneeded.is_empty() && !project.is_foreign {
        events.warn(format_args!(
            "the image leaves out {}, which nothing needs; to ship a layer, list it in `image.layers`",
            some_of(&project.unneeded, 10)
        ));
    }
}

/// A build has seen that its prefix is empty in its parents, but the image may have other system layers.
fn refuse_occupied_prefixes(plan: &Plan, layers: &BuiltLayers) -> Result<()> {
    for step in plan.image.iter().map(|id| &plan.steps[*id]) {
        let Some(prefix) = &step.layer.prefix else {
            continue;
        };
        for id in &plan.image {
            let other = &plan.steps[*id];
            if other.layer.prefix.is_some() || step.parents.contains(id) {
                continue;
            }
            let occupied = &layers.get(*id)?.record.inventory.occupied;
            if occupied
                .iter()
                .any(|place| Path::new(place).starts_with(prefix.to_string()))
            {
                let message = format!(
                    "the prefix {prefix} of {} is not empty in {}, which lies beneath it in the image",
                    step.name, other.name
                );
                return Err(Error::build(message).at(&step.layer.position));
            }
        }
    }
    Ok(())
}

/// A layer as it ships, less what `image.exclude` matches.
fn trimmed(
    context: &BuildContext,
    step: &Step,
    whole: &BuiltLayer,
    exclude: &[Glob],
) -> Result<BuiltLayer> {
    if step.layer.prefix.is_none() || exclude.is_empty() {
        return Ok(whole.clone());
    }
    let BuildContext {
        session: Session { store, events, .. },
        cache,
        ..
    } = context;
    let patterns: BTreeSet<&str> = exclude.iter().map(Glob::glob).collect();
    let key = key::derived("exclude", &(whole.diff_id(), patterns))?;
    let mut layer = cache.get_or_build(&key, &events.task(&step.name), || {
        let globs = GlobSet::new(exclude).map_err(Error::input)?;
        let is_excluded = |path: EntryPath| globs.is_match(Path::new("/").join(path.as_path()));
        let mut spool = Spool::new(store.scratch_file()?);
        store
            .blobs
            .read_tar(&cache.fetch(whole, &step.name)?, |path, entry, content| {
                spool.add(path, entry, content)
            })?;
        spool.retain(|path| !is_excluded(path.clone()) && !path.ancestors().any(is_excluded));
        store.blobs.put(|out| spool.seal()?.write(out))
    })?;
    layer.is_shareable = whole.is_shareable;
    cache.share(&layer, &step.name);
    Ok(layer)
}
