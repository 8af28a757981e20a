//! Refuses what cannot work on a host, before anything long is built or pulled.

use std::sync::Arc;

use itertools::Itertools;

use super::emulation;
use crate::error::{Context, Error, Result};
use crate::host::Host;
use crate::host::select::GpuSelection;
use crate::image::Image;
use crate::judge::trace::TRACER;
use crate::launch::argv::EMULATOR;
use crate::model::case::{Case, Launch};
use crate::model::gfx::{self, Targets};
use crate::model::host::{Gpu, describe, gfx_targets};
use crate::model::request::RunRequest;
use crate::text::count;

/// A case with its ranks and GPUs settled for some hosts.
pub struct PlannedCase {
    pub case: Case,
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
        Self::new(error, Cause::Other)
    }
}

impl Obstacle {
    fn new(error: Error, cause: Cause) -> Self {
        Self {
            error: Box::new(error),
            cause,
        }
    }

    /// Whether `case` is skipped for it, and does not fail the run.
    pub fn skips(&self, case: &Case, strict: bool) -> bool {
        // An emulated case never lacks GPUs, so being optional is no reason to skip it.
        if case.launch.emulated.is_some() {
            return self.cause == Cause::NotEmulated;
        }
        case.optional && !strict && (self.cause == Cause::TooFewGpus || case.any_host)
    }

    /// For the report. Where GPUs go unused, it says how to use them.
    pub fn reason(&self) -> String {
        match &self.error.help {
            Some(help) if self.cause == Cause::Other => format!("{}; {help}", self.error),
            _ => self.error.to_string(),
        }
    }
}

/// Fits each case, and leaves an obstacle only where a case is to be skipped for it.
pub fn plan(
    cases: &[Case],
    hosts: &[Host],
    targets: &Targets,
    strict: bool,
) -> Result<Vec<PlannedCase>> {
    let mut plan = Vec::new();
    for case in cases {
        let planned = fit(case, hosts, targets);
        match planned.obstacle {
            None => require_mounts(&case.launch)?,
            Some(obstacle) if !obstacle.skips(case, strict) => {
                return Err(*obstacle.error)
                    .context(format_args!("the suite `{}` cannot run", case.suite));
            }
            Some(_) => {}
        }
        plan.push(planned);
    }
    Ok(plan)
}

pub fn fit(case: &Case, hosts: &[Host], targets: &Targets) -> PlannedCase {
    let mut case = case.clone();
    let hosts = case.launch.hosts_among(hosts);
    let obstacle = try_fit(&mut case, hosts, targets).err();
    if let Some(declared) = &mut case.declared {
        // As it is declared, it may not fit these hosts. Its own count of ranks then stands.
        let declared = Arc::make_mut(declared);
        let ranks_per_host = settle_counts(declared, hosts).ok();
        let ran = case.launch.ranks() / hosts.len().max(1) as u32;
        if declared.spread.ranks_per_host.is_some()
            && case.launch.mpirun.is_some()
            && ranks_per_host != Some(ran)
        {
            case.overrides.insert("--ranks-per-host".to_owned());
        }
    }
    PlannedCase { case, obstacle }
}

fn try_fit(case: &mut Case, hosts: &[Host], targets: &Targets) -> Result<(), Obstacle> {
    let is_emulated = case.launch.emulated.is_some();
    if is_emulated && case.needs_real_gpus {
        return Err(Obstacle::new(
            Error::input("its suite has `emulate: false`"),
            Cause::NotEmulated,
        ));
    }
    let ranks_per_host = settle_counts(case, hosts)?;
    if is_emulated {
        case.launch.emulated = Some(emulation::gpus_for(case, ranks_per_host, targets)?);
    } else if case.gpus > 0 {
        for host in hosts {
            check_gpus(case, &host.selection, targets).map_err(|mut obstacle| {
                if host.is_in_cluster() {
                    obstacle.error.message = format!("on {}, {}", host.name, obstacle.error);
                }
                obstacle
            })?;
        }
        require_one_kind_of_gpu(hosts)?;
    }
    Ok(())
}

