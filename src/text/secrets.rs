//! The one scrubber. All that rocstack prints or stores goes through it as its last step.
//!
//! The scrubber hides the passwords and tokens in any URL, and the values that this process has been told to
//! [`remember`]. A value with a name becomes `***hidden:NAME***`, so that a replay can ask for it again.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteSlice;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::{Captures, Regex};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::urls::{secret_parts, urls_in};

/// A shorter value would match ordinary text. It is hidden only in a URL, or as a param's whole value.
const SHORTEST: usize = 8;
const HIDDEN: &str = "***";
const NAMED: &str = "***hidden:";

#[derive(Default)]
pub struct Secrets {
    /// Each way to write a long value, the longest first, with what stands in for it.
    spellings: Vec<(String, String)>,
    values: BTreeSet<String>,
    /// The values from [`Self::add_whole`].
    wholes: BTreeSet<String>,
    /// What `--set` and `--env` have given, secret or not.
    given: BTreeMap<String, String>,
}

static KNOWN: LazyLock<RwLock<Secrets>> = LazyLock::new(RwLock::default);

/// The secrets that this process knows.
pub fn known() -> RwLockReadGuard<'static, Secrets> {
    KNOWN.read().unwrap_or_else(PoisonError::into_inner)
}

pub fn remember(learn: impl FnOnce(&mut Secrets)) {
    learn(&mut KNOWN.write().unwrap_or_else(PoisonError::into_inner));
}

pub fn scrub(text: &str) -> String {
    String::from_utf8_lossy(&known().scrub(text.as_bytes())).into_owned()
}

/// Scrubs the strings of a JSON text, and leaves its keys and numbers alone.
pub fn scrub_json(json: &str) -> Cow<'_, str> {
    edit_strings(json, scrub)
}

/// A copy of a value with all of its strings scrubbed.
pub fn scrubbed<T: Serialize + DeserializeOwned>(value: &T) -> serde_json::Result<T> {
    serde_json::from_str(&scrub_json(&serde_json::to_string(value)?))
}

/// Puts back into a JSON text the hidden values that the user has given again, as `quote` writes them.
pub fn restore_json(json: &str, quote: fn(&str) -> String) -> Cow<'_, str> {
    remember(|secrets| {
        for name in hidden_names(json) {
            if let Some(value) = secrets.given.get(name).cloned() {
                secrets.add_named(name, &value);
            }
        }
    });
    edit_strings(json, |text| known().restore(text, quote))
}

/// What is written in place of a secret that has a name.
pub fn stand_in(name: &str) -> String {
    format!("{NAMED}{name}{HIDDEN}")
}

/// The names of the values that have been hidden in a text.
pub fn hidden_names(text: &str) -> BTreeSet<&str> {
    let rests = text.split(NAMED).skip(1);
    rests
        .filter_map(|rest| Some(rest.split_once(HIDDEN)?.0))
        .collect()
}

/// Whether a URL in a text has had a secret that has no name, and so cannot be put back.
pub fn has_lost_secret(text: &str) -> bool {
    urls_in(text)
        .any(|url| url.replace(NAMED, "").matches(HIDDEN).count() > hidden_names(url).len())
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    [
        "token",
        "password",
        "secret",
        "secret_key",
        "access_key",
        "api_key",
    ]
    .iter()
    .any(|end| name.ends_with(end))
}

/// The secret parts of the URLs in a text, except a short name before the `@`. Such a name is hidden in its URL, but is
/// more likely a user's or an organisation's than a token.
fn url_secrets(text: &str) -> impl Iterator<Item = &str> {
    const SHORTEST_TOKEN: usize = 20;
    let parts = secret_parts(text.as_bytes()).into_iter();
    parts
        .filter(|part| {
            part.len() >= SHORTEST_TOKEN || !text.as_bytes()[..part.start].ends_with(b"://")
        })
        .filter_map(|part| text.get(part))
}

