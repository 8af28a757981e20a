//! Bundles, `replay` and `compare`.

use crate::support::fixtures::{gpu_host, rccl_log};
use crate::support::servers::{Files, Registry};
use crate::support::{Project, assert_verdicts, list};

/// A git source served over HTTP, with an uncommitted edit in its working tree that breaks the bench.
fn broken_by_an_edit(server: &Project) -> (Project, Files) {
    server.sh("git init -qb main repo; cd repo; head -c 1M /dev/urandom >bulk; echo 'echo fine $$' >test.sh; git add .; git commit -qm one; git update-server-info");
    let files = Files::serve(server.path("repo"));
    let project = Project::new();
    project.sh(&format!(
        "git clone -q {:?} work; echo 'exit 9 # {}' >>work/test.sh; cp {:?} base.tar",
        server.path("repo"),
        files.url,
        crate::support::fixtures::tiny_base()
    ));
    project.write("layer.yaml", "params: {gfx: none}\nprefix: /opt/a\nrun: cp test.sh /src/extra/* $PREFIX; echo '${{ gfx }} $${{ kept }}' >$PREFIX/gfx");
    project.write("extra/data", "data");
    project.write(
        "r.yaml",
        format!(
            r#"params: {{gpu_targets: gfx942}}
base: {{rootfs: base.tar}}
layers:
  a:
    use: layer.yaml
    with: {{gfx: "${{{{ gpu_targets }}}}"}}
    sources: {{s: {{git: "{}/.git"}}, extra: {{path: extra}}}}
bench:
  launcher: none
  suites: [{{name: fine, command: cat /opt/a/gfx}}, {{name: broken, command: bash /opt/a/test.sh}}]"#,
            files.url.replace("://", "://me:secret@")
        ),
    );
    (project.with_env("AMBIENT", "secret"), files)
}