/// Settles a case's ranks, and the GPUs that it needs on each host. Returns the ranks on each.
fn settle_counts(case: &mut Case, hosts: &[Host]) -> Result<u32, Obstacle> {
    let host_count = hosts.len() as u32;
    let mut spread = case.spread;
    let fewest_gpus = if case.launch.emulated.is_some() {
        // The emulator has as many as the ranks can use.
        case.launch
            .ranks()
            .div_ceil(host_count.max(1))
            .saturating_mul(spread.gpus_per_rank.unwrap_or(1))
    } else {
        hosts
            .iter()
            .map(|host| host.selection.gpus.len() as u32)
            .min()
            .unwrap_or(0)
    };
    if !case.launch.wants_gpus {
        spread.gpus_per_rank = None;
    }
    let ranks_per_host = spread
        .fit(&mut case.launch, host_count, fewest_gpus)
        .map_err(|error| {
            let has_no_gpus = case.gpus > 0 && fewest_gpus == 0;
            Obstacle::new(
                error,
                if has_no_gpus {
                    Cause::TooFewGpus
                } else {
                    Cause::Other
                },
            )
        })?;
    let fixed_need = if case.gpus_per_rank.is_some() {
        0
    } else {
        case.gpus
    };
    let need_per_rank = case
        .gpus_per_rank
        .max(case.launch.gpus_per_rank)
        .unwrap_or(0);
    case.gpus = fixed_need.max(need_per_rank.saturating_mul(ranks_per_host));
    Ok(ranks_per_host)
}

/// The real GPUs that a case needs on each of so many hosts, before those are known.
pub fn gpus_on_each_host(case: &Case, hosts: u32) -> u32 {
    if !case.launch.wants_real_gpus() {
        return 0;
    }
    let ranks = match case.launch.mpirun {
        Some(_) => case
            .spread
            .ranks_per_host
            .unwrap_or(case.launch.ranks().div_ceil(hosts.max(1))),
        None => 1,
    };
    let fixed_need = if case.gpus_per_rank.is_some() {
        0
    } else {
        case.gpus
    };
    let per_rank = case
        .gpus_per_rank
        .max(case.spread.gpus_per_rank)
        .max(case.launch.gpus_per_rank)
        .unwrap_or(0);
    fixed_need.max(per_rank.saturating_mul(ranks))
}

/// Refuses ranks that cannot be spread over so many hosts, whatever GPUs those have.
pub fn require_even_spread(case: &Case, hosts: u32) -> Result<()> {
    if case.optional {
        return Ok(());
    }
    let fitted = case.spread.fit(&mut case.launch.clone(), hosts, 0);
    if case.suite.is_empty() {
        return fitted.map(drop);
    }
    fitted
        .map(drop)
        .context(format_args!("the suite `{}` cannot run", case.suite))
}

/// RCCL cannot join GPUs of different targets.
pub fn require_one_kind_of_gpu(hosts: &[Host]) -> Result<()> {
    for (first, other) in hosts.iter().tuple_windows() {
        if gfx_targets(&first.selection.gpus) != gfx_targets(&other.selection.gpus) {
            let [first, other] = [first, other]
                .map(|host| format!("{} has {}", host.name, describe(&host.selection.gpus)));
            return Err(Error::environment(format!(
                "the hosts' GPUs differ: {first}, and {other}"
            ))
            .help("choose hosts of one kind, or `--gpus none`"));
        }
    }
    Ok(())
}

fn check_gpus(case: &Case, selection: &GpuSelection, targets: &Targets) -> Result<(), Obstacle> {
    let gpus = &selection.gpus;
    let needed = case.gpus as usize;
    if gpus.len() < needed {
        let fix = if gpus.is_empty() {
            "`rocstack doctor` shows what this host has, and --emulate runs it with no GPU"
        } else {
            "use fewer --ranks, or more --gpus"
        };
        let error = Error::environment(format!(
            "it needs {}, and has {}",
            count(needed, "GPU"),
            describe(gpus)
        ));
        return Err(Obstacle::new(
            error.help(format!("{fix}; or choose another --suite")),
            Cause::TooFewGpus,
        ));
    }
    if let Some(error) = &selection.obstacle {
        return Err(error.clone().into());
    }
    let mut variables = case.launch.env.keys().chain(&case.launch.passed);
    if !variables.any(|name| name == "HSA_OVERRIDE_GFX_VERSION") {
        require_code(gpus, needed, targets)?;
    }
    Ok(())
}

/// The stack must be able to run on all of `gpus`, of which a case needs so many.
fn require_code(gpus: &[Gpu], needed: usize, targets: &Targets) -> Result<()> {
    let Some(Gpu { gfx: missing, .. }) = gpus
        .iter()
        .find(|gpu| gpu.gfx != "unknown" && !targets.can_run_on(&gpu.gfx))
    else {
        return Ok(());
    };
    let message = if targets.supports(missing) {
        format!(
            "the stack has code for {}, but none for this host's {missing}",
            gfx::in_words(&targets.built)
        )
    } else {
        format!(
            "the recipe supports {}, but not this host's {missing}",
            gfx::in_words(&targets.supported)
        )
    };
    // RCCL joins GPUs of one target, so the way out is the largest such set that will do.
    let with_target = |gfx: &str| {
        gpus.iter()
            .filter(|gpu| gpu.gfx == gfx)
            .map(|gpu| gpu.index)
            .collect_vec()
    };
    let merit = |gfx: &&str| {
        (
            with_target(gfx).len() >= needed && targets.can_run_on(gfx),
            with_target(gfx).len(),
        )
    };
    let best = gfx_targets(gpus)
        .into_iter()
        .max_by_key(merit)
        .unwrap_or(missing);
    let mut steps = Vec::new();
    if with_target(best).len() < gpus.len() {
        steps.push(format!(
            "use only the {best} GPUs, with `--gpus {}`",
            with_target(best).iter().join(",")
        ));
    }
    if !targets.can_run_on(best) {
        steps.push(if targets.is_settable && targets.supports(best) {
            format!("build it with `--set gpu_targets={best}` or `--set gpu_targets=auto`")
        } else {
            format!("choose a recipe for {best}: of those that `rocstack init` writes, rocm7.yaml is for the most GPUs")
        });
    }
    Err(Error::environment(message).help(steps.join(", and ")))
}

