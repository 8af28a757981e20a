//! Finds an engine as the docker CLI does, and connects to it.

use std::path::PathBuf;
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;

use super::ApiError;
use super::ssh::Tunnel;
use crate::error::{Context, Error, Result};
use crate::oci::Digest;
use crate::rt;
use crate::text::without_credentials;

/// Loading or exporting a ROCm image can take this long, and Ctrl-C ends any wait.
const CALL_TIME_LIMIT: Duration = Duration::from_secs(24 * 3600);

const DEFAULT_SOCKET: &str = "unix:///var/run/docker.sock";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Such as `ssh://node1` or `unix:///var/run/docker.sock`.
    pub address: String,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`.
    certificates: Option<PathBuf>,
    /// The engine is one of `--hosts`, and not the one that builds.
    pub is_named_host: bool,
}

impl Endpoint {
    /// The engine that `DOCKER_HOST` or the Docker context names.
    pub fn chosen() -> Result<Self> {
        let (address, certificates) = match var("DOCKER_HOST") {
            Some(address) => (
                address,
                var("DOCKER_TLS_VERIFY").map(|_| certificate_folder()),
            ),
            None => context()?.unwrap_or((DEFAULT_SOCKET.to_owned(), None)),
        };
        Ok(Self {
            address,
            certificates,
            is_named_host: false,
        })
    }

    /// The engine of one of `--hosts`. A bare name means ssh, and `tcp://` means TLS unless `DOCKER_TLS_VERIFY` is 0.
    pub fn of_host(text: &str) -> Result<Self> {
        let (address, certificates) = match text.split_once("://").unwrap_or(("ssh", text)) {
            (scheme @ ("ssh" | "unix"), rest) if !rest.is_empty() => {
                (format!("{scheme}://{rest}"), None)
            }
            ("tcp", rest) if !rest.is_empty() => {
                let is_plain = var("DOCKER_TLS_VERIFY").is_some_and(|verify| verify == "0");
                let default_port = if is_plain { "2375" } else { "2376" };
                let (host, port) = rest.rsplit_once(':').unwrap_or((rest, default_port));
                let mut folder = certificate_folder();
                if folder.join(host).is_dir() {
                    folder.push(host);
                }
                (
                    format!("tcp://{host}:{port}"),
                    (!is_plain).then_some(folder),
                )
            }
            _ => {
                let message = format!("`{}` is not a host", without_credentials(text));
                return Err(Error::input(message)
                    .help("write NAME, ssh://USER@NAME:PORT, tcp://NAME:PORT or unix:///PATH"));
            }
        };
        Ok(Self {
            address,
            certificates,
            is_named_host: true,
        })
    }

    /// Whether the user has named this engine, by `DOCKER_HOST` or a context.
    pub fn is_asked_for(&self) -> bool {
        var("DOCKER_HOST").is_some() || self.address != DEFAULT_SOCKET
    }

    /// Whether the engine shares this machine's kernel, and so its GPUs.
    pub fn is_local(&self) -> bool {
        self.address.starts_with("unix://")
    }

    /// A client that has sent nothing yet.
    pub(super) fn client(&self, tunnel: Option<&Tunnel>) -> Result<Docker, ApiError> {
        let address = &self.address;
        let docker = match (tunnel, &self.certificates) {
            (Some(tunnel), _) => {
                Docker::connect_with_host(&format!("unix://{}", tunnel.socket().display()))
            }
            (_, Some(folder)) if address.starts_with("tcp://") => {
                let [key, cert, ca] =
                    ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                Docker::connect_with_ssl(address, &key, &cert, &ca, 0, API_DEFAULT_VERSION)
            }
            // bollard would turn TLS on for any value of DOCKER_TLS_VERIFY.
            _ if address.starts_with("tcp://") => {
                Docker::connect_with_http(address, 0, API_DEFAULT_VERSION)
            }
            _ => Docker::connect_with_host(address),
        };
        let docker = with_request_hook(docker?, without_credentials(address));
        Ok(docker.with_timeout(Duration::from_secs(30)))
    }

    pub(super) fn connect(&self) -> Result<(Docker, Option<Tunnel>)> {
        let (address, certificates) = (&self.address, &self.certificates);
        let shown = without_credentials(address);
        let tunnel = address
            .strip_prefix("ssh://")
            .map(Tunnel::open)
            .transpose()?;
        let connected = rt::wait(async {
            let docker = self.client(tunnel.as_ref())?;
            // Use ping, not version negotiation: `/version` is slow, and bollard sends no API version anyway.
            docker.ping().await.map(|_| docker)
        })?;
        let docker = connected
            .context(format_args!("cannot reach the container engine at {shown}"))
            .map_err(|error| match (&tunnel, certificates) {
                (Some(tunnel), _) => error.output(&tunnel.log()).help(
                    "`ssh HOST docker version` must work there without a password or a question",
                ),
                (_, Some(folder)) => error.help(format!(
                    "TLS takes ca.pem, cert.pem and key.pem from {}",
                    folder.display()
                )),
                _ => error.help(
                    "start Docker, join the `docker` group, or point DOCKER_HOST at an engine",
                ),
            })?;
        Ok((docker.with_timeout(CALL_TIME_LIMIT), tunnel))
    }
}

/// Logs every call, by its path and query only: variables are in a request's body, and logins in its headers.
fn with_request_hook(docker: Docker, engine: String) -> Docker {
    docker.with_request_modifier(move |mut request| {
        let uri = request.uri();
        tracing::debug!(%engine, query = uri.query(), "{} {}", request.method(), uri.path());
        // bollard writes a login in plain base64, and an engine ignores any but the URL-safe kind.
        if let Some(login) = request.headers_mut().get_mut("x-registry-auth")
            && let Ok(plain) = login.to_str()
            && let Ok(safe) = plain.replace('+', "-").replace('/', "_").parse()
        {
            *login = safe;
        }
        request
    })
}

fn certificate_folder() -> PathBuf {
    var("DOCKER_CERT_PATH").map_or_else(config_folder, PathBuf::from)
}

fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn config_folder() -> PathBuf {
    var("DOCKER_CONFIG").map_or_else(
        || std::env::home_dir().unwrap_or_default().join(".docker"),
        PathBuf::from,
    )
}

/// The address and certificates of the current Docker context, unless that is the default one.
fn context() -> Result<Option<(String, Option<PathBuf>)>> {
    let folder = config_folder();
    let field = |file: PathBuf, pointer: &str| {
        let json: Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
        Some(json.pointer(pointer)?.as_str()?.to_owned())
    };
    let name =
        var("DOCKER_CONTEXT").or_else(|| field(folder.join("config.json"), "/currentContext"));
    let Some(name) = name.filter(|name| !matches!(name.as_str(), "" | "default")) else {
        return Ok(None);
    };
    let id = Digest::of(&name).hex();
    let address = field(
        folder.join("contexts/meta").join(&id).join("meta.json"),
        "/Endpoints/docker/Host",
    )
    .ok_or_else(|| {
        Error::environment(format!("there is no Docker context `{name}`"))
            .help("see `docker context ls`")
    })?;
    let certificates = folder.join("contexts/tls").join(&id).join("docker");
    Ok(Some((
        address,
        certificates.exists().then_some(certificates),
    )))
}
