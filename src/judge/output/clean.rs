//! Removes what launchers and CI systems put around a program's lines.

use crate::text::{TAG_RANK, TAG_STREAM};
use std::borrow::Cow;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

const START: &str = concat!(
    r"^\u{feff}?",
    // `gh run view --log` names the job and the step.
    r"(?:[^\t]*\t[^\t]*\t\u{feff}?)??",
    r"(?:",
    // GitHub, Azure, Jenkins, and GitLab with its stream code.
    r"\[?[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?(?:Z|[+-][0-9:]{4,5}| UTC)?\]?:? ?(?:[0-9a-f]{2}[OE][ +])?",
    // `date`, a browser's copy of a GitHub page, and mpirun --timestamp-output.
    r"|\[?(?:[A-Z][a-z]{2},? +)?(?:[A-Z][a-z]{2} +[0-9]+|[0-9]+ [A-Z][a-z]{2} [0-9]{4}) [0-9:]{8}(?: [A-Z]{3})?(?: [0-9]{4})?\]? ?",
    r"|\[?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?\]? ",
    // docker compose, and kubectl logs --prefix.
    r"|[\w.-]+ +\| |\[pod/[^\]]*\] ",
    // srun --label, and MPICH's -prepend-rank.
    r"| *[0-9]+:(?: |$)|\[[0-9]+\] ",
    r")+",
);

/// How the first line of a judged program starts. Whatever stands before one is a prefix.
const OPENINGS: &str = r"# (?:nThreads? \d+ nGpus|Collective test starting|[rn]ccl-tests version|OSU \S| +Intel ?\(R\) MPI Bench)|\[=+\] Running \d";
const MAX_LEARNT: usize = 16;
const MAX_PREFIX: usize = 200;

/// Takes off the prefixes that are known, and any other that a program's first line has shown.
#[derive(Default)]
pub struct Cleaner {
    /// The prefixes learnt so far, the latest first.
    learnt: Vec<Regex>,
}

impl Cleaner {
    pub fn clean<'a>(&mut self, line: &'a str) -> Cow<'a, str> {
        let line = without_known(line);
        self.learn_from(&line);
        match self.learnt.iter().find_map(|prefix| prefix.find(&line)) {
            Some(prefix) => line[prefix.end()..].to_owned().into(),
            None => line,
        }
    }

    fn learn_from(&mut self, line: &str) {
        static OPENING: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(OPENINGS).ok());
        let Some(opening) = OPENING.as_ref().and_then(|opening| opening.find(line)) else {
            return;
        };
        let prefix = &line[..opening.start()];
        // A command may quote such a line.
        let is_quoted = prefix.starts_with("+ ") || prefix.ends_with(['"', '\'', '`']);
        if prefix.trim().is_empty() || prefix.len() > MAX_PREFIX || is_quoted {
            return;
        }
        let pattern = shape_of(prefix);
        if self.learnt.len() < MAX_LEARNT
            && self.learnt.iter().all(|known| known.as_str() != pattern)
        {
            self.learnt.splice(0..0, Regex::new(&pattern));
        }
    }
}

/// A pattern for the like of `prefix` on other lines, where its numbers and their padding may differ.
fn shape_of(prefix: &str) -> String {
    let mut pattern = r"^\s*".to_owned();
    let class = |c: &char| (c.is_ascii_alphanumeric(), c.is_whitespace());
    for ((is_word, is_space), chars) in &prefix.trim().chars().chunk_by(class) {
        let piece: String = chars.collect();
        if is_word && piece.contains(|c: char| c.is_ascii_digit()) {
            pattern += r" *[[:alnum:]]+";
        } else if is_space {
            pattern += r"\s*";
        } else {
            pattern += &regex::escape(&piece);
        }
    }
    pattern + r"\s?"
}

/// mpirun tags each piece that a rank writes, so a tag can stand in the middle of a row.
static RANK_TAG: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!("{TAG_RANK}{TAG_STREAM}")).ok());

/// The rank that mpirun's tag says has printed a line.
pub fn rank_of(line: &str) -> Option<u32> {
    let groups = RANK_TAG.as_ref()?.captures(line)?;
    groups.get(1)?.as_str().parse().ok()
}

/// A line cut where its tags pass from one rank to another, as when a rank prints no line end.
pub fn pieces_by_rank(line: &str) -> Vec<&str> {
    let tags = RANK_TAG.iter().flat_map(|tag| tag.find_iter(line));
    let changes = tags
        .dedup_by(|one, other| rank_of(one.as_str()) == rank_of(other.as_str()))
        .skip(1);
    let cuts = [0]
        .into_iter()
        .chain(changes.map(|tag| tag.start()))
        .chain([line.len()]);
    cuts.tuple_windows()
        .map(|(start, end)| &line[start..end])
        .collect()
}

fn without_known(line: &str) -> Cow<'_, str> {
    static PATTERNS: LazyLock<[Option<Regex>; 2]> = LazyLock::new(|| {
        [START, &format!("^{TAG_STREAM} ?|{TAG_STREAM}")].map(|pattern| Regex::new(pattern).ok())
    });
    let [start, tag] = &*PATTERNS;
    let line = start
        .as_ref()
        .and_then(|start| start.find(line))
        .map_or(line, |start| &line[start.end()..]);
    let line = line.trim_start_matches('\u{feff}');
    tag.as_ref()
        .map_or(line.into(), |tag| tag.replace_all(line, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrappers_come_off() {
        let wrappers = [
            "",
            "\u{feff}",
            "[1,0]<stdout>:",
            "[prterun-node-7@1,0][node:9]<stdout>: ",
            "[Mon Jan  1 10:00:00 2024][1,0]<stdout>: ",
            "Mon Jan  1 10:00:00 2024<stdout>:",
            "2024-01-01T10:00:00.1234567Z ",
            "2024-01-01T10:00:00.123456Z 01O [1,0]<stdout>:",
            "[2024-01-01T10:00:00.123Z] ",
            "test (8)\tRun benches\t2024-01-01T10:00:00.1234567Z ",
            "Mon, 01 Jan 2024 10:00:00 GMT ",
            "10:00:00  ",
            " 0: ",
            "bench-1  | ",
            "[pod/job/launcher] ",
        ];
        for wrapper in wrappers {
            assert_eq!(
                without_known(&format!("{wrapper}  1024  256  float")).trim(),
                "1024  256  float",
                "{wrapper}"
            );
        }
    }

    #[test]
    fn an_unknown_prefix_is_learnt_from_a_programs_first_line() {
        for (first, later) in [
            ("(head, rank=0, pid=51) ", "(head, rank=0, pid=51) "),
            ("[  9.5s] bench> ", "[ 10.25s] bench> "),
            ("#7 0.512 ", "#7 12.05 "),
            (
                "I1227 10:00:01.5 run.py:9] ",
                "I1227 10:00:59.25 run.py:11] ",
            ),
            ("stdout│", "stdout│"),
        ] {
            let mut cleaner = Cleaner::default();
            assert_eq!(
                cleaner.clean(&format!("{first}# OSU MPI Test")),
                "# OSU MPI Test"
            );
            assert_eq!(
                cleaner.clean(&format!("{later}1024 2.5")),
                "1024 2.5",
                "{later}"
            );
        }
        let mut cleaner = Cleaner::default();
        assert_eq!(
            cleaner.clean("grep '# OSU MPI' log"),
            "grep '# OSU MPI' log"
        );
    }
}
