//! Each step's packages, pinned once for the whole build.

use std::sync::{Arc, OnceLock};

use super::Project;
use super::layers::BuiltLayers;
use super::sources::StepSources;
use crate::error::Result;
use crate::event::Task;
use crate::format::lock::ArchiveFile;
use crate::oci::image::Env;
use crate::oci::{Blob, Digest};
use crate::packages::{PackagePins, PackageRequest};
use crate::plan::{Step, StepId};

pub struct StepPackages {
    project: Arc<Project>,
    layers: Arc<BuiltLayers>,
    sources: Arc<StepSources>,
    pins: Arc<PackagePins>,
    by_step: Vec<OnceLock<Vec<ArchiveFile>>>,
}

/// The names by which `lock --update` finds a step's packages.
pub fn pin_names(step: &Step) -> Vec<&str> {
    let mut names = vec![step.layer_name()];
    names.extend(step.layer.packages.iter().map(String::as_str));
    names
}

impl StepPackages {
    pub fn new(
        project: Arc<Project>,
        layers: Arc<BuiltLayers>,
        sources: Arc<StepSources>,
        pins: Arc<PackagePins>,
    ) -> Self {
        let by_step = project.plan.steps.iter().map(|_| OnceLock::new()).collect();
        Self {
            project,
            layers,
            sources,
            pins,
            by_step,
        }
    }

    /// Whether the step's parents must be built before [`Self::of`] is called.
    pub fn needs_parents(&self, id: StepId, task: &Task) -> Result<bool> {
        if self.project.step(id).layer.packages.is_empty() {
            return Ok(false);
        }
        self.pins.needs_parents(&self.request(id, task)?, task)
    }

    /// The files that the step's `packages` add to its parents.
    pub fn of(&self, id: StepId, task: &Task) -> Result<&[ArchiveFile]> {
        if self.project.step(id).layer.packages.is_empty() {
            return Ok(&[]);
        }
        if let Some(files) = self.by_step[id].get() {
            return Ok(files);
        }
        let files = self.pins.pin(&self.request(id, task)?, task)?;
        Ok(self.by_step[id].get_or_init(|| files))
    }

    /// Brings those files into the store.
    pub fn download(&self, id: StepId, task: &Task) -> Result<Vec<Blob>> {
        let root = self
            .layers
            .apt_root(id, &self.project.step(id).parents, task);
        self.pins
            .packages
            .get(self.of(id, task)?, Some(&root), task)
    }

    fn request<'a>(&'a self, id: StepId, task: &'a Task) -> Result<PackageRequest<'a>> {
        let step = self.project.step(id);
        let mut installed = vec![self.layers.base.identity()?];
        let mut scripts = Vec::new();
        for parent_id in &step.parents {
            let parent = self.project.step(*parent_id);
            installed.extend(self.of(*parent_id, task)?.iter().map(|file| file.sha256));
            if let Some(run) = &parent.layer.run {
                let env = self.project.plan.env(&Env::new(), &parent.parents);
                scripts.push(Digest::of_json(&(
                    run,
                    self.sources.inputs(*parent_id)?,
                    env,
                ))?);
            }
        }
        Ok(PackageRequest {
            layer: &step.name,
            packages: &step.layer.packages,
            names: pin_names(step),
            root: self.layers.apt_root(id, &step.parents, task),
            installed,
            scripts,
        })
    }
}
