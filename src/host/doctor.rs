//! Checks a host for what is known to stop or slow RCCL.

use std::path::Path;

use super::{HostInfo, select};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::host::describe;
use crate::format::output::HealthCheck;
use crate::text::size;

/// A from-source stack with its compilers takes about this much.
const ENOUGH_DISK: u64 = 10 << 30;

pub fn engine(engine: Result<&Engine>) -> HealthCheck {
    match engine.and_then(|engine| Ok((engine, engine.info()?))) {
        Ok((engine, info)) => {
            let endpoint = crate::text::without_credentials(&engine.endpoint.address);
            HealthCheck::ok(
                "engine",
                format!(
                    "version {} with {}, at {endpoint}",
                    info.version, info.storage_driver
                ),
            )
        }
        Err(error) => HealthCheck::error("engine", &error),
    }
}

pub fn disk(store: &Path) -> HealthCheck {
    let free = store
        .ancestors()
        .find_map(|folder| rustix::fs::statvfs(folder).ok())
        .map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    let message = format!("{} free for the store at {}", size(free), store.display());
    if free < ENOUGH_DISK {
        HealthCheck::warning(
            "disk",
            message,
            "run `rocstack gc`, or point ROCSTACK_HOME at a larger disk",
        )
    } else {
        HealthCheck::ok("disk", message)
    }
}

pub fn tools() -> Vec<HealthCheck> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let missing =
        |tool: &str| !std::env::split_paths(&path).any(|folder| folder.join(tool).is_file());
    let needed = [
        ("mmdebstrap", "a `debian` base"),
        ("git", "git sources and patches"),
    ];
    let finding = |(tool, purpose)| {
        HealthCheck::warning(
            "tools",
            format!("{tool} is missing, and is needed for {purpose}"),
            &format!("install {tool}"),
        )
    };
    needed
        .into_iter()
        .filter(|(tool, _)| missing(tool))
        .map(finding)
        .collect()
}

/// `limit` is in bytes, and `None` if there is none.
pub fn memlock(limit: Option<u64>, whose: &str) -> HealthCheck {
    match limit {
        None => HealthCheck::ok("memlock", format!("{whose} can lock unlimited memory")),
        Some(bytes) => HealthCheck::warning(
            "memlock",
            format!(
                "{whose} can lock only {} of memory, which is too little for RDMA",
                size(bytes)
            ),
            "start the engine with LimitMEMLOCK=infinity",
        ),
    }
}

pub fn machine(host: &HostInfo, uid: u32) -> Vec<HealthCheck> {
    let summary = &host.summary;
    let mut checks = gpus(host, uid);
    if let Some(options) = &summary.iommu {
        checks.push(iommu(options, !summary.gpus.is_empty()));
    }
    checks.extend(summary.numa_balancing.map(numa_balancing));
    checks
}

fn gpus(host: &HostInfo, uid: u32) -> Vec<HealthCheck> {
    let gpus = &host.summary.gpus;
    if gpus.is_empty() {
        let fix = "builds work without one; for GPU suites, load the amdgpu driver";
        return vec![HealthCheck::warning(
            "gpus",
            "the kernel lists no AMD GPU",
            fix,
        )];
    }
    let mut checks = vec![HealthCheck::ok("gpus", describe(gpus))];
    for node in ["/dev/kfd"]
        .into_iter()
        .chain(gpus.iter().map(|gpu| gpu.render_node.as_str()))
    {
        if let Some(error) = select::obstacle(host, node, uid) {
            checks.push(HealthCheck::error("devices", &error));
        }
    }
    checks
}

fn iommu(options: &str, has_gpus: bool) -> HealthCheck {
    let harmless = [
        "iommu=pt",
        "iommu=off",
        "amd_iommu=off",
        "intel_iommu=off",
        "iommu.passthrough=1",
    ];
    if options.split(' ').any(|option| harmless.contains(&option)) {
        HealthCheck::ok("iommu", format!("the IOMMU does not translate ({options})"))
    } else if has_gpus {
        HealthCheck::warning(
            "iommu",
            "the kernel's command line lacks iommu=pt, so RCCL can hang",
            "add iommu=pt to it and reboot",
        )
    } else {
        HealthCheck::ok("iommu", "the IOMMU's mode does not matter without GPUs")
    }
}

fn numa_balancing(is_on: bool) -> HealthCheck {
    if is_on {
        HealthCheck::warning(
            "numa",
            "NUMA balancing is on, which makes figures noisy",
            "sudo sysctl kernel.numa_balancing=0",
        )
    } else {
        HealthCheck::ok("numa", "NUMA balancing is off")
    }
}
