//! Removes the Pod objects that a killed rocstack has left. Their processes have ended by themselves.

use super::api::Api;
use super::manifest::{JOB_LABEL, STORE_LABEL};
use super::pods;
use crate::error::Result;
use crate::event::Events;
use crate::format::records::KubeNamespace;
use crate::oci::Digest;
use crate::store::Store;

/// Removes the Pods of this store's dead jobs, and returns their names. Also removes any store's Pods that have
/// ended, because a CI runner's store may be gone.
pub fn remove(api: &Api, store: &Store, is_dry_run: bool) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for pod in pods::list(api, JOB_LABEL)? {
        if pod.is_abandoned()
            || pod.label(STORE_LABEL) == store.id && !store.is_job_alive(pod.label(JOB_LABEL))
        {
            if !is_dry_run {
                pods::delete(api, pod.name(), pod.is_abandoned())?;
            }
            names.push(format!("{}/{}", api.namespace.name, pod.name()));
        }
    }
    Ok(names)
}

/// Tells `gc` to look in this namespace.
pub fn remember(namespace: &KubeNamespace, store: &Store) -> Result<()> {
    store.records.put(&Digest::of_json(namespace)?, namespace)
}

/// Calls [`remove`] in each namespace that this store has used. An unreachable cluster is only a warning.
pub fn remove_everywhere(store: &Store, events: &Events, is_dry_run: bool) -> Vec<String> {
    let mut names = Vec::new();
    for namespace in store.records.all::<KubeNamespace>() {
        let name = namespace.name.clone();
        match Api::connect(namespace).and_then(|api| remove(&api, store, is_dry_run)) {
            Ok(removed) => names.extend(removed),
            Err(error) => events.warn(format_args!(
                "any Pods in the namespace {name} are left as they are: {error}"
            )),
        }
    }
    names
}
