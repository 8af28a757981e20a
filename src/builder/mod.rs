//! From a recipe to a checked image.
//!
//! `sources` and `packages` pin a step's inputs, `step` finds or builds its layer, `schedule` does that for many steps
//! at once, and `image` stacks and checks the layers.

mod base;
mod base_image;
mod capture;
mod container;
mod context;
mod differences;
mod execute;
mod history;
pub mod image;
mod incremental;
mod inputs;
mod layers;
mod packages;
mod prefetch;
pub mod preview;
mod project;
mod schedule;
mod secrets;
mod sources;
mod step;
pub mod variants;
pub mod verify;

use std::sync::{Arc, OnceLock};

use globset::Glob;
use itertools::Itertools;

use self::base::BaseLayer;
pub use self::context::BuildContext;
pub use self::image::check::DuringChecks;
pub use self::image::stack::public_variant;
pub use self::layers::FileSystem;
use self::prefetch::Miss;
use self::project::Siblings;
pub use self::project::{BuildOptions, BundleInputs, Project};
use self::step::StepBuild;
use crate::cache::BuiltLayer;
use crate::error::{Kind, Result};
use crate::event::{Events, Task};
use crate::image::Image;
use crate::model::stack::ArchiveFile;
use crate::oci::Digest;
use crate::packages::Apt;
use crate::plan::{Step, StepId};
use crate::recipe::Recipe;
use crate::rt;
use crate::runtime::{ContainerSpec, LocalContainer, Runtime};
use crate::store::Store;

/// Builds one recipe, or one variant of it.
pub struct Builder {
    pub context: BuildContext,
    pub project: Arc<Project>,
    pub base: Arc<BaseLayer>,
    apt: Arc<Apt>,
    steps: Vec<StepState>,
}

/// What has been found out about a step. Each part is found once for the whole build.
#[derive(Default)]
struct StepState {
    sources: OnceLock<sources::ByName>,
    packages: OnceLock<Vec<ArchiveFile>>,
    /// `None` once it is certain that the step will not be built.
    layer: OnceLock<Option<BuiltLayer>>,
}

impl Builder {
    pub fn open(
        context: &BuildContext,
        recipe: Recipe,
        options: BuildOptions,
        bundle: Option<BundleInputs>,
    ) -> Result<Self> {
        let project = Project::new(context, recipe, options, bundle, &Siblings::default())?;
        Ok(Self::new(context.clone(), Arc::new(project)))
    }

    fn new(context: BuildContext, project: Arc<Project>) -> Self {
        let apt = Arc::new(Apt::new(
            context.session.clone(),
            context.downloader.clone(),
            project.pins.clone(),
            context.apt.clone(),
            &project.recipe.base,
            project.is_isolated(),
        ));
        let base = BaseLayer::new(context.clone(), project.clone(), apt.clone());
        let steps = project.plan.steps.iter().map(|_| StepState::default());
        Self {
            steps: steps.collect(),
            base: Arc::new(base),
            context,
            project,
            apt,
        }
    }

    pub fn store(&self) -> &Store {
        &self.context.session.store
    }

    fn events(&self) -> &Events {
        &self.context.session.events
    }

    fn runtime(&self) -> Result<&dyn Runtime> {
        self.context.session.runtime()
    }

    /// A new line of progress, named after a step.
    fn task(&self, id: StepId) -> Task {
        self.events().task(&self.project.step(id).name)
    }

    fn step<'a>(&'a self, id: StepId, task: &'a Task) -> StepBuild<'a> {
        StepBuild {
            builder: self,
            id,
            step: self.project.step(id),
            task,
        }
    }

    /// Runs `work`, and again from the start whenever it trips over a damaged blob, which by then has been dropped.
    pub fn repairing<T>(&mut self, mut work: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        let mut tries_left = 2 * self.steps.len() + 4;
        loop {
            match work(self) {
                Err(error) if error.kind == Kind::Corrupt && tries_left > 0 => {
                    self.events().warn(format_args!("{error}; making it again"));
                    tries_left -= 1;
                    *self = Self::new(self.context.clone(), self.project.clone());
                }
                outcome => return outcome,
            }
        }
    }

    /// Builds what no cache has, and checks the image. The runtime gets the image only if a check has yet to pass.
    pub fn image(&self) -> Result<(Image, FileSystem)> {
        self.image_with(&|_| ())
    }

    pub fn image_with(&self, during_checks: DuringChecks<'_>) -> Result<(Image, FileSystem)> {
        // A missing runtime should show before the first download.
        self.runtime()?;
        let (image, layers) = image::assemble(self)?;
        image::check::check(self, &image, &layers, during_checks)?;
        Ok((image, layers))
    }

    /// Finds or builds `wanted` and their parents.
    fn build(&self, wanted: &[StepId]) -> Result<()> {
        let mut order = self.project.plan.order(wanted);
        order.retain(|id| !self.is_settled(*id));

        // A missing pin or a bad source should show now, not after an hour of compiling.
        self.base.pinned()?;
        let threads = self.context.session.cores.total.min(4);
        rt::parallel(&order, threads, |id| self.sources(*id))?;
        if !self.project.pins.can_resolve() {
            let task = self.events().task("lock");
            for step in order.iter().map(|id| self.step(*id, &task)) {
                if step.pinning_needs_parents()? {
                    break;
                }
                step.packages()?;
            }
        }

        self.prefetching(&order, |misses| {
            self.base.built_with(|| misses.report(Miss::Base))?;
            schedule::run(self, &order, misses)
        })
    }

    /// Pins every layer, and builds only the layers that apt or pip has to look at.
    fn lock(&self) -> Result<()> {
        self.base.pinned()?;
        for id in self.project.plan.everything() {
            let task = self.task(id);
            self.sources(id)?;
            if self.step(id, &task).pinning_needs_parents()? {
                self.build(&self.project.step(id).parents)?;
            }
            self.step(id, &task).packages()?;
        }
        self.project.finish_pins(true)
    }

    /// A step's build container, set to run the command of `spec` in place of the script.
    pub fn build_environment(
        &self,
        id: StepId,
        spec: ContainerSpec,
    ) -> Result<Box<dyn LocalContainer>> {
        self.build(&self.project.step(id).parents)?;
        self.step(id, &self.task(id)).prepare("shell", spec, None)
    }

    /// A digest that changes whenever anything on this machine that decides the image or its checks does. Nothing is
    /// built.
    pub fn fingerprint(&self) -> Result<Digest> {
        let (recipe, plan) = (&self.project.recipe, &self.project.plan);
        let mut steps = Vec::new();
        for id in self.project.needed_steps() {
            let Step { layer, parents, .. } = self.project.step(id);
            let inputs = self.step(id, &self.task(id)).inputs_without_packages()?;
            let repositories = format!("{:?}", layer.repositories);
            let packages = (&layer.packages, &layer.pip, repositories);
            let (env, paths) = (&layer.env, &layer.paths);
            steps.push((inputs, packages, parents, env, paths, &layer.check));
        }
        let base = self.base.pinned()?.key()?;
        let lock = std::fs::read(&self.project.pins.path).ok().map(Digest::of);
        let exclude = recipe.image.exclude.iter().map(Glob::glob).collect_vec();
        Digest::of_json(&(base, lock, steps, &plan.image, exclude, &recipe.image.env))
    }
}
