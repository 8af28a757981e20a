//! Python wheels. Real pip, in a layer's own build environment, says which files its requirements mean.

pub mod settings;

use itertools::Itertools;

use self::settings::PipSettings;
use super::{legacy, network_refusal};
use crate::error::{Error, Kind, Position, Result};
use crate::event::{Phase, Task};
use crate::format::lock::PackagesPin;
use crate::model::stack::ArchiveFile;
use crate::oci::image::Env;
use crate::oci::tar::{self, Node};
use crate::oci::{Blob, Digest};
use crate::rt::http::{certificate_authorities, proxy_env};
use crate::rt::running::Channel;
use crate::rt::transcript::Transcript;
use crate::runtime::{ContainerSpec, Network, Root, Volume};
use crate::session::Session;
use crate::source::lock::{PinRequest, Pins};
use crate::text::{some_of, without_secrets};

const FOLDER: &str = "/tmp";
/// The script that runs pip in a container.
pub const WHEELS_PY: &str = include_str!("wheels.py");
/// Runs `wheels.py`, which is `$1`, with `-s`: a package in root's home is not there for other users.
const RUN_WHEELS_PY: &str =
    r#"type -P python3 >/dev/null || exit 96; HOME=/tmp exec python3 -s -c "$@""#;
const NO_PYTHON: i64 = 96;

/// Loads a file system into the runtime, and gives it with its variables.
pub type Load<'a> = Box<dyn Fn() -> Result<(Root, Env)> + 'a>;

