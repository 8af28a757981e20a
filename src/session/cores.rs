//! Shares this machine's cores and memory between the layers that build at once.

/// The memory that one compiler is taken to need.
const MEMORY_PER_JOB: u64 = 2 << 30;
/// RCCL's own CI stops here, for its build thrashes with more.
const MOST_PER_BUILD: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Cores {
    /// The cores of all builds together.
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

    /// An even share for each of several builds that run at once.
    pub fn for_each_of(self, builds: usize) -> usize {
        (self.total / builds.max(1)).clamp(1, self.most_per_build.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_and_a_ceiling_limit_the_default() {
        assert_eq!(Cores::of_machine(384, 2 << 40).for_each_of(1), 32);
        assert_eq!(Cores::of_machine(16, 16 << 30).for_each_of(1), 8);
        assert_eq!(Cores::of_machine(4, 1 << 30).for_each_of(1), 1);
        assert_eq!(Cores::given(64).for_each_of(1), 64);
    }
}
