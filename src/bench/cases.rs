//! Expands the bench section and the command line into cases.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;

use super::judges::rccl;
use super::options::{CaseOptions, file_name, set_variable, with_log_dir};
use super::{judges, matrix};
use crate::error::{Error, Result};
use crate::format::Name;
use crate::format::bench::{Bench, Launcher, Program, Settings, Suite};
use crate::format::bench::{MAX_RETRIES, MAX_SWEEP};
use crate::format::case::{Case, Launch, Limits, Mpirun};
use crate::format::point::{Point, combinations};
use crate::text::secrets::{hidden_names, scrub};
use crate::text::{printable, size};

const DEFAULT_LIMITS: Limits = Limits {
    timeout: Duration::from_secs(600),
    kill_after: Duration::from_secs(30),
    stall: None,
};
/// The `bin` of a suite that has a `script`, and that script's `$0`.
const SCRIPT: &str = "script";
/// The most memory that a run's cases may take.
const MAX_WEIGHT: usize = 128 << 20;

/// The cases to run, repeats included.
pub fn expand(bench: &Bench, options: &CaseOptions) -> Result<Vec<Case>> {
    let mut bench = match &options.matrix {
        Some(file) => matrix::read(file, &bench.defaults, options.ranks)?,
        None => bench.clone(),
    };
    let replaces_args = options
        .args
        .as_ref()
        .is_some_and(|args| *args != bench.defaults.args);
    if let Some(args) = &options.args {
        bench.defaults.args = args.clone();
    }
    let mut cases = Vec::new();
    let mut total_weight = 0;
    for suite in &bench.suites {
        let mut settings = suite.settings.clone().over(&bench.defaults);
        let has_bins = matches!(settings.program, Some(Program::Bins(_)));
        let overrides = [
            ("--matrix", options.matrix.is_some()),
            ("--args", replaces_args && has_bins),
        ];
        let overrides = overrides
            .iter()
            .filter(|(_, is_given)| *is_given)
            .map(|(flag, _)| flag.to_string())
            .collect_vec();
        for sweep in sweep_points(&suite.name, &settings, options)? {
            settings.env.extend(
                sweep
                    .0
                    .iter()
                    .map(|(name, value)| (name.clone(), Some(value.clone()))),
            );
            settings
                .debug_env
                .retain(|name, _| !sweep.0.contains_key(name));
            for argv in commands(&settings) {
                let mut case = new_case(&suite.name, &settings, argv, options);
                case.sweep = sweep.clone();
                case.overrides.extend(overrides.clone());
                case.ignored
                    .extend(ignored_settings(suite, &settings, &case.launch, options));
                check(&case)?;
                total_weight += weight(&case);
                check_weight(total_weight)?;
                cases.push(case);
            }
        }
    }
    repeated(&options.select(cases)?, options.repeat)
}

/// Each case `repeat` times. They run in whole rounds, so that a slow minute does not hit one bench alone.
pub fn repeated(cases: &[Case], repeat: u32) -> Result<Vec<Case>> {
    let rounds = repeat.max(1);
    check_weight(
        cases
            .iter()
            .map(weight)
            .sum::<usize>()
            .saturating_mul(rounds as usize),
    )?;
    let mut repeats = Vec::new();
    for repeat in 1..=rounds {
        repeats.extend(cases.iter().map(|case| Case {
            repeat,
            ..case.clone()
        }));
    }
    Ok(repeats)
}

/// `--sweep` replaces an axis, and `--env` leaves it one value.
fn sweep_points(suite: &str, settings: &Settings, options: &CaseOptions) -> Result<Vec<Point>> {
    let mut axes = settings.sweep.clone();
    axes.extend(options.sweep.clone());
    for (name, value) in &options.env {
        if options.sweep.contains_key(name) {
            return Err(Error::input(format!("--env and --sweep both set {name}")));
        }
        match (axes.get_mut(name), value) {
            (Some(values), Some(value)) => *values = vec![value.clone()],
            _ => drop(axes.remove(name)),
        }
    }
    combinations(&axes, MAX_SWEEP).ok_or_else(|| {
        Error::input(format!(
            "the sweep of `{}` has over {MAX_SWEEP} combinations",
            printable(suite)
        ))
    })
}

