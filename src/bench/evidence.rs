//! Brings back what a case has left in its containers: the loader's account, logs, traces and artifacts.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::backend::FAN_OUT;
use crate::error::{Error, Result};
use crate::judge::assessment::Assessment;
use crate::judge::claims::Claim;
use crate::judge::libraries::Libraries;
use crate::judge::programs::rccl::NO_MPI;
use crate::judge::trace::{self, Traces};
use crate::launch::collect::{collect_artifacts, collect_folder, read_file};
use crate::launch::watch::{CORES_DIR, EVIDENCE_DIR};
use crate::launch::{FinishedLaunch, LOADER_DIR, LOG_DIR, argv};
use crate::model::case::PlacedCase;
use crate::model::judgement::Verdict;
use crate::model::report::CaseResult;
use crate::model::stack::Stack;
use crate::model::trimming::Sought;
use crate::rt;
use crate::store::write_atomically;
use crate::text::decoded;
use crate::text::secrets::{StreamScrubber, scrub};

/// How much of a log is searched for the names of missing files.
const MAX_SEARCHED: u64 = 8 << 20;

pub struct Evidence<'a> {
    pub placed: &'a PlacedCase,
    pub finished: &'a FinishedLaunch,
    /// The output folder, and the name of this case's folders in it.
    pub out: &'a Path,
    pub stem: &'a str,
}

impl Evidence<'_> {
    fn artifact_names(&self) -> &[String] {
        let settings = &self.placed.case.asked.settings;
        settings.artifacts.as_deref().unwrap_or_default()
    }

    pub fn libraries(&self, stack: &Stack) -> Result<Option<Libraries>> {
        if !self.placed.launch.watch_loader || !self.finished.exit.host_faults().is_empty() {
            return Ok(None);
        }
        let expect = self.placed.case.expect();
        let mut libraries = Libraries::new(&stack.layers);
        for each in &self.finished.containers {
            libraries.read(each.container.archive(LOADER_DIR)?, expect)?;
        }
        Ok(Some(libraries))
    }

    /// A sentence for each file that a failed case has looked for, and that `keep` left out of the image.
    pub fn left_out_files(&self, stack: &Stack, log: &str) -> Result<Vec<String>> {
        if stack.trimmings().next().is_none() {
            return Ok(Vec::new());
        }
        let mut bytes = Vec::new();
        fs_err::File::open(self.out.join(log))?
            .take(MAX_SEARCHED)
            .read_to_end(&mut bytes)?;
        let mut sought = Sought::default();
        // The last complaint is the likeliest cause.
        for line in String::from_utf8_lossy(&bytes).lines().rev() {
            sought.read_line(line);
        }
        sought.read_command(&self.placed.case.asked.argv.join(" "));
        Ok(sought.advice(stack.trimmings()))
    }

    pub fn collect(&self, result: &mut CaseResult, assessment: &mut Assessment) -> Result<()> {
        let logs = self.out.join("logs").join(self.stem);
        let mut files = Vec::new();
        if argv::uses_log_dir(&self.placed.launch) {
            files = self.folder_of_each_host(LOG_DIR, &logs)?;
        }
        if self.placed.launch.trace {
            let traces = trace::read(&files)?;
            let timeline = logs.join("timeline.json");
            write_atomically(&timeline, |out| trace::write_timeline(&traces, out))?;
            files.push(timeline);
            result.trace = traces
                .values()
                .flat_map(|trace| trace.totals.clone())
                .collect();
            self.assess_traces(&traces, assessment);
        }
        if self.placed.launch.watch.is_some() && assessment.verdict() > Verdict::Slow {
            files.extend(self.folder_of_each_host(EVIDENCE_DIR, &logs.join("evidence"))?);
        }
        if self.placed.launch.keeps_cores {
            files.extend(self.cores(result, assessment)?);
        }
        if !self.artifact_names().is_empty() {
            files.extend(self.artifacts(assessment)?);
        }
        for file in &mut files {
            scrub_file(file)?;
            *file = scrub_name(self.out, file)?;
        }
        let names = files
            .iter()
            .filter_map(|file| file.strip_prefix(self.out).ok());
        result.files = names.map(|name| name.display().to_string()).collect();
        Ok(())
    }

    /// A metric's file, from the first host that has it.
    pub fn text_of(&self, file: &str) -> Result<String> {
        Ok(self.texts_of(file)?.swap_remove(0))
    }

    /// Reads a file from each host on which the case has written it. Fails if no host has.
    fn texts_of(&self, file: &str) -> Result<Vec<String>> {
        let path = Path::new(self.placed.launch.workdir()).join(file);
        let mut texts = Vec::new();
        for each in &self.finished.containers {
            let container = each.container.as_ref();
            let Some((written, bytes)) = read_file(container, &path.to_string_lossy(), 16 << 20)?
            else {
                continue;
            };
            if read_file(container, &format!("{EVIDENCE_DIR}/started"), 0)?
                .is_some_and(|(started, _)| written < started)
            {
                return Err(Error::input(format!(
                    "{file} is older than this case, which has not written it"
                )));
            }
            let mut text = Vec::new();
            decoded(&bytes[..]).read_to_end(&mut text)?;
            texts.push(String::from_utf8_lossy(&text).into_owned());
        }
        if texts.is_empty() {
            return Err(Error::input(format!("there is no file {}", path.display())));
        }
        // Hosts that share a mount have one file between them.
        texts.dedup();
        Ok(texts)
    }

    /// Like [`Self::texts_of`], but if the name has `{RANK}`, each rank must have written its own file.
    pub fn texts_of_ranks(&self, file: &str) -> Result<Vec<String>> {
        if !file.contains("{RANK}") {
            return self.texts_of(file);
        }
        let ranks = 0..self.placed.launch.ranks();
        ranks
            .map(|rank| self.text_of(&file.replace("{RANK}", &rank.to_string())))
            .collect()
    }

    /// Copies a folder of each container into `folder`.
    fn folder_of_each_host(&self, source: &str, folder: &Path) -> Result<Vec<PathBuf>> {
        let by_host = rt::parallel(&self.finished.containers, FAN_OUT, |each| {
            collect_folder(each.container.as_ref(), source, &folder.join(&each.folder))
        })?;
        Ok(by_host.concat())
    }

    fn cores(&self, result: &CaseResult, assessment: &mut Assessment) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        if self.placed.launch.watch.is_some() {
            let folder = self.out.join("artifacts").join(self.stem).join("cores");
            files = self.folder_of_each_host(CORES_DIR, &folder)?;
        }
        let has_stack = result.stacks.iter().any(|stack| stack.signal.is_some());
        if files.is_empty() && !has_stack && assessment.verdict() == Verdict::Crash {
            assessment.remark("warning: there is no core file. With no crash handler it is written to the working folder, where `artifacts: [core*]` finds it");
        } else if files.is_empty() && has_stack {
            assessment.remark(
                "warning: there is no core file. The host's kernel.core_pattern must be a plain name such as `core`, \
                 and its hard limit on core files must not be 0",
            );
        }
        Ok(files)
    }

    fn assess_traces(&self, traces: &Traces, assessment: &mut Assessment) {
        let ranks = self.placed.launch.ranks();
        let verdict = assessment.verdict();
        let exit = &self.finished.exit;
        if traces.is_empty() {
            assessment.remark("no rank made a call that the tracer saw");
        } else if ranks > 1 && traces.values().any(|trace| trace.ranks == 1) {
            assessment.refute(Claim::OneJob(ranks), Verdict::Invalid, NO_MPI);
        } else if (verdict >= Verdict::Fail || exit.is_interrupted())
            && exit.host_faults().is_empty()
        {
            for blame in trace::blame(traces, ranks) {
                assessment.find(verdict, blame);
            }
        }
    }

    fn artifacts(&self, assessment: &mut Assessment) -> Result<Vec<PathBuf>> {
        let folder = self.out.join("artifacts").join(self.stem);
        let workdir = Path::new(self.placed.launch.workdir());
        let patterns = self
            .artifact_names()
            .iter()
            .map(|path| workdir.join(path).display().to_string())
            .collect_vec();
        let by_host = rt::parallel(&self.finished.containers, FAN_OUT, |each| {
            let folder = folder.join(&each.folder);
            collect_artifacts(each.container.as_ref(), &patterns, &folder)
        })?;
        let mut files = Vec::new();
        for (index, artifact) in self.artifact_names().iter().enumerate() {
            let found: Result<Vec<PathBuf>> = by_host
                .iter()
                .map(|found| found[index].clone())
                .flatten_ok()
                .collect();
            match found {
                Ok(found) if found.is_empty() => assessment.remark(format_args!(
                    "warning: no file matches the artifact {artifact}"
                )),
                Ok(found) => files.extend(found),
                Err(error) => assessment.remark(format_args!(
                    "warning: the artifact {artifact} was not collected: {error}"
                )),
            }
        }
        Ok(files)
    }
}

