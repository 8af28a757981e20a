//! `rocstack replay`

use std::path::PathBuf;

use serde_json::json;

use super::bench_flags::BenchFlags;
use super::benches::Benches;
use super::flags::RecipeFlags;
use super::place::Place;
use super::target::Target;
use super::{Exit, Global, exec, out_folder, output, run};
use crate::bench::job::Job;
use crate::bench::{Run, Verdict, preflight};
use crate::build::{Destination, Image, Session};
use crate::error::{Error, Kind, Result};
use crate::launch::{Launch, Node};
use crate::recipe::GPU_TARGETS;
use crate::replay::{self, Bundle};
use crate::report::differences;
use crate::store::Access;
use crate::text::{printable, shell_words};

/// Run a recorded run again, from its replay.tar.gz alone. By default, only what failed
#[derive(clap::Args)]
pub struct Args {
    /// The bundle, or the output folder that holds it
    bundle: PathBuf,
    /// Run every bench of the bundle
    #[arg(long)]
    all: bool,
    /// Open a shell in the container of the first bench, with its command in the history
    #[arg(long, conflicts_with = "cluster")]
    shell: bool,
    /// Let a rebuild give this host's network to the layers that ask for it, and to apt
    #[arg(long)]
    allow_network: bool,
    #[command(flatten)]
    bench: BenchFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit> {
        if self.shell {
            return self.start(global);
        }
        let flags = self.bench.clone();
        let bundle = self.bundle.clone();
        out_folder::claim(&flags, &bundle, Some(&bundle), || self.start(global))
    }

    fn start(mut self, global: &Global) -> Result<Exit> {
        let session = &self.flags.machine.session(global, Access::Shared)?;
        let bundle = Bundle::open(session, &self.bundle)?;
        if bundle.is_emulated() && !self.bench.container.emulate {
            if self.bench.container.chooses_gpus() {
                return Err(Error::input(
                    "--gpus cannot apply: the recorded run was emulated, and so is its replay",
                ));
            }
            session.events.note("the recorded run was emulated, and so is this one");
            self.bench.container.emulate = true;
        }
        let jobs = self.jobs(&bundle)?;
        let place = &Place::open(session, global, &self.bench.container)?;
        place.survey(|_: Option<&dyn Destination>| {
            Ok(session.own_name(&self.image(place, &bundle, &mut None)?.digest))
        })?;
        self.introduce(place, &bundle, &jobs);

        let mut rebuilt = None;
        let benches = Benches {
            place,
            flags: &self.bench,
            name: &bundle.report.name,
            jobs: &jobs,
            baseline: None,
            quiet: false,
        };
        let mut image = || self.image(place, &bundle, &mut rebuilt);
        if self.bench.dry_run {
            return benches.dry_run(&image()?);
        }
        if let (true, Some(job)) = (self.shell, jobs.first()) {
            return exec::in_image(place, shell(job, session), image);
        }
        let targets = if self.flags.set.is_empty() { bundle.targets() } else { Default::default() };
        let outcome = benches.run(benches.folder()?, &targets, image)?;
        outcome.bundle(session, rebuilt.as_ref().map_or(replay::Origin::Bundle(&bundle), Target::origin));

        let failed_to_build = outcome.error.as_ref().is_some_and(|error| error.kind == Kind::Build);
        let recorded = bundle.report.image.as_ref().map(|image| image.config_digest);
        let reproduced = if recorded.is_some() {
            is_reproduced(&bundle.report.runs, &outcome.report.runs)
        } else {
            failed_to_build
        };
        let mut result = serde_json::to_value(&outcome.report)?;
        result["reproduced"] = json!(reproduced);
        result["same_image"] = json!(outcome.image.as_ref().map(|image| Some(image.digest) == recorded));
        result["host_differences"] = json!(differences::clusters(&bundle.report, &outcome.report));
        outcome.print(session, global, &result)?;
        let last_words = if reproduced { "reproduced" } else { "not reproduced" };
        let exit = match outcome.exit() {
            Err(error) if failed_to_build => super::exit::report(&error, false),
            exit => exit?,
        };
        if global.json {
            session.events.note(last_words)
        } else {
            output::line(last_words)?
        }
        Ok(exit)
    }

