//! The channels to a cluster's hosts: orders go to each host's agent, and every process's events come back.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, SelectAll};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::rt::running::{Process, ProcessEvent};
use crate::rt::stream::Body;
use crate::runtime::Container;

/// What a process is to the launch.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Agent,
    Launcher,
    /// Started for the `rsh.sh` with this `id` on the host `requester`.
    Daemon {
        requester: usize,
        id: u32,
    },
}

/// Keeps the agents running, and so their containers alive, until it is dropped.
#[derive(Default)]
pub struct Agents {
    /// One channel for each host.
    orders: Vec<UnboundedSender<String>>,
    /// The events of all processes, each with the index of its host.
    pub(super) events: SelectAll<BoxStream<'static, (usize, Role, ProcessEvent)>>,
}

impl Agents {
    /// Starts the next host's container, whose first process is its agent.
    pub(super) fn start(&mut self, container: &dyn Container) {
        let (orders, input) = order_channel();
        self.listen(self.orders.len(), Role::Agent, container.start(Some(input)));
        self.orders.push(orders);
    }

    pub(super) fn listen(&mut self, index: usize, role: Role, process: Process) {
        let events = process.events.map(move |event| (index, role, event));
        self.events.push(events.boxed());
    }

    /// Sends an order to the agents of the first `hosts` hosts.
    pub(super) fn order(&self, hosts: usize, order: &str) {
        for orders in self.orders.iter().take(hosts) {
            let _ = orders.send(order.to_owned());
        }
    }

    /// Lets a waiting `rsh.sh` exit.
    pub(super) fn report_status(&self, requester: usize, id: u32, status: i64) {
        let _ = self.orders[requester].send(format!("status {id} {status}"));
    }
}

/// An agent's input: its orders, or else a heartbeat each second, until the sender is dropped.
fn order_channel() -> (UnboundedSender<String>, Body) {
    let (sender, receiver) = unbounded_channel::<String>();
    let input = futures_util::stream::unfold(receiver, |mut receiver| async {
        let line = match tokio::time::timeout(Duration::from_secs(1), receiver.recv()).await {
            Ok(order) => order?,
            Err(_) => "beat".to_owned(),
        };
        Some((Ok(Bytes::from(line + "\n")), receiver))
    });
    (sender, input.boxed())
}
