//! Bridges between async byte streams and `Read` and `Write`, a few chunks at a time.

use std::io::{self, BufWriter, Read, Write};
use std::pin::pin;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::mpsc;

use crate::error::{Error, Result};

pub type Body = BoxStream<'static, io::Result<Bytes>>;

const CHUNK: usize = 256 * 1024;

/// Reads ahead on the runtime. An engine writes a few bytes at a time, and waking a thread for each costs more than
/// they do.
pub struct Reader {
    chunks: mpsc::Receiver<Result<Bytes>>,
    chunk: Bytes,
}

impl Reader {
    pub fn new<E: std::error::Error + 'static>(
        stream: impl futures_util::Stream<Item = Result<Bytes, E>> + Send + 'static,
    ) -> Self {
        let stream = stream.map(|item| item.map_err(|error| Error::caused_by(&error)));
        let (sender, chunks) = mpsc::channel(8);
        let gather = async move {
            let mut stream = pin!(stream.take_until(sender.closed()));
            let mut chunk = BytesMut::new();
            let end = loop {
                match stream.next().await {
                    Some(Ok(bytes)) => chunk.extend_from_slice(&bytes),
                    end => break end,
                }
                if chunk.len() >= CHUNK {
                    sender.send(Ok(chunk.split().freeze())).await?;
                    chunk.reserve(2 * CHUNK);
                }
            };
            sender.send(Ok(chunk.freeze())).await?;
            sender.send(end.unwrap_or(Ok(Bytes::new()))).await
        };
        // With no runtime, the first read fails.
        let _ = super::runtime().map(|runtime| runtime.spawn(gather));
        Self {
            chunks,
            chunk: Bytes::new(),
        }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match super::wait(self.chunks.recv())? {
                Some(chunk) => self.chunk = chunk?,
                None => return Ok(0),
            }
        }
        let n = buffer.len().min(self.chunk.len());
        buffer[..n].copy_from_slice(&self.chunk.split_to(n));
        Ok(n)
    }
}

struct Sender(mpsc::Sender<io::Result<Bytes>>);

impl Write for Sender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let n = bytes.len().min(CHUNK);
        let sent = super::wait(self.0.send(Ok(Bytes::copy_from_slice(&bytes[..n]))))?;
        sent.map(|()| n)
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs `request` with a body that `write` produces as it is sent.
///
/// If both fail, the first cause wins: a failed writer also fails the request, and a refused
/// request also fails the writer.
pub fn send<T>(
    write: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
    request: impl FnOnce(Body) -> Result<T>,
) -> Result<T> {
    let (sender, mut receiver) = mpsc::channel(4);
    let body = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context));
    std::thread::scope(|scope| {
        let writer = scope.spawn(move || {
            let mut out = BufWriter::with_capacity(CHUNK, Sender(sender.clone()));
            let written = write(&mut out).and_then(|()| Ok(out.flush()?));
            match written {
                Err(error) if !sender.is_closed() => {
                    // Send the error, or the server would take the cut body for complete.
                    let _ = super::wait(sender.send(Err(error.clone().into())));
                    Some(error)
                }
                _ => None,
            }
        });
        let response = request(body.boxed());
        writer.join().ok().flatten().map_or(response, Err)
    })
}

/// Streams `source` from a thread, which ends when `source` or this process does.
pub fn body_of(mut source: impl Read + Send + 'static) -> Body {
    let (sender, mut receiver) = mpsc::channel(4);
    std::thread::spawn(move || io::copy(&mut source, &mut Sender(sender)));
    futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

/// Fails a download that goes silent for `limit`, which would otherwise hang for ever.
pub fn unless_stalled(body: Body, limit: Duration) -> Body {
    futures_util::stream::unfold(body, move |mut body| async move {
        let next = tokio::time::timeout(limit, body.next()).await;
        next.unwrap_or_else(|_| Some(Err(super::http::silence(limit).into())))
            .map(|chunk| (chunk, body))
    })
    .boxed()
}
