//! The store under damage, kills and `gc`.

use rustix::process::Signal;

use crate::support::{Project, Ran, layer, list, signal, wait_until, with_status};

const TWO: &str = "layers:\n  a: {prefix: /opt/a, run: 'echo damage >$PREFIX/own; seq 99999 >$PREFIX/f'}\n  b: {prefix: /opt/b, needs: [a], run: 'echo $PWD >$PREFIX/f'}";

#[test]
fn damage_is_repaired_and_never_gives_a_wrong_image() {
    let project = Project::tiny(TWO);
    let first = project.json("build r.yaml");
    let blob = project.blob(&layer(&first, "a")["diff_id"]);
    let flip = format!("printf X | dd of={blob:?} bs=1 seek=9000 conv=notrunc status=none");
    let damages = [
        format!("rm {blob:?}"),
        flip.clone(),
        // As a failing disk does it: with the time unchanged, and noticed only when it is read.
        format!("touch -r {blob:?} was; {flip}; touch -r was {blob:?}"),
        format!(
            r#"sed -i 's/"size":/"size":1/' "$ROCSTACK_HOME"/records/layers/{}.json"#,
            &layer(&first, "a")["key"].as_str().unwrap()[7..]
        ),
    ];
    for damage in damages {
        project.sh(&damage);
        if damage.starts_with("touch") {
            project.remove_images();
        }
        let again = project.json("build r.yaml");
        assert_eq!(
            (with_status(&again, "built"), &again["image"]),
            (vec!["a".to_owned()], &first["image"]),
            "{damage}"
        );
    }
}

#[test]
fn a_stopped_build_leaves_nothing_and_a_killed_one_is_cleaned_up_later() {
    let project = Project::tiny("layers: {a: {prefix: /opt/a, run: 'echo started; sleep 600'}}");
    let start = || {
        project.sh(r#"rm -rf "$ROCSTACK_HOME/logs""#);
        let mut job = project.spawn("build r.yaml 2>said");
        wait_until("the build runs", || {
            assert!(
                job.try_wait().unwrap().is_none(),
                "{}",
                project.read("said")
            );
            project
                .sh(r#"cat "$ROCSTACK_HOME"/logs/* 2>/dev/null || true"#)
                .contains("started")
        });
        job
    };
    let job = start();
    project.run("doctor").code(0);
    assert!(
        !project.leftovers().is_empty(),
        "a live job's container stays"
    );
    signal(&job, Signal::INT);
    Ran::from(job.wait_with_output().unwrap()).code(130);
    assert_eq!(project.leftovers(), [""; 0]);

    let mut job = start();
    job.kill().and_then(|()| job.wait()).unwrap();
    assert!(!project.leftovers().is_empty());
    project.run("doctor").code(0);
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn gc_takes_the_least_recently_used_and_only_its_own() {
    let recipe =
        "params: {v: old}\nlayers: {a: {prefix: /opt/a, run: 'seq 200000 >$PREFIX/gc-${{ v }}'}}";
    let [project, neighbour] = [(); 2].map(|()| Project::tiny(recipe));
    let tag = neighbour.json("build r.yaml")["image"]["tag"].clone();
    ["new", "old", "new"]
        .iter()
        .for_each(|v| drop(project.built(&format!("--set v={v}"))));
    assert!(list(&project.json("gc")["blobs"]).is_empty());

    let budget = project.json("gc --dry-run")["kept_bytes"].as_u64().unwrap() - 1;
    let planned = project.json(&format!("gc --max-size {budget} --dry-run"));
    assert!(project.blob(&planned["blobs"][0]).exists());
    assert_eq!(
        project.json(&format!("gc --max-size {budget}"))["blobs"],
        planned["blobs"]
    );
    assert!(project.built("--set v=new").is_empty());
    assert_eq!(with_status(&project.json("plan r.yaml"), "build"), ["a"]);

    assert_eq!(project.json("gc --max-age 0s")["kept_bytes"], 0);
    assert_eq!(
        project.sh(&format!("docker images -q {tag} | sort -u | wc -l")),
        "1",
        "the neighbour's image stays"
    );
}

#[test]
fn an_unchanged_build_opens_no_source_and_starts_no_container_but_mends_its_tag() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, sources: {s: {path: s}}, run: 'cp * $PREFIX', check: 'true'}}",
    );
    project.write("s/source.c", project.store.display().to_string());
    // A file is taken on trust only if it is older than the clock's tick, as it is after any command.
    project.run("plan r.yaml").code(0);
    project.run("doctor").code(0);
    let traced = || {
        project
            .sh("strace -f -o calls -s 200 -e trace=open,openat,sendto,writev $ROCSTACK build r.yaml >tag");
        ["source.c", "/containers/create"].map(|sign| project.read("calls").contains(sign))
    };
    assert_eq!(traced(), [true, true]);
    assert_eq!(traced(), [false, false]);

    let shows_the_source = "docker run --rm $(<tag) ls /opt/a";
    project.sh("docker rmi $(<tag)");
    assert_eq!(
        (traced(), project.sh(shows_the_source).as_str()),
        ([false, false], "source.c")
    );
    project.remove_images();
    assert_eq!(
        (traced(), project.sh(shows_the_source).as_str()),
        ([false, false], "source.c")
    );
}

#[test]
fn a_newer_store_is_left_alone() {
    let project = Project::tiny("");
    project.sh(
        r#"mkdir "$ROCSTACK_HOME"; echo '{"format": 2, "id": "x"}' >"$ROCSTACK_HOME/store.json""#,
    );
    project.run("build r.yaml").code(4).says("upgrade rocstack");
    assert_eq!(project.sh(r#"ls "$ROCSTACK_HOME""#), "store.json");
}

#[test]
fn a_killed_export_leaves_no_file() {
    let project = Project::tiny("layers: {a: {prefix: /opt/a, run: 'echo >$PREFIX/f'}}");
    project.sh("mkdir out; $ROCSTACK export r.yaml --oci first.tar");
    // All else is in the store by now, so the first file to be synced is the archive, once it is written.
    project.sh("! strace -fyo calls -e trace=fsync -e inject=fsync:signal=KILL $ROCSTACK export r.yaml --oci out/image.tar");
    assert!(project.read("calls").contains("/project/out/"));
    assert_eq!(project.sh("ls -A out"), "");
}

#[test]
fn another_machines_job_is_left_alone_until_its_heartbeat_is_stale() {
    let project = Project::tiny("");
    // No lock shows here, as on a file system that keeps each node's locks to itself.
    project.sh(
        "mkdir -p $ROCSTACK_HOME/work/other; echo its-boot >$ROCSTACK_HOME/work/other/presence",
    );
    project.built("");
    assert_eq!(project.sh("ls $ROCSTACK_HOME/work"), "other");
    let gc = project.spawn("gc 2>said");
    project.wait_for("said", "other machines");
    project.sh("touch -d '-1 hour' $ROCSTACK_HOME/work/other/presence");
    Ran::from(gc.wait_with_output().unwrap()).code(0);
    assert_eq!(project.sh("ls $ROCSTACK_HOME/work"), "");
}
