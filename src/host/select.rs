//! Which of a host's GPUs a run may use, and the device nodes and groups that give it those.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::HostInfo;
use super::files::DeviceNode;
use crate::error::{Error, Result};
use crate::model::host::{Gpu, describe, gfx_targets};
use crate::runtime::Device;

/// What the user has said about GPUs.
#[derive(Clone, Debug, Default)]
pub struct GpuChoice {
    /// `--gpus`
    pub indices: Option<Vec<usize>>,
    /// `ROCR_VISIBLE_DEVICES`
    pub visible: Option<String>,
    /// `HIP_VISIBLE_DEVICES`, which counts among the GPUs that `visible` leaves.
    pub visible_to_hip: Option<String>,
}

impl GpuChoice {
    /// The GPUs that the variables leave, if any is set.
    fn visible_among(&self, all: &[Gpu]) -> Option<Vec<usize>> {
        let mut gpus = all.iter().collect_vec();
        let lists = self
            .visible
            .iter()
            .chain(&self.visible_to_hip)
            .collect_vec();
        for list in &lists {
            gpus = visible(&gpus, list);
        }
        (!lists.is_empty()).then(|| gpus.iter().map(|gpu| gpu.index).collect())
    }
}

#[derive(Clone, Debug, Default)]
pub struct GpuSelection {
    /// The chosen GPUs, in the order asked for.
    pub gpus: Vec<Gpu>,
    pub devices: Vec<Device>,
    pub groups: BTreeSet<u32>,
    /// Why the GPUs cannot be opened, if they cannot.
    pub obstacle: Option<Error>,
}

impl GpuSelection {
    /// The value of `gpu_targets: auto`.
    pub fn auto_targets(&self) -> Result<String> {
        let targets = gfx_targets(&self.gpus);
        if targets.is_empty() {
            return Err(
                Error::environment("gpu_targets is `auto`, but this host has no AMD GPU")
                    .help("name the targets, as in `--set gpu_targets=gfx90a,gfx942`"),
            );
        }
        Ok(targets.iter().join(","))
    }
}

/// Reads a list of GPUs as the ROCm runtime does: the first entry that is wrong or repeated ends the list.
fn visible<'a>(gpus: &[&'a Gpu], list: &str) -> Vec<&'a Gpu> {
    let find = |entry: &str| match entry.strip_prefix("gpu-") {
        Some(start) => {
            let has_id = |gpu: &&Gpu| {
                gpu.unique_id != 0 && format!("{:016x}", gpu.unique_id).starts_with(start)
            };
            gpus.iter().copied().filter(has_id).exactly_one().ok()
        }
        None => gpus.get(entry.parse::<usize>().ok()?).copied(),
    };
    let mut seen = BTreeSet::new();
    list.to_lowercase()
        .split(',')
        .map_while(|entry| find(entry.trim()).filter(|gpu| seen.insert(gpu.index)))
        .collect()
}

/// The GPUs of `choice`, for a container that runs as `uid`.
pub fn choose(host: &HostInfo, choice: &GpuChoice, uid: u32) -> Result<GpuSelection> {
    let all = &host.summary.gpus;
    let visible = choice.visible_among(all);
    for index in choice.indices.iter().flatten() {
        if *index >= all.len() {
            return Err(Error::environment(format!(
                "there is no GPU {index}: this host has {}",
                describe(all)
            ))
            .help("`rocstack doctor` lists them"));
        }
        if visible
            .as_ref()
            .is_some_and(|visible| !visible.contains(index))
        {
            let variable = if choice.visible_to_hip.is_some() {
                "HIP_VISIBLE_DEVICES"
            } else {
                "ROCR_VISIBLE_DEVICES"
            };
            return Err(Error::environment(format!("{variable} hides GPU {index}"))
                .help("choose another, or unset that variable"));
        }
    }
    let chosen = choice.indices.clone().or(visible);
    let gpus: Vec<Gpu> = chosen.as_ref().map_or(all.clone(), |chosen| {
        chosen
            .iter()
            .filter_map(|index| all.get(*index).cloned())
            .collect()
    });
    if gpus.is_empty() && (chosen.is_some() || !host.has_kfd()) {
        return Ok(GpuSelection::default());
    }
    let needed: Vec<String> = ["/dev/kfd".to_owned()]
        .into_iter()
        .chain(gpus.iter().map(|gpu| gpu.render_node.clone()))
        .collect();
    let obstacle = needed.iter().find_map(|node| obstacle(host, node, uid));
    let mut selection = GpuSelection {
        gpus,
        obstacle,
        ..GpuSelection::default()
    };
    if selection.obstacle.is_none() {
        let nodes = if chosen.is_some() {
            needed
        } else {
            vec!["/dev/kfd".to_owned(), "/dev/dri".to_owned()]
        };
        for node in &nodes {
            add_device(host, node, &mut selection);
        }
    }
    Ok(selection)
}

