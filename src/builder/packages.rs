//! Each step's Debian packages or Python wheels, pinned once for the whole build.

use itertools::Itertools;

use super::StepBuild;
use crate::error::Result;
use crate::model::stack::ArchiveFile;
use crate::oci::Digest;
use crate::oci::image::Env;
use crate::packages::pip::{Load, WheelRequest, project_name};
use crate::packages::{AptRoot, PackageRequest};
use crate::plan::{Step, StepId};

/// The names by which `lock --update` finds a step's packages.
pub fn pin_names(step: &Step) -> Vec<&str> {
    let mut names = vec![step.layer_name()];
    names.extend(step.layer.packages.iter().map(String::as_str));
    names.extend(step.layer.pip.iter().map(|wanted| project_name(wanted)));
    names
}

impl<'a> StepBuild<'a> {
    /// Whether the step's parents must be built before [`Self::packages`] is called.
    pub fn pinning_needs_parents(self) -> Result<bool> {
        if !self.step.layer.pip.is_empty() {
            return self.wheel_request()?.needs_parents();
        }
        if self.step.layer.packages.is_empty() {
            return Ok(false);
        }
        let request = self.apt_request()?;
        self.builder.apt.needs_parents(&request, self.task)
    }

    /// The files that a system layer's `packages` add to its parents, or the wheels of a prefix layer's `pip`.
    pub fn packages(self) -> Result<&'a [ArchiveFile]> {
        let pinned = &self.builder.steps[self.id].packages;
        if let Some(files) = pinned.get() {
            return Ok(files);
        }
        let files = if !self.step.layer.pip.is_empty() {
            self.wheel_request()?.pin()?
        } else if !self.step.layer.packages.is_empty() {
            self.builder.apt.pin(&self.apt_request()?, self.task)?
        } else {
            Vec::new()
        };
        Ok(pinned.get_or_init(|| files))
    }

    /// Brings the step's packages or wheels into the store.
    pub fn download_packages(self) -> Result<&'a [ArchiveFile]> {
        let files = self.packages()?;
        if self.step.layer.pip.is_empty() {
            self.download_debs(files, &self.step.parents)?;
        } else {
            self.wheel_request()?.fetch(files)?;
        }
        Ok(files)
    }

    /// Downloads from the repositories that apt knows of on top of `parents`.
    pub fn download_debs(self, files: &[ArchiveFile], parents: &'a [StepId]) -> Result<()> {
        let root = self.apt_root(parents);
        self.builder.apt.download(files, Some(&root), self.task)?;
        Ok(())
    }

    /// What apt sees for the step: its repositories, and the base with `parents` on it.
    pub fn apt_root(self, parents: &'a [StepId]) -> AptRoot<'a> {
        AptRoot {
            repositories: self.builder.project.plan.repositories(self.id),
            load: Box::new(move || self.builder.root(parents, self.task)),
            position: &self.step.layer.position,
        }
    }

    fn apt_request(self) -> Result<PackageRequest<'a>> {
        let mut scripts = Vec::new();
        for parent in self.others(&self.step.parents) {
            scripts.extend(parent.script_digest()?);
        }
        Ok(PackageRequest {
            layer: &self.step.name,
            packages: &self.step.layer.packages,
            names: pin_names(self.step),
            root: self.apt_root(&self.step.parents),
            installed: self.installed()?,
            scripts,
        })
    }

    pub fn wheel_request(self) -> Result<WheelRequest<'a>> {
        let (builder, step) = (self.builder, self.step);
        let load = |parents: &'a [StepId]| -> Load<'a> {
            Box::new(move || {
                let base = &builder.base.built()?.config.env;
                let env = builder.project.plan.env(base, parents);
                Ok((builder.root(parents, self.task)?, env))
            })
        };
        let mut shipped = Vec::new();
        for parent in self.others(&step.shipped_parents) {
            let layer = &parent.step.layer;
            // An edit to a prefix that is not on Python's path must not move the pins above it.
            let is_on_path =
                layer.paths.contains_key("PYTHONPATH") || layer.env.contains_key("PYTHONPATH");
            if layer.prefix.is_none() || is_on_path {
                let files = parent.packages()?.iter().map(|file| file.sha256);
                let contents = (files.collect_vec(), parent.script_digest()?);
                shipped.push(Digest::of_json(&contents)?);
            }
        }
        Ok(WheelRequest {
            session: &builder.context.session,
            pins: &builder.project.pins,
            task: self.task,
            is_isolated: builder.project.is_isolated(),
            requirements: &step.layer.pip,
            names: pin_names(step),
            installed: self.installed()?,
            shipped,
            load_parents: load(&step.parents),
            load_shipped_parents: load(&step.shipped_parents),
            position: &step.layer.position,
        })
    }

    /// The base's identity, and each Debian package of the step's parents.
    fn installed(self) -> Result<Vec<Digest>> {
        let mut installed = vec![self.builder.base.identity()?];
        for parent in self.others(&self.step.parents) {
            if parent.step.layer.prefix.is_none() {
                installed.extend(parent.packages()?.iter().map(|file| file.sha256));
            }
        }
        Ok(installed)
    }

    /// The digest of the step's script, if it has one, and of all that the script is given.
    fn script_digest(self) -> Result<Option<Digest>> {
        let Some(run) = &self.step.layer.run else {
            return Ok(None);
        };
        let plan = &self.builder.project.plan;
        let env = plan.env(&Env::new(), &self.step.parents);
        Digest::of_json(&(run, self.builder.source_inputs(self.id)?, env)).map(Some)
    }
}
