//! The debug log, which `ROCSTACK_LOG` turns on.

use std::io::{self, Write};

use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::error::{Context, Error, Result};
use crate::rt::running::Channel;
use crate::rt::stdio;
use crate::text::without_secrets;

pub fn start() -> Result<()> {
    let filter = std::env::var("ROCSTACK_LOG").unwrap_or_default();
    if filter.trim().is_empty() {
        return Ok(());
    }
    let targets: Targets = filter
        .trim()
        .parse()
        .map_err(Error::input)
        .context("ROCSTACK_LOG")?;
    let lines = tracing_subscriber::fmt::layer().with_writer(|| ScrubbedStderr);
    tracing_subscriber::registry()
        .with(lines)
        .with(targets)
        // A library's own log may show a request's headers.
        .with(filter_fn(|event| event.target().starts_with("rocstack")))
        .try_init()
        .map_err(Error::environment)
}

/// Each write is one whole event, so the scrubber sees each secret whole.
struct ScrubbedStderr;

impl Write for ScrubbedStderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let _ = stdio::offer(
            Channel::Stderr,
            without_secrets(&String::from_utf8_lossy(event)).as_bytes(),
        );
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
