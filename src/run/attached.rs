//! Runs one command, attached to this process's standard streams, for `exec` and `shell`.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::{ImageSource, Run, survey};
use crate::backend::Allocation;
use crate::bench::event::{Listener, RunEvent};
use crate::bench::{cases, place, preflight};
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::event::Events;
use crate::host::Host;
use crate::launch::placement::{filter_by_rank, place_ranks};
use crate::launch::{self, Io, argv, launch_for, single};
use crate::model::bench::{Launcher, Settings};
use crate::model::exit::Exit;
use crate::model::gfx::GfxTargets;
use crate::model::launch::{Launch, Limits};
use crate::model::request::RunRequest;
use crate::model::workload::{GpuNeed, Placement, Workload};
use crate::oci::image::Env;
use crate::rt::running::Channel;
use crate::rt::stdio;
use crate::rt::transcript::Transcript;
use crate::runtime::ContainerSpec;
use crate::text::{Lines, count};

const KILL_AFTER: Duration = Duration::from_secs(10);

/// A command with the variables, mounts and devices of a bench section, and the ranks and limit of the flags.
pub fn command_like(
    section: &Settings,
    argv: &[String],
    has_ranks: bool,
    request: &RunRequest,
) -> Workload {
    let launcher = match &section.launcher {
        _ if !has_ranks => Launcher::None,
        Some(other @ Launcher::Other(_)) => other.clone(),
        _ => Launcher::Mpirun,
    };
    let settings = Settings {
        launcher: Some(launcher),
        ranks: None,
        ranks_per_host: (!request.overrides.counts_ranks()).then_some(1),
        gpus_per_rank: None,
        gpus: None,
        wrap: None,
        expect: None,
        emulate: None,
        ..section.clone()
    };
    cases::workload(argv.to_vec(), &cases::asked(settings, request), request)
}

/// Runs `command` in the image.
pub fn run_attached(
    run: Run<'_>,
    source: &mut dyn ImageSource,
    command: &Workload,
    listener: Listener<'_>,
) -> Result<Exit> {
    preflight::require_mounts(command)?;
    let need = run.need(source, &[("", command)]);
    if let Some(hosts) = survey(run.backend, source)? {
        place_command(command, &hosts, &source.targets())?;
    } else {
        if let Some(hosts) = need.hosts {
            place::ranks_per_host(command, hosts, 0)?;
        }
        run.backend.admit(&need)?;
    }
    let image = run.image(source, Some(command))?;
    preflight::require_tools(command, &image)?;

    let mut held = run.hold(&image, &need)?;
    let placement = place_command(command, held.hosts(), &image.stack.targets())?;
    let launch = held.launch(command, &placement)?;
    if launch.wants_real_gpus() {
        held.lease_gpus(&format!("a command in {}", image.tag))?;
    }
    describe_gpus(&launch, held.hosts(), &run.session.events);
    listener(RunEvent::RanksPlaced(&place_ranks(
        &launch,
        GpuNeed::None,
        held.hosts(),
        &[],
    )));
    let exit = match command.observe.only_rank {
        None => relay_all(run, held.allocation.as_ref(), &launch)?,
        Some(_) => relay_one_rank(run, held.allocation.as_ref(), &launch)?,
    };
    // On one host, the exit status shows an OOM kill. On several, mpirun's status may hide it.
    if held.hosts().iter().any(Host::is_in_cluster) {
        require_no_faults(&exit)?;
    }
    held.release(exit.status == 0 && exit.stop.is_none())?;
    Ok(exit)
}

fn place_command(command: &Workload, hosts: &[Host], targets: &GfxTargets) -> Result<Placement> {
    // Pass real GPUs whatever the stack's gfx targets, because the command may bring its own device code.
    let targets = if command.is_emulated {
        targets
    } else {
        &GfxTargets::default()
    };
    let placement = place::place(command, hosts, targets).map_err(|obstacle| *obstacle.error)?;
    if !command.is_emulated {
        place::require_one_kind_of_gpu(hosts)?;
    }
    Ok(placement)
}

