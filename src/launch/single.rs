//! Follows one container to its end, or stops it.

use std::time::{Duration, Instant};

use super::terminal::Terminal;
use super::timer::Timer;
use super::{Io, UNWIND_TIME, list_processes, watch};
use crate::error::Result;
use crate::model::exit::{Exit, Stop};
use crate::model::fault::Fault;
use crate::model::launch::Limits;
use crate::rt;
use crate::rt::running::{Channel, Process};
use crate::runtime::Container;

/// A process that is stuck in the GPU driver can outlive SIGKILL. Removing its container will tell.
const KILL_TIME: Duration = Duration::from_secs(30);

struct Supervisor<'a> {
    container: &'a dyn Container,
    process: Process,
    terminal: Option<Terminal>,
    timer: Timer,
    io: Io<'a>,
}

/// An interrupt is an error, unless the container `is_watched` and so has evidence to give.
pub fn supervise(
    container: &dyn Container,
    limits: Limits,
    is_watched: bool,
    mut io: Io<'_>,
) -> Result<Exit> {
    let terminal = io.has_terminal.then(Terminal::enter_raw_mode).transpose()?;
    let process = container.start(io.input()).started()?;
    let io = Io {
        sink: &mut *io.sink,
        ..io
    };
    let mut supervisor = Supervisor {
        container,
        process,
        terminal,
        timer: Timer::start(limits),
        io,
    };
    loop {
        let status = match supervisor.follow(supervisor.timer.deadline()) {
            Err(error) if error.is_interrupt() && is_watched => {
                return rt::uninterrupted(|| {
                    supervisor.stop(Stop::Interrupt, true, Duration::ZERO)
                });
            }
            status => status?,
        };
        if let Some(status) = status {
            return Ok(Exit {
                status,
                faults: supervisor.oom_faults()?,
                ..Exit::default()
            });
        }
        if let Some(stop) = supervisor.timer.expired() {
            return supervisor.stop(stop, is_watched, limits.kill_after);
        }
    }
}

impl Supervisor<'_> {
    /// Returns the status, or `None` if `deadline` comes first.
    fn follow(&mut self, deadline: Option<Instant>) -> Result<Option<i64>> {
        let sink = &mut |channel: Channel, bytes: &[u8]| {
            self.timer.note_output();
            (self.io.sink)(channel, bytes)
        };
        match &mut self.terminal {
            Some(terminal) => terminal.follow(self.container, &mut self.process, deadline, sink),
            None => self.process.follow(deadline, sink),
        }
    }

    fn stop(&mut self, stop: Stop, is_watched: bool, kill_after: Duration) -> Result<Exit> {
        // Evidence first: the ranks are gone a moment after the signal.
        let mut exit = Exit {
            stop: Some(stop),
            silence: self.timer.silence(),
            processes: list_processes(self.container),
            ..Exit::default()
        };
        if is_watched {
            // The container may have just ended, and then there are no stacks.
            let _ = self
                .container
                .exec(watch::stacks_command(), None)
                .follow(rt::after(UNWIND_TIME), &mut |_, _| Ok(()));
        }
        self.container.signal("SIGTERM");
        let mut status = self.follow(rt::after(kill_after))?;
        if status.is_none() {
            exit.was_killed = true;
            self.container.signal("SIGKILL");
            status = self.follow(rt::after(KILL_TIME))?;
        }
        exit.status = status.unwrap_or(137);
        if status.is_some() {
            exit.faults = self.oom_faults()?;
        }
        Ok(exit)
    }

    fn oom_faults(&self) -> Result<Vec<Fault>> {
        if self.container.ran_out_of_memory()? {
            return Ok(vec![Fault::OutOfMemory { hosts: Vec::new() }]);
        }
        Ok(Vec::new())
    }
}
