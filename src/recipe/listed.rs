//! Listed params, whose values are those that a page lists.

use itertools::Itertools;
use regex::{Regex, RegexBuilder};

use crate::error::{Position, Result};
use crate::model::version;
use crate::text::{printable, public_url};

/// The value that stands for the greatest on the page.
pub const LATEST: &str = "latest";
const MAX_VALUE: usize = 200;

#[derive(Clone, Debug)]
pub struct ListedParam {
    pub name: String,
    /// The layer whose file declares the param, unless the recipe does.
    pub layer: Option<String>,
    pub url: String,
    pub pattern: Regex,
    pub position: Position,
    /// The names by which `lock --update` renews it.
    pub pin_names: Vec<String>,
}

/// A listed param that the recipe has used.
#[derive(Clone, Debug)]
pub struct ListedValue {
    pub param: ListedParam,
    pub value: String,
    /// The value is what `latest` was found to mean.
    pub is_latest: bool,
}

impl ListedParam {
    /// The name to show: `version`, or `rocm.version` for that of a layer's file.
    pub fn label(&self) -> String {
        match &self.layer {
            Some(layer) => format!("{layer}.{}", self.name),
            None => self.name.clone(),
        }
    }

    /// The values on a page, oldest first. There is at least one.
    pub fn values_in(&self, page: &str) -> Result<Vec<String>> {
        let matches = page
            .lines()
            .flat_map(|line| self.pattern.captures_iter(line));
        let groups = matches.filter_map(|found| Some(found.get(1)?.as_str()));
        let (mut values, others): (Vec<_>, Vec<_>) = groups.partition(|text| is_version(text));
        values.sort_by(|a, b| version::compare(a, b));
        if !values.is_empty() {
            return Ok(values.into_iter().dedup().map(String::from).collect());
        }
        let (url, pattern, name) = (public_url(&self.url), &self.pattern, self.label());
        let error = self.position.error(format!(
            "nothing at {url} matches `{pattern}`, so `{name}` has no value"
        ));
        Err(match others.first() {
            Some(other) => error.help(format!(
                "its group takes `{:.80}`, which is no version; make the group narrower",
                printable(other)
            )),
            None => error.help("open that page, and compare the names on it with `match`"),
        })
    }

    /// The `values` from `good` to `bad`, in that order. An end need not be on the page: a cache may have it.
    pub fn range(values: &[String], good: &str, bad: &str) -> Vec<String> {
        let is_reversed = version::compare(good, bad).is_gt();
        let (low, high) = if is_reversed {
            (bad, good)
        } else {
            (good, bad)
        };
        let is_between = |value: &&str| {
            version::compare(low, value).is_lt() && version::compare(value, high).is_lt()
        };
        let between = values.iter().map(String::as_str).filter(is_between);
        let mut range = [low]
            .into_iter()
            .chain(between)
            .chain([high])
            .dedup()
            .map(String::from)
            .collect_vec();
        if is_reversed {
            range.reverse();
        }
        range
    }
}

/// Someone else writes the page, and its values end up in URLs and scripts.
pub fn is_version(text: &str) -> bool {
    text.len() <= MAX_VALUE
        && text != LATEST
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._+~:%@/-".contains(c))
}

/// The regular expression of `match`.
pub fn pattern(text: &str) -> Result<Regex, String> {
    let pattern = RegexBuilder::new(text)
        .size_limit(1 << 20)
        .build()
        .map_err(|error| error.to_string())?;
    match pattern.captures_len() - 1 {
        1 => Ok(pattern),
        groups => Err(format!(
            "`match` needs one group in parentheses, which is the value, and has {groups}; write any other as `(?:...)`"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::TextFile;

    fn values(page: &str) -> Result<Vec<String>> {
        let file = TextFile {
            path: "r.yaml".into(),
            text: String::new(),
        };
        let param = ListedParam {
            name: "v".into(),
            layer: None,
            url: "https://example.org/".into(),
            pattern: pattern(r#"dcgpu-(\d[^"]*)\.tar\.gz"#).unwrap(),
            position: Position {
                file: file.into(),
                span: 0..0,
            },
            pin_names: Vec::new(),
        };
        param.values_in(page)
    }

    #[test]
    fn a_page_gives_each_version_once_and_in_order() {
        let page = r#"const files = [{"name": "x-dcgpu-10.1.0.tar.gz"}, {"name": "x-dcgpu-tests-11.0.tar.gz"},
            {"name": "x-dcgpu-7.14.0.tar.gz"}, {"name": "x-dcgpu-99;$(reboot).tar.gz"}];
            <a href="x-dcgpu-10.1.0rc1.tar.gz">x-dcgpu-10.1.0rc1.tar.gz</a>"#;
        assert_eq!(values(page).unwrap(), ["7.14.0", "10.1.0rc1", "10.1.0"]);
        assert!(
            values("<html>")
                .unwrap_err()
                .message
                .contains("nothing at https://example.org/ matches")
        );
        let error = values("dcgpu-1.tar.gz dcgpu-2.tar.gz").unwrap_err();
        assert!(error.help.unwrap().contains("`1.tar.gz dcgpu-2`"));
        assert!(pattern("a").is_err() && pattern("(a)(b)").is_err() && pattern("(").is_err());
    }

    #[test]
    fn a_range_has_its_ends_even_if_the_page_lacks_them() {
        let listed = ["2", "4", "6", "10"].map(String::from);
        let range = |good, bad| ListedParam::range(&listed, good, bad).join(" ");
        assert_eq!(range("4", "10"), "4 6 10");
        assert_eq!(range("1", "5"), "1 2 4 5");
        assert_eq!(range("10", "4"), "10 6 4");
        assert_eq!(range("4", "4"), "4");
    }
}
