//! Hosts that each have a container engine, and the containers on them.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;

use super::docker::memlock_limit;
use super::{Allocation, Container};
use crate::builder::Session;
use crate::engine::{ContainerSpec, Engine, EngineContainer};
use crate::error::{Error, Result};
use crate::event::Events;
use crate::host::lease::Lease;
use crate::host::{Host, INFINIBAND, lease};
use crate::image::Image;
use crate::image::load::own_name;
use crate::oci::EntryPath;
use crate::oci::tar::Entry;
use crate::rt::running::Process;
use crate::rt::stream::Body;
use crate::text::size;

pub struct EngineAllocation {
    hosts: Vec<Host>,
    /// By host.
    engines: Vec<HostEngine>,
    /// The image by the store's own name for it. Another store's `gc` can remove its tag.
    image: String,
    tag: String,
    events: Events,
}

struct HostEngine {
    engine: Engine,
    memlock: OnceLock<Result<i64>>,
}

impl EngineAllocation {
    pub fn new(session: &Session, image: &Image, hosts: Vec<Host>, engines: Vec<Engine>) -> Self {
        Self {
            hosts,
            engines: engines
                .into_iter()
                .map(|engine| HostEngine {
                    engine,
                    memlock: OnceLock::new(),
                })
                .collect(),
            image: own_name(&session.store, &image.digest),
            tag: image.tag.clone(),
            events: session.events.clone(),
        }
    }

    /// Adds the settings that depend on the engine.
    fn complete(&self, host: &Host, mut spec: ContainerSpec) -> Result<ContainerSpec> {
        let HostEngine { engine, memlock } = &self.engines[host.id];
        spec.image = self.image.clone();
        spec.user = Some(user_on(engine)?);
        if spec.gpu_access
            || spec
                .devices
                .iter()
                .any(|device| device.target.starts_with(INFINIBAND))
        {
            spec.memlock = Some(
                memlock
                    .get_or_init(|| self.highest_memlock(engine))
                    .clone()?,
            );
        }
        Ok(spec)
    }

    fn highest_memlock(&self, engine: &Engine) -> Result<i64> {
        let Some(bytes) = memlock_limit(engine, &self.image)? else {
            return Ok(-1);
        };
        self.events.warn(format_args!(
            "the engine refuses unlimited memlock; using its limit of {}",
            size(bytes)
        ));
        Ok(i64::try_from(bytes).unwrap_or(i64::MAX))
    }
}

/// The caller. On a rootless engine, that is what root in a container is.
fn user_on(engine: &Engine) -> Result<String> {
    let uid = rustix::process::getuid().as_raw();
    if uid != 0 && engine.info()?.rootless {
        return Ok("0:0".to_owned());
    }
    Ok(format!("{uid}:{}", rustix::process::getgid().as_raw()))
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
                for (path, text) in &spec.scripts {
                    let entry = Entry {
                        mode: 0o755,
                        ..Entry::file(text.len() as u64)
                    };
                    tar.append(&EntryPath::new(path)?, &entry, text.as_bytes())?;
                }
                Ok(())
            })?;
        }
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
        Ok(Some(spec.to_docker_run(passed)))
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
