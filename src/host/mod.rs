//! Machines that run containers: their GPUs, settings and interfaces, and who is using them.

mod cpus;
pub mod files;
pub mod host_list;
pub mod lease;
pub mod limits;
pub mod network;
pub mod pci;
pub mod rdma;
pub mod select;
mod topology;

use std::path::{Path, PathBuf};

pub use files::{Depth, HostFiles};
use itertools::Itertools;
use network::Interface;
use select::GpuSelection;

use rustix::fs::{Access, access};

use crate::error::Result;
use crate::model::Name;
use crate::model::host::HostSummary;
use crate::runtime::{ContainerSpec, Root, Runtime};

/// The folder of the RDMA devices.
pub const INFINIBAND: &str = "/dev/infiniband";

/// A machine that is part of a run.
#[derive(Clone)]
pub struct Host {
    /// The host's index among those of its back end.
    pub id: usize,
    /// The name to show. Empty for the one host of a run that names none.
    pub name: String,
    pub info: HostInfo,
    /// The GPUs that the run may use there.
    pub selection: GpuSelection,
    /// The link to the other hosts. A host that stands alone has none.
    pub interface: Option<Interface>,
}

impl Host {
    /// The one host of a run that names none, with no GPU chosen.
    pub fn alone(info: HostInfo) -> Self {
        Self {
            id: 0,
            name: String::new(),
            info,
            selection: GpuSelection::default(),
            interface: None,
        }
    }

    pub fn is_in_cluster(&self) -> bool {
        self.interface.is_some()
    }
}

/// The first word of a host's name, made fit to name a folder.
pub fn short_name(host: &str) -> String {
    Name::from_lossy(host.split(' ').next().unwrap_or_default()).to_string()
}

/// What was read from a machine.
#[derive(Clone)]
pub struct HostInfo {
    pub summary: HostSummary,
    /// The folder that has the host's `dev/`, as the runtime sees it.
    root: PathBuf,
    pub files: HostFiles,
    /// The host has RDMA's device nodes.
    pub has_infiniband: bool,
    /// One of its RDMA ports is active, too.
    pub has_working_rdma: bool,
}

impl HostInfo {
    pub fn new(root: PathBuf, files: HostFiles) -> Self {
        let text = |path: &str| files.text(path).map(String::from);
        let iommu_options = |line: String| {
            line.split_whitespace()
                .filter(|word| word.contains("iommu"))
                .join(" ")
        };
        let summary = HostSummary {
            gpus: topology::gpus(&files.texts),
            kernel: text(files::KERNEL),
            driver: text(files::DRIVER),
            iommu: text(files::COMMAND_LINE).map(iommu_options),
            numa_balancing: text(files::NUMA_BALANCING).map(|value| value != "0"),
            name: text(files::HOST_NAME),
            cpu: cpus::model(&files),
            cores: cpus::cores(&files),
            uid: Some(rustix::process::getuid().as_raw()),
            rdma: Some(rdma::drivers(&files)),
        };
        let has_infiniband = files
            .devices
            .keys()
            .any(|node| node.starts_with("dev/infiniband/"));
        Self {
            has_infiniband,
            has_working_rdma: has_infiniband
                && rdma::ports(&files).iter().any(rdma::Port::is_active),
            summary,
            root,
            files,
        }
    }

    /// The machine whose `sys/`, `proc/` and `dev/` are under `root`.
    pub fn under(root: &Path, depth: Depth) -> Self {
        Self::new(root.to_owned(), HostFiles::local(root, depth))
    }

    /// On a rootless runtime a container has none of the caller's groups, and a node may have an ACL, so only
    /// trying tells which GPUs it can open. `root` gives any root with bash.
    pub fn try_gpus_if_rootless(
        &mut self,
        runtime: &dyn Runtime,
        root: impl FnOnce() -> Result<Root>,
    ) -> Result<()> {
        if !self.has_kfd() {
            return Ok(());
        }
        let info = runtime.info()?;
        if info.is_native {
            // A native container has just what this process has.
            let can_open = |node: &&String| {
                access(self.root.join(node), Access::READ_OK | Access::WRITE_OK).is_ok()
            };
            self.files.openable = Some(
                self.files
                    .devices
                    .keys()
                    .filter(can_open)
                    .cloned()
                    .collect(),
            );
        }
        if !info.rootless {
            return Ok(());
        }
        let mut gpus = GpuSelection::default();
        for path in ["/dev/kfd", "/dev/dri"] {
            select::add_device(self, path, &mut gpus);
        }
        let script = r#"cd / && for node in dev/kfd dev/dri/*; do [[ ! -r $node || ! -w $node ]] || echo "$node"; done"#;
        let mut spec = ContainerSpec::bash(&["-c", script]);
        spec.devices = gpus.devices;
        let output = runtime.create(&root()?, &spec)?.output()?;
        self.files.openable = Some(output.lines().map(String::from).collect());
        Ok(())
    }

    pub fn has_kfd(&self) -> bool {
        self.files.devices.contains_key("dev/kfd")
    }

    /// Whether there are GPUs whose device nodes this process cannot see, as in a CI container.
    pub fn lacks_device_nodes(&self) -> bool {
        let has_gpus = self.files.has_hidden_node || !self.summary.gpus.is_empty();
        has_gpus && !self.has_kfd()
    }
}
