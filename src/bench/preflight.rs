//! Refuses what cannot work on a host, before anything long is built or pulled.

use std::collections::BTreeSet;

use super::job::Job;
use crate::error::{Error, Result};
use crate::host::{Allocation, describe, gfx_targets};
use crate::launch::Launch;
use crate::text::count;

/// For each job, the reason to skip it, if there is one. `targets` are those that the stack has
/// code for; none means that this is not known.
pub fn skips(
    jobs: &[Job],
    allocation: &Allocation,
    targets: &BTreeSet<String>,
    strict: bool,
) -> Result<Vec<Option<String>>> {
    let skip = |job: &Job| match obstacle(job, allocation, targets) {
        Some(error) if job.optional && !strict => Ok(Some(error.message)),
        Some(error) => Err(Error {
            message: format!("the suite `{}` cannot run: {}", job.suite, error.message),
            ..error
        }),
        None => mounts(&job.launch).map(|()| None),
    };
    jobs.iter().map(skip).collect()
}

/// Why the job cannot run on these GPUs.
pub fn obstacle(job: &Job, allocation: &Allocation, targets: &BTreeSet<String>) -> Option<Error> {
    if job.gpus == 0 {
        return None;
    }
    let gpus = &allocation.gpus;
    if gpus.len() < job.gpus as usize {
        let fix = if gpus.is_empty() {
            "`rocstack doctor` shows what this host has"
        } else {
            "use fewer --ranks, or more --gpus"
        };
        let error = Error::environment(format!(
            "it needs {}, and has {}",
            count(job.gpus as usize, "GPU"),
            describe(gpus)
        ));
        return Some(error.help(format!("{fix}; or choose another --suite")));
    }
    if allocation.obstacle.is_some() {
        return allocation.obstacle.clone();
    }
    let overridden =
        job.launch.env.keys().chain(&job.launch.passed).any(|name| name == "HSA_OVERRIDE_GFX_VERSION");
    let missing = gfx_targets(gpus)
        .into_iter()
        .find(|gfx| *gfx != "unknown" && !targets.iter().any(|target| runs_on(target, gfx)))?;
    (!targets.is_empty() && !overridden).then(|| {
        let built = Vec::from_iter(targets.iter().map(String::as_str)).join(", ");
        Error::environment(format!("the stack has code for {built}, but none for this host's {missing}"))
            .help(format!("build it with `--set gpu_targets={missing}` or `--set gpu_targets=auto`"))
    })
}

/// `gfx11-generic` covers gfx11xx, and `gfx9-4-generic` gfx94x and gfx950.
fn runs_on(target: &str, gfx: &str) -> bool {
    match target.strip_suffix("-generic").map(|family| family.replace('-', "")) {
        Some(family) => gfx.starts_with(&family) || family == "gfx94" && gfx == "gfx950",
        None => target == gfx,
    }
}

/// A mount that came with an image or a bundle has no source until the user gives one.
pub fn mounts(launch: &Launch) -> Result<()> {
    match launch.mounts.iter().find(|mount| mount.source.is_none()) {
        Some(mount) => {
            Err(Error::input(format!("the bench wants a folder of this host at {}", mount.target))
                .help(format!("choose one with `--mount DIR:{}`", mount.target)))
        }
        None => Ok(()),
    }
}

/// Refuses devices that someone else's image or bundle asks for and the user has not `granted`.
pub fn devices<'a>(launches: impl IntoIterator<Item = &'a Launch>, granted: &[String]) -> Result<()> {
    match launches.into_iter().flat_map(|launch| &launch.devices).find(|device| !granted.contains(device)) {
        Some(device) => Err(Error::input(format!("the bench wants the device {device}"))
            .help(format!("allow that with `--device {device}`"))),
        None => Ok(()),
    }
}
