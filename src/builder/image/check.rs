//! Checks an image before it is tagged, run or published. What has passed in an image is not checked again,
//! here or by any runner that shares a cache.

use std::path::PathBuf;
use std::time::Duration;

use super::{links, start};
use crate::builder::{Builder, FileSystem};
use crate::error::{Context, Error, Result};
use crate::event::{Phase, Task};
use crate::format::records::PassedCheck;
use crate::image::Image;
use crate::model::trimming::Sought;
use crate::oci::Digest;
use crate::oci::image::Start;
use crate::plan::key;
use crate::rt;
use crate::rt::transcript::Transcript;
use crate::runtime::{ContainerSpec, Root, mpi};
use crate::text::{count, duration, shell_words, some_of};

const CHECK_SH: &str = include_str!("check.sh");
const TIMEOUT: Duration = Duration::from_secs(600);
/// What the check that an image starts is recorded as.
const START: &str = "# start";
/// How `check.sh` asks for its second pass.
const SIGPIPE_STATUS: i64 = 141;

/// A callback that runs in parallel with the image's checks. The runtime that builds has the image by then.
pub type DuringChecks<'a> = &'a (dyn Fn(&Image) + Sync);

/// The image is loaded, and `during_checks` is called, only if a check has yet to pass.
pub fn check(
    builder: &Builder,
    image: &Image,
    layers: &FileSystem,
    during_checks: DuringChecks<'_>,
) -> Result<()> {
    let checker = Checker {
        builder,
        image,
        layers,
    };
    let key = checker.key_of_all()?;
    let cache = &builder.context.cache;
    let has_passed = cache.get(&key)?.is_some();
    if !has_passed {
        checker.check_prefixes()?;
    }
    links::check(builder, image, layers)?;
    if !has_passed {
        checker.check_start()?;
        let task = builder.events().task("image");
        let checked = checker.run_checks(during_checks, &task);
        checked.inspect_err(|_| task.failed())?;
    }
    let is_shareable = layers.above_base().all(|(_, layer)| layer.is_shareable);
    // With one uid, a check cannot show what another user may do.
    if cache.is_sharing() && is_shareable && !builder.runtime()?.info()?.has_one_uid {
        cache.pass_or(&key, "checks", |_| Ok(()))?;
    }
    Ok(())
}

struct Checker<'a> {
    builder: &'a Builder,
    image: &'a Image,
    layers: &'a FileSystem,
}

