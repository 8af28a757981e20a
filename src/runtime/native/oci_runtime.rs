//! The program that starts containers: crun or runc.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::rt::process;

/// The name that the OCI runtime has for the container in `folder`.
pub fn container_id(folder: &Path) -> String {
    format!("rocstack-{}", super::scratch::name_of(folder))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OciRuntime {
    program: PathBuf,
    /// It is to make a cgroup, which only a limit on memory needs. Otherwise a container stays in its job's.
    has_cgroup: bool,
}

impl OciRuntime {
    /// crun is the quicker, but refuses to make a cgroup on a machine that has both versions of them.
    pub fn find(has_cgroup: bool) -> Result<Self> {
        let mut names = ["crun", "runc"];
        if has_cgroup {
            names.reverse();
        }
        // Debian has runc in a folder that is not in a user's PATH.
        let in_sbin = || Some(PathBuf::from("/usr/sbin/runc")).filter(|runc| runc.is_file());
        match names.into_iter().find_map(process::find).or_else(in_sbin) {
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

    /// crun refuses a machine that has both versions of cgroups, even if it is to use neither.
    pub fn must_not_see_cgroups(&self) -> bool {
        !self.has_cgroup && self.name() == "crun"
    }

    /// The command up to its verb, for the container in `folder`.
    pub fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.program);
        // Both read variables such as NOTIFY_SOCKET and LISTEN_FDS.
        command.env_clear().current_dir(folder);
        command.arg("--root").arg(folder.join("state"));
        command.arg("--log").arg(folder.join("log"));
        if self.must_not_see_cgroups() {
            command.arg("--cgroup-manager=disabled");
        } else if !self.has_cgroup {
            command.arg("--rootless=true");
        }
        command
    }
}
