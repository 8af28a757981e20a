//! `--hosts`

use std::process::Child;

use rustix::process::Signal;

use crate::hosts::{
    Cut, address, all_three, docker, finish, leftovers, project, restart_engine, socket,
};
use crate::support::{Project, assert_verdicts, fixtures, list, signal, verdicts, wait_until};

fn hanging(project: &Project, hosts: &str) -> Child {
    let _ = std::fs::remove_dir_all(project.path("out"));
    crate::hosts::hanging(project, "out", |flags| {
        project.spawn(&format!("run r.yaml {hosts} {flags}"))
    })
}

/// The diagnosis of a run that must fail, as its first finding names one host.
#[track_caller]
fn assert_blames(run: Child, host: &str, why: &str) {
    let diagnosis = verdicts(&finish(run).code(1).json())
        .remove("hang")
        .unwrap();
    let first = diagnosis.split(" | ").next().unwrap();
    assert!(
        first.starts_with(&format!("fail: {host}")) && first.contains(why),
        "{diagnosis}"
    );
    assert_eq!(
        ["node1", "node2", "node3"]
            .iter()
            .filter(|name| diagnosis.contains(**name))
            .count(),
        1,
        "{diagnosis}"
    );
}

#[test]
fn a_checked_all_reduce_passes_with_6_ranks_on_3_engines() {
    let project = project();
    let flags = format!("{} --suite all-reduce,files --ranks 6 --trace", all_three());
    let report = project.json(&format!("run r.yaml {flags} --out out"));
    assert_verdicts(
        &report,
        &[("all-reduce", "pass", ""), ("files", "pass", "")],
    );
    let run = &report["runs"][0];
    let hosts = list(&run["placement"])
        .iter()
        .map(|seat| &seat["host"].as_str().unwrap()[..5]);
    assert_eq!(
        Vec::from_iter(hosts),
        ["node1", "node1", "node2", "node2", "node3", "node3"]
    );
    assert!(
        project
            .read(&format!("out/{}", run["log"].as_str().unwrap()))
            .contains("node3")
    );
    assert!((0..6).all(|rank| {
        list(&run["trace"])
            .iter()
            .any(|total| total["rank"] == rank)
    }));
    assert_eq!(project.read("out/logs/02-files-bash/node3/rank-5"), "5\n");
    assert_eq!(
        project.read("out/artifacts/02-files-bash/node2/made.txt"),
        "node2\n"
    );
    assert_eq!(leftovers(), "");

    let again = project.run(&format!("replay out {} --suite all-reduce", all_three()));
    again
        .code(0)
        .says("reproduced")
        .never_says("sending")
        .never_says("differs");
    project
        .run("replay out --suite all-reduce")
        .code(0)
        .says("hosts: 3 -> 1");
    project.edit(
        "r.yaml",
        "mkdir $PREFIX/bin",
        "mkdir $PREFIX/more $PREFIX/bin",
    );
    let sent = project
        .run(&format!("exec r.yaml {} -- true", all_three()))
        .code(0)
        .stderr;
    assert_eq!(
        sent.lines()
            .filter(|line| line.starts_with("node") && line.contains("sending 1 of"))
            .count(),
        3,
        "{sent}"
    );
}

#[test]
fn real_rccl_runs_over_two_hosts() {
    let project = project();
    let report = project.json(&format!(
        "run r.yaml --hosts {},node2 --suite rccl --emulate --out out",
        socket(1)
    ));
    assert_verdicts(&report, &[("rccl", "pass", "")]);
    let placement = list(&report["runs"][0]["placement"]).iter();
    assert_eq!(
        Vec::from_iter(placement.map(|seat| &seat["host"].as_str().unwrap()[..5])),
        ["node1", "node1", "node2", "node2"]
    );
    assert_eq!(
        report["runs"][0]["transport"],
        serde_json::json!(["p2p", "socket"])
    );

    project.edit(
        "r.yaml",
        "{librccl.so: runtime}}",
        "{librccl.so: runtime}, transport: rdma}",
    );
    let flags = format!(
        "--hosts {},node2 --suite rccl --emulate --ranks 2",
        socket(1)
    );
    let report = project
        .run(&format!("--json run r.yaml {flags}"))
        .code(1)
        .json();
    assert_verdicts(
        &report,
        &[(
            "rccl",
            "fail",
            "RCCL used TCP sockets, and RDMA was expected",
        )],
    );
    assert_eq!(leftovers(), "");
}

