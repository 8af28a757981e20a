//! `fetch` and `image` sources, a source's revision, and globs of patches.

use crate::secrets::assert_nowhere;
use crate::support::servers::Files;
use crate::support::{Project, fixtures, layer};

/// A layer that installs what its fetch downloads: each file that `app/list` names. The port makes each test's image
/// its own.
fn project() -> (Project, Files) {
    let project = Project::new().with_env("INDEX_TOKEN", "t0ken-of-the-index");
    let server = Files::serve(project.path("../served"));
    project.write("../served/a", "first");
    project.write("../served/b", "second");
    project.write("app/list", "a\n");
    project.write("app/main.c", "");
    project.write(
        "download.sh",
        r#"for name in $(</src/app/list); do
  exec 3<>/dev/tcp/127.0.0.1/$1
  printf 'GET /%s?%s HTTP/1.0\r\n\r\n' $name "$INDEX_TOKEN" >&3
  tail -n 1 <&3 >$name
done
ls /src/app >seen; mkdir .git; echo $RANDOM >.git/index
"#
        .replace('\n', "\r\n"),
    );
    let port = server.url.rsplit(':').next().unwrap();
    project.recipe(&format!(
        "layers:
  app:
    prefix: /opt/app
    sources:
      app: {{path: app}}
      deps: {{fetch: ./download.sh {port}, secrets: INDEX_TOKEN, reads: app/list}}
    run: cp -r /src/deps/. $PREFIX; echo {port} ${{INDEX_TOKEN-}} >$PREFIX/one
bench: {{launcher: none, gpus: 0, suites: [{{name: s, script: cat /opt/app/a; false}}]}}"
    ));
    (project, server)
}

#[test]
fn a_fetch_runs_once_for_what_it_reads() {
    let (project, server) = project();
    let requests = || server.requests.lock().unwrap().len();
    project.run("plan r.yaml").code(0);
    project
        .run("build r.yaml --locked")
        .code(2)
        .says("no fetch pin for deps");
    project.run("lock r.yaml --cache-to ./cache").code(0);
    assert_eq!(
        project.inside("--locked --offline", "cd /opt/app; cat a seen; ls -A"),
        "firstlist\na\none\nseen"
    );
    project.run("verify r.yaml").code(0);
    project
        .run("inspect r.yaml --sbom")
        .code(0)
        .says("\"deps\"");

    project.edit("r.yaml", "PREFIX/one", "PREFIX/two");
    project.write("app/main.c", "edited");
    assert_eq!(project.built("--locked"), ["app"]);
    // An empty runner has the fetched files from the cache, with no secret.
    project.forget();
    let project = project.with_env("INDEX_TOKEN", "");
    assert_eq!(project.built("--locked --offline --cache ./cache"), ["app"]);
    assert_eq!(requests(), 1);

    project.write("app/list", "a b\n");
    project
        .run("plan r.yaml")
        .code(0)
        .says("no fetch pin yet for deps")
        .says("source app: list changed");
    project
        .run("build r.yaml")
        .code(2)
        .says("source deps: its script needs the secret INDEX_TOKEN");
    let project = project.with_env("INDEX_TOKEN", "t0ken-of-the-index");
    assert_eq!(project.inside("", "cat /opt/app/b"), "second");
    assert_nowhere(&project, "t0ken-of-the-index");
}

#[test]
fn a_fetch_that_differs_names_its_files_and_a_bundle_needs_none() {
    let (project, _server) = project();
    project.run("run r.yaml --out out").code(1);
    project.write("../served/a", "changed");
    project.forget();
    project
        .run("build r.yaml --offline")
        .code(4)
        .says("--offline");
    project
        .run("build r.yaml")
        .code(3)
        .says("a changed")
        .says("lock --update deps");
    project.assert_replay_rebuilds("");

    project.run("lock r.yaml --update deps").code(0);
    project
        .run("plan r.yaml")
        .code(0)
        .says("source deps: a changed");
    assert_eq!(project.inside("", "cat /opt/app/a"), "changed");

    project.edit("download.sh", "ls /src/app", "echo $INDEX_TOKEN");
    project
        .run("build r.yaml")
        .code(3)
        .says("the secret INDEX_TOKEN, in /src/deps/seen");
    assert_nowhere(&project, "t0ken-of-the-index");
}

