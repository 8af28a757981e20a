//! Watches a bench's processes, so that a crash or a hang leaves their stacks.
//!
//! The tools go into a volume, so the image stays as it is. `watch.sh` preloads `preload.c` into every process.
//! The library runs `unwind.sh` at a crash, and `stacks.sh` runs it for every process of a launch that has to be
//! stopped. `mpi.c` notes each process's MPI job, and `settings.sh` tests the container's settings.
//!
//! A preloaded library catches crashes. A core file would need the host's `core_pattern`, which is usually a pipe to
//! another program, and a debugger around each rank would shut out profilers and LeakSanitizer.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::model::launch::{Launch, LogRequest};
use crate::rt::process;
use crate::runtime::{ContainerSpec, Volume};

const TOOLS_DIR: &str = "/rocstack/tools";
/// The folder for `started`, `all.settings`, `PID.stack`, `PID.crash`, `RANK.rank`, `PID.mpi` and `PID.rccl`.
pub const EVIDENCE_DIR: &str = "/rocstack/evidence";
pub const CORES_DIR: &str = "/rocstack/cores";

const TOOLS: [(&str, &[u8]); 5] = [
    ("settings.sh", include_bytes!("settings.sh")),
    ("watch.sh", include_bytes!("watch.sh")),
    ("stacks.sh", include_bytes!("stacks.sh")),
    ("unwind.sh", include_bytes!("unwind.sh")),
    (
        "preload.so",
        include_bytes!(concat!(env!("OUT_DIR"), "/preload.so")),
    ),
];

/// Adds the watch's tools, volumes and variables to the container, if the launch is watched.
pub(super) fn equip(spec: &mut ContainerSpec, launch: &Launch) {
    let Some(rccl_log) = launch.watch else { return };
    spec.argv = watched(launch, std::mem::take(&mut spec.argv));
    spec.volumes
        .extend([TOOLS_DIR, EVIDENCE_DIR].map(Volume::scratch));
    if launch.keeps_cores {
        spec.volumes.push(Volume::scratch(CORES_DIR));
    }
    let request = match rccl_log {
        LogRequest::Never => None,
        LogRequest::Unasked => Some("unasked"),
        LogRequest::Needed => Some("needed"),
    };
    if let Some(request) = request {
        spec.env.insert("ROCSTACK_RCCL_LOG".into(), request.into());
    }
    let mut add_tool =
        |name: &str, content| spec.files.push((format!("{TOOLS_DIR}/{name}"), content));
    for (name, content) in TOOLS {
        add_tool(name, Bytes::from_static(content));
    }
    let mut settings = String::new();
    for (key, name, value) in launch.settings() {
        settings += &format!("{key}\0{name}\0{value}\0");
    }
    add_tool("settings", settings.into());
    for (name, content) in unwinder().into_iter().flatten() {
        add_tool(&format!("elfutils/{name}"), content.clone());
    }
}

/// `argv`, under `watch.sh` if the launch is watched.
pub(super) fn watched(launch: &Launch, argv: Vec<String>) -> Vec<String> {
    if launch.watch.is_none() {
        return argv;
    }
    let watch = vec!["bash".to_owned(), format!("{TOOLS_DIR}/watch.sh")];
    [watch, argv].concat()
}

/// The command that writes the stacks of a container's processes.
pub(super) fn stacks_command() -> Vec<String> {
    vec!["bash".to_owned(), format!("{TOOLS_DIR}/stacks.sh")]
}

/// This machine's `eu-stack`, with its libraries and loader, by file name.
///
/// The unwinder does not come from a layer: a layer would change the digest, and a published image would lack it.
pub fn unwinder() -> Result<&'static [(String, Bytes)]> {
    static FILES: OnceLock<Result<Vec<(String, Bytes)>>> = OnceLock::new();
    FILES
        .get_or_init(read_unwinder)
        .as_deref()
        .map_err(Clone::clone)
}

fn read_unwinder() -> Result<Vec<(String, Bytes)>> {
    let program = process::find("eu-stack").ok_or_else(|| {
        Error::environment("this machine has no eu-stack").help("install elfutils")
    })?;
    let listing = process::output(Command::new("ldd").arg(&program))?;
    let mut files = vec![("eu-stack".to_owned(), fs_err::read(&program)?.into())];
    for (name, path) in libraries_in(&String::from_utf8_lossy(&listing)) {
        files.push((name.to_owned(), fs_err::read(path)?.into()));
    }
    Ok(files)
}

/// The names and paths in a listing of `ldd`'s. The dynamic loader gets the name `loader`.
fn libraries_in(listing: &str) -> Vec<(&str, &Path)> {
    let mut libraries = Vec::new();
    for line in listing.lines() {
        let Some((entry, _address)) = line.trim().rsplit_once(" (") else {
            continue;
        };
        let (name, path) = entry.split_once(" => ").unwrap_or((entry, entry));
        let is_loader = name.starts_with('/');
        if path.starts_with('/') {
            libraries.push((if is_loader { "loader" } else { name }, Path::new(path)));
        }
    }
    libraries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_is_told_from_the_libraries() {
        let listing = "\tlinux-vdso.so.1 (0x1)\n\tlibdw.so.1 => /a b/libdw.so.1 (0x2)\n\t/lib64/ld.so.2 (0x3)\n";
        assert_eq!(
            libraries_in(listing),
            [
                ("libdw.so.1", Path::new("/a b/libdw.so.1")),
                ("loader", Path::new("/lib64/ld.so.2"))
            ]
        );
    }
}
