//! Runs the layers' checks in the image that ships them.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Builder, Image, Layers};
use crate::engine::ContainerSpec;
use crate::error::{Error, Result};
use crate::oci::Digest;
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
    Digest::of(format!("{image} {command}"))
}

impl Builder<'_> {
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
                self.run_check(&name, layer, command, true)?;
                store.put(&key(&image.digest, command), &Passed {})
            })
        };
        self.session
            .load(&image.config, layers, &task)
            .and_then(run_all)
            .map(drop)
            .inspect_err(|_| task.failed())
    }

    fn run_check(&self, image: &str, layer: &str, command: &str, pipefail: bool) -> Result<()> {
        let container = self.session.engine()?.create(&ContainerSpec {
            image: image.to_owned(),
            argv: ["bash", if pipefail { "-o" } else { "+o" }, "pipefail", "-euc", command]
                .map(String::from)
                .into(),
            env: mpi::container_env(),
            hostname: Some("localhost".to_owned()),
            shm_size: Some(mpi::SHARED_MEMORY),
            ..Default::default()
        })?;
        let (mut running, mut lines, mut tail) = (container.start()?, Lines::default(), Tail::default());
        let ended = running.follow(Some(Instant::now() + TIMEOUT), |_, bytes| {
            lines.feed(bytes, |line| tail.push(line));
            Ok(())
        })?;
        lines.finish(|line| tail.push(line));
        let status = ended.then(|| running.status()).transpose()?;
        drop(running);
        self.session.discard(container);
        let outcome = match status {
            Some(0) => return Ok(()),
            // In `tool | grep -q x`, the tool dies of SIGPIPE whenever grep ends first.
            Some(141) if pipefail => return self.run_check(image, layer, command, false),
            Some(status) => format!("failed with status {status}"),
            None => format!("did not end in {}", duration(TIMEOUT)),
        };
        let look = shell_words(["docker", "run", "--rm", "-it", image]);
        Err(Error::build(format!("a check of {layer} {outcome}: {}", command.trim()))
            .output(&tail.text())
            .help(format!("the image is not tagged; look inside it with: {look}")))
    }
}