/// A mount that came with an image or a bundle has no source until the user gives one.
pub fn require_mounts(launch: &Launch) -> Result<()> {
    match launch.mounts.iter().find(|mount| mount.source.is_none()) {
        Some(mount) => Err(Error::input(format!(
            "the bench wants a folder of this host at {}",
            mount.target
        ))
        .help(format!("choose one with `--mount DIR:{}`", mount.target))),
        None => Ok(()),
    }
}

/// Refuses an image that lacks the tools that a launch needs.
pub fn require_tools(launch: &Launch, image: &Image) -> Result<()> {
    let needs = [
        (launch.trace, TRACER, "--trace", "tracer"),
        (launch.emulated.is_some(), EMULATOR, "--emulate", "emulator"),
    ];
    for (is_needed, variable, flag, tool) in needs {
        if is_needed && !image.config.env.contains_key(variable) {
            return Err(Error::input(format!("{flag} needs the {tool} in the image")).help(format!(
                "add a layer that uses images/{tool}.yaml, which `rocstack init` writes, to `image.layers`"
            )));
        }
    }
    Ok(())
}

/// Refuses devices that someone else's image or bundle asks for and the user's `flags` do not grant.
pub fn require_devices<'a>(
    launches: impl IntoIterator<Item = &'a Launch>,
    flags: &RunRequest,
) -> Result<()> {
    let granted = flags.overrides.devices.as_deref().unwrap_or_default();
    match launches
        .into_iter()
        .flat_map(|launch| &launch.devices)
        .find(|device| !granted.contains(device))
    {
        Some(device) => Err(Error::input(format!("the bench wants the device {device}"))
            .help(format!("allow that with `--device {device}`"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::cases;
    use crate::host::{Host, HostFiles, HostInfo};

    fn host(gfx: &[&str]) -> Host {
        let gpu = |(index, gfx): (usize, &&str)| Gpu {
            index,
            gfx: gfx.to_string(),
            render_node: String::new(),
            partitions: 1,
            xgmi_peers: Default::default(),
            unique_id: 0,
        };
        let selection = GpuSelection {
            gpus: gfx.iter().enumerate().map(gpu).collect(),
            ..GpuSelection::default()
        };
        Host {
            selection,
            ..Host::alone(HostInfo::new("/".into(), HostFiles::default()))
        }
    }

    /// For a suite that needs two GPUs, of a stack for gfx90a.
    fn fate(host: &Host, optional: bool, any_host: bool) -> String {
        let case = Case {
            gpus: 2,
            optional,
            any_host,
            ..cases::of_command(Launch::default())
        };
        let targets = Targets {
            built: gfx::listed_in("gfx90a"),
            ..Targets::default()
        };
        match plan(&[case], std::slice::from_ref(host), &targets, false) {
            Ok(planned) => if planned[0].obstacle.is_some() {
                "skips"
            } else {
                "runs"
            }
            .to_owned(),
            Err(error) => error.message,
        }
    }

    #[test]
    fn only_too_few_gpus_skips_an_optional_suite() {
        let mut locked = host(&["gfx90a"; 2]);
        assert_eq!(fate(&locked, false, false), "runs");
        locked.selection.obstacle = Some(Error::environment("no access"));
        assert!(fate(&host(&["gfx90a"]), false, false).contains("needs 2 GPUs, and has 1"));
        assert_eq!(fate(&host(&["gfx90a"]), true, false), "skips");
        for (host, why) in [
            (host(&["gfx942"; 2]), "none for this host's gfx942"),
            (locked, "no access"),
        ] {
            assert!(fate(&host, true, false).contains(why));
            assert_eq!(fate(&host, true, true), "skips");
        }
    }

    #[test]
    fn hosts_must_have_gpus_of_one_kind() {
        assert!(require_one_kind_of_gpu(&[host(&["gfx90a"]), host(&["gfx90a"; 2])]).is_ok());
        assert!(require_one_kind_of_gpu(&[host(&["gfx90a"]), host(&["gfx942"])]).is_err());
    }
}
