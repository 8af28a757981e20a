//! The container that a layer is built in, which is the same on every machine.

use std::io::Write;

use super::incremental::{TOKEN_FILE, Workspace};
use super::{Builder, capture};
use crate::engine::{Container, ContainerSpec, Network, Volume};
use crate::error::{Context, Error, Result};
use crate::event::Task;
use crate::oci::image::{Env, parse_env};
use crate::oci::tar::Entry;
use crate::oci::{Blob, EPOCH, EntryPath};
use crate::plan::StepId;
use crate::text::{Lines, Tail, duration};

/// rocstack's own files in a container.
pub const CONTROL: &str = "/tmp/.rocstack";

/// What `enter.sh` says once the files of an incremental build are in place, whatever happens next.
const SYNCED: &str = "rocstack: /src is up to date";
/// What it says if it has listed sources that an earlier build's script wrote to or removed.
const ALTERED: &str = "rocstack: the last build altered its sources";
/// What it says if it has listed owners that the engine is going to forget.
const OWNED: &str = "rocstack: not all of the prefix is root's";

/// This machine's proxy variables, for a container that has the network.
pub fn proxy_env() -> Env {
    let names = ["http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];
    names.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))).collect()
}

impl Builder<'_> {
    pub(super) fn load_file_system(&self, steps: &[StepId], task: &Task) -> Result<String> {
        let layers = steps.iter().map(|id| Ok((self.plan.steps[*id].name.as_str(), self.made(*id)?.clone())));
        let file_system = self.file_system(layers.collect::<Result<_>>()?)?;
        self.session.load(&file_system.config(), &file_system, task)
    }

    fn jobs_for(&self, id: StepId) -> usize {
        let is_settled = |id: &StepId| self.slots[*id].made.get().is_some();
        let mut pending = self.plan.order(&self.plan.image);
        // Only `verify` builds a step that has been made, and it builds the others again too.
        if !is_settled(&id) {
            pending.retain(|other| !is_settled(other));
        }
        self.session.cores.share(&self.plan, id, &pending)
    }

    fn build_env(&self, id: StepId) -> Result<Env> {
        let step = &self.plan.steps[id];
        let mut env = parse_env([
            "USER=root",
            "LOGNAME=root",
            "LC_ALL=C.UTF-8",
            "TZ=UTC",
            "DEBIAN_FRONTEND=noninteractive",
        ]);
        env.insert("HOME".into(), if step.layer.prefix.is_some() { "/tmp" } else { "/root" }.into());
        if step.layer.network {
            env.extend(proxy_env());
        }
        env.extend(self.plan.env(&self.base()?.config.env, &step.beneath));
        env.remove("PREFIX");
        env.extend(step.layer.prefix.iter().map(|prefix| ("PREFIX".into(), prefix.to_string())));
        env.extend(parse_env([
            format!("SOURCE_DATE_EPOCH={EPOCH}"),
            format!("JOBS={}", self.jobs_for(id)),
            "BUILD=/build".into(),
        ]));
        Ok(env)
    }

    /// A container that is ready to start, with the step's script, packages and sources in it.
    /// `session` gives it a command other than the script, and perhaps a terminal.
    fn prepare(
        &self,
        id: StepId,
        mut workspace: Option<&mut Workspace<'_>>,
        session: Option<ContainerSpec>,
        task: &Task,
    ) -> Result<Container> {
        let (step, store) = (&self.plan.steps[id], &self.session.store);
        let layer = &step.layer;
        let debs = self.download_packages(self.packages(id, task)?, Some(id), task)?;
        let mut sources = Vec::new();
        for (name, source) in self.sources(id)? {
            sources.push((
                EntryPath::new(name.as_str())?,
                self.fetcher(id).patched(source, task).context(format_args!("source {name}"))?,
            ));
        }

        let mode = if session.is_some() { "shell" } else { "build" };
        let script = ["bash", "-euo", "pipefail", &format!("{CONTROL}/run")].map(String::from).into();
        let spec = session.unwrap_or(ContainerSpec { argv: script, ..Default::default() });
        let folder = layer.sources.keys().next().map_or("/build".to_owned(), |first| format!("/src/{first}"));
        let enter = ["bash", &format!("{CONTROL}/enter.sh"), mode, &folder].map(String::from);
        let kept = |target: &str| Volume {
            name: workspace.as_ref().map(|kept| kept.volume(target)),
            target: target.to_owned(),
        };
        let prefix = layer.prefix.iter().map(|prefix| Volume::scratch(&prefix.to_string()));
        let spec = ContainerSpec {
            image: self.load_file_system(&step.beneath, task)?,
            argv: [&enter[..], &spec.argv].concat(),
            env: self.build_env(id)?.into_iter().chain(spec.env.clone()).collect(),
            hostname: Some("rocstack".to_owned()),
            network: if layer.network { Network::Host } else { Network::None },
            read_only: layer.prefix.is_some(),
            volumes: [Volume::scratch("/tmp"), kept("/src"), kept("/build")]
                .into_iter()
                .chain(prefix)
                .collect(),
            shm_size: Some(crate::mpi::SHARED_MEMORY),
            ..spec
        };
        if let Some(workspace) = &mut workspace {
            workspace.want(&sources)?;
        }
        let mut container = self.session.engine()?.create(&spec)?;
        if let Some(workspace) = &mut workspace
            && !workspace.is_in(&container)?
        {
            container.remove()?;
            workspace.reset()?;
            container = self.session.engine()?.create(&spec)?;
        }

        let changes = workspace.map(Workspace::begin).transpose()?;
        container.upload("/tmp", |tar| {
            tar.dir(".rocstack", 0o755)?;
            tar.file(".rocstack/enter.sh", include_bytes!("enter.sh"))?;
            tar.file(".rocstack/run", layer.run.as_deref().unwrap_or_default().as_bytes())?;
            if let Some(changes) = &changes {
                let list = |paths: &mut dyn Iterator<Item = &EntryPath>| {
                    paths.flat_map(|path| [b"/src/", path.as_bytes(), b"\0"].concat()).collect::<Vec<_>>()
                };
                tar.file(".rocstack/sent", &list(&mut changes.sent.iter().filter(|_| !changes.is_new)))?;
                tar.file(".rocstack/kept", &list(&mut changes.kept.iter()))?;
                tar.file(".rocstack/removed", &list(&mut changes.removed.iter()))?;
            }
            debs.iter().enumerate().try_for_each(|(index, deb)| {
                tar.append(
                    &EntryPath::new(format!(".rocstack/debs/{index:05}.deb"))?,
                    &Entry::file(deb.size),
                    store.read_blob(deb)?,
                )
            })
        })?;
        let wanted = |path: &EntryPath| changes.as_ref().is_none_or(|changes| changes.sent.contains(path));
        if !sources.is_empty() {
            if let Some(changes) = changes.as_ref().filter(|changes| !changes.is_new) {
                task.phase(format_args!(
                    "sending {}",
                    crate::text::count(changes.sent.len(), "changed file")
                ));
            }
            container.upload("/src", |tar| {
                for (name, snapshot) in &sources {
                    tar.append(name, &Entry::dir(), std::io::empty())?;
                    snapshot.read_in(store, name, |path, entry, content| {
                        if wanted(&path) { tar.append(&path, &entry, content) } else { Ok(()) }
                    })?;
                }
                changes.as_ref().map_or(Ok(()), |changes| tar.file(TOKEN_FILE, changes.token.as_bytes()))
            })?;
        }
        Ok(container)
    }

    /// The build environment of a step, set to run the command of `session`.
    pub fn build_environment(&self, id: StepId, session: ContainerSpec) -> Result<Container> {
        let step = &self.plan.steps[id];
        self.make(&step.beneath)?;
        self.prepare(id, None, Some(session), &self.session.events.task(&step.name))
    }

    /// Builds a step, whatever the caches hold, and stores the layer.
    pub(super) fn run_build(
        &self,
        id: StepId,
        mut workspace: Option<Workspace<'_>>,
        task: &Task,
    ) -> Result<Blob> {
        let (step, store) = (&self.plan.steps[id], &self.session.store);
        if step.layer.run.is_none() && self.packages(id, task)?.is_empty() {
            return capture::nothing(store, step.layer.prefix.as_ref());
        }
        let container = self.prepare(id, workspace.as_mut(), None, task)?;
        task.phase(if step.layer.run.is_some() { "running its script" } else { "installing packages" });
        let path = store.new_log(&step.name)?;
        let (mut log, mut lines, mut tail) =
            (fs_err::File::create(&path)?, Lines::default(), Tail::default());
        let mut has_owners = false;
        let mut is_altered = false;
        let status = container.run(|bytes| {
            let mut is_synced = false;
            lines.feed(bytes, |line| {
                is_synced |= line == SYNCED;
                is_altered |= line == ALTERED;
                has_owners |= line == OWNED;
                tail.push(line);
                task.output(line);
            });
            workspace.iter_mut().filter(|_| is_synced).try_for_each(Workspace::commit)?;
            Ok(log.write_all(bytes)?)
        })?;
        lines.finish(|line| tail.push(line));
        if is_altered && let Some(mut workspace) = workspace.take() {
            workspace.distrust(capture::listed(&container, "altered")?);
            drop(container);
            return self.run_build(id, Some(workspace), task);
        }
        if status != 0 {
            let cause = if container.ran_out_of_memory()? {
                "ran out of memory; try fewer --jobs".to_owned()
            } else {
                format!("exited with status {status}")
            };
            let shell = self.options.command("shell", &["--layer", &step.name]);
            return Err(Error::build(format!(
                "the build of {} {cause} after {}",
                step.name,
                duration(task.elapsed())
            ))
            .output(&tail.text())
            .log(&path)
            .local_help(format!("open its environment with: {shell}")));
        }
        task.transfer("capturing the layer", None);
        let layer = match &step.layer.prefix {
            Some(prefix) => capture::prefix(store, &container, prefix, has_owners, task),
            None => {
                let pristine = || {
                    let image = self.load_file_system(&step.beneath, task)?;
                    self.session.engine()?.create(&ContainerSpec {
                        image,
                        argv: vec!["bash".into()],
                        ..Default::default()
                    })
                };
                capture::system(store, &container, pristine, task)
            }
        };
        // The next to hold a workspace may remove its volumes, which must not be in use by then.
        if workspace.is_none() {
            self.session.discard(container);
        } else {
            drop(container);
        }
        layer.context(format_args!("capturing {}", step.name))
    }
}
