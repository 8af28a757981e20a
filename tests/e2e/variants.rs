//! A recipe with a matrix.

use serde_json::{Value, json};

use crate::support::{Project, list, with_status};

/// Its lock has one pin for each `lib`.
fn project() -> Project {
    let project = Project::tiny(
        r#"matrix: {lib: [a, b], opt: [-O2, -O3]}
layers:
  shared: {prefix: /opt/shared, run: echo >$PREFIX/file}
  lib: {prefix: /opt/lib, needs: [shared], sources: {s: {git: repository, rev: "${{ lib }}"}}, run: cp name $PREFIX}
  top: {prefix: /opt/top, needs: [lib], run: "echo ${{ opt }} >$PREFIX/opt"}
bench:
  launcher: none
  gpus: 0
  suites:
    - {name: s, sweep: {N: [1, 2]}, script: '[[ $(</opt/lib/name)$(</opt/top/opt)-$N != "${BAD-}" ]]'}"#,
    );
    project.sh("git init -q repository; cd repository; for name in a b; do echo $name >name; git add .; git commit -qm $name; git tag $name; done");
    project
}

fn each(result: &Value, read: impl Fn(&Value) -> Value) -> Value {
    list(&result["variants"]).iter().map(read).collect()
}

fn commit_pins(project: &Project) -> usize {
    let lock: Value = serde_json::from_str(&project.read("r.lock")).unwrap();
    list(&lock["pins"])
        .iter()
        .filter(|pin| pin.get("commit").is_some())
        .count()
}

#[test]
fn variants_share_layers_and_one_lock() {
    let project = project();
    let built = project.json("build r.yaml");
    assert_eq!(
        built["variants"][2]["params"],
        json!({"lib": "b", "opt": "-O2"})
    );
    let mut names: Vec<_> = list(&built["variants"])
        .iter()
        .flat_map(|variant| with_status(variant, "built"))
        .collect();
    names.sort();
    assert_eq!(names, ["lib", "lib", "shared", "top", "top", "top", "top"]);
    assert_eq!(commit_pins(&project), 2);

    // One variant alone must not drop the others' pins, and all together drop what none needs.
    project.run("lock r.yaml --set lib=a --lock r.lock").code(0);
    project.run("build r.yaml --locked").code(0);
    assert_eq!(
        project.inside(
            "--set lib=b --set opt=-O3 --locked",
            "cat /opt/lib/name /opt/top/opt"
        ),
        "b\n-O3"
    );
    project
        .run("exec r.yaml --set lib=b -- true")
        .code(2)
        .says("has 2 variants")
        .says("--set opt=-O2");
    project.run("build r.yaml --tag x").code(2);
    assert_eq!(
        each(&project.json("verify r.yaml"), |variant| {
            variant["reproducible"].clone()
        }),
        json!([true, true, true, true])
    );

    project.edit("r.yaml", "[a, b]", "[a]");
    project.run("lock r.yaml").code(0);
    assert_eq!(commit_pins(&project), 1);
}

#[test]
fn plan_explains_each_variant_against_its_own_past() {
    let project = project();
    project.run("build r.yaml").code(0);
    project.edit("r.yaml", ">$PREFIX/opt", "-g >$PREFIX/opt");
    let reasons = each(&project.json("plan r.yaml"), |variant| {
        variant["layers"][2]["reasons"].clone()
    });
    assert_eq!(reasons, json!(vec![["run changed"]; 4]));
}

#[test]
fn one_variants_failure_stops_no_other_and_replays_alone() {
    let project = project();
    let report = project
        .run("run r.yaml --json --out out --env BAD=a-O3-2")
        .code(1)
        .says("1 fail, 7 pass")
        .json();
    assert_eq!(
        report,
        serde_json::from_str::<Value>(&project.read("out/report.json")).unwrap()
    );
    let failed = &report["variants"][1]["runs"][1];
    assert_eq!(
        (&failed["verdict"], &failed["sweep"]),
        (&json!("fail"), &json!({"N": "2"}))
    );
    assert!(
        project
            .path("out")
            .join(failed["log"].as_str().unwrap())
            .is_file()
    );
    assert_eq!(
        project.sh("find out -name '*.html' -o -name '*.xml' | sort | xargs"),
        "out/junit.xml out/report.html"
    );
    assert_eq!(
        project.sh("xmllint --xpath 'string(//failure/../@classname)' out/junit.xml"),
        "s [lib=a opt=-O3]"
    );

    project
        .run("push r.yaml 127.0.0.1:1/x:y --set lib=a --set opt=-O3 --passed out")
        .code(1)
        .says("did not pass");
    project.forget();
    let replayed = project.run("replay out --json --out again").code(1).json();
    assert_eq!(
        (&replayed["reproduced"], &replayed["same_image"]),
        (&json!(true), &json!(true))
    );
    assert_eq!(
        (&replayed["params"]["opt"], list(&replayed["runs"]).len()),
        (&json!("-O3"), 1)
    );

    // A smaller run leaves nothing of the last one.
    project
        .run("run r.yaml --out out --shard 3/8")
        .code(0)
        .says("1 pass");
    assert_eq!(project.sh("ls out/variants"), "01-a--O3");
}

#[test]
fn a_layer_that_fails_is_tried_once_and_fails_only_its_variants() {
    let project = project();
    project.edit("r.yaml", "run: cp name", "run: grep a name; cp name");
    let ran = project
        .run("run r.yaml --json --out out")
        .code(3)
        .says("4 pass, and an error in 2 of 4 variants");
    assert_eq!(
        each(&ran.json(), |variant| variant["error"].is_string().into()),
        json!([false, false, true, true])
    );
    assert_eq!(
        project.sh("ls \"$ROCSTACK_HOME\"/logs | grep -c ^lib-"),
        "2"
    );
    assert_eq!(
        project.sh("xmllint --xpath 'count(//error)' out/junit.xml"),
        "2"
    );
    assert!(project.read("out/report.html").contains("but not passed"));
    project.run("replay out").code(2).says("03-b--O2");
    let built = project.run("build r.yaml --json").code(3).json();
    assert_eq!(
        each(&built, |variant| variant["error"]["exit"].clone()),
        json!([null, null, 3, 3])
    );
}

#[test]
fn each_variant_is_held_against_its_own_baseline() {
    let project = Project::tiny(
        r#"matrix: {rate: [100, 50]}
bench: {launcher: none, suites: [{name: s, script: 'echo x=$((${{ rate }} - ${LESS-0}))', metrics: {x: {regex: 'x=(.*)', better: higher}}}]}"#,
    );
    project.run("run r.yaml --repeat 3 --out a").code(0);
    let report = project
        .run("run r.yaml --repeat 3 --baseline a --out b --json --env LESS=5")
        .code(1)
        .json();
    assert_eq!(
        each(&report, |variant| variant["runs"][0]["verdict"].clone()),
        json!(["pass", "slow"])
    );
    let compared = project.run("compare a b --json").code(1).json();
    assert_eq!(
        each(&compared, |variant| variant["conclusion"].clone()),
        json!(["unchanged", "regression"])
    );
}

#[test]
fn a_matrix_past_its_limit_is_refused() {
    let axes: Vec<_> = (0..70).map(|axis| format!("p{axis}: [a, b]")).collect();
    Project::tiny(&format!("matrix: {{{}}}", axes.join(", ")))
        .run("run r.yaml")
        .code(2)
        .says("over 256 variants");
    Project::tiny("matrix: {a: []}")
        .run("plan r.yaml")
        .code(2)
        .says("has no values");
}
