//! A run, from its options to its result. `run`, `exec`, `replay` and `bisect` all go through [`execute`].

pub mod attached;
pub mod benches;
mod delivered;
pub mod dry_run;
pub mod earlier;
pub mod files;
pub mod image;
pub mod out_folder;
pub mod variants;

use std::collections::BTreeSet;

use crate::backend::{Allocation, Backend, Resources};
use crate::bench::departures;
use crate::bench::preflight::{self, PlannedCase};
use crate::builder::DuringChecks;
use crate::error::{Error, Result};
use crate::host::{Host, rdma};
use crate::image::Image;
use crate::judge::transport;
use crate::launch::facts::FactFinder;
use crate::model::case::{Case, Mpi};
use crate::model::gfx::Targets;
use crate::model::report::Report;
use crate::model::request::RunRequest;
use crate::oci::Digest;
use crate::session::Session;
use crate::text::{printable, secrets};

pub use delivered::Delivered;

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

    /// Puts in a new report what it knows of the recipe.
    fn describe(&self, report: &mut Report);

    /// Its gfx targets, as far as they are known before anything is built or pulled.
    fn targets(&self) -> Targets;

    /// The image's reference, if a registry is known to have it.
    fn published(&self) -> Option<String>;

    /// Builds or pulls the image, and delivers it to the back end.
    fn deliver(&mut self, backend: &dyn Backend) -> Result<Image>;

    /// The same, with work to do beside any checks.
    fn deliver_with(
        &mut self,
        backend: &dyn Backend,
        _meanwhile: DuringChecks<'_>,
    ) -> Result<Image> {
        self.deliver(backend)
    }

    /// Loads as little of it as will do for reading the hosts, and returns the digest of that.
    fn load_probe_image(&mut self, backend: &dyn Backend) -> Result<Digest> {
        Ok(self.deliver(backend)?.digest)
    }
}

/// What a run does with its image and its hosts: benches, or one attached command.
pub trait Work {
    fn cases(&self) -> &[Case];

    /// Fits the cases to the hosts, or refuses them. It is called before the build if the hosts are known by
    /// then, and again once they are allocated.
    fn plan(&mut self, hosts: &[Host], targets: &Targets) -> Result<Vec<PlannedCase>>;

    /// Called as soon as there is an image.
    fn note_image(&mut self, _image: &Image) {}

    /// Whether its processes are watched, so that a failure can be explained.
    fn is_watched(&self) -> bool {
        false
    }

    /// The very hosts that a scheduler must give it, if it has had some before.
    fn host_names(&self) -> Vec<String> {
        Vec::new()
    }

    /// How it is described to another run that waits for its GPUs.
    fn description(&self, image: &Image) -> String;

    /// Returns whether it has passed.
    fn perform(
        &mut self,
        allocation: &dyn Allocation,
        image: &Image,
        plan: &[PlannedCase],
    ) -> Result<bool>;
}

/// Checks what can be checked early, gets the image and the hosts, does the work, and gives the hosts back.
pub fn execute(run: Run<'_>, source: &mut dyn ImageSource, work: &mut dyn Work) -> Result<()> {
    let image = prepare(run, source, work)?;
    let need = Resources {
        host_names: work.host_names(),
        ..resources(run, source, work.cases())
    };
    let allocation = run.backend.allocate(&image, &need)?;
    let mut plan = work.plan(allocation.hosts(), &image.stack.targets())?;
    fit_to_image(
        run,
        allocation.as_ref(),
        &image,
        &mut plan,
        work.is_watched(),
    )?;
    let uses_gpus = plan
        .iter()
        .any(|planned| planned.obstacle.is_none() && planned.case.launch.wants_real_gpus());
    let _leases = if uses_gpus {
        allocation.lease_gpus(&work.description(&image))?
    } else {
        Vec::new()
    };

    let has_passed = work.perform(allocation.as_ref(), &image, &plan)?;
    allocation.release(has_passed)
}

