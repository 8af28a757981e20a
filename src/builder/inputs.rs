//! Gathers what goes into one step's key.

use super::{StepBuild, sources};
use crate::error::Result;
use crate::model::key::{LayerInputs, Method};
use crate::oci::Digest;
use crate::oci::image::Env;
use crate::plan::{StepId, key};
use crate::source::scan::{Keep, Scan};

impl StepBuild<'_> {
    /// The inputs that are known with no layer built: the script, any prebuilt folder, and the sources but for fetches.
    pub fn early_inputs(self) -> Result<LayerInputs> {
        let mut inputs = key::inputs_of(&self.step.layer);
        inputs.sources = sources::inputs(&self.builder.early_sources(self.id)?);
        if let Some(folder) = self.builder.project.options.prebuilt.get(&self.step.name) {
            let scan = Scan::new(folder, &[], Keep::Everything)?;
            inputs.method = Method::Prebuilt(scan.snapshot(self.builder.store())?);
        }
        Ok(inputs)
    }

    /// All inputs but those that come from the step's parents.
    pub fn own_inputs(self) -> Result<LayerInputs> {
        let mut inputs = self.early_inputs()?;
        inputs.sources = sources::inputs(&self.builder.sources(self.id)?);
        key::add_packages(&mut inputs, self.packages()?);
        if let Some(pip) = &mut inputs.pip {
            pip.builds = self.wheel_builds()?;
        }
        Ok(inputs)
    }

    /// Adds what comes from the parents, which must have been built, and chooses how the step is to be built.
    pub fn complete_inputs(self, mut inputs: LayerInputs) -> Result<LayerInputs> {
        let (builder, step) = (self.builder, self.step);
        if inputs.method == Method::Clean {
            inputs.parents = self.parent_layers()?.diff_ids;
            inputs.env = self.recipe_env()?;
            if let Some(pip) = &mut inputs.pip {
                pip.shipped = builder
                    .file_system(self.base_as_shipped(), &step.shipped_parents)?
                    .diff_ids;
            }
        }
        let can_be_incremental = step.layer.prefix.is_some()
            && step.layer.first_source().is_some()
            && step.layer.run.is_some()
            // Its script could leave a secret in a folder that is kept.
            && step.layer.secrets.is_empty();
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
        self.env_on(&self.step.parents)
    }

    pub fn env_on(self, parents: &[StepId]) -> Result<Env> {
        let project = &self.builder.project;
        let mut env = project
            .plan
            .build_env(&self.base().built()?.config.env, self.id, parents);
        if self.is_image_run() {
            env.extend(project.recipe.image.env.clone());
        }
        Ok(env)
    }

    /// The base and the parents by name, for saying which of them has changed.
    pub fn named_parents(self) -> Result<Vec<(String, Digest)>> {
        let base = Digest::of_json(&self.base().built()?.config.diff_ids)?;
        let mut parents = vec![("base".to_owned(), base)];
        for (name, layer) in self.parent_layers()?.above_base() {
            parents.push((name.clone(), layer.diff_id()));
        }
        Ok(parents)
    }
}
