//! A container's settings, as the `config.json` of the OCI runtime specification.
//!
//! A build must make the same files as under Docker, so what Docker gives a container unasked is spelt out here.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::ids::Ids;
use crate::oci::image::{Env, ImageConfig};
use crate::runtime::{ContainerSpec, Network};

/// Where Docker has its own first process.
pub const INIT: &str = "/sbin/docker-init";
/// The files through which that process and rocstack talk.
pub const SHARED_FILES: [&str; 3] = ["owners", "refusal", "memory"];
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const NETWORK_FILES: [&str; 3] = ["hostname", "hosts", "resolv.conf"];

const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP \
    SETGID SETPCAP SETUID SYS_CHROOT";
/// The calls that Docker's filter refuses, of those that need no capability.
const REFUSED_CALLS: &str = "add_key bpf get_mempolicy io_uring_enter io_uring_register io_uring_setup kcmp keyctl \
    mbind migrate_pages move_pages perf_event_open request_key set_mempolicy setns unshare userfaultfd";
const MASKED: &str = "/proc/acpi /proc/asound /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug /proc/scsi \
    /proc/timer_list /sys/devices/virtual/powercap /sys/firmware";
const READ_ONLY: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";

/// `c` or `b`, and the major and minor numbers.
pub type DeviceNumber = (char, u32, u32);

pub struct Settings<'a> {
    pub spec: &'a ContainerSpec,
    pub image: &'a ImageConfig,
    pub ids: Ids,
    /// The container's own folder.
    pub folder: &'a Path,
    pub init: &'a Path,
    /// Each volume's folder, and its place in the container.
    pub volumes: &'a [(PathBuf, String)],
    pub devices: &'a [DeviceNumber],
    pub machine_name: &'a str,
}

