//! Names that end up in paths, tags and environments, checked once.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::oci::EntryPath;

/// The name of a recipe, layer or source: safe as a file name and as a word in a shell.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    /// The nearest name to any text, less its secrets. Files and folders are named with this.
    pub fn from_lossy(text: &str) -> Self {
        let kept: String = crate::text::secrets::scrub(text)
            .chars()
            .map(|c| if allowed(c) { c } else { '-' })
            .take(100)
            .collect();
        kept.trim_start_matches(['.', '-'])
            .parse()
            .unwrap_or_else(|_| Self("unnamed".to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-+".contains(c)
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if (1..=100).contains(&text.len())
            && text.chars().all(allowed)
            && !text.starts_with(['.', '-'])
        {
            return Ok(Self(text.to_owned()));
        }
        Err(format!(
            "`{text}` is not a name: use up to 100 letters, digits, `_` and `+`, with `.` or `-` between them"
        ))
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// A folder under `/opt`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Prefix(EntryPath);

impl Prefix {
    pub fn path(&self) -> &EntryPath {
        &self.0
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.is_within(other.0.as_path()) || other.0.is_within(self.0.as_path())
    }
}

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        EntryPath::new(text)
            .ok()
            .filter(|path| text.starts_with('/') && path.parent().is_within("opt"))
            .map(Self)
            .ok_or_else(|| {
                format!("the prefix `{text}` is not a folder under /opt, such as /opt/mylib")
            })
    }
}

impl TryFrom<String> for Prefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Prefix> for String {
    fn from(prefix: Prefix) -> Self {
        prefix.to_string()
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.0)
    }
}

pub fn env_name(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(allowed) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "`{text}` is not a variable's name: use letters, digits and `_`"
    ))
}
