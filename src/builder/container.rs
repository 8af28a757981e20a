//! The container that a step is built in, which is the same on every machine.

use std::io::{self, Write};

use super::incremental::{Changes, TOKEN_FILE, Workspace};
use super::{StepBuild, schedule};
use crate::error::{Context, Result};
use crate::event::Phase;
use crate::oci::image::{Env, parse_env};
use crate::oci::tar::{Entry, Writer};
use crate::oci::{EPOCH, EntryPath};
use crate::packages::pip::WHEELS_PY;
use crate::rt::http::{certificate_authorities, proxy_env};
use crate::runtime::{CONTROL, ContainerSpec, LocalContainer, Network, Volume, mpi};
use crate::source::{Snapshot, SnapshotFiles};
use crate::text::count;

/// The variables that name the trusted authorities for OpenSSL, curl, git, Python, pip, cargo and Node.
const CA_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "NODE_EXTRA_CA_CERTS",
];

/// Each source by its folder under `/src`.
pub type Sources = Vec<(EntryPath, Snapshot)>;

impl StepBuild<'_> {
    /// A container that is ready to start, with the script, packages and sources in it. `mode` is `enter.sh`'s.
    pub fn prepare(
        self,
        mode: &str,
        command: ContainerSpec,
        workspace: Option<&mut Workspace<'_>>,
    ) -> Result<Box<dyn LocalContainer>> {
        let (builder, task) = (self.builder, self.task);
        self.download_packages()?;
        let mut survey = None;
        if !self.step.layer.pip.is_empty() {
            survey = Some(self.wheel_request()?.survey()?);
        }
        task.detail("reading its sources");
        let mut sources = Sources::new();
        for (name, source) in builder.sources(self.id)? {
            let files = builder.fetcher(self.id).patched(source, task);
            let files = files.context(format_args!("source {name}"))?;
            sources.push((EntryPath::new(name.as_str())?, files));
        }
        let spec = self.spec(mode, command, workspace.as_deref())?;
        let root = builder.root(&self.step.parents, task)?;
        task.detail("creating its container");
        let (container, changes) = match workspace {
            None => (builder.runtime()?.create(&root, &spec)?, None),
            Some(workspace) => (
                workspace.create_container(&root, &spec, &sources)?,
                Some(workspace.begin()?),
            ),
        };
        let changes = changes.as_ref();
        task.detail("sending its inputs");
        container.upload("/tmp", &|tar| {
            self.write_control_files(tar, survey.as_deref(), changes)
        })?;
        if !sources.is_empty() {
            if let Some(changes) = changes.filter(|changes| !changes.is_new) {
                let files = count(changes.sent.len(), "changed file");
                task.phase(Phase::Sending, format_args!("sending {files}"));
            }
            container.upload("/src", &|tar| self.write_sources(tar, &sources, changes))?;
        }
        Ok(container)
    }

    fn spec(
        self,
        mode: &str,
        mut spec: ContainerSpec,
        workspace: Option<&Workspace<'_>>,
    ) -> Result<ContainerSpec> {
        let layer = &self.step.layer;
        let folder = match layer.sources.keys().next() {
            Some(first) => format!("/src/{first}"),
            None => "/build".to_owned(),
        };
        let enter = ["bash", &format!("{CONTROL}/enter.sh"), mode, &folder].map(String::from);
        spec.argv.splice(0..0, enter);
        spec.env = self.env()?.into_iter().chain(spec.env).collect();
        spec.hostname = Some("rocstack".to_owned());
        spec.shm_size = Some(mpi::SHARED_MEMORY);
        if layer.network {
            spec.network = Network::Host;
        }
        spec.volumes = vec![Volume::scratch("/tmp")];
        for target in ["/src", "/build"] {
            spec.volumes.push(Volume {
                name: workspace.map(|workspace| workspace.volume(target)),
                target: target.to_owned(),
            });
        }
        if let Some(prefix) = &layer.prefix {
            spec.volumes.push(Volume::scratch(&prefix.to_string()));
            spec.read_only = true;
        }
        Ok(spec)
    }

    fn env(self) -> Result<Env> {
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
        if layer.network {
            env.extend(proxy_env());
        }
        if layer.network && certificate_authorities().is_some() {
            env.extend(CA_VARIABLES.map(|name| (name.to_owned(), format!("{CONTROL}/ca.crt"))));
            env.insert("APT_CONFIG".into(), format!("{CONTROL}/apt.conf"));
        }
        env.extend(self.recipe_env()?);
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

    /// `survey` lists the Python packages beneath a step with `pip`.
    fn write_control_files(
        self,
        tar: &mut Writer<impl Write>,
        survey: Option<&[u8]>,
        changes: Option<&Changes>,
    ) -> Result<()> {
        let layer = &self.step.layer;
        let script = layer.run.as_deref().unwrap_or_default();
        tar.dir(".rocstack", 0o755)?;
        tar.file(".rocstack/enter.sh", include_bytes!("enter.sh"))?;
        tar.file(".rocstack/keys.sh", include_bytes!("keys.sh"))?;
        tar.file(".rocstack/run", script.as_bytes())?;
        if let Some(authorities) = certificate_authorities().filter(|_| layer.network) {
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
        for (index, package) in self.packages()?.iter().enumerate() {
            let path = match layer.prefix {
                Some(_) => format!(".rocstack/wheels/{}", package.file),
                None => format!(".rocstack/debs/{index:05}.deb"),
            };
            let content = self.builder.store().blobs.read(&package.blob())?;
            tar.append(&EntryPath::new(path)?, &Entry::file(package.size), content)?;
        }
        if let Some(survey) = survey {
            let requirements = layer.pip.join("\n");
            tar.file(".rocstack/wheels.py", WHEELS_PY.as_bytes())?;
            tar.file(".rocstack/requirements.txt", requirements.as_bytes())?;
            tar.file(".rocstack/beneath.json", survey)?;
        }
        Ok(())
    }

    fn write_sources(
        self,
        tar: &mut Writer<impl Write>,
        sources: &Sources,
        changes: Option<&Changes>,
    ) -> Result<()> {
        for (folder, files) in sources {
            tar.append(folder, &Entry::dir(), io::empty())?;
            SnapshotFiles::new(self.builder.store(), files).read_in(
                folder,
                |path| changes.is_none_or(|changes| changes.sent.contains(path)),
                |path, entry, content| tar.append(&path, &entry, content),
            )?;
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
