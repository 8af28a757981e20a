//! Sharing layers through a folder and through a real registry.

use crate::support::servers::{Files, Registry};
use crate::support::{Project, layer, with_status};

/// A compiler that does not ship, and a library built with it from a download.
fn stack() -> (Project, Files) {
    let project = Project::new();
    project.write("www/code", project.store.display().to_string());
    let server = Files::serve(project.path("www"));
    project.recipe(&format!(
        r#"layers:
  compiler: {{prefix: /opt/compiler, run: "seq 1000 >$PREFIX/cc"}}
  lib: {{prefix: /opt/lib, build_needs: [compiler], sources: {{s: {{url: "{}/code"}}}}, run: "cp code /opt/compiler/cc $PREFIX"}}
  app: {{prefix: /opt/app, needs: [lib], run: "true"}}"#,
        server.url
    ));
    (project, server)
}

#[test]
fn a_runner_pulls_only_what_the_image_needs() {
    let registry = Registry::start();
    for cache in [
        "cache".to_owned(),
        format!("{}/team/cache", registry.address),
    ] {
        let (project, server) = stack();
        project.edit("r.yaml", "\"true\"", "\"false\"");
        project
            .run(&format!("build r.yaml --cache-to {cache}"))
            .code(3);
        project.edit("r.yaml", "\"false\"", "\"true\"");
        project.forget();
        assert_eq!(
            with_status(
                &project.json(&format!("plan r.yaml --cache {cache}")),
                "remote"
            ),
            ["compiler", "lib"],
            "a later failure loses nothing"
        );

        server.take_requests();
        let pulled = project.json(&format!("build r.yaml --cache {cache}"));
        assert_eq!(with_status(&pulled, "pulled"), ["compiler", "lib"]);
        assert!(
            server.take_requests().is_empty()
                && !project
                    .blob(&layer(&pulled, "compiler")["diff_id"])
                    .exists()
        );
        assert!(project.built("").is_empty());

        // Now the compiler is needed after all, and no cache is named.
        project.edit("r.yaml", "cp code", "cp  code");
        assert!(project.built("").contains(&"compiler".to_owned()));
        project.forget();
        assert_eq!(project.digest(""), pulled["image"]["config_digest"]);
    }
}

#[test]
fn trouble_with_a_cache_is_only_a_warning() {
    let (registry, (project, _server)) = (Registry::start(), stack());
    let cache = format!("{}/cache", registry.address);
    let digest = project.digest(&format!("--cache-to {cache}"));
    project.forget();

    registry.flip_a_byte();
    // An export needs every layer's bytes, whatever the engine holds.
    project
        .run(&format!("export r.yaml --oci x.tar --json --cache {cache}"))
        .code(0)
        .says("cannot read the cache")
        .says(&digest);

    registry.stop();
    project.forget();
    project.write("file", "");
    let ran = project
        .run(&format!(
            "build r.yaml --json --cache {cache} --cache-to file/cache"
        ))
        .code(0)
        .says("cannot write to the cache")
        .says(&digest);
    assert_eq!(ran.stderr.matches("cannot read the cache").count(), 1);
}
