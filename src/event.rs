//! What happens while rocstack works, as values. Only `report` and `cli` print.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub at: Instant,
    pub kind: EventKind<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum EventKind<'a> {
    Note(&'a str),
    Warning(&'a str),
    /// Something about one layer, image or transfer. The first event with an id opens its line.
    Task {
        id: u64,
        name: &'a str,
        progress: Progress<'a>,
    },
}

/// The kind of work that a task is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Resolving,
    Fetching,
    Unpacking,
    /// The start of a build, with the reasons for it.
    Building,
    Running,
    Sending,
    Checking,
}

#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// The task has moved on to something that may take a while.
    Phase(Phase, &'a str),
    /// A brief phase, which only `--timings` shows.
    Detail(&'a str),
    /// A phase that moves bytes, with their total if that is known.
    Transfer(&'a str, Option<u64>),
    Moved(u64),
    /// A line of the build's own output.
    Output(&'a str),
    Done(&'a str, Duration),
    Failed(Duration),
    /// The task was dropped. This carries no outcome.
    Closed,
}

#[derive(Clone)]
pub struct Events(Arc<dyn Fn(Event<'_>) + Send + Sync>);

impl Events {
    pub fn new(listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }

    /// A handle that puts `label` after each task's name.
    pub fn labelled(&self, label: String) -> Self {
        let listener = self.0.clone();
        Self::new(move |Event { at, kind }| {
            let EventKind::Task { id, name, progress } = kind else {
                return listener(Event { at, kind });
            };
            let name = &format!("{name} [{label}]");
            let kind = EventKind::Task { id, name, progress };
            listener(Event { at, kind });
        })
    }

    /// A handle that passes on only warnings.
    pub fn quiet(&self) -> Self {
        let listener = self.0.clone();
        Self::new(move |event| {
            if let EventKind::Warning(_) = event.kind {
                listener(event);
            }
        })
    }

    /// Adds a listener.
    pub fn and(self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self::new(move |event| {
            self.0(event);
            listener(event);
        })
    }

    fn emit(&self, kind: EventKind<'_>) {
        self.0(Event {
            at: Instant::now(),
            kind,
        });
    }

    pub fn note(&self, text: impl Display) {
        self.emit(EventKind::Note(&text.to_string()));
    }

    pub fn warn(&self, text: impl Display) {
        self.emit(EventKind::Warning(&text.to_string()));
    }

    pub fn task(&self, name: impl Display) -> Task {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Task {
            events: self.clone(),
            id,
            name: name.to_string(),
            started: Instant::now(),
        }
    }
}

/// One line of progress, closed when dropped.
pub struct Task {
    pub events: Events,
    id: u64,
    name: String,
    started: Instant,
}

impl Task {
    fn emit(&self, progress: Progress<'_>) {
        self.events.emit(EventKind::Task {
            id: self.id,
            name: &self.name,
            progress,
        });
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn phase(&self, phase: Phase, text: impl Display) {
        self.emit(Progress::Phase(phase, &text.to_string()));
    }

    pub fn detail(&self, text: impl Display) {
        self.emit(Progress::Detail(&text.to_string()));
    }

    pub fn transfer(&self, text: impl Display, total: Option<u64>) {
        self.emit(Progress::Transfer(&text.to_string(), total));
    }

    pub fn moved(&self, bytes: u64) {
        self.emit(Progress::Moved(bytes));
    }

    pub fn output(&self, line: &str) {
        self.emit(Progress::Output(line));
    }

    pub fn done(&self, outcome: impl Display) {
        self.emit(Progress::Done(&outcome.to_string(), self.elapsed()));
    }

    pub fn failed(&self) {
        self.emit(Progress::Failed(self.elapsed()));
    }

    /// Counts the bytes that pass through `inner` towards the current transfer.
    pub fn meter<T>(&self, inner: T) -> Metered<'_, T> {
        Metered { task: self, inner }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.emit(Progress::Closed);
    }
}

pub struct Metered<'a, T> {
    task: &'a Task,
    inner: T,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner
            .read(buffer)
            .inspect(|n| self.task.moved(*n as u64))
    }
}

impl<W: Write> Write for Metered<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner
            .write(bytes)
            .inspect(|n| self.task.moved(*n as u64))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
