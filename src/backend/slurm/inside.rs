//! Starts this very command again on the first node of a new job, so that a login node does not do the build.

use std::ffi::OsString;

use super::job::Job;
use super::native::copy_program;
use super::request;
use crate::backend::Need;
use crate::error::{Error, Result};
use crate::rt::{running, stdio};
use crate::session::Session;

/// Returns the command's exit status.
pub fn run_inside_job(
    session: &Session,
    need: &Need<'_>,
    sbatch_options: &[String],
) -> Result<i64> {
    let folder = session.store.scratch_dir()?;
    let program = copy_program(folder.path())?;
    let job = Job::submit(
        &session.store,
        &session.events,
        &request::sbatch(need, sbatch_options),
    )?;
    let nodes = job.nodes()?;
    let first = nodes
        .first()
        .ok_or_else(|| Error::environment("the job has no node"))?;
    session.events.note(format_args!(
        "there is no engine here, so {} builds the image",
        first.name
    ));

    let mut step = first.srun();
    step.arg("--unbuffered")
        .arg("--chdir")
        .arg(std::env::current_dir()?);
    step.arg(program)
        .args(without_slurm_args(std::env::args_os().skip(1)));
    let relay = &mut |channel, bytes: &[u8]| stdio::relay(channel, bytes, None);
    let status = running::spawn(step, None).finish(relay)?;
    if let Some(fault) = job.fault()? {
        return Err(Error::environment(fault));
    }
    job.end(status == 0)?;
    Ok(status)
}

fn without_slurm_args(mut arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut kept = Vec::new();
    while let Some(argument) = arguments.next() {
        if argument == "--slurm-arg" {
            arguments.next();
        } else if !argument.as_encoded_bytes().starts_with(b"--slurm-arg=") {
            kept.push(argument);
        }
    }
    kept
}
