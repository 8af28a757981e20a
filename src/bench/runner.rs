//! Runs one case in fresh containers, and judges it.

use std::path::Path;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::cases;
use super::event::{Listener, RunEvent};
use super::evidence::Evidence;
use super::observations::{self, Observations};
use super::place::{Obstacle, place_regardless};
use crate::backend::Allocation;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::judge::assessment::Assessment;
use crate::judge::expectations::Expectations;
use crate::judge::output::{Log, RcclLog};
use crate::judge::verdict::{self, Observed};
use crate::judge::{claims, emulation, junit};
use crate::launch::placement::place_ranks;
use crate::launch::{self, FinishedLaunch, Io, argv};
use crate::model::case::{Case, PlacedCase};
use crate::model::judgement::Verdict;
use crate::model::launch::Launch;
use crate::model::report::{Attempt, CaseResult};
use crate::model::stack::Stack;
use crate::oci::image::Env;
use crate::rt;
use crate::rt::transcript::Transcript;
use crate::text::{secrets, shell_words};

pub struct Runner<'a> {
    pub allocation: &'a dyn Allocation,
    /// The allocation's hosts that the cases run on.
    pub hosts: &'a [Host],
    pub stack: &'a Stack,
    /// The output folder.
    pub out: &'a Path,
}

/// A case's output on its way to its log file, the judges and the listener.
struct Recorder<'a> {
    transcript: Transcript,
    log: Log,
    expectations: Expectations<'a>,
    listener: Listener<'a>,
}

impl Recorder<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.transcript.write(bytes, |line| {
            self.log.line(line);
            (self.listener)(RunEvent::Output(line));
        })
    }

    fn end_last_line(&mut self) {
        self.transcript.finish(|line| {
            self.log.line(line);
            (self.listener)(RunEvent::Output(line));
        });
    }

    /// Adds the key lines of RCCL's log file, without passing them to the listener.
    fn add_rccl_log(&mut self, rccl: &RcclLog) -> Result<()> {
        let lines = rccl.digest().join("\n");
        if lines.is_empty() {
            return Ok(());
        }
        let text = format!("\nrocstack: from RCCL's own log:\n{lines}\n");
        self.transcript
            .write(text.as_bytes(), |line| self.log.line(line))
    }

    /// Adds why the emulator ended a process, if the program kept that from its output.
    fn add_hidden_stops(&mut self, finished: &FinishedLaunch) -> Result<()> {
        for each in &finished.containers {
            if self.log.symptoms.has_gpu_stop() {
                break;
            }
            for line in super::emulation::stops_in(each.container.as_ref())? {
                self.write(format!("\n{line}\n").as_bytes())?;
            }
        }
        Ok(())
    }
}

