//! The settings of a container, for any runtime.

use crate::oci::image::Env;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// With a higher limit, a program that closes every possible file takes minutes to start.
pub const MAX_OPEN_FILES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ContainerSpec {
    pub argv: Vec<String>,
    pub env: Env,
    /// `uid:gid`; root if absent.
    pub user: Option<String>,
    /// Runs the container as whoever called rocstack, in place of `user`. That user gets a name, can write to the
    /// volumes, and finds `files` there.
    pub runs_as_caller: bool,
    pub groups: Vec<u32>,
    pub workdir: Option<String>,
    pub hostname: Option<String>,
    pub network: Network,
    pub read_only: bool,
    pub volumes: Vec<Volume>,
    /// Executable files to put in the volumes before the container starts, by path.
    #[serde(skip)]
    pub files: Vec<(String, Bytes)>,
    pub binds: Vec<Bind>,
    pub devices: Vec<Device>,
    /// Names of the Container Device Interface, which the runtime looks up.
    pub cdi_devices: Vec<String>,
    /// Device cgroup rules, such as `c 226:* rw`. They allow access without adding device nodes.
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
    /// The container gives files to other users, or becomes one. A runtime that has too few ids stands in for the
    /// rest, and fails the container if it cannot.
    pub needs_every_id: bool,
    /// The runtime removes the container when it stops, even if rocstack is cut off by then.
    pub auto_remove: bool,
    pub stdin: bool,
    pub tty: bool,
}

impl ContainerSpec {
    /// A container that runs `bash` with these arguments, as root and with no network.
    pub fn bash(arguments: &[&str]) -> Self {
        let argv = ["bash"].iter().chain(arguments);
        Self {
            argv: argv.map(ToString::to_string).collect(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    #[default]
    None,
    /// The runtime's default network.
    Bridge,
    Host,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub source: PathBuf,
    pub target: String,
}
