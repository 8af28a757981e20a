//! Finds one metric in lines of text.

use std::collections::BTreeMap;

use regex::{Captures, Regex};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::output::{Cleaner, rank_of};
use crate::error::{Error, Result};
use crate::model::bench::MAX_RANKS;
use crate::model::metric::Locator;
use crate::text::printable;

/// The longest JSON document that is put together from lines.
const MAX_DOCUMENT: usize = 16 << 20;

/// Finds a metric's values. The last one counts.
pub struct MetricFinder {
    matcher: Matcher,
    last: Option<Number>,
    /// The last value of each rank whose lines are tagged.
    by_rank: BTreeMap<u32, Number>,
    /// The least and the greatest value in untagged lines, or why one is not a number.
    untagged: Option<Result<[f64; 2], String>>,
}

/// A value, or why it is none.
type Number = Result<f64, String>;

enum Matcher {
    Regex(Regex),
    Json {
        pointer: String,
        document: PartialJson,
    },
}

/// A JSON document that is being put together from lines. It is one line, or is indented between its first line and
/// its last.
#[derive(Default)]
struct PartialJson {
    text: String,
    /// The indent of the document's first line.
    indent: usize,
}

impl PartialJson {
    /// The text at `pointer`, if this line completes a document that has it.
    fn line(&mut self, line: &str, pointer: &str) -> Option<String> {
        let content = line.trim_start();
        let indent = line.len() - content.len();
        let is_outermost = self.text.is_empty() || indent <= self.indent;
        let is_first = is_outermost && content.starts_with(['{', '[']);
        if is_first || self.text.len() > MAX_DOCUMENT {
            self.text.clear();
            self.indent = indent;
        }
        if is_first || !self.text.is_empty() {
            self.text.push_str(line);
        }
        let may_be_whole = is_first || is_outermost && content.starts_with(['}', ']']);
        if may_be_whole && parse_fault(&self.text).is_none() {
            return value_at(pointer, &std::mem::take(&mut self.text));
        }
        // An earlier value must not stand in for one whose document is broken or cut short.
        let has_key = pointer
            .rsplit('/')
            .any(|key| line.contains(&format!("\"{key}\":")));
        let stand_in = (has_key && !self.text.is_empty()).then(|| content.trim_end().to_owned());
        // A line such as `[rank 0] start` opens no document, and must not swallow the indented one after it.
        if may_be_whole && parse_fault(&self.text).is_some_and(|fault| !fault.is_eof()) {
            self.text.clear();
        }
        stand_in
    }
}

fn parse_fault(json: &str) -> Option<serde_json::Error> {
    serde_json::from_str::<IgnoredAny>(json).err()
}

impl MetricFinder {
    pub fn new(locator: &Locator) -> Result<Self> {
        let matcher = match locator {
            Locator::Regex(pattern) => Matcher::Regex(Regex::new(pattern).map_err(Error::input)?),
            Locator::Json(pointer) => Matcher::Json {
                pointer: pointer.clone(),
                document: PartialJson::default(),
            },
        };
        Ok(Self {
            matcher,
            last: None,
            by_rank: BTreeMap::new(),
            untagged: None,
        })
    }

    /// Takes a line as it was printed, and the same without a launcher's prefix.
    pub fn line(&mut self, printed: &str, bare: &str) {
        let mut found: Vec<Number> = match &mut self.matcher {
            Matcher::Regex(regex) => {
                let line = if regex.is_match(bare) { bare } else { printed };
                let value =
                    |groups: Captures<'_>| number(groups.get(1).map_or("", |group| group.as_str()));
                regex.captures_iter(line).map(value).collect()
            }
            Matcher::Json { pointer, document } => {
                Vec::from_iter(document.line(bare, pointer).as_deref().map(number))
            }
        };
        let Some(last) = found.pop() else {
            return;
        };
        // mpirun may join the unfinished lines of several ranks under one tag, so only the last value has a rank.
        match rank_of(printed).filter(|rank| *rank < MAX_RANKS) {
            Some(rank) => drop(self.by_rank.insert(rank, last.clone())),
            None => found.push(last.clone()),
        }
        for value in found {
            self.untagged = Some(value.and_then(|value| {
                let [least, greatest] = self.untagged.take().unwrap_or(Ok([value; 2]))?;
                Ok([least.min(value), greatest.max(value)])
            }));
        }
        self.last = Some(last);
    }

    /// A file's lines are read as those of the output are.
    pub fn file(&mut self, text: &str) {
        let text = text.trim_start_matches('\u{feff}');
        if let Matcher::Json { pointer, .. } = &self.matcher
            && let Some(value) = value_at(pointer, text)
        {
            self.last = Some(number(&value));
            return;
        }
        let mut cleaner = Cleaner::default();
        // `Lines` would cut a long line, and the whole file is in memory anyway.
        for line in text.split(['\n', '\r']) {
            let line = printable(line);
            self.line(&line, &cleaner.clean(&line));
        }
    }

