//! A run from its checks to its reports, as `run`, `replay` and `bisect` all do it.

use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::bench_flags::BenchFlags;
use super::place::Place;
use super::{Exit, Global, out_folder, output};
use crate::bench::job::Job;
use crate::bench::preflight::{self, Fitted};
use crate::bench::runner::Runner;
use crate::bench::trace::TRACER;
use crate::bench::{RunEvent, emulation};
use crate::build::{Image, Session};
use crate::engine::ContainerSpec;
use crate::error::{Error, Kind, Result};
use crate::gfx::Targets;
use crate::launch::placement::seats;
use crate::launch::{Node, Venue};
use crate::replay;
use crate::report::compare::Comparison;
use crate::report::{Report, gate, table};
use crate::text::{printable, shell_words, some_of};

/// How many lines of a bench are shown without `--verbose`. Its log has them all.
const SHOWN_LINES: usize = 500;

pub struct Benches<'a> {
    /// Surveyed, if it can be.
    pub place: &'a Place<'a>,
    pub flags: &'a BenchFlags,
    pub name: &'a str,
    pub jobs: &'a [Job],
    /// An earlier run that this one may not be slower than.
    pub baseline: Option<&'a Report>,
    /// Show nothing of the benches' own output.
    pub quiet: bool,
}

/// A run that is over, with its reports written.
pub struct Outcome {
    pub report: Report,
    pub folder: PathBuf,
    pub image: Option<Image>,
    /// As they were fitted to the hosts, if it came to that.
    jobs: Vec<Job>,
    /// With the baseline, if there is one and the benches passed.
    pub comparison: Option<Comparison>,
    /// What ended it early, or why it proves nothing.
    pub error: Option<Error>,
}

