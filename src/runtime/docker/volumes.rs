//! Named volumes: those that a job's containers share, and those that a store keeps between jobs.

use std::collections::HashMap;
use std::time::Duration;

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};

use super::{Engine, OWNER_LABEL, call, filter, found};
use crate::error::{Context, Result};
use crate::rt;
use crate::runtime::Volume;

/// Dropping it removes it, which its containers must not be there to prevent.
pub struct JobVolume {
    engine: Engine,
    name: String,
}

impl JobVolume {
    pub fn at(&self, target: &str) -> Volume {
        Volume {
            name: Some(self.name.clone()),
            target: target.to_owned(),
        }
    }
}

impl Drop for JobVolume {
    fn drop(&mut self) {
        let removal = found(
            self.engine
                .docker
                .remove_volume(&self.name, None::<RemoveVolumeOptions>),
        );
        if !matches!(
            rt::finish_within(Duration::from_secs(30), removal),
            Ok(Some(Ok(_)))
        ) {
            self.engine.leave_trace();
        }
    }
}

impl Engine {
    pub fn job_volume(&self) -> Result<JobVolume> {
        let request = VolumeCreateRequest {
            labels: Some(self.labels()?),
            ..Default::default()
        };
        let name = self
            .make(self.docker.create_volume(request))
            .context("making a volume")?
            .name;
        Ok(JobVolume {
            engine: self.clone(),
            name,
        })
    }

    pub(super) fn volumes_of(&self, owner: &str) -> Result<Vec<String>> {
        let options = ListVolumesOptions {
            filters: filter("label", format!("{OWNER_LABEL}={owner}")),
        };
        let volumes = call(self.docker.list_volumes(Some(options)))?.volumes;
        Ok(volumes
            .into_iter()
            .flatten()
            .map(|volume| volume.name)
            .collect())
    }

    /// The volumes that this store keeps between jobs.
    pub fn kept_volumes(&self) -> Result<Vec<String>> {
        self.volumes_of(&self.store.id)
    }

    pub fn keep_volume(&self, name: &str) -> Result<()> {
        let labels = Some(HashMap::from([(
            OWNER_LABEL.to_owned(),
            self.store.id.clone(),
        )]));
        let request = VolumeCreateRequest {
            name: Some(name.to_owned()),
            labels,
            ..Default::default()
        };
        call(self.docker.create_volume(request))
            .map(drop)
            .context("making a volume")
    }

    pub fn remove_volume(&self, name: &str) -> Result<()> {
        call(found(
            self.docker.remove_volume(name, None::<RemoveVolumeOptions>),
        ))
        .map(drop)
        .context(format_args!("removing the volume {name}"))
    }
}
