//! `--dry-run`: builds the image, and gives each case's command instead of running it.

use super::benches::warn_of_ignored_flags;
use super::{ImageSource, Run, survey};
use crate::backend::Submission;
use crate::bench::place::{place, place_regardless};
use crate::bench::preflight;
use crate::error::{Kind, Result};
use crate::format::output::{DryRunOutput, PlannedCommand};
use crate::launch;
use crate::launch::placement::place_ranks;
use crate::model::case::{Case, CaseId};
use crate::text::shell_words;

/// Too few GPUs here is no reason not to show a command. Nothing is submitted to a scheduler.
pub fn dry_run(run: Run<'_>, source: &mut dyn ImageSource, cases: &[Case]) -> Result<DryRunOutput> {
    survey(run.backend, source)?;
    let image = source.deliver(run.backend)?;
    warn_of_ignored_flags(run, cases);
    for case in cases {
        preflight::require_tools(&case.asked, &image)?;
    }
    let need = run.need_of_cases(source, cases);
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
    let mut held = run.hold(&image, &need)?;
    let mut output = DryRunOutput::default();
    for case in cases {
        preflight::require_mounts(&case.asked)?;
        let (placement, obstacle) = match place(&case.asked, held.hosts(), &image.stack.targets()) {
            Ok(placement) => (placement, None),
            Err(obstacle) if obstacle.error.kind == Kind::Input && !obstacle.skips(case, false) => {
                return Err(*obstacle.error);
            }
            Err(obstacle) => (
                place_regardless(&case.asked, held.hosts()),
                Some(obstacle.error.message),
            ),
        };
        let launch = held.launch(&case.asked, &placement)?;
        let argv = launch::shell_command(held.allocation.as_ref(), &launch)?;
        let CaseId { suite, bin, sweep } = case.id.clone();
        output.runs.push(PlannedCommand {
            title: case.title(),
            placement: place_ranks(&launch, case.asked.gpu_need, held.hosts(), &[]),
            suite,
            bin,
            sweep,
            command: shell_words(&argv),
            argv,
            obstacle,
        });
    }
    Ok(output)
}
