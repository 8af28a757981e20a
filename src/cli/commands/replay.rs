//! `rocstack replay`

use std::path::PathBuf;

use super::exec;
use crate::builder::BuildOptions;
use crate::cli::args::run::{BenchFlags, RetryFlag};
use crate::cli::args::{Global, RecipeFlags, examples};
use crate::cli::print::exit::{self, Code};
use crate::cli::print::run::{exit_code, print_results, printer};
use crate::cli::print::variants::Answer;
use crate::cli::print::{self, preview};
use crate::error::{Error, Result};
use crate::model::case::Case;
use crate::replay::rerun::{Replay, shell_for};
use crate::replay::write_bundle;
use crate::run::benches::{Benches, run_benches};
use crate::run::dry_run::dry_run;
use crate::run::variants::RunResults;
use crate::run::{Run, survey};
use crate::store::Access;

#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("Run what failed in CI", "rocstack replay replay.tar.gz"),
    ("Try a fix from a working tree", "rocstack replay replay.tar.gz --source rccl=~/rccl"),
    ("Look around in the bench's container", "rocstack replay replay.tar.gz --shell"),
]))]
pub struct Args {
    /// The bundle, or the output folder that holds it
    bundle: PathBuf,
    /// Run every bench of the bundle
    #[arg(long)]
    all: bool,
    /// Open a shell in the container of the first bench, with its command in the history
    #[arg(long, conflicts_with_all = ["hosts", "slurm", "nodes"])]
    shell: bool,
    /// Let a rebuild give this host's network to the layers that ask for it, to apt, to pip and to fetches
    #[arg(long)]
    allow_network: bool,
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

impl Args {
    pub fn run(self, global: &Global) -> Result<Code> {
        let container = &self.bench.container;
        if self.dry_run {
            let plan = self.with_cases(global, |run, replay, cases| dry_run(run, replay, cases))?;
            let Answer { json, text, code } = preview::commands(plan, container);
            print::result(global, &json, text)?;
            return Ok(code);
        }
        if self.shell {
            return self.with_cases(global, |run, replay, cases| {
                let case = cases
                    .first()
                    .ok_or_else(|| Error::input("the bundle has no bench"))?;
                exec::attach(
                    run,
                    replay,
                    &shell_for(case, &run.session.events),
                    container,
                )
            });
        }
        let (outcome, result) =
            self.bench
                .reporting_errors(&self.bundle, Some(&self.bundle), || {
                    self.with_cases(global, |run, replay, cases| {
                        let benches = Benches::new(cases, self.bench.out.clone());
                        let outcome =
                            run_benches(run, replay, benches, &mut printer(global, container))?;
                        write_bundle(run.session, &outcome, replay.origin());
                        let result = replay.conclude(&outcome);
                        Ok((outcome, result))
                    })
                })?;
        let has_failed_to_build = outcome.has_failed_to_build();
        let mut results = RunResults::of_one(outcome);
        print_results(&mut results, &result, global)?;
        let code = match exit_code(&results) {
            // A failed build may be the very thing to reproduce, so the conclusion follows its error.
            Err(error) if has_failed_to_build => exit::report(&error, false),
            code => code?,
        };
        let conclusion = if result.reproduced {
            "reproduced"
        } else {
            "not reproduced"
        };
        if global.json {
            global.events().note(conclusion);
        } else {
            print::line(conclusion)?;
        }
        Ok(code)
    }

    /// Opens the session, the bundle and the back end, and hands them to `work` with the cases to run.
    fn with_cases<T>(
        &self,
        global: &Global,
        work: impl FnOnce(Run<'_>, &mut Replay, &[Case]) -> Result<T>,
    ) -> Result<T> {
        let context = &self.flags.machine.context(global, Access::Shared)?;
        let session = &context.session;
        let mut replay = Replay::open(
            context,
            BuildOptions {
                allows_network: self.allow_network,
                ..self.flags.options(&self.bundle)
            },
        )?;
        let flags = self.retries.add_to(self.bench.request()?);
        let request = &replay.request(&flags);
        if request.emulate && !flags.emulate {
            if self.bench.container.hosts.gpus.is_some() {
                return Err(Error::input(
                    "--gpus cannot apply: the recorded run was emulated, and so is its replay",
                ));
            }
            session
                .events
                .note("the recorded run was emulated, and so is this one");
        }
        let cases = replay.cases(&flags, self.all)?;
        let backend = &*self.bench.backend(session, global, self.dry_run)?;
        let hosts = survey(backend, &mut replay)?.unwrap_or_default();
        replay.introduce(&hosts, &cases, &flags)?;
        work(
            Run {
                session,
                backend,
                request,
            },
            &mut replay,
            &cases,
        )
    }
}
