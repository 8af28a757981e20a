//! Real mpirun, Debian's real librccl, and collbench.

use rustix::process::Signal;

use crate::support::fixtures::{self, mpi_project};
use crate::support::{Ran, assert_verdicts, checkout, list, signal, wait_until};

/// Programs with the names of rccl-tests. Each writes a debug log and runs collbench on small sizes.
pub const STAND_INS: &str = r#"printf '%s\n' '#!/bin/bash' '[ -z "$NCCL_DEBUG_FILE" ] || echo "$A $PASSED $*" >"${NCCL_DEBUG_FILE/\%p/$$}"' 'exec collbench all_reduce --backend mpi -b 8 -e 1K -f 2 -n 1' >$PREFIX/bin/perf
      chmod +x $PREFIX/bin/perf; for name in all_reduce alltoall broadcast reduce sendrecv scatter gather; do ln -s perf $PREFIX/bin/${name}_perf; done"#;

#[test]
fn the_quickstart_passes_on_four_ranks_and_skips_its_gpu_suites() {
    let project = fixtures::quickstart();
    let report = project
        .run("run recipes/quickstart.yaml --json --locked")
        .code(0)
        .says("back end: mpi")
        .json();
    let runs: Vec<_> = list(&report["runs"])
        .iter()
        .map(|run| {
            format!(
                "{} {} {}",
                run["verdict"],
                run["ranks"],
                list(&run["rows"]).len()
            )
        })
        .collect();
    assert_eq!(
        runs,
        [vec![r#""pass" 4 7"#; 4], vec![r#""skip" null 0"#; 2]].concat()
    );
    assert!(list(&report["image"]["stack"]["gfx_targets"]).contains(&"gfx90a".into()));
    project
        .run("exec recipes/quickstart.yaml -- bash -c '! type gcc'")
        .code(0);
    // Stand-in nodes are no GPUs, and the RCCL back end must say so rather than use MPI.
    fixtures::gpu_host(&project, &[90010; 2]);
    let report = project
        .run("run recipes/quickstart.yaml --json --host-root host --suite rccl-all-reduce")
        .code(1)
        .json();
    assert_verdicts(&report, &[("rccl-all-reduce", "fail", "no GPU")]);
}

#[test]
fn false_greens_are_not_passes() {
    let project = mpi_project(
        r#"cp -L /usr/lib/*/librccl.so.1 $PREFIX/lib/ && strip $PREFIX/lib/librccl.so.1 -R .comment
      printf '%s\n' '#!/bin/bash' 'echo "USAGE: all_reduce_perf"' >$PREFIX/bin/usage
      printf '%s\n' '#!/bin/bash' 'exec env -i PATH=$PATH HOME=/tmp collbench "$@"' >$PREFIX/bin/alone && chmod +x $PREFIX/bin/*
      echo '#include <mpi.h>
      int MPI_Bcast(void *b, int n, MPI_Datatype t, int r, MPI_Comm c) { return PMPI_Bcast(b, n > 99 ? n - 1 : n, t, r, c); }' | mpicc -shared -fPIC -xc - -o $PREFIX/lib/lossy.so"#,
        r#"  judge: rccl-tests
  bins: [collbench]
  args: broadcast --backend mpi -b 8 -e 1K -f 2 -n 1
  suites:
    - {name: right, expect: {libraries: {librccl.so: runtime}}}
    - {name: own-library, env: {LD_LIBRARY_PATH: /opt/own/lib}, expect: {libraries: {librccl.so: own}}}
    - {name: wrong-library, expect: {libraries: {librccl.so: own}}}
    - {name: shadowed-library, env: {LD_LIBRARY_PATH: /opt/own/lib}, expect: {libraries: {librccl.so: runtime}}}
    - {name: unknown-flag, bins: [usage]}
    - {name: no-mpi, bins: [alone]}
    - {name: lossy, env: {LD_PRELOAD: /opt/own/lib/lossy.so}}"#,
    );
    let report = project.run("run r.yaml --json").code(1).json();
    assert_verdicts(
        &report,
        &[
            ("right", "pass", ""),
            ("own-library", "pass", ""),
            (
                "wrong-library",
                "invalid",
                "ranks 0, 1, 2 and 3 loaded /usr/lib/",
            ),
            (
                "shadowed-library",
                "invalid",
                "loaded /opt/own/lib/librccl.so.1",
            ),
            ("unknown-flag", "invalid", "did not know a flag"),
            ("no-mpi", "invalid", "4 headers instead of one"),
            ("lossy", "wrong", "at 512 bytes"),
        ],
    );
    assert!(
        list(&report["runs"])[..6]
            .iter()
            .all(|run| run["status"] == 0)
    );
}

/// Whether any process still has this marker among its arguments.
fn lingers(project: &crate::support::Project, marker: &str) -> bool {
    !project
        .sh(&format!("pgrep -f 'faults [a-z0-9]* {marker}$' || true"))
        .is_empty()
}

#[test]
fn each_way_to_die_is_told_apart() {
    let project = mpi_project(
        "",
        r#"  suites:
    - {name: segfault, command: faults segfault dying}
    - {name: sigkill, command: faults sigkill dying}
    - {name: exit137, command: faults exit137 dying}
    - {name: exit139, command: faults exit139 dying}
    - {name: hog, command: faults hog dying, memory: 600M}
    - {name: stubborn, command: faults stubborn dying, timeout: 8s, kill_after: 2s}"#,
    );
    let report = project.run("run r.yaml --json --out out").code(1).json();
    assert_verdicts(
        &report,
        &[
            ("segfault", "crash", "SIGSEGV"),
            ("sigkill", "crash", "signal 9"),
            ("exit137", "fail", "137"),
            ("exit139", "fail", "139"),
            ("hog", "oom", "600 MiB"),
            ("stubborn", "timeout", ""),
        ],
    );
    assert!(!lingers(&project, "dying"));
}

#[test]
fn ranks_are_bound_as_by_plain_mpirun_unless_they_outnumber_the_cores() {
    let project = mpi_project("", "  suites: [{name: s, command: 'true'}]");
    let plain =
        "unset ${!PRTE_MCA_*}; mpirun -np 1 grep Cpus_allowed_list /proc/self/status | cut -f 2";
    let cpus = |ranks: u64| {
        let report = project.json(&format!("run r.yaml --ranks {ranks}"));
        (
            report["runs"][0]["placement"][0]["cpus"].clone(),
            report["host"]["cores"].as_u64().unwrap(),
        )
    };
    let (bound, cores) = cpus(1);
    assert_eq!(bound, project.inside("", plain));
    assert_eq!(
        cpus(cores + 1).0,
        project.inside("", "grep Cpus_allowed_list /proc/self/status | cut -f 2")
    );
}

#[test]
fn ctrl_c_leaves_no_rank() {
    let project = mpi_project(
        "",
        "  suites: [{name: s, command: faults stubborn interrupted}]",
    );
    let job = project.spawn("run r.yaml --out out");
    wait_until("a rank hangs", || {
        std::fs::read_to_string(project.path("out/logs/01-s-faults.log"))
            .is_ok_and(|log| log.contains("hanging"))
    });
    assert!(lingers(&project, "interrupted"));
    signal(&job, Signal::INT);
    Ran::from(job.wait_with_output().unwrap()).code(130);
    assert!(!lingers(&project, "interrupted"));
}

#[test]
fn arguments_and_values_reach_the_ranks_intact() {
    let project = mpi_project(
        "",
        r#"  ranks: 1
  env: {ODD: "a \"b\" 'c' $d;e"}
  suites:
    - {name: plain, command: [printf, "[%s]", "a b", "it's", "$HOME", "-x", "*"]}
    - {name: awkward, command: [printf, "[%s]", "", ":", '"q"', --mca, a, b]}
    - {name: value, command: [printenv, ODD]}"#,
    );
    project.edit("r.yaml", "  ranks: 4\n", "");
    project.run("run r.yaml --out out").code(0);
    let expected = "[a b][it's][$HOME][-x][*][][:][\"q\"][--mca][a][b]a \"b\" 'c' $d;e";
    assert_eq!(project.sh("cat out/logs/*.log"), expected);
    assert_eq!(
        project.sh(r#""$ROCSTACK" run r.yaml --dry-run >pasted; bash pasted"#),
        expected
    );
    assert_eq!(
        project
            .sh(r#""$ROCSTACK" exec r.yaml --ranks 5 -- printenv OMPI_COMM_WORLD_RANK | sort | tr -d '\n'"#),
        "01234"
    );
}

#[test]
fn the_drop_in_script_runs_a_matrix() {
    let project = mpi_project(STAND_INS, "");
    fixtures::gpu_host(&project, &[90010; 2]);
    project.write("m.json", "\u{feff}{\"_comment\": [], \"bench_args\": \"-b 8\",\r\n\"base_env\": [\"A=base\", \"PASSED\"], \"debug_env\": [\"NCCL_DEBUG_FILE={LOGDIR}/debug.%p.log\"],
        \"suites\": [{\"name\": \"s\", \"bins\": [\"all_reduce_perf\"], \"args\": \"-R 2\", \"env\": [\"A=suite\"]}]}");
    let script = checkout().join("recipes/rccl-device-api.sh");
    let variables = "ROCSTACK_RECIPE=r.yaml CONFIG=m.json NP=2 BENCH_ARGS='-e 1G' RCCL_CI_DEBUG=0 RCCL_CI_DEBUG_DIR=debug PASSED=ambient-value";
    project.sh(&format!("{variables} {script:?} --host-root host"));
    assert_eq!(
        project.sh("cat debug/logs/*/debug.*.log"),
        ["suite ambient-value -e 1G -R 2"; 2].join("\n")
    );
    assert!(
        !project
            .sh("tar -xzOf debug/replay.tar.gz bundle.json report.json")
            .contains("ambient-value")
    );
    let flags = project.sh(&format!(
        "ROCSTACK=echo OMPI_VERSION=5.1.0 MPI_HOME_OVERRIDE=/mpi RCCL_BUILD_JOBS=3 {script:?}"
    ));
    assert!(flags.ends_with("--ranks 8 --timeout 600s --kill-after 30s --jobs 3 --prebuilt openmpi=/mpi --set ompi_version=5.1.0 --set ompi_series=5.1 --set ompi_sha256="), "{flags}");
    let flags = project.sh(&format!(
        "ROCSTACK=echo ROCM_RELEASE=10.3.0a20261007 {script:?}"
    ));
    assert!(
        flags.contains("rocm_version=10.3.0a20261007 --set rocm_channel=https://nightly."),
        "{flags}"
    );
}

#[test]
fn netpipe_runs_as_a_suite() {
    let project = fixtures::quickstart();
    project
        .run("run recipes/examples/netpipe.yaml --lock r.lock --out out")
        .code(0);
    assert!(project.sh("cat out/artifacts/*/np.out").contains("65536"));
}

#[test]
fn slow_the_trace_blames_the_right_rank() {
    let project = mpi_project(
        "",
        r#"  suites:
    - {name: hang, command: faults hang, timeout: 8s}
    - {name: mismatch, command: faults mismatch, timeout: 8s}
    - {name: killed, command: faults sigkill}
    - {name: rccl, command: faults rccl, wrap: [bash, -c, 'echo $OMPI_COMM_WORLD_RANK >"$0"; exec "$@"', "{RANKDIR}/pro file"]}"#,
    );
    let report = project
        .run("run r.yaml --trace --json --out out")
        .code(1)
        .says("RCCL said")
        .json();
    assert_verdicts(
        &report,
        &[
            (
                "hang",
                "timeout",
                "rank 2 never entered MPI_Allreduce #4; ranks 0, 1 and 3 wait in it",
            ),
            ("killed", "crash", "rank 2 never entered MPI_Allreduce #4"),
            ("rccl", "pass", ""),
        ],
    );
    assert!(
        crate::support::verdicts(&report)["mismatch"]
            .contains("rank 2 called MPI_Bcast #1 where ranks 0, 1 and 3 called MPI_Allreduce #4")
    );
    let totals = |report: &serde_json::Value, run: usize| {
        let of_rank = list(&report["runs"][run]["trace"])
            .iter()
            .filter(|total| total["rank"] == 2);
        Vec::from_iter(of_rank.map(|total| {
            format!(
                "{} {} {}",
                total["call"].as_str().unwrap(),
                total["calls"],
                total["bytes"]
            )
        }))
    };
    assert_eq!(
        totals(&report, 3),
        [
            "MPI_Init 1 0",
            "MPI_Allreduce 5 40",
            "ncclAllReduce 1 400",
            "MPI_Finalize 1 0"
        ]
    );
    assert_eq!(
        project.sh("cat out/logs/04-*/rank-?/'pro file' | tr -d '\n'"),
        "0123"
    );
    let timeline: serde_json::Value =
        serde_json::from_str(&project.read("out/logs/01-hang-faults/timeline.json")).unwrap();
    assert_eq!(
        list(&timeline["traceEvents"])
            .iter()
            .filter(|event| event["args"]["returned"] == false)
            .count(),
        3
    );

    let filtered = project
        .json("run r.yaml --suite rccl --trace --trace-permit '*Allreduce' --trace-reject 'nccl*'");
    assert_eq!(totals(&filtered, 0), ["MPI_Allreduce 5 40"]);
}
