//! `judge` on logs in every shape that they are saved in.

use serde_json::Value;

use crate::support::fixtures::rccl_log;
use crate::support::{Project, list};

fn judge(log: impl AsRef<[u8]>, flags: &str) -> Value {
    let project = Project::new();
    project.write("log", log);
    let ran = project.run(&format!("judge log --json {flags}"));
    let result = ran.json();
    ran.code(i32::from(result["verdict"] != "pass"));
    result
}

#[track_caller]
fn assert_judged(log: &str, flags: &str, verdict: &str, why: &str) {
    let result = judge(log, flags);
    assert!(
        result["verdict"] == verdict && result["diagnosis"].to_string().contains(why),
        "{} {} for\n{log}",
        result["verdict"],
        result["diagnosis"]
    );
}

#[test]
fn wrappers_and_interruptions_change_nothing() {
    let log = rccl_log(2, 10.0);
    let clean = judge(&log, "--ranks 2");
    assert_eq!(
        (
            &clean["verdict"],
            &clean["ranks"],
            list(&clean["rows"]).len()
        ),
        (&"pass".into(), &2.into(), 4)
    );
    assert_eq!(
        (
            &clean["rows"][3]["size"],
            &clean["rows"][3]["busbw"],
            &clean["avg_busbw"]
        ),
        (&8192.into(), &0.82.into(), &1.5.into())
    );
    let each_line = |wrap: fn(&str) -> String| log.lines().map(wrap).collect::<String>();
    let debug = "7node:40:41 [1] NCCL INFO Channel 00 : 1 2 3\n";
    let variants = [
        format!("\u{feff}{}", log.replace('\n', "\r\n")),
        log.replace('\n', "\n\n"),
        log.replace('\n', "\r"),
        format!("+ grep 'Test failure' old.log\n{log}"),
        each_line(|line| {
            format!("2026-01-02T03:04:05.6789012Z \x1b[36;1m[1,0]<stdout>:{line}\x1b[0m\n")
        }),
        log.replace("      -1", "      -1[1,0]<stdout>:"),
        log.replace("      -1", &format!("      -1{debug}{debug}")),
        log.replace("      0  ", &format!("      0{debug}  ")),
        log.replace("      0\n", &format!("      0{debug}\n")),
        log.replace(
            "      0  ",
            "      0\n7node:40:41 [1] init.cc:5 NCCL WARN harmless\n  ",
        ),
    ];
    for variant in variants {
        assert_eq!(judge(&variant, "--ranks 2"), clean, "{variant}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{log}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(judge(utf16, ""), clean);
}

#[test]
fn a_pass_needs_every_part_of_the_proof() {
    let log = rccl_log(2, 10.0);
    let without = |word: &str| {
        log.lines()
            .filter(|line| !line.contains(word))
            .map(|line| format!("{line}\n"))
            .collect::<String>()
    };
    assert_judged(
        &log,
        "--ranks 4",
        "invalid",
        "lists 2 ranks, and 4 were expected",
    );
    assert_judged(
        &without("        4096  "),
        "",
        "invalid",
        "4096 bytes is missing",
    );
    assert_judged(
        &without("        8192  "),
        "",
        "invalid",
        "8192 bytes is missing",
    );
    assert_judged(&without("Out of bounds"), "", "invalid", "footer");
    assert_judged(&without("Rank  0"), "", "invalid", "ranks are missing");
    assert_judged(
        &format!("{log}# Collective test starting: alltoall_perf\n"),
        "",
        "invalid",
        "before the table",
    );
    assert_judged(
        &format!("{log}USAGE: alltoall_perf\n"),
        "",
        "invalid",
        "did not know a flag",
    );
    assert_judged(&log.replace("Rank  1", "Rank  0"), "", "invalid", "twice");
    assert_judged(&rccl_log(1, 10.0).repeat(2), "", "invalid", "without MPI");
    assert_judged(&rccl_log(1, 10.0).repeat(2), "--ranks 1", "pass", "");
    assert_judged("", "", "invalid", "no table");
    assert_judged(
        "USAGE: all_reduce_perf \n\t[-t,--nthreads <num threads>]\n",
        "",
        "invalid",
        "did not know a flag",
    );
    assert_judged(
        &rccl_log(1, 10.0).repeat(4),
        "--ranks 4",
        "invalid",
        "without MPI",
    );
    assert_judged(
        &without("        8192  ").replace(
            "# Using",
            "# Reducing maxBytes to 5000 due to memory limitation\n# Using",
        ),
        "",
        "pass",
        "",
    );
}

#[test]
fn wrong_values_outrank_failures() {
    let log = rccl_log(2, 10.0);
    let failure = "node: Test NCCL failure common.cu:1 'invalid device function'\n";
    assert_judged(&format!("{log}{failure}"), "", "fail", "gpu_targets=auto");
    assert_judged(
        &(log.replacen("      0\n", " 1.04858e+06\n", 1) + failure),
        "",
        "wrong",
        "at 1024 bytes",
    );
    assert_judged(&log.replace("0 OK", "2 FAILED"), "", "wrong", "footer");
    assert_judged(
        &log.replace("#wrong", "error").replace("      0", "  2e-07"),
        "",
        "pass",
        "",
    );
    assert_judged(
        &log.replace("      0\n", "    N/A\n")
            .replace("     sum", "        "),
        "",
        "pass",
        "",
    );
}

#[test]
fn each_run_of_a_file_is_judged() {
    let result = judge(
        rccl_log(2, 10.0) + &rccl_log(2, 10.0).replace("0 OK", "1 FAILED") + &rccl_log(2, 10.0),
        "",
    );
    assert_eq!(
        Vec::from_iter(
            list(&result["runs"])
                .iter()
                .map(|run| run["verdict"].as_str().unwrap())
        ),
        ["pass", "wrong", "pass"]
    );
    assert_eq!(
        (&result["verdict"], list(&result["rows"]).len()),
        (&"wrong".into(), 12)
    );
}

#[test]
fn osu_is_read_by_its_header() {
    let log = "# OSU MPI-ROCM Allreduce Latency Test v7.5\n# Datatype: MPI_INT.\n\
               # Size       Avg Latency(us)   Min Latency(us)   Max Latency(us)  Iterations        Validation\n\
               4    2.50 2.00 3.00 1000 Pass\n8    2.75 2.00 3.00 1000 Pass\n16   3.00 2.00 4.00 1000 Pass\n";
    assert_eq!(judge(log, "")["rows"][1]["time_us"], 2.75);
    assert_judged(log, "", "pass", "");
    assert_judged(
        &log.replace("4.00 1000 Pass", "4.00 1000 Fail"),
        "",
        "wrong",
        "16 bytes",
    );
    assert_judged(
        &log.replace("16 ", "32 "),
        "",
        "invalid",
        "16 bytes is missing",
    );
    assert_judged(
        &log.replace("3.00 2.00", "-nan 2.00"),
        "",
        "invalid",
        "16 bytes",
    );
    assert_judged(
        &log.replace(" 4.00 1000 Pass", ""),
        "",
        "invalid",
        "cut short",
    );
    assert_eq!(
        judge(
            "# OSU MPI Bandwidth Test v5.9\n# Size      Bandwidth (MB/s)\n1  2500.00\n",
            ""
        )["rows"][0]["algbw"],
        2.5
    );
}

#[test]
fn a_table_that_a_failure_follows_is_no_pass() {
    let table = "# OSU MPI Latency Test v7.4\n# Size  Avg Latency(us)\n1 1.5\n2 1.5\n";
    assert_judged(table, "", "pass", "");
    for (ending, verdict) in [
        (
            "Abort(15) on node 1 (rank 1 in comm 0): Fatal error in PMPI_Recv: Other MPI error",
            "fail",
        ),
        (
            "slurmstepd: error: *** JOB 3 ON a CANCELLED AT 2026-01-01T00:00:00 DUE TO NODE FAILURE ***",
            "fail",
        ),
        (
            ":0:rocdevice.cpp :1: Callback: Queue 0x1 aborting with error : HSA_STATUS_ERROR_EXCEPTION",
            "crash",
        ),
        (
            "The user-provided time limit for job execution has been reached:",
            "timeout",
        ),
    ] {
        assert_judged(&format!("{table}{ending}\n"), "", verdict, "the log says");
    }
    assert_judged(
        &rccl_log(2, 10.0).replace(": 1.5", ": 1.5 FAILED"),
        "",
        "slow",
        "NCCL_TESTS_MIN_BW",
    );
}

#[test]
fn a_provider_that_does_not_fit_the_kernel_is_no_pass_unless_sockets_are_asked_for() {
    let project = Project::tiny(
        "bench: {launcher: none, mounts: ['.:/data'], script: cat /data/log, suites: [
           {name: any}, {name: own, judge: rccl-tests}, {name: tcp, expect: {transport: socket}}]}",
    );
    let warning = "libibverbs: Warning: Driver bnxt_re does not support the kernel ABI of 6 (supports 1 to 1)";
    let connection = "n:1:1 [0] NCCL INFO Channel 00/0 : 1[1] -> 0[0] [receive] via NET/Socket/0";
    let table = crate::support::fixtures::rccl_log(1, 10.0);
    project.write("log", format!("{warning}\n{connection}\n{table}"));
    crate::support::assert_verdicts(
        &project.run("run r.yaml --json").code(1).json(),
        &[
            ("any", "invalid", "kernel ABI"),
            ("own", "invalid", "verbs provider"),
            ("tcp", "pass", ""),
        ],
    );
    project.run("judge log").code(1).says("kernel ABI");
}
