//! One step: its inputs, the reason to build it, and the choice of how.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::incremental::Workspace;
use super::{Builder, Made};
use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::spool::Spool;
use crate::oci::tar::Entry;
use crate::oci::{Blob, Digest};
use crate::plan::key::{Inputs, Method};
use crate::plan::{StepId, explain};
use crate::recipe::{Origin, Prefix};
use crate::rt;
use crate::source::scan::{Keep, Scan};
use crate::source::tree::Snapshot;
use crate::store::Record;

/// The last build of a layer of this name in a recipe of this name.
#[derive(Serialize, Deserialize)]
pub struct History {
    pub inputs: Inputs,
    pub beneath: Vec<(String, Digest)>,
    pub took: Option<Duration>,
}

impl Record for History {
    const KIND: &'static str = "history";
}

impl Builder<'_> {
    /// A step's inputs, but for those that come from beneath it.
    pub(super) fn own_inputs(&self, id: StepId, task: &Task) -> Result<Inputs> {
        let mut inputs = self.inputs_but_packages(id)?;
        for deb in self.packages(id, task)? {
            inputs.packages.insert(deb.name.clone(), (deb.version.clone(), deb.sha256));
        }
        Ok(inputs)
    }

    pub(super) fn inputs_but_packages(&self, id: StepId) -> Result<Inputs> {
        let step = &self.plan.steps[id];
        let mut inputs = Inputs::of(&step.layer);
        inputs.sources =
            self.sources(id)?.iter().map(|(name, source)| (name.clone(), source.input.clone())).collect();
        if let Some(folder) = self.options.prebuilt.get(&step.name) {
            inputs.method =
                Method::Prebuilt(Scan::new(folder, &[], Keep::Everything)?.snapshot(&self.session.store)?);
        }
        Ok(inputs)
    }

    /// Adds what comes from beneath, and returns those layers by name.
    pub(super) fn complete(&self, id: StepId, inputs: &mut Inputs) -> Result<Vec<(String, Digest)>> {
        let (step, base) = (&self.plan.steps[id], &self.base()?.config);
        let layers = step
            .beneath
            .iter()
            .map(|id| Ok((self.plan.steps[*id].name.clone(), self.made(*id)?.diff_id())))
            .collect::<Result<Vec<_>>>()?;
        if inputs.method == Method::Clean {
            inputs.beneath =
                base.diff_ids.iter().copied().chain(layers.iter().map(|(_, diff_id)| *diff_id)).collect();
            inputs.env = self.plan.env(&base.env, &step.beneath);
        }
        // A clean build of the same inputs is as quick to use as an incremental one, and is pinned.
        if self.options.incremental
            && step.layer.prefix.is_some()
            && !inputs.sources.is_empty()
            && self.session.find(&inputs.key()?)?.is_none()
        {
            inputs.method = Method::Incremental;
        }
        Ok([vec![("base".to_owned(), Digest::of_json(&base.diff_ids)?)], layers].concat())
    }

    fn history_key(&self, id: StepId) -> Digest {
        Digest::of(format!("{} {}", self.recipe.name, self.plan.steps[id].name))
    }

    pub(super) fn history(&self, id: StepId) -> Option<History> {
        self.session.store.get(&self.history_key(id))
    }

    /// Why the step must be built. Without `beneath`, only its own inputs are compared.
    pub(super) fn reasons(
        &self,
        id: StepId,
        inputs: &Inputs,
        beneath: Option<&explain::Beneath>,
    ) -> Vec<String> {
        let Some(last) = self.history(id) else { return vec!["not built before".to_owned()] };
        let files = |old: &Digest, new: &Digest| {
            let store = &self.session.store;
            let stored = |content| store.get::<Snapshot>(content).map(|snapshot| snapshot.tree);
            // `plan` snapshots nothing, so a local tree has to be read again.
            let on_disk = || {
                self.plan.steps[id].layer.sources.values().find_map(|source| match &source.origin {
                    Origin::Path { root, subdirs } => self
                        .fetcher(id)
                        .scan(root, subdirs)
                        .and_then(|scan| scan.tree(store))
                        .ok()
                        .filter(|tree| tree.content().ok() == Some(*new)),
                    _ => None,
                })
            };
            stored(old)
                .zip(stored(new).or_else(on_disk))
                .map(|(old, new)| explain::differences(&old.files(), &new.files()))
                .unwrap_or_default()
        };
        let mut reasons = explain::own(&last.inputs, inputs, files);
        if let Some(beneath) = beneath {
            reasons.extend(explain::inherited((&last.inputs, &last.beneath), (inputs, beneath)));
            if reasons.is_empty() {
                reasons.push("its last build is no longer in the store".to_owned());
            }
        }
        reasons
    }

    /// Finds or builds a step. Gives up with `None` if `proceed` says so when its turn comes.
    pub(super) fn make_step(&self, id: StepId, proceed: &dyn Fn() -> bool) -> Result<Option<Made>> {
        let task = self.session.events.task(&self.plan.steps[id].name);
        let made = self.find_or_build(id, proceed, &task).inspect_err(|_| task.failed())?;
        Ok(made.inspect(|made| made.announce(&task)))
    }

    fn find_or_build(&self, id: StepId, proceed: &dyn Fn() -> bool, task: &Task) -> Result<Option<Made>> {
        let step = &self.plan.steps[id];
        let mut inputs = self.own_inputs(id, task)?;
        let beneath = self.complete(id, &mut inputs)?;
        let mut took = None;
        let build = || {
            let _slot = rt::wait(self.session.build_slots.acquire())?;
            if !proceed() {
                return Ok(None);
            }
            task.phase(format_args!("building: {}", self.reasons(id, &inputs, Some(&beneath)).join("; ")));
            let started = Instant::now();
            let blob = match (inputs.method, &step.layer.prefix) {
                (Method::Prebuilt(content), Some(prefix)) => self.copy_prebuilt(&content, prefix)?,
                (Method::Incremental, _) => self.run_build(id, Some(self.workspace(id, &inputs)?), task)?,
                _ => self.run_build(id, None, task)?,
            };
            took = Some(started.elapsed());
            Ok(Some(blob))
        };
        let Some(mut made) = self.session.obtain(&inputs.key()?, task, build)? else { return Ok(None) };
        made.shareable = inputs.method == Method::Clean
            && step.beneath.iter().all(|id| self.made(*id).is_ok_and(|made| made.shareable));
        made.unpinned = match inputs.method {
            Method::Clean => step.layer.network.then_some("network"),
            Method::Incremental => Some("incremental"),
            Method::Prebuilt(_) => Some("prebuilt"),
        };
        let last = self.history(id);
        if took.is_some() || last.as_ref().is_none_or(|last| last.inputs != inputs) {
            let took = took.or(last.and_then(|last| last.took));
            self.session.store.put(&self.history_key(id), &History { inputs, beneath, took })?;
        }
        Ok(Some(made))
    }

    fn workspace(&self, id: StepId, inputs: &Inputs) -> Result<Workspace<'_>> {
        let recipe = std::path::absolute(&self.recipe.path)?;
        let rest = Inputs { sources: Default::default(), ..inputs.clone() };
        let identity = (
            Path::to_string_lossy(&recipe),
            &self.plan.steps[id].name,
            Vec::from_iter(inputs.sources.keys()),
            rest,
        );
        Workspace::open(self.session, Digest::of_json(&identity)?)
    }

    fn copy_prebuilt(&self, content: &Digest, prefix: &Prefix) -> Result<Blob> {
        let store = &self.session.store;
        let snapshot = Snapshot::find(store, content)
            .ok_or_else(|| Error::new(crate::error::Kind::Corrupt, "a snapshot has vanished"))?;
        let mut spool = Spool::new(store.scratch_file()?);
        spool.add(prefix.path().clone(), Entry::dir(), std::io::empty())?;
        snapshot.read_in(store, prefix.path(), |path, entry, content| spool.add(path, entry, content))?;
        store.put_blob(|out| spool.seal()?.write(out))
    }
}
