//! Creating and removing a container. Dropping one removes it, whatever state it is in.

use std::time::Duration;

use bollard::query_parameters::{CreateContainerOptions, RemoveContainerOptions};

use super::{ApiError, Engine, Remap, found};
use crate::error::{Context, Error, Result};
use crate::rt;
use crate::runtime::{ContainerSpec, Runtime};
use crate::text::duration;

/// Processes can take minutes to leave the GPU driver.
pub(super) const REMOVAL_TIME: Duration = Duration::from_secs(300);

pub struct EngineContainer {
    pub(super) engine: Engine,
    pub(super) id: String,
    pub(super) removes_itself: bool,
    removed: bool,
}

impl Engine {
    pub(super) fn create_container(
        &self,
        image: &str,
        spec: &ContainerSpec,
    ) -> Result<EngineContainer> {
        let create = || {
            let mut settings = spec.to_api(image, self.labels()?);
            if self.remap()?.is_some() {
                Remap::adapt(spec, &mut settings);
            }
            let options = None::<CreateContainerOptions>;
            Ok(self.make(self.docker.create_container(options, settings))?)
        };
        let id = rt::retry(create).context("creating a container")?.id;
        tracing::debug!(image, "created the container {id}");
        Ok(EngineContainer {
            engine: self.clone(),
            id,
            removes_itself: spec.auto_remove,
            removed: false,
        })
    }

    /// Kills and removes a container, and returns only when the engine no longer knows it.
    pub(super) fn remove_container(&self, id: &str, patience: Duration) -> Result<()> {
        let removal = async {
            let mut tries = 0;
            loop {
                let options = RemoveContainerOptions {
                    force: true,
                    v: true,
                    link: false,
                };
                match found(self.docker.remove_container(id, Some(options))).await {
                    // Another removal, or an archive call that was cut short, is still under way.
                    Err(ApiError::DockerResponseServerError { .. }) if tries < 50 => tries += 1,
                    outcome => return outcome.map(drop).map_err(Error::from),
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let silence = || {
            Error::environment(format!(
                "the engine did not answer in {}",
                duration(patience)
            ))
        };
        rt::finish_within(patience, removal)?
            .unwrap_or_else(|| Err(silence()))
            .context(format_args!("removing the container {id:.12}"))
    }
}

impl EngineContainer {
    /// Removes the container. If that fails, a later job does it.
    pub(super) fn remove_once(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.removed, true) {
            return Ok(());
        }
        let mut patience = REMOVAL_TIME;
        if self.removes_itself && !self.engine.answers_within(Duration::from_secs(3)) {
            patience = Duration::from_secs(1);
        }
        let removal = self.engine.remove_container(&self.id, patience);
        removal.inspect_err(|_| self.engine.mark_for_cleanup())
    }
}

impl Drop for EngineContainer {
    fn drop(&mut self) {
        let _ = self.remove_once();
    }
}
