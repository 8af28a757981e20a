//! A step's Python packages: asking for them, building those that have no wheel, and handing them to the build.

use std::collections::BTreeMap;
use std::io;

use itertools::Itertools;
use serde_json::json;

use super::container::{Job, Mode};
use super::packages::pin_names;
use super::{Builder, StepBuild};
use crate::error::{Error, Result};
use crate::event::Phase;
use crate::format::lock::{PackagesPin, WheelBuild};
use crate::model::Name;
use crate::model::stack::ArchiveFile;
use crate::oci::tar::{self, Entry, Node};
use crate::oci::{Blob, Digest, EntryPath};
use crate::packages::pip::{Load, WHEELS_PY, WheelRequest, in_source, pin};
use crate::plan::{StepId, key};
use crate::recipe::pip::{path_in, sources_in};
use crate::recipe::requirements::{NO_BUILD_ISOLATION, NO_DEPS, for_install, is_plain};
use crate::runtime::CONTROL;
use crate::text::{without_credentials, without_secrets};

impl<'a> StepBuild<'a> {
    pub fn wheel_request(self) -> Result<WheelRequest<'a>> {
        let (builder, step) = (self.builder, self.step);
        let load = |base, parents: &'a [StepId]| -> Load<'a> {
            Box::new(move || {
                let layers = builder.file_system(base, parents)?;
                let env = builder.project.plan.env(&base.built()?.config.env, parents);
                Ok((builder.load(&layers, self.task)?, env))
            })
        };
        let load_secrets = move |lines: &[String]| {
            let is_named = |name: &&String| {
                lines
                    .iter()
                    .any(|line| line.contains(&format!("${{{name}}}")))
            };
            let names = step.layer.secrets.iter().filter(is_named);
            builder
                .project
                .secrets(names, &format!("pip, for {},", step.name))
        };
        Ok(WheelRequest {
            session: &builder.context.session,
            pins: &builder.project.pins,
            task: self.task,
            is_isolated: builder.project.is_isolated(),
            lines: &step.layer.pip,
            identity: step
                .layer
                .pip
                .iter()
                .map(|line| self.identity_of(line))
                .try_collect()?,
            names: pin_names(step),
            installed: self.installed()?,
            shipped: self.shipped_digests()?,
            load_parents: load(self.base(), &step.parents),
            load_shipped_parents: load(self.base_as_shipped(), &step.shipped_parents),
            load_sources: Box::new(move || self.patched_sources(&sources_in(&step.layer.pip))),
            load_secrets: Box::new(load_secrets),
            position: &step.layer.position,
        })
    }

    fn identity_of(self, line: &str) -> Result<String> {
        let Some((name, _)) = path_in(line) else {
            return Ok(without_credentials(line));
        };
        let (source, fetcher) = (
            self.builder.source(self.id, &name)?,
            self.builder.fetcher(self.id),
        );
        let digest = fetcher.digest_of_part(source, &without_secrets(line), self.task, |view| {
            in_source::digest(line, &name, view)
                .map_err(|error| error.at(&self.step.layer.position))
        })?;
        Ok(digest.to_string())
    }

    /// What decides which Python packages ship beneath the step.
    fn shipped_digests(self) -> Result<Vec<Digest>> {
        let mut shipped = Vec::new();
        if self.base_as_shipped().name != self.base().name {
            shipped.push(self.base_as_shipped().identity()?);
        }
        for parent in self.others(&self.step.shipped_parents) {
            let layer = &parent.step.layer;
            // An edit to a prefix that is not on Python's path must not move the pins above it.
            let is_on_path =
                layer.paths.contains_key("PYTHONPATH") || layer.env.contains_key("PYTHONPATH");
            if layer.prefix.is_none() || is_on_path {
                let files = parent.packages()?.iter().map(|file| file.sha256);
                let contents = (files.collect_vec(), parent.script_digest()?);
                shipped.push(Digest::of_json(&contents)?);
            }
        }
        Ok(shipped)
    }

    /// For each wheel that has to be built, the digest of what it is built from and with.
    pub fn wheel_builds(self) -> Result<BTreeMap<String, Digest>> {
        let pin = self.package_pin()?;
        let mut digests = BTreeMap::new();
        for build in &pin.builds {
            let from = match source_of(build) {
                Some(name) => Digest::of_json(&self.builder.source(self.id, &name)?.1.input)?,
                None => archive_of(pin, build).map_or(Digest::of(""), |file| file.sha256),
            };
            digests.insert(
                build.name.clone(),
                Digest::of_json(&(build, from, self.is_pip_isolated()))?,
            );
        }
        Ok(digests)
    }

    fn is_pip_isolated(self) -> bool {
        !self
            .step
            .layer
            .pip
            .iter()
            .any(|line| line == NO_BUILD_ISOLATION)
    }

    /// Has `enter.sh` install the step's wheels before the job's command.
    pub fn add_wheels(self, job: &mut Job) -> Result<()> {
        let (pin, lines) = (self.package_pin()?, &self.step.layer.pip);
        let mut wheels = pin
            .packages
            .iter()
            .filter(|file| file.is_wheel())
            .cloned()
            .collect_vec();
        for build in &pin.builds {
            match self.built_wheel(build) {
                // A wheel that does not build is what someone opens a shell to look into.
                Err(error) if job.mode == Mode::Shell && !error.is_interrupt() => {
                    self.task.events.warn(error)
                }
                wheel => wheels.push(wheel?),
            }
        }
        let mut requirements = for_install(lines);
        requirements.retain(|line| is_plain(line));
        // Only a folder's requirements can change while its pin stays, so only then must pip check them again.
        let has_folder = pin.builds.iter().any(|build| source_of(build).is_some());
        let skips_deps =
            lines.iter().any(|line| line == NO_DEPS) || requirements.is_empty() && !has_folder;
        let flags = Vec::from_iter(skips_deps.then_some(NO_DEPS));
        add_pip_files(
            job,
            &wheels,
            "install.json",
            &json!({"requirements": requirements, "flags": flags}),
        );
        job.files
            .push(("beneath.json".to_owned(), self.wheel_request()?.survey()?));
        Ok(())
    }

    /// A wheel is cached as a layer is, under a key that has nothing of the step's script or other packages.
    fn built_wheel(self, build: &WheelBuild) -> Result<ArchiveFile> {
        let (builder, cache) = (self.builder, &self.builder.context.cache);
        let name = format!("{}:{}", self.step.name, build.name);
        let task = builder.events().task(&name);
        let step = StepBuild {
            task: &task,
            ..self
        };
        let archive = if self.is_verifying {
            step.build_wheel(build)?
        } else {
            let inputs = self.wheel_builds()?.remove(&build.name);
            let key = key::derived(
                "wheel",
                &(inputs, self.parent_layers()?.diff_ids, self.recipe_env()?),
            )?;
            let layer = cache.get_or_build(&key, &task, || step.build_wheel(build));
            let mut layer = layer.inspect_err(|_| task.failed())?;
            layer.announce(&task);
            layer.is_shareable = self.are_parents_shareable()?;
            cache.share(&layer, &name);
            cache.fetch(&layer, &name)?
        };
        let (blobs, mut wheel) = (&builder.store().blobs, None);
        blobs.read_tar(&archive, |path, _, content| {
            let blob = blobs.put(|out| Ok(io::copy(content, out).map(drop)?))?;
            wheel = pin::wheel(&path.to_string(), blob);
            Ok(())
        })?;
        wheel.ok_or_else(|| Error::build(format!("the build of {} left no wheel", build.name)))
    }

    /// Returns a tar archive of the wheel.
    fn build_wheel(self, build: &WheelBuild) -> Result<Blob> {
        let archive = archive_of(self.package_pin()?, build);
        self.wheel_request()?
            .fetch(&build.requires.iter().chain(archive).collect_vec())?;
        let mut job = Job {
            script: "python3 wheels.py build".to_owned(),
            folder: CONTROL.to_owned(),
            sources: self.patched_sources(&source_of(build))?,
            ..Job::new(Mode::Helper)
        };
        let request = json!({"from": build.from, "subdirectory": build.subdirectory, "is_isolated": self.is_pip_isolated()});
        add_pip_files(&mut job, &build.requires, "build.json", &request);
        job.blobs
            .extend(archive.map(|file| (format!("archive/{}", file.file), file.blob())));
        let container = self.prepare(&job, Job::script_command(), None)?;
        self.task.phase(Phase::Running, "building its wheel");
        let (what, log) = (
            format!("the build of the wheel {}", build.name),
            format!("{}-{}", self.step.name, build.name),
        );
        self.run_helper(&*container, &job, &what, &log).map_err(|error| {
            error.help("it has no network; a compiler, headers and libraries come from `build_packages`")
        })?;
        let blob = self.builder.store().blobs.put(|out| {
            let mut layer = tar::Writer::new(out);
            tar::read(
                container.archive("/build/wheel")?,
                |path, entry, content| match entry.node {
                    Node::File { .. } => layer.append(
                        &EntryPath::new(path.name())?,
                        &Entry::file(entry.size()),
                        content,
                    ),
                    _ => Ok(()),
                },
            )?;
            layer.finish()
        });
        self.builder.context.session.runtime.discard(container);
        blob
    }
}

