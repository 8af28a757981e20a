//! RDMA devices, on a host of stand-in nodes, and the transport that real RCCL reports.

use serde_json::json;

use crate::support::fixtures::{self, gpu_host, mpi_project, rdma_adapter};
use crate::support::{Project, assert_verdicts, list};

#[test]
fn one_host_gets_its_devices_and_an_image_that_cannot_use_them_gets_a_warning() {
    let project = Project::tiny(
        "bench: {suites: [{name: s, launcher: none, command: ls /dev/infiniband/uverbs0}]}",
    );
    project.run("run r.yaml").code(1).never_says("RDMA");
    rdma_adapter(&project, "host", "mlx5_core");
    project
        .run("run r.yaml --host-root host")
        .code(0)
        .says("the image has no libibverbs");
}

#[test]
fn the_quickstart_has_verbs_and_ucx_and_takes_a_vendors_provider() {
    let project = fixtures::quickstart();
    rdma_adapter(&project, "host", "mlx5_core");
    let look = "--lock r.lock --host-root host -- bash -c 'ldconfig -p | grep libucp.so'";
    project
        .run(&format!("exec recipes/quickstart.yaml {look}"))
        .code(0)
        .never_says("RDMA");

    project.write(
        "host/sys/class/infiniband/rdma0/device/uevent",
        "DRIVER=ionic\n",
    );
    project
        .run(&format!("exec recipes/quickstart.yaml {look}"))
        .code(0)
        .says("no ionic provider");
    // Another adapter's provider stands in for the vendor's.
    let copy = r#"mkdir vendor; "$ROCSTACK" exec recipes/quickstart.yaml -- bash -c 'cat /usr/lib/*/libibverbs/libbnxt_re-rdmav34.so' >vendor/libionic-rdmav34.so"#;
    project.sh(copy);
    let layer = "  ionic: {use: ../images/verbs-provider.yaml, with: {name: ionic}, sources: {provider: {path: ../vendor}}, needs: [runtime]}";
    project.edit(
        "recipes/quickstart.yaml",
        "image:\n  layers: [",
        &format!("{layer}\nimage:\n  layers: [ionic, "),
    );
    project
        .run(&format!("exec recipes/quickstart.yaml {look}"))
        .code(0)
        .never_says("RDMA");
    project.sh("mv vendor/libionic-rdmav34.so vendor/libionic-rdmav25.so");
    project
        .run("build recipes/quickstart.yaml --lock r.lock")
        .code(3)
        .says("libionic-rdmav34.so");
}

#[test]
fn rccl_tells_its_transport_without_a_flood() {
    let project = mpi_project(
        "",
        r#"  command: collbench all_reduce --backend rccl -b 1K -e 1K -n 1 -w 0
  judge: rccl-tests
  gpus: 2
  suites:
    - {name: near, expect: {transport: rdma}}
    - {name: no-p2p, env: {NCCL_P2P_DISABLE: "1", NCCL_DEBUG: VERSION}, expect: {transport: p2p}}
    - name: far
      command: [bash, -c, 'NCCL_HOSTID=$OMPI_COMM_WORLD_RANK exec collbench all_reduce --backend rccl -b 1K -e 1K -n 1 -w 0']
    - name: own-log
      command: [bash, -c, 'NCCL_DEBUG=INFO collbench all_reduce --backend rccl -b 1K -e 1K -n 1 -w 0']"#,
    );
    let ran = project
        .run("run r.yaml --emulate --ranks 2 --json --out out")
        .code(1);
    let report = ran.json();
    assert_verdicts(
        &report,
        &[
            ("near", "pass", "it ran on one host"),
            ("no-p2p", "fail", "RCCL used shm, and p2p was expected"),
            ("far", "pass", "warning: RCCL used TCP sockets"),
            ("own-log", "pass", ""),
        ],
    );
    let transports: Vec<_> = list(&report["runs"])
        .iter()
        .map(|run| &run["transport"])
        .collect();
    assert_eq!(
        json!(transports),
        json!([["p2p"], ["shm"], ["socket"], ["p2p"]])
    );
    let (unasked, asked) = ran.stderr.split_once("==> own-log").unwrap();
    assert!(
        !unasked.contains("NCCL INFO") && asked.contains("NCCL INFO"),
        "{}",
        ran.stderr
    );
    assert_eq!(
        project.json("judge out/logs/03-*.log")["transport"],
        json!(["socket"])
    );
}

#[test]
fn rccls_log_does_not_grow_with_the_timed_part() {
    let count = |iterations| {
        format!(
            "    - {{name: n{iterations}, command: [bash, -c, 'collbench all_reduce --backend rccl -b 1K -e 1K -n {iterations} & wait $!; wc -l </rocstack/evidence/$!.rccl >{{LOGDIR}}/$OMPI_COMM_WORLD_RANK']}}\n"
        )
    };
    let project = mpi_project(
        "",
        &format!("  gpus: 2\n  suites:\n{}{}", count(1), count(20)),
    );
    project
        .run("run r.yaml --emulate --ranks 2 --out out")
        .code(0);
    let lines = project.read("out/logs/01-n1-bash/0");
    assert_ne!(lines, "0\n");
    assert_eq!(lines, project.read("out/logs/02-n20-bash/0"));
}

#[test]
fn doctor_reads_ports_gids_peer_memory_and_the_ptrace_scope() {
    let project = Project::new().with_env("ROCSTACK_HOST_ROOT", "host");
    gpu_host(&project, &[90402]);
    rdma_adapter(&project, "host", "mlx5_core");
    project.write("host/proc/sys/kernel/yama/ptrace_scope", "2\n");
    let said = || {
        let findings = project.json("doctor")["findings"].clone();
        let line =
            |finding: &serde_json::Value| format!("{} {}\n", finding["level"], finding["message"]);
        list(&findings)
            .iter()
            .map(line)
            .collect::<String>()
            .replace('"', "")
    };
    for expected in [
        "ok rdma0:1 is RoCE at 400 Gb/sec (4X NDR), with a RoCE v2 GID at index 3 (192.0.2.11)\n",
        "warning amdgpu shows no peer memory",
        "warning the ptrace scope is 2",
    ] {
        assert!(said().contains(expected), "{expected}\n{}", said());
    }
    project.write("host/sys/kernel/mm/memory_peers/amdkfd/version", "1.0\n");
    project.write("host/sys/class/infiniband/rdma0/ports/1/state", "1: DOWN\n");
    for expected in [
        "ok RDMA adapters can reach GPU memory",
        "warning rdma0:1 is DOWN",
    ] {
        assert!(said().contains(expected), "{expected}\n{}", said());
    }
}