impl Settings<'_> {
    /// There is no bridge. A command that the user types at gets the host's network, and a bench only a loopback.
    pub fn has_host_network(&self) -> bool {
        self.spec.network == Network::Host
            || self.spec.network == Network::Bridge && self.spec.stdin
    }

    fn has_host_ipc(&self) -> bool {
        self.spec.gpu_access && self.spec.shm_size.is_none()
    }

    fn is_traced(&self) -> bool {
        self.spec.needs_every_id && self.ids != Ids::Root
    }

    pub fn hostname(&self) -> &str {
        self.spec.hostname.as_deref().unwrap_or(self.machine_name)
    }

    pub fn workdir(&self) -> &str {
        let given = self
            .spec
            .workdir
            .as_ref()
            .or(self.image.start.workdir.as_ref());
        given.map_or("/", String::as_str)
    }

    /// `/etc/hosts`, for a container with a network of its own.
    pub fn hosts(&self) -> String {
        let mut hosts = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\nfe00::0\tip6-localnet\n\
            ff00::0\tip6-mcastprefix\nff02::1\tip6-allnodes\nff02::2\tip6-allrouters\n"
            .to_owned();
        if self.spec.network == Network::Bridge {
            hosts += &format!("127.0.0.1\t{}\n", self.hostname());
        }
        hosts
    }

    pub fn to_json(&self) -> Value {
        let spec = self.spec;
        let mut namespaces = vec!["mount", "pid", "uts"];
        namespaces.extend((!self.has_host_ipc()).then_some("ipc"));
        namespaces.extend((!self.has_host_network()).then_some("network"));
        let mut masked = Vec::from_iter(MASKED.split(' '));
        // With the host's /sys come its cgroups, some of which the user can write to.
        masked.extend(self.has_host_sys().then_some("/sys/fs"));
        let mut linux = json!({
            "namespaces": Vec::from_iter(namespaces.iter().map(|kind| json!({"type": kind}))),
            "maskedPaths": masked,
            "readonlyPaths": Vec::from_iter(READ_ONLY.split(' ')),
        });
        if self.ids == Ids::Root {
            // The OCI runtime adds the harmless devices, such as /dev/null.
            let mut rules = vec![json!({"allow": false, "access": "rwm"})];
            for (kind, major, minor) in self.devices {
                rules.push(json!({"allow": true, "access": "rw", "type": kind, "major": major, "minor": minor}));
            }
            rules
                .extend(['c', 'b'].map(|kind| json!({"allow": true, "access": "m", "type": kind})));
            linux["resources"]["devices"] = rules.into();
        }
        if let Some(bytes) = spec.memory {
            let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
            linux["resources"]["memory"] = json!({"limit": bytes, "swap": bytes});
            if let Some(namespaces) = linux["namespaces"].as_array_mut() {
                namespaces.push(json!({"type": "cgroup"}));
            }
        }
        if !spec.gpu_access {
            linux["seccomp"] = seccomp();
        }
        json!({
            "ociVersion": "1.0.2",
            "root": {"path": self.folder.join("root"), "readonly": spec.read_only},
            "hostname": self.hostname(),
            "process": self.process(),
            "mounts": self.mounts(),
            "linux": linux,
        })
    }

    fn process(&self) -> Value {
        let spec = self.spec;
        let mode = match self.ids {
            _ if !self.is_traced() => "plain",
            Ids::One => "one",
            _ => "range",
        };
        let args = [INIT, mode]
            .into_iter()
            .chain(spec.argv.iter().map(String::as_str));
        let mut env = Env::from([
            ("PATH".into(), DEFAULT_PATH.into()),
            ("HOSTNAME".into(), self.hostname().into()),
        ]);
        env.extend(spec.tty.then(|| ("TERM".into(), "xterm".into())));
        env.extend(self.image.env.clone());
        env.extend(spec.env.clone());

        let mut capabilities = Vec::from_iter(CAPABILITIES.split_whitespace());
        capabilities.extend((spec.gpu_access || self.is_traced()).then_some("SYS_PTRACE"));
        capabilities.extend((spec.is_admin || self.is_traced()).then_some("SYS_ADMIN"));
        let capabilities = Vec::from_iter(capabilities.iter().map(|name| format!("CAP_{name}")));

        let mut limits = Vec::new();
        for (name, limit) in [
            ("RLIMIT_MEMLOCK", spec.memlock),
            ("RLIMIT_NOFILE", spec.open_files),
        ] {
            let limit = limit.map(i64::cast_unsigned);
            limits.extend(limit.map(|limit| json!({"type": name, "soft": limit, "hard": limit})));
        }
        json!({
            "args": Vec::from_iter(args),
            "env": Vec::from_iter(env.iter().map(|(name, value)| format!("{name}={value}"))),
            "cwd": self.workdir(),
            "terminal": spec.tty,
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            "rlimits": limits,
        })
    }

    /// In a user namespace, only the owner of a network may mount its `/sys`.
    fn has_host_sys(&self) -> bool {
        self.ids != Ids::Root && self.has_host_network()
    }

    fn mounts(&self) -> Vec<Value> {
        let spec = self.spec;
        let new = |kind: &str, target: &str, options: &str| {
            let options = Vec::from_iter(options.split(','));
            json!({"type": kind, "source": kind, "destination": target, "options": options})
        };
        let bind = |source: &Path, target: &str, options: &str| {
            let options =
                Vec::from_iter(["rbind"].into_iter().chain(options.split_terminator(',')));
            json!({"type": "bind", "source": source, "destination": target, "options": options})
        };
        let mut mounts = vec![
            new("proc", "/proc", "nosuid,noexec,nodev"),
            new("tmpfs", "/dev", "nosuid,mode=755,size=65536k"),
            new(
                "devpts",
                "/dev/pts",
                "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620",
            ),
            bind(self.init, INIT, "ro"),
        ];
        // Each is mounted by itself, so that the container cannot put a link in its place.
        for name in SHARED_FILES {
            mounts.push(bind(
                &self.folder.join(name),
                &format!("/dev/.rocstack/{name}"),
                "",
            ));
        }
        if self.has_host_sys() {
            mounts.push(bind(Path::new("/sys"), "/sys", ""));
        } else {
            mounts.push(new("sysfs", "/sys", "nosuid,noexec,nodev,ro"));
        }
        if spec.memory.is_some() {
            mounts.push(new("cgroup", "/sys/fs/cgroup", "nosuid,noexec,nodev,ro"));
        }
        if self.has_host_ipc() {
            mounts.push(bind(Path::new("/dev/shm"), "/dev/shm", ""));
        } else {
            let size = spec.shm_size.unwrap_or(64 << 20);
            mounts.push(new(
                "tmpfs",
                "/dev/shm",
                &format!("nosuid,noexec,nodev,mode=1777,size={size}"),
            ));
            mounts.push(new("mqueue", "/dev/mqueue", "nosuid,noexec,nodev"));
        }
        // A node on a read-only mount can be written to, but real root cannot change its mode on the host.
        let for_nodes = if self.ids == Ids::Root { "ro" } else { "" };
        for device in &spec.devices {
            mounts.push(bind(&device.source, &device.target, for_nodes));
        }
        for name in NETWORK_FILES {
            mounts.push(bind(
                &self.folder.join(name),
                &format!("/etc/{name}"),
                "nodev",
            ));
        }
        let mut folders = Vec::new();
        for (folder, target) in self.volumes {
            folders.push((target, bind(folder, target, "")));
        }
        for each in &spec.binds {
            let options = if each.read_only { "ro" } else { "" };
            folders.push((&each.target, bind(&each.source, &each.target, options)));
        }
        folders.sort_by_key(|(target, _)| Path::new(target).components().count());
        mounts.extend(folders.into_iter().map(|(_, mount)| mount));
        mounts
    }
}

