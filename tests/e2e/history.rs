//! `history`, and `--baseline` on a folder of runs.

use serde_json::json;

use crate::support::{Project, assert_verdicts, fixtures, list};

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
        "rocstack bisect r.yaml --vary version --values 1,2 --suite table --repeat 5 --tolerance 4.5"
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
fn slow_a_folder_of_runs_is_a_baseline() {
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

/// A run of `timed_project`'s table for each list of times, in `nights/`. The fourth time is of 8 KiB.
fn nights_of(project: &Project, nights: impl Iterator<Item = [f64; 4]>) {
    project.write("table.log", fixtures::rccl_log(1, 10.0));
    let first = project.json("run r.yaml --suite table --out out");
    for (night, times) in nights.enumerate() {
        let mut report = first.clone();
        report["started"] = format!("2026-01-{:02}T02:00:00Z", night + 1).into();
        for (row, time) in times.into_iter().enumerate() {
            report["runs"][0]["rows"][row]["time_us"] = time.into();
        }
        project.write(
            &format!("nights/{night:02}/report.json"),
            report.to_string(),
        );
    }
}

#[test]
fn a_step_at_one_size_is_seen_unless_it_is_within_the_cases_tolerance() {
    let project = fixtures::timed_project();
    let nights = || (0..12).map(|night| [10.0, 10.0, 10.0, if night < 8 { 10.0 } else { 20.0 }]);
    nights_of(&project, nights());
    project
        .run("history nights")
        .code(1)
        .says("50.0% slower from nights/08 (8 KiB, float sum)");
    project.edit(
        "r.yaml",
        "name: table,",
        "name: table, expect: {tolerance: 60},",
    );
    nights_of(&project, nights());
    project.run("history nights").code(0);
}

#[test]
fn slow_the_bisection_that_is_suggested_finds_a_small_step() {
    let project = fixtures::timed_project();
    for (night, rate) in [100, 100, 100, 100, 96, 96, 96].into_iter().enumerate() {
        project
            .run(&format!(
                "run r.yaml --suite figure --set rate={rate} --out nights/{night}"
            ))
            .code(0);
    }
    let found = project.run("history nights --json").code(1).json();
    let next = found["changes"][0]["next"].as_str().unwrap();
    assert_eq!(
        project.json(next.strip_prefix("rocstack ").unwrap())["first_bad"],
        "96"
    );
}

#[test]
fn a_baseline_is_the_latest_level_of_the_runs_that_are_alike() {
    let project = fixtures::timed_project();
    let first = project.json("run r.yaml --suite figure --repeat 3 --out out");
    for night in 1..=27 {
        let mut report = first.clone();
        report["started"] = format!("2026-01-{night:02}T02:00:00Z").into();
        let mut rate = if night > 20 { 120 } else { 100 };
        if night % 3 == 0 {
            report["hosts"] = json!(["a", "b"]);
            rate *= 2;
        }
        for run in report["runs"].as_array_mut().unwrap() {
            run["metrics"][0]["value"] = rate.into();
        }
        project.write(
            &format!("nights/{night:02}/report.json"),
            report.to_string(),
        );
    }
    project.write("nights/damaged/report.json", "{");
    let run = |rate: u32, baseline: &str| {
        project.run(&format!(
            "run r.yaml --suite figure --repeat 3 --set rate={rate} --baseline {baseline}"
        ))
    };
    run(119, "nights").code(0).says("leaves out nights/damaged");
    run(100, "nights").code(1).says("(120 -> 100 MB/s)");
    run(500, "nights/24")
        .code(5)
        .says("the baseline ran on 2 hosts");
}
