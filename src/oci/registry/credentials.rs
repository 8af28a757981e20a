//! Finds the login for a registry: Docker's, Podman's or Apptainer's.

use std::path::PathBuf;

use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};

use super::Reference;
use crate::error::{Context, Error, Result};
use crate::rt;
use crate::rt::file::env_path;
use crate::text::duration;

/// The registry's login. It is never cached, because a helper's password may expire.
pub fn credential(reference: &Reference) -> Result<Option<DockerCredential>> {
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

fn search(reference: &Reference) -> Result<Option<DockerCredential>> {
    use CredentialRetrievalError::{ConfigReadError, HelperFailure, NoCredentialConfigured};
    for path in login_files() {
        let Ok(json) = std::fs::read(&path) else {
            continue;
        };
        for key in keys(reference, &String::from_utf8_lossy(&json)) {
            match get_credential_from_reader(&json[..], &key) {
                Ok(credential) => return Ok(Some(credential)),
                // A helper says "not found" by failing.
                Err(ConfigReadError | NoCredentialConfigured | HelperFailure { .. }) => {}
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
    Ok(None)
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
