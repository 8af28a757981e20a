//! The raw files and device nodes of a host, read directly or through its runtime. No ROCm is needed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use itertools::Itertools;

use super::network::{self, Interface};
use crate::error::{Context, Result};
use crate::runtime::{Bind, ContainerSpec, Network, Root, Runtime};

pub const TOPOLOGY: &str = "sys/class/kfd/kfd/topology/nodes";
pub const KERNEL: &str = "proc/sys/kernel/osrelease";
pub const HOST_NAME: &str = "proc/sys/kernel/hostname";
pub const DRIVER: &str = "sys/module/amdgpu/version";
pub const COMMAND_LINE: &str = "proc/cmdline";
pub const NUMA_BALANCING: &str = "proc/sys/kernel/numa_balancing";
pub const RDMA_DRIVERS: &str = "sys/class/infiniband/*/device/uevent";
pub const CPU_INFO: &str = "proc/cpuinfo";
pub const CPU_SIBLINGS: &str = "sys/devices/system/cpu/*/topology/thread_siblings_list";
pub const OWN_STATUS: &str = "proc/self/status";
pub const PTRACE_SCOPE: &str = "proc/sys/kernel/yama/ptrace_scope";
pub const PCI_CONFIGS: &str = "sys/bus/pci/devices/*/config";
/// Where amdgpu shows that RDMA drivers can reach GPU memory. The file has moved twice.
pub const PEER_MEMORY: [&str; 3] = [
    "sys/kernel/mm/memory_peers/amdkfd/version",
    "sys/kernel/memory_peers/amdkfd/version",
    "sys/memory_peers/amdkfd/version",
];
const ROUTES: &str = "proc/net/route";
const ADDRESSES: &str = "proc/net/fib_trie";

const CPU_FILES: [&str; 3] = [CPU_INFO, CPU_SIBLINGS, OWN_STATUS];
const FOR_A_RUN: [&str; 11] = [
    "sys/class/kfd/kfd/topology/nodes/*/properties",
    "sys/class/kfd/kfd/topology/nodes/*/io_links/*/properties",
    KERNEL,
    HOST_NAME,
    DRIVER,
    COMMAND_LINE,
    NUMA_BALANCING,
    RDMA_DRIVERS,
    "sys/class/infiniband/*/ports/*/state",
    ROUTES,
    ADDRESSES,
];
const FOR_DOCTOR: [&str; 7] = [
    "sys/class/infiniband/*/fw_ver",
    "sys/class/infiniband/*/ports/*/rate",
    "sys/class/infiniband/*/ports/*/link_layer",
    "sys/class/infiniband/*/ports/*/gids/*",
    "sys/class/infiniband/*/ports/*/gid_attrs/types/*",
    PTRACE_SCOPE,
    PCI_CONFIGS,
];

/// How much of a host is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Run,
    Doctor,
    /// As much as `Doctor`, but always from a container and as root.
    DoctorAsRoot,
}

