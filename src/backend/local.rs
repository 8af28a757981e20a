//! The default back end: one host, whose runtime is also the one that builds.

use std::path::Path;

use super::runtime_allocation::RuntimeAllocation;
use super::survey::{Examined, Machine, Surveyed, any_root, check_both_runtimes};
use super::{Allocation, Backend, LoadProbeImage, Need, Probe, SurveyOptions};
use crate::error::Result;
use crate::host::limits::HardLimits;
use crate::host::{Depth, Host, HostFiles, HostInfo};
use crate::image::{Image, LayerSource};
use crate::model::bench::is_cdi_name;
use crate::oci::image::ImageConfig;
use crate::runtime::{ContainerSpec, Network, Root};
use crate::session::Session;

pub struct Local {
    session: Session,
    options: SurveyOptions,
    hosts: Surveyed,
}

impl Local {
    pub fn new(session: &Session, options: &SurveyOptions) -> Self {
        Self {
            session: session.clone(),
            options: options.clone(),
            hosts: Surveyed::default(),
        }
    }

    /// Reads the runtime's host. `probe` gives a root with bash, and is called only if this process cannot read
    /// everything directly.
    fn read_host(&self, probe: &mut dyn FnMut() -> Result<Root>, depth: Depth) -> Result<HostInfo> {
        let root = self.options.canonical_host_root()?;
        let mut info = HostInfo::under(root.as_deref().unwrap_or(Path::new("/")), depth);
        let needs_probe = self.session.runtime.is_on_another_machine()
            || info.lacks_device_nodes()
            || depth == Depth::DoctorAsRoot;
        if root.is_none() && needs_probe && !self.session.runtime()?.info()?.is_native {
            let runtime = self.session.runtime()?;
            let files = HostFiles::through(runtime, &probe()?, Network::None, depth)?;
            info = HostInfo::new("/".into(), files);
        }
        // A missing runtime is reported by whatever needs it.
        if info.has_kfd()
            && let Ok(runtime) = self.session.runtime()
        {
            info.try_gpus_if_rootless(runtime, probe)?;
        }
        Ok(info)
    }

    fn load(&self, config: &ImageConfig, layers: &dyn LayerSource) -> Result<()> {
        let task = self.session.events.task("base");
        self.session.runtime()?.load(config, layers, &task)?;
        Ok(())
    }

    fn hosts(&self, load_probe_image: LoadProbeImage<'_>) -> Result<Vec<Host>> {
        self.hosts.get_or_read(|| {
            let probe =
                &mut || load_probe_image(Probe::Base(&|config, layers| self.load(config, layers)));
            let info = self.read_host(&mut || probe().map(Root::Loaded), Depth::Run)?;
            Ok(vec![self.options.lone_host(info)?])
        })
    }
}

impl Backend for Local {
    fn survey(&self, load_probe_image: LoadProbeImage<'_>) -> Result<Option<Vec<Host>>> {
        self.hosts(load_probe_image).map(Some)
    }

    fn admit(&self, need: &Need<'_>) -> Result<()> {
        for (_, settings) in &need.suites {
            let devices = settings.devices.iter().flatten();
            let spec = ContainerSpec {
                memory: settings.memory,
                cdi_devices: devices.filter(|name| is_cdi_name(name)).cloned().collect(),
                ..ContainerSpec::default()
            };
            // A missing runtime is reported by whatever needs it.
            self.session
                .runtime()
                .map_or(Ok(()), |runtime| runtime.admit(&spec))?;
        }
        Ok(())
    }

    fn examine(
        &self,
        mut load_probe_image: Option<LoadProbeImage<'_>>,
        depth: Depth,
    ) -> Result<Vec<Examined>> {
        let held_root = || any_root(self.session.runtime()?);
        // Build an image only as a last resort, because `doctor` should be quick.
        let probe = &mut || match (held_root(), &mut load_probe_image) {
            (Err(_), Some(load)) => {
                load(Probe::Base(&|config, layers| self.load(config, layers))).map(Root::Loaded)
            }
            (held, _) => held,
        };
        let machine = self.read_host(probe, depth).map(Machine::alone);
        let limits = self
            .session
            .runtime()
            .and_then(|runtime| HardLimits::on(runtime, held_root));
        Ok(vec![Examined {
            name: String::new(),
            runtimes: check_both_runtimes(&self.session.runtime),
            machine,
            limits: limits.ok(),
        }])
    }

    fn expect_image(&self, recipe_name: &str) {
        self.session.runtime.look_early(recipe_name);
    }

    fn deliver(&self, image: &Image, layers: &dyn LayerSource) -> Result<()> {
        let task = self.session.events.task("image");
        self.session.runtime()?.deliver(image, layers, &task)
    }

    fn allocate_during_checks(&self, image: &Image) -> Result<Option<Box<dyn Allocation>>> {
        self.allocate(image, &Need::default()).map(Some)
    }

    fn allocate(&self, image: &Image, _: &Need<'_>) -> Result<Box<dyn Allocation>> {
        let hosts = self.hosts(&mut |_| Ok(image.digest))?;
        let runtimes = vec![self.session.runtime.clone()];
        Ok(RuntimeAllocation::boxed(
            &self.session,
            image,
            hosts,
            runtimes,
        ))
    }
}