/// All of an image's Python layers share one search path. A layer may replace a package of one that it needs, but
/// between unrelated layers their order would decide which version both get.
pub fn refuse_conflicts(builder: &Builder) -> Result<()> {
    let (plan, task) = (&builder.project.plan, builder.events().task("image"));
    let mut standing: BTreeMap<&str, Vec<(StepBuild<'_>, &str)>> = BTreeMap::new();
    for step in plan.image.iter().map(|id| builder.step(*id, &task)) {
        if step.step.layer.pip.is_empty() {
            continue;
        }
        for package in step.packages()? {
            let versions = standing.entry(&package.name).or_default();
            versions.retain(|(earlier, _)| !step.step.shipped_parents.contains(&earlier.id));
            versions.push((step, &package.version));
        }
    }
    for (name, versions) in standing {
        if let Some(((one, first), (other, second))) =
            versions.iter().tuple_windows().find(|(a, b)| a.1 != b.1)
        {
            let message = format!(
                "`{}` has {name} {first}, which the {second} of the unrelated `{}` would hide",
                one.step.name, other.step.name
            );
            let help = "ask for one version in both, or let one layer need the other";
            return Err(other.step.layer.position.error(message).help(help));
        }
    }
    Ok(())
}

/// Adds `wheels.py`, with its request and its wheels.
fn add_pip_files(
    job: &mut Job,
    wheels: &[ArchiveFile],
    request_file: &str,
    request: &serde_json::Value,
) {
    job.files.push(("wheels.py".to_owned(), WHEELS_PY.into()));
    job.files
        .push((request_file.to_owned(), request.to_string().into()));
    for wheel in wheels {
        job.blobs
            .push((format!("wheels/{}", wheel.file), wheel.blob()));
    }
}

/// The source that has the folder to build, unless the build is of an archive.
fn source_of(build: &WheelBuild) -> Option<Name> {
    path_in(&build.from).map(|(name, _)| name)
}

fn archive_of<'p>(pin: &'p PackagesPin, build: &WheelBuild) -> Option<&'p ArchiveFile> {
    pin.packages.iter().find(|file| file.file == build.from)
}
