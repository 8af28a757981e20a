//! The Docker runtime, for any engine with the Docker API, such as Podman. No other module imports bollard.

mod caller;
mod connect;
mod container;
mod early;
mod files;
mod images;
mod load;
mod reap;
mod remap;
mod running;
mod spec;
mod ssh;
mod unused;
mod volumes;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error as ApiError;
use bollard::query_parameters::ListContainersOptions;

pub use self::connect::Endpoint;
pub use self::early::EarlyLook;
pub use self::reap::sweep;
use self::remap::Remap;
use super::{ContainerSpec, LocalContainer, Root, Runtime, RuntimeInfo, Volumes};
use crate::error::{Context, Error, Kind, Result};
use crate::image::Image;
use crate::image::archive::own_name;
use crate::rt;
use crate::store::Store;
use crate::text::without_credentials;

/// The label on every container and volume: `STORE/JOB`, or `STORE` alone on a volume that outlives its job.
const OWNER_LABEL: &str = "dev.rocstack.owner";

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    store: Arc<Store>,
    info: Arc<OnceLock<(RuntimeInfo, Option<Remap>)>>,
    endpoint: Endpoint,
    /// Whether the job's folder lists this engine yet.
    is_on_record: Arc<AtomicBool>,
    early_look: EarlyLook,
    _tunnel: Arc<Option<ssh::Tunnel>>,
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::DockerResponseServerError { message, .. }
            | ApiError::DockerStreamError { error: message } => refusal(&message),
            ApiError::HyperLegacyError { .. } | ApiError::HyperResponseError { .. } => {
                let mut cause: &dyn std::error::Error = &error;
                while let Some(source) = cause.source() {
                    cause = source;
                }
                Self::environment(format!("the engine does not answer: {cause}"))
            }
            error => Self::caused_by(&error),
        }
    }
}

/// An error in the engine's own words, which are all that its API gives.
fn refusal(message: &str) -> Error {
    // The containerd store can collect a layer's parent just as another job removes an image.
    let is_race = message.contains("parent snapshot") && message.contains("does not exist");
    let error = Error::environment(format!("the engine says: {}", message.trim()));
    if is_race {
        error.blame(Kind::Transient)
    } else {
        error
    }
}

/// Makes an API call, unless interrupted.
fn call<T>(request: impl Future<Output = Result<T, ApiError>>) -> Result<T> {
    Ok(rt::wait(request)??)
}

/// Turns "no such object" into `None`.
async fn found<T>(
    request: impl Future<Output = Result<T, ApiError>>,
) -> Result<Option<T>, ApiError> {
    match request.await {
        Err(ApiError::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        other => other.map(Some),
    }
}

fn filter(name: &str, value: String) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([(name.to_owned(), vec![value])]))
}

impl Engine {
    /// Connects, and removes what this store's dead jobs left on the engine.
    pub fn connect(store: Arc<Store>, endpoint: Endpoint, early_look: EarlyLook) -> Result<Self> {
        let (docker, tunnel) = endpoint.connect()?;
        let engine = Self {
            docker,
            store,
            endpoint,
            info: Arc::default(),
            is_on_record: Arc::default(),
            early_look,
            _tunnel: tunnel.into(),
        };
        engine.reap();
        Ok(engine)
    }

    /// A root's name on the engine.
    fn name_of(&self, root: &Root) -> String {
        match root {
            Root::Loaded(digest) => own_name(&self.store, digest),
            Root::Named(name) => name.clone(),
        }
    }

    fn info_and_remap(&self) -> Result<&(RuntimeInfo, Option<Remap>)> {
        if let Some(known) = self.info.get() {
            return Ok(known);
        }
        let info = call(self.docker.info()).context("asking the engine about itself")?;
        let (hostname, folder) = (
            info.name.unwrap_or_default(),
            info.docker_root_dir.unwrap_or_default(),
        );
        let options = info.security_options.unwrap_or_default();
        let own = RuntimeInfo {
            // Not the engine's own `ID`: Podman makes up a new one for every request.
            id: format!("{hostname} {folder}"),
            hostname,
            description: format!(
                "version {} with {}, at {}",
                info.server_version.unwrap_or_default(),
                info.driver.unwrap_or_default(),
                without_credentials(&self.endpoint.address)
            ),
            rootless: options.iter().any(|option| option.contains("rootless")),
            has_one_uid: false,
            is_native: false,
        };
        Ok(self
            .info
            .get_or_init(|| (own, Remap::of(&options, &folder))))
    }

    fn remap(&self) -> Result<Option<Remap>> {
        Ok(self.info_and_remap()?.1)
    }
}

impl Runtime for Engine {
    fn info(&self) -> Result<&RuntimeInfo> {
        Ok(&self.info_and_remap()?.0)
    }

    fn answers_within(&self, patience: Duration) -> bool {
        let answer = rt::finish_within(patience, self.docker.ping());
        matches!(answer, Ok(Some(Ok(_))))
    }

    fn create(&self, root: &Root, spec: &ContainerSpec) -> Result<Box<dyn LocalContainer>> {
        let spec = self.with_user(spec)?;
        let container = self.create_container(&self.name_of(root), &spec)?;
        if spec.runs_as_caller {
            caller::prepare(&container, &spec)?;
        }
        Ok(Box::new(container))
    }

    fn remove_job(&self, label: &str) -> Result<()> {
        let filters = filter("label", format!("{OWNER_LABEL}={label}"));
        let options = ListContainersOptions {
            all: true,
            filters,
            ..Default::default()
        };
        let containers = call(self.docker.list_containers(Some(options)))?;
        for id in containers.into_iter().filter_map(|found| found.id) {
            self.remove_container(&id, container::REMOVAL_TIME)?;
        }
        for name in self.volumes_of(label)? {
            self.remove_volume(&name)?;
        }
        Ok(())
    }

    fn run_command(
        &self,
        image: &Image,
        spec: &ContainerSpec,
        passed: &[String],
    ) -> Result<Option<Vec<String>>> {
        Ok(Some(self.with_user(spec)?.to_docker_run(image, passed)))
    }

    fn shell_command(&self, root: &Root) -> Option<Vec<String>> {
        let words = ["docker", "run", "--rm", "-it", &self.name_of(root)];
        Some(words.map(String::from).into())
    }
}
