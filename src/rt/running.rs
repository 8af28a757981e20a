//! A running process, here or in a container: the stream of what it writes and how it ends.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use rustix::process::{Signal, kill_process};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::process::{log, missing};
use super::stream::Body;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Stdout,
    Stderr,
}

/// Takes a process's output.
pub type Sink<'a> = &'a mut dyn FnMut(Channel, &[u8]) -> Result<()>;

pub enum ProcessEvent {
    Started,
    Wrote(Channel, Bytes),
    /// The exit status, or why there is none. This is the last event.
    Exited(Result<i64>),
}

/// A process that starts when its events are first read.
pub struct Process {
    pub events: BoxStream<'static, ProcessEvent>,
}

impl Process {
    /// `start` gives the process's output, and a future for its status.
    pub fn new<S, E>(start: impl Future<Output = Result<(S, E)>> + Send + 'static) -> Self
    where
        S: Stream<Item = Result<(Channel, Bytes)>> + Send + 'static,
        E: Future<Output = Result<i64>> + Send + 'static,
    {
        let events = stream::once(start).map_ok(|(output, status)| {
            let output = output.map_ok(|(channel, bytes)| ProcessEvent::Wrote(channel, bytes));
            let exit = stream::once(status).map(|status| Ok(ProcessEvent::Exited(status)));
            stream::iter([Ok(ProcessEvent::Started)])
                .chain(output)
                .chain(exit)
        });
        let events = events
            .try_flatten()
            .map(|event| event.unwrap_or_else(|error| ProcessEvent::Exited(Err(error))));
        Self::until_exit(events)
    }

    /// A process that could not be started.
    pub fn failed(error: Error) -> Self {
        Self::until_exit(stream::iter([ProcessEvent::Exited(Err(error))]))
    }

    /// Ends with the first [`ProcessEvent::Exited`], and then drops `events` at once.
    pub fn until_exit(events: impl Stream<Item = ProcessEvent> + Send + 'static) -> Self {
        let events = stream::unfold(Some(events.boxed()), |events| async {
            let mut events = events?;
            let event = events.next().await?;
            let rest = (!matches!(event, ProcessEvent::Exited(_))).then_some(events);
            Some((event, rest))
        });
        Self {
            events: events.fuse().boxed(),
        }
    }

    /// Starts the process now, so that a time limit can count from here.
    pub fn started(mut self) -> Result<Self> {
        match super::wait(self.events.next())? {
            Some(ProcessEvent::Exited(Err(error))) => Err(error),
            _ => Ok(self),
        }
    }

    /// Passes the output to `sink` until the process exits. Returns its status, or `None` if `deadline` comes first.
    pub fn follow(&mut self, deadline: Option<Instant>, sink: Sink<'_>) -> Result<Option<i64>> {
        while let Some(event) = super::wait_until(deadline, self.events.next())? {
            match event.ok_or_else(|| Error::environment("the process is gone"))? {
                ProcessEvent::Started => {}
                ProcessEvent::Wrote(channel, bytes) => sink(channel, &bytes)?,
                ProcessEvent::Exited(status) => return status.map(Some),
            }
        }
        Ok(None)
    }

    /// Like [`Self::follow`], with no deadline.
    pub fn finish(mut self, sink: Sink<'_>) -> Result<i64> {
        self.follow(None, sink)?
            .ok_or_else(|| Error::environment("the process is gone"))
    }
}

/// Copies `input` to a process in the background, and then closes its input.
pub fn feed(mut input: Body, mut process: impl AsyncWrite + Send + Unpin + 'static) {
    tokio::spawn(async move {
        while let Some(bytes) = input.try_next().await? {
            process.write_all(&bytes).await?;
            process.flush().await?;
        }
        process.shutdown().await
    });
}

/// Sends SIGTERM when dropped. srun passes that on to its step, and could not pass on SIGKILL.
pub struct Child(tokio::process::Child);

impl Child {
    /// Starts it from a thread that lasts as long as this process, for a child may ask to die with its parent thread.
    pub async fn start(command: Command) -> Result<Self> {
        log(&command);
        let mut command = tokio::process::Command::from(command);
        let started = tokio::spawn(async move {
            let spawned = command.spawn();
            spawned
                .map(Self)
                .map_err(|error| missing(command.as_std(), &error))
        });
        started.await.map_err(Error::environment)?
    }

    pub async fn status(mut self) -> Result<i64> {
        let status = self.0.wait().await?;
        status
            .code()
            .map(i64::from)
            .ok_or_else(|| Error::environment(status))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(pid) = super::family::pid_of(&self.0) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

/// Runs a program of this machine, out of reach of Ctrl-C. Dropping the stream stops it.
pub fn spawn(mut command: Command, input: Option<Body>) -> Process {
    fn read(
        pipe: Option<impl AsyncRead>,
        channel: Channel,
    ) -> impl Stream<Item = Result<(Channel, Bytes)>> {
        stream::iter(pipe)
            .flat_map(ReaderStream::new)
            .map(move |bytes| Ok((channel, bytes?)))
    }
    Process::new(async move {
        let stdin = if input.is_some() {
            Stdio::piped()
        } else {
            Stdio::null()
        };
        command
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut child = Child::start(command).await?;
        if let Some((input, stdin)) = input.zip(child.0.stdin.take()) {
            feed(input, stdin);
        }
        let output = stream::select(
            read(child.0.stdout.take(), Channel::Stdout),
            read(child.0.stderr.take(), Channel::Stderr),
        );
        Ok((output, child.status()))
    })
}
