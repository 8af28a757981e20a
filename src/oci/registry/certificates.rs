//! A registry's own authorities and client certificate, from where Docker and Podman keep them.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustls::ClientConfig;

use super::RegistryAccess;
use crate::error::{Error, Result};
use crate::rt::file::env_path;
use crate::rt::tls;

/// The folders that may have a `certs.d`: the user's, and then the machine's.
fn homes() -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let config = env_path("XDG_CONFIG_HOME").unwrap_or(home.join(".config"));
    vec![
        config.join("docker"),
        env_path("DOCKER_CONFIG").unwrap_or(home.join(".docker")),
        config.join("containers"),
        "/etc/docker".into(),
        "/etc/containers".into(),
    ]
}

/// Each `NAME.crt` is an authority. `NAME.cert` and `NAME.key` are a client's pair, of which the first counts.
pub fn tls_for(registry: &str, access: &RegistryAccess) -> Result<ClientConfig> {
    let mut authorities = Vec::new();
    for path in &access.authorities {
        let certificates = tls::read_certificates(path)?;
        if certificates.is_empty() {
            let path = path.display();
            return Err(Error::input(format!(
                "--registry-ca {path} has no PEM certificate"
            )));
        }
        authorities.extend(certificates);
    }
    // A file there may be for the engine alone.
    let is_forbidden = |path: &Path| {
        let opened = std::fs::File::open(path);
        opened.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
    };
    let mut identity = None;
    for home in homes() {
        let files = home.join("certs.d").join(registry).read_dir();
        let files = files
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.path());
        for path in files.filter(|path| !is_forbidden(path)).sorted() {
            let (extension, key) = (
                path.extension().unwrap_or_default(),
                path.with_extension("key"),
            );
            if extension == "crt" {
                authorities.extend(tls::read_certificates(&path)?);
            } else if extension == "cert" && identity.is_none() && !is_forbidden(&key) {
                identity = Some((tls::read_certificates(&path)?, tls::read_key(&key)?));
            }
        }
    }
    tls::config(&authorities, identity)
}
