//! What the cluster says of a Pod, and what that means for a run.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::Value;

use super::manifest::{CONTAINER, SCRATCH_FOLDERS};
use crate::model::fault::Fault;
use crate::text::printable;

/// A Pod as the API gives it.
pub struct PodStatus(pub Value);

/// Why a Pod does not run yet.
#[derive(Debug, PartialEq)]
pub struct Wait {
    pub reason: String,
    /// How long to keep waiting, if the cause is unlikely to go away.
    pub patience: Option<Duration>,
}

impl Wait {
    /// Whether no node would have the Pod's cores even if it were free.
    pub fn lacks_cores(&self) -> bool {
        self.patience.is_some() && self.reason.contains("Insufficient cpu")
    }
}

/// What a registry answers if another try cannot help.
const FINAL_PULL_ERRORS: [&str; 6] = [
    "not found",
    "notfound",
    "manifest unknown",
    "unauthorized",
    "denied",
    "forbidden",
];

impl PodStatus {
    fn text(&self, pointer: &str) -> &str {
        self.0
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    /// The item of a list whose `key` has this value, or null.
    fn item(&self, list: &str, key: &str, value: &str) -> &Value {
        let mut items = self
            .0
            .pointer(list)
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        items
            .find(|item| item[key] == value)
            .unwrap_or(&Value::Null)
    }

    fn state(&self) -> &Value {
        &self.item("/status/containerStatuses", "name", CONTAINER)["state"]
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn label(&self, name: &str) -> &str {
        self.0["metadata"]["labels"][name]
            .as_str()
            .unwrap_or_default()
    }

    /// The folders to empty between cases. Leaves out any that a mount or a patch has put on the node or on a claim.
    pub fn own_folders(&self) -> Vec<&'static str> {
        let mounts = self.item("/spec/containers", "name", CONTAINER)["volumeMounts"].as_array();
        let is_own = |folder: &&str| {
            mounts.into_iter().flatten().any(|mount| {
                let volume = self.item(
                    "/spec/volumes",
                    "name",
                    mount["name"].as_str().unwrap_or_default(),
                );
                mount["mountPath"] == *folder && volume["emptyDir"].is_object()
            })
        };
        let mut folders: Vec<_> = SCRATCH_FOLDERS
            .map(|(_, folder)| folder)
            .into_iter()
            .filter(is_own)
            .collect();
        if self.0["spec"]["hostIPC"] != true {
            folders.push("/dev/mqueue");
        }
        folders
    }

    /// How many of a resource the bench's container has been granted.
    pub fn granted(&self, resource: &str) -> usize {
        let limit =
            &self.item("/spec/containers", "name", CONTAINER)["resources"]["limits"][resource];
        limit
            .as_str()
            .and_then(|count| count.parse().ok())
            .unwrap_or(0)
    }

    /// The node's name, which is empty until the Pod has been scheduled.
    pub fn node(&self) -> &str {
        self.text("/spec/nodeName")
    }

    /// The image's reference, which an admission webhook may have changed.
    pub fn image(&self) -> &str {
        self.item("/spec/containers", "name", CONTAINER)["image"]
            .as_str()
            .unwrap_or_default()
    }

    pub fn address(&self) -> Option<Ipv4Addr> {
        self.0["status"]["podIPs"]
            .as_array()?
            .iter()
            .find_map(|entry| entry["ip"].as_str()?.parse().ok())
    }

    pub fn is_running(&self) -> bool {
        self.state()["running"].is_object() && !self.text("/status/podIP").is_empty()
    }

    /// Whether the Pod's first process has ended by itself, as it does once its rocstack is gone.
    pub fn is_abandoned(&self) -> bool {
        self.text("/status/phase") == "Succeeded"
    }

    /// Why the Pod has ended or is about to, if so.
    pub fn fault(&self) -> Option<Fault> {
        let node = if self.node().is_empty() {
            "no node"
        } else {
            self.node()
        };
        let ended = &self.state()["terminated"];
        let disruption = self.item("/status/conditions", "type", "DisruptionTarget");
        let what = if ended["reason"] == "OOMKilled" {
            return Some(Fault::OutOfMemory {
                hosts: vec![node.to_owned()],
            });
        } else if disruption["status"] == "True" {
            format!("was evicted ({})", explanation(disruption))
        } else if !self.text("/status/reason").is_empty() {
            format!("has failed ({})", explanation(&self.0["status"]))
        } else if !self.text("/metadata/deletionTimestamp").is_empty() {
            "was deleted".to_owned()
        } else if ended.is_object() {
            format!(
                "has ended with status {} ({})",
                ended["exitCode"],
                explanation(ended)
            )
        } else if self.text("/status/phase") == "Failed" {
            "has failed".to_owned()
        } else {
            return None;
        };
        Some(Fault::Scheduler(format!("the Pod on {node} {what}")))
    }

    /// Why the Pod does not run yet, in the scheduler's or the kubelet's words.
    pub fn wait(&self) -> Wait {
        let scheduling = self.item("/status/conditions", "type", "PodScheduled");
        let waiting = &self.state()["waiting"];
        if self.node().is_empty() {
            let reason = if scheduling.is_object() {
                explanation(scheduling)
            } else {
                "not scheduled yet".to_owned()
            };
            // The scheduler names victims only where a node would do if it were free.
            let fits_no_node = reason.contains("Preemption is not helpful")
                && !reason.contains("No preemption victims");
            return Wait {
                reason,
                patience: fits_no_node.then_some(Duration::from_secs(60)),
            };
        }
        let patience = match waiting["reason"].as_str().unwrap_or_default() {
            // The kubelet tries again after 10, 20, 40 and 80 seconds.
            "ErrImagePull" | "ImagePullBackOff" => {
                let said = explanation(waiting).to_lowercase();
                let is_final = FINAL_PULL_ERRORS.iter().any(|words| said.contains(words));
                Some(Duration::from_secs(if is_final { 20 } else { 300 }))
            }
            "InvalidImageName"
            | "ErrImageNeverPull"
            | "CreateContainerConfigError"
            | "CreateContainerError" => Some(Duration::from_secs(5)),
            _ => None,
        };
        let reason = if waiting.is_object() {
            explanation(waiting)
        } else {
            "starting".to_owned()
        };
        Wait {
            reason: format!("on {}, {reason}", self.node()),
            patience,
        }
    }
}

/// The `reason` and the `message` of one of the API's objects.
pub fn explanation(object: &Value) -> String {
    let parts: Vec<&str> = [&object["reason"], &object["message"]]
        .into_iter()
        .filter_map(Value::as_str)
        .collect();
    printable(&parts.join(": ").replace('\n', " ")).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn on_node(status: Value) -> PodStatus {
        PodStatus(json!({"spec": {"nodeName": "n1"}, "status": status}))
    }

    fn in_state(state: Value) -> PodStatus {
        on_node(
            json!({"containerStatuses": [{"name": "side", "state": {"terminated": {}}}, {"name": "bench", "state": state}]}),
        )
    }

    #[test]
    fn each_end_names_its_node() {
        assert_eq!(in_state(json!({"running": {}})).fault(), None);
        // With cgroup v2, the kernel kills the whole container.
        assert_eq!(
            in_state(json!({"terminated": {"reason": "OOMKilled"}})).fault(),
            Some(Fault::OutOfMemory {
                hosts: vec!["n1".into()]
            })
        );
        let evicted =
            on_node(json!({"phase": "Failed", "reason": "Evicted", "message": "low on disk"}));
        assert_eq!(
            evicted.fault().unwrap().to_string(),
            "the Pod on n1 has failed (Evicted: low on disk)"
        );
    }

    #[test]
    fn a_busy_cluster_is_worth_waiting_for() {
        let patience = |message: &str| {
            PodStatus(
                json!({"status": {"conditions": [{"type": "PodScheduled", "message": message}]}}),
            )
            .wait()
            .patience
        };
        assert_eq!(
            patience(
                "1 Preemption is not helpful for scheduling, 2 No preemption victims found for incoming pod."
            ),
            None
        );
        assert!(patience("3 Preemption is not helpful for scheduling.").is_some());
        assert_eq!(
            in_state(json!({"waiting": {"reason": "ContainerCreating"}}))
                .wait()
                .patience,
            None
        );
    }

    #[test]
    fn a_pull_is_given_up_early_only_if_it_cannot_succeed() {
        let seconds = |message: &str| {
            let pod = in_state(json!({"waiting": {"reason": "ErrImagePull", "message": message}}));
            pod.wait().patience.unwrap().as_secs()
        };
        assert_eq!(seconds("pull access denied"), 20);
        assert_eq!(
            seconds("unexpected status code 503 Service Unavailable"),
            300
        );
        assert_eq!(seconds("pull QPS exceeded"), 300);
    }

    #[test]
    fn only_the_pods_own_folders_are_emptied() {
        let pod = PodStatus(serde_json::json!({"spec": {
            "hostIPC": true,
            "volumes": [{"name": "a", "hostPath": {}}, {"name": "b", "emptyDir": {}}],
            "containers": [{"name": CONTAINER, "volumeMounts": [{"name": "a", "mountPath": "/tmp"}, {"name": "b", "mountPath": "/dev/shm"}]}],
        }}));
        assert_eq!(pod.own_folders(), ["/dev/shm"]);
    }
}
