//! Which user and group ids a native container can have.

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::rt::process;

/// A smaller range lacks `nobody`, and so does not do for apt.
const ENOUGH: u32 = 65_535;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ids {
    /// The machine's own, with no user namespace.
    Root,
    /// The caller is root, and ranges from `/etc/subuid` and `/etc/subgid` follow.
    Subordinate { uids: Range, gids: Range },
    /// The caller is root, and other owners are only noted.
    One,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub first: u32,
    pub count: u32,
}

impl Ids {
    pub fn of_caller() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        // In someone else's user namespace, not even root has every id.
        let map = read("/proc/self/uid_map");
        if !map.is_empty() && !map.split_whitespace().eq(["0", "0", "4294967295"]) {
            return Self::One;
        }
        if geteuid().is_root() {
            return Self::Root;
        }
        let uid = geteuid().as_raw().to_string();
        let names = [uid.clone(), name_in(&read("/etc/passwd"), &uid)];
        let range = |path| range_in(&read(path), &names);
        match (range("/etc/subuid"), range("/etc/subgid")) {
            (Some(uids), Some(gids)) if process::find("newuidmap").is_some() => {
                Self::Subordinate { uids, gids }
            }
            _ => Self::One,
        }
    }

    /// Layers that were unpacked with one kind of ids are of no use with another.
    pub fn folder_name(self) -> String {
        let gid = getegid().as_raw();
        match self {
            Self::Root => "root".to_owned(),
            Self::Subordinate { uids, gids } => format!("{gid}-{}-{}", uids.first, gids.first),
            Self::One => gid.to_string(),
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Root => "as root",
            Self::Subordinate { .. } => "with subordinate ids",
            Self::One => "with one uid",
        }
    }
}

/// A user of a directory service is not in `passwd`, but has `$USER`.
fn name_in(passwd: &str, uid: &str) -> String {
    let line = passwd
        .lines()
        .find(|line| line.split(':').nth(2) == Some(uid));
    match line.and_then(|line| line.split(':').next()) {
        Some(name) => name.to_owned(),
        None => std::env::var("USER").unwrap_or_default(),
    }
}

fn range_in(text: &str, names: &[String]) -> Option<Range> {
    let range = |line: &str| {
        let mut fields = line.trim().split(':');
        let name = fields.next()?;
        let (first, count) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let is_usable = count >= ENOUGH && names.iter().any(|own| own == name);
        is_usable.then_some(Range { first, count })
    };
    text.lines().find_map(range)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_found_by_name_or_uid_if_it_is_large_enough() {
        let text = "other:100000:65536\nci:200000:10\n# note\n\n7:300000:65536\r\nci:x:y\n";
        let first = |names: [&str; 2]| range_in(text, &names.map(String::from)).map(|r| r.first);
        assert_eq!(first(["7", "ci"]), Some(300_000));
        assert_eq!(first(["8", "other"]), Some(100_000));
        assert_eq!(first(["8", "ci"]), None);
    }
}
