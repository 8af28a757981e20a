//! What the builds of one command share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use crate::cache::{CacheLocation, LayerCache, SharedCaches};
use crate::error::Result;
use crate::packages::AptSettings;
use crate::session::Session;
use crate::source::download::Downloader;
use crate::source::lock::{LockOptions, Pins, UnlockedPins};

#[derive(Clone)]
pub struct BuildContext {
    pub session: Session,
    pub downloader: Arc<Downloader>,
    pub(super) cache: Arc<LayerCache>,
    pub(super) apt: Arc<AptSettings>,
    /// One permit for each layer that may be building.
    pub(super) build_slots: Arc<Semaphore>,
    resolved: Arc<UnlockedPins>,
    /// The pages of listed params that have been read, by URL.
    pub(super) pages: Arc<Mutex<BTreeMap<String, Arc<str>>>>,
}

impl BuildContext {
    pub fn new(
        session: Session,
        read_caches: &[CacheLocation],
        write_caches: &[CacheLocation],
        apt: AptSettings,
    ) -> Self {
        let store = &session.store;
        let shared = SharedCaches::new(read_caches, write_caches, &session);
        Self {
            downloader: Arc::new(Downloader::new(store.clone(), session.is_offline, Vec::new)),
            cache: Arc::new(LayerCache::new(&session, shared)),
            apt: Arc::new(apt),
            build_slots: Arc::new(Semaphore::new(session.cores.total)),
            resolved: Arc::default(),
            pages: Arc::default(),
            session,
        }
    }

    pub(super) fn open_pins(&self, options: LockOptions) -> Result<Pins> {
        let Session { store, events, .. } = &self.session;
        Pins::open(
            store.clone(),
            events.clone(),
            self.resolved.clone(),
            options,
        )
    }
}
