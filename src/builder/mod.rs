//! From a recipe to a checked image.
//!
//! [`Builder`] only puts the parts together. `sources` and `packages` pin a step's inputs, `step` finds or builds
//! its layer, `schedule` does that for many steps at once, and `assemble` and `check` make the image.

mod base;
mod base_image;
mod capture;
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

use std::sync::Arc;

pub use self::context::BuildContext;
use self::image::check::Checker;
pub use self::image::check::Meanwhile;
pub use self::image::stack::public_variant;
use self::project::Siblings;
use crate::session::Session;
use base::BaseLayer;
use execute::Executor;
use history::StepHistory;
use inputs::StepInputs;
use itertools::Itertools;
use layers::BuiltLayers;
pub use layers::FileSystem;
use packages::StepPackages;
use prefetch::{Miss, Misses, Prefetcher};
pub use project::{BuildOptions, Foreign, Project};
use schedule::Scheduler;
use sources::StepSources;
use step::StepBuilder;

use crate::cache::BuiltLayer;
use crate::error::{Kind, Result};
use crate::event::Task;
use crate::image::Image;
use crate::oci::Digest;
use crate::packages::pip::Pip;
use crate::packages::{Apt, PackageDownloader, PackagePins};
use crate::plan::{Step, StepId};
use crate::recipe::Recipe;
use crate::rt;
use crate::runtime::ContainerSpec;
use crate::runtime::docker::EngineContainer;
use crate::source::download::Downloader;

pub struct Builder {
    pub context: BuildContext,
    pub project: Arc<Project>,
    pub layers: Arc<BuiltLayers>,
    pub sources: Arc<StepSources>,
    packages: StepPackages,
}

impl Builder {
    /// `foreign` is given for the recipe of a bundle.
    pub fn open(
        context: &BuildContext,
        recipe: Recipe,
        options: BuildOptions,
        foreign: Option<Foreign>,
    ) -> Result<Self> {
        Ok(Self::new(
            context,
            Arc::new(Project::new(
                context,
                recipe,
                options,
                foreign,
                &Siblings::default(),
            )?),
        ))
    }

    fn new(context: &BuildContext, project: Arc<Project>) -> Self {
        let BuildContext {
            session: Session { store, engine, .. },
            downloader,
            ..
        } = context;
        let pins = &project.pins;
        let apt = Arc::new(Apt::new(
            store.clone(),
            engine.clone(),
            downloader.clone(),
            pins.clone(),
            context.apt.clone(),
            &project.recipe.base,
            project.is_isolated(),
        ));
        let apt_settings = context.apt.clone();
        let package_downloader = Arc::new(PackageDownloader {
            store: store.clone(),
            apt: apt.clone(),
            downloader: Downloader::new(store.clone(), downloader.offline, move || {
                apt_settings.proxies()
            }),
            lock_path: pins.path.clone(),
        });
        let package_pins = Arc::new(PackagePins {
            pins: pins.clone(),
            apt,
            downloader: downloader.clone(),
            packages: package_downloader.clone(),
            is_foreign: project.is_foreign,
        });
        let base = BaseLayer::new(context.clone(), project.clone(), package_downloader);
        let layers = Arc::new(BuiltLayers::new(project.clone(), base));
        let sources = Arc::new(StepSources::new(
            project.clone(),
            layers.clone(),
            package_pins.clone(),
            context.session.events.clone(),
        ));
        let pip = Pip {
            pins: pins.clone(),
            engine: engine.clone(),
            downloader: downloader.clone(),
            is_isolated: project.is_isolated(),
        };
        let packages = StepPackages::new(
            project.clone(),
            layers.clone(),
            sources.clone(),
            package_pins,
            pip,
        );
        Self {
            context: context.clone(),
            project,
            layers,
            sources,
            packages,
        }
    }

    /// Runs `work`, and again from the start whenever it trips over a damaged blob, which by then has been dropped.
    pub fn repairing<T>(&mut self, mut work: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        let mut tries_left = 2 * self.project.plan.steps.len() + 4;
        loop {
            match work(self) {
                Err(error) if error.kind == Kind::Corrupt && tries_left > 0 => {
                    self.context
                        .session
                        .events
                        .warn(format_args!("{error}; making it again"));
                    tries_left -= 1;
                    *self = Self::new(&self.context, self.project.clone());
                }
                outcome => return outcome,
            }
        }
    }

    /// Builds what no cache has, and checks the image. The engine gets it only if a check has yet to pass.
    pub fn image(&self) -> Result<(Image, FileSystem)> {
        self.image_with(&|_| ())
    }

