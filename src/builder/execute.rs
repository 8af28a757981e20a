//! Runs a step's build in a container that is the same on every machine.

use std::io::{self, Write};

use super::Project;
use super::capture::{self, CONTROL};
use super::incremental::{Changes, TOKEN_FILE, Workspace};
use super::layers::BuiltLayers;
use super::packages::StepPackages;
use super::sources::StepSources;
use crate::builder::BuildContext;
use crate::error::{Context, Error, Result};
use crate::event::{Phase, Task};
use crate::model::stack::ArchiveFile;
use crate::oci::image::{Env, parse_env};
use crate::oci::tar::{Entry, Writer};
use crate::oci::{Blob, EPOCH, EntryPath};
use crate::packages::pip::WHEELS_PY;
use crate::packages::{certificate_authorities, proxy_env};
use crate::plan::{Step, StepId};
use crate::rt::transcript::Transcript;
use crate::runtime::docker::EngineContainer;
use crate::runtime::{ContainerSpec, Network, Volume, mpi};
use crate::source::{Snapshot, SnapshotFiles};
use crate::store::packed::LayerWriter;
use crate::text::{count, duration};

/// The lines by which `enter.sh` reports on itself.
mod marker {
    /// It has listed the sources that an earlier build's script wrote to or removed.
    pub const ALTERED: &str = "rocstack: the last build altered its sources";
    /// It has listed owners that the engine is going to forget.
    pub const OWNERS: &str = "rocstack: not all of the prefix is root's";
}

/// By these, OpenSSL, curl, git, Python, pip, cargo and Node find the authorities that they are to trust.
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
type Sources = Vec<(EntryPath, Snapshot)>;

#[derive(Clone, Copy)]
pub struct Executor<'a> {
    pub id: StepId,
    pub task: &'a Task,
    pub project: &'a Project,
    pub context: &'a BuildContext,
    pub layers: &'a BuiltLayers,
    pub sources: &'a StepSources,
    pub packages: &'a StepPackages,
}

