//! Seeded properties of every flag of `run` and every key of a suite. The flags are drawn from clap's definitions
//! and the keys from the recipe's schema, so a new one is covered with no edit here.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use clap::{Args, Command, FromArgMatches};
use itertools::Itertools;

use serde_json::{Value, json};

use super::commands::run;
use crate::analysis::push_gate::{self, Allowed, Decision};
use crate::bench::{cases, departures, preflight};
use crate::format::bundle::{BundleManifest, RecordedCase};
use crate::host::Host;
use crate::judge::programs;
use crate::launch::launch_for;
use crate::model::bench::Bench;
use crate::model::case::{Case, PlacedCase};
use crate::model::gfx::GfxTargets;
use crate::model::judgement::{Judgement, Verdict};
use crate::model::proof::{Proof, ProofResult};
use crate::model::report::{CaseResult, Report};
use crate::model::request::RunRequest;
use crate::oci::Digest;
use crate::oci::image::{Env, parse_env};
use crate::recipe::{self, LoadOptions};
use crate::replay::cases::with_flags;
use crate::testing::random::Random;
use crate::testing::samples;

/// Sample values. Each flag and key is tried with the ones that it accepts.
const WORDS: &[&str] = &[
    "1/2",
    "0",
    "1",
    "2",
    "4",
    "8",
    "30s",
    "1h",
    "A=1",
    "A=2",
    "B=1",
    "OF_IMAGE=2",
    "A=1,2",
    "A",
    "s",
    "true",
    "none",
    "osu",
    "rdma",
    "/data",
    "here:/data",
    "-np 1",
    "env N={RANKS}",
];

fn request_of(flags: &[String]) -> Option<RunRequest> {
    thread_local! {
        static RUN: RefCell<Command> = RefCell::new(run::Args::augment_args(Command::new("run")));
    }
    let line = [&["run", "r.yaml"].map(String::from), flags].concat();
    let matches = RUN
        .with_borrow_mut(|run| run.try_get_matches_from_mut(line))
        .ok()?;
    run::Args::from_arg_matches(&matches).ok()?.request().ok()
}

/// For each flag, the ways to write it.
fn flags(matrix: &Path) -> Vec<Vec<Vec<String>>> {
    let own = run::Args::augment_args(Command::default());
    let all = own
        .get_arguments()
        .filter_map(|flag| Some((flag.get_long()?, flag)))
        .collect_vec();
    let mut flags = Vec::new();
    for (name, flag) in all {
        let values = WORDS
            .iter()
            .map(ToString::to_string)
            .chain([matrix.display().to_string()]);
        let mut words = values
            .map(|value| format!("--{name}={value}"))
            .collect_vec();
        if !flag.get_action().takes_values() {
            words = vec![format!("--{name}")];
        }
        // Some flags need another beside them.
        let ways = ["--strict", "--trace", "--slurm", "--kube"]
            .iter()
            .find_map(|other| {
                let with_other = |word: &String| {
                    [word.clone(), other.to_string()]
                        .into_iter()
                        .unique()
                        .collect_vec()
                };
                let alone = words.iter().map(|word| vec![word.clone()]);
                let ways = if *other == "--strict" {
                    alone.collect_vec()
                } else {
                    words.iter().map(with_other).collect_vec()
                };
                let ways = ways
                    .into_iter()
                    .filter(|way| request_of(way).is_some())
                    .collect_vec();
                (!ways.is_empty()).then_some(ways)
            });
        flags.push(ways.unwrap_or_else(|| panic!("none of WORDS suits --{name}")));
    }
    flags
}

fn bench_of(section: &Value, suite: &Value) -> Option<Bench> {
    let (mut section, mut suite) = (section.clone(), suite.clone());
    suite["name"] = "s".into();
    if ["bins", "command", "script"]
        .iter()
        .all(|key| suite.get(key).is_none())
    {
        suite["bins"] = "program".into();
    }
    section["metrics"]["A"] = json!({"regex": "(.)"});
    section["suites"] = json!([suite]);
    let file = tempfile::NamedTempFile::new().unwrap();
    let recipe = json!({"base": {"debian": "trixie"}, "layers": {"s": {}}, "bench": section});
    std::fs::write(&file, recipe.to_string()).unwrap();
    let options = LoadOptions {
        set: &BTreeMap::new(),
        judges: &programs::names(),
        detect_targets: &|| Ok(String::new()),
    };
    Some(recipe::load(file.path(), &options).ok()?.bench)
}

