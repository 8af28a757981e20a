//! Reads the JUnit file that a suite's program has written.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::assessment::Assessment;
use super::claims::Claim;
use super::output::quotable;
use crate::error::{Error, Result};
use crate::model::judgement::{TestResult, Verdict};
use crate::text::{count, printable, some_of};

const MAX_TESTS: usize = 100_000;

/// `texts` has the file from each rank or host that wrote it, or why there is none.
pub fn assess(file: &str, texts: Result<Vec<String>>, whole: &mut Assessment) {
    let claim = Claim::Junit(file.to_owned());
    let parse_all = |texts: Vec<String>| texts.iter().map(|text| parse(text)).collect();
    let tests = match texts.and_then::<Vec<_>, _>(parse_all) {
        Ok(by_host) => by_host.concat(),
        Err(error) => {
            let text = format!("the JUnit file cannot be read: {error}");
            return whole.doubt(claim, text);
        }
    };
    let with = |verdict| {
        let tests = tests.iter().filter(move |test| test.verdict == verdict);
        tests.map(|test| &test.name).collect::<Vec<_>>()
    };
    let [passed, skipped, failed] = [Verdict::Pass, Verdict::Skip, Verdict::Fail].map(with);
    let skipped = skipped.len();
    if !failed.is_empty() {
        let text = format!(
            "{} failed: {}",
            count(failed.len(), "test"),
            some_of(&failed, 5)
        );
        whole.refute(claim, Verdict::Fail, text);
    } else if passed.is_empty() {
        let text = format!("no test in {file} passed, and {skipped} were skipped");
        whole.refute(claim, Verdict::Invalid, text);
    } else {
        whole.hold(
            claim,
            format_args!("{} passed, and {skipped} skipped", passed.len()),
        );
    }
    whole.tests = tests;
}

/// There is no one JUnit schema. So this takes each `testcase`, however deep its suites are nested.
fn parse(xml: &str) -> Result<Vec<TestResult>> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut tests = Vec::new();
    let mut open: Option<TestResult> = None;
    let mut depth = 0;
    let mut counted_failures = 0;
    loop {
        match reader.read_event().map_err(Error::input)? {
            Event::Start(tag) => {
                depth += 1;
                match (tag.local_name().as_ref(), &mut open) {
                    // pytest writes this for the test that was running when it was interrupted.
                    (b"testcase", _) if attribute(&tag, "name").is_empty() => {
                        return Err(Error::input("a test has no name, as after an interrupt"));
                    }
                    (b"testcase", _) => open = Some(test_case(&tag)),
                    (b"testsuite" | b"testsuites", _) => {
                        for name in ["failures", "errors"] {
                            counted_failures = attribute(&tag, name)
                                .parse()
                                .unwrap_or(0u64)
                                .max(counted_failures);
                        }
                    }
                    (b"failure" | b"error", Some(test)) => {
                        test.verdict = Verdict::Fail;
                        test.output = Some(quotable(&attribute(&tag, "message")));
                    }
                    (b"failure" | b"error", None) => counted_failures = counted_failures.max(1),
                    (b"skipped", Some(test)) if test.verdict == Verdict::Pass => {
                        test.verdict = Verdict::Skip
                    }
                    _ => {}
                }
            }
            Event::End(tag) => {
                depth -= 1;
                if tag.local_name().as_ref() == b"testcase" {
                    tests.extend(open.take());
                }
            }
            Event::Eof if depth == 0 => break,
            Event::Eof => return Err(Error::input("it is cut short")),
            _ => {}
        }
        if tests.len() > MAX_TESTS {
            return Err(Error::input(format!("it has over {MAX_TESTS} tests")));
        }
    }
    // A suite's set-up can fail outside any test.
    if counted_failures > 0 && tests.iter().all(|test| test.verdict != Verdict::Fail) {
        tests.push(TestResult {
            name: "(outside any test)".to_owned(),
            verdict: Verdict::Fail,
            seconds: 0.0,
            output: None,
        });
    }
    Ok(tests)
}

fn test_case(tag: &BytesStart<'_>) -> TestResult {
    let [class, name] = ["classname", "name"].map(|name| attribute(tag, name));
    // CTest and GoogleTest mark a test that did not run in its attributes.
    let verdict = match attribute(tag, "status").as_str() {
        "notrun" | "disabled" | "skipped" => Verdict::Skip,
        "fail" | "failed" => Verdict::Fail,
        _ => Verdict::Pass,
    };
    let seconds = attribute(tag, "time").parse::<f64>().ok();
    TestResult {
        name: if class.is_empty() || class == name {
            name
        } else {
            format!("{class}.{name}")
        },
        verdict,
        seconds: seconds
            .filter(|seconds| (0.0..1e9).contains(seconds))
            .unwrap_or(0.0),
        output: None,
    }
}

/// An attribute's value, or "" if the tag lacks it.
fn attribute(tag: &BytesStart<'_>, name: &str) -> String {
    let Ok(Some(found)) = tag.try_get_attribute(name) else {
        return String::new();
    };
    let raw = String::from_utf8_lossy(&found.value);
    let text = unescape(&raw).unwrap_or_else(|_| raw.clone());
    printable(&text.replace('\n', " ")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(xml: &str) -> Verdict {
        let mut whole = Assessment::default();
        assess("r.xml", Ok(vec![xml.to_owned()]), &mut whole);
        whole.settle(&[Claim::Junit("r.xml".into())]);
        whole.verdict()
    }

    #[test]
    fn one_test_must_pass_and_none_fail() {
        let good = r#"<testcase classname="a" name="b &amp; c" time="nan"/>"#;
        let skipped =
            "<testcase name='s'><skipped/></testcase><testcase name='n' status='notrun'/>";
        for (inside, expected) in [
            (format!("{good}{skipped}"), Verdict::Pass),
            (format!("<testsuite>{good}</testsuite>"), Verdict::Pass),
            (skipped.to_owned(), Verdict::Invalid),
            (String::new(), Verdict::Invalid),
            (
                format!("{good}<testcase name='f'><failure/><skipped/></testcase>"),
                Verdict::Fail,
            ),
            (
                format!("{good}<testcase name='e'><error>x</error></testcase>"),
                Verdict::Fail,
            ),
            (format!("{good}<testsuite errors='1'/>"), Verdict::Fail),
            (format!("{good}<testcase name='open'>"), Verdict::Invalid),
            (format!("{good}<testcase time='0'/>"), Verdict::Invalid),
        ] {
            assert_eq!(
                verdict(&format!("<testsuite>{inside}</testsuite>")),
                expected,
                "{inside}"
            );
        }
        assert_eq!(verdict(&format!("<testsuite>{good}")), Verdict::Invalid);
        assert_eq!(verdict("3 passed"), Verdict::Invalid);
        assert_eq!(parse(good).unwrap()[0].name, "a.b & c");
    }
}
