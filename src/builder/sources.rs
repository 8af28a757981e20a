//! Each step's sources, pinned once for the whole build.

use std::collections::BTreeMap;

use super::Builder;
use crate::error::{Context, Result};
use crate::event::Task;
use crate::model::Name;
use crate::model::key::SourceInput;
use crate::model::stack::ArchiveFile;
use crate::oci::Blob;
use crate::plan::StepId;
use crate::recipe::Base;
use crate::source::{Fetcher, PinnedSource, SourcePackages, SourcePin, snapshot};

pub type ByName = BTreeMap<Name, PinnedSource>;

impl Builder {
    pub fn sources(&self, id: StepId) -> Result<&ByName> {
        if let Some(sources) = self.steps[id].sources.get() {
            return Ok(sources);
        }
        let (step, task, fetcher) = (self.project.step(id), self.task(id), self.fetcher(id));
        let mut sources = ByName::new();
        for (name, source) in &step.layer.sources {
            task.detail(format_args!("looking at the source {name}"));
            let pinned = fetcher.pin(source, &[&step.name, name.as_str()], &task);
            sources.insert(name.clone(), pinned.context(format_args!("source {name}"))?);
        }
        Ok(self.steps[id].sources.get_or_init(|| sources))
    }

    /// Brings a step's remote sources into the store.
    pub(super) fn download_sources(&self, id: StepId, task: &Task) -> Result<()> {
        for (name, source) in self.sources(id)? {
            if !matches!(source.pinned, SourcePin::Local)
                && !snapshot::exists(self.store(), &source.input.content)
            {
                let fetched = self.fetcher(id).snapshot(source, task);
                fetched.context(format_args!("source {name}"))?;
            }
        }
        Ok(())
    }

    /// A step's sources as its key has them.
    pub(super) fn source_inputs(&self, id: StepId) -> Result<BTreeMap<Name, SourceInput>> {
        let input = |(name, source): (&Name, &PinnedSource)| (name.clone(), source.input.clone());
        Ok(self.sources(id)?.iter().map(input).collect())
    }

    pub fn fetcher(&self, id: StepId) -> Fetcher<'_> {
        Fetcher {
            store: self.store(),
            pins: &self.project.pins,
            downloader: &self.context.downloader,
            packages: Box::new(DebianSources(self, id)),
        }
    }
}

/// Sources are pinned before any layer is built, so apt looks at the base alone, with one step's repositories.
struct DebianSources<'a>(&'a Builder, StepId);

impl SourcePackages for DebianSources<'_> {
    fn pin(&self, package: &str, names: &[&str], task: &Task) -> Result<ArchiveFile> {
        let Self(builder, id) = *self;
        let distribution = match &builder.project.recipe.base {
            Base::Debian(name) | Base::Image(name) => name.clone(),
            Base::Rootfs(_) => builder.base.identity()?.to_string(),
        };
        let (apt, root) = (&builder.apt, builder.step(id, task).apt_root(&[]));
        let is_from_bundle = builder.project.is_from_bundle;
        apt.pin_source(package, &distribution, &root, names, is_from_bundle, task)
    }

    fn download(&self, file: &ArchiveFile, task: &Task) -> Result<Blob> {
        let Self(builder, id) = *self;
        let (apt, root) = (&builder.apt, builder.step(id, task).apt_root(&[]));
        apt.download(std::slice::from_ref(file), Some(&root), task)?;
        Ok(file.blob())
    }
}
