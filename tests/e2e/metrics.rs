//! Scripts, metrics, expected output, sweeps, retries, and the choice of cases.

use serde_json::{Value, json};

use crate::support::{Project, assert_verdicts, fixtures, list};

fn with_suites(suites: &str) -> Project {
    Project::tiny(&format!(
        "bench:\n  launcher: none\n  gpus: 0\n  suites:{suites}"
    ))
}

fn titles(result: &Value) -> Vec<String> {
    list(&result["runs"])
        .iter()
        .map(|run| format!("{} {}", run["suite"], run["sweep"]).replace('"', ""))
        .collect()
}

#[test]
fn any_program_has_figures_and_a_verdict() {
    let project = with_suites(
        r#"
    - name: good
      script: |
        echo x=1.5 && echo Success=1
        printf '{"a": {"b": 7}}' >out.json
      metrics: &metrics
        x: {regex: 'x=(\S+)', unit: TF/s, better: higher}
        y: {json: /a/b, file: out.json}
      expect: &expect {output: [Success=1], no_output: [FAILED], metrics: {x: {min: 1}}}
    - {name: no-file, script: echo x=2 Success=1, metrics: *metrics, expect: *expect}
    - {name: failed, script: echo FAILED >&2, metrics: *metrics, expect: *expect}
    - {name: low, script: echo x=0.5, metrics: {x: {regex: 'x=(\S+)'}}, expect: {metrics: {x: {min: 1}}}}
    - {name: silent, script: "true", expect: {output: [Success]}}
    - {name: stale, script: "true", mounts: [".:/data"], metrics: {x: {regex: '(1)', file: /data/r.yaml}}}
    - {name: piped, script: false | cat}
    - {name: hidden, script: printf '%20000s\n' FAILED, expect: {no_output: FAILED}}"#,
    );
    let report = project
        .run("run r.yaml --json --out out")
        .code(1)
        .says("x 1.5 TF/s, y 7")
        .json();
    assert_eq!(
        report["runs"][0]["metrics"],
        json!([{"name": "x", "value": 1.5, "unit": "TF/s", "better": "higher"}, {"name": "y", "value": 7.0, "unit": ""}])
    );
    assert_verdicts(
        &report,
        &[
            ("good", "pass", ""),
            ("no-file", "invalid", "there is no file /tmp/out.json"),
            ("failed", "fail", "matches `FAILED`"),
            ("low", "slow", "x is 0.5, under the expected 1"),
            ("silent", "invalid", "no line matches"),
            ("stale", "invalid", "older than this case"),
            ("piped", "fail", "status 1"),
            ("hidden", "invalid", "could not be searched"),
        ],
    );

    // The limits travel with the bundle and the image, in a format that an older rocstack refuses.
    project
        .run("replay out --suite low --out again")
        .code(1)
        .says("\nreproduced");
    project.run("export r.yaml --oci image.tar").code(0);
    project
        .run("run image.tar --suite low --out again")
        .code(1)
        .says("under the expected");
    assert_eq!(report["image"]["stack"]["format"], 3);
}

#[test]
fn a_mistake_in_a_metric_or_a_sweep_is_refused_before_the_build() {
    let huge = (0..11)
        .map(|axis| format!("V{axis}: [a, b]"))
        .collect::<Vec<_>>()
        .join(", ");
    for (keys, why) in [
        ("metrics: {x: {regex: 'x=.*'}}", "one group"),
        ("metrics: {x: {regex: '('}}", "unclosed group"),
        ("metrics: {x: {json: a}}", "JSON pointer"),
        ("metrics: {x: {unit: s}}", "exactly one of"),
        (
            "expect: {metrics: {x: {min: 1}}}",
            "which its `metrics` lacks",
        ),
        ("expect: {metrics: {x: {}}}", "`min` or a `max`"),
        ("expect: {no_output: 'a\\nb'}", "one line at a time"),
        ("sweep: {A: []}", "needs some values"),
        ("command: x", "exclude each other"),
        (&format!("sweep: {{{huge}}}"), "over 1000 combinations"),
    ] {
        with_suites(&format!(" [{{name: s, script: x, {keys}}}]"))
            .run("run r.yaml --list")
            .code(2)
            .says(why)
            .says("r.yaml:");
    }
}

