//! The engine that `DOCKER_HOST` or the Docker context names. It is connected on first use, so that a
//! mistake in a recipe is reported with no engine at all.

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use super::{Endpoint, Engine, EngineContainer};
use crate::error::Result;
use crate::rt::lock;
use crate::store::Store;

pub struct LazyEngine {
    store: Arc<Store>,
    engine: OnceLock<Result<Engine>>,
    removals: Mutex<Vec<JoinHandle<()>>>,
}

impl LazyEngine {
    pub fn new(store: Arc<Store>) -> Self {
        super::sweep(&store);
        Self {
            store,
            engine: OnceLock::new(),
            removals: Mutex::default(),
        }
    }

    pub fn get(&self) -> Result<&Engine> {
        let connect = || Engine::connect(self.store.clone(), Endpoint::chosen()?);
        self.engine
            .get_or_init(connect)
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Removes a container that has ended, in the background. Dropping `self` waits for that.
    pub fn discard(&self, container: EngineContainer) {
        lock(&self.removals).push(std::thread::spawn(move || drop(container)));
    }
}

impl Drop for LazyEngine {
    fn drop(&mut self) {
        for removal in lock(&self.removals).drain(..) {
            let _ = removal.join();
        }
    }
}