    fn jobs(&self, bundle: &Bundle<'_>) -> Result<Vec<Job>> {
        let overrides = self.bench.overrides();
        if overrides.args.is_some() || overrides.debug || self.bench.matrix.is_some() {
            // These change how jobs are made, so they are made anew from the recorded bench.
            let jobs = run::expand(&bundle.manifest.bench, &self.bench)?;
            return self.finish_jobs(bundle, jobs.into_iter().filter(|job| job.repeat == 1).collect());
        }
        let mut jobs: Vec<Job> = bundle.manifest.jobs.iter().filter(|job| job.repeat == 1).cloned().collect();
        jobs.iter_mut().for_each(|job| overrides.apply(job));
        self.finish_jobs(bundle, overrides.select(jobs)?)
    }

    fn finish_jobs(&self, bundle: &Bundle<'_>, mut jobs: Vec<Job>) -> Result<Vec<Job>> {
        let overrides = self.bench.overrides();
        let failed = |job: &Job| {
            bundle.report.runs.iter().any(|run| job.name() == run.name() && run.judgement.verdict.is_bad())
        };
        if !self.all && !overrides.is_selective() && jobs.iter().any(failed) {
            jobs.retain(failed);
            // Skipping the very bench that failed would not be a replay.
            jobs.iter_mut().for_each(|job| job.optional = false);
        }
        preflight::devices(jobs.iter().map(|job| &job.launch), &self.bench.container.device)?;
        jobs.iter().try_for_each(|job| preflight::mounts(&job.launch))?;
        overrides.repeated(&jobs)
    }

    /// Says how this machine and these flags differ from the recorded ones, and which flags would fit.
    fn introduce(&self, place: &Place<'_>, bundle: &Bundle<'_>, jobs: &[Job]) {
        let note = |text: &str| place.session.events.note(printable(text));
        note(&format!(
            "replaying {} from {}: {}",
            bundle.report.name,
            bundle.report.started,
            bundle.report.tally()
        ));
        if bundle.report.runs.iter().any(|run| run.slower_than_baseline) {
            note(
                "it was slow against a baseline, which the bundle lacks: add --repeat, and `rocstack compare` the two",
            );
        }
        let overrides = self.bench.overrides();
        let nodes = place.nodes();
        if let Some(first) = nodes.first() {
            let recorded = bundle.report.hosts.len().max(1);
            let mut differences = Vec::from_iter(differences::changed("hosts", recorded, nodes.len()));
            differences.extend(differences::hosts(&bundle.report.host, &first.host.facts));
            note(if differences.is_empty() {
                "this host is like the recorded one"
            } else {
                "this host differs (recorded -> here):"
            });
            differences.iter().for_each(|difference| note(&format!("  {difference}")));
            let fitting = fitting_flags(jobs, &nodes, bundle, self.flags.set.is_empty());
            if !fitting.is_empty() && !overrides.emulate {
                note(&format!(
                    "to fit this host, add {}; it is then no longer the same run",
                    fitting.join(" ")
                ));
            }
        }
        if self.is_changed()
            || overrides.emulate != bundle.is_emulated()
            || overrides.ranks.is_some()
            || overrides.args.is_some()
            || self.bench.matrix.is_some()
        {
            note("with these flags, this is no longer the same run");
        }
    }

    fn is_changed(&self) -> bool {
        !(self.flags.set.is_empty() && self.flags.source.is_empty() && self.flags.prebuilt.is_empty())
    }

