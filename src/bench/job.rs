//! The bench section and the command line, expanded into the runs that they stand for.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, suggest};
use crate::launch::{LOG_DIR, Launch, Limits, Mpirun};
use crate::recipe::Name;
use crate::recipe::bench::{Bench, Expect, Judge, Launcher, Mount, Program, Settings};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub suite: String,
    pub bin: String,
    pub repeat: u32,
    pub launch: Launch,
    pub limits: Limits,
    /// The GPUs that it needs on each host, at least.
    pub gpus: u32,
    /// Those that each rank takes, if `gpus` follows from that.
    #[serde(default)]
    pub gpus_per_rank: Option<u32>,
    pub optional: bool,
    /// If it is optional, any obstacle skips it.
    #[serde(default)]
    pub any_host: bool,
    /// They follow its other arguments once it is emulated.
    #[serde(default)]
    pub emulated_args: Vec<String>,
    /// Its suite has `emulate: false`.
    #[serde(default)]
    pub needs_real_gpus: bool,
    pub judge: Judge,
    pub expect: Expect,
    pub artifacts: Vec<String>,
    /// The flags and keys that were given and cannot apply to it.
    #[serde(skip)]
    pub ignored: Vec<&'static str>,
}

impl Job {
    /// A command that is no suite's, and needs no GPUs but those that its ranks are given.
    pub fn of_command(launch: Launch) -> Self {
        let settings = Settings { gpus: Some(0), ..Settings::default() };
        Self { launch, ..job("", &settings, Vec::new(), &Overrides::default()) }
    }

    /// The same for all its repeats, and for their runs.
    pub fn name(&self) -> String {
        super::name(&self.suite, &self.bin)
    }

    /// About how many bytes of memory it takes.
    fn weight(&self) -> usize {
        let json = serde_json::to_vec(self).unwrap_or_default();
        let strings = json.iter().filter(|byte| **byte == b'"').count() / 2;
        json.len() + 32 * strings
    }

    pub fn title(&self) -> String {
        if self.repeat > 1 { format!("{} #{}", self.name(), self.repeat) } else { self.name() }
    }

    /// A file name for the job at `index` in a run.
    pub fn file_stem(&self, index: usize) -> String {
        format!(
            "{:02}-{}-{}",
            index + 1,
            Name::from_lossy(&self.suite),
            Name::from_lossy(program_name(&self.bin))
        )
    }
}

/// What the command line changes.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub suites: Vec<String>,
    pub bins: Vec<String>,
    /// In place of the section's `args`. A suite's still follow.
    pub args: Option<Vec<String>>,
    pub ranks: Option<u32>,
    pub mpi_args: Option<Vec<String>>,
    pub timeout: Option<Duration>,
    pub kill_after: Option<Duration>,
    /// A variable with no value is passed through from the caller.
    pub env: Vec<(String, Option<String>)>,
    pub mounts: Vec<Mount>,
    pub devices: Vec<String>,
    pub workdir: Option<String>,
    pub repeat: u32,
    pub debug: bool,
    pub trace: bool,
    pub emulate: bool,
}

impl Overrides {
    pub fn is_selective(&self) -> bool {
        !(self.suites.is_empty() && self.bins.is_empty())
    }

    /// Refuses a `--suite` or `--bin` that is not among `jobs`, and drops the jobs not asked for.
    pub fn select(&self, jobs: Vec<Job>) -> Result<Vec<Job>> {
        let jobs = only(jobs, "suite", self.suites.iter().map(String::as_str).collect(), |job| &job.suite)?;
        only(jobs, "bin", self.bins.iter().map(|bin| program_name(bin)).collect(), |job| {
            program_name(&job.bin)
        })
    }

    /// Applies all but `args` and `debug`, which belong to a job's making.
    pub fn apply(&self, job: &mut Job) {
        let launch = &mut job.launch;
        if let (Some(mpirun), Some(ranks)) = (&mut launch.mpirun, self.ranks) {
            // A need that grows with the ranks shrinks with them too.
            if job.gpus > 0 && job.gpus.is_multiple_of(mpirun.ranks) {
                job.gpus_per_rank.get_or_insert(job.gpus / mpirun.ranks);
            }
            job.gpus = job.gpus_per_rank.map_or(job.gpus, |each| each.saturating_mul(ranks));
            mpirun.ranks = ranks;
        }
        if self.ranks.is_some() && launch.mpirun.is_none() {
            job.ignored.push("--ranks");
        }
        if self.mpi_args.is_some() && !launch.is_under_mpirun() {
            job.ignored.push("--mpi-args");
        }
        launch.trace |= self.trace;
        if self.emulate && launch.emulated.is_none() {
            launch.argv.extend(job.emulated_args.iter().map(|word| word.replace("{LOGDIR}", LOG_DIR)));
        }
        job.limits.timeout = self.timeout.unwrap_or(job.limits.timeout);
        job.limits.kill_after = self.kill_after.unwrap_or(job.limits.kill_after);
        self.apply_to(launch);
    }

