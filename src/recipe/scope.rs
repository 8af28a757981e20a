//! One file's params, and its values with `${{ name }}` filled in.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;
use std::sync::Arc;

use super::params::{Deferred, Lists};
use super::parse::MAX_BYTES;
use super::revisions;
use super::values::{List, Map, Text, items};
use crate::error::{Error, Position, Result, TextFile, suggest};

/// What loading one recipe may use.
pub struct Budget {
    /// How much more text the values may come to, which params could otherwise double without end.
    bytes: Cell<usize>,
    /// The recipe is someone else's, so it may not have this machine's files read into it.
    is_confined: bool,
}

impl Budget {
    pub fn new(is_confined: bool) -> Self {
        Self {
            bytes: Cell::new(16 * MAX_BYTES),
            is_confined,
        }
    }

    pub fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.bytes.get().checked_sub(bytes);
        self.bytes.set(left.ok_or_else(|| {
            Error::input(
                "the recipe comes to over 16 MiB with its params and layer files filled in",
            )
        })?);
        Ok(())
    }
}

#[derive(Clone)]
pub struct Scope<'a> {
    file: Arc<TextFile>,
    pub params: BTreeMap<String, String>,
    /// A layer file's listed params, and those that name one.
    pub deferred: BTreeMap<String, Rc<Deferred>>,
    pub budget: &'a Budget,
    pub lists: &'a Lists<'a>,
    /// Values may have `${{ sources.NAME.commit }}` and the like.
    allows_revisions: bool,
}

impl<'a> Scope<'a> {
    /// A scope with no params yet.
    pub fn new(file: Arc<TextFile>, budget: &'a Budget, lists: &'a Lists<'a>) -> Self {
        Self {
            file,
            params: BTreeMap::new(),
            deferred: BTreeMap::new(),
            budget,
            lists,
            allows_revisions: false,
        }
    }

    /// A scope with these params, for the values of another file.
    pub fn in_file(&self, file: &Arc<TextFile>) -> Self {
        Self {
            file: file.clone(),
            ..self.clone()
        }
    }

    /// This scope, for the keys that [`revisions::fill`] goes over.
    pub fn with_revisions(&self) -> Self {
        Self {
            allows_revisions: true,
            ..self.clone()
        }
    }

    pub fn position(&self, text: &Text) -> Position {
        text.position_in(&self.file)
    }

    /// An error that points at `text`.
    pub fn error(&self, text: &Text, message: impl Display) -> Error {
        self.position(text).error(message)
    }

    pub fn text(&self, text: &Text) -> Result<String> {
        let error = |message: &str| self.error(text, message);
        let mut filled = String::new();
        let mut rest = text.value.as_str();
        let mut push = |piece: &str, is_mark: bool| {
            if !is_mark && piece.contains('\0') {
                return Err(error("a value cannot hold a NUL character"));
            }
            self.budget.spend(piece.len())?;
            filled.push_str(piece);
            Ok(())
        };
        while let Some((before, after)) = rest.split_once("${{") {
            if let Some(before) = before.strip_suffix('$') {
                push(&format!("{before}${{{{"), false)?;
                rest = after;
                continue;
            }
            let unclosed = || {
                error("`${{` is not closed")
                    .help("write `${{ name }}`, or `$${{` for those three characters")
            };
            let (reference, after) = after.split_once("}}").ok_or_else(unclosed)?;
            push(before, false)?;
            match (self.param(reference.trim())?, revisions::mark(reference)) {
                (Some(value), _) => push(value, false)?,
                (None, Some(mark)) if self.allows_revisions => push(&mark, true)?,
                _ => return Err(self.unknown_param(text, reference)),
            }
            rest = after;
        }
        push(rest, false)?;
        Ok(filled)
    }

    /// Points at the reference itself, which in a script may be many lines down.
    fn unknown_param(&self, text: &Text, reference: &str) -> Error {
        let mut position = self.position(text);
        let written = format!("${{{{{reference}}}}}");
        let start = position.span.start;
        let rest = self.file.text.get(start..).unwrap_or_default();
        if let Some(at) = rest.find(&written) {
            position.span = start + at..start + at + written.len();
        }
        let name = reference.trim();
        if revisions::mark(name).is_some() {
            return position
                .error(format!("`{name}` is not known yet in this key"))
                .help("it may be in a layer's `run`, `fetch`, `env` and `check`, and in the image's `run`, `env` and `labels`");
        }
        if name.starts_with("sources.") {
            return position
                .error(format!("`{name}` is not something that a source has"))
                .help("write sources.NAME.commit or sources.NAME.describe");
        }
        position
            .error(format!("unknown param `{name}`"))
            .help(suggest(
                name,
                self.params.keys().chain(self.deferred.keys()),
            ))
    }