#[test]
fn a_failure_replays_from_its_bundle_alone() {
    let (server, elsewhere) = (Project::new(), Project::new());
    let (project, _files) = broken_by_an_edit(&server);
    project
        .run(&format!(
            "run r.yaml --source s=work --env AMBIENT --out {:?}",
            elsewhere.path("ci")
        ))
        .code(1);
    let texts = elsewhere
        .sh("mkdir x; tar -C x -xzf ci/replay.tar.gz; rm x/base.tar; cat x/*.json x/recipe.*");
    assert!(
        elsewhere.sh("cat x/edits/*").contains("+exit 9")
            && elsewhere.sh("find x -size +500k").is_empty(),
        "the edit is a difference"
    );
    assert!(!texts.contains("secret") && !texts.contains(project.path("").to_str().unwrap()));
    drop(project);

    let result = elsewhere
        .run("replay ci/replay.tar.gz --json --out again")
        .code(1)
        .says("the rebuilt image has the same digest")
        .json();
    assert_eq!(
        (&result["reproduced"], list(&result["runs"]).len()),
        (&true.into(), 1)
    );
    assert_verdicts(&result, &[("broken", "fail", "status 9")]);
    assert!(
        elsewhere
            .run("replay again")
            .code(1)
            .says("the image is the recorded one")
            .stdout
            .ends_with("\nreproduced\n")
    );
    assert!(
        elsewhere
            .sh(r#"echo 'echo "[$ROCSTACK_COMMAND]"' | "$ROCSTACK" replay ci --shell"#)
            .contains("[bash /opt/a/test.sh]")
    );

    elsewhere.write("fix/test.sh", "true");
    assert!(
        elsewhere
            .run("replay ci --source s=fix")
            .code(0)
            .says("no longer the same run")
            .stdout
            .ends_with("\nnot reproduced\n")
    );
    gpu_host(&elsewhere, &[90010]);
    elsewhere
        .run("replay ci --host-root host --suite fine")
        .code(0)
        .says("GPUs: no GPU -> 1 GPU (gfx90a)")
        .says("--set gpu_targets=auto")
        .says("gfx942 ${{ kept }}");
    elsewhere
        .run("replay ci --host-root host --suite fine --set gpu_targets=auto")
        .code(0)
        .says("gfx90a ${{ kept }}");
}

#[test]
fn a_replay_takes_a_published_image_and_names_the_ranks_that_fit() {
    let (registry, elsewhere) = (Registry::start(), Project::new());
    let project = Project::tiny(&format!(
        "layers: {{a: {{run: 'echo {} >/own'}}}}\nbench: {{ranks: 4, suites: [{{name: s, bins: [x_perf]}}]}}",
        registry.address
    ));
    gpu_host(&project, &[90010; 4]);
    project
        .run(&format!("push r.yaml {}/a:1", registry.address))
        .code(0);
    project
        .run(&format!(
            "run r.yaml --host-root host --out {:?}",
            elsewhere.path("ci")
        ))
        .code(1)
        .says("no mpirun");
    drop(project);
    gpu_host(&elsewhere, &[90010; 2]);
    elsewhere
        .run("replay ci --host-root host")
        .code(4)
        .says("add --ranks 2");
    elsewhere
        .run("replay ci --host-root host --ranks 2")
        .code(1)
        .says("the image is the recorded one")
        .never_says("built");
}

#[test]
fn a_bundle_is_granted_nothing_of_this_host() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, sources: {s: {path: s}}, run: 'cp * $PREFIX'}}\nbench: {suites: [{name: s, launcher: none, command: 'false', mounts: 's:/data', devices: /dev/zero}]}",
    );
    project.write("s/f", project.store.display().to_string());
    project.run("run r.yaml --out ci --host-root /").code(1);
    project.run("replay ci").code(2).says("--device /dev/zero");
    project
        .run("replay ci --device /dev/zero")
        .code(2)
        .says("--mount DIR:/data");
    let granted = "--device /dev/zero --mount s:/data --host-root /";
    project.run(&format!("replay ci {granted}")).code(1);

    project.forget();
    let forgeries = [
        (
            r#"sed -i "s,sources/[^\"]*,$PWD/../s," recipe.yaml"#,
            "not in the bundle",
        ),
        (
            r#"sed -i 's,"path": "[^"]*","url":"file:///etc/hostname",' recipe.yaml"#,
            "on this machine",
        ),
        (
            r#"sed -i 's,"prefix","network":true\,"prefix",' recipe.yaml"#,
            "--allow-network",
        ),
        (
            r#"sed -i 's,"prefix","build_packages":["x"]\,"prefix",' recipe.yaml"#,
            "--allow-network",
        ),
        (
            r#"sed -i 's,"format": 3,"format": 9,' bundle.json"#,
            "upgrade rocstack",
        ),
        ("ln -s /etc link", "not a plain file"),
    ];
    for (forgery, why) in forgeries {
        project.sh(&format!(
            "rm -rf x; mkdir x; cd x; tar -xzf ../ci/replay.tar.gz; {forgery}; tar -czf ../forged.tar.gz ."
        ));
        project
            .run(&format!("replay forged.tar.gz {granted}"))
            .code(2)
            .says(why);
    }
    project.sh("tar -C x -czPf forged.tar.gz --transform 's,^,../../,' bundle.json; head -c 3000 ci/replay.tar.gz >cut.tar.gz");
    project
        .run("replay forged.tar.gz")
        .code(2)
        .says("leaves its folder");
    project
        .run("replay cut.tar.gz")
        .code(2)
        .says("not a usable replay bundle");
}

