//! Draws runs at random, with flags from clap's definitions and keys from the recipe's schema.

use crate::bench::{cases, departures, preflight};
use crate::cli::commands::run;
use crate::host::Host;
use crate::judge::programs;
use crate::launch::launch_for;
use crate::model::bench::Bench;
use crate::model::case::{Case, PlacedCase};
use crate::model::gfx::GfxTargets;
use crate::model::request::RunRequest;
use crate::oci::image::{Env, parse_env};
use crate::recipe::{self, LoadOptions};
use crate::testing::random::Random;
use crate::testing::samples;
use clap::{Args, Command, FromArgMatches};
use itertools::Itertools;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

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

pub fn request_of(flags: &[String]) -> Option<RunRequest> {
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
        latest: &|_| unreachable!(),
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

pub fn hosts(count: usize, gpus: usize) -> Vec<Host> {
    vec![samples::host(&vec!["gfx90a"; gpus]); count]
}

/// The cases as `run` has them just before they start, if all can run.
pub fn fitted(cases: &[Case], hosts: &[Host]) -> Option<Vec<PlacedCase>> {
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

pub struct Drawn {
    pub bench: Bench,
    pub flags: Vec<String>,
    pub request: RunRequest,
    pub hosts: Vec<Host>,
    pub cases: Vec<PlacedCase>,
}

/// Calls `check` for each valid run of random keys and flags. `check` returns whether the run has tested anything,
/// and at least `least` runs must have.
pub fn for_runs(least: usize, check: impl Fn(&Drawn) -> bool) {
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
