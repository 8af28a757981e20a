//! Refuses what cannot work on a host, before anything long is built or pulled.

use std::collections::BTreeSet;

use super::job::Job;
use crate::error::{Error, Result};
use crate::host::{Allocation, describe, gfx_targets};
use crate::launch::placement::Spread;
use crate::launch::{Launch, Node};
use crate::text::count;

/// A job with its ranks and GPUs settled for some hosts.
pub struct Fitted {
    pub job: Job,
    /// Why it cannot run there.
    pub obstacle: Option<Error>,
}

/// `targets` are those that the stack has code for; none means that this is not known.
pub fn fit(job: &Job, nodes: &[&Node], spread: Spread, targets: &BTreeSet<String>) -> Fitted {
    let mut job = job.clone();
    let nodes = job.launch.hosts_among(nodes);
    let fewest = nodes.iter().map(|node| node.allocation.gpus.len()).min().unwrap_or(0);
    // A suite that is given no GPUs cannot be sized by them.
    let spread = Spread { gpus_per_rank: spread.gpus_per_rank.filter(|_| job.launch.wants_gpus), ..spread };
    let per_host = match spread.fit(&mut job.launch, nodes.len() as u32, fewest as u32) {
        Ok(per_host) => per_host,
        Err(error) => return Fitted { job, obstacle: Some(error) },
    };
    let stated = if job.gpus_per_rank.is_some() { 0 } else { job.gpus };
    let each = job.gpus_per_rank.max(job.launch.gpus_per_rank).unwrap_or(0);
    job.gpus = stated.max(each.saturating_mul(per_host));
    let on_node = |node: &&Node| {
        let error = obstacle(&job, &node.allocation, targets)?;
        let place = if node.name.is_empty() { String::new() } else { format!("on {}, ", node.name) };
        Some(Error { message: place + &error.message, ..error })
    };
    let obstacle = nodes.iter().find_map(on_node).or_else(|| mixed_targets(nodes).filter(|_| job.gpus > 0));
    Fitted { job, obstacle }
}

/// Fits each job, and leaves an obstacle only where a job is to be skipped for it.
pub fn plan(
    jobs: &[Job],
    nodes: &[&Node],
    spread: Spread,
    targets: &BTreeSet<String>,
    strict: bool,
) -> Result<Vec<Fitted>> {
    let plan = |job: &Job| match fit(job, nodes, spread, targets) {
        Fitted { obstacle: Some(error), .. } if strict || !job.optional => Err(Error {
            message: format!("the suite `{}` cannot run: {}", job.suite, error.message),
            ..error
        }),
        fitted if fitted.obstacle.is_some() => Ok(fitted),
        fitted => mounts(&job.launch).map(|()| fitted),
    };
    jobs.iter().map(plan).collect()
}

/// RCCL cannot join GPUs of different targets.
pub fn mixed_targets(nodes: &[&Node]) -> Option<Error> {
    let first = nodes.first()?;
    let other = nodes
        .iter()
        .find(|node| gfx_targets(&node.allocation.gpus) != gfx_targets(&first.allocation.gpus))?;
    let [first, other] =
        [first, other].map(|node| format!("{} has {}", node.name, describe(&node.allocation.gpus)));
    Some(
        Error::environment(format!("the hosts' GPUs differ: {first}, and {other}"))
            .help("choose hosts of one kind, or `--gpus none`"),
    )
}

fn obstacle(job: &Job, allocation: &Allocation, targets: &BTreeSet<String>) -> Option<Error> {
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
