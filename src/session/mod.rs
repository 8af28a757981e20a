//! What one command works with on this machine.

mod cores;
mod memory;

use std::sync::Arc;

pub use self::cores::Cores;
use crate::error::{Error, Result};
use crate::event::Events;
use crate::oci::registry::RegistryAccess;
use crate::runtime::{LazyRuntime, Runtime, RuntimeOptions};
use crate::store::Store;

#[derive(Clone)]
pub struct Session {
    pub store: Arc<Store>,
    pub events: Events,
    pub runtime: Arc<LazyRuntime>,
    pub registries: RegistryAccess,
    pub cores: Cores,
    pub is_offline: bool,
}

impl Session {
    /// A session with this machine's cores, and with the network.
    pub fn new(store: Store, events: Events, options: RuntimeOptions) -> Self {
        let store = Arc::new(store);
        Self {
            registries: options.registries.clone(),
            runtime: Arc::new(LazyRuntime::local(store.clone(), options)),
            cores: Cores::of_this_machine(),
            is_offline: false,
            store,
            events,
        }
    }

    /// The runtime that builds. The first call connects to it.
    pub fn runtime(&self) -> Result<&dyn Runtime> {
        self.runtime.get()
    }

    pub fn require_network(&self, what: &str) -> Result<()> {
        if self.is_offline {
            return Err(Error::offline(what));
        }
        Ok(())
    }
}
