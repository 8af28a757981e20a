//! Runs a container to its end or its time limit, and finds out which it was.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::engine::Container;
use crate::error::Result;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// Zero means none, as for timeout(1).
    pub timeout: Duration,
    pub kill_after: Duration,
}

impl Limits {
    pub(super) fn deadline(self) -> Option<Instant> {
        after(self.timeout).filter(|_| !self.timeout.is_zero())
    }
}

pub(super) fn after(time: Duration) -> Option<Instant> {
    Instant::now().checked_add(time)
}

#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub status: i64,
    pub out_of_memory: bool,
    pub timed_out: Option<Duration>,
    /// It outlived SIGTERM and `kill_after`.
    pub killed: bool,
    /// The processes at the time limit, as `ps` lists them.
    pub processes: Vec<String>,
    /// The hosts of a cluster where the memory ran out.
    pub starved: Vec<String>,
    /// What befell a cluster's hosts. With any of these, `status` says nothing.
    pub troubles: Vec<String>,
    /// The ranks that mpirun started on each host of a cluster.
    pub roll_call: Vec<Vec<u32>>,
}

pub fn supervise(
    container: &Container,
    limits: Limits,
    mut output: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Ending> {
    let mut ending = Ending::default();
    let mut running = container.start()?;
    if !running.follow(limits.deadline(), |_, bytes| output(bytes))? {
        ending.timed_out = Some(limits.timeout);
        // Evidence first: the ranks are gone a moment after the signal.
        ending.processes =
            container.processes().unwrap_or_else(|error| vec![format!("no list of processes: {error}")]);
        running.signal("SIGTERM");
        if !running.follow(after(limits.kill_after), |_, bytes| output(bytes))? {
            ending.killed = true;
            running.signal("SIGKILL");
            // A process stuck in the GPU driver can outlive that too. Removing the container will tell.
            if !running.follow(after(Duration::from_secs(30)), |_, bytes| output(bytes))? {
                return Ok(Ending { status: 137, ..ending });
            }
        }
    }
    ending.status = running.status()?;
    ending.out_of_memory = container.ran_out_of_memory()?;
    Ok(ending)
}
