//! Builds steps side by side, each as soon as its parents are there.

use std::sync::Mutex;

use tokio::sync::SemaphorePermit;

use super::layers::BuiltLayers;
use crate::builder::BuildContext;
use crate::cache::BuiltLayer;
use crate::error::{Error, Kind, Result};
use crate::plan::{Plan, StepId};
use crate::rt::{self, lock};

pub struct Scheduler<'a> {
    plan: &'a Plan,
    layers: &'a BuiltLayers,
    context: &'a BuildContext,
    first_failure: Mutex<Option<Error>>,
}

impl<'a> Scheduler<'a> {
    pub fn new(plan: &'a Plan, layers: &'a BuiltLayers, context: &'a BuildContext) -> Self {
        Self {
            plan,
            layers,
            context,
            first_failure: Mutex::default(),
        }
    }

    /// Gives each step a thread. After a failure, builds under way run to their end, so that their work is kept.
    pub fn run(
        &self,
        steps: &[StepId],
        get_or_build: impl Fn(StepId) -> Result<BuiltLayer> + Sync,
    ) -> Result<()> {
        std::thread::scope(|scope| {
            for id in steps {
                scope.spawn(|| self.run_step(*id, &get_or_build));
            }
        });
        rt::check_interrupt()?;
        lock(&self.first_failure).take().map_or(Ok(()), Err)
    }

    fn run_step(&self, id: StepId, get_or_build: impl Fn(StepId) -> Result<BuiltLayer>) {
        let _settle = SettleOnDrop {
            layers: self.layers,
            id,
        };
        let step = &self.plan.steps[id];
        if !step
            .parents
            .iter()
            .all(|parent| self.layers.wait_for(*parent))
        {
            return;
        }
        match get_or_build(id) {
            Ok(layer) => {
                self.layers.settle(id, Some(layer.clone()));
                self.context.cache.share(&layer, &step.name);
            }
            Err(error) => self.fail(error),
        }
    }

    /// The first failure is the result, and any other that is news is a warning.
    fn fail(&self, error: Error) {
        let mut first = lock(&self.first_failure);
        if first.is_none() {
            *first = Some(error);
        } else if !matches!(
            error.kind,
            Kind::Interrupted | Kind::Corrupt | Kind::Abandoned
        ) {
            self.context.session.events.warn(error);
        }
    }

    /// Waits until one more layer may build. After a failure, none may.
    pub fn wait_for_turn(&self) -> Result<SemaphorePermit<'a>> {
        let permit = rt::wait(self.context.build_slots.acquire())?.map_err(Error::environment)?;
        self.require_no_failure()?;
        Ok(permit)
    }

    pub fn require_no_failure(&self) -> Result<()> {
        if lock(&self.first_failure).is_some() {
            return Err(Error::new(Kind::Abandoned, "another layer has failed"));
        }
        Ok(())
    }
}

/// Marks a step as not built unless it was, so that no other waits for it for ever.
struct SettleOnDrop<'a> {
    layers: &'a BuiltLayers,
    id: StepId,
}

impl Drop for SettleOnDrop<'_> {
    fn drop(&mut self) {
        self.layers.settle(self.id, None);
    }
}
