//! What `keep` left out of a layer, and whether a failure was for want of one of those files.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The phrases, in lower case, with which programs say that they lack a file.
const COMPLAINTS: [&str; 14] = [
    "no such file",
    "not found",
    "not find",
    "not exist",
    "cannot",
    "can't",
    "could not",
    "couldn't",
    "unable to",
    "failed to",
    "missing",
    "no module named",
    "executable:",
    "not an executable",
];
const MAX_ADVICE: usize = 3;

/// What `keep` did to a layer.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Trimming {
    pub files_left_out: u64,
    pub bytes_left_out: u64,
    /// The largest files and whole folders that were left out.
    pub largest_left_out: Vec<LeftOut>,
    /// The files of 1 MiB or more that ship, largest first.
    pub largest_kept: Vec<KeptFile>,
    /// The globs of `keep` that match nothing.
    pub unmatched: Vec<String>,
    /// The paths that were left out. If there are thousands, a path that ends with `/` stands for a whole folder. A
    /// report has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths_left_out: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    /// A folder's path ends with `/`.
    pub path: String,
    /// The size in bytes.
    pub size: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeptFile {
    pub path: String,
    /// The size in bytes.
    pub size: u64,
    /// What names the file or links to it.
    pub why: String,
}

/// The names and paths that a failed command may have looked for in vain.
#[derive(Default)]
pub struct Sought(Vec<String>);

impl Sought {
    const MAX_NAMES: usize = 500;

    /// Takes a command's program and paths, for `test -e FILE` fails in silence.
    pub fn read_command(&mut self, command: &str) {
        for (index, word) in words(command).enumerate() {
            if index == 0 || word.starts_with('/') {
                self.add(word);
            }
        }
    }

    /// Takes the files that a line of output names, if it is a complaint.
    pub fn read_line(&mut self, line: &str) {
        let lower = line.to_lowercase();
        if !COMPLAINTS.iter().any(|phrase| lower.contains(phrase)) {
            return;
        }
        for word in words(line) {
            // A plain word is a file's name only where the line sets it off as one.
            let is_set_off = |form: &str| line.contains(&form.replace("{}", word));
            let forms = [
                "{}: ",
                "'{}'",
                "\"{}\"",
                "\u{2018}{}\u{2019}",
                "Executable: {}",
            ];
            if word.contains(['/', '.']) || forms.into_iter().any(is_set_off) {
                self.add(word);
            }
        }
    }

    fn add(&mut self, word: &str) {
        let name = normalized(word);
        if self.0.len() < Self::MAX_NAMES && !self.0.contains(&name) {
            self.0.push(name);
        }
    }

    /// A sentence for each file that one of these layers left out, with the line that would ship it.
    pub fn advice<'a>(
        &self,
        layers: impl IntoIterator<Item = (&'a str, &'a Trimming)>,
    ) -> Vec<String> {
        let mut advice = Vec::new();
        for (layer, trimming) in layers {
            let found = self.0.iter().filter_map(|name| trimming.find(name));
            for (path, left_out) in found.unique() {
                let subject = if path == left_out {
                    path.clone()
                } else {
                    format!("{left_out}, and so {path},")
                };
                let glob = serde_json::Value::from(globset::escape(&path)).to_string();
                let is_plain = path
                    .chars()
                    .all(|c| c.is_alphanumeric() || "/._+-".contains(c));
                let glob = if is_plain { &path } else { &glob };
                advice.push(format!(
                    "`keep` left {subject} out of the image; to ship it, add this to the layer {layer}: keep: [{glob}]"
                ));
            }
        }
        advice.truncate(MAX_ADVICE);
        advice
    }
}

