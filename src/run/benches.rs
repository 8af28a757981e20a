//! Runs benches, and writes their reports however the run ends.

use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::files::{WriteReport, write_report};
use super::{ImageSource, Run, Work, execute, out_folder, survey};
use crate::analysis::gate;
use crate::backend::Allocation;
use crate::bench::cases;
use crate::bench::preflight::{self, PlannedCase};
use crate::bench::runner::{CaseEvent, Runner};
use crate::error::{Error, Kind, Result};
use crate::event::Events;
use crate::format::comparison::Comparison;
use crate::host::Host;
use crate::image::Image;
use crate::model::bench::Bench;
use crate::model::case::Case;
use crate::model::gfx::Targets;
use crate::model::report::Report;
use crate::model::request::RunRequest;
use crate::rt;
use crate::text::{printable, secrets, some_of};

pub struct Benches<'a> {
    pub cases: &'a [Case],
    /// The output folder. Without one, a new one is made.
    pub folder: Option<PathBuf>,
    /// An earlier run for each kind of hardware. This one may not be slower than its like.
    pub baseline: Option<&'a [Report]>,
    pub listener: &'a mut dyn FnMut(CaseEvent<'_>),
    pub write: WriteReport,
}

/// A run that is over, with its reports written.
pub struct Outcome {
    pub report: Report,
    pub folder: PathBuf,
    pub image: Option<Image>,
    /// As they were last fitted to the hosts.
    pub cases: Vec<Case>,
    /// With the baseline, if there is one and the benches passed.
    pub comparison: Option<Comparison>,
    /// What ended it early, or why it proves nothing.
    pub error: Option<Error>,
    write: WriteReport,
}

impl Outcome {
    /// Of cases that have run in some other way. Their reports are written now.
    pub fn written(
        report: Report,
        folder: PathBuf,
        image: Image,
        cases: Vec<Case>,
    ) -> Result<Self> {
        let outcome = Self {
            report,
            folder,
            image: Some(image),
            cases,
            comparison: None,
            error: None,
            write: write_report,
        };
        outcome.write_reports()?;
        Ok(outcome)
    }

    pub fn has_failed_to_build(&self) -> bool {
        self.error
            .as_ref()
            .is_some_and(|error| error.kind == Kind::Build)
    }

    /// Puts an error in the reports, unless they have one.
    pub fn fail(&mut self, error: Error) -> Result<()> {
        if self.error.is_some() {
            return Ok(());
        }
        self.report.set_error(&error);
        if let Some(log) = &error.log {
            self.report.build_log = Some(out_folder::keep_build_log(log, &self.folder)?);
        }
        self.error = Some(error);
        self.write_reports()
    }

    fn write_reports(&self) -> Result<()> {
        rt::uninterrupted(|| (self.write)(&self.report, &self.folder))
    }
}

/// An error is returned only if the reports cannot be begun or written. Any other is in the outcome.
pub fn run_benches(
    run: Run<'_>,
    source: &mut dyn ImageSource,
    benches: Benches<'_>,
) -> Result<Outcome> {
    // A mistake in --gpus or --iface should not leave an output folder behind.
    survey(run.backend, source)?;
    warn_of_ignored_flags(run, benches.cases);
    let mut report = new_report(source.name(), run.request)?;
    source.describe(&mut report);
    let folder = match &benches.folder {
        Some(folder) => folder.clone(),
        None => out_folder::create_for(source.name())?,
    };
    out_folder::begin(&folder, &report, benches.write)?;
    out_folder::require_room_for(&folder, benches.cases)?;

    let outcome = Outcome {
        report,
        folder,
        image: None,
        cases: benches.cases.to_vec(),
        comparison: None,
        error: None,
        write: benches.write,
    };
    let mut work = BenchWork {
        request: run.request,
        events: &run.session.events,
        benches,
        outcome,
    };
    let executed = execute(run, source, &mut work);

    let mut outcome = work.outcome;
    match executed.and_then(|()| gate::require_proof(&outcome.report, outcome.comparison.as_ref()))
    {
        Ok(()) => outcome.write_reports()?,
        Err(error) => outcome.fail(error)?,
    }
    Ok(outcome)
}

