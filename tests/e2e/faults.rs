//! What a CI runner does to a job: kills, crowds and full disks. These are seeded by
//! `ROCSTACK_TEST_SEED`, and `ROCSTACK_TEST_FAULTS=full` gives the long form.

use std::process::Child;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use rustix::process::Signal;

use crate::support::runtimes::also_natively;
use crate::support::servers::Registry;
use crate::support::{Project, Ran, random, signal, wait_until, with_status};

const THREE: &str = "params: {v: 0}
layers:
  system: {run: 'echo faults >/etc/made; rm /etc/gone'}
  a: {prefix: /opt/a, needs: [system], sources: {s: {path: s}}, run: 'cp * $PREFIX; seq ${{ v }} 300000 >$PREFIX/f'}
  b: {prefix: /opt/b, needs: [a], run: 'head -n 1 /opt/a/f >$PREFIX/f', check: ['test -s /opt/b/f']}";

/// With images that no other `test` has.
fn three(test: &str) -> Project {
    let project = Project::tiny(&THREE.replace("faults", test));
    project.write("s/source", "text");
    project
}

fn quick_or_full<T>(quick: T, full: T) -> T {
    if std::env::var("ROCSTACK_TEST_FAULTS").is_ok_and(|form| form == "full") {
        full
    } else {
        quick
    }
}

/// A job that is alive, with a container, until it is stopped.
struct Alive(Child);

impl Alive {
    fn start(project: &Project) -> Self {
        let _ = std::fs::remove_file(project.path("alive"));
        let job = project.spawn("exec r.yaml -- bash -c 'echo up; sleep 9999' >alive");
        wait_until("the job runs", || {
            std::fs::read_to_string(project.path("alive")).is_ok_and(|said| said == "up\n")
        });
        Self(job)
    }

    fn stop(mut self) {
        assert!(
            self.0.try_wait().unwrap().is_none(),
            "a live job lost its container"
        );
        signal(&self.0, Signal::TERM);
        assert_eq!(self.0.wait().unwrap().code(), Some(130));
    }
}

#[test]
fn after_a_kill_at_any_moment_the_next_job_is_right_and_cleans_up() {
    let (project, neighbour, registry, mut random) =
        (three("kill"), three("kill"), Registry::start(), random());
    let digests = [0, 1].map(|v| neighbour.digest(&format!("--set v={v}")));
    let other_stores_job = Alive::start(&neighbour);
    let (mut kills, mut usual) = (0, [3000, 700, 250].map(Duration::from_millis));
    for round in 0.. {
        if kills == quick_or_full(9, 200) {
            break;
        }
        let v = round % 2;
        let (build, image) = (
            format!("build r.yaml --set v={v}"),
            format!("{}/r{round}", registry.address),
        );
        let push = format!("push r.yaml --set v={v} {image}");
        let (before, victim) = match round % 3 {
            0 => ("gc --max-size 0", build.as_str()),
            1 => (build.as_str(), push.as_str()),
            _ => (build.as_str(), "gc --max-size 0"),
        };
        project.run(before).code(0);
        // `gc` would wait for it.
        let own_job = (round % 3 == 1).then(|| Alive::start(&project));
        let (mut job, started) = (project.spawn(victim), Instant::now());
        let moment = usual[round % 3].mul_f64(1.1 * random.random::<f64>());
        while started.elapsed() < moment && job.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        job.kill().unwrap();
        // The moments stretch until one comes too late, so they cover a whole job on any machine.
        let is_killed = job.wait().unwrap().code().is_none();
        usual[round % 3] = if is_killed {
            usual[round % 3].mul_f64(1.05)
        } else {
            started.elapsed()
        };
        kills += usize::from(is_killed);

        let case = format!("round {round}, {victim}");
        // A job's folder that holds nothing could be one that is just being made, so it stays for a day.
        project
            .sh(r#"cd "$ROCSTACK_HOME"; rm -f native-*/jobs/*/new; rmdir native-*/jobs/* || true"#);
        assert_eq!(
            project.digest(&format!("--set v={v}")),
            digests[v],
            "{case}"
        );
        assert_eq!(project.leftovers().len(), own_job.iter().count(), "{case}");
        assert_eq!(
            project.inside(&format!("--set v={v}"), "cat /opt/b/f /opt/a/source"),
            format!("{v}\ntext"),
            "{case}"
        );
        if let Some(job) = own_job {
            assert_eq!(project.json(&push)["config_digest"], digests[v], "{case}");
            project.sh(&format!(
                "skopeo copy --quiet --src-tls-verify=false docker://{image} dir:pulled"
            ));
            job.stop();
        }
    }
    other_stores_job.stop();
}

#[test]
fn sixteen_jobs_on_one_store_build_each_layer_once() {
    let (project, mut random) = (three("crowd"), random());
    let start = |n| {
        std::thread::sleep(Duration::from_millis(random.random_range(0..150)));
        project.spawn(&if n % 5 == 3 {
            "gc".to_owned()
        } else {
            format!("build r.yaml --json --set v={}", n % 2)
        })
    };
    let jobs: Vec<_> = (0..16).map(start).collect();
    let results = jobs
        .into_iter()
        .map(|job| Ran::from(job.wait_with_output().unwrap()).code(0));
    let mut built: Vec<_> = results
        .filter(|ran| ran.stdout.starts_with('{'))
        .flat_map(|ran| with_status(&ran.json(), "built"))
        .collect();
    built.sort();
    assert_eq!(built, ["a", "a", "b", "b", "system"]);
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn a_full_disk_says_so_and_harms_nothing() {
    struct Small<'a>(&'a Project);
    impl Small<'_> {
        fn as_root(&self, command: &str) {
            self.0.sh(&format!(
                r#"mkdir -p "$ROCSTACK_HOME"; $([ $UID = 0 ] || echo sudo) {command} "$ROCSTACK_HOME""#
            ));
        }
    }
    impl Drop for Small<'_> {
        fn drop(&mut self) {
            self.0.run("gc --max-size 0");
            self.as_root("umount --lazy");
        }
    }
    let (project, expected, mut random) = (three("full"), three("full").digest(""), random());
    let disk = Small(&project);
    disk.as_root("mount -t tmpfs -o size=4k none");
    let leave_free = |kibibytes: u64| {
        let used: u64 = project
            .sh(r#"df --output=used "$ROCSTACK_HOME" | tail -n 1"#)
            .parse()
            .unwrap();
        disk.as_root(&format!(
            "mount -o remount,size={}k",
            (used + kibibytes).max(4)
        ));
    };
    let assert_full = |ran: Ran| {
        ran.code(4)
            .says("No space left on device")
            .says("free some space")
    };
    for room in [0, 4, 12, 4000, 12_000] {
        leave_free(room);
        assert_full(project.run("build r.yaml"));
    }
    leave_free(100_000);
    project.sh("sed '/^layers/,$d' r.yaml >base.yaml; $ROCSTACK build base.yaml");
    let mut room = 0;
    let ran = loop {
        leave_free(room);
        match project.run("--json build r.yaml") {
            ran if ran.status == Some(0) && room > 0 => break ran,
            ran => assert_full(ran),
        };
        room +=
            random.random_range(4..=4 + room / quick_or_full(1, 4)) + room / quick_or_full(1, 8);
    };
    assert_eq!(ran.json()["image"]["config_digest"], expected);
    assert_eq!(project.inside("", "cat /opt/b/f"), "0");
    // Each page more lets a container's start get one step further.
    for room in (0..).step_by(4) {
        leave_free(room);
        match project.run("exec r.yaml -- true") {
            ran if ran.status == Some(0) => break,
            ran => assert_full(ran),
        };
    }
    assert_eq!(project.leftovers(), [""; 0]);
}

