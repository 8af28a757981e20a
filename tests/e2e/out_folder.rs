//! What a run does to the files in its output folder.

use rustix::process::Signal;

use crate::support::{Project, signal};

fn project(script: &str) -> Project {
    Project::tiny(&format!(
        "bench: {{suites: [{{name: s, launcher: none, script: 'touch made; {script}', artifacts: made}}]}}"
    ))
}

fn files(project: &Project, folder: &str) -> String {
    project.sh(&format!(
        "cd {folder}; find . -name .earlier -prune -o -type f -printf '%P\n' | LC_ALL=C sort | xargs"
    ))
}

#[test]
fn an_earlier_run_is_moved_aside_whole_and_leaves_no_green() {
    let project = project("echo evidence");
    project.run("run r.yaml --out out").code(0);
    let whole = files(&project, "out").replace("junit.xml", "junit.xml.old");
    for _ in 0..2 {
        project.run("run typo.yaml --out out").code(2);
    }
    assert_eq!(files(&project, "out"), "junit.xml report.html report.json");
    assert!(project.read("out/junit.xml").contains("<error"));
    assert_eq!(project.sh("ls out/.earlier"), "1");
    assert_eq!(files(&project, "out/.earlier/1"), whole);

    project.run("replay out/.earlier/1 --out out").code(0);
    project
        .run("triage r.yaml --suite absent --out out")
        .code(2);
    assert_eq!(
        project.read("out/.earlier/2/logs/01-s-script.log"),
        "evidence\n"
    );
}

#[test]
fn a_matrix_and_a_run_that_was_killed_are_moved_aside_too() {
    let project = project("echo evidence; sleep ${NAP-0}");
    let mut job = project.spawn("run r.yaml --out out --env NAP=60");
    project.wait_for("out/logs/01-s-script.log", "evidence");
    signal(&job, Signal::KILL);
    job.wait().unwrap();
    project.edit("r.yaml", "bench:", "matrix: {v: [1, 2]}\nbench:");
    project.run("run r.yaml --out out").code(0);
    assert_eq!(
        project.read("out/.earlier/1/logs/01-s-script.log"),
        "evidence\n"
    );

    let whole = files(&project, "out").replace("junit.xml", "junit.xml.old");
    project.run("run typo.yaml --out out").code(2);
    assert_eq!(files(&project, "out/.earlier/2"), whole);
    assert!(!project.path("out/variants").exists());
}

#[test]
fn a_file_that_rocstack_did_not_write_is_never_touched() {
    let project = project("true");
    let own = [
        "compare.html",
        "logs/07-notes.log",
        "triage.json",
        "trials/logs/01-a.log",
        "variants/a/report.json",
    ];
    for name in own {
        project.write(&format!("out/{name}"), "mine");
    }
    for _ in 0..2 {
        project.run("run r.yaml --out out").code(0);
    }
    project.run("compare out out").says("will not replace it");
    project
        .run("triage r.yaml --out out")
        .code(2)
        .says("did not write out/triage.json");
    for name in own {
        assert_eq!(project.read(&format!("out/{name}")), "mine");
    }

    for name in ["report.json", "report.html", "junit.xml", "replay.tar.gz"] {
        project.write(&format!("{name}.d/{name}"), "mine");
        project
            .run(&format!("run r.yaml --out {name}.d"))
            .code(2)
            .says("will not replace it");
        assert_eq!(project.read(&format!("{name}.d/{name}")), "mine");
    }
}

#[test]
fn a_bisection_leaves_no_earlier_runs_report_beside_its_steps() {
    let project = project("[[ ${{ n }} = 1 ]]");
    project.edit("r.yaml", "bench:", "params: {n: 1}\nbench:");
    project.run("run r.yaml --out out").code(0);
    project
        .run("bisect r.yaml --vary n --values 1,2 --out out")
        .code(0);
    assert_eq!(project.sh("ls out | xargs"), "1 2");
    assert!(project.path("out/.earlier/1/report.json").exists());
}

#[test]
fn a_users_file_with_the_name_of_a_log_or_an_artifact_is_not_replaced() {
    let project = Project::tiny(
        "bench: {suites: [{name: s, launcher: none, script: touch a, artifacts: [a]}]}",
    );
    for (out, file) in [
        ("one", "logs/01-s-script.log"),
        ("two", "artifacts/01-s-script/a"),
    ] {
        project.write(&format!("{out}/{file}"), "mine");
        for _ in 0..2 {
            project
                .run(&format!("run r.yaml --out {out}"))
                .code(2)
                .says("01-s-script");
        }
        assert_eq!(project.read(&format!("{out}/{file}")), "mine");
    }
}
