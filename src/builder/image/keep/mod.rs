//! `keep`: a layer ships only the files that it names, its licences, and what any shipped file links to.
//!
//! Three things are cached, so that a runner needs no untrimmed layer: each layer's listing, by its diff ID; the
//! decision, by all that went into it; and the trimmed layer, by the files that it has. An edit to one layer then
//! costs that layer's listing and a new decision, and the trimmed layer stays unless it needs other files.

mod account;
mod links;
mod listing;
mod loader;
mod names;
mod select;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;

use globset::{Glob, GlobSet};
use itertools::Itertools;

use self::account::{Decision, decide};
use self::listing::Listing;
use self::select::{LayerInput, select};
use super::derived_layer;
use crate::builder::Builder;
use crate::cache::BuiltLayer;
use crate::error::{Error, Result};
use crate::format::output::LayerStatus;
use crate::oci::image::Env;
use crate::oci::spool::Spool;
use crate::oci::{Digest, EntryPath};
use crate::plan::key;
use crate::rt;
use crate::text::some_of;

/// Raise this if the same layers would get another listing or decision.
const VERSION: u32 = 1;

/// One of an image's layers, or its base, as `keep` finds it.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub layer: BuiltLayer,
    /// Empty for a layer that ships as it is.
    pub keep: &'a [Glob],
    /// The globs of `image.exclude`, if they have yet to be applied.
    pub exclude: &'a [Glob],
}

/// Replaces each layer that has `keep` with its trimmed form. `candidates` are the whole image's, bottom first.
pub fn trim(builder: &Builder, candidates: &mut [Candidate<'_>], env: &Env) -> Result<()> {
    if candidates.iter().all(|candidate| candidate.keep.is_empty()) {
        return Ok(());
    }
    let targets = builder.project.recipe.targets();
    let targets = if targets.built.is_empty() {
        targets.supported
    } else {
        targets.built
    };
    let texts = |globs: &[Glob]| globs.iter().map(Glob::to_string).collect_vec();
    let inputs = candidates
        .iter()
        .map(|each| (each.layer.diff_id(), texts(each.keep), texts(each.exclude)));
    let key = key::derived("keep", &(VERSION, inputs.collect_vec(), env, &targets))?;
    let is_shareable = candidates
        .iter()
        .all(|candidate| candidate.layer.is_shareable);
    let mut decisions = builder
        .context
        .cache
        .note_or(&key, "image", is_shareable, || {
            decisions(builder, candidates, env, &targets)
        })?;
    for (index, candidate) in candidates.iter_mut().enumerate() {
        if let Some(decision) = decisions.remove(&index) {
            candidate.layer = trimmed(builder, candidate, &decision)?;
            candidate.layer.trimming = Some(decision.trimming.into());
        }
    }
    Ok(())
}

/// A decision for each layer that has `keep`, by its place among the candidates.
fn decisions(
    builder: &Builder,
    candidates: &[Candidate<'_>],
    env: &Env,
    targets: &BTreeSet<String>,
) -> Result<BTreeMap<usize, Decision>> {
    let threads = builder.context.session.cores.total;
    let listings = rt::parallel(candidates, threads, |candidate| listing(builder, candidate))?;
    let excludes = candidates
        .iter()
        .map(|candidate| GlobSet::new(candidate.exclude));
    let excludes: Vec<_> = excludes.try_collect().map_err(Error::input)?;
    let mut layers = Vec::new();
    for ((candidate, listing), exclude) in candidates.iter().zip(&listings).zip(&excludes) {
        layers.push(LayerInput {
            listing,
            keep: candidate.keep,
            exclude,
        });
    }
    let selection = select(&layers, env, targets);
    let mut decisions = BTreeMap::new();
    for (index, layer) in layers.iter().enumerate() {
        if !layer.keep.is_empty() {
            decisions.insert(index, decide(&selection, index, layer.listing));
        }
    }
    Ok(decisions)
}

fn listing(builder: &Builder, candidate: &Candidate<'_>) -> Result<Listing> {
    let Candidate { name, layer, .. } = candidate;
    let (blobs, cache) = (&builder.store().blobs, &builder.context.cache);
    let key = key::derived("listing", &(VERSION, layer.diff_id()))?;
    cache.note_or(&key, name, layer.is_shareable, || {
        let blob = cache.fetch(layer, name)?;
        // The listing seeks, and so cannot see damage, which would then live on in every cache.
        if layer.status == LayerStatus::Cached {
            io::copy(&mut blobs.read(&blob)?, &mut io::sink())?;
        }
        blobs.check_on_error(&blob, Listing::read(blobs.open_unverified(&blob)?.file()))
    })
}

fn trimmed(
    builder: &Builder,
    candidate: &Candidate<'_>,
    decision: &Decision,
) -> Result<BuiltLayer> {
    let (name, whole) = (candidate.name, &candidate.layer);
    let (store, cache) = (builder.store(), &builder.context.cache);
    let key = key::derived(
        "kept",
        &(whole.diff_id(), Digest::of_json(&decision.shipped)?),
    )?;
    let mut layer = derived_layer(builder, name, &key, || {
        let blob = cache.fetch(whole, name)?;
        let task = builder.events().task(name);
        task.detail("leaving out what nothing links to");
        let shipped: HashSet<&EntryPath> = decision.shipped.iter().collect();
        let mut spool = Spool::new(store.scratch_file()?);
        store.blobs.read_tar(&blob, |path, entry, content| {
            if shipped.contains(&path) || decision.holders.contains(&path) {
                spool.add(path, entry, content)?;
            }
            Ok(())
        })?;
        spool.retain(|path| shipped.contains(path));
        store.blobs.put(|out| spool.seal()?.write(out))
    })?;
    let unmatched = &decision.trimming.unmatched;
    if layer.status == LayerStatus::Built && !unmatched.is_empty() {
        builder.events().warn(format_args!(
            "in the `keep` of {name}, no file of the layer matches {}",
            some_of(unmatched, 5)
        ));
    }
    layer.is_shareable = whole.is_shareable;
    cache.share(&layer, name);
    Ok(layer)
}
