//! The raw files and device nodes of a host, read directly or through its engine. No ROCm is needed.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use itertools::Itertools;

use super::network::{self, Interface};
use crate::engine::{Bind, ContainerSpec, Engine, Network};
use crate::error::{Context, Result};

pub const TOPOLOGY: &str = "sys/class/kfd/kfd/topology/nodes";
pub const KERNEL: &str = "proc/sys/kernel/osrelease";
pub const DRIVER: &str = "sys/module/amdgpu/version";
pub const COMMAND_LINE: &str = "proc/cmdline";
pub const NUMA_BALANCING: &str = "proc/sys/kernel/numa_balancing";
const SETTINGS: [&str; 4] = [KERNEL, DRIVER, COMMAND_LINE, NUMA_BALANCING];
const ROUTES: &str = "proc/net/route";
const ADDRESSES: &str = "proc/net/fib_trie";

#[derive(Clone, Copy, Debug)]
pub struct DeviceNode {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

/// Paths are relative to the host's root.
#[derive(Clone, Debug, Default)]
pub struct HostFiles {
    pub texts: BTreeMap<String, String>,
    pub devices: BTreeMap<String, DeviceNode>,
    /// Whether the topology has a node that could not be read.
    pub has_hidden_node: bool,
    /// `ROCR_VISIBLE_DEVICES`, as Slurm set it there.
    pub visible: Option<String>,
}

impl HostFiles {
    /// What cannot be read is left out: a GPU that the device cgroup hides gives EPERM.
    pub fn local(root: &Path) -> Self {
        let list = |folder: &str| {
            let entries = root.join(folder).read_dir().into_iter().flatten().flatten();
            entries
                .map(|entry| format!("{folder}/{}", entry.file_name().display()))
                .collect_vec()
        };
        let nodes = list(TOPOLOGY);
        let links = nodes
            .iter()
            .flat_map(|node| list(&format!("{node}/io_links")));
        let files = links
            .chain(nodes.clone())
            .map(|folder| folder + "/properties")
            .chain(SETTINGS.map(String::from));
        let read = |path: String| {
            let mut text = String::new();
            std::fs::File::open(root.join(&path))
                .ok()?
                .take(1 << 20)
                .read_to_string(&mut text)
                .ok()?;
            Some((path, text))
        };
        let stat = |path: String| {
            let metadata = root
                .join(&path)
                .metadata()
                .ok()
                .filter(|metadata| !metadata.is_dir())?;
            Some((
                path,
                DeviceNode {
                    uid: metadata.uid(),
                    gid: metadata.gid(),
                    mode: metadata.mode(),
                },
            ))
        };
        let devices = ["dev/kfd".to_owned()]
            .into_iter()
            .chain(list("dev/dri"))
            .chain(list("dev/infiniband"));
        let files: BTreeMap<_, _> = files.filter_map(read).collect();
        let has_hidden_node = nodes
            .iter()
            .any(|node| !files.contains_key(&format!("{node}/properties")));
        Self {
            texts: files,
            devices: devices.filter_map(stat).collect(),
            has_hidden_node,
            visible: None,
        }
    }

    /// A command whose output is for [`Self::parse`], where the host's `dev/` is under `root`.
    pub fn probe(root: &str) -> Vec<String> {
        let script = [
            "bash",
            "-c",
            include_str!("probe.sh"),
            "probe.sh",
            root,
            TOPOLOGY,
            ROUTES,
            ADDRESSES,
        ];
        script
            .into_iter()
            .chain(SETTINGS)
            .map(String::from)
            .collect()
    }

    /// `image` is any image with bash. The host's interfaces are seen only from its own `network`.
    pub fn through(engine: &Engine, image: &str, network: Network) -> Result<Self> {
        let spec = ContainerSpec {
            image: image.to_owned(),
            argv: Self::probe("/host"),
            network,
            binds: vec![Bind {
                source: "/dev".into(),
                target: "/host/dev".into(),
                read_only: true,
            }],
            user: Some("65534:65534".to_owned()),
            // KFD shows a GPU's topology only to those whom the cgroup lets at its render node.
            device_rules: vec!["c 226:* rw".to_owned()],
            ..Default::default()
        };
        Ok(Self::parse(
            &engine
                .create(&spec)?
                .output()
                .context("looking at the engine's host")?,
        ))
    }

    pub fn interfaces(&self) -> Vec<Interface> {
        let text = |path| self.texts.get(path).map_or("", String::as_str);
        network::interfaces(text(ROUTES), text(ADDRESSES))
    }

    pub fn parse(output: &str) -> Self {
        let mut files = Self::default();
        for line in output.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["file", path, ref words @ ..] => {
                    *files.texts.entry(path.into()).or_default() += &(words.join(" ") + "\n")
                }
                // The image that said this may be someone else's, and these nodes are passed to its benches.
                ["device", path, uid, gid, mode] if is_gpu_or_fabric_node(path) => {
                    if let (Ok(uid), Ok(gid), Ok(mode)) =
                        (uid.parse(), gid.parse(), u32::from_str_radix(mode, 8))
                    {
                        files
                            .devices
                            .insert(path.into(), DeviceNode { uid, gid, mode });
                    }
                }
                ["visible", list] => files.visible = Some(list.to_owned()),
                _ => {}
            }
        }
        files
    }
}

fn is_gpu_or_fabric_node(path: &str) -> bool {
    let name = path
        .strip_prefix("dev/dri/")
        .or(path.strip_prefix("dev/infiniband/"));
    path == "dev/kfd"
        || name.is_some_and(|name| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probes_output_is_read() {
        let files = HostFiles::parse(
            "file a/b x 1\nfile a/b y 2\nnoise\ndevice dev/kfd 0 110 660\ndevice dev/dri/../sda 0 6 660\n",
        );
        assert_eq!(files.devices.len(), 1);
        assert_eq!(files.texts["a/b"], "x 1\ny 2\n");
        assert_eq!(
            (files.devices["dev/kfd"].gid, files.devices["dev/kfd"].mode),
            (110, 0o660)
        );
    }
}
