//! `rocstack run`

use std::path::{Path, PathBuf};

use super::bench_flags::BenchFlags;
use super::benches::Benches;
use super::flags::RecipeFlags;
use super::place::Place;
use super::target::Target;
use super::{Exit, Global, compare, out_folder};
use crate::bench::job::{self, Job};
use crate::bench::{matrix, preflight};
use crate::error::{Error, Kind, Result};
use crate::recipe::bench::Bench;
use crate::report::Report;
use crate::store::Access;
use crate::text::shell_words;

/// Build an image, or take a published one, and run its benches
#[derive(clap::Args)]
pub struct Args {
    /// A recipe, a published reference or an OCI archive
    recipe: PathBuf,
    /// Fail on a regression from this earlier run: its folder or its bundle
    #[arg(long, value_name = "RUN")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    bench: BenchFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        out_folder::claim(&self.bench, &self.recipe, self.baseline.as_deref(), || self.start(global))
    }

    fn start(&self, global: &Global) -> Result<Exit> {
        let session = &self.flags.machine.session(global, Access::Shared)?;
        let place = &Place::open(session, global, &self.bench.container)?;
        let mut target = Target::open(place, &self.recipe, &self.flags)?;
        let jobs = jobs(&target, &self.bench)?;
        let baseline = self.baseline.as_deref().map(|path| self.read_baseline(path, &jobs)).transpose()?;
        target.survey(place)?;
        let name = target.name().to_owned();
        let benches = Benches {
            place,
            flags: &self.bench,
            name: &name,
            jobs: &jobs,
            baseline: baseline.as_ref(),
            quiet: false,
        };
        if self.bench.dry_run {
            return benches.dry_run(&target.image(place.elsewhere())?);
        }
        let outcome =
            benches.run(benches.folder()?, &target.gfx_targets(), || target.image(place.elsewhere()))?;
        let bundle = outcome.bundle(session, target.origin());
        outcome.print(session, global, &outcome.report)?;
        if let Some(bundle) = bundle.filter(|_| outcome.report.has_bad_run() || outcome.image.is_none()) {
            session.events.note(format_args!(
                "replay it with: {}",
                shell_words(["rocstack", "replay", &bundle.to_string_lossy()])
            ));
        }
        if let (Some(comparison), Some(label)) = (&outcome.comparison, &self.baseline) {
            let page = outcome.folder.join(out_folder::COMPARISON);
            if let Err(error) = compare::write_page(comparison, [label, &outcome.folder], &page) {
                session.events.warn(error);
            }
            session.events.note(format_args!("\nagainst the baseline:\n{comparison}"));
        }
        outcome.exit()
    }

    /// The earlier run, less the benches that `--suite` or `--bin` leave out of this one.
    fn read_baseline(&self, path: &Path, jobs: &[Job]) -> Result<Report> {
        let mut baseline = compare::read(path)?;
        if self.bench.overrides().is_selective() {
            baseline.runs.retain(|run| jobs.iter().any(|job| job.name() == run.name()));
        }
        Ok(baseline)
    }
}

/// The jobs of `bench`, or of `--matrix` in its place.
pub fn expand(bench: &Bench, flags: &BenchFlags) -> Result<Vec<Job>> {
    let from_matrix = flags.matrix.as_ref().map(|file| matrix::read(file, &bench.defaults)).transpose()?;
    let jobs = job::expand(from_matrix.as_ref().unwrap_or(bench), &flags.overrides())?;
    if jobs.is_empty() {
        return Err(Error::new(Kind::Inconclusive, "there are no suites, so nothing ran")
            .help("add `bench.suites`, or give --matrix"));
    }
    Ok(jobs)
}

pub fn jobs(target: &Target<'_>, flags: &BenchFlags) -> Result<Vec<Job>> {
    let jobs = expand(target.bench(), flags)?;
    if let Target::Published(_) = target {
        preflight::devices(jobs.iter().map(|job| &job.launch), &flags.container.device)?;
    }
    Ok(jobs)
}
