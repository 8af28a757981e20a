//! Gathers what goes into one step's key.

use super::StepBuild;
use crate::error::Result;
use crate::model::key::{LayerInputs, Method};
use crate::oci::Digest;
use crate::oci::image::Env;
use crate::plan::key;
use crate::source::scan::{Keep, Scan};

impl StepBuild<'_> {
    /// The inputs that are known with no layer built: the script, the sources and any prebuilt folder.
    pub fn inputs_without_packages(self) -> Result<LayerInputs> {
        let mut inputs = key::inputs_of(&self.step.layer);
        inputs.sources = self.builder.source_inputs(self.id)?;
        if let Some(folder) = self.builder.project.options.prebuilt.get(&self.step.name) {
            let scan = Scan::new(folder, &[], Keep::Everything)?;
            inputs.method = Method::Prebuilt(scan.snapshot(self.builder.store())?);
        }
        Ok(inputs)
    }

    /// All inputs but those that come from the step's parents.
    pub fn own_inputs(self) -> Result<LayerInputs> {
        let mut inputs = self.inputs_without_packages()?;
        key::add_packages(&mut inputs, self.packages()?);
        Ok(inputs)
    }

    /// Adds what comes from the parents, which must have been built, and chooses how the step is to be built.
    pub fn complete_inputs(self, mut inputs: LayerInputs) -> Result<LayerInputs> {
        let (builder, step) = (self.builder, self.step);
        if inputs.method == Method::Clean {
            inputs.parents = builder.file_system(&step.parents)?.diff_ids;
            inputs.env = self.recipe_env()?;
            if let Some(pip) = &mut inputs.pip {
                pip.shipped = builder.file_system(&step.shipped_parents)?.diff_ids;
            }
        }
        let can_be_incremental = step.layer.prefix.is_some() && !inputs.sources.is_empty();
        // A clean build of the same inputs is as quick to use as an incremental one, and is pinned.
        if builder.project.options.is_incremental
            && can_be_incremental
            && builder.context.cache.get(&inputs.key()?)?.is_none()
        {
            inputs.method = Method::Incremental;
            inputs.version = key::FIXED_VERSION;
        }
        Ok(inputs)
    }

    /// The variables that the base and the parents give the step's build.
    pub fn recipe_env(self) -> Result<Env> {
        let base = &self.builder.base.built()?.config.env;
        Ok(self.builder.project.plan.build_env(base, self.id))
    }

    /// The base and the parents by name, for saying which of them has changed.
    pub fn named_parents(self) -> Result<Vec<(String, Digest)>> {
        let base = Digest::of_json(&self.builder.base.built()?.config.diff_ids)?;
        let mut parents = vec![("base".to_owned(), base)];
        for StepBuild { id, step, .. } in self.others(&self.step.parents) {
            parents.push((step.name.clone(), self.builder.layer(id)?.diff_id()));
        }
        Ok(parents)
    }
}
