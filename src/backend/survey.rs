//! Turns what was read from machines into a run's hosts, each with its GPUs and its interface chosen.

use std::path::PathBuf;
use std::sync::OnceLock;

use itertools::Itertools;

use crate::error::{Context, Result};
use crate::host::network::InterfaceChoice;
use crate::host::select::{GpuChoice, GpuSelection};
use crate::host::{Host, HostFiles, HostInfo, network, select, short_name};

#[derive(Clone, Default)]
pub struct SurveyOptions {
    /// `--host-root`
    pub host_root: Option<PathBuf>,
    /// `--gpus`
    pub gpus: Option<Vec<usize>>,
    /// `--iface`
    pub interface: Option<InterfaceChoice>,
}

impl SurveyOptions {
    pub fn canonical_host_root(&self) -> Result<Option<PathBuf>> {
        let root = self.host_root.as_ref().map(fs_err::canonicalize);
        root.transpose().bad_input().context("--host-root")
    }

    /// The one host of a run that names none.
    pub fn lone_host(&self, info: HostInfo) -> Result<Host> {
        let selection = self.select_gpus(&info, std::env::var("ROCR_VISIBLE_DEVICES").ok())?;
        Ok(Host {
            selection,
            ..Host::alone(info)
        })
    }

    /// With `--host-root`, each machine's GPUs are read under its name there.
    pub fn cluster(&self, machines: Vec<(String, HostFiles)>) -> Result<Vec<Host>> {
        let candidates = machines
            .iter()
            .map(|(name, files)| (name.as_str(), files.interfaces()))
            .collect_vec();
        let interfaces = network::choose(&candidates, self.interface.as_ref())?;
        let root = self.canonical_host_root()?;
        let mut hosts = Vec::new();
        for ((name, files), interface) in machines.into_iter().zip(interfaces) {
            let visible = files.visible.clone();
            let info = match &root {
                Some(root) => HostInfo::under(&root.join(short_name(&name))),
                None => HostInfo::new("/".into(), files),
            };
            let selection = self.select_gpus(&info, visible).context(&name)?;
            hosts.push(Host {
                id: hosts.len(),
                name,
                info,
                selection,
                interface: Some(interface),
            });
        }
        Ok(hosts)
    }

    fn select_gpus(&self, info: &HostInfo, visible: Option<String>) -> Result<GpuSelection> {
        let choice = GpuChoice {
            indices: self.gpus.clone(),
            visible,
        };
        select::choose(info, &choice, rustix::process::getuid().as_raw())
    }
}

/// The result of a survey, kept so that the hosts are read only once.
#[derive(Default)]
pub struct Surveyed(OnceLock<Vec<Host>>);

impl Surveyed {
    pub fn get_or_read(&self, read: impl FnOnce() -> Result<Vec<Host>>) -> Result<Vec<Host>> {
        if let Some(hosts) = self.0.get() {
            return Ok(hosts.clone());
        }
        let hosts = read()?;
        Ok(self.0.get_or_init(|| hosts).clone())
    }
}
