//! YAML to written types, within limits, with errors that point at the line.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::{Error as YamlError, Location};

use super::SCHEMA;
use super::values::{Text, span};
use crate::error::{Error, Position, Result, TextFile, suggest};
use crate::rt::file::read_text;

pub const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 100_000;

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<(T, Arc<TextFile>)> {
    let text = read_text(path, MAX_BYTES as u64)?;
    from_text(TextFile {
        path: path.to_owned(),
        text,
    })
}

pub fn from_text<T: DeserializeOwned>(file: TextFile) -> Result<(T, Arc<TextFile>)> {
    let file = Arc::new(file);
    // A newer format may have keys that would otherwise be reported as typing mistakes.
    parse(&file)
        .map_err(|error| check_schema(&file).err().unwrap_or(error))
        .map(|value| (value, file))
}

fn check_schema(file: &Arc<TextFile>) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        schema: Option<Text>,
    }
    parse(file).map_or(Ok(()), |Versioned { schema }| known_schema(file, &schema))
}

pub fn known_schema(file: &Arc<TextFile>, schema: &Option<Text>) -> Result<()> {
    let Some(text) = schema else { return Ok(()) };
    let position = text.position_in(file);
    match text.value.parse::<u32>() {
        Ok(1..=SCHEMA) => Ok(()),
        Ok(newer @ 1..) => Err(position
            .error(format!(
                "this file has schema {newer}, and this rocstack reads schema {SCHEMA}"
            ))
            .help("upgrade rocstack")),
        _ => Err(position
            .error("this is not a schema number")
            .help(format!("write `schema: {SCHEMA}`"))),
    }
}

fn parse<T: DeserializeOwned>(file: &Arc<TextFile>) -> Result<T> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        emit_comments: false,
        // A param may be a commit such as 123e4567.
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_NODES, max_total_scalar_bytes: 8 * MAX_BYTES },
    };
    serde_saphyr::from_str_with_options(&file.text, options)
        .map_err(|error| explain(file, error.original_error()))
}

/// The span of `at`. A syntax error has only a line and a column, and no byte offset.
fn place(text: &str, at: Location) -> Range<usize> {
    if at.span().byte_offset().is_some() {
        return span(at);
    }
    let line: usize = text
        .split_inclusive('\n')
        .take(at.line().saturating_sub(1) as usize)
        .map(str::len)
        .sum();
    let start = text[line..]
        .char_indices()
        .nth(at.column().saturating_sub(1) as usize)
        .map_or(text.len(), |(offset, _)| line + offset);
    start..start
}

fn explain(file: &Arc<TextFile>, error: &YamlError) -> Error {
    let position = Position {
        file: file.clone(),
        span: error.location().map_or(0..0, |at| place(&file.text, at)),
    };
    let said = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let said = said
        .rsplit_once(" at line ")
        .map_or(said.as_str(), |(message, _)| message);
    match error {
        YamlError::SerdeUnknownField {
            field, expected, ..
        } => position
            .error(format!("unknown key `{field}`"))
            .help(suggest(field, expected)),
        YamlError::DuplicateMappingKey { key, .. } => position
            .error(format!(
                "the key `{}` is repeated",
                key.as_deref().unwrap_or_default()
            ))
            .help("remove or rename one of the two"),
        YamlError::SerdeMissingField { field, .. } => {
            position.error(format!("the key `{field}` is missing"))
        }
        YamlError::NullIntoString { .. } => position
            .error("a value is missing")
            .help("write \"\" for empty text"),
        YamlError::Unexpected { expected, .. } => {
            let (wanted, help) = match *expected {
                text if text.contains("mapping") => ("a mapping", "write `key: value` lines here"),
                text if text.contains("sequence") => ("a list", "start each item with `- `"),
                _ => (
                    "a single value",
                    "quote text that holds `: ` or starts with `[` or `{`",
                ),
            };
            position.error(format!("expected {wanted}")).help(help)
        }
        YamlError::Budget { .. }
        | YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::AliasExpansionLimitExceeded { .. }
        | YamlError::AliasReplayStackDepthExceeded { .. } => position
            .error("this file is too large or too deeply nested")
            .help(format!(
                "the limits are {MAX_DEPTH} levels and {MAX_NODES} values, with aliases expanded"
            )),
        _ => {
            let number = error.location().map_or(0, |at| at.line().saturating_sub(1));
            let line = file.text.lines().nth(number as usize).unwrap_or_default();
            let error = position.error(said);
            if line.contains("${{") {
                return error.help("inside [...] or {...}, put quotes around a value with ${{ }}");
            }
            error
        }
    }
}
