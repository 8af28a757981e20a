//! The secrets that scripts are given: where their values come from, and keeping them out of what is stored.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use itertools::Itertools;

use super::Project;
use crate::error::{Error, Result};
use crate::oci::EntryPath;
use crate::oci::image::Env;
use crate::oci::tar::{Entry, Node};
use crate::rt::file::read_text;
use crate::text::secrets;

/// Linux takes no variable of over 128 KiB.
const MAX_BYTES: u64 = 120 << 10;

/// What `--secret` says. A file is read at once, because it may be a pipe.
#[derive(Clone, Default)]
pub struct GivenSecrets {
    /// A name with no file is a variable.
    files: BTreeMap<String, Option<PathBuf>>,
    values: Arc<BTreeMap<String, Result<String, &'static str>>>,
}

impl fmt::Debug for GivenSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.files.keys()).finish()
    }
}

impl GivenSecrets {
    pub fn new(files: BTreeMap<String, Option<PathBuf>>) -> Self {
        let mut values = BTreeMap::new();
        for (name, file) in &files {
            let value = file
                .as_deref()
                .map_or_else(|| from_variable(name), from_file);
            values.insert(name.clone(), value);
        }
        let values = Arc::new(values);
        Self { files, values }
    }

    pub fn files(&self) -> Vec<&Path> {
        self.files
            .values()
            .flatten()
            .map(PathBuf::as_path)
            .collect()
    }

    /// The flags, as a command line has them.
    pub fn arguments(&self) -> Vec<String> {
        let mut words = Vec::new();
        for (name, file) in &self.files {
            let value = match file {
                Some(file) if file.is_file() => format!("{name}={}", file.display()),
                Some(_) => format!("{name}=..."),
                None => name.clone(),
            };
            words.extend(["--secret".to_owned(), value]);
        }
        words
    }
}

fn from_variable(name: &str) -> Result<String, &'static str> {
    let value = std::env::var(name).map_err(|_| "no variable of that name is set")?;
    learnt(value).ok_or("the variable of that name is empty")
}

/// No message has the path, which may be the secret itself, given by mistake.
fn from_file(path: &Path) -> Result<String, &'static str> {
    let text = read_text(path, MAX_BYTES)
        .ok()
        .filter(|text| !text.contains('\0'));
    let text =
        text.ok_or("--secret does not name a text file of up to 120 KiB that can be read")?;
    learnt(text.trim().to_owned()).ok_or("its file is empty")
}

/// Tells the scrubber of a value, unless that is blank. CI sets a secret that it withholds to nothing.
fn learnt(value: String) -> Option<String> {
    secrets::remember(|secrets| secrets.add_unnamed(value.trim()));
    (!value.trim().is_empty()).then_some(value)
}

impl Project {
    /// A bundle is someone else's recipe, and could name any variable. It gets only those that `--secret` names.
    pub(super) fn secret(&self, name: &str) -> Result<String, &'static str> {
        match self.options.secrets.values.get(name) {
            Some(value) => value.clone(),
            None if self.is_from_bundle => Err("a bundle gets only what --secret names"),
            None => from_variable(name),
        }
    }

    /// A search for each of the recipe's secrets that has been given.
    pub fn search_for_secrets(&self) -> Search {
        let names = self.recipe.secret_names().into_iter();
        let given = names.filter_map(|name| Some((name.clone(), self.secret(name).ok()?)));
        Search::new(&given.collect(), [])
    }

    /// The values of `names`, without which `who` cannot run.
    pub(super) fn secrets<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
        who: &str,
    ) -> Result<Env> {
        let mut values = Env::new();
        for name in names {
            let value = self.secret(name).map_err(|why| {
                let variable = if self.is_from_bundle {
                    format!("give `--secret {name}` for the variable of that name")
                } else {
                    format!("set the variable {name}")
                };
                Error::input(format!("{who} needs the secret {name}, but {why}"))
                    .help(format!("{variable}, or give `--secret {name}=FILE`"))
            })?;
            values.insert(name.clone(), value);
        }
        Ok(values)
    }
}

