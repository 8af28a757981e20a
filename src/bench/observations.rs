//! Reads what the watch over a launch has left in its containers: stacks, ranks' CPUs and RCCL's log.

use std::collections::BTreeMap;
use std::io::Read;

use super::assessment::Assessment;
use super::output::RcclLog;
use super::stacks::{self, ProcessStacks};
use crate::backend::{Container, FAN_OUT};
use crate::error::Result;
use crate::format::case::Launch;
use crate::format::judgement::Verdict;
use crate::format::report::CaseResult;
use crate::launch::collect::read_archive;
use crate::launch::watch::{self, EVIDENCE_DIR};
use crate::launch::{Finished, LOG_DIR};
use crate::rt;
use crate::text::Lines;
use crate::text::ranks_in_words;

/// The most that is read of one process's stacks.
const MAX_FILE: u64 = 1 << 20;
const MAX_PROCESSES_PER_HOST: usize = 1024;
/// The most stacks in a diagnosis.
const SHOWN_STACKS: usize = 6;

#[derive(Default)]
pub struct Observations {
    pub rccl: RcclLog,
    is_watched: bool,
    /// By rank.
    cpus: BTreeMap<u32, String>,
    processes: Vec<ProcessStacks>,
    /// A rank's own process has crashed, and not only something that it started.
    has_rank_crashed: bool,
    /// The ranks that exited without calling `MPI_Finalize`.
    left_early: Vec<u32>,
}

impl Observations {
    pub fn read(launch: &Launch, finished: &Finished) -> Result<Self> {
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
            all.left_early.extend(host.left_early);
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
                Some((_, "rccl")) => read_rccl_log(content, &mut host.rccl)?,
                Some((rank, "early")) => host.left_early.extend(rank.parse::<u32>()),
                Some((rank, "rank")) => {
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
        // The user may have sent RCCL's log to `{LOGDIR}`.
        if launch
            .env
            .get("NCCL_DEBUG_FILE")
            .is_some_and(|file| file.starts_with(LOG_DIR))
        {
            read_archive(container, LOG_DIR, |_, _, content| {
                read_rccl_log(content, &mut host.rccl)
            })?;
        }
        Ok(host)
    }

    /// Adds the ranks' CPUs to a result, and the stacks to one that has gone wrong.
    pub fn report(&self, result: &mut CaseResult, assessment: &mut Assessment, was_stopped: bool) {
        for placed in &mut result.placement {
            placed.cpus = self.cpus.get(&placed.rank).cloned();
        }
        if !self.left_early.is_empty() && result.status == Some(0) && !was_stopped {
            assessment.find(
                Verdict::Fail,
                format_args!(
                    "{} exited without calling MPI_Finalize",
                    ranks_in_words(&self.left_early)
                ),
            );
        }
        // A test may crash a child on purpose.
        if !self.has_rank_crashed && !assessment.verdict().is_bad() {
            return;
        }
        result.stacks = stacks::fold(&self.processes);
        let is_crash = assessment.verdict() == Verdict::Crash
            || self.has_rank_crashed && !was_stopped && !result.host_trouble;
        for stack in result
            .stacks
            .iter()
            .filter(|stack| stack.main)
            .take(SHOWN_STACKS)
        {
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
    status.lines().find_map(|line| {
        Some(
            line.strip_prefix(name)?
                .strip_prefix(':')?
                .trim()
                .to_owned(),
        )
    })
}

fn read_rccl_log(content: &mut dyn Read, log: &mut RcclLog) -> Result<()> {
    let mut lines = Lines::default();
    let mut buffer = vec![0; 64 * 1024];
    while let length @ 1.. = content.read(&mut buffer)? {
        lines.feed(&buffer[..length], |line| log.line(line));
    }
    Ok(())
}
