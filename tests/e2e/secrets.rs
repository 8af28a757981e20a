//! `secrets` and `--secret`.

use crate::support::{Project, wait_until};

const TOKEN: &str = "t0ken-of-the-index";

/// A layer whose script prints its secret in several ways, and then runs `script`.
fn project(script: &str) -> Project {
    Project::tiny(&format!(
        r#"layers:
  app:
    prefix: /opt/app
    secrets: [LOGIN]
    sources: {{all: {{path: .}}}}
    run: |
      set -x; echo "Bearer $LOGIN"; echo ${{#LOGIN}} >$PREFIX/length; ls >$PREFIX/files
      {script}
bench: {{launcher: none, gpus: 0, suites: [{{name: s, script: env; false}}]}}"#
    ))
}

/// Looks in the store and in the project, inside archives too.
pub fn assert_nowhere(project: &Project, value: &str) {
    let found = project.sh(&format!(
        r#"find . "$ROCSTACK_HOME" -type f ! -name token.txt | while read -r file; do
          if (zstd -dcf "$file" | gzip -dcf | grep -ac -e '{value}') &>/dev/null; then echo "$file"; fi
        done"#
    ));
    assert_eq!(found, "");
}

#[test]
fn a_secret_reaches_the_script_and_nothing_that_is_kept() {
    // A replay would take another test's image if that were the same.
    let project = project("touch $PREFIX/kept");
    project.write(".gitignore", "cache\nout\nagain\n");
    project
        .run("build r.yaml")
        .code(2)
        .says("needs the secret LOGIN")
        .says("--secret LOGIN=FILE");
    project
        .run(&format!("build r.yaml --secret LOGIN={TOKEN}"))
        .code(2)
        .never_says(TOKEN);

    // The file lies in the layer's source, and is no part of it.
    project.write("token.txt", format!("{TOKEN}\r\n"));
    let given = "--secret LOGIN=token.txt";
    project
        .run(&format!(
            "run r.yaml {given} --cache-to ./cache --out out --verbose"
        ))
        .code(1)
        .says("Bearer ***")
        .never_says(TOKEN);
    let files = project.inside(given, "cat /opt/app/{length,files}");
    assert_eq!(files, format!("{}\nr.yaml", TOKEN.len()));
    project.run(&format!("verify r.yaml {given}")).code(0);
    assert_nowhere(&project, TOKEN);

    // Only a script that runs needs its secret, and another value is no reason to run it.
    project.sh("rm token.txt");
    project.forget();
    assert!(project.built("--cache ./cache --offline").is_empty());
    let project = project.with_env("LOGIN", "another-value");
    assert!(project.built("").is_empty());

    // A stranger's bundle could name any variable.
    project.forget();
    project.run("replay out").code(2).says("--secret LOGIN");
    let project = project.with_env("LOGIN", TOKEN);
    project.assert_replay_rebuilds("--secret LOGIN");
    assert_nowhere(&project, TOKEN);

    project.write(".env", format!("LOGIN={TOKEN}"));
    project
        .run("run r.yaml --out out")
        .code(1)
        .says("would hold the secret LOGIN, in .env");
    assert!(!project.path("out/replay.tar.gz").exists());
}

#[test]
fn a_layer_that_holds_its_secret_is_refused() {
    for (value, script, file) in [
        (
            TOKEN,
            "echo \"password $LOGIN\" >$PREFIX/netrc",
            "/opt/app/netrc",
        ),
        (TOKEN, "ln -s /run/$LOGIN $PREFIX/link", "/opt/app/link"),
        ("x7Zq9", "touch $PREFIX/$LOGIN.lock", "/opt/app/***.lock"),
    ] {
        let project = project(script).with_env("LOGIN", value);
        project
            .run("build r.yaml --verbose --cache-to ./cache")
            .code(3)
            .says("the secret LOGIN")
            .says(file)
            .never_says(value);
        assert_nowhere(&project, value);
    }
}

#[test]
fn the_engine_does_not_store_a_secret() {
    let project = project("until [ -e /tmp/go ]; do : >/tmp/waiting; sleep 0.1; done");
    let project = project.with_env("LOGIN", TOKEN);
    let build = project.spawn("build r.yaml");
    let mut id = String::new();
    wait_until("the script runs", || {
        id = project.running_containers().concat();
        let look = project
            .command(&format!("docker exec {id} ls /tmp/waiting"))
            .output();
        look.unwrap().status.success()
    });
    let stored = project.sh(&format!(
        "docker inspect {id}; docker exec {id} bash -c 'cat /tmp/.rocstack/secrets; : >/tmp/go' || true"
    ));
    assert!(build.wait_with_output().unwrap().status.success());
    assert!(stored.contains("PREFIX=/opt/app") && !stored.contains(TOKEN));
}
