//! Containers on one machine. Only this file chooses which runtime runs them.

mod container;
mod docker;
pub mod mpi;
mod spec;
mod traits;

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

pub use self::container::*;
use self::docker::{Endpoint, Engine};
pub use self::spec::{Bind, ContainerSpec, Device, Network, Volume};
pub use self::traits::*;
use crate::error::Result;
use crate::rt::lock;
use crate::store::Store;

/// A runtime that is connected on first use, so that a mistake in a recipe is reported even where there is none.
pub struct LazyRuntime {
    store: Arc<Store>,
    endpoint: Result<Endpoint>,
    connected: OnceLock<Result<Box<dyn Runtime>>>,
    removals: Mutex<Vec<JoinHandle<()>>>,
}

impl LazyRuntime {
    /// The runtime that builds: the engine that `DOCKER_HOST` or the Docker context names.
    pub fn local(store: Arc<Store>) -> Self {
        docker::sweep(&store);
        Self::at(store, Endpoint::chosen())
    }

    /// The runtime of one of `--hosts`.
    pub fn remote(store: Arc<Store>, host: &str) -> Result<Self> {
        Ok(Self::at(store, Ok(Endpoint::of_host(host)?)))
    }

    fn at(store: Arc<Store>, endpoint: Result<Endpoint>) -> Self {
        Self {
            store,
            endpoint,
            connected: OnceLock::new(),
            removals: Mutex::default(),
        }
    }

    pub fn get(&self) -> Result<&dyn Runtime> {
        let connected = self.connected.get_or_init(|| {
            let engine = Engine::connect(self.store.clone(), self.endpoint.clone()?)?;
            Ok(Box::new(engine))
        });
        connected.as_deref().map_err(Clone::clone)
    }

    /// Whether its containers run under another kernel than this process, and so with other GPUs.
    pub fn is_on_another_machine(&self) -> bool {
        matches!(&self.endpoint, Ok(endpoint) if !endpoint.is_local())
    }

    /// Removes a container that has ended, in the background. Dropping `self` waits for that.
    pub fn discard(&self, container: Box<dyn LocalContainer>) {
        lock(&self.removals).push(std::thread::spawn(move || drop(container)));
    }
}

impl Drop for LazyRuntime {
    fn drop(&mut self) {
        for removal in lock(&self.removals).drain(..) {
            let _ = removal.join();
        }
    }
}

/// The label on this job's containers and volumes.
pub fn job_label(store: &Store) -> Result<String> {
    Ok(format!("{}/{}", store.id, store.owner()?.name))
}