/// A layer's `pip`, with all that decides which files it means.
pub struct WheelRequest<'a> {
    pub session: &'a Session,
    pub pins: &'a Pins,
    pub task: &'a Task,
    /// No container may have this host's network.
    pub is_isolated: bool,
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
    fn what(&self) -> String {
        some_of(self.requirements, 6)
    }

    fn lock_request(&self) -> Result<PinRequest> {
        let identity = (self.requirements, &self.installed, &self.shipped);
        let current = PinRequest::new("wheels", self.what(), &identity)?;
        Ok(legacy::wheel_request(self, &current)?.unwrap_or(current))
    }

    /// Whether [`Self::pin`] will run pip, for which the layer's parents must have been built.
    pub fn needs_parents(&self) -> Result<bool> {
        Ok(self.pins.will_resolve(&self.lock_request()?, &self.names))
    }

    /// The Python packages that ship beneath the layer, as `wheels.py` reads them.
    pub fn survey(&self) -> Result<Vec<u8>> {
        let (root, env) = (self.load_shipped_parents)()?;
        let spec = spec(env, "survey");
        let container = self.session.runtime()?.create(&root, &spec)?;
        let mut survey = Vec::new();
        let mut transcript = Transcript::default();
        let status = container.start(None).finish(&mut |channel, bytes| {
            if channel == Channel::Stdout {
                survey.extend_from_slice(bytes);
                return Ok(());
            }
            transcript.write(bytes, |_| ())
        })?;
        self.session.runtime.discard(container);
        if status != 0 && status != NO_PYTHON {
            let error = Error::build("python3 cannot list the packages beneath the layer");
            let error = error.at(self.position).output(&transcript.tail());
            return Err(error.help("`pip` needs Python 3.8 or later"));
        }
        Ok(survey)
    }

    pub fn pin(&self) -> Result<Vec<ArchiveFile>> {
        let pin = self.pins.get_or(&self.lock_request()?, &self.names, || {
            Ok(PackagesPin {
                packages: self.run(self.requirements, "resolve")?,
                covers_scripts: true,
                listed: None,
            })
        })?;
        let wheels = pin.packages;
        // The key has one file for each name, and the names reach pip. An edited lock may not change either.
        let is_sound =
            |pinned: &ArchiveFile| wheel(&pinned.file, pinned.blob()).as_ref() == Some(pinned);
        if !wheels.iter().all(is_sound) || !wheels.iter().map(|wheel| &wheel.name).all_unique() {
            let (lock, what) = (self.pins.path.display(), self.what());
            let error = Error::input(format!("{lock}: the pin for {what} is damaged"));
            return Err(error.help("run `rocstack lock --update`"));
        }
        Ok(wheels)
    }

    /// Has pip download the pinned `wheels` that the store lacks. pip does that itself, so the lock holds no address,
    /// and an index's login works as it does for pip.
    pub fn fetch(&self, wheels: &[ArchiveFile]) -> Result<()> {
        let is_missing = |wheel: &&ArchiveFile| !self.session.store.blobs.has(&wheel.blob());
        let line = |wheel: &ArchiveFile| {
            format!("{}=={} --hash={}", wheel.name, wheel.version, wheel.sha256)
        };
        let lines = wheels.iter().filter(is_missing).map(line).collect_vec();
        if lines.is_empty() {
            return Ok(());
        }
        if let Err(mut error) = self.run(&lines, "fetch") {
            if error.output.is_some() {
                error.message = "pip cannot get the wheels that the lock pins".to_owned();
                let help = "check PIP_INDEX_URL, or take today's with `rocstack lock --update`";
                error = error.blame(Kind::Environment).help(help);
            }
            return Err(error);
        }
        if let Some(ArchiveFile { file, .. }) = wheels.iter().find(is_missing) {
            let message = format!("the index's {file} is not the one that the lock pins");
            return Err(Error::build(message));
        }
        Ok(())
    }

    /// Runs `wheels.py` on these lines of a requirements file, and puts the wheels in the store.
    fn run(&self, lines: &[String], mode: &str) -> Result<Vec<ArchiveFile>> {
        if self.is_isolated {
            return Err(network_refusal("asking pip"));
        }
        let session = self.session;
        session.require_network(&format!("a wheel for {}", self.what()))?;
        let settings = PipSettings::from_env(FOLDER)?;
        let survey = match mode {
            "resolve" => self.survey()?,
            _ => Vec::new(),
        };
        let (root, env) = (self.load_parents)()?;
        let mut spec = spec(env, mode);
        spec.env.extend(proxy_env());
        spec.env.extend(settings.env.clone());
        // The index is one that this machine can reach, perhaps on its loopback.
        spec.network = Network::Host;
        let container = session.runtime()?.create(&root, &spec)?;
        self.task.phase(Phase::Resolving, "asking pip");
        container.upload(FOLDER, &|tar| {
            if let Some(authorities) = certificate_authorities() {
                tar.file("ca.crt", &authorities)?;
            }
            settings.write_files(tar)?;
            tar.file("beneath.json", &survey)?;
            tar.file("requirements.txt", lines.join("\n").as_bytes())
        })?;
        let mut transcript = Transcript::default();
        let sink = &mut |_, bytes: &[u8]| transcript.write(bytes, |_| ());
        let status = container.start(None).finish(sink)?;
        if status != 0 {
            let output = without_secrets(&transcript.tail());
            return Err(failure(status).at(self.position).output(&output));
        }

        let mut wheels = Vec::new();
        let blobs = &session.store.blobs;
        let archive = container.archive(&format!("{FOLDER}/wheels"))?;
        tar::read(archive, |path, entry, content| {
            if let Node::File { .. } = entry.node {
                let blob = blobs.put(|out| Ok(std::io::copy(content, out).map(drop)?))?;
                let file = String::from_utf8_lossy(path.name());
                let no_wheel = || Error::build(format!("pip gave {file}, which is not a wheel"));
                wheels.push(wheel(&file, blob).ok_or_else(no_wheel)?);
            }
            Ok(())
        })?;
        wheels.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(wheels)
    }
}

fn spec(env: Env, mode: &str) -> ContainerSpec {
    ContainerSpec {
        env,
        workdir: Some(FOLDER.to_owned()),
        volumes: vec![Volume::scratch(FOLDER)],
        ..ContainerSpec::bash(&["-c", RUN_WHEELS_PY, "bash", WHEELS_PY, mode])
    }
}

/// The error for an exit status of `wheels.py`.
fn failure(status: i64) -> Error {
    match status {
        NO_PYTHON => Error::input("the layer's build has no python3 with pip")
            .help("let it need a layer that has python3, and give it pip by `build_packages` or `build_needs`"),
        97 => Error::environment("pip cannot reach its index").help("check PIP_INDEX_URL, PIP_EXTRA_INDEX_URL, PIP_FIND_LINKS and any proxy"),
        _ => Error::input("pip cannot satisfy the request")
            .help("check the names. Only wheels are taken: build any other package from a source, in `run`"),
    }
}

/// Reads a file name such as `typing_extensions-4.12.2-py3-none-any.whl`.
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
