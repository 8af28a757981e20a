//! A running Pod: the heartbeat that keeps it alive, and the commands that run in it.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use kube::Client;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::sync::CancellationToken;

use super::api::Api;
use super::manifest::CONTAINER;
use super::socket::{self, Resizer};
use super::trailer::Trailer;
use crate::error::{Error, Result};
use crate::rt::running::{Channel, Process, ProcessEvent};
use crate::rt::stream::Body;
use crate::rt::transcript::Transcript;
use crate::rt::{self, lock};
use crate::text::Lines;

const BEAT_INTERVAL: Duration = Duration::from_secs(2);
/// As long as `hold.sh` waits for a heartbeat.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Heard {
    /// The PID of `hold.sh` in the Pod, and when it last answered.
    holder: Option<(String, Instant)>,
    why_lost: Option<Error>,
}

/// The connection to a running Pod. Dropping it ends the Pod.
pub struct Link {
    client: Client,
    /// The Pod's path in the API.
    path: String,
    heard: Arc<Mutex<Heard>>,
    /// Cancelled once the Pod is lost, which ends every wait for that Pod.
    lost: CancellationToken,
    terminal: Arc<Mutex<Option<Resizer>>>,
}

impl Link {
    /// Starts the heartbeat, and does not wait for an answer.
    pub fn open(api: &Api, pod: &str) -> Result<Self> {
        let link = Self {
            client: api.client.clone(),
            path: api.path("pods", &format!("/{pod}")),
            heard: Arc::default(),
            lost: CancellationToken::new(),
            terminal: Arc::default(),
        };
        let request = format!(
            "{}/attach?container={CONTAINER}&stdin=true&stdout=true",
            link.path
        );
        let listening = listen(link.client.clone(), request, link.heard.clone());
        let heard = link.heard.clone();
        let lost = link.lost.clone();
        rt::runtime()?.spawn(async move {
            if let Some(Err(error)) = lost.run_until_cancelled(listening).await {
                lock(&heard).why_lost = Some(error);
            }
            lost.cancel();
        });
        Ok(link)
    }

    /// Whether the Pod has answered one of the last few heartbeats.
    pub fn answers(&self) -> bool {
        !self.lost.is_cancelled()
            && lock(&self.heard)
                .holder
                .as_ref()
                .is_some_and(|(_, when)| when.elapsed() < 4 * BEAT_INTERVAL)
    }

    pub fn why_lost(&self) -> Option<Error> {
        lock(&self.heard).why_lost.clone()
    }

    /// Ends the Pod.
    pub fn close(&self) {
        self.lost.cancel();
    }

    /// The argv that calls a function of `tasks.sh`.
    pub fn task(&self, words: &[&str]) -> Vec<String> {
        let holder = lock(&self.heard)
            .holder
            .as_ref()
            .map(|(pid, _)| pid.clone())
            .unwrap_or_default();
        [
            &["bash", "-c", include_str!("tasks.sh"), "tasks.sh", &holder],
            words,
        ]
        .concat()
        .into_iter()
        .map(String::from)
        .collect()
    }

    pub fn exec(&self, argv: &[String], input: Option<Body>, has_terminal: bool) -> Process {
        let token = format!("{:016x}", RandomState::new().hash_one(&self.path));
        let streams = format!(
            "stdin={}&stdout=true&stderr={}&tty={has_terminal}",
            input.is_some(),
            !has_terminal
        );
        let mut request = format!("{}/exec?container={CONTAINER}&{streams}", self.path);
        for word in ["bash", "-c", include_str!("exec.sh"), "exec.sh", &token]
            .into_iter()
            .chain(argv.iter().map(String::as_str))
        {
            request += &format!("&command={}", utf8_percent_encode(word, NON_ALPHANUMERIC));
        }
        let connecting = socket::connect(self.client.clone(), request, input);
        let terminal = has_terminal.then(|| self.terminal.clone());
        let events = stream::once(connecting).flat_map(move |socket| match socket {
            Err(error) => stream::iter([ProcessEvent::Exited(Err(error))]).boxed(),
            Ok(socket) => {
                if let Some(terminal) = &terminal {
                    *lock(terminal) = Some(socket.resizer);
                }
                events_of(socket.output, &token, has_terminal)
            }
        });
        let when_lost = stream::iter([ProcessEvent::Exited(Err(Error::environment(
            "its Pod has ended, or no longer answers",
        )))]);
        Process::until_exit(
            events
                .take_until(self.lost.clone().cancelled_owned())
                .chain(when_lost),
        )
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        if let Some(terminal) = &*lock(&self.terminal) {
            terminal.resize(rows, columns);
        }
    }

