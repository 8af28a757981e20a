//! Hosts that each have a runtime, and the containers on them.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Allocation;
use crate::error::{Error, Result};
use crate::host::lease::{self, Lease};
use crate::host::limits::HardLimits;
use crate::host::{Host, INFINIBAND};
use crate::image::Image;
use crate::runtime::{Container, ContainerSpec, Device, LazyRuntime, MAX_OPEN_FILES, Root};
use crate::session::Session;
use crate::text::size;

pub struct RuntimeAllocation {
    session: Session,
    image: Image,
    hosts: Vec<Host>,
    /// Each host's runtime, by its id.
    runtimes: Vec<Arc<LazyRuntime>>,
    /// Each host's limits, read when a container first needs them.
    limits: Vec<OnceLock<Result<HardLimits>>>,
}

impl RuntimeAllocation {
    pub fn boxed(
        session: &Session,
        image: &Image,
        hosts: Vec<Host>,
        runtimes: Vec<Arc<LazyRuntime>>,
    ) -> Box<dyn Allocation> {
        Box::new(Self {
            session: session.clone(),
            image: image.clone(),
            limits: vec![OnceLock::new(); hosts.len()],
            hosts,
            runtimes,
        })
    }

    /// Names the image by its digest, because another store's `gc` can remove its tag.
    fn root(&self) -> Root {
        Root::Loaded(self.image.digest)
    }

    /// Adds the user, and for GPUs or RDMA the highest limits that the host allows.
    fn complete(&self, host: &Host, mut spec: ContainerSpec) -> Result<ContainerSpec> {
        spec.runs_as_caller = true;
        let is_rdma = |device: &Device| device.target.starts_with(INFINIBAND);
        if spec.gpu_access || spec.devices.iter().any(is_rdma) {
            let limits = self.limits[host.id].get_or_init(|| self.read_limits(host));
            let limits = limits.clone()?;
            let signed = |limit: u64| i64::try_from(limit).unwrap_or(i64::MAX);
            spec.memlock = Some(limits.memlock.map_or(-1, signed));
            // Docker 29 starts a process with a soft limit of 1,024 open files, far below the hard limit.
            spec.open_files = limits
                .open_files
                .map(|files| signed(files.min(MAX_OPEN_FILES)));
        }
        Ok(spec)
    }

    fn read_limits(&self, host: &Host) -> Result<HardLimits> {
        let limits = HardLimits::on(self.runtimes[host.id].get()?, || Ok(self.root()))?;
        if let Some(limit) = limits.memlock.map(size) {
            self.session.events.warn(format_args!(
                "the runtime refuses unlimited memlock; using its limit of {limit}"
            ));
        }
        Ok(limits)
    }
}

impl Allocation for RuntimeAllocation {
    fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    fn lease_gpus(&self, holder: &str) -> Result<Vec<Lease>> {
        // Always in the order of the hosts' names, so that two runs never wait for each other.
        let mut by_name = BTreeMap::new();
        for (host, runtime) in self.hosts.iter().zip(&self.runtimes) {
            if !host.selection.gpus.is_empty() {
                let runtime = runtime.get()?;
                by_name.insert(&runtime.info()?.hostname, (host, runtime));
            }
        }
        let acquire = |(host, runtime)| lease::acquire(host, holder, runtime, &self.session);
        by_name.into_values().map(acquire).collect()
    }

    fn create(&self, host: &Host, spec: ContainerSpec) -> Result<Box<dyn Container>> {
        let runtime = self.runtimes[host.id].get()?;
        if host.is_in_cluster() && !runtime.answers_within(Duration::from_secs(15)) {
            return Err(Error::environment("its engine does not answer"));
        }
        Ok(runtime.create(&self.root(), &self.complete(host, spec)?)?)
    }

    fn shell_command(
        &self,
        host: &Host,
        spec: ContainerSpec,
        passed: &[String],
    ) -> Result<Option<Vec<String>>> {
        let (runtime, spec) = (self.runtimes[host.id].get()?, self.complete(host, spec)?);
        runtime.run_command(&self.image, &spec, passed)
    }
}
