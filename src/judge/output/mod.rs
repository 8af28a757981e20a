//! Reads a bench's output, line by line and in bounded memory, for the judges and for known failures.

mod clean;
mod patterns;
mod rccl_log;

use std::io::Read;

pub use clean::{Cleaner, pieces_by_rank, rank_of};
pub use patterns::PatternMatch;
pub use rccl_log::RcclLog;

use super::assessment::Assessment;
use super::programs::{JUDGES, Judge, Subject};
use super::{emulation, transport};
use crate::error::{Context, Result};
use crate::model::judgement::Verdict;
use crate::rt;
use crate::text::{Lines, decoded};

pub struct Log {
    cleaner: Cleaner,
    /// Every judge reads every log, because a script may run any of their programs.
    judges: Vec<(&'static str, Box<dyn Judge>)>,
    /// The stretch before any run, and then one for each run.
    sections: Vec<Section>,
    pub symptoms: Symptoms,
}

#[derive(Default)]
struct Section {
    /// The judge that counted this section as a run.
    judge: Option<&'static str>,
    worst_failure: Option<PatternMatch>,
}

/// What a log shows beside the results of its programs.
#[derive(Clone, Debug, Default)]
pub struct Symptoms {
    /// The first failure that no program prints on purpose.
    pub certain_failure: Option<PatternMatch>,
    /// The known failures that have an explanation, each once.
    pub explained: Vec<PatternMatch>,
    pub rccl: RcclLog,
    /// The log says that a process died of a signal.
    pub has_crash: bool,
    /// mpirun says that a rank exited by itself.
    pub has_rank_exit: bool,
    /// A rank has called `MPI_Abort`, whose code may be 0.
    pub has_abort: bool,
    /// The log lists a rank on an emulated GPU.
    pub is_emulated: bool,
    /// The first few instructions and calls that the emulator has said it lacks.
    pub emulator_lacks: Vec<String>,
}

/// What the judges make of a log.
#[derive(Default)]
pub struct LogResults {
    /// The runs, each with the failure that was printed during it.
    pub runs: Vec<Assessment>,
    pub whole: Assessment,
    /// Some judge recognised the output, or was named by the case.
    pub is_known: bool,
    /// The worst failures outside those runs.
    pub other_failures: Vec<PatternMatch>,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            cleaner: Cleaner::default(),
            judges: JUDGES
                .iter()
                .map(|kind| (kind.name, (kind.new)()))
                .collect(),
            sections: vec![Section::default()],
            symptoms: Symptoms::default(),
        }
    }
}

impl Log {
    /// A saved log, in any of the encodings that a shell or an editor gives it.
    pub fn read(input: impl Read) -> Result<Self> {
        let mut input = decoded(input);
        let mut log = Self::default();
        let mut lines = Lines::default();
        let mut buffer = vec![0; 256 * 1024];
        while let n @ 1.. = input.read(&mut buffer).bad_input()? {
            rt::check_interrupt()?;
            lines.feed(&buffer[..n], |line| log.line(line));
        }
        lines.finish(|line| log.line(line));
        Ok(log)
    }

    /// `line` has no line end and no colour codes.
    pub fn line(&mut self, line: &str) {
        let line = self.cleaner.clean(line);
        self.symptoms.rccl.line(&line);
        self.symptoms.look_for_emulator(&line);
        for found in patterns::find(&line) {
            self.symptoms.add(&found);
            if let Some(Section { worst_failure, .. }) = self.sections.last_mut()
                && found.pattern.verdict
                    > worst_failure
                        .as_ref()
                        .and_then(|worst| worst.pattern.verdict)
            {
                *worst_failure = Some(found);
            }
        }
        for (name, judge) in &mut self.judges {
            let runs = judge.runs();
            judge.line(&line);
            if judge.runs() > runs {
                self.sections.push(Section {
                    judge: Some(name),
                    worst_failure: None,
                });
            }
        }
    }

    /// The results by the judge that is named `only`, or by all.
    pub fn finish(self, only: Option<&str>, subject: Subject<'_>) -> (LogResults, Symptoms) {
        let mut results = LogResults::default();
        let mut sections = self.sections;
        for (name, judge) in self.judges {
            if only.is_some_and(|only| only != name) {
                continue;
            }
            let Some(mut program) = judge.finish(subject) else {
                continue;
            };
            let last_run = program.runs.len().saturating_sub(1);
            let own = sections.extract_if(.., |section| section.judge == Some(name));
            for (index, section) in own.enumerate() {
                // A judge may have merged its runs into one.
                if let Some(failure) = section.worst_failure
                    && let Some(run) = program.runs.get_mut(index.min(last_run))
                {
                    failure.count_against(run);
                }
            }
            results.is_known = true;
            results.runs.extend(program.runs);
            results.whole.merge(program.whole);
        }
        results.other_failures = sections
            .into_iter()
            .filter_map(|section| section.worst_failure)
            .collect();
        let asks_for_sockets = match subject {
            Subject::Own(placed) | Subject::Script(placed) => transport::asks_for_sockets(placed),
            Subject::SavedLog(_) => false,
        };
        let explained = &self.symptoms.explained;
        let lost_rdma = explained.iter().find(|found| found.pattern.lost_rdma);
        if let Some(PatternMatch { line, .. }) = lost_rdma.filter(|_| !asks_for_sockets) {
            let why = format!("an RDMA adapter could not be used; the log says: {line}");
            results.whole.find_cause(Verdict::Invalid, why);
        }
        (results, self.symptoms)
    }
}

impl Symptoms {
    fn add(&mut self, found: &PatternMatch) {
        self.has_crash |= found.pattern.verdict == Some(Verdict::Crash);
        self.has_rank_exit |= found.pattern.rank_exit;
        self.has_abort |= found.pattern.abort;
        if found.pattern.certain && self.certain_failure.is_none() {
            self.certain_failure = Some(found.clone());
        }
        let explanation = &found.pattern.explanation;
        let is_repeat = |known: &PatternMatch| known.pattern.explanation == *explanation;
        if explanation.is_some() && !self.explained.iter().any(is_repeat) {
            self.explained.push(found.clone());
        }
    }

    fn look_for_emulator(&mut self, line: &str) {
        self.is_emulated |= line.contains(emulation::DEVICE);
        if let Some((_, what)) = line.split_once(emulation::LACKS) {
            let what = quotable(what).trim().to_owned();
            if self.emulator_lacks.len() < 10 && !self.emulator_lacks.contains(&what) {
                self.emulator_lacks.push(what);
            }
        }
    }

    /// Whether the log says why a GPU, real or emulated, stopped a process.
    pub fn has_gpu_stop(&self) -> bool {
        !self.emulator_lacks.is_empty() || self.certain_failure.is_some()
    }
}

/// Cuts a log's text to the length that a diagnosis quotes.
pub fn quotable(text: &str) -> String {
    text[..text.floor_char_boundary(300)].to_owned()
}
