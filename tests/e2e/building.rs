//! What is rebuilt and what is not, what a build sees, and what ends up in a layer.

use crate::support::servers::Registry;
use crate::support::{Project, fixtures, layer, list};
use crate::support::{Ran, wait_until};

const CHAIN: &str = r#"params: {unused: 1, version: 7.10}
layers:
  tools: {prefix: /opt/tools, run: "echo tools >$PREFIX/f"}
  driver: {prefix: /opt/driver, run: "echo 1 >$PREFIX/abi"}
  lib:
    prefix: /opt/lib
    build_needs: [tools]
    run_needs: [driver]
    sources: {lib: {path: lib}}
    run: "test ! -e /opt/driver && grep -v '^#' code >$PREFIX/f && echo ${{ version }} >>$PREFIX/f"
    check: ["grep 1 /opt/driver/abi"]
  app: {prefix: /opt/app, needs: [lib], run: "cp /opt/lib/f $PREFIX/"}
"#;

fn chain() -> Project {
    let project = Project::tiny(CHAIN);
    project.write("lib/code", "one\n");
    project
}

#[test]
fn an_edit_rebuilds_only_its_dependents() {
    let project = chain();
    assert_eq!(project.built(""), ["driver", "tools", "lib", "app"]);
    assert_eq!(
        project.inside("", "cat /opt/app/f; ls /opt"),
        "one\n7.10\napp\ndriver\nlib"
    );
    assert!(project.built("").is_empty());

    project.write("lib/code", "two\n");
    let plan = project.json("plan r.yaml");
    assert_eq!(
        layer(&plan, "lib")["reasons"][0],
        "source lib: code changed"
    );
    assert!(layer(&plan, "lib")["last_build_seconds"].as_f64().unwrap() > 0.0);
    assert_eq!(layer(&plan, "app")["reasons"][0], "waits on lib");
    assert_eq!(layer(&plan, "tools")["status"], "cached");
    let ran = project
        .run("build r.yaml --json")
        .code(0)
        .says("building: source lib: code changed")
        .says("beneath it: lib changed");
    assert_eq!(
        crate::support::with_status(&ran.json(), "built"),
        ["lib", "app"]
    );

    project.write("lib/code", "# the same bytes come out\ntwo\n");
    assert_eq!(project.built(""), ["lib"]);
    project.edit("r.yaml", "echo tools", "echo  tools");
    assert_eq!(project.built(""), ["tools"]);
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn a_change_to_what_only_ships_beside_a_layer_does_not_rebuild_it() {
    let project = chain();
    project.built("");
    project.edit("r.yaml", "echo 1 >", "echo 1.1 >");
    assert_eq!(project.built(""), ["driver", "app"]);
    project.edit("r.yaml", "echo 1.1 >", "echo 2 >");
    let tag = format!("rocstack-test-{}", std::process::id());
    project
        .run(&format!("build r.yaml --tag {tag}"))
        .code(3)
        .says("a check of lib failed")
        .says("lib                  cached");
    assert_eq!(project.sh(&format!("docker images -q {tag}")), "");
    project.run("exec r.yaml -- true").code(3);
}

#[test]
fn what_a_build_cannot_observe_is_not_in_its_key() {
    let project = chain();
    let digest = project.digest("");
    project.sh("chmod 600 lib/code; touch -d 2001-01-01 lib/code; mv lib moved; mkdir moved/empty moved/.git; echo x >moved/.git/HEAD");
    project.edit("r.yaml", "path: lib", "path: moved");
    project.edit("r.yaml", "  tools:", "  # A comment.\n\n  renamed:");
    project.edit("r.yaml", "[tools]", "[renamed]");
    project.edit(
        "r.yaml",
        "prefix: /opt/app, needs: [lib]",
        "needs: [lib], prefix: /opt/app/, check: 'true'",
    );
    project.write(
        "r.yaml",
        format!("\u{feff}{}", project.read("r.yaml").replace('\n', "\r\n")),
    );
    assert!(project.built("--set unused=2 --jobs 7").is_empty());
    assert_eq!(project.digest(""), digest);

    project.sh("chmod +x moved/code");
    assert_eq!(project.built(""), ["lib"]);
    assert_eq!(project.built("--set version=7.1"), ["lib", "app"]);
    project.sh("cp -p moved/code before; sleep 0.1; \"$ROCSTACK\" build r.yaml; echo eno >moved/code; touch -r before moved/code");
    assert_eq!(
        project.built(""),
        ["lib", "app"],
        "an edit that keeps the size and the time"
    );
}

#[test]
fn a_source_that_holds_the_recipe_is_not_changed_by_running_it() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, sources: {s: {path: .}}, run: 'ls -A >$PREFIX/f'}}\nbench: {suites: [{name: s, command: 'true', launcher: none}]}",
    );
    project.write(".gitignore", "*.o\n");
    project.run("run r.yaml").code(0);
    project.write("x.o", "");
    assert!(project.built("").is_empty());
}

