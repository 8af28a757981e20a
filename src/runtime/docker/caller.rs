//! Sets a container up to run as the user who called rocstack.

use std::path::Path;

use rustix::process::{getgid, getuid};

use super::Engine;
use crate::error::Result;
use crate::oci::EntryPath;
use crate::oci::tar::Entry;
use crate::runtime::{ContainerSpec, LocalContainer, Runtime, mpi, unless_missing};

impl Engine {
    /// `spec`, with `runs_as_caller` spelt out as this engine needs it.
    pub(super) fn with_user(&self, spec: &ContainerSpec) -> Result<ContainerSpec> {
        let mut spec = spec.clone();
        if !spec.runs_as_caller {
            return Ok(spec);
        }
        spec.user = Some(format!("{}:{}", getuid().as_raw(), getgid().as_raw()));
        // On a rootless engine the caller is the container's root, and the host's groups mean nothing there.
        if !getuid().is_root() && self.info()?.rootless {
            spec.user = Some("0:0".to_owned());
            spec.groups.clear();
            // With the host's IPC, the engine could not mount /dev/mqueue.
            spec.shm_size = Some(mpi::SHARED_MEMORY);
        }
        Ok(spec)
    }
}

/// Opens a new container's volumes to its user, puts its files there, and names that user.
pub fn prepare(container: &dyn LocalContainer, spec: &ContainerSpec) -> Result<()> {
    if !spec.volumes.is_empty() {
        container.upload("/", &|tar| {
            // A new volume belongs to root.
            for volume in &spec.volumes {
                tar.dir(&volume.target, 0o1777)?;
            }
            for (path, content) in &spec.files {
                let mut entry = Entry::file(content.len() as u64);
                entry.mode = 0o755;
                tar.append(&EntryPath::new(path)?, &entry, &content[..])?;
            }
            Ok(())
        })?;
    }
    add_user_name(container, spec)
}

/// Adds the user to the container's `/etc/passwd` and `/etc/group`. Otherwise `whoami`, ssh and Python's `getuser`
/// fail.
fn add_user_name(container: &dyn LocalContainer, spec: &ContainerSpec) -> Result<()> {
    let Some((uid, gid)) = spec.user.as_deref().and_then(|user| user.split_once(':')) else {
        return Ok(());
    };
    // Writing to a mount would change the host's own files.
    let is_mounted = spec.binds.iter().any(|bind| {
        ["/etc/passwd", "/etc/group"]
            .iter()
            .any(|file| Path::new(file).starts_with(&bind.target))
    });
    if uid == "0" || is_mounted {
        return Ok(());
    }
    let name = std::env::var("USER").unwrap_or_default();
    let mut files = Vec::new();
    for (file, id, rest) in [
        ("etc/passwd", uid, format!("{gid}::/tmp:/bin/bash")),
        ("etc/group", gid, String::new()),
    ] {
        let bytes = unless_missing(container.read_file(&format!("/{file}")))?.unwrap_or_default();
        if let Some(text) = with_entry(&String::from_utf8_lossy(&bytes), &name, id, &rest) {
            files.push((file, text));
        }
    }
    container.upload("/", &|tar| {
        for (file, text) in &files {
            tar.file(file, text.as_bytes())?;
        }
        Ok(())
    })
}

/// `text` with one more line, unless `id` has one. The new entry is named `wanted` if that name is plain and free.
fn with_entry(text: &str, wanted: &str, id: &str, rest: &str) -> Option<String> {
    let has = |index: usize, value: &str| {
        text.lines()
            .any(|line| line.split(':').nth(index) == Some(value))
    };
    if has(2, id) {
        return None;
    }
    let is_plain = wanted.starts_with(|c: char| c.is_ascii_alphabetic())
        && wanted
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let name = if is_plain && !has(0, wanted) {
        wanted.to_owned()
    } else {
        format!("user{id}")
    };
    let lines: String = text.lines().map(|line| format!("{line}\n")).collect();
    Some(format!("{lines}{name}:x:{id}:{rest}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_added_only_if_it_is_plain_and_free() {
        let added = |name, id| with_entry("root:x:0:0", name, id, "7");
        assert_eq!(added("ci", "1000").unwrap(), "root:x:0:0\nci:x:1000:7\n");
        for name in ["root", "", "a:x:0\nb"] {
            assert_eq!(
                added(name, "1000").unwrap(),
                "root:x:0:0\nuser1000:x:1000:7\n"
            );
        }
        assert_eq!(added("ci", "0"), None);
    }
}
