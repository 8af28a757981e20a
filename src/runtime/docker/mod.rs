//! The container engine, through the Docker API. No other module imports bollard.

mod connect;
mod container;
mod images;
mod lazy;
mod running;
mod spec;
mod ssh;
mod volumes;

use std::collections::HashMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bollard::Docker;
use bollard::query_parameters::ListContainersOptions;
pub use connect::Endpoint;
pub use container::{Change, EngineContainer};
pub use images::EngineImage;
pub use lazy::LazyEngine;
pub use volumes::JobVolume;

use crate::error::{Context, Error, Kind, Result};
use crate::rt;
use crate::store::{Owner, Store};

/// On every container and volume: `STORE/JOB`, or `STORE` alone on a volume that outlives its job.
const OWNER_LABEL: &str = "dev.rocstack.owner";
/// In a job's folder: the engines that have its containers, one on each line.
const ENGINE_FILE: &str = "engine";
/// In a job's folder, while the engine is making a container or a volume. That goes on if the job is killed.
const CREATING: &str = "creating-";

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    store: Arc<Store>,
    info: Arc<OnceLock<EngineInfo>>,
    pub endpoint: Endpoint,
    /// Whether the job's folder lists this engine yet.
    is_noted: Arc<AtomicBool>,
    early_look: Arc<Mutex<Option<images::EarlyLook>>>,
    _tunnel: Arc<Option<ssh::Tunnel>>,
}

pub struct EngineInfo {
    /// Its host and data folder. Podman makes up a new `ID` for every request.
    pub id: String,
    pub hostname: String,
    pub version: String,
    pub storage_driver: String,
    pub rootless: bool,
}

impl From<bollard::errors::Error> for Error {
    fn from(error: bollard::errors::Error) -> Self {
        use bollard::errors::Error::{
            DockerResponseServerError, DockerStreamError, HyperLegacyError, HyperResponseError,
        };
        match error {
            DockerResponseServerError { message, .. } | DockerStreamError { error: message } => {
                refusal(&message)
            }
            HyperLegacyError { .. } | HyperResponseError { .. } => {
                let cause =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                        error.source()
                    })
                    .last();
                Self::environment(format!(
                    "the engine does not answer: {}",
                    cause.unwrap_or(&error)
                ))
            }
            error => Self::caused_by(&error),
        }
    }
}

/// An error in the engine's own words, which are all that its API gives.
fn refusal(message: &str) -> Error {
    // The containerd store can collect a layer's parent just as another job removes an image.
    let is_race = message.contains("parent snapshot") && message.contains("does not exist");
    Error::new(
        if is_race {
            Kind::Transient
        } else {
            Kind::Environment
        },
        format!("the engine says: {}", message.trim()),
    )
}

/// Makes an API call, unless interrupted.
fn call<T>(request: impl Future<Output = Result<T, bollard::errors::Error>>) -> Result<T> {
    Ok(rt::wait(request)??)
}

/// Turns "no such object" into `None`.
async fn found<T>(
    request: impl Future<Output = Result<T, bollard::errors::Error>>,
) -> Result<Option<T>, bollard::errors::Error> {
    match request.await {
        Err(bollard::errors::Error::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        other => other.map(Some),
    }
}

fn filter(name: &str, value: String) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([(name.to_owned(), vec![value])]))
}

/// Removes the folders of dead jobs that used no engine, which needs none.
fn sweep(store: &Store) {
    for dead in store.dead_owners() {
        if dead.folder.join(ENGINE_FILE).exists() {
            dead.leave_trace();
        }
    }
}

/// How long ago a dead job began to make a container that it did not live to see.
fn creating_for(folder: &std::path::Path) -> Option<Duration> {
    let marks = folder
        .read_dir()
        .ok()?
        .flatten()
        .filter(|file| file.file_name().to_string_lossy().starts_with(CREATING));
    marks
        .filter_map(|mark| mark.metadata().ok()?.modified().ok()?.elapsed().ok())
        .min()
}

impl Engine {
    /// Connects, and removes what this store's dead jobs left on the engine.
    pub fn connect(store: Arc<Store>, endpoint: Endpoint) -> Result<Self> {
        let (docker, tunnel) = endpoint.connect()?;
        let engine = Self {
            docker,
            store,
            endpoint,
            info: Arc::default(),
            is_noted: Arc::default(),
            early_look: Arc::default(),
            _tunnel: tunnel.into(),
        };
        engine.reap();
        Ok(engine)
    }

