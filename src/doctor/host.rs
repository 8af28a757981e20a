//! Checks a host for what is known to stop or slow RCCL.

use std::net::Ipv6Addr;
use std::path::Path;

use itertools::Itertools;

use crate::bench::needs::{CUMEM_KERNEL, is_too_old_for_cumem};
use crate::format::output::HealthCheck;
use crate::host::limits::HardLimits;
use crate::host::pci::{self, Acs};
use crate::host::rdma::{self, Port};
use crate::host::{HostInfo, files, select};
use crate::model::host::describe;
use crate::rt::process;
use crate::text::{size, some_of};

/// A from-source stack with its compilers takes about this much.
const ENOUGH_DISK: u64 = 10 << 30;
const ENOUGH_FILES: u64 = 16_384;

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
    let needed = [
        ("mmdebstrap", "mmdebstrap", "a `debian` base"),
        ("git", "git", "git sources and patches"),
        (
            "eu-stack",
            "elfutils",
            "the stacks of a bench that hangs or crashes",
        ),
    ];
    let mut checks = Vec::new();
    for (tool, package, purpose) in needed {
        if process::find(tool).is_none() {
            let message = format!("{tool} is missing, and is needed for {purpose}");
            checks.push(HealthCheck::warning(
                "tools",
                message,
                &format!("install {package}"),
            ));
        }
    }
    checks
}

pub fn limits(limits: HardLimits) -> [HealthCheck; 2] {
    let memlock = match limits.memlock {
        None => HealthCheck::ok("memlock", "a bench can lock unlimited memory"),
        Some(bytes) => HealthCheck::warning(
            "memlock",
            format!(
                "a bench can lock only {} of memory, which is too little for RDMA",
                size(bytes)
            ),
            "start the engine, slurmd or your login with LimitMEMLOCK=infinity",
        ),
    };
    let open_files = match limits.open_files {
        Some(files @ ..ENOUGH_FILES) => HealthCheck::warning(
            "files",
            format!(
                "a bench can open only {files} files, and RCCL opens some for each peer and channel"
            ),
            "start the engine, slurmd or your login with LimitNOFILE=1048576",
        ),
        _ => HealthCheck::ok("files", "a bench can open enough files"),
    };
    [memlock, open_files]
}

pub fn machine(host: &HostInfo, uid: u32) -> Vec<HealthCheck> {
    let summary = &host.summary;
    let mut checks = gpus(host, uid);
    if let Some(kernel) = &summary.kernel {
        let driver = summary
            .driver
            .as_ref()
            .map(|driver| format!(", with amdgpu {driver}"));
        checks.push(HealthCheck::ok(
            "kernel",
            format!("Linux {kernel}{}", driver.unwrap_or_default()),
        ));
        if !summary.gpus.is_empty() && is_too_old_for_cumem(kernel) {
            checks.push(HealthCheck::warning(
                "cumem",
                format!("cuMem needs Linux {CUMEM_KERNEL}, so suites with NCCL_CUMEM_ENABLE=1 cannot run"),
                "for RCCL's symmetric memory and device API, boot a newer kernel",
            ));
        }
    }
    if let Some(options) = &summary.iommu {
        checks.push(iommu(options, !summary.gpus.is_empty()));
    }
    checks.extend(summary.numa_balancing.map(numa_balancing));
    checks.push(ptrace(host.files.text(files::PTRACE_SCOPE)));

    let ports = rdma::ports(&host.files);
    checks.extend(ports.iter().map(port));
    if ports.is_empty() {
        checks.push(HealthCheck::ok(
            "rdma",
            "there is no RDMA port, so RCCL will use TCP between hosts, and GIN suites cannot run",
        ));
    } else if !summary.gpus.is_empty() {
        checks.push(peer_memory(host));
    }
    if !summary.gpus.is_empty() {
        checks.push(acs(pci::acs(&host.files)));
    }
    checks
}

fn ptrace(scope: Option<&str>) -> HealthCheck {
    match scope {
        None | Some("0" | "1") => HealthCheck::ok(
            "ptrace",
            "ranks may read each other's memory, and their stacks can be read",
        ),
        Some(scope) => HealthCheck::warning(
            "ptrace",
            format!(
                "the ptrace scope is {scope}, which can stop MPI's copies between ranks, and the reading of stacks"
            ),
            "sudo sysctl kernel.yama.ptrace_scope=1",
        ),
    }
}

fn port(port: &Port) -> HealthCheck {
    let Port {
        name, state, rate, ..
    } = port;
    if !port.is_active() {
        let fix = "check its cable and its switch, or leave it out of NCCL_IB_HCA";
        return HealthCheck::warning("rdma", format!("{name} is {state}"), fix);
    }
    if !port.is_ethernet {
        return HealthCheck::ok("rdma", format!("{name} is InfiniBand at {rate}"));
    }
    if port.routable_gids.is_empty() {
        let message = format!("{name} is RoCE, and has no RoCE v2 GID that can be routed");
        return HealthCheck::warning("rdma", message, "give its network interface an IP address");
    }
    let gid = |(index, gid): (&u32, &Ipv6Addr)| format!("{index} ({})", gid.to_canonical());
    let gids = port.routable_gids.iter().map(gid).join(", ");
    HealthCheck::ok(
        "rdma",
        format!("{name} is RoCE at {rate}, with a RoCE v2 GID at index {gids}"),
    )
}

pub(super) fn has_peer_memory(host: &HostInfo) -> bool {
    files::PEER_MEMORY
        .iter()
        .any(|path| host.files.texts.contains_key(*path))
}

fn peer_memory(host: &HostInfo) -> HealthCheck {
    if has_peer_memory(host) {
        return HealthCheck::ok("peer memory", "RDMA adapters can reach GPU memory");
    }
    HealthCheck::warning(
        "peer memory",
        "amdgpu shows no peer memory client, so RDMA may have to go through the host's memory",
        "install AMD's driver after the adapter's; or, on Linux 5.12 or later, try NCCL_DMABUF_ENABLE=1",
    )
}

fn acs(acs: Acs) -> HealthCheck {
    match acs {
        Acs::Off => HealthCheck::ok("acs", "no PCIe bridge redirects traffic between devices"),
        Acs::On(bridges) => HealthCheck::warning(
            "acs",
            format!(
                "PCIe ACS sends traffic between devices round by the CPU, at {}",
                some_of(&bridges, 4)
            ),
            "unless this is a virtual machine or hosts some, turn ACS off in the firmware",
        ),
        Acs::Unreadable => HealthCheck::warning(
            "acs",
            "only root can read whether PCIe ACS is on",
            "run `sudo rocstack doctor` there, or add --as-root to --hosts",
        ),
    }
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
