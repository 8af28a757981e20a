//! Holds a case's output against its `expect.output`, `expect.no_output`, `metrics` and `expect.metrics`.

use regex::Regex;

use super::assessment::Assessment;
use super::metrics::MetricFinder;
use super::output::Cleaner;
use super::output::quotable;
use crate::error::{Error, Result};
use crate::format::case::Case;
use crate::format::judgement::Verdict;
use crate::format::metric::{Bounds, Metric};
use crate::rt::running::Channel;
use crate::text::{Lines, size};

pub struct Expectations<'a> {
    case: &'a Case,
    /// By channel, so that a line of one stream does not cut into a line of the other.
    lines: [Lines; 2],
    cleaner: Cleaner,
    /// Those of `output` that have yet to match.
    awaited: Vec<Regex>,
    /// Those of `no_output` that have not.
    forbidden: Vec<Regex>,
    /// What is wrong with the lines so far.
    complaints: Vec<String>,
    /// In the order of the case's metrics.
    finders: Vec<MetricFinder>,
}

impl<'a> Expectations<'a> {
    pub fn new(case: &'a Case) -> Result<Self> {
        let compile = |patterns: &[String]| -> Result<Vec<Regex>> {
            patterns
                .iter()
                .map(|pattern| Regex::new(pattern).map_err(Error::input))
                .collect()
        };
        Ok(Self {
            case,
            lines: Default::default(),
            cleaner: Cleaner::default(),
            awaited: compile(&case.expect.output)?,
            forbidden: compile(&case.expect.no_output)?,
            complaints: Vec::new(),
            finders: case
                .metrics
                .values()
                .map(|spec| MetricFinder::new(&spec.locator))
                .collect::<Result<_>>()?,
        })
    }

    pub fn write(&mut self, channel: Channel, bytes: &[u8]) {
        if self.awaited.is_empty() && self.forbidden.is_empty() && self.finders.is_empty() {
            return;
        }
        let mut lines = std::mem::take(&mut self.lines[channel as usize]);
        lines.feed(bytes, |line| self.line(line));
        self.lines[channel as usize] = lines;
    }

    fn line(&mut self, printed: &str) {
        let bare = &*self.cleaner.clean(printed);
        let matches = |regex: &Regex| regex.is_match(printed) || regex.is_match(bare);
        self.awaited.retain(|regex| !matches(regex));
        for regex in self.forbidden.extract_if(.., |regex| matches(regex)) {
            self.complaints.push(format!(
                "a line matches `{regex}`, which none may: {}",
                quotable(bare.trim())
            ));
        }
        for (spec, finder) in self.case.metrics.values().zip(&mut self.finders) {
            if spec.file.is_none() {
                finder.line(printed, bare);
            }
        }
    }

    /// `read_file` gives a metric's file, or why not.
    pub fn assess(mut self, read_file: impl Fn(&str) -> Result<String>, whole: &mut Assessment) {
        let mut has_cut_a_line = false;
        for mut lines in std::mem::take(&mut self.lines) {
            lines.finish(|line| self.line(line));
            has_cut_a_line |= lines.has_cut;
        }
        for complaint in &self.complaints {
            whole.find_cause(Verdict::Fail, complaint);
        }
        if has_cut_a_line
            && (!self.forbidden.is_empty()
                || self.case.metrics.values().any(|spec| spec.file.is_none()))
        {
            whole.find(
                Verdict::Invalid,
                format_args!(
                    "a line of over {} could not be searched to its end",
                    size(Lines::LONGEST as u64)
                ),
            );
        }
        for regex in &self.awaited {
            whole.find(
                Verdict::Invalid,
                format_args!("no line matches the expected `{regex}`"),
            );
        }
        for ((name, spec), mut finder) in self.case.metrics.iter().zip(self.finders) {
            let read = match &spec.file {
                Some(file) => read_file(file)
                    .map(|text| finder.file(&text))
                    .map_err(|error| error.message),
                None => Ok(()),
            };
            match read.and_then(|()| finder.finish()) {
                Ok(value) => whole.metrics.push(Metric {
                    name: name.clone(),
                    value,
                    unit: spec.unit.clone(),
                    better: spec.better,
                }),
                Err(why) => whole.find(
                    Verdict::Invalid,
                    format_args!("the metric {name} is missing: {why}"),
                ),
            }
        }
        for (name, bounds) in &self.case.expect.metrics {
            if self.case.launch.emulated.is_some() {
                whole.remark(format_args!(
                    "the limit on {name} does not apply to an emulated run"
                ));
            } else if !self.case.metrics.contains_key(name) {
                whole.find(
                    Verdict::Invalid,
                    format_args!("the metric {name} is expected, but not declared"),
                );
            } else if let Some(excess) = whole
                .metrics
                .iter()
                .find(|metric| metric.name == *name)
                .and_then(|metric| excess(metric, bounds))
            {
                whole.find(Verdict::Slow, excess);
            }
        }
    }
}

/// How a metric is out of its bounds, if it is.
fn excess(
    Metric {
        name, value, unit, ..
    }: &Metric,
    bounds: &Bounds,
) -> Option<String> {
    let (side, limit) = match *bounds {
        Bounds { min: Some(min), .. } if *value < min => ("under", min),
        Bounds { max: Some(max), .. } if *value > max => ("over", max),
        _ => return None,
    };
    Some(
        format!("{name} is {value}, {side} the expected {limit} {unit}")
            .trim_end()
            .to_owned(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::cases::expand;
    use crate::bench::options::CaseOptions;

    fn verdict(output: &str) -> Verdict {
        let recipe = crate::recipe::from_text(
            r"bench: {suites: [{name: s, script: x, metrics: {t: {regex: 'T=(\S+)'}},
                expect: {output: ['^Success=1$'], no_output: FAILED, metrics: {t: {min: 1, max: 2}}}}]}",
        );
        let cases = expand(&recipe.unwrap().bench, &CaseOptions::default()).unwrap();
        let mut expectations = Expectations::new(&cases[0]).unwrap();
        for line in output.lines() {
            let (start, end) = line.split_at(line.len() / 2);
            expectations.write(Channel::Stdout, format!("[1,0]<stdout>:{start}").as_bytes());
            expectations.write(Channel::Stderr, b"a warning\n");
            expectations.write(Channel::Stdout, format!("{end}\n").as_bytes());
        }
        let mut whole = Assessment::default();
        expectations.assess(|_| panic!("it has no file"), &mut whole);
        whole.verdict()
    }

    #[test]
    fn each_expectation_has_its_verdict() {
        for (output, expected) in [
            ("Success=1\nT=1", Verdict::Pass),
            ("Success=1\nT=2", Verdict::Pass),
            ("Success=1\nT=0.99", Verdict::Slow),
            ("Success=1\nT=2.01", Verdict::Slow),
            ("Success=1\nT=nan", Verdict::Invalid),
            ("Success=1", Verdict::Invalid),
            ("Success=10\nT=1", Verdict::Invalid),
            ("... FAILED\nSuccess=0\nT=1", Verdict::Fail),
        ] {
            assert_eq!(verdict(output), expected, "{output}");
        }
        assert_eq!(
            verdict(&format!("Success=1\nT=1\n{:20000}T=9", "")),
            Verdict::Invalid
        );
    }
}
