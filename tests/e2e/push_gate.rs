//! What `push --passed` takes, and that a replay runs what the first run did.

use serde_json::json;

use crate::support::fixtures::gpu_host;
use crate::support::{Project, Ran};

/// With `--offline`, a push that the gate allows ends with 4, and one that it refuses with 1.
fn push(project: &Project, flags: &str) -> Ran {
    project.run(&format!("push r.yaml 127.0.0.1:1/x:y --offline {flags}"))
}

#[test]
fn a_flag_that_makes_a_failing_suite_pass_is_refused() {
    let project = Project::tiny(
        r#"image: {env: {STRICT: 1}}
bench:
  launcher: env N={RANKS}
  ranks: 4
  timeout: 2s
  mounts: [".:/data"]
  debug_env: {EASY: 1}
  suites:
    - name: s
      script: |
        [[ $N == 4 && $STRICT == 1 && -z ${EASY-} && ! -e /more && $PWD == /tmp && ! -e /data/tried ]] || exit 0
        [[ ! -e /data/slow ]] || exec sleep 3
        touch /data/tried; exit 1"#,
    )
    .with_env("ROCSTACK_HOST_ROOT", "host");
    gpu_host(&project, &[90010; 2]);
    project.run("run r.yaml").code(1);
    for (flags, name) in [
        ("--ranks 2", "--ranks"),
        ("--ranks-per-host 1", "--ranks"),
        ("--gpus-per-rank 1", "--gpus-per-rank, --ranks"),
        ("--debug", "--env EASY"),
        ("--env EASY=1", "--env EASY"),
        ("--env STRICT=0", "--env STRICT"),
        ("--mount .:/more", "--mount /more"),
        ("--workdir /", "--workdir"),
        ("--retries 1", "--retries"),
        ("--timeout 0", "--timeout"),
    ] {
        project.sh(if name == "--timeout" {
            "rm -f tried; touch slow"
        } else {
            "rm -f tried"
        });
        let report = project.json(&format!("run r.yaml --out out {flags}"));
        assert_eq!(
            report["runs"][0]["overrides"],
            json!(Vec::from_iter(name.split(", ")))
        );
        push(&project, "--passed out")
            .code(1)
            .says(&format!("by {name};"));
    }
    push(&project, "--passed out --allow-override retries")
        .code(1)
        .says("--allow-override timeout");
    push(&project, "--passed out --allow-override timeout").code(4);
}

#[test]
fn shards_add_up_and_each_exception_needs_its_flag() {
    let project = Project::tiny(
        "bench:
  launcher: none
  command: 'true'
  suites: [{name: a}, {name: b, expect: {transport: rdma}}, {name: gpu, gpus: 1, optional: true}]",
    );
    project
        .run("run r.yaml --shard 1/2 --out 1 --env NCCL_IB_HCA=mlx5_0 --timeout 9m")
        .code(0);
    project.run("run r.yaml --shard 2/2 --out 2").code(0);
    push(&project, "--passed 1 --allow-skipped")
        .code(1)
        .says("did not run b / true");
    let both = "--passed 1 --passed 2";
    push(&project, both)
        .code(1)
        .says("--allow-skipped")
        .says("--allow-one-host");
    push(&project, &format!("{both} --allow-skipped"))
        .code(1)
        .says("it ran on one host");
    push(&project, &format!("{both} --allow-one-host"))
        .code(1)
        .says("skipped gpu / true");
    let allowed = format!("{both} --allow-skipped --allow-one-host");
    push(&project, &allowed).code(4);

    project.edit("r.yaml", "bench:", "image: {env: {NEW: 1}}\nbench:");
    project.run("run r.yaml --shard 2/2 --out 2").code(0);
    push(&project, &allowed)
        .code(1)
        .says("not all in one image");
}

#[test]
fn an_added_sweep_and_a_tolerance_are_overrides() {
    let project = Project::tiny("bench: {suites: [{name: s, launcher: none, command: 'true'}]}");
    project
        .run("run r.yaml --sweep Z=a,b --tolerance 90 --repeat 2 --out out")
        .code(0);
    push(&project, "--passed out")
        .code(1)
        .says("by --env Z, --tolerance;");
    push(
        &project,
        "--passed out --allow-override Z --allow-override tolerance",
    )
    .code(4);
    project.run("replay out").code(0).says("4 pass");
}

#[test]
fn a_suite_may_declare_its_placement() {
    let project = Project::tiny(
        "bench: {suites: [{name: s, launcher: 'env N={RANKS}', script: 'echo saw $N $HIP_VISIBLE_DEVICES', ranks_per_host: 2, gpus_per_rank: 2}]}",
    )
    .with_env("ROCSTACK_HOST_ROOT", "host");
    gpu_host(&project, &[90010; 4]);
    project
        .run("run r.yaml --out out")
        .code(0)
        .says("saw 2 0,1");
    push(&project, "--passed out").code(4);
    project.run("run r.yaml --out out --ranks 1").code(0);
    push(&project, "--passed out")
        .code(1)
        .says("--ranks-per-host");
}

#[test]
fn a_replay_keeps_the_recorded_flags_under_its_own() {
    let project = Project::tiny(
        r#"bench:
  launcher: env N={RANKS}
  ranks: 4
  debug_env: {DEBUG: 1}
  suites: [{name: own, script: 'echo saw $N ${X-} ${DEBUG-} ${V-}; [[ -z ${X-} ]]'}]"#,
    );
    project
        .run("run r.yaml --ranks-per-host 2 --env X=1 --out out")
        .code(1);
    project
        .run("replay out --debug")
        .code(1)
        .says("saw 2 1 1")
        .says("no longer the same run, by --env DEBUG")
        .says("\nreproduced");
    project
        .run("replay out --sweep V=a,b")
        .code(1)
        .says("saw 2 1 b");
    project
        .run("replay out --env X=")
        .code(0)
        .says("not reproduced");

    project.write(
        "m.json",
        r#"{"suites": [{"name": "listed", "bins": ["false"]}]}"#,
    );
    project
        .run("run r.yaml --matrix m.json --out matrix")
        .code(1);
    project.sh("rm m.json");
    let replayed = project.run("replay matrix --debug --json").code(1).json();
    assert_eq!(
        json!([replayed["runs"][0]["suite"], replayed["reproduced"]]),
        json!(["listed", true])
    );
}

#[test]
fn the_limit_on_cases_is_for_all_variants_together() {
    let values = |count| json!(Vec::from_iter(0..count));
    let project = Project::tiny(&format!(
        "matrix: {{x: {}}}\nbench: {{suites: [{{name: s, command: {}, sweep: {{A: {}}}}}]}}",
        values(16),
        "x ".repeat(5_000),
        values(100)
    ));
    project.run("run r.yaml --list --set x=1").code(0);
    project
        .run("run r.yaml --list")
        .code(2)
        .says("over 128 MiB");
}
