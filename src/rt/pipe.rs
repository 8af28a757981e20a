//! Hands bytes from one thread to another, so that both can work at once.

use std::io::{self, BufWriter, Read, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use crate::error::{Error, Result};

const CHUNK: usize = 256 * 1024;
/// How far the writer may be ahead of the reader.
const CHUNKS: usize = 4;

/// Gives what `write` writes to `read`, which runs on another thread. If one fails, so does the other, and the
/// first error is returned.
pub fn pipe<W, R: Send>(
    write: impl FnOnce(&mut dyn Write) -> Result<W>,
    read: impl FnOnce(&mut dyn Read) -> Result<R> + Send,
) -> Result<(W, R)> {
    let (chunks, receiver) = sync_channel(CHUNKS);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            read(&mut PipeReader {
                chunks: receiver,
                chunk: io::Cursor::default(),
            })
        });
        let mut writer = PipeWriter {
            chunks,
            is_broken: false,
        };
        let mut buffered = BufWriter::with_capacity(CHUNK, &mut writer);
        let written =
            write(&mut buffered).and_then(|value| Ok(buffered.flush().map(|()| value)?));
        let _unsent = buffered.into_parts();
        let has_reader_left = writer.is_broken;
        if let Err(error) = &written {
            // Send the error, or the reader would take the cut stream for complete.
            let _ = writer.chunks.send(Err(error.clone()));
        }
        drop(writer);
        let read = reader
            .join()
            .unwrap_or_else(|_| Err(Error::environment("a thread has died")));
        if has_reader_left && let Err(error) = read {
            return Err(error);
        }
        Ok((written?, read?))
    })
}

struct PipeWriter {
    chunks: SyncSender<Result<Vec<u8>>>,
    is_broken: bool,
}

impl Write for PipeWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let n = bytes.len().min(CHUNK);
        self.is_broken = self.chunks.send(Ok(bytes[..n].to_vec())).is_err();
        if self.is_broken {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(n)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct PipeReader {
    chunks: Receiver<Result<Vec<u8>>>,
    chunk: io::Cursor<Vec<u8>>,
}

impl Read for PipeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let n = self.chunk.read(buffer)?;
            if n > 0 || buffer.is_empty() {
                return Ok(n);
            }
            let Ok(chunk) = self.chunks.recv() else {
                return Ok(0);
            };
            self.chunk = io::Cursor::new(chunk?);
        }
    }
}

/// Writes everything to both.
pub struct Tee<A, B>(pub A, pub B);

impl<A: Write, B: Write> Write for Tee<A, B> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes)?;
        self.1.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()?;
        self.1.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write_much(out: &mut dyn Write) -> Result<u64> {
        let size = (4 * CHUNKS * CHUNK + 1) as u64;
        Ok(io::copy(&mut io::repeat(1).take(size), out)?)
    }

    fn count(input: &mut dyn Read) -> Result<u64> {
        Ok(io::copy(input, &mut io::sink())?)
    }

    #[test]
    fn all_that_is_written_is_read() {
        let (written, read) = pipe(write_much, count).unwrap();
        assert_eq!(written, read);
    }

    #[test]
    fn the_first_failure_is_the_error_and_the_reader_sees_no_clean_end() {
        let refuse = |_: &mut dyn Read| Err::<(), _>(Error::build("reader"));
        assert_eq!(pipe(write_much, refuse).unwrap_err().message, "reader");

        let give_up =
            |out: &mut dyn Write| write_much(out).and(Err::<(), _>(Error::build("writer")));
        let mut seen = Ok(0);
        let read = |input: &mut dyn Read| {
            seen = count(input);
            Ok(())
        };
        assert_eq!(pipe(give_up, read).unwrap_err().message, "writer");
        assert!(seen.is_err());
    }
}
