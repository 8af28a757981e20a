//! A run has one result, and every output says it.

use serde_json::Value;

use crate::support::fixtures::rccl_log;
use crate::support::servers::Registry;
use crate::support::{Project, assert_verdicts, list};

/// Its suites read files from the folder `logs`.
fn project(suites: &str) -> Project {
    let project = Project::tiny(&format!(
        "bench:\n  launcher: none\n  mounts: ['logs:/logs']\n  suites:\n{suites}"
    ));
    project.write("logs/table", rccl_log(1, 10.0));
    project.with_env("GITHUB_STEP_SUMMARY", "summary.md")
}

pub fn is_green(report: &Value) -> bool {
    report["error"].is_null()
        && list(&report["runs"])
            .iter()
            .all(|run| run["verdict"] == "pass" || run["verdict"] == "skip")
}

/// Whether each of the reports in `out` says that the run passed.
pub fn say_passed(project: &Project) -> [bool; 4] {
    let report: Value = serde_json::from_str(&project.read("out/report.json")).unwrap();
    let summary = project.sh("touch summary.md; cat summary.md; rm summary.md");
    [
        is_green(&report),
        project.sh("xmllint --xpath 'count(//failure | //error)' out/junit.xml") == "0",
        project
            .read("out/report.html")
            .lines()
            .any(|line| line.starts_with("<h1>") && line.contains("verdict pass")),
        summary.contains("pass") && !summary.contains("\n- **") && !summary.contains("Not passed"),
    ]
}

#[test]
fn every_output_agrees_with_the_exit_code() {
    let project = project(
        "    - {name: s, command: cat /logs/table, judge: rccl-tests}\n    - {name: gpu, command: 'true', gpus: 1, optional: true}",
    );
    let registry = Registry::start();
    let check = |flags: &str, code: i32| {
        let _ = std::fs::remove_file(project.path("summary.md"));
        project
            .run(&format!("run r.yaml --out out {flags}"))
            .code(code);
        assert_eq!(say_passed(&project), [code == 0; 4], "{flags}");
        project
            .run(&format!(
                "push r.yaml {}/stack:1 --passed out --allow-skipped",
                registry.address
            ))
            .code(i32::from(code != 0));
    };
    project.run("run r.yaml --repeat 3 --out before").code(0);
    project.write("out/mine.txt", "kept");
    for (flags, code) in [
        ("--suite typo", 2),
        ("--baseline nowhere", 2),
        ("--suite gpu", 5),
        ("--baseline before", 5),
    ] {
        check("--repeat 3 --baseline before", 0);
        check(flags, code);
        assert_eq!(
            project.path("out/compare.html").exists(),
            flags == "--baseline before"
        );
    }
    assert_eq!(project.read("out/mine.txt"), "kept");

    project.write("logs/table", rccl_log(1, 100.0));
    check("--repeat 3 --baseline before", 1);
    project
        .run("replay out --mount logs:/logs")
        .code(0)
        .says("not reproduced")
        .says("against a baseline");
}

#[test]
fn a_push_needs_every_suite_that_is_not_optional() {
    let project =
        project("    - {name: smoke, command: 'true'}\n    - {name: real, command: 'false'}");
    project.run("run r.yaml --suite smoke --out out").code(0);
    let push = format!(
        "push r.yaml {}/stack:1 --passed out",
        Registry::start().address
    );
    project.run(&push).code(1).says("did not run real / false");
}

#[test]
fn a_hidden_status_hides_no_result() {
    let project = project(
        r#"    - {name: wrong, command: [bash, -c, "(cat /logs/wrong; exit 139) | cat"]}
    - {name: cut, command: head -n 8 /logs/table}
    - {name: right, command: cat /logs/table}
    - {name: no-figures, command: cat /logs/nan, judge: rccl-tests}
    - {name: odd, command: [bash, -c, "echo Segmentation fault"], artifacts: [absent]}
    - {name: starved, command: [bash, -c, "tail /dev/zero | cat"], memory: 64M}"#,
    );
    project.write(
        "logs/wrong",
        rccl_log(1, 10.0).replace("0 OK", "1 FAILED") + "Segmentation fault\n",
    );
    project.write("logs/nan", rccl_log(1, f64::NAN).replace("NaN", "nan"));
    let report = project.run("run r.yaml --out out --json").code(1).json();
    assert_verdicts(
        &report,
        &[
            ("wrong", "wrong", "footer"),
            ("cut", "invalid", "missing"),
            ("right", "pass", ""),
            ("no-figures", "invalid", "no number"),
            (
                "odd",
                "pass",
                "the log says: Segmentation fault | warning: no file matches",
            ),
            ("starved", "oom", ""),
        ],
    );
    for run in &list(&report["runs"])[..4] {
        let saved = project
            .run(&format!(
                "judge --json out/{}",
                run["log"].as_str().unwrap()
            ))
            .json();
        assert_eq!(saved["verdict"], run["verdict"]);
    }
}

