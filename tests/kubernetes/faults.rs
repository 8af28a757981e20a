//! What can go wrong on a cluster. None of it is a pass, and none leaves a Pod behind.

use std::process::Child;

use rustix::process::Signal;

use crate::cluster::{admin, image, pods, project, registry};
use crate::hosts::{self, Cut, finish};
use crate::support::{Project, assert_verdicts, signal, wait_until};

fn hanging(project: &Project) -> Child {
    hosts::hanging(project, "out", |flags| {
        project.spawn(&format!("run {} --kube --nodes 3 {flags}", image()))
    })
}

#[test]
fn a_deleted_or_evicted_pod_names_its_node() {
    let project = project();
    let run = hanging(&project);
    admin(&format!(
        "delete pod {} --wait=false",
        pods("spec.nodeName=node2")
    ));
    assert_verdicts(
        &finish(run).code(1).json(),
        &[("hang", "fail", "the Pod on node2 was deleted")],
    );

    project.sh("rm -r out");
    let run = hanging(&project);
    let pod = pods("spec.nodeName=node3");
    let eviction = format!(
        r#"{{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {{"name": "{pod}"}}}}"#
    );
    admin(&format!(
        "create --raw /api/v1/namespaces/bench/pods/{pod}/eviction --filename - <<<'{eviction}'"
    ));
    let ran = finish(run).code(1).says("evicted");
    assert_verdicts(&ran.json(), &[("hang", "fail", "the Pod on node3 was")]);
    assert_eq!(pods(""), "");
}

#[test]
fn slow_a_node_that_is_cut_off_is_named_and_frees_itself() {
    let project = project();
    let run = hanging(&project);
    let ranks = || project.sh("pgrep -cx faults || true");
    let cut = Cut::off(3);
    assert_verdicts(
        &finish(run).code(1).json(),
        &[("hang", "fail", "node3 was lost")],
    );
    assert_eq!(pods(""), "");
    wait_until("its rank has ended", || ranks() == "0");
    drop(cut);
    wait_until("the node is back", || {
        admin("get nodes --output 'jsonpath={..taints}'").is_empty()
    });
}

#[test]
fn a_memory_kill_and_a_hang_have_their_verdicts() {
    let project = project();
    let run = |flags: &str| {
        project.run(&format!(
            "run {} --kube --nodes 3 --json --out out {flags}",
            image()
        ))
    };
    assert_verdicts(
        &run("--suite hog").code(1).json(),
        &[("hog", "oom", "on node3")],
    );
    assert_verdicts(
        &run("--suite hang --stall 4s").code(1).json(),
        &[("hang", "timeout", "pause < wait_for_ever < main")],
    );
    assert_verdicts(
        &run("--suite survivor").code(1).json(),
        &[("survivor", "oom", "on node")],
    );
    run("--suite hog,hang").code(2).says("differ in `memory`");
}

#[test]
fn slow_pods_that_cannot_start_give_their_reason_and_none_stays() {
    let project = project();
    let run = |flags: &str| {
        project
            .run(&format!(
                "run {} --kube --suite needs-gpus --out out {flags}",
                image()
            ))
            .code(4)
    };
    run("--gpus 0-8").says("3 Insufficient amd.com/gpu");
    run("--nodes 4 --kube-wait 2s").says("of 4 Pods not running");
    let waiting = project.spawn(&format!(
        "run {} --kube --suite files --nodes 4 --out out 2>progress",
        image()
    ));
    project.wait_for("progress", "anti-affinity");
    signal(&waiting, Signal::INT);
    finish(waiting).code(130);
    // The scheduler counts GPUs here, but no device comes with them.
    run("--nodes 2")
        .says("on node")
        .says("was given 2 amd.com/gpu, and sees 0");
    assert_eq!(pods(""), "");

    // The registry has this image's manifest, and has lost its layer.
    let small = crate::cluster::as_user(Project::tiny("bench: {suites: [{name: s, command: x}]}"));
    let reference =
        small.json(&format!("push r.yaml {}/broken:1", registry()))["reference"].clone();
    small.sh(&format!("rm -r {}/registry/docker/registry/v2/blobs/sha256/*/$(skopeo inspect --tls-verify=false --format '{{{{index .Layers 0}}}}' docker://{}/broken:1 | cut -c 8-)", hosts::setting("HOSTS"), registry()));
    small
        .run(&format!("run {reference} --kube --out out"))
        .code(4)
        .says("not running: on node")
        .says("ImagePull");
    assert_eq!(pods(""), "");
}

#[test]
fn nothing_outlives_an_interrupt_or_a_kill() {
    let project = project();
    let is_quiet = || project.sh("pgrep -cx --runstates R,S,D faults || true") == "0";
    let run = hanging(&project);
    signal(&run, Signal::INT);
    finish(run).code(130);
    assert_eq!(pods(""), "");
    wait_until("its processes have ended", is_quiet);

    for tidy in ["gc".to_owned(), format!("exec {} --kube -- true", image())] {
        project.sh("rm -r out");
        let mut run = hanging(&project);
        signal(&run, Signal::KILL);
        run.wait().unwrap();
        wait_until("the Pods have ended", || {
            pods("status.phase=Running").is_empty() && is_quiet()
        });
        assert_ne!(pods(""), "");
        project.run(&tidy).code(0);
        assert_eq!(pods(""), "");
    }
}

#[test]
fn slow_triage_names_a_node_and_how_to_keep_off_it() {
    let project = project();
    let flags = format!("{} --suite picky --kube --out out", image());
    project
        .run(&format!("run {flags} --nodes 3"))
        .code(1)
        .says(&format!(
            "rocstack triage {} --suite picky --kube --nodes=3",
            image()
        ));
    let found = project
        .run(&format!("triage {flags} --nodes 3 --json"))
        .code(1)
        .json();
    assert_eq!(found["bad_hosts"], serde_json::json!(["node2"]));
    assert_eq!(pods(""), "");
    let exclude = found["exclude"].as_str().unwrap();
    project
        .run(&format!("run {flags} --nodes 2 --ranks 2 {exclude}"))
        .code(0)
        .says("running on node1, node3");
}
