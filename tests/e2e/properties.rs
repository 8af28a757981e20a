//! rocstack's two promises, over random edits and runs. `ROCSTACK_TEST_SEED` gives other cases.

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;

use crate::support::fixtures::rccl_log;
use crate::support::runtimes::also_natively;
use crate::support::{Project, random};

fn pick<'a>(random: &mut TestRng, choices: &[&'a str]) -> &'a str {
    choices[random.random_range(0..choices.len())]
}

/// `app` builds as make does, and goes by file times. It also edits one of its sources, as a script may.
const RECIPE: &str = r#"layers:
  system: {run: 'echo s0 >/etc/system', env: {FLAG: f0}}
  app:
    prefix: /opt/app
    needs: [system]
    sources: {s: {path: s}}
    run: |
      echo r0 >>notes; cp notes $PREFIX
      for file in *.c; do
        [ -f $file ] || continue
        [ $BUILD/$file.o -nt $file ] || { cat $file /etc/system; echo $FLAG; [ ! -x $file ] || echo x; } >$BUILD/$file.o
        cp $BUILD/$file.o $PREFIX
      done
      ! grep -qs broken *.c"#;

fn random_edit(random: &mut TestRng, step: u32) -> String {
    let file = pick(random, &["s/a.c", "s/b.c", "s/c.c"]);
    let target = pick(random, &["one.h", "two.h"]);
    match random.random_range(0..12) {
        0 | 1 => format!("rm -rf {file}; echo {step} >{file}"),
        2 => format!("rm -rf {file}; echo {} >{file}; touch -d 2001-01-01 {file}", step % 10),
        3 => format!("rm -rf {file}"),
        4 | 5 => format!("rm -rf {file}; ln -s {target} {file}"),
        6 => format!("echo {step} >s/{target}"),
        7 => format!("rm -rf {file}; mkdir {file}; touch {file}/inner"),
        8 => format!("chmod +x s/{target}"),
        9 => format!("sed -i 's/\\b\\({}\\)[0-9]\\+/\\1{step}/' r.yaml", pick(random, &["s", "f", "r"])),
        10 => format!(r#"rm -rf {file}; echo broken >{file}; ! "$ROCSTACK" build r.yaml --incremental; echo mended >{file}"#),
        _ => r#"[ ! -e ../saved ] || { rm -r "$ROCSTACK_HOME"; mv ../saved "$ROCSTACK_HOME"; }; cp -a "$ROCSTACK_HOME" ../saved"#
            .to_owned(),
    }
}

#[test]
fn after_any_edits_the_files_are_those_of_a_clean_build() {
    let mut random = random();
    let project = Project::tiny(RECIPE);
    project.sh("mkdir s; cd s; echo one >one.h; echo two >two.h; echo a >a.c; ln -s one.h b.c; touch notes");
    let layer = |project: &Project, flags: &str| {
        crate::support::layer(&project.json(&format!("build r.yaml {flags}")), "app")["diff_id"]
            .clone()
    };
    layer(&project, "--incremental");
    let mut edits = Vec::new();
    for step in 1..=10 {
        for _ in 0..2 {
            edits.push(random_edit(&mut random, step));
            project.sh(edits.last().unwrap());
        }
        let clean = Project::new();
        clean.sh(&format!("cp -a {:?}/. .", project.path("")));
        let flags = pick(
            &mut random,
            &["--incremental", "--incremental", "--incremental", ""],
        );
        assert_eq!(
            layer(&project, flags),
            layer(&clean, ""),
            "{flags} after {edits:#?}"
        );
    }
}

#[test]
fn all_outputs_of_any_run_agree_with_its_exit_code() {
    let mut random = random();
    let project = Project::new().with_env("GITHUB_STEP_SUMMARY", "summary.md");
    project.write("logs/fast", rccl_log(1, 10.0));
    project.write("logs/slow", rccl_log(1, 100.0));
    project.write("logs/wrong", rccl_log(1, 10.0).replace("0 OK", "1 FAILED"));
    let set_suites = |layer: &str, suites: &[&str]| {
        let suites: Vec<_> = suites
            .iter()
            .enumerate()
            .map(|(n, keys)| format!("{{name: s{n}, {keys}}}"))
            .collect();
        let bench = format!(
            "{{launcher: none, mounts: ['logs:/logs'], suites: [{}]}}",
            suites.join(", ")
        );
        project.recipe(&format!("layers: {{a: {{{layer}}}}}\nbench: {bench}"));
    };
    set_suites("", &["command: cat /logs/fast"]);
    project.run("run r.yaml --repeat 3 --out before").code(0);

    let suites = [
        "command: cat /logs/fast",
        "command: cat /logs/fast",
        "command: cat /logs/slow",
        "command: cat /logs/slow, expect: {min_busbw: 0.5}",
        "command: cat /logs/wrong",
        "command: head -n 8 /logs/fast",
        "command: 'false'",
        "command: 'true', gpus: 1, optional: true",
        "command: 'true', gpus: 1",
    ];
    let mut codes = std::collections::BTreeSet::new();
    for _ in 0..24 {
        let layer = pick(
            &mut random,
            &["", "", "", "", "", "", "run: 'false'", "check: 'false'"],
        );
        let chosen: Vec<&str> = (0..random.random_range(1..3))
            .map(|_| pick(&mut random, &suites))
            .collect();
        let flags = pick(
            &mut random,
            &[
                "",
                "",
                "--strict",
                "--suite s1",
                "--baseline before",
                "--baseline before --repeat 3",
            ],
        );
        set_suites(layer, &chosen);
        project.sh("rm -f summary.md");
        let ran = project.run(&format!("run r.yaml --out out --json {flags}"));
        let passed = ran.status == Some(0);
        let case = format!("{layer} {chosen:?} {flags}");
        assert_eq!(crate::results::say_passed(&project), [passed; 4], "{case}");
        assert_eq!(crate::results::is_green(&ran.json()), passed, "{case}");
        codes.extend(ran.status);
    }
    assert!(
        codes.len() >= 4 && codes.contains(&0),
        "too few kinds of result: {codes:?}"
    );
}

also_natively!(
    after_any_edits_the_files_are_those_of_a_clean_build,
    all_outputs_of_any_run_agree_with_its_exit_code,
);
