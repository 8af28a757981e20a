//! Builds steps side by side, each as soon as its parents are there, and shares the cores between them.

use std::sync::Mutex;

use tokio::sync::SemaphorePermit;

use super::Builder;
use super::prefetch::Misses;
use crate::cache::BuiltLayer;
use crate::error::{Error, Kind, Result};
use crate::plan::{Plan, StepId};
use crate::rt::{self, lock};
use crate::session::Cores;

pub struct Scheduler<'a> {
    builder: &'a Builder,
    pub misses: &'a Misses,
    first_failure: Mutex<Option<Error>>,
}

/// Gives each step a thread. After a failure, builds under way run to their end, so that their work is kept.
pub fn run(builder: &Builder, steps: &[StepId], misses: &Misses) -> Result<()> {
    let scheduler = Scheduler {
        builder,
        misses,
        first_failure: Mutex::default(),
    };
    std::thread::scope(|scope| {
        for id in steps {
            scope.spawn(|| scheduler.run_step(*id));
        }
    });
    rt::check_interrupt()?;
    lock(&scheduler.first_failure).take().map_or(Ok(()), Err)
}

impl Scheduler<'_> {
    fn run_step(&self, id: StepId) {
        let (builder, step) = (self.builder, self.builder.project.step(id));
        let _settle = SettleOnDrop(builder, id);
        for parent in step.waits_for() {
            if builder.steps[parent].layer.wait().is_none() {
                return;
            }
        }
        match self.get_or_build(id) {
            Ok(layer) => {
                builder.settle(id, Some(layer.clone()));
                builder.context.cache.share(&layer, &step.name);
            }
            Err(error) => self.fail(error),
        }
    }

    fn get_or_build(&self, id: StepId) -> Result<BuiltLayer> {
        let task = self.builder.task(id);
        let layer = self.builder.step(id, &task).get_or_build(self);
        match &layer {
            Ok(layer) => layer.announce(&task),
            Err(error) if error.kind == Kind::Abandoned => {}
            Err(_) => task.failed(),
        }
        layer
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
            self.builder.events().warn(error);
        }
    }

    /// Waits until one more layer may build. After a failure, none may.
    pub fn wait_for_turn(&self) -> Result<SemaphorePermit<'_>> {
        let slots = &self.builder.context.build_slots;
        let permit = rt::wait(slots.acquire())?.map_err(Error::environment)?;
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
struct SettleOnDrop<'a>(&'a Builder, StepId);

impl Drop for SettleOnDrop<'_> {
    fn drop(&mut self) {
        self.0.settle(self.1, None);
    }
}

/// `$JOBS` for a step that is about to be built.
pub fn jobs(builder: &Builder, id: StepId) -> usize {
    let (project, cores) = (&builder.project, builder.context.session.cores);
    let mut pending = project.needed_steps();
    // Only `verify` builds a step that is settled, and it builds the others again too.
    if !builder.is_settled(id) {
        pending.retain(|other| !builder.is_settled(*other));
    }
    (share(cores, &project.plan, id, &pending) / project.copies_of(id)).max(1)
}

/// An even share of the cores with the `pending` steps that can be compiling beside this one.
fn share(cores: Cores, plan: &Plan, id: StepId, pending: &[StepId]) -> usize {
    let lies_on = |upper: StepId, lower: StepId| plan.order(&[upper]).contains(&lower);
    let compiles = |other: StepId| {
        let script = plan.steps[other].layer.run.as_ref();
        script.is_some_and(|script| script.contains("JOBS"))
    };
    let mut rivals = pending.to_vec();
    rivals.retain(|other| compiles(*other) && !lies_on(id, *other) && !lies_on(*other, id));
    // Rivals that lie on one another build one at a time, so only the lowest counts.
    let is_lowest = |rival: &&StepId| {
        let parents = &plan.steps[**rival].parents;
        !rivals.iter().any(|other| parents.contains(other))
    };
    cores.for_each_of(1 + rivals.iter().filter(is_lowest).count())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{Position, TextFile};
    use crate::plan::Step;
    use crate::recipe::Layer;

    fn plan(steps: &[(&str, &[StepId])]) -> Plan {
        let position = Position {
            file: TextFile {
                path: "r.yaml".into(),
                text: String::new(),
            }
            .into(),
            span: 0..0,
        };
        let step = |(run, parents): &(&str, &[StepId])| {
            let mut layer = Layer::empty(position.clone());
            layer.run = Some(run.to_string());
            Step::new(String::new(), layer, parents.to_vec())
        };
        Plan {
            steps: steps.iter().map(step).collect(),
            image: Vec::new(),
            image_run: None,
        }
    }

    #[test]
    fn builds_that_run_side_by_side_share_the_cores() {
        let make = "make -j$JOBS";
        let plan = plan(&[
            (make, &[]),
            (make, &[]),
            (make, &[1]),
            ("cp a b", &[]),
            (make, &[0, 1, 2]),
        ]);
        let of_eight = |id, pending: &[StepId]| share(Cores::given(8), &plan, id, pending);
        assert_eq!(of_eight(0, &[0, 1, 2, 3, 4]), 4);
        assert_eq!(of_eight(0, &[0, 3, 4]), 8);
        assert_eq!(of_eight(0, &[0]), 8);
        assert_eq!(of_eight(4, &[3, 4]), 8);
        assert_eq!(share(Cores::given(1), &plan, 0, &[0, 1]), 1);
    }
}
