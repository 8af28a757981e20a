//! `triage` over the stand-in GPUs of one host. `tests/cluster` has it over several hosts.

use serde_json::json;

use crate::support::fixtures::{GPU_2, triage_project};

#[test]
fn it_names_the_gpu_on_which_a_bench_fails_and_keeps_a_bundle() {
    let project = triage_project(4, &format!("[[ ! -e {GPU_2} ]]"));
    let found = project.run("triage r.yaml --json --out out").code(1).json();
    assert_eq!(
        (&found["conclusion"], &found["bad_gpus"], &found["exclude"]),
        (&json!("hardware"), &json!([2]), &json!("--gpus 0,1,3"))
    );
    project
        .run("replay out/smallest --gpus 2 --out again")
        .code(1);
    project
        .run("triage r.yaml --gpus 0,1,3 --out out")
        .code(0)
        .says("healthy, after");
    assert!(!project.path("out/smallest").exists());
}

#[test]
fn slow_a_good_image_puts_an_even_slowness_down_to_software() {
    let project = triage_project(3, "echo rate=$(</opt/lib/rate)");
    project
        .run("triage r.yaml --set rate=80 --out out")
        .code(0)
        .says("If all are evenly slow");
    project
        .run("triage r.yaml --set rate=80 --good r.yaml -e A=b --out out")
        .code(1)
        .says("software, after")
        .says("80% of the good one's speed")
        .says("layers that differ: lib")
        .says("rocstack bisect r.yaml --vary rate --values 100,80 --suite s --repeat 5 --tolerance 10 --env=A=b");
}

#[test]
fn slow_too_few_gpus_or_a_failure_everywhere_blames_nobody() {
    let one_is_slow = "ls /dev/dri/renderD128 && echo rate=1 || echo rate=9";
    for (gpus, script) in [(2, one_is_slow), (4, "false")] {
        let found = triage_project(gpus, script)
            .run("triage r.yaml --json --out out")
            .code(5)
            .json();
        assert_eq!(
            (&found["conclusion"], &found["bad_gpus"]),
            (&json!("inconclusive"), &json!([]))
        );
    }
}
