//! Follows a launch on all its hosts to its end: starts the daemons that the launcher asks for, and notices
//! what is lost.

mod diagnosis;

use std::time::{Duration, Instant};

use futures_util::StreamExt;

use super::agents::{Agents, Role};
use super::faults::{self, HostState, StartRequest};
use crate::error::Result;
use crate::host::{Host, short_name};
use crate::launch::timer::Timer;
use crate::launch::{CONTROL_DIR, FinishedLaunch, HostContainer, Io, UNWIND_TIME, argv, watch};
use crate::model::exit::{Exit, Stop};
use crate::model::launch::{Launch, Limits};
use crate::rt;
use crate::rt::running::{Channel, ProcessEvent};
use crate::rt::stream::Body;
use crate::runtime::Container;
use crate::text::Lines;

/// A host that is silent for this long is lost, unless `ROCSTACK_HOST_SILENCE_LIMIT` says otherwise.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);
/// Within this time, a healthy host has sent a heartbeat and has reached the next host.
const A_FEW_HEARTBEATS: Duration = Duration::from_secs(5);
/// How long containers may take to start, and then mpirun's ranks.
const START_TIME: Duration = Duration::from_secs(120);

struct Supervisor<'a> {
    launch: &'a Launch,
    containers: Vec<Box<dyn Container>>,
    addresses: Vec<String>,
    agents: Agents,
    agent_lines: Vec<Lines>,
    hosts: Vec<HostState>,
    /// The time since the start, not counting any in which this process was stopped.
    clock: Duration,
    silence_limit: Duration,
    timer: Timer,
    running_launchers: usize,
    /// The first status of a launcher that is not 0.
    status: i64,
    is_stopping: bool,
    io: Io<'a>,
}

pub fn supervise(
    hosts: &[Host],
    containers: Vec<Box<dyn Container>>,
    launch: &Launch,
    limits: Limits,
    io: Io<'_>,
) -> Result<FinishedLaunch> {
    let mut supervisor = Supervisor {
        launch,
        timer: Timer::start(limits),
        containers,
        addresses: argv::addresses(hosts),
        agents: Agents::default(),
        agent_lines: hosts.iter().map(|_| Lines::default()).collect(),
        hosts: hosts
            .iter()
            .map(|host| HostState::new(&host.name))
            .collect(),
        clock: Duration::ZERO,
        silence_limit: rt::limit("ROCSTACK_HOST_SILENCE_LIMIT", SILENCE_LIMIT)?
            .max(A_FEW_HEARTBEATS),
        running_launchers: 0,
        status: 0,
        is_stopping: false,
        io: Io {
            sink: &mut *io.sink,
            ..io
        },
    };
    let exit = match supervisor.run(hosts, limits) {
        Err(error) if error.is_interrupt() && launch.watch.is_some() && !supervisor.is_stopping => {
            rt::uninterrupted(|| supervisor.interrupted_exit())
        }
        exit => exit,
    };
    rt::uninterrupted(|| supervisor.kill_all())?;

    let mut containers = Vec::new();
    for (host, container) in supervisor.hosts.iter().zip(supervisor.containers) {
        if !host.is_gone() {
            containers.push(HostContainer {
                folder: short_name(&host.name),
                container,
            });
        }
    }
    Ok(FinishedLaunch {
        exit: exit?,
        containers,
        _agents: Some(supervisor.agents),
    })
}

