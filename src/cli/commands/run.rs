//! `rocstack run`

use std::path::PathBuf;

use crate::analysis::compare::as_one;
use crate::backend::slurm;
use crate::bench::selection::Shard;
use crate::cli::args::run::{BenchFlags, RetryFlag};
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print::exit::Code;
use crate::cli::print::run::{exit_code, print_comparison, print_results, printer, suggest_replay};
use crate::cli::print::{preview, variants};
use crate::error::Result;
use crate::format::report::ReportFile;
use crate::model::bench::Tolerance;
use crate::model::report::Report;
use crate::model::request::RunRequest;
use crate::replay::write_bundle;
use crate::run::Run;
use crate::run::dry_run::dry_run;
use crate::run::earlier::add_baselines;
use crate::run::image::{ImageInput, is_recipe};
use crate::run::variants::{MatrixRun, Variant, choose_cases};
use crate::store::Access;
use crate::text::{printable, shell_words};

#[derive(clap::Args)]
#[command(
    mut_args(hide_unless_common),
    after_help = "`rocstack run --help` lists every flag, with examples."
)]
#[command(after_long_help = examples(&[
    ("Run every suite on this host's GPUs", "rocstack run recipes/rocm7.yaml"),
    ("Check RCCL's values with no GPU", "rocstack run recipes/quickstart.yaml --emulate"),
    ("Run one suite on two hosts", "rocstack run r.yaml --suite all-reduce --hosts gpu1,gpu2 --ranks 16"),
    ("Fail if it has become slower", "rocstack run r.yaml --repeat 5 --baseline last-night --out tonight"),
]))]
pub struct Args {
    /// A recipe, a published reference or an OCI archive
    recipe: PathBuf,
    /// Fail on a regression from this earlier run: its folder or its bundle, or a folder of runs
    #[arg(long, value_name = "RUN")]
    baseline: Option<PathBuf>,
    /// How much slower than the baseline counts as slower, in place of expect.tolerance
    #[arg(long, value_name = "PERCENT")]
    tolerance: Option<Tolerance>,
    /// Run only the Kth of N even shares of the cases
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    /// Print the cases, and build nothing
    #[arg(long, conflicts_with = "dry_run")]
    list: bool,
    /// Build the image, and print each bench's `docker run` command instead of running it
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    retries: RetryFlag,
    #[command(flatten)]
    bench: BenchFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

/// `-h` fits on one screen, so it shows only these flags.
fn hide_unless_common(flag: clap::Arg) -> clap::Arg {
    const COMMON: &str =
        "recipe baseline out suite repeat emulate env timeout ranks hosts slurm set source";
    let is_common = COMMON.split(' ').any(|name| flag.get_id() == name);
    flag.hide_short_help(!is_common)
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        if self.list || self.dry_run {
            return self.with_variants(global, |run, all| self.preview(run, all, global));
        }
        if let Some(status) = self.run_inside_job(global) {
            return Ok(Code(status?.try_into().unwrap_or(u8::MAX)));
        }
        let baseline = self.baseline.as_deref();
        let mut results = self.bench.reporting_errors(&self.recipe, baseline, || {
            self.with_variants(global, |run, mut variants| {
                if let Some(baseline) = baseline {
                    add_baselines(run, &mut variants, baseline, self.shard.is_some())?;
                }
                let listener = &mut printer(global, &self.bench.container);
                let mut matrix = MatrixRun::begin(run, variants, self.bench.out.as_deref())?;
                while let Some((input, outcome)) = matrix.run_next(listener)? {
                    write_bundle(run.session, outcome, input.into());
                }
                Ok(matrix.results)
            })
        })?;
        let json = ReportFile::new(results.reports.clone(), results.is_flat);
        print_results(&mut results, &json, global)?;

        let events = &global.events();
        let mut comparisons = Vec::new();
        for outcome in &mut results.outcomes {
            suggest_replay(outcome, events);
            let params = outcome.report.params.clone();
            comparisons.extend(
                outcome
                    .comparison
                    .take()
                    .map(|comparison| (params, comparison)),
            );
        }
        self.suggest_triage(&results.reports, global);
        if let Some(baseline) = baseline.filter(|_| !comparisons.is_empty()) {
            print_comparison(&as_one(comparisons), baseline, &results.folder, events);
        }
        exit_code(&results)
    }

