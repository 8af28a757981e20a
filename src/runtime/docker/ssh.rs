//! An engine over ssh, reached as the docker CLI reaches it: each connection to a private socket here
//! becomes the input and output of `docker system dial-stdio` there.

use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::rt;

/// Nobody is there to type a password, a dead link must show, and one handshake serves all calls.
const OPTIONS: [&str; 6] = [
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=5",
    "ControlMaster=auto",
    "ControlPersist=5",
];

pub struct Tunnel(tempfile::TempDir);

impl Tunnel {
    /// `address` is `[USER@]HOST[:PORT][/SOCKET]`.
    pub fn open(address: &str) -> Result<Self> {
        let private = PermissionsExt::from_mode(0o700);
        // Not $TMPDIR: a socket's path is limited to about 100 bytes.
        let tunnel = Self(
            tempfile::Builder::new()
                .prefix("rocstack-ssh")
                .permissions(private)
                .tempdir_in("/tmp")?,
        );
        let listener = UnixListener::bind(tunnel.socket())?;
        let folder = tunnel.0.path().to_owned();
        let arguments = arguments(address);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let folder = folder.clone();
                let arguments = arguments.clone();
                std::thread::spawn(move || {
                    if let Err(error) = serve(&client, &folder, &arguments) {
                        let _ = std::fs::write(folder.join("log"), error.message);
                    }
                });
            }
        });
        Ok(tunnel)
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().join("engine")
    }

    /// The start of ssh's error output.
    pub fn log(&self) -> String {
        let log = std::fs::read(self.0.path().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&log)
            .lines()
            .take(20)
            .map(crate::text::printable)
            .join("\n")
    }
}

fn serve(client: &UnixStream, folder: &Path, arguments: &[String]) -> Result<(), Error> {
    let mut ssh = Command::new("ssh");
    ssh.args(OPTIONS.into_iter().flat_map(|option| ["-o", option]))
        .arg("-S")
        .arg(folder.join("master"));
    // ssh gets its own process group: after Ctrl-C, containers are still removed through it.
    ssh.args(arguments).process_group(0);
    ssh.stdin(OwnedFd::from(client.try_clone()?))
        .stdout(OwnedFd::from(client.try_clone()?));
    ssh.stderr(
        std::fs::File::options()
            .create(true)
            .append(true)
            .open(folder.join("log"))?,
    );
    ssh.status()
        .map_err(|error| rt::process::missing(&ssh, &error))?;
    Ok(client.shutdown(std::net::Shutdown::Both)?)
}

fn arguments(address: &str) -> Vec<String> {
    let (destination, socket) = address.split_at(address.find('/').unwrap_or(address.len()));
    let engine = (socket.len() > 1).then(|| format!("--host=unix://{socket}"));
    let remote = ["docker"]
        .into_iter()
        .chain(engine.as_deref())
        .chain(["system", "dial-stdio"]);
    vec![
        "-T".into(),
        "--".into(),
        format!("ssh://{destination}"),
        crate::text::shell_words(remote),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_is_never_an_option_or_a_command() {
        assert_eq!(
            super::arguments("-me@node:2/run/a b;c"),
            [
                "-T",
                "--",
                "ssh://-me@node:2",
                "docker '--host=unix:///run/a b;c' system dial-stdio"
            ]
        );
    }
}
