//! This process's standard output and error. A write never blocks: what a slow reader has not taken waits in
//! memory, so that time limits and signals still work behind `| less` or a paused terminal.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::lock;
use super::running::Channel;
use crate::error::{Context, Result};
use crate::text::secrets;

/// A pipe that polls as writable takes this much without blocking.
const ATOMIC_WRITE: usize = 4096;
/// With more than this waiting, [`relay`] holds its caller back.
const RELAY_BACKLOG: usize = 1 << 20;
/// With more than this waiting, [`offer`] drops what it is given.
const MAX_BACKLOG: usize = 16 << 20;
const PAUSE: Duration = Duration::from_millis(2);

struct StdStream {
    file: BorrowedFd<'static>,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: VecDeque<u8>,
    has_thread: bool,
    is_dropping: bool,
    /// Why nothing more can be written.
    error: Option<Errno>,
}

fn stream(channel: Channel) -> &'static StdStream {
    static STREAMS: LazyLock<Vec<StdStream>> = LazyLock::new(|| {
        let mut files = vec![rustix::stdio::stdout(), rustix::stdio::stderr()];
        // After `2>&1` the two share a backlog, which keeps their lines in order.
        files.dedup_by_key(|file| {
            rustix::fs::fstat(file)
                .ok()
                .map(|stat| (stat.st_dev, stat.st_ino))
        });
        files
            .into_iter()
            .map(|file| StdStream {
                file,
                backlog: Mutex::default(),
            })
            .collect()
    });
    &STREAMS[channel as usize % STREAMS.len()]
}

impl StdStream {
    fn is_writable_within(&self, seconds: i64) -> bool {
        let limit = Timespec {
            tv_sec: seconds,
            tv_nsec: 0,
        };
        poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&limit))
            .is_ok_and(|ready| ready > 0)
    }

    fn write_what_fits(&self, backlog: &mut Backlog) {
        while !backlog.bytes.is_empty() && self.is_writable_within(0) {
            let (bytes, _) = backlog.bytes.as_slices();
            match rustix::io::write(self.file, &bytes[..bytes.len().min(ATOMIC_WRITE)]) {
                Ok(written) => drop(backlog.bytes.drain(..written)),
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(error) => {
                    backlog.error = Some(error);
                    backlog.bytes.clear();
                }
            }
        }
    }

    fn write_until_empty(&self) {
        loop {
            self.is_writable_within(1);
            let mut backlog = lock(&self.backlog);
            self.write_what_fits(&mut backlog);
            if backlog.bytes.is_empty() {
                backlog.has_thread = false;
                return;
            }
        }
    }

    fn waiting(&self) -> usize {
        lock(&self.backlog).bytes.len()
    }
}

/// Scrubs and writes a result. Nothing is dropped, however slow the reader.
pub fn write(channel: Channel, bytes: &[u8]) -> io::Result<()> {
    let clean = secrets::known().scrub(bytes);
    write_unscrubbed(channel, &clean)
}

/// Like [`write()`], but scrubs only the JSON's strings.
pub fn write_json(channel: Channel, json: &str) -> io::Result<()> {
    write_unscrubbed(channel, secrets::scrub_json(json).as_bytes())
}

fn write_unscrubbed(channel: Channel, bytes: &[u8]) -> io::Result<()> {
    let stream = stream(channel);
    let mut backlog = lock(&stream.backlog);
    if backlog.error.is_none() {
        backlog.bytes.extend(bytes);
        stream.write_what_fits(&mut backlog);
    }
    if !backlog.bytes.is_empty() && !backlog.has_thread {
        backlog.has_thread = true;
        std::thread::spawn(|| stream.write_until_empty());
    }
    backlog.error.map_or(Ok(()), |error| Err(error.into()))
}

/// Scrubs and writes progress or a bench's lines. A full backlog drops them, since the logs have them too.
pub fn offer(channel: Channel, bytes: &[u8]) -> io::Result<()> {
    let clean = secrets::known().scrub(bytes);
    offer_unscrubbed(channel, &clean)
}

fn offer_unscrubbed(channel: Channel, bytes: &[u8]) -> io::Result<()> {
    let stream = stream(channel);
    let is_full = stream.waiting() > MAX_BACKLOG;
    let was_full = std::mem::replace(&mut lock(&stream.backlog).is_dropping, is_full);
    match (is_full, was_full) {
        (false, _) => write_unscrubbed(channel, bytes),
        (true, false) => write(
            channel,
            b"(rocstack dropped output here, for nobody was reading it)\n",
        ),
        (true, true) => Ok(()),
    }
}

/// Writes the output of `exec`, which is the user's own data and is not scrubbed.
/// Waits for the reader, but not past `deadline` or an interrupt.
pub fn relay(channel: Channel, bytes: &[u8], deadline: Option<Instant>) -> Result<()> {
    while stream(channel).waiting() > RELAY_BACKLOG
        && deadline.is_none_or(|deadline| Instant::now() < deadline)
    {
        super::sleep(PAUSE)?;
    }
    Ok(offer_unscrubbed(channel, bytes)?)
}

/// Whether whatever read standard output has gone, as `head` does when it has seen enough.
pub fn has_lost_its_reader() -> bool {
    lock(&stream(Channel::Stdout).backlog).error == Some(Errno::PIPE)
}

/// Waits until the readers have taken everything. After an interrupt, they get one more second.
pub fn flush() -> Result<()> {
    let mut interrupted_at = None;
    while stream(Channel::Stdout).waiting() + stream(Channel::Stderr).waiting() > 0 {
        if let Err(interrupt) = super::check_interrupt()
            && interrupted_at.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(1)
        {
            return Err(interrupt);
        }
        std::thread::sleep(PAUSE);
    }
    match lock(&stream(Channel::Stdout).backlog).error {
        // The reader has seen enough, as `head` does.
        None | Some(Errno::PIPE) => Ok(()),
        Some(error) => Err(io::Error::from(error)).context("writing to standard output"),
    }
}
