//! Joins a container to this process's own input and output, for `exec` and `shell`.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::engine::{Container, ContainerSpec};
use crate::error::Result;
use crate::rt::stream::body_of;
use crate::rt::streamed::{Output, Sink};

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
pub fn run(
    container: &Container,
    tty: bool,
    timeout: Option<Duration>,
    sink: Sink<'_>,
) -> Result<Option<i64>> {
    let _raw = tty.then(RawMode::enter).transpose()?;
    let mut running = container.start()?;
    running.feed(body_of(io::stdin()))?;
    let (started, mut size) = (Instant::now(), None);
    while timeout.is_none_or(|timeout| started.elapsed() < timeout) {
        let now =
            tcgetwinsize(io::stdout()).ok().filter(|_| tty).map(|window| (window.ws_row, window.ws_col));
        if let Some((rows, columns)) = now.filter(|_| now != size) {
            running.resize(rows, columns);
            size = now;
        }
        if running.follow(Some(Instant::now() + Duration::from_millis(200)), &mut *sink)? {
            return running.status().map(Some);
        }
    }
    Ok(None)
}

/// Writes to the stream of this process that has the same name. It waits for a slow reader until `timeout`.
pub fn relay(timeout: Option<Duration>) -> impl FnMut(Output, &[u8]) -> Result<()> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    move |stream, bytes| crate::rt::stdio::relay(stream, bytes, deadline)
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
