//! Python packages. Real pip, in a layer's own build environment, says which files its requirements mean.

pub mod in_source;
pub mod pin;
pub mod settings;

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::json;

use self::settings::PipSettings;
use super::{legacy, network_refusal};
use crate::error::{Error, Kind, Position, Result};
use crate::event::{Phase, Task};
use crate::format::lock::PackagesPin;
use crate::model::Name;
use crate::model::stack::ArchiveFile;
use crate::oci::image::Env;
use crate::oci::tar::{self, Node};
use crate::oci::{Blob, Digest, EntryPath};
use crate::recipe::pip::path_in;
use crate::recipe::requirements::{is_plain, project_name};
use crate::rt::http::proxy_env;
use crate::rt::running::Channel;
use crate::rt::tls::certificate_authorities;
use crate::rt::transcript::Transcript;
use crate::runtime::{ContainerSpec, LocalContainer, Network, Root, Volume};
use crate::session::Session;
use crate::source::lock::{PinRequest, Pins};
use crate::source::{Snapshot, SnapshotFiles, SourceView};
use crate::text::{some_of, urls_in, without_secrets};

const FOLDER: &str = "/tmp";
/// The script that runs pip in a container.
pub const WHEELS_PY: &str = include_str!("wheels.py");
/// Runs `wheels.py`, which is `$1`, with `-s`: a package in root's home is not there for other users.
const RUN_WHEELS_PY: &str =
    r#"type -P python3 >/dev/null || exit 96; HOME=/tmp exec python3 -s -c "$@""#;
const NO_PYTHON: i64 = 96;

/// Loads a file system into the runtime, and gives it with its variables.
pub type Load<'a> = Box<dyn Fn() -> Result<(Root, Env)> + 'a>;
/// Gives the patched sources that `pip` names.
pub type LoadSources<'a> = Box<dyn Fn() -> Result<BTreeMap<Name, Snapshot>> + 'a>;
/// Gives the secrets that these lines name.
pub type LoadSecrets<'a> = Box<dyn Fn(&[String]) -> Result<Env> + 'a>;

/// A layer's `pip`, with all that decides which files it means.
pub struct WheelRequest<'a> {
    pub session: &'a Session,
    pub pins: &'a Pins,
    pub task: &'a Task,
    /// No container may have this host's network.
    pub is_isolated: bool,
    pub lines: &'a [String],
    /// The lines with no login, and with a digest for each that names a file of a source.
    pub identity: Vec<String>,
    /// The names by which `lock --update` finds the pin.
    pub names: Vec<&'a str>,
    /// The identity of the base, and then each Debian package of the parents. Python is one of them.
    pub installed: Vec<Digest>,
    /// For each parent that ships with the layer, what decides which Python packages it has.
    pub shipped: Vec<Digest>,
    pub load_parents: Load<'a>,
    pub load_shipped_parents: Load<'a>,
    pub load_sources: LoadSources<'a>,
    pub load_secrets: LoadSecrets<'a>,
    pub position: &'a Position,
}