#[test]
fn each_variant_has_the_fetch_of_its_own_environment() {
    let project = Project::tiny(
        r#"matrix: {version: [one, two]}
layers:
  tool: {prefix: /opt/tool, sources: {tool: {path: "${{ version }}"}}, run: cp list $PREFIX}
  app:
    prefix: /opt/app
    needs: tool
    sources: {all: {fetch: cp /opt/tool/list .}, none: {fetch: echo /opt/* >list, reads: []}}
    run: cat /src/{all,none}/list >$PREFIX/list"#,
    );
    project.write("one/list", "1\n");
    project.write("two/list", "2\n");
    project.run("lock r.yaml").code(0);
    assert_eq!(
        project.read("r.lock").matches(r#""kind": "fetch""#).count(),
        3
    );
    assert_eq!(
        project.inside("--set version=one --locked", "cat /opt/app/list"),
        "1\n/opt/app"
    );
    assert_eq!(
        project.inside("--set version=two --locked", "cat /opt/app/list"),
        "2\n/opt/app"
    );
}

#[test]
fn an_image_source_is_pinned_and_copied_as_a_dockerfile_copies() {
    let project = Project::new();
    let image = format!("127.0.0.1:1/tools:{}", std::process::id());
    let import = |version: u32| {
        project.sh(&format!(
            "rm -rf root; mkdir -p root/{{opt/tool-1/bin,build}}; cd root; echo {version} >opt/tool-1/bin/tool; echo >build/out
            ln opt/tool-1/bin/{{tool,same}}; ln -s /opt/tool-1 opt/tool; tar -c . | docker import - {image}"
        ))
    };
    let first = import(1);
    project.recipe(&format!(
        "layers:
  app:
    prefix: /opt/app
    sources: {{part: {{image: '{image}', subdirs: /opt/tool}}, whole: {{image: '{image}'}}}}
    run: cp -r . $PREFIX/part; ls -A /src/whole >$PREFIX/whole"
    ));
    let look = "cd /opt/app; cat part/opt/tool/bin/{tool,same} whole";
    assert_eq!(project.inside("", look), "1\n1\nbuild\nopt");
    project.run("inspect r.yaml --sbom").code(0).says("tools:");

    let second = import(2);
    project.forget();
    assert_eq!(project.inside("--locked", look), "1\n1\nbuild\nopt");
    project.run("lock r.yaml --update part").code(0);
    assert!(project.inside("", look).starts_with("2\n2\n"));

    project.edit("r.yaml", "/opt/tool}", "/opt/typo}");
    project.run("build r.yaml").code(2).says("has no /opt/typo");
    project.sh(&format!(
        "docker rmi {image}; docker rmi {first} {second} || true"
    ));
}

#[test]
fn a_revision_and_a_glob_of_patches_reach_the_build() {
    let project = Project::new();
    project.sh(
        "git init -q repo; cd repo; echo 0 >file; git add .; git commit -qm one; git tag v1.2; git commit -q --allow-empty -m two
        mkdir ../patches; for n in 1 2; do printf -- '--- a/file\n+++ b/file\n@@ -1 +1 @@\n-%s\n+%s\n' $((n - 1)) $n >../patches/0$n.patch; done
        echo junk >../patches/.#03.patch",
    );
    let commit = project.sh("git -C repo rev-parse HEAD");
    project.write(
        "r.yaml",
        format!(
            r#"base: {{rootfs: {:?}}}
layers:
  app:
    prefix: /opt/app
    sources: {{app: {{git: repo, patches: patches/*.patch}}}}
    run: echo ${{{{ sources.app.describe }}}} $(<file) >$PREFIX/version
image: {{env: {{COMMIT: "${{{{ sources.app.commit }}}}"}}}}
bench: {{launcher: none, gpus: 0, suites: [{{name: s, script: "false"}}]}}"#,
            fixtures::tiny_base()
        ),
    );
    let look = "cat /opt/app/version; echo $COMMIT";
    project.run("plan r.yaml").code(0);
    assert_eq!(
        project.inside("", look),
        format!("v1.2-1-g{commit:.7} 2\n{commit}")
    );
    project.run("run r.yaml --out out").code(1);
    let key = layer(&project.json("build r.yaml"), "app")["key"].clone();

    // A new tag changes nothing until the lock is updated, and a working tree describes itself.
    project.sh("git -C repo tag v2; echo >repo/new; git -C repo add new");
    assert_eq!(
        layer(&project.json("build r.yaml --locked"), "app")["key"],
        key
    );
    assert!(
        project
            .inside("--source app=repo", look)
            .starts_with("v2-dirty 2")
    );
    project.sh("git -C repo tag -am odd 'v3$(false)'");
    project
        .run("lock r.yaml --update app")
        .code(2)
        .says("could take for code");

    project.sh("rm -rf repo patches");
    project.run("build r.yaml").code(2).says("no file matches");
    project.forget();
    project.assert_replay_rebuilds("");
}
