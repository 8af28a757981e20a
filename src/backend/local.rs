//! The default back end: one host, whose engine is also the one that builds.

use std::path::Path;

use super::engine_allocation::EngineAllocation;
use super::survey::{Examined, Machine, Surveyed, check_engine};
use super::{Allocation, Backend, LoadProbeImage, Resources, SurveyOptions};
use crate::error::{Error, Result};
use crate::event::Task;
use crate::host::limits::HardLimits;
use crate::host::{Depth, Host, HostFiles, HostInfo};
use crate::image::load::{Loader, own_name};
use crate::image::{Image, LayerSource};
use crate::oci::image::ImageConfig;
use crate::runtime::Network;
use crate::runtime::docker::{Endpoint, Engine};
use crate::session::Session;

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
    /// cannot see all for itself.
    fn read_host(
        &self,
        probe_image: &mut dyn FnMut() -> Result<String>,
        depth: Depth,
    ) -> Result<HostInfo> {
        let root = self.options.canonical_host_root()?;
        let mut info = HostInfo::under(root.as_deref().unwrap_or(Path::new("/")), depth);
        let is_remote = Endpoint::chosen().is_ok_and(|endpoint| !endpoint.is_local());
        if root.is_none()
            && (is_remote || info.lacks_device_nodes() || depth == Depth::DoctorAsRoot)
        {
            let files = HostFiles::through(
                self.session.engine.get()?,
                &probe_image()?,
                Network::None,
                depth,
            )?;
            info = HostInfo::new("/".into(), files);
        }
        // A missing engine is reported by whatever needs it.
        if info.has_kfd()
            && let Ok(engine) = self.session.engine.get()
        {
            info.try_gpus_if_rootless(engine, probe_image)?;
        }
        Ok(info)
    }

    fn hosts(&self, load_probe_image: LoadProbeImage<'_>) -> Result<Vec<Host>> {
        self.hosts.get_or_read(|| {
            let probe_image = &mut || Ok(own_name(&self.session.store, &load_probe_image()?));
            Ok(vec![
                self.options
                    .lone_host(self.read_host(probe_image, Depth::Run)?)?,
            ])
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

    fn examine(
        &self,
        mut load_probe_image: Option<LoadProbeImage<'_>>,
        depth: Depth,
    ) -> Result<Vec<Examined>> {
        let engine = self.session.engine.get();
        let held_image = || any_image(engine.clone()?);
        // Building one is the last resort, for a quick look should not wait for that.
        let probe_image = &mut || match (held_image(), &mut load_probe_image) {
            (Err(_), Some(load)) => Ok(own_name(&self.session.store, &load()?)),
            (held, _) => held,
        };
        let machine = self.read_host(probe_image, depth).map(Machine::alone);
        let limits = held_image()
            .and_then(|image| HardLimits::on(engine.clone()?, &image))
            .ok();
        Ok(vec![Examined {
            name: String::new(),
            engine: Some(check_engine(engine)),
            machine,
            limits,
        }])
    }

    fn is_usual_engine(&self) -> bool {
        true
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

/// One of rocstack's images on an engine, to look at its host with.
pub(super) fn any_image(engine: &Engine) -> Result<String> {
    let no_image = || {
        Error::environment("the engine has no image to look at its host with")
            .help("name a recipe, or run one there first")
    };
    engine
        .tags(Some("localhost/rocstack/*"))?
        .into_iter()
        .next()
        .ok_or_else(no_image)
}
