//! Named volumes: those that a job's containers share, and those that a store keeps between jobs.

use std::time::Duration;

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};

use super::{Engine, OWNER_LABEL, call, filter, found};
use crate::error::{Context, Result};
use crate::rt;
use crate::runtime::{JobVolume, Volumes};

struct EngineVolume {
    engine: Engine,
    name: String,
}

impl JobVolume for EngineVolume {
    fn name(&self) -> &str {
        &self.name
    }
}

impl Drop for EngineVolume {
    fn drop(&mut self) {
        let docker = &self.engine.docker;
        let removal = found(docker.remove_volume(&self.name, None::<RemoveVolumeOptions>));
        let outcome = rt::finish_within(Duration::from_secs(30), removal);
        if !matches!(outcome, Ok(Some(Ok(_)))) {
            self.engine.mark_for_cleanup();
        }
    }
}

impl Volumes for Engine {
    fn job_volume(&self) -> Result<Box<dyn JobVolume>> {
        let request = VolumeCreateRequest {
            labels: Some(self.labels()?),
            ..Default::default()
        };
        let volume = self.make(self.docker.create_volume(request));
        Ok(Box::new(EngineVolume {
            engine: self.clone(),
            name: volume.context("making a volume")?.name,
        }))
    }

    fn keep_volume(&self, name: &str) -> Result<()> {
        let request = VolumeCreateRequest {
            name: Some(name.to_owned()),
            labels: Some([(OWNER_LABEL.to_owned(), self.store.id.clone())].into()),
            ..Default::default()
        };
        call(self.docker.create_volume(request)).context("making a volume")?;
        Ok(())
    }

    fn kept_volumes(&self) -> Result<Vec<String>> {
        self.volumes_of(&self.store.id)
    }

    fn remove_volume(&self, name: &str) -> Result<()> {
        let removal = self.docker.remove_volume(name, None::<RemoveVolumeOptions>);
        call(found(removal)).context(format_args!("removing the volume {name}"))?;
        Ok(())
    }
}

impl Engine {
    pub(super) fn volumes_of(&self, owner: &str) -> Result<Vec<String>> {
        let filters = filter("label", format!("{OWNER_LABEL}={owner}"));
        let listing = call(
            self.docker
                .list_volumes(Some(ListVolumesOptions { filters })),
        )?;
        let volumes = listing.volumes.into_iter().flatten();
        Ok(volumes.map(|volume| volume.name).collect())
    }
}