impl Executor<'_> {
    fn step(&self) -> &Step {
        self.project.step(self.id)
    }

    /// Builds the step, whatever the caches hold, and stores its layer.
    pub fn build(&self, mut workspace: Option<Workspace<'_>>) -> Result<Blob> {
        let Step { name, layer, .. } = self.step();
        let has_packages =
            !layer.pip.is_empty() || !self.packages.of(self.id, self.task)?.is_empty();
        if layer.run.is_none() && !has_packages {
            return capture::nothing(&self.context.session.store, layer.prefix.as_ref());
        }
        let argv = ["bash", "-euo", "pipefail", &format!("{CONTROL}/run")]
            .map(String::from)
            .into();
        let container = self.prepare(
            "build",
            ContainerSpec {
                argv,
                ..Default::default()
            },
            workspace.as_mut(),
        )?;
        self.task.phase(
            Phase::Running,
            if layer.run.is_some() {
                "running its script"
            } else {
                "installing packages"
            },
        );

        let log = self.context.session.store.new_log(name)?;
        let mut transcript = Transcript::to_file(&log)?;
        let mut has_owners = false;
        let mut is_altered = false;
        let status = container.start(None).finish(&mut |_, bytes| {
            transcript.write(bytes, |line| {
                is_altered |= line == marker::ALTERED;
                has_owners |= line == marker::OWNERS;
                self.task.output(line);
            })
        })?;
        transcript.finish(|_| ());
        if is_altered && let Some(mut workspace) = workspace.take() {
            workspace.distrust(capture::listed(&container, "altered")?);
            drop(container);
            return self.build(Some(workspace));
        }
        if status != 0 {
            return Err(self
                .failure(&container, status)?
                .output(&transcript.tail())
                .log(&log));
        }

        if let Some(workspace) = &mut workspace {
            workspace.commit()?;
        }
        let blob = self
            .capture(&container, has_owners)
            .context(format_args!("capturing {name}"));
        match workspace {
            None => self.context.session.engine.discard(container),
            // The next to hold the workspace may remove its volumes, which must not be in use by then.
            Some(_) => drop(container),
        }
        blob
    }

    /// The build's container, set to run the command of `spec` in place of the script.
    pub fn shell(&self, spec: ContainerSpec) -> Result<EngineContainer> {
        self.prepare("shell", spec, None)
    }

    fn failure(&self, container: &EngineContainer, status: i64) -> Result<Error> {
        let cause = if container.ran_out_of_memory()? {
            "ran out of memory; try fewer --jobs".to_owned()
        } else {
            format!("exited with status {status}")
        };
        let error = Error::build(format!(
            "the build of {} {cause} after {}",
            self.step().name,
            duration(self.task.elapsed())
        ));
        Ok(error.local_help(format!(
            "look at it where it stops with: {} --failed",
            self.project.shell_command(self.id)
        )))
    }

    fn capture(&self, container: &EngineContainer, has_owners: bool) -> Result<Blob> {
        let writer = LayerWriter {
            store: &self.context.session.store,
            compression: self.project.compression_of(self.id),
            threads: self.context.session.cores.total,
        };
        self.task.transfer("capturing the layer", None);
        if let Some(prefix) = &self.step().layer.prefix {
            return capture::prefix(writer, container, prefix, has_owners, self.task);
        }
        let pristine = || {
            let image = self.layers.load(&self.step().parents, self.task)?;
            self.context.session.engine.get()?.create(&ContainerSpec {
                image,
                argv: vec!["bash".into()],
                ..Default::default()
            })
        };
        let has_script = self.step().layer.run.is_some();
        capture::system(writer, container, pristine, has_script, self.task)
    }

    /// A container that is ready to start, with the script, packages and sources in it. `mode` is `enter.sh`'s.
    fn prepare(
        &self,
        mode: &str,
        command: ContainerSpec,
        workspace: Option<&mut Workspace<'_>>,
    ) -> Result<EngineContainer> {
        let packages = self.packages.download(self.id, self.task)?;
        let survey = if self.step().layer.pip.is_empty() {
            None
        } else {
            Some(self.packages.python_survey(self.id, self.task)?)
        };
        self.task.detail("reading its sources");
        let mut sources = Sources::new();
        for (name, source) in self.sources.of(self.id)? {
            let files = self
                .sources
                .fetcher(self.id)
                .patched(source, self.task)
                .context(format_args!("source {name}"))?;
            sources.push((EntryPath::new(name.as_str())?, files));
        }
        let spec = self.spec(mode, command, workspace.as_deref())?;
        self.task.detail("creating its container");
        let (container, changes) = match workspace {
            None => (self.context.session.engine.get()?.create(&spec)?, None),
            Some(workspace) => (
                workspace.create_container(&spec, &sources)?,
                Some(workspace.begin()?),
            ),
        };
        self.task.detail("sending its inputs");
        container.upload("/tmp", |tar| {
            self.write_control_files(tar, packages, changes.as_ref())?;
            if let Some(survey) = &survey {
                let requirements = self.step().layer.pip.join("\n");
                tar.file(".rocstack/wheels.py", WHEELS_PY.as_bytes())?;
                tar.file(".rocstack/requirements.txt", requirements.as_bytes())?;
                tar.file(".rocstack/beneath.json", survey)?;
            }
            Ok(())
        })?;
        if !sources.is_empty() {
            if let Some(changes) = changes.as_ref().filter(|changes| !changes.is_new) {
                self.task.phase(
                    Phase::Sending,
                    format_args!("sending {}", count(changes.sent.len(), "changed file")),
                );
            }
            container.upload("/src", |tar| {
                self.write_sources(tar, &sources, changes.as_ref())
            })?;
        }
        Ok(container)
    }

    fn spec(
        &self,
        mode: &str,
        command: ContainerSpec,
        workspace: Option<&Workspace<'_>>,
    ) -> Result<ContainerSpec> {
        let Step { layer, parents, .. } = self.step();
        let folder = layer
            .sources
            .keys()
            .next()
            .map_or("/build".to_owned(), |first| format!("/src/{first}"));
        let enter = ["bash", &format!("{CONTROL}/enter.sh"), mode, &folder].map(String::from);
        let mut volumes = vec![Volume::scratch("/tmp")];
        for target in ["/src", "/build"] {
            volumes.push(Volume {
                name: workspace.map(|workspace| workspace.volume(target)),
                target: target.to_owned(),
            });
        }
        if let Some(prefix) = &layer.prefix {
            volumes.push(Volume::scratch(&prefix.to_string()));
        }
        let mut env = self.env()?;
        env.extend(command.env.clone());
        Ok(ContainerSpec {
            image: self.layers.load(parents, self.task)?,
            argv: [&enter[..], &command.argv].concat(),
            env,
            hostname: Some("rocstack".to_owned()),
            network: if layer.network {
                Network::Host
            } else {
                Network::None
            },
            read_only: layer.prefix.is_some(),
            volumes,
            shm_size: Some(mpi::SHARED_MEMORY),
            ..command
        })
    }

    fn env(&self) -> Result<Env> {
        let layer = &self.step().layer;
        let mut env = parse_env([
            "USER=root",
            "LOGNAME=root",
            "LC_ALL=C.UTF-8",
            "TZ=UTC",
            "DEBIAN_FRONTEND=noninteractive",
        ]);
        env.insert(
            "HOME".into(),
            if layer.prefix.is_some() {
                "/tmp"
            } else {
                "/root"
            }
            .into(),
        );
        if layer.network {
            env.extend(proxy_env());
        }
        if layer.network && certificate_authorities().is_some() {
            env.extend(CA_VARIABLES.map(|name| (name.to_owned(), format!("{CONTROL}/ca.crt"))));
            env.insert("APT_CONFIG".into(), format!("{CONTROL}/apt.conf"));
        }
        let base = &self.layers.base.built()?.config.env;
        env.extend(self.project.plan.build_env(base, self.id));
        match &layer.prefix {
            Some(prefix) => env.insert("PREFIX".into(), prefix.to_string()),
            None => env.remove("PREFIX"),
        };
        env.insert("SOURCE_DATE_EPOCH".into(), EPOCH.to_string());
        env.insert("JOBS".into(), self.jobs().to_string());
        env.insert("BUILD".into(), "/build".into());
        Ok(env)
    }

    fn jobs(&self) -> usize {
        let mut pending = self.project.needed_steps();
        // Only `verify` builds a step that is settled, and it builds the others again too.
        if !self.layers.is_settled(self.id) {
            pending.retain(|other| !self.layers.is_settled(*other));
        }
        let share = self
            .context
            .session
            .cores
            .share(&self.project.plan, self.id, &pending);
        (share / self.project.copies_of(self.id)).max(1)
    }

    fn write_control_files(
        &self,
        tar: &mut Writer<impl Write>,
        packages: &[ArchiveFile],
        changes: Option<&Changes>,
    ) -> Result<()> {
        tar.dir(".rocstack", 0o755)?;
        tar.file(".rocstack/enter.sh", include_bytes!("enter.sh"))?;
        tar.file(".rocstack/keys.sh", include_bytes!("keys.sh"))?;
        tar.file(
            ".rocstack/run",
            self.step()
                .layer
                .run
                .as_deref()
                .unwrap_or_default()
                .as_bytes(),
        )?;
        if let Some(authorities) = certificate_authorities().filter(|_| self.step().layer.network) {
            tar.file(".rocstack/ca.crt", &authorities)?;
            tar.file(
                ".rocstack/apt.conf",
                format!("Acquire::https::CAInfo \"{CONTROL}/ca.crt\";\n").as_bytes(),
            )?;
        }
        if let Some(changes) = changes {
            // Nothing was built from a new volume, so no file there has to look newer.
            tar.file(
                ".rocstack/sent",
                &path_list(changes.sent.iter().filter(|_| !changes.is_new)),
            )?;
            tar.file(".rocstack/kept", &path_list(&changes.kept))?;
        }
        for (index, package) in packages.iter().enumerate() {
            let path = match self.step().layer.prefix {
                Some(_) => format!(".rocstack/wheels/{}", package.file),
                None => format!(".rocstack/debs/{index:05}.deb"),
            };
            tar.append(
                &EntryPath::new(path)?,
                &Entry::file(package.size),
                self.context.session.store.blobs.read(&package.blob())?,
            )?;
        }
        Ok(())
    }

    fn write_sources(
        &self,
        tar: &mut Writer<impl Write>,
        sources: &Sources,
        changes: Option<&Changes>,
    ) -> Result<()> {
        for (folder, files) in sources {
            tar.append(folder, &Entry::dir(), io::empty())?;
            SnapshotFiles::new(&self.context.session.store, files).read_in(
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
    paths
        .into_iter()
        .flat_map(|path| [b"/src/", path.as_bytes(), b"\0"].concat())
        .collect()
}