/// For each key of a suite and of its `expect`, the ways to write it.
fn keys() -> Vec<Vec<Value>> {
    let schema = recipe::schema(false).to_value();
    let names = |of: &str| {
        schema["$defs"][of]["properties"]
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect_vec()
    };
    let mut values = Vec::new();
    for word in WORDS {
        values.extend([json!(word), json!({"A": word}), json!({"A": [word, "3"]})]);
    }
    values.extend([json!({"A": {"regex": "(a)"}}), json!({"A": {"min": 1}})]);
    let mut keys = Vec::new();
    for (is_expect, name) in names("Bench")
        .iter()
        .map(|name| (false, name))
        .chain(names("Expect").iter().map(|name| (true, name)))
    {
        if ["suites", "name", "expect"].contains(&name.as_str()) {
            continue;
        }
        let suites = values.iter().map(|value| {
            if is_expect {
                json!({"expect": {name: value}})
            } else {
                json!({name: value})
            }
        });
        let ways = suites
            .filter(|suite| bench_of(&json!({}), suite).is_some())
            .collect_vec();
        assert!(!ways.is_empty(), "none of WORDS suits `{name}`");
        keys.push(ways);
    }
    keys
}

fn hosts(count: usize, gpus: usize) -> Vec<Host> {
    vec![samples::host(&vec!["gfx90a"; gpus]); count]
}

/// The cases as `run` has them just before they start, if all can run.
fn fitted(cases: &[Case], hosts: &[Host]) -> Option<Vec<PlacedCase>> {
    let plan = preflight::plan(cases, hosts, &GfxTargets::default(), true).ok()?;
    let mut placed = Vec::new();
    for (case, placement) in cases.iter().zip(plan) {
        let placement = placement.ok()?;
        placed.push(PlacedCase {
            overrides: departures::overrides(case, &placement, hosts, &parse_env(["OF_IMAGE=1"])),
            launch: launch_for(&case.asked, &placement, &Env::new()),
            case: case.clone(),
            placement,
        });
    }
    Some(placed)
}

struct Drawn {
    bench: Bench,
    flags: Vec<String>,
    request: RunRequest,
    hosts: Vec<Host>,
    cases: Vec<PlacedCase>,
}

/// Calls `check` for each valid run of random keys and flags. `check` returns whether the run has tested anything,
/// and at least `least` runs must have.
fn for_runs(least: usize, check: impl Fn(&Drawn) -> bool) {
    let folder = tempfile::tempdir().unwrap();
    let matrix = folder.path().join("m.json");
    std::fs::write(
        &matrix,
        r#"{"suites": [{"name": "s", "bins": ["program"], "env": ["A=9"]}]}"#,
    )
    .unwrap();
    static KEYS: LazyLock<Vec<Vec<Value>>> = LazyLock::new(keys);
    let flags = flags(&matrix);
    // Most flags are about the machine, so those that reach the request are drawn more often.
    let plain = json!(RunRequest::default());
    let of_request = flags
        .iter()
        .filter(|ways| json!(request_of(&ways[0])) != plain)
        .cloned()
        .collect_vec();
    let flags = [flags, of_request.clone(), of_request].concat();
    let rng = &mut Random(1);
    let mut counted = 0;
    for round in 0..1000 {
        let [section, suite] = [3, 7].map(|most| {
            let keys = draw(rng, &KEYS, most).into_iter();
            Value::Object(
                keys.flat_map(|key| key.as_object().unwrap().clone())
                    .collect(),
            )
        });
        let flags = draw(rng, &flags, 3).concat();
        let hosts = hosts(1 + round % 2, 8);
        if let Some(bench) = bench_of(&section, &suite)
            && let Some(request) = request_of(&flags)
            && let Some(cases) = cases::expand(&bench, &request)
                .ok()
                .and_then(|cases| fitted(&cases, &hosts))
        {
            counted += usize::from(check(&Drawn {
                bench,
                flags,
                request,
                hosts,
                cases,
            }));
        }
    }
    assert!(counted >= least, "only {counted} runs counted");
}

/// Draws from 1 to `most` items of `all`, each written in one of its ways.
fn draw<T: Clone>(rng: &mut Random, all: &[Vec<T>], most: usize) -> Vec<T> {
    let mut below = |count: usize| (rng.uniform() * count as f64) as usize;
    let mut drawn = Vec::new();
    for _ in 0..=below(most) {
        let ways = &all[below(all.len())];
        drawn.push(ways[below(ways.len())].clone());
    }
    drawn
}