#[test]
fn exec_is_a_launch_prefix() {
    let project = project();
    project.write(
        "hosts",
        format!(
            "\u{feff}# two of them\r\n{} slots=2\r\n\r\nssh://root@{}\r\n",
            socket(3),
            address(2)
        ),
    );
    let script =
        r#"'echo $RANK/$WORLD_SIZE $LOCAL_RANK $HOSTNAME $MASTER_ADDR $NCCL_SOCKET_IFNAME "$A"'"#;
    let exec = |flags: &str| {
        project.run(&format!(
            "exec r.yaml --hosts hosts -e 'A=a \"b' {flags} -- bash -c {script}"
        ))
    };
    let all = exec("--ranks-per-host 2").code(0).stdout;
    let mut lines = Vec::from_iter(all.lines());
    lines.sort();
    let line = |start: &str| format!("{start} {} =fabric0 a \"b", address(3));
    assert_eq!(
        lines,
        ["0/4 0 node3", "1/4 1 node3", "2/4 0 node2", "3/4 1 node2"].map(line)
    );

    let one = exec(&format!(
        "--only-rank 1 --show-placement --iface {}/24",
        address(0)
    ))
    .code(0)
    .says("1  none");
    assert_eq!(one.stdout, line("1/2 0 node2") + "\n");
    let log = one
        .stderr
        .lines()
        .find_map(|line| line.strip_prefix("every rank's output is in "))
        .unwrap();
    assert!(
        std::fs::read_to_string(log)
            .unwrap()
            .contains("0/2 0 node3")
    );

    assert_eq!(
        project.sh("echo in | $ROCSTACK exec r.yaml --hosts hosts -- bash -c '((RANK)) || cat'"),
        "in"
    );
    project
        .run("exec r.yaml --hosts hosts -- bash -c 'exit $((RANK * 7))'")
        .code(7);
    exec("--ranks 3")
        .code(2)
        .says("3 ranks cannot be spread evenly over 2 hosts");
    exec("--iface docker0")
        .code(4)
        .says("two hosts have the same address");
    exec("--iface ib0")
        .code(4)
        .says("has no such interface")
        .says("fabric0");
    exec(&format!("--hosts {}", socket(2)))
        .code(2)
        .says("the same host name");
    exec(&format!("--hosts ssh://{}", address(1)))
        .code(4)
        .says("Connection refused");
    assert_eq!(leftovers(), "");
}

#[test]
fn every_hosts_gpus_are_checked_and_shared_out() {
    let project = project();
    let project = {
        let root = project.path("roots");
        project.with_env("ROCSTACK_HOST_ROOT", root)
    };
    for (node, gpus) in [(1, &[90010; 4][..]), (2, &[90010; 4]), (3, &[90008; 2])] {
        fixtures::gpu_host(&project, gpus);
        project.sh(&format!("mkdir -p roots host/dev/infiniband; mknod host/dev/infiniband/uverbs0 c 1 3; mv host roots/node{node}"));
    }
    let needs = |flags: &str| {
        project.run(&format!(
            "run r.yaml {} --suite needs-gpus --ranks 3 {flags}",
            all_three()
        ))
    };
    needs("")
        .code(4)
        .says("GPUs differ")
        .says("has 2 GPUs (gfx908)");
    needs("--gpus-per-rank 3")
        .code(4)
        .says("on node3")
        .says("needs 3 GPUs");
    let script = "'echo $RANK $HIP_VISIBLE_DEVICES /dev/infiniband/*'";
    let ran = project.run(&format!(
        "exec r.yaml --hosts {},node2 --gpus-per-rank 2 --show-placement -- bash -c {script}",
        socket(1)
    ));
    ran.code(0)
        .says("3 2,3 /dev/infiniband/uverbs0")
        .says("2 0,1 ")
        .says("3  2,3");
}