/// Adds a device node, or the nodes in a folder, with their groups.
pub fn add_device(host: &HostInfo, path: &str, selection: &mut GpuSelection) {
    let relative = std::path::Path::new(path.trim_start_matches('/'));
    let known: Vec<_> = host
        .files
        .devices
        .iter()
        .filter(|(node, _)| std::path::Path::new(node).starts_with(relative))
        .collect();
    for (node, DeviceNode { gid, .. }) in &known {
        selection.devices.push(Device {
            source: host.root.join(node),
            target: format!("/{node}"),
        });
        selection.groups.insert(*gid);
    }
    if known.is_empty() && path != "/dev/dri" {
        let source = host.root.join(relative);
        selection.groups.extend(
            source
                .metadata()
                .map(|metadata| std::os::unix::fs::MetadataExt::gid(&metadata)),
        );
        selection.devices.push(Device {
            source,
            target: path.to_owned(),
        });
    }
}

/// Why a container cannot open a device node. It joins the node's group, so the caller need not be in that.
pub fn obstacle(host: &HostInfo, path: &str, uid: u32) -> Option<Error> {
    let Some(node) = host.files.devices.get(path.trim_start_matches('/')) else {
        return Some(
            Error::environment(format!("the kernel lists GPUs, but there is no {path}"))
                .help("load the amdgpu driver: `sudo modprobe amdgpu`"),
        );
    };
    if let Some(openable) = &host.files.openable {
        return (!openable.contains(path.trim_start_matches('/'))).then(|| {
            Error::environment(format!("a rootless container cannot open {path}"))
                .help(format!("join its group. An engine drops your groups, so there give your user access of its own: `sudo setfacl -m u:{uid}:rw /dev/kfd /dev/dri/renderD*`"))
        });
    }
    let allowed = uid == 0 || (node.mode >> if node.uid == uid { 6 } else { 3 }) & 0o6 == 0o6;
    (!allowed).then(|| {
        Error::environment(format!(
            "there is no access to {path}, whose mode is {:o}",
            node.mode & 0o777
        ))
        .help(format!(
            "let its group read and write it: `sudo chmod g+rw {path}`, or a udev rule"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::HostFiles;
    use crate::host::files::TOPOLOGY;

    fn host(mode: u32) -> HostInfo {
        let mut files = HostFiles::default();
        files.devices.insert(
            "dev/kfd".into(),
            DeviceNode {
                uid: 0,
                gid: 44,
                mode,
            },
        );
        for n in 0..3u64 {
            let properties = format!(
                "simd_count 1\ndrm_render_minor {}\nunique_id {}",
                128 + n,
                (0xa + n) << 60
            );
            files
                .texts
                .insert(format!("{TOPOLOGY}/{n}/properties"), properties);
            files.devices.insert(
                format!("dev/dri/renderD{}", 128 + n),
                DeviceNode {
                    uid: 0,
                    gid: 110,
                    mode,
                },
            );
        }
        HostInfo::new("/".into(), files)
    }

    #[test]
    fn visible_devices_are_read_as_rocm_reads_them() {
        let gpus = host(0o660).summary.gpus;
        for (list, expected) in [
            ("2, 0", &[2, 0][..]),
            ("", &[]),
            ("-1", &[]),
            ("0,9,1", &[0]),
            ("1,1,2", &[1]),
            ("GPU-B000,0", &[1, 0]),
        ] {
            let choice = GpuChoice {
                visible: Some(list.into()),
                ..GpuChoice::default()
            };
            assert_eq!(choice.visible_among(&gpus).unwrap(), expected, "{list}");
        }
        let both = GpuChoice {
            indices: None,
            visible: Some("2,1".into()),
            visible_to_hip: Some("1".into()),
        };
        assert_eq!(both.visible_among(&gpus).unwrap(), [1]);
    }

    #[test]
    fn a_hidden_gpu_cannot_be_chosen() {
        let choice = GpuChoice {
            indices: Some(vec![0]),
            visible: Some("1".into()),
            visible_to_hip: None,
        };
        assert!(
            choose(&host(0o660), &choice, 0)
                .unwrap_err()
                .message
                .contains("hides GPU 0")
        );
    }

    #[test]
    fn a_node_that_its_group_cannot_open_is_an_obstacle() {
        assert!(
            choose(&host(0o660), &GpuChoice::default(), 1000)
                .unwrap()
                .obstacle
                .is_none()
        );
        assert!(
            choose(&host(0o600), &GpuChoice::default(), 1000)
                .unwrap()
                .obstacle
                .unwrap()
                .message
                .contains("/dev/kfd")
        );
    }
}
