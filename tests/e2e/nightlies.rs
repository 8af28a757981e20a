//! Listed params, with a channel of nightlies on loopback.

use crate::support::servers::Files;
use crate::support::{Project, checkout, fixtures, list};

const LISTED: &str =
    r#"{list: "${{ channel }}/index.html", match: '${{ family }}-(\d[^"]*)\.tar\.gz'}"#;
const LAYER: &str = r#"prefix: /opt/sdk, run: cp * $PREFIX, sources: {sdk: {url: "${{ channel }}/sdk-a-${{ version }}.tar.gz"}}"#;
const BENCH: &str =
    "bench: {suites: [{name: s, launcher: none, command: grep -q good /opt/sdk/state}]}";

/// Publishes the nights `1.0.0a1` to `1.0.0aN`, which are bad from `first_bad` on.
fn channel(nights: u32, first_bad: u32) -> (Project, Files) {
    let project = Project::new();
    project.sh(&format!(
        r#"mkdir www night; for n in $(seq {nights}); do
          echo $n >night/n; {{ [ $n -lt {first_bad} ] && echo good || echo bad; }} >night/state
          tar -czf www/sdk-a-1.0.0a$n.tar.gz night
        done; touch www/sdk-b-9.tar.gz"#
    ));
    write_index(&project);
    let server = Files::serve(project.path("www"));
    project.recipe(&format!(
        "params: {{channel: '{}', family: sdk-a, version: {LISTED}}}\nlayers: {{sdk: {{{LAYER}}}}}\n{BENCH}",
        server.url
    ));
    (project, server)
}