/// `value` as bash's `printf %q` and `set -x` write it.
fn shell_escaped(value: &str) -> String {
    let mut escaped = String::new();
    for letter in value.chars() {
        if r#" !"$&'()*,;<>?[\]^`{|}"#.contains(letter) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

/// `value`, and the other ways in which programs write it.
pub fn spellings(value: &str) -> Vec<String> {
    let mut others = vec![
        percent_decode_str(value).decode_utf8_lossy().into_owned(),
        utf8_percent_encode(value, NON_ALPHANUMERIC).to_string(),
        value.replace(' ', "%20"),
        shell_escaped(value),
        value.replace('\'', r"'\''"),
        value.replace('\\', r"\\").replace('"', "\\\""),
    ];
    // In HTTP's Basic login the value follows a name of any length, so any of its first three bytes may begin a group.
    for skipped in 0..3 {
        let rest = value.as_bytes().get(skipped..).unwrap_or_default();
        others.push(BASE64_STANDARD.encode(&rest[..rest.len() / 3 * 3]));
    }
    others.retain(|other| other != value && other.chars().count() >= SHORTEST);
    [value.to_owned()].into_iter().chain(others).collect()
}

fn edit_strings(json: &str, edit: impl Fn(&str) -> String) -> Cow<'_, str> {
    static STRING: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*":?"#).ok());
    let Some(string) = &*STRING else {
        return json.into();
    };
    string.replace_all(json, |found: &Captures<'_>| {
        match serde_json::from_str::<String>(&found[0]) {
            Ok(text) => serde_json::Value::from(edit(&text)).to_string(),
            // A key is matched with its colon, so it does not parse and stays as it is.
            Err(_) => found[0].to_owned(),
        }
    })
}

impl Secrets {
    /// Learns a param or variable that the user has given. All of it is secret if its name says so, and else
    /// the password of a URL in it.
    pub fn add_given(&mut self, name: &str, value: &str) {
        let password = url_secrets(value).next().filter(|_| !is_secret_name(name));
        self.given
            .insert(name.to_owned(), password.unwrap_or(value).to_owned());
        if is_secret_name(name) || password.is_some() {
            self.add_named(name, password.unwrap_or(value));
        }
        self.add_urls(value);
        // A short password is still recognised between its `:` and `@`.
        if let Some(password) = password.filter(|password| password.chars().count() < SHORTEST) {
            self.spellings
                .push((format!(":{password}@"), format!(":{}@", stand_in(name))));
        }
    }

    /// Learns any other named value, such as a variable that is passed through. A replay cannot ask for it back.
    pub fn add_passed(&mut self, name: &str, value: &str) {
        if is_secret_name(name) {
            self.add_unnamed(value);
        }
        self.add_urls(value);
    }

    pub fn add_named(&mut self, name: &str, value: &str) {
        self.add(value, &stand_in(name));
    }

    /// Learns the secret parts of the URLs in a text, because a program may print one without its URL.
    pub fn add_urls(&mut self, text: &str) {
        for secret in url_secrets(text) {
            // A password such as `postgres` is also an ordinary word, and is hidden only in its URL.
            if !secret.chars().all(|letter| letter.is_ascii_lowercase()) {
                self.add_unnamed(secret);
            }
        }
    }

    pub fn add_unnamed(&mut self, value: &str) {
        self.add(value, HIDDEN);
    }

    /// Learns a value that may be secret, but is too likely to be an ordinary word to be hidden in any text.
    pub fn add_whole(&mut self, value: &str) {
        self.wholes.insert(value.to_owned());
    }

    fn add(&mut self, value: &str, placeholder: &str) {
        if value.is_empty()
            || !self.values.insert(value.to_owned())
            || value.chars().count() < SHORTEST
        {
            return;
        }
        let mut spellings = spellings(value);
        // A log is scrubbed line by line.
        spellings.extend(value.lines().map(String::from));
        spellings.retain(|other| other != value && other.chars().count() >= SHORTEST);
        // Only the value itself can be put back as it was.
        self.spellings
            .push((value.to_owned(), placeholder.to_owned()));
        for other in spellings {
            self.spellings.push((other, HIDDEN.to_owned()));
        }
        self.spellings
            .sort_by_key(|(spelling, _)| std::cmp::Reverse(spelling.len()));
    }

    /// Whether all of `value` is a secret, however short.
    pub fn has(&self, value: &str) -> bool {
        self.values.contains(value) || self.wholes.contains(value)
    }

    /// Whether a text holds a value that has been learnt.
    pub fn is_in(&self, text: &str) -> bool {
        !self.found_in(text).is_empty()
    }

    /// The values that a text holds, as it spells them.
    pub fn found_in(&self, text: &str) -> Vec<String> {
        let all = self.spellings.iter().map(|(spelling, _)| spelling);
        all.filter(|spelling| text.contains(*spelling))
            .cloned()
            .collect()
    }

