//! A container's processes: starting them, signalling them, and how they ended.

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

use super::{EngineContainer, call};
use crate::error::{Context, Error, Result};
use crate::rt;
use crate::rt::running::{Channel, Process, feed};
use crate::rt::stream::Body;
use crate::text::printable;

impl EngineContainer {
    /// Its first process. A container that removes itself leaves no exit status, and so ends with an error.
    pub fn start(&self, input: Option<Body>) -> Process {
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
                let status = match docker
                    .wait_container(&id, None::<WaitContainerOptions>)
                    .next()
                    .await
                {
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

    /// One more process in a running container, with its user, variables and folder.
    pub fn exec(&self, argv: Vec<String>, input: Option<Body>) -> Process {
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

    /// Runs a container that must succeed, and returns the little that it prints.
    pub fn output(&self) -> Result<String> {
        let mut bytes = Vec::new();
        let status = self.start(None).finish(&mut |_, more| {
            bytes.extend(more.iter().take((16 << 20) - bytes.len()));
            Ok(())
        })?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        if status == 0 {
            return Ok(text);
        }
        let last_line = printable(text.lines().last().unwrap_or_default());
        Err(
            Error::environment(format!("its container exited with status {status}"))
                .output(&last_line),
        )
    }

    /// Signals the first process. One that has just ended is no error.
    pub fn signal(&self, signal: &str) {
        let options = KillContainerOptions {
            signal: signal.to_owned(),
        };
        let _ = call(self.engine.docker.kill_container(&self.id, Some(options)));
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let options = ResizeContainerTTYOptions {
            h: rows.into(),
            w: columns.into(),
        };
        let _ = call(self.engine.docker.resize_container_tty(&self.id, options));
    }

    /// A `ps` listing of the container's processes, with its heading.
    pub fn processes(&self) -> Result<Vec<String>> {
        let options = TopOptions {
            ps_args: "-o pid,stat,pcpu,rss,wchan:24,args".to_owned(),
        };
        let top = call(self.engine.docker.top_processes(&self.id, Some(options)))?;
        Ok(top
            .titles
            .into_iter()
            .chain(top.processes.into_iter().flatten())
            .map(|row| row.join("  "))
            .collect())
    }

    /// Whether the kernel killed any of the container's processes for want of memory.
    pub fn ran_out_of_memory(&self) -> Result<bool> {
        if self.removes_itself {
            // It is running or gone, and so has no end to look up to.
            let mut kills = self.memory_kills("1".to_owned(), None);
            return Ok(matches!(
                rt::finish_within(Duration::from_secs(1), kills.next())?,
                Some(Some(Ok(_)))
            ));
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
        // Its start can be recorded after its end, if it ended at once.
        let (Some(since), Some(until)) = (time(container.created), time(state.finished_at)) else {
            return Ok(false);
        };
        Ok(call(self.memory_kills(since, Some(until)).try_next())?.is_some())
    }

    fn memory_kills(
        &self,
        since: String,
        until: Option<String>,
    ) -> BoxStream<'_, Result<EventMessage, bollard::errors::Error>> {
        let filters = [("container", self.id.as_str()), ("event", "oom")];
        let filters = Some(
            filters
                .into_iter()
                .map(|(name, value)| (name.to_owned(), vec![value.to_owned()]))
                .collect(),
        );
        self.engine
            .docker
            .events(Some(EventsOptions {
                since: Some(since),
                until,
                filters,
            }))
            .boxed()
    }
}

fn by_channel(output: Result<LogOutput, bollard::errors::Error>) -> Result<(Channel, Bytes)> {
    let output = output.context("reading a container's output")?;
    let channel = if matches!(output, LogOutput::StdErr { .. }) {
        Channel::Stderr
    } else {
        Channel::Stdout
    };
    Ok((channel, output.into_bytes()))
}
