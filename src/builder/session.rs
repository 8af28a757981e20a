//! What one command works with on this machine.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::Cores;
use crate::cache::{CacheLocation, LayerCache, SharedCaches};
use crate::engine::LazyEngine;
use crate::event::Events;
use crate::oci::registry::RegistryAccess;
use crate::packages::AptSettings;
use crate::source::download::Downloader;
use crate::source::lock::Resolved;
use crate::store::Store;

/// Settings of this machine, which a recipe cannot name.
#[derive(Default)]
pub struct MachineOptions {
    pub jobs: Option<usize>,
    pub is_offline: bool,
    pub read_caches: Vec<CacheLocation>,
    pub write_caches: Vec<CacheLocation>,
    pub apt: AptSettings,
    pub registries: RegistryAccess,
}

#[derive(Clone)]
pub struct Session {
    pub store: Arc<Store>,
    pub events: Events,
    pub engine: Arc<LazyEngine>,
    pub downloader: Arc<Downloader>,
    pub cache: Arc<LayerCache>,
    pub registries: RegistryAccess,
    pub cores: Cores,
    pub(super) apt: Arc<AptSettings>,
    /// One permit for each layer that may be building.
    pub(super) build_slots: Arc<Semaphore>,
    pub(super) resolved: Arc<Resolved>,
}

impl Session {
    pub fn new(store: Store, events: Events, options: MachineOptions) -> Self {
        let store = Arc::new(store);
        let cores = options
            .jobs
            .map_or_else(Cores::of_this_machine, Cores::given);
        let shared = SharedCaches::new(
            &options.read_caches,
            &options.write_caches,
            &options.registries,
            options.is_offline,
            cores.total,
        );
        Self {
            engine: Arc::new(LazyEngine::new(store.clone())),
            downloader: Arc::new(Downloader::new(store.clone(), options.is_offline, Vec::new)),
            cache: Arc::new(LayerCache::new(store.clone(), events.clone(), shared)),
            registries: options.registries,
            apt: Arc::new(options.apt),
            build_slots: Arc::new(Semaphore::new(cores.total)),
            resolved: Arc::default(),
            store,
            events,
            cores,
        }
    }
}
