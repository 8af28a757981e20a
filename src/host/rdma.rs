//! A host's RDMA devices, and whether an image can drive them.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use itertools::Itertools;

use super::HostFiles;
use super::files::RDMA_DRIVERS;
use crate::format::records::ImageFacts;
use crate::model::host::HostSummary;

const DEVICES: &str = "sys/class/infiniband";

/// Kernel drivers, and the libibverbs provider that goes with each.
const PROVIDERS: [(&str, &str); 12] = [
    ("mlx5_core", "mlx5"),
    ("mlx4_core", "mlx4"),
    ("bnxt_en", "bnxt_re"),
    ("ionic", "ionic"),
    ("efa", "efa"),
    ("ice", "irdma"),
    ("i40e", "irdma"),
    ("hfi1", "hfi1verbs"),
    ("cxgb4", "cxgb4"),
    ("qede", "qedr"),
    ("mana", "mana"),
    ("erdma", "erdma"),
];

pub struct Port {
    /// The port as `NCCL_IB_HCA` names it, such as `mlx5_0:1`.
    pub name: String,
    /// Such as `ACTIVE` or `DOWN`.
    pub state: String,
    pub rate: String,
    pub firmware: String,
    /// The port is RoCE, and not InfiniBand.
    pub is_ethernet: bool,
    /// The RoCE v2 GIDs that a router can carry, by index.
    pub routable_gids: BTreeMap<u32, Ipv6Addr>,
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }
}

/// The kernel's driver for each device.
pub fn drivers(files: &HostFiles) -> BTreeMap<String, String> {
    let mut drivers = BTreeMap::new();
    for (device, event) in files.matching(RDMA_DRIVERS) {
        let driver = event
            .lines()
            .find_map(|line| line.strip_prefix("DRIVER="))
            .unwrap_or("unknown");
        drivers.insert(device.to_owned(), driver.to_owned());
    }
    drivers
}

pub fn ports(files: &HostFiles) -> Vec<Port> {
    let mut ports = Vec::new();
    for (path, state) in &files.texts {
        let parts = path
            .strip_prefix(DEVICES)
            .unwrap_or_default()
            .split('/')
            .collect_vec();
        let ["", device, "ports", number, "state"] = parts[..] else {
            continue;
        };
        let folder = format!("{DEVICES}/{device}/ports/{number}");
        let text = |path: String| files.text(&path).unwrap_or("unknown").to_owned();
        let mut routable_gids = BTreeMap::new();
        for (index, gid) in files.matching(&format!("{folder}/gids/*")) {
            if let (Ok(number), Ok(gid)) = (index.parse(), gid.parse::<Ipv6Addr>())
                && !gid.is_unspecified()
                && !gid.is_unicast_link_local()
                && text(format!("{folder}/gid_attrs/types/{index}")) == "RoCE v2"
            {
                routable_gids.insert(number, gid);
            }
        }
        ports.push(Port {
            name: format!("{device}:{number}"),
            // The file has a line such as "4: ACTIVE".
            state: state
                .split_whitespace()
                .last()
                .unwrap_or_default()
                .to_owned(),
            rate: text(format!("{folder}/rate")),
            firmware: text(format!("{DEVICES}/{device}/fw_ver")),
            is_ethernet: text(format!("{folder}/link_layer")) == "Ethernet",
            routable_gids,
        });
    }
    ports
}

/// A warning, if the host has RDMA devices that the image cannot use.
pub fn unusable_by(
    image: &ImageFacts,
    host: &HostSummary,
    has_device_nodes: bool,
) -> Option<String> {
    let drivers = host
        .rdma
        .iter()
        .flatten()
        .map(|(_, driver)| driver.as_str())
        .collect_vec();
    if !image.has_bash || drivers.is_empty() && !has_device_nodes {
        return None;
    }
    let needed = PROVIDERS
        .iter()
        .filter(|(driver, _)| drivers.contains(driver))
        .map(|(_, provider)| *provider);
    let missing = needed
        .filter(|provider| !image.verbs_providers.contains(*provider))
        .unique()
        .join(" or ");
    let (lack, fix) = if !image.has_libibverbs {
        (
            "the image has no libibverbs".to_owned(),
            "add the packages libibverbs1 and ibverbs-providers",
        )
    } else if image.verbs_providers.is_empty() {
        (
            "the image has no provider for libibverbs".to_owned(),
            "add the package ibverbs-providers",
        )
    } else if !missing.is_empty() {
        (
            format!("the image has no {missing} provider for libibverbs"),
            "add the vendor's, with images/verbs-provider.yaml",
        )
    } else if !has_device_nodes {
        ("no /dev/infiniband".to_owned(), "load the module ib_uverbs")
    } else {
        return None;
    };
    Some(format!(
        "a host has RDMA devices, but {lack}, so RCCL cannot use them: {fix}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_needs_the_provider_of_the_hosts_adapters() {
        let host = HostSummary {
            rdma: Some([("rocep1".into(), "ionic".into())].into()),
            ..HostSummary::default()
        };
        let warning = |has_libibverbs, providers: &[&str]| {
            let verbs_providers = providers.iter().map(ToString::to_string).collect();
            unusable_by(
                &ImageFacts {
                    has_bash: true,
                    mpi: None,
                    has_libibverbs,
                    verbs_providers,
                },
                &host,
                true,
            )
        };
        assert!(warning(false, &[]).unwrap().contains("no libibverbs"));
        assert!(
            warning(true, &["mlx5"])
                .unwrap()
                .contains("no ionic provider")
        );
        assert_eq!(warning(true, &["mlx5", "ionic"]), None);
        let bare = ImageFacts {
            has_bash: true,
            ..ImageFacts::default()
        };
        assert_eq!(unusable_by(&bare, &HostSummary::default(), false), None);
    }
}
