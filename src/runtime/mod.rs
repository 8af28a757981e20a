//! Containers on one machine. Only this file chooses which runtime runs them.

mod container;
mod docker;
pub mod mpi;
mod native;
mod spec;
mod traits;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

pub use self::container::*;
use self::docker::{EarlyLook, Endpoint, Engine};
pub use self::native::{NODE_FLAG, NodeSetup, helper_main};
use self::native::{Native, Scratch};
pub use self::spec::{Bind, ContainerSpec, Device, MAX_OPEN_FILES, Network, Volume};
pub use self::traits::*;
use crate::error::{Error, Result};
use crate::oci::Digest;
use crate::oci::registry::RegistryAccess;
use crate::rt::lock;
use crate::store::Store;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RuntimeChoice {
    /// Docker if the user has named an engine or the usual one answers, and else native.
    #[default]
    Auto,
    Docker,
    Native,
}

#[derive(Clone, Default)]
pub struct RuntimeOptions {
    pub choice: RuntimeChoice,
    /// Where the native runtime keeps its files, if not in the store.
    pub scratch: Option<PathBuf>,
    /// How the native runtime pulls a base.
    pub registries: RegistryAccess,
}

/// A runtime that is connected on first use, so that a mistake in a recipe is reported even where there is none.
pub struct LazyRuntime {
    store: Arc<Store>,
    options: RuntimeOptions,
    endpoint: Result<Endpoint>,
    early_look: EarlyLook,
    connected: OnceLock<Result<Box<dyn Runtime>>>,
    removals: Mutex<Vec<JoinHandle<()>>>,
}

impl LazyRuntime {
    /// The runtime that builds. Its engine is the one that `DOCKER_HOST` or the Docker context names.
    pub fn local(store: Arc<Store>, options: RuntimeOptions) -> Self {
        docker::sweep(&store);
        Self::at(store, options, Endpoint::chosen())
    }

    /// The runtime of one of `--hosts`.
    pub fn remote(store: Arc<Store>, host: &str) -> Result<Self> {
        let options = RuntimeOptions {
            choice: RuntimeChoice::Docker,
            ..RuntimeOptions::default()
        };
        Ok(Self::at(store, options, Ok(Endpoint::of_host(host)?)))
    }

    fn at(store: Arc<Store>, options: RuntimeOptions, endpoint: Result<Endpoint>) -> Self {
        Self {
            store,
            options,
            endpoint,
            early_look: EarlyLook::default(),
            connected: OnceLock::new(),
            removals: Mutex::default(),
        }
    }

    /// The user's choice, which an engine that they have named makes for them.
    pub fn choice(&self) -> RuntimeChoice {
        let is_named = self.endpoint.as_ref().map_or(true, Endpoint::is_asked_for);
        match self.options.choice {
            RuntimeChoice::Auto if is_named => RuntimeChoice::Docker,
            choice => choice,
        }
    }

    /// Whether builds go to an engine. Nothing is tried natively.
    pub fn has_engine(&self) -> bool {
        match self.choice() {
            RuntimeChoice::Auto => self.connect_to_engine().is_ok(),
            choice => choice == RuntimeChoice::Docker,
        }
    }

    /// Says that an image of this recipe may be about to be delivered, so that a slow lookup can start now.
    pub fn look_early(&self, recipe_name: &str) {
        if let Ok(endpoint) = &self.endpoint
            && self.choice() != RuntimeChoice::Native
        {
            self.early_look.ask(endpoint, recipe_name);
        }
    }

    pub fn get(&self) -> Result<&dyn Runtime> {
        let connected = self.connected.get_or_init(|| match self.choice() {
            RuntimeChoice::Docker => self.connect_to_engine(),
            RuntimeChoice::Native => Ok(Box::new(self.open_native()?)),
            RuntimeChoice::Auto => self.connect_to_engine().or_else(|no_engine| {
                crate::rt::check_interrupt()?;
                Ok(Box::new(
                    self.open_native()
                        .map_err(|error| with_no_engine(error, &no_engine))?,
                ))
            }),
        });
        connected.as_deref().map_err(Clone::clone)
    }

    fn connect_to_engine(&self) -> Result<Box<dyn Runtime>> {
        Ok(Box::new(Engine::connect(
            self.store.clone(),
            self.endpoint.clone()?,
            self.early_look.clone(),
        )?))
    }

    fn open_native(&self) -> Result<Native> {
        Native::open(
            self.store.clone(),
            self.scratch()?,
            self.options.registries.clone(),
        )
    }

    fn scratch(&self) -> Result<Scratch> {
        Scratch::of(&self.store, self.options.scratch.as_deref())
    }

    /// Tries Docker and then the native runtime, whichever is chosen, and describes each.
    pub fn try_both(&self) -> [Result<String>; 2] {
        let docker = || Ok(self.connect_to_engine()?.info()?.description.clone());
        let native = || {
            let native = self.open_native()?;
            native.try_container()?;
            Ok(native.info()?.description.clone())
        };
        [docker(), native()]
    }

    pub fn options(&self) -> &RuntimeOptions {
        &self.options
    }

    /// Whether its containers run under another kernel than this process, and so with other GPUs.
    pub fn is_on_another_machine(&self) -> bool {
        self.choice() == RuntimeChoice::Docker
            && matches!(&self.endpoint, Ok(endpoint) if !endpoint.is_local())
    }

    /// The layers that the native runtime has unpacked, whichever runtime is chosen.
    pub fn unpacked_layers(&self) -> Result<BTreeSet<Digest>> {
        native::unpacked(&self.scratch()?)
    }

    /// Removes all that the native runtime has but these layers, and the volumes whose names start with one of
    /// `volumes`. No job may be running.
    pub fn trim_scratch(&self, layers: &BTreeSet<Digest>, volumes: &[String]) -> Result<()> {
        native::remove_others(&self.scratch()?, layers, volumes)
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

/// The error when neither runtime works, with the remedy for each.
fn with_no_engine(native: Error, docker: &Error) -> Error {
    let help = [&docker.help, &native.help].into_iter().flatten();
    let help = Vec::from_iter(help.map(|help| &**help)).join("\nor else ");
    native
        .about(format_args!("{docker}; and without it"))
        .help(help)
}

/// The label on this job's containers and volumes.
pub fn job_label(store: &Store) -> Result<String> {
    Ok(format!("{}/{}", store.id, store.owner()?.name))
}