#[test]
fn a_sweep_is_a_case_for_each_combination() {
    let project = with_suites(
        r#" [{name: a1, script: '[[ $A$B != 2y ]]', sweep: {A: [1, 2], B: [x, y]}}, {name: b, command: "true"}]"#,
    );
    let listed = |flags: &str| titles(&project.json(&format!("run r.yaml --list {flags}")));
    assert_eq!(
        listed("--suite 'a*' --env A=3"),
        ["a1 {A:3,B:x}", "a1 {A:3,B:y}"]
    );
    assert_eq!(
        listed(r#"--suite b --sweep 'C="p,q",r'"#),
        ["b {C:p,q}", "b {C:r}"]
    );
    assert_eq!(listed("--shard 2/3"), ["a1 {A:1,B:y}", "b {}"]);
    assert!(
        !project.path("r.lock").exists(),
        "--list has built something"
    );
    project
        .run("run r.yaml --shard 6/6")
        .code(5)
        .says("no case");

    let ran = project
        .run("run r.yaml --out out --quiet")
        .code(1)
        .says("fail a1 / script [A=2 B=y]");
    assert_eq!(
        (ran.stderr.as_str(), ran.stdout.contains("==>")),
        ("", false)
    );
    assert_eq!(
        titles(&project.run("replay out --json --out again").code(1).json()),
        ["a1 {A:2,B:y}"]
    );
    assert!(
        project
            .read("out/junit.xml")
            .contains(r#"name="script [A=2 B=y]""#)
    );
}

#[test]
fn a_pass_after_a_failure_is_flaky_and_wrong_values_are_final() {
    let project = with_suites(
        r#"
    - {name: flaky, mounts: [".:/data"], retries: 2, script: "[[ -e /data/tried ]] || { touch /data/tried; echo first; exit 3; }"}
    - {name: broken, retries: 2, command: "false"}
    - {name: wrong, mounts: [".:/data"], retries: 2, script: cat /data/wrong.log}"#,
    );
    project.write(
        "wrong.log",
        fixtures::rccl_log(1, 10.0).replace("0 OK", "2 FAILED"),
    );
    let report = project
        .run("run r.yaml --json --out out")
        .code(1)
        .says("flaky: try 1 was fail")
        .json();
    let tries = |run: &Value| {
        json!([
            run["verdict"],
            run["flaky"],
            run["attempts"].as_array().map_or(0, Vec::len)
        ])
    };
    let found: Vec<_> = list(&report["runs"]).iter().map(tries).collect();
    assert_eq!(
        json!(found),
        json!([["pass", true, 1], ["fail", false, 2], ["wrong", false, 0]])
    );
    assert_eq!(project.read("out/logs/01-flaky-script.log"), "first\n");
    assert!(project.read("out/junit.xml").contains("<flakyFailure"));
    project.sh("rm tried");
    project
        .run("run r.yaml --suite flaky --retries 0 --out out")
        .code(1);
}

#[test]
fn a_metric_is_compared_and_bisected() {
    let project = fixtures::timed_project();
    for rate in [100, 80] {
        project
            .run(&format!(
                "run r.yaml --suite figure --repeat 3 --set rate={rate} --out {rate}"
            ))
            .code(0);
    }
    project
        .run("compare 100 80")
        .code(1)
        .says("figure / script (rate): regression");
    project.run("compare 80 100").code(0).says("improvement");
    let found = project.json(
        "bisect r.yaml --suite figure --repeat 3 --vary rate --values 100,99,80,79 --out steps",
    );
    assert_eq!(found["first_bad"], "80");
}

#[test]
fn a_run_with_other_settings_than_the_recipes_proves_nothing() {
    let project = Project::tiny(
        "bench: {launcher: none, gpus: 0, env: {A: 1}, args: x, suites: [{name: s, bins: ['true']}]}",
    );
    for flags in [
        "--args y",
        "--env A=2",
        "--env LD_LIBRARY_PATH=/x",
        "--mount .:/opt/x",
    ] {
        project
            .run(&format!("run r.yaml --out out {flags}"))
            .code(0);
        let flag = flags.split(' ').next().unwrap();
        project
            .run("push r.yaml 127.0.0.1:1/x:y --passed out")
            .code(1)
            .says(&format!("by {flag}"));
    }
    // These only fit it to the host, so it gets as far as the registry.
    project
        .run("run r.yaml --out out --env NCCL_IB_HCA=mlx5_0 --timeout 9m")
        .code(0);
    project
        .run("push r.yaml 127.0.0.1:1/x:y --passed out --offline")
        .code(4)
        .says("--offline");
}

#[test]
fn slow_hpcc_fails_on_a_residual_and_is_gated_by_its_tflops() {
    let project = fixtures::quickstart();
    let run = |flags: &str| {
        project.run(&format!(
            "run recipes/examples/hpcc.yaml --lock r.lock --json --out out {flags}"
        ))
    };
    let report = run("").code(0).json();
    assert!(report["runs"][0]["metrics"][1]["value"].as_f64() > Some(0.0));
    assert_verdicts(
        &run("--set threshold=0.0000001").code(1).json(),
        &[("hpcc", "fail", "FAILED")],
    );
    assert_verdicts(
        &run("--set min_tflops=1000").code(1).json(),
        &[("hpcc", "slow", "tflops is")],
    );
}

#[test]
fn a_check_of_the_output_holds_until_its_own_key_is_replaced() {
    let project = Project::tiny(
        "bench: {launcher: none, script: echo FAILED ok, expect: {no_output: FAILED}, suites: [
           {name: a, expect: {output: ok}}, {name: b, expect: {no_output: []}}, {name: c, expect: {no_output: ok}}]}",
    );
    project.write(
        "child.yaml",
        "extends: r.yaml\nbench: {suites: [{name: c, expect: {output: ok}}]}",
    );
    let report = project
        .run("run child.yaml --json --out out")
        .code(1)
        .json();
    assert_verdicts(
        &report,
        &[
            ("a", "fail", "`FAILED`"),
            ("b", "pass", ""),
            ("c", "fail", "`ok`"),
        ],
    );
}

