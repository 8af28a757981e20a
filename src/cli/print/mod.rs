//! Standard output, which holds a command's result and nothing else.

pub mod exit;
pub mod preview;
pub mod run;
pub mod variants;

use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

use super::args::Global;
use crate::error::{Context, Result};
use crate::rt::running::Channel;
use crate::rt::stdio;

static PRINTED: AtomicBool = AtomicBool::new(false);

pub fn has_printed() -> bool {
    PRINTED.load(Ordering::Relaxed)
}

pub fn line(text: impl Display) -> Result<()> {
    printed(stdio::write(
        Channel::Stdout,
        format!("{text}\n").as_bytes(),
    ))
}

fn printed(written: io::Result<()>) -> Result<()> {
    PRINTED.store(true, Ordering::Relaxed);
    match written {
        // The reader has seen enough, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("writing to standard output"),
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value)? + "\n";
    printed(stdio::write_json(Channel::Stdout, &json))
}

/// A command's result, as JSON with `--json` and else as `text`.
pub fn result(global: &Global, value: &impl Serialize, text: impl Display) -> Result<()> {
    if global.json { json(value) } else { line(text) }
}
