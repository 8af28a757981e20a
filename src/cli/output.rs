//! Standard output, which holds a command's result and nothing else.

use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

use crate::error::{Context, Result};
use crate::rt::stdio;
use crate::rt::streamed::Output;

static PRINTED: AtomicBool = AtomicBool::new(false);

pub fn has_printed() -> bool {
    PRINTED.load(Ordering::Relaxed)
}

pub fn line(text: impl Display) -> Result<()> {
    PRINTED.store(true, Ordering::Relaxed);
    match stdio::write(Output::Stdout, format!("{text}\n").as_bytes()) {
        // The reader has seen enough, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("writing to standard output"),
    }
}

/// A line that a log has too, and that may be dropped if nobody reads.
pub fn logged_line(text: impl Display) {
    let _ = stdio::offer(Output::Stdout, format!("{text}\n").as_bytes());
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value)?)
}
