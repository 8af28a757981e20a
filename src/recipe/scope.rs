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

/// How much text a recipe's values may come to, which params could otherwise double without end.
pub struct TextBudget(Cell<usize>);

impl Default for TextBudget {
    fn default() -> Self {
        Self(Cell::new(16 * MAX_BYTES))
    }
}

impl TextBudget {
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
    pub budget: &'a TextBudget,
}

impl<'a> Scope<'a> {
    /// Gives each param its value from `given`, or else its default, which may name other params.
    /// `settle` may then replace each value.
    pub fn new(
        file: Arc<TextFile>,
        mut pending: Vec<Declared<'_>>,
        mut given: BTreeMap<String, String>,
        settle: &dyn Fn(&str, String) -> Result<String>,
        budget: &'a TextBudget,
    ) -> Result<Self> {
        let mut scope = Self {
            file: file.clone(),
            params: BTreeMap::new(),
            budget,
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

    /// A scope with these params, for the values of another file.
    pub fn in_file(&self, file: &Arc<TextFile>) -> Self {
        Self {
            file: file.clone(),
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
        let mut push = |piece: &str| {
            self.budget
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
            let value = self.params.get(reference.trim());
            let value = value.ok_or_else(|| self.unknown_param(text, reference))?;
            push(before).and_then(|()| push(value))?;
            rest = after;
        }
        push(rest)?;
        if filled.contains('\0') {
            return Err(error("a value cannot hold a NUL character"));
        }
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
        position
            .error(format!("unknown param `{name}`"))
            .help(suggest(name, self.params.keys()))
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

    /// A path relative to this file.
    pub fn path(&self, relative: &str) -> PathBuf {
        let folder = self.file.path.parent().unwrap_or(Path::new(""));
        folder.join(relative)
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
