//! Checks a host for what is known to stop or slow RCCL.

use std::fmt::Display;
use std::path::Path;

use serde::Serialize;

use super::{Host, describe};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::text::size;

/// A from-source stack with its compilers takes about this much.
const ENOUGH_DISK: u64 = 10 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Display) -> Self {
        Self { check, level: Level::Ok, message: message.to_string(), fix: None }
    }

    pub fn warning(check: &'static str, message: impl Display, fix: &str) -> Self {
        Self { level: Level::Warning, fix: Some(fix.to_owned()), ..Self::ok(check, message) }
    }

    pub fn error(check: &'static str, error: &Error) -> Self {
        Self { level: Level::Error, fix: error.help.as_deref().map(String::from), ..Self::ok(check, error) }
    }
}

pub fn engine(engine: Result<&Engine>) -> Finding {
    match engine.and_then(|engine| Ok((engine, engine.info()?))) {
        Ok((engine, info)) => {
            let endpoint = crate::text::without_credentials(&engine.endpoint.address);
            Finding::ok(
                "engine",
                format!("version {} with {}, at {endpoint}", info.version, info.storage_driver),
            )
        }
        Err(error) => Finding::error("engine", &error),
    }
}

pub fn disk(store: &Path) -> Finding {
    let free = store
        .ancestors()
        .find_map(|folder| rustix::fs::statvfs(folder).ok())
        .map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    let message = format!("{} free for the store at {}", size(free), store.display());
    if free < ENOUGH_DISK {
        Finding::warning("disk", message, "run `rocstack gc`, or point ROCSTACK_HOME at a larger disk")
    } else {
        Finding::ok("disk", message)
    }
}

pub fn tools() -> Vec<Finding> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let missing = |tool: &str| !std::env::split_paths(&path).any(|folder| folder.join(tool).is_file());
    let needed = [("mmdebstrap", "a `debian` base"), ("git", "git sources and patches")];
    let finding = |(tool, purpose)| {
        Finding::warning(
            "tools",
            format!("{tool} is missing, and is needed for {purpose}"),
            &format!("install {tool}"),
        )
    };
    needed.into_iter().filter(|(tool, _)| missing(tool)).map(finding).collect()
}

/// `limit` is in bytes, and `None` if there is none.
pub fn memlock(limit: Option<u64>, whose: &str) -> Finding {
    match limit {
        None => Finding::ok("memlock", format!("{whose} can lock unlimited memory")),
        Some(bytes) => Finding::warning(
            "memlock",
            format!("{whose} can lock only {} of memory, which is too little for RDMA", size(bytes)),
            "start the engine with LimitMEMLOCK=infinity",
        ),
    }
}

impl Host {
    pub fn findings(&self, uid: u32) -> Vec<Finding> {
        let facts = &self.facts;
        let mut findings = vec![match facts.gpus.len() {
            0 => Finding::warning(
                "gpus",
                "the kernel lists no AMD GPU",
                "builds work without one; for GPU suites, load the amdgpu driver",
            ),
            _ => Finding::ok("gpus", describe(&facts.gpus)),
        }];
        let nodes = facts
            .gpus
            .first()
            .map(|_| "/dev/kfd")
            .into_iter()
            .chain(facts.gpus.iter().map(|gpu| gpu.render_node.as_str()));
        findings.extend(
            nodes.filter_map(|node| self.obstacle(node, uid)).map(|error| Finding::error("devices", &error)),
        );
        findings.extend(facts.iommu.as_ref().map(|options| {
            let harmless =
                ["iommu=pt", "iommu=off", "amd_iommu=off", "intel_iommu=off", "iommu.passthrough=1"];
            match options.split(' ').any(|option| harmless.contains(&option)) {
                true => Finding::ok("iommu", format!("the IOMMU does not translate ({options})")),
                false if facts.gpus.is_empty() => {
                    Finding::ok("iommu", "the IOMMU's mode does not matter without GPUs")
                }
                false => Finding::warning(
                    "iommu",
                    "the kernel's command line lacks iommu=pt, so RCCL can hang",
                    "add iommu=pt to it and reboot",
                ),
            }
        }));
        findings.extend(facts.numa_balancing.map(|on| match on {
            true => Finding::warning(
                "numa",
                "NUMA balancing is on, which makes figures noisy",
                "sudo sysctl kernel.numa_balancing=0",
            ),
            false => Finding::ok("numa", "NUMA balancing is off"),
        }));
        findings
    }
}
