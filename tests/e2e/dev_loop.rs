//! Edits, `--incremental`, `--prebuilt` and `--timings`.

use rustix::process::Signal;

use crate::support::{Project, layer, signal};

#[test]
fn an_incremental_build_sees_only_changed_files_as_new() {
    let project = Project::tiny(
        r#"layers:
  a:
    prefix: /opt/a
    sources: {s: {path: s}}
    run: |
      for f in *.c; do [ $BUILD/$f.o -nt $f ] || { grep -v error $f; cp $f $BUILD/$f.o; echo $f >>$PREFIX/compiled; }; done
      ls >$PREFIX/sources; sleep 0.1"#,
    );
    project.sh("mkdir s; for f in a b c; do echo $f >s/$f.c; done");
    let compiled = || {
        project.inside(
            "--incremental --cache-to cache",
            "echo $(cat /opt/a/compiled) / $(cat /opt/a/sources)",
        )
    };
    assert_eq!(compiled(), "a.c b.c c.c / a.c b.c c.c");
    project.sh("echo B >s/b.c");
    assert_eq!(compiled(), "b.c / a.c b.c c.c");
    project.sh("rm s/c.c");
    assert_eq!(compiled(), "a.c b.c / a.c b.c");
    project.write("s/a.c", "error");
    project
        .run("build r.yaml --incremental")
        .code(3)
        .says("sending 1 changed file");
    project.write("s/a.c", "mended");
    assert_eq!(compiled(), "a.c b.c / a.c b.c");

    assert_eq!(
        layer(&project.json("build r.yaml --incremental"), "a")["unpinned"],
        "incremental"
    );
    assert_eq!(
        project.sh("ls cache/keys | wc -l"),
        "1",
        "only the base is shared"
    );
    assert_eq!(
        project.inside("", "echo $(cat /opt/a/compiled)"),
        "a.c b.c",
        "a clean build takes nothing from it"
    );
    assert_eq!(
        project.json("gc --max-size 0")["volumes"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn an_incremental_build_ships_nothing_unfinished_and_nothing_of_a_removed_file() {
    let project = Project::tiny(
        r#"layers:
  a:
    prefix: /opt/a
    sources: {s: {path: s}}
    run: |
      for f in *.c; do [ $BUILD/$f.o -nt $f ] || { cat $f; echo half-way >&2; . ./pause; echo end; } >$BUILD/$f.o; done
      cat $BUILD/*.o >$PREFIX/all"#,
    );
    project.sh("mkdir s; echo a >s/a.c; echo b >s/b.c; : >s/pause");
    let shipped = || project.inside("--incremental", "echo $(</opt/a/all)");
    assert_eq!(shipped(), "a end b end");
    project.sh("rm s/b.c");
    assert_eq!(shipped(), "a end");

    for (word, stop) in [
        ("failed", None),
        ("interrupted", Some(Signal::INT)),
        ("killed", Some(Signal::KILL)),
    ] {
        project.write("s/a.c", format!("{word}\n"));
        project.write("s/pause", stop.map_or("exit 1", |_| "sleep 600"));
        project.write("log", "");
        let mut job = project.spawn("build r.yaml --incremental --verbose 2>log");
        project.wait_for("log", "half-way");
        if let Some(stop) = stop {
            signal(&job, stop);
        }
        assert!(!job.wait().unwrap().success());
        project.write("s/pause", "");
        assert_eq!(shipped(), format!("{word} end"));
    }
}

#[test]
fn a_prebuilt_install_must_pass_the_layers_checks() {
    let project = Project::tiny(
        r#"layers:
  compiler: {prefix: /opt/compiler, run: exit 1}
  mpi: {prefix: /opt/mpi, build_needs: [compiler], run: exit 1, paths: {PATH: [/opt/mpi/bin]}, check: ["info | grep rocm"]}
  app: {prefix: /opt/app, needs: [mpi], run: "info >$PREFIX/f"}"#,
    );
    project.sh("mkdir -p mine/bin; printf '#!/bin/bash\necho plain' >mine/bin/info; chmod +x mine/bin/info");
    project
        .run("build r.yaml --prebuilt mpi=mine")
        .code(3)
        .says("a check of mpi failed");
    project.edit("mine/bin/info", "plain", "rocm");
    project
        .run("build r.yaml --prebuilt mpi=mine --cache-to cache")
        .code(0)
        .says("unpinned (prebuilt)");
    assert_eq!(
        project.inside("--prebuilt mpi=mine", "cat /opt/app/f"),
        "rocm"
    );
    assert_eq!(
        project.sh("ls cache/keys | wc -l"),
        "1",
        "only the base is shared"
    );
    project.run("build r.yaml --prebuilt mip=mine").code(2);
}

#[test]
fn an_incremental_build_follows_a_link_and_distrusts_a_restored_store() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, sources: {s: {path: s}}, run: '[ $BUILD/l -nt l ] || cp l $BUILD; cat $BUILD/l x y >$PREFIX/f'}}",
    );
    let seen = || project.inside("--incremental", "echo $(cat /opt/a/f)");
    project.sh("mkdir s; cd s; for name in a b x y; do echo $name >$name; done; ln -s a l");
    assert_eq!(seen(), "a x y");
    project.sh("ln -sf b s/l");
    assert_eq!(seen(), "b x y");
    project.sh(r#"cp -a "$ROCSTACK_HOME" saved; echo X >s/x"#);
    assert_eq!(seen(), "b X y");
    project.sh(r#"rm -r "$ROCSTACK_HOME"; mv saved "$ROCSTACK_HOME"; echo x >s/x; echo Y >s/y"#);
    assert_eq!(seen(), "b x Y");
}

#[test]
fn an_incremental_build_undoes_a_scripts_chmod_and_links() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, sources: {s: {path: s}}, run: 'stat -c %a%F x l >$PREFIX/f; chmod +x x; ln -sf x l'}}",
    );
    project.sh("mkdir s; cd s; echo 1 | tee x l y");
    project.built("--incremental");
    project.write("s/y", "2");
    assert_eq!(
        project.inside("--incremental", "cat /opt/a/f"),
        "644regular file\n644regular file"
    );
}

#[test]
fn an_edit_costs_the_store_little_and_is_whole_in_the_bundle() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, sources: {s: {path: s}}, run: 'cp note $PREFIX; ls | tail -n 3 >>$PREFIX/note'}}
bench: {launcher: none, suites: [{name: show, command: cat /opt/a/note}]}",
    );
    project.sh(
        "mkdir s; for n in {1..200}; do head -c 100k /dev/urandom >s/$n; done; echo one >s/note",
    );
    let stored = || -> u64 {
        let bytes = project.sh(r#"du --summarize --bytes "$ROCSTACK_HOME" | cut -f 1"#);
        bytes.parse().unwrap()
    };
    project.run("run r.yaml --out out").code(0);
    let before = stored();
    project.sh("echo two >s/note; rm s/99");
    project.run("run r.yaml --out out").code(0).says("two");
    assert!(stored() - before < 5_000_000, "of a source of 20 MB");

    project.sh(
        "mkdir x y; tar -C x -xzf out/replay.tar.gz; tar -C y -xf x/sources/*.tar; diff -r s y",
    );
    project.run("gc").code(0);
    assert_eq!(project.built(""), [""; 0]);
    project.forget();
    project.sh("rm -r s");
    project
        .run("replay out/replay.tar.gz --out again")
        .code(0)
        .says("two");
}

#[test]
fn a_name_that_has_moved_or_gone_on_the_engine_is_put_back() {
    let project = Project::tiny(
        "name: moving-names
params: {file: right, variable: right}
layers: {a: {prefix: /opt/a, run: 'echo ${{ file }} >$PREFIX/f', env: {V: '${{ variable }}'}}}",
    );
    let build = |flags: &str| project.sh(&format!("$ROCSTACK build r.yaml {flags}"));
    let others = [build("--set file=wrong"), build("--set variable=wrong")];
    let tag = build("");
    let own = project.sh(&format!(
        r#"docker image inspect {tag} --format '{{{{join .RepoTags "\n"}}}}' | grep store-"#
    ));
    let latest = "rocstack/moving-names:latest";
    let mut changes = vec![format!("docker rmi {tag}"), format!("docker rmi {latest}")];
    for other in &others {
        for names in [
            tag.clone(),
            latest.to_owned(),
            format!("{own} {latest} {tag}"),
        ] {
            changes.push(format!(
                "for name in {names}; do docker tag {other} $name; done"
            ));
        }
    }
    for change in changes {
        project.sh(&change);
        build("");
        for name in [&tag, latest] {
            let show = "bash -c 'echo $(</opt/a/f) $V'";
            let seen = project.sh(&format!("docker run --rm --network none {name} {show}"));
            assert_eq!(seen, "right right", "{name} after {change}");
        }
    }
}

#[test]
fn timings_come_after_a_failure_too_and_leave_the_result_alone() {
    let project = Project::tiny("layers: {slow: {prefix: /opt/a, run: 'sleep 1; exit 1'}}");
    let chart = project.sh("! $ROCSTACK build r.yaml --timings --json 2>&1 >result");
    let row = chart
        .lines()
        .rfind(|line| line.contains("running its script"));
    let words: Vec<&str> = row.unwrap().split_whitespace().collect();
    assert!(
        words[1].parse::<f64>().unwrap() >= 1.0 && words[2] == "slow",
        "{chart}"
    );
    serde_json::from_str::<serde_json::Value>(&project.read("result")).unwrap();
}
