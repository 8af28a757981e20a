//! Each step's sources, pinned once for the whole build.

use std::collections::BTreeMap;

use super::pinned_images::PinnedImages;
use super::{Builder, StepBuild, image_source};
use crate::error::{Context, Error, Result};
use crate::event::{Phase, Task};
use crate::format::lock::ImagePin;
use crate::model::Name;
use crate::model::key::SourceInput;
use crate::model::stack::ArchiveFile;
use crate::oci::{Blob, Digest};
use crate::plan::StepId;
use crate::recipe::{Base, Fetch, ImageSource, Source, pip, requirements};
use crate::runtime::{ContainerSpec, Root};
use crate::source::{Containers, Fetcher, PinnedSource, Snapshot, SourcePin, snapshot};

pub type ByName<'a> = BTreeMap<&'a Name, &'a PinnedSource>;

impl Builder {
    /// One source of a step, as the recipe has it and as it is pinned. To pin a `fetch` may take the step's parents.
    pub fn source(&self, id: StepId, name: &Name) -> Result<(&Source, &PinnedSource)> {
        let step = self.project.step(id);
        let (Some(source), Some(pinned)) = (
            step.layer.sources.get(name),
            self.steps[id].sources.get(name),
        ) else {
            return Err(Error::input(format!(
                "{} has no source `{name}`",
                step.name
            )));
        };
        if let Some(pinned) = pinned.get() {
            return Ok((source, pinned));
        }
        let task = self.task(id);
        task.detail(format_args!("looking at the source {name}"));
        // `lock --update` also finds a source by the Python package that comes from it.
        let mut names = vec![step.layer_name(), name.as_str()];
        for line in &step.layer.pip {
            if pip::path_in(line).is_some_and(|(source, _)| source == *name) {
                names.extend(requirements::project_name(line));
            }
        }
        let found = self.fetcher(id).pin(source, &names, &task);
        let found = found.context(format_args!("source {name}"))?;
        Ok((source, pinned.get_or_init(|| found)))
    }

    /// A source, if this build has come as far as pinning it.
    pub fn pinned_so_far(&self, id: StepId, name: &Name) -> Option<&PinnedSource> {
        self.steps[id].sources.get(name)?.get()
    }

    pub fn sources(&self, id: StepId) -> Result<ByName<'_>> {
        self.sources_where(id, |_| true)
    }

    /// The sources that can be pinned before any layer is built: all but the fetches.
    pub fn early_sources(&self, id: StepId) -> Result<ByName<'_>> {
        self.sources_where(id, |source| source.fetch().is_none())
    }

    fn sources_where(&self, id: StepId, is_wanted: fn(&Source) -> bool) -> Result<ByName<'_>> {
        let mut sources = ByName::new();
        for (name, source) in &self.project.step(id).layer.sources {
            if is_wanted(source) {
                sources.insert(name, self.source(id, name)?.1);
            }
        }
        Ok(sources)
    }

    /// Brings a step's remote sources into the store, but for the fetches.
    pub(super) fn download_sources(&self, id: StepId, task: &Task) -> Result<()> {
        for (name, source) in self.early_sources(id)? {
            if !matches!(source.pinned, SourcePin::Local)
                && !snapshot::exists(self.store(), &source.input.content)
            {
                let fetched = self.fetcher(id).snapshot(source, task);
                fetched.context(format_args!("source {name}"))?;
            }
        }
        Ok(())
    }

    pub fn fetcher(&self, id: StepId) -> Fetcher<'_> {
        Fetcher {
            folders: &self.folders,
            store: self.store(),
            pins: &self.project.pins,
            downloader: &self.context.downloader,
            containers: Box::new(OfStep(self, id)),
            secret_files: self.project.options.secrets.files(),
        }
    }
}

/// Sources as a key has them.
pub fn inputs(sources: &ByName<'_>) -> BTreeMap<Name, SourceInput> {
    let input = |(name, source): (&&Name, &&PinnedSource)| ((*name).clone(), source.input.clone());
    sources.iter().map(input).collect()
}

impl StepBuild<'_> {
    /// A source as the build gets it.
    pub fn patched_source(self, name: &Name) -> Result<Snapshot> {
        let (_, pinned) = self.builder.source(self.id, name)?;
        let files = self.builder.fetcher(self.id).patched(pinned, self.task);
        files.context(format_args!("source {name}"))
    }

    pub fn patched_sources<'n>(
        self,
        names: impl IntoIterator<Item = &'n Name>,
    ) -> Result<BTreeMap<Name, Snapshot>> {
        let mut sources = BTreeMap::new();
        for name in names {
            sources.insert(name.clone(), self.patched_source(name)?);
        }
        Ok(sources)
    }
}

struct OfStep<'a>(&'a Builder, StepId);

impl OfStep<'_> {
    fn images(&self) -> PinnedImages<'_> {
        PinnedImages {
            session: &self.0.context.session,
            pins: &self.0.project.pins,
        }
    }
}

impl Containers for OfStep<'_> {
    /// No layer is built yet, so apt looks at the base alone, with the step's repositories.
    fn pin_package(&self, package: &str, names: &[&str], task: &Task) -> Result<ArchiveFile> {
        let step = self.0.step(self.1, task);
        let base = step.base();
        let distribution = match &base.written {
            Base::Debian(name) | Base::Image(name) => name.clone(),
            Base::Rootfs(_) => base.identity()?.to_string(),
        };
        let (root, is_from_bundle) = (step.apt_root(&[]), self.0.project.is_from_bundle);
        base.apt
            .pin_source(package, &distribution, &root, names, is_from_bundle, task)
    }

    fn download_package(&self, file: &ArchiveFile, task: &Task) -> Result<Blob> {
        let step = self.0.step(self.1, task);
        step.download_debs(std::slice::from_ref(file), &[])?;
        Ok(file.blob())
    }

    fn pin_image(&self, reference: &str, names: &[&str], task: &Task) -> Result<ImagePin> {
        self.images().pin("image", reference, names, task)
    }

    fn copy_image(&self, image: &ImageSource, pin: &ImagePin, task: &Task) -> Result<Snapshot> {
        let layer = self.0.project.step(self.1).layer_name();
        let held = self.images().held(&image.reference, pin, layer, task)?;
        task.phase(
            Phase::Unpacking,
            format_args!("copying from {}", image.reference),
        );
        let container = self
            .0
            .runtime()?
            .create(&Root::Named(held.id), &ContainerSpec::bash(&[]))?;
        image_source::copy(self.0.store(), &*container, image)
    }

    fn pin_fetch(&self, fetch: &Fetch, task: &Task) -> Result<Digest> {
        self.0.step(self.1, task).pin_fetch(fetch)
    }

    fn fetch(&self, fetch: &Fetch, content: &Digest, task: &Task) -> Result<Snapshot> {
        self.0.step(self.1, task).fetch_again(fetch, content)
    }
}
