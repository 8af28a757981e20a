//! RCCL's device-API and GIN matrices, as its own CI keeps them.

use serde::Deserialize;

use crate::error::{Error, Result, suggest};
use crate::model::bench::{Bench, Expect, Launcher, Program, Settings, Suite, Variables};
use crate::model::env_name;
use crate::text::split_words;

/// What each rank sends in a GIN test. Its `{E}` is this for all ranks.
const GIN_MESSAGE_SIZE: u64 = 32 << 20;

#[derive(Deserialize)]
struct MatrixFile {
    /// Arguments for mpirun.
    mca: Option<Args>,
    tests: Option<Vec<GinTest>>,
    bench_args: Option<Args>,
    base_env: Option<Vec<String>>,
    debug_env: Option<Vec<String>>,
    suites: Option<Vec<DeviceApiSuite>>,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

#[derive(Deserialize)]
struct DeviceApiSuite {
    name: String,
    bins: Option<Vec<String>>,
    args: Option<Args>,
    env: Option<Vec<String>>,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

#[derive(Deserialize)]
struct GinTest {
    name: String,
    kind: GinKind,
    bin: String,
    args: Option<Args>,
    env: Option<Vec<String>>,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum GinKind {
    RcclTests,
    Rocshmem,
    /// One GoogleTest process.
    Fixtures,
    Pytest,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "arguments, as one string or a list of strings")]
enum Args {
    Text(String),
    Words(Vec<String>),
}

/// The matrix's suites in place of the recipe's, whose other settings stay. `ranks` is that of `--ranks`.
pub fn parse(json: &str, recipe: &Settings, ranks: Option<u32>) -> Result<Bench> {
    let matrix: MatrixFile = serde_json::from_str(json)?;
    refuse_unknown(
        &matrix.rest,
        &[
            "bench_args",
            "base_env",
            "debug_env",
            "suites",
            "mca",
            "tests",
        ],
    )?;
    let mut defaults = Settings {
        env: variables(matrix.base_env)?,
        debug_env: variables(matrix.debug_env)?,
        ..Default::default()
    }
    .over(recipe);
    if matrix.mca.is_some() {
        defaults.mpi_args = Some(words(matrix.mca)?);
    }
    // A GIN test has all of its own arguments.
    if matrix.bench_args.is_some() || matrix.tests.is_some() {
        defaults.args = words(matrix.bench_args)?;
    }
    let mut suites = Vec::new();
    for suite in matrix.suites.unwrap_or_default() {
        suites.push(device_api_suite(suite)?);
    }
    for test in matrix.tests.unwrap_or_default() {
        suites.push(gin_suite(test, ranks.or(defaults.ranks).unwrap_or(1))?);
    }
    if suites.is_empty() {
        Err(Error::input("there are no suites"))
    } else {
        Ok(Bench { defaults, suites })
    }
}

fn device_api_suite(suite: DeviceApiSuite) -> Result<Suite> {
    refuse_unknown(&suite.rest, &["name", "bins", "args", "env"])?;
    let name = suite.name;
    let bins = suite.bins.unwrap_or_default();
    if bins.is_empty() || bins.iter().any(|bin| bin.trim().is_empty()) {
        return Err(Error::input(format!("the suite `{name}` has no bins")));
    }
    let settings = Settings {
        program: Some(Program::Bins(bins)),
        args: words(suite.args)?,
        env: variables(suite.env)?,
        ..Default::default()
    };
    Ok(Suite { name, settings })
}

fn gin_suite(test: GinTest, ranks: u32) -> Result<Suite> {
    let GinTest { name, bin, .. } = test;
    refuse_unknown(&test.rest, &["name", "kind", "bin", "args", "env"])?;
    if bin.trim().is_empty() {
        return Err(Error::input(format!("the test `{name}` has no bin")));
    }
    let end_size = (GIN_MESSAGE_SIZE * u64::from(ranks)).to_string();
    let mut settings = Settings {
        program: Some(Program::Bins(vec![bin.clone()])),
        args: words(test.args)?
            .iter()
            .map(|word| word.replace("{E}", &end_size))
            .collect(),
        env: variables(test.env)?,
        ..Default::default()
    };
    // The recipe's judge and limits are those of its own benches.
    let other_program = |judge: &str, launcher| Settings {
        judge: Some(judge.to_owned()),
        launcher,
        expect: Some(Expect::default()),
        ..settings.clone()
    };
    settings = match test.kind {
        GinKind::RcclTests => settings,
        GinKind::Rocshmem => other_program("exit", None),
        GinKind::Fixtures => other_program("gtest", Some(Launcher::None)),
        GinKind::Pytest => {
            let pytest = ["python3", "-m", "pytest", &bin].map(String::from);
            let program = Some(Program::Command([&pytest, &settings.args[..]].concat()));
            Settings {
                program,
                ..other_program("exit", Some(Launcher::None))
            }
        }
    };
    Ok(Suite { name, settings })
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