fn seccomp() -> Value {
    const CLONE_NEWUSER: u64 = 0x1000_0000;
    const ENOSYS: u32 = 38;
    let architectures: &[&str] = match std::env::consts::ARCH {
        "x86_64" => &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
        _ => &[],
    };
    let new_user = json!({"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": CLONE_NEWUSER, "valueTwo": CLONE_NEWUSER});
    json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "architectures": architectures,
        "syscalls": [
            {"names": Vec::from_iter(REFUSED_CALLS.split_whitespace()), "action": "SCMP_ACT_ERRNO"},
            {"names": ["clone"], "action": "SCMP_ACT_ERRNO", "args": [new_user]},
            // A filter cannot see clone3's flags, and the C library falls back on clone.
            {"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS},
        ],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Bind;

    fn config(spec: &ContainerSpec, ids: Ids) -> Value {
        let settings = Settings {
            spec,
            image: &ImageConfig::default(),
            ids,
            folder: Path::new("/scratch/c"),
            init: Path::new("/scratch/init"),
            volumes: &[("/scratch/v".into(), "/data/logs".into())],
            devices: &[],
            machine_name: "node",
        };
        settings.to_json()
    }

    fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
        let items = list.as_array().unwrap().iter();
        items.map(|item| item[key].as_str().unwrap()).collect()
    }

    #[test]
    fn a_build_has_its_own_namespaces_and_nothing_of_the_host() {
        let spec = ContainerSpec {
            needs_every_id: true,
            ..ContainerSpec::bash(&[])
        };
        for (ids, mode) in [(Ids::Root, "plain"), (Ids::One, "one")] {
            let config = config(&spec, ids);
            let namespaces = each(&config["linux"]["namespaces"], "type");
            assert_eq!(namespaces, ["mount", "pid", "uts", "ipc", "network"]);
            assert_eq!(config["process"]["args"], json!([INIT, mode, "bash"]));
            let mut sources = each(&config["mounts"], "source");
            sources.retain(|source| source.starts_with('/') && !source.starts_with("/scratch/"));
            assert_eq!(sources, [""; 0]);
        }
    }

    #[test]
    fn a_folder_is_mounted_before_what_lies_in_it() {
        let mut spec = ContainerSpec::bash(&[]);
        spec.binds.push(Bind {
            source: "/home/data".into(),
            target: "/data".into(),
            read_only: true,
        });
        let config = config(&spec, Ids::Root);
        assert!(each(&config["mounts"], "destination").ends_with(&["/data", "/data/logs"]));
    }
}
