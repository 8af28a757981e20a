//! Whatever `git clone --recursive` takes is a source.

use crate::support::Project;
use crate::support::servers::Files;

fn project(source: &str) -> Project {
    Project::tiny(&format!(
        "layers: {{a: {{prefix: /opt/a, sources: {{s: {source}}}, run: cp -r . $PREFIX}}}}
bench: {{suites: [{{name: s, launcher: none, gpus: 0, script: '! grep 3 /opt/a/f'}}]}}"
    ))
}

#[test]
fn a_repository_of_either_hash_is_fetched_and_bisected_under_git_3s_defaults() {
    for (own, default) in [("sha256", "sha1"), ("sha1", "sha256")] {
        let project = project("{git: repo, rev: main}");
        project.sh(&format!(
            "git init -qb main --object-format={own} repo; cd repo
            for n in 1 2 3; do echo $n >f; git add f; git commit -qm $n; git tag v$n; done"
        ));
        project.write(
            "config",
            "[safe]\nbareRepository = explicit\n[clone]\ndefaultRemoteName = up\n",
        );
        let (config, last) = (
            project.path("config"),
            project.sh("git -C repo rev-parse v3"),
        );
        let project = project
            .with_env("GIT_DEFAULT_HASH", default)
            .with_env("GIT_CONFIG_GLOBAL", config);
        let found = project.json("bisect r.yaml --vary s --good v1 --bad v3");
        assert_eq!(found["first_bad"], last);
    }
}

#[test]
fn a_submodule_comes_from_a_server_that_hands_out_only_its_branches() {
    let project = project("{git: top, rev: main, submodules: true}");
    // The first protocol refuses a commit that no branch or tag names.
    project.write(
        "config",
        "[protocol]\nversion = 0\n[protocol \"file\"]\nallow = always\n",
    );
    let config = project.path("config");
    let project = project.with_env("GIT_CONFIG_GLOBAL", config);
    project.sh(
        "git init -qb main sub; echo pinned >sub/f; git -C sub add f; git -C sub commit -qm one
        git init -qb main top; git -C top submodule -q add file://$PWD/sub; git -C top commit -qm one
        echo later >sub/f; git -C sub commit -qam two",
    );
    assert_eq!(project.inside("", "cat /opt/a/sub/f"), "pinned");
}

#[test]
fn part_of_a_repository_comes_from_a_plain_web_server() {
    let project = Project::new();
    project.sh("git init -qb main repo; cd repo; mkdir d
        for n in 1 2 3; do echo $n >d/f; git add d; git commit -qm $n; git tag v$n; done
        git update-server-info");
    let server = Files::serve(project.path("repo"));
    let source = format!("{{git: '{}/.git', rev: v2, subdirs: d}}", server.url);
    let project = self::project(&source);
    project.edit("r.yaml", "cp -r . ", "cp d/f ");
    assert_eq!(project.inside("", "cat /opt/a/f"), "2");
    let found = project.json("bisect r.yaml --vary s --good v1 --bad v3");
    assert_eq!(found["first_bad"].as_str().unwrap().len(), 40);
}
