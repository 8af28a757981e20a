//! A pass is a list of proofs.

use serde_json::Value;

use crate::support::fixtures::{self, gpu_host, rccl_log};
use crate::support::{Project, assert_verdicts, list};

/// "RESULT: CLAIM: EVIDENCE" for each proof of a suite.
fn proofs(report: &Value, suite: &str) -> String {
    let run = list(&report["runs"])
        .iter()
        .find(|run| run["suite"] == suite)
        .unwrap();
    let line = |proof: &Value| {
        format!(
            "{}: {}: {}\n",
            proof["result"], proof["claim"], proof["evidence"]
        )
        .replace('"', "")
    };
    list(&run["proofs"]).iter().map(line).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn each_key_of_expect_and_each_setting_has_its_proof() {
    let project = Project::tiny(
        r#"bench:
  launcher: none
  mounts: ["data:/my data:ro"]
  workdir: /my data
  memory: 200M
  devices: [/dev/kfd]
  gpus: 0
  env: {ODD: "a\nb 'c'"}
  metrics: {mean: {regex: 'bandwidth +: (\S+)'}}
  suites:
    - name: s
      command: cat table
      judge: rccl-tests
      expect: {min_busbw: 0.1, output: 0 OK, no_output: WARN, transport: rdma, metrics: {mean: {min: 1}}}"#,
    );
    project.write("data/table", rccl_log(1, 10.0));
    gpu_host(&project, &[]);
    let report = project.json("run r.yaml --out out --host-root host");
    let lines = proofs(&report, "s");
    assert_has(
        &lines,
        &[
            "held: it ends in time",
            "held: the judge `rccl-tests`",
            "held: min_busbw: it is fast enough: 0.82 GB/s at 8192 bytes is at least 0.1",
            "held: output: a line matches `0 OK`: # Out of bounds values : 0 OK",
            "held: no_output",
            "held: metrics: mean is within its limits",
            "not checked: transport",
            "held: env",
            "held: workdir",
            "held: mounts",
            "held: devices",
            "held: memory",
        ],
    );
    assert_eq!(lines.matches("not checked:").count(), 1);
    assert_has(
        &project.read("out/report.html"),
        &["Proofs", "is at least 0.1 GB", "not checked"],
    );
}

#[test]
fn a_suites_expect_keeps_the_sections_other_keys() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a}}
bench:
  launcher: none
  mounts: ['.:/data']
  command: cat /data/table
  expect: {min_busbw: 100}
  suites:
    - {name: adds, expect: {no_output: WARN}}
    - {name: replaces, expect: {min_busbw: 0.1}}
    - {name: other-gpu, expect: {min_busbw: {gfx942: 0.1}}}
    - {name: this-gpu, expect: {min_busbw: {gfx90a: 0.1}}}",
    );
    project.write("table", rccl_log(1, 10.0));
    gpu_host(&project, &[90010]);
    let run = || {
        project
            .run("run r.yaml --json --host-root host")
            .code(1)
            .json()
    };
    assert_verdicts(
        &run(),
        &[
            ("adds", "slow", "under the expected 100"),
            ("replaces", "pass", ""),
            (
                "other-gpu",
                "invalid",
                "has figures for gfx942, and this host has 1 GPU (gfx90a)",
            ),
            ("this-gpu", "pass", ""),
        ],
    );
    project.edit("r.yaml", "{min_busbw: 100}", "{libraries: {librccl.so: a}}");
    assert_verdicts(&run(), &[("adds", "invalid", "never loaded librccl.so")]);
}

#[test]
fn expectations_see_the_lines_that_rccl_writes_to_a_file() {
    let project = Project::tiny(
        r#"bench:
  launcher: none
  script: |
    echo "NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct" >${NCCL_DEBUG_FILE/\%p/$$}
    for kind in {a..z}; do echo "NCCL WARN kind $kind"; done >>${NCCL_DEBUG_FILE/\%p/$$}
  expect: {no_output: WARN kind z}
  suites:
    - {name: moved, env: {NCCL_DEBUG: WARN}, expect: {transport: shm}}
    - {name: own-file, env: {NCCL_DEBUG: INFO, NCCL_DEBUG_FILE: "{LOGDIR}/rccl.%p"}}
    - {name: no-match, expect: {no_output: WARN other}}"#,
    );
    assert_verdicts(
        &project.run("run r.yaml --json").code(1).json(),
        &[
            ("moved", "fail", "WARN kind z"),
            ("own-file", "fail", "WARN kind z"),
            ("no-match", "pass", ""),
        ],
    );
}

