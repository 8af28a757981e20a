//! Reads what the watch over a launch has left in its containers: stacks, ranks' CPUs and jobs, the
//! container's settings, and RCCL's log.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use itertools::Itertools;

use crate::backend::FAN_OUT;
use crate::error::Result;
use crate::judge::assessment::Assessment;
use crate::judge::claims::Claim;
use crate::judge::crowding;
use crate::judge::job::JobNotes;
use crate::judge::output::RcclLog;
use crate::judge::stacks::{self, ProcessStacks};
use crate::launch::collect::read_archive;
use crate::launch::watch::{self, EVIDENCE_DIR};
use crate::launch::{FinishedLaunch, LOG_DIR};
use crate::model::judgement::Verdict;
use crate::model::launch::Launch;
use crate::model::proof::Exception;
use crate::model::report::CaseResult;
use crate::rt;
use crate::runtime::Container;
use crate::text::{Lines, some_of};

/// The most that is read of one process's stacks.
const MAX_FILE: u64 = 1 << 20;
const MAX_PROCESSES_PER_HOST: usize = 1024;
/// The most stacks in a diagnosis.
const SHOWN_STACKS: usize = 6;

#[derive(Default)]
pub struct Observations {
    pub rccl: RcclLog,
    is_watched: bool,
    /// Each rank's CPU list.
    cpus: BTreeMap<u32, String>,
    processes: Vec<ProcessStacks>,
    /// A rank's own process has crashed, and not only something that it started.
    has_rank_crashed: bool,
    pub job: JobNotes,
    /// For each host, what `settings.sh` has printed.
    settings: Vec<String>,
}

impl Observations {
    pub fn read(launch: &Launch, finished: &FinishedLaunch) -> Result<Self> {
        let mut all = Self::default();
        if launch.watch.is_none() {
            return Ok(all);
        }
        all.is_watched = true;
        let by_host = rt::parallel(&finished.containers, FAN_OUT, |each| {
            Self::of_host(launch, each.container.as_ref())
        })?;
        for host in by_host {
            for line in host.rccl.digest() {
                all.rccl.line(line);
            }
            all.cpus.extend(host.cpus);
            all.job.merge(host.job);
            all.settings.extend(host.settings);
            all.processes.extend(host.processes);
            all.has_rank_crashed |= host.has_rank_crashed;
        }
        Ok(all)
    }

    fn of_host(launch: &Launch, container: &dyn Container) -> Result<Self> {
        let mut host = Self::default();
        let mut rank_pids = Vec::new();
        let mut crashed_pids = Vec::new();
        read_archive(container, EVIDENCE_DIR, |path, _, content| {
            let name = String::from_utf8_lossy(path.name());
            match name.split_once('.') {
                Some((_, "rccl")) => read_lines(content, &mut |line| host.rccl.line(line))?,
                Some((_, "mpi")) => host.job.add(&text_of(content)?),
                Some((_, "settings")) => host.settings.push(text_of(content)?),
                Some((rank, "rank")) => {
                    host.job.started.extend(rank.parse::<u32>());
                    let status = text_of(content)?;
                    rank_pids.extend(field(&status, "Pid"));
                    host.cpus
                        .extend(rank.parse().ok().zip(field(&status, "Cpus_allowed_list")));
                }
                Some((pid, kind @ ("stack" | "crash")))
                    if host.processes.len() < MAX_PROCESSES_PER_HOST =>
                {
                    host.processes
                        .extend(ProcessStacks::parse(&text_of(content)?));
                    crashed_pids.extend((kind == "crash").then(|| pid.to_owned()));
                }
                _ => {}
            }
            Ok(())
        })?;
        host.has_rank_crashed = crashed_pids.iter().any(|pid| rank_pids.contains(pid));
        read_users_rccl_log(launch, container, &mut |line| host.rccl.line(line))?;
        Ok(host)
    }

    /// Settles the claims about the container's settings.
    pub fn assess_settings(&self, launch: &Launch, whole: &mut Assessment) {
        let seen: BTreeSet<&str> = self.settings.iter().flat_map(|text| text.lines()).collect();
        for (key, group) in &launch.settings().into_iter().chunk_by(|(key, ..)| *key) {
            let claim = || Claim::Setting(key);
            if !self.is_watched {
                let why = format!("the image has no bash, so `{key}` was not checked");
                whole.excuse(claim(), Exception::Unwatched, why);
                continue;
            }
            let names = group
                .map(|(_, name, _)| name.replace('\n', " "))
                .collect_vec();
            let was =
                |result, name: &String| seen.contains(format!("{key} {result} {name}").as_str());
            if let Some(name) = names.iter().find(|name| was("broken", name)) {
                let text = format!("the container did not get its `{key}`: {name}");
                whole.refute(claim(), Verdict::Invalid, text);
            } else if let Some(name) = names.iter().find(|name| was("unknown", name)) {
                whole.doubt(
                    claim(),
                    format_args!("nothing in the container shows {name}"),
                );
            } else if names.iter().all(|name| was("held", name)) {
                whole.hold(
                    claim(),
                    format_args!("seen inside it: {}", some_of(&names, 8)),
                );
            }
        }
    }

