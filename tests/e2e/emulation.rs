//! Debian's real librccl on emulated GPUs. The emulator's own tests are in `tests/emulator`.

use serde_json::{Value, json};

use crate::support::fixtures::{self, mpi_project};
use crate::support::servers::Registry;
use crate::support::{Project, assert_verdicts, list};

const RCCL: &str = "  bins: [collbench]
  args: --backend rccl -b 1K -e 1G -f 32
  emulated_args: -e 32K -n 1
  judge: rccl-tests
  gpus: 4
";

fn rccl_project(script: &str, suites: &str) -> Project {
    mpi_project(script, &format!("{RCCL}  suites:\n{suites}"))
}

#[test]
fn the_quickstart_passes_with_no_suite_skipped_and_shows_no_time() {
    let project = fixtures::quickstart().with_env("GITHUB_STEP_SUMMARY", "summary.md");
    // Its GPUs must not be passed, though they suit the stack.
    fixtures::gpu_host(&project, &[90010; 2]);
    let ran = project
        .run("run recipes/quickstart.yaml --emulate --strict --json --out out --host-root host")
        .code(0);
    let report = ran
        .says("6 pass (emulated)")
        .says("Emulated gfx90a, RCCL")
        .json();
    for run in list(&report["runs"]) {
        assert_eq!(
            (&run["verdict"], &run["emulated"], &run["avg_busbw"]),
            (&json!("pass"), &json!(true), &Value::Null)
        );
        assert_eq!(list(&run["rows"]).len(), 6);
        for row in list(&run["rows"]) {
            assert!(
                row["wrong"] == 0.0
                    && ["time_us", "algbw", "busbw"]
                        .iter()
                        .all(|key| row[key].is_null()),
                "{row}"
            );
        }
    }
    assert_eq!(report["format"], 4);
    assert!(!project.read("out/report.html").contains("<svg"));
    for file in ["out/report.html", "out/junit.xml", "summary.md"] {
        assert!(project.read(file).contains("emulated"), "{file}");
    }
    project
        .run("judge out/logs/05-*.log")
        .code(0)
        .says("were emulated")
        .never_says("on average");
    let inside = "exec recipes/quickstart.yaml --emulate --host-root host -- bash -c 'ls /dev; echo $ROCSTACK_GFX_TARGET/$ROCSTACK_EMULATED_GFX.'";
    project
        .run(inside)
        .code(0)
        .says("gfx90a/gfx90a.")
        .never_says("kfd");
}

#[test]
fn every_collective_type_and_operation_is_right() {
    let project = rccl_project(
        "",
        "    - {name: all-reduce, args: all_reduce -d all -o all}
    - {name: reduce-scatter, args: reduce_scatter -d bfloat16 -o all}
    - {name: all-gather, args: all_gather -d int8}
    - {name: broadcast, args: broadcast -d half}
    - {name: alltoall, args: alltoall -d uint64}
    - {name: sendrecv, args: sendrecv}
    - {name: host-memory, args: reduce_scatter --backend mpi -d all -o all, gpus: 0}
    - {name: host-sendrecv, args: sendrecv --backend mpi, gpus: 0}",
    );
    let report = project.json("run r.yaml --emulate --ranks 3");
    let runs: Vec<_> = list(&report["runs"])
        .iter()
        .map(|run| (list(&run["rows"]).len() / 2, &run["ranks"]))
        .collect();
    assert_eq!(
        runs,
        [50, 5, 1, 1, 1, 1, 32, 1].map(|sweeps| (sweeps, &report["runs"][0]["ranks"]))
    );
    assert_eq!(runs[0].1, 3);
    let empty = "run r.yaml --suite host-sendrecv --args '-b 1 -e 2 -f 2'";
    project.run(empty).code(1).says("every row has size 0");
    project
        .run("exec r.yaml -- collbench all_reduce --backend mpi -d half")
        .code(2)
        .says("has no type half");
    project
        .run("exec r.yaml -- collbench all_reduce --backend rccl -o xor")
        .code(2)
        .says("unknown operation: xor");
}

