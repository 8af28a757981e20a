//! A hang, a crash and a failed build each show where they stopped.

use rustix::process::Signal;

use crate::support::fixtures::{mpi_project, tiny_base};
use crate::support::{Project, Ran, assert_verdicts, list, signal, verdicts};

#[test]
fn a_hang_and_a_crash_name_their_rank_and_function() {
    let project = mpi_project(
        "",
        "  suites:
    - {name: hang, command: faults hang, stall: 10s}
    - {name: crash, command: faults segfault}
    - {name: hidden, command: [bash, -c, 'faults segfault || exit 1']}",
    );
    project.inside("", "! type gdb eu-stack");
    let report = project
        .run("run r.yaml --json --cores --out out")
        .code(1)
        .json();
    assert_verdicts(
        &report,
        &[
            (
                "hang",
                "timeout",
                "silent for 10.0s, which is its `stall` limit",
            ),
            ("hang", "timeout", "rank 2 (faults) was in "),
            ("hang", "timeout", "wait_for_ever < main"),
            ("hang", "timeout", "MPI_Allreduce < main"),
            ("hang", "timeout", "ranks 0, 1 and 3 (faults) were in "),
            (
                "crash",
                "crash",
                "crash: rank 2 (faults) died of SIGSEGV in write_through < main",
            ),
            (
                "hidden",
                "fail",
                "rank 2 (faults) died of SIGSEGV in write_through < main",
            ),
        ],
    );
    assert!(report["runs"][0]["silent_seconds"].as_f64().unwrap() >= 10.0);
    assert!(
        project
            .read("out/report.html")
            .contains("wait_for_ever\nmain")
    );
    // The kernel decides where a core file goes, and a machine may hand them all to a program.
    if project
        .sh("cat /proc/sys/kernel/core_pattern")
        .contains(['/', '|'])
    {
        assert!(verdicts(&report)["crash"].contains("there is no core file"));
    } else {
        assert_eq!(
            project.sh("head -c 4 out/artifacts/02-crash-faults/cores/rank-2/*"),
            "\x7fELF"
        );
    }

    // A rocstack that does not know `stall` must not run these benches without it.
    assert_eq!(report["image"]["stack"]["format"], 3);
    assert!(
        project
            .sh("tar -xzOf out/replay.tar.gz bundle.json")
            .contains("\"format\": 3")
    );
}

#[test]
fn ctrl_c_keeps_the_trace_and_the_stacks() {
    let project = mpi_project("", "  suites: [{name: s, command: faults hang}]");
    let job = project.spawn("run r.yaml --trace --json --out out");
    project.wait_for("out/logs/01-s-faults.log", "hanging");
    signal(&job, Signal::INT);
    let report = Ran::from(job.wait_with_output().unwrap()).code(130).json();
    assert_verdicts(
        &report,
        &[
            ("s", "invalid", "it was interrupted"),
            ("s", "invalid", "rank 2 never entered MPI_Allreduce #4"),
            ("s", "invalid", "wait_for_ever < main"),
        ],
    );
    assert!(!list(&report["runs"][0]["trace"]).is_empty());
}

/// A recipe with a program of this machine's making, which crashes in a thread or hangs.
fn with_program() -> Project {
    let project = Project::new();
    project.write(
        "p.c",
        r#"#include <pthread.h>
        #include <unistd.h>
        void* in_a_thread(void* null) { *(volatile int*)null = 1; return null; }
        int recurse(int depth) { return recurse(depth + 1) + 1; }
        void wait_for_ever(void) { for (;;) pause(); }
        int main(int count, char** words) {
          pthread_t thread;
          if (*words[1] == 'h') wait_for_ever();
          if (*words[1] == 'o') return recurse(0);
          pthread_create(&thread, 0, in_a_thread, 0);
          return pthread_join(thread, 0);
        }"#,
    );
    project.sh(&format!(
        "mkdir bin; cc p.c -o bin/p; cp {:?} base.tar",
        tiny_base()
    ));
    project.write(
        "r.yaml",
        "schema: 1
base: {rootfs: base.tar}
layers: {a: {prefix: /opt/a, sources: {s: {path: bin}}, run: 'cp p $PREFIX'}}
bench:
  launcher: none
  suites:
    - {name: hang, command: /opt/a/p hang, timeout: 3s}
    - {name: thread, command: /opt/a/p thread}
    - {name: overflow, command: /opt/a/p overflow}
    - {name: named, command: [bash, -c, '[[ $(id -un) = stranger ]]']}",
    );
    project
}

#[test]
fn a_user_gets_stacks_too_and_has_a_name() {
    let report = with_program()
        .run_as_stranger("run r.yaml --json")
        .code(1)
        .json();
    assert_verdicts(
        &report,
        &[
            ("hang", "timeout", "silent from its start"),
            ("hang", "timeout", "wait_for_ever < main"),
            ("thread", "crash", "p died of SIGSEGV in in_a_thread"),
            ("overflow", "crash", "p died of SIGSEGV in recurse"),
            ("named", "pass", ""),
        ],
    );
    assert_eq!(report["host"]["uid"], 4321);
}

#[test]
fn without_elfutils_a_crash_says_how_to_get_its_stack() {
    let project = with_program();
    let ran = project
        .command(r#"PATH=/nonexistent "$ROCSTACK" run r.yaml --json --suite thread"#)
        .output();
    let report = Ran::from(ran.unwrap()).code(1).json();
    assert_verdicts(&report, &[("thread", "crash", "install elfutils")]);
}

#[test]
fn a_slow_bench_is_told_from_a_silent_one_and_is_no_stall() {
    let project = Project::tiny(
        "bench: {suites: [{name: s, launcher: none, timeout: 6s, stall: 4s, command: [bash, -c, 'while echo; do sleep 0.2; done']}]}",
    );
    let report = project.run("run r.yaml --json").code(1).json();
    assert_verdicts(
        &report,
        &[("s", "timeout", "after 6.0s, and was still printing")],
    );
}

#[test]
fn an_image_with_no_bash_still_runs_its_benches() {
    let project = Project::new();
    project.sh(&format!(
        "cp {:?} base.tar; tar --delete -f base.tar ./usr/bin/bash",
        tiny_base()
    ));
    project.write("r.yaml", "schema: 1\nbase: {rootfs: base.tar}\nbench: {suites: [{name: s, launcher: none, command: 'true'}]}");
    project.run("run r.yaml").code(0);
}

#[test]
fn a_failed_build_opens_as_it_stopped() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, run: 'mkdir $BUILD/deep; cd $BUILD/deep; step=two; echo half >made; grep -q whole made; touch never'}}",
    );
    project
        .run("build r.yaml")
        .code(3)
        .says("--layer a --failed");
    let look =
        r#"echo 'echo $PWD $step $(cat made) *' | "$ROCSTACK" shell r.yaml --layer a --failed"#;
    let ran = Ran::from(project.command(look).output().unwrap());
    assert_eq!(
        ran.code(0).says("status 1, at: grep -q whole made").stdout,
        "/build/deep two half made\n"
    );
}