    /// Runs a recipe from inside its Slurm job, if there is no engine here to build it. `None` leaves the run to this
    /// process, which also reports any mistake in the recipe.
    fn run_inside_job(&self, global: &Global) -> Option<Result<i64>> {
        let sbatch_options = self.bench.container.hosts.new_job()?;
        let session = self.flags.machine.session(global, Access::Read).ok()?;
        if !is_recipe(&self.recipe) || session.runtime.has_engine() {
            return None;
        }
        let outcome = self.with_variants(global, |run, variants| {
            let needs = variants
                .iter()
                .map(|each| run.need_of_cases(&each.input, &each.cases));
            let needs = Vec::from_iter(needs);
            for need in &needs {
                run.backend.admit(need)?;
            }
            let largest = needs.iter().max_by_key(|need| need.hosts);
            Ok(largest.map(|need| slurm::run_inside_job(run.session, need, sbatch_options)))
        });
        outcome.ok().flatten()
    }

    pub fn request(&self) -> Result<RunRequest> {
        Ok(RunRequest {
            tolerance: self.tolerance,
            ..self.retries.add_to(self.bench.request()?)
        })
    }

    /// Suggests a `triage` command for the first case that went wrong on several hosts.
    fn suggest_triage(&self, reports: &[Report], global: &Global) {
        let on_several = reports.iter().filter(|report| report.hosts.len() > 1);
        let mut bad = on_several.filter_map(|report| {
            Some((
                report,
                report
                    .runs
                    .iter()
                    .find(|result| result.verdict().is_bad())?,
            ))
        });
        let (Some((report, result)), Ok(request)) = (bad.next(), self.request()) else {
            return;
        };
        let mut words = [
            "rocstack",
            "triage",
            &self.recipe.to_string_lossy(),
            "--suite",
            &result.suite,
        ]
        .map(String::from)
        .to_vec();
        if report
            .runs
            .iter()
            .any(|other| other.suite == result.suite && other.bin != result.bin)
        {
            words.push(format!("--bin={}", result.bin));
        }
        words.extend(
            report
                .params
                .0
                .iter()
                .filter(|(name, _)| self.flags.set.iter().all(|(given, _)| given != *name))
                .map(|(name, value)| format!("--set={name}={value}")),
        );
        words.extend(crate::cli::args::given::for_case(&request));
        words.extend(
            result
                .sweep
                .0
                .iter()
                .map(|(name, value)| format!("--env={name}={value}")),
        );
        global.events().note(format_args!(
            "to see whether a host is to blame: {}",
            printable(&shell_words(words))
        ));
    }

    /// Opens the session, the back end and each variant that has cases to run, and hands them to `work`.
    fn with_variants<T>(
        &self,
        global: &Global,
        work: impl FnOnce(Run<'_>, Vec<Variant>) -> Result<T>,
    ) -> Result<T> {
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let session = &context.session;
        let backend = &*self.bench.backend(session, global, self.dry_run)?;
        let request = &self.request()?;
        let inputs = ImageInput::open_all(context, backend, &self.flags.options(&self.recipe))?;
        work(
            Run {
                session,
                backend,
                request,
            },
            choose_cases(inputs, request, self.shard.clone())?,
        )
    }

    fn preview(&self, run: Run<'_>, mut all: Vec<Variant>, global: &Global) -> Result<Code> {
        if self.list {
            let lists = all
                .iter()
                .map(|each| (each.input.variant(), Ok(preview::list(&each.cases))));
            return variants::print(lists.collect(), global);
        }
        let mut answers = Vec::new();
        for Variant { input, cases, .. } in &mut all {
            let plan = dry_run(run, input, cases);
            answers.push((
                input.variant(),
                plan.map(|plan| preview::commands(plan, &self.bench.container)),
            ));
        }
        variants::print(answers, global)
    }
}