#[test]
fn a_replay_shows_another_user_processor_and_host() {
    let project = Project::tiny("bench: {suites: [{name: s, launcher: none, command: 'false'}]}");
    project.run("run r.yaml --out ci --host-root /").code(1);
    project.sh(r#"mkdir x; cd x; tar -xzf ../ci/replay.tar.gz
        sed -i 's/"uid": .*/"uid": 4321,/; s/"cpu": .*/"cpu": "other",/; /"numa_balancing"/{n; s/: .*/: "ci-7",/}' report.json
        tar -czf ../other.tar.gz ."#);
    let ran = project
        .run("replay other.tar.gz --host-root /")
        .code(1)
        .never_says("like the recorded");
    ran.says("uid: 4321 -> ")
        .says("CPU: other -> ")
        .says("host name: ci-7 -> ");
}

#[test]
fn a_comparison_needs_repeats_and_then_gates() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, sources: {s: {path: log}}, run: 'cp log $PREFIX'}}\nbench: {suites: [{name: s, launcher: none, judge: rccl-tests, command: cat /opt/a/log}]}",
    );
    project.write("log", rccl_log(1, 10.0));
    project.run("run r.yaml --repeat 3 --out a").code(0);
    project.run("run r.yaml --repeat 3 --baseline a").code(0);
    project.write("log", rccl_log(1, 20.0));
    project
        .run("run r.yaml --out once --baseline a")
        .code(5)
        .says("--repeat 3");
    project
        .run("run r.yaml --repeat 3 --out b --baseline a/replay.tar.gz")
        .code(1)
        .says("regression");
    project
        .run("compare a/replay.tar.gz b --html page.html")
        .code(1)
        .says("-50.0%")
        .says("source s of a: local");
    assert_eq!(project.read("page.html").matches("<polyline").count(), 8);
    assert_eq!(project.json("compare b a")["conclusion"], "improvement");
    project
        .run("run r.yaml --baseline a --out a")
        .code(2)
        .says("would overwrite");
    project.run("run r.yaml --out b --env ALGO=tree").code(0);
    assert_eq!(
        project.sh("ls b/logs"),
        "01-s-cat.log",
        "the earlier run's logs are gone"
    );
    project
        .run("compare a b")
        .says("s / cat: ALGO: none -> tree");
    project.edit("r.yaml", "name: s,", "name: renamed,");
    project
        .run("run r.yaml --repeat 3 --baseline a")
        .code(5)
        .says("did not run in B");
    project.run("compare a nowhere").code(2);
}

#[test]
fn a_failed_build_replays_too() {
    let (project, elsewhere) = (
        Project::tiny(
            "layers: {a: {prefix: /opt/a, sources: {s: {path: s}}, run: 'bash build'}}\nbench: {suites: [{name: s, launcher: none, command: ls}]}",
        ),
        Project::new(),
    );
    project.write(
        "s/build",
        "echo first words; seq 100; echo does not compile; exit 1",
    );
    project
        .run(&format!("run r.yaml --out {:?}", elsewhere.path("ci")))
        .code(3)
        .says("rocstack replay");
    drop(project);
    let logs = elsewhere.sh("cat ci/logs/*; tar -xzOf ci/replay.tar.gz logs");
    assert_eq!(logs.matches("first words").count(), 2);
    let replayed = elsewhere.run("replay ci").code(3).says("does not compile");
    assert!(replayed.stdout.ends_with("reproduced\n"));
    let shell = replayed
        .stderr
        .lines()
        .find_map(|line| line.split_once("stops with: rocstack "))
        .unwrap()
        .1;
    elsewhere
        .run(&format!("{shell} <<<'cat build'"))
        .code(0)
        .says("seq 100");
    elsewhere.write("fix/build", "true");
    elsewhere
        .run("replay ci --source s=fix")
        .code(0)
        .says("not reproduced");
}

#[test]
fn a_plain_replay_is_the_same_run_and_a_damaged_count_is_refused() {
    let project = Project::tiny(
        "bench: {suites: [{name: s, optional: any-host, command: 'false', launcher: [env, 'N={RANKS}']}]}",
    );
    project.run("run r.yaml --out ci").code(1);
    let replayed = project
        .run("replay ci --json")
        .code(1)
        .never_says("no longer the same run")
        .json();
    assert!(replayed["runs"][0]["overrides"].is_null());
    project.sh(r#"mkdir x; cd x; tar -xzf ../ci/replay.tar.gz; sed -i 's/"ranks": 1,/"ranks": 0,/' bundle.json; tar -czf ../zero.tar.gz ."#);
    project
        .run("replay zero.tar.gz")
        .code(2)
        .says("cannot have 0 ranks");
}
