//! Each MPI passes, hangs and crashes with the right verdict, on one host and on two.

use crate::hosts::{leftovers, socket};
use crate::support::{Project, assert_verdicts, fixtures, list, verdicts};

const BENCH: &str = r#"  env: {GREETING: "a b", OMPI_MCA_mpi_yield_when_idle: "1"}
  suites:
    - {name: pass, command: faults none}
    - {name: quiet, command: [bash, -c, 'faults none && [[ $GREETING == "a b" ]]'], ranks: 2}
    - {name: hang, command: faults hang, stall: 10s, kill_after: 5s}
    - {name: crash, command: faults segfault}
    - {name: killed, command: faults sigkill}"#;

/// With the MPI of these `packages`, and no ssh.
fn with_mpi(suite: &str, packages: &str, headers: &str) -> Project {
    let project = fixtures::on_shared_store();
    project.run("init").code(0);
    project.write("own/faults.c", include_str!("../e2e/support/faults.c"));
    project.write(
        "r.yaml",
        format!(
            "schema: 1
base: {{debian: {suite}}}
layers:
  runtime: {{packages: [{packages}], run: rm -f /usr/bin/ssh /usr/bin/rsh}}
  tracer: {{use: images/tracer.yaml, needs: [runtime], build_packages: &compiler [ccache, gcc, libc6-dev, {headers}]}}
  own:
    prefix: /opt/own
    needs: [tracer]
    build_packages: *compiler
    sources: {{own: {{path: own}}}}
    run: mpicc faults.c -o $PREFIX/faults
    paths: {{PATH: [/opt/own]}}
bench:
  ranks: 4
  timeout: 100s
{BENCH}"
        ),
    );
    project
}

fn gives_the_right_verdicts(project: &Project, version: &str) {
    assert!(project.inside("", "mpirun --version").contains(version));
    let two_hosts = format!("--hosts {},node2", socket(1));
    for hosts in ["", &two_hosts] {
        let report = project
            .run(&format!("run r.yaml {hosts} --trace --json --out out"))
            .code(1)
            .json();
        assert_verdicts(
            &report,
            &[
                ("pass", "pass", ""),
                ("quiet", "pass", ""),
                ("hang", "timeout", "rank 2 never entered MPI_Allreduce #4"),
                ("hang", "timeout", "wait_for_ever < main"),
                (
                    "crash",
                    "crash",
                    "rank 2 (faults) died of SIGSEGV in write_through",
                ),
            ],
        );
        // Across hosts, another rank may notice the closed connection and abort before mpirun hears of the kill.
        if hosts.is_empty() || verdicts(&report)["killed"].starts_with("crash") {
            assert_verdicts(&report, &[("killed", "crash", "signal 9")]);
        } else {
            // A rank that was still in the call before has not entered the next one either.
            assert_verdicts(
                &report,
                &[("killed", "fail", "rank 2 is outside any traced call")],
            );
        }
        assert_eq!(
            project.read("out/logs/02-quiet-bash.log"),
            "",
            "mpirun warns of nothing"
        );
        let placement = list(&report["runs"][0]["placement"]);
        assert!(placement.len() == 4 && placement.iter().all(|placed| placed["cpus"].is_string()));
        assert_eq!(
            placement[1]["host"] == placement[2]["host"],
            hosts.is_empty()
        );

        let one = project.run(&format!("exec r.yaml {hosts} --ranks 2 --only-rank 1 -- bash -c 'echo $OMPI_COMM_WORLD_RANK$PMI_RANK'"));
        assert_eq!(one.code(0).stdout, "1\n");
    }
    assert_eq!(leftovers(), "");
}

#[test]
fn slow_open_mpi_5() {
    gives_the_right_verdicts(&fixtures::mpi_project("", BENCH), "MPI) 5.");
}

#[test]
#[ignore = "scripts/test mpis runs it"]
fn open_mpi_4() {
    gives_the_right_verdicts(
        &with_mpi("bookworm", "openmpi-bin", "libopenmpi-dev"),
        ") 4.",
    );
}

#[test]
#[ignore = "scripts/test mpis runs it"]
fn open_mpi_6() {
    gives_the_right_verdicts(
        &with_mpi("forky", "openmpi-bin", "libopenmpi-dev"),
        "MPI) 6.",
    );
}

#[test]
#[ignore = "scripts/test mpis runs it"]
fn mpich() {
    gives_the_right_verdicts(&with_mpi("bookworm", "mpich", "libmpich-dev"), "HYDRA");
}
