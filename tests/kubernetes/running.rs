//! Runs that go well, and those that are refused before they start.

use std::io::Write;
use std::net::{Shutdown, TcpStream};

use serde_json::{Value, json};

use crate::cluster::{admin, as_user, image, pods, project, registry};
use crate::support::servers::{listen, request_head};
use crate::support::{Project, Ran, assert_verdicts, fixtures, list, wait_until};

#[test]
fn the_quickstart_passes_with_emulated_rccl_and_replays_on_one_engine() {
    let project = as_user(fixtures::quickstart());
    let flags = "--emulate --env OMPI_MCA_mpi_yield_when_idle=1 --json --out out";
    let report = project
        .run(&format!(
            "run recipes/quickstart.yaml --kube --nodes 2 --kube-registry {}/quickstart {flags}",
            registry()
        ))
        .code(0)
        .json();
    assert_eq!(
        list(&report["runs"])
            .iter()
            .map(|run| &run["verdict"])
            .collect::<Vec<_>>(),
        ["pass"; 6]
    );
    assert_eq!(
        (
            list(&report["hosts"]).len(),
            &report["runs"][4]["transport"]
        ),
        (2, &json!(["socket"]))
    );
    assert_eq!(pods(""), "");

    let replayed = project.json("replay out --suite rccl-all-reduce --out again");
    assert_eq!(
        (
            &replayed["reproduced"],
            &replayed["same_image"],
            &replayed["hosts"]
        ),
        (&json!(true), &json!(true), &json!([]))
    );
    project
        .run("replay out --suite mpi-all-reduce --kube --out again")
        .code(0)
        .says("running on node");
}

#[test]
fn a_published_image_needs_no_engine() {
    let project = project();
    let report = project.json(&format!(
        "run {} --kube --nodes 3 --ranks 3 --suite all-reduce,files,each --out out",
        image()
    ));
    assert_eq!(report["hosts"], json!(["node1", "node2", "node3"]));
    assert_eq!(project.read("out/logs/02-files-bash/node3/rank-2"), "2\n");
    assert_eq!(
        project.sh("cat out/artifacts/02-files-bash/node?/made.txt | sort -u | wc -l"),
        "3"
    );

    let mut piped = project.command(&format!("echo in | SECRET=word $ROCSTACK exec {} --kube -e SECRET -- bash -c 'cat; echo $SECRET $(id -un); exit 7'", image()));
    Ran::from(piped.output().unwrap())
        .code(7)
        .says("in\nword nobody\n");
    let shell = project.sh(&format!(
        "echo 'tty; exit' | script -qec \"$ROCSTACK shell {} --kube\" /dev/null",
        image()
    ));
    assert!(shell.contains("/dev/pts/"), "{shell}");
    project
        .run(&format!("doctor {} --kube --nodes 2", image()))
        .says("takes your Pods")
        .says("the ranks would reach each other in 10.244.");
    let names = project
        .run(&format!("exec {} --kube --nodes 2 -- hostname", image()))
        .code(0);
    assert_eq!(names.stdout.lines().count(), 2);
    project
        .run(&format!("exec {} --kube --workdir /none -- true", image()))
        .code(2)
        .says("the image is read-only");
    project
        .run("doctor --kube")
        .code(0)
        .says("the nodes were not read");
}

#[test]
fn each_case_starts_afresh_and_a_param_is_bisected() {
    let project = as_user(fixtures::mpi_project(
        "",
        r#"  launcher: none
  suites:
    - {name: litter, script: "touch /tmp/a /dev/shm/a /var/tmp/a; mkdir -m 0 /tmp/b; touch /dev/mqueue/a; ipcmk -M 99; sleep 999 &>/dev/null &"}
    - {name: clean, script: '[[ -z $(find /tmp /dev/shm /var/tmp /dev/mqueue -name "[ab]")$(ipcs -m | grep 0x) ]] && ! grep -a "sleep.99[9]" /proc/*/cmdline && ((${{ n }} < 2))'}
params: {n: 0}"#,
    ));
    let found = project.json(&format!(
        "bisect r.yaml --vary n --values 1,2 --kube --kube-registry {}/published --out out",
        registry()
    ));
    assert_eq!(found["first_bad"], "2");
}