#[test]
fn two_empty_stores_give_the_same_image() {
    let system = "  etc: {run: 'echo $SOURCE_DATE_EPOCH $TZ $(umask) $HOSTNAME >/etc/made; rm /etc/gone'}\nimage: {layers: [etc, app]}";
    let [one, other] = [(); 2].map(|()| chain());
    [&one, &other]
        .iter()
        .for_each(|project| project.recipe(&format!("{CHAIN}{system}")));
    let digest = other.sh(
        r#"umask 077; chmod -R go= .; TZ=Asia/Kathmandu LANG=de_DE "$ROCSTACK" build r.yaml --json -j 1"#,
    );
    assert!(digest.contains(&one.digest("-j 4")));
    assert_eq!(
        one.inside("", "cat /etc/made"),
        "1704067200 UTC 0022 rocstack"
    );
    assert_eq!(one.json("verify r.yaml")["reproducible"], true);
}

#[test]
fn a_build_is_cut_off_from_the_host() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, run: 'env >$PREFIX/env; ls /sys/class/net >$PREFIX/net'}}",
    );
    let project = project
        .with_env("MPI_HOME", "/ambient")
        .with_env("ROCM_PATH", "/ambient")
        .with_env("https_proxy", "http://127.0.0.1:9/ambient");
    let env = project.inside("", "cat /opt/a/env");
    assert!(!env.contains("ambient") && !env.contains("podman"), "{env}");
    assert!(!project.inside("", "cat /opt/a/net").contains("eth"));
    project.recipe("layers: {a: {prefix: /opt/a, run: 'echo >/etc/stray'}}");
    project
        .run("build r.yaml")
        .code(3)
        .says("Read-only file system");
    project.recipe(
        "layers: {s: {run: 'mkdir /opt/a; echo >/opt/a/x'}, a: {prefix: /opt/a, needs: [s], run: 'true'}}",
    );
    project.run("build r.yaml").code(3).says("is not empty");
    project.edit("r.yaml", "needs", "run_needs");
    project
        .run("build r.yaml")
        .code(3)
        .says("is not empty in s");
}

#[test]
fn a_prefix_replaces_a_folder_of_the_base_only_once_that_is_removed() {
    let project = Project::tiny("layers: {a: {prefix: /opt/a, run: 'echo >$PREFIX/old'}}");
    let registry = Registry::start();
    let stack = format!("{}/stack:1", registry.address);
    project.run(&format!("push r.yaml {stack}")).code(0);
    project.write(
        "r.yaml",
        format!(
            "base: {{image: '{stack}'}}
layers:
  a: {{prefix: /opt/a, run: 'echo >$PREFIX/new'}}"
        ),
    );
    project
        .run("build r.yaml")
        .code(3)
        .says("remove it in a system layer");
    project.edit(
        "r.yaml",
        "  a: {",
        "  s: {run: rm -r /opt/a}\n  a: {needs: [s], ",
    );
    assert_eq!(project.inside("", "ls /opt/a"), "new");
    project.sh(&format!("docker rmi {stack}"));
}

#[test]
fn a_check_fails_anywhere_in_a_pipe_but_not_for_an_early_reader() {
    let project = Project::new();
    for (check, code) in [
        ("false | true", 3),
        ("false | true || true", 0),
        ("yes | grep -q y", 0),
        ("yes | grep -q y; false | true", 3),
        ("yes | grep -q y; (false | true); true", 3),
        ("yes | grep -q y; f() { false | true; }; f", 3),
        ("! yes | grep -q y", 3),
        ("if yes | grep -q y; then exit 1; fi", 3),
    ] {
        project.recipe(&format!("layers: {{a: {{check: '{check}'}}}}"));
        assert_eq!(project.run("build r.yaml").status, Some(code), "{check}");
    }
}

