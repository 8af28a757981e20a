//! The order of versions, such as those of ROCm's releases and nightlies.

use std::cmp::Ordering;

use itertools::Itertools;

/// The words that put a version before its release, earliest first. They are Python's, as AMD's are.
const EARLY: [&[&str]; 4] = [
    &["dev"],
    &["a", "alpha"],
    &["b", "beta"],
    &["c", "rc", "pre"],
];

/// A number of any length: its count of digits without leading zeros, and then those digits.
type Number<'a> = (usize, &'a str);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    Early(usize),
    End,
    Word(String),
    Number(Number<'a>),
}

/// Numbers compare as numbers, and `10.1.0a20261007` and `10.1.0rc3` come before `10.1.0`.
pub fn compare(a: &str, b: &str) -> Ordering {
    key(a).cmp(&key(b)).then_with(|| a.cmp(b))
}

/// The dotted numbers of the release, and what follows them. A word before them, such as `v`, counts for nothing.
fn key(version: &str) -> (Vec<Number<'_>>, Vec<Part<'_>>) {
    let version = version.trim_start_matches(|c: char| !c.is_ascii_digit());
    let end = version.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (release, rest) = version.split_at(end.unwrap_or(version.len()));
    let mut release = release.split('.').map(number).collect_vec();
    while release.last() == Some(&number("0")) {
        release.pop();
    }
    let mut parts = Vec::new();
    for mut word in rest.split(|c: char| !c.is_ascii_alphanumeric()) {
        while !word.is_empty() {
            let is_number = word.starts_with(|c: char| c.is_ascii_digit());
            let end = word.find(|c: char| c.is_ascii_digit() != is_number);
            let (run, after) = word.split_at(end.unwrap_or(word.len()));
            parts.push(if is_number {
                Part::Number(number(run))
            } else {
                part_of_word(run)
            });
            word = after;
        }
    }
    parts.push(Part::End);
    (release, parts)
}

fn number(digits: &str) -> Number<'_> {
    let digits = digits.trim_start_matches('0');
    (digits.len(), digits)
}

fn part_of_word(word: &str) -> Part<'static> {
    let word = word.to_lowercase();
    match EARLY
        .iter()
        .position(|names| names.contains(&word.as_str()))
    {
        Some(stage) => Part::Early(stage),
        None => Part::Word(word),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_in_amds_order() {
        let ordered = "7.9.0 7.14.0 10.0.0 10.0.0.post1 10.0.0-4 10.0.0-12 10.1.0.dev0+a1b2 10.1.0a20260930 \
            10.1.0a20261007 10.1.0rc3 10.1.0rc10 10.1 v10.1.1 10.2.0a20261008 20261007-99 20261007-100 \
            20261008-1 123456789012345678901234567890";
        for (earlier, later) in ordered.split_whitespace().tuple_combinations() {
            assert!(compare(earlier, later).is_lt(), "{earlier} {later}");
            assert!(compare(later, earlier).is_gt(), "{earlier} {later}");
        }
    }
}