#[test]
fn a_library_is_the_file_that_its_links_lead_to() {
    let project = Project::tiny(
        "layers:
  rocm:
    run: |
      mkdir -p /opt/rocm-6/lib /etc/alternatives
      cp $(find /lib* /usr -name 'libtinfo.so*' 2>/dev/null | head -n 1) /opt/rocm-6/lib/librccl.so.1.0
      ln -s librccl.so.1.0 /opt/rocm-6/lib/librccl.so.1
      ln -s /opt/rocm-6 /etc/alternatives/rocm && ln -s /etc/alternatives/rocm /opt/rocm
  other:
    prefix: /opt/other
    needs: [rocm]
    run: mkdir $PREFIX/copy $PREFIX/link; cp /opt/rocm/lib/librccl.so.1 $PREFIX/copy; ln -s /opt/rocm/lib/librccl.so.1 $PREFIX/link
bench:
  launcher: none
  command: 'true'
  env: {LD_PRELOAD: librccl.so.1}
  expect: {libraries: {librccl.so: rocm}}
  suites:
    - {name: folder-link, paths: {LD_LIBRARY_PATH: /opt/rocm/lib}}
    - {name: file-link, paths: {LD_LIBRARY_PATH: /opt/other/link}}
    - {name: copy, paths: {LD_LIBRARY_PATH: /opt/other/copy}}
    - {name: only-a-link, paths: {LD_LIBRARY_PATH: /opt/other/link}, expect: {libraries: {librccl.so: other}}}",
    );
    assert_verdicts(
        &project.run("run r.yaml --json").code(1).json(),
        &[
            ("folder-link", "pass", ""),
            ("file-link", "pass", ""),
            ("copy", "invalid", "loaded /opt/other/copy/librccl.so.1"),
            (
                "only-a-link",
                "invalid",
                "is not the librccl.so of the layer other",
            ),
        ],
    );
}

#[test]
fn paths_go_in_front_and_a_variable_is_never_left_unexpanded() {
    let project = Project::tiny(
        "layers: {a: {prefix: /opt/a, paths: {LIST: /opt/a}}}
bench:
  launcher: none
  paths: {LIST: /section}
  sweep: {V: [1, 2]}
  suites: [{name: s, script: 'echo saw $LIST $V', paths: {LIST: [/x, /y]}}]",
    );
    project
        .run("run r.yaml")
        .code(0)
        .says("saw /x:/y:/section:/opt/a 2");
    assert_eq!(project.inside("", "echo $LIST"), "/section:/opt/a");
    project.write("child.yaml", "extends: r.yaml\nbench: {env: {V: 3}}");
    project
        .run("run child.yaml")
        .code(0)
        .says("/opt/a 3")
        .says("1 pass");
    project.edit(
        "r.yaml",
        "paths: {LIST: [/x, /y]}",
        "env: {LIST: '/x:${LIST}'}",
    );
    project
        .run("run r.yaml")
        .code(2)
        .says("$LIST would not be expanded")
        .says("`paths`");
}

#[test]
fn an_unknown_mpirun_is_named_and_gets_only_what_all_take() {
    let project = Project::tiny(
        r#"layers:
  a:
    prefix: /opt/a
    paths: {PATH: /opt/a}
    run: |
      cat >$PREFIX/mpirun <<'END'
      #!/bin/bash
      [[ $1 != --version ]] || { echo Other MPI 3; exit; }
      [[ $1 == -np ]] && PMI_RANK=0 exec "${@:3}"
      END
      chmod +x $PREFIX/mpirun
bench:
  env: {A: 1}
  script: '[[ $A == 1 ]]'
  suites: [{name: one}, {name: two, ranks: 2}]"#,
    );
    for _ in 0..2 {
        let ran = project
            .run("run r.yaml --json")
            .code(1)
            .says("which says `Other MPI 3`");
        assert_verdicts(
            &ran.json(),
            &[
                ("one", "pass", ""),
                ("two", "invalid", "only 1 of its 2 ranks started"),
            ],
        );
    }
}

/// Open MPI from Debian, and MPICH, mpi4py and pytest from PyPI.
fn python_project(bench: &str) -> Project {
    let project = fixtures::quickstart();
    project.write("own/dlsym_mpi.c", include_str!("support/dlsym_mpi.c"));
    project.write(
        "r.yaml",
        format!(
            "base: {{debian: trixie}}
layers:
  rocm: {{use: images/rocm.yaml}}
  runtime: {{needs: [rocm], packages: [openmpi-bin, librccl1]}}
  wheels: {{prefix: /opt/wheels, needs: [runtime], pip: [mpi4py, mpich, pytest]}}
  own:
    prefix: /opt/own
    needs: [wheels]
    build_packages: [gcc, libc6-dev]
    sources: {{own: {{path: own}}}}
    run: cc dlsym_mpi.c -o $PREFIX/dlsym_mpi
bench:
  gpus: 0
  timeout: 100s
{bench}"
        ),
    );
    project
}

