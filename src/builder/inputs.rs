//! Gathers what goes into one step's key.

use super::Project;
use super::layers::BuiltLayers;
use super::packages::StepPackages;
use super::sources::StepSources;
use crate::cache::LayerCache;
use crate::error::Result;
use crate::event::Task;
use crate::model::key::{LayerInputs, Method};
use crate::oci::Digest;
use crate::plan::{StepId, key};
use crate::source::scan::{Keep, Scan};
use crate::store::Store;

pub struct StepInputs<'a> {
    pub id: StepId,
    pub project: &'a Project,
    pub store: &'a Store,
    pub cache: &'a LayerCache,
    pub layers: &'a BuiltLayers,
    pub sources: &'a StepSources,
    pub packages: &'a StepPackages,
}

impl StepInputs<'_> {
    /// What is known with no layer built: its script, its sources and any prebuilt folder.
    pub fn without_packages(&self) -> Result<LayerInputs> {
        let step = self.project.step(self.id);
        let mut inputs = key::inputs_of(&step.layer);
        inputs.sources = self.sources.inputs(self.id)?;
        if let Some(folder) = self.project.options.prebuilt.get(&step.name) {
            inputs.method =
                Method::Prebuilt(Scan::new(folder, &[], Keep::Everything)?.snapshot(self.store)?);
        }
        Ok(inputs)
    }

    /// All but what comes from its parents.
    pub fn own(&self, task: &Task) -> Result<LayerInputs> {
        let mut inputs = self.without_packages()?;
        key::add_packages(&mut inputs, self.packages.of(self.id, task)?);
        Ok(inputs)
    }

    /// Adds what comes from its parents, which must have been built, and chooses how it is to be built.
    pub fn complete(&self, mut inputs: LayerInputs) -> Result<LayerInputs> {
        let step = self.project.step(self.id);
        if inputs.method == Method::Clean {
            inputs.parents = self.layers.file_system(&step.parents)?.diff_ids;
            let base = &self.layers.base.built()?.config.env;
            inputs.env = self.project.plan.build_env(base, self.id);
            if let Some(pip) = &mut inputs.pip {
                pip.shipped = self.layers.file_system(&step.shipped_parents)?.diff_ids;
            }
        }
        let can_be_incremental = step.layer.prefix.is_some() && !inputs.sources.is_empty();
        // A clean build of the same inputs is as quick to use as an incremental one, and is pinned.
        if self.project.options.is_incremental
            && can_be_incremental
            && self.cache.get(&inputs.key()?)?.is_none()
        {
            inputs.method = Method::Incremental;
            inputs.version = key::MENDED;
        }
        Ok(inputs)
    }

    /// The base and its parents by name, for saying which of them has changed.
    pub fn named_parents(&self) -> Result<Vec<(String, Digest)>> {
        let mut parents = vec![(
            "base".to_owned(),
            Digest::of_json(&self.layers.base.built()?.config.diff_ids)?,
        )];
        for id in &self.project.step(self.id).parents {
            parents.push((
                self.project.step(*id).name.clone(),
                self.layers.get(*id)?.diff_id(),
            ));
        }
        Ok(parents)
    }
}
