//! `--slurm`, as a user who has one uid and no engine.

use std::process::Child;

use rustix::process::Signal;

use crate::hosts::{self, finish, hanging};
use crate::support::{Project, Ran, assert_verdicts, fixtures, list, signal, wait_until};

/// A folder that is `nobody`'s, with rocstack and `image.tar`.
fn login() -> Project {
    let (built, login) = (hosts::project(), Project::new());
    built
        .run(&format!(
            "export r.yaml --oci {:?}",
            login.path("image.tar")
        ))
        .code(0);
    login.sh("cp $ROCSTACK rocstack; chmod 755 ..; chown -R nobody ..");
    login.with_env("DOCKER_HOST", "unix:///nonexistent")
}

/// A login whose nodes cannot run containers natively, for they have nowhere to keep them.
fn login_with_apptainer() -> Project {
    login().with_env("ROCSTACK_SCRATCH", "/proc/nowhere")
}

fn start(login: &Project, command: &str) -> Child {
    let nobody = "env HOME=$PWD USER=nobody APPTAINER_CONFIGDIR=$PWD/config setpriv --reuid nobody --regid nogroup --clear-groups";
    login
        .command(&format!("exec {nobody} {command}"))
        .spawn()
        .unwrap()
}

fn run(login: &Project, command: &str) -> Ran {
    finish(start(login, command))
}

/// Slurm's record of the latest job.
fn state(login: &Project) -> String {
    login.sh("squeue --noheader --states=all --sort=i --format=%T | tail -n 1")
}

#[track_caller]
fn assert_clean(login: &Project, expected: &str) {
    wait_until("the job is over", || {
        login.sh("squeue --noheader").is_empty()
    });
    assert_eq!(state(login), expected);
    assert_eq!(login.sh("pgrep --list-full --uid nobody --runstates R,S,D 'faults|prte|mpirun|srun|agent.sh|docker-init' || true; ls $ROCSTACK_HOME/work"), "");
}

#[test]
fn real_rccl_runs_on_emulated_gpus() {
    for runtime in ["native", "docker"] {
        let login = login();
        let bench = format!(
            "./rocstack --json run image.tar --slurm --suite rccl --emulate --runtime {runtime}"
        );
        assert_verdicts(&run(&login, &bench).code(0).json(), &[("rccl", "pass", "")]);
        assert_clean(&login, "COMPLETED");
    }
}

#[test]
fn a_user_with_one_uid_and_no_engine_builds_dockers_image_in_a_job() {
    let recipe = r#"base: {debian: trixie}
layers:
  system: {packages: [cron, openmpi-bin], run: 'mkdir /srv/data; echo 1 >/srv/data/f; chown -R 12:34 /srv/data'}
  app:
    prefix: /opt/app
    needs: [system]
    run: cp -a /srv/data /usr/bin/crontab $PREFIX
bench: {ranks: 2, ranks_per_host: 1, suites: [{name: both, command: 'cat /opt/app/data/f'}]}
"#;
    let (built, login) = (fixtures::quickstart(), Project::new());
    built.write("r.yaml", recipe);
    built.write("base.yaml", "base: {debian: trixie}");
    let expected = built.digest("");
    built.json(&format!(
        "build base.yaml --lock r.lock --locked --cache-to {:?}",
        login.path("cache")
    ));
    login.write("r.yaml", recipe);
    login.write("r.lock", built.read("r.lock"));
    // The nodes cannot reach a mirror, so the packages are in the store already.
    login.sh(&format!(
        "mkdir -p $ROCSTACK_HOME/blobs/sha256; grep -oE '[0-9a-f]{{64}}' r.lock | while read -r blob; do
          cp -p {:?}/blobs/sha256/$blob $ROCSTACK_HOME/blobs/sha256 2>/dev/null || true; done",
        built.store
    ));
    login.sh("cp $ROCSTACK rocstack; chmod 755 ..; chown -R nobody ..");

    let bench = "./rocstack run r.yaml --slurm --locked --cache cache";
    let has_passed = |out: &str| {
        let report: serde_json::Value =
            serde_json::from_str(&login.read(&format!("{out}/report.json"))).unwrap();
        assert_verdicts(&report, &[("both", "pass", "")]);
        assert_eq!(report["hosts"], serde_json::json!(["node1", "node2"]));
        assert_eq!(report["image"]["config_digest"], expected);
        assert_clean(&login, "COMPLETED");
    };
    run(
        &login,
        &format!("sbatch --wait --nodes 2 --output batch.log --wrap '{bench} --out batch'"),
    );
    let log = login.read("batch.log");
    assert!(
        log.contains("running its script") && log.contains("1 pass"),
        "{log}"
    );
    has_passed("batch");

    login.edit("r.yaml", "$PREFIX", "$PREFIX/");
    run(
        &login,
        &format!("{bench} --slurm-arg --time=9 --out submitted"),
    )
    .code(0)
    .says("node1 builds the image");
    has_passed("submitted");
}

