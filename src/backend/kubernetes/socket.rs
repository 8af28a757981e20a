//! The WebSocket by which `exec` and `attach` reach a Pod. Each message starts with the number of its channel.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{SinkExt, StreamExt};
use kube::Client;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;
use tokio_util::sync::CancellationToken;

use super::api::{failure_of, message_in};
use crate::error::{Error, Result};
use crate::rt::running::Channel;
use crate::rt::stream::Body;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;
/// A load balancer drops a connection that is silent for a minute or so.
const PING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Socket {
    /// The socket is read only as fast as this stream is polled. Dropping the stream closes the connection.
    pub output: BoxStream<'static, Result<(Channel, Bytes)>>,
    pub resizer: Resizer,
}

#[derive(Clone)]
pub struct Resizer(mpsc::Sender<Vec<u8>>);

impl Resizer {
    pub fn resize(&self, rows: u16, columns: u16) {
        let size = format!(r#"{{"Width":{columns},"Height":{rows}}}"#);
        let _ = self.0.try_send([&[RESIZE], size.as_bytes()].concat());
    }
}

/// `request` is a path with its query.
pub async fn connect(client: Client, request: String, input: Option<Body>) -> Result<Socket> {
    let request = http::Request::get(request)
        .body(Vec::new())
        .map_err(Error::input)?;
    let refusal = |why: &str| {
        Error::environment(format!("the cluster refuses a stream: {why}")).help(
            "this needs Kubernetes 1.30 or later, and WebSockets through any gateway in front of it",
        )
    };
    let connection = client.connect(request).await;
    let connection = connection.map_err(|error| refusal(&failure_of(&error).error().message))?;
    if !connection.supports_stream_close() {
        return Err(refusal("its protocol cannot close standard input"));
    }
    let (mut writer, reader) = connection.into_stream().split();

    let closed = CancellationToken::new();
    let (sender, mut outgoing) = mpsc::channel::<Vec<u8>>(4);
    if let Some(input) = input {
        tokio::spawn(
            closed
                .clone()
                .run_until_cancelled_owned(feed(input, sender.clone())),
        );
    }
    let keeps_channel_open = sender.clone();
    tokio::spawn(closed.clone().run_until_cancelled_owned(async move {
        let _sender = keeps_channel_open;
        loop {
            let message = match tokio::time::timeout(PING_INTERVAL, outgoing.recv()).await {
                Ok(bytes) => Message::binary(bytes.unwrap_or_default()),
                Err(_) => Message::Ping(Bytes::new()),
            };
            if writer.send(message).await.is_err() {
                break;
            }
        }
    }));

    let close_on_drop = closed.drop_guard();
    let output = reader.filter_map(move |message| {
        let _ = &close_on_drop;
        let message = message.map_err(|error| Error::caused_by(&error));
        std::future::ready(message.and_then(output_in).transpose())
    });
    Ok(Socket {
        output: output.boxed(),
        resizer: Resizer(sender),
    })
}

async fn feed(mut input: Body, sender: mpsc::Sender<Vec<u8>>) -> Option<()> {
    while let Some(Ok(bytes)) = input.next().await {
        for chunk in bytes.chunks(32 << 10) {
            sender.send([&[STDIN], chunk].concat()).await.ok()?;
        }
    }
    sender.send(vec![CLOSE, STDIN]).await.ok()
}

fn output_in(message: Message) -> Result<Option<(Channel, Bytes)>> {
    let Message::Binary(bytes) = message else {
        return Ok(None);
    };
    match &bytes[..] {
        [STDOUT, _, ..] => Ok(Some((Channel::Stdout, bytes.slice(1..)))),
        [STDERR, _, ..] => Ok(Some((Channel::Stderr, bytes.slice(1..)))),
        // The status of a success has no message.
        [STATUS, json @ ..] => {
            message_in(json).map_or(Ok(None), |message| Err(Error::environment(message)))
        }
        _ => Ok(None),
    }
}