/// Runs `command` in a layer's build environment: before the script or, with `after_failure`, where the script fails.
pub fn run_in_layer(
    builder: &mut Builder,
    layer: &str,
    after_failure: bool,
    command: &Workload,
    request: &RunRequest,
) -> Result<Exit> {
    let id = builder.project.plan.find(layer)?;
    let limits = limits(request);
    let mut relay = Relay::new(limits);
    let sink = &mut |channel, bytes: &[u8]| relay.write(channel, bytes);
    let io = Io::interactive(sink);
    let launch = &launch_for(command, &Placement::nominal(command), &Env::new());
    let mut argv = launch.argv.clone();
    if after_failure {
        argv.splice(
            0..0,
            ["bash", "-c", include_str!("until_failure.sh"), "bash"].map(String::from),
        );
    }
    let spec = io.attach(ContainerSpec {
        argv,
        env: argv::variables(launch),
        ..Default::default()
    });
    let container = builder.repairing(|builder| builder.build_environment(id, spec.clone()))?;
    if spec.tty {
        builder
            .context
            .session
            .events
            .note("the layer's script is: bash -euo pipefail /tmp/.rocstack/run");
    }
    single::supervise(&*container, limits, false, io)
}

fn limits(request: &RunRequest) -> Limits {
    Limits {
        timeout: request.overrides.timeout.unwrap_or_default(),
        kill_after: KILL_AFTER,
        stall: None,
    }
}

fn describe_gpus(launch: &Launch, hosts: &[Host], events: &Events) {
    if let Some(gpus) = launch.emulated_gpus() {
        return events.note(format_args!(
            "with {} on each host",
            count(gpus.count as usize, "emulated GPU")
        ));
    }
    for error in hosts
        .iter()
        .filter_map(|host| host.selection.obstacle.as_ref())
    {
        events.warn(format_args!("no GPU is passed: {error}"));
    }
}

fn relay_all(run: Run<'_>, allocation: &dyn Allocation, launch: &Launch) -> Result<Exit> {
    let limits = limits(run.request);
    let mut relay = Relay::new(limits);
    let sink = &mut |channel, bytes: &[u8]| relay.write(channel, bytes);
    launch::run(
        allocation,
        allocation.hosts(),
        launch,
        limits,
        Io::interactive(sink),
    )?
    .remove()
}

/// Shows the lines of `--only-rank`, and keeps all in a log.
fn relay_one_rank(run: Run<'_>, allocation: &dyn Allocation, launch: &Launch) -> Result<Exit> {
    let Run {
        session, request, ..
    } = run;
    let path = session.store.new_log("exec")?;
    session
        .events
        .note(format_args!("every rank's output is in {}", path.display()));
    let mut log = Transcript::to_file(&path)?;
    let mut lines = [Lines::default(), Lines::default()];
    let show = |channel, line: &str| {
        if let Some(line) = filter_by_rank(request.observe.only_rank, line) {
            let _ = stdio::offer(channel, format!("{line}\n").as_bytes());
        }
    };
    let sink = &mut |channel, bytes: &[u8]| {
        lines[channel as usize].feed(bytes, |line| show(channel, line));
        log.write(bytes, |_| ())
    };
    let finished = launch::run(
        allocation,
        allocation.hosts(),
        launch,
        limits(request),
        Io::piped(sink),
    );
    for channel in [Channel::Stdout, Channel::Stderr] {
        lines[channel as usize].finish(|line| show(channel, line));
    }
    finished?.remove()
}

fn require_no_faults(exit: &Exit) -> Result<()> {
    let mut lines = exit
        .host_faults()
        .iter()
        .map(ToString::to_string)
        .collect_vec();
    if let Some(kill) = exit.memory_kill() {
        lines.insert(0, format!("{kill} for memory"));
    }
    if lines.is_empty() {
        Ok(())
    } else {
        Err(Error::environment(lines.join("\n")))
    }
}

/// Copies a command's output to this process's. Waits for a slow reader, but not past the time limit.
struct Relay {
    limits: Limits,
    /// Set at the first output, because the image may take long to be ready.
    deadline: Option<Option<Instant>>,
}

impl Relay {
    fn new(limits: Limits) -> Self {
        Self {
            limits,
            deadline: None,
        }
    }

    fn write(&mut self, channel: Channel, bytes: &[u8]) -> Result<()> {
        stdio::relay(
            channel,
            bytes,
            *self.deadline.get_or_insert_with(|| self.limits.deadline()),
        )
    }
}
