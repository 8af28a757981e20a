//! `rocstack run`

use std::path::PathBuf;

use super::exit::Code;
use super::flags::{Global, RecipeFlags, examples};
use super::run_flags::BenchFlags;
use super::run_output::{case_printer, exit_code, print_dry_run, print_outcome};
use crate::bench::cases::CaseOptions;
use crate::error::Result;
use crate::format::case::Case;
use crate::format::report::Report;
use crate::replay::{read_run, write_bundle};
use crate::report::files::{COMPARISON_FILE, write_comparison};
use crate::report::terminal;
use crate::run::Run;
use crate::run::benches::{Benches, run_benches};
use crate::run::dry_run::dry_run;
use crate::run::target::Target;
use crate::store::Access;
use crate::text::shell_words;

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
    /// Fail on a regression from this earlier run: its folder or its bundle
    #[arg(long, value_name = "RUN")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    bench: BenchFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        if self.bench.dry_run {
            let plan = self.with_cases(global, |run, target, cases| dry_run(run, target, cases))?;
            return print_dry_run(&plan, global, &self.bench.container);
        }
        let (mut outcome, bundle) =
            self.bench
                .reporting_errors(&self.recipe, self.baseline.as_deref(), || {
                    self.with_cases(global, |run, target, cases| {
                        let baseline = self.read_baseline(cases, &run.options.cases)?;
                        let listener = &mut case_printer(global, &self.bench.container);
                        let benches = Benches {
                            cases,
                            folder: self.bench.out.clone(),
                            baseline: baseline.as_ref(),
                            listener,
                        };
                        let outcome = run_benches(run, target, benches)?;
                        let bundle = write_bundle(run.session, &outcome, (&*target).into());
                        Ok((outcome, bundle))
                    })
                })?;

        let events = &global.events();
        let report = outcome.report.clone();
        print_outcome(&mut outcome, &report, events, global)?;
        if let Some(bundle) = bundle.filter(|_| report.has_bad_case() || report.image.is_none()) {
            events.note(format_args!(
                "replay it with: {}",
                shell_words(["rocstack", "replay", &bundle.to_string_lossy()])
            ));
        }
        if let (Some(comparison), Some(baseline)) = (&outcome.comparison, &self.baseline) {
            let page = outcome.folder.join(COMPARISON_FILE);
            if let Err(error) = write_comparison(comparison, [baseline, &outcome.folder], &page) {
                events.warn(error);
            }
            events.note(format_args!(
                "\nagainst the baseline:\n{}",
                terminal::comparison(comparison)
            ));
        }
        exit_code(outcome)
    }

    /// Opens the session, the back end and the target, and hands them to `work` with the cases to run.
    fn with_cases<T>(
        &self,
        global: &Global,
        work: impl FnOnce(Run<'_>, &mut Target, &[Case]) -> Result<T>,
    ) -> Result<T> {
        let session = &self.flags.machine.session(global, Access::Shared)?;
        let backend = &*self.bench.container.backend(session, global)?;
        let options = &self.bench.options();
        let mut target = Target::open(session, backend, self.flags.options(&self.recipe))?;
        let cases = target.cases(&options.cases)?;
        work(
            Run {
                session,
                backend,
                options,
            },
            &mut target,
            &cases,
        )
    }

    /// The earlier run, less the cases that `--suite` or `--bin` leave out of this one.
    fn read_baseline(&self, cases: &[Case], options: &CaseOptions) -> Result<Option<Report>> {
        let Some(path) = &self.baseline else {
            return Ok(None);
        };
        let mut baseline = read_run(path)?;
        if options.is_selective() {
            baseline
                .runs
                .retain(|result| cases.iter().any(|case| case.id() == result.id()));
        }
        Ok(Some(baseline))
    }
}
