//! The cases of a replay: the recorded bench and request, with the user's flags on top.

use std::collections::HashMap;

use itertools::Itertools;

use crate::bench::cases;
use crate::bench::departures::{self, Departure};
use crate::error::Result;
use crate::format::bundle::BundleManifest;
use crate::model::bench::{Bench, Launcher, Program, Settings, Suite};
use crate::model::case::{Case, CaseId, Launch};
use crate::model::request::{OtherSuites, RunRequest, Selection};
use crate::oci::image::Env;

/// What the recorded run was asked.
pub fn recorded_request(manifest: &BundleManifest) -> RunRequest {
    manifest
        .request
        .clone()
        .unwrap_or_else(|| migrated(manifest))
}

/// Names a case as the recorded run did, whatever `flags` do to its sweep.
pub fn recorded_id(mut id: CaseId, flags: &RunRequest) -> CaseId {
    let Settings { env, sweep, .. } = &flags.overrides;
    id.sweep
        .0
        .retain(|name, _| !env.contains_key(name) && !sweep.contains_key(name));
    id
}

/// One of each recorded case that `flags` select, with as many ranks as it had unless they say otherwise.
pub fn with_flags(manifest: &BundleManifest, flags: &RunRequest) -> Result<Vec<Case>> {
    let mut request = flags.clone().over(&recorded_request(manifest));
    request.select = Selection::default();
    let recorded: HashMap<CaseId, &Case> = manifest
        .cases
        .iter()
        .map(|case| (recorded_id(case.id(), flags), case))
        .collect();
    let mut replayed = Vec::new();
    for mut case in cases::expand(&manifest.bench, &request)? {
        if flags.suites.is_none() {
            let Some(then) = recorded.get(&recorded_id(case.id(), flags)) else {
                continue;
            };
            // The count may have followed from the recorded hosts and their GPUs.
            if !flags.spread().counts_ranks() && then.launch.mpirun.is_some() {
                cases::set_ranks(&mut case, then.launch.ranks());
            }
        }
        // Which of this machine's variables a bench sees is the user's choice, by --env or in their own --matrix.
        let is_from_own_matrix =
            |name: &String| flags.suites.is_some() && !request.overrides.env.contains_key(name);
        case.launch
            .passed
            .retain(|name| flags.overrides.env.contains_key(name) || is_from_own_matrix(name));
        replayed.push(case);
    }
    cases::select(replayed, &flags.select)
}

/// How `replayed`, which came of [`with_flags`], differ from the recorded cases.
pub fn departures(
    manifest: &BundleManifest,
    flags: &RunRequest,
    replayed: &[Case],
) -> Result<Vec<Departure>> {
    let recorded = with_flags(manifest, &RunRequest::default())?;
    let recorded: HashMap<CaseId, &Case> = recorded
        .iter()
        .map(|case| (recorded_id(case.id(), flags), case))
        .collect();
    let mut found = Vec::new();
    for case in replayed {
        match recorded.get(&recorded_id(case.id(), flags)) {
            Some(then) => found.extend(departures::between(then, case, &Env::new())),
            None => found.push(Departure {
                name: "--matrix".to_owned(),
                is_easier: true,
            }),
        }
    }
    Ok(found)
}

/// A bundle of format 1 or 2 has only its cases, so each becomes a suite.
fn migrated(manifest: &BundleManifest) -> RunRequest {
    let Bench { defaults, suites } = &manifest.bench;
    let by_name: HashMap<_, _> = suites
        .iter()
        .map(|suite| (&suite.name, &suite.settings))
        .collect();
    let cases = manifest
        .cases
        .iter()
        .unique_by(|case| case.id())
        .collect_vec();
    let has_section_args = |case: &&Case| {
        case.launch
            .argv
            .get(1..)
            .is_some_and(|args| args.starts_with(&defaults.args))
    };
    let section_args = if cases.iter().any(has_section_args) {
        defaults.args.clone()
    } else {
        Vec::new()
    };
    let mut bench = Bench::default();
    for case in &cases {
        let mut settings = settings_of(case, &section_args);
        settings.debug_env = defaults.debug_env.clone();
        settings.debug_env.extend(
            by_name
                .get(&case.suite)
                .iter()
                .flat_map(|own| own.debug_env.clone()),
        );
        bench.suites.push(Suite {
            name: case.suite.clone(),
            settings,
        });
    }
    bench.defaults.args = section_args;
    let mut request = RunRequest {
        suites: Some(OtherSuites::Recorded(bench.into())),
        emulate: cases.iter().any(|case| case.launch.emulated.is_some()),
        ..RunRequest::default()
    };
    request.select.repeat = manifest.cases.iter().map(|case| case.repeat).max();
    request.observe.trace = cases.iter().any(|case| case.launch.trace);
    request.observe.cores = cases.iter().any(|case| case.launch.keeps_cores);
    request
}

fn settings_of(case: &Case, section_args: &[String]) -> Settings {
    let Launch { argv, mpirun, .. } = &case.launch;
    let own_args = argv
        .get(1..)
        .and_then(|args| args.strip_prefix(section_args));
    let (program, args) = match (argv.get(4), own_args) {
        (Some(script), _) if argv.first() != Some(&case.bin) => {
            (Program::Script(script.clone()), Vec::new())
        }
        (_, Some(args)) => (Program::Bins(vec![case.bin.clone()]), args.to_vec()),
        _ => (Program::Command(argv.clone()), Vec::new()),
    };
    let launch = case.launch.clone();
    let unswept = launch
        .env
        .into_iter()
        .filter(|(name, _)| !case.sweep.0.contains_key(name));
    Settings {
        program: Some(program),
        args,
        // Those of an emulated case are in its argv already.
        emulated_args: if launch.emulated.is_some() {
            Vec::new()
        } else {
            case.emulated_args.clone()
        },
        emulate: Some(!case.needs_real_gpus),
        launcher: Some(match mpirun {
            Some(mpirun) => mpirun
                .other
                .clone()
                .map_or(Launcher::Mpirun, Launcher::Other),
            None => Launcher::None,
        }),
        mpi_args: mpirun
            .as_ref()
            .map(|mpirun| mpirun.args.clone())
            .filter(|args| !args.is_empty()),
        ranks: Some(case.launch.ranks()),
        gpus_per_rank: launch.gpus_per_rank,
        wrap: Some(launch.wrap),
        timeout: Some(case.limits.timeout),
        kill_after: Some(case.limits.kill_after),
        stall: case.limits.stall,
        env: unswept.map(|(name, value)| (name, Some(value))).collect(),
        sweep: case
            .sweep
            .0
            .iter()
            .map(|(name, value)| (name.clone(), vec![value.clone()]))
            .collect(),
        gpus: match case.gpus {
            _ if !launch.wants_gpus => Some(0),
            0 => None,
            gpus => Some(
                case.gpus_per_rank
                    .map_or(gpus, |each| each.saturating_mul(case.launch.ranks())),
            ),
        },
        optional: Some(case.optional),
        any_host: case.any_host,
        judge: Some(case.judge.clone()),
        expect: Some(case.expect.clone()),
        mounts: Some(launch.mounts),
        workdir: launch.workdir,
        artifacts: Some(case.artifacts.clone()),
        devices: Some(launch.devices),
        memory: launch.memory,
        retries: Some(case.retries),
        metrics: Some(case.metrics.clone()),
        ..Settings::default()
    }
}