impl Runner<'_> {
    /// Runs the case that is at `index` in its run. There is always a result. There is also an error if the run
    /// cannot go on, as after an interrupt, or trouble with the engine or the disk.
    pub fn run(
        &self,
        index: usize,
        placed: &PlacedCase,
        listener: Listener<'_>,
    ) -> (CaseResult, Result<()>) {
        let stem = cases::file_stem(&placed.case.id, index);
        let retries = placed.case.asked.settings.retries.unwrap_or(0) as usize;
        let mut attempts = Vec::new();
        loop {
            let stem = match attempts.len() {
                0 => stem.clone(),
                earlier => format!("{stem}.try{}", earlier + 1),
            };
            let (mut result, outcome) = self.try_once(&stem, placed, listener);
            if outcome.is_err() || attempts.len() >= retries || !is_worth_retrying(&result) {
                result.flaky = !attempts.is_empty() && result.verdict() == Verdict::Pass;
                result.attempts = attempts;
                return match secrets::scrubbed(&result) {
                    Ok(result) => (result, outcome),
                    Err(error) => (
                        CaseResult::new(result.id(), result.repeat),
                        Err(error.into()),
                    ),
                };
            }
            attempts.push(Attempt {
                verdict: result.verdict(),
                diagnosis: result.judgement.diagnosis,
                log: result.log,
                files: result.files,
            });
        }
    }

    /// The result of a case that cannot run on these hosts, with a log that says why.
    pub fn skip(&self, index: usize, case: &Case, obstacle: &Obstacle) -> Result<CaseResult> {
        let placement = place_regardless(&case.asked, self.hosts);
        let launch = launch::launch_for(&case.asked, &placement, &Env::new());
        let mut result = self.new_result(case, &launch, &cases::file_stem(&case.id, index));
        let line = format!("skipped: {}\n", obstacle.reason());
        self.start_log(&result)?.write(line.as_bytes(), |_| ())?;
        result.judgement.diagnosis.push(obstacle.reason());
        Ok(secrets::scrubbed(&result)?)
    }

    fn new_result(&self, case: &Case, launch: &Launch, stem: &str) -> CaseResult {
        CaseResult {
            log: format!("logs/{stem}.log"),
            emulated: case.asked.is_emulated,
            command: argv::command(launch, self.hosts, 0),
            env: launch.env.clone(),
            tolerance: case.expect().tolerance,
            ..CaseResult::new(case.id.clone(), case.repeat)
        }
    }

    fn try_once(
        &self,
        stem: &str,
        placed: &PlacedCase,
        listener: Listener<'_>,
    ) -> (CaseResult, Result<()>) {
        let PlacedCase { case, launch, .. } = placed;
        let mut result = CaseResult {
            overrides: placed.overrides.clone(),
            ..self.new_result(case, launch, stem)
        };
        listener(RunEvent::CaseStarted(case));
        let places = place_ranks(launch, case.asked.gpu_need, self.hosts, &[]);
        listener(RunEvent::RanksPlaced(&places));
        tracing::debug!(
            case = %case.title(),
            "launching {}",
            shell_words(result.command.iter().map(|word| secrets::scrub(word)))
        );
        let claims = claims::of(placed);
        let started = Instant::now();
        let mut assessment = Assessment::default();
        let outcome = self.launch_and_assess(placed, stem, &mut result, &mut assessment, listener);
        result.seconds = started.elapsed().as_secs_f64();
        if let Err(error) = &outcome {
            if !error.is_interrupt() {
                assessment.find(Verdict::Fail, error);
            } else if !assessment.verdict().is_bad() {
                assessment.find(Verdict::Invalid, error);
            }
        }
        if result.emulated {
            emulation::drop_times(&mut assessment);
        }
        result.proofs = assessment.settle(&claims);
        result.judgement = assessment.into_judgement();
        if !result.verdict().is_bad() {
            result.log_tail = None;
        }
        (result, outcome)
    }

    fn start_log(&self, result: &CaseResult) -> Result<Transcript> {
        fs_err::create_dir_all(self.out.join("logs"))?;
        Transcript::to_file(&self.out.join(&result.log))
    }

    fn launch_and_assess(
        &self,
        placed: &PlacedCase,
        stem: &str,
        result: &mut CaseResult,
        assessment: &mut Assessment,
        listener: Listener<'_>,
    ) -> Result<()> {
        let PlacedCase { case, launch, .. } = placed;
        // File times come in seconds, and a file that the last case left in a mount must look older than this one.
        let reads_files = case.asked.settings.junit.is_some()
            || case.metrics().values().any(|spec| spec.file.is_some());
        if reads_files && !launch.mounts.is_empty() {
            rt::sleep(Duration::from_secs(1))?;
        }
        let mut recorder = Recorder {
            transcript: self.start_log(result)?,
            log: Log::default(),
            expectations: Expectations::new(case)?,
            listener,
        };
        let sink = &mut |channel, bytes: &[u8]| {
            recorder.expectations.write(channel, bytes);
            recorder.write(bytes)
        };
        let (limits, io) = (case.asked.limits(), Io::output_to(sink));
        let launched = launch::run(self.allocation, self.hosts, launch, limits, io);
        recorder.end_last_line();
        result.log_tail = Some(recorder.transcript.tail());
        let finished = match launched {
            Ok(finished) => finished,
            Err(error) => {
                assessment.rows = verdict::rows_so_far(recorder.log);
                return Err(error);
            }
        };
        let evidence = Evidence {
            placed,
            finished: &finished,
            out: self.out,
            stem,
        };
        if finished.exit.is_interrupted() {
            rt::uninterrupted(|| self.assess(&evidence, recorder, result, assessment))?;
            return Err(Error::interrupted());
        }
        self.assess(&evidence, recorder, result, assessment)?;
        finished.remove()?;
        Ok(())
    }

    fn assess(
        &self,
        evidence: &Evidence<'_>,
        mut recorder: Recorder<'_>,
        result: &mut CaseResult,
        assessment: &mut Assessment,
    ) -> Result<()> {
        let (placed, finished) = (evidence.placed, evidence.finished);
        let PlacedCase { case, launch, .. } = placed;
        let exit = &finished.exit;
        result.status = (!exit.is_interrupted()).then_some(exit.status);
        result.host_trouble = exit.has_host_trouble();
        result.silent_seconds = exit.stop.map(|_| exit.silence.length.as_secs_f64());
        result.placement =
            place_ranks(launch, case.asked.gpu_need, self.hosts, &exit.ranks_by_host);

        let observations = Observations::read(launch, finished)?;
        if launch.emulated_gpus().is_some() && exit.host_faults().is_empty() {
            recorder.add_hidden_stops(finished)?;
        }
        recorder.add_rccl_log(&observations.rccl)?;
        if !exit.processes.is_empty() {
            let listing = format!(
                "\nrocstack: the processes when it was stopped:\n{}\n",
                exit.processes.join("\n")
            );
            recorder.transcript.write(listing.as_bytes(), |_| ())?;
        }
        result.log_tail = Some(recorder.transcript.tail());

        let libraries = evidence.libraries(self.stack)?;
        let observed = Observed {
            placed,
            exit,
            libraries: libraries.as_ref(),
            job: &observations.job,
        };
        *assessment = verdict::of_case(recorder.log, &observed);
        if assessment.emulator_lacks.is_empty() {
            if !exit.is_interrupted() && exit.host_faults().is_empty() {
                let mut expectations = recorder.expectations;
                if !expectations.is_empty() {
                    observations::logged_lines(launch, finished, &mut |line| {
                        expectations.line(line)
                    })?;
                    for line in observations.rccl.digest() {
                        expectations.line(line);
                    }
                }
                let ranks = launch.ranks().max(observations.job.largest_job());
                expectations.assess(ranks, |file| evidence.text_of(file), assessment);
                observations.assess_settings(launch, assessment);
                if let Some(file) = &case.asked.settings.junit {
                    junit::assess(file, evidence.texts_of_ranks(file), assessment);
                }
            }
            observations.report(result, assessment, exit.stop.is_some());
        }
        if assessment.verdict().is_bad() {
            for advice in evidence.left_out_files(self.stack, &result.log)? {
                assessment.remark(advice);
            }
        }
        evidence.collect(result, assessment)
    }
}

/// No later pass makes up for wrong values, and a retry cannot give the emulator what it lacks.
fn is_worth_retrying(result: &CaseResult) -> bool {
    result.verdict().is_bad()
        && result.verdict() != Verdict::Wrong
        && result.judgement.emulator_lacks.is_empty()
}
