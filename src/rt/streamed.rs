//! A process, here or on another host, as the stream of what it writes and how it ends.

use std::process::{Command, Stdio};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::stream::Body;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Stdout,
    Stderr,
}

pub type Sink<'a> = &'a mut dyn FnMut(Output, &[u8]) -> Result<()>;

pub enum Said {
    Wrote(Output, Bytes),
    /// Its exit status, or why there is none. Nothing follows.
    Ended(Result<i64>),
}

/// Nothing starts until this is polled.
pub type Streamed = BoxStream<'static, Said>;

/// `start` gives a process's output, and then the way to its status.
pub fn streamed<S, E>(start: impl Future<Output = Result<(S, E)>> + Send + 'static) -> Streamed
where
    S: Stream<Item = Result<(Output, Bytes)>> + Send + 'static,
    E: Future<Output = Result<i64>> + Send + 'static,
{
    let said = stream::once(start).map_ok(|(output, status)| {
        let end = stream::once(status).map(|status| Ok(Said::Ended(status)));
        output.map_ok(|(stream, bytes)| Said::Wrote(stream, bytes)).chain(end)
    });
    let said = said.try_flatten().map(|said| said.unwrap_or_else(|error| Said::Ended(Err(error))));
    said.scan(false, |ended, said| {
        let is_over = std::mem::replace(ended, matches!(said, Said::Ended(_)));
        std::future::ready((!is_over).then_some(said))
    })
    .boxed()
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

/// Asks its process to stop when dropped: srun passes that on to its step, as it cannot SIGKILL.
struct Child(tokio::process::Child);

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

/// A program of this machine, out of reach of Ctrl-C. Dropping the stream stops it.
pub fn spawn(command: Command, input: Option<Body>) -> Streamed {
    fn read(pipe: Option<impl AsyncRead>, stream: Output) -> impl Stream<Item = Result<(Output, Bytes)>> {
        stream::iter(pipe).flat_map(ReaderStream::new).map(move |bytes| Ok((stream, bytes?)))
    }
    streamed(async move {
        let mut command = tokio::process::Command::from(command);
        let stdin = if input.is_some() { Stdio::piped() } else { Stdio::null() };
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child =
            Child(command.spawn().map_err(|error| super::process::missing(command.as_std(), &error))?);
        if let Some((input, stdin)) = input.zip(child.0.stdin.take()) {
            feed(input, stdin);
        }
        let output = stream::select(
            read(child.0.stdout.take(), Output::Stdout),
            read(child.0.stderr.take(), Output::Stderr),
        );
        Ok((output, async move {
            let status = child.0.wait().await?;
            status.code().map(i64::from).ok_or_else(|| Error::environment(status))
        }))
    })
}
