//! Runs jobs one after another, each in a fresh container, and tells a listener of each.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use super::job::Job;
use super::log::Reader;
use super::preflight::Fitted;
use super::{Judgement, Run, RunEvent, Verdict, emulation, judge, libraries, trace};
use crate::build::stack::Stack;
use crate::error::Result;
use crate::launch::cluster::{Enclosure, FAN_OUT};
use crate::launch::placement::seats;
use crate::launch::{self, Finished, LOADER_DIR, LOG_DIR, Venue};
use crate::rt;
use crate::text::{Lines, Tail};

pub struct Runner<'a> {
    pub venue: &'a Venue<'a>,
    pub stack: &'a Stack,
    pub out: &'a Path,
}

/// A job's output on its way to the log file, the parser and the listener.
struct Output<'a> {
    file: fs_err::File,
    lines: Lines,
    reader: Reader,
    tail: Tail,
    listener: &'a mut dyn FnMut(RunEvent<'_>),
}

impl Output<'_> {
    /// With `None`, ends the last line.
    fn take(&mut self, bytes: Option<&[u8]>) -> Result<()> {
        let each = |line: &str| {
            self.reader.line(line);
            self.tail.push(line);
            (self.listener)(RunEvent::Output(line));
        };
        match bytes {
            Some(bytes) => self.lines.feed(bytes, each),
            None => self.lines.finish(each),
        }
        Ok(self.file.write_all(bytes.unwrap_or_default())?)
    }

    /// Ends the log with why the emulator ended a process, if the program kept that from its output.
    fn add_hidden_stops(&mut self, finished: &Finished) -> Result<()> {
        for (_, container) in &finished.containers {
            if self.reader.has_seen_gpu_stop() || !finished.ending.troubles.is_empty() {
                break;
            }
            for line in emulation::stops_in(container.as_ref())? {
                self.take(Some(format!("\n{line}\n").as_bytes()))?;
            }
        }
        Ok(())
    }
}

