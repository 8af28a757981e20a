//! Each step's sources, pinned once for the whole build.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::Project;
use super::layers::BuiltLayers;
use crate::error::{Context, Result};
use crate::event::{Events, Task};
use crate::model::Name;
use crate::model::key::SourceInput;
use crate::model::stack::ArchiveFile;
use crate::oci::Blob;
use crate::packages::PackagePins;
use crate::plan::StepId;
use crate::recipe::Base;
use crate::source::{Fetcher, PinnedSource, SourcePackages, SourcePin, snapshot};

type ByName = BTreeMap<Name, PinnedSource>;

pub struct StepSources {
    project: Arc<Project>,
    layers: Arc<BuiltLayers>,
    package_pins: Arc<PackagePins>,
    events: Events,
    by_step: Vec<OnceLock<ByName>>,
}

impl StepSources {
    pub fn new(
        project: Arc<Project>,
        layers: Arc<BuiltLayers>,
        package_pins: Arc<PackagePins>,
        events: Events,
    ) -> Self {
        let by_step = project.plan.steps.iter().map(|_| OnceLock::new()).collect();
        Self {
            project,
            layers,
            package_pins,
            events,
            by_step,
        }
    }

    pub fn of(&self, id: StepId) -> Result<&ByName> {
        if let Some(sources) = self.by_step[id].get() {
            return Ok(sources);
        }
        let step = self.project.step(id);
        let task = self.events.task(&step.name);
        let mut sources = ByName::new();
        for (name, source) in &step.layer.sources {
            task.detail(format_args!("looking at the source {name}"));
            let pinned = self
                .fetcher(id)
                .pin(source, &[&step.name, name.as_str()], &task);
            sources.insert(name.clone(), pinned.context(format_args!("source {name}"))?);
        }
        Ok(self.by_step[id].get_or_init(|| sources))
    }

    /// Brings those that are remote into the store.
    pub fn download(&self, id: StepId, task: &Task) -> Result<()> {
        let store = &self.package_pins.downloader.store;
        for (name, source) in self.of(id)? {
            if !matches!(source.pinned, SourcePin::Local)
                && !snapshot::exists(store, &source.input.content)
            {
                let fetched = self.fetcher(id).snapshot(source, task);
                fetched.context(format_args!("source {name}"))?;
            }
        }
        Ok(())
    }

    /// As a key has them.
    pub fn inputs(&self, id: StepId) -> Result<BTreeMap<Name, SourceInput>> {
        Ok(self
            .of(id)?
            .iter()
            .map(|(name, source)| (name.clone(), source.input.clone()))
            .collect())
    }

    pub fn fetcher(&self, id: StepId) -> Fetcher<'_> {
        let downloader = &self.package_pins.downloader;
        Fetcher {
            store: &downloader.store,
            pins: &self.project.pins,
            downloader,
            packages: Box::new(DebianSources { sources: self, id }),
        }
    }
}

/// Sources are pinned before any layer is built, so apt looks at the base alone, with one step's repositories.
struct DebianSources<'a> {
    sources: &'a StepSources,
    id: StepId,
}

impl SourcePackages for DebianSources<'_> {
    fn pin(&self, package: &str, names: &[&str], task: &Task) -> Result<ArchiveFile> {
        let StepSources {
            project,
            layers,
            package_pins,
            ..
        } = self.sources;
        let distribution = match &project.recipe.base {
            Base::Debian(name) | Base::Image(name) => name.clone(),
            Base::Rootfs(_) => layers.base.identity()?.to_string(),
        };
        package_pins.pin_source(
            package,
            &distribution,
            &layers.apt_root(self.id, &[], task),
            names,
            task,
        )
    }

    fn download(&self, file: &ArchiveFile, task: &Task) -> Result<Blob> {
        let root = self.sources.layers.apt_root(self.id, &[], task);
        self.sources
            .package_pins
            .packages
            .get(std::slice::from_ref(file), Some(&root), task)?;
        Ok(file.blob())
    }
}
