//! Hands a container to the OCI runtime.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::mount::mount_bind;
use serde_json::{Value, json};

use super::mount::inside;
use super::{Layout, user};
use crate::error::{Context, Result};
use crate::runtime::native::ids::Ids;
use crate::runtime::native::oci_runtime::container_id;

pub fn start(ids: Ids, layout: &Layout) -> Result<()> {
    let folder = &layout.folder;
    let mut user = inside(&layout.mount(ids)?, || {
        let read = |path: &str| {
            // Reading a pipe would never end.
            let bytes = Path::new(path).is_file().then(|| std::fs::read(path).ok());
            String::from_utf8_lossy(&bytes.flatten().unwrap_or_default()).into_owned()
        };
        user::find(&layout.user, &read("/etc/passwd"), &read("/etc/group"))
    })?;
    user.groups.extend(&layout.groups);
    if layout.keeps_groups {
        (user.uid, user.gid) = (0, 0);
        user.groups.clear();
    }
    let file = folder.join("config.json");
    let mut config: Value = serde_json::from_slice(&fs_err::read(&file)?)?;
    config["process"]["user"] =
        json!({"uid": user.uid, "gid": user.gid, "additionalGids": user.groups});
    fs_err::write(file, config.to_string())?;

    if config["process"]["terminal"] == true {
        // The OCI runtime learns from its controlling terminal of a change of size.
        rustix::process::setsid().map_err(std::io::Error::from)?;
        rustix::process::ioctl_tiocsctty(std::io::stdin()).map_err(std::io::Error::from)?;
    }
    become_oci_runtime(layout, &["run", "--pid-file=pid"], &[])
}

/// Left to itself, crun would give the process neither the first one's folder nor its limits.
pub fn exec(layout: &Layout, argv: &[OsString]) -> Result<()> {
    let mut config: Value =
        serde_json::from_slice(&fs_err::read(layout.folder.join("config.json"))?)?;
    let process = &mut config["process"];
    process["args"] = argv.iter().map(|word| word.to_string_lossy()).collect();
    process["terminal"] = false.into();
    let file = format!("process-{}.json", std::process::id());
    fs_err::write(layout.folder.join(&file), process.to_string())?;
    become_oci_runtime(layout, &["exec", "--process", &file], &[])
}

/// Runs the OCI runtime in place of this process, with the container's name between `verb` and `rest`.
pub fn become_oci_runtime(layout: &Layout, verb: &[&str], rest: &[OsString]) -> Result<()> {
    let Layout {
        folder,
        oci_runtime,
        ..
    } = layout;
    if oci_runtime.is_crun() {
        // crun refuses a machine that has both versions of cgroups, if the second has any controller. It uses none.
        let _ = mount_bind("/dev/null", "/sys/fs/cgroup/unified/cgroup.controllers");
    }
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let mut command = oci_runtime.command(folder);
    let error = command
        .args(verb)
        .arg(container_id(folder))
        .args(rest)
        .exec();
    Err(error).context(format_args!("running {}", oci_runtime.name()))
}