impl Supervisor<'_> {
    fn run(&mut self, hosts: &[Host], limits: Limits) -> Result<Exit> {
        let launch = self.launch;
        let launchers = if launch.starts_on_each_host() {
            hosts.len()
        } else {
            1
        };
        if self.start_agents()? {
            for index in 0..launchers {
                self.running_launchers += 1;
                let input = self.io.input();
                let argv = argv::command(launch, hosts, index);
                self.start(index, Role::Launcher, argv, input);
            }
        }

        // Only under mpirun does each rank report that it has started.
        let expected_ranks = launch.is_under_mpirun().then(|| launch.ranks());
        let ranks_due = self.clock + START_TIME;
        let are_ranks_overdue = |this: &Self| {
            expected_ranks.is_some()
                && this.clock > ranks_due
                && faults::missing_ranks(&this.hosts, expected_ranks).is_some()
        };
        self.timer = Timer::start(limits);
        let mut exit = Exit::default();
        while exit.stop.is_none()
            && !self.wait(self.timer.deadline(), |this| {
                this.is_over() || are_ranks_overdue(this)
            })?
        {
            exit.stop = self.timer.expired();
        }
        exit.silence = self.timer.silence();

        exit.faults = self.find_faults(expected_ranks)?;
        let grace = if exit.faults.is_empty() {
            limits.kill_after
        } else {
            limits.kill_after.min(A_FEW_HEARTBEATS)
        };
        if exit.stop.is_some() {
            exit.processes = self.processes()?;
            self.write_stacks()?;
        }
        // A script can exit with 0 after one of its programs was killed.
        exit.faults.extend(self.oom_fault()?);
        exit.was_killed = !self.terminate(launchers, grace)?;
        exit.status = if exit.was_killed { 137 } else { self.status };
        if expected_ranks.is_some() {
            exit.ranks_by_host = self
                .hosts
                .iter()
                .map(|host| host.ranks.iter().copied().collect())
                .collect();
        }
        Ok(exit)
    }

    fn interrupted_exit(&mut self) -> Result<Exit> {
        let silence = self.timer.silence();
        self.write_stacks()?;
        Ok(Exit {
            stop: Some(Stop::Interrupt),
            silence,
            ..Exit::default()
        })
    }

    /// Has each host write the stacks of its processes.
    fn write_stacks(&mut self) -> Result<()> {
        if self.launch.watch.is_none() {
            return Ok(());
        }
        self.agents.order(self.hosts.len(), "stacks");
        self.wait(rt::after(UNWIND_TIME), |this| {
            let daemons: usize = this.hosts.iter().map(|host| host.running_daemons).sum();
            let written: usize = this.hosts.iter().map(|host| host.stacks_written).sum();
            this.has_network_fault() || written >= this.running_launchers + daemons
        })?;
        Ok(())
    }

    /// Returns whether every agent has answered.
    fn start_agents(&mut self) -> Result<bool> {
        for container in &self.containers {
            self.agents.start(container.as_ref());
        }
        self.wait(rt::after(START_TIME), |this| {
            this.hosts
                .iter()
                .all(|host| host.last_heard.is_some() || host.is_gone())
        })?;
        for host in self
            .hosts
            .iter_mut()
            .filter(|host| host.last_heard.is_none())
        {
            host.why_gone
                .get_or_insert("its container did not start".to_owned());
        }
        Ok(!self.hosts.iter().any(HostState::is_gone))
    }

    fn is_idle(&self) -> bool {
        self.running_launchers == 0 && self.hosts.iter().all(|host| host.running_daemons == 0)
    }

    fn is_over(&self) -> bool {
        self.running_launchers == 0 || self.status != 0 || self.has_network_fault()
    }

    /// Signals the launchers, which pass that on. Returns whether they end within `grace`.
    fn terminate(&mut self, launchers: usize, grace: Duration) -> Result<bool> {
        self.is_stopping = true;
        self.agents.order(launchers, "signal TERM");
        self.wait(rt::after(grace), |this| this.running_launchers == 0)
    }

    /// Ends all that still runs, so that the files that it leaves are final.
    fn kill_all(&mut self) -> Result<()> {
        self.is_stopping = true;
        self.agents.order(self.hosts.len(), "signal KILL");
        let grace = if self.hosts.iter().any(HostState::is_gone) {
            Duration::from_secs(1)
        } else {
            A_FEW_HEARTBEATS
        };
        self.wait(rt::after(grace), Self::is_idle)?;
        Ok(())
    }

    fn start(&mut self, index: usize, role: Role, argv: Vec<String>, input: Option<Body>) {
        self.hosts[index].is_used = true;
        let mut argv = watch::watched(self.launch, argv);
        argv.insert(0, format!("{CONTROL_DIR}/start.sh"));
        let process = self.containers[index].exec(argv, input);
        self.agents.listen(index, role, process);
    }

    /// Handles events until `is_done` or `deadline`. Returns whether it is done.
    fn wait(&mut self, deadline: Option<Instant>, is_done: impl Fn(&Self) -> bool) -> Result<bool> {
        const TICK: Duration = Duration::from_millis(200);
        while !is_done(self) && !self.agents.events.is_empty() {
            let started = Instant::now();
            if deadline.is_some_and(|deadline| started >= deadline) {
                return Ok(false);
            }
            if let Some(Some((index, role, event))) =
                rt::wait_until(rt::after(TICK), self.agents.events.next())?
            {
                match event {
                    ProcessEvent::Started => {}
                    ProcessEvent::Wrote(channel, bytes) => {
                        self.on_output(index, role, channel, &bytes)?
                    }
                    ProcessEvent::Exited(status) => self.on_exit(index, role, status),
                }
            }
            self.clock += started.elapsed().min(TICK);
        }
        Ok(true)
    }

    fn on_output(
        &mut self,
        index: usize,
        role: Role,
        channel: Channel,
        bytes: &[u8],
    ) -> Result<()> {
        match role {
            Role::Agent if channel == Channel::Stdout => {
                let mut requests = Vec::new();
                self.agent_lines[index].feed(bytes, |line| {
                    requests.extend(self.hosts[index].on_line(line, self.clock))
                });
                for request in requests {
                    self.start_daemon(index, request)?;
                }
                Ok(())
            }
            // During a stop, agents and daemons only complain of being stopped.
            Role::Agent | Role::Daemon { .. } if self.is_stopping => Ok(()),
            _ => {
                self.timer.note_output();
                (self.io.sink)(channel, bytes)
            }
        }
    }

    fn on_exit(&mut self, index: usize, role: Role, status: Result<i64>) {
        let host = &mut self.hosts[index];
        let status = status.unwrap_or_else(|error| {
            host.why_gone.get_or_insert(error.message);
            255
        });
        match role {
            Role::Agent => {
                host.why_gone
                    .get_or_insert(format!("its container ended with status {status}"));
            }
            Role::Launcher => {
                self.running_launchers -= 1;
                if self.status == 0 {
                    self.status = status;
                }
            }
            Role::Daemon { requester, id } => {
                host.running_daemons -= 1;
                if status != 0 && !self.is_stopping {
                    host.daemon_failure.get_or_insert(status);
                }
                self.agents.report_status(requester, id, status);
            }
        }
    }

    fn start_daemon(&mut self, requester: usize, request: StartRequest) -> Result<()> {
        let (id, address) = (request.id, request.address);
        let index = self.addresses.iter().position(|known| *known == address);
        let problem = match (index, request.command) {
            (None, _) => "is not the address of one of the hosts",
            (_, None) => "was sent a command of over 16 KiB",
            (Some(index), Some(command)) => {
                self.hosts[index].running_daemons += 1;
                let argv = vec!["bash".into(), "-c".into(), format!("eval {command}")];
                self.start(index, Role::Daemon { requester, id }, argv, None);
                return Ok(());
            }
        };
        self.agents.report_status(requester, id, 255);
        let line = format!("rocstack: {address} {problem}\n");
        (self.io.sink)(Channel::Stderr, line.as_bytes())
    }
}
