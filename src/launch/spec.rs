//! The settings of a launch's container on one host.

use itertools::Itertools;

use super::{EMULATOR_DIR, LOADER_DIR, LOG_DIR, argv};
use crate::engine::{Bind, ContainerSpec, Network, Volume};
use crate::format::bench::Mount;
use crate::format::case::Launch;
use crate::format::host::{Gpu, gfx_targets};
use crate::host::select::GpuSelection;
use crate::host::{Host, select};
use crate::mpi;
use crate::oci::image::Env;

const EMULATED_GFX: &str = "ROCSTACK_EMULATED_GFX";

pub fn container_spec(host: &Host, launch: &Launch) -> ContainerSpec {
    let mut selection = GpuSelection::default();
    if launch.wants_real_gpus() && host.selection.obstacle.is_none() {
        selection = host.selection.clone();
    }
    for device in &launch.devices {
        select::add_device(&host.info, device, &mut selection);
    }
    let gpu_access = !selection.gpus.is_empty();
    ContainerSpec {
        argv: argv::command(launch, &[], 0),
        env: env(launch, &selection.gpus),
        groups: selection.groups.into_iter().collect(),
        workdir: Some(launch.workdir().to_owned()),
        network: if gpu_access {
            Network::Host
        } else {
            Network::Bridge
        },
        volumes: volumes(launch),
        binds: launch.mounts.iter().filter_map(bind).collect(),
        devices: selection.devices,
        // With host IPC, /dev/shm is the host's.
        shm_size: (!gpu_access).then_some(mpi::SHARED_MEMORY),
        memory: launch.memory,
        gpu_access,
        ..Default::default()
    }
}

fn env(launch: &Launch, gpus: &[Gpu]) -> Env {
    let own = argv::variables(launch);
    let mut env = mpi::container_env();
    env.insert("HOME".into(), "/tmp".into());
    if let Some(emulated) = launch.emulated_gpus() {
        let allowed = own.get(EMULATED_GFX).unwrap_or(&emulated.gfx);
        env.insert("ROCSTACK_GPU_COUNT".into(), emulated.count.to_string());
        env.insert(
            "ROCSTACK_GFX_TARGET".into(),
            allowed.split(',').take(1).collect(),
        );
        env.insert(EMULATED_GFX.into(), allowed.clone());
    } else {
        env.insert("ROCSTACK_GPU_COUNT".into(), gpus.len().to_string());
        env.insert(
            "ROCSTACK_GFX_TARGET".into(),
            gfx_targets(gpus).iter().join(","),
        );
    }
    // In the container, the GPUs that were passed are numbered from 0 in the host's order.
    if !gpus.is_sorted_by_key(|gpu| gpu.index) {
        let index_inside = |gpu: &Gpu| gpus.iter().filter(|other| other.index < gpu.index).count();
        env.insert(
            "ROCR_VISIBLE_DEVICES".into(),
            gpus.iter().map(index_inside).join(","),
        );
    }
    env.extend(own);
    env
}

fn volumes(launch: &Launch) -> Vec<Volume> {
    let mut volumes = Vec::new();
    if argv::uses_log_dir(launch) {
        volumes.push(Volume::scratch(LOG_DIR));
    }
    if launch.watch_loader {
        volumes.push(Volume::scratch(LOADER_DIR));
    }
    if launch.emulated_gpus().is_some() {
        volumes.push(Volume::scratch(EMULATOR_DIR));
    }
    volumes
}

fn bind(mount: &Mount) -> Option<Bind> {
    let source = std::path::absolute(mount.source.as_ref()?).ok()?;
    Some(Bind {
        source,
        target: mount.target.clone(),
        read_only: mount.read_only,
    })
}
