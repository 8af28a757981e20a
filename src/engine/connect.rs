//! Finds the engine as the docker CLI does: `DOCKER_HOST`, then the context, then the usual socket.

use std::path::PathBuf;
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::oci::Digest;
use crate::rt;
use crate::text::without_credentials;

/// Loading or exporting a ROCm image can take this long, and Ctrl-C ends any wait.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// The engine's address, and the folder of its TLS files.
pub fn endpoint() -> Result<(String, Option<PathBuf>)> {
    Ok(match var("DOCKER_HOST") {
        Some(endpoint) => {
            let folder = || var("DOCKER_CERT_PATH").map_or_else(config_folder, PathBuf::from);
            (endpoint, var("DOCKER_TLS_VERIFY").map(|_| folder()))
        }
        None => context()?.unwrap_or_else(|| ("unix:///var/run/docker.sock".to_owned(), None)),
    })
}

pub fn connect() -> Result<(Docker, String)> {
    let (endpoint, certificates) = endpoint()?;
    let connected = rt::wait(async {
        let docker = match certificates.filter(|_| endpoint.starts_with("tcp://")) {
            Some(folder) => {
                let [key, cert, ca] = ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                Docker::connect_with_ssl(&endpoint, &key, &cert, &ca, 0, API_DEFAULT_VERSION)
            }
            None => Docker::connect_with_host(&endpoint),
        };
        docker?.with_timeout(Duration::from_secs(30)).negotiate_version().await
    })?;
    let docker = connected
        .context(format_args!("cannot reach the container engine at {}", without_credentials(&endpoint)))
        .map_err(|error| {
            error.help("start Docker, join the `docker` group, or point DOCKER_HOST at an engine")
        })?;
    Ok((docker.with_timeout(PATIENCE), endpoint))
}

fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn config_folder() -> PathBuf {
    var("DOCKER_CONFIG")
        .map_or_else(|| std::env::home_dir().unwrap_or_default().join(".docker"), PathBuf::from)
}

/// The current context's endpoint and TLS folder.
fn context() -> Result<Option<(String, Option<PathBuf>)>> {
    let folder = config_folder();
    let field = |file: PathBuf, pointer: &str| {
        let json: Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
        Some(json.pointer(pointer)?.as_str()?.to_owned())
    };
    let name = var("DOCKER_CONTEXT").or_else(|| field(folder.join("config.json"), "/currentContext"));
    let Some(name) = name.filter(|name| !matches!(name.as_str(), "" | "default")) else {
        return Ok(None);
    };
    let id = Digest::of(&name).hex();
    let endpoint = field(folder.join("contexts/meta").join(&id).join("meta.json"), "/Endpoints/docker/Host")
        .ok_or_else(|| {
            Error::environment(format!("there is no Docker context `{name}`")).help("see `docker context ls`")
        })?;
    let certificates = folder.join("contexts/tls").join(&id).join("docker");
    Ok(Some((endpoint, certificates.exists().then_some(certificates))))
}
