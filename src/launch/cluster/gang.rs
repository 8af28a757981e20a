//! Follows a launch on all its hosts to its end: starts what the launcher asks for, and notices what is lost.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, SelectAll};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::watch::{self, Request, Seen};
use super::{Enclosure, FAN_OUT, Member};
use crate::error::Result;
use crate::launch::supervise::after;
use crate::launch::{CONTROL_DIR, Ending, Finished, Launch, Limits, short_name};
use crate::rt;
use crate::rt::stream::Body;
use crate::rt::streamed::{Output, Said, Sink, Streamed};
use crate::text::Lines;

/// A host that is silent for this long is lost. It is half of what `hold.sh` waits for a beat.
const SILENCE: Duration = Duration::from_secs(15);
/// Within this, a host that is well has spoken and has reached the next.
const A_FEW_BEATS: Duration = Duration::from_secs(5);
/// For containers to start, and again for mpirun's ranks.
const START: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
enum Source {
    Holder,
    Launcher,
    /// What the agent with this id on this host asked for.
    Asked(usize, u32),
}

type Streams = SelectAll<BoxStream<'static, (usize, Source, Said)>>;

/// Keeps the containers running, and so from removing themselves, until it is dropped.
pub struct Holders {
    _orders: Vec<UnboundedSender<String>>,
    _streams: Streams,
}

struct Gang<'a> {
    containers: Vec<Box<dyn Enclosure>>,
    addresses: Vec<String>,
    orders: Vec<UnboundedSender<String>>,
    streams: Streams,
    lines: Vec<Lines>,
    hosts: Vec<Seen>,
    /// Stands still while this process does, as when nobody reads its output.
    clock: Duration,
    launchers: usize,
    /// The first that is not 0.
    status: i64,
    is_stopping: bool,
    sink: Sink<'a>,
}