/// A command that is no suite's. It needs no GPUs but those that its ranks are given.
pub fn of_command(launch: Launch) -> Case {
    let settings = Settings {
        gpus: Some(0),
        ..Settings::default()
    };
    Case {
        launch,
        ..new_case("", &settings, Vec::new(), &CaseOptions::default())
    }
}

/// Refuses a case from an image or a bundle that no recipe could have given to this rocstack.
pub fn check(case: &Case) -> Result<()> {
    if !judges::names().contains(&case.judge.as_str()) {
        return Err(Error::input(format!(
            "this rocstack has no judge `{}`",
            printable(&case.judge)
        ))
        .help("upgrade rocstack"));
    }
    if case.retries > MAX_RETRIES {
        return Err(Error::input(format!(
            "a bench cannot have {} retries",
            case.retries
        )));
    }
    case.launch.check()
}

/// A published image or a bundle has no secret's value, and a case must not run with its stand-in.
pub fn require_secrets(case: &Case) -> Result<()> {
    let json = serde_json::to_string(case)?;
    let Some(name) = hidden_names(&json).pop_first().map(printable) else {
        return Ok(());
    };
    let is_variable = case.launch.env.contains_key(&*name);
    let flag = if is_variable { "--env" } else { "--set" };
    Err(Error::input(format!(
        "the suite `{}` needs the secret {name}, which is never stored",
        printable(&case.suite)
    ))
    .help(format!("give it again with {flag} {name}=VALUE")))
}

/// Names the files of the case that is at `index` in its run.
pub fn file_stem(case: &Case, index: usize) -> String {
    let mut stem = format!(
        "{:02}-{}-{}",
        index + 1,
        Name::from_lossy(&scrub(&case.suite)),
        Name::from_lossy(file_name(&scrub(&case.bin)))
    );
    if !case.sweep.is_empty() {
        stem += &format!(
            "-{}",
            Name::from_lossy(&scrub(&case.sweep.0.values().join(" ")).replace(' ', "-"))
        );
        // A file's name has at most 255 bytes, and these are ASCII.
        stem.truncate(230);
    }
    stem
}

/// `argv` with the container settings of `settings`.
pub fn new_launch(settings: &Settings, argv: &[String], debug: bool) -> Launch {
    let mpirun = |other| Mpirun {
        ranks: settings.ranks.unwrap_or(1),
        args: settings.mpi_args.clone().unwrap_or_default(),
        other,
    };
    let mut launch = Launch {
        argv: argv.iter().map(|word| with_log_dir(word)).collect(),
        mpirun: match &settings.launcher {
            Some(Launcher::None) => None,
            Some(Launcher::Other(argv)) => Some(mpirun(Some(argv.clone()))),
            Some(Launcher::Mpirun) | None => Some(mpirun(None)),
        },
        wrap: settings.wrap.clone().unwrap_or_default(),
        paths: settings.paths.clone(),
        workdir: settings.workdir.clone(),
        mounts: settings.mounts.clone().unwrap_or_default(),
        devices: settings.devices.clone().unwrap_or_default(),
        memory: settings.memory,
        wants_gpus: settings.gpus != Some(0),
        ..Launch::default()
    };
    let mut env = settings.env.iter().collect_vec();
    if debug {
        env.extend(&settings.debug_env);
    }
    for (name, value) in env {
        set_variable(&mut launch, name, value.as_deref());
    }
    launch
}

fn commands(settings: &Settings) -> Box<dyn Iterator<Item = Vec<String>> + '_> {
    match &settings.program {
        Some(Program::Bins(bins)) => Box::new(
            bins.iter()
                .map(|bin| [std::slice::from_ref(bin), &settings.args].concat()),
        ),
        Some(Program::Command(argv)) => Box::new(std::iter::once(argv.clone())),
        Some(Program::Script(script)) => {
            let argv = ["bash", "-euo", "pipefail", "-c", script, SCRIPT];
            Box::new(std::iter::once(argv.map(String::from).into()))
        }
        None => Box::new(std::iter::empty()),
    }
}

