//! RCCL's device-API matrix, as its own CI keeps it.

use std::path::Path;

use serde::Deserialize;

use crate::error::{Context, Error, Result, suggest};
use crate::format::bench::{Bench, Program, Settings, Suite, Variables};
use crate::format::{env_name, read_text};
use crate::text::split_words;

#[derive(Deserialize)]
struct Matrix {
    bench_args: Option<Args>,
    base_env: Option<Vec<String>>,
    debug_env: Option<Vec<String>>,
    suites: Option<Vec<Entry>>,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    bins: Option<Vec<String>>,
    args: Option<Args>,
    env: Option<Vec<String>>,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "arguments, as one string or a list of strings")]
enum Args {
    Text(String),
    Words(Vec<String>),
}

/// The matrix's suites in place of the recipe's. The recipe's other settings stay.
pub fn read(path: &Path, recipe: &Settings) -> Result<Bench> {
    parse(&read_text(path, 1 << 20)?, recipe)
        .bad_input()
        .context(path.display())
}

pub fn parse(json: &str, recipe: &Settings) -> Result<Bench> {
    let matrix: Matrix = serde_json::from_str(json)?;
    refuse_unknown(
        &matrix.rest,
        &["bench_args", "base_env", "debug_env", "suites"],
    )?;
    let mut defaults = Settings {
        env: variables(matrix.base_env)?,
        debug_env: variables(matrix.debug_env)?,
        ..Default::default()
    }
    .over(recipe);
    if matrix.bench_args.is_some() {
        defaults.args = words(matrix.bench_args)?;
    }
    let mut suites = Vec::new();
    for Entry {
        name,
        bins,
        args,
        env,
        rest,
    } in matrix.suites.unwrap_or_default()
    {
        refuse_unknown(&rest, &["name", "bins", "args", "env"])?;
        let bins =
            bins.filter(|bins| !bins.is_empty() && bins.iter().all(|bin| !bin.trim().is_empty()));
        let bins = bins.ok_or_else(|| Error::input(format!("the suite `{name}` has no bins")))?;
        let settings = Settings {
            program: Some(Program::Bins(bins)),
            args: words(args)?,
            env: variables(env)?,
            ..Default::default()
        };
        suites.push(Suite { name, settings });
    }
    if suites.is_empty() {
        Err(Error::input("there are no suites"))
    } else {
        Ok(Bench { defaults, suites })
    }
}

/// A misspelt key would quietly run something else. One that starts with `_` is a comment.
fn refuse_unknown(rest: &serde_json::Map<String, serde_json::Value>, known: &[&str]) -> Result<()> {
    match rest.keys().find(|key| !key.starts_with(['_', '$'])) {
        Some(key) => Err(Error::input(format!("unknown key `{key}`")).help(suggest(key, known))),
        None => Ok(()),
    }
}

fn words(args: Option<Args>) -> Result<Vec<String>> {
    match args {
        None => Ok(Vec::new()),
        Some(Args::Words(words)) => Ok(words),
        Some(Args::Text(text)) => split_words(&text).map_err(Error::input),
    }
}

fn variables(list: Option<Vec<String>>) -> Result<Variables> {
    list.iter()
        .flatten()
        .map(|text| variable(text).map_err(Error::input))
        .collect()
}

/// `NAME=VALUE`, or a bare `NAME` to be passed through.
pub fn variable(text: &str) -> Result<(String, Option<String>), String> {
    let (name, value) = text
        .split_once('=')
        .map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
    Ok((env_name(name.trim())?, value))
}
