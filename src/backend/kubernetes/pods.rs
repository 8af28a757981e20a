//! A run's Pods as one group: all of them start or none stays, and all go together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use itertools::Itertools;
use serde_json::Value;

use super::api::Api;
use super::link::Link;
use super::manifest::GROUP_LABEL;
use super::status::{PodStatus, Wait, explanation};
use crate::backend::FAN_OUT;
use crate::error::{Context, Error, Kind, Result};
use crate::event::{Phase, Task};
use crate::model::fault::Fault;
use crate::rt;
use crate::text::{count, duration, some_of};

/// The time for all Pods to be scheduled, pull their image and start, unless `--kube-wait` says otherwise.
const START_LIMIT: Duration = Duration::from_secs(1200);

pub struct Pod {
    pub status: PodStatus,
    pub link: Arc<Link>,
}

/// Dropping the group deletes its Pods.
pub struct PodGroup {
    api: Arc<Api>,
    selector: String,
    names: Vec<String>,
    /// The running Pods. Once all run, they are sorted by their nodes' names.
    pub pods: Vec<Pod>,
}

/// The Pods that fit a label selector.
pub fn list(api: &Api, selector: &str) -> Result<Vec<PodStatus>> {
    let mut answer: Value = api.request(
        Method::GET,
        &api.path("pods", &format!("?labelSelector={selector}")),
        None,
    )?;
    Ok(answer["items"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .map(|pod| PodStatus(pod.take()))
        .collect())
}

/// With `is_forced`, the cluster does not wait for the node to confirm that the Pod has ended.
pub fn delete(api: &Api, name: &str, is_forced: bool) -> Result<()> {
    let query = if is_forced {
        "?gracePeriodSeconds=0"
    } else {
        ""
    };
    match api.request::<Value>(
        Method::DELETE,
        &api.path("pods", &format!("/{name}{query}")),
        None,
    ) {
        Err(error) if error.kind != Kind::Missing => Err(error),
        _ => Ok(()),
    }
}

/// With `is_trial`, the cluster only says whether it would take the Pod.
pub fn create(api: &Api, pod: &Value, is_trial: bool) -> Result<()> {
    // Without strict validation, a misspelt key in a patch would be dropped silently.
    let query = format!(
        "?fieldValidation=Strict{}",
        if is_trial { "&dryRun=All" } else { "" }
    );
    api.request::<Value>(Method::POST, &api.path("pods", &query), Some(pod))
        .map(drop)
}

impl PodGroup {
    /// Creates the Pods, and waits until all of them run and answer. With `may_lack_cores`, returns `None` if no node
    /// has the cores that they ask for.
    pub fn start(
        api: &Arc<Api>,
        group: &str,
        manifests: &[Value],
        limit: Option<Duration>,
        may_lack_cores: bool,
        task: &Task,
    ) -> Result<Option<Self>> {
        let names = manifests
            .iter()
            .map(|pod| PodStatus(pod.clone()).name().to_owned())
            .collect();
        let mut this = Self {
            api: api.clone(),
            selector: format!("{GROUP_LABEL}={group}"),
            names,
            pods: Vec::new(),
        };
        // Allow no interrupt here: a Pod that is created after the others are deleted would stay.
        rt::uninterrupted(|| rt::parallel(manifests, FAN_OUT, |pod| create(api, pod, false)))?;
        if !this.wait_for_all(limit, may_lack_cores, task)? {
            return Ok(None);
        }
        this.pods
            .sort_by(|a, b| a.status.node().cmp(b.status.node()));
        let nodes = this.pods.iter().map(|pod| pod.status.node()).collect_vec();
        if let Some(node) = nodes.iter().duplicates().next() {
            return Err(Error::input(format!("two Pods are on {node}"))
                .help("--kube-patch may not set `nodeName`, or remove the anti-affinity"));
        }
        task.done(format_args!("running on {}", some_of(&nodes, 8)));
        Ok(Some(this))
    }

    /// With `may_lack_cores`, returns false at once if no node has the cores.
    fn wait_for_all(
        &mut self,
        limit: Option<Duration>,
        may_lack_cores: bool,
        task: &Task,
    ) -> Result<bool> {
        let started = Instant::now();
        let mut stuck_since: BTreeMap<String, Instant> = BTreeMap::new();
        let mut shown = String::new();
        loop {
            let waits = self.link_running_pods()?;
            let Some((pod, Wait { reason, .. })) =
                waits.iter().max_by_key(|(_, wait)| wait.patience.is_some())
            else {
                return Ok(true);
            };
            let state = format!(
                "{} of {} not running",
                waits.len(),
                count(self.names.len(), "Pod")
            );
            let text = format!("{state}: {reason}");
            if text != shown {
                task.phase(Phase::Waiting, &text);
                shown = text;
            }
            stuck_since.retain(|name, _| {
                waits
                    .iter()
                    .any(|(pod, wait)| pod == name && wait.patience.is_some())
            });
            let mut is_hopeless = false;
            for (name, patience) in waits
                .iter()
                .filter_map(|(name, wait)| Some((name, wait.patience?)))
            {
                is_hopeless |= stuck_since
                    .entry(name.clone())
                    .or_insert_with(Instant::now)
                    .elapsed()
                    > patience;
            }
            if may_lack_cores && waits.iter().any(|(_, wait)| wait.lacks_cores()) {
                return Ok(false);
            }
            if started.elapsed() > limit.unwrap_or(START_LIMIT) || is_hopeless && limit.is_none() {
                return Err(Error::environment(format!("after {}, {shown}", duration(started.elapsed())))
                    .output(&self.last_warning(pod))
                    .help("--kube-wait waits longer, --nodes and --gpus ask for less, and --kube-patch adds tolerations and pull secrets"));
            }
            // A large group's list is long, and its start is slow anyway.
            rt::sleep(
                Duration::from_millis(200 + 5 * self.names.len() as u64)
                    .max(started.elapsed() / 20)
                    .min(Duration::from_secs(5)),
            )?;
        }
    }

    /// Opens a link to each Pod that has started, because a Pod ends without heartbeats. Returns the Pods that do not
    /// answer yet, by name.
    fn link_running_pods(&mut self) -> Result<Vec<(String, Wait)>> {
        let mut all = self.statuses()?;
        let mut waits = Vec::new();
        for name in &self.names {
            let status = all
                .remove(name)
                .ok_or_else(|| Error::environment(format!("the Pod {name} was deleted")))?;
            if let Some(fault) = status.fault() {
                return Err(Error::environment(fault));
            }
            let node = status.node().to_owned();
            match self
                .pods
                .iter()
                .find(|pod| pod.status.name() == name)
                .map(|pod| &pod.link)
            {
                Some(link) if link.answers() => continue,
                Some(link) => link.why_lost().map_or(Ok(()), Err).context(&node)?,
                None if status.is_running() => self.pods.push(Pod {
                    link: Link::open(&self.api, name)?.into(),
                    status,
                }),
                None => {
                    waits.push((name.clone(), status.wait()));
                    continue;
                }
            }
            waits.push((
                name.clone(),
                Wait {
                    reason: format!("on {node}, starting"),
                    patience: None,
                },
            ));
        }
        Ok(waits)
    }

    fn statuses(&self) -> Result<BTreeMap<String, PodStatus>> {
        Ok(list(&self.api, &self.selector)?
            .into_iter()
            .map(|pod| (pod.name().to_owned(), pod))
            .collect())
    }

    /// Some reasons, such as a volume that cannot be mounted, are only in events, which the user may not see.
    fn last_warning(&self, pod: &str) -> String {
        let path = self.api.path(
            "events",
            &format!("?fieldSelector=involvedObject.name={pod},type=Warning"),
        );
        let events: Value = self
            .api
            .request(Method::GET, &path, None)
            .unwrap_or_default();
        events["items"]
            .as_array()
            .and_then(|events| events.last())
            .map(explanation)
            .unwrap_or_default()
    }

    /// What has become of the first of these Pods that no longer runs.
    pub fn fault(&self, indices: &[usize]) -> Result<Option<Fault>> {
        let pods = indices
            .iter()
            .filter_map(|index| self.pods.get(*index))
            .collect_vec();
        // A Pod's status lags its end by a few seconds.
        let deadline = Instant::now() + Duration::from_secs(5);
        loop {
            let now = self.statuses()?;
            let fault = pods
                .iter()
                .find_map(|Pod { status, .. }| match now.get(status.name()) {
                    Some(status) => status.fault(),
                    None => Some(Fault::Scheduler(format!(
                        "the Pod on {} was deleted or evicted",
                        status.node()
                    ))),
                });
            if fault.is_some()
                || Instant::now() > deadline
                || pods.iter().all(|pod| pod.link.why_lost().is_none())
            {
                return Ok(fault);
            }
            rt::sleep(Duration::from_millis(300))?;
        }
    }

    /// Deletes the Pods, and waits a little until they are gone, so that the next run finds their GPUs free.
    pub fn delete(&mut self) -> Result<()> {
        let names = std::mem::take(&mut self.names);
        if names.is_empty() {
            return Ok(());
        }
        let silent = self
            .pods
            .iter()
            .filter(|pod| !pod.link.answers())
            .map(|pod| pod.status.name().to_owned())
            .collect_vec();
        for pod in self.pods.drain(..) {
            pod.link.close();
        }
        rt::uninterrupted(|| {
            // Force the deletion of a Pod that is cut off: it ends by itself, but its node cannot say so.
            let deleted = rt::parallel(&names, FAN_OUT, |name| {
                Ok(delete(&self.api, name, silent.contains(name)))
            })?;
            deleted.into_iter().collect::<Result<()>>()?;
            let deadline = Instant::now() + Duration::from_secs(15);
            while !self.statuses()?.is_empty() && Instant::now() < deadline {
                rt::sleep(Duration::from_millis(150))?;
            }
            Ok(())
        })
    }
}

impl Drop for PodGroup {
    fn drop(&mut self) {
        let _ = self.delete();
    }
}