    /// What a job left on other engines waits for a job that uses those.
    fn reap(&self) {
        // Two threads of one job would hide the dead from each other.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = rt::lock(&ONE_AT_A_TIME);
        for dead in self.store.dead_owners() {
            let list = dead.folder.join(ENGINE_FILE);
            let Ok(text) = std::fs::read_to_string(&list) else {
                continue;
            };
            let mut engines: Vec<&str> = text.lines().collect();
            if let Ok(info) = self.info()
                && engines.contains(&info.id.as_str())
                && self.clean_up_after(&dead).unwrap_or(false)
            {
                engines.retain(|id| *id != info.id);
            }
            if !engines.is_empty() {
                dead.leave_trace();
                let _ = std::fs::write(list, engines.join("\n"));
            }
        }
    }

    /// Removes a dead job's containers and volumes. Returns whether it is certain that no more will appear.
    fn clean_up_after(&self, dead: &Owner) -> Result<bool> {
        // The engine goes on making a container after the job that asked for it has been killed.
        let since_last_request = creating_for(&dead.folder).unwrap_or(Duration::MAX);
        rt::sleep(Duration::from_secs(2).saturating_sub(since_last_request))?;
        self.remove_things_of(&format!("{}/{}", self.store.id, dead.name))?;
        Ok(since_last_request > Duration::from_secs(60))
    }

    pub fn answers_within(&self, patience: Duration) -> bool {
        matches!(
            rt::finish_within(patience, self.docker.ping()),
            Ok(Some(Ok(_)))
        )
    }

    pub fn info(&self) -> Result<&EngineInfo> {
        if let Some(info) = self.info.get() {
            return Ok(info);
        }
        let info = call(self.docker.info()).context("asking the engine about itself")?;
        let hostname = info.name.unwrap_or_default();
        Ok(self.info.get_or_init(|| EngineInfo {
            id: format!("{hostname} {}", info.docker_root_dir.unwrap_or_default()),
            hostname,
            version: info.server_version.unwrap_or_default(),
            storage_driver: info.driver.unwrap_or_default(),
            rootless: info
                .security_options
                .iter()
                .flatten()
                .any(|option| option.contains("rootless")),
        }))
    }

    /// The label of this job's containers.
    pub fn owner(&self) -> Result<String> {
        Ok(format!("{}/{}", self.store.id, self.store.owner()?.name))
    }

    /// The labels for a new container, once it is on record where this job's containers are.
    fn labels(&self) -> Result<HashMap<String, String>> {
        if !self.is_noted.load(Ordering::Acquire) {
            let note = self.store.owner()?.folder.join(ENGINE_FILE);
            let line = format!("{}\n", self.info()?.id);
            fs_err::OpenOptions::new()
                .create(true)
                .append(true)
                .open(note)?
                .write_all(line.as_bytes())?;
            self.is_noted.store(true, Ordering::Release);
        }
        Ok(HashMap::from([(OWNER_LABEL.to_owned(), self.owner()?)]))
    }

    /// Makes a call that makes something. Abandoning it would leave a thing whose name nobody knows.
    fn make<T>(
        &self,
        request: impl Future<Output = Result<T, bollard::errors::Error>>,
    ) -> Result<T> {
        rt::check_interrupt()?;
        let _under_way = tempfile::Builder::new()
            .prefix(CREATING)
            .tempfile_in(&self.store.owner()?.folder)?;
        Ok(rt::finish(request)??)
    }

    /// Has a later job remove what this one could not.
    fn leave_trace(&self) {
        if let Ok(owner) = self.store.owner() {
            owner.leave_trace();
        }
    }

    /// Whether this job has failed to remove something of its own.
    pub fn has_leftovers(&self) -> bool {
        self.store.owner().is_ok_and(Owner::has_leftovers)
    }

    /// Removes the containers and volumes of a job that is dead.
    pub fn remove_things_of(&self, owner: &str) -> Result<()> {
        let filters = filter("label", format!("{OWNER_LABEL}={owner}"));
        let options = ListContainersOptions {
            all: true,
            filters,
            ..Default::default()
        };
        for id in call(self.docker.list_containers(Some(options)))?
            .into_iter()
            .filter_map(|found| found.id)
        {
            self.remove_container(&id, container::REMOVAL_TIME)?;
        }
        for name in self.volumes_of(owner)? {
            self.remove_volume(&name)?;
        }
        Ok(())
    }
}
