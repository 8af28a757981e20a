//! The settings of a launch's container on one host.

use itertools::Itertools;

use super::{EMULATOR_DIR, LOADER_DIR, LOG_DIR, argv, watch};
use crate::host::select::{self, GpuSelection};
use crate::host::{Host, INFINIBAND};
use crate::model::bench::{Mount, is_cdi_name};
use crate::model::host::{Gpu, gfx_targets};
use crate::model::launch::Launch;
use crate::oci::image::Env;
use crate::runtime::{Bind, ContainerSpec, Network, Volume, mpi};

const EMULATED_GFX: &str = "ROCSTACK_EMULATED_GFX";

pub fn container_spec(host: &Host, launch: &Launch) -> ContainerSpec {
    let selection = devices(host, launch);
    let cdi_devices = launch
        .devices
        .iter()
        .filter(|device| is_cdi_name(device))
        .cloned()
        .collect_vec();
    let gpu_access = !selection.gpus.is_empty()
        || cdi_devices
            .iter()
            .any(|name| name.starts_with("amd.com/gpu="));
    // RoCE finds its addresses only in the host's network.
    let needs_host_network = gpu_access || host.info.has_infiniband && launch.wants_real_gpus();
    let mut spec = ContainerSpec {
        argv: argv::command(launch, &[], 0),
        env: env(host, launch, &selection.gpus),
        groups: selection.groups.into_iter().collect(),
        workdir: Some(launch.workdir().to_owned()),
        network: if needs_host_network {
            Network::Host
        } else {
            Network::Bridge
        },
        volumes: volumes(launch),
        binds: launch.mounts.iter().filter_map(bind).collect(),
        devices: selection.devices,
        cdi_devices,
        // With host IPC, /dev/shm is the host's.
        shm_size: (!gpu_access).then_some(mpi::SHARED_MEMORY),
        memory: launch.memory,
        gpu_access,
        ..Default::default()
    };
    watch::equip(&mut spec, launch);
    spec
}

/// The GPUs, the RDMA devices, and the nodes that the launch names.
fn devices(host: &Host, launch: &Launch) -> GpuSelection {
    let mut selection = GpuSelection::default();
    if launch.wants_real_gpus() && host.selection.obstacle.is_none() {
        selection = host.selection.clone();
    }
    let names_rdma = launch
        .devices
        .iter()
        .any(|device| device.starts_with(INFINIBAND));
    // A real adapter cannot reach an emulated GPU's memory.
    if host.info.has_infiniband && !names_rdma && launch.emulated_gpus().is_none() {
        select::add_device(&host.info, INFINIBAND, &mut selection);
    }
    for device in launch.devices.iter().filter(|device| !is_cdi_name(device)) {
        select::add_device(&host.info, device, &mut selection);
    }
    selection
}

fn env(host: &Host, launch: &Launch, gpus: &[Gpu]) -> Env {
    let mut own = argv::variables(launch);
    let mut env = mpi::container_env(launch.mpi);
    if gpus.is_empty() {
        env.extend(mpi::env_without_ptrace(launch.mpi));
    }
    // A script may start any number of ranks. On a cluster, the slots of `--host` do this job.
    let has_enough_cores =
        launch.is_under_mpirun() && argv::has_enough_cores(launch, std::slice::from_ref(host));
    if launch.mpirun.is_none() || !host.is_in_cluster() && !has_enough_cores {
        env.extend(mpi::oversubscribe_env(launch.mpi));
    }
    env.insert("HOME".into(), "/tmp".into());
    let (count, gfx) = if let Some(emulated) = launch.emulated_gpus() {
        let allowed = own.get(EMULATED_GFX).unwrap_or(&emulated.gfx);
        env.insert(EMULATED_GFX.into(), allowed.clone());
        let first = allowed.split(',').take(1).collect();
        (emulated.count.to_string(), first)
    } else {
        (gpus.len().to_string(), gfx_targets(gpus).iter().join(","))
    };
    env.insert("ROCSTACK_GPU_COUNT".into(), count);
    env.insert("ROCSTACK_GFX_TARGET".into(), gfx);
    // In the container, the GPUs that were passed are numbered from 0 in the host's order.
    if !gpus.is_sorted_by_key(|gpu| gpu.index) {
        let index_inside = |gpu: &Gpu| gpus.iter().filter(|other| other.index < gpu.index).count();
        let order = gpus.iter().map(index_inside).join(",");
        env.insert("ROCR_VISIBLE_DEVICES".into(), order);
    }
    // The caller's values have chosen the GPUs already, and the container numbers those anew.
    for name in &launch.passed {
        if name.ends_with("_VISIBLE_DEVICES") && !host.is_in_cluster() && !gpus.is_empty() {
            let renumbered = env
                .get(name)
                .cloned()
                .unwrap_or_else(|| (0..gpus.len()).join(","));
            own.entry(name.clone())
                .and_modify(|value| *value = renumbered);
        }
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
