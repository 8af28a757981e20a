//! `triage` on six hosts whose links are really slowed and cut. `scripts/test triage` runs these.

use serde_json::{Value, json};

use crate::hosts::{Cut, address, setting, socket};
use crate::support::{Project, fixtures};

/// Well under what the machine can carry, so that the links and not its cores set the speed.
const HEALTHY_RATE: &str = "100mbit";

fn on(node: u8, command: &str) {
    Project::new().sh(&format!("{}/on-node{node} {command}", setting("HOSTS")));
}

fn set_rate(node: u8, rate: &str) {
    on(
        node,
        &format!("tc qdisc replace dev fabric0 root tbf rate {rate} burst 64k latency 2s"),
    );
}

/// Six healthy hosts, and a stack whose all-reduce first sleeps for `delay` microseconds.
fn fleet() -> Project {
    for node in 1..=6 {
        set_rate(node, HEALTHY_RATE);
        on(node, "ip neighbour flush dev fabric0 nud permanent");
    }
    let project = fixtures::mpi_project(
        "mpicc -shared -fPIC -DDELAY=${{ delay }} delay.c -o $PREFIX/lib/libdelay.so",
        r#"  env: {OMPI_MCA_mpi_yield_when_idle: "1"}
  suites:
    - name: all-reduce
      ranks: 6
      command: env LD_PRELOAD=/opt/own/lib/libdelay.so collbench all_reduce --backend mpi -b 2M -e 2M -n 3 -w 1
      judge: rccl-tests
params: {delay: 0}"#,
    );
    project.write(
        "own/delay.c",
        "#include <mpi.h>\n#include <unistd.h>\n\
         int MPI_Allreduce(const void* in, void* out, int n, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {\n\
           if (n > 1000) usleep(DELAY);\n\
           return PMPI_Allreduce(in, out, n, type, op, comm);\n\
         }\n",
    );
    project.with_env("ROCSTACK_HOST_SILENCE_LIMIT", "20s")
}

fn hosts() -> String {
    (1..=6).map(socket).collect::<Vec<_>>().join(",")
}

/// The conclusion, the bad hosts and the bad links.
fn triage(project: &Project, flags: &str, code: i32) -> (Value, Value) {
    let found = project
        .run(&format!("triage r.yaml --json --out out {flags}"))
        .code(code)
        .json();
    println!("{} rounds: {}", found["rounds"], found["explanation"]);
    let blame = json!([found["conclusion"], found["bad_hosts"], found["bad_links"]]);
    (blame, found)
}

#[test]
#[ignore = "it takes six hosts"]
fn a_healthy_fleet_is_cleared() {
    let (blame, _) = triage(&fleet(), &format!("--hosts {}", hosts()), 0);
    assert_eq!(blame, json!(["healthy", [], []]));
}

#[test]
#[ignore = "it takes six hosts"]
fn a_host_with_a_slow_link_is_named() {
    let project = fleet();
    set_rate(4, "40mbit");
    let (blame, found) = triage(&project, &format!("--hosts {}", hosts()), 1);
    assert_eq!(blame, json!(["hardware", ["node4"], []]));
    let (blame, _) = triage(&project, found["exclude"].as_str().unwrap(), 0);
    assert_eq!(blame, json!(["healthy", [], []]));
}

#[test]
#[ignore = "it takes six hosts"]
fn a_pair_whose_link_alone_is_cut_is_named() {
    let project = fleet();
    // Each sends the other's packets to an address that nobody has.
    for (from, to) in [(2, 5), (5, 2)] {
        let entry = format!("{} lladdr 02:00:00:00:00:99", address(to));
        on(
            from,
            &format!("ip neighbour replace {entry} dev fabric0 nud permanent"),
        );
    }
    let (blame, _) = triage(&project, &format!("--hosts {}", hosts()), 1);
    assert_eq!(blame, json!(["hardware", [], [["node2", "node5"]]]));
}

#[test]
#[ignore = "it takes six hosts"]
fn a_slower_image_is_software() {
    let flags = format!("--hosts {} --set delay=200000 --good r.yaml", hosts());
    let (blame, found) = triage(&fleet(), &flags, 1);
    assert_eq!(
        (blame, &found["layers"]),
        (json!(["software", [], []]), &json!(["own"]))
    );
}

#[test]
#[ignore = "it takes six hosts"]
fn a_host_that_cannot_be_reached_is_named_and_the_others_are_cleared() {
    let project = fleet();
    let _cut = Cut::off(2);
    let hosts = hosts().replace(&socket(2), "node2");
    let (blame, _) = triage(&project, &format!("--hosts {hosts}"), 1);
    assert_eq!(blame, json!(["hardware", ["node2"], []]));
}
