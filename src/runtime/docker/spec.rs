//! Container settings, and their conversion to a Docker API request and to a `docker run` command.

use std::collections::HashMap;
use std::fmt::Display;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, HealthConfig, HostConfig,
    HostConfigLogConfig, Mount, MountType, MountVolumeOptions, ResourcesUlimits,
};

use crate::image::Image;
use crate::runtime::{ContainerSpec, Device, Network};

impl ContainerSpec {
    fn network_mode(&self) -> Option<String> {
        match self.network {
            Network::None => Some("none".to_owned()),
            Network::Bridge => None,
            Network::Host => Some("host".to_owned()),
        }
    }

    fn ulimits(&self) -> impl Iterator<Item = (&'static str, i64)> {
        let limits = [("memlock", self.memlock), ("nofile", self.open_files)];
        limits
            .into_iter()
            .filter_map(|(name, limit)| Some((name, limit?)))
    }

    pub(super) fn to_api(
        &self,
        image: &str,
        labels: HashMap<String, String>,
    ) -> ContainerCreateBody {
        let signed = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
        let for_gpus = |setting: &str| self.gpu_access.then(|| setting.to_owned());
        let volumes = self.volumes.iter().map(|volume| Mount {
            typ: Some(MountType::VOLUME),
            source: volume.name.clone(),
            target: Some(volume.target.clone()),
            volume_options: Some(MountVolumeOptions {
                labels: Some(labels.clone()),
                ..Default::default()
            }),
            ..Default::default()
        });
        let binds = self.binds.iter().map(|bind| Mount {
            typ: Some(MountType::BIND),
            source: Some(bind.source.display().to_string()),
            target: Some(bind.target.clone()),
            read_only: Some(bind.read_only),
            ..Default::default()
        });
        let devices = self.devices.iter().map(|device| DeviceMapping {
            path_on_host: Some(device.source.display().to_string()),
            path_in_container: Some(device.target.clone()),
            cgroup_permissions: Some("rw".to_owned()),
        });
        let ulimits = self.ulimits().map(|(name, limit)| ResourcesUlimits {
            name: Some(name.to_owned()),
            soft: Some(limit),
            hard: Some(limit),
        });
        let cdi_request = DeviceRequest {
            driver: Some("cdi".to_owned()),
            device_ids: Some(self.cdi_devices.clone()),
            ..Default::default()
        };
        let host_config = HostConfig {
            init: Some(true),
            auto_remove: Some(self.auto_remove),
            network_mode: self.network_mode(),
            readonly_rootfs: Some(self.read_only),
            mounts: Some(volumes.chain(binds).collect()),
            devices: Some(devices.collect()),
            device_cgroup_rules: Some(self.device_rules.clone()).filter(|rules| !rules.is_empty()),
            group_add: Some(self.groups.iter().map(ToString::to_string).collect()),
            shm_size: self.shm_size.map(signed),
            memory: self.memory.map(signed),
            memory_swap: self.memory.map(signed),
            ulimits: Some(ulimits.collect()),
            device_requests: (!self.cdi_devices.is_empty()).then(|| vec![cdi_request]),
            ipc_mode: for_gpus("host").filter(|_| self.shm_size.is_none()),
            cap_add: for_gpus("SYS_PTRACE")
                .or(self.is_admin.then(|| "SYS_ADMIN".to_owned()))
                .map(|capability| vec![capability]),
            security_opt: for_gpus("seccomp=unconfined").map(|option| vec![option]),
            // rocstack attaches to the output, and the engine's own copy could fill its disk.
            log_config: Some(HostConfigLogConfig {
                typ: Some("none".to_owned()),
                config: None,
            }),
            ..Default::default()
        };
        let env = self
            .env
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(self.argv.iter().take(1).cloned().collect()),
            cmd: Some(self.argv.iter().skip(1).cloned().collect()),
            env: Some(env.collect()),
            user: Some(self.user.clone().unwrap_or_else(|| "0:0".to_owned())),
            working_dir: self.workdir.clone(),
            hostname: self.hostname.clone(),
            tty: Some(self.tty),
            open_stdin: Some(self.stdin),
            stdin_once: Some(self.stdin),
            attach_stdin: Some(self.stdin),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".to_owned()]),
                ..Default::default()
            }),
            labels: Some(labels),
            host_config: Some(host_config),
            ..Default::default()
        }
    }

    /// The `docker run` command for a container like this one. Volumes become tmpfs mounts,
    /// which any user can write to without being prepared. The values of `passed` are left to the shell.
    pub(super) fn to_docker_run(&self, image: &Image, passed: &[String]) -> Vec<String> {
        let mut argv: Vec<String> = ["docker", "run", "--rm", "--init"].map(String::from).into();
        let mut flag =
            |name: &str, value: &dyn Display| argv.extend([name.to_owned(), value.to_string()]);
        if let Some(user) = &self.user {
            flag("--user", user);
        }
        for group in &self.groups {
            flag("--group-add", group);
        }
        if let Some(workdir) = &self.workdir {
            flag("--workdir", workdir);
        }
        if let Some(mode) = self.network_mode() {
            flag("--network", &mode);
        }
        if self.gpu_access && self.shm_size.is_none() {
            flag("--ipc", &"host");
        }
        if self.gpu_access {
            flag("--cap-add", &"SYS_PTRACE");
            flag("--security-opt", &"seccomp=unconfined");
        }
        if let Some(bytes) = self.shm_size {
            flag("--shm-size", &bytes);
        }
        if let Some(bytes) = self.memory {
            flag("--memory", &bytes);
            flag("--memory-swap", &bytes);
        }
        for (name, limit) in self.ulimits() {
            flag("--ulimit", &format_args!("{name}={limit}"));
        }
        for name in &self.cdi_devices {
            flag("--device", name);
        }
        for Device { source, target } in &self.devices {
            flag("--device", &format_args!("{}:{target}", source.display()));
        }
        for volume in &self.volumes {
            flag("--tmpfs", &format_args!("{}:mode=1777", volume.target));
        }
        for bind in &self.binds {
            let (source, target) = (bind.source.display(), &bind.target);
            let mode = if bind.read_only { ":ro" } else { "" };
            flag("--volume", &format_args!("{source}:{target}{mode}"));
        }
        for (name, value) in &self.env {
            if passed.contains(name) && std::env::var_os(name).is_some() {
                flag("--env", name);
            } else {
                flag("--env", &format_args!("{name}={value}"));
            }
        }
        if !image.config.start.entrypoint.is_empty() {
            argv.insert(2, "--entrypoint=".to_owned());
        }
        argv.push(image.tag.clone());
        argv.extend(self.argv.iter().cloned());
        argv
    }
}
