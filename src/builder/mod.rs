//! From a recipe to a checked image.
//!
//! `sources`, `fetch`, `packages` and `wheels` pin a step's inputs, `step` finds or builds its layer, `schedule` does that for many steps
//! at once, and `image` stacks and checks the layers.

mod base;
mod base_layers;
mod capture;
mod ccache;
mod container;
mod context;
mod differences;
mod execute;
mod fetch;
mod history;
pub mod image;
mod image_source;
mod incremental;
mod inputs;
mod layers;
pub mod listed;
mod packages;
mod pinned_images;
mod prefetch;
pub mod preview;
mod project;
mod schedule;
mod secrets;
mod sources;
mod step;
pub mod variants;
pub mod verify;
mod wheels;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use globset::Glob;
use itertools::Itertools;

use self::base::BaseLayer;
use self::container::Mode;
pub use self::context::BuildContext;
pub use self::image::check::DuringChecks;
pub use self::image::stack::public_variant;
pub use self::layers::FileSystem;
use self::prefetch::Miss;
use self::project::Siblings;
pub use self::project::{BuildOptions, BundleInputs, Project};
pub use self::secrets::GivenSecrets;
use self::step::StepBuild;
use crate::cache::BuiltLayer;
use crate::error::{Kind, Result};
use crate::event::{Events, Task};
use crate::format::lock::PackagesPin;
use crate::format::output::CompilerCache;
use crate::image::Image;
use crate::model::Name;
use crate::oci::Digest;
use crate::plan::{Step, StepId};
use crate::recipe::Recipe;
use crate::rt;
use crate::runtime::{ContainerSpec, LocalContainer, Runtime};
use crate::source::{PinnedSource, ReadFolders};
use crate::store::Store;

/// Builds one recipe, or one variant of it.
pub struct Builder {
    pub context: BuildContext,
    pub project: Arc<Project>,
    /// The base that the image ships on.
    pub base: Arc<BaseLayer>,
    /// The base that prefixes are built on. It is `base` itself unless the recipe has an `image.base`.
    pub build_base: Arc<BaseLayer>,
    steps: Vec<StepState>,
    folders: ReadFolders,
}

/// What has been found out about a step. Each part is found once for the whole build.
struct StepState {
    sources: BTreeMap<Name, OnceLock<PinnedSource>>,
    packages: OnceLock<PackagesPin>,
    /// `None` once it is certain that the step will not be built.
    layer: OnceLock<Option<BuiltLayer>>,
    compiler_cache: OnceLock<CompilerCache>,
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
        let recipe = &project.recipe;
        let base = Arc::new(BaseLayer::new(
            &context,
            &project,
            "base",
            recipe.shipped_base(),
        ));
        let build_base = match recipe.image.base {
            Some(_) => Arc::new(BaseLayer::new(
                &context,
                &project,
                "base:build",
                &recipe.base,
            )),
            None => base.clone(),
        };
        let state = |step: &Step| StepState {
            sources: step
                .layer
                .sources
                .keys()
                .map(|name| (name.clone(), OnceLock::new()))
                .collect(),
            packages: OnceLock::new(),
            layer: OnceLock::new(),
            compiler_cache: OnceLock::new(),
        };
        Self {
            steps: project.plan.steps.iter().map(state).collect(),
            folders: ReadFolders::default(),
            base,
            build_base,
            context,
            project,
        }
    }

    /// The base that does not ship, if the image has a layer that is built on it.
    pub fn separate_build_base(&self) -> Option<&BaseLayer> {
        let project = &self.project;
        let is_on_it = |id: &StepId| !project.step(*id).is_on_shipped_base;
        let is_used =
            project.recipe.image.base.is_some() && project.needed_steps().iter().any(is_on_it);
        is_used.then_some(&self.build_base)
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
            is_verifying: false,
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
                outcome => return outcome.map_err(|error| listed::explain(self, error)),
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
        wheels::refuse_conflicts(self)?;
        image::check::check(self, &image, &layers, during_checks)?;
        layers.share(&image.config);
        Ok((image, layers))
    }

    /// Finds or builds `wanted` and their parents.
    fn build(&self, wanted: &[StepId]) -> Result<()> {
        let mut order = self.project.plan.order(wanted);
        order.retain(|id| !self.is_settled(*id));

        // A missing pin or a bad source should show now, not after an hour of compiling.
        let task = self.events().task("lock");
        let of_steps = order.iter().map(|id| self.step(*id, &task).base());
        let bases = [&self.base]
            .into_iter()
            .chain(of_steps)
            .unique_by(|base| base.name)
            .collect_vec();
        for base in &bases {
            base.pinned()?;
        }
        let threads = self.context.session.cores.total.min(4);
        rt::parallel(&order, threads, |id| self.early_sources(*id))?;
        if !self.project.pins.can_resolve() {
            for step in order.iter().map(|id| self.step(*id, &task)) {
                if step.pinning_needs_parents()? {
                    break;
                }
                step.pin()?;
            }
        }

        self.prefetching(&order, |misses| {
            rt::parallel(&bases, threads, |base| {
                base.built_with(|| misses.report(Miss::Base))
            })?;
            schedule::run(self, &order, misses)
        })
    }

    /// Pins every layer, and builds only the layers that apt, pip or a fetch has to run in.
    fn lock(&self) -> Result<()> {
        self.base.pinned()?;
        self.build_base.pinned()?;
        for id in self.project.plan.everything() {
            let task = self.task(id);
            self.early_sources(id)?;
            if self.step(id, &task).pinning_needs_parents()? {
                self.build(&self.project.step(id).waits_for())?;
            }
            self.step(id, &task).pin()?;
        }
        self.project.finish_pins(true)
    }

    /// A step's build container, set to run the command of `spec` in place of the script.
    pub fn build_environment(
        &self,
        id: StepId,
        spec: ContainerSpec,
    ) -> Result<Box<dyn LocalContainer>> {
        self.build(&self.project.step(id).waits_for())?;
        let task = self.task(id);
        let step = self.step(id, &task);
        // Much can be looked into without the secrets.
        let secrets = step
            .script_secrets()
            .inspect_err(|error| self.events().warn(error));
        let job = step.own_job(Mode::Shell, secrets.unwrap_or_default())?;
        let container = step.prepare(&job, spec, None)?;
        step.give_objects(&*container, true)?;
        Ok(container)
    }

    /// A digest that changes whenever anything on this machine that decides the image or its checks does. Nothing is
    /// built.
    pub fn fingerprint(&self) -> Result<Digest> {
        let (recipe, plan) = (&self.project.recipe, &self.project.plan);
        let mut steps = Vec::new();
        for id in self.project.needed_steps() {
            let Step { layer, parents, .. } = self.project.step(id);
            let inputs = self.step(id, &self.task(id)).early_inputs()?;
            let others = (
                &layer.repositories,
                layer.fetches().collect_vec(),
                &layer.keep,
            );
            let packages = (&layer.packages, &layer.pip, format!("{others:?}"));
            let (env, paths) = (&layer.env, &layer.paths);
            steps.push((inputs, packages, parents, env, paths, &layer.check));
        }
        let base = (self.base.pinned()?.key()?, self.build_base.pinned()?.key()?);
        let lock = std::fs::read(&self.project.pins.path).ok().map(Digest::of);
        let exclude = recipe.image.exclude.iter().map(Glob::glob).collect_vec();
        Digest::of_json(&(base, lock, steps, &plan.image, exclude, &recipe.image.env))
    }
}
