//! `rocstack exec` and `rocstack shell`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use super::bench_flags::ContainerFlags;
use super::flags::RecipeFlags;
use super::place::Place;
use super::target::Target;
use super::{Exit, Global, output};
use crate::bench::job::{self, Job};
use crate::bench::{emulation, preflight};
use crate::build::Image;
use crate::engine::ContainerSpec;
use crate::error::{Error, Result};
use crate::gfx::Targets;
use crate::launch::placement::seats;
use crate::launch::{Launch, Limits, Node, Venue, interactive};
use crate::recipe::bench::{Launcher, Settings};
use crate::replay::{self, Bundle};
use crate::report::table;
use crate::rt::stream::body_of;
use crate::rt::streamed::{Output, Sink};
use crate::store::Access;
use crate::text::{Lines, count, duration, some_of};

/// Run one command in the image, set up as a bench is; under mpirun with --ranks, --hosts or --slurm
#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    shell: Shell,
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// Open a shell in the image, set up as a bench is
#[derive(clap::Args)]
pub struct Shell {
    /// A recipe, a published reference or an OCI archive; with --layer, also a replay bundle
    recipe: PathBuf,
    /// Use this layer's build environment instead, with its sources and its script
    #[arg(long, value_name = "NAME", conflicts_with_all = ["ranks", "gpus", "emulate", "mount", "device", "workdir", "cluster", "ranks_per_host", "gpus_per_rank", "only_rank"])]
    layer: Option<String>,
    /// Let a bundle's recipe give this host's network to the layers that ask for it, and to apt
    #[arg(long, requires = "layer")]
    allow_network: bool,
    #[command(flatten)]
    container: ContainerFlags,
    #[command(flatten)]
    flags: RecipeFlags,
}

impl Exec {
    pub fn run(self, global: &Global) -> Result<Exit> {
        self.shell.start(self.command, global)
    }
}

impl Shell {
    pub fn run(self, global: &Global) -> Result<Exit> {
        if self.has_ranks() {
            return Err(Error::input("a shell has no ranks")
                .help("use `rocstack exec --ranks`, or run mpirun in the shell"));
        }
        self.start(vec!["bash".to_owned()], global)
    }

    fn has_ranks(&self) -> bool {
        let ContainerFlags { ranks, place, .. } = &self.container;
        place.is_cluster()
            || [ranks, &place.ranks_per_host, &place.gpus_per_rank, &place.only_rank]
                .iter()
                .any(|count| count.is_some())
    }

    fn start(&self, argv: Vec<String>, global: &Global) -> Result<Exit> {
        let session = &self.flags.machine.session(global, Access::Shared)?;
        let place = &Place::open(session, global, &self.container)?;
        let bundle =
            replay::is_bundle(&self.recipe).then(|| Bundle::open(session, &self.recipe)).transpose()?;
        let mut target = match (&bundle, &self.layer) {
            (None, _) => Target::open(place, &self.recipe, &self.flags)?,
            (Some(bundle), Some(_)) => {
                let options = self.flags.bundle_options(&self.recipe, self.allow_network);
                Target::Recipe(bundle.builder(options, &self.flags.set.iter().cloned().collect())?.into())
            }
            (Some(_), None) => {
                return Err(Error::input("this is a replay bundle").help(
                    "open a bench's container with `rocstack replay --shell`, or a layer's with --layer",
                ));
            }
        };
        let defaults =
            if self.layer.is_some() { Settings::default() } else { target.bench().defaults.clone() };
        let launcher = match &defaults.launcher {
            _ if !self.has_ranks() => Launcher::None,
            Some(other @ Launcher::Other(_)) => other.clone(),
            _ => Launcher::Mpirun,
        };
        let mut launch = job::launch(
            &Settings {
                launcher: Some(launcher),
                ranks: self.container.ranks,
                gpus: None,
                wrap: None,
                ..defaults
            },
            argv,
            self.container.debug,
        );
        self.container.overrides().apply_to(&mut launch);

        match (&self.layer, &mut target) {
            (Some(_), Target::Published(_)) => {
                Err(Error::input("--layer needs the recipe: a published image has no build environment"))
            }
            (Some(layer), Target::Recipe(builder)) => {
                let id = builder.plan.find(layer)?;
                let spec = interactive::attach(ContainerSpec {
                    env: launch.variables(),
                    argv: launch.argv,
                    ..Default::default()
                });
                let container = builder.repairing(|builder| builder.build_environment(id, spec.clone()))?;
                if spec.tty {
                    session.events.note("the layer's script is: bash -euo pipefail /tmp/.rocstack/run");
                }
                let timeout = self.container.timeout.filter(|timeout| !timeout.is_zero());
                let status =
                    interactive::run(&container, spec.tty, timeout, &mut interactive::relay(timeout))?;
                Ok(exit(status, timeout))
            }
            (None, target) => {
                if let Target::Published(_) = target {
                    preflight::devices([&launch], &self.container.device)?;
                }
                target.survey(place)?;
                in_image(place, launch, || target.image(place.elsewhere()))
            }
        }
    }
}

