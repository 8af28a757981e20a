//! How a case that runs differs from the one that its recipe declares. This compares values and not flags, so
//! a new flag cannot slip past it.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;

use crate::model::case::{Case, Launch, Limits};
use crate::oci::image::Env;

/// These name a host's own devices, or only add to a log. One may be added where neither suite nor image sets it.
const HOST_VARIABLES: [&str; 12] = [
    "NCCL_SOCKET_IFNAME",
    "NCCL_IB_HCA",
    "NCCL_IB_GID_INDEX",
    "NCCL_IB_TC",
    "NCCL_IB_SL",
    "GLOO_SOCKET_IFNAME",
    "UCX_NET_DEVICES",
    "UCX_IB_GID_INDEX",
    "NCCL_DEBUG",
    "NCCL_DEBUG_SUBSYS",
    "ROCSTACK_TRACE_PERMIT",
    "ROCSTACK_TRACE_REJECT",
];

pub struct Departure {
    /// The flag that sets the value, and the variable or mount if it has one: `--env NCCL_ALGO`.
    pub name: String,
    /// What fails as it is declared may pass like this.
    pub is_easier: bool,
}

/// A case's `overrides`: the departures after which its pass does not prove what its recipe declares.
pub fn overrides(case: &Case, image: &Env) -> BTreeSet<String> {
    let mut names = case.overrides.clone();
    if let Some(declared) = &case.declared {
        let easier = between(declared, case, image)
            .into_iter()
            .filter(|each| each.is_easier);
        names.extend(easier.map(|each| each.name));
    }
    names
}

/// `image` has the image's own variables.
pub fn between(declared: &Case, ran: &Case, image: &Env) -> Vec<Departure> {
    // No `..`, so that a new field has to be put in one group or the other.
    let Case {
        launch,
        limits: Limits {
            timeout,
            kill_after,
            stall,
        },
        retries,
        expect,
        // These have no flag, or follow from `launch`.
        suite: _,
        bin: _,
        sweep: _,
        repeat: _,
        spread: _,
        gpus: _,
        gpus_per_rank: _,
        optional: _,
        any_host: _,
        emulated_args: _,
        needs_real_gpus: _,
        judge: _,
        artifacts: _,
        metrics: _,
        junit: _,
        overrides: _,
        declared: _,
        ignored: _,
    } = declared;
    let mut found = of_launches(launch, &ran.launch, image);
    let mut compare = |name: &str, differs: bool, is_easier: bool| {
        let name = name.to_owned();
        found.extend(differs.then_some(Departure { name, is_easier }));
    };
    let limit =
        |time: Option<Duration>| time.filter(|time| !time.is_zero()).unwrap_or(Duration::MAX);
    for (name, declared, ran) in [
        ("--timeout", Some(*timeout), Some(ran.limits.timeout)),
        ("--stall", *stall, ran.limits.stall),
    ] {
        compare(
            name,
            limit(ran) != limit(declared),
            limit(ran) > limit(declared),
        );
    }
    compare("--kill-after", ran.limits.kill_after != *kill_after, false);
    compare("--retries", ran.retries != *retries, ran.retries > *retries);
    let tolerance = ran.expect.tolerance;
    compare(
        "--tolerance",
        tolerance != expect.tolerance,
        tolerance > expect.tolerance,
    );
    found
}

fn of_launches(declared: &Launch, ran: &Launch, image: &Env) -> Vec<Departure> {
    let Launch {
        argv,
        mpirun,
        env,
        passed,
        workdir: _,
        mounts,
        devices,
        gpus_per_rank,
        // These have no flag.
        paths: _,
        memory: _,
        wants_gpus: _,
        wrap: _,
        // A report says by itself that it was emulated.
        emulated: _,
        // These only observe.
        watch_loader: _,
        trace: _,
        tag_output: _,
        keeps_cores: _,
        mpi: _,
        watch: _,
    } = declared;
    let mut found = Vec::new();
    let mut compare = |name: &str, differs: bool, is_easier: bool| {
        let name = name.to_owned();
        found.extend(differs.then_some(Departure { name, is_easier }));
    };
    compare("--args", ran.argv != *argv, true);
    compare(
        "--ranks",
        ran.ranks() != declared.ranks(),
        ran.ranks() < declared.ranks(),
    );
    if let (Some(declared), Some(ran)) = (mpirun, &ran.mpirun) {
        let only_binds = ran
            .args
            .strip_prefix(&declared.args[..])
            .is_some_and(only_binds);
        compare(
            "--mpi-args",
            declared.other.is_none() && ran.args != declared.args,
            !only_binds,
        );
    }
    // With no share of its own, a rank sees every GPU.
    let [declared_share, share] =
        [*gpus_per_rank, ran.gpus_per_rank].map(|each| each.unwrap_or(u32::MAX));
    compare(
        "--gpus-per-rank",
        share != declared_share,
        share < declared_share,
    );
    compare("--workdir", ran.workdir() != declared.workdir(), true);
    compare("--device", ran.devices != *devices, false);

    let names: BTreeSet<_> = env
        .keys()
        .chain(passed)
        .chain(ran.env.keys())
        .chain(&ran.passed)
        .collect();
    for name in names {
        let value = |launch: &Launch| match launch.passed.contains(name) {
            true => None,
            false => Some(launch.env.get(name).or(image.get(name)).cloned()),
        };
        let only_fits_host =
            HOST_VARIABLES.contains(&name.as_str()) && value(declared) == Some(None);
        compare(
            &format!("--env {name}"),
            value(ran) != value(declared),
            !only_fits_host,
        );
    }
    for mount in &ran.mounts {
        let is_declared = mounts
            .iter()
            .any(|own| own.target == mount.target && own.read_only == mount.read_only);
        let was_writable = mounts
            .iter()
            .any(|own| own.target == mount.target && !own.read_only);
        compare(
            &format!("--mount {}", mount.target),
            !is_declared,
            !was_writable,
        );
    }
    found
}

/// Whether these arguments of mpirun only say which CPUs a rank may use.
fn only_binds(args: &[String]) -> bool {
    let mut words = args.iter().map(|word| word.trim_start_matches('-'));
    while let Some(word) = words.next() {
        match word.split_once('=').map_or(word, |(name, _)| name) {
            "bind-to" if !word.contains('=') => drop(words.next()),
            "bind-to" | "oversubscribe" | "use-hwthread-cpus" | "report-bindings" => {}
            _ => return false,
        }
    }
    true
}

/// "--ranks, --env A".
pub fn in_words(departures: &[Departure]) -> String {
    departures.iter().map(|each| &each.name).unique().join(", ")
}
