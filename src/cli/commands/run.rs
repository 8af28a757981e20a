//! `rocstack run`

use std::collections::HashSet;
use std::path::PathBuf;

use super::run_matrix::{self, MatrixOutcome};
use crate::analysis::baseline;
use crate::bench::selection::Shard;
use crate::cli::args::run::BenchFlags;
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print::exit::Code;
use crate::cli::print::run::{
    case_printer, exit_code, print_comparison, print_outcome, suggest_replay,
};
use crate::cli::print::{preview, variants};
use crate::error::Result;
use crate::model::bench::Tolerance;
use crate::model::case::{Case, CaseId};
use crate::model::report::Report;
use crate::model::request::RunRequest;
use crate::replay::{read_run, write_bundle};
use crate::run::benches::{Benches, Outcome, run_benches};
use crate::run::dry_run::dry_run;
use crate::run::earlier::{distinct_runs, is_folder_of_runs, read_reports};
use crate::run::files::write_report;
use crate::run::image::Target;
use crate::run::variants::{Variant, choose_cases};
use crate::run::{ImageSource, Run};
use crate::store::Access;
use crate::text::{printable, shell_words};

/// Build an image, or take a published one, and run its benches
#[derive(clap::Args)]
#[command(after_help = examples(&[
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
    #[command(flatten)]
    bench: BenchFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

/// A run that is over.
enum Finished {
    One(Box<Outcome>),
    Matrix(MatrixOutcome),
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        if self.list || self.bench.dry_run {
            return self.with_variants(global, |run, all| self.preview(run, all, global));
        }
        let baseline = self.baseline.as_deref();
        let finished = self.bench.reporting_errors(&self.recipe, baseline, || {
            self.with_variants(global, |run, mut all| {
                self.add_baselines(&mut all, run)?;
                match &mut all[..] {
                    [only] if only.target.variant().is_empty() => {
                        Ok(Finished::One(self.run_one(run, only, global)?.into()))
                    }
                    _ => Ok(Finished::Matrix(run_matrix::run(
                        run,
                        all,
                        &self.bench,
                        global,
                    )?)),
                }
            })
        })?;
        let mut outcome = match finished {
            Finished::One(outcome) => *outcome,
            Finished::Matrix(matrix) => {
                let reports = matrix.reports.clone();
                let code = matrix.print(baseline, global);
                self.suggest_triage(&reports, global);
                return code;
            }
        };
        let events = &global.events();
        let report = outcome.report.clone();
        print_outcome(&mut outcome, &report, events, global)?;
        suggest_replay(&outcome, events);
        self.suggest_triage(&[report], global);
        if let (Some(comparison), Some(baseline)) = (&outcome.comparison, baseline) {
            print_comparison(comparison, baseline, &outcome.folder, events);
        }
        exit_code(outcome)
    }

    pub fn request(&self) -> Result<RunRequest> {
        Ok(RunRequest {
            tolerance: self.tolerance,
            ..self.bench.request()?
        })
    }

    /// For the first case that went wrong on several hosts.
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
        let backend = &*self.bench.backend(session, global)?;
        let request = &self.request()?;
        let targets = Target::open_all(context, backend, &self.flags.options(&self.recipe))?;
        work(
            Run {
                session,
                backend,
                request,
            },
            choose_cases(targets, request, self.shard.clone())?,
        )
    }

    fn preview(&self, run: Run<'_>, mut all: Vec<Variant>, global: &Global) -> Result<Code> {
        if self.list {
            let lists = all
                .iter()
                .map(|each| (each.target.variant(), Ok(preview::list(&each.cases))));
            return variants::print(lists.collect(), global);
        }
        let mut answers = Vec::new();
        for Variant { target, cases, .. } in &mut all {
            let plan = dry_run(run, target, cases);
            answers.push((
                target.variant(),
                plan.map(|plan| preview::commands(plan, &self.bench.container)),
            ));
        }
        variants::print(answers, global)
    }

    fn run_one(
        &self,
        run: Run<'_>,
        Variant {
            target,
            cases,
            baseline,
        }: &mut Variant,
        global: &Global,
    ) -> Result<Outcome> {
        let benches = Benches {
            cases,
            folder: self.bench.out.clone(),
            baseline: baseline.as_deref(),
            listener: &mut case_printer(global, &self.bench.container),
            write: write_report,
        };
        let outcome = run_benches(run, target, benches)?;
        write_bundle(run.session, &outcome, (&*target).into());
        Ok(outcome)
    }

    /// Gives each variant its earlier run, less the cases that this one leaves out on purpose.
    fn add_baselines(&self, all: &mut [Variant], run: Run<'_>) -> Result<()> {
        let Some(path) = &self.baseline else {
            return Ok(());
        };
        let is_pooled = is_folder_of_runs(path);
        let mut reports = if is_pooled {
            let recipe = all.first().map_or("", |first| first.target.name());
            baseline::pool(
                &distinct_runs(std::slice::from_ref(path)),
                recipe,
                |earlier| {
                    read_reports(earlier).unwrap_or_else(|error| {
                        run.session
                            .events
                            .warn(format_args!("the baseline leaves out {error}"));
                        Vec::new()
                    })
                },
            )
        } else {
            read_run(path)?
        };
        let is_alone = all.len() == 1 && self.shard.is_none();
        for Variant {
            target,
            cases,
            baseline,
        } in all
        {
            let mut earlier = baseline::take_variant(&mut reports, &target.variant(), is_alone);
            if run.request.select.is_partial() || self.shard.is_some() || is_pooled {
                let ids: HashSet<CaseId> = cases.iter().map(Case::id).collect();
                for report in &mut earlier {
                    report.runs.retain(|result| ids.contains(&result.id()));
                }
            }
            *baseline = Some(earlier);
        }
        Ok(())
    }
}
