//! Makes the image: its layers built, trimmed and stacked. The runtime is not given the image here.

pub mod check;
pub mod installed;
mod keep;
mod links;
pub mod stack;
pub mod start;

use std::collections::BTreeSet;
use std::path::Path;

use globset::{Glob, GlobSet};

use self::keep::Candidate;
use super::{Builder, FileSystem, Project, listed};
use crate::cache::BuiltLayer;
use crate::error::{Error, Kind, Result};
use crate::image::Image;
use crate::oci::image::{Env, ImageConfig};
use crate::oci::spool::Spool;
use crate::oci::{Blob, Digest, tar};
use crate::packages::apt::bootstrap;
use crate::plan::{StepId, key};
use crate::recipe::Base;
use crate::rt;
use crate::text::some_of;

const APT_SOURCES: &str = "apt-sources";

pub fn assemble(builder: &Builder) -> Result<(Image, FileSystem)> {
    let project = &*builder.project;
    let Project { recipe, plan, .. } = project;
    warn_of_unneeded_layers(builder);
    builder.build(&plan.shipped())?;
    project.finish_pins(project.needed_steps().len() == plan.steps.len())?;
    listed::archive_pins(builder)?;

    let base = &builder.base.built()?.config;
    let env = image_env(builder)?;
    let mut labels = base.labels.clone();
    labels.extend(recipe.image.labels.clone());
    let mut named = shipped_layers(builder)?;
    if let Some(id) = plan.image_run {
        named.push((project.step(id).name.clone(), builder.layer(id)?.clone()));
    }
    let stack = stack::describe_stack(builder, &named, &env)?;

    let mut history = Vec::new();
    if recipe.image.has_history {
        history = vec!["rocstack: the base".to_owned(); base.diff_ids.len()];
        for (name, _) in &named {
            history.push(format!("rocstack: layer {name}"));
        }
    }
    let file_system = FileSystem::new(builder.base.clone(), named)?;
    let config = ImageConfig {
        diff_ids: file_system.diff_ids.clone(),
        env,
        labels,
        start: recipe.image.start.clone(),
        history,
    };
    let image = Image {
        is_newest_of_recipe: !project.is_from_bundle && recipe.variant.is_empty(),
        ..Image::new(config, stack)?
    };
    Ok((image, file_system))
}

fn image_env(builder: &Builder) -> Result<Env> {
    let Project { recipe, plan, .. } = &*builder.project;
    let mut env = plan.env(&builder.base.built()?.config.env, &plan.image);
    env.extend(recipe.image.env.clone());
    Ok(env)
}

/// The image's layers between its base and `image.run`, each with its name.
pub fn shipped_layers(builder: &Builder) -> Result<Vec<(String, BuiltLayer)>> {
    let project = &*builder.project;
    let Project { recipe, plan, .. } = project;
    refuse_occupied_prefixes(builder)?;
    let mut named = trimmed_layers(builder)?;
    if let (Base::Debian(suite), true) = (recipe.shipped_base(), recipe.image.has_apt_sources) {
        // The layer goes beneath the prefixes, so that an edit to one does not move it.
        let is_system = |id: &&StepId| project.step(**id).layer.prefix.is_none();
        let place = plan.image.iter().filter(is_system).count();
        let layer = apt_sources(builder, suite)?;
        named.insert(place, (APT_SOURCES.to_owned(), layer));
    }
    Ok(named)
}

/// The recipe's layers in the image, less what `image.exclude` and `keep` leave out.
fn trimmed_layers(builder: &Builder) -> Result<Vec<(String, BuiltLayer)>> {
    let project = &*builder.project;
    let threads = builder.context.session.cores.total;
    let mut candidates = Vec::new();
    if let Some(base) = &builder.base.built()?.layer {
        candidates.push(Candidate {
            name: builder.base.name,
            layer: base.clone(),
            keep: &[],
            exclude: &[],
        });
    }
    let bases = candidates.len();
    candidates.extend(rt::parallel(&project.plan.image, threads, |id| {
        candidate(builder, *id)
    })?);
    keep::trim(builder, &mut candidates, &image_env(builder)?)?;
    let layers = candidates.into_iter().skip(bases);
    Ok(layers
        .map(|each| (each.name.to_owned(), each.layer))
        .collect())
}

