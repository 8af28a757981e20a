//! Runs one command that is joined to this process's input and output, for `exec` and `shell`.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::{ImageSource, Run, Work, execute};
use crate::backend::Allocation;
use crate::bench::cases;
use crate::bench::preflight::{self, PlannedCase};
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::image::Image;
use crate::launch::placement::{place_ranks, shown};
use crate::launch::{self, Io, argv, single};
use crate::model::bench::{Launcher, Settings};
use crate::model::case::{Case, Launch, Limits};
use crate::model::exit::Exit;
use crate::model::gfx::Targets;
use crate::model::report::RankPlacement;
use crate::model::request::RunRequest;
use crate::rt::running::Channel;
use crate::rt::stdio;
use crate::rt::transcript::Transcript;
use crate::runtime::ContainerSpec;
use crate::text::{Lines, count};

const KILL_AFTER: Duration = Duration::from_secs(10);

/// A command with the variables, mounts and devices of a bench section.
pub fn launch_like(
    defaults: &Settings,
    argv: &[String],
    has_ranks: bool,
    request: &RunRequest,
) -> Launch {
    let launcher = match &defaults.launcher {
        _ if !has_ranks => Launcher::None,
        Some(other @ Launcher::Other(_)) => other.clone(),
        _ => Launcher::Mpirun,
    };
    let settings = Settings {
        launcher: Some(launcher),
        ranks: None,
        ranks_per_host: None,
        gpus: None,
        wrap: None,
        ..defaults.clone()
    };
    cases::new_launch(&cases::asked(settings, request), argv, request)
}

/// Runs `launch` in the image. `on_start` gets its ranks' places just before they start.
pub fn run_attached(
    run: Run<'_>,
    source: &mut dyn ImageSource,
    launch: Launch,
    on_start: &dyn Fn(&[RankPlacement]),
) -> Result<Exit> {
    let mut spread = run.request.spread();
    if !spread.counts_ranks() {
        spread.ranks_per_host = Some(1);
    }
    let mut work = Attached {
        run,
        case: [Case {
            spread,
            ..cases::of_command(launch)
        }],
        on_start,
        exit: Exit::default(),
    };
    execute(run, source, &mut work)?;
    Ok(work.exit)
}

/// Runs `launch` in a layer's build environment: before its script, or `after_failure` of that.
pub fn run_in_layer(
    builder: &mut Builder,
    layer: &str,
    after_failure: bool,
    launch: &Launch,
    request: &RunRequest,
) -> Result<Exit> {
    let id = builder.project.plan.find(layer)?;
    let limits = limits(request);
    let mut relay = Relay::new(limits);
    let sink = &mut |channel, bytes: &[u8]| relay.write(channel, bytes);
    let io = Io::interactive(sink);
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

struct Attached<'a> {
    run: Run<'a>,
    case: [Case; 1],
    on_start: &'a dyn Fn(&[RankPlacement]),
    exit: Exit,
}

impl Work for Attached<'_> {
    fn cases(&self) -> &[Case] {
        &self.case
    }

    fn plan(&mut self, hosts: &[Host], targets: &Targets) -> Result<Vec<PlannedCase>> {
        let [case] = &self.case;
        preflight::require_mounts(&case.launch)?;
        let is_emulated = case.launch.emulated.is_some();
        // Real GPUs are passed whatever code the stack has, for the command may bring its own.
        let targets = if is_emulated {
            targets
        } else {
            &Targets::default()
        };
        let planned = preflight::fit(case, hosts, targets);
        if let Some(obstacle) = planned.obstacle {
            return Err(*obstacle.error);
        }
        if !is_emulated {
            preflight::require_one_kind_of_gpu(hosts)?;
        }
        Ok(vec![planned])
    }

    fn description(&self, image: &Image) -> String {
        format!("a command in {}", image.tag)
    }

    fn perform(
        &mut self,
        allocation: &dyn Allocation,
        _: &Image,
        plan: &[PlannedCase],
    ) -> Result<bool> {
        for PlannedCase { case, .. } in plan {
            self.describe_gpus(&case.launch, allocation.hosts());
            (self.on_start)(&place_ranks(case, allocation.hosts(), &[]));
            self.exit = match case.spread.only_rank {
                None => self.relay_all(allocation, &case.launch)?,
                Some(_) => self.relay_one_rank(allocation, &case.launch)?,
            };
            // On one host the status tells of a memory kill. On several, mpirun's may hide it.
            if allocation.hosts().iter().any(Host::is_in_cluster) {
                require_no_faults(&self.exit)?;
            }
        }
        Ok(self.exit.status == 0 && self.exit.stop.is_none())
    }
}

impl Attached<'_> {
    fn describe_gpus(&self, launch: &Launch, hosts: &[Host]) {
        let events = &self.run.session.events;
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

    fn relay_all(&self, allocation: &dyn Allocation, launch: &Launch) -> Result<Exit> {
        let limits = limits(self.run.request);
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
    fn relay_one_rank(&self, allocation: &dyn Allocation, launch: &Launch) -> Result<Exit> {
        let Run {
            session, request, ..
        } = self.run;
        let path = session.store.new_log("exec")?;
        session
            .events
            .note(format_args!("every rank's output is in {}", path.display()));
        let mut log = Transcript::to_file(&path)?;
        let mut lines = [Lines::default(), Lines::default()];
        let show = |channel, line: &str| {
            if let Some(line) = shown(request.observe.only_rank, line) {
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

/// Copies a command's output to this process's. It waits for a slow reader, but not past the time limit.
struct Relay {
    limits: Limits,
    /// It is set by the first output, for the image may take long to be ready.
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
