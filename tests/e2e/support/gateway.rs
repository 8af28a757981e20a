//! A gateway in front of a registry. Like most, it takes a whole request before it passes that on.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use super::servers::listen;

#[derive(Clone, Debug)]
pub struct Request {
    /// "PUT /v2/a/manifests/1"
    pub line: String,
    pub head: String,
    /// Of its body.
    pub length: u64,
}

/// What the gateway does with a request.
pub enum Action {
    Pass,
    /// Answers with this status line, and any headers after it. The registry hears nothing.
    Answer(&'static str),
    /// The same, once the registry has served the request.
    AnswerLate(&'static str),
    /// Drops the connection after this many bytes of the request's body.
    CutRequest(u64),
    /// Drops the connection after this many bytes of the answer.
    CutAnswer(u64),
    /// Says nothing until the client leaves.
    Stall,
}

#[derive(Default)]
pub struct Traffic {
    pub requests: Vec<Request>,
    /// Bytes of requests' bodies.
    pub received: u64,
    /// Bytes of answers.
    pub sent: u64,
}

pub struct Gateway {
    pub address: String,
    traffic: Arc<Mutex<Traffic>>,
}

impl Gateway {
    /// `decide` sees each request, and the traffic before it.
    pub fn start(
        registry: &str,
        decide: impl FnMut(&Request, &Traffic) -> Action + Send + 'static,
    ) -> Self {
        let traffic = Arc::new(Mutex::new(Traffic::default()));
        let (registry, seen, decide) = (registry.to_owned(), traffic.clone(), Mutex::new(decide));
        let address = listen(move |client| {
            let mut reader = BufReader::new(&client);
            let Some(request) = read_head(&mut reader) else {
                return;
            };
            let action = {
                let mut traffic = seen.lock().unwrap();
                let action = decide.lock().unwrap()(&request, &traffic);
                traffic.requests.push(request.clone());
                action
            };
            let _ = serve(&request, action, reader, &registry, &seen);
        });
        Self { address, traffic }
    }

    /// The traffic since this was last called.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.traffic.lock().unwrap())
    }
}

/// `None` for anything but HTTP, such as an attempt at TLS.
pub fn read_head(reader: &mut impl BufRead) -> Option<Request> {
    if !reader.fill_buf().ok()?.first()?.is_ascii_uppercase() {
        return None;
    }
    let lines = reader.lines().map_while(Result::ok);
    let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length = lines.iter().find_map(|line| {
        let line = line.to_lowercase();
        line.strip_prefix("content-length: ")?.parse().ok()
    });
    Some(Request {
        line: lines.first()?.replace(" HTTP/1.1", ""),
        head: lines.join("\r\n"),
        length: length.unwrap_or(0),
    })
}

fn serve(
    request: &Request,
    action: Action,
    mut reader: BufReader<&TcpStream>,
    registry: &str,
    traffic: &Mutex<Traffic>,
) -> std::io::Result<()> {
    let mut client = *reader.get_ref();
    let wanted = match action {
        Action::CutRequest(bytes) => bytes.min(request.length),
        _ => request.length,
    };
    let mut body = Vec::new();
    reader.by_ref().take(wanted).read_to_end(&mut body)?;
    traffic.lock().unwrap().received += body.len() as u64;

    let forward = || {
        let mut server = TcpStream::connect(registry)?;
        write!(server, "{}\r\nConnection: close\r\n\r\n", request.head)?;
        server.write_all(&body)?;
        std::io::Result::Ok(server)
    };
    let mut relay = |limit| {
        let sent = std::io::copy(&mut forward()?.take(limit), &mut client)?;
        traffic.lock().unwrap().sent += sent;
        Ok(())
    };
    match action {
        Action::Pass => relay(u64::MAX),
        Action::CutAnswer(bytes) => relay(bytes),
        Action::Answer(status) => answer(client, status, ""),
        Action::AnswerLate(status) => {
            std::io::copy(&mut forward()?, &mut std::io::sink())?;
            answer(client, status, "")
        }
        Action::CutRequest(_) => Ok(()),
        Action::Stall => std::io::copy(&mut reader, &mut std::io::sink()).map(drop),
    }
}

pub fn answer(mut client: &TcpStream, status: &str, body: &str) -> std::io::Result<()> {
    let length = body.len();
    write!(
        client,
        "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )
}