impl Runner<'_> {
    /// A bad verdict does not stop the run. An interrupt, or trouble with the engine or the disk,
    /// does, after the job at hand has been reported.
    pub fn run(&self, jobs: &[Fitted], listener: &mut dyn FnMut(RunEvent<'_>)) -> Result<()> {
        fs_err::create_dir_all(self.out.join("logs"))?;
        for (index, Fitted { job, obstacle: skip }) in jobs.iter().enumerate() {
            let stem = job.file_stem(index);
            let mut run = Run {
                suite: job.suite.clone(),
                bin: job.bin.clone(),
                repeat: job.repeat,
                log: format!("logs/{stem}.log"),
                judgement: Judgement::new(Verdict::Skip),
                emulated: job.launch.emulated.is_some(),
                slower_than_baseline: false,
                seconds: 0.0,
                status: None,
                command: self.venue.command(&job.launch),
                env: job.launch.env.clone(),
                files: Vec::new(),
                trace: Vec::new(),
                log_tail: None,
                host_trouble: false,
                placement: Vec::new(),
            };
            let outcome = match skip {
                Some(obstacle) => {
                    let why = &obstacle.reason();
                    run.judgement.find(Verdict::Skip, why);
                    fs_err::write(self.out.join(&run.log), format!("skipped: {why}\n")).map_err(Into::into)
                }
                None => {
                    listener(RunEvent::Started(job));
                    let started = Instant::now();
                    let outcome = self.run_job(job, &stem, &mut run, listener);
                    run.seconds = started.elapsed().as_secs_f64();
                    outcome
                }
            };
            if let Err(error) = &outcome {
                run.judgement
                    .find(if error.is_interrupt() { Verdict::Invalid } else { Verdict::Fail }, error);
            }
            if run.emulated {
                emulation::drop_times(&mut run.judgement);
            }
            listener(RunEvent::Finished(run.into()));
            outcome?;
        }
        Ok(())
    }

    fn run_job(
        &self,
        job: &Job,
        stem: &str,
        run: &mut Run,
        listener: &mut dyn FnMut(RunEvent<'_>),
    ) -> Result<()> {
        let file = fs_err::File::create(self.out.join(&run.log))?;
        let mut output = Output {
            file,
            lines: Lines::default(),
            reader: Reader::default(),
            tail: Tail::default(),
            listener,
        };
        let finished = self.venue.run(&job.launch, job.limits, |bytes| output.take(Some(bytes)));
        output.take(None)?;
        if let (Ok(finished), Some(_)) = (&finished, job.launch.emulated_gpus()) {
            output.add_hidden_stops(finished)?;
        }
        let Output { mut file, reader, mut tail, .. } = output;
        let log = reader.finish();
        let finished = finished.inspect_err(|_| {
            run.judgement.rows = log.tables.iter().flat_map(|table| table.rows.clone()).collect();
            run.log_tail = Some(tail.text());
        })?;
        let (ending, nodes) = (&finished.ending, self.venue.nodes());
        if !ending.processes.is_empty() {
            for line in ["", "rocstack: the processes at the time limit:"]
                .into_iter()
                .chain(ending.processes.iter().map(String::as_str))
            {
                writeln!(file, "{line}")?;
                tail.push(&crate::text::printable(line));
            }
        }

        let mut faults = Vec::new();
        if job.launch.watch_loader && ending.troubles.is_empty() {
            let mut loaded = libraries::Loaded::new();
            for (_, container) in &finished.containers {
                libraries::read(container.archive(LOADER_DIR)?, &job.expect.libraries, &mut loaded)?;
            }
            faults =
                libraries::faults(&loaded, job.launch.ranks(), &job.expect.libraries, &self.stack.layers);
        }
        let gpus = nodes.first().map(|node| &node.allocation.gpus[..]).unwrap_or_default();
        run.judgement = judge::live(job, &log, ending, &faults, gpus);
        (run.status, run.host_trouble) =
            (Some(ending.status), !ending.troubles.is_empty() && !ending.out_of_memory);
        run.log_tail = run.judgement.verdict.is_bad().then(|| tail.text());
        if let Venue::Cluster(_) = self.venue {
            run.placement = seats(&job.launch, &nodes, job.gpus_per_rank, &ending.roll_call);
        }
        self.collect(job, stem, &finished, run)?;
        finished.release()
    }

    fn collect(&self, job: &Job, stem: &str, finished: &Finished, run: &mut Run) -> Result<()> {
        let (logs, artifacts) = (self.out.join("logs").join(stem), self.out.join("artifacts").join(stem));
        let mut files = Vec::new();
        if job.launch.uses_log_dir() {
            let copy = |(host, container): &(String, Box<dyn Enclosure>)| {
                launch::collect_folder(container.as_ref(), LOG_DIR, &logs.join(host))
            };
            files = rt::parallel(&finished.containers, FAN_OUT, copy)?.concat();
        }
        if job.launch.trace {
            let (traces, timeline) = (trace::read(&files)?, logs.join("timeline.json"));
            trace::write_timeline(
                &traces,
                &timeline,
                jiff::Timestamp::now().as_nanosecond().try_into().unwrap_or(0),
            )?;
            files.push(timeline);
            run.trace = traces.values().flat_map(|trace| trace.totals.clone()).collect();
            if traces.is_empty() {
                run.judgement.find(Verdict::Pass, "no rank made a call that the tracer saw");
            } else if job.launch.ranks() > 1 && traces.values().any(|trace| trace.ranks == 1) {
                run.judgement.find(Verdict::Invalid, judge::NO_MPI);
            } else if run.judgement.verdict >= Verdict::Fail && finished.ending.troubles.is_empty() {
                run.judgement.diagnosis.splice(1..1, trace::blame(&traces, job.launch.ranks()));
            }
        }
        if !job.artifacts.is_empty() {
            let workdir = Path::new(job.launch.workdir.as_deref().unwrap_or("/tmp"));
            let patterns: Vec<String> =
                job.artifacts.iter().map(|path| workdir.join(path).display().to_string()).collect();
            let by_host = rt::parallel(&finished.containers, FAN_OUT, |(host, container)| {
                launch::collect_artifacts(container.as_ref(), &patterns, &artifacts.join(host))
            })?;
            for (index, artifact) in job.artifacts.iter().enumerate() {
                let found: Result<Vec<_>> = by_host.iter().map(|found| found[index].clone()).collect();
                match found.map(|found| found.concat()) {
                    Ok(found) if found.is_empty() => run.judgement.find(
                        Verdict::Pass,
                        format_args!("warning: no file matches the artifact {artifact}"),
                    ),
                    Ok(found) => files.extend(found),
                    Err(error) => run.judgement.find(
                        Verdict::Pass,
                        format_args!("warning: the artifact {artifact} was not collected: {error}"),
                    ),
                }
            }
        }
        run.files = files
            .iter()
            .filter_map(|file| file.strip_prefix(self.out).ok())
            .map(|file| file.display().to_string())
            .collect();
        Ok(())
    }
}