#[test]
fn slow_much_output_and_a_large_artifact_arrive_whole_behind_a_slow_reader() {
    let project = as_user(fixtures::mpi_project(
        "",
        r#"  launcher: none
  suites:
    - {name: large, script: "head -c 100M /dev/urandom >large; sha256sum <large; install -m 0 /dev/null closed", artifacts: [lar*]}"#,
    ));
    let flags = format!("--kube --kube-registry {}/published", registry());
    project
        .run(&format!("run r.yaml {flags} --out out"))
        .code(0);
    assert_eq!(
        project.sh("sha256sum <$(find out/artifacts -name large)"),
        project.read("out/logs/01-large-script.log").trim()
    );

    // The reader pauses when all but the last megabytes have come, which is when Kubernetes would drop them.
    let slowly = "{ sleep 2; dd bs=1M count=80 iflag=fullblock status=none; sleep 12; cat; }";
    let got = project.sh(&format!(
        "$ROCSTACK exec r.yaml {flags} -- seq 12500000 | {slowly} | sha256sum"
    ));
    assert_eq!(got, project.sh("seq 12500000 | sha256sum"));
}

#[test]
fn what_the_cluster_would_refuse_is_found_before_the_build() {
    let project = as_user(Project::tiny(
        "layers: {a: {run: 'false'}}\nbench: {suites: [{name: s, command: x}]}",
    ));
    let run = |flags: &str| {
        project.run(&format!(
            "run r.yaml --kube-registry {}/none --out out {flags}",
            registry()
        ))
    };
    run("--kube=default")
        .code(4)
        .says("you may not create pods, list pods")
        .says("role.yaml");
    run("--kube --mount /srv:/data")
        .code(4)
        .says("hostPath")
        .says("a mount such as /data");
    run("--kube --device /dev/fuse")
        .code(2)
        .says("device plugin");
    run("--kube --nodes 2 --ranks 3")
        .code(2)
        .says("spread evenly");
    project.write("typo.yaml", "spec: {tolerationz: []}");
    run("--kube --kube-patch typo.yaml")
        .code(2)
        .says("tolerationz");
    project
        .run("run r.yaml --kube --out out")
        .code(2)
        .says("--kube-registry");
    project.run("init").code(0);
    run("--kube --kube-patch kubernetes/rdma-multus.yaml")
        .code(4)
        .says("IPC_LOCK")
        .says("without --kube-patch");
    run("--kube").code(3);
}

#[test]
fn a_patch_reaches_the_pods_and_a_dry_run_prints_them() {
    let project = project();
    project.run("init").code(0);
    let flags = "--kube --nodes 2 --suite needs-gpus --kube-gpu-resource example.org/gpu --kube-patch kubernetes/rdma-multus.yaml";
    let printed: Value = project
        .run(&format!("run {} {flags} --dry-run", image()))
        .code(0)
        .json();
    let container = &printed["items"][1]["spec"]["containers"][0];
    assert_eq!(
        (&container["image"], &container["resources"]["limits"]),
        (
            &json!(image()),
            &json!({"example.org/gpu": 2, "amd.com/nic": 2})
        )
    );
    assert_eq!(pods(""), "");

    // In a namespace that allows it, the other example runs: on the nodes' own network, and with a mount.
    admin("create namespace open");
    admin(&format!(
        "--namespace open apply --filename {:?}",
        project.path("kubernetes/role.yaml")
    ));
    admin("--namespace open create rolebinding rocstack --role rocstack --user user");
    wait_until("it has its account", || {
        !admin("--namespace open get serviceaccounts --output name").is_empty()
    });
    project.edit(
        "kubernetes/rdma-host-network.yaml",
        "{path: /dev/infiniband}",
        "{path: /dev/shm}",
    );
    let flags = "--kube=open --nodes 2 --kube-patch kubernetes/rdma-host-network.yaml --mount kubernetes:/tmp/data --mount recipes:/var/tmp --suite all-reduce,files";
    assert_verdicts(
        &project.json(&format!("run {} {flags} --out out", image())),
        &[("all-reduce", "pass", "")],
    );
    assert!(
        project.path("kubernetes/role.yaml").exists()
            && project.path("recipes/quickstart.yaml").exists(),
        "the mount was emptied between the cases"
    );
}

