//! Standard output, which holds a command's result and nothing else.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

use crate::error::{Context, Result};

static PRINTED: AtomicBool = AtomicBool::new(false);

pub fn has_printed() -> bool {
    PRINTED.load(Ordering::Relaxed)
}

pub fn line(text: impl Display) -> Result<()> {
    PRINTED.store(true, Ordering::Relaxed);
    match writeln!(io::stdout().lock(), "{text}") {
        // The reader has seen enough, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("writing to standard output"),
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value)?)
}
