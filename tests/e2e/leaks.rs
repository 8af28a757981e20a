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

/// Every file under these folders, and in the archives there, that has `needle` in its name or its content.
fn holders(project: &Project, folders: &str, needle: &str) -> String {
    project.sh(&format!(
        r#"find {folders} -name '*{needle}*'
        find {folders} -type f | while read -r file; do
          if [[ $file == *.tar ]]; then mkdir -p "$file.d"; tar -C "$file.d" -xf "$file" 2>/dev/null || true; fi
        done
        find {folders} -type f | while read -r file; do
          count=$({{ gzip -dcf "$file"; zstd -dcq "$file"; }} 2>/dev/null | grep -ac {needle} || true)
          [[ $count == 0 ]] || echo "$file"
        done"#
    ))
}

#[test]
fn a_token_that_comes_by_any_route_leaves_by_none() {
    let project = Project::tiny(
        r#"params: {api_token: none, login: none, index: none, pin: none}
layers:
  a:
    prefix: /opt/a
    sources:
      replaced: {git: "https://me:${{ pin }}@127.0.0.1:1/x.git", rev: "0000000000000000000000000000000000000000"}
    run: |
      echo ${{ api_token }} ${{ index }} http://me:${{ login }}@127.0.0.1/ http://me:Zq7xwritten/+@127.0.0.1/
      touch $PREFIX/routes
      [[ ! -e fail ]]
bench:
  launcher: none
  env: {FROM_PARAM: "${{ api_token }}"}
  suites:
    - name: s
      artifacts: [dump, "*.txt"]
      expect: {no_output: FROM_PARAM}
      script: touch ${{ api_token }}.txt {LOGDIR}/${{ api_token }}; env >dump; env >{LOGDIR}/dump; env; echo ${{ api_token }}"#,
    )
    .with_env("PASSED_SECRET", "Zq7xpassed")
.with_env("ROCSTACK_LOG", "trace")
    .with_env("GITHUB_STEP_SUMMARY", "kept/summary.md");
    project.sh("mkdir kept tree");
    let recipe = "r.yaml --source replaced=tree --set api_token=Zq7xparam --set login=Zq7xlogin --set pin=Zq7x \
        --set index=https://me:Zq7xindex@127.0.0.1/simple";
    let variables = "-e MY_PASSWORD='Zq7x<&\"quoted' --env URL=\"http://me:u'Zq7xurl/1@127.0.0.1/\" --env PASSED_SECRET \
        --sweep SWEPT_TOKEN=Zq7xswept1,Zq7xswept2";
    let run = |command: String, code| project.run(&command).code(code).never_says("Zq7x");
    run(
        format!("run {recipe} {variables} -v --out kept/out --cache-to kept/cache"),
        1,
    )
    .says("MY_PASSWORD=***");
    run(
        format!("run {recipe} {variables} --json --out kept/json"),
        1,
    );
    for command in ["run --dry-run", "run --list --json"] {
        run(format!("{command} {recipe} {variables}"), 0);
    }
    for command in [
        "plan",
        "inspect --json",
        "inspect --provenance",
        "export --oci kept/image.tar",
    ] {
        run(format!("{command} {recipe}"), 0);
    }
    for cache in [
        "me:Zq7xcache@127.0.0.1:1/c",
        "http://me:Zq7xcache@127.0.0.1:1/c",
    ] {
        project
            .run(&format!("run {recipe} --cache {cache} --out kept/cached"))
            .never_says("Zq7x");
    }
    run(
        format!("run {recipe} --mistyped=http://me:Zq7xtypo@127.0.0.1/"),
        2,
    );

    run(
        format!(
            "bisect {recipe} --vary index --values http://u:Zq7xgood1@h/,http://u:Zq7xbad12@h/ --out kept/steps"
        ),
        5,
    );

    // What was hidden is asked for again.
    run("replay kept/out".to_owned(), 2).says("needs the secret");
    run(
        format!("replay kept/out --set api_token=Zq7xparam {variables} --out kept/again"),
        1,
    )
    .says("the image is the recorded one");
    run("run kept/image.tar".to_owned(), 2).says("--set api_token=VALUE");
    run(
        "run kept/image.tar --set api_token=Zq7xother --out kept/published".to_owned(),
        1,
    );

    project.write("tree/fail", "");
    run(format!("run {recipe} --out kept/failed"), 3);
    project.sh("rm tree/fail");
    project.edit(
        "r.yaml",
        "[[ ! -e fail ]]",
        "echo ${{ api_token }} >$PREFIX/netrc",
    );
    run(format!("build {recipe} --cache-to kept/cache"), 3).says("/opt/a/netrc");
    project.edit(
        "r.yaml",
        "echo ${{ api_token }} >$PREFIX/netrc",
        "true\nimage: {env: {INDEX: '${{ index }}'}}",
    );
    run(format!("build {recipe}"), 2).says("INDEX has a password");

    assert_eq!(holders(&project, r#"kept "$ROCSTACK_HOME""#, "Zq7x"), "");
    assert_ne!(holders(&project, "kept", "hidden:api_token"), "");
}

#[test]
fn a_replay_builds_the_same_image_once_it_has_the_secret_again() {
    let project = Project::tiny(
        r#"params: {token: none}
layers: {a: {prefix: /opt/a, run: "[[ ${{ token }} == *-right ]]; touch $PREFIX/again"}}
bench: {suites: [{name: s, launcher: none, command: "false"}]}"#,
    );
    project
        .run("run r.yaml --set token=Zq7x-right --out out")
        .code(1);
    project.forget();
    project.run("replay out").code(2).says("--set token=VALUE");
    project
        .run("replay out --set token=Zq7x-right --out again")
        .code(1)
        .says("the rebuilt image has the same digest")
        .never_says("no longer the same run");
    assert_eq!(holders(&project, "out again", "Zq7x"), "");
}

#[test]
fn a_short_password_does_not_ship_and_an_ordinary_url_is_left_alone() {
    let project = Project::tiny(
        r#"params: {index: "postgres://postgres:postgres@db"}
layers: {a: {prefix: /opt/a, run: "echo run postgres '${{ index }}' >$PREFIX/conf"}}
bench: {suites: [{name: s, launcher: none, script: "echo 'http://h/kv?key=size,12.5' | grep -x .*size,12.5"}]}"#,
    );
    project
        .run("build r.yaml --set index=https://u:Zq7x@h/")
        .code(3)
        .says("/opt/a/conf");
    project.run("run r.yaml --out out").code(0);
    project
        .run("replay out --out again")
        .code(0)
        .says("?key=size,12.5");
}

#[test]
fn the_debug_log_shows_requests_and_launches_without_their_secrets() {
    let project = Project::new().with_env("ROCSTACK_LOG", "debug");
    project.write("www/f", "data");
    let server = Files::serve(project.path("www"));
    project.recipe(&format!(
        r#"layers: {{a: {{prefix: /opt/a, sources: {{u: {{url: "{}/f?token=hunter2"}}}}, run: "cp f $PREFIX"}}}}
bench: {{suites: [{{name: s, launcher: none, command: "true"}}]}}"#,
        server.url
    ));
    project
        .run("run r.yaml --env API_TOKEN=hunter2hunter2")
        .code(0)
        .says(&format!("GET {}/f", server.url))
        .says("launching true")
        .never_says("hunter2");
    let project = project.with_env("ROCSTACK_LOG", "rocstack=loud");
    project.run("plan r.yaml").code(2).says("ROCSTACK_LOG");
}

#[test]
fn a_passed_token_that_the_arguments_repeat_is_in_no_report() {
    let project = Project::tiny("bench: {launcher: none, suites: [{name: s, bins: ['true']}]}")
        .with_env("HUB_TOKEN", "Zq7xpassed");
    project
        .run("run r.yaml --env HUB_TOKEN --args=--token=Zq7xpassed --out out")
        .code(0)
        .never_says("Zq7x");
    assert_eq!(holders(&project, "out", "Zq7x"), "");
}