pub fn run(
    members: &[Member<'_>],
    containers: Vec<Box<dyn Enclosure>>,
    launch: &Launch,
    limits: Limits,
    input: Option<Body>,
    sink: Sink<'_>,
) -> Result<Finished> {
    let mut gang = Gang {
        addresses: super::addresses(members),
        hosts: members.iter().map(|member| Seen::new(&member.node.name)).collect(),
        lines: members.iter().map(|_| Lines::default()).collect(),
        containers,
        orders: Vec::new(),
        streams: SelectAll::new(),
        clock: Duration::ZERO,
        launchers: 0,
        status: 0,
        is_stopping: false,
        sink,
    };
    let ending = gang.attend(launch, limits, input);
    let stopped = rt::uninterrupted(|| gang.stop());
    let within_reach = gang.hosts.iter().zip(gang.containers).filter(|(host, _)| host.gone.is_none());
    let containers = within_reach.map(|(host, container)| (short_name(&host.name), container)).collect();
    let holders = Holders { _orders: gang.orders, _streams: gang.streams };
    stopped.and(ending).map(|ending| Finished { ending, containers, _holders: Some(holders) })
}

impl Gang<'_> {
    fn attend(&mut self, launch: &Launch, limits: Limits, input: Option<Body>) -> Result<Ending> {
        self.begin(launch, input)?;
        let (roll_call, overdue) = (launch.is_under_mpirun().then(|| launch.ranks()), self.clock + START);
        let is_stuck = |gang: &Self| {
            roll_call.is_some() && gang.clock > overdue && !watch::absences(&gang.hosts, roll_call).is_empty()
        };
        let mut ending = Ending::default();
        if !self.follow(limits.deadline(), |gang| gang.is_over() || is_stuck(gang))? {
            ending.timed_out = Some(limits.timeout);
        }
        ending.troubles = self.find_troubles(roll_call)?;
        if ending.timed_out.is_some() {
            ending.processes = self.ask_all(|host, container| {
                let listing = container
                    .listing()
                    .unwrap_or_else(|error| vec![format!("no list of processes: {error}")]);
                [vec![format!("on {}:", host.name)], listing].concat()
            })?;
        }
        if self.status != 0 || ending.timed_out.is_some() || !ending.troubles.is_empty() {
            ending.starved = self
                .ask_all(|host, container| Vec::from_iter(container.starved().then(|| host.name.clone())))?;
            ending.out_of_memory = !ending.starved.is_empty();
        }
        ending.killed = !self.terminate(
            launch,
            if ending.troubles.is_empty() { limits.kill_after } else { A_FEW_BEATS.min(limits.kill_after) },
        )?;
        ending.status = if ending.killed { 137 } else { self.status };
        ending.roll_call = self
            .hosts
            .iter()
            .filter(|_| roll_call.is_some())
            .map(|host| Vec::from_iter(host.ranks.clone()))
            .collect();
        Ok(ending)
    }

    /// Starts every holder and, if they all speak, the launchers.
    fn begin(&mut self, launch: &Launch, mut input: Option<Body>) -> Result<()> {
        (0..self.hosts.len()).for_each(|index| self.hold(index));
        self.follow(after(START), |gang| {
            gang.hosts.iter().all(|host| host.heard.is_some() || host.gone.is_some())
        })?;
        for host in self.hosts.iter_mut().filter(|host| host.heard.is_none()) {
            host.gone.get_or_insert("its container did not start".to_owned());
        }
        if self.hosts.iter().all(|host| host.gone.is_none()) {
            for index in 0..if launch.starts_on_each_host() { self.hosts.len() } else { 1 } {
                self.launchers += 1;
                self.start(index, Source::Launcher, launch.command_on(&self.addresses, index), input.take());
            }
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.launchers == 0 && self.hosts.iter().all(|host| host.running == 0)
    }

    fn is_over(&self) -> bool {
        self.launchers == 0
            || self.status != 0
            || !watch::outages(&self.hosts, self.clock.saturating_sub(SILENCE)).is_empty()
    }

    /// Of several kinds of trouble, only the one that would cause the others.
    fn find_troubles(&mut self, roll_call: Option<u32>) -> Result<Vec<String>> {
        let outages = self.find_outages()?;
        if !outages.is_empty() {
            return Ok(outages);
        }
        let has_failed = self.status != 0;
        if !has_failed && self.launchers == 0 && !self.follow(after(SILENCE), Self::is_idle)? {
            let busy = self.hosts.iter().filter(|host| host.running > 0);
            return Ok(busy
                .map(|host| format!("the launcher left its work on {} unfinished", host.name))
                .collect());
        }
        let casualties = watch::casualties(&self.hosts, has_failed);
        // A launcher that failed of itself, as for a wrong flag, has said why nothing started.
        Ok(if casualties.is_empty() && !has_failed {
            watch::absences(&self.hosts, roll_call)
        } else {
            casualties
        })
    }

    /// Has every host answer once more, for mpirun can exit with 0 after losing one.
    fn find_outages(&mut self) -> Result<Vec<String>> {
        let mut since = self.clock;
        if watch::outages(&self.hosts, since.saturating_sub(SILENCE)).is_empty() {
            self.order_all("sync");
            self.follow(after(SILENCE), |gang| {
                gang.hosts.iter().all(|host| host.is_synced || host.gone.is_some())
            })?;
            let is_clean = |gang: &Self| {
                gang.is_idle()
                    && gang.status == 0
                    && gang.hosts.iter().all(|host| host.is_synced && host.failed.is_none())
            };
            self.follow(after(A_FEW_BEATS), |gang| {
                is_clean(gang) || watch::outages(&gang.hosts, since).is_empty()
            })?;
            if is_clean(self) {
                self.hosts.iter_mut().for_each(Seen::forget_link);
            }
        } else {
            since = since.saturating_sub(A_FEW_BEATS);
        }
        for (host, container) in
            self.hosts.iter_mut().zip(&self.containers).filter(|(host, _)| host.is_lost(since))
        {
            // A connection that breaks looks like a container that ends.
            if host.gone.is_none() || !container.answers() {
                host.gone = Some("it stopped answering".to_owned());
            }
        }
        Ok(watch::outages(&self.hosts, since))
    }

    /// Signals the launchers, which pass it on. Returns whether they end within `patience`.
    fn terminate(&mut self, launch: &Launch, patience: Duration) -> Result<bool> {
        self.is_stopping = true;
        let heads = if launch.starts_on_each_host() { self.orders.len() } else { 1 };
        self.orders.iter().take(heads).for_each(|orders| drop(orders.send("signal TERM".to_owned())));
        self.follow(after(patience), |gang| gang.launchers == 0)
    }

    /// Ends all that still runs, so that the files that it leaves are final.
    fn stop(&mut self) -> Result<()> {
        self.is_stopping = true;
        self.order_all("signal KILL");
        let is_any_lost = self.hosts.iter().any(|host| host.gone.is_some());
        let patience = if is_any_lost { Duration::from_secs(1) } else { A_FEW_BEATS };
        self.follow(after(patience), |gang| gang.is_idle()).map(drop)
    }

    fn ask_all(&self, ask: impl Fn(&Seen, &dyn Enclosure) -> Vec<String> + Sync) -> Result<Vec<String>> {
        let hosts =
            Vec::from_iter(self.hosts.iter().zip(&self.containers).filter(|(host, _)| host.gone.is_none()));
        Ok(rt::parallel(&hosts, FAN_OUT, |(host, container)| Ok(ask(host, container.as_ref())))?.concat())
    }

    fn order_all(&self, order: &str) {
        self.orders.iter().for_each(|orders| drop(orders.send(order.to_owned())));
    }

    /// Starts a holder, whose input is its orders or else a beat each second, until the sender is dropped.
    fn hold(&mut self, index: usize) {
        let (sender, receiver) = unbounded_channel::<String>();
        let input = futures_util::stream::unfold(receiver, |mut receiver| async {
            let order = tokio::time::timeout(Duration::from_secs(1), receiver.recv()).await;
            Some((Ok(Bytes::from(order.unwrap_or_else(|_| Some("beat".to_owned()))? + "\n")), receiver))
        });
        self.orders.push(sender);
        self.listen(index, Source::Holder, self.containers[index].hold(input.boxed()));
    }

    fn start(&mut self, index: usize, source: Source, argv: Vec<String>, input: Option<Body>) {
        self.hosts[index].is_used = true;
        let argv = [vec![format!("{CONTROL_DIR}/start.sh")], argv].concat();
        self.listen(index, source, self.containers[index].spawn(argv, input));
    }

    fn listen(&mut self, index: usize, source: Source, process: Streamed) {
        self.streams.push(process.map(move |said| (index, source, said)).boxed());
    }

    /// Handles what happens until `is_done`, or until `deadline`. Returns whether it is done.
    fn follow(&mut self, deadline: Option<Instant>, is_done: impl Fn(&Self) -> bool) -> Result<bool> {
        const TICK: Duration = Duration::from_millis(200);
        while !is_done(self) && !self.streams.is_empty() {
            let started = Instant::now();
            if deadline.is_some_and(|deadline| started >= deadline) {
                return Ok(false);
            }
            let next = rt::wait(async { tokio::time::timeout(TICK, self.streams.next()).await })?;
            if let Ok(Some((index, source, said))) = next {
                self.handle(index, source, said)?;
            }
            self.clock += started.elapsed().min(TICK);
        }
        Ok(true)
    }

    fn handle(&mut self, index: usize, source: Source, said: Said) -> Result<()> {
        let host = &mut self.hosts[index];
        match (source, said) {
            (Source::Holder, Said::Wrote(Output::Stdout, bytes)) => {
                let mut requests = Vec::new();
                self.lines[index].feed(&bytes, |line| requests.extend(host.hear(line, self.clock)));
                requests.into_iter().try_for_each(|request| self.grant(index, request))?;
            }
            (Source::Holder | Source::Asked(..), Said::Wrote(..)) if self.is_stopping => {}
            (_, Said::Wrote(stream, bytes)) => (self.sink)(stream, &bytes)?,
            (Source::Holder, Said::Ended(end)) => {
                let why = end.map_or_else(
                    |error| error.message,
                    |status| format!("its container ended with status {status}"),
                );
                host.gone.get_or_insert(why);
            }
            (_, Said::Ended(end)) => {
                let status = end.unwrap_or_else(|error| {
                    host.gone.get_or_insert(error.message);
                    255
                });
                if let Source::Asked(asker, id) = source {
                    host.running -= 1;
                    host.failed =
                        host.failed.or(Some(status).filter(|status| *status != 0 && !self.is_stopping));
                    let _ = self.orders[asker].send(format!("status {id} {status}"));
                } else {
                    self.launchers -= 1;
                    self.status = if self.status == 0 { status } else { self.status };
                }
            }
        }
        Ok(())
    }

    fn grant(&mut self, asker: usize, Request { id, host, command }: Request) -> Result<()> {
        let index = self.addresses.iter().position(|address| *address == host);
        let (Some(index), Some(command)) = (index, command) else {
            let _ = self.orders[asker].send(format!("status {id} 255"));
            let why = if index.is_none() {
                "is not the address of one of the hosts"
            } else {
                "was sent a command of over 16 KiB"
            };
            return (self.sink)(Output::Stderr, format!("rocstack: {host} {why}\n").as_bytes());
        };
        self.hosts[index].running += 1;
        self.start(
            index,
            Source::Asked(asker, id),
            vec!["bash".into(), "-c".into(), format!("eval {command}")],
            None,
        );
        Ok(())
    }
}
