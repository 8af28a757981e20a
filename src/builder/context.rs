//! What the builds of one command share.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::cache::{CacheLocation, LayerCache, SharedCaches};
use crate::packages::AptSettings;
use crate::session::Session;
use crate::source::download::Downloader;
use crate::source::lock::Resolved;

#[derive(Clone)]
pub struct BuildContext {
    pub session: Session,
    pub downloader: Arc<Downloader>,
    pub(super) cache: Arc<LayerCache>,
    pub(super) apt: Arc<AptSettings>,
    /// One permit for each layer that may be building.
    pub(super) build_slots: Arc<Semaphore>,
    pub(super) resolved: Arc<Resolved>,
}

impl BuildContext {
    pub fn new(
        session: Session,
        read_caches: &[CacheLocation],
        write_caches: &[CacheLocation],
        apt: AptSettings,
    ) -> Self {
        let Session {
            store,
            events,
            registries,
            cores,
            is_offline,
            ..
        } = &session;
        let shared = SharedCaches::new(
            read_caches,
            write_caches,
            registries,
            *is_offline,
            cores.total,
        );
        Self {
            downloader: Arc::new(Downloader::new(store.clone(), *is_offline, Vec::new)),
            cache: Arc::new(LayerCache::new(store.clone(), events.clone(), shared)),
            apt: Arc::new(apt),
            build_slots: Arc::new(Semaphore::new(cores.total)),
            resolved: Arc::default(),
            session,
        }
    }
}