/// Whether the gate takes a run in which all of these cases passed.
fn is_pushed(bench: &Bench, cases: &[PlacedCase]) -> bool {
    let digest = Digest::of("image");
    let stack = json!({"format": 1, "rocstack": "", "name": "r", "params": {}, "layers": [], "gfx_targets": [], "bench": bench,
        "base": {"description": "", "key": digest, "packages": []}});
    let passed = |placed: &PlacedCase| CaseResult {
        judgement: Judgement::new(Verdict::Pass),
        proofs: vec![Proof {
            claim: String::new(),
            result: ProofResult::Held,
            evidence: String::new(),
            exception: None,
        }],
        emulated: placed.launch.emulated.is_some(),
        overrides: placed.overrides.clone(),
        ..CaseResult::new(placed.case.id.clone(), placed.case.repeat)
    };
    let report = Report {
        image: serde_json::from_value(json!({"tag": "", "config_digest": digest, "stack": stack}))
            .unwrap(),
        runs: cases.iter().map(passed).collect(),
        ..Report::new("r")
    };
    let decision = push_gate::decide(
        &[("out".into(), report)],
        bench,
        cases::expand,
        &Allowed::default(),
    );
    matches!(decision.unwrap(), Decision::Proved(_))
}

/// A placed case, in the shape of a job of bundle format 2. A key that is not named here keeps the suite's value.
fn as_job(
    PlacedCase {
        case,
        launch,
        placement,
        ..
    }: &PlacedCase,
) -> Value {
    let mut job = json!(case.asked.settings);
    let in_launch_or_limits = "mpi_args wrap launcher ranks ranks_per_host timeout kill_after stall env paths mounts workdir devices memory emulate";
    let keys = job.as_object_mut().unwrap();
    keys.retain(|key, _| !in_launch_or_limits.split(' ').contains(&key.as_str()));
    let settings = &case.asked.settings;
    let settled = json!({
        "suite": case.id.suite, "bin": case.id.bin, "sweep": case.id.sweep, "repeat": case.repeat,
        "launch": launch, "limits": case.asked.limits(), "judge": case.judge, "expect": case.expect(),
        "metrics": case.metrics(), "optional": case.is_optional(), "retries": settings.retries.unwrap_or(0),
        "artifacts": settings.artifacts.clone().unwrap_or_default(), "needs_real_gpus": settings.emulate == Some(false),
        "gpus": case.asked.gpus_on_host(placement.ranks_per_host), "gpus_per_rank": case.asked.gpu_need.per_rank(),
    });
    keys.extend(settled.as_object().unwrap().clone());
    job
}

/// A case's values by their paths, such as `/launch/env/A`, less those that no program can observe.
fn values(case: &PlacedCase) -> BTreeMap<String, Value> {
    fn add(path: String, value: Value, all: &mut BTreeMap<String, Value>) {
        match value {
            Value::Object(keys) if keys.get("secs").is_none() => {
                for (key, value) in keys {
                    add(format!("{path}/{key}"), value, all);
                }
            }
            value => drop(all.insert(path, value)),
        }
    }
    let mut all = BTreeMap::new();
    add(String::new(), as_job(case), &mut all);
    all.retain(|path, _| !["/repeat", "/gpus", "/gpus_per_rank"].contains(&path.as_str()));
    all
}

/// The path of a changed value that could let a failing image pass: any that is not known to be as hard or harder.
fn could_pass(declared: &PlacedCase, ran: &PlacedCase) -> Option<String> {
    let [then, now] = [declared, ran].map(values);
    let is_as_hard = |path: &str| {
        let [then, now] = [&then, &now].map(|values| values.get(path).cloned().unwrap_or_default());
        let seconds = |time: &Value| {
            time["secs"]
                .as_u64()
                .filter(|seconds| *seconds > 0)
                .unwrap_or(u64::MAX)
        };
        match path {
            _ if then == now => true,
            "/launch/mpirun/ranks" => now.as_u64() > then.as_u64(),
            "/launch/gpus_per_rank" => then.is_u64() && now.as_u64() > then.as_u64(),
            "/retries" => now.as_u64() < then.as_u64(),
            "/limits/timeout" | "/limits/stall" => seconds(&now) <= seconds(&then),
            "/expect/tolerance" => now.as_f64() < then.as_f64(),
            "/launch/workdir" => declared.launch.workdir() == ran.launch.workdir(),
            "/launch/mpirun/args" => !ran.launch.is_under_mpirun(),
            "/launch/devices"
            | "/limits/kill_after"
            | "/launch/trace"
            | "/launch/keeps_cores"
            | "/launch/tag_output" => true,
            // A swept value is also in `env`.
            _ => path.starts_with("/launch/env/ROCSTACK_TRACE_") || path.starts_with("/sweep/"),
        }
    };
    then.keys()
        .chain(now.keys())
        .find(|path| !is_as_hard(path))
        .cloned()
}

