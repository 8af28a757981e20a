//! Hosts that are held for a run of one image.

use std::collections::HashSet;

use super::Run;
use crate::backend::{Allocation, Need};
use crate::bench::departures;
use crate::error::{Error, Result};
use crate::host::lease::Lease;
use crate::host::{Host, rdma};
use crate::image::Image;
use crate::judge::transport;
use crate::launch::facts::FactFinder;
use crate::launch::launch_for;
use crate::model::case::{Case, PlacedCase};
use crate::model::launch::{Launch, Mpi};
use crate::model::workload::{Placement, Workload};
use crate::text::{printable, secrets};

pub struct Held<'a> {
    run: Run<'a>,
    pub image: &'a Image,
    pub allocation: Box<dyn Allocation>,
    finder: FactFinder<'a>,
    leases: Vec<Lease>,
    /// The warnings shown so far. Many cases can cause the same one.
    warnings: HashSet<String>,
}

impl<'a> Run<'a> {
    /// Waits for hosts that can run `image`, which has been delivered.
    pub fn hold(self, image: &'a Image, need: &Need<'_>) -> Result<Held<'a>> {
        Ok(Held {
            run: self,
            image,
            allocation: self.backend.allocate(image, need)?,
            finder: FactFinder::new(&self.session.store, image.digest),
            leases: Vec::new(),
            warnings: HashSet::new(),
        })
    }
}

impl Held<'_> {
    pub fn hosts(&self) -> &[Host] {
        self.allocation.hosts()
    }

    /// Readies a case to run on `hosts`, a subset of the held hosts. The case is watched, unless the image has no bash.
    pub fn prepare(
        &mut self,
        case: &Case,
        placement: Placement,
        hosts: &[Host],
    ) -> Result<PlacedCase> {
        let what = format!("the suite `{}`", printable(&case.id.suite));
        let (launch, has_bash) = self.launch_and_bash(&what, &case.asked, &placement)?;
        let mut placed = PlacedCase {
            overrides: departures::overrides(case, &placement, hosts, &self.image.config.env),
            case: case.clone(),
            placement,
            launch,
        };
        placed.launch.watch = has_bash.then(|| transport::log_request(&placed));
        Ok(placed)
    }

    /// An unwatched launch of a workload in this image.
    pub fn launch(&mut self, workload: &Workload, placement: &Placement) -> Result<Launch> {
        Ok(self.launch_and_bash("the command", workload, placement)?.0)
    }

    /// The launch, and whether the image has bash. Warns of a lost secret, an unknown mpirun, and RDMA devices that
    /// the image cannot use. `what` names the workload.
    fn launch_and_bash(
        &mut self,
        what: &str,
        workload: &Workload,
        placement: &Placement,
    ) -> Result<(Launch, bool)> {
        let mut launch = launch_for(workload, placement, &self.image.config.env);
        let mut texts = launch.argv.iter().chain(launch.env.values());
        if texts.any(|text| secrets::has_lost_secret(text)) {
            self.warn(format!("a URL of {what} had a secret, which is never stored, so it runs with *** in that place"));
        }
        let facts = self.finder.facts_for(self.allocation.as_ref(), &launch)?;
        launch.mpi = facts.mpi;
        if facts.mpi == Some(Mpi::Unknown) && launch.is_under_mpirun() {
            let unknown = format!(
                "rocstack does not know the image's mpirun, which says `{}`",
                printable(&self.finder.unknown_mpirun)
            );
            if self.hosts().iter().any(Host::is_in_cluster) {
                return Err(Error::input(unknown).help("give its command line as `launcher`"));
            }
            self.warn(format!(
                "{unknown}. It gets only -np; for more, give its command line as `launcher`"
            ));
        }
        if !workload.is_emulated {
            let unusable = |host: &Host| {
                rdma::unusable_by(&facts, &host.info.summary, host.info.has_infiniband)
            };
            for warning in self.hosts().iter().filter_map(unusable).collect::<Vec<_>>() {
                self.warn(warning);
            }
        }
        Ok((launch, facts.has_bash))
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            self.run.session.events.warn(warning);
        }
    }

    /// Waits until no other run uses the hosts' GPUs. `holder` describes this run to any run that waits for it.
    pub fn lease_gpus(&mut self, holder: &str) -> Result<()> {
        self.leases = self.allocation.lease_gpus(holder)?;
        Ok(())
    }

    /// Gives the hosts back. Dropping does so too, but cannot report an error.
    pub fn release(self, has_passed: bool) -> Result<()> {
        self.allocation.release(has_passed)
    }
}
