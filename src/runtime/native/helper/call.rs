//! Starts a helper, feeds it, and reads what it prints.

use std::io::{self, BufWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use super::{Chore, FLAG, Request, error_in};
use crate::error::{Context, Result};
use crate::runtime::native::ids::Ids;

/// A larger pipe lets a helper and its caller each work for longer.
const PIPE_SIZE: usize = 1 << 20;

/// A running helper, whose output can be read. Its failure is the error of the last read.
pub struct Helper {
    child: Child,
    output: Option<ChildStdout>,
}

impl Helper {
    pub fn command(ids: Ids, folder: &Path, chore: Chore) -> Result<Command> {
        let request = Request {
            ids,
            parent: std::process::id(),
            folder: folder.to_owned(),
            chore,
        };
        // This path still leads to the running program after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("rocstack")
            .arg(FLAG)
            .arg(serde_json::to_string(&request)?);
        Ok(command)
    }

    /// The helper dies with the thread that calls this.
    pub fn start(ids: Ids, folder: &Path, chore: Chore) -> Result<Self> {
        let mut command = Self::command(ids, folder, chore)?;
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        tracing::debug!("running a helper: {:?}", command.get_args().last());
        let mut child = command
            .process_group(0)
            .spawn()
            .context("starting a helper")?;
        let output = child.stdout.take();
        if let Some((input, output)) = child.stdin.as_ref().zip(output.as_ref()) {
            let _ = rustix::pipe::fcntl_setpipe_size(input, PIPE_SIZE);
            let _ = rustix::pipe::fcntl_setpipe_size(output, PIPE_SIZE);
        }
        Ok(Self { child, output })
    }

    /// Gives the helper all of its input. If it has failed meanwhile, that is the error.
    pub fn feed(mut self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let Some(input) = self.child.stdin.take() else {
            return Ok(self);
        };
        let mut input = BufWriter::with_capacity(256 << 10, input);
        let Err(error) = write(&mut input).and_then(|()| Ok(input.flush()?)) else {
            return Ok(self);
        };
        // A helper that still listens is not at fault.
        let mut poll = [rustix::event::PollFd::new(
            input.get_ref(),
            rustix::event::PollFlags::empty(),
        )];
        let is_broken = rustix::event::poll(&mut poll, Some(&Default::default())) == Ok(1);
        drop(input.into_parts());
        if is_broken {
            self.wait()?;
        }
        Err(error)
    }

    pub fn wait(&mut self) -> Result<()> {
        let mut report = Vec::new();
        drop(self.child.stdin.take());
        if let Some(mut errors) = self.child.stderr.take() {
            errors.read_to_end(&mut report)?;
        }
        let status = self.child.wait()?;
        if status.success() {
            return Ok(());
        }
        Err(error_in(&report, status.code()))
    }
}

impl Read for Helper {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(output) = &mut self.output else {
            return Ok(0);
        };
        let length = output.read(buffer)?;
        if length == 0 && !buffer.is_empty() {
            self.output = None;
            self.wait()?;
        }
        Ok(length)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
