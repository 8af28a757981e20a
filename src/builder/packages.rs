//! Each step's Debian packages or Python wheels, pinned once for the whole build.

use itertools::Itertools;

use super::container::Job;
use super::{StepBuild, sources};
use crate::error::Result;
use crate::format::lock::PackagesPin;
use crate::model::stack::ArchiveFile;
use crate::oci::Digest;
use crate::oci::image::Env;
use crate::packages::{AptRoot, PackageRequest};
use crate::plan::{Step, StepId};
use crate::recipe::requirements::project_name;

/// The names by which `lock --update` finds a step's packages.
pub fn pin_names(step: &Step) -> Vec<&str> {
    let mut names = vec![step.layer_name()];
    names.extend(step.layer.packages.iter().map(String::as_str));
    names.extend(step.layer.pip.iter().filter_map(|line| project_name(line)));
    names
}

impl<'a> StepBuild<'a> {
    /// Whether the steps that this one waits for must be built before its packages and fetches can be pinned.
    pub fn pinning_needs_parents(self) -> Result<bool> {
        if self.fetches_need_parents()? {
            return Ok(true);
        }
        if !self.step.layer.pip.is_empty() {
            return self.wheel_request()?.needs_parents();
        }
        if self.step.layer.packages.is_empty() {
            return Ok(false);
        }
        self.base()
            .apt
            .needs_parents(&self.apt_request()?, self.task)
    }

    /// Pins all that the step has.
    pub fn pin(self) -> Result<()> {
        self.builder.sources(self.id)?;
        self.package_pin().map(drop)
    }

    /// The files that a system layer's `packages` add to its parents, or those of a prefix layer's `pip`.
    pub fn packages(self) -> Result<&'a [ArchiveFile]> {
        Ok(&self.package_pin()?.packages)
    }

    pub fn package_pin(self) -> Result<&'a PackagesPin> {
        let pinned = &self.builder.steps[self.id].packages;
        if let Some(pin) = pinned.get() {
            return Ok(pin);
        }
        let mut pin = PackagesPin::default();
        if !self.step.layer.pip.is_empty() {
            pin = self.wheel_request()?.pin()?;
        } else if !self.step.layer.packages.is_empty() {
            pin.packages = self.base().apt.pin(&self.apt_request()?, self.task)?;
        }
        Ok(pinned.get_or_init(|| pin))
    }

    /// Brings the step's packages or wheels into the store. A source archive waits until its wheel has to be built.
    pub fn download_packages(self) -> Result<()> {
        let files = self.packages()?;
        if self.step.layer.pip.is_empty() {
            return self.download_debs(files, &self.step.parents);
        }
        let wheels = files.iter().filter(|file| file.is_wheel());
        self.wheel_request()?.fetch(&wheels.collect_vec())
    }

    /// Has `enter.sh` install the step's packages or wheels before the job's command.
    pub fn add_packages(self, job: &mut Job) -> Result<()> {
        self.download_packages()?;
        if !self.step.layer.pip.is_empty() {
            return self.add_wheels(job);
        }
        for (index, package) in self.packages()?.iter().enumerate() {
            job.blobs
                .push((format!("debs/{index:05}.deb"), package.blob()));
        }
        Ok(())
    }

    /// Downloads from the repositories that apt knows of on top of `parents`.
    pub fn download_debs(self, files: &[ArchiveFile], parents: &'a [StepId]) -> Result<()> {
        let root = self.apt_root(parents);
        self.base().apt.download(files, Some(&root), self.task)?;
        Ok(())
    }

    /// What apt sees for the step: its repositories, and the base with `parents` on it.
    pub fn apt_root(self, parents: &'a [StepId]) -> AptRoot<'a> {
        AptRoot {
            repositories: self.builder.project.plan.repositories(self.id),
            load: Box::new(move || self.builder.root(self.base(), parents, self.task)),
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
            is_optional: self.step.is_optional(),
            names: pin_names(self.step),
            root: self.apt_root(&self.step.parents),
            installed: self.installed()?,
            scripts,
        })
    }

    /// The base's identity, and each Debian package of the step's parents.
    pub fn installed(self) -> Result<Vec<Digest>> {
        let mut installed = vec![self.base().identity()?];
        for parent in self.others(&self.step.parents) {
            if parent.step.layer.prefix.is_none() {
                installed.extend(parent.packages()?.iter().map(|file| file.sha256));
            }
        }
        Ok(installed)
    }

    /// The digest of the step's script, if it has one, and of all that the script is given.
    pub fn script_digest(self) -> Result<Option<Digest>> {
        let Some(run) = &self.step.layer.run else {
            return Ok(None);
        };
        let plan = &self.builder.project.plan;
        let env = plan.env(&Env::new(), &self.step.parents);
        Digest::of_json(&(run, sources::inputs(&self.builder.sources(self.id)?), env)).map(Some)
    }
}
