//! Runs benches, and writes their reports however the run ends.

use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::files::ReportFiles;
use super::{ImageSource, Run, out_folder, survey};
use crate::analysis::gate;
use crate::bench::event::{Listener, RunEvent};
use crate::bench::place::place_regardless;
use crate::bench::runner::Runner;
use crate::bench::{cases, preflight};
use crate::error::{Error, Kind, Result};
use crate::format::bundle::RecordedCase;
use crate::format::comparison::Comparison;
use crate::host::Host;
use crate::image::Image;
use crate::model::bench::Bench;
use crate::model::case::Case;
use crate::model::report::Report;
use crate::model::request::RunRequest;
use crate::rt;
use crate::text::{printable, secrets, some_of};

pub struct Benches<'a> {
    pub cases: &'a [Case],
    /// The output folder. Without one, a new one is made.
    pub folder: Option<PathBuf>,
    /// An earlier run for each kind of hardware. This run may not be slower than the one on the same hardware.
    pub baseline: Option<&'a [Report]>,
    /// The result of building the image, if a matrix has built it ahead of the run.
    pub built: Option<Result<Image>>,
    pub files: ReportFiles,
}

impl<'a> Benches<'a> {
    /// A run of one image, with no baseline.
    pub fn new(cases: &'a [Case], folder: Option<PathBuf>) -> Self {
        Self {
            cases,
            folder,
            baseline: None,
            built: None,
            files: ReportFiles::All,
        }
    }
}

/// A run that is over, with its reports written.
pub struct Outcome {
    pub report: Report,
    pub folder: PathBuf,
    pub image: Option<Image>,
    /// The cases for a bundle, with the ranks that they were given if they got that far.
    pub cases: Vec<RecordedCase>,
    /// The comparison with the baseline, if there is one and the benches passed.
    pub comparison: Option<Comparison>,
    /// Why the run ended early, or why it proves nothing.
    pub error: Option<Error>,
    files: ReportFiles,
}

impl Outcome {
    /// Makes the outcome of cases that a triage has run, and writes its reports.
    pub fn written(
        report: Report,
        folder: PathBuf,
        image: Image,
        cases: Vec<RecordedCase>,
    ) -> Result<Self> {
        let outcome = Self {
            report,
            folder,
            image: Some(image),
            cases,
            comparison: None,
            error: None,
            files: ReportFiles::All,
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
        rt::uninterrupted(|| self.files.write(&self.report, &self.folder))
    }
}

/// An error is returned only if the reports cannot be begun or written. Any other is in the outcome.
pub fn run_benches(
    run: Run<'_>,
    source: &mut dyn ImageSource,
    benches: Benches<'_>,
    listener: Listener<'_>,
) -> Result<Outcome> {
    // A mistake in --gpus or --iface should not leave an output folder behind.
    let hosts = survey(run.backend, source)?;
    warn_of_ignored_flags(run, benches.cases);
    let report = new_report(source, run.request)?;
    let folder = out_folder::given_or_new(benches.folder.as_deref(), source.name())?;
    out_folder::begin(&folder, &report, benches.files)?;
    out_folder::require_room_for(&folder, benches.cases)?;

    let recorded = benches
        .cases
        .iter()
        .map(|case| RecordedCase::new(case, case.asked.ranks()));
    let mut outcome = Outcome {
        report,
        folder,
        image: None,
        cases: recorded.collect(),
        comparison: None,
        error: None,
        files: benches.files,
    };
    let ran = get_image(run, source, &benches, hosts.as_deref(), &mut outcome)
        .and_then(|image| run_cases(run, source, &image, &benches, listener, &mut outcome))
        .and_then(|()| gate::require_proof(&outcome.report, outcome.comparison.as_ref()));
    match ran {
        Ok(()) => outcome.write_reports()?,
        Err(error) => outcome.fail(error)?,
    }
    Ok(outcome)
}

/// Refuses what cannot run before the build, and then gets the image.
fn get_image(
    run: Run<'_>,
    source: &mut dyn ImageSource,
    benches: &Benches<'_>,
    hosts: Option<&[Host]>,
    outcome: &mut Outcome,
) -> Result<Image> {
    set_hosts(&mut outcome.report, hosts.unwrap_or_default());
    let image = match &benches.built {
        Some(built) => built.clone()?,
        None => {
            run.refuse_early(source, benches.cases, hosts)?;
            run.image(source, benches.cases.first().map(|case| &*case.asked))?
        }
    };
    outcome.report.image = Some(image.info());
    outcome.image = Some(image.clone());
    for case in benches.cases {
        preflight::require_tools(&case.asked, &image)?;
    }
    Ok(image)
}

/// Holds the hosts, and runs the cases one after another. A bad verdict does not stop the run.
fn run_cases(
    run: Run<'_>,
    source: &dyn ImageSource,
    image: &Image,
    benches: &Benches<'_>,
    listener: Listener<'_>,
    outcome: &mut Outcome,
) -> Result<()> {
    let Outcome { report, folder, .. } = outcome;
    let mut held = run.hold(image, &run.need_of_cases(source, benches.cases))?;
    let hosts = held.hosts().to_vec();
    set_hosts(report, &hosts);
    let plan = preflight::plan(
        benches.cases,
        &hosts,
        &image.stack.targets(),
        run.request.strict,
    )?;

    let task = run.session.events.task("image");
    task.detail("looking for its MPI");
    let mut prepared = Vec::new();
    for ((case, placement), recorded) in benches.cases.iter().zip(plan).zip(&mut outcome.cases) {
        recorded.ranks = match &placement {
            Ok(placement) => placement.ranks(),
            Err(_) => place_regardless(&case.asked, &hosts).ranks(),
        };
        prepared.push(match placement {
            Ok(placement) => Ok(held.prepare(case, placement, &hosts)?),
            Err(obstacle) => Err(obstacle),
        });
    }
    drop(task);
    if prepared
        .iter()
        .flatten()
        .any(|placed| placed.launch.wants_real_gpus())
    {
        held.lease_gpus(&format!("a run of {}", report.name))?;
    }

    let runner = Runner {
        allocation: held.allocation.as_ref(),
        hosts: &hosts,
        stack: &image.stack,
        out: folder,
    };
    for (index, (case, placed)) in benches.cases.iter().zip(&prepared).enumerate() {
        let placed = match placed {
            Ok(placed) => placed,
            Err(obstacle) => {
                report.runs.push(runner.skip(index, case, obstacle)?);
                continue;
            }
        };
        let task = run.session.events.task(case.title());
        task.detail("starting");
        let mut has_output = false;
        let (result, can_go_on) = runner.run(index, placed, &mut |event| {
            if matches!(event, RunEvent::Output(_)) && !has_output {
                has_output = true;
                task.detail("running");
            }
            listener(event);
        });
        report.runs.push(result);
        can_go_on?;
    }
    if let Some(baseline) = benches.baseline {
        outcome.comparison = gate::hold_against(baseline, report);
    }
    held.release(!report.has_bad_case())
}

/// The report of a run that has yet to start.
pub fn new_report(source: &dyn ImageSource, request: &RunRequest) -> Result<Report> {
    let mut report = Report::new(source.name());
    report.request = Some(secrets::scrubbed(request)?);
    source.describe(&mut report);
    Ok(report)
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
            suites_by_flag
                .entry(flag)
                .or_default()
                .insert(&case.id.suite);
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

/// The cases of a bench section. Fails if there are none.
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
