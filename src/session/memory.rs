//! How much memory this process may use. A CI job or a Slurm job has less than its machine.

use std::path::{Path, PathBuf};

pub fn available() -> u64 {
    let system = rustix::system::sysinfo();
    let machine = u64::saturating_mul(system.totalram as _, system.mem_unit.into());
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    cgroup_limit(read).map_or(machine, |limit| limit.min(machine))
}

/// The lowest limit of this process's cgroup and of those above it, in either version of cgroups.
fn cgroup_limit(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    let mut files: Vec<PathBuf> = Vec::new();
    for mount in mounts.lines() {
        let words: Vec<&str> = mount.split(' ').collect();
        let [_, _, _, root, place, .., kind, _, options] = words[..] else {
            continue;
        };
        let (controller, names) = match kind {
            "cgroup2" => ("", &["memory.max", "memory.high"][..]),
            "cgroup" if options.contains("memory") => ("memory", &["memory.limit_in_bytes"][..]),
            _ => continue,
        };
        // A container sees only its own part of the tree.
        let group = group_of(&groups, controller).and_then(|group| group.strip_prefix(root).ok());
        for folder in group.unwrap_or(Path::new("")).ancestors() {
            let folder = Path::new(place).join(folder);
            files.extend(names.iter().map(|name| folder.join(name)));
        }
    }
    let limits = files
        .iter()
        .filter_map(|file| read(file)?.trim().parse().ok());
    limits.min()
}

/// A controller's cgroup, from lines such as `4:cpu,memory:/job`. Version 2's line has no controller.
fn group_of<'a>(groups: &'a str, controller: &str) -> Option<&'a Path> {
    groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let has_it = controllers.split(',').any(|name| name == controller);
        has_it.then_some(Path::new(group))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(group: &str, mount: &str, files: &[(&str, &str)]) -> Option<u64> {
        let own = [
            ("/proc/self/cgroup", group),
            ("/proc/self/mountinfo", mount),
        ];
        cgroup_limit(|path| {
            let mut files = own.iter().chain(files);
            let (_, text) = files.find(|(name, _)| Path::new(name) == path)?;
            Some(format!("{text}\n"))
        })
    }

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let mount = "30 25 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw";
        let files = [
            ("/cg/job/step/memory.max", "max"),
            ("/cg/job/memory.max", "4096"),
            ("/cg/other/memory.max", "1"),
        ];
        assert_eq!(limit("0::/job/step", mount, &files), Some(4096));
        assert_eq!(limit("0::/", mount, &files), None);
    }

    #[test]
    fn a_container_on_version_1_has_its_own_group_at_the_top() {
        let mount = "30 25 0:26 /docker/a /cg/memory ro - cgroup cgroup rw,memory";
        let files = [("/cg/memory/memory.limit_in_bytes", "8192")];
        let groups = "5:cpu:/b\n4:memory:/docker/a";
        assert_eq!(limit(groups, mount, &files), Some(8192));
    }
}
