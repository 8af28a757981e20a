//! Python wheels. Real pip, in a layer's own build environment, says which files its requirements mean.

pub mod settings;

use std::sync::Arc;

use itertools::Itertools;

use self::settings::PipSettings;
use super::{certificate_authorities, network_refusal, proxy_env};
use crate::error::{Error, Position, Result};
use crate::event::{Phase, Task};
use crate::format::lock::PackagesPin;
use crate::model::stack::ArchiveFile;
use crate::oci::image::Env;
use crate::oci::tar::{self, Node};
use crate::oci::{Blob, Digest};
use crate::rt::running::Channel;
use crate::rt::transcript::Transcript;
use crate::runtime::docker::LazyEngine;
use crate::runtime::{ContainerSpec, Network, Volume};
use crate::source::download::Downloader;
use crate::source::lock::{PinRequest, Pins};
use crate::text::{some_of, without_secrets};

const FOLDER: &str = "/tmp";
/// Runs pip, in a container.
pub const WHEELS_PY: &str = include_str!("wheels.py");
/// Runs `wheels.py`, which is `$1`, with `-s`: a package in root's home is not there for other users.
const RUN_WHEELS_PY: &str =
    r#"type -P python3 >/dev/null || exit 96; HOME=/tmp exec python3 -s -c "$@""#;
const NO_PYTHON: i64 = 96;

/// Puts a file system on the engine, and gives its name there and its variables.
pub type Load<'a> = Box<dyn Fn() -> Result<(String, Env)> + 'a>;

/// A layer's `pip`, with all that decides which files it means.
pub struct WheelRequest<'a> {
    pub requirements: &'a [String],
    /// The names by which `lock --update` finds the pin.
    pub names: Vec<&'a str>,
    /// The identity of the base, and then each Debian package of the parents. Python is one of them.
    pub installed: Vec<Digest>,
    /// For each parent that ships with the layer, what decides which Python packages it has.
    pub shipped: Vec<Digest>,
    pub load_parents: Load<'a>,
    pub load_shipped_parents: Load<'a>,
    pub position: &'a Position,
}

impl WheelRequest<'_> {
    fn for_lock(&self) -> Result<PinRequest> {
        let request = (self.requirements, &self.installed, &self.shipped);
        PinRequest::new("wheels", some_of(self.requirements, 6), &request)
    }
}

pub struct Pip {
    pub pins: Arc<Pins>,
    pub engine: Arc<LazyEngine>,
    pub downloader: Arc<Downloader>,
    /// No container may have this host's network.
    pub is_isolated: bool,
}

impl Pip {
    /// Whether [`Self::pin`] will run pip, for which the layer's parents must have been built.
    pub fn needs_parents(&self, request: &WheelRequest<'_>) -> Result<bool> {
        Ok(self
            .pins
            .will_resolve(&self.lock_request(request)?, &request.names))
    }

    /// An older lock pins every dependency, whatever lies beneath. That serves, for a build installs only what it lacks.
    fn lock_request(&self, request: &WheelRequest<'_>) -> Result<PinRequest> {
        let current = request.for_lock()?;
        let older = (request.requirements, &request.installed);
        let older = PinRequest::new("wheels", &current.what, &older)?;
        let is_kept = self.pins.has(&older) && !self.pins.is_to_update(&request.names);
        Ok(if is_kept && !self.pins.has(&current) {
            older
        } else {
            current
        })
    }

    /// The Python packages that ship beneath the layer, as `wheels.py` reads them.
    pub fn survey(&self, request: &WheelRequest<'_>) -> Result<Vec<u8>> {
        let (image, env) = (request.load_shipped_parents)()?;
        let container = self.engine.get()?.create(&spec(image, env, "survey"))?;
        let mut survey = Vec::new();
        let mut transcript = Transcript::default();
        let status = container.start(None).finish(&mut |channel, bytes| {
            if channel == Channel::Stdout {
                survey.extend_from_slice(bytes);
                return Ok(());
            }
            transcript.write(bytes, |_| ())
        })?;
        self.engine.discard(container);
        if status != 0 && status != NO_PYTHON {
            return Err(
                Error::build("python3 cannot list the packages beneath the layer")
                    .at(request.position)
                    .help("`pip` needs Python 3.8 or later")
                    .output(&transcript.tail()),
            );
        }
        Ok(survey)
    }

    pub fn pin(&self, request: &WheelRequest<'_>, task: &Task) -> Result<Vec<ArchiveFile>> {
        let resolve = || {
            let packages = self.run(request, request.requirements, "resolve", task)?;
            Ok(PackagesPin {
                packages,
                covers_scripts: true,
                listed: None,
            })
        };
        let wheels = self
            .pins
            .get_or(&self.lock_request(request)?, &request.names, resolve)?
            .packages;
        // The key has one file for each name, and the names reach pip. An edited lock may not change either.
        let is_sound =
            |pinned: &ArchiveFile| wheel(&pinned.file, pinned.blob()).as_ref() == Some(pinned);
        if !wheels.iter().all(is_sound) || !wheels.iter().map(|wheel| &wheel.name).all_unique() {
            return Err(Error::input(format!(
                "{}: the pin for {} is damaged",
                self.pins.path.display(),
                some_of(request.requirements, 6)
            ))
            .help("run `rocstack lock --update`"));
        }
        Ok(wheels)
    }