/// What is left of a value of several words once a program has reflowed it or taken it apart. A key's armour and a
/// file's ordinary words are in other files too, so only a word that looks random counts by itself.
fn pieces(value: &str) -> Vec<String> {
    let looks_random = |word: &&str| {
        word.len() >= 16
            && !word.contains("://")
            && word.contains(|c: char| c.is_ascii_digit())
            && word.contains(char::is_alphabetic)
    };
    let words = value.split(|c: char| c.is_whitespace() || "\"',".contains(c));
    let mut pieces = words.filter(looks_random).map(String::from).collect_vec();
    pieces.push(value.split_whitespace().join(" "));
    pieces.retain(|piece| piece != value);
    pieces
}

/// Looks for the secrets that a script was given in the files that it made.
pub struct Search {
    /// Each way to write a value, with what to call it.
    spellings: Vec<(String, String)>,
}

impl Search {
    /// `texts` are the script and its variables, in which a param or a URL may have put a secret.
    pub fn new<'a>(given: &Env, texts: impl IntoIterator<Item = &'a String>) -> Self {
        let mut spellings = Vec::new();
        for (name, value) in given {
            for spelling in secrets::spellings(value.trim())
                .into_iter()
                .chain(pieces(value))
            {
                spellings.push((spelling, format!("the secret {name}")));
            }
        }
        for text in texts {
            for spelling in secrets::known().found_in(text) {
                spellings.push((spelling, "a password or a token".to_owned()));
            }
        }
        Self { spellings }
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    /// What an entry gives away in its path, its link or its content.
    pub fn in_entry(
        &self,
        path: &EntryPath,
        entry: &Entry,
        content: &mut dyn Read,
    ) -> Result<Option<&str>> {
        let target = match &entry.node {
            Node::Symlink(target) => &target[..],
            _ => &[],
        };
        self.in_stream(
            &mut path
                .as_bytes()
                .chain(&b"\0"[..])
                .chain(target)
                .chain(content),
        )
    }

    fn in_stream(&self, content: &mut dyn Read) -> Result<Option<&str>> {
        let lengths = self.spellings.iter().map(|(spelling, _)| spelling.len());
        let longest = lengths.max().unwrap_or(0);
        let mut window = Vec::new();
        while content.take(1 << 20).read_to_end(&mut window)? > 0 {
            for (spelling, what) in &self.spellings {
                if window.contains_str(spelling) {
                    return Ok(Some(what));
                }
            }
            // A value may have begun at the end of this piece.
            window.drain(..window.len().saturating_sub(longest));
        }
        Ok(None)
    }

    /// The error for a file that holds `what`. A short secret is not scrubbed from messages, so its path is here.
    pub fn refusal(&self, subject: &str, what: &str, mut path: String) -> Error {
        for (spelling, _) in &self.spellings {
            path = path.replace(spelling, "***");
        }
        Error::build(format!("{subject} {what}, in {path}"))
            .help("remove that file before the script ends")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_across_two_pieces() {
        let content = [&vec![0; (1 << 20) - 3][..], b"a secret"].concat();
        let find = |value: &str| {
            let search = Search::new(&[("T".into(), value.into())].into(), []);
            search
                .in_stream(&mut &content[..])
                .unwrap()
                .map(String::from)
        };
        assert_eq!(find("a secret").as_deref(), Some("the secret T"));
        assert_eq!(find("a\n  secret").as_deref(), Some("the secret T"));
        assert_eq!(find("a token"), None);
        assert_eq!(
            pieces("-----BEGIN KEY-----\nb3BlbnNzaC1rZXk0AAAA\n")[0],
            "b3BlbnNzaC1rZXk0AAAA"
        );
    }

    #[test]
    fn a_file_is_read_as_people_save_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (text, expected) in [
            ("\u{feff}saved-value \r\n \r", Ok("saved-value")),
            ("\n", Err("its file is empty")),
        ] {
            std::fs::write(file.path(), text).unwrap();
            assert_eq!(from_file(file.path()), expected.map(String::from));
        }
    }
}