impl Benches<'_> {
    /// `targets` are the gfx targets known before `image` builds or pulls anything.
    pub fn run(
        &self,
        folder: PathBuf,
        targets: &Targets,
        image: impl FnOnce() -> Result<Image>,
    ) -> Result<Outcome> {
        self.warn_of_ignored_flags();
        let report = Report {
            host: self.place.nodes().first().map(|node| node.host.facts.clone()).unwrap_or_default(),
            ..Report::new(self.name, self.is_emulated())
        };
        out_folder::begin(&folder, &report)?;
        let mut outcome =
            Outcome { report, folder, image: None, jobs: self.jobs.to_vec(), comparison: None, error: None };
        outcome.error = self.attempt(targets, image, &mut outcome).err();
        if let Some(error) = &outcome.error {
            outcome.report.set_error(error);
            if let Some(log) = &error.log {
                outcome.report.attach_build_log(log, &outcome.folder)?;
            }
        }
        crate::rt::uninterrupted(|| outcome.report.write(&outcome.folder))?;
        Ok(outcome)
    }

    fn warn_of_ignored_flags(&self) {
        let mut suites_by_flag: IndexMap<&str, IndexSet<&str>> = IndexMap::new();
        for job in self.jobs {
            for flag in
                job.ignored.iter().copied().chain(self.flags.container.spread().ignored_by(&job.launch))
            {
                suites_by_flag.entry(flag).or_default().insert(&job.suite);
            }
        }
        for (flag, suites) in suites_by_flag {
            let suites: Vec<_> = suites.into_iter().map(printable).collect();
            self.place
                .session
                .events
                .warn(format_args!("{flag} cannot apply to, and is ignored in: {}", some_of(&suites, 8)));
        }
    }

    fn is_emulated(&self) -> bool {
        self.flags.container.emulate
    }

    fn plan(&self, nodes: &[&Node], targets: &Targets) -> Result<Vec<Fitted>> {
        preflight::plan(self.jobs, nodes, self.flags.container.spread(), targets, self.flags.strict)
    }

    fn attempt(
        &self,
        targets: &Targets,
        image: impl FnOnce() -> Result<Image>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let Outcome { report, folder, .. } = outcome;
        match self.place.nodes()[..] {
            [] => self.jobs.iter().try_for_each(|job| preflight::mounts(&job.launch))?,
            ref nodes => drop(self.plan(nodes, targets)?),
        }
        let image = &*outcome.image.insert(image()?);
        report.image = Some(image.into());
        if self.jobs.iter().any(|job| job.launch.trace) && !image.config.env.contains_key(TRACER) {
            return Err(Error::input("--trace needs the tracer in the image").help(
                "add a layer that uses images/tracer.yaml, which `rocstack init` writes, to `image.layers`",
            ));
        }
        if self.is_emulated() {
            emulation::require_emulator(image)?;
        }
        let venue = self.place.venue(image)?;
        let nodes = venue.nodes();
        report.host = nodes.first().map(|node| node.host.facts.clone()).unwrap_or_default();
        report.hosts = nodes.iter().map(|node| node.name.clone()).filter(|name| !name.is_empty()).collect();
        let fitted = self.plan(&nodes, &image.stack.targets())?;
        outcome.jobs = fitted.iter().map(|fitted| fitted.job.clone()).collect();
        let uses_gpus =
            fitted.iter().any(|fitted| fitted.obstacle.is_none() && fitted.job.launch.wants_real_gpus());
        let _leases = uses_gpus.then(|| self.place.lease(&format!("a run of {}", self.name))).transpose()?;

        let mut lines = 0;
        Runner { venue: &venue, stack: &image.stack, out: folder }.run(
            &fitted,
            &mut |event| match event {
                RunEvent::Finished(run) => report.runs.push(*run),
                RunEvent::Started(job) => {
                    lines = 0;
                    let emulated = if self.is_emulated() { " (emulated)" } else { "" };
                    let title = format!("==> {}{emulated}", printable(&job.title()));
                    self.show(&format!("\n{}", console::style(title).bold()));
                    if self.flags.container.place.show_placement {
                        self.show(&table::placement(&seats(&job.launch, &nodes, job.gpus_per_rank, &[])));
                    }
                }
                RunEvent::Output(line) => {
                    let Some(line) = self.flags.container.spread().shown(line) else { return };
                    lines += 1;
                    if lines <= SHOWN_LINES || self.place.global.verbose {
                        self.show(&line);
                    } else if lines == SHOWN_LINES + 1 {
                        self.show("(the rest is in the log)");
                    }
                }
            },
        )?;
        outcome.comparison = self.baseline.and_then(|baseline| gate::hold_against(baseline, report));
        venue.close(!report.has_bad_run())?;
        gate::require_proof(report, outcome.comparison.as_ref())
    }

    fn show(&self, line: &str) {
        match (self.quiet, self.place.global.json) {
            (true, _) => {}
            (_, true) => self.place.session.events.note(line),
            (_, false) => output::logged_line(line),
        }
    }

    /// Prints a command for each job: on one host the container's, and on a cluster the launcher's.
    /// Too few GPUs here is no reason not to. No Slurm job is submitted.
    pub fn dry_run(&self, image: &Image) -> Result<Exit> {
        let json = self.place.global.json;
        self.warn_of_ignored_flags();
        if self.is_emulated() {
            emulation::require_emulator(image)?;
        }
        if let Some(sbatch) = self.place.sbatch(self.name) {
            let printed = if json {
                output::json(&json!({"runs": [], "sbatch": sbatch}))
            } else {
                output::line(shell_words(sbatch))
            };
            return printed.map(|()| Exit::SUCCESS);
        }
        let venue = self.place.venue(image)?;
        let mut commands = Vec::new();
        for job in self.jobs {
            preflight::mounts(&job.launch)?;
            let Fitted { job, obstacle } =
                preflight::fit(job, &venue.nodes(), self.flags.container.spread(), &image.stack.targets());
            let obstacle = match obstacle {
                Some(obstacle) if obstacle.error.kind == Kind::Input && !obstacle.skips(&job, false) => {
                    return Err(*obstacle.error);
                }
                obstacle => obstacle.map(|obstacle| obstacle.error.message),
            };
            let argv = match &venue {
                Venue::Alone(node, site) => {
                    ContainerSpec { image: image.tag.clone(), ..site.spec(node, &job.launch)? }
                        .to_docker_run(&job.launch.passed)
                }
                Venue::Cluster(_) => venue.command(&job.launch),
            };
            let placement = seats(&job.launch, &venue.nodes(), job.gpus_per_rank, &[]);
            if !json {
                let note =
                    obstacle.as_ref().map(|why| format!(" (not on this host: {why})")).unwrap_or_default();
                output::line(format_args!("# {}", printable(&(job.title() + &note))))?;
                if self.flags.container.place.show_placement {
                    table::placement(&placement)
                        .lines()
                        .try_for_each(|line| output::line(format_args!("# {line}")))?;
                }
                output::line(shell_words(&argv))?;
            }
            commands.push(json!({"suite": job.suite, "bin": job.bin, "argv": argv, "command": shell_words(&argv), "obstacle": obstacle, "placement": placement}));
        }
        if json {
            output::json(&json!({"runs": commands}))?;
        }
        Ok(Exit::SUCCESS)
    }

    pub fn folder(&self) -> Result<PathBuf> {
        self.flags.out.clone().map_or_else(|| out_folder::new_for(self.name), Ok)
    }
}

impl Outcome {
    /// Writes the replay bundle. Failing to does not change how the benches went.
    pub fn bundle(&self, session: &Session, origin: replay::Origin<'_>) -> Option<PathBuf> {
        let image = self.image.as_ref();
        if image.is_none() && self.error.as_ref().is_none_or(|error| error.kind != Kind::Build) {
            return None;
        }
        let written = crate::rt::uninterrupted(|| {
            replay::write(session, &self.folder, &self.report, &self.jobs, image, origin)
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
        self.error.map_or(Ok(Exit::success_if(self.report.passed())), Err)
    }
}
