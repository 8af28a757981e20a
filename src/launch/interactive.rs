//! Joins a container to this process's own input and output, for `exec` and `shell`.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::engine::{Container, ContainerSpec, Output};
use crate::error::Result;

/// Gives `spec` this process's input, and a terminal if this process has one.
pub fn attach(mut spec: ContainerSpec) -> ContainerSpec {
    spec.stdin = true;
    spec.tty = io::stdin().is_terminal() && io::stdout().is_terminal();
    if spec.tty {
        spec.env.extend(std::env::var("TERM").map(|term| ("TERM".to_owned(), term)));
    }
    spec
}

/// Runs the container, and returns its status, or `None` if `timeout` ran out.
pub fn run(container: &Container, tty: bool, timeout: Option<Duration>) -> Result<Option<i64>> {
    let _raw = tty.then(RawMode::enter).transpose()?;
    let mut running = container.start()?;
    running.feed(io::stdin());
    let (started, mut size) = (Instant::now(), None);
    let mut relay = |stream, bytes: &[u8]| {
        let out: &mut dyn Write =
            if stream == Output::Stderr { &mut io::stderr() } else { &mut io::stdout() };
        out.write_all(bytes).and_then(|()| out.flush())?;
        Ok(())
    };
    while timeout.is_none_or(|timeout| started.elapsed() < timeout) {
        let now =
            tcgetwinsize(io::stdout()).ok().filter(|_| tty).map(|window| (window.ws_row, window.ws_col));
        if let Some((rows, columns)) = now.filter(|_| now != size) {
            running.resize(rows, columns);
            size = now;
        }
        if running.follow(Some(Instant::now() + Duration::from_millis(200)), &mut relay)? {
            return running.status().map(Some);
        }
    }
    Ok(None)
}

/// Every key, Ctrl-C included, goes to the container's terminal until this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
