//! Follows one container to its end or its time limit.

use std::time::Duration;

use super::terminal::Terminal;
use super::{Exit, Io, list_processes};
use crate::backend::{Container, Fault};
use crate::error::Result;
use crate::format::case::Limits;
use crate::rt;

/// A process that is stuck in the GPU driver can outlive SIGKILL. Removing its container will tell.
const KILL_TIME: Duration = Duration::from_secs(30);

pub fn supervise(container: &dyn Container, limits: Limits, mut io: Io<'_>) -> Result<Exit> {
    let mut terminal = io.has_terminal.then(Terminal::enter_raw_mode).transpose()?;
    let mut process = container.start(io.input()).started()?;
    let mut follow = |deadline| match &mut terminal {
        Some(terminal) => terminal.follow(container, &mut process, deadline, io.sink),
        None => process.follow(deadline, io.sink),
    };

    let mut exit = Exit::default();
    let mut status = follow(limits.deadline())?;
    if status.is_none() {
        exit.timed_out = Some(limits.timeout);
        // Evidence first: the ranks are gone a moment after the signal.
        exit.processes = list_processes(container);
        container.signal("SIGTERM");
        status = follow(rt::after(limits.kill_after))?;
    }
    if status.is_none() {
        exit.was_killed = true;
        container.signal("SIGKILL");
        status = follow(rt::after(KILL_TIME))?;
    }
    exit.status = status.unwrap_or(137);
    if status.is_some() && container.ran_out_of_memory()? {
        exit.faults.push(Fault::OutOfMemory { hosts: Vec::new() });
    }
    Ok(exit)
}
