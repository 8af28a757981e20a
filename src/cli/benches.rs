//! A run from its checks to its reports, as `run`, `replay` and `bisect` all do it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::bench_flags::{BenchFlags, lease};
use super::{Exit, Global, output};
use crate::bench::job::Job;
use crate::bench::runner::Runner;
use crate::bench::trace::TRACER;
use crate::bench::{RunEvent, preflight};
use crate::build::{Image, Session};
use crate::error::{Error, Kind, Result};
use crate::host::Host;
use crate::launch::Site;
use crate::recipe::Name;
use crate::replay;
use crate::report::{Report, table};
use crate::text::{printable, shell_words};

/// How many lines of a bench are shown without `--verbose`. Its log has them all.
const SHOWN_LINES: usize = 500;

pub struct Benches<'a> {
    pub session: &'a Session,
    pub global: &'a Global,
    pub flags: &'a BenchFlags,
    pub host: &'a Host,
    pub name: &'a str,
    pub jobs: &'a [Job],
    /// Show nothing of the benches' own output.
    pub quiet: bool,
}

/// A run that is over, with its reports written.
pub struct Outcome {
    pub report: Report,
    pub folder: PathBuf,
    pub image: Option<Image>,
    /// What ended it early.
    pub error: Option<Error>,
}

impl Benches<'_> {
    /// `targets` are the gfx targets known before `image` builds or pulls anything.
    pub fn run(
        &self,
        folder: PathBuf,
        targets: &BTreeSet<String>,
        image: impl FnOnce() -> Result<Image>,
    ) -> Result<Outcome> {
        if folder.is_file() {
            return Err(Error::input(format!("{} is a file, not a folder", folder.display())));
        }
        fs_err::create_dir_all(&folder)?;
        Report::clear(&folder);
        let mut report = Report {
            host: self.host.facts.clone(),
            error: Some("the run did not finish".to_owned()),
            ..Report::new(self.name)
        };
        // Whatever happens next, an earlier run's files must not pass for this one's.
        let _ = std::fs::remove_file(folder.join(replay::FILE));
        report.write(&folder)?;

        let mut built = None;
        let error = self.attempt(&folder, targets, image, &mut built, &mut report).err();
        report.error = error.as_ref().map(|error| {
            [Some(&*error.message), error.output.as_deref()]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("\n")
        });
        crate::rt::uninterrupted(|| report.write(&folder))?;
        Ok(Outcome { report, folder, image: built, error })
    }

    fn attempt(
        &self,
        folder: &Path,
        targets: &BTreeSet<String>,
        image: impl FnOnce() -> Result<Image>,
        built: &mut Option<Image>,
        report: &mut Report,
    ) -> Result<()> {
        let allocation = self.flags.container.allocate(self.host)?;
        preflight::skips(self.jobs, &allocation, targets, self.flags.strict)?;
        let image = &*built.insert(image()?);
        report.image = Some(image.into());
        if self.jobs.iter().any(|job| job.launch.trace) && !image.config.env.contains_key(TRACER) {
            return Err(Error::input("--trace needs the tracer in the image").help(
                "add a layer that uses images/tracer.yaml, which `rocstack init` writes, to `image.layers`",
            ));
        }
        let skips = preflight::skips(self.jobs, &allocation, &image.stack.gfx_targets, self.flags.strict)?;
        let uses_gpus =
            self.jobs.iter().zip(&skips).any(|(job, skip)| skip.is_none() && job.launch.wants_gpus);
        let _lease = uses_gpus
            .then(|| lease(self.session, self.host, &allocation, &format!("a run of {}", self.name)))
            .transpose()?;

        let site =
            Site::new(self.session.engine()?, self.host, &allocation, &image.tag, &self.session.events);
        let mut lines = 0;
        Runner { site: &site, stack: &image.stack, out: folder }.run(self.jobs, &skips, &mut |event| {
            match event {
                RunEvent::Finished(run) => report.runs.push(*run),
                RunEvent::Started(job) => {
                    lines = 0;
                    self.show(&format!(
                        "\n{}",
                        console::style(format!("==> {}", printable(&job.title()))).bold()
                    ));
                }
                RunEvent::Output(line) => {
                    lines += 1;
                    if lines <= SHOWN_LINES || self.global.verbose {
                        self.show(line);
                    } else if lines == SHOWN_LINES + 1 {
                        self.show("(the rest is in the log)");
                    }
                }
            }
        })
    }

    fn show(&self, line: &str) {
        match (self.quiet, self.global.json) {
            (true, _) => {}
            (_, true) => self.session.events.note(line),
            (_, false) => drop(output::line(line)),
        }
    }

    /// Prints a command for each job. Too few GPUs here is no reason not to.
    pub fn dry_run(&self, image: &Image) -> Result<Exit> {
        let allocation = self.flags.container.allocate(self.host)?;
        let site =
            Site::new(self.session.engine()?, self.host, &allocation, &image.tag, &self.session.events);
        let mut commands = Vec::new();
        for job in self.jobs {
            preflight::mounts(&job.launch)?;
            let obstacle =
                preflight::obstacle(job, &allocation, &image.stack.gfx_targets).map(|error| error.message);
            let argv = site.spec(&job.launch)?.to_docker_run(&job.launch.passed);
            if !self.global.json {
                let note =
                    obstacle.as_ref().map(|why| format!(" (not on this host: {why})")).unwrap_or_default();
                output::line(format_args!(
                    "# {}\n{}",
                    printable(&(job.title() + &note)),
                    shell_words(&argv)
                ))?;
            }
            commands.push(json!({"suite": job.suite, "bin": job.bin, "argv": argv, "command": shell_words(&argv), "obstacle": obstacle}));
        }
        if self.global.json {
            output::json(&json!({"runs": commands}))?;
        }
        Ok(Exit::SUCCESS)
    }

    /// `--out`, or a new folder that git, and so a path source, ignores.
    pub fn folder(&self) -> Result<PathBuf> {
        if let Some(folder) = &self.flags.out {
            return Ok(folder.clone());
        }
        let parent = Path::new("rocstack-out");
        fs_err::create_dir_all(parent)?;
        fs_err::write(parent.join(".gitignore"), "*\n")?;
        let stem =
            format!("{}-{}", Name::from_lossy(self.name), jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"));
        let mut folders =
            (1..1000).map(|n| parent.join(if n == 1 { stem.clone() } else { format!("{stem}-{n}") }));
        folders.find(|folder| std::fs::create_dir(folder).is_ok()).ok_or_else(|| {
            Error::environment("cannot make a folder in rocstack-out").help("name one with --out")
        })
    }
}