#[test]
fn apptainer_runs_an_exported_sif() {
    let (built, login) = (hosts::project(), Project::new());
    built
        .run(&format!(
            "export r.yaml --sif {:?} --compression zstd",
            login.path("a.sif")
        ))
        .code(0);
    login.sh("chmod 755 ..; chown -R nobody ..");
    let bench = "mpirun -np 2 --oversubscribe collbench all_reduce --backend mpi -b 1K -e 4K -f 4";
    run(
        &login,
        &format!("apptainer run --cleanenv --unsquash a.sif {bench}"),
    )
    .code(0)
    .says("Out of bounds values : 0 OK");
}

#[test]
fn a_checked_all_reduce_passes_through_sbatch_and_inside_an_allocation() {
    passes_through_sbatch_and_inside(&login(), "unpacking the image");
    passes_through_sbatch_and_inside(&login_with_apptainer(), "converted");
}

/// The first run says that it `prepares` the image.
fn passes_through_sbatch_and_inside(login: &Project, prepares: &str) {
    let bench =
        "./rocstack --json run image.tar --slurm --suite all-reduce,files --trace --ranks 6";
    let passes = |ran: Ran, out: &str| {
        let report = ran.code(0).json();
        assert_verdicts(
            &report,
            &[("all-reduce", "pass", ""), ("files", "pass", "")],
        );
        assert_eq!(report["hosts"], serde_json::json!(["node1", "node2"]));
        assert_eq!(report["runs"][0]["ranks"], 6);
        assert!((0..6).all(|rank| {
            list(&report["runs"][0]["trace"])
                .iter()
                .any(|total| total["rank"] == rank)
        }));
        assert_eq!(
            login.read(&format!("{out}/logs/02-files-bash/node2/rank-5")),
            "5\n"
        );
        assert_eq!(
            login.read(&format!("{out}/artifacts/02-files-bash/node2/made.txt")),
            "node2\n"
        );
        assert_clean(login, "COMPLETED");
    };
    passes(
        run(
            login,
            &format!("{bench} --slurm-arg --nodes=2 --out submitted"),
        )
        .says(prepares),
        "submitted",
    );
    passes(
        run(
            login,
            &format!("salloc --nodes 2 --ntasks 6 {bench} --out inside"),
        )
        .never_says("converted"),
        "inside",
    );
    run(
        login,
        &format!("sbatch --wait --nodes 2 --wrap '{bench} --out batch'"),
    )
    .code(0);
    assert_eq!(
        login.read("batch/artifacts/02-files-bash/node2/made.txt"),
        "node2\n"
    );
    run(
        login,
        "./rocstack replay submitted --suite all-reduce --slurm --ranks 2 --ranks-per-host 1",
    )
    .code(0)
    .says("reproduced");

    let pried = run(
        login,
        "./rocstack --json run image.tar --slurm --suite prying",
    )
    .code(0)
    .json();
    assert!(
        list(&pried["runs"][0]["files"]).is_empty(),
        "an artifact is no way to the login node's files"
    );

    login.write("a,b/data", "mounted");
    let exec =
        "./rocstack exec image.tar --slurm --slurm-arg=-N2 --mount a,b:/data:ro -e 'A=$x, \"y' --";
    run(
        login,
        &format!("{exec} bash -c 'echo $HOSTNAME $(</data/data) $A; exit $((RANK * 7))'"),
    )
    .code(7)
    .says("node2 mounted $x, \"y");
    assert_clean(login, "FAILED");
    run(
        login,
        "./rocstack run image.tar --slurm --suite files --slurm-arg=--partition=none",
    )
    .code(4)
    .says("invalid partition");
    for (flags, what) in [
        ("--suite hog", "`memory`"),
        (
            "--suite files --device amd.com/gpu=0",
            "a CDI name in `devices`",
        ),
        (
            "--suite files --env ROCR_VISIBLE_DEVICES=1",
            "ROCR_VISIBLE_DEVICES",
        ),
    ] {
        run(login, &format!("./rocstack run image.tar --slurm {flags}"))
            .code(2)
            .says(&format!("{what} cannot be applied under Slurm"));
    }

    run(login, "./rocstack gc --max-size 0").code(0);
    assert_eq!(login.sh("ls $ROCSTACK_HOME/sandboxes || true"), "");
}

