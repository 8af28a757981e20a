//! Counts the ranks and GPUs that a workload gets on some hosts, or says why it cannot run there. No other code
//! counts them.

use itertools::Itertools;

use super::{emulation, needs};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::model::bench::MAX_RANKS;
use crate::model::case::Case;
use crate::model::gfx::{self, GfxTargets};
use crate::model::host::{Gpu, describe, gfx_targets};
use crate::model::workload::{Placement, Workload};
use crate::text::count;

/// Why a workload cannot run on some hosts.
pub struct Obstacle {
    pub error: Box<Error>,
    cause: Cause,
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

    /// Whether this obstacle skips `case`, instead of failing the run.
    pub fn skips(&self, case: &Case, strict: bool) -> bool {
        // An emulated case never lacks GPUs, so being optional is no reason to skip it.
        if case.asked.is_emulated {
            return self.cause == Cause::NotEmulated;
        }
        let is_lacking = matches!(self.cause, Cause::TooFewGpus | Cause::LacksFeature);
        case.is_optional() && !strict && (is_lacking || case.asked.settings.any_host)
    }

    /// The reason for a report. Where GPUs go unused, it says how to use them.
    pub fn reason(&self) -> String {
        match &self.error.help {
            Some(help) if self.cause == Cause::Other => format!("{}; {help}", self.error),
            _ => self.error.to_string(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    TooFewGpus,
    /// The host has too old a kernel, or no RDMA adapter.
    LacksFeature,
    NotEmulated,
    Other,
}

/// Counts the ranks, and checks that the hosts' GPUs and the stack's `targets` will do for them.
pub fn place(
    workload: &Workload,
    hosts: &[Host],
    targets: &GfxTargets,
) -> Result<Placement, Obstacle> {
    if workload.is_emulated && workload.settings.emulate == Some(false) {
        return Err(Obstacle::new(
            Error::input("its suite has `emulate: false`"),
            Cause::NotEmulated,
        ));
    }
    let mut placement = count_ranks(workload, hosts)?;
    let hosts = &hosts[..hosts.len().min(placement.hosts as usize)];
    let needed = workload.gpus_on_host(placement.ranks_per_host);
    if workload.is_emulated {
        let gpus = emulation::gpus_for(needed, placement.ranks_per_host, targets)?;
        placement.emulated = Some(gpus);
        return Ok(placement);
    }
    for host in hosts {
        if let Err(mut obstacle) = check_host(workload, needed as usize, host, targets) {
            if host.is_in_cluster() {
                obstacle.error.message = format!("on {}, {}", host.name, obstacle.error);
            }
            return Err(obstacle);
        }
    }
    if needed > 0 {
        require_one_kind_of_gpu(hosts)?;
    }
    Ok(placement)
}

fn check_host(
    workload: &Workload,
    needed: usize,
    host: &Host,
    targets: &GfxTargets,
) -> Result<(), Obstacle> {
    if needed > 0 {
        check_gpus(workload, needed, host, targets)?;
    }
    // With no GPU, RCCL does not run, whatever its variables say.
    if workload.wants_gpus() && !host.selection.gpus.is_empty() {
        needs::require_features(workload, &host.info)
            .map_err(|error| Obstacle::new(error, Cause::LacksFeature))?;
    }
    Ok(())
}

/// A placement to show, even for a workload that cannot run on the hosts.
pub fn place_regardless(workload: &Workload, hosts: &[Host]) -> Placement {
    count_ranks(workload, hosts).unwrap_or_else(|_| Placement::nominal(workload))
}

/// Only counts, and checks no GPU.
pub fn count_ranks(workload: &Workload, hosts: &[Host]) -> Result<Placement, Obstacle> {
    let hosts = if workload.has_launcher() {
        hosts
    } else {
        hosts.get(..1).unwrap_or_default()
    };
    let host_count = (hosts.len() as u32).max(1);
    let fewest_gpus = if workload.is_emulated {
        // The emulator has as many as the ranks can use.
        let ranks = workload.ranks().div_ceil(host_count);
        ranks.saturating_mul(workload.gpu_share().unwrap_or(1))
    } else {
        let counts = hosts.iter().map(|host| host.selection.gpus.len() as u32);
        counts.min().unwrap_or(0)
    };
    let lacks_gpus = fewest_gpus == 0 && workload.gpu_need.on_host(1) > 0;
    let cause = if lacks_gpus {
        Cause::TooFewGpus
    } else {
        Cause::Other
    };
    let ranks_per_host = ranks_per_host(workload, host_count, fewest_gpus)
        .map_err(|error| Obstacle::new(error, cause))?;
    Ok(Placement {
        hosts: host_count,
        ranks_per_host,
        gpus: hosts
            .first()
            .map(|host| host.selection.gpus.clone())
            .unwrap_or_default(),
        has_rdma: hosts.iter().all(|host| host.info.has_working_rdma),
        ..Placement::nominal(workload)
    })
}

/// The ranks on each of `hosts` hosts that have at least `gpus` GPUs.
pub fn ranks_per_host(workload: &Workload, hosts: u32, gpus: u32) -> Result<u32> {
    if !workload.has_launcher() {
        return Ok(1);
    }
    let per_host = spread(workload, hosts, gpus)?;
    let ranks = per_host.saturating_mul(hosts);
    if ranks > MAX_RANKS {
        return Err(Error::input(format!("that is over {MAX_RANKS} ranks")));
    }
    match workload.observe.only_rank {
        Some(rank) if rank >= ranks => Err(Error::input(format!(
            "--only-rank {rank}: the last rank is {}",
            ranks.saturating_sub(1)
        ))),
        Some(_) if !workload.is_under_mpirun() => {
            Err(Error::input("--only-rank needs mpirun as the launcher"))
        }
        _ => Ok(per_host),
    }
}

fn spread(workload: &Workload, hosts: u32, gpus: u32) -> Result<u32> {
    let hosts_in_words = count(hosts as usize, "host");
    let ranks = workload.ranks();
    match (workload.settings.ranks, workload.settings.ranks_per_host, workload.gpu_share()) {
        (Some(_), Some(each), _) if each.saturating_mul(hosts) != ranks => {
            Err(Error::input(format!("{ranks} ranks are not {each} per host on {hosts_in_words}"))
            .help("give only one of `ranks` and `ranks_per_host`, as a key or a flag, or use as many hosts as they imply"))
        }
        (_, Some(each), _) => Ok(each),
        // With too few GPUs for one rank, let `check_gpus` report the lack.
        (None, None, Some(each)) if gpus <= each => Ok(1),
        (None, None, Some(each)) if gpus.is_multiple_of(each) => Ok(gpus / each),
        (None, None, Some(each)) => Err(Error::input(format!(
            "{gpus} GPUs on a host do not divide by --gpus-per-rank {each}"
        ))
        .help("choose fewer with --gpus, or give --ranks-per-host")),
        _ if ranks.is_multiple_of(hosts) => Ok(ranks / hosts),
        _ => Err(Error::input(format!(
            "{} cannot be spread evenly over {hosts_in_words}",
            count(ranks as usize, "rank")
        ))
        .help(format!(
            "give --ranks {}, or --ranks-per-host",
            ranks.next_multiple_of(hosts)
        ))),
    }
}

/// The real GPUs to ask a scheduler for on each of `hosts` hosts.
pub fn gpus_to_request(workload: &Workload, hosts: u32) -> u32 {
    if !workload.wants_real_gpus() {
        return 0;
    }
    workload.gpus_on_host(ranks_to_request(workload, hosts))
}

/// The most ranks that a workload has on each of so many `hosts`.
pub fn ranks_to_request(workload: &Workload, hosts: u32) -> u32 {
    let named = workload
        .settings
        .ranks_per_host
        .filter(|_| workload.has_launcher());
    named.unwrap_or(workload.ranks().div_ceil(hosts.max(1)))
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

fn check_gpus(
    workload: &Workload,
    needed: usize,
    host: &Host,
    targets: &GfxTargets,
) -> Result<(), Obstacle> {
    let gpus = &host.selection.gpus;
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
    if let Some(error) = &host.selection.obstacle {
        return Err(error.clone().into());
    }
    let env = &workload.settings.env;
    if !env.contains_key("HSA_OVERRIDE_GFX_VERSION") {
        require_code(gpus, needed, targets)?;
    }
    Ok(())
}

/// Requires device code for all of `gpus`. `needed` is how many the case takes, and only shapes the advice.
fn require_code(gpus: &[Gpu], needed: usize, targets: &GfxTargets) -> Result<()> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::bench::Settings;
    use crate::testing::samples::host;

    /// Places a suite of 4 ranks on hosts with 8 GPUs, with these flags.
    fn fit(
        hosts: usize,
        ranks: Option<u32>,
        ranks_per_host: Option<u32>,
        gpus_per_rank: Option<u32>,
    ) -> String {
        let mut suite = Workload::default();
        suite.settings.ranks = Some(4);
        let asked = suite.with(Settings {
            ranks,
            ranks_per_host,
            gpus_per_rank,
            ..Settings::default()
        });
        match count_ranks(&asked, &vec![host(&["gfx90a"; 8]); hosts]) {
            Ok(placement) => format!("{} of {}", placement.ranks_per_host, placement.ranks()),
            Err(obstacle) => obstacle.error.message,
        }
    }

    #[test]
    fn counts_divide_or_are_refused() {
        assert_eq!(fit(2, None, None, None), "2 of 4");
        assert_eq!(
            fit(3, None, None, None),
            "4 ranks cannot be spread evenly over 3 hosts"
        );
        assert_eq!(fit(3, None, Some(2), None), "2 of 6");
        assert_eq!(fit(3, Some(6), Some(2), Some(3)), "2 of 6");
        assert_eq!(
            fit(3, Some(4), Some(2), None),
            "4 ranks are not 2 per host on 3 hosts"
        );
        assert_eq!(fit(3, None, None, Some(2)), "4 of 12");
        assert_eq!(
            fit(3, None, None, Some(3)),
            "8 GPUs on a host do not divide by --gpus-per-rank 3"
        );
        assert_eq!(
            fit(1000, None, Some(1000), None),
            "that is over 65536 ranks"
        );
    }

    #[test]
    fn hosts_must_have_gpus_of_one_kind() {
        assert!(require_one_kind_of_gpu(&[host(&["gfx90a"]), host(&["gfx90a"; 2])]).is_ok());
        assert!(require_one_kind_of_gpu(&[host(&["gfx90a"]), host(&["gfx942"])]).is_err());
    }
}
