//! Expands the bench section and a request into cases.

use itertools::Itertools;
use std::iter::{empty, once};

use super::rccl_ci;
use super::selection::named;
use crate::error::{Context, Error, Result};
use crate::judge::programs::{self, rccl};
use crate::launch::LOG_DIR;
use crate::model::Name;
use crate::model::bench::{
    Bench, MAX_GPUS_PER_RANK, MAX_RANKS, MAX_RETRIES, MAX_SWEEP, Program, Settings, Suite,
    Variables,
};
use crate::model::case::{Case, CaseId};
use crate::model::point::{Axes, Point, combinations};
use crate::model::request::{OtherSuites, RunRequest, Selection};
use crate::model::workload::{GpuNeed, Workload};
use crate::text::secrets::{self, hidden_names};
use crate::text::{flag_value, printable, size};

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
    let mut defaults_with_args = bench.defaults.clone();
    if let Some(args) = &request.args {
        defaults_with_args.args = args.clone();
    }
    let no_flags = RunRequest {
        emulate: request.emulate,
        ..RunRequest::default()
    };
    let mut cases = Vec::new();
    let mut total_weight = 0;
    for suite in &bench.suites {
        let mut declared = suite.settings.clone().over(&bench.defaults);
        let mut asked = asked(suite.settings.clone().over(&defaults_with_args), request);
        let sweeps = sweep_points(&suite.name, &declared, &request.overrides)?;
        let axes = std::mem::take(&mut declared.sweep);
        let (declared_program, program) =
            (Commands::take(&mut declared), Commands::take(&mut asked));
        for sweep in sweeps {
            for (name, value) in &sweep.0 {
                asked.env.insert(name.clone(), Some(value.clone()));
                if let Some(values) = axes.get(name) {
                    let own = values.iter().find(|own| *own == value).or(values.first());
                    declared.env.insert(name.clone(), own.cloned());
                }
            }
            for ((_, declared_argv), (bin, argv)) in declared_program.iter().zip(program.iter()) {
                let declared = workload_of_suite(bin, declared_argv, &declared, &no_flags);
                let mut asked = workload_of_suite(bin, argv, &asked, request);
                // With `ranks: 8` and `gpus: 8`, `--ranks 2` needs two GPUs.
                if request.overrides.ranks.is_some() && asked.has_launcher() {
                    asked.gpu_need = asked.gpu_need.shared_by(declared.ranks());
                }
                let judge = asked.settings.judge.as_deref();
                let judge = judge.unwrap_or(programs::for_program(file_name(bin)));
                let case = Case {
                    id: CaseId {
                        suite: suite.name.clone(),
                        bin: bin.to_owned(),
                        sweep: sweep.clone(),
                    },
                    repeat: 1,
                    judge: judge.to_owned(),
                    is_from_matrix: request.suites.is_some(),
                    ignored: ignored_settings(suite, program.has_bins(), &asked, request),
                    declared: declared.into(),
                    asked: asked.into(),
                };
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
    let mut asked = flags.flags_over(&declared);
    // The scrubber must know these values before the first report is written, for `--args` may repeat one.
    for (name, _) in asked.env.iter().filter(|(_, value)| value.is_none()) {
        if let Ok(value) = std::env::var(name) {
            secrets::remember(|secrets| secrets.add_passed(name, &value));
        }
    }
    if request.tolerance.is_some() {
        asked.expect.get_or_insert_default().tolerance = request.tolerance;
    }
    asked
}

/// The workload of a plain command, which needs no GPUs but those that its ranks are given.
pub fn workload(mut argv: Vec<String>, settings: &Settings, request: &RunRequest) -> Workload {
    let mut settings = Settings {
        sweep: Axes::new(),
        debug_env: Variables::new(),
        ..settings.clone()
    };
    for text in argv.iter_mut().chain(settings.env.values_mut().flatten()) {
        *text = text.replace("{LOGDIR}", LOG_DIR);
    }
    Workload {
        argv,
        settings,
        gpu_need: GpuNeed::None,
        observe: request.observe,
        is_emulated: request.emulate,
    }
}

fn workload_of_suite(
    bin: &str,
    mut argv: Vec<String>,
    settings: &Settings,
    request: &RunRequest,
) -> Workload {
    if request.emulate {
        argv.extend(settings.emulated_args.clone());
    }
    let is_rccl_tests = programs::for_program(file_name(bin)) == rccl::KIND.name;
    let gpu_need = match settings.gpus {
        None if is_rccl_tests => GpuNeed::PerRank(rccl_tests_gpus(&argv)),
        None | Some(0) => GpuNeed::None,
        Some(gpus) => GpuNeed::PerHost(gpus),
    };
    Workload {
        gpu_need,
        ..workload(argv, settings, request)
    }
}

/// The cases that `--suite` and `--bin` ask for. A name that no case has is refused.
pub fn select(cases: Vec<Case>, selection: &Selection) -> Result<Vec<Case>> {
    let suites = selection.suites.iter().map(String::as_str).collect_vec();
    let cases = named(cases, "suite", &suites, |case| &case.id.suite)?;
    let bins = selection
        .bins
        .iter()
        .map(|bin| file_name(bin))
        .collect_vec();
    named(cases, "bin", &bins, |case| file_name(&case.id.bin))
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

/// Refuses a case from an image or a bundle that no recipe could have given to this rocstack.
pub fn check(case: &Case) -> Result<()> {
    if !programs::names().contains(&case.judge.as_str()) {
        return Err(Error::input(format!(
            "this rocstack has no judge `{}`",
            printable(&case.judge)
        ))
        .help("upgrade rocstack"));
    }
    let settings = &case.asked.settings;
    let retries = settings.retries.unwrap_or(0);
    if retries > MAX_RETRIES {
        return Err(Error::input(format!(
            "a bench cannot have {retries} retries"
        )));
    }
    let needed = case.asked.gpu_need.on_host(1);
    if needed > MAX_RANKS {
        return Err(Error::input(format!("a bench cannot need {needed} GPUs")));
    }
    let gpus = settings.gpus_per_rank.unwrap_or(1);
    for ranks in [settings.ranks, settings.ranks_per_host] {
        let ranks = ranks.unwrap_or(1);
        if !(1..=MAX_RANKS).contains(&ranks) || !(1..=MAX_GPUS_PER_RANK).contains(&gpus) {
            return Err(Error::input(format!(
                "a bench cannot have {ranks} ranks of {gpus} GPUs each"
            )));
        }
    }
    Ok(())
}

/// A published image or a bundle has no secret's value, and a case must not run with its stand-in.
pub fn require_secrets(case: &Case) -> Result<()> {
    let json = serde_json::to_string(&(&case.id, &case.asked))?;
    let Some(name) = hidden_names(&json).pop_first().map(printable) else {
        return Ok(());
    };
    // The values of a sweep are numbered, as in `2.NAME`.
    let (flag, name) = match name.split_once('.') {
        Some((number, name)) if number.parse::<u32>().is_ok() => ("--sweep", name),
        _ if case.asked.settings.env.contains_key(&*name) => ("--env", &*name),
        _ => ("--set", &*name),
    };
    Err(Error::input(format!(
        "the suite `{}` needs the secret {name}, which is never stored",
        printable(&case.id.suite)
    ))
    .help(format!("give it again with {flag} {name}=VALUE")))
}

/// Names the files of the case that is at `index` in its run.
pub fn file_stem(case: &CaseId, index: usize) -> String {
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

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What a suite runs, taken out of its settings so that no case carries the others' commands.
struct Commands {
    program: Option<Program>,
    args: Vec<String>,
}

impl Commands {
    fn take(settings: &mut Settings) -> Self {
        Self {
            program: settings.program.take(),
            args: std::mem::take(&mut settings.args),
        }
    }

    fn has_bins(&self) -> bool {
        matches!(self.program, Some(Program::Bins(_)))
    }

    /// Each command's `bin` and argv.
    fn iter(&self) -> Box<dyn Iterator<Item = (&str, Vec<String>)> + '_> {
        match &self.program {
            Some(Program::Bins(bins)) => Box::new(bins.iter().map(|bin| {
                (
                    bin.as_str(),
                    [std::slice::from_ref(bin), &self.args].concat(),
                )
            })),
            Some(Program::Command(argv)) => Box::new(once((
                argv.first().map_or("", String::as_str),
                argv.clone(),
            ))),
            Some(Program::Script(script)) => {
                let argv = ["bash", "-euo", "pipefail", "-c", script, SCRIPT];
                Box::new(once((SCRIPT, argv.map(String::from).into())))
            }
            None => Box::new(empty()),
        }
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

/// The flags, and the suite's own keys, that can have no effect on a workload.
fn ignored_settings(
    suite: &Suite,
    has_bins: bool,
    asked: &Workload,
    request: &RunRequest,
) -> Vec<&'static str> {
    let (own, flags) = (&suite.settings, &request.overrides);
    let mut ignored = Vec::new();
    let mut ignore = |name, is_given: bool| ignored.extend(is_given.then_some(name));
    if !has_bins {
        ignore("--args", request.args.is_some());
    }
    if !asked.has_launcher() {
        ignore("`ranks`", own.ranks > Some(1));
        ignore("--ranks", flags.ranks.is_some());
        ignore("`ranks_per_host`", own.ranks_per_host.is_some());
        ignore("--ranks-per-host", flags.ranks_per_host.is_some());
        ignore("--only-rank", request.observe.only_rank.is_some());
    }
    if !asked.has_launcher() || !asked.wants_gpus() {
        ignore("`gpus_per_rank`", own.gpus_per_rank.is_some());
        ignore("--gpus-per-rank", flags.gpus_per_rank.is_some());
    }
    if !asked.is_under_mpirun() {
        ignore("`mpi_args`", own.mpi_args.is_some());
        ignore("--mpi-args", flags.mpi_args.is_some());
    }
    ignored
}

pub fn total_weight(cases: &[Case]) -> usize {
    cases.iter().map(weight).sum()
}

/// About how many bytes of memory a case takes.
fn weight(case: &Case) -> usize {
    let json = serde_json::to_vec(&(&case.id, &case.asked)).unwrap_or_default();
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

#[cfg(test)]
mod tests;