#[test]
fn slow_every_step_gets_its_nodes_gpus_and_its_nodes_limits() {
    // Apptainer's containers see all devices, and a variable chooses among them.
    gets_gpus_and_limits(login_with_apptainer(), "$ROCR_VISIBLE_DEVICES");
    gets_gpus_and_limits(login(), r#"$(seq -s , 0 $(($(ls /dev/dri | wc -l) - 1)))"#);
}

fn gets_gpus_and_limits(login: Project, gpus: &str) {
    for node in [1, 2] {
        fixtures::gpu_host(&login, &[90010; 4]);
        login.sh(&format!(
            "mkdir -p roots; chmod 666 host/dev/kfd host/dev/dri/*; mv host roots/node{node}"
        ));
    }
    let memlock = login.sh("ulimit -Hl");
    let look = format!(
        "exec image.tar --slurm --host-root roots -- bash -c 'echo $HOSTNAME {gpus} $(ulimit -l)'"
    );
    for (allocation, gpus) in [
        ("--exclusive", "0,1,2,3"),
        ("--ntasks-per-node=2 --gpus-per-task=1", "0,1"),
        ("--gpus=8", "0,1,2,3"),
    ] {
        let ran = run(
            &login,
            &format!("prlimit --memlock=16384 salloc --nodes 2 {allocation} ./rocstack {look}"),
        );
        let mut lines: Vec<String> = ran.code(0).stdout.lines().map(String::from).collect();
        lines.sort();
        assert_eq!(
            lines,
            [1, 2].map(|node| format!("node{node} {gpus} {memlock}")),
            "{allocation}"
        );
    }
    let doctor = run(
        &login,
        "./rocstack doctor --slurm --slurm-arg=-N2 --host-root roots",
    );
    doctor
        .code(0)
        .says("node1, node2: 4 GPUs (gfx90a)")
        .says("the 2 hosts are alike");
    assert_clean(&login, "COMPLETED");
}

#[test]
fn ranks_get_their_nodes_cores_and_a_refusal_comes_before_the_build() {
    let login = login();
    // The site binds tasks, so a step of one task has one core.
    let nproc = "salloc --quiet --exclusive srun --ntasks=1 --cpus-per-task=1 nproc";
    assert_eq!(run(&login, nproc).code(0).stdout, "1\n");
    let bench = "./rocstack --json run image.tar --slurm --suite all-reduce --nodes 1 --ranks";
    let report = run(&login, &format!("{bench} 2"))
        .code(0)
        .never_says("ranks shared")
        .json();
    assert_ne!(
        report["runs"][0]["placement"][0]["cpus"],
        serde_json::Value::Null
    );
    run(&login, &format!("{bench} 6"))
        .code(0)
        .says("6 ranks shared");

    let dry_run = "./rocstack run image.tar --slurm --suite needs-gpus --dry-run --nodes 1";
    run(&login, dry_run).code(0).says("--gres=gpu:2");
    login.write(
        "r.yaml",
        "base: {debian: trixie}\nbench: {suites: [{name: s, command: x}]}",
    );
    let refused =
        "./rocstack run r.yaml --slurm --runtime native --offline --slurm-arg=--partition=none";
    run(&login, refused).code(4).says("invalid partition");
}

#[test]
fn a_site_with_only_singularity_runs_the_image() {
    let login = login_with_apptainer();
    let path = login.sh(r#"mkdir bin; own=$(type -P apptainer)
        printf '#!/bin/sh\nPATH=%s exec %s "$@"\n' "$PATH" "$own" >bin/singularity; chmod -R a+rx bin
        echo "$PWD/bin:${PATH//:${own%/*}/}""#);
    run(
        &login.with_env("PATH", path),
        "./rocstack exec image.tar --slurm -- echo inside",
    )
    .code(0)
    .says("inside");
}

#[test]
fn slow_a_job_that_ends_early_is_never_a_pass_and_leaves_nothing() {
    let login = login();
    let bench = |flags: &str| {
        start(
            &login,
            &format!("./rocstack run image.tar --slurm --slurm-arg=-N2 --ranks 4 {flags}"),
        )
    };

    let cancelled = hanging(&login, "cancelled", bench);
    login.sh("scancel --user nobody");
    assert_verdicts(
        &finish(cancelled).code(1).json(),
        &[("hang", "fail", "on node[1-2] as CANCELLED")],
    );
    assert_clean(&login, "CANCELLED");

    let interrupted = hanging(&login, "interrupted", bench);
    signal(&interrupted, Signal::INT);
    finish(interrupted).code(130);
    assert_clean(&login, "CANCELLED");

    let mut bystander = start(&login, "bash -c 'exec -a other-job sleep 600'");
    let timed_out = finish(bench(
        "--json --suite hang --trace --timeout 15s --out late",
    ));
    bystander.kill().unwrap();
    bystander.wait().unwrap();
    let timed_out = timed_out.code(1).json();
    let log = login.read("late/logs/01-hang-faults.log");
    assert!(
        log.contains("faults hang") && !log.contains("other-job"),
        "{log}"
    );
    assert_verdicts(
        &timed_out,
        &[
            ("hang", "timeout", "rank 2 never entered MPI_Allreduce #4"),
            ("hang", "timeout", "wait_for_ever < main"),
        ],
    );
    assert_clean(&login, "FAILED");

    let queued = bench("--suite hang --slurm-arg=--hold");
    wait_until("the job is queued", || state(&login) == "PENDING");
    signal(&queued, Signal::INT);
    finish(queued).code(130);
    assert_clean(&login, "CANCELLED");

    let killed = hanging(&login, "killed", bench);
    signal(&killed, Signal::KILL);
    finish(killed);
    // A later job removes the dead one's folder, which the batch script takes for its end.
    wait_until("the ranks are gone", || {
        login
            .sh("pgrep --uid nobody --runstates R,S,D faults || true")
            .is_empty()
    });
    run(&login, "./rocstack gc").code(0);
    assert_clean(&login, "FAILED");
}

#[test]
fn slow_triage_names_a_node_within_one_job() {
    let login = login();
    let triage = "./rocstack --json triage image.tar --suite picky --slurm --nodes 3 --slurm-arg=--partition=three";
    let found = run(&login, triage).code(1).json();
    assert_eq!(
        (&found["bad_hosts"], &found["exclude"]),
        (
            &serde_json::json!(["node2"]),
            &serde_json::json!("--slurm-arg=--exclude=node2")
        )
    );
    assert_clean(&login, "FAILED");
}
