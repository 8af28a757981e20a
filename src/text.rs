//! Small conversions between values and the words that people read and write.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use crate::error::{Context, Error, Result};

/// UTF-8, from a stream that may start with the BOM of UTF-8 or UTF-16.
pub fn decoded(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(input)
}

/// Reads a text file of at most `limit` bytes, with Unix line ends.
pub fn read_file(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    decoded(fs_err::File::open(path).bad_input()?).take(limit + 1).read_to_end(&mut bytes).bad_input()?;
    let path = path.display();
    if bytes.len() as u64 > limit {
        return Err(Error::input(format!("{path} is over the limit of {}", size(limit))));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| Error::input(format!("{path} is not UTF-8 text")).help("save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n"))
}

/// JSON that a user has kept. One whose version is above `known` is refused as too new, not as damaged.
pub fn versioned_json<T: serde::de::DeserializeOwned>(text: &str, known: u32) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versions {
        format: Option<u64>,
        version: Option<u64>,
    }
    let Versions { format, version } = serde_json::from_str(text).bad_input()?;
    for (field, found) in [("format", format), ("version", version)] {
        if let Some(found) = found.filter(|found| *found > known.into()) {
            return Err(Error::input(format!("it has {field} {found}, and this rocstack reads {known}"))
                .help("upgrade rocstack"));
        }
    }
    serde_json::from_str(text).bad_input()
}

/// "a, b, c and 4 more".
pub fn some_of(items: &[impl Display], most: usize) -> String {
    let shown: Vec<String> = items.iter().take(most).map(ToString::to_string).collect();
    match items.len().saturating_sub(most) {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// "1 GPU", "8 GPUs".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// "rank 2", "ranks 0, 1 and 3".
pub fn ranks_in_words(ranks: &[u32]) -> String {
    match ranks {
        [] | [_] => format!("rank {}", some_of(ranks, 1)),
        [most @ .., last] if most.len() < 8 => format!("ranks {} and {last}", some_of(most, 8)),
        _ => format!("ranks {}", some_of(ranks, 8)),
    }
}

pub fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string().replace(".00", "")
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        s @ 60..3600 => format!("{}m {:02}s", s / 60, s % 60),
        s => format!("{}h {:02}m", s / 3600, s / 60 % 60),
    }
}

/// `600`, `600s`, `1.5h`, `30d` as timeout(1) reads them, or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let seconds =
        |number: &str, unit: f64| Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit).ok();
    seconds(text, 1.0)
        .or_else(|| seconds(text.strip_suffix('d')?, 86_400.0))
        .or_else(|| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok())
        .filter(|time| time.as_secs() < 100 * 365 * 86_400)
        .ok_or_else(|| format!("`{text}` is not a duration such as 30s, 10m or 2h"))
}

/// `512M`, `1.5GiB`, `2 gb`. Units are powers of 1024, as in Docker and rccl-tests.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let unit = lower[number.len()..].trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    power
        .zip(number.trim().parse::<f64>().ok())
        .map(|(power, number)| number * (1u64 << (10 * power)) as f64)
        .filter(|bytes| (0.0..i64::MAX as f64).contains(bytes))
        .map(|bytes| bytes as u64)
        .ok_or_else(|| format!("`{text}` is not a size such as 512M or 16G"))
}

/// Splits text into words as a shell would, with no expansion.
pub fn split_words(text: &str) -> Result<Vec<String>, String> {
    shlex::split(text).ok_or_else(|| format!("a quote is not closed in `{text}`"))
}

/// The first character outside quotes that a shell would take for an operator, such as the `&` of `&&`.
pub fn shell_operator(text: &str) -> Option<char> {
    let mut quote = None;
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (None | Some('"'), '\\') => drop(letters.next()),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '&' | '|' | ';' | '<' | '>') => return Some(letter),
            _ => {}
        }
    }
    None
}

/// An argv as text that a shell turns back into the same argv.
pub fn shell_words<S: AsRef<str>>(argv: impl IntoIterator<Item = S>) -> String {
    let quote = |word: &str| {
        let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=:,./@%".contains(c);
        if !word.is_empty() && word.chars().all(plain) {
            word.to_owned()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    argv.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// `text` with the user name and password of every URL in it removed.
pub fn without_credentials(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '\n']).next().unwrap_or_default();
        clean.push_str("://");
        clean.push_str(&part[authority.rfind('@').map_or(0, |at| at + 1)..]);
    }
    clean
}

/// A URL without its credentials or its query, which often holds a token.
pub fn public_url(url: &str) -> String {
    without_credentials(url.split('?').next().unwrap_or(url))
}

/// The URLs in a text. Each ends at a space or a quote.
pub fn urls_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || c == '\'' || c == '"').filter(|word| word.contains("://"))
}

/// `text` with each URL in it made [public](public_url).
pub fn without_secrets(text: &str) -> String {
    let mut clean = text.to_owned();
    for url in urls_in(text) {
        clean = clean.replacen(url, &public_url(url), 1);
    }
    without_credentials(&clean)
}

/// Another program's line, less whatever could drive a terminal or break an XML file.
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
}

impl Lines {
    const LONGEST: usize = 16 * 1024;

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
        self.partial.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

/// The last lines of a log.
#[derive(Default)]
pub struct Tail(VecDeque<String>);

impl Tail {
    pub fn push(&mut self, line: &str) {
        let mut slot = if self.0.len() == 30 { self.0.pop_front() } else { None }.unwrap_or_default();
        slot.clear();
        slot.push_str(&line[..line.floor_char_boundary(400)]);
        self.0.push_back(slot);
    }

    pub fn text(&self) -> String {
        self.0.iter().map(String::as_str).collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_timeout_reads_them() {
        for (text, seconds) in
            [("600", 600), ("600s", 600), ("1.5h", 5400), ("2d", 172_800), ("1h 30m", 5400)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for text in ["", "-1", "soon", "inf", "NaN", "1e18", "-5m"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        for (text, bytes) in [("8", 8), ("1k", 1024), ("1.5 MiB", 3 << 19), ("2GB", 2 << 30)] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "G", "-1M", "1X", "1e30", "1é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn quoted_words_split_back() {
        let argv = ["a b", "", "it's", "$HOME", "X=1", "\"q\"", "two\nlines"];
        assert_eq!(split_words(&shell_words(argv)).unwrap(), argv);
    }

    #[test]
    fn credentials_leave_urls() {
        assert_eq!(
            without_credentials("from https://me:p@ss@host/a@b and ssh://git@other"),
            "from https://host/a@b and ssh://other"
        );
    }

    #[test]
    fn lines_are_bounded_and_clean() {
        let (mut lines, mut seen) = (Lines::default(), Vec::new());
        for chunk in [&b"\x1b[31mre"[..], b"d\x1b[0m\r\n", &[b'x'; 40_000], b"\nend"] {
            lines.feed(chunk, |line| seen.push(line.to_owned()));
        }
        lines.finish(|line| seen.push(line.to_owned()));
        assert_eq!(seen, ["red", &"x".repeat(Lines::LONGEST), "end"]);
    }
}
