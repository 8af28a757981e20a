//! What other tools make of an image: `docker run`, `docker history` and `FROM`.

use crate::support::servers::Registry;
use crate::support::{Project, assert_verdicts};

const GREETER: &str = r#"name: greeter
layers:
  greeting: {prefix: /opt/greeting, run: "echo one >$PREFIX/word"}
image:
  entrypoint: [bash, -c, 'echo $UID $PWD $(cat word) $0']
  cmd: [default]
  user: "4321"
  workdir: /opt/greeting
  history: true
bench:
  suites: [{name: plain, command: [bash, -c, "echo bench in $PWD"], launcher: none}]"#;

#[test]
fn the_newest_image_is_latest_and_starts_as_its_recipe_says() {
    let project = Project::tiny(GREETER);
    let start =
        |arguments: &str| project.sh(&format!("docker run --rm rocstack/greeter {arguments}"));
    let first = project.json("build r.yaml")["image"]["tag"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(start(""), "4321 /opt/greeting one default");
    project.edit("r.yaml", "echo one", "echo two");
    project.run("build r.yaml").code(0);
    assert_eq!(start("given"), "4321 /opt/greeting two given");
    assert!(
        project
            .sh(&format!("docker run --rm {first}"))
            .contains("one")
    );
    project.edit("r.yaml", "echo two", "echo one");
    project.run("build r.yaml").code(0);
    assert!(start("").contains("one"));

    let history =
        project.sh("docker history --no-trunc --format '{{.CreatedBy}}' rocstack/greeter");
    assert!(
        history.lines().count() == 2 && history.lines().next().unwrap().contains("greeting"),
        "{history}"
    );
    project.forget();
    assert_eq!(project.sh("docker images --quiet rocstack/greeter"), "");
}

#[test]
fn an_entry_point_never_stands_in_for_a_bench() {
    let (registry, project) = (
        Registry::start(),
        Project::tiny(&GREETER.replace("name: greeter", "name: impostor")),
    );
    project.edit("r.yaml", "$PWD\"]", "$PWD; exit 3\"]");
    let name = format!("{}/greeter:1", registry.address);
    project.run(&format!("push r.yaml {name}")).code(0);
    for target in ["r.yaml", &name] {
        let report = project.run(&format!("run {target} --json")).code(1).json();
        assert_verdicts(&report, &[("plain", "fail", "3")]);
    }
}

#[test]
fn a_ci_job_names_the_recipe_that_it_is_for() {
    let project = Project::new();
    for (service, file, schema) in [
        (
            "github",
            ".github/workflows/rocstack.yml",
            "github-workflows",
        ),
        ("gitlab", ".gitlab-ci.yml", "gitlab-ci"),
    ] {
        project
            .run(&format!("init --ci {service} --recipe 'my stack.yaml'"))
            .code(0);
        assert!(project.read(file).contains("RECIPE: \"my stack.yaml\""));
        project.sh(&format!(
            "check-jsonschema --builtin-schema vendor.{schema} {file}"
        ));
    }
    project
        .run("init --ci gitlab")
        .code(2)
        .says("would overwrite");
    project
        .run("init other --ci gitlab --recipe '$HOME.yaml'")
        .code(2);
}

#[test]
fn an_image_that_cannot_start_fails_its_check() {
    let layer = r#"layers:
  a:
    prefix: /opt/a
    run: |
      cd $PREFIX; echo true >bare; echo '#!/bin/absent' >lost; cp /bin/true private; chmod +x *; chmod 700 private"#;
    let project = Project::new();
    let export = |image: &str| {
        project.recipe(&format!("{layer}\nimage: {image}"));
        project.run("export r.yaml --oci image.tar")
    };
    for (image, why) in [
        ("{user: nosuchuser}", "as nosuchuser"),
        ("{user: '0:nosuchgroup'}", "nosuchgroup"),
        ("{workdir: /opt/a/bare}", "in /opt/a/bare"),
        ("{entrypoint: [/opt/a/absent]}", "no program /opt/a/absent"),
        ("{cmd: [absent]}", "no program absent"),
        ("{cmd: [/opt/a/bare]}", "has no #! line"),
        ("{cmd: [/opt/a/lost]}", "/opt/a/lost"),
        ("{cmd: [/opt/a/private], user: 4321}", "may run"),
    ] {
        export(image).code(3).says("cannot start").says(why);
        assert!(!project.path("image.tar").exists());
    }
    // A server never ends, and a tool may fail for want of arguments.
    export("{cmd: [sleep, 600]}").code(0);
    export("{entrypoint: [/bin/false]}").code(0);
}
