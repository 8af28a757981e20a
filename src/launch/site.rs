//! A launch's container on one host.

use std::sync::OnceLock;

use super::{EMULATOR_DIR, INFINIBAND, LOADER_DIR, LOG_DIR, Launch};
use crate::engine::{Bind, Container, ContainerSpec, Engine, Network, Volume};
use crate::error::{Error, Kind, Result};
use crate::event::Events;
use crate::host::{Allocation, Host, gfx_targets};
use crate::mpi;
use crate::recipe::bench::Mount;
use crate::text::size;

const EMULATED_GFX: &str = "ROCSTACK_EMULATED_GFX";

/// A host, with the GPUs that have been chosen there.
#[derive(Clone)]
pub struct Node {
    /// For people. It is empty for the one host of a run that names none.
    pub name: String,
    pub host: Host,
    pub allocation: Allocation,
}

impl Node {
    /// What a launch needs of any container runtime here.
    pub(super) fn spec(&self, launch: &Launch) -> ContainerSpec {
        let mut allocation = if launch.wants_real_gpus() && self.allocation.obstacle.is_none() {
            self.allocation.clone()
        } else {
            Allocation::default()
        };
        let gpu_access = !allocation.gpus.is_empty();
        launch.devices.iter().for_each(|device| self.host.pass(device, &mut allocation));

        let mut env = mpi::container_env();
        env.insert("HOME".into(), "/tmp".into());
        env.insert("ROCSTACK_GPU_COUNT".into(), allocation.gpus.len().to_string());
        env.insert("ROCSTACK_GFX_TARGET".into(), Vec::from_iter(gfx_targets(&allocation.gpus)).join(","));
        if let Some(emulated) = launch.emulated_gpus() {
            let allowed = launch.variables().remove(EMULATED_GFX).unwrap_or_else(|| emulated.gfx.clone());
            env.insert("ROCSTACK_GPU_COUNT".into(), emulated.count.to_string());
            env.insert("ROCSTACK_GFX_TARGET".into(), allowed.split(',').take(1).collect());
            env.insert(EMULATED_GFX.into(), allowed);
        }
        // In the container, the GPUs that were passed are numbered from 0 in the host's order.
        if !allocation.gpus.is_sorted_by_key(|gpu| gpu.index) {
            let inside = allocation.gpus.iter().map(|gpu| {
                allocation.gpus.iter().filter(|other| other.index < gpu.index).count().to_string()
            });
            env.insert("ROCR_VISIBLE_DEVICES".into(), Vec::from_iter(inside).join(","));
        }
        env.extend(launch.variables());

        let bind = |mount: &Mount| {
            Some(Bind {
                source: std::path::absolute(mount.source.as_ref()?).ok()?,
                target: mount.target.clone(),
                read_only: mount.read_only,
            })
        };
        let folders = [
            (LOG_DIR, launch.uses_log_dir()),
            (LOADER_DIR, launch.watch_loader),
            (EMULATOR_DIR, launch.emulated_gpus().is_some()),
        ];
        ContainerSpec {
            argv: launch.command(),
            env,
            groups: allocation.groups.into_iter().collect(),
            workdir: Some(launch.workdir.clone().unwrap_or_else(|| "/tmp".to_owned())),
            network: if gpu_access { Network::Host } else { Network::Bridge },
            volumes: folders
                .into_iter()
                .filter(|(_, used)| *used)
                .map(|(folder, _)| Volume::scratch(folder))
                .collect(),
            binds: launch.mounts.iter().filter_map(bind).collect(),
            devices: allocation.devices,
            // With host IPC, /dev/shm is the host's.
            shm_size: (!gpu_access).then_some(mpi::SHARED_MEMORY),
            memory: launch.memory,
            gpu_access,
            ..Default::default()
        }
    }
}

/// One image on one engine.
pub struct Site<'a> {
    pub(super) engine: &'a Engine,
    image: String,
    events: &'a Events,
    memlock: OnceLock<Result<i64>>,
}

impl<'a> Site<'a> {
    pub fn new(engine: &'a Engine, image: &str, events: &'a Events) -> Self {
        Self { engine, image: image.to_owned(), events, memlock: OnceLock::new() }
    }

    pub fn spec(&self, node: &Node, launch: &Launch) -> Result<ContainerSpec> {
        self.complete(node.spec(launch))
    }

    /// Adds what depends on the engine.
    pub(super) fn complete(&self, spec: ContainerSpec) -> Result<ContainerSpec> {
        let pins_memory =
            spec.gpu_access || spec.devices.iter().any(|device| device.target.starts_with(INFINIBAND));
        Ok(ContainerSpec {
            image: self.image.clone(),
            user: Some(self.user()?),
            memlock: pins_memory.then(|| self.memlock()).transpose()?,
            ..spec
        })
    }

    /// The caller. On a rootless engine, that is what root in a container is.
    fn user(&self) -> Result<String> {
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        Ok(if uid != 0 && self.engine.info()?.rootless { "0:0".to_owned() } else { format!("{uid}:{gid}") })
    }

    fn memlock(&self) -> Result<i64> {
        let find = || {
            let Some(bytes) = memlock_limit(self.engine, &self.image)? else { return Ok(-1) };
            self.events.warn(format_args!(
                "the engine refuses unlimited memlock; using its limit of {}",
                size(bytes)
            ));
            Ok(i64::try_from(bytes).unwrap_or(i64::MAX))
        };
        self.memlock.get_or_init(find).clone()
    }

    pub fn create(&self, spec: &ContainerSpec) -> Result<Container> {
        let container = self.engine.create(spec)?;
        if !spec.volumes.is_empty() {
            // A new volume belongs to root.
            container.upload("/", |tar| {
                spec.volumes.iter().try_for_each(|volume| tar.dir(&volume.target, 0o1777))
            })?;
        }
        Ok(container)
    }
}

/// The most memory that a container may lock, if there is a limit. An engine shows that it cannot
/// lift its own only by failing to start a container.
pub fn memlock_limit(engine: &Engine, image: &str) -> Result<Option<u64>> {
    let ask = |memlock| {
        let argv = ["bash", "-c", "ulimit -Hl"].map(String::from).into();
        let said = engine
            .create(&ContainerSpec { image: image.to_owned(), argv, memlock, ..Default::default() })?
            .output()?;
        Ok::<_, Error>(said.trim().parse::<u64>().ok().map(|kibibytes| kibibytes.saturating_mul(1024)))
    };
    ask(Some(-1)).or_else(|error| if error.kind == Kind::Environment { ask(None) } else { Err(error) })
}
