//! Downloads for a layer, while those beneath it are still being built.

use rustix::process::Signal;

use crate::support::servers::{Files, listen};
use crate::support::{Project, signal, wait_until};

/// A locked recipe and an empty store. `top` has a download, and lies on `low`.
fn project(script: &str) -> (Project, Files) {
    let project = Project::new();
    project.write("www/file", "content");
    let server = Files::serve(project.path("www"));
    let sha256 = project.sh("sha256sum www/file | cut -d ' ' -f 1");
    project.recipe(&format!(
        "params: {{server: '{}'}}
layers:
  low: {{prefix: /opt/low, run: '{script}'}}
  top: {{prefix: /opt/top, needs: [low], sources: {{s: {{url: '${{{{ server }}}}/file', sha256: {sha256}}}}}, run: cp file $PREFIX}}",
        server.url
    ));
    project.run("lock r.yaml").code(0);
    project.forget();
    server.take_requests();
    (project, server)
}

#[test]
fn a_source_is_fetched_before_the_layer_beneath_is_built() {
    let (project, server) = project("sleep 600");
    let mut build = project.spawn("build r.yaml");
    wait_until("the source is asked for", || {
        !server.take_requests().is_empty()
    });
    signal(&build, Signal::INT);
    assert_eq!(build.wait().unwrap().code(), Some(130));
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn a_source_is_fetched_once_and_not_at_all_for_a_cached_layer() {
    let (project, server) = project("true");
    project.run("build r.yaml --cache-to cache").code(0);
    assert_eq!(server.take_requests(), ["/file 0"]);
    project.forget();
    project.run("build r.yaml --cache cache").code(0);
    assert_eq!(server.take_requests(), [""; 0]);
}

#[test]
fn a_download_that_never_ends_does_not_hold_up_a_failure() {
    let (project, _) = project("sleep 1; exit 7");
    let project = project.with_env("ROCSTACK_SILENCE_LIMIT", "100h");
    let silent = listen(|stream| drop(std::io::read_to_string(stream)));
    project
        .run(&format!("build r.yaml --set server=http://{silent}"))
        .code(3)
        .says("exited with status 7")
        .never_says("cannot download");
}

#[test]
fn a_download_that_fails_early_is_the_failure_of_its_own_layer() {
    let (project, _server) = project("sleep 1");
    project.write("www/file", "other");
    project
        .run("build r.yaml")
        .code(3)
        .says("source s")
        .says("its SHA-256 is");
    project.write("www/file", "content");
    assert_eq!(project.built(""), ["top"]);
}
