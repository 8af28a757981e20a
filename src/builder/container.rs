//! The container that a step is built in, which is the same on every machine.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::incremental::{Changes, TOKEN_FILE, Workspace};
use super::secrets::Search;
use super::{StepBuild, ccache, schedule};
use crate::error::Result;
use crate::event::Phase;
use crate::model::Name;
use crate::oci::image::{Env, parse_env};
use crate::oci::tar::{Entry, Writer};
use crate::oci::{Blob, EPOCH, EntryPath};
use crate::plan::StepId;
use crate::rt::http::proxy_env;
use crate::rt::tls::certificate_authorities;
use crate::runtime::{CONTROL, ContainerSpec, LocalContainer, Network, Volume, mpi};
use crate::source::{Snapshot, SnapshotFiles};
use crate::text::count;

/// The variables that name the trusted authorities for OpenSSL, curl, git, Python, pip, cargo, Node, conda and mamba.
const CA_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CONDA_SSL_VERIFY",
    "MAMBA_SSL_VERIFY",
];

/// Each source by its folder under `/src`.
pub type Sources = BTreeMap<Name, Snapshot>;

/// What a container is for, as `enter.sh` knows it.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Build,
    Shell,
    /// It makes one of the build's inputs: a fetched source or a wheel.
    Helper,
}

/// What a container of a step's build environment is given.
pub struct Job {
    pub mode: Mode,
    pub script: String,
    /// Where the command starts.
    pub folder: String,
    /// The only parents that the container has, if not all of the step's.
    pub parents: Option<Vec<StepId>>,
    pub sources: Sources,
    /// The source that the script is to make.
    pub empty_source: Option<Name>,
    pub has_network: bool,
    pub secrets: Env,
    /// Files and blobs by their paths under [`CONTROL`].
    pub files: Vec<(String, Vec<u8>)>,
    pub blobs: Vec<(String, Blob)>,
}

impl Job {
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            script: String::new(),
            folder: "/build".to_owned(),
            parents: None,
            sources: Sources::new(),
            empty_source: None,
            has_network: false,
            secrets: Env::new(),
            files: Vec::new(),
            blobs: Vec::new(),
        }
    }

    /// The command that runs a job's script.
    pub fn script_command() -> ContainerSpec {
        ContainerSpec::bash(&["-euo", "pipefail", &format!("{CONTROL}/run")])
    }
}