#[test]
fn a_prefix_never_replaces_a_link() {
    let rocm =
        "rocm: {run: 'mkdir /opt/rocm-7; echo hip >/opt/rocm-7/hip; ln -s rocm-7 /opt/rocm'}";
    let project = Project::new();
    project.write("install/f", "");
    for (layer, flags) in [
        ("{prefix: /opt/rocm/rccl, needs: [rocm], run: 'true'}", ""),
        (
            "{prefix: /opt/rocm/rccl, run_needs: [rocm], run: 'true'}",
            "",
        ),
        (
            "{prefix: /opt/rocm/rccl, needs: [rocm], run: 'true'}",
            "--prebuilt a=install",
        ),
        ("{prefix: /opt/rocm, needs: [rocm]}", ""),
    ] {
        project.recipe(&format!("layers: {{{rocm}, a: {layer}}}"));
        project
            .run(&format!("build r.yaml {flags}"))
            .code(3)
            .says("would replace the link");
    }
    project.recipe(&format!(
        "layers: {{{rocm}, a: {{prefix: /opt/rocm-7/rccl, needs: [rocm], run: 'true'}}}}"
    ));
    assert_eq!(project.inside("", "ls /opt/rocm/"), "hip\nrccl");
}

#[test]
fn a_system_layer_may_empty_tmp_and_change_any_folders_mode() {
    let project = Project::tiny(
        "layers: {a: {run: 'chmod 750 /usr; chown 5:6 /etc; rm /etc/gone; echo a >/root/a; find /tmp -mindepth 1 -delete'}}",
    );
    assert_eq!(
        project.inside(
            "",
            "stat -c %a:%u:%g /usr /etc; cat /root/a; ls /etc/gone || true"
        ),
        "750:0:0\n755:5:6\na"
    );
    project.recipe("layers: {a: {run: 'chmod 1777 /etc'}}");
    assert_eq!(project.inside("", "stat -c %a /etc"), "1777");
}

/// A change here changes every image's digest: raise `plan::key::VERSION` with it.
#[test]
fn golden_system_layer() {
    let project = Project::tiny(
        r#"layers:
  a:
    run: |
      mkdir -m 750 /opt/new; echo text >/opt/new/file; chown 12:34 /opt/new/file; chmod 2755 /opt/new/file
      ln /opt/new/file /opt/new/twin; ln -s new/file /opt/link; mkfifo /opt/pipe; rm /etc/gone; echo junk >/tmp/junk"#,
    );
    assert_eq!(
        crate::support::layer(&project.json("build r.yaml"), "a")["diff_id"],
        "sha256:e948b1b789ff05d926506ba4305b7e213e17eb3c05cde845416740dfa72df236"
    );
}

#[test]
fn a_layer_that_nothing_needs_is_named() {
    let project = Project::tiny(
        "layers: {tool: {prefix: /opt/t}, forgotten: {prefix: /opt/f}, a: {prefix: /opt/a, build_needs: [tool]}}",
    );
    project.write("install/f", "");
    for command in [
        "plan r.yaml",
        "build r.yaml",
        "build r.yaml --prebuilt a=install",
    ] {
        project
            .run(command)
            .code(0)
            .says("warning: the image leaves out forgotten, which nothing needs");
    }
}

#[test]
fn the_engines_race_for_a_snapshot_is_tried_again() {
    for request in ["/containers/create", "/images/load"] {
        let has_failed = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
        let flag = has_failed.clone();
        let engine = crate::support::servers::faulty_engine(move |line| {
            let fails =
                line.contains(request) && !flag.swap(true, std::sync::atomic::Ordering::SeqCst);
            fails.then_some("parent snapshot sha256:00 does not exist: not found")
        });
        let project = Project::tiny("layers: {a: {prefix: /opt/a, run: 'true'}}")
            .with_env("DOCKER_HOST", engine);
        assert_eq!(project.built(""), ["a"]);
        assert!(has_failed.load(std::sync::atomic::Ordering::SeqCst));
    }
}

