//! Expands the bench section and a request into cases.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;

use super::rccl_ci;
use super::selection::keep_named;
use crate::error::{Context, Error, Result};
use crate::judge::programs::{self, rccl};
use crate::launch::LOG_DIR;
use crate::model::Name;
use crate::model::bench::{Bench, Launcher, MAX_RETRIES, MAX_SWEEP, Program, Settings, Suite};
use crate::model::case::{Case, Launch, Limits, Mpirun};
use crate::model::point::{Point, combinations};
use crate::model::request::{OtherSuites, RunRequest, Selection};
use crate::text::secrets::hidden_names;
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

/// The cases to run, repeats included. Each is the section, its suite and the request, merged in that order.
pub fn expand(bench: &Bench, request: &RunRequest) -> Result<Vec<Case>> {
    let bench = match &request.suites {
        Some(OtherSuites::Matrix { path, json }) => {
            &rccl_ci::parse(json, &bench.defaults, request.overrides.ranks)
                .bad_input()
                .context(path.display())?
        }
        Some(OtherSuites::Recorded(bench)) => bench,
        None => bench,
    };
    let defaults_with_args = Settings {
        args: request
            .args
            .as_ref()
            .unwrap_or(&bench.defaults.args)
            .clone(),
        ..bench.defaults.clone()
    };
    let as_declared = RunRequest {
        emulate: request.emulate,
        ..RunRequest::default()
    };
    let mut cases = Vec::new();
    let mut total_weight = 0;
    for suite in &bench.suites {
        let mut declared = suite.settings.clone().over(&bench.defaults);
        let mut asked = asked(suite.settings.clone().over(&defaults_with_args), request);
        for sweep in sweep_points(&suite.name, &declared, &request.overrides)? {
            for (name, value) in &sweep.0 {
                asked.env.insert(name.clone(), Some(value.clone()));
                if let Some(values) = declared.sweep.get(name) {
                    let own = values.iter().find(|own| *own == value).or(values.first());
                    declared.env.insert(name.clone(), own.cloned());
                }
            }
            for (declared_argv, argv) in commands(&declared).zip(commands(&asked)) {
                let mut case = new_case(&suite.name, &asked, argv, request);
                let declared_case = new_case(&suite.name, &declared, declared_argv, &as_declared);
                scale_gpus(&mut case, &declared_case, request);
                case.sweep = sweep.clone();
                case.overrides
                    .extend(request.suites.as_ref().map(|_| "--matrix".to_owned()));
                case.ignored = not_applied(suite, &asked, &case.launch, request);
                case.declared = Some(declared_case.into());
                check(&case)?;
                total_weight += weight(&case);
                check_weight(total_weight)?;
                cases.push(case);
            }
        }
    }
    repeated(&select(cases, &request.select)?, request.select.repeats())
}

/// A suite's settings with the request's on top.
pub fn asked(mut declared: Settings, request: &RunRequest) -> Settings {
    if request.observe.debug {
        declared.env.extend(declared.debug_env.clone());
    }
    let mut flags = request.overrides.clone();
    // A variable that the caller lacks cannot be passed through, so the suite's value stays.
    flags.env.retain(|name, value| {
        value.is_some() || !declared.env.contains_key(name) || std::env::var_os(name).is_some()
    });
    if declared.gpus == Some(0) {
        flags.gpus_per_rank = None;
    }
    flags.flags_over(&declared)
}

/// Keeps the cases that `--suite` and `--bin` ask for, and refuses a name that no case has.
pub fn select(mut cases: Vec<Case>, selection: &Selection) -> Result<Vec<Case>> {
    let suites = selection.suites.iter().map(String::as_str).collect_vec();
    keep_named(&mut cases, "suite", &suites, |case| &case.suite)?;
    let bins = selection
        .bins
        .iter()
        .map(|bin| file_name(bin))
        .collect_vec();
    keep_named(&mut cases, "bin", &bins, |case| file_name(&case.bin))?;
    Ok(cases)
}

/// With `ranks: 8` and `gpus: 8`, `--ranks 2` needs two GPUs.
fn scale_gpus(case: &mut Case, declared: &Case, request: &RunRequest) {
    if request.overrides.ranks.is_none() || case.launch.mpirun.is_none() {
        return;
    }
    if case.gpus > 0
        && case.gpus_per_rank.is_none()
        && case.gpus.is_multiple_of(declared.launch.ranks())
    {
        let each = case.gpus / declared.launch.ranks();
        case.gpus_per_rank = Some(each);
        case.gpus = each.saturating_mul(case.launch.ranks());
    }
}

/// Gives a case so many ranks, however many hosts and GPUs there are.
pub fn set_ranks(case: &mut Case, ranks: u32) {
    if let Some(mpirun) = &mut case.launch.mpirun {
        mpirun.ranks = ranks;
    }
    case.spread.ranks = Some(ranks);
    case.spread.ranks_per_host = None;
    if let Some(each) = case.gpus_per_rank {
        case.gpus = each.saturating_mul(ranks);
    }
}

