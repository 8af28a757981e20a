//! Downloads what later steps will need while the layers beneath them are built.
//!
//! No failure here counts. Each step fetches what it still lacks, and reports the failure then.

use std::collections::BTreeSet;

use itertools::Itertools;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Builder;
use crate::error::Result;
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

impl Builder {
    /// Runs `build`, and until it ends, downloads for the steps of `order` that lie on each miss that it reports.
    pub(super) fn prefetching<T>(&self, order: &[StepId], build: impl FnOnce(&Misses) -> T) -> T {
        let (sender, misses) = unbounded_channel();
        rt::beside(|| self.prefetch(order, misses), || build(&Misses(sender)))
    }

    fn prefetch(&self, order: &[StepId], mut misses: UnboundedReceiver<Miss>) {
        if self.context.session.is_offline {
            return;
        }
        let plan = &self.project.plan;
        let mut fetched = BTreeSet::new();
        let mut guessed = BTreeSet::new();
        while let Ok(Some(miss)) = rt::wait(misses.recv()) {
            let unpinned = self.unpinned(order);
            let mut above = order.to_vec();
            if let Miss::Step(beneath) = miss {
                above.retain(|id| plan.steps[*id].parents.contains(&beneath));
            }
            for id in above.iter().filter(|id| fetched.insert(**id)) {
                self.prefetch_step(*id, !unpinned.contains(id));
            }
            if let Miss::Step(beneath) = miss {
                // With other repositories, apt would have to fetch its lists again.
                above.retain(|id| plan.repositories(*id) == plan.repositories(beneath));
                above.retain(|id| unpinned.contains(id) && guessed.insert(*id));
                if !above.is_empty() {
                    let _ = self.download_likely(beneath, &above);
                }
            }
        }
    }

    /// The steps whose packages cannot be known until their parents are built.
    fn unpinned(&self, order: &[StepId]) -> BTreeSet<StepId> {
        let mut unpinned = BTreeSet::new();
        for id in order {
            let (step, task) = (self.project.step(*id), self.task(*id));
            let has_fetch = step.layer.prefix.is_none() && step.layer.fetches().next().is_some();
            if step.layer.packages.is_empty() && !has_fetch {
                continue;
            }
            let needs_parents = || self.step(*id, &task).pinning_needs_parents();
            if step.parents.iter().any(|parent| unpinned.contains(parent))
                || needs_parents().unwrap_or(true)
            {
                unpinned.insert(*id);
            }
        }
        unpinned
    }

    fn prefetch_step(&self, id: StepId, is_pinned: bool) {
        let (step, task) = (self.project.step(id), self.task(id));
        if is_pinned && !step.layer.packages.is_empty() && !self.is_settled(id) {
            // apt can look only at the parents that have been built so far.
            let parents = step.parents.iter().copied();
            let built = parents.take_while(|id| self.is_built(*id)).collect_vec();
            let step = self.step(id, &task);
            if let Ok(files) = step.packages() {
                let _ = step.download_debs(files, &built);
            }
        }
        if !self.is_settled(id) {
            let _ = self.download_sources(id, &task);
        }
    }

    /// Downloads what apt would install for all of `steps` in place of `beneath`. Nothing is pinned by that.
    fn download_likely(&self, beneath: StepId, steps: &[StepId]) -> Result<()> {
        let task = self.events().task("prefetch");
        let layers = steps.iter().map(|id| &self.project.step(*id).layer);
        let names = layers.flat_map(|layer| layer.packages.clone()).unique();
        let parents = &self.project.step(beneath).parents;
        let step = self.step(beneath, &task);
        let (root, names) = (step.apt_root(parents), names.collect_vec());
        let likely = step.base().apt.files_to_install(&root, &names, &task)?;
        step.download_debs(&likely.packages, parents)
    }
}
