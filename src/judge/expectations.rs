//! Holds a case's output against its `expect.output`, `expect.no_output`, `metrics` and `expect.metrics`.

use std::collections::HashMap;

use regex::Regex;

use super::assessment::Assessment;
use super::claims::Claim;
use super::metrics::MetricFinder;
use super::output::{Cleaner, pieces_by_rank, quotable};
use crate::error::{Error, Result};
use crate::model::case::Case;
use crate::model::judgement::Verdict;
use crate::model::metric::{Bounds, Metric, MetricSpec};
use crate::model::proof::Exception;
use crate::rt::running::Channel;
use crate::text::secrets::scrub;
use crate::text::{Lines, size};

pub struct Expectations<'a> {
    case: &'a Case,
    /// By channel, so that a line of one stream does not cut into a line of the other.
    lines: [Lines; 2],
    cleaner: Cleaner,
    /// The patterns of `output`, each with the first line that it matches.
    awaited: Vec<(Regex, Option<String>)>,
    /// The patterns of `no_output`, each with the first line that it matches.
    forbidden: Vec<(Regex, Option<String>)>,
    /// A finder for each of the case's metrics, in order.
    finders: Vec<MetricFinder>,
}

impl<'a> Expectations<'a> {
    pub fn new(case: &'a Case) -> Result<Self> {
        let compile = |patterns: &[String]| -> Result<Vec<_>> {
            patterns
                .iter()
                .map(|pattern| Ok((Regex::new(pattern).map_err(Error::input)?, None)))
                .collect()
        };
        let finder = |spec: &MetricSpec| MetricFinder::new(&spec.locator);
        Ok(Self {
            case,
            lines: Default::default(),
            cleaner: Cleaner::default(),
            awaited: compile(&case.expect().output)?,
            forbidden: compile(&case.expect().no_output)?,
            finders: case.metrics().values().map(finder).collect::<Result<_>>()?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.awaited.is_empty() && self.forbidden.is_empty() && self.finders.is_empty()
    }

    pub fn write(&mut self, channel: Channel, bytes: &[u8]) {
        if self.is_empty() {
            return;
        }
        let mut lines = std::mem::take(&mut self.lines[channel as usize]);
        lines.feed(bytes, |line| self.line(line));
        self.lines[channel as usize] = lines;
    }

    pub fn line(&mut self, line: &str) {
        for piece in pieces_by_rank(line) {
            self.line_of_one_rank(piece);
        }
    }

    fn line_of_one_rank(&mut self, printed: &str) {
        let bare = &*self.cleaner.clean(printed);
        for (regex, found) in self.awaited.iter_mut().chain(&mut self.forbidden) {
            if found.is_none() && (regex.is_match(printed) || regex.is_match(bare)) {
                *found = Some(quotable(&scrub(bare.trim())));
            }
        }
        for (spec, finder) in self.case.metrics().values().zip(&mut self.finders) {
            if spec.file.is_none() {
                finder.line(printed, bare);
            }
        }
    }

    /// `read_file` gives a metric's file, or why not. `ranks` counts those of a script's own mpirun too.
    pub fn assess(
        mut self,
        ranks: u32,
        read_file: impl Fn(&str) -> Result<String>,
        whole: &mut Assessment,
    ) {
        let mut has_cut_a_line = false;
        for mut lines in std::mem::take(&mut self.lines) {
            lines.finish(|line| self.line(line));
            has_cut_a_line |= lines.has_cut;
        }
        let cut_line = format!(
            "a line of over {} could not be searched to its end",
            size(Lines::LONGEST as u64)
        );
        for (regex, found) in &self.forbidden {
            let claim = Claim::NoOutput(regex.to_string());
            match found {
                Some(line) => whole.test(claim, "", |whole| {
                    let text = format!("a line matches `{regex}`, which none may: {line}");
                    whole.find_cause(Verdict::Fail, text);
                }),
                None if has_cut_a_line => whole.doubt(claim, &cut_line),
                None => whole.hold(claim, "every line was searched"),
            }
        }
        for (regex, found) in &self.awaited {
            let claim = Claim::Output(regex.to_string());
            match found {
                Some(line) => whole.hold(claim, line),
                None => whole.refute(
                    claim,
                    Verdict::Invalid,
                    format_args!("no line matches the expected `{regex}`"),
                ),
            }
        }
        let mut of_ranks = HashMap::new();
        for ((name, spec), mut finder) in self.case.metrics().iter().zip(self.finders) {
            let read = match &spec.file {
                Some(file) => read_file(file)
                    .map(|text| finder.file(&text))
                    .map_err(|error| error.message),
                None => Ok(()),
            };
            let untagged = if ranks > 1 {
                finder.untagged_range()
            } else {
                Ok(Vec::new())
            };
            let tagged = finder.last_of_each_rank();
            of_ranks.insert(name, tagged.and_then(|tagged| Ok((tagged, untagged?))));
            let claim = Claim::Metric(name.clone());
            match read.and_then(|()| finder.finish()) {
                Ok(_) if has_cut_a_line && spec.file.is_none() => whole.doubt(claim, &cut_line),
                Ok(value) => {
                    let metric = Metric {
                        name: name.clone(),
                        value,
                        unit: spec.unit.clone(),
                        better: spec.better,
                    };
                    // An emulated run's figures reach no report.
                    if self.case.asked.is_emulated {
                        whole.hold(claim, "a number was read");
                    } else {
                        whole.hold(claim, &metric);
                    }
                    whole.metrics.push(metric);
                }
                Err(why) => whole.refute(
                    claim,
                    Verdict::Invalid,
                    format_args!("the metric {name} is missing: {why}"),
                ),
            }
        }
        for (name, bounds) in &self.case.expect().metrics {
            let claim = Claim::MetricLimit(name.clone());
            let metric = whole
                .metrics
                .iter()
                .find(|metric| metric.name == *name)
                .cloned();
            if self.case.asked.is_emulated {
                let why = format!("the limit on {name} does not apply to an emulated run");
                whole.excuse(claim, Exception::Emulated, why);
            } else if let Some((metric, values)) = metric.zip(of_ranks.remove(name)) {
                match values {
                    Ok((tagged, untagged)) => {
                        assess_limit(&metric, &tagged, &untagged, bounds, whole)
                    }
                    Err(why) => whole.refute(
                        claim,
                        Verdict::Invalid,
                        format_args!("a rank's {name} is missing: {why}"),
                    ),
                }
            }
        }
    }
}

/// A limit holds for each rank's last value. Of the `untagged` values, any may be one of those.
fn assess_limit(
    metric: &Metric,
    tagged: &[(u32, f64)],
    untagged: &[f64],
    bounds: &Bounds,
    whole: &mut Assessment,
) {
    let claim = Claim::MetricLimit(metric.name.clone());
    let excess_of = |value: f64| excess(metric, value, bounds);
    let of_rank = tagged
        .iter()
        .find_map(|(rank, value)| Some((rank, excess_of(*value)?)));
    if let Some((rank, excess)) = of_rank.filter(|_| tagged.len() > 1) {
        whole.refute(
            claim,
            Verdict::Slow,
            format_args!("on rank {rank}, {excess}"),
        );
    } else if let Some(excess) = excess_of(metric.value) {
        whole.refute(claim, Verdict::Slow, excess);
    } else if let Some(excess) = untagged.iter().find_map(|value| excess_of(*value)) {
        whole.doubt(
            claim,
            format_args!("earlier, {excess}, and no tag shows that this was no rank's last"),
        );
        whole.remark("Have the metric match only each rank's final line, or give your own mpirun --tag-output.");
    } else {
        whole.hold(claim, metric);
    }
}

/// How a `value` of a metric is out of its bounds, if it is.
fn excess(Metric { name, unit, .. }: &Metric, value: f64, bounds: &Bounds) -> Option<String> {
    let (side, limit) = match *bounds {
        Bounds { min: Some(min), .. } if value < min => ("under", min),
        Bounds { max: Some(max), .. } if value > max => ("over", max),
        _ => return None,
    };
    let text = format!("{name} is {value}, {side} the expected {limit} {unit}");
    Some(text.trim_end().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::cases::expand;
    use crate::model::request::RunRequest;

    fn verdict(output: &str) -> Verdict {
        let recipe = crate::recipe::from_text(
            r"bench: {suites: [{name: s, script: x, metrics: {t: {regex: 'T=(\S+)'}},
                expect: {output: ['^Success=1$'], no_output: FAILED, metrics: {t: {min: 1, max: 2}}}}]}",
        );
        let cases = expand(&recipe.unwrap().bench, &RunRequest::default()).unwrap();

        let mut expectations = Expectations::new(&cases[0]).unwrap();
        for line in output.lines() {
            let (start, end) = line.split_at(line.len() / 2);
            expectations.write(Channel::Stdout, format!("[1,0]<stdout>:{start}").as_bytes());
            expectations.write(Channel::Stderr, b"a warning\n");
            expectations.write(Channel::Stdout, format!("{end}\n").as_bytes());
        }
        let mut whole = Assessment::default();
        expectations.assess(1, |_| panic!("it has no file"), &mut whole);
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
