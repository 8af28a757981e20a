//! No wait is endless, and signals do what a Unix user expects.

use std::process::Stdio;
use std::sync::mpsc;

use rustix::process::Signal;

use crate::support::servers::listen;
use crate::support::{Project, Ran, signal, wait_until};

/// Far more than a pipe holds, in fewer lines than a run shows.
const FLOOD: &str = "yes $(printf x%.0s $(seq 9000)) | head -n 450; sleep 600";

#[test]
fn time_limits_and_signals_work_while_nobody_reads() {
    let project = Project::tiny(&format!(
        "bench: {{suites: [{{name: s, launcher: none, timeout: 1s, command: [bash, -c, '{FLOOD}']}}]}}"
    ));
    let mut run = project.spawn("run r.yaml --out out 2>&1");
    project.wait_for("out/report.json", "\"verdict\": \"timeout\"");
    signal(&run, Signal::TERM);
    wait_until("the run ends", || run.try_wait().unwrap().is_some());

    let mut exec = project.spawn(&format!(
        "exec r.yaml --timeout 1s -- bash -c '{FLOOD}' 2>said"
    ));
    project.wait_for("said", "was stopped after");
    signal(&exec, Signal::TERM);
    wait_until("the command ends", || exec.try_wait().unwrap().is_some());
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn a_slow_reader_loses_nothing() {
    let project = Project::tiny("");
    let lines = project
        .sh(r#""$ROCSTACK" exec r.yaml -- seq 4000000 | { read -r first; sleep 1; cksum; }"#);
    assert_eq!(lines, project.sh("seq 2 4000000 | cksum"));
}

#[test]
fn nohup_protects_a_run() {
    let project = Project::tiny("");
    project.sh("mkdir -m 777 meet");
    let script = r#"exec nohup "$ROCSTACK" exec r.yaml --mount meet:/meet -- bash -c 'echo up; until [ -e /meet/go ]; do sleep 0.1; done' >said"#;
    let job = project.command(script).spawn().unwrap();
    project.wait_for("said", "up");
    signal(&job, Signal::HUP);
    project.write("meet/go", "");
    Ran::from(job.wait_with_output().unwrap()).code(0);
}

#[test]
fn a_stalled_git_is_stopped_with_its_helpers() {
    let (connected, connections) = mpsc::channel();
    let address = listen(move |stream| drop(connected.send(stream)));
    let project = Project::new();
    let helpers = || project.sh(&format!("pgrep -cf '[/]{address}/x.git' || true"));
    let set_source = |scheme: &str, rev: &str| {
        let source = format!("{{git: '{scheme}://{address}/x.git', rev: '{rev}'}}");
        project.recipe(&format!(
            "layers: {{a: {{sources: {{s: {source}}}, run: 'true'}}}}"
        ));
    };
    set_source("http", "main");
    let job = project.spawn("lock r.yaml");
    let _held = connections.recv().unwrap();
    signal(&job, Signal::TERM);
    Ran::from(job.wait_with_output().unwrap()).code(130);
    assert_eq!(helpers(), "0");

    for (scheme, rev) in [("http", "main"), ("git", &"a".repeat(40))] {
        set_source(scheme, rev);
        let ran = project
            .command(r#"ROCSTACK_SILENCE_LIMIT=1s "$ROCSTACK" lock r.yaml"#)
            .output()
            .unwrap();
        Ran::from(ran).code(4).says("git got nothing for 1.0s");
        assert_eq!(helpers(), "0");
    }
}

#[test]
fn endless_input_is_refused_or_can_be_interrupted() {
    let project = Project::new();
    project
        .run("replay /dev/zero")
        .code(2)
        .says("after the end of its archive");
    let mut judge = project
        .command(r#"exec "$ROCSTACK" judge -"#)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    // More than a pipe holds, so that rocstack has begun to read.
    std::io::Write::write_all(judge.stdin.as_mut().unwrap(), &[b'\n'; 1 << 17]).unwrap();
    signal(&judge, Signal::TERM);
    wait_until("it ends", || judge.try_wait().unwrap().is_some());
}

#[test]
fn inputs_that_would_fill_the_memory_are_refused() {
    let project = Project::new();
    let limited = |arguments: &str| {
        Ran::from(
            project
                .command(&format!(r#"ulimit -v 2000000; "$ROCSTACK" {arguments}"#))
                .output()
                .unwrap(),
        )
    };
    let words = "w ".repeat(10_000);
    project.recipe(&format!(
        "bench: {{suites: [{{name: s, bins: {words}, args: {words}}}]}}"
    ));
    limited("run r.yaml").code(2).says("over 128 MiB");
    project.recipe(&format!(
        "bench: {{suites: [{{name: s, bins: {}}}]}}",
        "w ".repeat(500)
    ));
    limited("run r.yaml --repeat 1000")
        .code(2)
        .says("over 128 MiB");
    project.write(
        "big.json",
        format!(r#"{{"format": 1, "x": [{}0]}}"#, "0,".repeat(40_000_000)),
    );
    limited("compare big.json big.json")
        .code(2)
        .says("missing field");
}
