//! The search for the first bad candidate, as a function of what is known so far.

use crate::format::records::Mark;

#[derive(Debug, PartialEq, Eq)]
pub enum NextCandidate {
    Try(usize),
    Found(usize),
    /// The first bad one is among these, all but the last of which were skipped.
    Among(std::ops::RangeInclusive<usize>),
    /// The end with this index is not what it was said to be.
    WrongEnd(usize),
}

/// `marks` has one for each candidate, from the good end to the bad one.
pub fn next(marks: &[Option<Mark>]) -> NextCandidate {
    let last = marks.len().saturating_sub(1);
    for (end, expected) in [(0, Mark::Good), (last, Mark::Bad)] {
        match marks.get(end) {
            Some(None) => return NextCandidate::Try(end),
            Some(Some(mark)) if *mark == expected => {}
            _ => return NextCandidate::WrongEnd(end),
        }
    }
    let bad = marks
        .iter()
        .position(|mark| *mark == Some(Mark::Bad))
        .unwrap_or(last);
    let good = marks[..bad]
        .iter()
        .rposition(|mark| *mark == Some(Mark::Good))
        .unwrap_or(0);
    // The middle of those not yet tried, which steps away from a stretch that does not build.
    let open: Vec<usize> = (good + 1..bad)
        .filter(|index| marks[*index].is_none())
        .collect();
    match open.get(open.len() / 2) {
        Some(index) => NextCandidate::Try(*index),
        None if bad == good + 1 => NextCandidate::Found(bad),
        None => NextCandidate::Among(good + 1..=bad),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(length: usize, truth: impl Fn(usize) -> Mark) -> (NextCandidate, usize) {
        let mut marks = vec![None; length];
        loop {
            match next(&marks) {
                NextCandidate::Try(index) => marks[index] = Some(truth(index)),
                end => return (end, marks.iter().flatten().count()),
            }
        }
    }

    #[test]
    fn any_of_64_commits_is_found_in_8_tries() {
        for first_bad in 1..=64 {
            let (end, tries) = search(65, |index| {
                if index < first_bad {
                    Mark::Good
                } else {
                    Mark::Bad
                }
            });
            assert_eq!(end, NextCandidate::Found(first_bad));
            assert!(tries <= 8, "{tries} tries for {first_bad}");
        }
    }

    #[test]
    fn skips_widen_the_answer_only_when_they_touch_it() {
        let truth = |skipped: std::ops::Range<usize>| {
            move |index| {
                if skipped.contains(&index) {
                    Mark::Skip
                } else if index < 7 {
                    Mark::Good
                } else {
                    Mark::Bad
                }
            }
        };
        assert_eq!(search(10, truth(3..6)).0, NextCandidate::Found(7));
        assert_eq!(search(10, truth(6..8)).0, NextCandidate::Among(6..=8));
    }

    #[test]
    fn both_ends_are_checked_first() {
        assert_eq!(search(10, |_| Mark::Bad), (NextCandidate::WrongEnd(0), 1));
        assert_eq!(search(10, |_| Mark::Good), (NextCandidate::WrongEnd(9), 2));
    }
}
