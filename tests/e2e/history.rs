//! `history`, and `--baseline` on a folder of runs.

use serde_json::json;

use crate::support::{assert_verdicts, fixtures, list};

#[test]
fn a_step_is_dated_and_explained() {
    let project = fixtures::timed_project();
    fixtures::thirty_nights(&project);
    project.sh("ln -s night-70 nights/latest; mkdir nights/notes");

    let found = project.run("history nights --json").code(1).json();
    let [change] = list(&found["changes"]) else {
        panic!("{found}")
    };
    assert_eq!(
        (&found["runs"], &change["run"]),
        (&json!(30), &json!("nights/night-79"))
    );
    assert_eq!(
        (&change["bench"], &change["direction"]),
        (&json!("table / script"), &json!("slower"))
    );
    assert_eq!(
        (&change["percent"], &change["layers"]),
        (&json!(9.1), &json!(["lib"]))
    );
    assert_eq!(change["host"], json!(["kernel: none -> 7.0"]));
    assert_eq!(
        change["next"],
        "rocstack bisect r.yaml --vary version --values 1,2 --suite table --repeat 5"
    );
    assert!(project.read("nights/history.html").contains("9.1% slower"));

    project
        .run("history nights/night-[89]*")
        .code(0)
        .says("20 runs; no bench is slower");
    project
        .run("history nights/night-9[5-9]")
        .code(5)
        .says("6 runs or more");
    project.run("history nowhere").code(2);
    project.write("nights/night-90/report.json", "{");
    project.run("history nights").code(2).says("night-90");
}

#[test]
fn emulated_and_failed_runs_have_no_speed() {
    let project = fixtures::timed_project();
    fixtures::thirty_nights(&project);
    project.sh(
        r#"sed -i 's/"emulated":false/"emulated":true/g' nights/night-7[0-4]/report.json
        sed -i 's/"verdict":"pass"/"verdict":"wrong"/g' nights/night-7[5-9]/report.json"#,
    );
    let found = project.json("history nights");
    assert_eq!(
        (&found["changes"], list(&found["not_in_latest_run"]).len()),
        (&json!([]), 2)
    );
}

#[test]
fn a_metric_that_falls_to_nothing_is_slower() {
    let project = fixtures::timed_project();
    fixtures::thirty_nights(&project);
    project.sh(r#"sed -i 's/"value":100.0/"value":0/' nights/night-7[0-3]/report.json"#);
    project
        .run("history nights")
        .code(1)
        .says("figure / script: 100.0% slower");
}

#[test]
fn a_folder_of_runs_is_a_baseline() {
    let project = fixtures::timed_project();
    fixtures::thirty_nights(&project);
    let run = |flags: &str| {
        project.run(&format!(
            "run r.yaml --json --repeat 3 --baseline nights --out nights/new {flags}"
        ))
    };
    run("").code(0);
    project
        .run("run r.yaml --repeat 3 --baseline first --out first/night")
        .code(5)
        .says("did not run in A");
    project.write("table.log", fixtures::rccl_log(1, 12.0));
    let report = run("--set rate=90").code(1).json();
    assert_verdicts(
        &report,
        &[
            ("table", "slow", "regression"),
            ("figure", "slow", "(100 -> 90 MB/s)"),
        ],
    );
}
