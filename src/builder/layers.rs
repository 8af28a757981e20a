//! The layers that have been built so far, and file systems made of them.

use std::sync::{Arc, OnceLock};

use super::Project;
use super::base::BaseLayer;
use crate::builder::BuildContext;
use crate::cache::BuiltLayer;
use crate::error::{Error, Result};
use crate::event::Task;
use crate::image::LayerSource;
use crate::image::load::Loader;
use crate::oci::image::ImageConfig;
use crate::oci::{Blob, Digest};
use crate::packages::AptRoot;
use crate::plan::StepId;
use crate::session::Session;

pub struct BuiltLayers {
    project: Arc<Project>,
    pub base: Arc<BaseLayer>,
    /// By step. `None` once it is certain that the step will not be built.
    steps: Vec<OnceLock<Option<BuiltLayer>>>,
}

impl BuiltLayers {
    pub fn new(project: Arc<Project>, base: BaseLayer) -> Self {
        let steps = project.plan.steps.iter().map(|_| OnceLock::new()).collect();
        Self {
            project,
            base: Arc::new(base),
            steps,
        }
    }

    pub fn get(&self, id: StepId) -> Result<&BuiltLayer> {
        let layer = self.steps[id].get().and_then(Option::as_ref);
        layer.ok_or_else(|| Error::build(format!("{} was not built", self.project.step(id).name)))
    }

    pub fn is_built(&self, id: StepId) -> bool {
        self.get(id).is_ok()
    }

    pub fn is_settled(&self, id: StepId) -> bool {
        self.steps[id].get().is_some()
    }

    /// Records a step's layer, or that it has none. Only the first call counts.
    pub fn settle(&self, id: StepId, layer: Option<BuiltLayer>) {
        let _ = self.steps[id].set(layer);
    }

    /// Waits until a step is settled, and returns whether it was built.
    pub fn wait_for(&self, id: StepId) -> bool {
        self.steps[id].wait().is_some()
    }

    /// The base with these steps on it.
    pub fn file_system(&self, steps: &[StepId]) -> Result<FileSystem> {
        let mut layers = Vec::new();
        for id in steps {
            layers.push((self.project.step(*id).name.clone(), self.get(*id)?.clone()));
        }
        FileSystem::new(self.base.clone(), layers)
    }

    /// Puts that file system on the engine, and returns its name there.
    pub fn load(&self, steps: &[StepId], task: &Task) -> Result<String> {
        let context = &self.base.context;
        let file_system = self.file_system(steps)?;
        Loader {
            store: &context.session.store,
            engine: context.session.engine.get()?,
            task,
        }
        .load(&file_system.config(), &file_system)
    }

    /// What apt sees for a step: its repositories, and the base with `parents` on it.
    pub fn apt_root<'a>(
        &'a self,
        id: StepId,
        parents: &'a [StepId],
        task: &'a Task,
    ) -> AptRoot<'a> {
        AptRoot {
            repositories: self.project.plan.repositories(id),
            load: Box::new(move || self.load(parents, task)),
            position: Some(&self.project.step(id).layer.position),
        }
    }
}

/// A base and layers on top of it.
pub struct FileSystem {
    base: Arc<BaseLayer>,
    /// With their names. The layers of an `image` base are not among them.
    layers: Vec<(String, BuiltLayer)>,
    pub diff_ids: Vec<Digest>,
}

impl FileSystem {
    pub fn new(base: Arc<BaseLayer>, mut layers: Vec<(String, BuiltLayer)>) -> Result<Self> {
        let built = base.built()?;
        let mut diff_ids = built.config.diff_ids.clone();
        diff_ids.extend(layers.iter().map(|(_, layer)| layer.diff_id()));
        if let Some(layer) = &built.layer {
            layers.insert(0, ("base".to_owned(), layer.clone()));
        }
        Ok(Self {
            base,
            layers,
            diff_ids,
        })
    }

    /// That of an image with these layers and nothing else.
    pub fn config(&self) -> ImageConfig {
        ImageConfig {
            diff_ids: self.diff_ids.clone(),
            ..Default::default()
        }
    }

    fn find(&self, diff_id: &Digest) -> Option<&(String, BuiltLayer)> {
        self.layers
            .iter()
            .find(|(_, layer)| layer.diff_id() == *diff_id)
    }
}

impl LayerSource for FileSystem {
    fn size(&self, diff_id: &Digest) -> Option<u64> {
        match self.find(diff_id) {
            Some((_, layer)) => Some(layer.record.blob.size),
            None => self
                .base
                .context
                .session
                .store
                .blobs
                .get(diff_id)
                .map(|blob| blob.size),
        }
    }

    fn fetch(&self, diff_id: &Digest) -> Result<Blob> {
        let BuildContext {
            session:
                Session {
                    store,
                    engine,
                    events,
                    ..
                },
            cache,
            ..
        } = &self.base.context;
        if let Some((name, layer)) = self.find(diff_id) {
            return cache.fetch(layer, name);
        }
        // The engine gives all of a base's layers at once.
        let _only_one = store.lock(
            &Digest::of_json(&self.base.built()?.config.diff_ids)?,
            || (),
        )?;
        if store.blobs.get(diff_id).is_none()
            && let Some(image) = self.base.engine_image()?
        {
            Loader {
                store,
                engine: engine.get()?,
                task: &events.task("base"),
            }
            .save(&image)?;
        }
        let blob = store.blobs.get(diff_id);
        blob.ok_or_else(|| {
            Error::environment(format!("the engine did not give the base layer {diff_id}"))
        })
    }

    fn on_usual_engine(&self) -> Result<usize> {
        Ok(self
            .base
            .engine_image()?
            .map_or(0, |image| image.config.diff_ids.len()))
    }
}
