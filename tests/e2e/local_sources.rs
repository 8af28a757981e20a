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
