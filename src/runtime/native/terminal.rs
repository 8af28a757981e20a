//! A terminal for a container. The OCI runtime gets its far end, and passes it on.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::process::Command;

use futures_util::{StreamExt, future};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, Winsize, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

use crate::error::Result;
use crate::rt::running::{Channel, Child, Process, feed};
use crate::rt::stream::{Body, body_of};

pub struct Terminal {
    near: OwnedFd,
}

impl Terminal {
    pub fn open() -> std::io::Result<Self> {
        let near = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        unlockpt(&near)?;
        // Only the container's own terminal is to echo and edit.
        let mut mode = tcgetattr(&near)?;
        mode.make_raw();
        tcsetattr(&near, OptionalActions::Now, &mode)?;
        if let Ok(size) = tcgetwinsize(std::io::stdout()) {
            tcsetwinsize(&near, size)?;
        }
        Ok(Self { near })
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size = Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let _ = tcsetwinsize(&self.near, size);
    }

    pub fn run(&self, mut command: Command, input: Option<Body>) -> Result<Process> {
        let open = || {
            let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
            rustix::fs::open(ptsname(&self.near, Vec::new())?, flags, Mode::empty())
        };
        let far = open().map_err(std::io::Error::from)?;
        command
            .stdin(far.try_clone()?)
            .stdout(far.try_clone()?)
            .stderr(far);
        let (reader, writer) = (self.near.try_clone()?, self.near.try_clone()?);
        Ok(Process::new(async move {
            let child = Child::start(command).await?;
            if let Some(input) = input {
                feed(input, tokio::fs::File::from_std(writer.into()));
            }
            // Reading fails once the far end is closed.
            let output = body_of(File::from(reader)).filter_map(|bytes| future::ready(bytes.ok()));
            Ok((
                output.map(|bytes| Ok((Channel::Stdout, bytes))),
                child.status(),
            ))
        }))
    }
}