impl Checker<'_> {
    /// `check.sh` is part of the key, for a change to it may turn a pass into a failure.
    fn key(&self, command: &str) -> Digest {
        Digest::of(format!("{} {CHECK_SH} {command}", self.image.digest))
    }

    /// The key under which a shared cache notes that every check of the image has passed.
    fn key_of_all(&self) -> Result<Digest> {
        let project = &self.builder.project;
        let layers = project.plan.image.iter().map(|id| &project.step(*id).layer);
        let checks = Vec::from_iter(layers.map(|layer| (&layer.check, &layer.prefix)));
        key::derived("checks", &(self.image.digest, CHECK_SH, checks))
    }

    fn has_passed(&self, command: &str) -> bool {
        let records = &self.builder.store().records;
        records.get::<PassedCheck>(&self.key(command)).is_some()
    }

    fn record_pass(&self, command: &str) -> Result<()> {
        let records = &self.builder.store().records;
        records.put(&self.key(command), &PassedCheck {})
    }

    fn load(&self, task: &Task) -> Result<Root> {
        let runtime = self.builder.runtime()?;
        runtime.load(&self.image.config, self.layers, task)
    }

    /// Refuses a prefix that lies at or behind a link of the system layers, which its layer would replace, or that an
    /// `image.base` has files in. A layer's build sees to that too, but only in its parents.
    fn check_prefixes(&self) -> Result<()> {
        const NAME: &str = "# prefixes";
        const HAS_FILES: &str = r#"shopt -s nullglob dotglob; for prefix; do files=("$prefix"/*); echo ${#files[@]}; done"#;
        let builder = self.builder;
        let has_own_base = builder.project.recipe.image.base.is_some();
        let mut system_layers = Vec::new();
        let mut doubtful = Vec::new();
        for id in &builder.project.plan.image {
            let step = builder.project.step(*id);
            match &step.layer.prefix {
                None => system_layers.push(&step.name),
                Some(prefix)
                    if has_own_base
                        || step.layer.run.is_none()
                        || prefix.path().parts().count() > 2 =>
                {
                    doubtful.push((step, prefix))
                }
                Some(_) => {}
            }
        }
        if doubtful.is_empty() || self.has_passed(NAME) {
            return Ok(());
        }
        // The layers as they ship, since a runner may have no others.
        let shipped = self
            .layers
            .above_base()
            .filter(|(name, _)| system_layers.contains(&name));
        let beneath = FileSystem::new(builder.base.clone(), shipped.cloned().collect())?;
        let root = builder.load(&beneath, &builder.events().task("image"))?;
        let mut spec = ContainerSpec::bash(&["-c", HAS_FILES, "bash"]);
        spec.argv
            .extend(doubtful.iter().map(|(_, prefix)| prefix.to_string()));
        let container = builder.runtime()?.create(&root, &spec)?;
        for (step, prefix) in &doubtful {
            let mut folder = PathBuf::from("/");
            for name in prefix.path().as_path() {
                folder.push(name);
                if container.has_non_folder(&folder.to_string_lossy())? {
                    let message = format!(
                        "the prefix {prefix} of {} would replace the link or file {}",
                        step.name,
                        folder.display()
                    );
                    let error = Error::build(message).at(&step.layer.position);
                    return Err(error.help("name the folder that it leads to, or another"));
                }
            }
        }
        if has_own_base {
            let counts = container.output().context("`image.base` needs bash")?;
            if let Some(((step, prefix), _)) = doubtful
                .iter()
                .zip(counts.lines())
                .find(|(_, files)| *files != "0")
            {
                let message = format!(
                    "the prefix {prefix} of {} is not empty in `image.base`",
                    step.name
                );
                return Err(Error::build(message).at(&step.layer.position));
            }
        }
        self.record_pass(NAME)
    }

    /// Starts the image as `docker run` would, if its recipe says how.
    fn check_start(&self) -> Result<()> {
        let start = &self.image.config.start;
        if *start == Start::default() || self.has_passed(START) {
            return Ok(());
        }
        let task = self.builder.events().task("image");
        let root = self.load(&task)?;
        task.phase(Phase::Checking, "checking that it starts");
        let runtime = &self.builder.context.session.runtime;
        start::check_start(runtime, &root, start).inspect_err(|_| task.failed())?;
        if let Some(user) = &start.user
            && runtime.get()?.info()?.has_one_uid
        {
            let warning = format!("with one uid, the image was started as root, and not as {user}");
            self.builder.events().warn(warning);
            return Ok(());
        }
        self.record_pass(START)
    }

    /// Runs the layers' `check` commands that have yet to pass.
    fn run_checks(&self, during_checks: DuringChecks<'_>, task: &Task) -> Result<()> {
        let project = &self.builder.project;
        let mut pending = Vec::new();
        for step in project.plan.image.iter().map(|id| project.step(*id)) {
            pending.extend(step.layer.check.iter().map(|command| (&step.name, command)));
        }
        pending.retain(|(_, command)| !self.has_passed(command));
        if pending.is_empty() {
            return Ok(());
        }
        let root = self.load(task)?;
        let checks = count(pending.len(), "check");
        task.phase(Phase::Checking, format_args!("running {checks}"));
        // Most checks spend their time waiting for a container.
        let threads = 2 * self.builder.context.session.cores.total;
        std::thread::scope(|scope| {
            scope.spawn(|| during_checks(self.image));
            rt::parallel(&pending, threads, |(layer, command)| {
                self.run_check(&root, layer, command)
            })
        })?;
        Ok(())
    }

    fn run_check(&self, root: &Root, layer: &str, command: &str) -> Result<()> {
        let task = self.builder.events().task(layer);
        task.detail("checking");
        let name = format!("{layer}-check-{}", Digest::of(command).short());
        let log = self.builder.store().new_log(&name)?;
        let mut transcript = Transcript::to_file(&log)?;
        let mut status = self.run_script(root, "first", command, &mut transcript)?;
        if status == Some(SIGPIPE_STATUS) {
            transcript = Transcript::to_file(&log)?;
            status = self.run_script(root, "again", command, &mut transcript)?;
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
        let help = match self.builder.runtime()?.shell_command(root).map(shell_words) {
            Some(look) => format!("the image is not tagged; look inside it with: {look}"),
            None => {
                "to look inside the image, leave the check out and use `rocstack shell`".to_owned()
            }
        };
        let error = Error::build(format!("a check of {layer} {outcome}: {}", command.trim()));
        let error = self.with_advice(error, command, &transcript.tail());
        Err(error.output(&transcript.tail()).log(&log).local_help(help))
    }

    /// Adds to a check's failure that `keep` may be its cause.
    fn with_advice(&self, error: Error, command: &str, output: &str) -> Error {
        let stack = &self.image.stack;
        let mut sought = Sought::default();
        for line in output.lines() {
            sought.read_line(line);
        }
        sought.read_command(command);
        let advice = sought.advice(stack.trimmings());
        let trimmed = Vec::from_iter(stack.trimmings().map(|(layer, _)| layer));
        if !advice.is_empty() {
            error.help(advice.join("\n"))
        } else if !trimmed.is_empty() {
            let layers = some_of(&trimmed, 5);
            error.help(format!("checks run in the image as it ships; `rocstack inspect` shows what stayed of {layers}"))
        } else {
            error
        }
    }

    /// Runs one `pass` of `check.sh`. Returns its status, unless it ran out of time.
    fn run_script(
        &self,
        root: &Root,
        pass: &str,
        command: &str,
        transcript: &mut Transcript,
    ) -> Result<Option<i64>> {
        let mut spec = ContainerSpec::bash(&["-c", CHECK_SH, "check", pass, command]);
        spec.env = mpi::container_env(None);
        spec.env.extend(mpi::oversubscribe_env(None));
        spec.hostname = Some("localhost".to_owned());
        spec.shm_size = Some(mpi::SHARED_MEMORY);
        spec.needs_every_id = self.builder.runtime()?.info()?.has_one_uid;
        // Each check has its own container. One for all would save a tenth of an edit's time, but a check could
        // then pass on a file that another left.
        let container = self.builder.runtime()?.create(root, &spec)?;
        let sink = &mut |_, bytes: &[u8]| transcript.write(bytes, |_| ());
        let status = container.start(None).follow(rt::after(TIMEOUT), sink)?;
        transcript.finish(|_| ());
        self.builder.context.session.runtime.discard(container);
        Ok(status)
    }
}