#[test]
fn a_system_layer_holds_every_change() {
    let project = Project::tiny(
        r#"layers:
  a:
    run: |
      rm -r /etc/gone /etc/old && mkdir /etc/old && echo new >/etc/old/new
      cp -p /etc/same-size /tmp/was && echo two >/etc/same-size && touch -r /tmp/was /etc/same-size
      long=/usr/$(printf 'long%.0s' {1..50}) && mkdir $long && echo x >$long/$'caf\xe9'
      cp /usr/bin/id /usr/bin/able && chown 12:34 /usr/bin/able && chmod 4711 /usr/bin/able && setcap cap_net_raw+ep /usr/bin/able
      ln /usr/bin/able /etc/able && ln -s ../nowhere /etc/link"#,
    );
    let seen = project.inside("", r"ls /etc/gone /etc/old /tmp 2>&1 | grep -v 'No such'; cat /etc/same-size /usr/long*/$'caf\xe9'; [ /etc/able -ef /usr/bin/able ]; stat -c '%a %u:%g %Y' /etc/able; getcap /etc/able; stat -c %N /etc/link");
    assert_eq!(
        seen,
        "/etc/old:\nnew\n\n/tmp:\ntwo\nx\n4711 12:34 1704067200\n/etc/able cap_net_raw=ep\n'/etc/link' -> '../nowhere'"
    );
}

#[test]
fn a_system_layer_is_the_same_whether_it_is_cut_from_some_folders_or_from_the_whole_root() {
    let project = Project::tiny(
        r#"params: {more: ''}
layers:
  large: {run: 'mkdir -p /srv/{large,old,moved/in}; head -c 200M /dev/zero >/srv/large/file; echo >/srv/old/file'}
  a:
    needs: [large]
    run: |
      mkdir -p /srv/{one,two,empty} /opt/$'caf\xe9' && chown 5:6 /srv/{one,empty} && chmod 2750 /srv /srv/empty
      cp /usr/bin/id /srv/one/able && chown 12:34 /srv/one/able && chmod 4711 /srv/one/able && setcap cap_net_raw+ep /srv/one/able
      ln /srv/one/able /srv/two/able && ln /srv/one/able /opt/caf*/ && ln -s one /srv/two/link && mkfifo /srv/two/pipe
      ln -P /srv/two/link /srv/one/link && mkdir -p '/usr/own/[id]' && echo >'/usr/own/[id]/page'
      rm -r /srv/old && mv /srv/moved /srv/two && ${{ more }} true"#,
    );
    let entries = |flags: &str| {
        let blob =
            project.blob(&layer(&project.json(&format!("build r.yaml {flags}")), "a")["diff_id"]);
        project.sh(&format!(
            "tar --list -vv --xattrs --xattrs-include='*' --numeric-owner --file {blob:?} | grep -v ' top$'"
        ))
    };
    let whole = entries("--set 'more=>/top'");
    assert_eq!(entries(""), whole);
    for expected in [
        "srv/.wh.old",
        "srv/two/able link to opt/caf",
        "12/34",
        "security.capability",
        "srv/two/moved/in/",
        "srv/two/link link to srv/one/link",
    ] {
        assert!(whole.contains(expected), "{expected} is not in {whole}");
    }
}

#[test]
fn a_file_that_was_only_opened_for_writing_is_no_change_on_any_engine() {
    let project = Project::tiny(
        "layers: {a: {run: ': >>/etc/old/deep/file; : <>/etc/same-size; chmod u+r /etc/gone; echo >/opt/new'}}",
    );
    let blob = project.blob(&layer(&project.json("build r.yaml"), "a")["diff_id"]);
    assert_eq!(
        project.sh(&format!("tar --list --file {blob:?}")),
        "etc/\netc/old/\netc/old/deep/\nopt/\nopt/new"
    );
}