fn new_case(suite: &str, settings: &Settings, argv: Vec<String>, options: &CaseOptions) -> Case {
    let bin = match settings.program {
        Some(Program::Script(_)) => SCRIPT.to_owned(),
        _ => argv.first().cloned().unwrap_or_default(),
    };
    let expect = settings.expect.clone().unwrap_or_default();
    let launch = Launch {
        watch_loader: !expect.libraries.is_empty(),
        ..new_launch(settings, &argv, options.debug)
    };
    let default_judge = judges::for_program(file_name(&bin));
    let gpus_per_rank = (default_judge == rccl::KIND.name && settings.gpus.is_none())
        .then(|| rccl_tests_gpus(&argv));
    let mut case = Case {
        suite: suite.to_owned(),
        repeat: 1,
        limits: Limits {
            timeout: settings.timeout.unwrap_or(DEFAULT_LIMITS.timeout),
            kill_after: settings.kill_after.unwrap_or(DEFAULT_LIMITS.kill_after),
            stall: settings.stall,
        },
        gpus: settings
            .gpus
            .unwrap_or(launch.ranks().saturating_mul(gpus_per_rank.unwrap_or(0))),
        gpus_per_rank,
        optional: settings.optional.unwrap_or(false),
        any_host: settings.any_host,
        emulated_args: settings.emulated_args.clone(),
        needs_real_gpus: settings.emulate == Some(false),
        judge: settings
            .judge
            .as_deref()
            .unwrap_or(default_judge)
            .to_owned(),
        artifacts: settings.artifacts.clone().unwrap_or_default(),
        ignored: Vec::new(),
        sweep: Point::default(),
        metrics: settings.metrics.clone().unwrap_or_default(),
        junit: settings.junit.clone(),
        retries: settings.retries.unwrap_or(0),
        overrides: BTreeSet::new(),
        bin,
        launch,
        expect,
    };
    options.apply(&mut case);
    case
}

/// The GPUs that each process of rccl-tests takes.
fn rccl_tests_gpus(argv: &[String]) -> u32 {
    let count = |short, long| {
        flag_value(argv, short, long)
            .and_then(|value| value.parse().ok())
            .unwrap_or(1)
    };
    u32::saturating_mul(count("-g", "--ngpus"), count("-t", "--nthreads"))
}

fn ignored_settings(
    suite: &Suite,
    settings: &Settings,
    launch: &Launch,
    options: &CaseOptions,
) -> Vec<&'static str> {
    let mut ignored = Vec::new();
    if options.args.is_some() && !matches!(settings.program, Some(Program::Bins(_))) {
        ignored.push("--args");
    }
    if suite.settings.ranks > Some(1) && launch.mpirun.is_none() {
        ignored.push("`ranks`");
    }
    if suite.settings.mpi_args.is_some() && !launch.is_under_mpirun() {
        ignored.push("`mpi_args`");
    }
    ignored
}

/// About how many bytes of memory a case takes.
fn weight(case: &Case) -> usize {
    let json = serde_json::to_vec(case).unwrap_or_default();
    let strings = json.iter().filter(|byte| **byte == b'"').count() / 2;
    json.len() + 32 * strings
}

fn check_weight(bytes: usize) -> Result<()> {
    if bytes <= MAX_WEIGHT {
        return Ok(());
    }
    Err(Error::input(format!(
        "the benches, with their arguments, variables and repeats, come to over {}",
        size(MAX_WEIGHT as u64)
    ))
    .help("that is some 50,000 ordinary ones; split the run, or lower --repeat"))
}

