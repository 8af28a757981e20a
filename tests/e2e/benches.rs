//! Running benches and reporting on them, where no MPI is needed.

use rustix::process::Signal;

use crate::support::{Project, Ran, assert_verdicts, fixtures, list, signal, wait_until};

fn suites(suites: &str) -> Project {
    Project::tiny(&format!("bench:\n  launcher: none\n  suites:\n{suites}"))
}

#[test]
fn a_failure_stops_no_other_bench_and_log_text_stays_text() {
    let project = suites(
        r#"    - {name: "<b>&first", command: [bash, -c, "printf '<script>x</script> ]]> \\033[31m\\001 \\377 | [a](b)\\n'; exit 3"]}
    - {name: second, command: [bash, -c, "echo fresh >>/tmp/f; cat /tmp/f"]}
    - {name: third, command: [bash, -c, "test ! -e /tmp/f && grep -a init /proc/1/cmdline"]}
    - {name: missing, command: [nonesuch]}
    - {name: gpu, command: ["true"], gpus: 1, optional: true}"#,
    );
    let project = project.with_env("GITHUB_STEP_SUMMARY", "summary.md");
    let report = project
        .run("run r.yaml --out out --json")
        .code(1)
        .says("2 fail, 2 pass, 1 skip")
        .says("rocstack replay out/replay.tar.gz")
        .json();
    assert_verdicts(
        &report,
        &[
            ("<b>&first", "fail", "status 3"),
            ("second", "pass", ""),
            ("third", "pass", ""),
            ("missing", "fail", ""),
            ("gpu", "skip", "needs 1 GPU"),
        ],
    );
    assert_eq!(
        report,
        serde_json::from_str::<serde_json::Value>(&project.read("out/report.json")).unwrap()
    );
    assert_eq!(
        project.read(&format!(
            "out/{}",
            report["runs"][1]["log"].as_str().unwrap()
        )),
        "fresh\n"
    );
    assert_eq!(project.sh("xmllint --xpath 'concat(count(//failure), count(//skipped), //testcase/@classname, //system-out)' out/junit.xml"), "21<b>&first<script>x</script> ]]>  \u{fffd} | [a](b)");
    for page in [project.read("out/report.html"), project.read("summary.md")] {
        assert!(
            page.contains("first") && !page.contains("<script>") && !page.contains("<b>"),
            "{page}"
        );
    }
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn nothing_run_is_never_green() {
    let project = suites("    - {name: gpu, command: ['true'], gpus: 1, optional: true}");
    project.run("run r.yaml").code(5);
    project
        .run("run r.yaml --strict --out out")
        .code(4)
        .says("needs 1 GPU");
    assert_eq!(
        project.sh("xmllint --xpath 'count(//error)' out/junit.xml"),
        "1"
    );
    project
        .run("run r.yaml --suite gpus")
        .code(2)
        .says("did you mean `gpu`");
    for matrix in [
        r#"{"suites": []}"#,
        "{}",
        r#"{"suites": [{"name": "a", "bins": []}]}"#,
        r#"{"suites": [{"name": "a", "bins": ["x"], "arg": ""}]}"#,
    ] {
        project.write("m.json", matrix);
        project
            .run("run r.yaml --matrix m.json")
            .code(2)
            .says("m.json");
    }
    project.write(
        "m.json",
        r#"{"suites": [{"name": "no args", "bins": ["false"]}]}"#,
    );
    assert_verdicts(
        &project
            .run("run r.yaml --matrix m.json --json")
            .code(1)
            .json(),
        &[("no args", "fail", "")],
    );
    Project::tiny("").run("run r.yaml").code(5);
}

#[test]
fn a_timeout_signals_waits_and_kills() {
    let project = suites(
        r#"    - {name: polite, command: [bash, -c, "trap 'echo bye; exit 0' TERM; sleep 600 & wait"], timeout: 2s}
    - {name: deaf, command: [bash, -c, "trap '' TERM; sleep 600"], timeout: 2s, kill_after: 1s}"#,
    );
    let report = project.run("run r.yaml --out out --json").code(1).json();
    assert_verdicts(
        &report,
        &[
            (
                "polite",
                "timeout",
                "after 2.0s, and had been silent from its start; its processes",
            ),
            ("deaf", "timeout", "was killed"),
        ],
    );
    let log = project.read("out/logs/01-polite-bash.log");
    assert!(log.contains("bye") && log.contains("sleep 600"), "{log}");
    assert_eq!(project.leftovers(), [""; 0]);
    project
        .run("exec r.yaml --timeout 1s -- sleep 600")
        .code(124);
}

#[test]
fn an_interrupted_run_still_reports() {
    let project = suites(
        "    - {name: done, command: ['true']}\n    - {name: long, command: [bash, -c, 'echo started; sleep 600']}\n    - {name: never, command: ['true']}",
    );
    let job = project.spawn("run r.yaml --out out");
    wait_until("the bench runs", || {
        std::fs::read_to_string(project.path("out/logs/02-long-bash.log"))
            .is_ok_and(|log| log.contains("started"))
    });
    signal(&job, Signal::TERM);
    Ran::from(job.wait_with_output().unwrap()).code(130);
    let report = serde_json::from_str(&project.read("out/report.json")).unwrap();
    assert_verdicts(
        &report,
        &[("done", "pass", ""), ("long", "invalid", "interrupted")],
    );
    assert!(
        project.read("out/report.html").contains("interrupted")
            && project.path("out/replay.tar.gz").exists()
    );
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn endless_output_takes_no_memory() {
    let project = suites(
        "    - {name: loud, command: [bash, -c, 'head -c 300M /dev/zero; yes $(seq 2000) | head -c 20M']}\n    - {name: quiet, command: 'true'}",
    );
    project.run("build r.yaml").code(0);
    let [quiet, loud] = ["quiet", "loud"].map(|suite| {
        let run = format!(r#""$ROCSTACK" run r.yaml --suite {suite} --out out"#);
        let peak = project.sh(&format!(
            "command time -f %M -o peak {run} >/dev/null; cat peak"
        ));
        peak.parse::<u64>().unwrap()
    });
    // Most of a debug build's memory is its own code, which grows with every feature.
    assert!(loud < quiet + 40_000, "{loud} KiB, against {quiet} KiB");
    assert_eq!(
        project
            .path("out/logs/01-loud-bash.log")
            .metadata()
            .unwrap()
            .len(),
        320 << 20
    );
}

#[test]
fn the_bazel_example_mounts_a_checkout_and_brings_back_its_logs() {
    let project =
        Project::tiny("layers: {a: {sources: {s: {path: bazel}}, run: 'cp bazel /usr/bin/'}}");
    project.write("bazel", "#!/bin/bash\nmkdir -p /tmp/logs/t; ln -sfn /tmp/logs bazel-testlogs; echo \"$*\" $(cat BUILD) >/tmp/logs/t/test.log; echo >/tmp/logs/t/other");
    project.write("checkout/BUILD", "rules");
    let image =
        project.sh(r#"chmod +x bazel; "$ROCSTACK" init >/dev/null; "$ROCSTACK" build r.yaml"#);
    let run = format!(
        "run recipes/examples/bazel.yaml --set image={image} --set checkout=$PWD/checkout --out out"
    );
    project.run(&run).code(4).says("needs 4 GPUs");
    fixtures::gpu_host(&project, &[90402; 4]);
    assert_eq!(
        list(&project.json(&format!("{run} --host-root host"))["runs"][0]["files"]).len(),
        1
    );
    let log = project.read("out/artifacts/01-multi-gpu-bash/t/test.log");
    assert!(
        log.contains("TARGETS=gfx942 --test_env=TF_GPU_COUNT=4 -- //... rules"),
        "{log}"
    );
}

#[test]
fn exec_relays_streams_and_status() {
    let project = Project::tiny("bench: {env: {FROM: bench}}");
    assert_eq!(
        project.sh(r#"printf 'a\0b' | "$ROCSTACK" exec r.yaml -- cat | od -An -c | tr -d ' '"#),
        r"a\0b"
    );
    let ran = project
        .run("exec r.yaml -e 'X=a b' -- bash -c 'echo $FROM $X; echo aside >&2; exit 42'")
        .code(42);
    assert!(ran.stdout == "bench a b\n" && ran.stderr.contains("aside"));
    let screen = project.sh(r#"printf 'test -t 0 && echo has-$((1+1))\nexit 7\n' | TERM=xterm script -qec "$ROCSTACK shell r.yaml" /dev/null || echo status $?"#);
    assert!(
        screen.contains("has-2") && screen.contains("status 7"),
        "{screen}"
    );
}

#[test]
fn speed_is_held_against_the_expected_figure() {
    let project = Project::tiny(
        r#"bench:
  command: [cat, /logs/log]
  launcher: none
  judge: rccl-tests
  mounts: ["logs:/logs:ro"]
  suites:
    - {name: fast, expect: {min_busbw: 0.8}}
    - {name: slow, expect: {min_busbw: {gfx90a: 0.9, gfx942: 0.1}}}"#,
    );
    project.write("logs/log", fixtures::rccl_log(1, 10.0));
    fixtures::gpu_host(&project, &[90010]);
    assert_verdicts(
        &project
            .run("run r.yaml --json --host-root host")
            .code(1)
            .json(),
        &[("fast", "pass", ""), ("slow", "slow", "0.82 GB/s at 8192")],
    );
}
