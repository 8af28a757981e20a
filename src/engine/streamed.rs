//! A container's processes as streams, so that those of many engines can be followed at once.

use std::time::Duration;

use bollard::exec::{CreateExecOptions, StartExecResults};
use futures_util::StreamExt;

use super::Container;
use super::running::split;
use crate::error::Error;
use crate::rt::stream::Body;
use crate::rt::streamed::{Streamed, feed, streamed};

impl Container {
    /// Starts a container that removes itself, and so leaves no exit status.
    pub fn start_streamed(&self, input: Body) -> Streamed {
        let starting = self.attach_and_start();
        streamed(async move {
            let attached = starting.await?;
            feed(input, attached.input);
            let end = async { Err(Error::environment("its container was stopped")) };
            Ok((attached.output.map(|output| Ok(split(output?))), end))
        })
    }

    /// One more process in a running container, with its user, variables and folder.
    pub fn exec(&self, argv: Vec<String>, input: Option<Body>) -> Streamed {
        let (docker, id) = (self.engine.docker.clone(), self.id.clone());
        streamed(async move {
            let options = CreateExecOptions {
                cmd: Some(argv),
                attach_stdin: Some(input.is_some()),
                attach_stdout: Some(true),
                attach_stderr: Some(true),
                ..Default::default()
            };
            let exec = docker.create_exec(&id, options).await?.id;
            let StartExecResults::Attached { output, input: stdin } = docker.start_exec(&exec, None).await?
            else {
                return Err(Error::environment("the engine did not attach to a process"));
            };
            if let Some(input) = input {
                feed(input, stdin);
            }
            let status = async move {
                loop {
                    let process = docker.inspect_exec(&exec).await?;
                    if let (Some(false), Some(status)) = (process.running, process.exit_code) {
                        return Ok(status);
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            };
            Ok((output.map(|output| Ok(split(output?))), status))
        })
    }
}
