//! One job's store, engine and caches.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use super::cache::Caches;
use super::{AptSettings, Cores, Made};
use crate::engine::{Container, Endpoint, Engine};
use crate::error::Result;
use crate::event::Events;
use crate::oci::Digest;
use crate::rt;
use crate::source::download::Downloader;
use crate::source::lock::Resolved;
use crate::store::Store;

pub struct Session {
    pub store: Arc<Store>,
    pub events: Events,
    /// How many threads, or builds, work at once.
    pub jobs: usize,
    pub(super) cores: Cores,
    pub downloader: Downloader,
    pub(super) resolved: Arc<Resolved>,
    pub(super) apt: AptSettings,
    pub(super) caches: Caches,
    /// Keys whose blob turned out not to be had, and which must be built after all.
    pub(super) distrusted: Mutex<BTreeSet<Digest>>,
    pub(super) build_slots: tokio::sync::Semaphore,
    engine: OnceLock<Result<Engine>>,
    removals: Mutex<Vec<JoinHandle<()>>>,
}

impl Session {
    pub fn new(
        store: Arc<Store>,
        events: Events,
        cores: Cores,
        offline: bool,
        apt: AptSettings,
        caches: Caches,
    ) -> Self {
        crate::engine::sweep(&store);
        Self {
            downloader: Downloader::new(store.clone(), offline, Vec::new()),
            build_slots: tokio::sync::Semaphore::new(cores.total),
            resolved: Arc::default(),
            distrusted: Mutex::default(),
            engine: OnceLock::new(),
            removals: Mutex::default(),
            store,
            events,
            jobs: cores.total,
            cores,
            apt,
            caches,
        }
    }

    /// Connects on first use: a mistake in a recipe is reported with no engine at all.
    pub fn engine(&self) -> Result<&Engine> {
        self.engine
            .get_or_init(|| Engine::connect(self.store.clone(), Endpoint::chosen()?))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Removes a container that has ended while the job goes on. The session's end waits for that.
    pub(super) fn discard(&self, container: Container) {
        rt::lock(&self.removals).push(std::thread::spawn(move || drop(container)));
    }

    /// Offers a layer to the caches that this job writes to.
    pub(super) fn share(&self, name: &str, made: &Made) {
        if made.shareable && self.store.has_blob(&made.record.blob) {
            self.caches.put(&made.key, &made.record, self, &self.events.task(name));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        rt::lock(&self.removals).drain(..).for_each(|removal| drop(removal.join()));
    }
}
