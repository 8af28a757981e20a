//! Questions the hosts when a launch ends, to find which of them is at fault.

use std::time::Duration;

use itertools::Itertools;

use super::{A_FEW_HEARTBEATS, Supervisor};
use crate::backend::FAN_OUT;
use crate::error::Result;
use crate::launch::cluster::faults::{self, STOPPED_ANSWERING};
use crate::launch::list_processes;
use crate::model::fault::Fault;
use crate::rt;
use crate::runtime::Container;

impl Supervisor<'_> {
    pub(super) fn has_network_fault(&self) -> bool {
        !faults::network_faults(&self.hosts, self.clock.saturating_sub(self.silence_limit))
            .is_empty()
    }

    fn has_ended_well(&self) -> bool {
        self.is_idle()
            && self.status == 0
            && self
                .hosts
                .iter()
                .all(|host| host.is_synced && host.daemon_failure.is_none())
    }

    /// Returns only the root cause: of several kinds of fault, the one that would cause the others.
    pub(super) fn find_faults(&mut self, expected_ranks: Option<u32>) -> Result<Vec<Fault>> {
        let network_faults = self.find_network_faults()?;
        if !network_faults.is_empty() {
            return Ok(network_faults);
        }
        let has_failed = self.status != 0;
        if !has_failed
            && self.running_launchers == 0
            && !self.wait(rt::after(self.silence_limit), Self::is_idle)?
        {
            let busy = self.hosts.iter().filter(|host| host.running_daemons > 0);
            return Ok(busy
                .map(|host| Fault::DaemonLeft {
                    host: host.name.clone(),
                })
                .collect());
        }
        let mut found = faults::daemon_faults(&self.hosts, has_failed);
        // A launcher that failed by itself, as for a wrong flag, has said why no rank started.
        if found.is_empty() && !has_failed {
            found.extend(faults::missing_ranks(&self.hosts, expected_ranks));
        }
        Ok(found)
    }

    fn find_network_faults(&mut self) -> Result<Vec<Fault>> {
        let mut since = self.clock;
        if self.has_network_fault() {
            since = since.saturating_sub(A_FEW_HEARTBEATS);
        } else {
            self.hear_from_all(since)?;
        }
        for (host, container) in self.hosts.iter_mut().zip(&self.containers) {
            // A connection that breaks looks like a container that ends.
            if host.is_lost(since) && !(host.is_gone() && container.answers()) {
                host.why_gone = Some(STOPPED_ANSWERING.to_owned());
            }
        }
        Ok(faults::network_faults(&self.hosts, since))
    }

    /// Has every host answer once more, because mpirun can exit with 0 after losing one.
    fn hear_from_all(&mut self, since: Duration) -> Result<()> {
        self.agents.order(self.hosts.len(), "sync");
        self.wait(rt::after(self.silence_limit), |this| {
            this.hosts
                .iter()
                .all(|host| host.is_synced || host.is_gone())
        })?;
        self.wait(rt::after(A_FEW_HEARTBEATS), |this| {
            this.has_ended_well() || faults::network_faults(&this.hosts, since).is_empty()
        })?;
        if self.has_ended_well() {
            for host in &mut self.hosts {
                host.forget_link();
            }
        }
        Ok(())
    }

    pub(super) fn processes(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for (host, listing) in self.on_each_live_host(list_processes)? {
            lines.push(format!("on {host}:"));
            lines.extend(listing);
        }
        Ok(lines)
    }

    pub(super) fn oom_fault(&self) -> Result<Option<Fault>> {
        let answers =
            self.on_each_live_host(|container| container.ran_out_of_memory().unwrap_or(false))?;
        let hosts = answers
            .into_iter()
            .filter(|(_, ran_out)| *ran_out)
            .map(|(host, _)| host)
            .collect_vec();
        Ok((!hosts.is_empty()).then_some(Fault::OutOfMemory { hosts }))
    }

    /// Calls `ask` for each live host's container. Returns each answer with its host's name.
    fn on_each_live_host<T: Send>(
        &self,
        ask: impl Fn(&dyn Container) -> T + Sync,
    ) -> Result<Vec<(String, T)>> {
        let live = self
            .hosts
            .iter()
            .zip(&self.containers)
            .filter(|(host, _)| !host.is_gone())
            .collect_vec();
        rt::parallel(&live, FAN_OUT, |(host, container)| {
            Ok((host.name.clone(), ask(container.as_ref())))
        })
    }
}
