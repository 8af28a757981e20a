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

#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub status: i64,
    pub out_of_memory: bool,
    pub timed_out: Option<Duration>,
    /// It outlived SIGTERM and `kill_after`.
    pub killed: bool,
    /// The processes at the time limit, as `ps` lists them.
    pub processes: Vec<String>,
}

pub fn supervise(
    container: &Container,
    limits: Limits,
    mut output: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Ending> {
    let mut ending = Ending::default();
    let mut running = container.start()?;
    let after = |time: Duration| Instant::now().checked_add(time);
    let deadline = after(limits.timeout).filter(|_| !limits.timeout.is_zero());
    if !running.follow(deadline, |_, bytes| output(bytes))? {
        ending.timed_out = Some(limits.timeout);
        // Evidence first: the ranks are gone a moment after the signal.
        ending.processes =
            running.processes().unwrap_or_else(|error| vec![format!("no list of processes: {error}")]);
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
    ending.out_of_memory = ending.status != 0 && container.ran_out_of_memory()?;
    Ok(ending)
}
