//! Tests of how suites and flags become cases.

use super::*;
use crate::testing::samples::placed;

const MATRIX: &str = r#"{
        "bench_args": "-b 8 -g 1", "base_env": ["A=base", "B=base", "C=base", "PASSED"],
        "debug_env": ["C=debug", "FILE={LOGDIR}/x"],
        "suites": [{"name": "one", "bins": ["all_reduce_perf", "osu_bw"], "args": "--ngpus=2 -t2", "env": ["B=suite", "C=suite"]},
                   {"name": "bare", "bins": ["other"]}]}"#;

fn cases(request: RunRequest) -> Result<Vec<Case>> {
    expand(
        &rccl_ci::parse(MATRIX, &Settings::default(), None).unwrap(),
        &request,
    )
}

fn gpus(case: &Case) -> u32 {
    case.asked.gpus_on_host(case.asked.ranks())
}

fn with_ranks(ranks: u32) -> RunRequest {
    let mut request = RunRequest::default();
    request.overrides.ranks = Some(ranks);
    request
}

#[test]
fn variables_go_base_then_suite_then_debug() {
    let mut request = RunRequest::default();
    request.observe.debug = true;
    let launch = placed(cases(request).unwrap().remove(0)).launch;
    assert_eq!(
        launch.env,
        crate::oci::image::parse_env(["A=base", "B=suite", "C=debug", "FILE=/rocstack/logs/x"])
    );
    assert_eq!(launch.passed, ["PASSED"]);
    let plain = placed(cases(RunRequest::default()).unwrap().remove(0));
    assert_eq!(plain.launch.env["C"], "suite");
}

#[test]
fn a_programs_name_chooses_its_judge_and_gpus() {
    let cases = cases(with_ranks(3)).unwrap();
    let seen: Vec<_> = cases
        .iter()
        .map(|case| (case.judge.as_str(), gpus(case)))
        .collect();
    assert_eq!(seen, [("rccl-tests", 12), ("osu", 0), ("exit", 0)]);
}

#[test]
fn ranks_scales_a_need_that_is_a_multiple_of_them() {
    let needs = |ranks, need| {
        let text =
            format!("bench: {{suites: [{{name: s, command: x, ranks: {ranks}, gpus: {need}}}]}}");
        let bench = crate::recipe::from_text(&text).unwrap().bench;
        gpus(&expand(&bench, &with_ranks(2)).unwrap()[0])
    };
    assert_eq!(
        [needs(8, 8), needs(4, 8), needs(16, 8), needs(8, 0)],
        [2, 4, 8, 0]
    );
}

#[test]
fn args_replaces_the_sections_and_keeps_the_suites() {
    let cases = cases(RunRequest {
        args: Some(vec!["-e".into(), "1K".into()]),
        ..Default::default()
    })
    .unwrap();
    assert_eq!(
        cases[0].asked.argv,
        ["all_reduce_perf", "-e", "1K", "--ngpus=2", "-t2"]
    );
    assert_eq!(cases[2].asked.argv, ["other", "-e", "1K"]);
}

#[test]
fn a_filter_that_matches_nothing_is_an_error() {
    let mut request = RunRequest::default();
    request.select.suites = vec!["bare".into()];
    request.select.bins = vec!["osu_bw".into()];
    let error = cases(request).unwrap_err();
    assert!(error.message.contains("no bin `osu_bw`"));
}

#[test]
fn a_gin_matrix_has_mpiruns_arguments_and_a_size_for_all_ranks() {
    let json = r#"{"mca": "-mca pml ob1", "tests": [
            {"name": "a", "kind": "rccl-tests", "bin": "alltoall_perf", "args": "-e {E}", "env": ["A=1"]},
            {"name": "b", "kind": "fixtures", "bin": "unit", "args": ""},
            {"name": "c", "kind": "pytest", "bin": "test_x.py", "args": "-v"}]}"#;
    let recipe = Settings {
        args: vec!["-g".into(), "9".into()],
        ..Settings::default()
    };
    let bench = rccl_ci::parse(json, &recipe, Some(2)).unwrap();
    let cases = expand(&bench, &with_ranks(2)).unwrap();
    let line = |case: &Case| {
        let argv = crate::launch::argv::command(&placed(case.clone()).launch, &[], 0);
        format!("{}: {}", case.judge, argv.join(" "))
    };
    assert_eq!(
        cases.iter().map(line).collect_vec(),
        [
            "rccl-tests: mpirun -np 2 -mca pml ob1 -x A alltoall_perf -e 67108864",
            "gtest: unit",
            "exit: python3 -m pytest test_x.py -v"
        ]
    );
}
