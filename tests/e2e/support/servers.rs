//! Servers on loopback: a file server that can misbehave, a real registry, and a link to it that can break.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Child;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::tokens::TokenService;
use super::{Project, wait_until};

pub fn listen(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, serve) = (listener.local_addr().unwrap().to_string(), Arc::new(serve));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
    address
}

/// The local engine under a `tcp://` address, which rocstack must take for another machine.
pub fn engine_over_tcp() -> String {
    faulty_engine(|_| None)
}

/// The same, but a request whose first line `refuse` has a message for gets that as the engine's error.
pub fn faulty_engine(
    refuse: impl Fn(&str) -> Option<&'static str> + Send + Sync + 'static,
) -> String {
    let address = listen(move |client| {
        let socket =
            std::env::var("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".to_owned());
        let engine =
            std::os::unix::net::UnixStream::connect(socket.trim_start_matches("unix://")).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (
                    std::io::copy(&mut &engine, &mut &client),
                    client.shutdown(Shutdown::Both),
                )
            });
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = (&client).read(&mut buffer) {
                if let Some(message) = refuse(&String::from_utf8_lossy(&buffer[..length.min(100)]))
                {
                    let body = format!("{{\"message\": \"{message}\"}}");
                    let head = format!(
                        "HTTP/1.1 500 Error\r\nConnection: close\r\nContent-Length: {}",
                        body.len()
                    );
                    let _ = write!(&client, "{head}\r\n\r\n{body}");
                    let _ = std::io::copy(&mut &client, &mut std::io::sink());
                } else if (&engine).write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            let _ = engine.shutdown(Shutdown::Write);
        });
    });
    format!("tcp://{address}")
}

/// The lines of a request's head.
pub fn request_head(stream: &TcpStream) -> Vec<String> {
    BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect()
}

pub struct Files {
    pub url: String,
    /// Each as "PATH OFFSET".
    pub requests: Arc<Mutex<Vec<String>>>,
    /// No answer holds more bytes of its body than this.
    pub cut_after: Arc<AtomicUsize>,
}

impl Files {
    pub fn serve(folder: PathBuf) -> Self {
        Self::start(folder, None)
    }

    /// Serves only a client that has this `USER:PASSWORD`.
    pub fn serve_behind_login(folder: PathBuf, login: &str) -> Self {
        Self::start(
            folder,
            Some(format!(": Basic {}", BASE64_STANDARD.encode(login))),
        )
    }

    fn start(folder: PathBuf, login: Option<String>) -> Self {
        let (requests, cut_after) = (
            Arc::new(Mutex::new(Vec::new())),
            Arc::new(AtomicUsize::new(usize::MAX)),
        );
        let (seen, limit) = (requests.clone(), cut_after.clone());
        let address = listen(move |mut stream| {
            let head = request_head(&stream);
            let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else {
                return;
            };
            let range = head.iter().find_map(|line| {
                line.to_lowercase()
                    .strip_prefix("range: bytes=")?
                    .trim_end_matches('-')
                    .parse()
                    .ok()
            });
            seen.lock()
                .unwrap()
                .push(format!("{path} {}", range.unwrap_or(0)));
            let is_refused = |login: &String| !head.iter().any(|line| line.ends_with(login));
            let (mut file, mut kind) = (folder.join(&path[1..]), "application/octet-stream");
            if file.is_dir() {
                (file, kind) = (file.join("index.html"), "text/html");
            }
            let (status, body) = match (std::fs::read(file), range) {
                _ if login.as_ref().is_some_and(is_refused) => ("401 Unauthorized", Vec::new()),
                (Ok(body), Some(offset)) => ("206 Partial Content", body[offset..].to_vec()),
                (Ok(body), None) => ("200 OK", body),
                (Err(_), _) => ("404 Not Found", Vec::new()),
            };
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(
                &[head.as_bytes(), &body[..body.len().min(limit.load(SeqCst))]].concat(),
            );
        });
        Self {
            url: format!("http://{address}"),
            requests,
            cut_after,
        }
    }

    /// The requests since this was last called.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// Debian's docker-registry.
pub struct Registry {
    pub address: String,
    pub home: Project,
    process: Arc<Mutex<Option<Child>>>,
}

impl Registry {
    pub fn start() -> Self {
        Self::with(Project::new(), "", "")
    }

    /// With TLS from the authority in `ca.crt`, and the user `ci` with the password `right`.
    pub fn secured() -> Self {
        let home = Project::new();
        home.sh("htpasswd -Bbc users ci right
            new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
            $new -subj /CN=authority -keyout ca.key -out ca.crt
            $new -subj /CN=registry -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
        Self::with(
            home,
            ", tls: {certificate: tls.crt, key: tls.key}",
            "auth: {htpasswd: {realm: test, path: users}}",
        )
    }

    pub fn with_tokens(tokens: &TokenService) -> Self {
        Self::with(Project::new(), "", &tokens.auth)
    }

    pub fn with(home: Project, tls: &str, auth: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string();
        home.write("config.yml", format!("version: 0.1\nstorage: {{filesystem: {{rootdirectory: data}}}}\nhttp: {{addr: '{address}'{tls}}}\n{auth}\n"));
        let registry = Self {
            address,
            home,
            process: Arc::default(),
        };
        registry.restart();
        registry
    }

    pub fn restart(&self) {
        self.stop();
        *self.process.lock().unwrap() = Some(
            self.home
                .command("exec docker-registry serve config.yml >>log 2>&1")
                .spawn()
                .unwrap(),
        );
        wait_until("the registry listens", || {
            TcpStream::connect(&self.address).is_ok()
        });
    }

    pub fn stop(&self) {
        kill(&self.process);
    }

    /// How many blobs have been uploaded to it.
    pub fn uploads(&self) -> usize {
        self.home
            .read("log")
            .lines()
            .filter(|line| line.contains("\"PUT ") && line.contains("/blobs/uploads/"))
            .count()
    }

    /// Flips a byte in the middle of its largest blob. A second call mends it.
    pub fn flip_a_byte(&self) {
        let path =
            self.home.path(&self.home.sh(
                "find data -name data -type f -printf '%s %p\\n' | sort -n | tail -n 1 | cut -d ' ' -f 2",
            ));
        let mut bytes = std::fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        std::fs::write(path, bytes).unwrap();
    }

    /// Another address for it, through which it is killed once `bytes` have gone one way on a connection.
    pub fn doomed(&self, bytes: u64) -> String {
        let (address, process) = (self.address.clone(), self.process.clone());
        listen(move |client| {
            let Ok(server) = TcpStream::connect(&address) else {
                return;
            };
            std::thread::scope(|scope| {
                for (from, mut to) in [(&client, &server), (&server, &client)] {
                    let process = &process;
                    scope.spawn(move || {
                        if std::io::copy(&mut from.take(bytes), &mut to)
                            .is_ok_and(|copied| copied == bytes)
                        {
                            kill(process);
                        }
                        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                    });
                }
            });
        })
    }
}

fn kill(process: &Mutex<Option<Child>>) {
    if let Some(mut child) = process.lock().unwrap().take() {
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.stop();
    }
}