/// The last value of a flag, written as `-g 2`, `-g2`, `--ngpus 2` or `--ngpus=2`.
pub fn flag_value<'a>(argv: &'a [String], short: &str, long: &str) -> Option<&'a str> {
    let mut value = None;
    for (index, word) in argv.iter().enumerate().skip(1) {
        match word.strip_prefix(long).or_else(|| word.strip_prefix(short)) {
            Some("") => value = argv.get(index + 1).map(String::as_str).or(value),
            Some(attached) => value = Some(attached.trim_start_matches('=')),
            None => {}
        }
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::matrix;

    const MATRIX: &str = r#"{
        "bench_args": "-b 8 -g 1", "base_env": ["A=base", "B=base", "C=base", "PASSED"],
        "debug_env": ["C=debug", "FILE={LOGDIR}/x"],
        "suites": [{"name": "one", "bins": ["all_reduce_perf", "osu_bw"], "args": "--ngpus=2 -t2", "env": ["B=suite", "C=suite"]},
                   {"name": "bare", "bins": ["other"]}]}"#;

    fn cases(options: CaseOptions) -> Result<Vec<Case>> {
        expand(
            &matrix::parse(MATRIX, &Settings::default(), None).unwrap(),
            &options,
        )
    }

    #[test]
    fn variables_go_base_then_suite_then_debug() {
        let launch = cases(CaseOptions {
            debug: true,
            ..Default::default()
        })
        .unwrap()
        .remove(0)
        .launch;
        assert_eq!(
            launch.env,
            crate::oci::image::parse_env(["A=base", "B=suite", "C=debug", "FILE=/rocstack/logs/x"])
        );
        assert_eq!(launch.passed, ["PASSED"]);
        assert_eq!(
            cases(CaseOptions::default()).unwrap()[0].launch.env["C"],
            "suite"
        );
    }

    #[test]
    fn a_programs_name_chooses_its_judge_and_gpus() {
        let cases = cases(CaseOptions {
            ranks: Some(3),
            ..Default::default()
        })
        .unwrap();
        let seen: Vec<_> = cases
            .iter()
            .map(|case| (case.judge.as_str(), case.gpus))
            .collect();
        assert_eq!(seen, [("rccl-tests", 12), ("osu", 0), ("exit", 0)]);
    }

    #[test]
    fn ranks_scales_a_need_that_is_a_multiple_of_them() {
        let needs = |ranks, gpus| {
            let settings = Settings {
                ranks: Some(ranks),
                gpus: Some(gpus),
                ..Settings::default()
            };
            new_case(
                "s",
                &settings,
                vec!["x".into()],
                &CaseOptions {
                    ranks: Some(2),
                    ..Default::default()
                },
            )
            .gpus
        };
        assert_eq!(
            [needs(8, 8), needs(4, 8), needs(16, 8), needs(8, 0)],
            [2, 4, 8, 0]
        );
    }

    #[test]
    fn args_replaces_the_sections_and_keeps_the_suites() {
        let cases = cases(CaseOptions {
            args: Some(vec!["-e".into(), "1K".into()]),
            ..Default::default()
        })
        .unwrap();
        assert_eq!(
            cases[0].launch.argv,
            ["all_reduce_perf", "-e", "1K", "--ngpus=2", "-t2"]
        );
        assert_eq!(cases[2].launch.argv, ["other", "-e", "1K"]);
    }

    #[test]
    fn a_filter_that_matches_nothing_is_an_error() {
        let error = cases(CaseOptions {
            suites: vec!["bare".into()],
            bins: vec!["osu_bw".into()],
            ..Default::default()
        })
        .unwrap_err();
        assert!(error.message.contains("no bin `osu_bw`"));
    }

    #[test]
    fn a_gin_matrix_has_mpiruns_arguments_and_a_size_for_all_ranks() {
        let json = r#"{"mca": "-mca pml ob1", "tests": [
            {"name": "a", "kind": "rccl-tests", "bin": "alltoall_perf", "args": "-e {E}", "env": ["A=1"]},
            {"name": "b", "kind": "fixtures", "bin": "unit", "args": ""},
            {"name": "c", "kind": "pytest", "bin": "test_x.py", "args": "-v"}]}"#;
        let recipe = Settings {
            args: vec!["-g".into(), "9".into()],
            ..Settings::default()
        };
        let options = CaseOptions {
            ranks: Some(2),
            ..Default::default()
        };
        let cases = expand(
            &matrix::parse(json, &recipe, options.ranks).unwrap(),
            &options,
        )
        .unwrap();
        let line = |case: &Case| {
            format!(
                "{}: {}",
                case.judge,
                crate::launch::argv::command(&case.launch, &[], 0).join(" ")
            )
        };
        assert_eq!(
            cases.iter().map(line).collect_vec(),
            [
                "rccl-tests: mpirun -np 2 -mca pml ob1 -x A alltoall_perf -e 67108864",
                "gtest: unit",
                "exit: python3 -m pytest test_x.py -v"
            ]
        );
    }
}