    pub fn image_with(&self, meanwhile: Meanwhile<'_>) -> Result<(Image, FileSystem)> {
        // A missing engine should show before the first download.
        self.context.session.engine.get()?;
        let (image, file_system) = image::assemble(self)?;
        let checker = Checker {
            session: &self.context.session,
            plan: &self.project.plan,
            image: &image,
        };
        checker.check_prefixes(&self.layers)?;
        checker.check_start(&file_system)?;
        checker.run_checks(&file_system, meanwhile)?;
        Ok((image, file_system))
    }

    /// Finds or builds `wanted` and their parents.
    fn build(&self, wanted: &[StepId]) -> Result<()> {
        let mut order = self.project.plan.order(wanted);
        order.retain(|id| !self.layers.is_settled(*id));

        // A missing pin or a bad source should show now, not after an hour of compiling.
        self.layers.base.pinned()?;
        rt::parallel(&order, self.context.session.cores.total.min(4), |id| {
            self.sources.of(*id).map(drop)
        })?;
        if !self.project.pins.can_resolve() {
            let task = self.context.session.events.task("lock");
            for id in &order {
                if self.packages.needs_parents(*id, &task)? {
                    break;
                }
                self.packages.of(*id, &task)?;
            }
        }

        let prefetcher = Prefetcher {
            order: &order,
            project: &self.project,
            context: &self.context,
            layers: &self.layers,
            sources: &self.sources,
            packages: &self.packages,
        };
        prefetcher.during(|misses| {
            self.layers.base.built_with(|| misses.report(Miss::Base))?;
            let scheduler = Scheduler::new(&self.project.plan, &self.layers, &self.context);
            scheduler.run(&order, |id| self.get_or_build(id, &scheduler, misses))
        })
    }

    /// Pins every layer, and builds only the layers that apt or pip has to look at.
    fn lock(&self) -> Result<()> {
        self.layers.base.pinned()?;
        for id in self.project.plan.everything() {
            let step = self.project.step(id);
            let task = self.context.session.events.task(&step.name);
            self.sources.of(id)?;
            if self.packages.needs_parents(id, &task)? {
                self.build(&step.parents)?;
            }
            self.packages.of(id, &task)?;
        }
        self.project.finish_pins(true)
    }

    /// A step's build container, set to run the command of `spec` in place of the script.
    pub fn build_environment(&self, id: StepId, spec: ContainerSpec) -> Result<EngineContainer> {
        let step = self.project.step(id);
        self.build(&step.parents)?;
        self.executor(id, &self.context.session.events.task(&step.name))
            .shell(spec)
    }

    /// Changes whenever anything here that decides the image or its checks does. Nothing is built.
    pub fn fingerprint(&self) -> Result<Digest> {
        let mut steps = Vec::new();
        for id in self.project.needed_steps() {
            let Step { layer, parents, .. } = self.project.step(id);
            let packages = (
                &layer.packages,
                &layer.pip,
                format!("{:?}", layer.repositories),
            );
            steps.push((
                self.inputs(id).without_packages()?,
                packages,
                parents,
                &layer.env,
                &layer.paths,
                &layer.check,
            ));
        }
        let Project {
            recipe, plan, pins, ..
        } = &*self.project;
        let exclude = recipe
            .image
            .exclude
            .iter()
            .map(globset::Glob::glob)
            .collect_vec();
        let lock = std::fs::read(&pins.path).ok().map(Digest::of);
        Digest::of_json(&(
            self.layers.base.pinned()?.key()?,
            lock,
            steps,
            &plan.image,
            exclude,
            &recipe.image.env,
        ))
    }

    fn inputs(&self, id: StepId) -> StepInputs<'_> {
        StepInputs {
            id,
            project: &self.project,
            store: &self.context.session.store,
            cache: &self.context.cache,
            layers: &self.layers,
            sources: &self.sources,
            packages: &self.packages,
        }
    }

    fn history(&self, id: StepId) -> StepHistory<'_> {
        StepHistory {
            id,
            project: &self.project,
            store: &self.context.session.store,
            sources: &self.sources,
        }
    }

    fn executor<'a>(&'a self, id: StepId, task: &'a Task) -> Executor<'a> {
        Executor {
            id,
            task,
            project: &self.project,
            context: &self.context,
            layers: &self.layers,
            sources: &self.sources,
            packages: &self.packages,
        }
    }

    /// Finds or builds one step whose parents are there.
    fn get_or_build(
        &self,
        id: StepId,
        scheduler: &Scheduler<'_>,
        misses: &Misses,
    ) -> Result<BuiltLayer> {
        let task = self
            .context
            .session
            .events
            .task(&self.project.step(id).name);
        let step = StepBuilder {
            inputs: self.inputs(id),
            history: self.history(id),
            executor: self.executor(id, &task),
            scheduler,
            misses,
        };
        match step.get_or_build() {
            Ok(layer) => {
                layer.announce(&task);
                Ok(layer)
            }
            Err(error) if error.kind == Kind::Abandoned => Err(error),
            Err(error) => {
                task.failed();
                Err(error)
            }
        }
    }
}
