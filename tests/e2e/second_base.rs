//! `image.base` and `image.run`.

use crate::support::{Project, fixtures, layer, with_status};

/// Makes `fat.tar` and `slim.tar` of the tiny base. The fat one has version 2 of `libextra`, and a program for it.
fn project(rest: &str) -> Project {
    let project = Project::new();
    project.sh(&format!(
        r#"for base in fat slim; do mkdir $base; tar -xf {:?} -C $base; mkdir -p $base/usr/lib; echo $base >$base/etc/name; done
        for version in 1 2; do
          echo "EXTRA_$version {{ extra; }};" >map; echo 'int extra(void) {{ return 0; }}' >extra.c
          cc -shared -fPIC extra.c -Wl,--version-script=map,-soname,libextra.so -o libextra.so.$version
        done
        cp libextra.so.2 fat/usr/lib/libextra.so
        echo 'int extra(void); int main(void) {{ return extra(); }}' | cc -xc - -Lfat/usr/lib -lextra -o fat/usr/bin/program
        tar -cf fat.tar -C fat .; tar -cf slim.tar -C slim ."#,
        fixtures::tiny_base()
    ));
    project.write("r.yaml", format!("base: {{rootfs: fat.tar}}\n{rest}"));
    project
}

#[test]
fn system_layers_are_made_again_and_prefixes_are_reused() {
    let project = project(
        r#"layers:
  system: {run: cp /etc/name /etc/system}
  app: {prefix: /opt/app, needs: system, run: cp /etc/system $PREFIX/built-on; touch $PREFIX/debug, env: {A: b}}
bench: {launcher: none, gpus: 0, suites: [{name: s, script: "false"}]}
image:
  exclude: /opt/app/debug
"#,
    );
    let on_one_base = project.json("build r.yaml");
    project.edit(
        "r.yaml",
        "image:\n",
        "image:\n  base: {rootfs: slim.tar}\n  run: echo $A /opt/app/* >/etc/last\n",
    );
    project
        .run("plan r.yaml")
        .code(0)
        .says("base:build")
        .says("image:run");
    let on_two = project.json("build r.yaml --cache-to ./cache");
    assert_eq!(with_status(&on_two, "built"), ["system", "image:run"]);
    assert_eq!(
        layer(&on_two, "app")["key"],
        layer(&on_one_base, "app")["key"]
    );
    assert_eq!(
        project.inside(
            "",
            "cat /etc/{name,system,last} /opt/app/built-on; type -P program || true"
        ),
        "slim\nslim\nb /opt/app/built-on\nfat"
    );
    project.run("verify r.yaml").code(0);
    project
        .run("inspect r.yaml --sbom")
        .code(0)
        .says("rootfs fat.tar")
        .says("rootfs slim.tar");
    project.run("run r.yaml --out out").code(1);

    project.edit("r.yaml", "/opt/app/debug", "/opt/app/other");
    project
        .run("plan r.yaml")
        .code(0)
        .says("waits on app as it ships");
    project.edit("r.yaml", "/opt/app/other", "/opt/app/debug");
    project.forget();
    assert!(project.built("--cache ./cache --offline").is_empty());
    project.forget();
    project.sh("rm fat.tar slim.tar");
    project.assert_replay_rebuilds("");
}

#[test]
fn a_prefix_must_link_on_the_shipped_base() {
    let project = project(
        "layers: {app: {prefix: /opt/app, run: cp /usr/bin/program $PREFIX}}
image: {base: {rootfs: slim.tar}}",
    );
    let with_change = |script: &str| {
        project.sh(&format!("{script}; tar -cf slim.tar -C slim ."));
        project.run("build r.yaml")
    };
    with_change(":")
        .code(3)
        .says("/opt/app/program needs libextra.so");
    with_change("cp libextra.so.1 slim/usr/lib/libextra.so")
        .code(3)
        .says("version EXTRA_2");
    with_change("cp libextra.so.2 slim/usr/lib/libextra.so").code(0);
    with_change("mkdir slim/opt/app; touch slim/opt/app/old")
        .code(3)
        .says("not empty in `image.base`");

    // What the build lacked too is no fault of the base.
    project.sh("rm fat/usr/lib/libextra.so; tar -cf fat.tar -C fat .");
    with_change("rm -r slim/opt/app slim/usr/lib/libextra.so").code(0);
}
