//! Finds one metric in lines of text.

use regex::Regex;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::format::metric::Locator;

/// The longest JSON document that is put together from lines.
const MAX_DOCUMENT: usize = 16 << 20;

/// The last value that has been seen is the metric's.
pub struct MetricFinder {
    way: Way,
    last: Option<String>,
}

enum Way {
    Regex(Regex),
    Json { pointer: String, document: String },
}

impl MetricFinder {
    pub fn new(locator: &Locator) -> Result<Self> {
        let way = match locator {
            Locator::Regex(pattern) => Way::Regex(Regex::new(pattern).map_err(Error::input)?),
            Locator::Json(pointer) => Way::Json {
                pointer: pointer.clone(),
                document: String::new(),
            },
        };
        Ok(Self { way, last: None })
    }

    /// Takes a line as it was printed, and the same without a launcher's prefix.
    pub fn line(&mut self, printed: &str, bare: &str) {
        let found = match &mut self.way {
            Way::Regex(regex) => {
                let last_in = |line| {
                    Some(
                        regex
                            .captures_iter(line)
                            .last()?
                            .get(1)
                            .map_or("", |group| group.as_str())
                            .to_owned(),
                    )
                };
                last_in(printed).or_else(|| last_in(bare))
            }
            Way::Json { pointer, document } => {
                // A document is one line, or is indented between a first and a last line that are not.
                let is_first = bare.starts_with(['{', '[']);
                if is_first || document.len() > MAX_DOCUMENT {
                    document.clear();
                }
                if is_first || !document.is_empty() {
                    document.push_str(bare);
                }
                let may_be_whole = is_first || bare.starts_with(['}', ']']);
                let value = may_be_whole.then(|| value_at(pointer, document)).flatten();
                // An earlier value must not stand in for one whose document is broken or cut short.
                let has_key = pointer
                    .rsplit('/')
                    .any(|key| bare.contains(&format!("\"{key}\":")));
                let is_open = !document.is_empty()
                    && (!may_be_whole || serde_json::from_str::<IgnoredAny>(document).is_err());
                if may_be_whole && !is_open {
                    document.clear();
                }
                value.or_else(|| (has_key && is_open).then(|| bare.trim().to_owned()))
            }
        };
        self.last = found.or(self.last.take());
    }

    pub fn file(&mut self, text: &str) {
        if let Way::Json { pointer, .. } = &self.way
            && let Some(value) = value_at(pointer, text)
        {
            self.last = Some(value);
            return;
        }
        for line in text.lines() {
            self.line(line, line);
        }
    }

    /// The number, or why there is none.
    pub fn finish(self) -> Result<f64, String> {
        let Some(text) = self.last else {
            return Err(match self.way {
                Way::Regex(regex) => format!("no line matches `{regex}`"),
                Way::Json { pointer, .. } => format!("no JSON document has {pointer}"),
            });
        };
        let number = text
            .trim()
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite());
        number.ok_or_else(|| format!("`{}` is not a number", super::output::quotable(&text)))
    }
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
