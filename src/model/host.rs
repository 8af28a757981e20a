//! What a report says of a host.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::count;

/// What can make a bench behave differently on another host. An unknown value is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostSummary {
    pub gpus: Vec<Gpu>,
    pub kernel: Option<String>,
    /// The amdgpu module's version. The kernel's own driver has none.
    pub driver: Option<String>,
    /// The IOMMU options of the kernel's command line.
    pub iommu: Option<String>,
    pub numa_balancing: Option<bool>,
    pub name: Option<String>,
    /// The processor's model.
    pub cpu: Option<String>,
    /// The physical cores that a container there may use.
    pub cores: Option<u32>,
    /// The user who ran the benches.
    pub uid: Option<u32>,
    /// The kernel's driver for each RDMA device.
    pub rdma: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    /// The GPU's number in ROCm, which counts the GPU nodes in order.
    pub index: usize,
    pub gfx: String,
    pub render_node: String,
    /// How many GPUs its card is partitioned into.
    pub partitions: usize,
    /// The indices of the GPUs that this one has an XGMI link to.
    pub xgmi_peers: BTreeSet<usize>,
    /// The card's serial number. It identifies a machine, so it stays out of reports.
    #[serde(skip)]
    pub unique_id: u64,
}

pub fn gfx_targets(gpus: &[Gpu]) -> BTreeSet<&str> {
    gpus.iter().map(|gpu| gpu.gfx.as_str()).collect()
}

/// "8 GPUs (gfx942)".
pub fn describe(gpus: &[Gpu]) -> String {
    if gpus.is_empty() {
        return "no GPU".to_owned();
    }
    format!(
        "{} ({})",
        count(gpus.len(), "GPU"),
        gfx_targets(gpus).iter().join(", ")
    )
}

/// "8 (mlx5_core)".
pub fn describe_rdma(drivers: &BTreeMap<String, String>) -> String {
    if drivers.is_empty() {
        return "none".to_owned();
    }
    format!(
        "{} ({})",
        drivers.len(),
        drivers.values().sorted().dedup().join(", ")
    )
}
