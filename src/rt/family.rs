//! A child process and all its descendants, as `/proc` shows them.

use rustix::process::Pid;

pub fn pid_of(child: &tokio::process::Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

pub fn members(root: Pid) -> Vec<Pid> {
    let mut parents = Vec::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let stat = std::fs::read(entry.path().join("stat")).unwrap_or_default();
        parents.extend(pid_and_parent(&String::from_utf8_lossy(&stat)));
    }
    let mut members = vec![root];
    let mut next = 0;
    while let Some(member) = members.get(next).copied() {
        let children = parents.iter().filter(|(_, parent)| *parent == member);
        members.extend(children.map(|(pid, _)| *pid));
        next += 1;
    }
    members
}

/// Parses `PID (NAME) STATE PARENT …`, where the name may hold anything.
fn pid_and_parent(stat: &str) -> Option<(Pid, Pid)> {
    let pid = stat.split(' ').next()?;
    let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
    Some((
        Pid::from_raw(pid.parse().ok()?)?,
        Pid::from_raw(parent.parse().ok()?)?,
    ))
}

/// The I/O counters of `root` and its descendants, which stand still while all wait. `None` if the kernel keeps none.
pub fn activity(root: Pid) -> Option<String> {
    let counts =
        |pid: Pid| std::fs::read_to_string(format!("/proc/{}/io", pid.as_raw_nonzero())).ok();
    counts(root)?;
    Some(members(root).into_iter().filter_map(counts).collect())
}
