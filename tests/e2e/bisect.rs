//! `bisect` over a real git history and over a param.

use rustix::process::Signal;

use crate::support::fixtures::rccl_log;
use crate::support::{Project, Ran, list, signal, wait_until};

/// 64 commits to `lib`, with others between them. From commit `first_bad` on, the bench prints `bad_log`.
/// The commits in `broken` do not build.
fn history(first_bad: u32, bad_log: &str, broken: &str) -> Project {
    let project = Project::tiny(
        r#"layers:
  slow-to-build: {prefix: /opt/deps, run: "true"}
  lib: {prefix: /opt/lib, needs: [slow-to-build], sources: {lib: {git: repo, subdirs: [lib]}}, run: "test ! -e lib/broken; cp lib/* $PREFIX"}
bench: {suites: [{name: s, launcher: none, judge: rccl-tests, command: cat /opt/lib/log}]}"#,
    );
    project.write("good", rccl_log(1, 10.0));
    project.write("bad", bad_log);
    project.sh(&format!(
        r#"git init -qb main repo; cd repo; mkdir lib docs
        for n in $(seq 0 64); do
          echo $n >lib/n; cp ../$([ $n -lt {first_bad} ] && echo good || echo bad) lib/log
          if [[ " {broken} " = *" $n "* ]]; then touch lib/broken; else rm -f lib/broken; fi
          git add -A; git commit -qm "change $n"; git tag c$n
          echo $n >docs/n; git add -A; git commit -qm docs
        done"#
    ));
    project
}

const SEARCH: &str = "bisect r.yaml --vary lib --good c0 --bad main --json";

fn builds(ran: &Ran, layer: &str) -> usize {
    ran.stderr
        .lines()
        .filter(|line| line.starts_with(layer) && line.contains(" built, "))
        .count()
}

#[test]
fn slow_a_planted_wrong_result_and_a_planted_slowdown_are_found_in_8_builds() {
    for (first_bad, log, flags) in [
        (41, rccl_log(1, 10.0).replace("0 OK", "1 FAILED"), ""),
        (23, rccl_log(1, 20.0), "--repeat 3"),
    ] {
        let project = history(first_bad, &log, "");
        let ran = project.run(&format!("{SEARCH} {flags}")).code(0);
        assert_eq!(
            ran.json()["first_bad"],
            project.sh(&format!("git -C repo rev-parse c{first_bad}"))
        );
        assert!(
            builds(&ran, "lib ") <= 8 && builds(&ran, "slow-to-build") == 1,
            "{}",
            ran.stderr
        );
        assert!(!project.path("r.lock").exists());
    }
}

#[test]
fn slow_a_search_steps_round_broken_builds_and_carries_on_after_an_interrupt() {
    let project = history(10, "nothing", "32 31");
    let job = project.spawn(&format!("{SEARCH} 2>said"));
    wait_until("three steps are done", || {
        std::fs::read_to_string(project.path("said")).is_ok_and(|said| said.contains("is skipped"))
    });
    signal(&job, Signal::INT);
    Ran::from(job.wait_with_output().unwrap()).code(130);
    let result = project.run(SEARCH).code(0).says("carrying on after").json();
    let good_end = project.sh("git -C repo rev-parse c0");
    assert!(
        list(&result["steps"])
            .iter()
            .all(|step| step["candidate"] != good_end)
    );
    assert_eq!(result["first_bad"], project.sh("git -C repo rev-parse c10"));

    project
        .run("bisect r.yaml --vary lib --good c1 --bad c5")
        .code(5)
        .says("the bad end is not bad");
    project
        .run("bisect r.yaml --vary lib --good c5 --bad c1")
        .code(2)
        .says("not an ancestor");
}

#[test]
fn a_param_is_bisected_over_its_values() {
    let project = Project::tiny(
        "params: {nightly: 1}\nlayers: {a: {prefix: /opt/a, run: '[ ${{ nightly }} != 7.6 ]; echo ${{ nightly }} >$PREFIX/v'}}\nbench: {suites: [{name: s, launcher: none, command: 'grep -v 7.1. /opt/a/v'}]}",
    );
    assert_eq!(
        project.json("bisect r.yaml --vary nightly --values 7.7,7.8,7.9,7.10,7.11")["first_bad"],
        "7.10"
    );
    let unsure = project
        .run("bisect r.yaml --vary nightly --values 7.5,7.6,7.10 --json")
        .code(5)
        .json();
    assert_eq!(
        (&unsure["first_bad"], list(&unsure["suspects"]).len()),
        (&serde_json::Value::Null, 2)
    );
}

#[test]
fn slow_an_interrupted_search_starts_again_after_any_input_has_changed() {
    let project = Project::tiny(
        r#"params: {n: 1}
layers: {a: {use: layer.yaml}}
bench:
  mounts: ['meet:/meet']
  suites: [{name: s, launcher: none, command: [bash, -c, '[ ${{ n }} != 2 ] || [ -e /meet/go ] || sleep 600; [ ${{ n }} -lt $(</opt/a/bad) ]']}]"#,
    );
    let search = "bisect r.yaml --vary n --values 1,2,3,4";
    for edit in ["echo 4 >s/bad", "sed -i 's/cat bad/echo 4/' layer.yaml"] {
        project.sh("mkdir -p meet s; rm -f meet/go; echo 2 >s/bad");
        project.write(
            "layer.yaml",
            "{prefix: /opt/a, sources: {s: {path: s}}, run: 'cat bad >$PREFIX/bad'}",
        );
        let job = project.spawn(&format!("{search} 2>said"));
        project.wait_for("said", "trying 2");
        signal(&job, Signal::INT);
        Ran::from(job.wait_with_output().unwrap()).code(130);
        project.sh(&format!("{edit}; touch meet/go; rm said"));
        project
            .run(search)
            .code(0)
            .says("starts again")
            .says("the first bad one is 4");
    }
}

#[test]
fn a_candidate_whose_speed_is_in_doubt_stays_a_suspect() {
    // With 2, only the first repeat is as fast as ever.
    let project = Project::tiny(
        r#"params: {n: 1}
bench:
  launcher: none
  mounts: ['.:/data']
  suites:
    - name: s
      script: 'n=${{ n }}; [[ $n != 2 || -e /data/tried ]] || { touch /data/tried; n=1; }; echo time=$n'
      metrics: {time: {regex: 'time=(.*)', better: lower}}"#,
    );
    let search = "bisect r.yaml --vary n --values 1,2,3 --json";
    let found = project
        .run(&format!("{search} --repeat 3"))
        .code(5)
        .says("leaves a doubt")
        .json();
    assert_eq!(found["suspects"], serde_json::json!(["2", "3"]));
    let lenient = project
        .run(&format!("{search} --repeat 3 --tolerance 60%"))
        .code(0);
    assert_eq!(lenient.json()["first_bad"], "3");
    project
        .run(&format!("{search} --tolerance 5"))
        .code(2)
        .says("needs --repeat 3");
}