    /// Gives `sink` the standard output of a command, and returns its status and the end of its errors.
    pub fn run(
        &self,
        argv: &[String],
        input: Option<Body>,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<(i64, String)> {
        let mut errors = Transcript::default();
        let status = self
            .exec(argv, input, false)
            .finish(&mut |channel, bytes| match channel {
                Channel::Stdout => sink(bytes),
                Channel::Stderr => errors.write(bytes, |_| ()),
            })?;
        Ok((status, errors.tail()))
    }

    /// The standard output of a command that must succeed.
    pub fn output(&self, argv: &[String], input: Option<Body>) -> Result<String> {
        let mut output = Vec::new();
        let (status, errors) = self.run(argv, input, |bytes| {
            output.extend(bytes.iter().take((16 << 20) - output.len()));
            Ok(())
        })?;
        if status != 0 {
            return Err(Error::environment(format!(
                "a command in its Pod exited with status {status}"
            ))
            .output(&errors)
            .help("on Kubernetes, an image needs bash, tar and the core utilities"));
        }
        Ok(String::from_utf8_lossy(&output).into_owned())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

/// Sends heartbeats and records their answers, until the Pod stops answering.
async fn listen(client: Client, request: String, heard: Arc<Mutex<Heard>>) -> Result<()> {
    let beats = stream::unfold(Duration::ZERO, |pause| async move {
        tokio::time::sleep(pause).await;
        Some((Ok(Bytes::from_static(b"\n")), BEAT_INTERVAL))
    });
    let silent = |_| Error::environment("it stopped answering");
    let mut socket = tokio::time::timeout(
        SILENCE_LIMIT,
        socket::connect(client, request, Some(beats.boxed())),
    )
    .await
    .map_err(silent)??;
    let mut lines = Lines::default();
    while let Some(output) = tokio::time::timeout(SILENCE_LIMIT, socket.output.next())
        .await
        .map_err(silent)?
    {
        lines.feed(&output?.1, |pid| {
            lock(&heard).holder = Some((pid.to_owned(), Instant::now()))
        });
    }
    Err(Error::environment("its Pod has ended"))
}

/// A command's events, from the output of `exec.sh`. A terminal has only one stream.
fn events_of(
    output: BoxStream<'static, Result<(Channel, Bytes)>>,
    token: &str,
    has_terminal: bool,
) -> BoxStream<'static, ProcessEvent> {
    let mut trailers = [Trailer::new(token), Trailer::new(token)];
    let cut = stream::iter([Err(Error::environment(
        "its stream ended before the command did",
    ))]);
    let events = output.chain(cut).flat_map(move |output| {
        let mut events = Vec::new();
        match output {
            Err(error) => events.push(ProcessEvent::Exited(Err(error))),
            Ok((channel, bytes)) => {
                let bytes = trailers[channel as usize].take(&bytes);
                events.extend((!bytes.is_empty()).then_some(ProcessEvent::Wrote(channel, bytes)));
                let [stdout, stderr] = &trailers;
                let status = stdout
                    .status
                    .filter(|_| has_terminal || stderr.status.is_some());
                events.extend(status.map(|status| ProcessEvent::Exited(Ok(status))));
            }
        }
        stream::iter(events)
    });
    stream::iter([ProcessEvent::Started]).chain(events).boxed()
}