struct BenchWork<'a, 'b> {
    request: &'a RunRequest,
    events: &'a Events,
    benches: Benches<'b>,
    outcome: Outcome,
}

impl Work for BenchWork<'_, '_> {
    fn cases(&self) -> &[Case] {
        self.benches.cases
    }

    fn plan(&mut self, hosts: &[Host], targets: &Targets) -> Result<Vec<PlannedCase>> {
        set_hosts(&mut self.outcome.report, hosts);
        preflight::plan(self.benches.cases, hosts, targets, self.request.strict)
    }

    fn note_image(&mut self, image: &Image) {
        self.outcome.report.image = Some(image.info());
        self.outcome.image = Some(image.clone());
    }

    fn is_watched(&self) -> bool {
        true
    }

    fn description(&self, _: &Image) -> String {
        format!("a run of {}", self.outcome.report.name)
    }

    /// A bad verdict does not stop the run.
    fn perform(
        &mut self,
        allocation: &dyn Allocation,
        image: &Image,
        plan: &[PlannedCase],
    ) -> Result<bool> {
        let Outcome {
            report,
            folder,
            cases,
            comparison,
            ..
        } = &mut self.outcome;
        *cases = plan.iter().map(|planned| planned.case.clone()).collect();
        let runner = Runner {
            allocation,
            hosts: allocation.hosts(),
            stack: &image.stack,
            out: folder,
        };
        for (index, planned) in plan.iter().enumerate() {
            let task = self.events.task(planned.case.title());
            task.detail("starting");
            let mut has_spoken = false;
            let (result, can_go_on) = runner.run(index, planned, &mut |event| {
                if matches!(event, CaseEvent::Output(_)) && !has_spoken {
                    has_spoken = true;
                    task.detail("running");
                }
                (self.benches.listener)(event);
            });
            report.runs.push(result);
            can_go_on?;
        }
        if let Some(baseline) = self.benches.baseline {
            *comparison = gate::hold_against(baseline, report);
        }
        Ok(!report.has_bad_case())
    }
}

/// The report of a run that has yet to start.
pub fn new_report(name: &str, request: &RunRequest) -> Result<Report> {
    Ok(Report {
        request: Some(secrets::scrubbed(request)?),
        ..Report::new(name)
    })
}

pub fn set_hosts(report: &mut Report, hosts: &[Host]) {
    report.host = hosts
        .first()
        .map(|host| host.info.summary.clone())
        .unwrap_or_default();
    report.hosts = hosts
        .iter()
        .filter(|host| host.is_in_cluster())
        .map(|host| host.name.clone())
        .collect();
}

pub fn warn_of_ignored_flags(run: Run<'_>, cases: &[Case]) {
    let mut suites_by_flag: IndexMap<&str, IndexSet<&str>> = IndexMap::new();
    for case in cases {
        for flag in &case.ignored {
            suites_by_flag.entry(flag).or_default().insert(&case.suite);
        }
    }
    for (flag, suites) in suites_by_flag {
        let suites = suites.into_iter().map(printable).collect_vec();
        run.session.events.warn(format_args!(
            "{flag} cannot apply to, and is ignored in: {}",
            some_of(&suites, 8)
        ));
    }
}

/// The cases of a bench section. There must be some.
pub fn cases_of(bench: &Bench, request: &RunRequest) -> Result<Vec<Case>> {
    let cases = cases::expand(bench, request)?;
    if cases.is_empty() {
        return Err(
            Error::new(Kind::Inconclusive, "there are no suites, so nothing ran")
                .help("add `bench.suites`, or give --matrix"),
        );
    }
    Ok(cases)
}
