//! Turns another program's bytes into lines that are safe to show.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::Read;

use itertools::Itertools;

/// The regex for mpirun's `[JOB,RANK]<stdout>:` tag, in two parts. The rank is the first part's group, and more
/// brackets may follow it.
pub const TAG_RANK: &str = r"\[[^\[\]]*,([0-9]+)\]";
pub const TAG_STREAM: &str = r"(?:\[[^\[\]]*\])*<std(?:out|err|diag)>:";

/// Decodes to UTF-8 a stream that may start with the BOM of UTF-8 or UTF-16.
pub fn decoded(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(input)
}

/// Strips from another program's line whatever could drive a terminal or break an XML file.
pub fn printable(line: &str) -> Cow<'_, str> {
    let unwanted = |c: char| c.is_control() && c != '\t' || matches!(c, '\u{fffe}' | '\u{ffff}');
    if line.contains(unwanted) {
        console::strip_ansi_codes(line).replace(unwanted, "").into()
    } else {
        line.into()
    }
}

/// Cuts a stream into lines in bounded memory: the rest of an overlong line is dropped.
#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
    after_return: bool,
    /// Some line has been too long.
    pub has_cut: bool,
}

impl Lines {
    pub const LONGEST: usize = 16 * 1024;

    pub fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&str)) {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            self.push(&bytes[start..end]);
            let follows_return = std::mem::replace(&mut self.after_return, bytes[end] == b'\r');
            if !(follows_return && self.partial.is_empty()) {
                each(&printable(&String::from_utf8_lossy(&self.partial)));
            }
            self.partial.clear();
            start = end + 1;
        }
        self.push(&bytes[start..]);
    }

    /// Hands over a last line that has no line end.
    pub fn finish(&mut self, each: impl FnMut(&str)) {
        if !self.partial.is_empty() {
            self.feed(b"\n", each);
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        let room = Self::LONGEST - self.partial.len();
        self.has_cut |= bytes.len() > room;
        self.partial
            .extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

/// The last lines of a log.
#[derive(Default)]
pub struct Tail(VecDeque<String>);

impl Tail {
    pub fn push(&mut self, line: &str) {
        // The oldest line's buffer is used again.
        let mut slot = String::new();
        if self.0.len() == 30 {
            slot = self.0.pop_front().unwrap_or_default();
        }
        slot.clear();
        slot.push_str(&line[..line.floor_char_boundary(400)]);
        self.0.push_back(slot);
    }

    pub fn text(&self) -> String {
        self.0.iter().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_bounded_and_clean() {
        let mut lines = Lines::default();
        let mut seen = Vec::new();
        for chunk in [
            &b"\x1b[31mre"[..],
            b"d\x1b[0m\r\n",
            &[b'x'; 40_000],
            b"\nend",
        ] {
            lines.feed(chunk, |line| seen.push(line.to_owned()));
        }
        lines.finish(|line| seen.push(line.to_owned()));
        assert_eq!(seen, ["red", &"x".repeat(Lines::LONGEST), "end"]);
    }
}