/// Runs `launch` joined to this process's input and output.
pub fn in_image(place: &Place<'_>, launch: Launch, image: impl FnOnce() -> Result<Image>) -> Result<Exit> {
    let (flags, events) = (place.flags, &place.session.events);
    preflight::mounts(&launch)?;
    if !place.nodes().is_empty() {
        fit(&launch, &place.nodes(), flags, &Targets::default())?;
    }
    let image = image()?;
    if launch.emulated.is_some() {
        emulation::require_emulator(&image)?;
    }
    let venue = place.venue(&image)?;
    // Real GPUs are passed whatever code the stack has, for the command may bring its own.
    let targets = if launch.emulated.is_some() { image.stack.targets() } else { Targets::default() };
    let launch = fit(&launch, &venue.nodes(), flags, &targets)?;
    if let Some(gpus) = launch.emulated_gpus() {
        events.note(format_args!("with {} on each host", count(gpus.count as usize, "emulated GPU")));
    } else {
        for error in venue.nodes().into_iter().filter_map(|node| node.allocation.obstacle.as_ref()) {
            events.warn(format_args!("no GPU is passed: {error}"));
        }
    }
    let _leases =
        launch.wants_real_gpus().then(|| place.lease(&format!("a command in {}", image.tag))).transpose()?;
    if flags.place.show_placement {
        events.note(table::placement(&seats(&launch, &venue.nodes(), None, &[])));
    }
    let timeout = flags.timeout.filter(|timeout| !timeout.is_zero());
    let status = match flags.place.only_rank {
        None => relay(&venue, &launch, timeout, &mut interactive::relay(timeout))?,
        Some(_) => relay_one_rank(place, |sink| relay(&venue, &launch, timeout, sink))?,
    };
    venue.close(status == Some(0))?;
    Ok(exit(status, timeout))
}

/// Unless the flags count them, there is one rank on each host.
fn fit(launch: &Launch, nodes: &[&Node], flags: &ContainerFlags, targets: &Targets) -> Result<Launch> {
    let mut spread = flags.spread();
    if spread.ranks.or(spread.gpus_per_rank).is_none() {
        spread.ranks_per_host.get_or_insert(1);
    }
    let fitted = preflight::fit(&Job::of_command(launch.clone()), nodes, spread, targets);
    let mixed = preflight::mixed_targets(nodes).filter(|_| launch.emulated.is_none());
    fitted.obstacle.map(|obstacle| *obstacle.error).or(mixed).map_or(Ok(fitted.job.launch), Err)
}

/// The command's status, or `None` if `timeout` ran out.
fn relay(
    venue: &Venue<'_>,
    launch: &Launch,
    timeout: Option<Duration>,
    sink: Sink<'_>,
) -> Result<Option<i64>> {
    let cluster = match venue {
        Venue::Cluster(cluster) => cluster,
        Venue::Alone(node, site) => {
            let mut spec = interactive::attach(site.spec(node, launch)?);
            spec.tty &= !launch.tag_output;
            return interactive::run(&site.create(&spec)?, spec.tty, timeout, sink);
        }
    };
    let limits = Limits { timeout: timeout.unwrap_or_default(), kill_after: Duration::from_secs(10) };
    let finished = cluster.run(launch, limits, Some(body_of(std::io::stdin())), sink)?;
    let mut ending = finished.ending.clone();
    finished.release()?;
    if ending.out_of_memory {
        ending
            .troubles
            .insert(0, format!("the kernel killed a process on {} for memory", some_of(&ending.starved, 16)));
    }
    match ending.troubles[..] {
        [] => Ok(ending.timed_out.is_none().then_some(ending.status)),
        _ => Err(Error::environment(ending.troubles.join("\n"))),
    }
}

/// Shows the lines of `--only-rank`, and keeps all in a log.
fn relay_one_rank(
    place: &Place<'_>,
    relay: impl FnOnce(Sink<'_>) -> Result<Option<i64>>,
) -> Result<Option<i64>> {
    let store = &place.session.store;
    let path = store.new_log("exec")?;
    place.session.events.note(format_args!("every rank's output is in {}", path.display()));
    let (mut log, mut lines) = (fs_err::File::create(path)?, [Lines::default(), Lines::default()]);
    let show = |stream: Output, line: &str| match place.flags.spread().shown(line) {
        Some(line) if stream == Output::Stderr => place.session.events.note(line),
        Some(line) => output::logged_line(line),
        None => {}
    };
    let status = relay(&mut |stream, bytes| {
        lines[stream as usize].feed(bytes, |line| show(stream, line));
        Ok(log.write_all(bytes)?)
    });
    for stream in [Output::Stdout, Output::Stderr] {
        lines[stream as usize].finish(|line| show(stream, line));
    }
    status
}

fn exit(status: Option<i64>, timeout: Option<Duration>) -> Exit {
    let Some(status) = status else {
        let error = Error::environment(format!(
            "the command was stopped after {}",
            duration(timeout.unwrap_or_default())
        ));
        return super::exit::report_as(&error, Exit::TIMED_OUT, false);
    };
    Exit(u8::try_from(status).unwrap_or(u8::MAX))
}
