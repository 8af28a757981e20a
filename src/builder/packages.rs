//! Each step's packages, pinned once for the whole build.

use std::sync::{Arc, OnceLock};

use itertools::Itertools;

use super::Project;
use super::layers::BuiltLayers;
use super::sources::StepSources;
use crate::error::Result;
use crate::event::Task;
use crate::model::stack::ArchiveFile;
use crate::oci::Digest;
use crate::oci::image::Env;
use crate::packages::pip::{Load, Pip, WheelRequest, project_name};
use crate::packages::{PackagePins, PackageRequest};
use crate::plan::{Step, StepId};

pub struct StepPackages {
    project: Arc<Project>,
    layers: Arc<BuiltLayers>,
    sources: Arc<StepSources>,
    pins: Arc<PackagePins>,
    pip: Pip,
    by_step: Vec<OnceLock<Vec<ArchiveFile>>>,
}

/// The names by which `lock --update` finds a step's packages.
pub fn pin_names(step: &Step) -> Vec<&str> {
    let mut names = vec![step.layer_name()];
    names.extend(step.layer.packages.iter().map(String::as_str));
    names.extend(
        step.layer
            .pip
            .iter()
            .map(|requirement| project_name(requirement)),
    );
    names
}

impl StepPackages {
    pub fn new(
        project: Arc<Project>,
        layers: Arc<BuiltLayers>,
        sources: Arc<StepSources>,
        pins: Arc<PackagePins>,
        pip: Pip,
    ) -> Self {
        let by_step = project.plan.steps.iter().map(|_| OnceLock::new()).collect();
        Self {
            project,
            layers,
            sources,
            pins,
            pip,
            by_step,
        }
    }

    /// Whether the step's parents must be built before [`Self::of`] is called.
    pub fn needs_parents(&self, id: StepId, task: &Task) -> Result<bool> {
        let layer = &self.project.step(id).layer;
        if !layer.pip.is_empty() {
            return self.pip.needs_parents(&self.wheel_request(id, task)?);
        }
        if layer.packages.is_empty() {
            return Ok(false);
        }
        self.pins.needs_parents(&self.request(id, task)?, task)
    }

    /// The files that a system layer's `packages` add to its parents, or the wheels of a prefix layer's `pip`.
    pub fn of(&self, id: StepId, task: &Task) -> Result<&[ArchiveFile]> {
        if let Some(files) = self.by_step[id].get() {
            return Ok(files);
        }
        let layer = &self.project.step(id).layer;
        let files = if !layer.pip.is_empty() {
            self.pip.pin(&self.wheel_request(id, task)?, task)?
        } else if !layer.packages.is_empty() {
            self.pins.pin(&self.request(id, task)?, task)?
        } else {
            Vec::new()
        };
        Ok(self.by_step[id].get_or_init(|| files))
    }

    /// Brings those files into the store.
    pub fn download(&self, id: StepId, task: &Task) -> Result<&[ArchiveFile]> {
        let step = self.project.step(id);
        let files = self.of(id, task)?;
        if step.layer.pip.is_empty() {
            self.pins.packages.get(
                files,
                Some(&self.layers.apt_root(id, &step.parents, task)),
                task,
            )?;
        } else {
            self.pip
                .fetch(&self.wheel_request(id, task)?, files, task)?;
        }
        Ok(files)
    }

    /// The same for a step's pinned Debian packages, while some of its parents have yet to be built.
    pub fn download_early(&self, id: StepId, task: &Task) -> Result<()> {
        let mut built = self.project.step(id).parents.clone();
        built.truncate(
            built
                .iter()
                .take_while(|id| self.layers.is_built(**id))
                .count(),
        );
        let root = self.layers.apt_root(id, &built, task);
        self.pins
            .packages
            .get(self.of(id, task)?, Some(&root), task)?;
        Ok(())
    }

    /// Downloads what apt would install for all of `steps` on the parents of `beneath`. Nothing is pinned by that.
    pub fn download_likely(&self, beneath: StepId, steps: &[StepId], task: &Task) -> Result<()> {
        let names = steps
            .iter()
            .flat_map(|id| &self.project.step(*id).layer.packages);
        let names = names.unique().cloned().collect_vec();
        let root = self
            .layers
            .apt_root(beneath, &self.project.step(beneath).parents, task);
        let likely = self.pins.apt.files_to_install(&root, &names, task)?;
        self.pins
            .packages
            .get(&likely.packages, Some(&root), task)?;
        Ok(())
    }

    /// The base's identity, and each Debian package of the step's parents.
    fn installed(&self, step: &Step, task: &Task) -> Result<Vec<Digest>> {
        let mut installed = vec![self.layers.base.identity()?];
        for parent in step
            .parents
            .iter()
            .filter(|id| self.project.step(**id).layer.prefix.is_none())
        {
            installed.extend(self.of(*parent, task)?.iter().map(|file| file.sha256));
        }
        Ok(installed)
    }

    /// The Python packages that ship beneath a step with `pip`.
    pub fn python_survey(&self, id: StepId, task: &Task) -> Result<Vec<u8>> {
        self.pip.survey(&self.wheel_request(id, task)?)
    }

    fn wheel_request<'a>(&'a self, id: StepId, task: &'a Task) -> Result<WheelRequest<'a>> {
        let step = self.project.step(id);
        let load = |parents: &'a [StepId]| -> Load<'a> {
            Box::new(move || {
                let base = &self.layers.base.built()?.config.env;
                let env = self.project.plan.env(base, parents);
                Ok((self.layers.load(parents, task)?, env))
            })
        };
        let mut shipped = Vec::new();
        for parent in &step.shipped_parents {
            let layer = &self.project.step(*parent).layer;
            // An edit to a prefix that is not on Python's path must not move the pins above it.
            let is_on_path =
                layer.paths.contains_key("PYTHONPATH") || layer.env.contains_key("PYTHONPATH");
            if layer.prefix.is_none() || is_on_path {
                let files = self.of(*parent, task)?.iter().map(|file| file.sha256);
                shipped.push(Digest::of_json(&(
                    files.collect_vec(),
                    self.script(*parent)?,
                ))?);
            }
        }
        Ok(WheelRequest {
            requirements: &step.layer.pip,
            names: pin_names(step),
            installed: self.installed(step, task)?,
            shipped,
            load_parents: load(&step.parents),
            load_shipped_parents: load(&step.shipped_parents),
            position: &step.layer.position,
        })
    }

    /// The digest of a step's script, if it has one, and of all that the script is given.
    fn script(&self, id: StepId) -> Result<Option<Digest>> {
        let step = self.project.step(id);
        let Some(run) = &step.layer.run else {
            return Ok(None);
        };
        let env = self.project.plan.env(&Env::new(), &step.parents);
        Digest::of_json(&(run, self.sources.inputs(id)?, env)).map(Some)
    }

    fn request<'a>(&'a self, id: StepId, task: &'a Task) -> Result<PackageRequest<'a>> {
        let step = self.project.step(id);
        let mut scripts = Vec::new();
        for parent in &step.parents {
            scripts.extend(self.script(*parent)?);
        }
        Ok(PackageRequest {
            layer: &step.name,
            packages: &step.layer.packages,
            names: pin_names(step),
            root: self.layers.apt_root(id, &step.parents, task),
            installed: self.installed(step, task)?,
            scripts,
        })
    }
}
