//! Seeded properties of every flag of `run` and every key of a suite. Both are drawn from their definitions, so a new
//! one is covered with no edit here.

mod draw;

use std::collections::BTreeMap;

use itertools::Itertools;

use serde_json::{Value, json};

use self::draw::{Drawn, fitted, for_runs, hosts, request_of};
use crate::analysis::push_gate::{self, Allowed, Decision};
use crate::bench::cases;
use crate::format::bundle::{BundleManifest, RecordedCase};
use crate::model::bench::Bench;
use crate::model::case::PlacedCase;
use crate::model::judgement::{Judgement, Verdict};
use crate::model::proof::{Proof, ProofResult};
use crate::model::report::{CaseResult, Report};
use crate::model::request::RunRequest;
use crate::oci::Digest;
use crate::replay::cases::with_flags;
use crate::testing::samples;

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