/// Hides the secrets in a text file. Any other file would be ruined by a change of its length.
fn scrub_file(path: &Path) -> Result<()> {
    let mut file = fs_err::File::open(path)?;
    let mut clean = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let mut scrubber = StreamScrubber::default();
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = file.read(&mut buffer)? {
        if buffer[..length].contains(&0) {
            return Ok(());
        }
        clean.write_all(&scrubber.feed(&buffer[..length]))?;
    }
    clean.write_all(&scrubber.finish())?;
    clean
        .as_file()
        .set_permissions(file.metadata()?.permissions())?;
    clean.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

/// Moves a file of the output folder if its path there has a secret, and returns where it now is.
fn scrub_name(out: &Path, file: &Path) -> Result<PathBuf> {
    let name = file.strip_prefix(out).unwrap_or(file).to_string_lossy();
    let clean = scrub(&name);
    if clean == name {
        return Ok(file.to_owned());
    }
    // CI systems refuse to upload a file with these in its name.
    let mut moved = out.join(clean.replace(['*', ':'], "_"));
    while moved.exists() {
        moved.as_mut_os_string().push("_");
    }
    fs_err::create_dir_all(moved.parent().unwrap_or(out))?;
    fs_err::rename(file, &moved)?;
    for emptied in file.ancestors().skip(1).take_while(|folder| *folder != out) {
        let _ = std::fs::remove_dir(emptied);
    }
    Ok(moved)
}
