//! Refuses what cannot work on a host, before anything long is built or pulled.

use super::emulation;
use super::job::Job;
use crate::error::{Error, Result};
use crate::gfx::{self, Targets};
use crate::host::{Allocation, Gpu, describe, gfx_targets};
use crate::launch::placement::Spread;
use crate::launch::{Launch, Node};
use crate::text::count;

/// A job with its ranks and GPUs settled for some hosts.
pub struct Fitted {
    pub job: Job,
    /// Why it cannot run there.
    pub obstacle: Option<Error>,
}

pub fn fit(job: &Job, nodes: &[&Node], spread: Spread, targets: &Targets) -> Fitted {
    let mut job = job.clone();
    let nodes = job.launch.hosts_among(nodes);
    let hosts = nodes.len() as u32;
    let is_emulated = job.launch.emulated.is_some();
    if is_emulated && job.needs_real_gpus {
        return Fitted { job, obstacle: Some(Error::input("its suite has `emulate: false`")) };
    }
    let fewest_gpus = if is_emulated {
        // There are as many as the ranks that it asks for can use.
        job.launch.ranks().div_ceil(hosts.max(1)).saturating_mul(spread.gpus_per_rank.unwrap_or(1))
    } else {
        nodes.iter().map(|node| node.allocation.gpus.len() as u32).min().unwrap_or(0)
    };
    // A suite that is given no GPUs cannot be sized by them.
    let spread = Spread { gpus_per_rank: spread.gpus_per_rank.filter(|_| job.launch.wants_gpus), ..spread };
    let per_host = match spread.fit(&mut job.launch, hosts, fewest_gpus) {
        Ok(per_host) => per_host,
        Err(error) => return Fitted { job, obstacle: Some(error) },
    };
    let stated = if job.gpus_per_rank.is_some() { 0 } else { job.gpus };
    let each = job.gpus_per_rank.max(job.launch.gpus_per_rank).unwrap_or(0);
    job.gpus = stated.max(each.saturating_mul(per_host));
    if is_emulated {
        let gpus = emulation::gpus_for(&job, per_host, targets);
        let obstacle = gpus.map(|gpus| job.launch.emulated = Some(gpus)).err();
        return Fitted { job, obstacle };
    }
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
    targets: &Targets,
    strict: bool,
) -> Result<Vec<Fitted>> {
    let plan = |job: &Job| match fit(job, nodes, spread, targets) {
        Fitted { obstacle: Some(error), .. } if !may_skip(job, strict) => Err(Error {
            message: format!("the suite `{}` cannot run: {}", job.suite, error.message),
            ..error
        }),
        fitted if fitted.obstacle.is_some() => Ok(fitted),
        fitted => mounts(&job.launch).map(|()| fitted),
    };
    jobs.iter().map(plan).collect()
}

/// An emulated job never lacks GPUs, so being optional is no reason to skip it.
pub fn may_skip(job: &Job, strict: bool) -> bool {
    if job.launch.emulated.is_some() { job.needs_real_gpus } else { job.optional && !strict }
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

fn obstacle(job: &Job, allocation: &Allocation, targets: &Targets) -> Option<Error> {
    if job.gpus == 0 {
        return None;
    }
    let gpus = &allocation.gpus;
    if gpus.len() < job.gpus as usize {
        let fix = if gpus.is_empty() {
            "`rocstack doctor` shows what this host has, and --emulate runs it with no GPU"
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
    if overridden { None } else { lack_of_code(gpus, job.gpus as usize, targets) }
}

/// Why the stack cannot run on all of `gpus`, of which a job `needs` so many.
fn lack_of_code(gpus: &[Gpu], needs: usize, targets: &Targets) -> Option<Error> {
    let can_run = |gpu: &&Gpu| gpu.gfx == "unknown" || targets.can_run_on(&gpu.gfx);
    let missing = &gpus.iter().find(|gpu| !can_run(gpu))?.gfx;
    let message = if targets.supports(missing) {
        format!(
            "the stack has code for {}, but none for this host's {missing}",
            gfx::in_words(&targets.built)
        )
    } else {
        format!("the recipe supports {}, but not this host's {missing}", gfx::in_words(&targets.supported))
    };
    // RCCL joins GPUs of one target, so the way out is the largest such set that will do.
    let of_target = |gfx: &str| gpus.iter().filter(|gpu| gpu.gfx == gfx).collect::<Vec<_>>();
    let kinds = gfx_targets(gpus).into_iter().map(|gfx| (gfx, of_target(gfx)));
    let (best, chosen) =
        kinds.max_by_key(|(gfx, chosen)| (chosen.len() >= needs && targets.can_run_on(gfx), chosen.len()))?;
    let mut steps = Vec::new();
    if chosen.len() < gpus.len() {
        let indices: Vec<String> = chosen.iter().map(|gpu| gpu.index.to_string()).collect();
        steps.push(format!("use only the {best} GPUs, with `--gpus {}`", indices.join(",")));
    }
    if !targets.can_run_on(best) {
        steps.push(if targets.is_settable && targets.supports(best) {
            format!("build it with `--set gpu_targets={best}` or `--set gpu_targets=auto`")
        } else {
            format!("choose a recipe for {best}: of those that `rocstack init` writes, rocm7.yaml is for the most GPUs")
        });
    }
    Some(Error::environment(message).help(steps.join(", and ")))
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
