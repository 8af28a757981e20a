//! One job's store, engine and caches.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use super::cache::Caches;
use super::{AptSettings, Made};
use crate::engine::{Endpoint, Engine};
use crate::error::Result;
use crate::event::Events;
use crate::oci::Digest;
use crate::source::download::Downloader;
use crate::store::Store;

pub struct Session {
    pub store: Arc<Store>,
    pub events: Events,
    pub jobs: usize,
    pub downloader: Downloader,
    pub(super) apt: AptSettings,
    pub(super) caches: Caches,
    /// Keys whose blob turned out not to be had, and which must be built after all.
    pub(super) distrusted: Mutex<BTreeSet<Digest>>,
    pub(super) build_slots: tokio::sync::Semaphore,
    engine: OnceLock<Result<Engine>>,
}

impl Session {
    pub fn new(
        store: Arc<Store>,
        events: Events,
        jobs: usize,
        offline: bool,
        apt: AptSettings,
        caches: Caches,
    ) -> Self {
        Self {
            downloader: Downloader::new(store.clone(), offline, Vec::new()),
            build_slots: tokio::sync::Semaphore::new(jobs),
            distrusted: Mutex::default(),
            engine: OnceLock::new(),
            store,
            events,
            jobs,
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

    /// Offers a layer to the caches that this job writes to.
    pub(super) fn share(&self, name: &str, made: &Made) {
        if made.shareable && self.store.has_blob(&made.record.blob) {
            self.caches.put(&made.key, &made.record, self, &self.events.task(name));
        }
    }
}