#[test]
fn no_flags_and_keys_make_a_failing_image_pass_the_push_gate() {
    for_runs(
        100,
        |Drawn {
             bench,
             flags,
             hosts,
             cases,
             ..
         }| {
            let plain = cases::expand(bench, &RunRequest::default()).unwrap();
            let on_these_hosts = fitted(&plain, hosts);
            if let Some(plain) = &on_these_hosts {
                assert!(
                    is_pushed(bench, plain),
                    "a run with no flag is refused: {bench:?}"
                );
            }
            if !is_pushed(bench, cases) {
                return false;
            }
            let as_named = || plain.into_iter().map(samples::placed).collect();
            for declared in on_these_hosts.unwrap_or_else(as_named) {
                let has_its_values = |ran: &&PlacedCase| {
                    declared
                        .case
                        .id
                        .sweep
                        .0
                        .iter()
                        .all(|(name, value)| ran.case.id.sweep.0.get(name) == Some(value))
                };
                let ran = cases
                    .iter()
                    .filter(has_its_values)
                    .find(|ran| ran.case.id.bin == declared.case.id.bin)
                    .unwrap();
                assert_eq!(
                    could_pass(&declared, ran),
                    None,
                    "{flags:?} on {}",
                    json!(bench)
                );
            }
            !flags.is_empty()
        },
    );
}

/// Whether a bundle of format 2 had this one of a case's [`values`]. That format is frozen, so no key is ever added here.
fn is_in_format_2(path: &str) -> bool {
    let (keys, rest) = match path.strip_prefix("/launch") {
        Some(rest) => (
            "argv mpirun env workdir mounts devices memory wants_gpus emulated watch_loader trace wrap gpus_per_rank tag_output keeps_cores",
            rest,
        ),
        None => (
            "suite bin sweep limits optional any_host needs_real_gpus judge expect artifacts metrics retries",
            path,
        ),
    };
    keys.split(' ')
        .any(|key| rest.split('/').nth(1) == Some(key))
}

#[test]
fn a_replay_on_another_host_runs_what_the_first_run_did() {
    for_runs(
        300,
        |Drawn {
             bench,
             flags,
             request,
             cases,
             ..
         }| {
            let recorded = cases
                .iter()
                .map(|placed| RecordedCase::new(&placed.case, placed.placement.ranks()))
                .collect_vec();
            let jobs = cases.iter().map(as_job).collect_vec();
            let stored = json!({"format": 3, "config": null, "bench": bench, "request": request, "published": [], "cases": recorded, "prebuilt": []});
            let without_request = json!({"format": 2, "config": null, "bench": bench, "published": [], "jobs": jobs, "prebuilt": []});
            // The sources of mounts are not stored, and only the observer is shown one rank.
            let mut again = RunRequest::default();
            again.overrides.mounts = cases.first().map(|case| case.launch.mounts.clone());
            again.observe.only_rank = request.observe.only_rank;
            for (stored, is_old) in [(stored, false), (without_request, true)] {
                let manifest = BundleManifest::parse(&stored.to_string()).unwrap();
                let replayed =
                    fitted(&with_flags(&manifest, &again).unwrap(), &hosts(1, 256)).unwrap();
                let first = cases.iter().filter(|placed| placed.case.repeat == 1);
                let stored_values = |case: &PlacedCase| {
                    let mut values = values(case);
                    values.remove("/launch/passed");
                    values.retain(|path, _| !path.starts_with("/launch/emulated/"));
                    if is_old {
                        // Format 2 had no `paths`, and so no variable that is both swept and a path.
                        let names = cases
                            .iter()
                            .flat_map(|placed| placed.case.asked.settings.paths.keys());
                        let with_paths: Vec<_> =
                            names.map(|name| format!("/launch/env/{name}")).collect();
                        values.retain(|path, _| is_in_format_2(path) && !with_paths.contains(path));
                    }
                    values
                };
                assert_eq!(
                    replayed.iter().map(stored_values).collect_vec(),
                    first.map(stored_values).collect_vec(),
                    "{flags:?}, old: {is_old}"
                );
            }
            true
        },
    );
}

#[test]
fn a_suggested_command_asks_for_the_same_cases() {
    for_runs(300, |Drawn { flags, request, .. }| {
        let mut expected = request.clone();
        // The suggested command settles these for itself, and gets its hosts from other flags.
        expected.select = Default::default();
        (
            expected.overrides.retries,
            expected.tolerance,
            expected.nodes,
        ) = (None, None, None);
        expected.overrides.sweep.clear();
        let args = super::args::run::to_args(request);
        assert_eq!(json!(request_of(&args)), json!(expected), "{flags:?}");
        true
    });
}

#[test]
fn the_flags_are_consistent() {
    <super::Cli as clap::CommandFactory>::command().debug_assert();
}