#[test]
fn a_dry_run_pushes_nothing() {
    let project = as_user(crate::hosts::project());
    let repository = format!("{}/dry-run", registry());
    let printed = project
        .run(&format!(
            "run r.yaml --suite files --kube --kube-registry {repository} --dry-run"
        ))
        .code(0)
        .json();
    let image = printed["items"][0]["spec"]["containers"][0]["image"]
        .as_str()
        .unwrap();
    assert!(
        image.starts_with(&format!("{repository}@sha256:")),
        "{image}"
    );
    project.run(&format!("inspect {image}")).code(4);
    project
        .run(&format!(
            "run r.yaml --suite files --kube --kube-registry {repository}"
        ))
        .code(0);
    project.run(&format!("inspect {image}")).code(0);
}

#[test]
fn pods_start_through_a_proxy_and_under_a_quota_and_ask_for_their_cores() {
    let proxy = listen(|client| {
        let head = request_head(&client);
        let server = TcpStream::connect(head[0].split(' ').nth(1).unwrap().replace(":1", ":6443"));
        let server = server.unwrap();
        write!(&client, "HTTP/1.1 200 OK\r\n\r\n").unwrap();
        std::thread::scope(|scope| {
            for (mut from, mut to) in [(&client, &server), (&server, &client)] {
                scope.spawn(move || {
                    (
                        std::io::copy(&mut from, &mut to),
                        to.shutdown(Shutdown::Both),
                    )
                });
            }
        });
    });
    let project = project();
    // Nothing listens on that port, so only the proxy leads to the cluster.
    project.sh(&format!(
        r#"sed 's|:6443"|:1", proxy-url: "http://{proxy}"|' $KUBECONFIG >config"#
    ));
    let project = project.with_env("KUBECONFIG", "missing:config");
    // This quota refuses a Pod that asks for no core, and each Pod changes its count.
    admin("create quota team --hard requests.cpu=100,pods=20");
    wait_until("the quota counts", || {
        admin("get quota team --output 'jsonpath={.status.used}'").contains("pods")
    });
    let bench = format!(
        "run {} --kube --nodes 3 --ranks 3 --suite all-reduce --out out",
        image()
    );
    let ran = project.run(&bench);
    admin("delete quota team");
    ran.code(0).never_says("warning");

    let crowded = format!("run {} --kube --nodes 1 --suite files --out out", image());
    let ranks = std::thread::available_parallelism().unwrap().get() + 1;
    project
        .run(&format!("{crowded} --ranks {ranks}"))
        .code(0)
        .says("do not reserve a core for each rank");
}

/// The Dockerfile's last stage, on bootstrapped Debian. `scripts/test install` tries the stage that compiles.
#[test]
fn the_runner_image_runs_a_bench() {
    let (built, checkout) = (fixtures::quickstart(), crate::support::checkout());
    built.write(
        "r.yaml",
        "name: runner-base\nbase: {debian: trixie}\nimage: {apt_sources: true}",
    );
    let base = built.json("build r.yaml")["image"]["tag"].clone();
    let dockerfile = std::fs::read_to_string(checkout.join("Dockerfile")).unwrap();
    let (_, last) = dockerfile.split_once("FROM $RUNTIME_IMAGE").unwrap();
    let last = last.replace("--from=build /usr/local/bin/rocstack", "rocstack");
    built.write(
        "runner/Dockerfile",
        format!("FROM {}{last}", base.as_str().unwrap()),
    );
    let said = built.sh(&format!(
        r#"cp $ROCSTACK runner; image=$(docker build --quiet --network host runner); trap "docker rmi $image" EXIT
        docker run --rm --network host --volume {0}:{0}:ro --env KUBECONFIG={0}/user.yaml $image \
          run {1} --plain-http {2} --kube --nodes 2 --ranks 2 --suite all-reduce 2>&1"#,
        crate::hosts::setting("HOSTS"),
        image(),
        registry()
    ));
    assert!(said.contains("1 pass"), "{said}");
}
