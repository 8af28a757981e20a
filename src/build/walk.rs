//! Makes steps side by side, each as soon as its file system is ready.

use std::sync::Mutex;

use super::Builder;
use crate::error::{Error, Kind, Result};
use crate::plan::StepId;
use crate::rt::{self, lock};

impl Builder<'_> {
    /// Makes `wanted` and all that they are built on. After a failure, builds under way run to
    /// their end, so that their work is kept, and no other starts.
    pub fn make(&self, wanted: &[StepId]) -> Result<()> {
        let mut order = self.plan.order(wanted);
        order.retain(|id| self.slots[*id].made.get().is_none());

        // A missing pin or a bad source should show now, not after an hour of compiling.
        self.base_pin()?;
        rt::parallel(&order, self.session.jobs.min(4), |id| self.sources(*id).map(drop))?;
        if !self.pins.can_resolve() {
            let task = self.session.events.task("lock");
            order.iter().try_for_each(|id| self.packages(*id, &task).map(drop))?;
        }
        self.base()?;

        let failure: Mutex<Option<Error>> = Mutex::new(None);
        let proceed = || lock(&failure).is_none();
        let make = |id: StepId| {
            let _never_left_waiting = Settle(&self.slots[id].made);
            if !self.plan.steps[id].beneath.iter().all(|id| self.slots[*id].made.wait().is_some()) {
                return;
            }
            match self.make_step(id, &proceed) {
                Ok(Some(made)) => {
                    let _ = self.slots[id].made.set(Some(made.clone()));
                    self.session.share(&self.plan.steps[id].name, &made);
                }
                Ok(None) => {}
                Err(error) => {
                    let mut first = lock(&failure);
                    match &*first {
                        Some(_) if matches!(error.kind, Kind::Interrupted | Kind::Corrupt) => {}
                        Some(_) => self.session.events.warn(error),
                        None => *first = Some(error),
                    }
                }
            }
        };
        std::thread::scope(|scope| order.iter().for_each(|id| drop(scope.spawn(|| make(*id)))));
        rt::check_interrupt()?;
        lock(&failure).take().map_or(Ok(()), Err)
    }
}

/// Marks a step as not made, unless it was.
struct Settle<'a>(&'a std::sync::OnceLock<Option<super::Made>>);

impl Drop for Settle<'_> {
    fn drop(&mut self) {
        let _ = self.0.set(None);
    }
}