impl Trimming {
    /// The path to keep for a name that was sought, and the path that was left out: that file, or a folder or link
    /// above it.
    fn find(&self, name: &str) -> Option<(String, String)> {
        let paths = || self.paths_left_out.iter();
        let itself = |path: &String| (path.clone(), path.clone());
        let ending_with = |end: &str| {
            let end = format!("/{end}");
            let found = paths().filter(|path| path.ends_with(&end));
            found.min_by_key(|path| path.len()).map(itself)
        };
        if !name.starts_with('/') {
            if name.contains(['/', '.']) {
                return ending_with(name);
            }
            return ending_with(&format!("bin/{name}"));
        }
        if let Some(path) = paths().find(|path| path.trim_end_matches('/') == name) {
            return Some(itself(&path.trim_end_matches('/').to_owned()));
        }
        let is_above = |path: &&String| {
            let rest = name.strip_prefix(path.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.starts_with('/'))
        };
        if let Some(above) = paths().find(is_above) {
            return Some((name.to_owned(), above.clone()));
        }
        // The name may lead through a link, as `/opt/rocm/lib` does to `/opt/rocm/core-10.0/lib`.
        let (top, within) = name.strip_prefix("/opt/")?.split_once('/')?;
        let (start, end) = (format!("/opt/{top}/"), format!("/{within}"));
        paths()
            .find(|path| within.contains('/') && path.starts_with(&start) && path.ends_with(&end))
            .map(itself)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |c: char| c.is_alphanumeric() || "/._+-@".contains(c);
    let words = text
        .split(move |c| !is_part(c))
        .map(|word| word.trim_end_matches('.'));
    words.filter(|word| !word.is_empty() && word.len() < 1024)
}

/// A path without its `.` and `..`, as in `/opt/rocm/lib/../.kpack`.
fn normalized(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let root = if path.starts_with('/') { "/" } else { "" };
    format!("{root}{}", parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(command: &str, line: &str) -> String {
        let paths = "/opt/r/.kpack/a_gfx950.kpack /opt/r/bin/open /opt/r/bin/smi /opt/r/core/share/x.xml \
            /opt/r/include/ /opt/r/lib/libx.so /opt/r/llvm/lib/libx.so";
        let trimming = Trimming {
            paths_left_out: paths.split_whitespace().map(String::from).collect(),
            ..Trimming::default()
        };
        let mut sought = Sought::default();
        sought.read_command(command);
        sought.read_line(line);
        sought.advice([("r", &trimming)]).join("\n")
    }

    #[test]
    fn a_complaint_about_a_file_that_was_left_out_gets_the_line_to_add() {
        for (line, path) in [
            (
                "libx.so: cannot open shared object file: No such file or directory",
                "/opt/r/lib/libx.so",
            ),
            ("bash: line 1: smi: command not found", "/opt/r/bin/smi"),
            ("  Executable: smi", "/opt/r/bin/smi"),
            (
                "archive not found: /opt/r/lib/../.kpack/a_gfx950.kpack.",
                "/opt/r/.kpack/a_gfx950.kpack",
            ),
            (
                "cat: /opt/r/include/hip/hip.h: No such file or directory",
                "/opt/r/include/hip/hip.h",
            ),
            (
                "[Errno 2] No such file or directory: '/opt/r/share/x.xml'",
                "/opt/r/core/share/x.xml",
            ),
        ] {
            let advice = advice("", line);
            assert!(
                advice.ends_with(&format!("the layer r: keep: [{path}]")),
                "{line}: {advice}"
            );
            assert_eq!(advice.lines().count(), 1, "{advice}");
        }
        assert!(advice("test -e /opt/r/lib/libx.so", "").contains("[/opt/r/lib/libx.so]"));
    }

    #[test]
    fn other_failures_get_no_advice() {
        for line in [
            "loaded /opt/r/lib/libx.so",
            "liby.so: cannot open shared object file",
            "cannot open /opt/r/lib/liby.so",
            "cannot open /opt/other/lib/libx.so",
            "cannot write to /opt/r/lib",
        ] {
            assert_eq!(advice("run open", line), "", "{line}");
        }
    }
}
