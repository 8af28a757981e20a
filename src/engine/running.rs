//! A started container: its output, its input, its processes and its end.

use std::pin::Pin;
use std::time::{Duration, Instant};

use bollard::container::{AttachContainerResults, LogOutput};
use bollard::errors::Error::DockerContainerWaitError;
use bollard::models::EventMessage;
use bollard::query_parameters::{
    AttachContainerOptions, EventsOptions, InspectContainerOptions, KillContainerOptions,
    ResizeContainerTTYOptions, StartContainerOptions, TopOptions, WaitContainerOptions,
};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::io::AsyncWrite;

use super::{Container, call};
use crate::error::{Context, Error, Result};
use crate::rt::streamed::{Output, feed};
use crate::rt::{self, stream};
use crate::text::printable;

pub struct Running<'a> {
    container: &'a Container,
    output: Pin<Box<dyn Stream<Item = Result<LogOutput, bollard::errors::Error>> + Send>>,
    input: Option<Pin<Box<dyn AsyncWrite + Send>>>,
}

impl Container {
    pub fn start(&self) -> Result<Running<'_>> {
        let attached = rt::wait(self.attach_and_start())??;
        Ok(Running { container: self, output: attached.output.fuse().boxed(), input: Some(attached.input) })
    }

    pub(super) fn attach_and_start(&self) -> impl Future<Output = Result<AttachContainerResults>> + use<> {
        let (docker, id) = (self.engine.docker.clone(), self.id.clone());
        let options = AttachContainerOptions {
            stream: true,
            stdin: self.stdin,
            stdout: true,
            stderr: true,
            // The default, Ctrl-P Ctrl-Q, would swallow a shell's "previous command".
            detach_keys: self.stdin.then(|| "ctrl-^,ctrl-^,ctrl-^".to_owned()),
            ..Default::default()
        };
        async move {
            let attached =
                docker.attach_container(&id, Some(options)).await.context("attaching to a container")?;
            docker
                .start_container(&id, None::<StartContainerOptions>)
                .await
                .context("starting a container")?;
            Ok(attached)
        }
    }

    /// Runs the container to its end, and returns its status.
    pub fn run(&self, mut output: impl FnMut(&[u8]) -> Result<()>) -> Result<i64> {
        let mut running = self.start()?;
        running.follow(None, |_, bytes| output(bytes))?;
        running.status()
    }

    /// Runs a container that must succeed, and returns the little that it prints.
    pub fn output(&self) -> Result<String> {
        let mut bytes = Vec::new();
        let status = self.run(|more| {
            bytes.extend(more.iter().take((16 << 20) - bytes.len()));
            Ok(())
        })?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        if status == 0 {
            return Ok(text);
        }
        let last_line = printable(text.lines().last().unwrap_or_default());
        Err(Error::environment(format!("its container exited with status {status}")).output(&last_line))
    }

    /// A `ps` listing of the container's processes, with its heading.
    pub fn processes(&self) -> Result<Vec<String>> {
        let options = TopOptions { ps_args: "-o pid,stat,pcpu,rss,wchan:24,args".to_owned() };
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
        let docker = &self.engine.docker;
        let container = call(docker.inspect_container(&self.id, None::<InspectContainerOptions>))?;
        let state = container.state.unwrap_or_default();
        if state.oom_killed == Some(true) {
            return Ok(true);
        }
        // Not every engine sets that flag when the victim was not the first process.
        let time = |text: Option<String>| {
            let time: jiff::Timestamp = text?.parse().ok()?;
            (time.as_second() > 0).then(|| format!("{}.{:09}", time.as_second(), time.subsec_nanosecond()))
        };
        // Its start can be recorded after its end, if it ended at once.
        let (Some(since), Some(until)) = (time(container.created), time(state.finished_at)) else {
            return Ok(false);
        };
        Ok(call(self.memory_kills(since, Some(until)).try_next())?.is_some())
    }

    /// The same for a container that is running or gone, and so has no end to look up to.
    pub fn has_run_out_of_memory(&self) -> bool {
        let mut kills = self.memory_kills("1".to_owned(), None);
        matches!(rt::finish_within(Duration::from_secs(1), kills.next()), Ok(Some(Some(Ok(_)))))
    }

    fn memory_kills(
        &self,
        since: String,
        until: Option<String>,
    ) -> BoxStream<'_, Result<EventMessage, bollard::errors::Error>> {
        let filters = [("container", self.id.as_str()), ("event", "oom")];
        let filters = Some(
            filters.into_iter().map(|(name, value)| (name.to_owned(), vec![value.to_owned()])).collect(),
        );
        self.engine.docker.events(Some(EventsOptions { since: Some(since), until, filters })).boxed()
    }
}

impl Running<'_> {
    /// Hands over output until it ends, or until `deadline`. Returns whether it has ended.
    pub fn follow(
        &mut self,
        deadline: Option<Instant>,
        mut sink: impl FnMut(Output, &[u8]) -> Result<()>,
    ) -> Result<bool> {
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let next = rt::wait(async {
                match deadline {
                    Some(deadline) => tokio::time::timeout_at(deadline.into(), self.output.next()).await.ok(),
                    None => Some(self.output.next().await),
                }
            })?;
            match next.map(Option::transpose).transpose().context("reading a container's output")? {
                Some(Some(output)) => {
                    let (stream, bytes) = split(output);
                    sink(stream, &bytes)?;
                }
                Some(None) => return Ok(true),
                None => break,
            }
        }
        Ok(false)
    }

    /// Waits for the container's exit status.
    pub fn status(&self) -> Result<i64> {
        let mut waiting =
            self.container.engine.docker.wait_container(&self.container.id, None::<WaitContainerOptions>);
        match rt::wait(waiting.next())? {
            Some(Ok(response)) => Ok(response.status_code),
            Some(Err(DockerContainerWaitError { code, .. })) => Ok(code),
            Some(Err(error)) => Err(error.into()),
            None => Err(Error::environment("the engine went away")),
        }
        .context("waiting for a container")
    }

    /// Signals the first process. One that has just ended is no error.
    pub fn signal(&self, signal: &str) {
        let options = KillContainerOptions { signal: signal.to_owned() };
        let _ = call(self.container.engine.docker.kill_container(&self.container.id, Some(options)));
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let options = ResizeContainerTTYOptions { h: rows.into(), w: columns.into() };
        let _ = call(self.container.engine.docker.resize_container_tty(&self.container.id, options));
    }

    pub fn feed(&mut self, input: stream::Body) -> Result<()> {
        let Some(container) = self.input.take() else { return Ok(()) };
        rt::wait(async { feed(input, container) })
    }
}

pub(super) fn split(output: LogOutput) -> (Output, Bytes) {
    (
        if matches!(output, LogOutput::StdErr { .. }) { Output::Stderr } else { Output::Stdout },
        output.into_bytes(),
    )
}
