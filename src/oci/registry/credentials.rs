//! Finds the login for a registry: Docker's, Podman's or Apptainer's.

use std::path::PathBuf;

use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use itertools::Itertools;

use super::Reference;
use crate::error::{Context, Error, Result};
use crate::rt;
use crate::rt::file::env_path;
use crate::text::{duration, printable};

#[derive(Default)]
pub struct Login {
    pub credential: Option<DockerCredential>,
    /// Why a credential helper gave none. That matters only once the registry refuses a stranger.
    pub trouble: Option<String>,
}

/// The registry's login. It is never cached, because a helper's password may expire.
pub fn login(reference: &Reference) -> Result<Login> {
    let limit = rt::silence_limit()?;
    let wanted = reference.clone();
    let search = rt::runtime()?.spawn_blocking(move || search(&wanted));
    match rt::wait_until(rt::after(limit), search)? {
        Some(found) => found.map_err(Error::environment)?,
        None => Err(Error::environment(format!(
            "the credential helper for {} has not answered in {}",
            reference.registry(),
            duration(limit)
        ))),
    }
}

fn search(reference: &Reference) -> Result<Login> {
    use CredentialRetrievalError as Failed;
    let mut login = Login::default();
    for path in login_files() {
        let Ok(json) = std::fs::read(&path) else {
            continue;
        };
        for key in keys(reference, &String::from_utf8_lossy(&json)) {
            match get_credential_from_reader(&json[..], &key) {
                Ok(credential) => {
                    return Ok(Login {
                        credential: Some(credential),
                        trouble: None,
                    });
                }
                Err(Failed::ConfigReadError | Failed::NoCredentialConfigured) => {}
                // These are the protocol's words for a registry that a helper knows nothing of.
                Err(Failed::HelperFailure { stdout, .. })
                    if stdout.contains("credentials not found") => {}
                Err(Failed::HelperFailure {
                    helper,
                    stdout,
                    stderr,
                }) => {
                    // An answer in JSON may hold a password.
                    let message = if stdout.contains('{') { "" } else { &stdout };
                    let said = message
                        .split_whitespace()
                        .chain(stderr.split_whitespace())
                        .join(" ");
                    let said = printable(&said);
                    login
                        .trouble
                        .get_or_insert(format!("{helper} has failed: {said:.600}"));
                }
                Err(Failed::HelperCommunicationError | Failed::MalformedHelperResponse) => {
                    let helper = helper_in(&json, &key);
                    let why = match rt::process::find(&helper) {
                        Some(_) => "gives no usable answer",
                        None => "is not in PATH",
                    };
                    let path = path.display();
                    login
                        .trouble
                        .get_or_insert(format!("{helper}, which {path} names, {why}"));
                }
                Err(error) => {
                    return Err(Error::caused_by(&error)).context(format_args!(
                        "getting credentials for {} by {}",
                        reference.registry(),
                        path.display()
                    ));
                }
            }
        }
    }
    Ok(login)
}

/// The program that a login file names for `key`.
fn helper_in(json: &[u8], key: &str) -> String {
    let config: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
    let name = config["credHelpers"][key]
        .as_str()
        .or(config["credsStore"].as_str());
    format!("docker-credential-{}", name.unwrap_or_default())
}

/// The files that may hold logins, all in the format of Docker's `config.json`.
fn login_files() -> Vec<PathBuf> {
    let folder =
        |name, in_home| env_path(name).or_else(|| Some(std::env::home_dir()?.join(in_home)));
    let files = [
        env_path("REGISTRY_AUTH_FILE"),
        folder("DOCKER_CONFIG", ".docker").map(|folder| folder.join("config.json")),
        env_path("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        folder("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("containers/auth.json")),
        env_path("APPTAINER_AUTH_FILE"),
        folder("APPTAINER_CONFIGDIR", ".apptainer").map(|folder| folder.join("docker-config.json")),
    ];
    files.into_iter().flatten().collect()
}

/// The names that a file may have the login under, the narrowest first. Podman keeps one for each namespace.
fn keys(reference: &Reference, json: &str) -> Vec<String> {
    let mut keys = Vec::new();
    let mut namespace = format!("{}/{}", reference.registry(), reference.repository());
    while let Some(end) = namespace.rfind('/') {
        if json.contains(&format!("\"{namespace}\"")) {
            keys.push(namespace.clone());
        }
        namespace.truncate(end);
    }
    // The default registry is the one with two names, and Docker files it under an old URL.
    let server = reference.resolve_registry();
    if server != reference.registry() {
        keys.push(format!("https://{server}/v1/"));
    }
    keys.push(namespace);
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespaces_login_comes_before_its_registrys() {
        let reference = "r.example.org/team/deep/app:1".parse().unwrap();
        let json = r#"{"auths": {"r.example.org/team": {}, "r.example.org/other": {}}}"#;
        assert_eq!(
            keys(&reference, json),
            ["r.example.org/team", "r.example.org"]
        );
    }
}
