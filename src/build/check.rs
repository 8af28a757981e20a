//! Runs the layers' checks in the image that ships them.

use std::io::{Seek, Write};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Builder, Image, Layers};
use crate::engine::ContainerSpec;
use crate::error::{Error, Result};
use crate::oci::Digest;
use crate::plan::StepId;
use crate::store::Record;
use crate::text::{Lines, Tail, count, duration, shell_words};
use crate::{mpi, rt};

const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct Passed {}

impl Record for Passed {
    const KIND: &'static str = "checks";
}

fn key(image: &Digest, command: &str) -> Digest {
    // Older records of a check with a pipe may hide a failure in it.
    let revision = if command.contains('|') { " 2" } else { "" };
    Digest::of(format!("{image}{revision} {command}"))
}

impl Builder<'_> {
    /// Refuses a prefix that lies at or behind a link of the system layers, which its layer would replace.
    /// The build of a layer sees to that too, but only for the layers beneath it.
    pub(super) fn refuse_linked_prefixes(&self, image: &Image) -> Result<()> {
        let (prefixes, system): (Vec<StepId>, Vec<StepId>) =
            self.plan.image.iter().partition(|id| self.plan.steps[**id].layer.prefix.is_some());
        let mut doubtful = Vec::new();
        for step in prefixes.iter().map(|id| &self.plan.steps[*id]) {
            if let Some(prefix) = &step.layer.prefix
                && (step.layer.run.is_none() || prefix.path().parts().count() > 2)
            {
                doubtful.push((step, prefix));
            }
        }
        let key = key(&image.digest, "# prefixes");
        if doubtful.is_empty() || self.session.store.get::<Passed>(&key).is_some() {
            return Ok(());
        }
        let container = self.session.engine()?.create(&ContainerSpec {
            image: self.load_file_system(&system, &self.session.events.task("image"))?,
            argv: vec!["bash".into()],
            ..Default::default()
        })?;
        for (step, prefix) in doubtful {
            let mut folders: Vec<_> = prefix.path().ancestors().collect();
            folders.insert(0, prefix.path().clone());
            for folder in folders.iter().rev() {
                if container.has_non_folder(&format!("/{folder}"))? {
                    let message = format!(
                        "the prefix {prefix} of {} would replace the link or file /{folder}",
                        step.name
                    );
                    return Err(Error::build(message)
                        .at(&step.layer.site)
                        .help("name the folder that it leads to, or another"));
                }
            }
        }
        self.session.store.put(&key, &Passed {})
    }

    /// Runs the checks that have not yet passed in this image. It is loaded only if there are any.
    pub(super) fn check(&self, image: &Image, layers: &dyn Layers) -> Result<()> {
        let (store, steps) = (&self.session.store, self.plan.image.iter().map(|id| &self.plan.steps[*id]));
        let pending: Vec<_> = steps
            .flat_map(|step| step.layer.check.iter().map(move |command| (&step.name, command)))
            .filter(|(_, command)| store.get::<Passed>(&key(&image.digest, command)).is_none())
            .collect();
        if pending.is_empty() {
            return Ok(());
        }
        let task = self.session.events.task("image");
        let run_all = |name: String| {
            task.phase(format_args!("running {}", count(pending.len(), "check")));
            // Most checks spend their time waiting for a container.
            rt::parallel(&pending, 2 * self.session.jobs, |(layer, command)| {
                self.run_check(&name, layer, command, "first")?;
                store.put(&key(&image.digest, command), &Passed {})
            })
        };
        self.session
            .load(&image.config, layers, &task)
            .and_then(run_all)
            .map(drop)
            .inspect_err(|_| task.failed())
    }

    /// `pass` is `check.sh`'s.
    fn run_check(&self, image: &str, layer: &str, command: &str, pass: &str) -> Result<()> {
        let container = self.session.engine()?.create(&ContainerSpec {
            image: image.to_owned(),
            argv: ["bash", "-c", include_str!("check.sh"), "check", pass, command].map(String::from).into(),
            env: mpi::container_env(),
            hostname: Some("localhost".to_owned()),
            shm_size: Some(mpi::SHARED_MEMORY),
            ..Default::default()
        })?;
        let (mut running, mut lines, mut tail) = (container.start()?, Lines::default(), Tail::default());
        let mut log = self.session.store.scratch_file()?;
        let ended = running.follow(Some(Instant::now() + TIMEOUT), |_, bytes| {
            lines.feed(bytes, |line| tail.push(line));
            Ok(log.write_all(bytes)?)
        })?;
        lines.finish(|line| tail.push(line));
        let status = ended.then(|| running.status()).transpose()?;
        drop(running);
        self.session.discard(container);
        let outcome = match status {
            Some(0) => return Ok(()),
            Some(141) if pass == "first" => return self.run_check(image, layer, command, "again"),
            Some(status) => format!("failed with status {status}"),
            None => format!("did not end in {}", duration(TIMEOUT)),
        };
        let path = self.session.store.new_log(&format!("{layer}-check-{}", Digest::of(command).short()))?;
        log.rewind()?;
        std::io::copy(&mut log, &mut fs_err::File::create(&path)?)?;
        let look = shell_words(["docker", "run", "--rm", "-it", image]);
        Err(Error::build(format!("a check of {layer} {outcome}: {}", command.trim()))
            .output(&tail.text())
            .log(&path)
            .local_help(format!("the image is not tagged; look inside it with: {look}")))
    }
}