#[test]
fn the_in_place_half_a_floor_and_lost_sizes_all_count() {
    let project = project(
        "    - {name: s, command: cat /logs/table, judge: rccl-tests, expect: {min_busbw: 0.8}}",
    );
    let run = |out: &str, table: String, code: i32| {
        project.write("logs/table", table);
        project
            .run(&format!("run r.yaml --repeat 3 --out {out}"))
            .code(code);
    };
    run("before", rccl_log(1, 10.0), 0);
    run("under", rccl_log(1, 10.5), 1);
    project
        .run("compare before under")
        .code(1)
        .says("its verdict in B is slow");

    // A row ends with its in-place half, which is 32 characters long.
    let (fast, slow) = (rccl_log(1, 10.0), rccl_log(1, 30.0));
    let splice = |(fast, slow): (&str, &str)| match fast.starts_with('#') {
        true => format!("{fast}\n"),
        false => format!("{}{}\n", &fast[..fast.len() - 32], &slow[slow.len() - 32..]),
    };
    run(
        "in-place",
        fast.lines().zip(slow.lines()).map(splice).collect(),
        1,
    );
    project
        .run("compare before in-place")
        .code(1)
        .says("s / cat: unchanged")
        .says("(in place): regression");

    let without_first = rccl_log(1, 10.0).replace("minBytes 1024", "minBytes 2048");
    let kept = without_first
        .lines()
        .filter(|line| !line.trim_start().starts_with("1024 "));
    run("fewer", kept.map(|line| format!("{line}\n")).collect(), 0);
    let compared = project
        .run("compare before fewer")
        .code(5)
        .says("only 3 of A's 4 sizes");
    assert!(compared.stdout.starts_with("conclusion: inconclusive"));
}

#[test]
fn a_shell_operator_in_a_string_is_refused() {
    let project = project("    - {name: s, command: \"true '&&' \\\\; false\"}");
    project.run("run r.yaml").code(0);
    project.edit("r.yaml", "'&&'", "&&");
    project
        .run("run r.yaml")
        .code(2)
        .says("no shell reads this")
        .says("use `script`");
}

#[test]
fn a_flag_that_cannot_apply_is_named() {
    let project = project("    - {name: s, command: 'true', ranks: 4}");
    let ran = project
        .run("run r.yaml --ranks 2 --args=-x --mpi-args=-y --gpus-per-rank 1")
        .code(0);
    for flag in [
        "`ranks`",
        "--ranks",
        "--args",
        "--mpi-args",
        "--gpus-per-rank",
    ] {
        assert!(
            ran.stderr
                .contains(&format!("{flag} cannot apply to, and is ignored in: s")),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn a_run_outlives_the_loss_of_its_public_tag() {
    let project = project(
        "    - {name: first, command: [bash, -c, 'touch /logs/up; until [ -e /logs/go ]; do sleep 0.1; done']}\n    - {name: second, command: 'true'}",
    );
    project.edit("r.yaml", "bench:", "name: untagged\nbench:");
    let tag = project.sh(r#"chmod 777 logs; "$ROCSTACK" build r.yaml"#);
    let run = project.spawn("run r.yaml");
    crate::support::wait_until("the first bench runs", || project.path("logs/up").exists());
    project.sh(&format!("docker rmi {tag}; touch logs/go"));
    crate::support::Ran::from(run.wait_with_output().unwrap()).code(0);
}

#[test]
fn artifacts_of_one_name_and_hard_links_all_come_back() {
    let project = project(
        r#"    - {name: s, command: [bash, -c, "mkdir a b; echo a >a/out; echo b >b/out"], artifacts: [a/out, b/*]}
    - {name: t, command: [bash, -c, "mkdir d; echo c >d/1; ln d/1 d/2.txt; ln d/1 d/3.txt"], artifacts: [d, "d/*.txt"]}"#,
    );
    project.run("run r.yaml --out out").code(0);
    assert_eq!(
        project.sh("cd out/artifacts; grep -r . | sort | xargs"),
        "01-s-bash/tmp/a/out:a 01-s-bash/tmp/b/out:b 02-t-bash/2.txt:c 02-t-bash/3.txt:c 02-t-bash/d/1:c 02-t-bash/d/2.txt:c 02-t-bash/d/3.txt:c"
    );
}

#[test]
fn any_name_leaves_junit_well_formed() {
    let project = project("    - {name: \"a\\uffff\\ufffe\\e<\", command: [\"b\\uffff\"]}");
    project.run("run r.yaml --out out").code(1);
    project.sh("xmllint --noout out/junit.xml");
}

#[test]
fn an_artifact_that_is_a_link_comes_back_as_a_copy() {
    let project = project(
        r#"    - {name: s, command: [bash, -c, "mkdir d; echo a >real; ln -s ../real d/near; ln -s /tmp/real far"], artifacts: [d, far]}"#,
    );
    project.run("run r.yaml --out out").code(0);
    assert_eq!(
        project.sh("cd out/artifacts/*; find -type l; cat d/near far"),
        "a\na"
    );
}

#[test]
fn a_pass_under_other_limits_does_not_allow_a_push() {
    let project = project(
        "    - {name: s, command: cat /logs/table, judge: rccl-tests, expect: {min_busbw: 0.1}}",
    );
    project.run("run r.yaml --out out").code(0);
    project.edit("r.yaml", "0.1}", "100}");
    let push = format!(
        "push r.yaml {}/stack:1 --passed out",
        Registry::start().address
    );
    project.run(&push).code(1).says("had other settings");
}

#[test]
fn output_that_cannot_be_written_is_in_the_report_and_a_closed_pipe_is_quiet() {
    let project = project("    - {name: s, command: 'true'}");
    project.run("run r.yaml --out out >/dev/full").code(4);
    assert!(!is_green(
        &serde_json::from_str(&project.read("out/report.json")).unwrap()
    ));
    assert_eq!(
        project.sh(r#""$ROCSTACK" exec r.yaml -- yes 2>said | head -n 1 || echo $?"#),
        "y\n141"
    );
    assert!(!project.read("said").contains("pipe"));
}
