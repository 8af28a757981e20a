//! Which GPUs a stack is for: `gpu_support`, and the code in its librccl.

use serde_json::json;

use crate::support::{Project, fixtures};

const SUITE: &str = "bench: {suites: [{name: s, command: 'true', launcher: none, gpus: 2}]}";

#[test]
fn a_target_that_the_recipe_does_not_support_is_refused_before_the_build() {
    let project = Project::tiny(&format!(
        "params: {{gpu_targets: gfx90a}}\ngpu_support: [gfx908, GFX90A]\nlayers: {{a: {{run: 'false'}}}}\n{SUITE}"
    ));
    project
        .run("build r.yaml --set gpu_targets=gfx90a:xnack-,gfx942")
        .code(2)
        .says("supports only gfx908, gfx90a");
    fixtures::gpu_host(&project, &[90402; 2]);
    project
        .run("run r.yaml --host-root host")
        .code(4)
        .says("not this host's gfx942")
        .never_says("--set");
    project
        .run("run r.yaml --host-root host --set gpu_targets=auto")
        .code(2)
        .says("gpu_targets has gfx942");
    project.edit("r.yaml", "GFX90A", "mi300");
    project
        .run("plan r.yaml")
        .code(2)
        .says("`mi300` is not a gfx target");
}

#[test]
fn the_targets_are_those_of_the_librccl_that_loads() {
    let project = Project::tiny(
        r#"layers:
  old: {run: 'mkdir -p /usr/lib; echo "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-" >/usr/lib/librccl.so.1'}
  new:
    prefix: /opt/new
    needs: [old]
    run: mkdir $PREFIX/lib $PREFIX/.kpack; touch $PREFIX/lib/librccl.so.1 $PREFIX/.kpack/rccl_lib_gfx942.kpack
    paths: {LD_LIBRARY_PATH: [/opt/new/lib]}"#,
    );
    let targets = || project.json("build r.yaml")["image"]["gfx_targets"].clone();
    assert_eq!(targets(), json!(["gfx942"]));
    project.edit("r.yaml", "rccl_lib_gfx942", "other");
    assert_eq!(targets(), json!([]));
    project.edit("r.yaml", "LD_LIBRARY_PATH", "OTHER_PATH");
    assert_eq!(targets(), json!(["gfx90a"]));
}

#[test]
fn beside_an_integrated_gpu_the_help_leads_to_a_run() {
    let project = Project::tiny(&format!(
        "params: {{gpu_targets: gfx1100}}\ngpu_support: gfx90a gfx1100\n{SUITE}"
    ));
    fixtures::gpu_host(&project, &[110000, 100306, 110000]);
    project
        .run("run r.yaml --host-root host")
        .code(4)
        .says("`--gpus 0,2`")
        .never_says("--set");
    let report = project
        .run("run r.yaml --host-root host --json")
        .code(4)
        .json();
    assert!(
        report["error"].as_str().unwrap().contains("`--gpus 0,2`"),
        "{report}"
    );
    project
        .run("run r.yaml --host-root host --gpus 0,2")
        .code(0);
    project
        .run("run r.yaml --host-root host --set gpu_targets=gfx90a")
        .code(4)
        .says("`--gpus 0,2`, and build it with");
    project
        .run("run r.yaml --host-root host --gpus 0,2 --set gpu_targets=auto")
        .code(0);
}
