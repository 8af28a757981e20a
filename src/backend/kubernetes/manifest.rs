//! The Pods of a run: what its cases need of them, and the user's patches.

use itertools::Itertools;
use serde_json::{Value, json};

use super::patch::merge;
use crate::error::{Error, Result};
use crate::model::bench::{Mount, Settings};

pub const CONTAINER: &str = "bench";
/// A label with the id of the store, and one with the name of the job in it.
pub const STORE_LABEL: &str = "dev.rocstack/store";
pub const JOB_LABEL: &str = "dev.rocstack/job";
/// A label whose value is the same for all Pods of one allocation.
pub const GROUP_LABEL: &str = "dev.rocstack/group";
/// `nobody`, who has a name in every distribution.
const USER: u32 = 65534;
pub const SCRATCH_FOLDERS: [(&str, &str); 4] = [
    ("tmp", "/tmp"),
    ("var-tmp", "/var/tmp"),
    ("rocstack", "/rocstack"),
    ("shm", "/dev/shm"),
];

/// What one Pod needs to run all of a run's cases, one after another.
#[derive(Debug, Default)]
pub struct PodNeeds {
    pub gpus: u32,
    pub memory: Option<u64>,
    pub mounts: Vec<Mount>,
}

impl PodNeeds {
    /// Refuses what a Pod cannot give, rather than run a case with other settings than it asks for.
    pub fn of(suites: &[(&str, &Settings)], gpus: u32) -> Result<Self> {
        let mut devices = suites
            .iter()
            .flat_map(|(_, settings)| settings.devices.iter().flatten());
        if let Some(device) = devices.next() {
            return Err(Error::input(format!("a Pod cannot be given the device {device} by name"))
                .help("ask for its device plugin's resource in --kube-patch, and leave out `devices` and --device"));
        }
        let mounts = |settings: &Settings| settings.mounts.clone().unwrap_or_default();
        let Some((first_name, first)) = suites.first() else {
            return Ok(Self {
                gpus,
                ..Self::default()
            });
        };
        for (name, other) in suites {
            let key = if other.memory != first.memory {
                "memory"
            } else if mounts(other) != mounts(first) {
                "mounts"
            } else {
                continue;
            };
            return Err(Error::input(format!(
                "the suites `{first_name}` and `{name}` differ in `{key}`, and a run's Pods are the same for all"
            ))
            .help("run them apart, with --suite"));
        }
        Ok(Self {
            gpus,
            memory: first.memory,
            mounts: mounts(first),
        })
    }
}

pub struct PodTemplate<'a> {
    /// The value of [`GROUP_LABEL`], and the start of each Pod's name.
    pub group: &'a str,
    pub store: &'a str,
    pub job: &'a str,
    pub image: &'a str,
    pub needs: &'a PodNeeds,
    /// How many Pods the group has.
    pub count: u32,
    /// The cores that each Pod asks for, unless a patch says how many.
    pub cores: Option<u32>,
    pub gpu_resource: &'a str,
    pub patches: &'a [Value],
}

