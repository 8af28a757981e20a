//! The default back end: one host, whose engine is also the one that builds.

use std::path::Path;

use super::engine_allocation::EngineAllocation;
use super::survey::Surveyed;
use super::{Allocation, Backend, LoadProbeImage, Resources, SurveyOptions};
use crate::builder::Session;
use crate::engine::{ContainerSpec, Endpoint, Engine, Network};
use crate::error::{Kind, Result};
use crate::event::Task;
use crate::host::{Host, HostFiles, HostInfo};
use crate::image::load::{Loader, own_name};
use crate::image::{Image, LayerSource};
use crate::oci::image::ImageConfig;

pub struct Docker {
    session: Session,
    options: SurveyOptions,
    hosts: Surveyed,
}

impl Docker {
    pub fn new(session: &Session, options: &SurveyOptions) -> Self {
        Self {
            session: session.clone(),
            options: options.clone(),
            hosts: Surveyed::default(),
        }
    }

    /// Reads the engine's host. `probe_image` names an image with bash, and is called only if this process
    /// cannot see the host for itself.
    pub fn read_host(&self, probe_image: impl FnOnce() -> Result<String>) -> Result<HostInfo> {
        if let Some(root) = self.options.canonical_host_root()? {
            return Ok(HostInfo::under(&root));
        }
        let here = HostInfo::under(Path::new("/"));
        let is_remote = Endpoint::chosen().is_ok_and(|endpoint| !endpoint.is_local());
        if !is_remote && !here.lacks_device_nodes() {
            return Ok(here);
        }
        let files = HostFiles::through(self.session.engine.get()?, &probe_image()?, Network::None)?;
        Ok(HostInfo::new("/".into(), files))
    }

    fn hosts(&self, load_probe_image: LoadProbeImage<'_>) -> Result<Vec<Host>> {
        self.hosts.get_or_read(|| {
            let info =
                self.read_host(|| Ok(own_name(&self.session.store, &load_probe_image()?)))?;
            Ok(vec![self.options.lone_host(info)?])
        })
    }

    fn loader<'a>(&'a self, task: &'a Task) -> Result<Loader<'a>> {
        Ok(Loader {
            store: &self.session.store,
            engine: self.session.engine.get()?,
            task,
        })
    }
}

impl Backend for Docker {
    fn survey(&self, load_probe_image: LoadProbeImage<'_>) -> Result<Option<Vec<Host>>> {
        self.hosts(load_probe_image).map(Some)
    }

    fn load(&self, config: &ImageConfig, layers: &dyn LayerSource) -> Result<()> {
        self.loader(&self.session.events.task("base"))?
            .load(config, layers)?;
        Ok(())
    }

    fn deliver(&self, image: &Image, layers: &dyn LayerSource) -> Result<()> {
        self.loader(&self.session.events.task("image"))?
            .load_and_tag(image, layers)
    }

    fn allocate(&self, image: &Image, _: &Resources<'_>) -> Result<Box<dyn Allocation>> {
        let hosts = self.hosts(&mut || Ok(image.digest))?;
        let engines = vec![self.session.engine.get()?.clone()];
        Ok(Box::new(EngineAllocation::new(
            &self.session,
            image,
            hosts,
            engines,
        )))
    }
}

/// The most memory that a container may lock, if there is a limit. An engine shows that it cannot lift its own
/// limit only by failing to start a container.
pub fn memlock_limit(engine: &Engine, image: &str) -> Result<Option<u64>> {
    let limit_with = |memlock| {
        let argv = ["bash", "-c", "ulimit -Hl"].map(String::from).into();
        engine
            .create(&ContainerSpec {
                image: image.to_owned(),
                argv,
                memlock,
                ..Default::default()
            })?
            .output()
    };
    let limit = match limit_with(Some(-1)) {
        Err(error) if error.kind == Kind::Environment => limit_with(None)?,
        limit => limit?,
    };
    Ok(limit
        .trim()
        .parse::<u64>()
        .ok()
        .map(|kibibytes| kibibytes.saturating_mul(1024)))
}