fn write_index(project: &Project) {
    project.sh(r#"cd www; printf '{"name": "%s"},' *.gz >index.html"#);
}

fn delete(project: &Project, night: u32) {
    project.sh(&format!("rm www/sdk-a-1.0.0a{night}.tar.gz"));
    write_index(project);
}

fn night(project: &Project, flags: &str) -> String {
    project.inside(flags, "cat /opt/sdk/n")
}

#[test]
fn latest_is_pinned_until_it_is_updated() {
    let (project, server) = channel(10, 99);
    project.run("plan r.yaml").code(0).says("no pin yet");
    project
        .run("build r.yaml --locked")
        .code(2)
        .says("pin for version");
    project
        .run("build r.yaml --offline")
        .code(4)
        .says("--offline");
    assert!(server.take_requests().is_empty() && !project.path("r.lock").exists());

    assert_eq!(night(&project, ""), "10");
    project.sh("cd www; cp sdk-a-1.0.0a3.tar.gz sdk-a-1.0.0.tar.gz");
    write_index(&project);
    server.take_requests();
    assert_eq!(night(&project, "--locked --offline"), "10");
    project.run("lock r.yaml").code(0);
    assert!(server.take_requests().is_empty() && !project.read("r.lock").contains("://"));
    project.run("lock r.yaml --update version").code(0);
    project
        .run("inspect r.yaml --locked")
        .says("version=1.0.0\n");

    project
        .run("build r.yaml --set family=sdk-c")
        .code(2)
        .says("index.html matches");
    project
        .run("build r.yaml --set version=1.0.0a99")
        .code(4)
        .says("does not list 1.0.0a99");
}

#[test]
fn a_deleted_night_builds_and_replays_from_a_cache() {
    let (project, _server) = channel(3, 2);
    project.run("run r.yaml --cache-to cache --out out").code(1);
    assert_eq!(
        night(&project, "--set version=1.0.0a2 --cache-to cache"),
        "2"
    );
    delete(&project, 2);
    delete(&project, 3);
    project.forget();

    project
        .run("build r.yaml")
        .code(4)
        .says("does not list 1.0.0a3")
        .says("lock --update version");
    assert_eq!(night(&project, "--cache cache --locked"), "3");
    assert_eq!(night(&project, "--cache cache --set version=1.0.0a2"), "2");
    project.forget();
    let replayed = project
        .run("replay out/replay.tar.gz --cache cache --json")
        .code(1);
    assert!(replayed.stdout.contains("\"fail\""), "{}", replayed.stdout);
}

#[test]
fn slow_the_bad_one_of_64_nights_is_found_in_8_builds() {
    let (project, _server) = channel(64, 43);
    let ran = project
        .run("bisect r.yaml --vary version --good 1.0.0a1 --bad latest --json")
        .code(0);
    assert_eq!(ran.json()["first_bad"], "1.0.0a43");
    let builds = ran
        .stderr
        .lines()
        .filter(|line| line.starts_with("sdk ") && line.contains(" built, "));
    assert_eq!((builds.count(), list(&ran.json()["steps"]).len()), (8, 8));
}

#[test]
fn a_layer_file_may_have_the_listed_param() {
    let (project, server) = channel(3, 3);
    project.write(
        "sdk.yaml",
        format!("{{params: {{channel: , family: sdk-a, version: {LISTED}}}, {LAYER}}}"),
    );
    let with = |more: &str| {
        format!(
            "layers: {{sdk: {{use: sdk.yaml, with: {{channel: '{}'{more}}}}}",
            server.url
        )
    };
    // A file's page is not read if nothing uses its param.
    project.recipe(
        &(with("") + ", other: {}}").replace("use:", "sources: {sdk: {path: night}}, use:"),
    );
    project.run("lock r.yaml").code(0);
    assert!(server.take_requests().is_empty());
    project
        .run("plan r.yaml --set version=1")
        .code(2)
        .says("no layer uses");

    project.recipe(&format!(
        "params: {{night: latest}}\n{}}}\n{BENCH}",
        with(", version: '${{ night }}'")
    ));
    project.run("inspect r.yaml").says("sdk.version=1.0.0a3");
    let found = project.json("bisect r.yaml --vary night --good 1.0.0a1 --bad 1.0.0a3");
    assert_eq!(list(&found["steps"]).len(), 3);
    delete(&project, 3);
    project.run("lock r.yaml --update night").code(0);
    assert_eq!(night(&project, "--locked"), "2");
    assert_eq!(night(&project, "--set version=1.0.0a1"), "1");

    // Only its layer's name reaches a value that `with` has fixed.
    project.edit("r.yaml", "night: latest", "night: 1.0.0a2");
    project
        .run("plan r.yaml --set version=1.0.0a1")
        .code(2)
        .says("LAYER.NAME");
    assert_eq!(night(&project, "--set sdk.version=1.0.0a1"), "1");
}

/// The tarball is a stand-in: its programs link to a librccl, and print a table.
#[test]
fn the_prebuilt_recipe_runs_the_programs_of_the_newest_tarball() {
    let project = Project::new().with_env("ROCSTACK_HOST_ROOT", "host");
    fixtures::gpu_host(&project, &[90402; 2]);
    let table = fixtures::rccl_log(2, 10.0).replace("nGpus 1", "nGpus 2");
    project.write("perf.c", format!("#include <stdio.h>\nint rccl(void); int main() {{ printf(\"%s\", {table:?}); return rccl(); }}"));
    project.sh(
        r#"mkdir -p www rocm/{bin,lib,include}; cd rocm; touch include/hip.h lib/lib{amdhip64,hsa-runtime64}.so
        echo 'int rccl(void) { return 0; }' | cc -shared -fPIC -xc - -o lib/librccl.so.1 -Wl,-soname,librccl.so.1
        ln -s librccl.so.1 lib/librccl.so; cc ../perf.c -Llib -lrccl -o bin/all_reduce_perf
        for name in all_gather reduce_scatter; do cp bin/all_reduce_perf bin/${name}_perf; done
        cd ../www; touch therock-dist-linux-gfx94X-dcgpu-{11.0.0,tests-7.14.0}.tar.gz
        tar -czf therock-dist-linux-gfx94X-dcgpu-tests-10.2.0.tar.gz -C ../rocm ."#,
    );
    write_index(&project);
    let server = Files::serve(project.path("www"));
    project.recipe(&format!(
        "extends: {:?}\nparams: {{rocm_channel: '{}/', gpus: 2}}\nlayers: {{runtime: {{packages: []}}}}",
        checkout().join("recipes/rccl-prebuilt.yaml"),
        server.url
    ));
    let report = project.json("run r.yaml --suite collectives");
    assert_eq!(report["image"]["stack"]["params"]["rocm_version"], "10.2.0");
    assert_eq!(list(&report["runs"]).len(), 3);
    assert_eq!(project.inside("", "ls /opt/rocm"), "bin\nlib");
}
