//! The program that starts containers: crun or runc.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::ids::Ids;
use crate::error::{Error, Result};
use crate::rt::process;

/// The name that the OCI runtime has for the container in `folder`.
pub fn container_id(folder: &Path) -> String {
    format!("rocstack-{}", super::scratch::name_of(folder))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OciRuntime {
    program: PathBuf,
    /// Real root's container needs a cgroup to keep it from the machine's devices. Any other stays in its job's.
    has_cgroup: bool,
}

impl OciRuntime {
    pub fn find(ids: Ids) -> Result<Self> {
        let has_cgroup = ids == Ids::Root;
        // Debian has runc in a folder that is not in a user's PATH.
        let in_sbin = || Some(PathBuf::from("/usr/sbin/runc")).filter(|runc| runc.is_file());
        match ["crun", "runc"]
            .into_iter()
            .find_map(process::find)
            .or_else(in_sbin)
        {
            Some(program) => Ok(Self {
                program: std::path::absolute(program)?,
                has_cgroup,
            }),
            None => Err(Error::environment("the native runtime needs crun or runc")
                .help("install crun, or put a static build of it in PATH")),
        }
    }

    pub fn name(&self) -> String {
        super::scratch::name_of(&self.program)
    }

    pub fn is_crun(&self) -> bool {
        self.name() == "crun"
    }

    /// The command up to its verb, for the container in `folder`.
    pub fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.program);
        // Both read variables such as NOTIFY_SOCKET and LISTEN_FDS.
        command.env_clear().current_dir(folder);
        command.arg("--root").arg(folder.join("state"));
        // crun would take a colon in a whole path for the name of a log driver.
        command.arg("--log=log");
        if !self.has_cgroup {
            command.arg(if self.is_crun() {
                "--cgroup-manager=disabled"
            } else {
                "--rootless=true"
            });
        }
        command
    }
}