    /// The last value of each rank whose lines are tagged.
    pub fn last_of_each_rank(&self) -> Result<Vec<(u32, f64)>, String> {
        self.by_rank
            .iter()
            .map(|(rank, value)| Ok((*rank, value.clone()?)))
            .collect()
    }

    /// The least and the greatest value in untagged lines. Any such value may be some rank's last.
    pub fn untagged_range(&self) -> Result<Vec<f64>, String> {
        self.untagged
            .clone()
            .transpose()
            .map(|range| range.into_iter().flatten().collect())
    }

    /// The number, or why there is none.
    pub fn finish(self) -> Number {
        self.last.unwrap_or_else(|| {
            Err(match self.matcher {
                Matcher::Regex(regex) => format!("no line matches `{regex}`"),
                Matcher::Json { pointer, .. } => format!("no JSON document has {pointer}"),
            })
        })
    }
}

fn number(text: &str) -> Number {
    let number = text
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|number| number.is_finite());
    number.ok_or_else(|| format!("`{}` is not a number", super::output::quotable(text)))
}

fn value_at(pointer: &str, json: &str) -> Option<String> {
    match serde_json::from_str::<Value>(json).ok()?.pointer(pointer)? {
        Value::String(text) => Some(text.clone()),
        value => Some(value.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(locator: Locator, text: &str) -> Result<f64, String> {
        let mut finder = MetricFinder::new(&locator).unwrap();
        finder.file(text);
        finder.finish()
    }

    #[test]
    fn the_last_match_counts_and_must_be_a_number() {
        let find = |text| find(Locator::Regex(r"x=(\S+)".into()), text);
        assert_eq!(find("x=1\nx=2 x=-3e-2\nend"), Ok(-0.03));
        assert_eq!(find("x=1\nx=nan"), Err("`nan` is not a number".into()));
        assert_eq!(find("x=1,5"), Err("`1,5` is not a number".into()));
        assert_eq!(find("y=1"), Err(r"no line matches `x=(\S+)`".into()));
    }

    #[test]
    fn a_file_is_read_however_it_was_saved() {
        for text in [
            "x=1\r\nx=2\r\n",
            "x=1\rx=2\r",
            "\u{feff}x=2",
            "x=1\n\x1b[1mx=\x1b[32m2\x1b[0m\n",
            "x=1\n[1,0]<stdout>:x=2\n",
        ] {
            assert_eq!(
                find(Locator::Regex(r"^x=(\S+)$".into()), text),
                Ok(2.0),
                "{text:?}"
            );
        }
        for last in [
            "  {\"a\": 2}",
            "\x1b[1m{\"a\": \x1b[32m2\x1b[0m}\r",
            "[rank 0] done\n\t{\"a\": 2}",
            "  {\n    \"b\": [\n      {\"a\": 3}\n    ],\n    \"a\": 2\n  }",
        ] {
            let text = format!("{{\"a\": 1}}\n{last}");
            assert_eq!(find(Locator::Json("/a".into()), &text), Ok(2.0), "{text:?}");
        }
    }

    #[test]
    fn each_rank_has_its_last_value() {
        let of_two = |text| {
            let mut finder = MetricFinder::new(&Locator::Regex(r"^x=(\S+)".into())).unwrap();
            finder.file(text);
            finder
                .last_of_each_rank()
                .and_then(|tagged| Ok((tagged, finder.untagged_range()?)))
        };
        let tagged = "[1,0]<stdout>:x=1\n[a@1,1][n:7]<stdout>: x=2\n[1,1]<stderr>:x=3\n";
        assert_eq!(of_two(tagged), Ok((vec![(0, 1.0), (1, 3.0)], vec![])));
        assert_eq!(of_two("x=1\nx=3\nx=2"), Ok((vec![], vec![1.0, 3.0])));
        assert!(of_two("[1,0]<stdout>:x=nan\n[1,1]<stdout>:x=2").is_err());
    }

    #[test]
    fn a_document_is_found_among_other_lines() {
        let find = |text| find(Locator::Json("/a/1".into()), text);
        assert_eq!(find(r#" {"a": [1, "2.5"]}"#), Ok(2.5));
        assert_eq!(
            find("[n1] start\n{\n  \"a\": [\n    1, 3\n  ]\n}\ndone\n{\"b\": 1}"),
            Ok(3.0)
        );
        assert_eq!(
            find("{\"a\": [0, 1]}\n{\"a\": [0, null]}"),
            Err("`null` is not a number".into())
        );
        assert!(find("{\"a\": [0, 1]}\n{\"a\": [0, 2").is_err());
        assert!(find("{\"a\": [0, 1]}\n{\"a\": [0, NaN]}").is_err());
    }
}