#[test]
fn slow_mpi4py_on_mpich_passes_only_as_one_job() {
    let project = python_project(
        r#"  ranks: 2
  command: python3 -m mpi4py.bench helloworld
  suites:
    - {name: mpich}
    - {name: other-mpi, env: {MPI4PY_MPIABI: openmpi}}
    - {name: in-a-script, launcher: none, ranks: 1, command: mpirun -np 2 python3 -m mpi4py.bench helloworld, env: {MPI4PY_MPIABI: openmpi}}
    - {name: no-launcher, launcher: "env N={RANKS}"}
    - {name: leaves, command: [python3, -c, "from mpi4py import MPI; import os; MPI.COMM_WORLD.barrier(); os._exit(0)"]}
    - {name: aborts, command: [python3, -c, "from mpi4py import MPI; MPI.COMM_WORLD.Abort(0)"]}
    - {name: dlsym, command: /opt/own/dlsym_mpi /opt/wheels/lib/libmpi.so.12}
    - {name: dlsym-other, command: /opt/own/dlsym_mpi libmpi.so.40}
    - {name: cleaned, command: env -u LD_PRELOAD python3 -m mpi4py.bench helloworld}
    - {name: subprocess, command: [python3, -c, "import subprocess; subprocess.run('/bin/true', env={})"]}
    - {name: no-mpi, command: "true"}"#,
    );
    let report = project.run("run r.yaml --json").code(1).json();
    assert_verdicts(
        &report,
        &[
            ("mpich", "pass", ""),
            (
                "other-mpi",
                "invalid",
                "started 2 ranks, but one of them is in an MPI job of 1",
            ),
            ("in-a-script", "invalid", "is in an MPI job of 1"),
            ("no-launcher", "invalid", "0 of its 2 ranks joined"),
            ("leaves", "fail", ""),
            ("aborts", "fail", ""),
            ("dlsym", "pass", "hides the job's size"),
            (
                "dlsym-other",
                "invalid",
                "of another kind than the launcher",
            ),
            ("cleaned", "pass", "without rocstack's LD_PRELOAD"),
            ("subprocess", "pass", "without rocstack's LD_PRELOAD"),
            ("no-mpi", "pass", ""),
        ],
    );
    assert_has(
        &proofs(&report, "mpich"),
        &["held: ranks that initialise MPI form one job of 2: MPI_COMM_WORLD has size 2"],
    );
    assert_has(
        &proofs(&report, "dlsym"),
        &["not checked: ranks that initialise MPI"],
    );
}

#[test]
fn slow_pytest_is_judged_by_its_junit_file() {
    let project = python_project(
        r#"  launcher: none
  mounts: ["tests:/tests:ro"]
  junit: results.xml
  suites:
    - {name: good, script: "pytest -p no:cacheprovider /tests --junitxml results.xml -k 'good or skipped'"}
    - {name: all-skipped, script: "pytest -p no:cacheprovider /tests --junitxml results.xml -k skipped"}
    - {name: hidden, script: "pytest -p no:cacheprovider /tests --junitxml results.xml >/dev/null || true"}
    - name: one-rank-fails
      launcher: mpirun
      ranks: 2
      junit: "{RANK}.xml"
      script: "tests=(bad good); pytest -p no:cacheprovider /tests --junitxml $PMI_RANK.xml -k ${tests[PMI_RANK]} >/dev/null || true"
    - {name: no-file, script: "pytest -p no:cacheprovider /tests -k good"}"#,
    );
    project.write(
        "tests/test_it.py",
        "import pytest\ndef test_good(): pass\ndef test_skipped(): pytest.skip('no GPU')\ndef test_bad(): assert 1 < 0\n",
    );
    let report = project.run("run r.yaml --json --out out").code(1).json();
    assert_verdicts(
        &report,
        &[
            ("good", "pass", ""),
            ("all-skipped", "invalid", "no test in results.xml passed"),
            ("hidden", "fail", "test_it.test_bad"),
            ("one-rank-fails", "fail", "test_it.test_bad"),
            ("no-file", "invalid", "there is no file /tmp/results.xml"),
        ],
    );
    assert_eq!(list(&report["runs"][0]["tests"]).len(), 2);
    assert_has(
        &project.read("out/junit.xml"),
        &["test_it.test_bad", "assert 1 &lt; 0"],
    );

    project.edit("r.yaml", "  junit: results.xml\n", "");
    assert_verdicts(
        &project
            .run("run r.yaml --json --suite good,all-skipped")
            .code(1)
            .json(),
        &[
            ("good", "pass", ""),
            ("all-skipped", "invalid", "no test passed"),
        ],
    );
}
