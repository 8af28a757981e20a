//! The cluster that `scripts/test kubernetes` has made.

use std::sync::LazyLock;

use crate::hosts::{self, setting};
use crate::support::Project;

pub fn registry() -> String {
    format!("{}:5000", hosts::address(100))
}

pub fn as_user(project: Project) -> Project {
    project
        .with_env("KUBECONFIG", setting("HOSTS") + "/user.yaml")
        .with_env("ROCSTACK_PLAIN_HTTP", registry())
        .with_env("ROCSTACK_HOST_SILENCE_LIMIT", "8s")
}

/// kubectl, as the cluster's administrator.
pub fn admin(arguments: &str) -> String {
    Project::new().sh(&format!(
        "kubectl --kubeconfig {0}/admin.yaml --cache-dir {0}/kubectl-cache {arguments}",
        setting("HOSTS")
    ))
}

/// The names of the Pods that fit a field selector.
pub fn pods(fields: &str) -> String {
    admin(&format!(
        "get pods --field-selector '{fields}' --output 'jsonpath={{.items[*].metadata.name}}'"
    ))
}

/// The stack of the other tests on several hosts, published.
pub fn image() -> &'static str {
    static IMAGE: LazyLock<String> = LazyLock::new(|| {
        as_user(hosts::project())
            .run(&format!("push r.yaml {}/published:1", registry()))
            .code(0)
            .stdout
            .trim()
            .to_owned()
    });
    &IMAGE
}

/// One that has no engine, and a store of its own.
pub fn project() -> Project {
    image();
    as_user(Project::new()).with_env("DOCKER_HOST", "unix:///nonexistent")
}
