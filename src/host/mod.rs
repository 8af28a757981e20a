//! The machine that the engine runs on: its GPUs, its settings, and who is using them.

pub mod doctor;
pub mod lease;
pub mod network;
mod readings;
mod select;
mod topology;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use readings::Readings;
pub use select::{Allocation, GpuChoice};
pub use topology::Gpu;

/// What can make a bench behave differently on another machine. It names no machine and no user.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub gpus: Vec<Gpu>,
    pub kernel: Option<String>,
    /// The amdgpu module's version. The kernel's own driver has none.
    pub driver: Option<String>,
    /// The IOMMU options of the kernel's command line.
    pub iommu: Option<String>,
    pub numa_balancing: Option<bool>,
}

#[derive(Clone)]
pub struct Host {
    pub facts: Facts,
    /// Where its `dev/` is, as the engine sees it.
    root: PathBuf,
    readings: Readings,
}

impl Host {
    pub fn new(root: PathBuf, readings: Readings) -> Self {
        let text = |path: &str| readings.files.get(path).map(|text| text.trim().to_owned());
        let iommu = |line: String| {
            Vec::from_iter(line.split_whitespace().filter(|word| word.contains("iommu"))).join(" ")
        };
        let facts = Facts {
            gpus: topology::gpus(&readings.files),
            kernel: text(readings::KERNEL),
            driver: text(readings::DRIVER),
            iommu: text(readings::COMMAND_LINE).map(iommu),
            numa_balancing: text(readings::NUMA_BALANCING).map(|value| value != "0"),
        };
        Self { facts, root, readings }
    }

    /// The host whose `sys/`, `proc/` and `dev/` are under `root`.
    pub fn under(root: &Path) -> Self {
        Self::new(root.to_owned(), Readings::local(root))
    }

    pub fn has_infiniband(&self) -> bool {
        self.readings.devices.keys().any(|node| node.starts_with("dev/infiniband/"))
    }

    /// Whether there are GPUs whose device nodes this process cannot see, as in a CI container.
    pub fn lacks_device_nodes(&self) -> bool {
        (self.readings.has_hidden_node || !self.facts.gpus.is_empty())
            && !self.readings.devices.contains_key("dev/kfd")
    }
}

pub fn gfx_targets(gpus: &[Gpu]) -> BTreeSet<&str> {
    gpus.iter().map(|gpu| gpu.gfx.as_str()).collect()
}

/// "8 GPUs (gfx942)".
pub fn describe(gpus: &[Gpu]) -> String {
    match gpus.len() {
        0 => "no GPU".to_owned(),
        n => format!("{} ({})", crate::text::count(n, "GPU"), Vec::from_iter(gfx_targets(gpus)).join(", ")),
    }
}