impl WheelRequest<'_> {
    /// The request in words, with no address.
    fn what(&self) -> String {
        let mut words = Vec::new();
        for line in self.lines {
            match (project_name(line), path_in(line)) {
                _ if is_plain(line) => words.push(line.clone()),
                (Some(name), _) => words.push(name.to_owned()),
                (None, Some((source, path))) => words.push(format!("{source}/{}", path.display())),
                (None, None) => {}
            }
        }
        some_of(&words, 6)
    }

    fn lock_request(&self) -> Result<PinRequest> {
        let identity = (&self.identity, &self.installed, &self.shipped);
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

    pub fn pin(&self) -> Result<PackagesPin> {
        let pin = self.pins.get_or(&self.lock_request()?, &self.names, || {
            let container = self.run(None)?;
            let resolved = container.read_file(&format!("{FOLDER}/resolved.json"))?;
            pin::of(
                serde_json::from_slice(&resolved)?,
                &self.keep_downloads(&*container)?,
            )
        })?;
        if !pin::is_sound(&pin) {
            let (lock, what) = (self.pins.path.display(), self.what());
            let error = Error::input(format!("{lock}: the pin for {what} is damaged"));
            return Err(error.help("run `rocstack lock --update`"));
        }
        Ok(pin)
    }

    /// Has pip download the pinned `files` that the store lacks. pip does that itself, so the lock holds no address,
    /// and an index's login works as it does for pip.
    pub fn fetch(&self, files: &[&ArchiveFile]) -> Result<()> {
        let is_missing = |file: &&ArchiveFile| !self.session.store.blobs.has(&file.blob());
        let missing = files.iter().copied().filter(is_missing).collect_vec();
        if missing.is_empty() {
            return Ok(());
        }
        self.keep_downloads(&*self.run(Some(&missing))?)?;
        if let Some(ArchiveFile { file, .. }) = missing.into_iter().find(is_missing) {
            let message = format!("the index's {file} is not the one that the lock pins");
            return Err(Error::build(message).help("take today's with `rocstack lock --update`"));
        }
        Ok(())
    }

    /// Runs pip to download the `wanted` files, or else all that the lines need. Returns the container that has them.
    fn run(&self, wanted: Option<&[&ArchiveFile]>) -> Result<Box<dyn LocalContainer>> {
        let session = self.session;
        let sources = (self.load_sources)()?;
        let lines = self.expanded(&sources)?;
        let settings = PipSettings::from_env(FOLDER)?;
        let is_online = is_online(&lines, &settings.env);
        if is_online && self.is_isolated {
            return Err(network_refusal("asking pip"));
        }
        if is_online {
            session.require_network(&format!("a wheel for {}", self.what()))?;
        }
        let secrets = (self.load_secrets)(&lines)?;
        // The variables may hold a login, so they go in a file and not in the container's settings.
        let mut env = settings.env.clone();
        env.extend(secrets.clone());
        let prefers_wheels = lines.iter().all(|line| is_plain(line));
        let request =
            json!({"lines": lines, "env": env, "wanted": wanted, "prefers_wheels": prefers_wheels});
        let survey = match wanted {
            None => self.survey()?,
            Some(_) => Vec::new(),
        };
        let (root, env) = (self.load_parents)()?;
        let mut spec = spec(env, "download");
        spec.volumes.push(Volume::scratch("/src"));
        if is_online {
            spec.env.extend(proxy_env());
            // The index is one that this machine can reach, perhaps on its loopback.
            spec.network = Network::Host;
        }
        let container = session.runtime()?.create(&root, &spec)?;
        self.task.phase(Phase::Resolving, "asking pip");
        for (name, snapshot) in &sources {
            let folder = EntryPath::new(name.as_str())?;
            let files = SnapshotFiles::new(&session.store, snapshot);
            container.upload("/src", &|tar| files.append_to(tar, &folder, |_| true))?;
        }
        container.upload(FOLDER, &|tar| {
            if let Some(authorities) = certificate_authorities() {
                tar.file("ca.crt", &authorities)?;
            }
            settings.write_files(tar)?;
            tar.file("resolver.py", include_bytes!("resolver.py"))?;
            tar.file("beneath.json", &survey)?;
            tar.file("request.json", request.to_string().as_bytes())
        })?;
        let mut transcript = Transcript::default().hiding(secrets.values());
        let sink = &mut |_, bytes: &[u8]| transcript.write(bytes, |_| ());
        let status = container.start(None).finish(sink)?;
        if status != 0 {
            let error = failure(status, wanted.is_some()).at(self.position);
            return Err(error.output(&without_secrets(&transcript.tail())));
        }
        Ok(container)
    }

    /// The lines, with the requirements files in `sources` read.
    fn expanded(&self, sources: &BTreeMap<Name, Snapshot>) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for line in self.lines {
            let Some((name, snapshot)) =
                path_in(line).and_then(|(name, _)| sources.get_key_value(&name))
            else {
                lines.push(line.clone());
                continue;
            };
            let files = SnapshotFiles::new(&self.session.store, snapshot);
            let (tree, open) = (&snapshot.tree, &|path: &EntryPath| files.open(path));
            let expanded = in_source::expand(line, name, &SourceView { tree, open });
            lines.extend(expanded.map_err(|error| error.at(self.position))?);
        }
        Ok(lines)
    }

    /// Puts what pip has downloaded in the store, and gives it by file name.
    fn keep_downloads(&self, container: &dyn LocalContainer) -> Result<BTreeMap<String, Blob>> {
        let mut files = BTreeMap::new();
        let blobs = &self.session.store.blobs;
        let archive = container.archive(&format!("{FOLDER}/wheels"))?;
        tar::read(archive, |path, entry, content| {
            if let Node::File { .. } = entry.node {
                let blob = blobs.put(|out| Ok(std::io::copy(content, out).map(drop)?))?;
                files.insert(String::from_utf8_lossy(path.name()).into_owned(), blob);
            }
            Ok(())
        })?;
        Ok(files)
    }
}

/// pip needs no network with `--no-index`, unless something names another machine.
fn is_online(lines: &[String], env: &Env) -> bool {
    let mut urls = lines
        .iter()
        .chain(env.values())
        .flat_map(|text| urls_in(text));
    !lines.iter().any(|line| line == "--no-index")
        || lines.iter().any(|line| line.contains('$'))
        || urls.any(|url| !url.starts_with("file:"))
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
fn failure(status: i64, is_pinned: bool) -> Error {
    match status {
        NO_PYTHON => Error::input("the layer's build has no python3 with pip 20.3 or later")
            .help("let it need a layer that has python3, and give it pip by `build_packages` or `build_needs`"),
        97 => Error::environment("pip cannot reach its index")
            .help("check the indexes and logins in `pip`, PIP_INDEX_URL, PIP_EXTRA_INDEX_URL, PIP_FIND_LINKS and any proxy"),
        _ if is_pinned => Error::new(Kind::Environment, "pip cannot get the wheels that the lock pins")
            .help("check the indexes, or take today's with `rocstack lock --update`"),
        _ => Error::input("pip cannot satisfy the request")
            .help("check the names. A source archive may need a compiler or headers, from `build_packages`"),
    }
}