    pub fn scrub<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let mut text = Cow::Borrowed(text);
        for (spelling, placeholder) in &self.spellings {
            if text.contains_str(spelling) {
                text = text.replace(spelling, placeholder).into();
            }
        }
        let parts = secret_parts(&text);
        if parts.is_empty() {
            return text;
        }
        let mut clean = Vec::new();
        let mut done = 0;
        for part in parts {
            clean.extend(&text[done..part.start]);
            clean.extend(HIDDEN.as_bytes());
            done = part.end;
        }
        clean.extend(&text[done..]);
        clean.into()
    }

    fn restore(&self, text: &str, quote: fn(&str) -> String) -> String {
        let mut restored = text.to_owned();
        for name in hidden_names(text) {
            if let Some(value) = self.given.get(name) {
                restored = restored.replace(&stand_in(name), &quote(value));
            }
        }
        restored
    }
}

/// Scrubs a stream. It holds back an unfinished line, in which a secret may have begun.
#[derive(Default)]
pub struct StreamScrubber {
    held: Vec<u8>,
    /// Values to hide in this stream alone, however short they are.
    pub also: Vec<String>,
}

impl StreamScrubber {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        const LONGEST_LINE: usize = 1 << 20;
        const LONGEST_SECRET: usize = 1 << 14;
        let (lines, rest) = bytes.split_at(bytes.rfind_byteset("\n\r").map_or(0, |end| end + 1));
        let mut ready = Vec::new();
        if !lines.is_empty() {
            self.held.extend(lines);
            ready = self.finish();
        }
        self.held.extend(rest);
        if self.held.len() > LONGEST_LINE {
            let mut start = self.finish();
            self.held = start.split_off(start.len().saturating_sub(LONGEST_SECRET));
            ready.append(&mut start);
        }
        ready
    }

    pub fn finish(&mut self) -> Vec<u8> {
        let mut clean = known().scrub(&std::mem::take(&mut self.held)).into_owned();
        for value in &self.also {
            clean = clean.replace(value, HIDDEN);
        }
        clean
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_in_each_spelling_and_can_be_put_back() {
        let mut secrets = Secrets::default();
        secrets.add_given("CI_Token", "s3cret/'one");
        secrets.add_given("index", "https://me:long-password@host/simple");
        secrets.add_given("pin_secret", "1234");
        secrets.add_given("version", "1.2.3.4.5");
        let scrub = |text: &str| String::from_utf8(secrets.scrub(text.as_bytes()).into()).unwrap();
        let text = "s3cret/'one https://me:long-password@host 1234 1.2.3.4.5";
        let clean = scrub(text);
        assert_eq!(
            clean,
            "***hidden:CI_Token*** https://me:***hidden:index***@host 1234 1.2.3.4.5"
        );
        assert_eq!(scrub(&clean), clean);
        assert_eq!(secrets.restore(&clean, str::to_owned), text);
        assert_eq!(scrub(r"s3cret%2F%27one 's3cret/'\''one'"), "*** '***'");
        assert_eq!(scrub(r"s3cret/\'one"), "***");
        for user in ["", "a:", "ab:", "abc:"] {
            let login = BASE64_STANDARD.encode(format!("{user}long-password"));
            assert!(scrub(&login).contains("***"), "{login}");
        }
        assert!(!has_lost_secret(&clean) && has_lost_secret("ftp://u:***@h"));
        assert!(secrets.has("1234") && !secrets.has("1.2.3.4.5"));
    }

    #[test]
    fn an_ordinary_word_is_hidden_only_in_its_url() {
        let mut secrets = Secrets::default();
        let text = "postgres://postgres:postgres@db https://Our-Company@forge/Our-Company";
        secrets.add_urls(text);
        assert_eq!(
            secrets.scrub(text.as_bytes()).as_bstr(),
            "postgres://postgres:***@db https://***@forge/Our-Company"
        );
    }

    #[test]
    fn json_keeps_its_keys_and_numbers() {
        remember(|secrets| secrets.add_unnamed("86420864"));
        assert_eq!(
            scrub_json(r#"{"86420864": 86420864, "a": ["x\"86420864\nftp://u:p@h"]}"#),
            r#"{"86420864": 86420864, "a": ["x\"***\nftp://u:***@h"]}"#
        );
    }

    #[test]
    fn a_stream_may_be_cut_anywhere() {
        let text = b"a\xff http://me:pw@host\nend http://me:pw@host";
        for cut in 0..text.len() {
            let mut stream = StreamScrubber::default();
            let pieces = [
                stream.feed(&text[..cut]),
                stream.feed(&text[cut..]),
                stream.finish(),
            ];
            assert_eq!(
                pieces.concat(),
                b"a\xff http://me:***@host\nend http://me:***@host"
            );
        }
    }
}