    /// The recorded image from wherever it is, or else rebuilt, in which case `rebuilt` is set.
    fn image<'a>(
        &self,
        place: &Place<'a>,
        bundle: &Bundle<'a>,
        rebuilt: &mut Option<Target<'a>>,
    ) -> Result<Image> {
        let session = place.session;
        if !self.is_changed()
            && let Some(image) =
                bundle.find_image(&self.flags.machine.registry_access(), place.elsewhere())?
        {
            session.events.note(format_args!("the image is the recorded one: {}", image.digest));
            return Ok(image);
        }
        let mut set: std::collections::BTreeMap<_, _> = self.flags.set.iter().cloned().collect();
        if let Some(targets) = set.get_mut(GPU_TARGETS).filter(|value| *value == "auto") {
            // While a remote host has yet to be looked at, the recorded image serves for that.
            *targets = match place.nodes()[..] {
                [] if !self.bench.container.place.slurm => Vec::from_iter(bundle.targets().built).join(","),
                _ => place.auto_targets(|_: Option<&dyn Destination>| Ok(String::new()))?,
            };
        }
        let options = self.flags.bundle_options(&self.bundle, self.allow_network);
        let builder = bundle.builder(options, &set)?;
        let image = rebuilt.insert(Target::Recipe(builder.into())).image(place.elsewhere())?;
        match bundle.report.image.as_ref().map(|image| image.config_digest) {
            None => {}
            Some(recorded) if recorded == image.digest => {
                session.events.note(format_args!("the rebuilt image has the same digest: {recorded}"))
            }
            Some(recorded) => session
                .events
                .warn(format_args!("the rebuilt image has another digest: {}, not {recorded}", image.digest)),
        }
        Ok(image)
    }
}

fn fitting_flags(jobs: &[Job], nodes: &[&Node], bundle: &Bundle<'_>, same_targets: bool) -> Vec<String> {
    let gpus = || nodes.iter().flat_map(|node| &node.allocation.gpus);
    let (have, recorded_hosts) = (gpus().count() as u32, bundle.report.hosts.len().max(1) as u32);
    let ranks = jobs
        .iter()
        .map(|job| (job.gpus.saturating_mul(recorded_hosts), job.launch.ranks().max(1)))
        .filter(|(needed, _)| *needed > have)
        .map(|(needed, ranks)| have / (needed / ranks).max(1))
        .min();
    let targets = bundle.targets();
    let lacks_code =
        same_targets && targets.is_settable && gpus().any(|gpu| !targets.built.contains(&gpu.gfx));
    let ranks = ranks.filter(|ranks| *ranks > 0).map(|ranks| format!("--ranks {ranks}"));
    ranks.into_iter().chain(lacks_code.then(|| format!("--set {GPU_TARGETS}=auto"))).collect()
}

/// Each bench that ran has come to its recorded verdict: in any repeat if that was bad, else in all.
fn is_reproduced(recorded: &[Run], now: &[Run]) -> bool {
    let verdicts = |runs: &[Run], of: &Run| {
        Vec::from_iter(runs.iter().filter(|run| run.name() == of.name()).map(|run| run.judgement.verdict))
    };
    let same = |run: &Run| match (verdicts(recorded, run), verdicts(now, run)) {
        (then, now) if then.iter().any(|verdict| verdict.is_bad()) => {
            now.iter().any(|verdict| verdict.is_bad() && then.contains(verdict))
        }
        (_, now) => !now.iter().any(|verdict| verdict.is_bad()),
    };
    let had_host_trouble = |runs: &[Run]| runs.iter().any(|run| run.host_trouble);
    now.iter().any(|run| run.judgement.verdict != Verdict::Skip)
        && now.iter().all(same)
        && had_host_trouble(now) <= had_host_trouble(recorded)
}

/// The bench's container, with a shell in place of its command.
fn shell(job: &Job, session: &Session) -> Launch {
    let command = shell_words(Launch { watch_loader: false, ..job.launch.clone() }.command());
    session.events.note(format_args!(
        "the bench's command is one Up key away, and in $ROCSTACK_COMMAND:\n  {}",
        printable(&command)
    ));
    let argv = ["bash", "-c", r#"printf '%s\n' "$ROCSTACK_COMMAND" >"$HOME/.bash_history"; exec bash"#]
        .map(String::from)
        .into();
    let mut launch = Launch {
        argv,
        mpirun: None,
        watch_loader: false,
        trace: false,
        wrap: Vec::new(),
        ..job.launch.clone()
    };
    launch.env.insert("ROCSTACK_COMMAND".to_owned(), command);
    launch
}