/// The part of [`execute`] that needs no allocation: the early checks, and the image.
pub fn prepare(run: Run<'_>, source: &mut dyn ImageSource, work: &mut dyn Work) -> Result<Image> {
    // What cannot run should show now, and not after an hour's build.
    if let Some(hosts) = survey(run.backend, source)? {
        work.plan(&hosts, &source.targets())?;
    } else {
        admit(run, source, work.cases())?;
    }
    let cases = work.cases();
    let image = source.deliver_with(run.backend, &|image| {
        // `fit_to_image` tries again, and reports any failure.
        let _ = learn_facts(run, image, cases);
    })?;
    work.note_image(&image);
    for case in work.cases() {
        preflight::require_tools(&case.launch, &image)?;
    }

    Ok(image)
}

/// Has the store remember what the first case finds in an image that is still being checked.
fn learn_facts(run: Run<'_>, image: &Image, cases: &[Case]) -> Result<()> {
    if let Some(Case { launch, .. }) = cases.first()
        && launch.mounts.is_empty()
        && run.backend.is_usual_engine()
    {
        let allocation = run.backend.allocate(image, &Resources::default())?;
        FactFinder::new(&run.session.store, allocation.as_ref(), image.digest).facts_for(launch)?;
    }
    Ok(())
}

/// Settles what each launch needs to know of the image, and warns of RDMA devices that it cannot use.
fn fit_to_image(
    run: Run<'_>,
    allocation: &dyn Allocation,
    image: &Image,
    plan: &mut [PlannedCase],
    is_watched: bool,
) -> Result<()> {
    let task = run.session.events.task("image");
    task.detail("looking for its MPI");
    let mut finder = FactFinder::new(&run.session.store, allocation, image.digest);
    let mut warnings = BTreeSet::new();
    for PlannedCase { case, .. } in plan.iter_mut().filter(|planned| planned.obstacle.is_none()) {
        case.overrides = departures::overrides(case, &image.config.env);
        let mut texts = case.launch.argv.iter().chain(case.launch.env.values());
        if texts.any(|text| secrets::has_lost_secret(text)) {
            warnings.insert(format!(
                "a URL of the suite `{}` had a secret, which is never stored, so it runs with *** in that place",
                printable(&case.suite)
            ));
        }
        case.launch.apply_paths(&image.config.env);
        let facts = finder.facts_for(&case.launch)?;
        case.launch.mpi = facts.mpi;
        if facts.mpi == Some(Mpi::Unknown) && case.launch.is_under_mpirun() {
            let unknown = format!(
                "rocstack does not know the image's mpirun, which says `{}`",
                printable(&finder.unknown_mpirun)
            );
            if allocation.hosts().iter().any(Host::is_in_cluster) {
                return Err(Error::input(unknown).help("give its command line as `launcher`"));
            }
            warnings.insert(format!(
                "{unknown}. It gets only -np; for more, give its command line as `launcher`"
            ));
        }
        case.launch.watch = (is_watched && facts.has_bash)
            .then(|| transport::log_request(case, allocation.hosts()));
        if case.launch.emulated.is_none() {
            warnings.extend(allocation.hosts().iter().filter_map(|host| {
                rdma::unusable_by(&facts, &host.info.summary, host.info.has_infiniband())
            }));
        }
    }
    for warning in warnings {
        run.session.events.warn(warning);
    }
    Ok(())
}

/// The back end's hosts, unless a scheduler has yet to choose them.
pub fn survey(backend: &dyn Backend, source: &mut dyn ImageSource) -> Result<Option<Vec<Host>>> {
    backend.survey(&mut || source.load_probe_image(backend))
}

/// Refuses what is bound to fail on whichever hosts a scheduler chooses.
fn admit(run: Run<'_>, source: &dyn ImageSource, cases: &[Case]) -> Result<()> {
    let need = resources(run, source, cases);
    for case in cases {
        preflight::require_mounts(&case.launch)?;
        if let Some(hosts) = need.hosts {
            preflight::require_even_spread(case, hosts)?;
        }
    }
    run.backend.admit(&need)
}

fn resources<'a>(run: Run<'_>, source: &'a dyn ImageSource, cases: &'a [Case]) -> Resources<'a> {
    let implied = cases.iter().filter_map(|case| case.spread.hosts()).max();
    let hosts = run.request.nodes.or(implied);
    let gpus = cases
        .iter()
        .map(|case| preflight::gpus_on_each_host(case, hosts.unwrap_or(1)));
    Resources {
        name: source.name(),
        hosts,
        gpus: gpus.max().unwrap_or(0),
        cases,
        published: source.published(),
        host_names: Vec::new(),
    }
}
