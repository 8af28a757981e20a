//! `keep`, with real libraries and the real loader.

use serde_json::Value;

use crate::support::{Project, assert_verdicts, layer, list};

const RECIPE: &str = r#"params: {gpu_targets: gfx942, note: one}
layers:
  sdk:
    prefix: /opt/sdk
    sources: {sdk: {path: sdk}}
    run: cp -a . $PREFIX && ln $PREFIX/bin/compiler $PREFIX/bin/info
    paths: {PATH: [/opt/sdk/bin], LD_LIBRARY_PATH: [/opt/sdk/lib]}
    keep: [/opt/sdk/bin/info]
  app:
    prefix: /opt/app
    needs: [sdk]
    sources: {app: {path: app}}
    run: cp app $PREFIX && cp /opt/sdk/include/sdk.h $PREFIX/seen && echo ${{ note }} >$PREFIX/note
    check: [/opt/app/app]
bench:
  launcher: none
  suites:
    - {name: app, command: /opt/app/app}
    - {name: plugin, command: /opt/app/app libplugin.so}
    - {name: other, command: cat /opt/sdk/never-there}"#;

/// `app` needs libcoll, which needs libdep by its RUNPATH and has kernels in `.kpack`. It opens what it is given.
fn project() -> Project {
    let project = Project::tiny(RECIPE);
    project.write(
        "coll.c",
        r#"__attribute__((section(".rocm_kpack_ref"), used)) const char reference[] =
            "\x81\xb2kpack_search_paths\x91\xbe../.kpack/coll_@GFXARCH@.kpack";
        int dep(void); int coll(void) { return dep(); }"#,
    );
    project.write(
        "app.c",
        r#"#include <dlfcn.h>
        #include <stdio.h>
        int coll(void);
        int main(int n, char **v) { return n > 1 && !dlopen(v[1], RTLD_NOW) ? puts(dlerror()) : coll(); }"#,
    );
    project.sh(
        r#"mkdir -p app sdk/{bin,include,lib/deps,.kpack,share/doc}; cd sdk
        echo 'int dep(void) { return 0; }' | cc -shared -fPIC -xc - -o lib/deps/libdep.so.1 -Wl,-soname,libdep.so.1
        cc -shared -fPIC ../coll.c lib/deps/libdep.so.1 -o lib/libcoll.so.1.0 -Wl,-soname,libcoll.so.1,-rpath,'$ORIGIN/deps'
        ln -s libcoll.so.1.0 lib/libcoll.so.1; ln -s libcoll.so.1 lib/libcoll.so; cp lib/deps/libdep.so.1 lib/libplugin.so
        cc ../app.c -Llib -lcoll -o ../app/app
        for file in .kpack/{coll,blas}_gfx9{42,50}.kpack; do head -c 2M /dev/urandom >$file; done
        printf '#!/bin/bash\necho info' >bin/compiler; chmod +x bin/compiler; touch include/sdk.h share/doc/{LICENSE,README}"#,
    );
    project
}

const FILES: &str = "cd /opt/sdk; find . ! -type d -printf '%P\\n'";

fn files(project: &Project, flags: &str) -> String {
    let listed = project.inside(flags, FILES);
    let mut files = Vec::from_iter(listed.lines());
    files.sort();
    files.join(" ")
}

fn sdk(project: &Project, flags: &str) -> Value {
    layer(
        &project.json(&format!("inspect r.yaml {flags}"))["stack"],
        "sdk",
    )
    .clone()
}

#[test]
fn only_what_runs_ships_and_a_missing_file_gets_its_line() {
    let project = project();
    assert_eq!(
        files(&project, ""),
        ".kpack/coll_gfx942.kpack bin/info lib/deps/libdep.so.1 lib/libcoll.so.1 lib/libcoll.so.1.0 share/doc/LICENSE"
    );
    assert_eq!(project.inside("", "info"), "info");
    project
        .run("inspect r.yaml")
        .says("the kernels of /opt/sdk/lib/libcoll.so.1.0, needed by /opt/app/app")
        .says("/opt/sdk/.kpack/blas_gfx942.kpack");

    let line = "add this to the layer sdk: keep: [/opt/sdk/lib/libplugin.so]";
    let ran = project.run("run r.yaml --json --out out").code(1);
    assert_verdicts(
        &ran.json(),
        &[("app", "pass", ""), ("plugin", "fail", line)],
    );
    assert!(!crate::support::verdicts(&ran.json())["other"].contains("keep"));
    project.run("export r.yaml --oci image.tar").code(0);
    project
        .run("run image.tar --suite plugin")
        .code(1)
        .says(line);

    project.edit(
        "r.yaml",
        "check: [/opt/app/app]",
        "check: [test -e /opt/sdk/lib/libplugin.so]",
    );
    project.run("build r.yaml").code(3).says(line);
    project.edit(
        "r.yaml",
        "keep: [",
        "keep: [/opt/sdk/lib/libplugin.so, /opt/sdk/typo, ",
    );
    let ran = project
        .run("build r.yaml --json")
        .code(0)
        .says("matches /opt/sdk/typo");
    assert!(
        list(&ran.json()["layers"])
            .iter()
            .all(|layer| layer["status"] == "cached")
    );
    project.run("run r.yaml --suite plugin").code(0);

    project.forget();
    project
        .run("replay out/replay.tar.gz --suite plugin")
        .code(1)
        .says(line);
}

#[test]
fn a_runner_with_a_warm_cache_fetches_no_untrimmed_layer() {
    let project = project();
    let digest = project.digest("--cache-to cache");
    let trimmed = sdk(&project, "");
    // An edit that needs no other file leaves the trimmed layer as it is.
    assert_eq!(
        sdk(&project, "--set note=two")["shipped"],
        trimmed["shipped"]
    );

    project.forget();
    assert_eq!(project.digest("--cache cache"), digest);
    assert!(project.blob(&trimmed["shipped"]).exists());
    // Nor does a new layer above it call for the whole, unless it is built on it.
    project.edit(
        "r.yaml",
        "bench:",
        "  notes: {prefix: /opt/notes, run_needs: [app], run: touch $PREFIX/a}\nbench:",
    );
    assert_eq!(project.built("--cache cache"), ["notes"]);
    assert!(!project.blob(&trimmed["diff_id"]).exists());

    let kernels = files(&project, "--cache cache --set gpu_targets=gfx950");
    assert!(
        kernels.starts_with(".kpack/coll_gfx950.kpack bin/"),
        "{kernels}"
    );
}

#[test]
fn a_system_layer_is_trimmed_under_opt() {
    let project = project();
    project.recipe(
        r#"layers:
  sdk:
    sources: {sdk: {path: sdk}, app: {path: app}}
    run: |
      mkdir /opt/sdk && cp -a . /opt/sdk/core-1.0 && ln -s core-1.0/lib /opt/sdk/lib
      cp /src/app/app /usr/bin/ && ln -s /opt/sdk/core-1.0/bin/compiler /usr/bin/
    paths: {LD_LIBRARY_PATH: [/opt/sdk/lib]}
    keep: [/opt/sdk/lib/libplugin.so]
    check: [app libplugin.so]"#,
    );
    assert_eq!(
        files(&project, "").replace("core-1.0/", ""),
        ".kpack/coll_gfx942.kpack .kpack/coll_gfx950.kpack lib/deps/libdep.so.1 lib/libcoll.so.1 \
         lib/libcoll.so.1.0 lib/libplugin.so share/doc/LICENSE lib"
    );
}
