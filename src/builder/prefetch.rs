//! Downloads what later steps will need while the layers beneath them are built.
//!
//! No failure here counts. Each step fetches what it still lacks, and reports the failure then.

use std::collections::BTreeSet;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Project;
use super::layers::BuiltLayers;
use super::packages::StepPackages;
use super::sources::StepSources;
use crate::builder::BuildContext;
use crate::plan::StepId;
use crate::rt;

/// A layer that no cache has. What lies on it will most likely have to be built too.
#[derive(Clone, Copy)]
pub enum Miss {
    Base,
    Step(StepId),
}

pub struct Misses(UnboundedSender<Miss>);

impl Misses {
    pub fn report(&self, miss: Miss) {
        let _ = self.0.send(miss);
    }
}

pub struct Prefetcher<'a> {
    /// The steps that are wanted, each after its parents.
    pub order: &'a [StepId],
    pub project: &'a Project,
    pub context: &'a BuildContext,
    pub layers: &'a BuiltLayers,
    pub sources: &'a StepSources,
    pub packages: &'a StepPackages,
}

impl Prefetcher<'_> {
    /// Runs `build`, and downloads for what lies on each miss that it reports, until it ends.
    pub fn during<T>(&self, build: impl FnOnce(&Misses) -> T) -> T {
        let (sender, misses) = unbounded_channel();
        rt::beside(|| self.serve(misses), || build(&Misses(sender)))
    }

    fn serve(&self, mut misses: UnboundedReceiver<Miss>) {
        if self.context.downloader.offline {
            return;
        }
        let mut fetched = BTreeSet::new();
        let mut guessed = BTreeSet::new();
        while let Ok(Some(miss)) = rt::wait(misses.recv()) {
            let unpinned = self.unpinned();
            let mut to_guess = Vec::new();
            for id in self.above(miss) {
                if fetched.insert(id) {
                    self.fetch(id, !unpinned.contains(&id));
                }
                if unpinned.contains(&id) && !guessed.contains(&id) {
                    to_guess.push(id);
                }
            }
            if let Miss::Step(beneath) = miss {
                guessed.extend(self.guess(beneath, to_guess));
            }
        }
    }

    fn above(&self, miss: Miss) -> Vec<StepId> {
        let mut steps = self.order.to_vec();
        if let Miss::Step(beneath) = miss {
            steps.retain(|id| self.project.step(*id).parents.contains(&beneath));
        }
        steps
    }

    /// The steps whose packages cannot be known until their parents are built.
    fn unpinned(&self) -> BTreeSet<StepId> {
        let mut unpinned = BTreeSet::new();
        for id in self.order {
            let step = self.project.step(*id);
            if step.layer.packages.is_empty() {
                continue;
            }
            let task = self.context.session.events.task(&step.name);
            if step.parents.iter().any(|parent| unpinned.contains(parent))
                || self.packages.needs_parents(*id, &task).unwrap_or(true)
            {
                unpinned.insert(*id);
            }
        }
        unpinned
    }

    fn fetch(&self, id: StepId, is_pinned: bool) {
        let step = self.project.step(id);
        let task = self.context.session.events.task(&step.name);
        if is_pinned && !step.layer.packages.is_empty() && !self.layers.is_settled(id) {
            let _ = self.packages.download_early(id, &task);
        }
        if !self.layers.is_settled(id) {
            let _ = self.sources.download(id, &task);
        }
    }

    /// Downloads what apt would install for `steps` in place of `beneath`, and returns those that it has asked about.
    fn guess(&self, beneath: StepId, mut steps: Vec<StepId>) -> Vec<StepId> {
        let plan = &self.project.plan;
        // With other repositories, apt would have to fetch its lists again.
        steps.retain(|id| plan.repositories(*id) == plan.repositories(beneath));
        if !steps.is_empty() {
            let task = self.context.session.events.task("prefetch");
            let _ = self.packages.download_likely(beneath, &steps, &task);
        }
        steps
    }
}
