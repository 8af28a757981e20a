//! Checks an image before it is tagged, run or published. What has passed in an image is not checked again.

use std::path::PathBuf;
use std::time::Duration;

use super::start;
use crate::builder::layers::BuiltLayers;
use crate::error::{Error, Result};
use crate::event::{Phase, Task};
use crate::format::records::PassedCheck;
use crate::image::load::Loader;
use crate::image::{Image, LayerSource};
use crate::oci::Digest;
use crate::oci::image::Start;
use crate::plan::Plan;
use crate::rt;
use crate::rt::transcript::Transcript;
use crate::runtime::{ContainerSpec, mpi};
use crate::session::Session;
use crate::text::{count, duration, shell_words};

const TIMEOUT: Duration = Duration::from_secs(600);
/// How `check.sh` asks for its second pass.
const SIGPIPE_STATUS: i64 = 141;

/// Work on an image that the usual engine has, but whose checks are still running.
pub type Meanwhile<'a> = &'a (dyn Fn(&Image) + Sync);

pub struct Checker<'a> {
    pub session: &'a Session,
    pub plan: &'a Plan,
    pub image: &'a Image,
}

impl Checker<'_> {
    fn key(&self, command: &str) -> Digest {
        // Older records of a check with a pipe may hide a failure in it.
        let revision = if command.contains('|') { " 2" } else { "" };
        Digest::of(format!("{}{revision} {command}", self.image.digest))
    }

    fn has_passed(&self, command: &str) -> bool {
        self.session
            .store
            .records
            .get::<PassedCheck>(&self.key(command))
            .is_some()
    }

    fn record_pass(&self, command: &str) -> Result<()> {
        self.session
            .store
            .records
            .put(&self.key(command), &PassedCheck {})
    }

    /// Refuses a prefix that lies at or behind a link of the system layers, which its layer would replace.
    /// A layer's build sees to that too, but only in its parents.
    pub fn check_prefixes(&self, layers: &BuiltLayers) -> Result<()> {
        const NAME: &str = "# prefixes";
        let mut system_layers = Vec::new();
        let mut doubtful = Vec::new();
        for id in &self.plan.image {
            let step = &self.plan.steps[*id];
            match &step.layer.prefix {
                None => system_layers.push(*id),
                Some(prefix) if step.layer.run.is_none() || prefix.path().parts().count() > 2 => {
                    doubtful.push((step, prefix))
                }
                Some(_) => {}
            }
        }
        if doubtful.is_empty() || self.has_passed(NAME) {
            return Ok(());
        }
        let container = self.session.engine.get()?.create(&ContainerSpec {
            image: layers.load(&system_layers, &self.session.events.task("image"))?,
            argv: vec!["bash".into()],
            ..Default::default()
        })?;
        for (step, prefix) in doubtful {
            let mut folder = PathBuf::from("/");
            for name in prefix.path().as_path() {
                folder.push(name);
                if container.has_non_folder(&folder.to_string_lossy())? {
                    let message = format!(
                        "the prefix {prefix} of {} would replace the link or file {}",
                        step.name,
                        folder.display()
                    );
                    return Err(Error::build(message)
                        .at(&step.layer.position)
                        .help("name the folder that it leads to, or another"));
                }
            }
        }
        self.record_pass(NAME)
    }

    /// Starts the image as `docker run` would, if its recipe says how.
    pub fn check_start(&self, layers: &dyn LayerSource) -> Result<()> {
        const NAME: &str = "# start";
        let config = &self.image.config;
        if config.start == Start::default() || self.has_passed(NAME) {
            return Ok(());
        }
        let task = self.session.events.task("image");
        let engine = self.session.engine.get()?;
        let loader = Loader {
            store: &self.session.store,
            engine,
            task: &task,
        };
        let image = loader.load(config, layers)?;
        task.phase(Phase::Checking, "checking that it starts");
        start::check_start(&self.session.engine, &image, &config.start)
            .inspect_err(|_| task.failed())?;
        self.record_pass(NAME)
    }

    /// Runs the layers' `check` commands. The image is loaded only if one has yet to pass.
    /// `meanwhile` then runs beside them.
    pub fn run_checks(&self, layers: &dyn LayerSource, meanwhile: Meanwhile<'_>) -> Result<()> {
        let mut pending = Vec::new();
        for step in self.plan.image.iter().map(|id| &self.plan.steps[*id]) {
            let commands = step
                .layer
                .check
                .iter()
                .filter(|command| !self.has_passed(command));
            pending.extend(commands.map(|command| (step.name.as_str(), command.as_str())));
        }
        if pending.is_empty() {
            return Ok(());
        }
        let task = self.session.events.task("image");
        self.run_all(&pending, layers, meanwhile, &task)
            .inspect_err(|_| task.failed())
    }

    fn run_all(
        &self,
        checks: &[(&str, &str)],
        layers: &dyn LayerSource,
        meanwhile: Meanwhile<'_>,
        task: &Task,
    ) -> Result<()> {
        let loader = Loader {
            store: &self.session.store,
            engine: self.session.engine.get()?,
            task,
        };
        let image = loader.load(&self.image.config, layers)?;
        task.phase(
            Phase::Checking,
            format_args!("running {}", count(checks.len(), "check")),
        );
        std::thread::scope(|scope| {
            scope.spawn(|| meanwhile(self.image));
            // Most checks spend their time waiting for a container.
            rt::parallel(checks, 2 * self.session.cores.total, |(layer, command)| {
                self.run_check(&image, layer, command)
            })
        })?;
        Ok(())
    }

    fn run_check(&self, image: &str, layer: &str, command: &str) -> Result<()> {
        let task = self.session.events.task(layer);
        task.detail("checking");
        let log = self
            .session
            .store
            .new_log(&format!("{layer}-check-{}", Digest::of(command).short()))?;
        let mut transcript = Transcript::to_file(&log)?;
        let mut status = self.run_script(image, "first", command, &mut transcript)?;
        if status == Some(SIGPIPE_STATUS) {
            transcript = Transcript::to_file(&log)?;
            status = self.run_script(image, "again", command, &mut transcript)?;
        }
        let outcome = match status {
            Some(0) => {
                // Another thread has the same log if a layer lists one command twice.
                let _ = std::fs::remove_file(log);
                return self.record_pass(command);
            }
            Some(status) => format!("failed with status {status}"),
            None => format!("did not end in {}", duration(TIMEOUT)),
        };
        let look = shell_words(["docker", "run", "--rm", "-it", image]);
        Err(
            Error::build(format!("a check of {layer} {outcome}: {}", command.trim()))
                .output(&transcript.tail())
                .log(&log)
                .local_help(format!(
                    "the image is not tagged; look inside it with: {look}"
                )),
        )
    }

    /// Runs one `pass` of `check.sh`. Returns its status, unless it ran out of time.
    fn run_script(
        &self,
        image: &str,
        pass: &str,
        command: &str,
        transcript: &mut Transcript,
    ) -> Result<Option<i64>> {
        let container = self.session.engine.get()?.create(&ContainerSpec {
            image: image.to_owned(),
            argv: [
                "bash",
                "-c",
                include_str!("check.sh"),
                "check",
                pass,
                command,
            ]
            .map(String::from)
            .into(),
            env: mpi::container_env(None)
                .into_iter()
                .chain(mpi::oversubscribe_env(None))
                .collect(),
            hostname: Some("localhost".to_owned()),
            shm_size: Some(mpi::SHARED_MEMORY),
            ..Default::default()
        })?;
        let status = container
            .start(None)
            .follow(rt::after(TIMEOUT), &mut |_, bytes| {
                transcript.write(bytes, |_| ())
            })?;
        transcript.finish(|_| ());
        self.session.engine.discard(container);
        Ok(status)
    }
}
