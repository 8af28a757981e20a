//! Removes what launchers and CI systems put around a program's lines.

use std::borrow::Cow;
use std::sync::LazyLock;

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

/// mpirun tags each piece that a rank writes, so a tag can stand in the middle of a row.
const TAG: &str = r"(?:\[[^\[\]]*\])*<std(?:out|err|diag)>:";

pub fn clean(line: &str) -> Cow<'_, str> {
    static PATTERNS: LazyLock<[Option<Regex>; 2]> =
        LazyLock::new(|| [START, TAG].map(|pattern| Regex::new(pattern).ok()));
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
                clean(&format!("{wrapper}  1024  256  float")).trim(),
                "1024  256  float",
                "{wrapper}"
            );
        }
    }
}
