//! Reads bundles of formats 1 and 2, which have no request and list each case whole, as a job.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::RecordedCase;
use crate::error::{Context, Result};
use crate::model::bench::{Bench, Expect, Launcher, Mount, Program, Settings, Suite};
use crate::model::case::CaseId;
use crate::model::metric::MetricSpec;
use crate::model::point::Axes;
use crate::model::request::{OtherSuites, RunRequest};
use crate::model::workload::GpuNeed;
use crate::oci::image::Env;

#[derive(Deserialize)]
struct Job {
    #[serde(flatten)]
    id: CaseId,
    repeat: u32,
    launch: JobLaunch,
    limits: JobLimits,
    gpus: u32,
    gpus_per_rank: Option<u32>,
    optional: bool,
    #[serde(default)]
    any_host: bool,
    #[serde(default)]
    emulated_args: Vec<String>,
    #[serde(default)]
    needs_real_gpus: bool,
    judge: String,
    expect: Expect,
    artifacts: Vec<String>,
    #[serde(default)]
    metrics: BTreeMap<String, MetricSpec>,
    #[serde(default)]
    retries: u32,
}

#[derive(Deserialize)]
struct JobLimits {
    timeout: Duration,
    kill_after: Duration,
    stall: Option<Duration>,
}

#[derive(Clone, Deserialize)]
struct JobLaunch {
    argv: Vec<String>,
    mpirun: Option<JobMpirun>,
    env: Env,
    passed: Vec<String>,
    workdir: Option<String>,
    mounts: Vec<Mount>,
    devices: Vec<String>,
    memory: Option<u64>,
    wants_gpus: bool,
    emulated: Option<Value>,
    trace: bool,
    wrap: Vec<String>,
    gpus_per_rank: Option<u32>,
    #[serde(default)]
    keeps_cores: bool,
}

#[derive(Clone, Deserialize)]
struct JobMpirun {
    ranks: u32,
    args: Vec<String>,
    other: Option<Vec<String>>,
}

impl Job {
    fn ranks(&self) -> u32 {
        self.launch.mpirun.as_ref().map_or(1, |mpirun| mpirun.ranks)
    }
}

/// Replaces the `jobs` of an old manifest by a request and cases.
pub fn migrate(manifest: &mut Map<String, Value>) -> Result<()> {
    let Some(jobs) = manifest.remove("jobs") else {
        return Ok(());
    };
    let jobs = Vec::<Job>::deserialize(jobs).bad_input()?;
    let bench = Bench::deserialize(manifest.get("bench").unwrap_or_default()).bad_input()?;
    let recorded = |job: &Job| RecordedCase {
        id: job.id.clone(),
        ranks: job.ranks(),
        gpu_need: match (job.gpus_per_rank, job.gpus) {
            (Some(each), _) => GpuNeed::PerRank(each),
            (None, 0) => GpuNeed::None,
            (None, gpus) => GpuNeed::PerHost(gpus),
        },
        passed: job.launch.passed.clone(),
    };
    manifest.insert(
        "cases".into(),
        json!(jobs.iter().map(recorded).collect_vec()),
    );
    if manifest.get("request").is_none_or(Value::is_null) {
        manifest.insert("request".into(), json!(request_for(&jobs, &bench)));
    }
    Ok(())
}

/// A request in which each job is a suite.
fn request_for(jobs: &[Job], Bench { defaults, suites }: &Bench) -> RunRequest {
    let by_name: HashMap<_, _> = suites
        .iter()
        .map(|suite| (&suite.name, &suite.settings))
        .collect();
    let distinct = jobs.iter().unique_by(|job| &job.id).collect_vec();
    let has_section_args = |job: &&Job| {
        job.launch
            .argv
            .get(1..)
            .is_some_and(|args| args.starts_with(&defaults.args))
    };
    let section_args = if distinct.iter().any(has_section_args) {
        defaults.args.clone()
    } else {
        Vec::new()
    };
    let mut bench = Bench::default();
    for job in &distinct {
        let mut settings = settings_of(job, &section_args);
        settings.debug_env = defaults.debug_env.clone();
        if let Some(own) = by_name.get(&job.id.suite) {
            settings.debug_env.extend(own.debug_env.clone());
        }
        bench.suites.push(Suite {
            name: job.id.suite.clone(),
            settings,
        });
    }
    bench.defaults.args = section_args;
    let mut request = RunRequest {
        suites: Some(OtherSuites::Recorded(bench.into())),
        emulate: distinct.iter().any(|job| job.launch.emulated.is_some()),
        ..RunRequest::default()
    };
    request.select.repeat = jobs.iter().map(|job| job.repeat).max();
    request.observe.trace = distinct.iter().any(|job| job.launch.trace);
    request.observe.cores = distinct.iter().any(|job| job.launch.keeps_cores);
    request
}

fn settings_of(job: &Job, section_args: &[String]) -> Settings {
    let argv = &job.launch.argv;
    let own_args = argv
        .get(1..)
        .and_then(|args| args.strip_prefix(section_args));
    let (program, args) = match (argv.get(4), own_args) {
        (Some(script), _) if argv.first() != Some(&job.id.bin) => {
            (Program::Script(script.clone()), Vec::new())
        }
        (_, Some(args)) => (Program::Bins(vec![job.id.bin.clone()]), args.to_vec()),
        _ => (Program::Command(argv.clone()), Vec::new()),
    };
    let launch = job.launch.clone();
    let (launcher, mpi_args) = match launch.mpirun {
        Some(JobMpirun { other, args, .. }) => {
            (other.map_or(Launcher::Mpirun, Launcher::Other), args)
        }
        None => (Launcher::None, Vec::new()),
    };
    let mut env = launch.env;
    let mut sweep = Axes::new();
    for (name, value) in &job.id.sweep.0 {
        env.remove(name);
        sweep.insert(name.clone(), vec![value.clone()]);
    }
    Settings {
        program: Some(program),
        args,
        // The arguments of an emulated job are in its argv already.
        emulated_args: if launch.emulated.is_some() {
            Vec::new()
        } else {
            job.emulated_args.clone()
        },
        emulate: Some(!job.needs_real_gpus),
        launcher: Some(launcher),
        mpi_args: Some(mpi_args).filter(|args| !args.is_empty()),
        ranks: Some(job.ranks()),
        gpus_per_rank: launch.gpus_per_rank,
        wrap: Some(launch.wrap),
        timeout: Some(job.limits.timeout),
        kill_after: Some(job.limits.kill_after),
        stall: job.limits.stall,
        env: env
            .into_iter()
            .map(|(name, value)| (name, Some(value)))
            .collect(),
        sweep,
        gpus: match job.gpus {
            _ if !launch.wants_gpus => Some(0),
            0 => None,
            gpus => Some(
                job.gpus_per_rank
                    .map_or(gpus, |each| each.saturating_mul(job.ranks())),
            ),
        },
        optional: Some(job.optional),
        any_host: job.any_host,
        judge: Some(job.judge.clone()),
        expect: Some(job.expect.clone()),
        mounts: Some(launch.mounts),
        workdir: launch.workdir,
        artifacts: Some(job.artifacts.clone()),
        devices: Some(launch.devices),
        memory: launch.memory,
        retries: Some(job.retries),
        metrics: Some(job.metrics.clone()),
        ..Settings::default()
    }
}