    pub fn apply_to(&self, launch: &mut Launch) {
        if self.emulate {
            launch.emulated.get_or_insert_default();
        }
        for (name, value) in &self.env {
            set_variable(launch, name, value.as_deref());
        }
        if let (Some(mpirun), Some(args)) = (&mut launch.mpirun, &self.mpi_args) {
            mpirun.args = args.clone();
        }
        launch.mounts.retain(|mount| !self.mounts.iter().any(|given| given.target == mount.target));
        launch.mounts.extend(self.mounts.clone());
        launch.devices.retain(|device| !self.devices.contains(device));
        launch.devices.extend(self.devices.clone());
        launch.workdir = self.workdir.clone().or(launch.workdir.take());
    }

    /// Each job `repeat` times. Whole rounds, so that a slow minute does not hit one bench alone.
    pub fn repeated(&self, jobs: &[Job]) -> Result<Vec<Job>> {
        let rounds = self.repeat.max(1);
        check_weight(jobs.iter().map(Job::weight).sum::<usize>().saturating_mul(rounds as usize))?;
        Ok((1..=rounds)
            .flat_map(|repeat| jobs.iter().map(move |job| Job { repeat, ..job.clone() }))
            .collect())
    }
}

fn check_weight(bytes: usize) -> Result<()> {
    if bytes <= 128 << 20 {
        return Ok(());
    }
    Err(Error::input("the benches, with their arguments, variables and repeats, come to over 128 MiB")
        .help("that is some 50,000 ordinary ones; split the run, or lower --repeat"))
}

fn only(mut jobs: Vec<Job>, what: &str, wanted: Vec<&str>, name: fn(&Job) -> &str) -> Result<Vec<Job>> {
    let known: indexmap::IndexSet<&str> = jobs.iter().map(name).collect();
    if let Some(unknown) = wanted.iter().find(|wanted| !known.contains(*wanted)) {
        return Err(
            Error::input(format!("there is no {what} `{unknown}` to run")).help(suggest(unknown, known))
        );
    }
    jobs.retain(|job| wanted.is_empty() || wanted.contains(&name(job)));
    Ok(jobs)
}

fn set_variable(launch: &mut Launch, name: &str, value: Option<&str>) {
    launch.passed.retain(|passed| passed != name);
    match value {
        Some(value) => drop(launch.env.insert(name.to_owned(), value.replace("{LOGDIR}", LOG_DIR))),
        None => launch.passed.push(name.to_owned()),
    }
}

fn program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The last value of a flag, written as `-g 2`, `-g2`, `--ngpus 2` or `--ngpus=2`.
pub fn flag_value<'a>(argv: &'a [String], short: &str, long: &str) -> Option<&'a str> {
    let value = |(index, word): (usize, &'a String)| match word
        .strip_prefix(long)
        .or_else(|| word.strip_prefix(short))?
    {
        "" => argv.get(index + 1).map(String::as_str),
        attached => Some(attached.trim_start_matches('=')),
    };
    argv.iter().enumerate().skip(1).filter_map(value).next_back()
}

/// `argv` with the container settings of `settings`.
pub fn launch(settings: &Settings, argv: Vec<String>, debug: bool) -> Launch {
    let mpirun = Mpirun {
        ranks: settings.ranks.unwrap_or(1),
        args: settings.mpi_args.clone().unwrap_or_default(),
        other: if let Some(Launcher::Other(argv)) = &settings.launcher { Some(argv.clone()) } else { None },
    };
    let mut launch = Launch {
        argv: argv.iter().map(|word| word.replace("{LOGDIR}", LOG_DIR)).collect(),
        mpirun: (settings.launcher != Some(Launcher::None)).then_some(mpirun),
        wrap: settings.wrap.clone().unwrap_or_default(),
        workdir: settings.workdir.clone(),
        mounts: settings.mounts.clone().unwrap_or_default(),
        devices: settings.devices.clone().unwrap_or_default(),
        memory: settings.memory,
        wants_gpus: settings.gpus != Some(0),
        ..Launch::default()
    };
    for (name, value) in settings.env.iter().chain(settings.debug_env.iter().filter(|_| debug)) {
        set_variable(&mut launch, name, value.as_deref());
    }
    launch
}

pub fn expand(bench: &Bench, overrides: &Overrides) -> Result<Vec<Job>> {
    let defaults = Settings {
        args: overrides.args.clone().unwrap_or_else(|| bench.defaults.args.clone()),
        ..bench.defaults.clone()
    };
    let mut jobs = Vec::new();
    let mut weight = 0;
    for suite in &bench.suites {
        let settings = suite.settings.clone().over(&defaults);
        let commands = match &settings.program {
            Some(Program::Bins(bins)) => {
                bins.iter().map(|bin| (std::slice::from_ref(bin), &settings.args[..])).collect()
            }
            Some(Program::Command(argv)) => vec![(&argv[..], &[][..])],
            None => Vec::new(),
        };
        for (command, args) in commands {
            let mut job = job(&suite.name, &settings, [command, args].concat(), overrides);
            weight += job.weight();
            check_weight(weight)?;
            let own = &suite.settings;
            let unused = [
                ("--args", overrides.args.is_some() && matches!(settings.program, Some(Program::Command(_)))),
                ("`ranks`", own.ranks > Some(1) && job.launch.mpirun.is_none()),
                ("`mpi_args`", own.mpi_args.is_some() && !job.launch.is_under_mpirun()),
            ];
            job.ignored.extend(unused.into_iter().filter(|(_, is_unused)| *is_unused).map(|(name, _)| name));
            jobs.push(job);
        }
    }
    jobs.iter().try_for_each(|job| job.launch.check())?;
    overrides.repeated(&overrides.select(jobs)?)
}