    /// Adds the ranks' CPUs to a result, and the stacks to one that has gone wrong.
    pub fn report(&self, result: &mut CaseResult, assessment: &mut Assessment, was_stopped: bool) {
        for place in &mut result.placement {
            place.cpus = self.cpus.get(&place.rank).cloned();
        }
        if let Some(remark) = crowding::remark(&result.placement) {
            assessment.remark(remark);
        }
        // A test may crash a child on purpose.
        if !self.has_rank_crashed && !assessment.verdict().is_bad() {
            return;
        }
        result.stacks = stacks::fold(&self.processes);
        let is_crash = assessment.verdict() == Verdict::Crash
            || self.has_rank_crashed && !was_stopped && !result.host_trouble;
        let main_stacks = result.stacks.iter().filter(|stack| stack.main);
        for stack in main_stacks.take(SHOWN_STACKS) {
            if is_crash && stack.signal.is_some() {
                assessment.find_cause(Verdict::Crash, stacks::in_words(stack));
            } else {
                assessment.remark(stacks::in_words(stack));
            }
        }
        if let Some(why) = self.why_no_stacks() {
            assessment.remark(format_args!("there are no stacks: {why}"));
        } else if is_crash && self.processes.is_empty() && self.is_watched {
            assessment.remark("there are no stacks: no crash handler ran, as when a second thread overflows its stack");
        }
    }

    fn why_no_stacks(&self) -> Option<String> {
        if self.processes.iter().any(ProcessStacks::has_frames) {
            return None;
        }
        let complaint = self
            .processes
            .iter()
            .find_map(|process| process.complaint.clone())?;
        match watch::unwinder() {
            Ok(_) => Some(complaint),
            Err(error) => Some(format!(
                "{error}; {}",
                error.help.as_deref().unwrap_or("see `rocstack doctor`")
            )),
        }
    }
}

fn text_of(content: &mut dyn Read) -> Result<String> {
    let mut bytes = Vec::new();
    content.take(MAX_FILE).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A field of `/proc/PID/status`.
fn field(status: &str, name: &str) -> Option<String> {
    let mut fields = status.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(key, _)| *key == name)?;
    Some(value.trim().to_owned())
}

/// Visits the lines that RCCL has logged to files, less the INFO lines that only rocstack has asked for.
pub fn logged_lines(
    launch: &Launch,
    finished: &FinishedLaunch,
    visit: &mut dyn FnMut(&str),
) -> Result<()> {
    for each in &finished.containers {
        let container = each.container.as_ref();
        read_archive(container, EVIDENCE_DIR, |path, _, content| {
            if !path.name().ends_with(b".rccl") {
                return Ok(());
            }
            read_lines(content, &mut |line| {
                if !line.contains("NCCL INFO ") {
                    visit(line);
                }
            })
        })?;
        read_users_rccl_log(launch, container, visit)?;
    }
    Ok(())
}

/// Reads the files of the launch's own `NCCL_DEBUG_FILE`, in which `%h` and `%p` stand for a host and a process.
fn read_users_rccl_log(
    launch: &Launch,
    container: &dyn Container,
    visit: &mut dyn FnMut(&str),
) -> Result<()> {
    let Some(pattern) = launch.env.get("NCCL_DEBUG_FILE") else {
        return Ok(());
    };
    let pattern = Path::new(launch.workdir()).join(pattern);
    let (Some(folder), Some(name)) = (pattern.parent(), pattern.file_name()) else {
        return Ok(());
    };
    // Any other folder may hold the logs of earlier runs.
    if !folder.starts_with(LOG_DIR) && folder != Path::new("/tmp") {
        return Ok(());
    }
    let name = name.to_string_lossy();
    let start = name.split('%').next().unwrap_or_default();
    read_archive(container, &folder.to_string_lossy(), |path, _, content| {
        if path.name().starts_with(start.as_bytes()) {
            read_lines(content, visit)?;
        }
        Ok(())
    })
}

fn read_lines(content: &mut dyn Read, visit: &mut dyn FnMut(&str)) -> Result<()> {
    let mut lines = Lines::default();
    let mut buffer = vec![0; 64 * 1024];
    while let length @ 1.. = content.read(&mut buffer)? {
        lines.feed(&buffer[..length], &mut *visit);
    }
    lines.finish(visit);
    Ok(())
}
