//! A container's processes: starting them, signalling them, and how they ended.

use std::io::Read;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::errors::Error::DockerContainerWaitError;
use bollard::exec::{CreateExecOptions, StartExecResults};
use bollard::models::EventMessage;
use bollard::query_parameters::{
    AttachContainerOptions, EventsOptions, InspectContainerOptions, KillContainerOptions,
    ResizeContainerTTYOptions, StartContainerOptions, TopOptions, WaitContainerOptions,
};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};

use super::container::EngineContainer;
use super::{ApiError, call};
use crate::error::{Context, Error, Result};
use crate::rt;
use crate::rt::running::{Channel, Process, feed};
use crate::rt::stream::Body;
use crate::runtime::{Container, Runtime};

impl Container for EngineContainer {
    /// A container that removes itself leaves no exit status, and so ends with an error.
    fn start(&self, input: Option<Body>) -> Process {
        let docker = self.engine.docker.clone();
        let id = self.id.clone();
        let removes_itself = self.removes_itself;
        let options = AttachContainerOptions {
            stream: true,
            stdin: input.is_some(),
            stdout: true,
            stderr: true,
            // The default, Ctrl-P Ctrl-Q, would swallow a shell's "previous command".
            detach_keys: input.is_some().then(|| "ctrl-^,ctrl-^,ctrl-^".to_owned()),
            ..Default::default()
        };
        Process::new(async move {
            let attached = docker
                .attach_container(&id, Some(options))
                .await
                .context("attaching to a container")?;
            docker
                .start_container(&id, None::<StartContainerOptions>)
                .await
                .context("starting a container")?;
            if let Some(input) = input {
                feed(input, attached.input);
            }
            let status = async move {
                if removes_itself {
                    return Err(Error::environment("its container was stopped"));
                }
                let mut waiting = docker.wait_container(&id, None::<WaitContainerOptions>);
                let status = match waiting.next().await {
                    Some(Ok(response)) => Ok(response.status_code),
                    Some(Err(DockerContainerWaitError { code, .. })) => Ok(code),
                    Some(Err(error)) => Err(error.into()),
                    None => Err(Error::environment("the engine went away")),
                };
                status.context("waiting for a container")
            };
            Ok((attached.output.map(by_channel), status))
        })
    }

    fn exec(&self, argv: Vec<String>, input: Option<Body>) -> Process {
        let docker = self.engine.docker.clone();
        let id = self.id.clone();
        Process::new(async move {
            let options = CreateExecOptions {
                cmd: Some(argv),
                attach_stdin: Some(input.is_some()),
                attach_stdout: Some(true),
                attach_stderr: Some(true),
                ..Default::default()
            };
            let exec = docker.create_exec(&id, options).await?.id;
            let StartExecResults::Attached {
                output,
                input: stdin,
            } = docker.start_exec(&exec, None).await?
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
            Ok((output.map(by_channel), status))
        })
    }

    /// A failure is ignored, for the process may have just ended.
    fn signal(&self, signal: &str) {
        let options = KillContainerOptions {
            signal: signal.to_owned(),
        };
        let _ = call(self.engine.docker.kill_container(&self.id, Some(options)));
    }

    fn resize(&self, rows: u16, columns: u16) {
        let options = ResizeContainerTTYOptions {
            h: rows.into(),
            w: columns.into(),
        };
        let _ = call(self.engine.docker.resize_container_tty(&self.id, options));
    }

    fn processes(&self) -> Result<Vec<String>> {
        let options = TopOptions {
            ps_args: "-o pid,stat,pcpu,rss,wchan:24,args".to_owned(),
        };
        let top = call(self.engine.docker.top_processes(&self.id, Some(options)))?;
        let rows = top
            .titles
            .into_iter()
            .chain(top.processes.into_iter().flatten());
        Ok(rows.map(|row| row.join("  ")).collect())
    }

    fn ran_out_of_memory(&self) -> Result<bool> {
        if self.removes_itself {
            // An auto-removed container has no finish time, so query OOM events with no upper bound.
            let mut kills = self.memory_kills("1".to_owned(), None);
            let first = rt::finish_within(Duration::from_secs(1), kills.next())?;
            return Ok(matches!(first, Some(Some(Ok(_)))));
        }
        let docker = &self.engine.docker;
        let container = call(docker.inspect_container(&self.id, None::<InspectContainerOptions>))?;
        let state = container.state.unwrap_or_default();
        if state.oom_killed == Some(true) {
            return Ok(true);
        }
        // Not every engine sets that flag when the victim was not the first process.
        let time = |text: Option<String>| {
            let time: jiff::Timestamp = text?.parse().ok()?;
            (time.as_second() > 0)
                .then(|| format!("{}.{:09}", time.as_second(), time.subsec_nanosecond()))
        };
        // Use the creation time: a container that ends at once can have a start time after its finish time.
        let (Some(since), Some(until)) = (time(container.created), time(state.finished_at)) else {
            return Ok(false);
        };
        Ok(call(self.memory_kills(since, Some(until)).try_next())?.is_some())
    }

    fn answers(&self) -> bool {
        self.engine.answers_within(Duration::from_secs(3))
    }

    fn archive(&self, path: &str) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.download(path)))
    }

    fn remove(&mut self) -> Result<()> {
        self.remove_once()
    }
}

impl EngineContainer {
    fn memory_kills(
        &self,
        since: String,
        until: Option<String>,
    ) -> BoxStream<'_, Result<EventMessage, ApiError>> {
        let filters = [("container", self.id.as_str()), ("event", "oom")];
        let filters = filters.map(|(name, value)| (name.to_owned(), vec![value.to_owned()]));
        let options = EventsOptions {
            since: Some(since),
            until,
            filters: Some(filters.into()),
        };
        self.engine.docker.events(Some(options)).boxed()
    }
}

fn by_channel(output: Result<LogOutput, ApiError>) -> Result<(Channel, Bytes)> {
    let output = output.context("reading a container's output")?;
    let channel = match output {
        LogOutput::StdErr { .. } => Channel::Stderr,
        _ => Channel::Stdout,
    };
    Ok((channel, output.into_bytes()))
}
