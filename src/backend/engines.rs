//! The back end of `--hosts`: a cluster whose hosts each have a container engine.

use itertools::Itertools;
use std::collections::HashMap;

use super::engine_allocation::EngineAllocation;
use super::local::any_image;
use super::survey::{Examined, Machine, Surveyed, check_engine};
use super::{
    Allocation, Backend, BackendOptions, FAN_OUT, LoadProbeImage, Resources, SurveyOptions,
};
use crate::error::{Context, Error, Result};
use crate::host::limits::HardLimits;
use crate::host::{Depth, Host, HostFiles, short_name};
use crate::image::load::{Loader, own_name};
use crate::image::{Image, LayerSource};
use crate::oci::image::ImageConfig;
use crate::rt;
use crate::runtime::Network;
use crate::runtime::docker::{Endpoint, Engine};
use crate::session::Session;
use crate::text::{printable, shell_words, without_credentials};

struct Engines {
    session: Session,
    options: SurveyOptions,
    engines: Vec<NamedEngine>,
    /// As the user wrote them, each with the reason.
    lost: Vec<(String, String)>,
    hosts: Surveyed,
}

struct NamedEngine {
    /// As the user wrote it, after the host's own name if that is another.
    name: String,
    given: String,
    engine: Engine,
}

/// Connects at once, so that a host that is away shows before a long build.
pub fn open(session: &Session, options: &BackendOptions) -> Result<Option<Box<dyn Backend>>> {
    let Some(names) = &options.engines else {
        return Ok(None);
    };
    let mut endpoints = Vec::new();
    for name in names {
        endpoints.push((without_credentials(name), Endpoint::of_host(name)?));
    }
    let connected = rt::parallel(&endpoints, FAN_OUT, |(given, endpoint)| {
        match connect(session, given, endpoint) {
            Err(error) if !options.goes_on_without_lost_hosts || error.is_interrupt() => Err(error),
            engine => Ok(engine.map_err(|error| (given.clone(), error))),
        }
    })?;
    let (engines, lost): (Vec<_>, Vec<_>) = connected.into_iter().partition_result();
    // If none answers, the trouble is more likely here.
    if let ([], [(_, error), ..]) = (&engines[..], &lost[..]) {
        return Err(error.clone());
    }
    require_distinct_host_names(&engines)?;
    Ok(Some(Box::new(Engines {
        session: session.clone(),
        options: options.survey.clone(),
        engines,
        lost: lost
            .into_iter()
            .map(|(given, error)| (given, error.message))
            .collect(),
        hosts: Surveyed::default(),
    })))
}

fn connect(session: &Session, given: &str, endpoint: &Endpoint) -> Result<NamedEngine> {
    let engine = Engine::connect(session.store.clone(), endpoint.clone())?;
    let own = printable(&engine.info()?.hostname);
    let name = if given == own {
        given.to_owned()
    } else {
        format!("{own} ({given})")
    };
    Ok(NamedEngine {
        name,
        given: given.to_owned(),
        engine,
    })
}

/// Open MPI and RCCL take ranks with one host name to share their memory.
fn require_distinct_host_names(engines: &[NamedEngine]) -> Result<()> {
    let mut seen = HashMap::new();
    for NamedEngine { name, engine, .. } in engines {
        if let Some(other) = seen.insert(&engine.info()?.hostname, name) {
            return Err(
                Error::input(format!("{other} and {name} have the same host name"))
                    .help("list each host once, and give each a name of its own"),
            );
        }
    }
    Ok(())
}

impl Engines {
    fn hosts(&self, load_probe_image: LoadProbeImage<'_>) -> Result<Vec<Host>> {
        self.hosts.get_or_read(|| {
            let image = own_name(&self.session.store, &load_probe_image()?);
            let machines = rt::parallel(&self.engines, FAN_OUT, |named| {
                Ok((
                    named.name.clone(),
                    self.read(named, &image, Depth::Run).context(&named.name)?,
                ))
            })?;
            self.options.cluster(machines)
        })
    }

    fn read(
        &self,
        NamedEngine { name, engine, .. }: &NamedEngine,
        image: &str,
        depth: Depth,
    ) -> Result<Machine> {
        let mut machine = self.options.machine(
            name,
            HostFiles::through(engine, image, Network::Host, depth)?,
            depth,
        )?;
        machine
            .info
            .try_gpus_if_rootless(engine, || Ok(image.to_owned()))?;
        Ok(machine)
    }
}

impl Backend for Engines {
    fn survey(&self, load_probe_image: LoadProbeImage<'_>) -> Result<Option<Vec<Host>>> {
        self.hosts(load_probe_image).map(Some)
    }

    fn examine(
        &self,
        load_probe_image: Option<LoadProbeImage<'_>>,
        depth: Depth,
    ) -> Result<Vec<Examined>> {
        let loaded = load_probe_image.map(|load| load()).transpose()?;
        rt::parallel(&self.engines, FAN_OUT, |named| {
            let image = match &loaded {
                Some(digest) => Ok(own_name(&self.session.store, digest)),
                None => any_image(&named.engine),
            };
            Ok(Examined {
                name: named.name.clone(),
                engine: Some(check_engine(Ok(&named.engine))),
                limits: image
                    .as_ref()
                    .ok()
                    .and_then(|image| HardLimits::on(&named.engine, image).ok()),
                machine: image.and_then(|image| self.read(named, &image, depth)),
            })
        })
    }

    fn load(&self, config: &ImageConfig, layers: &dyn LayerSource) -> Result<()> {
        rt::parallel(
            &self.engines,
            FAN_OUT,
            |NamedEngine { name, engine, .. }| {
                let task = self.session.events.task(short_name(name));
                let loader = Loader {
                    store: &self.session.store,
                    engine,
                    task: &task,
                };
                loader
                    .load_on_host(config, layers)
                    .inspect_err(|_| task.failed())
                    .context(name)
            },
        )?;
        Ok(())
    }

    fn lost_hosts(&self) -> Vec<(String, String)> {
        self.lost.clone()
    }

    fn exclusion(&self, hosts: &[&Host]) -> Option<String> {
        let kept = self
            .engines
            .iter()
            .filter(|named| hosts.iter().all(|host| host.name != named.name));
        Some(shell_words([
            "--hosts",
            &kept.map(|named| &named.given).join(","),
        ]))
    }

    fn allocate(&self, image: &Image, _: &Resources<'_>) -> Result<Box<dyn Allocation>> {
        let hosts = self.hosts(&mut || Ok(image.digest))?;
        let engines = self
            .engines
            .iter()
            .map(|named| named.engine.clone())
            .collect();
        Ok(Box::new(EngineAllocation::new(
            &self.session,
            image,
            hosts,
            engines,
        )))
    }
}