#[test]
fn a_commands_tolerance_comes_before_the_cases() {
    let project = fixtures::timed_project();
    project.edit(
        "r.yaml",
        "name: figure,",
        "name: figure, expect: {tolerance: 2%},",
    );
    let run = "run r.yaml --suite figure --repeat 3";
    project.run(&format!("{run} --out a")).code(0);
    project
        .run(&format!("{run} --set rate=97 --baseline a --tolerance 5"))
        .code(0);
    project.run(&format!("{run} --set rate=97 --out b")).code(0);
    project.run("compare a b").code(1);
    project.run("compare a b --tolerance 5").code(0);
    project
        .run("compare a b --tolerance fast")
        .code(2)
        .says("not a percentage");
}

#[test]
fn a_limit_holds_for_each_ranks_last_value() {
    let project = fixtures::quickstart();
    project.write(
        "r.yaml",
        r#"extends: recipes/common/trixie.yaml
bench:
  ranks: 2
  gpus: 0
  script: if [[ $OMPI_COMM_WORLD_RANK = 0 ]]; then echo x=$FIRST; else sleep 1; echo x=1; echo x=9; echo x=9; fi
  metrics: {x: {regex: '^x=(.*)'}}
  expect: {output: '^x=9$', metrics: {x: {min: 5}}}
  suites:
    - {name: slow, env: {FIRST: 2}}
    - {name: fast, env: {FIRST: 8}}
    - {name: broken, env: {FIRST: nan}}
    - {name: untagged, env: {FIRST: 2}, launcher: "mpirun --oversubscribe -np {RANKS}"}
    - name: no-line-end
      script: sleep $OMPI_COMM_WORLD_RANK; printf x=$((OMPI_COMM_WORLD_RANK * 9))
      metrics: {x: {regex: 'x=(\d)'}}
      expect: {output: x=9}"#,
    );
    assert_verdicts(
        &project.run("run r.yaml --json").code(1).json(),
        &[
            ("slow", "slow", "on rank 0, x is 2"),
            ("fast", "pass", ""),
            ("broken", "invalid", "not a number"),
            ("untagged", "invalid", "earlier, x is 1"),
            ("no-line-end", "invalid", "earlier, x is 0"),
        ],
    );
}

crate::support::runtimes::also_natively!(any_program_has_figures_and_a_verdict);