impl Outcome {
    /// Writes the replay bundle. Failing to does not change how the benches went.
    pub fn bundle(&self, session: &Session, jobs: &[Job], origin: replay::Origin<'_>) -> Option<PathBuf> {
        let image = self.image.as_ref();
        if image.is_none() && self.error.as_ref().is_none_or(|error| error.kind != Kind::Build) {
            return None;
        }
        let written = crate::rt::uninterrupted(|| {
            replay::write(session, &self.folder, &self.report, jobs, image, origin)
        });
        written
            .inspect_err(|error| session.events.warn(format_args!("cannot write the replay bundle: {error}")))
            .ok()
    }

    /// Prints the summary. With `--json` that goes to standard error, and `json` to standard output.
    pub fn print(&self, session: &Session, global: &Global, json: &impl serde::Serialize) -> Result<()> {
        if let Err(error) = self.report.write_job_summary() {
            session.events.warn(format_args!("cannot write the job summary: {error}"));
        }
        let summary = (!self.report.runs.is_empty()).then(|| table::summary(&self.report, &self.folder));
        if global.json {
            summary.iter().for_each(|summary| session.events.note(summary));
            return output::json(json);
        }
        summary.map_or(Ok(()), output::line)
    }

    pub fn exit(self) -> Result<Exit> {
        match self.error {
            Some(error) => Err(error),
            None if self.report.has_bad_run() => Ok(Exit::FAILURE),
            None if self.report.passed() => Ok(Exit::SUCCESS),
            None => Err(Error::new(Kind::Inconclusive, "nothing ran: every suite was skipped")),
        }
    }
}
