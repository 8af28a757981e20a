//! The back end of `--hosts`: a cluster whose hosts each have a runtime.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::runtime_allocation::RuntimeAllocation;
use super::survey::{Examined, Machine, Surveyed, any_root, check_runtime};
use super::{
    Allocation, Backend, BackendOptions, FAN_OUT, LoadProbeImage, Need, Probe, SurveyOptions,
};
use crate::error::{Context, Error, Result};
use crate::host::limits::HardLimits;
use crate::host::{Depth, Host, HostFiles, short_name};
use crate::image::{Image, LayerSource};
use crate::oci::image::ImageConfig;
use crate::rt;
use crate::runtime::{LazyRuntime, Network, Root};
use crate::session::Session;
use crate::text::{printable, shell_words, without_credentials};

struct Engines {
    session: Session,
    options: SurveyOptions,
    remotes: Vec<Remote>,
    /// The hosts that cannot be reached, as the user wrote them, each with the reason.
    lost: Vec<(String, String)>,
    hosts: Surveyed,
}

/// One of `--hosts`, connected.
struct Remote {
    /// The name to show: `given`, after the host's own name if that differs.
    name: String,
    /// The address as the user wrote it.
    given: String,
    runtime: Arc<LazyRuntime>,
}

/// Connects at once, so that an unreachable host shows before a long build.
pub fn open(
    session: &Session,
    names: &[String],
    options: &BackendOptions,
) -> Result<impl Backend + use<>> {
    let mut runtimes = Vec::new();
    for name in names {
        let runtime = LazyRuntime::remote(session.store.clone(), name)?;
        runtimes.push((without_credentials(name), Arc::new(runtime)));
    }
    let connected = rt::parallel(&runtimes, FAN_OUT, |(given, runtime)| {
        match connect(given, runtime) {
            Err(error) if !options.goes_on_without_lost_hosts || error.is_interrupt() => Err(error),
            remote => Ok(remote.map_err(|error| (given.clone(), error))),
        }
    })?;
    let (remotes, lost): (Vec<_>, Vec<_>) = connected.into_iter().partition_result();
    // If no host answers, the trouble is more likely on this machine.
    if let ([], [(_, error), ..]) = (&remotes[..], &lost[..]) {
        return Err(error.clone());
    }
    require_distinct_host_names(&remotes)?;
    let lost = lost.into_iter();
    Ok(Engines {
        session: session.clone(),
        options: options.survey.clone(),
        remotes,
        lost: lost.map(|(given, error)| (given, error.message)).collect(),
        hosts: Surveyed::default(),
    })
}

fn connect(given: &str, runtime: &Arc<LazyRuntime>) -> Result<Remote> {
    let mut name = printable(&runtime.get()?.info()?.hostname).into_owned();
    if name != given {
        name = format!("{name} ({given})");
    }
    Ok(Remote {
        name,
        given: given.to_owned(),
        runtime: runtime.clone(),
    })
}

/// Open MPI and RCCL assume that ranks with the same host name can share memory.
fn require_distinct_host_names(remotes: &[Remote]) -> Result<()> {
    let mut seen = HashMap::new();
    for Remote { name, runtime, .. } in remotes {
        if let Some(other) = seen.insert(&runtime.get()?.info()?.hostname, name) {
            let error = Error::input(format!("{other} and {name} have the same host name"));
            return Err(error.help("list each host once, and give each a name of its own"));
        }
    }
    Ok(())
}

impl Engines {
    fn hosts(&self, load_probe_image: LoadProbeImage<'_>) -> Result<Vec<Host>> {
        self.hosts.get_or_read(|| {
            let root = Root::Loaded(load_probe_image(Probe::Base(&|config, layers| {
                self.load(config, layers)
            }))?);
            let machines = rt::parallel(&self.remotes, FAN_OUT, |remote| {
                let machine = self.read(remote, &root, Depth::Run).context(&remote.name)?;
                Ok((remote.name.clone(), machine))
            })?;
            self.options.cluster(machines)
        })
    }

    fn load(&self, config: &ImageConfig, layers: &dyn LayerSource) -> Result<()> {
        rt::parallel(
            &self.remotes,
            FAN_OUT,
            |Remote { name, runtime, .. }| {
                let task = self.session.events.task(short_name(name));
                let loaded = runtime.get()?.load(config, layers, &task);
                loaded.inspect_err(|_| task.failed()).context(name)
            },
        )?;
        Ok(())
    }

    fn read(&self, remote: &Remote, root: &Root, depth: Depth) -> Result<Machine> {
        let runtime = remote.runtime.get()?;
        let files = HostFiles::through(runtime, root, Network::Host, depth)?;
        let mut machine = self.options.machine(&remote.name, files, depth)?;
        let info = &mut machine.info;
        info.try_gpus_if_rootless(runtime, || Ok(root.clone()))?;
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
        let base = Probe::Base(&|config, layers| self.load(config, layers));
        let loaded = load_probe_image.map(|load| load(base)).transpose()?;
        rt::parallel(&self.remotes, FAN_OUT, |remote| {
            let runtime = remote.runtime.get()?;
            let root = loaded.map_or_else(|| any_root(runtime), |digest| Ok(Root::Loaded(digest)));
            let limits = HardLimits::on(runtime, || root.clone());
            Ok(Examined {
                name: remote.name.clone(),
                runtimes: vec![check_runtime(&remote.runtime)],
                limits: limits.ok(),
                machine: root.and_then(|root| self.read(remote, &root, depth)),
            })
        })
    }

    fn deliver(&self, image: &Image, layers: &dyn LayerSource) -> Result<()> {
        self.load(&image.config, layers)
    }

    fn lost_hosts(&self) -> Vec<(String, String)> {
        self.lost.clone()
    }

    fn exclusion(&self, hosts: &[&Host]) -> Option<String> {
        let is_kept = |remote: &&Remote| hosts.iter().all(|host| host.name != remote.name);
        let kept = self.remotes.iter().filter(is_kept);
        let list = kept.map(|remote| &remote.given).join(",");
        Some(shell_words(["--hosts", &list]))
    }

    fn allocate(&self, image: &Image, _: &Need<'_>) -> Result<Box<dyn Allocation>> {
        let hosts = self.hosts(&mut |_| Ok(image.digest))?;
        let runtimes = self.remotes.iter().map(|remote| remote.runtime.clone());
        Ok(RuntimeAllocation::boxed(
            &self.session,
            image,
            hosts,
            runtimes.collect(),
        ))
    }
}
