//! Hosts that each have a container engine, and the containers on them.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::{getgid, getuid};

use super::{Allocation, user_name};
use crate::error::{Error, Result};
use crate::event::Events;
use crate::host::lease::{self, Lease};
use crate::host::limits::HardLimits;
use crate::host::{Host, INFINIBAND};
use crate::image::Image;
use crate::image::load::own_name;
use crate::oci::EntryPath;
use crate::oci::tar::Entry;
use crate::rt::running::Process;
use crate::rt::stream::Body;
use crate::runtime::docker::{Engine, EngineContainer};
use crate::runtime::{Container, ContainerSpec};
use crate::session::Session;
use crate::text::size;

/// With more, a program that closes every possible file takes minutes to start.
const MAX_OPEN_FILES: u64 = 1 << 20;

pub struct EngineAllocation {
    hosts: Vec<Host>,
    /// By host.
    engines: Vec<HostEngine>,
    /// The image by the store's own name for it. Another store's `gc` can remove its tag.
    image: String,
    tag: String,
    has_entrypoint: bool,
    events: Events,
}

struct HostEngine {
    engine: Engine,
    limits: OnceLock<Result<HardLimits>>,
}

impl EngineAllocation {
    pub fn new(session: &Session, image: &Image, hosts: Vec<Host>, engines: Vec<Engine>) -> Self {
        Self {
            hosts,
            engines: engines
                .into_iter()
                .map(|engine| HostEngine {
                    engine,
                    limits: OnceLock::new(),
                })
                .collect(),
            image: own_name(&session.store, &image.digest),
            tag: image.tag.clone(),
            has_entrypoint: !image.config.start.entrypoint.is_empty(),
            events: session.events.clone(),
        }
    }

    /// Adds the settings that depend on the engine.
    fn complete(&self, host: &Host, mut spec: ContainerSpec) -> Result<ContainerSpec> {
        let HostEngine { engine, limits } = &self.engines[host.id];
        spec.image = self.image.clone();
        // On a rootless engine the caller is the container's root, and the host's groups mean nothing there.
        let is_rootless = !getuid().is_root() && engine.info()?.rootless;
        if is_rootless {
            spec.groups.clear();
            // With the host's IPC, it could not mount /dev/mqueue.
            spec.shm_size = Some(crate::runtime::mpi::SHARED_MEMORY);
        }
        spec.user = Some(if is_rootless {
            "0:0".to_owned()
        } else {
            format!("{}:{}", getuid().as_raw(), getgid().as_raw())
        });
        if spec.gpu_access
            || spec
                .devices
                .iter()
                .any(|device| device.target.starts_with(INFINIBAND))
        {
            let limits = limits.get_or_init(|| self.read_limits(engine)).clone()?;
            let signed = |limit: u64| i64::try_from(limit).unwrap_or(i64::MAX);
            spec.memlock = Some(limits.memlock.map_or(-1, signed));
            // Docker 29 starts a process with 1,024, of a hard limit that is far higher.
            spec.open_files = limits
                .open_files
                .map(|files| signed(files.min(MAX_OPEN_FILES)));
        }
        Ok(spec)
    }

    fn read_limits(&self, engine: &Engine) -> Result<HardLimits> {
        let limits = HardLimits::on(engine, &self.image)?;
        if let Some(bytes) = limits.memlock {
            self.events.warn(format_args!(
                "the engine refuses unlimited memlock; using its limit of {}",
                size(bytes)
            ));
        }
        Ok(limits)
    }
}

impl Allocation for EngineAllocation {
    fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    fn lease_gpus(&self, holder: &str) -> Result<Vec<Lease>> {
        // Always in the order of their names, so that two runs never wait for each other.
        let mut by_name = BTreeMap::new();
        for host in self
            .hosts
            .iter()
            .filter(|host| !host.selection.gpus.is_empty())
        {
            let engine = &self.engines[host.id].engine;
            by_name.insert(&engine.info()?.hostname, (host, engine));
        }
        let mut leases = Vec::new();
        for (host, engine) in by_name.into_values() {
            leases.push(lease::acquire(
                &host.info,
                &host.selection.gpus,
                holder,
                engine,
                &self.events,
            )?);
        }
        Ok(leases)
    }

    fn create(&self, host: &Host, spec: ContainerSpec) -> Result<Box<dyn Container>> {
        let engine = &self.engines[host.id].engine;
        // Any other call to a host that has been cut off would wait for ever.
        if host.is_in_cluster() && !engine.answers_within(Duration::from_secs(15)) {
            return Err(Error::environment("its engine does not answer"));
        }
        let spec = self.complete(host, spec)?;
        let container = engine.create(&spec)?;
        if !spec.volumes.is_empty() {
            container.upload("/", |tar| {
                // A new volume belongs to root.
                for volume in &spec.volumes {
                    tar.dir(&volume.target, 0o1777)?;
                }
                for (path, content) in &spec.files {
                    let entry = Entry {
                        mode: 0o755,
                        ..Entry::file(content.len() as u64)
                    };
                    tar.append(&EntryPath::new(path)?, &entry, &content[..])?;
                }
                Ok(())
            })?;
        }
        user_name::add(&container, &spec)?;
        Ok(Box::new(container))
    }

    fn shell_command(
        &self,
        host: &Host,
        spec: ContainerSpec,
        passed: &[String],
    ) -> Result<Option<Vec<String>>> {
        let spec = ContainerSpec {
            image: self.tag.clone(),
            ..self.complete(host, spec)?
        };
        let mut command = spec.to_docker_run(passed);
        if self.has_entrypoint {
            command.insert(2, "--entrypoint=".to_owned());
        }
        Ok(Some(command))
    }
}

impl Container for EngineContainer {
    fn start(&self, input: Option<Body>) -> Process {
        EngineContainer::start(self, input)
    }

    fn exec(&self, argv: Vec<String>, input: Option<Body>) -> Process {
        EngineContainer::exec(self, argv, input)
    }

    fn signal(&self, signal: &str) {
        EngineContainer::signal(self, signal);
    }

    fn resize(&self, rows: u16, columns: u16) {
        EngineContainer::resize(self, rows, columns);
    }

    fn processes(&self) -> Result<Vec<String>> {
        EngineContainer::processes(self)
    }

    fn ran_out_of_memory(&self) -> Result<bool> {
        EngineContainer::ran_out_of_memory(self)
    }

    fn answers(&self) -> bool {
        self.engine.answers_within(Duration::from_secs(3))
    }

    fn archive(&self, path: &str) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.download(path)))
    }

    fn remove(&mut self) -> Result<()> {
        EngineContainer::remove(self)
    }
}
