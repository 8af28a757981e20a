//! `judge: gtest`, on a program that is built with the real GoogleTest.

use crate::support::{assert_verdicts, fixtures};

const TESTS: &str = r#"#include <gtest/gtest.h>
TEST(Good, One) { std::cout << "no line end"; }
TEST(Good, Two) {}
TEST(Idle, Skips) { GTEST_SKIP(); }
TEST(Bad, Fails) { EXPECT_EQ(std::string("<a>"), "&"); }
TEST(Early, Exits) { exit(0); }
"#;

#[test]
fn each_test_is_a_junit_case_and_no_test_is_no_pass() {
    let project = fixtures::quickstart();
    project.write("tests.cc", TESTS);
    project.write(
        "r.yaml",
        r#"base: {debian: trixie}
layers:
  tests:
    prefix: /opt/tests
    build_packages: [g++, libgtest-dev]
    sources: {tests: {path: tests.cc}}
    run: g++ tests.cc -lgtest_main -lgtest -static -o $PREFIX/tests
bench:
  bins: [/opt/tests/tests]
  launcher: none
  judge: gtest
  suites:
    - {name: good, args: "--gtest_filter=Good.*:Idle.*"}
    - {name: brief, args: --gtest_filter=Good.* --gtest_brief=1 --gtest_color=yes}
    - {name: none, args: --gtest_filter=Typo.*}
    - {name: skipped, args: --gtest_filter=Idle.*}
    - {name: listed, args: --gtest_list_tests}
    - {name: early, args: "--gtest_filter=Good.One:Early.*"}
    - {name: hidden, command: [bash, -c, "/opt/tests/tests --gtest_filter=Good.One:Bad.* || true"]}"#,
    );
    let report = project.run("run r.yaml --json --out out").code(1).json();
    assert_verdicts(
        &report,
        &[
            ("good", "pass", "it skipped 1 test: Idle.Skips"),
            ("brief", "pass", ""),
            ("none", "invalid", "no test ran"),
            ("skipped", "invalid", "every test was skipped"),
            ("listed", "invalid", "no results"),
            ("early", "invalid", "Early.Exits started and never ended"),
            ("hidden", "fail", "1 test failed: Bad.Fails"),
        ],
    );
    let names = |path: &str| {
        project.sh(&format!(
            "xmllint --xpath '{path}/@name' out/junit.xml | xargs"
        ))
    };
    assert_eq!(
        names(r#"//testsuite[@name="good"]/testcase"#),
        "name=Good.One name=Good.Two name=Idle.Skips"
    );
    assert_eq!(
        names(r#"//testsuite[@name="hidden"]/testcase[contains(failure, "<a>")]"#),
        "name=Bad.Fails"
    );
    assert_eq!(
        names("//testsuite[@failures > 0]"),
        "name=none name=skipped name=listed name=early name=hidden"
    );
    project
        .run("judge out/logs/01-*.log")
        .code(0)
        .says("3 tests");
    project
        .run("judge out/logs/03-*.log")
        .code(1)
        .says("no test ran");
}
