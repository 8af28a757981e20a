//! A launch's input and output, which for `exec` and `shell` may be this process's terminal.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::error::Result;
use crate::rt;
use crate::rt::running::{Process, Sink};
use crate::rt::stream::{Body, body_of};
use crate::runtime::{Container, ContainerSpec};

pub struct Io<'a> {
    pub sink: Sink<'a>,
    pub(super) reads_stdin: bool,
    pub(super) has_terminal: bool,
}

impl<'a> Io<'a> {
    /// Output only, with no input.
    pub fn output_to(sink: Sink<'a>) -> Self {
        Self {
            sink,
            reads_stdin: false,
            has_terminal: false,
        }
    }

    /// Output, and this process's standard input.
    pub fn piped(sink: Sink<'a>) -> Self {
        Self {
            reads_stdin: true,
            ..Self::output_to(sink)
        }
    }

    /// Like [`Self::piped`], with a terminal if this process has one.
    pub fn interactive(sink: Sink<'a>) -> Self {
        Self {
            has_terminal: io::stdin().is_terminal() && io::stdout().is_terminal(),
            ..Self::piped(sink)
        }
    }

    /// Prepares a container for this input and terminal.
    pub fn attach(&self, mut spec: ContainerSpec) -> ContainerSpec {
        spec.stdin = self.reads_stdin;
        spec.tty = self.has_terminal;
        if let (true, Ok(term)) = (spec.tty, std::env::var("TERM")) {
            spec.env.insert("TERM".to_owned(), term);
        }
        spec
    }

    pub(super) fn input(&mut self) -> Option<Body> {
        std::mem::take(&mut self.reads_stdin).then(|| body_of(io::stdin()))
    }
}

/// This process's terminal. Every key, Ctrl-C included, goes to the container until this is dropped.
pub(super) struct Terminal {
    original_mode: Termios,
    size: Option<(u16, u16)>,
}

impl Terminal {
    pub fn enter_raw_mode() -> io::Result<Self> {
        let original_mode = tcgetattr(io::stdin())?;
        let mut raw = original_mode.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self {
            original_mode,
            size: None,
        })
    }

    /// Like [`Process::follow`], and keeps the container's terminal at the size of this one.
    pub fn follow(
        &mut self,
        container: &dyn Container,
        process: &mut Process,
        deadline: Option<Instant>,
        sink: Sink<'_>,
    ) -> Result<Option<i64>> {
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            if let Ok(window) = tcgetwinsize(io::stdout())
                && self.size != Some((window.ws_row, window.ws_col))
            {
                container.resize(window.ws_row, window.ws_col);
                self.size = Some((window.ws_row, window.ws_col));
            }
            if let Some(status) = process.follow(rt::after(Duration::from_millis(200)), sink)? {
                return Ok(Some(status));
            }
        }
        Ok(None)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.original_mode);
    }
}
