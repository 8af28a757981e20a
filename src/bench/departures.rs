//! How a case that runs differs from the one that its recipe declares. This compares values and not flags, so
//! a new flag cannot slip past it.

use serde_json::{Map, Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;

use super::place::count_ranks;
use crate::host::Host;
use crate::model::bench::Settings;
use crate::model::case::Case;
use crate::model::launch::DEFAULT_WORKDIR;
use crate::model::workload::{Placement, Workload};
use crate::oci::image::Env;

/// Variables that name a host's own devices, or only add to a log. Adding one is no override, unless the suite or the
/// image sets it.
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
    /// A case that fails as declared may pass with this departure.
    pub is_easier: bool,
}

/// The keys that [`between`] has a rule for. A change of any other key is taken to make a case easier.
const KEYS_WITH_RULES: [&str; 15] = [
    // These two only decide whether a case runs, and not how.
    "optional",
    "any_host",
    "ranks",
    "ranks_per_host",
    "gpus_per_rank",
    "mpi_args",
    "timeout",
    "stall",
    "kill_after",
    "retries",
    "expect",
    "workdir",
    "devices",
    "env",
    "mounts",
];

/// A case's overrides on `hosts`: the departures after which its pass does not prove what its recipe declares.
pub fn overrides(
    case: &Case,
    placement: &Placement,
    hosts: &[Host],
    image: &Env,
) -> BTreeSet<String> {
    let Case {
        declared, asked, ..
    } = case;
    let as_declared = count_ranks(declared, hosts).ok();
    // If the declared case does not fit these hosts, the number of ranks that it names stands.
    let ranks = as_declared
        .as_ref()
        .map_or(declared.ranks(), Placement::ranks);
    let mut found = between(declared, asked, [ranks, placement.ranks()], image);
    if declared.settings.ranks_per_host.is_some() && asked.has_launcher() {
        let differs =
            as_declared.is_none_or(|then| then.ranks_per_host != placement.ranks_per_host);
        found.add("--ranks-per-host", differs, true);
    }
    found.add("--matrix", case.is_from_matrix, true);
    let easier = found.0.into_iter().filter(|each| each.is_easier);
    easier.map(|each| each.name).collect()
}

/// How `ran` differs from `declared`. `ranks` has the declared count first, and `image` has the image's own variables.
pub fn between(declared: &Workload, ran: &Workload, ranks: [u32; 2], image: &Env) -> Departures {
    let mut found = Departures::default();
    let [then, now] = [&declared.settings, &ran.settings];
    found.add("--args", ran.argv != declared.argv, true);
    found.add_count("--ranks", ranks);
    if ran.is_under_mpirun() {
        let [then, now] = [then, now].map(|each| each.mpi_args.as_deref().unwrap_or_default());
        let is_easier = !now.strip_prefix(then).is_some_and(only_binds);
        found.add("--mpi-args", now != then, is_easier);
    }
    // With no share of its own, a rank sees every GPU.
    let shares = [declared, ran].map(|each| each.gpu_share().unwrap_or(u32::MAX));
    found.add_count("--gpus-per-rank", shares);
    let workdirs = [then, now].map(|each| each.workdir.as_deref().unwrap_or(DEFAULT_WORKDIR));
    found.add("--workdir", workdirs[1] != workdirs[0], true);
    found.add("--device", now.devices != then.devices, false);
    found.add_variables(then, now, image);
    found.add_mounts(then, now);

    let limits = [declared, ran].map(Workload::limits);
    let or_endless =
        |time: Option<Duration>| time.filter(|time| !time.is_zero()).unwrap_or(Duration::MAX);
    let timeouts = limits.map(|each| or_endless(Some(each.timeout)));
    found.add_limit("--timeout", timeouts);
    found.add_limit("--stall", limits.map(|each| or_endless(each.stall)));
    let graces = limits.map(|each| each.kill_after);
    found.add("--kill-after", graces[1] != graces[0], false);
    let retries = [then, now].map(|each| each.retries.unwrap_or(0));
    found.add_limit("--retries", retries);
    let mut expects = [then, now].map(|each| each.expect.clone().unwrap_or_default());
    let tolerances = expects.each_mut().map(|each| each.tolerance.take());
    found.add_limit("--tolerance", tolerances);
    found.add("--expect", json!(expects[1]) != json!(expects[0]), true);

    let [then, now] = [json!(then), json!(now)];
    let objects = [&then, &now].into_iter().filter_map(Value::as_object);
    for key in objects.flat_map(Map::keys).unique() {
        if !KEYS_WITH_RULES.contains(&key.as_str()) {
            let flag = format!("--{}", key.replace('_', "-"));
            found.add(&flag, now[key] != then[key], true);
        }
    }
    found
}

#[derive(Default)]
pub struct Departures(pub Vec<Departure>);

impl Departures {
    pub fn add(&mut self, name: &str, differs: bool, is_easier: bool) {
        let name = name.to_owned();
        self.0
            .extend(differs.then_some(Departure { name, is_easier }));
    }

    /// A lower count is easier.
    fn add_count(&mut self, name: &str, [declared, ran]: [u32; 2]) {
        self.add(name, ran != declared, ran < declared);
    }

    /// A higher limit is easier.
    fn add_limit<T: PartialOrd>(&mut self, name: &str, [declared, ran]: [T; 2]) {
        self.add(name, ran != declared, ran > declared);
    }

    fn add_variables(&mut self, declared: &Settings, ran: &Settings, image: &Env) {
        let names: BTreeSet<_> = declared.env.keys().chain(ran.env.keys()).collect();
        for name in names {
            // `None` is not set at all, and `Some(None)` is passed through.
            let [then, now] = [declared, ran].map(|each| {
                let own = each.env.get(name).map(Option::as_ref);
                own.or(image.get(name).map(Some))
            });
            // A new variable is an override too, because nothing can tell which variables a program reads.
            let only_fits_host = HOST_VARIABLES.contains(&name.as_str()) && then.is_none();
            self.add(&format!("--env {name}"), now != then, !only_fits_host);
        }
    }

    fn add_mounts(&mut self, declared: &Settings, ran: &Settings) {
        for mount in ran.mounts.iter().flatten() {
            let mut same_target = declared.mounts.clone().unwrap_or_default();
            same_target.retain(|own| own.target == mount.target);
            let differs = same_target
                .iter()
                .all(|own| own.read_only != mount.read_only);
            let was_writable = same_target.iter().any(|own| !own.read_only);
            self.add(&format!("--mount {}", mount.target), differs, !was_writable);
        }
    }

    /// "--ranks, --env A".
    pub fn in_words(&self) -> String {
        self.0.iter().map(|each| &each.name).unique().join(", ")
    }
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