impl StepBuild<'_> {
    /// The step's own script, with its packages and sources.
    pub fn own_job(self, mode: Mode, secrets: Env) -> Result<Job> {
        let layer = &self.step.layer;
        let mut job = Job {
            script: layer.run.clone().unwrap_or_default(),
            has_network: layer.network,
            secrets,
            ..Job::new(mode)
        };
        self.add_packages(&mut job)?;
        self.task.detail("reading its sources");
        job.sources = self.patched_sources(layer.sources.keys())?;
        if let Some(first) = layer.first_source() {
            job.folder = format!("/src/{first}");
        }
        Ok(job)
    }

    /// A container that is ready to start `command`.
    pub fn prepare(
        self,
        job: &Job,
        command: ContainerSpec,
        workspace: Option<&mut Workspace<'_>>,
    ) -> Result<Box<dyn LocalContainer>> {
        let (builder, task) = (self.builder, self.task);
        let spec = self.spec(job, command, workspace.as_deref())?;
        let root = match &job.parents {
            Some(parents) => builder.root(self.base(), parents, task)?,
            None => builder.load(&self.parent_layers()?, task)?,
        };
        task.detail("creating its container");
        let (container, changes) = match workspace {
            None => (builder.runtime()?.create(&root, &spec)?, None),
            Some(workspace) => (
                workspace.create_container(&root, &spec, &job.sources)?,
                Some(workspace.begin()?),
            ),
        };
        let changes = changes.as_ref();
        task.detail("sending its inputs");
        if !job.sources.is_empty() || job.empty_source.is_some() {
            if let Some(changes) = changes.filter(|changes| !changes.is_new) {
                let files = count(changes.sent.len(), "changed file");
                task.phase(Phase::Sending, format_args!("sending {files}"));
            }
            container.upload("/src", &|tar| self.write_sources(tar, job, changes))?;
        }
        container.upload("/tmp", &|tar| self.write_control_files(tar, job, changes))?;
        Ok(container)
    }

    fn spec(
        self,
        job: &Job,
        mut spec: ContainerSpec,
        workspace: Option<&Workspace<'_>>,
    ) -> Result<ContainerSpec> {
        let layer = &self.step.layer;
        let mode = match job.mode {
            Mode::Build => "build",
            Mode::Shell => "shell",
            Mode::Helper => "helper",
        };
        let enter = ["bash", &format!("{CONTROL}/enter.sh"), mode, &job.folder].map(String::from);
        spec.argv.splice(0..0, enter);
        spec.env = self.env(job)?.into_iter().chain(spec.env).collect();
        // A shell leaves no layer, and its user may want a debugger.
        spec.needs_every_id =
            job.mode != Mode::Shell || self.builder.runtime()?.info()?.has_one_uid;
        spec.hostname = Some("rocstack".to_owned());
        spec.shm_size = Some(mpi::SHARED_MEMORY);
        if job.has_network {
            spec.network = Network::Host;
        }
        spec.volumes = vec![Volume::scratch("/tmp")];
        for target in ["/src", "/build"] {
            spec.volumes.push(Volume {
                name: workspace.map(|workspace| workspace.volume(target)),
                target: target.to_owned(),
            });
        }
        if layer.ccache && job.mode != Mode::Helper {
            spec.volumes.push(Volume::scratch(ccache::HOME));
        }
        if let Some(prefix) = &layer.prefix {
            spec.volumes.push(Volume::scratch(&prefix.to_string()));
            spec.read_only = true;
        }
        Ok(spec)
    }

    /// A search for each secret that a job is given: by name, in its script or in a variable.
    pub(super) fn search_for_secrets(self, job: &Job) -> Result<Search> {
        let mut texts = vec![job.script.clone()];
        texts.extend(self.recipe_env()?.into_values());
        if job.has_network {
            texts.extend(proxy_env().into_values());
        }
        Ok(Search::new(&job.secrets, &texts))
    }

    fn env(self, job: &Job) -> Result<Env> {
        let layer = &self.step.layer;
        let mut env = parse_env([
            "USER=root",
            "LOGNAME=root",
            "HOME=/root",
            "LC_ALL=C.UTF-8",
            "TZ=UTC",
            "DEBIAN_FRONTEND=noninteractive",
        ]);
        if layer.prefix.is_some() {
            env.insert("HOME".into(), "/tmp".into());
        }
        if job.has_network {
            env.extend(proxy_env());
        }
        if job.has_network && certificate_authorities().is_some() {
            env.extend(CA_VARIABLES.map(|name| (name.to_owned(), format!("{CONTROL}/ca.crt"))));
            env.insert("APT_CONFIG".into(), format!("{CONTROL}/apt.conf"));
        }
        env.extend(self.env_on(job.parents.as_ref().unwrap_or(&self.step.parents))?);
        match &layer.prefix {
            Some(prefix) => env.insert("PREFIX".into(), prefix.to_string()),
            None => env.remove("PREFIX"),
        };
        let jobs = schedule::jobs(self.builder, self.id);
        env.insert("SOURCE_DATE_EPOCH".into(), EPOCH.to_string());
        env.insert("JOBS".into(), jobs.to_string());
        env.insert("BUILD".into(), "/build".into());
        Ok(env)
    }

    fn write_control_files(
        self,
        tar: &mut Writer<impl Write>,
        job: &Job,
        changes: Option<&Changes>,
    ) -> Result<()> {
        tar.dir(".rocstack", 0o755)?;
        tar.dir(".rocstack/wheels", 0o755)?;
        tar.file(".rocstack/enter.sh", include_bytes!("enter.sh"))?;
        tar.file(".rocstack/keys.sh", include_bytes!("keys.sh"))?;
        tar.file(".rocstack/run", job.script.as_bytes())?;
        if let Some(authorities) = certificate_authorities().filter(|_| job.has_network) {
            let conf = format!("Acquire::https::CAInfo \"{CONTROL}/ca.crt\";\n");
            tar.file(".rocstack/ca.crt", &authorities)?;
            tar.file(".rocstack/apt.conf", conf.as_bytes())?;
        }
        if let Some(changes) = changes {
            // Nothing was built from a new volume, so no file there has to look newer.
            let sent = changes.sent.iter().filter(|_| !changes.is_new);
            tar.file(".rocstack/sent", &path_list(sent))?;
            tar.file(".rocstack/kept", &path_list(&changes.kept))?;
        }
        for (name, blob) in &job.blobs {
            let (path, content) = (
                format!(".rocstack/{name}"),
                self.builder.store().blobs.read(blob)?,
            );
            tar.append(&EntryPath::new(path)?, &Entry::file(blob.size), content)?;
        }
        for (name, content) in &job.files {
            tar.file(&format!(".rocstack/{name}"), content)?;
        }
        // Last, so that the secrets lie in the engine's volume for as short a time as they can.
        if !job.secrets.is_empty() {
            let pairs = job
                .secrets
                .iter()
                .map(|(name, value)| format!("{name}={value}\0"));
            tar.file(".rocstack/secrets", pairs.collect::<String>().as_bytes())?;
        }
        Ok(())
    }

    fn write_sources(
        self,
        tar: &mut Writer<impl Write>,
        job: &Job,
        changes: Option<&Changes>,
    ) -> Result<()> {
        let is_wanted =
            |path: &EntryPath| changes.is_none_or(|changes| changes.sent.contains(path));
        for (name, files) in &job.sources {
            let files = SnapshotFiles::new(self.builder.store(), files);
            files.append_to(tar, &EntryPath::new(name.as_str())?, is_wanted)?;
        }
        if let Some(name) = &job.empty_source {
            tar.append(&EntryPath::new(name.as_str())?, &Entry::dir(), io::empty())?;
        }
        if let Some(changes) = changes {
            tar.file(TOKEN_FILE, changes.token.as_bytes())?;
        }
        Ok(())
    }
}

/// Paths under `/src`, as `xargs -0` reads them.
fn path_list<'a>(paths: impl IntoIterator<Item = &'a EntryPath>) -> Vec<u8> {
    let line = |path: &EntryPath| [b"/src/", path.as_bytes(), b"\0"].concat();
    paths.into_iter().flat_map(line).collect()
}
