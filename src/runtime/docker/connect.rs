//! Where an engine is. By default it is found as the docker CLI finds it.

use std::path::PathBuf;
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;

use super::ssh::Tunnel;
use crate::error::{Context, Error, Result};
use crate::oci::Digest;
use crate::rt;
use crate::text::without_credentials;

/// Loading or exporting a ROCm image can take this long, and Ctrl-C ends any wait.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

const DEFAULT_SOCKET: &str = "unix:///var/run/docker.sock";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Such as `ssh://node1` or `unix:///var/run/docker.sock`.
    pub address: String,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`.
    certificates: Option<PathBuf>,
}

impl Endpoint {
    /// The one that `DOCKER_HOST` or the Docker context names.
    pub fn chosen() -> Result<Self> {
        Ok(match var("DOCKER_HOST") {
            Some(address) => Self {
                address,
                certificates: var("DOCKER_TLS_VERIFY").map(|_| certificate_folder()),
            },
            None => context()?.unwrap_or(Self {
                address: DEFAULT_SOCKET.to_owned(),
                certificates: None,
            }),
        })
    }

    /// One of `--hosts`. A bare name means ssh, and `tcp://` means TLS unless `DOCKER_TLS_VERIFY` is 0.
    pub fn of_host(text: &str) -> Result<Self> {
        let address = if text.contains("://") {
            text.to_owned()
        } else {
            format!("ssh://{text}")
        };
        match address.split_once("://") {
            Some(("ssh" | "unix", rest)) if !rest.is_empty() => Ok(Self {
                address,
                certificates: None,
            }),
            Some(("tcp", rest)) if !rest.is_empty() => {
                let is_plain = var("DOCKER_TLS_VERIFY").is_some_and(|verify| verify == "0");
                let (host, port) = rest
                    .rsplit_once(':')
                    .unwrap_or((rest, if is_plain { "2375" } else { "2376" }));
                let own = certificate_folder().join(host);
                let folder = if own.is_dir() {
                    own
                } else {
                    certificate_folder()
                };
                Ok(Self {
                    address: format!("tcp://{host}:{port}"),
                    certificates: (!is_plain).then_some(folder),
                })
            }
            _ => Err(
                Error::input(format!("`{}` is not a host", without_credentials(text)))
                    .help("write NAME, ssh://USER@NAME:PORT, tcp://NAME:PORT or unix:///PATH"),
            ),
        }
    }

    /// Whether it shares this machine's kernel, and so its GPUs.
    pub fn is_local(&self) -> bool {
        self.address.starts_with("unix://")
    }

    pub(super) fn connect(&self) -> Result<(Docker, Option<Tunnel>)> {
        let Self {
            address,
            certificates,
        } = self;
        let tunnel = address
            .strip_prefix("ssh://")
            .map(Tunnel::open)
            .transpose()?;
        let connected = rt::wait(async {
            let docker = match (
                &tunnel,
                certificates
                    .as_ref()
                    .filter(|_| address.starts_with("tcp://")),
            ) {
                (Some(tunnel), _) => {
                    Docker::connect_with_host(&format!("unix://{}", tunnel.socket().display()))
                }
                (_, Some(folder)) => {
                    let [key, cert, ca] =
                        ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                    Docker::connect_with_ssl(address, &key, &cert, &ca, 0, API_DEFAULT_VERSION)
                }
                _ => Docker::connect_with_host(address),
            };
            // Asking for its version has an engine run three programs, and bollard puts none in a request.
            let docker = docker?.with_timeout(Duration::from_secs(30));
            docker.ping().await.map(|_| docker)
        })?;
        let docker = connected
            .context(format_args!(
                "cannot reach the container engine at {}",
                without_credentials(address)
            ))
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
        Ok((docker.with_timeout(PATIENCE), tunnel))
    }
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

fn context() -> Result<Option<Endpoint>> {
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
    Ok(Some(Endpoint {
        address,
        certificates: certificates.exists().then_some(certificates),
    }))
}
