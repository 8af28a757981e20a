//! `--dry-run`: builds the image, and gives each case's command instead of running it.

use super::benches::warn_of_ignored_flags;
use super::{ImageSource, Run, resources, survey};
use crate::backend::Submission;
use crate::bench::preflight::{self, PlannedCase};
use crate::error::{Kind, Result};
use crate::format::output::{DryRunOutput, PlannedCommand};
use crate::launch;
use crate::launch::facts::FactFinder;
use crate::launch::placement::place_ranks;
use crate::model::case::Case;
use crate::text::shell_words;

/// Too few GPUs here is no reason not to show a command. Nothing is submitted to a scheduler.
pub fn dry_run(run: Run<'_>, source: &mut dyn ImageSource, cases: &[Case]) -> Result<DryRunOutput> {
    survey(run.backend, source)?;
    let image = source.deliver(run.backend)?;
    warn_of_ignored_flags(run, cases);
    for case in cases {
        preflight::require_tools(&case.launch, &image)?;
    }
    let need = resources(run, source, cases);
    match run.backend.submission(&image, &need)? {
        Some(Submission::Sbatch(command)) => {
            return Ok(DryRunOutput {
                sbatch: Some(command),
                ..DryRunOutput::default()
            });
        }
        Some(Submission::Pods(pods)) => {
            return Ok(DryRunOutput {
                pods,
                ..DryRunOutput::default()
            });
        }
        None => {}
    }
    let allocation = run.backend.allocate(&image, &need)?;
    let mut finder = FactFinder::new(&run.session.store, allocation.as_ref(), image.digest);
    let mut output = DryRunOutput::default();
    for case in cases {
        preflight::require_mounts(&case.launch)?;
        let PlannedCase { mut case, obstacle } =
            preflight::fit(case, allocation.hosts(), &image.stack.targets());
        let obstacle = match obstacle {
            Some(obstacle)
                if obstacle.error.kind == Kind::Input && !obstacle.skips(&case, false) =>
            {
                return Err(*obstacle.error);
            }
            obstacle => obstacle.map(|obstacle| obstacle.error.message),
        };
        case.launch.apply_paths(&image.config.env);
        case.launch.mpi = finder.facts_for(&case.launch)?.mpi;
        let argv = launch::shell_command(allocation.as_ref(), &case.launch)?;
        output.runs.push(PlannedCommand {
            title: case.title(),
            placement: place_ranks(&case, allocation.hosts(), &[]),
            suite: case.suite,
            bin: case.bin,
            sweep: case.sweep,
            command: shell_words(&argv),
            argv,
            obstacle,
        });
    }
    Ok(output)
}