#[test]
fn slow_another_launcher_gets_the_hosts_and_has_to_use_them() {
    let project = project();
    let report = project
        .run(&format!(
            "--json run r.yaml {} --suite apart,each,hasty,idle --ranks 3 --out out",
            all_three()
        ))
        .code(1)
        .json();
    assert_verdicts(
        &report,
        &[
            ("apart", "invalid", "separate one-rank jobs"),
            ("each", "pass", ""),
            ("hasty", "fail", "left its work on node2 unfinished"),
            ("idle", "fail", "started nothing on node2, node3"),
        ],
    );
    assert!(
        project
            .read("out/logs/02-each-bash.log")
            .contains(&format!("node3 2/3@{}x1", address(1)))
    );
    assert_eq!(leftovers(), "");
}

#[test]
fn a_launch_that_never_starts_names_the_hosts() {
    let flags = "--suite files --ranks 3 --timeout 5s --kill-after 2s --mpi-args '--prtemca plm_ssh_agent /bin/true'";
    let report = project()
        .run(&format!("--json run r.yaml {} {flags}", all_three()))
        .code(1)
        .json();
    assert_verdicts(
        &report,
        &[("files", "timeout", "started nothing on node2, node3")],
    );
    assert_eq!(leftovers(), "");
}

#[test]
fn doctor_shows_where_a_fleets_hosts_differ() {
    let project = project();
    for (node, driver) in [(1, "mlx5_core"), (2, "mlx5_core"), (3, "bnxt_en")] {
        fixtures::rdma_adapter(&project, &format!("roots/node{node}"), driver);
    }
    let ran = project.run(&format!("doctor r.yaml {} --host-root roots", all_three()));
    ran.code(4)
        .says(
            "the hosts differ in RDMA devices: 1 (bnxt_en) on node3; 1 (mlx5_core) on node1, node2",
        )
        .says("node1, node2, node3: rdma0:1 is RoCE")
        .says("`needs-gpus` cannot run");
    let bare = project
        .command(&format!(
            "unset ROCSTACK_HOST_ROOT; $ROCSTACK doctor {} --as-root",
            all_three()
        ))
        .output();
    crate::support::Ran::from(bare.unwrap())
        .code(0)
        .says("the 3 hosts are alike")
        .says("Linux ");
    assert_eq!(leftovers(), "");
}

#[test]
fn sockets_between_hosts_that_have_rdma_are_no_pass() {
    let project = project();
    let suites = r#"  suites:
    - {name: fell-back, script: &log 'echo "NCCL INFO Channel 00 : 0[0] -> 1[0] via NET/Socket/0"'}
    - {name: expected, script: *log, expect: {transport: socket}}
    - {name: asked, script: *log, env: {NCCL_IB_DISABLE: 1}}"#;
    project.write(
        "sockets.yaml",
        format!("extends: r.yaml\nparams: {{note: none}}\nbench:\n{suites}"),
    );
    let run = format!(
        "run sockets.yaml --lock r.lock --set note=x --hosts {},node2 --host-root roots --suite fell-back,expected,asked --json",
        socket(1)
    );
    fixtures::rdma_adapter(&project, "roots/node1", "mlx5_core");
    project.sh("mkdir roots/node2");
    assert_verdicts(
        &project.run(&run).code(0).json(),
        &[("fell-back", "pass", "warning: RCCL used TCP")],
    );
    fixtures::rdma_adapter(&project, "roots/node2", "mlx5_core");
    let ran = project
        .run(&run)
        .code(1)
        .says("rocstack triage sockets.yaml --suite fell-back")
        .says("--set=note=x")
        .says("--lock=r.lock");
    assert_verdicts(
        &ran.json(),
        &[
            ("fell-back", "invalid", "every host has working RDMA"),
            ("expected", "pass", ""),
            ("asked", "pass", ""),
        ],
    );
    assert_eq!(leftovers(), "");
}

