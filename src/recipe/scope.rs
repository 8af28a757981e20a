//! One file's params, and its values with `${{ name }}` filled in.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use super::parse::MAX_BYTES;
use super::values::{List, Map, Text, entries, items};
use crate::error::{Error, Position, Result, TextFile, suggest};
use crate::model::env_name;
use crate::oci::image::Env;

/// How much text a recipe's values may come to, which params could otherwise double without end.
pub struct Allowance(Cell<usize>);

impl Default for Allowance {
    fn default() -> Self {
        Self(Cell::new(16 * MAX_BYTES))
    }
}

impl Allowance {
    pub fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.0.get().checked_sub(bytes);
        self.0.set(left.ok_or_else(|| {
            Error::input(
                "the recipe comes to over 16 MiB with its params and layer files filled in",
            )
        })?);
        Ok(())
    }
}

/// A param as a file declares it.
pub struct Declared<'a> {
    pub file: &'a Arc<TextFile>,
    pub name: &'a Text,
    pub default: Option<&'a Text>,
}

impl<'a> Declared<'a> {
    pub fn all(file: &'a Arc<TextFile>, params: &'a Option<Map<Option<Text>>>) -> Vec<Self> {
        entries(params)
            .iter()
            .map(|(name, default)| Self {
                file,
                name,
                default: default.as_ref(),
            })
            .collect()
    }

    fn error(&self, message: impl Display) -> Error {
        self.name.position_in(self.file).error(message)
    }
}

#[derive(Clone)]
pub struct Scope<'a> {
    file: Arc<TextFile>,
    pub params: BTreeMap<String, String>,
    pub allowance: &'a Allowance,
}

impl<'a> Scope<'a> {
    /// Gives each param its value from `given`, or else its default, which may name other params.
    /// `settle` has the last word on each.
    pub fn new(
        file: Arc<TextFile>,
        mut pending: Vec<Declared<'_>>,
        mut given: BTreeMap<String, String>,
        settle: &dyn Fn(&str, String) -> Result<String>,
        allowance: &'a Allowance,
    ) -> Result<Self> {
        let mut scope = Self {
            file: file.clone(),
            params: BTreeMap::new(),
            allowance,
        };
        if let Some(param) = pending.get(1000) {
            return Err(param.error("there can be at most 1000 params"));
        }
        while let Some(first) = pending.first() {
            let open: BTreeSet<&str> = pending
                .iter()
                .map(|param| param.name.value.as_str())
                .collect();
            let waits = |text: &Text| references(&text.value).any(|name| open.contains(name));
            let is_ready = |param: &Declared<'_>| {
                given.contains_key(&param.name.value) || !param.default.is_some_and(waits)
            };
            let Some(index) = pending.iter().position(is_ready) else {
                return Err(first.error("these params depend on each other in a cycle"));
            };
            let param = pending.remove(index);
            let name = &param.name.value;
            scope.file = param.file.clone();
            let value = match (given.remove(name), param.default) {
                (Some(value), _) => value,
                (None, Some(default)) => scope.text(default)?,
                (None, None) => {
                    return Err(param.error(format!("the param `{name}` has no value"))
                        .help("give it one with `--set`, or for a layer file in `with`; \"\" is the empty value"));
                }
            };
            scope.params.insert(name.clone(), settle(name, value)?);
        }
        Ok(Self { file, ..scope })
    }

    /// The same params, for the values of another file.
    pub fn in_file(&self, file: &Arc<TextFile>) -> Self {
        Self {
            file: file.clone(),
            ..self.clone()
        }
    }

    pub fn position(&self, text: &Text) -> Position {
        text.position_in(&self.file)
    }

    pub fn text(&self, text: &Text) -> Result<String> {
        let error = |message: &str| self.position(text).error(message);
        let mut filled = String::new();
        let mut rest = text.value.as_str();
        let mut push = |piece: &str| {
            self.allowance
                .spend(piece.len())
                .map(|()| filled.push_str(piece))
        };
        while let Some((before, after)) = rest.split_once("${{") {
            if let Some(before) = before.strip_suffix('$') {
                push(before).and_then(|()| push("${{"))?;
                rest = after;
                continue;
            }
            let unclosed = || {
                error("`${{` is not closed")
                    .help("write `${{ name }}`, or `$${{` for those three characters")
            };
            let (reference, after) = after.split_once("}}").ok_or_else(unclosed)?;
            let name = reference.trim();
            let value = self.params.get(name).ok_or_else(|| {
                // Point at the reference itself, which in a script may be many lines down.
                let mut position = self.position(text);
                let written = format!("${{{{{reference}}}}}");
                if let Some(at) = self
                    .file
                    .text
                    .get(position.span.start..)
                    .and_then(|text| text.find(&written))
                {
                    position.span =
                        position.span.start + at..position.span.start + at + written.len();
                }
                position
                    .error(format!("unknown param `{name}`"))
                    .help(suggest(name, self.params.keys()))
            })?;
            push(before).and_then(|()| push(value))?;
            rest = after;
        }
        push(rest)?;
        if filled.contains('\0') {
            return Err(error("a value cannot hold a NUL character"));
        }
        Ok(filled)
    }

    /// The value as `convert` reads it, with any complaint pointing at it.
    pub fn read<T, E: Display>(
        &self,
        text: &Text,
        convert: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T> {
        convert(&self.text(text)?).map_err(|why| self.position(text).error(why))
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
                Some(operator) => Err(self
                    .position(text)
                    .error(format!("no shell reads this, so `{operator}` would be part of an argument"))
                    .help("for a shell, use `script` in place of `command`; for an argument, quote it")),
                None => self.read(text, crate::text::split_words).map(Some),
            },
            Some(list) => self.texts(list).map(Some),
        }
    }

    pub fn env_of(&self, entries: &[(Text, Text)]) -> Result<Env> {
        entries
            .iter()
            .map(|(name, value)| Ok((self.read(name, env_name)?, self.text(value)?)))
            .collect()
    }

    pub fn texts(&self, list: &List) -> Result<Vec<String>> {
        list.items().iter().map(|text| self.text(text)).collect()
    }

    /// A path relative to this file.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.file
            .path
            .parent()
            .unwrap_or(Path::new(""))
            .join(relative)
    }
}

fn references(text: &str) -> impl Iterator<Item = &str> {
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
