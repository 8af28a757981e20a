//! Which files of a folder make up a source.

use crate::support::Project;
use crate::support::servers::Registry;

fn project(path: &str) -> Project {
    Project::tiny(&format!(
        "layers: {{a: {{prefix: /opt/a, sources: {{s: {{path: {path}}}}}, run: 'cp -a . $PREFIX/s'}}}}\n\
         bench: {{suites: [{{name: s, launcher: none, command: 'touch made', artifacts: made}}]}}"
    ))
}

fn files(project: &Project) -> String {
    let listing = project.inside(
        "",
        "cd /opt/a/s; find . ! -type d ! -name '.git*' -printf '%P\n'",
    );
    let mut names: Vec<&str> = listing.lines().collect();
    names.sort();
    names.join(" ")
}

#[test]
fn tracked_files_count_though_they_are_ignored() {
    let project = project("s");
    project.sh(r#"repository() { git init -q $1; (cd $1; echo '*.o' >.gitignore; touch forced.o junk.o; git add -f forced.o .gitignore; git commit -qm one); }
        repository s; repository s/module; repository s/loose; cd s; git add module 2>/dev/null; mkdir d e; touch d/f e/f deleted new; git add d deleted
        rm -r d deleted; ln -s e d"#);
    assert_eq!(
        files(&project),
        "d e/f forced.o loose/forced.o module/forced.o new"
    );
}

#[test]
fn a_repository_that_git_refuses_is_an_error_if_anything_is_ignored() {
    let project = project("s").with_env("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1");
    project.sh("git init -q s; touch s/a.o");
    assert_eq!(files(&project), "a.o");
    project.write("s/.gitignore", "*.o");
    project
        .run("build r.yaml")
        .code(4)
        .says("ignored files")
        .says("safe.directory");
}

#[test]
fn a_rule_from_above_does_not_empty_a_source() {
    let project = project("vendor/lib");
    project.sh(
        "git init -q .; mkdir -p vendor/lib; touch vendor/lib/{a.c,a.o}; echo '*.o' >vendor/lib/.gitignore",
    );
    for rule in [
        "vendor/",
        "vendor/lib/*",
        "*",
        "vendor/lib/*\n!.gitignore",
        "*.o",
    ] {
        project.write(".gitignore", rule);
        assert_eq!(files(&project), "a.c", "{rule}");
    }
}

#[test]
fn rocstacks_output_is_never_a_source() {
    let mut project = project(".");
    project.store = project.path("store");
    project
        .sh("mkdir -p results/logs other; touch results/mine results/logs/mine other/report.json");
    let expected = "other/report.json r.yaml results/logs/mine results/mine";
    project
        .run("run r.yaml --out results --cache-to cache")
        .code(0);
    assert_eq!(files(&project), expected);
    project
        .run("run r.yaml --out .")
        .code(0)
        .never_says("building");
    project
        .run("export r.yaml --oci image.tar --dir prefixes")
        .code(0)
        .never_says("building");
    let registry = Registry::start();
    project
        .run(&format!(
            "push r.yaml {}/stack:1 --passed results",
            registry.address
        ))
        .code(0);
    assert_eq!(files(&project), expected);
}

#[test]
fn no_commands_output_is_a_source_whatever_its_name() {
    let project = Project::tiny(
        r#"params: {n: 1}
matrix: {v: [1, 2]}
layers: {a: {prefix: /opt/a, sources: {s: {path: .}}, run: 'cp -a . $PREFIX/s'}}
bench: {suites: [{name: s, launcher: none, gpus: 1, script: 'touch made; [[ ${{ n }} = 1 ]]', artifacts: made}]}"#,
    );
    let outside = Project::new();
    crate::support::fixtures::gpu_host(&outside, &[90010; 3]);
    let project = project.with_env("ROCSTACK_HOST_ROOT", outside.path("host"));
    project.sh(
        "mkdir -p nights/1/logs; touch nights/1/logs/2026-01-01.log; echo '<html>' >history.html",
    );
    for (command, code) in [
        ("run r.yaml --out nights/1", 0),
        ("run r.yaml --out nights/1 --lock pins", 0),
        ("run r.yaml --out nights/2 --baseline nights", 5),
        ("history nights", 5),
        ("history nights --html trends.txt", 5),
        ("compare nights/1 nights/2 --html changes.html", 5),
        ("replay nights/1/variants/01-1 --out again", 0),
        (
            "bisect r.yaml --set v=1 --vary n --values 1,2 --out steps",
            0,
        ),
        ("triage r.yaml --set v=1 --set n=2 --out triage", 5),
        ("export r.yaml --set v=1 --oci image", 0),
    ] {
        project.run(command).code(code);
    }
    project.sh("cp nights/2/variants/01-1/replay.tar.gz kept; cp -r triage copy; rm copy/trials/.gitignore");
    project.edit("r.yaml", "matrix: {v: [1, 2]}", "");
    assert_eq!(
        files(&project),
        "history.html nights/1/logs/2026-01-01.log r.yaml"
    );
}
