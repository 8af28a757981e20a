//! What must not leave the machine.

use crate::support::Project;
use crate::support::servers::Files;

#[test]
fn no_hidden_file_or_token_reaches_a_report_a_bundle_or_an_image() {
    let project = Project::new().with_env("GIT_CONFIG_GLOBAL", "../config");
    project.sh("git init -q s; touch s/code; echo hunter2 >s/.env; echo .env >ignore; git config -f config core.excludesFile $PWD/ignore");
    project.write("www/f", "data");
    let server = Files::serve(project.path("www"));
    project.recipe(&format!(
        r#"params: {{token: none, file: f}}
layers:
  a:
    prefix: /opt/a
    sources: {{s: {{path: s}}, u: {{url: "{}/${{{{ file }}}}?token=${{{{ token }}}}"}}}}
    run: cp -a . $PREFIX/s
bench: {{suites: [{{name: s, launcher: none, command: ls}}]}}"#,
        server.url
    ));
    let flags = "r.yaml --set 'token=hunter2 +/'";
    let report = project
        .run(&format!("run {flags} --out out --json"))
        .code(0)
        .json();
    assert_eq!(report["image"]["stack"]["params"]["file"], "f");
    project
        .run(&format!("export {flags} --oci image.tar"))
        .code(0);
    project
        .run(&format!("run {flags} --locked --out refused"))
        .code(2);
    project
        .run(&format!("run {flags} --set file=gone --out failed"))
        .code(4);
    project.edit("r.yaml", "cp -a . $PREFIX/s", "exit 1");
    project
        .run(&format!("build {flags}"))
        .code(3)
        .says("rocstack shell")
        .never_says("hunter2");
    let found = project.sh(
        "mkdir all; tar -C all -xf image.tar; tar -C all -xzf out/replay.tar.gz
        find all out refused failed -type f -exec gzip -dcf {} + | grep -ac hunter2 || true",
    );
    assert_eq!(found, "0");
}
