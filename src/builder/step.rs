//! One step's layer: from a cache, or else built in the way that its inputs say.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;

use super::base::BaseLayer;
use super::incremental::Workspace;
use super::prefetch::Miss;
use super::schedule::Scheduler;
use super::{Builder, FileSystem, image};
use crate::cache::BuiltLayer;
use crate::error::{Error, Kind, Result};
use crate::event::{Phase, Task};
use crate::model::Prefix;
use crate::model::key::{LayerInputs, Method};
use crate::oci::spool::Spool;
use crate::oci::tar::Entry;
use crate::oci::{Blob, Digest};
use crate::plan::{Step, StepId};
use crate::source::{SnapshotFiles, snapshot};
use crate::store::Store;

/// Work on one step, shown on one line of progress. Most files beside this one have more of its methods.
#[derive(Clone, Copy)]
pub(super) struct StepBuild<'a> {
    pub builder: &'a Builder,
    pub id: StepId,
    pub step: &'a Step,
    pub task: &'a Task,
    /// The step's wheels and objects are built again, whatever the caches hold.
    pub is_verifying: bool,
}

impl<'a> StepBuild<'a> {
    /// Other steps, on the same line of progress.
    pub fn others(self, ids: &'a [StepId]) -> impl Iterator<Item = Self> {
        ids.iter().map(move |id| self.builder.step(*id, self.task))
    }

    pub fn base(self) -> &'a Arc<BaseLayer> {
        if self.step.is_on_shipped_base {
            return &self.builder.base;
        }
        &self.builder.build_base
    }

    /// The base beneath the step's layer in the image, or in its build if it does not ship.
    pub fn base_as_shipped(self) -> &'a Arc<BaseLayer> {
        if self.builder.project.plan.image.contains(&self.id) {
            return &self.builder.base;
        }
        self.base()
    }

    pub fn is_image_run(self) -> bool {
        self.builder.project.plan.image_run == Some(self.id)
    }

    /// The file system that the step is built on. `image.run` sees the layers as they ship.
    pub fn parent_layers(self) -> Result<FileSystem> {
        if self.is_image_run() {
            return FileSystem::new(self.base().clone(), image::shipped_layers(self.builder)?);
        }
        self.builder.file_system(self.base(), &self.step.parents)
    }

    pub fn are_parents_shareable(self) -> Result<bool> {
        for parent in self.step.waits_for() {
            if !self.builder.layer(parent)?.is_shareable {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Finds or builds the layer. The step's parents must be there.
    pub fn get_or_build(self, scheduler: &Scheduler<'_>) -> Result<BuiltLayer> {
        let (builder, step, task) = (self.builder, self.step, self.task);
        let inputs = self.complete_inputs(self.own_inputs()?)?;
        let (key, parents) = (inputs.key()?, self.named_parents()?);
        tracing::debug!(method = ?inputs.method, "the key of {} is {key}", step.name);
        let mut took = None;
        let mut layer = builder.context.cache.get_or_build(&key, task, || {
            // Downloads take no turn, for they need no core. Prefetching for the steps above starts after them.
            scheduler.require_no_failure()?;
            self.script_secrets()?;
            self.download_packages()?;
            builder.download_sources(self.id, task)?;
            scheduler.misses.report(Miss::Step(self.id));

            let _turn = scheduler.wait_for_turn()?;
            let reasons = self.reasons(&inputs, Some(&parents)).join("; ");
            task.phase(Phase::Building, format_args!("building: {reasons}"));
            let started = Instant::now();
            let blob = self.build(&key, &inputs)?;
            took = Some(started.elapsed());
            Ok(blob)
        })?;
        layer.unpinned = match inputs.method {
            Method::Clean => step.layer.network.then_some("network"),
            Method::Incremental => Some("incremental"),
            Method::Prebuilt(_) => Some("prebuilt"),
        };
        layer.is_shareable = inputs.method == Method::Clean && self.are_parents_shareable()?;
        layer.compiler_cache = builder.steps[self.id].compiler_cache.get().copied();
        self.record_build(inputs, parents, took)?;
        Ok(layer)
    }

    fn build(self, key: &Digest, inputs: &LayerInputs) -> Result<Blob> {
        let store = self.builder.store();
        match (inputs.method, &inputs.prefix) {
            (Method::Prebuilt(content), Some(prefix)) => copy_prebuilt(store, &content, prefix),
            (Method::Incremental, _) => {
                // After a change to anything but the sources' content, old objects are wrong.
                let mut rest = inputs.clone();
                let names = std::mem::take(&mut rest.sources).into_keys().collect_vec();
                let recipe = std::path::absolute(&self.builder.project.recipe.path)?;
                let identity = (recipe.to_string_lossy(), &self.step.name, names, rest);
                let id = Digest::of_json(&identity)?;
                self.execute(
                    key,
                    Some(Workspace::open(store, self.builder.runtime()?, id)?),
                )
            }
            _ => self.execute(key, None),
        }
    }
}

fn copy_prebuilt(store: &Store, content: &Digest, prefix: &Prefix) -> Result<Blob> {
    let files = snapshot::find(store, content)
        .ok_or_else(|| Error::new(Kind::Corrupt, "a snapshot has vanished"))?;
    let mut spool = Spool::new(store.scratch_file()?);
    spool.add(prefix.path().clone(), Entry::dir(), io::empty())?;
    SnapshotFiles::new(store, &files).read_in(
        prefix.path(),
        |_| true,
        |path, entry, content| spool.add(path, entry, content),
    )?;
    store.blobs.put(|out| spool.seal()?.write(out))
}
