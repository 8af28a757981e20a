//! The GPUs in the kernel's KFD topology.

use std::collections::{BTreeMap, HashMap};

use super::files::TOPOLOGY;
use crate::model::host::Gpu;

/// `CRAT_IOLINK_TYPE_XGMI` in the kernel.
const XGMI: u64 = 11;

fn properties(text: &str) -> HashMap<&str, u64> {
    let pairs = text
        .trim_start_matches('\u{feff}')
        .lines()
        .filter_map(|line| line.trim().split_once(char::is_whitespace));
    pairs
        .filter_map(|(name, value)| Some((name, value.trim().parse().ok()?)))
        .collect()
}

/// 90010 is gfx90a: the last two numbers are written in hex.
fn gfx(version: u64) -> String {
    match version {
        0 => "unknown".to_owned(),
        _ => format!(
            "gfx{}{:x}{:x}",
            version / 10_000,
            version / 100 % 100,
            version % 100
        ),
    }
}

/// Older drivers give all partitions of a card its `unique_id`. Newer drivers give each its own, but the
/// partitions' PCI addresses still differ only in the function number.
fn are_one_card(a: &HashMap<&str, u64>, b: &HashMap<&str, u64>) -> bool {
    let known =
        |node: &HashMap<&str, u64>, name| node.get(name).copied().filter(|value| *value != 0);
    let slot = |node| Some((known(node, "domain"), known(node, "location_id")? >> 3));
    known(a, "unique_id").is_some_and(|id| known(b, "unique_id") == Some(id))
        || slot(a).is_some_and(|own| slot(b) == Some(own))
}

pub fn gpus(files: &BTreeMap<String, String>) -> Vec<Gpu> {
    let mut nodes = BTreeMap::new();
    let mut links = Vec::new();
    for (path, text) in files {
        let Some((node, file)) = path
            .strip_prefix(TOPOLOGY)
            .and_then(|rest| rest.trim_start_matches('/').split_once('/'))
        else {
            continue;
        };
        let (Ok(node), values) = (node.parse::<u64>(), properties(text)) else {
            continue;
        };
        if file == "properties" && values.get("simd_count").is_some_and(|count| *count > 0) {
            nodes.insert(node, values);
        } else if values.get("type") == Some(&XGMI) {
            links.extend(values.get("node_to").map(|to| (node, *to)));
        }
    }
    let index_of = |node: &u64| nodes.keys().position(|known| known == node);
    let gpu = |(index, (node, values)): (usize, (&u64, &HashMap<&str, u64>))| {
        let value = |name| values.get(name).copied().unwrap_or(0);
        let unique_id = value("unique_id");
        let siblings = nodes.values().filter(|other| are_one_card(values, other));
        Gpu {
            index,
            gfx: gfx(value("gfx_target_version")),
            render_node: format!("/dev/dri/renderD{}", value("drm_render_minor")),
            partitions: siblings.count().max(1),
            xgmi_peers: links
                .iter()
                .filter(|(from, _)| from == node)
                .filter_map(|(_, to)| index_of(to))
                .collect(),
            unique_id,
        }
    };
    nodes.iter().enumerate().map(gpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gfx_targets_have_hex_digits() {
        assert_eq!(
            [90010, 90402, 110000, 120001].map(gfx),
            ["gfx90a", "gfx942", "gfx1100", "gfx1201"]
        );
    }

    #[test]
    fn nodes_are_in_numeric_order_without_cpus() {
        let node = |minor| {
            format!(
                "simd_count 8\r\ngfx_target_version 90402\ndrm_render_minor {minor}\nunique_id {}\n",
                u64::MAX
            )
        };
        let files = [
            ("0/properties", "simd_count 0\n".to_owned()),
            ("10/properties", node(136)),
            ("2/properties", node(128)),
            ("2/io_links/0/properties", "type 2\nnode_to 0\n".to_owned()),
            (
                "2/io_links/1/properties",
                "type 11\nnode_to 10\n".to_owned(),
            ),
        ];
        let gpus = gpus(
            &files
                .into_iter()
                .map(|(path, text)| (format!("{TOPOLOGY}/{path}"), text))
                .collect(),
        );
        let seen: Vec<_> = gpus
            .iter()
            .map(|gpu| {
                (
                    gpu.render_node.as_str(),
                    gpu.partitions,
                    Vec::from_iter(gpu.xgmi_peers.clone()),
                )
            })
            .collect();
        assert_eq!(
            seen,
            [
                ("/dev/dri/renderD128", 2, vec![1]),
                ("/dev/dri/renderD136", 2, vec![])
            ]
        );
    }

    #[test]
    fn partitions_with_ids_of_their_own_are_found_by_their_slot() {
        let node = |(id, location): (usize, u32)| {
            let text = format!(
                "simd_count 8\nunique_id {}\ndomain 0\nlocation_id {location}",
                id + 1
            );
            (format!("{TOPOLOGY}/{id}/properties"), text)
        };
        let gpus = gpus(
            &[0x500, 0x501, 0x507, 0x1500]
                .into_iter()
                .enumerate()
                .map(node)
                .collect(),
        );
        assert_eq!(
            gpus.iter().map(|gpu| gpu.partitions).collect::<Vec<_>>(),
            [3, 3, 3, 1]
        );
    }
}
