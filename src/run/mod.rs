//! The one pipeline of every command that runs something, and the only place where the two wings meet.
//!
//! A command takes these steps in a straight line: [`survey`] the hosts and refuse what cannot work, get the
//! [`Run::image`], [`Run::hold`] the hosts, start its launches, and [`Held::release`] them.

pub mod attached;
pub mod benches;
pub mod dry_run;
pub mod earlier;
pub mod files;
mod held;
pub mod image;
pub mod out_folder;
pub mod variants;

use itertools::Itertools;

use crate::backend::{Backend, Need, Probe};
use crate::bench::{place, preflight};
use crate::builder::DuringChecks;
use crate::error::Result;
use crate::host::Host;
use crate::image::Image;
use crate::launch::facts::FactFinder;
use crate::launch::{launch_for, watch};
use crate::model::case::Case;
use crate::model::gfx::GfxTargets;
use crate::model::report::Report;
use crate::model::request::RunRequest;
use crate::model::workload::{Placement, Workload};
use crate::oci::Digest;
use crate::session::Session;

pub use held::Held;

/// What every part of one run works with.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub session: &'a Session,
    pub backend: &'a dyn Backend,
    pub request: &'a RunRequest,
}

/// Where a run's image comes from: a recipe, a published image or a bundle.
pub trait ImageSource {
    fn name(&self) -> &str;

    /// Fills in a new report's recipe, commit and params, as far as they are known.
    fn describe(&self, report: &mut Report);

    /// The image's gfx targets, as far as they are known before anything is built or pulled.
    fn targets(&self) -> GfxTargets;

    /// The image's reference, if a registry is known to have it.
    fn published(&self) -> Option<String>;

    /// Builds or pulls the image, and delivers it to the back end.
    fn deliver(&mut self, backend: &dyn Backend) -> Result<Image>;

    /// Like [`Self::deliver`], with a callback that runs in parallel with the image's checks.
    fn deliver_with(
        &mut self,
        backend: &dyn Backend,
        _during_checks: DuringChecks<'_>,
    ) -> Result<Image> {
        self.deliver(backend)
    }

    /// Loads the least of the image that will do for reading the hosts, and returns the digest of what it loaded.
    fn load_probe_image(&mut self, backend: &dyn Backend, probe: Probe<'_>) -> Result<Digest>;
}

/// The back end's hosts, unless a scheduler has yet to choose them.
pub fn survey(backend: &dyn Backend, source: &mut dyn ImageSource) -> Result<Option<Vec<Host>>> {
    backend.survey(&mut |probe| source.load_probe_image(backend, probe))
}

impl Run<'_> {
    /// What `cases` ask of a scheduler.
    pub fn need_of_cases<'a>(self, source: &dyn ImageSource, cases: &'a [Case]) -> Need<'a> {
        let named = cases
            .iter()
            .map(|case| (case.id.suite.as_str(), &*case.asked));
        self.need(source, &named.collect_vec())
    }

    /// What `workloads`, each with its suite's name, ask of a scheduler.
    fn need<'a>(self, source: &dyn ImageSource, workloads: &[(&'a str, &'a Workload)]) -> Need<'a> {
        let implied = workloads
            .iter()
            .filter_map(|(_, each)| each.implied_hosts());
        let hosts = self.request.nodes.or(implied.max());
        let gpus = workloads
            .iter()
            .map(|(_, each)| place::gpus_to_request(each, hosts.unwrap_or(1)));
        let ranks = workloads
            .iter()
            .map(|(_, each)| place::ranks_to_request(each, hosts.unwrap_or(1)));
        Need {
            ranks: ranks.max().unwrap_or(0),
            name: source.name().to_owned(),
            hosts,
            gpus: gpus.max().unwrap_or(0),
            suites: workloads
                .iter()
                .map(|(name, each)| (*name, &each.settings))
                .collect(),
            published: source.published(),
            host_names: Vec::new(),
        }
    }

    /// Refuses cases that cannot run, so that they do not fail after an hour's build. `hosts` come from [`survey`].
    fn refuse_early(
        self,
        source: &dyn ImageSource,
        cases: &[Case],
        hosts: Option<&[Host]>,
    ) -> Result<()> {
        let need = self.need_of_cases(source, cases);
        match hosts {
            Some(hosts) => drop(preflight::plan(
                cases,
                hosts,
                &source.targets(),
                self.request.strict,
            )?),
            None => preflight::admit(cases, need.hosts)?,
        }
        self.backend.admit(&need)
    }

    /// Builds or pulls the image, and delivers it. `first` is the workload that will start first.
    pub fn image(self, source: &mut dyn ImageSource, first: Option<&Workload>) -> Result<Image> {
        // The first launch needs these files, and finding them takes as long as starting a native container.
        std::thread::spawn(|| watch::unwinder().map(drop));
        source.deliver_with(self.backend, &|image| {
            // `Held::launch` tries again, and reports any failure.
            if let Some(first) = first {
                let _ = self.learn_facts(image, first);
            }
        })
    }

    /// Probes the image's MPI and RDMA libraries while its checks run, so that the launch finds the facts in the store.
    fn learn_facts(self, image: &Image, workload: &Workload) -> Result<()> {
        let launch = launch_for(workload, &Placement::nominal(workload), &image.config.env);
        if launch.mounts.is_empty()
            && let Some(allocation) = self.backend.allocate_during_checks(image)?
        {
            FactFinder::new(&self.session.store, image.digest)
                .facts_for(allocation.as_ref(), &launch)?;
        }
        Ok(())
    }
}