/// Each case `repeat` times. They run in whole rounds, so that a slow minute does not hit one bench alone.
pub fn repeated(cases: &[Case], repeat: u32) -> Result<Vec<Case>> {
    let rounds = repeat.max(1);
    check_weight(total_weight(cases).saturating_mul(rounds as usize))?;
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
fn sweep_points(suite: &str, settings: &Settings, flags: &Settings) -> Result<Vec<Point>> {
    let mut axes = settings.sweep.clone();
    axes.extend(flags.sweep.clone());
    for (name, value) in &flags.env {
        if flags.sweep.contains_key(name) {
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
        ..new_case("", &settings, Vec::new(), &RunRequest::default())
    }
}

/// Refuses a case from an image or a bundle that no recipe could have given to this rocstack.
pub fn check(case: &Case) -> Result<()> {
    if !programs::names().contains(&case.judge.as_str()) {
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
    // The values of a sweep are numbered, as in `2.NAME`.
    let (flag, name) = match name.split_once('.') {
        Some((number, name)) if number.parse::<u32>().is_ok() => ("--sweep", name),
        _ if case.launch.env.contains_key(&*name) => ("--env", &*name),
        _ => ("--set", &*name),
    };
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
        Name::from_lossy(&case.suite),
        Name::from_lossy(file_name(&case.bin))
    );
    if !case.sweep.is_empty() {
        stem += &format!("-{}", Name::from_lossy(&case.sweep.0.values().join(" ")));
        // A file's name has at most 255 bytes, and these are ASCII.
        stem.truncate(230);
    }
    stem
}

/// `argv` with the container settings of `settings`.
pub fn new_launch(settings: &Settings, argv: &[String], request: &RunRequest) -> Launch {
    let mpirun = |other| Mpirun {
        ranks: settings.ranks.or(settings.ranks_per_host).unwrap_or(1),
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
        emulated: request.emulate.then(Default::default),
        trace: request.observe.trace,
        keeps_cores: request.observe.cores,
        ..Launch::default()
    };
    for (name, value) in &settings.env {
        match value {
            Some(value) => drop(launch.env.insert(name.clone(), with_log_dir(value))),
            None => launch.passed.push(name.clone()),
        }
    }
    launch
}

fn with_log_dir(text: &str) -> String {
    text.replace("{LOGDIR}", LOG_DIR)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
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

fn new_case(suite: &str, settings: &Settings, mut argv: Vec<String>, request: &RunRequest) -> Case {
    if request.emulate {
        argv.extend(settings.emulated_args.clone());
    }
    let bin = match settings.program {
        Some(Program::Script(_)) => SCRIPT.to_owned(),
        _ => argv.first().cloned().unwrap_or_default(),
    };
    let mut expect = settings.expect.clone().unwrap_or_default();
    expect.tolerance = request.tolerance.or(expect.tolerance);
    let mut launch = Launch {
        watch_loader: !expect.libraries.is_empty(),
        ..new_launch(settings, &argv, request)
    };
    // A limit holds for each rank, so their lines must be told apart.
    launch.tag_output = !expect.metrics.is_empty() && launch.is_under_mpirun();
    let default_judge = programs::for_program(file_name(&bin));
    let gpus_per_rank = (default_judge == rccl::KIND.name && settings.gpus.is_none())
        .then(|| rccl_tests_gpus(&argv));
    Case {
        suite: suite.to_owned(),
        repeat: 1,
        spread: settings.spread(request.observe.only_rank),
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
        declared: None,
        bin,
        launch,
        expect,
    }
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

/// The flags, and the suite's own keys, that can have no effect on a launch.
fn not_applied(
    suite: &Suite,
    settings: &Settings,
    launch: &Launch,
    request: &RunRequest,
) -> Vec<&'static str> {
    let (own, flags) = (&suite.settings, &request.overrides);
    let has_bins = matches!(settings.program, Some(Program::Bins(_)));
    let has_ranks = launch.mpirun.is_some();
    let shares_gpus = has_ranks && launch.wants_gpus;
    let given = [
        ("--args", request.args.is_some(), has_bins),
        ("`ranks`", own.ranks > Some(1), has_ranks),
        ("--ranks", flags.ranks.is_some(), has_ranks),
        ("`ranks_per_host`", own.ranks_per_host.is_some(), has_ranks),
        (
            "--ranks-per-host",
            flags.ranks_per_host.is_some(),
            has_ranks,
        ),
        (
            "--only-rank",
            request.observe.only_rank.is_some(),
            has_ranks,
        ),
        ("`gpus_per_rank`", own.gpus_per_rank.is_some(), shares_gpus),
        (
            "--gpus-per-rank",
            flags.gpus_per_rank.is_some(),
            shares_gpus,
        ),
        (
            "`mpi_args`",
            own.mpi_args.is_some(),
            launch.is_under_mpirun(),
        ),
        (
            "--mpi-args",
            flags.mpi_args.is_some(),
            launch.is_under_mpirun(),
        ),
    ];
    let unused = given
        .into_iter()
        .filter(|(_, is_given, applies)| *is_given && !applies);
    unused.map(|(name, ..)| name).collect()
}

pub fn total_weight(cases: &[Case]) -> usize {
    cases.iter().map(weight).sum()
}

/// About how many bytes of memory a case takes.
fn weight(case: &Case) -> usize {
    let json = serde_json::to_vec(case).unwrap_or_default();
    let strings = json.iter().filter(|byte| **byte == b'"').count() / 2;
    json.len() + 32 * strings
}

pub fn check_weight(bytes: usize) -> Result<()> {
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
mod tests;