fn job(suite: &str, settings: &Settings, argv: Vec<String>, overrides: &Overrides) -> Job {
    let bin = argv.first().cloned().unwrap_or_default();
    let name = program_name(&bin);
    let by_name = match name {
        _ if name.ends_with("_perf") || name.ends_with("_perf_mpi") => Judge::RcclTests,
        _ if name.starts_with("osu_") => Judge::Osu,
        _ => Judge::Exit,
    };
    let expect = settings.expect.clone().unwrap_or_default();
    let launch =
        Launch { watch_loader: !expect.libraries.is_empty(), ..launch(settings, argv, overrides.debug) };
    let count =
        |short, long| flag_value(&launch.argv, short, long).and_then(|value| value.parse().ok()).unwrap_or(1);
    let takes_gpus = by_name == Judge::RcclTests && settings.gpus.is_none();
    let gpus_per_rank =
        takes_gpus.then(|| u32::saturating_mul(count("-g", "--ngpus"), count("-t", "--nthreads")));
    let mut job = Job {
        suite: suite.to_owned(),
        repeat: 1,
        limits: Limits {
            timeout: settings.timeout.unwrap_or(Duration::from_secs(600)),
            kill_after: settings.kill_after.unwrap_or(Duration::from_secs(30)),
        },
        gpus: settings.gpus.unwrap_or(launch.ranks().saturating_mul(gpus_per_rank.unwrap_or(0))),
        gpus_per_rank,
        optional: settings.optional.unwrap_or(false),
        any_host: settings.any_host,
        emulated_args: settings.emulated_args.clone(),
        needs_real_gpus: settings.emulate == Some(false),
        judge: settings.judge.unwrap_or(by_name),
        artifacts: settings.artifacts.clone().unwrap_or_default(),
        ignored: Vec::new(),
        bin,
        launch,
        expect,
    };
    overrides.apply(&mut job);
    job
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

    fn jobs(overrides: Overrides) -> Result<Vec<Job>> {
        expand(&matrix::parse(MATRIX, &Settings::default()).unwrap(), &overrides)
    }

    #[test]
    fn variables_go_base_then_suite_then_debug() {
        let launch = jobs(Overrides { debug: true, ..Default::default() }).unwrap().remove(0).launch;
        assert_eq!(
            launch.env,
            crate::oci::image::parse_env(["A=base", "B=suite", "C=debug", "FILE=/rocstack/logs/x"])
        );
        assert_eq!(launch.passed, ["PASSED"]);
        assert_eq!(jobs(Overrides::default()).unwrap()[0].launch.env["C"], "suite");
    }

    #[test]
    fn a_programs_name_chooses_its_judge_and_gpus() {
        let jobs = jobs(Overrides { ranks: Some(3), ..Default::default() }).unwrap();
        let seen: Vec<_> = jobs.iter().map(|job| (job.judge, job.gpus)).collect();
        assert_eq!(seen, [(Judge::RcclTests, 12), (Judge::Osu, 0), (Judge::Exit, 0)]);
    }

    #[test]
    fn ranks_scales_a_need_that_is_a_multiple_of_them() {
        let needs = |ranks, gpus| {
            let settings = Settings { ranks: Some(ranks), gpus: Some(gpus), ..Settings::default() };
            job("s", &settings, vec!["x".into()], &Overrides { ranks: Some(2), ..Default::default() }).gpus
        };
        assert_eq!([needs(8, 8), needs(4, 8), needs(16, 8), needs(8, 0)], [2, 4, 8, 0]);
    }

    #[test]
    fn args_replaces_the_sections_and_keeps_the_suites() {
        let jobs =
            jobs(Overrides { args: Some(vec!["-e".into(), "1K".into()]), ..Default::default() }).unwrap();
        assert_eq!(jobs[0].launch.argv, ["all_reduce_perf", "-e", "1K", "--ngpus=2", "-t2"]);
        assert_eq!(jobs[2].launch.argv, ["other", "-e", "1K"]);
    }

    #[test]
    fn a_filter_that_matches_nothing_is_an_error() {
        let error = jobs(Overrides {
            suites: vec!["bare".into()],
            bins: vec!["osu_bw".into()],
            ..Default::default()
        })
        .unwrap_err();
        assert!(error.message.contains("no bin `osu_bw`"));
    }
}