fn candidate(builder: &Builder, id: StepId) -> Result<Candidate<'_>> {
    let step = builder.project.step(id);
    let mut candidate = Candidate {
        name: &step.name,
        layer: builder.layer(id)?.clone(),
        keep: &step.layer.keep,
        exclude: &[],
    };
    if step.layer.prefix.is_some() {
        candidate.exclude = &builder.project.recipe.image.exclude;
    }
    // With `keep`, one pass over the layer does for both.
    if candidate.keep.is_empty() && !candidate.exclude.is_empty() {
        candidate.layer = without_excluded(builder, &candidate)?;
        candidate.exclude = &[];
    }
    Ok(candidate)
}

/// A layer that is made from others with no build. `plan` makes none.
fn derived_layer(
    builder: &Builder,
    name: &str,
    key: &Digest,
    make: impl FnOnce() -> Result<Blob>,
) -> Result<BuiltLayer> {
    let cache = &builder.context.cache;
    if builder.store().is_writable() {
        return cache.get_or_build(key, &builder.events().task(name), make);
    }
    let unknown = || Error::new(Kind::Inconclusive, format!("waits on {name} as it ships"));
    cache.get(key)?.ok_or_else(unknown)
}

/// A layer with Debian's own sources, whatever mirror this machine builds from.
fn apt_sources(builder: &Builder, suite: &str) -> Result<BuiltLayer> {
    let (cache, key) = (&builder.context.cache, key::derived("apt sources", &suite)?);
    let layer = derived_layer(builder, APT_SOURCES, &key, || {
        let sources = bootstrap::sources_to_ship(suite)?;
        builder.store().blobs.put(|out| {
            let mut tar = tar::Writer::new(out);
            // The file's folders get no entries, so they stay as they are.
            tar.file("etc/apt/sources.list.d/debian.sources", sources.as_bytes())?;
            tar.finish()
        })
    })?;
    cache.share(&layer, APT_SOURCES);
    Ok(layer)
}

pub(super) fn warn_of_unneeded_layers(builder: &Builder) {
    let project = &builder.project;
    if !project.unneeded.is_empty() && !project.is_from_bundle {
        builder.events().warn(format_args!(
            "the image leaves out {}, which nothing needs; to ship a layer, list it in `image.layers`",
            some_of(&project.unneeded, 10)
        ));
    }
}

/// A build has seen that its prefix is empty in its parents, but the image may have other system layers.
fn refuse_occupied_prefixes(builder: &Builder) -> Result<()> {
    let plan = &builder.project.plan;
    for step in plan.image.iter().map(|id| &plan.steps[*id]) {
        let Some(prefix) = &step.layer.prefix else {
            continue;
        };
        let is_inside = |place: &String| Path::new(place).starts_with(prefix.to_string());
        for id in &plan.image {
            let other = &plan.steps[*id];
            if other.layer.prefix.is_some() || step.parents.contains(id) {
                continue;
            }
            let occupied = &builder.layer(*id)?.record.inventory.occupied;
            if occupied.iter().any(is_inside) {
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

fn without_excluded(builder: &Builder, candidate: &Candidate<'_>) -> Result<BuiltLayer> {
    let (name, whole, exclude) = (candidate.name, &candidate.layer, candidate.exclude);
    let (store, cache) = (builder.store(), &builder.context.cache);
    let patterns: BTreeSet<&str> = exclude.iter().map(Glob::glob).collect();
    let key = key::derived("exclude", &(whole.diff_id(), patterns))?;
    let mut layer = derived_layer(builder, name, &key, || {
        let globs = GlobSet::new(exclude).map_err(Error::input)?;
        let mut spool = Spool::new(store.scratch_file()?);
        let blob = cache.fetch(whole, name)?;
        store.blobs.read_tar(&blob, |path, entry, content| {
            spool.add(path, entry, content)
        })?;
        spool.retain(|path| !path.is_matched_by(&globs));
        store.blobs.put(|out| spool.seal()?.write(out))
    })?;
    layer.is_shareable = whole.is_shareable;
    cache.share(&layer, name);
    Ok(layer)
}