    /// Fills in the value and parses it with `convert`. An error points at the value.
    pub fn read<T, E: Display>(
        &self,
        text: &Text,
        convert: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T> {
        convert(&self.text(text)?).map_err(|why| self.error(text, why))
    }

    pub fn maybe<T, E: Display>(
        &self,
        text: &Option<Text>,
        convert: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        text.as_ref()
            .map(|text| self.read(text, convert))
            .transpose()
    }

    pub fn each<T, E: Display>(
        &self,
        list: &Option<List>,
        convert: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        items(list)
            .iter()
            .map(|text| self.read(text, &convert))
            .collect()
    }

    /// A list of words, or one string split as a shell would.
    pub fn words(&self, list: &Option<List>) -> Result<Option<Vec<String>>> {
        match list {
            None => Ok(None),
            Some(List::One(text)) => match crate::text::shell_operator(&self.text(text)?) {
                Some(operator) => {
                    let message = format!(
                        "no shell reads this, so `{operator}` would be part of an argument"
                    );
                    let help = "for a shell, use `script` in place of `command`; for an argument, quote it";
                    Err(self.error(text, message).help(help))
                }
                None => self.read(text, crate::text::split_words).map(Some),
            },
            Some(list) => self.texts(list).map(Some),
        }
    }

    /// A mapping with its keys filled in, and each value as `read` gives it.
    pub fn by_name<V, U>(
        &self,
        map: &Map<V>,
        read: impl Fn(&Text, &V) -> Result<U>,
    ) -> Result<BTreeMap<String, U>> {
        let entry = |(name, value): &(Text, V)| Ok((self.text(name)?, read(name, value)?));
        map.0.iter().map(entry).collect()
    }

    pub fn texts(&self, list: &List) -> Result<Vec<String>> {
        list.items().iter().map(|text| self.text(text)).collect()
    }

    /// `path`, if the recipe may have it read.
    pub fn readable<'p>(&self, path: &'p Path) -> Result<&'p Path> {
        if self.budget.is_confined {
            return Err(Error::input("it cannot name a file there"));
        }
        Ok(path)
    }

    /// A path relative to this file.
    pub fn path(&self, relative: &str) -> PathBuf {
        let folder = self.file.path.parent().unwrap_or(Path::new(""));
        folder.join(relative)
    }
}

pub fn references(text: &str) -> impl Iterator<Item = &str> {
    text.split("${{")
        .skip(1)
        .filter_map(|rest| rest.split_once("}}"))
        .map(|(name, _)| name.trim())
}

pub fn absolute_path(text: &str) -> Result<String, String> {
    text.starts_with('/')
        .then(|| text.to_owned())
        .ok_or(format!("`{text}` is not an absolute path"))
}

/// A glob in which `*` stays within a folder.
pub fn glob(text: &str) -> Result<globset::Glob, String> {
    let mut glob = globset::GlobBuilder::new(text.trim_end_matches('/'));
    let glob = glob.literal_separator(true).build();
    glob.map_err(|error| error.to_string())
}

/// A glob of an image's files.
pub fn absolute_glob(text: &str) -> Result<globset::Glob, String> {
    if !text.starts_with('/') && !text.starts_with("**") {
        return Err(format!(
            "`{text}` must start with `/`, or with `**/` to match at any depth"
        ));
    }
    glob(text)
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("`{text}` is neither true nor false")),
    }
}

pub fn number<T: FromStr>(text: &str) -> Result<T, String> {
    text.trim()
        .parse()
        .map_err(|_| format!("`{text}` is not a number that fits here"))
}

/// One word that no program could take for an option.
pub fn word(text: &str) -> Result<String, String> {
    if text.is_empty()
        || text.starts_with('-')
        || text.contains(|c: char| c.is_whitespace() || c.is_control())
    {
        return Err(format!(
            "`{text}` must be one word that does not start with `-`"
        ));
    }
    Ok(text.to_owned())
}

/// The names that a shell would expand in `text`, as `$NAME` or `${NAME}`.
pub fn shell_variables(text: &str) -> impl Iterator<Item = &str> {
    text.split('$').skip(1).filter_map(|rest| {
        rest.trim_start_matches('{')
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
    })
}
