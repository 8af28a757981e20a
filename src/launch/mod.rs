//! Starts an argv in an image, alone or as the ranks of an MPI job.

mod collect;
pub mod interactive;
mod supervise;

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

pub use collect::collect;
pub use supervise::{Ending, Limits, supervise};

use crate::engine::{Bind, Container, ContainerSpec, Engine, Network, Volume};
use crate::error::{Error, Kind, Result};
use crate::event::Events;
use crate::host::{Allocation, Host, gfx_targets};
use crate::mpi;
use crate::oci::image::Env;
use crate::recipe::bench::Mount;
use crate::text::{shell_words, size};

/// Folders that the ranks can write to, and that are read back afterwards.
pub const LOG_DIR: &str = "/rocstack/logs";
pub const LOADER_DIR: &str = "/rocstack/loader";

/// What to start, on any host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub argv: Vec<String>,
    /// Without this, the command runs once and with no launcher.
    pub mpirun: Option<Mpirun>,
    pub env: Env,
    /// Variables whose values come from the caller's environment, and are never recorded.
    pub passed: Vec<String>,
    pub workdir: Option<String>,
    pub mounts: Vec<Mount>,
    pub devices: Vec<String>,
    pub memory: Option<u64>,
    pub wants_gpus: bool,
    /// Has the dynamic loader write what each rank loads to [`LOADER_DIR`].
    pub watch_loader: bool,
    /// Preloads the image's tracer.
    pub trace: bool,
    /// A profiler's argv, to go in front of each rank's.
    pub wrap: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mpirun {
    pub ranks: u32,
    pub args: Vec<String>,
}

impl Launch {
    pub fn ranks(&self) -> u32 {
        self.mpirun.as_ref().map_or(1, |mpirun| mpirun.ranks)
    }

    pub fn uses_log_dir(&self) -> bool {
        self.trace
            || !self.wrap.is_empty()
            || self.env.values().chain(&self.argv).any(|text| text.contains(LOG_DIR))
    }

    /// Its own variables, and those passed through that the caller has.
    pub fn variables(&self) -> Env {
        let passed = self.passed.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
        self.env.clone().into_iter().chain(passed).collect()
    }

    /// What each rank runs: the argv itself, unless it takes a shell that knows its rank.
    fn rank_command(&self) -> Vec<String> {
        const RANK: &str = "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}";
        let mut script = String::new();
        if !self.wrap.is_empty() {
            script +=
                &format!("export ROCSTACK_RANK_DIR={LOG_DIR}/rank-{RANK}; mkdir -p $ROCSTACK_RANK_DIR; ");
        }
        if self.watch_loader {
            script += &format!("LD_DEBUG=libs LD_DEBUG_OUTPUT={LOADER_DIR}/{RANK} ");
        }
        if self.trace {
            script += &format!(
                "ROCSTACK_TRACE_DIR={LOG_DIR} LD_PRELOAD=$ROCSTACK_TRACER${{LD_PRELOAD:+:$LD_PRELOAD}} "
            );
        }
        // mpirun splits at `:`, takes MCA options from anywhere, and strips quotes.
        let is_awkward = |word: &String| {
            word.is_empty()
                || word == ":"
                || word.contains('"')
                || word.starts_with('-') && word.ends_with("mca")
        };
        if script.is_empty() && !(self.mpirun.is_some() && self.argv.iter().any(is_awkward)) {
            return self.argv.clone();
        }
        let with_folder = |word: &String| {
            Vec::from_iter(word.split("{RANKDIR}").map(|piece| shell_words([piece])))
                .join("$ROCSTACK_RANK_DIR")
                + " "
        };
        script += &format!(
            "exec {}{}",
            String::from_iter(self.wrap.iter().map(with_folder)),
            shell_words(&self.argv)
        );
        vec!["bash".to_owned(), "-c".to_owned(), script]
    }

    /// The container's whole argv.
    pub fn command(&self) -> Vec<String> {
        let rank = self.rank_command();
        let Some(Mpirun { ranks, args }) = &self.mpirun else { return rank };
        let exports = self.variables().into_keys().flat_map(|name| ["-x".to_owned(), name]);
        ["mpirun".to_owned(), "-np".to_owned(), ranks.to_string()]
            .into_iter()
            .chain(args.clone())
            .chain(exports)
            .chain(rank)
            .collect()
    }
}

/// One image on one engine, with the GPUs that have been chosen there.
pub struct Site<'a> {
    pub engine: &'a Engine,
    pub host: &'a Host,
    pub allocation: &'a Allocation,
    pub image: &'a str,
    pub events: &'a Events,
    memlock: OnceLock<Result<i64>>,
}

impl<'a> Site<'a> {
    pub fn new(
        engine: &'a Engine,
        host: &'a Host,
        allocation: &'a Allocation,
        image: &'a str,
        events: &'a Events,
    ) -> Self {
        Self { engine, host, allocation, image, events, memlock: OnceLock::new() }
    }

    pub fn spec(&self, launch: &Launch) -> Result<ContainerSpec> {
        let mut allocation = if launch.wants_gpus && self.allocation.obstacle.is_none() {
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
        let folders = [(LOG_DIR, launch.uses_log_dir()), (LOADER_DIR, launch.watch_loader)];
        Ok(ContainerSpec {
            image: self.image.to_owned(),
            argv: launch.command(),
            env,
            user: Some(self.user()?),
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
            memlock: gpu_access.then(|| self.memlock()).transpose()?,
            gpu_access,
            ..Default::default()
        })
    }

    /// The caller. On a rootless engine, that is what root in a container is.
    fn user(&self) -> Result<String> {
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        Ok(if uid != 0 && self.engine.info()?.rootless { "0:0".to_owned() } else { format!("{uid}:{gid}") })
    }

    fn memlock(&self) -> Result<i64> {
        let find = || {
            let Some(bytes) = memlock_limit(self.engine, self.image)? else { return Ok(-1) };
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