    /// Has pip download those of the pinned `wheels` that the store lacks.
    pub fn fetch(
        &self,
        request: &WheelRequest<'_>,
        wheels: &[ArchiveFile],
        task: &Task,
    ) -> Result<()> {
        let is_missing = |wheel: &&ArchiveFile| !self.downloader.store.blobs.has(&wheel.blob());
        let line = |wheel: &ArchiveFile| {
            format!("{}=={} --hash={}", wheel.name, wheel.version, wheel.sha256)
        };
        let lines = wheels.iter().filter(is_missing).map(line).collect_vec();
        if lines.is_empty() {
            return Ok(());
        }
        let fetched = self.run(request, &lines, "fetch", task);
        fetched.map_err(|error| match error.output {
            Some(_) => Error {
                message: "pip cannot get the wheels that the lock pins".to_owned(),
                ..error
            }
            .blame(crate::error::Kind::Environment)
            .help("check PIP_INDEX_URL, or take today's with `rocstack lock --update`"),
            None => error,
        })?;
        match wheels.iter().find(is_missing) {
            Some(wheel) => Err(Error::build(format!(
                "the index's {} is not the one that the lock pins",
                wheel.file
            ))),
            None => Ok(()),
        }
    }

    /// Runs `wheels.py` on these lines of a requirements file, and puts the wheels in the store.
    fn run(
        &self,
        request: &WheelRequest<'_>,
        lines: &[String],
        mode: &str,
        task: &Task,
    ) -> Result<Vec<ArchiveFile>> {
        if self.is_isolated {
            return Err(network_refusal("asking pip"));
        }
        self.downloader
            .require_network(&format!("a wheel for {}", some_of(request.requirements, 6)))?;
        let settings = PipSettings::from_env(FOLDER)?;
        let survey = match mode {
            "resolve" => self.survey(request)?,
            _ => Vec::new(),
        };
        let (image, mut env) = (request.load_parents)()?;
        env.extend(proxy_env());
        env.extend(settings.env.clone());
        let container = self.engine.get()?.create(&ContainerSpec {
            // The index is one that this machine can reach, perhaps on its loopback.
            network: Network::Host,
            ..spec(image, env, mode)
        })?;
        task.phase(Phase::Resolving, "asking pip");
        container.upload(FOLDER, |tar| {
            if let Some(authorities) = certificate_authorities() {
                tar.file("ca.crt", &authorities)?;
            }
            settings.write_files(tar)?;
            tar.file("beneath.json", &survey)?;
            tar.file("requirements.txt", lines.join("\n").as_bytes())
        })?;
        let mut transcript = Transcript::default();
        let status = container
            .start(None)
            .finish(&mut |_, bytes| transcript.write(bytes, |_| ()))?;
        if status != 0 {
            return Err(failure(status)
                .at(request.position)
                .output(&without_secrets(&transcript.tail())));
        }

        let mut wheels = Vec::new();
        tar::read(
            container.download(&format!("{FOLDER}/wheels")),
            |path, entry, content| {
                if let Node::File { .. } = entry.node {
                    let blob = self
                        .downloader
                        .store
                        .blobs
                        .put(|out| Ok(std::io::copy(content, out).map(drop)?))?;
                    let file = String::from_utf8_lossy(path.name());
                    wheels.push(wheel(&file, blob).ok_or_else(|| {
                        Error::build(format!("pip gave {file}, which is not a wheel"))
                    })?);
                }
                Ok(())
            },
        )?;
        wheels.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(wheels)
    }
}

fn spec(image: String, env: Env, mode: &str) -> ContainerSpec {
    ContainerSpec {
        image,
        argv: ["bash", "-c", RUN_WHEELS_PY, "bash", WHEELS_PY, mode]
            .map(String::from)
            .into(),
        env,
        workdir: Some(FOLDER.to_owned()),
        volumes: vec![Volume::scratch(FOLDER)],
        ..Default::default()
    }
}

/// By the statuses of `wheels.py`.
fn failure(status: i64) -> Error {
    match status {
        NO_PYTHON => Error::input("the layer's build has no python3 with pip")
            .help("let it need a layer that has python3, and give it pip by `build_packages` or `build_needs`"),
        97 => Error::environment("pip cannot reach its index").help("check PIP_INDEX_URL, PIP_EXTRA_INDEX_URL, PIP_FIND_LINKS and any proxy"),
        _ => Error::input("pip cannot satisfy the request")
            .help("check the names. Only wheels are taken: build any other package from a source, in `run`"),
    }
}

/// From a file name such as `typing_extensions-4.12.2-py3-none-any.whl`.
fn wheel(file: &str, blob: Blob) -> Option<ArchiveFile> {
    let is_plain = file.starts_with(char::is_alphanumeric)
        && file
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c));
    let (name, version, _) = file
        .strip_suffix(".whl")
        .filter(|_| is_plain)?
        .splitn(3, '-')
        .collect_tuple()?;
    Some(ArchiveFile {
        name: name.to_lowercase().replace(['_', '.'], "-"),
        version: version.to_owned(),
        file: file.to_owned(),
        size: blob.size,
        sha256: blob.digest,
    })
}

/// The project that a requirement names: `numpy` of `numpy>=2`.
pub fn project_name(requirement: &str) -> &str {
    requirement
        .split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c))
        .next()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wheel_is_known_by_its_file_name() {
        let read = |file| {
            wheel(file, Blob::of(b"")).map(|wheel| format!("{} {}", wheel.name, wheel.version))
        };
        assert_eq!(
            read("Typing_Extensions-4.1+x-py3-none-any.whl").unwrap(),
            "typing-extensions 4.1+x"
        );
        for file in [
            "a-1.tar.gz",
            "../a-1-py3-none-any.whl",
            "-r-1-x.whl",
            "a\n-1-x.whl",
            "a.whl",
        ] {
            assert_eq!(read(file), None, "{file}");
        }
    }
}