impl Depth {
    /// Paths in which a `*` stands for any one name.
    fn patterns(self) -> Vec<&'static str> {
        let mut patterns = [&CPU_FILES[..], &FOR_A_RUN].concat();
        if self != Self::Run {
            patterns.extend(FOR_DOCTOR.into_iter().chain(PEER_MEMORY));
        }
        patterns
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DeviceNode {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

/// What was read from a host, by paths that are relative to its root.
#[derive(Clone, Debug, Default)]
pub struct HostFiles {
    /// A PCI configuration is in hex, and `/proc/cpuinfo` has only its first CPU.
    pub texts: BTreeMap<String, String>,
    pub devices: BTreeMap<String, DeviceNode>,
    /// Whether the topology has a node that could not be read.
    pub has_hidden_node: bool,
    /// `ROCR_VISIBLE_DEVICES`, as Slurm set it there.
    pub visible: Option<String>,
    /// On a rootless engine, the nodes that a container can open.
    pub openable: Option<BTreeSet<String>>,
}

impl HostFiles {
    /// Reads this machine. What cannot be read is left out: a GPU that the device cgroup hides gives EPERM.
    pub fn local(root: &Path, depth: Depth) -> Self {
        let mut files = Self::default();
        for pattern in depth.patterns() {
            // Containers run on this machine's CPUs, wherever its GPUs are read from.
            let root = if CPU_FILES.contains(&pattern) {
                Path::new("/")
            } else {
                root
            };
            for path in expand(root, pattern) {
                let file = root.join(&path);
                let text = read(&file, pattern);
                files.texts.extend(text.map(|text| (path, text)));
            }
        }
        let nodes = expand(root, &format!("{TOPOLOGY}/*"));
        files.has_hidden_node = nodes
            .iter()
            .any(|node| !files.texts.contains_key(&format!("{node}/properties")));
        let devices = ["dev/kfd", "dev/dri/*", "dev/infiniband/*"];
        for path in devices.iter().flat_map(|pattern| expand(root, pattern)) {
            if let Ok(node) = root.join(&path).metadata()
                && !node.is_dir()
            {
                let (uid, gid, mode) = (node.uid(), node.gid(), node.mode());
                files.devices.insert(path, DeviceNode { uid, gid, mode });
            }
        }
        files
    }

    /// A command whose output is for [`Self::parse`], where the host's `dev/` is under `root`.
    pub fn probe(root: &str, depth: Depth) -> Vec<String> {
        let script = ["bash", "-c", include_str!("probe.sh"), "probe.sh", root];
        script
            .into_iter()
            .chain(depth.patterns())
            .map(String::from)
            .collect()
    }

    /// Reads a runtime's host from a container of any `root` with bash. The host's interfaces are seen only from its
    /// own `network`.
    pub fn through(
        runtime: &dyn Runtime,
        root: &Root,
        network: Network,
        depth: Depth,
    ) -> Result<Self> {
        let info = runtime.info()?;
        let is_admin = depth == Depth::DoctorAsRoot;
        let mut spec = ContainerSpec {
            argv: Self::probe("/host", depth),
            network,
            binds: vec![Bind {
                source: "/dev".into(),
                target: "/host/dev".into(),
                read_only: true,
            }],
            user: (!is_admin).then(|| "65534:65534".to_owned()),
            is_admin,
            ..Default::default()
        };
        // KFD shows a GPU's topology only to those whom the cgroup lets at its render node. A rootless engine
        // has no device cgroup, and Podman refuses a rule for one.
        if !info.rootless {
            spec.device_rules.push("c 226:* rw".to_owned());
        }
        let output = runtime.create(root, &spec)?.output();
        let mut files = Self::parse(&output.context("looking at the engine's host")?);
        files.set_host_name(&info.hostname);
        Ok(files)
    }

    /// Corrects the host name that a probe has read, which is that of its container.
    pub fn set_host_name(&mut self, name: &str) {
        self.texts.insert(HOST_NAME.to_owned(), name.to_owned());
    }

    /// A file's text, without the space around it.
    pub fn text(&self, path: &str) -> Option<&str> {
        self.texts.get(path).map(|text| text.trim())
    }

    /// The text of each file that matches a pattern with one `*`, by what stands for that.
    pub fn matching<'a>(&'a self, pattern: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let (before, after) = pattern.split_once('*').unwrap_or((pattern, ""));
        self.texts.iter().filter_map(move |(path, text)| {
            let name = path.strip_prefix(before)?.strip_suffix(after)?;
            (!name.contains('/')).then_some((name, text.trim()))
        })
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
                // The probe's image may be someone else's, and its benches get the nodes that it lists here.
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

/// The paths under `root` that may match `pattern`.
fn expand(root: &Path, pattern: &str) -> Vec<String> {
    let Some((folder, rest)) = pattern.split_once("/*") else {
        return vec![pattern.to_owned()];
    };
    let entries = root.join(folder).read_dir().into_iter().flatten().flatten();
    let mut paths = Vec::new();
    for name in entries
        .map(|entry| entry.file_name().display().to_string())
        .filter(|name| !name.contains('*'))
    {
        paths.extend(expand(root, &format!("{folder}/{name}{rest}")));
    }
    paths
}

fn read(path: &Path, pattern: &str) -> std::io::Result<String> {
    let mut file = BufReader::new(std::fs::File::open(path)?.take(1 << 20));
    if pattern == CPU_INFO {
        // Only the first CPU is read, for the kernel is slow to describe the rest.
        return file
            .lines()
            .process_results(|lines| lines.take_while(|line| !line.is_empty()).join("\n"));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(if pattern == PCI_CONFIGS {
        hex::encode(bytes)
    } else {
        String::from_utf8_lossy(&bytes).into_owned()
    })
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