/// `$SWAP` is the operation that RCCL is asked for in place of any other.
const SWAPPER: &str = r#"echo '#include <dlfcn.h>
      #include <stdlib.h>
      int ncclAllReduce(void *a, void *b, size_t n, int type, int op, void *c, void *s) {
        int (*real)(void *, void *, size_t, int, int, void *, void *) = dlsym(RTLD_NEXT, "ncclAllReduce");
        return real(a, b, n, type, op == atoi(getenv("SWAP")) ? 1 : atoi(getenv("SWAP")), c, s); }' | gcc -shared -fPIC -xc - -o $PREFIX/lib/swap.so"#;

#[test]
fn a_wrong_value_of_any_type_is_wrong_and_replays() {
    let suite = r#"    - {name: swapped, args: all_reduce -d all -o all -e 1K, ranks: 2, env: {LD_PRELOAD: /opt/own/lib/swap.so, SWAP: "0"}}"#;
    let project = rccl_project(SWAPPER, suite);
    let report = project
        .run("run r.yaml --emulate --json --out out")
        .code(1)
        .json();
    assert_verdicts(&report, &[("swapped", "wrong", "at 1024 bytes")]);
    let rows = list(&report["runs"][0]["rows"]);
    assert!(rows.len() == 100 && rows.iter().all(|row| row["wrong"].as_f64() > Some(0.0)));

    let again = project
        .run("replay out --json")
        .code(1)
        .says("the recorded run was emulated")
        .json();
    assert_eq!(
        (&again["reproduced"], &again["runs"][0]["command"]),
        (&json!(true), &report["runs"][0]["command"])
    );
}

#[test]
fn slow_an_rccl_hang_names_the_rank_that_is_a_call_short() {
    let project = mpi_project(
        "mpicc short.c -D__HIP_PLATFORM_AMD__ -lrccl -lamdhip64 -o $PREFIX/bin/short",
        "  timeout: 25s\n  suites:\n    - {name: sum, command: short}\n    - {name: send, command: short send}",
    );
    project.edit("r.yaml", "  timeout: 100s\n", "");
    let report = project
        .run("run r.yaml --emulate --trace --ranks 3 --json")
        .code(1)
        .json();
    let blamed = |run: usize| report["runs"][run]["diagnosis"][1].as_str().unwrap();
    assert_verdicts(&report, &[("sum", "timeout", ""), ("send", "timeout", "")]);
    assert!(
        blamed(0).starts_with("rank 2 never entered ncclAllReduce #3; ranks 0 and 1 have made"),
        "{}",
        blamed(0)
    );
    assert_eq!(
        blamed(1),
        "rank 2 made 5 sends and receives where ranks 0 and 1 made 6"
    );
    // RCCL makes its all-to-all of sends and receives, which are not the program's.
    let totals = list(&report["runs"][0]["trace"])
        .iter()
        .filter(|total| total["rank"] == 0);
    let totals: Vec<_> = totals
        .map(|total| format!("{} {}", total["call"].as_str().unwrap(), total["calls"]))
        .collect();
    assert_eq!(
        totals,
        [
            "MPI_Init 1",
            "MPI_Bcast 1",
            "ncclCommInitRank 1",
            "ncclAllToAll 1",
            "ncclAllReduce 3",
            "hipStreamSynchronize 3"
        ]
    );
}

#[test]
fn a_program_that_opens_the_runtime_sees_a_device_for_each_rank() {
    let project = mpi_project("gcc opener.c -o $PREFIX/bin/opener", "");
    let devices = |flags: &str, runtime: &str| project.inside(flags, &format!("opener {runtime}"));
    assert_eq!(devices("", "libamdhip64.so.5"), "0 devices");
    assert_eq!(devices("--emulate", "libamdhip64.so.5"), "1 devices");
    assert_eq!(
        devices("--emulate --ranks 3", "/usr/lib/*/libamdhip64.so.5.*"),
        ["3 devices"; 3].join("\n")
    );
    assert_eq!(
        devices("--emulate --ranks 2 --gpus-per-rank 4", "libamdhip64.so.5"),
        ["4 devices"; 2].join("\n")
    );
    // What the image lacks is not found, as it would not be on a GPU.
    project
        .run("exec r.yaml --emulate -- opener libamdhip64.so.99")
        .code(2);
}

/// Its emulator is only a name, which is enough for benches that make no HIP call.
fn with_named_emulator(bench: &str) -> Project {
    let project = Project::tiny(&format!(
        "params: {{v: good}}\nlayers: {{a: {{prefix: /opt/a, env: {{ROCSTACK_EMULATOR: '', V: '${{{{ v }}}}'}}}}}}\nbench:\n  launcher: none\n{bench}"
    ));
    project.write("table", fixtures::rccl_log(1, 10.0));
    project
}