impl PodTemplate<'_> {
    /// The patched manifest of one Pod. With a `node`, the Pod is pinned to that node.
    pub fn pod(&self, index: u32, node: Option<&String>) -> Result<Value> {
        let own = self.unpatched(index)?;
        let mut pod = own.clone();
        for patch in self.patches {
            merge(&mut pod, patch);
        }
        let resources = &pod["spec"]["containers"][0]["resources"];
        let is_patched = ["requests", "limits"]
            .iter()
            .any(|key| !resources[key]["cpu"].is_null());
        if let Some(cores) = self.cores.filter(|_| !is_patched) {
            let container = json!({"name": CONTAINER, "resources": {"requests": {"cpu": cores}}});
            merge(&mut pod, &json!({"spec": {"containers": [container]}}));
        }
        if let Some(node) = node {
            // A node need match only one affinity term, so remove the others.
            merge(
                &mut pod,
                &json!({"spec": {"affinity": {"nodeAffinity": null}}}),
            );
            merge(&mut pod, &node_affinity("In", &[node]));
        }
        let labels = [STORE_LABEL, JOB_LABEL, GROUP_LABEL]
            .map(|label| format!("/metadata/labels/{}", label.replace('/', "~1")));
        let of_container = ["name", "image", "command", "stdin", "stdinOnce", "tty"]
            .map(|key| format!("/spec/containers/0/{key}"));
        let others = [
            "/metadata/name",
            "/metadata/namespace",
            "/spec/restartPolicy",
        ]
        .map(String::from);
        let memory = self
            .needs
            .memory
            .map(|_| "/spec/containers/0/resources/limits/memory".to_owned());
        match labels
            .iter()
            .chain(&of_container)
            .chain(&others)
            .chain(&memory)
            .find(|path| pod.pointer(path) != own.pointer(path))
        {
            Some(path) => Err(Error::input(format!(
                "--kube-patch may not change {}",
                path.replace("~1", "/")
            ))),
            None => Ok(pod),
        }
    }

    /// The Pod before `--kube-patch`, which passes the Pod Security level `restricted` unless it has mounts.
    fn unpatched(&self, index: u32) -> Result<Value> {
        let mut limits = json!({});
        if self.needs.gpus > 0 {
            limits[self.gpu_resource] = self.needs.gpus.into();
        }
        if let Some(bytes) = self.needs.memory {
            limits["memory"] = bytes.to_string().into();
        }
        let mut volumes = Vec::new();
        let mut mounts = Vec::new();
        for (name, path) in SCRATCH_FOLDERS
            .into_iter()
            .filter(|(_, path)| self.needs.mounts.iter().all(|mount| mount.target != *path))
        {
            // A Pod's default /dev/shm has 64 MB. A memory volume is bounded only by the Pod's memory.
            volumes.push(json!({"name": name, "emptyDir": if name == "shm" { json!({"medium": "Memory"}) } else { json!({}) }}));
            mounts.push(json!({"name": name, "mountPath": path}));
        }
        for (number, mount) in self.needs.mounts.iter().enumerate() {
            let name = format!("mount-{number}");
            let source = mount
                .source
                .as_deref()
                .map(std::path::absolute)
                .transpose()?
                .unwrap_or_default();
            // With no type, a path that a node lacks would be made there, empty.
            let kind = if source.is_file() {
                "File"
            } else {
                "Directory"
            };
            volumes.push(
                json!({"name": name, "hostPath": {"path": source.to_string_lossy(), "type": kind}}),
            );
            mounts.push(
                json!({"name": name, "mountPath": mount.target, "readOnly": mount.read_only}),
            );
        }
        let one_to_a_node = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {GROUP_LABEL: self.group}}});
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": format!("{}-{index}", self.group),
                "labels": {STORE_LABEL: self.store, JOB_LABEL: self.job, GROUP_LABEL: self.group, "kueue.x-k8s.io/pod-group-name": self.group},
                // Kueue admits all of a group or none, and frees its quota when the Pods end, for none is replaced.
                "annotations": {"kueue.x-k8s.io/pod-group-total-count": self.count.to_string(), "kueue.x-k8s.io/retriable-in-group": "false"},
            },
            "spec": {
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 2,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {"runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"}},
                "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [one_to_a_node]}},
                "volumes": volumes,
                "containers": [{
                    "name": CONTAINER,
                    "image": self.image,
                    "command": ["bash", "-c", include_str!("hold.sh").replace('$', "$$")],
                    "stdin": true,
                    "stdinOnce": true,
                    "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
                    "resources": {"limits": limits},
                    "volumeMounts": mounts,
                }],
            },
        }))
    }
}

/// A patch that keeps Pods off these nodes.
pub fn avoiding(nodes: &[&str]) -> Value {
    node_affinity("NotIn", nodes)
}

/// A requirement on a node's name can have only one value.
fn node_affinity(operator: &str, nodes: &[&str]) -> Value {
    let fields = nodes
        .iter()
        .map(|node| json!({"key": "metadata.name", "operator": operator, "values": [node]}))
        .collect_vec();
    json!({"spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchFields": fields}]}}}}})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(patch: Value) -> Result<Value> {
        let needs = &PodNeeds {
            gpus: 8,
            memory: Some(1),
            ..PodNeeds::default()
        };
        PodTemplate {
            group: "g",
            store: "s",
            job: "j",
            image: "r/i@d",
            needs,
            count: 2,
            cores: Some(8),
            gpu_resource: "amd.com/gpu",
            patches: &[patch],
        }
        .pod(0, None)
    }

    #[test]
    fn a_pod_asks_for_its_cores_and_belongs_to_a_group_for_kueue() {
        let cores =
            |pod: &Value| pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].clone();
        let pod = patched(json!({})).unwrap();
        assert_eq!(cores(&pod), 8);
        assert_eq!(
            pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"],
            "g"
        );
        assert_eq!(
            pod["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"],
            "2"
        );
        let limited = json!({"spec": {"containers": [{"resources": {"limits": {"cpu": 2}}}]}});
        assert!(cores(&patched(limited).unwrap()).is_null());
    }

    #[test]
    fn a_patch_adds_to_the_pod_and_cannot_change_what_runs() {
        let pod = patched(
            json!({"spec": {"containers": [{"resources": {"limits": {"amd.com/nic": 8}}}]}}),
        )
        .unwrap();
        assert_eq!(
            pod["spec"]["containers"][0]["resources"]["limits"],
            json!({"amd.com/gpu": 8, "amd.com/nic": 8, "memory": "1"})
        );
        for patch in [
            json!({"spec": {"containers": [{"name": "bench", "image": "other"}]}}),
            json!({"spec": {"restartPolicy": "Always"}}),
            json!({"metadata": {"labels": null}}),
            json!({"spec": {"containers": [{"resources": {"limits": {"memory": "2Gi"}}}]}}),
            json!([]),
        ] {
            assert!(
                patched(patch)
                    .unwrap_err()
                    .message
                    .contains("may not change")
            );
        }
    }
}