#[test]
fn exports_and_excludes_shape_the_image() {
    let project = Project::tiny(
        r#"layers:
  a: {prefix: /opt/a, run: "mkdir -p $PREFIX/share/doc; echo doc >$PREFIX/share/doc/x", env: {WHO: a}, paths: {SEARCH: [/opt/a]}}
  b: {prefix: /opt/b, needs: [a], run: "echo $WHO $SEARCH $(cat /opt/a/share/doc/x) >$PREFIX/saw", env: {WHO: b}, paths: {SEARCH: [/opt/b]}}
image: {exclude: ["/opt/*/share/doc"], env: {EXTRA: "x y"}, labels: {team: rccl}}"#,
    );
    assert_eq!(
        project.inside(
            "",
            "cat /opt/b/saw; echo $WHO $SEARCH $EXTRA; ls /opt/a/share"
        ),
        "a /opt/a doc\nb /opt/b:/opt/a x y"
    );
    assert_eq!(
        project.sh(r#"docker inspect -f '{{.Config.Labels.team}}' "$("$ROCSTACK" build r.yaml)""#),
        "rccl"
    );
}

#[test]
fn a_failed_layer_says_how_to_look_into_it() {
    let project = Project::tiny(
        "params: {n: 1}\nlayers: {a: {prefix: /opt/a, sources: {s: {path: s}}, run: 'seq 1000; echo broken ${{ n }}; exit 7'}}",
    );
    project.write("s/file", "source");
    let ran = project
        .run("build r.yaml --set n=2")
        .code(3)
        .says("status 7")
        .says("broken 2")
        .says("rocstack shell r.yaml --set n=2 --layer a");
    let log = ran
        .stderr
        .lines()
        .find_map(|line| line.split_once("the whole log is in "))
        .unwrap()
        .1;
    assert_eq!(
        std::fs::read_to_string(log)
            .unwrap()
            .lines()
            .filter(|line| line.parse::<u32>().is_ok())
            .count(),
        1000
    );
    assert_eq!(
        project.sh(r#"echo 'echo $PWD $PREFIX $(cat file)' | "$ROCSTACK" shell r.yaml --layer a"#),
        "/src/s /opt/a source"
    );
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn no_more_layers_build_at_once_than_there_are_jobs() {
    let project = held_layers(&[("a", ""), ("b", ""), ("c", "")]);
    let build = project.spawn("build r.yaml --jobs 1");
    for _ in 0..3 {
        release_builds(&project, 1);
    }
    Ran::from(build.wait_with_output().unwrap()).code(0);
}

#[test]
fn only_missing_layers_are_sent_to_the_engine() {
    let project = chain();
    project.built("");
    project.edit(
        "r.yaml",
        "cp /opt/lib/f",
        &format!(
            "echo {} >$PREFIX/own; cp /opt/lib/f",
            project.store.display()
        ),
    );
    project
        .run("build r.yaml")
        .code(0)
        .says("sending 1 of 4 layers");
}

#[test]
fn an_image_base_is_pinned_and_not_copied_without_need() {
    let project = Project::new();
    let name = format!("127.0.0.1:1/rocstack-test-base:{}", std::process::id());
    let import = |value: &str| {
        project.sh(&format!(
            "docker import -c 'ENV FROM={value}' {:?} {name}",
            fixtures::tiny_base()
        ))
    };
    let first = import("first");
    project.write(
        "r.yaml",
        format!("base: {{image: '{name}'}}\nlayers: {{a: {{prefix: /opt/a, run: 'echo $FROM >$PREFIX/f'}}}}"),
    );
    assert_eq!(project.inside("", "cat /opt/a/f"), "first");
    project.assert_base_is_not_copied_without_need("100k");
    let second = import("second");
    assert!(project.built("").is_empty());
    project.run("lock r.yaml --update base").code(0);
    assert_eq!(project.inside("", "cat /opt/a/f"), "second");
    project.forget();
    project.sh(&format!(
        "docker rmi {name} && docker rmi {first} {second} || true"
    ));
}

#[test]
fn verify_names_each_difference_and_its_likely_cause() {
    let project = Project::tiny(
        r#"layers:
  steady: {prefix: /opt/steady, run: "echo >$PREFIX/f"}
  shaky:
    prefix: /opt/shaky
    needs: [steady]
    run: |
      cd $PREFIX; echo same >same; date +%T.%N >stamp; touch only-$(date +%N)
      echo "objects in /tmp/build.$SRANDOM/obj" >where"#,
    );
    let result = project.run("verify r.yaml --json").code(1).json();
    assert_eq!(
        (
            &result["reproducible"],
            list(&layer(&result, "steady")["differing"]).len()
        ),
        (&false.into(), 0)
    );
    assert_eq!(list(&layer(&result, "shaky")["differing"]).len(), 4);
    let ran = project
        .run("verify r.yaml --layer shaky")
        .code(1)
        .says("only in the first build")
        .says("only in the second build");
    ran.says("/opt/shaky/stamp: content; it looks like a date")
        .says("/opt/shaky/where: content; it looks like a path");
    project.run("verify r.yaml --layer steady").code(0);
}

#[test]
fn a_new_machine_id_is_emptied() {
    let project = Project::tiny("layers: {a: {run: 'echo $RANDOM$RANDOM >/etc/machine-id'}}");
    assert_eq!(project.inside("", "stat -c %s /etc/machine-id"), "0");
    assert_eq!(project.json("verify r.yaml")["reproducible"], true);
}

#[test]
fn layers_that_build_at_once_share_the_jobs() {
    let project = held_layers(&[("a", ""), ("b", ""), ("c", "a, b")]);
    let build = project.spawn("build r.yaml --jobs 6");
    assert_eq!(release_builds(&project, 2), ["3", "3"]);
    assert_eq!(release_builds(&project, 1), ["6"]);
    Ran::from(build.wait_with_output().unwrap()).code(0);
}

/// Layers with these `needs`, whose builds wait for [`release_builds`].
fn held_layers(needs: &[(&str, &str)]) -> Project {
    let script = "echo $JOBS >/tmp/jobs; until [ -e /tmp/go ]; do sleep 0.1; done; rm /tmp/jobs; touch $PREFIX/f";
    let mut recipe = "image: {layers: [a, b, c]}\nlayers:\n".to_owned();
    for (name, needs) in needs {
        recipe +=
            &format!("  {name}: {{prefix: /opt/{name}, needs: [{needs}], run: '{script}'}}\n");
    }
    Project::tiny(&recipe)
}

/// Waits until exactly `count` builds are held, and lets them end. Returns their `$JOBS`.
fn release_builds(project: &Project, count: usize) -> Vec<String> {
    let mut held = Vec::new();
    wait_until("the builds are held", || {
        held.clear();
        for id in project.running_containers() {
            let jobs = project.sh(&format!(
                "docker exec {id} bash -c '[ -e /tmp/go ] || cat /tmp/jobs' || true"
            ));
            if jobs.parse::<u32>().is_ok() {
                held.push((id, jobs));
            }
        }
        held.len() >= count
    });
    assert_eq!(held.len(), count);
    for (id, _) in &held {
        project.sh(&format!("docker exec {id} touch /tmp/go || true"));
    }
    held.into_iter().map(|(_, jobs)| jobs).collect()
}

#[test]
fn only_a_layer_with_the_network_gets_this_machines_authorities() {
    let script = r#"cat "${SSL_CERT_FILE-/dev/null}" "${GIT_SSL_CAINFO-/dev/null}" >$PREFIX/seen"#;
    let project = Project::tiny(&format!(
        "layers: {{a: {{prefix: /opt/a, run: '{script}'}}, b: {{prefix: /opt/b, needs: [a], network: true, run: '{script}'}}}}"
    ));
    let site = project.sh("mkdir none; openssl req -x509 -newkey ed25519 -nodes -subj /CN=site -keyout key | tee site.crt");
    let project = project
        .with_env("SSL_CERT_FILE", "site.crt")
        .with_env("SSL_CERT_DIR", "none");
    assert_eq!(
        project.inside("", "cat /opt/a/seen; echo /; cat /opt/b/seen"),
        format!("/\n{site}\n{site}")
    );
}

#[test]
fn a_prefix_build_can_write_to_its_home() {
    for (home, seen) in [("/root", "/tmp"), ("/build/home", "/build/home")] {
        let project = Project::tiny(&format!(
            "layers:
  low: {{env: {{HOME: {home}, TMPDIR: /etc}}}}
  a: {{prefix: /opt/a, needs: low, run: 'touch ~/cache ${{TMPDIR-/tmp}}/scratch; echo ~ >$PREFIX/home'}}"
        ));
        assert_eq!(project.inside("", "cat /opt/a/home"), seen);
    }
}
