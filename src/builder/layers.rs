//! The layers that have been built so far, and file systems made of them.

use std::sync::Arc;

use super::base::BaseLayer;
use super::{BuildContext, Builder};
use crate::cache::BuiltLayer;
use crate::error::{Error, Result};
use crate::event::Task;
use crate::image::LayerSource;
use crate::oci::image::ImageConfig;
use crate::oci::registry::Reference;
use crate::oci::{Blob, Digest};
use crate::plan::StepId;
use crate::runtime::Root;

impl Builder {
    pub fn layer(&self, id: StepId) -> Result<&BuiltLayer> {
        let layer = self.steps[id].layer.get().and_then(Option::as_ref);
        layer.ok_or_else(|| Error::build(format!("{} was not built", self.project.step(id).name)))
    }

    pub(super) fn is_built(&self, id: StepId) -> bool {
        self.layer(id).is_ok()
    }

    pub(super) fn is_settled(&self, id: StepId) -> bool {
        self.steps[id].layer.get().is_some()
    }

    /// Records a step's layer, or that it has none. Only the first call counts.
    pub(super) fn settle(&self, id: StepId, layer: Option<BuiltLayer>) {
        let _ = self.steps[id].layer.set(layer);
    }

    /// A base with these steps on it.
    pub fn file_system(&self, base: &Arc<BaseLayer>, steps: &[StepId]) -> Result<FileSystem> {
        let mut layers = Vec::new();
        for id in steps {
            layers.push((
                self.project.step(*id).name.clone(),
                self.layer(*id)?.clone(),
            ));
        }
        FileSystem::new(base.clone(), layers)
    }

    pub(super) fn load(&self, layers: &FileSystem, task: &Task) -> Result<Root> {
        self.runtime()?.load(&layers.config(), layers, task)
    }

    /// Loads a base with these steps on it into the runtime.
    pub(super) fn root(
        &self,
        base: &Arc<BaseLayer>,
        steps: &[StepId],
        task: &Task,
    ) -> Result<Root> {
        self.load(&self.file_system(base, steps)?, task)
    }
}

/// A base and layers on top of it.
pub struct FileSystem {
    base: Arc<BaseLayer>,
    /// Each layer with its name, but for those of an `image` base.
    layers: Vec<(String, BuiltLayer)>,
    pub diff_ids: Vec<Digest>,
}

impl FileSystem {
    pub fn new(base: Arc<BaseLayer>, mut layers: Vec<(String, BuiltLayer)>) -> Result<Self> {
        let built = base.built()?;
        let mut diff_ids = built.config.diff_ids.clone();
        diff_ids.extend(layers.iter().map(|(_, layer)| layer.diff_id()));
        if let Some(layer) = &built.layer {
            layers.insert(0, (base.name.to_owned(), layer.clone()));
        }
        Ok(Self {
            base,
            layers,
            diff_ids,
        })
    }

    pub fn above_base(&self) -> impl Iterator<Item = &(String, BuiltLayer)> {
        let has_base_layer = self.base.built().is_ok_and(|base| base.layer.is_some());
        self.layers.iter().skip(has_base_layer.into())
    }

    /// The config of an image with these layers and nothing else.
    pub fn config(&self) -> ImageConfig {
        ImageConfig {
            diff_ids: self.diff_ids.clone(),
            ..Default::default()
        }
    }

    /// Offers the image of these layers to the caches of `--cache-to`. They lack the layers of an `image` base.
    pub fn share(&self, image: &ImageConfig) {
        let layers = Vec::from_iter(self.layers.iter().map(|(_, layer)| layer));
        if layers.len() == self.diff_ids.len() && layers.iter().all(|layer| layer.is_shareable) {
            self.base.context.cache.share_image(image, &layers);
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
            None => Some(self.base.context.session.store.blobs.get(diff_id)?.size),
        }
    }

    fn fetch(&self, diff_id: &Digest) -> Result<Blob> {
        match self.find(diff_id) {
            Some((name, layer)) => self.base.context.cache.fetch(layer, name),
            None => self.base.fetch_layer(diff_id),
        }
    }

    fn in_cache(&self, image: &Digest) -> Option<Reference> {
        let BuildContext { session, cache, .. } = &self.base.context;
        let is_here = |diff_id| session.store.blobs.get(diff_id).is_some();
        if self.diff_ids.first().is_none_or(is_here) {
            return None;
        }
        cache.image(image)
    }

    fn held_by_local_runtime(&self) -> Result<usize> {
        let image = self.base.held_image()?;
        Ok(image.map_or(0, |image| image.config.diff_ids.len()))
    }
}
