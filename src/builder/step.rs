//! One step's layer: from a cache, or else built in the way that its inputs say.

use std::io;
use std::time::Instant;

use itertools::Itertools;

use super::execute::Executor;
use super::history::StepHistory;
use super::incremental::Workspace;
use super::inputs::StepInputs;
use super::prefetch::{Miss, Misses};
use super::schedule::Scheduler;
use crate::cache::BuiltLayer;
use crate::error::{Error, Kind, Result};
use crate::event::Phase;
use crate::model::Prefix;
use crate::model::key::{LayerInputs, Method};
use crate::oci::spool::Spool;
use crate::oci::tar::Entry;
use crate::oci::{Blob, Digest};
use crate::source::{SnapshotFiles, snapshot};
use crate::store::Store;

pub struct StepBuilder<'a> {
    pub inputs: StepInputs<'a>,
    pub history: StepHistory<'a>,
    pub executor: Executor<'a>,
    pub scheduler: &'a Scheduler<'a>,
    pub misses: &'a Misses,
}

impl StepBuilder<'_> {
    pub fn get_or_build(&self) -> Result<BuiltLayer> {
        let Executor {
            id,
            task,
            project,
            context,
            layers,
            ..
        } = self.executor;
        let step = project.step(id);
        let inputs = self.inputs.complete(self.inputs.own(task)?)?;
        let parents = self.inputs.named_parents()?;
        let mut took = None;
        let mut layer = context.cache.get_or_build(&inputs.key()?, task, || {
            self.download()?;
            let _turn = self.scheduler.wait_for_turn()?;
            let reasons = self.history.reasons(&inputs, Some(&parents));
            task.phase(
                Phase::Building,
                format_args!("building: {}", reasons.join("; ")),
            );
            let started = Instant::now();
            let blob = self.build(&inputs)?;
            super::secrets::require_none_in(&blob, &step.name, &inputs, &context.session.store)?;
            took = Some(started.elapsed());
            Ok(blob)
        })?;
        layer.unpinned = match inputs.method {
            Method::Clean => step.layer.network.then_some("network"),
            Method::Incremental => Some("incremental"),
            Method::Prebuilt(_) => Some("prebuilt"),
        };
        layer.is_shareable = inputs.method == Method::Clean;
        for parent in &step.parents {
            layer.is_shareable &= layers.get(*parent)?.is_shareable;
        }
        self.history.record(inputs, parents, took)?;
        Ok(layer)
    }

    /// This holds no turn, for it needs no core. What lies on the step is downloaded for next.
    fn download(&self) -> Result<()> {
        let Executor {
            id,
            task,
            sources,
            packages,
            ..
        } = self.executor;
        self.scheduler.require_no_failure()?;
        packages.download(id, task)?;
        sources.download(id, task)?;
        self.misses.report(Miss::Step(id));
        Ok(())
    }

    fn build(&self, inputs: &LayerInputs) -> Result<Blob> {
        let Executor {
            id,
            project,
            context,
            ..
        } = self.executor;
        match (inputs.method, &inputs.prefix) {
            (Method::Prebuilt(content), Some(prefix)) => {
                copy_prebuilt(&context.session.store, &content, prefix)
            }
            (Method::Incremental, _) => {
                // After a change to anything but the sources' content, old objects are wrong.
                let rest = LayerInputs {
                    sources: Default::default(),
                    ..inputs.clone()
                };
                let recipe = std::path::absolute(&project.recipe.path)?;
                let identity = (
                    recipe.to_string_lossy(),
                    &project.step(id).name,
                    inputs.sources.keys().collect_vec(),
                    rest,
                );
                let workspace = Workspace::open(
                    &context.session.store,
                    context.session.engine.get()?,
                    Digest::of_json(&identity)?,
                )?;
                self.executor.build(Some(workspace))
            }
            _ => self.executor.build(None),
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
