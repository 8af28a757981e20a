//! The settings of a container, for any runtime.

use crate::oci::image::Env;
use bytes::Bytes;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct ContainerSpec {
    pub image: String,
    pub argv: Vec<String>,
    pub env: Env,
    /// `uid:gid`; root if absent.
    pub user: Option<String>,
    pub groups: Vec<u32>,
    pub workdir: Option<String>,
    pub hostname: Option<String>,
    pub network: Network,
    pub read_only: bool,
    pub volumes: Vec<Volume>,
    /// Executable files to put in its volumes, by path. A back end does that before it starts.
    pub files: Vec<(String, Bytes)>,
    pub binds: Vec<Bind>,
    pub devices: Vec<Device>,
    /// Names of the Container Device Interface, which the engine looks up.
    pub cdi_devices: Vec<String>,
    /// Lets it past the device cgroup for these, such as `c 226:* rw`, without giving it their nodes.
    pub device_rules: Vec<String>,
    pub shm_size: Option<u64>,
    pub memory: Option<u64>,
    /// Bytes, or -1 for no limit.
    pub memlock: Option<i64>,
    pub open_files: Option<i64>,
    /// `SYS_ADMIN`, which reading a PCI device's whole configuration takes.
    pub is_admin: bool,
    /// `SYS_PTRACE` and no seccomp filter, which RCCL needs between GPUs, and host IPC unless it has a `shm_size`.
    pub gpu_access: bool,
    /// The engine removes it when it stops, whether or not rocstack can still ask it to.
    pub auto_remove: bool,
    pub stdin: bool,
    pub tty: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Network {
    #[default]
    None,
    /// The engine's default network.
    Bridge,
    Host,
}

#[derive(Clone, Debug)]
pub struct Volume {
    /// Without a name, the volume goes with its container.
    pub name: Option<String>,
    pub target: String,
}

impl Volume {
    pub fn scratch(target: &str) -> Self {
        Self {
            name: None,
            target: target.to_owned(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Bind {
    pub source: PathBuf,
    pub target: String,
    pub read_only: bool,
}

#[derive(Clone, Debug)]
pub struct Device {
    pub source: PathBuf,
    pub target: String,
}