#[test]
fn damage_to_any_file_of_the_store_never_gives_a_wrong_image() {
    let (project, mut random) = (three("damage"), random());
    let expected = project.digest("");
    for _ in 0..quick_or_full(8, 80) {
        let files = project.sh(r#"find "$ROCSTACK_HOME"/{blobs,records} -type f -size +0 | sort"#);
        let files = Vec::from_iter(files.lines());
        let file = files[random.random_range(0..files.len())];
        if random.random() {
            std::fs::remove_file(file).unwrap();
        } else {
            let (mut bytes, time) = (
                std::fs::read(file).unwrap(),
                std::fs::metadata(file).unwrap().modified().unwrap(),
            );
            let at = random.random_range(0..bytes.len());
            bytes[at] ^= 1 << random.random_range(0..8);
            std::fs::write(file, bytes).unwrap();
            std::fs::File::open(file)
                .unwrap()
                .set_modified(time)
                .unwrap();
        }
        // With the engine's images gone, every layer has to be read.
        project.remove_images();
        assert_eq!(project.digest(""), expected, "{file}");
        assert_eq!(
            project.inside("", "cat /opt/b/f /opt/a/source; grep -c . /opt/a/f"),
            "0\ntext300001",
            "{file}"
        );
    }
}

#[test]
fn a_name_that_an_engine_leaves_out_is_never_lost_in_silence() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, run: 'mkdir $PREFIX/sys; echo kept >$PREFIX/sys/f'}}",
    );
    if project.is_on_podman() {
        project
            .run("build r.yaml")
            .code(3)
            .says("Podman cannot hand over /opt/a/sys");
    } else {
        assert_eq!(project.inside("", "cat /opt/a/sys/f"), "kept");
    }
}

#[test]
fn odd_files_come_out_of_a_prefix_as_they_went_in() {
    let size = quick_or_full(70_000_000u64, 8_700_000_000);
    let project = Project::tiny(&format!(
        r#"layers:
  odd:
    prefix: /opt/deep/odd
    run: |
      cd $PREFIX && long=$(printf 'n%.0s' {{1..200}}) && mkdir -p a/$long a.b empty
      echo x >a/$long/$'caf\xe9' && ln a/$long/$'caf\xe9' a.b/second && ln a.b/second Z && ln -s a/$long link
      cp /usr/bin/id able && chown 12:34 able && chmod 6711 able && setcap cap_net_raw+ep able && mkfifo pipe
      head -c {size} /dev/zero >big && echo end >>big"#
    ));
    let script = r"cd /opt/deep/odd; cat link/$'caf\xe9'; [ Z -ef link/caf* -a Z -ef a.b/second -a -p pipe -a -d empty ]
        stat -c '%a %u:%g' able; getcap able; stat -c %s big; tail -c 4 big";
    assert_eq!(
        project.inside("", script),
        format!("x\n6711 12:34\nable cap_net_raw=ep\n{}\nend", size + 4)
    );
}

also_natively!(
    after_a_kill_at_any_moment_the_next_job_is_right_and_cleans_up,
    sixteen_jobs_on_one_store_build_each_layer_once,
    a_full_disk_says_so_and_harms_nothing,
    damage_to_any_file_of_the_store_never_gives_a_wrong_image,
    odd_files_come_out_of_a_prefix_as_they_went_in,
);
