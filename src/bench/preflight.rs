//! Refuses what cannot work on a host, before anything long is built or pulled.

use super::emulation;
use super::job::Job;
use crate::error::{Context, Error, Result};
use crate::gfx::{self, Targets};
use crate::host::{Allocation, Gpu, describe, gfx_targets};
use crate::launch::placement::Spread;
use crate::launch::{Launch, Node};
use crate::text::count;

/// A job with its ranks and GPUs settled for some hosts.
pub struct Fitted {
    pub job: Job,
    /// Why it cannot run there.
    pub obstacle: Option<Obstacle>,
}

pub struct Obstacle {
    pub error: Box<Error>,
    cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    TooFewGpus,
    NotEmulated,
    Other,
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self { error: error.into(), cause: Cause::Other }
    }
}

impl Obstacle {
    /// Whether `job` is skipped for it, and does not fail the run.
    pub fn skips(&self, job: &Job, strict: bool) -> bool {
        // An emulated job never lacks GPUs, so being optional is no reason to skip it.
        if job.launch.emulated.is_some() {
            return self.cause == Cause::NotEmulated;
        }
        job.optional && !strict && (self.cause == Cause::TooFewGpus || job.any_host)
    }

    /// For the report. Where GPUs go unused, it says how to use them.
    pub fn reason(&self) -> String {
        match &self.error.help {
            Some(help) if self.cause == Cause::Other => format!("{}; {help}", self.error),
            _ => self.error.to_string(),
        }
    }
}

pub fn fit(job: &Job, nodes: &[&Node], spread: Spread, targets: &Targets) -> Fitted {
    let mut job = job.clone();
    let obstacle = settle(&mut job, nodes, spread, targets).err();
    Fitted { job, obstacle }
}

fn settle(job: &mut Job, nodes: &[&Node], spread: Spread, targets: &Targets) -> Result<(), Obstacle> {
    let nodes = job.launch.hosts_among(nodes);
    let hosts = nodes.len() as u32;
    let is_emulated = job.launch.emulated.is_some();
    if is_emulated && job.needs_real_gpus {
        return Err(Obstacle {
            error: Error::input("its suite has `emulate: false`").into(),
            cause: Cause::NotEmulated,
        });
    }
    let fewest_gpus = if is_emulated {
        // There are as many as the ranks that it asks for can use.
        job.launch.ranks().div_ceil(hosts.max(1)).saturating_mul(spread.gpus_per_rank.unwrap_or(1))
    } else {
        nodes.iter().map(|node| node.allocation.gpus.len() as u32).min().unwrap_or(0)
    };
    // A suite that is given no GPUs cannot be sized by them.
    let spread = Spread { gpus_per_rank: spread.gpus_per_rank.filter(|_| job.launch.wants_gpus), ..spread };
    let per_host = spread.fit(&mut job.launch, hosts, fewest_gpus).map_err(|error| {
        let could_never_run = job.gpus > 0 && fewest_gpus == 0;
        Obstacle {
            error: error.into(),
            cause: if could_never_run { Cause::TooFewGpus } else { Cause::Other },
        }
    })?;
    let stated = if job.gpus_per_rank.is_some() { 0 } else { job.gpus };
    let each = job.gpus_per_rank.max(job.launch.gpus_per_rank).unwrap_or(0);
    job.gpus = stated.max(each.saturating_mul(per_host));
    if is_emulated {
        job.launch.emulated = Some(emulation::gpus_for(job, per_host, targets)?);
        return Ok(());
    }
    if job.gpus == 0 {
        return Ok(());
    }
    for node in nodes {
        if let Some(mut obstacle) = obstacle(job, &node.allocation, targets) {
            if !node.name.is_empty() {
                obstacle.error.message = format!("on {}, {}", node.name, obstacle.error);
            }
            return Err(obstacle);
        }
    }
    mixed_targets(nodes).map_or(Ok(()), |error| Err(error.into()))
}

/// Fits each job, and leaves an obstacle only where a job is to be skipped for it.
pub fn plan(
    jobs: &[Job],
    nodes: &[&Node],
    spread: Spread,
    targets: &Targets,
    strict: bool,
) -> Result<Vec<Fitted>> {
    let mut planned = Vec::new();
    for job in jobs {
        let fitted = fit(job, nodes, spread, targets);
        match &fitted.obstacle {
            None => mounts(&job.launch)?,
            Some(obstacle) if obstacle.skips(job, strict) => {}
            Some(obstacle) => {
                return Err(*obstacle.error.clone())
                    .context(format_args!("the suite `{}` cannot run", job.suite));
            }
        }
        planned.push(fitted);
    }
    Ok(planned)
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

fn obstacle(job: &Job, allocation: &Allocation, targets: &Targets) -> Option<Obstacle> {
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
        let error = error.help(format!("{fix}; or choose another --suite"));
        return Some(Obstacle { error: error.into(), cause: Cause::TooFewGpus });
    }
    if let Some(error) = &allocation.obstacle {
        return Some(error.clone().into());
    }
    let overridden =
        job.launch.env.keys().chain(&job.launch.passed).any(|name| name == "HSA_OVERRIDE_GFX_VERSION");
    if overridden { None } else { lack_of_code(gpus, job.gpus as usize, targets).map(Obstacle::from) }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Host, Readings};

    fn node(gfx: &[&str]) -> Node {
        let gpu = |(index, gfx): (usize, &&str)| Gpu {
            index,
            gfx: gfx.to_string(),
            render_node: String::new(),
            partitions: 1,
            xgmi_peers: Default::default(),
            unique_id: 0,
        };
        let allocation =
            Allocation { gpus: gfx.iter().enumerate().map(gpu).collect(), ..Allocation::default() };
        Node { name: String::new(), host: Host::new("/".into(), Readings::default()), allocation }
    }

    /// For a suite that needs two GPUs, of a stack for gfx90a.
    fn fate(node: &Node, optional: bool, any_host: bool) -> String {
        let job = Job { gpus: 2, optional, any_host, ..Job::of_command(Launch::default()) };
        let targets = Targets { built: gfx::listed_in("gfx90a"), ..Targets::default() };
        match plan(&[job], &[node], Spread::default(), &targets, false) {
            Ok(fitted) => if fitted[0].obstacle.is_some() { "skips" } else { "runs" }.to_owned(),
            Err(error) => error.message,
        }
    }

    #[test]
    fn only_too_few_gpus_skips_an_optional_suite() {
        let mut locked = node(&["gfx90a"; 2]);
        assert_eq!(fate(&locked, false, false), "runs");
        locked.allocation.obstacle = Some(Error::environment("no access"));
        assert!(fate(&node(&["gfx90a"]), false, false).contains("needs 2 GPUs, and has 1"));
        assert_eq!(fate(&node(&["gfx90a"]), true, false), "skips");
        for (node, why) in [(node(&["gfx942"; 2]), "none for this host's gfx942"), (locked, "no access")] {
            assert!(fate(&node, true, false).contains(why));
            assert_eq!(fate(&node, true, true), "skips");
        }
    }

    #[test]
    fn hosts_must_have_gpus_of_one_kind() {
        assert!(mixed_targets(&[&node(&["gfx90a"]), &node(&["gfx90a"; 2])]).is_none());
        assert!(mixed_targets(&[&node(&["gfx90a"]), &node(&["gfx942"])]).is_some());
    }
}
