//! How a launch ended.

use super::fault::Fault;
use std::time::Duration;

/// How a launch ended.
#[derive(Clone, Debug, Default)]
pub struct Exit {
    /// The exit status. After a fault, it says nothing of the program.
    pub status: i64,
    pub stop: Option<Stop>,
    /// How long the launch had been silent when it was stopped.
    pub silence: Silence,
    /// The launch outlived SIGTERM and `kill_after`.
    pub was_killed: bool,
    /// The processes at the stop, as `ps` lists them.
    pub processes: Vec<String>,
    pub faults: Vec<Fault>,
    /// The ranks that mpirun started on each host of a cluster.
    pub ranks_by_host: Vec<Vec<u32>>,
}

impl Exit {
    pub fn is_interrupted(&self) -> bool {
        self.stop == Some(Stop::Interrupt)
    }

    pub fn memory_kill(&self) -> Option<&Fault> {
        self.faults
            .iter()
            .find(|fault| matches!(fault, Fault::OutOfMemory { .. }))
    }

    /// The faults other than a memory kill, which may well be the program's doing.
    pub fn host_faults(&self) -> Vec<&Fault> {
        self.faults
            .iter()
            .filter(|fault| !matches!(fault, Fault::OutOfMemory { .. }))
            .collect()
    }

    /// Whether a host is to blame for the ending, which then says nothing of the stack.
    pub fn has_host_trouble(&self) -> bool {
        !self.faults.is_empty() && self.memory_kill().is_none()
    }
}

/// Why a launch did not end by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    TimeLimit(Duration),
    Stall(Duration),
    Interrupt,
}

/// How long a launch had printed nothing when it was stopped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Silence {
    pub length: Duration,
    /// The launch never printed anything.
    pub is_total: bool,
}
