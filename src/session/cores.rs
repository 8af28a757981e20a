//! Shares this machine's cores and memory between the layers that build at once.

use crate::plan::{Plan, StepId};

/// What one compiler is taken to need.
const MEMORY_PER_JOB: u64 = 2 << 30;
/// RCCL's own CI stops here, for its build thrashes with more.
const MOST_PER_BUILD: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Cores {
    /// For all builds together.
    pub total: usize,
    most_per_build: usize,
}

impl Cores {
    /// `--jobs N`, which is taken at its word.
    pub fn given(total: usize) -> Self {
        Self {
            total,
            most_per_build: total,
        }
    }

    pub fn of_this_machine() -> Self {
        Self::of_machine(
            std::thread::available_parallelism().map_or(1, Into::into),
            super::memory::available(),
        )
    }

    fn of_machine(cores: usize, memory: u64) -> Self {
        let fit = usize::try_from(memory / MEMORY_PER_JOB).unwrap_or(usize::MAX);
        Self {
            total: cores.min(fit).max(1),
            most_per_build: MOST_PER_BUILD,
        }
    }

    /// `$JOBS` for a step: an even share with the `pending` steps that can be compiling beside it.
    pub fn share(self, plan: &Plan, id: StepId, pending: &[StepId]) -> usize {
        let lies_on = |upper: StepId, lower: StepId| plan.order(&[upper]).contains(&lower);
        let compiles = |other: StepId| {
            plan.steps[other]
                .layer
                .run
                .as_ref()
                .is_some_and(|run| run.contains("JOBS"))
        };
        let mut rivals = pending.to_vec();
        rivals.retain(|other| compiles(*other) && !lies_on(id, *other) && !lies_on(*other, id));
        // Of rivals that lie on one another, one builds at a time.
        let is_lowest = |rival: &&StepId| {
            !rivals
                .iter()
                .any(|other| plan.steps[**rival].parents.contains(other))
        };
        let builds = 1 + rivals.iter().filter(is_lowest).count();
        (self.total / builds).clamp(1, self.most_per_build.max(1))
    }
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
        let step = |(run, parents): &(&str, &[StepId])| Step {
            name: String::new(),
            layer: Layer {
                run: Some(run.to_string()),
                ..Layer::empty(position.clone())
            },
            parents: parents.to_vec(),
            shipped_parents: Vec::new(),
            is_private: false,
        };
        Plan {
            steps: steps.iter().map(step).collect(),
            image: Vec::new(),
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
        let share = |id, pending: &[StepId]| Cores::given(8).share(&plan, id, pending);
        assert_eq!(share(0, &[0, 1, 2, 3, 4]), 4);
        assert_eq!(share(0, &[0, 3, 4]), 8);
        assert_eq!(share(4, &[3, 4]), 8);
        assert_eq!(Cores::given(1).share(&plan, 0, &[0, 1]), 1);
    }

    #[test]
    fn memory_and_a_ceiling_limit_the_default() {
        let plan = plan(&[("make -j$JOBS", &[])]);
        let share = |cores: Cores| cores.share(&plan, 0, &[0]);
        assert_eq!(share(Cores::of_machine(384, 2 << 40)), 32);
        assert_eq!(share(Cores::of_machine(16, 16 << 30)), 8);
        assert_eq!(share(Cores::of_machine(4, 1 << 30)), 1);
        assert_eq!(share(Cores::given(64)), 64);
    }
}