#[test]
fn no_emulated_time_reaches_a_gate() {
    let project = with_named_emulator(
        "  mounts: [table:/table]\n  suites: [{name: s, command: cat /table, judge: rccl-tests, expect: {min_busbw: 1000}}]",
    );
    let real = project.run("run r.yaml --json --out slow").code(1).json();
    assert_eq!(
        (
            &real["runs"][0]["verdict"],
            &real["runs"][0]["emulated"],
            &real["format"]
        ),
        (&json!("slow"), &json!(false), &json!(4))
    );
    project
        .run("run r.yaml --emulate --repeat 3 --out a")
        .code(0)
        .says("min_busbw does not apply");
    project
        .run("run r.yaml --emulate --repeat 3 --baseline a")
        .code(5)
        .says("emulated runs have no speed");
    project
        .run("compare slow a")
        .code(5)
        .says("only B was emulated");

    let registry = Registry::start();
    let push = format!("push r.yaml {}/stack:1 --passed a", registry.address);
    project.run(&push).code(1).says("--allow-emulated");
    project.run(&format!("{push} --allow-emulated")).code(0);
}

#[test]
fn emulated_args_come_last_and_a_suite_can_refuse() {
    let project = with_named_emulator(
        "  bins: [echo]\n  args: a\n  emulated_args: c\n  suites:
    - {name: bins, args: b, emulated_args: d}
    - {name: command, command: echo own, emulated_args: e}
    - {name: real, emulate: false, gpus: 8}",
    );
    project.edit("r.yaml", "bins: [echo]", "bins: [/opt/a/echo]");
    project.edit("r.yaml", "command: echo", "command: /opt/a/echo");
    project.edit(
        "r.yaml",
        "prefix: /opt/a,",
        r#"prefix: /opt/a, run: 'printf ''#!/bin/bash\necho "$@"'' >$PREFIX/echo; chmod +x $PREFIX/echo',"#,
    );
    let report = project.json("run r.yaml --emulate --out out");
    assert_verdicts(&report, &[("real", "skip", "`emulate: false`")]);
    assert_eq!(project.sh("cat out/logs/0[12]-*.log"), "a b c d\nown e");
    project.run("run r.yaml --emulate --suite real").code(5);
    project
        .run("run r.yaml --suite real")
        .code(4)
        .says("--emulate");

    project
        .run("run r.yaml --suite bins --out real")
        .code(0)
        .never_says("emulated");
    project
        .run("replay real --emulate --out replayed")
        .code(0)
        .says("no longer the same run");
    assert_eq!(
        project.sh("cat real/logs/*.log replayed/logs/*.log"),
        "a b\na b c d"
    );
}

#[test]
fn emulation_is_refused_without_the_emulator_or_code_that_it_runs() {
    let suite =
        "bench: {launcher: none, suites: [{name: s, command: 'true', gpus: 1, optional: true}]}";
    let project = Project::tiny(&format!("params: {{gpu_targets: gfx90a}}\n{suite}"));
    project
        .run("run r.yaml --emulate")
        .code(2)
        .says("images/emulator.yaml");
    project
        .run("exec r.yaml --emulate -- true")
        .code(2)
        .says("images/emulator.yaml");
    project
        .run("run r.yaml --emulate --set gpu_targets=gfx1100")
        .code(2)
        .says("--set gpu_targets=gfx942");
    project.run("run r.yaml --emulate --gpus 0").code(2);
}

#[test]
fn bisect_blames_nobody_for_what_the_emulator_lacks() {
    let script = r#"[bash, -c, 'case $V in good) ;; odd) echo "rocstack emulator: it lacks the call x"; exit 69;; *) exit 1;; esac']"#;
    let project = with_named_emulator(&format!("  suites: [{{name: s, command: {script}}}]"));
    let result = project
        .run("bisect r.yaml --emulate --vary v --values good,odd,bad --json")
        .code(5)
        .json();
    assert_eq!(result["suspects"], json!(["odd", "bad"]));
    project
        .run("bisect r.yaml --emulate --vary v --values good,odd")
        .code(5)
        .says("odd, at one end, could not be judged");
}