#[test]
fn a_killed_container_names_its_host() {
    let project = project();
    for node in [2, 3, 1] {
        let run = hanging(&project, &all_three());
        docker(node, &format!("kill {}", docker(node, "ps --quiet")));
        assert_blames(run, &format!("node{node}"), "was lost");
        assert_eq!(leftovers(), "");
    }
}

#[test]
fn a_daemon_that_is_stopped_names_its_host() {
    let project = project();
    let run = hanging(&project, &all_three());
    let stop =
        "bash -c 'for p in /proc/[0-9]*; do [[ $(<$p/comm) != prted ]] || kill ${p#/proc/}; done'";
    docker(
        2,
        &format!("exec {} {stop} || true", docker(2, "ps --quiet")),
    );
    let diagnosis = verdicts(&finish(run).code(1).json())
        .remove("hang")
        .unwrap();
    assert!(diagnosis.contains("node2"), "{diagnosis}");
}

#[test]
fn running_out_of_memory_names_its_host() {
    let report = project()
        .run(&format!("--json run r.yaml {} --suite hog", all_three()))
        .code(1)
        .json();
    assert_verdicts(&report, &[("hog", "oom", "a process on node3")]);
    let diagnosis = &verdicts(&report)["hog"];
    assert!(!diagnosis.contains("node2"), "{diagnosis}");
    assert_eq!(leftovers(), "");
}

#[test]
fn slow_a_cut_link_names_its_host() {
    let project = project();
    // First the ranks alone lose it, then ssh and TLS do too.
    let by_socket = format!("--hosts {},{},{}", socket(1), socket(2), socket(3));
    for (hosts, node, why) in [
        (&by_socket, 2, "was cut off"),
        (&all_three(), 2, "stopped answering"),
        (&all_three(), 3, "stopped answering"),
    ] {
        let run = hanging(&project, hosts);
        std::thread::sleep(std::time::Duration::from_secs(2));
        let _cut = Cut::off(node);
        assert_blames(run, &format!("node{node}"), why);
        wait_until("the host has cleaned up after itself", || {
            leftovers().is_empty()
        });
    }
}

#[test]
fn nothing_outlives_rocstack() {
    let project = project();
    let run = hanging(&project, &all_three());
    signal(&run, Signal::INT);
    assert_verdicts(
        &finish(run).code(130).json(),
        &[("hang", "invalid", "wait_for_ever < main")],
    );
    assert_eq!(leftovers(), "");
    let run = hanging(&project, &all_three());
    signal(&run, Signal::KILL);
    finish(run);
    wait_until("the hosts have cleaned up after themselves", || {
        leftovers().is_empty()
    });
}

#[test]
fn slow_an_engine_that_restarts_in_a_build_gives_a_clear_failure_and_no_wrong_layer() {
    // Told to stop, this script would claim success with half of its work done.
    let layer = "layers: {a: {prefix: /opt/a, run: 'trap \"exit 0\" TERM; echo started; sleep 6 & wait; touch $PREFIX/whole'}}";
    for signal in ["TERM", "KILL"] {
        let project = Project::tiny(layer).with_env("DOCKER_HOST", socket(1));
        let build = project.spawn("build r.yaml");
        wait_until("the build runs", || {
            project
                .sh(r#"cat "$ROCSTACK_HOME"/logs/* 2>/dev/null || true"#)
                .contains("started")
        });
        restart_engine(1, signal);
        finish(build).code(4).says("the engine");
        project.inside("", "ls /opt/a/whole");
        assert_eq!(leftovers(), "");
    }
}
