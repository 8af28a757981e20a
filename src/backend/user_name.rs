//! Gives the caller's uid and gid names in a container, without which `whoami`, ssh and Python's `getuser` fail.

use crate::error::{Kind, Result};
use crate::runtime::ContainerSpec;
use crate::runtime::docker::EngineContainer;

/// Adds them to the container's own `/etc/passwd` and `/etc/group`, before it starts.
pub fn add(container: &EngineContainer, spec: &ContainerSpec) -> Result<()> {
    let Some((uid, gid)) = spec.user.as_deref().and_then(|user| user.split_once(':')) else {
        return Ok(());
    };
    // Writing to a mount would change the host's own files.
    let is_mounted = spec.binds.iter().any(|bind| {
        ["/etc/passwd", "/etc/group"]
            .iter()
            .any(|file| std::path::Path::new(file).starts_with(&bind.target))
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
        let text = match container.read_file(&format!("/{file}")) {
            Err(error) if error.kind == Kind::Missing => Vec::new(),
            text => text?,
        };
        files.extend(
            with_entry(&String::from_utf8_lossy(&text), &name, id, &rest).map(|text| (file, text)),
        );
    }
    container.upload("/", |tar| {
        files
            .iter()
            .try_for_each(|(file, text)| tar.file(file, text.as_bytes()))
    })
}

/// `text` with one more line, unless `id` has one. Its name is `wanted` if that is a plain one and free.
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
