//! Resolves the bench section.

use indexmap::IndexMap;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use super::extends::{Merged, by_name};
use super::scope::{Scope, absolute_path, boolean, number, shell_variables};
use super::values::{List, Map, Text, entries, items};
use super::{expect, written_bench as written};
use crate::error::{Error, Result, suggest};
use crate::model::bench::{
    Bench, LAUNCHER_FIELDS, Launcher, MAX_SWEEP, Mount, Program, Settings, Suite, Variables,
    parse_device, parse_gpus_per_rank, parse_ranks, parse_retries,
};
use crate::model::point::{Axes, combinations};
use crate::model::{Name, env_name};
use crate::text::{parse_duration, parse_size};

/// The names that a bench may use.
pub(super) struct BenchContext<'a> {
    pub layers: &'a [&'a Name],
    pub judges: &'a [&'a str],
}

pub(super) fn resolve(
    written: &Merged<'_, written::Bench>,
    context: &BenchContext<'_>,
) -> Result<Bench> {
    if let Some((scope, name)) = written.get(|part| &part.name) {
        return Err(scope
            .error(name, "`name` belongs to a suite")
            .help("list suites under `suites`"));
    }
    let mut bench = Bench {
        defaults: settings(written, context)?,
        suites: Vec::new(),
    };
    for (name, written) in suites(written)? {
        let mut suite = Suite {
            name,
            settings: settings(&written, context)?,
        };
        if let Some(own) = &mut suite.settings.expect
            && let Some(written) = written.section(|part| &part.expect)
            && let Some(section) = &bench.defaults.expect
        {
            expect::inherit(own, &written, section);
        }
        if let Some((scope, name)) = written.get(|part| &part.name) {
            check_suite(&suite, &bench.defaults)
                .map_err(|error| error.at(&scope.position(name)))?;
        }
        bench.suites.push(suite);
    }
    Ok(bench)
}

/// The suites by name. An extended recipe's suites come first.
fn suites<'a>(
    written: &Merged<'a, written::Bench>,
) -> Result<IndexMap<String, Merged<'a, written::Bench>>> {
    let mut named = Vec::new();
    for (scope, part) in written.parts().rev() {
        let mut in_this_file = BTreeSet::new();
        for (suite, number) in part.suites.iter().flatten().zip(1..) {
            let Some(text) = &suite.name else {
                let position = program_texts(suite).next().map(|text| scope.position(text));
                return Err(Error {
                    position,
                    ..Error::input(format!("suite {number} of the bench has no `name`"))
                });
            };
            let name = scope.text(text)?;
            if suite.suites.is_some() {
                return Err(scope.error(text, "a suite cannot have `suites`"));
            }
            if !in_this_file.insert(name.clone()) {
                return Err(scope.error(text, format!("two suites are named `{name}`")));
            }
            named.push((name, scope, suite));
        }
    }
    Ok(by_name(named))
}

fn program_texts(written: &written::Bench) -> impl Iterator<Item = &Text> {
    items(&written.bins)
        .iter()
        .chain(items(&written.command))
        .chain(&written.script)
}

fn check_suite(Suite { name, settings }: &Suite, defaults: &Settings) -> Result<()> {
    let whole = settings.clone().over(defaults);
    match &whole.program {
        Some(Program::Bins(words) | Program::Command(words)) if !words.is_empty() => {}
        Some(Program::Script(script)) if !script.trim().is_empty() => {}
        _ => {
            return Err(Error::input(format!("the suite `{name}` runs nothing"))
                .help("give it `bins`, a `command` or a `script`"));
        }
    }
    if matches!(
        settings.program,
        Some(Program::Command(_) | Program::Script(_))
    ) && !settings.args.is_empty()
    {
        return Err(
            Error::input("`args` is for `bins` only").help("add them to `command` or `script`")
        );
    }
    if combinations(&whole.sweep, MAX_SWEEP).is_none() {
        return Err(Error::input(format!(
            "the sweep of `{name}` has over {MAX_SWEEP} combinations"
        )));
    }
    let metrics = whole.metrics.unwrap_or_default();
    let mut limited = whole.expect.iter().flat_map(|expect| expect.metrics.keys());
    if let Some(unknown) = limited.find(|metric| !metrics.contains_key(*metric)) {
        return Err(Error::input(format!(
            "the suite `{name}` expects the metric `{unknown}`, which its `metrics` lacks"
        ))
        .help(suggest(unknown, metrics.keys())));
    }
    Ok(())
}

fn settings(written: &Merged<'_, written::Bench>, context: &BenchContext<'_>) -> Result<Settings> {
    let optional = written.maybe(|part| &part.optional, String::from_str)?;
    let optional = optional.unwrap_or_default().trim().replace('_', "-");
    let any_host = optional.eq_ignore_ascii_case("any-host");
    let (launcher_scope, with_launcher) = written.nearest_with(|part| part.launcher.is_some());
    Ok(Settings {
        program: program(written)?,
        args: written.words(|part| &part.args)?.unwrap_or_default(),
        emulated_args: written
            .words(|part| &part.emulated_args)?
            .unwrap_or_default(),
        emulate: written.maybe(|part| &part.emulate, boolean)?,
        mpi_args: written.words(|part| &part.mpi_args)?,
        wrap: written.words(|part| &part.wrap)?,
        launcher: launcher(launcher_scope, &with_launcher.launcher)?,
        ranks: written.maybe(|part| &part.ranks, parse_ranks)?,
        timeout: written.maybe(|part| &part.timeout, parse_duration)?,
        kill_after: written.maybe(|part| &part.kill_after, parse_duration)?,
        stall: written.maybe(|part| &part.stall, parse_duration)?,
        env: variables(written, |part| &part.env)?,
        debug_env: variables(written, |part| &part.debug_env)?,
        paths: paths(written)?,
        junit: written.maybe(|part| &part.junit, String::from_str)?,
        ranks_per_host: written.maybe(|part| &part.ranks_per_host, parse_ranks)?,
        gpus_per_rank: written.maybe(|part| &part.gpus_per_rank, parse_gpus_per_rank)?,
        gpus: written.maybe(|part| &part.gpus, number)?,
        optional: if any_host {
            Some(true)
        } else {
            written.maybe(|part| &part.optional, boolean)?
        },
        any_host,
        judge: written.maybe(|part| &part.judge, |text| one_of(text, context.judges))?,
        expect: written
            .section(|part| &part.expect)
            .map(|written| expect::resolve(&written, context.layers))
            .transpose()?,
        mounts: written.read(|part| &part.mounts, mounts)?,
        workdir: written.maybe(|part| &part.workdir, absolute_path)?,
        artifacts: written.read(|part| &part.artifacts, |scope, list| scope.texts(list))?,
        devices: written.each(|part| &part.devices, parse_device)?,
        memory: written.maybe(|part| &part.memory, parse_size)?,
        retries: written.maybe(|part| &part.retries, parse_retries)?,
        sweep: unfixed_axes(written)?,
        metrics: written.read(|part| &part.metrics, expect::metrics)?,
    })
}

fn variables(
    written: &Merged<'_, written::Bench>,
    key: fn(&written::Bench) -> &Option<Map<Text>>,
) -> Result<Variables> {
    for (scope, part) in written.parts() {
        for (name, value) in entries(key(part)) {
            require_literal(scope, name, value)?;
        }
    }
    let env = written.env(key)?.into_iter();
    Ok(env.map(|(name, value)| (name, Some(value))).collect())
}

/// No shell reads a value, so `PATH: /x:$PATH` would lose the path.
fn require_literal(scope: &Scope<'_>, name: &Text, value: &Text) -> Result<()> {
    let name = scope.text(name)?;
    let text = scope.text(value)?;
    if shell_variables(&text).any(|word| word == name) {
        return Err(scope
            .error(
                value,
                format!("${name} would not be expanded in the value of {name}"),
            )
            .help("`paths` puts folders in front of a variable"));
    }
    Ok(())
}

fn paths(written: &Merged<'_, written::Bench>) -> Result<BTreeMap<String, Vec<String>>> {
    let mut paths = BTreeMap::new();
    for (scope, part) in written.parts().rev() {
        for (name, folders) in entries(&part.paths) {
            for folder in folders.items() {
                require_literal(scope, name, folder)?;
            }
            paths.insert(scope.read(name, env_name)?, scope.texts(folders)?);
        }
    }
    Ok(paths)
}

/// The nearest file's `sweep`, less the variables that a nearer file's `env` sets.
fn unfixed_axes(written: &Merged<'_, written::Bench>) -> Result<Axes> {
    let mut axes = written.read(|part| &part.sweep, sweep)?.unwrap_or_default();
    for (scope, part) in written.parts().take_while(|(_, part)| part.sweep.is_none()) {
        for (name, _) in entries(&part.env) {
            axes.remove(&scope.text(name)?);
        }
    }
    Ok(axes)
}

fn program(written: &Merged<'_, written::Bench>) -> Result<Option<Program>> {
    let (scope, part) = written.nearest_with(|part| {
        part.bins.is_some() || part.command.is_some() || part.script.is_some()
    });
    let script = scope.maybe(&part.script, String::from_str)?;
    let programs = [
        scope.words(&part.bins)?.map(Program::Bins),
        scope.words(&part.command)?.map(Program::Command),
        script.map(Program::Script),
    ];
    programs.into_iter().flatten().at_most_one().map_err(|_| {
        let culprit = part.name.iter().chain(program_texts(part)).next();
        Error {
            position: culprit.map(|text| scope.position(text)),
            ..Error::input("`bins`, `command` and `script` exclude each other")
        }
    })
}

fn mounts(scope: &Scope<'_>, list: &List) -> Result<Vec<Mount>> {
    let mut mounts = Vec::new();
    for text in list.items() {
        let mut mount = scope.read(text, Mount::from_str)?;
        mount.source = mount.source.map(|host| scope.path(&host.to_string_lossy()));
        mounts.push(mount);
    }
    Ok(mounts)
}

fn sweep(scope: &Scope<'_>, written: &Map<List>) -> Result<Axes> {
    let mut axes = Axes::new();
    for (name, values) in &written.0 {
        for value in values.items() {
            require_literal(scope, name, value)?;
        }
        let values = scope.texts(values)?;
        if values.is_empty() || !values.iter().all_unique() {
            return Err(scope.error(
                name,
                "a swept variable needs some values, and each only once",
            ));
        }
        axes.insert(scope.read(name, env_name)?, values);
    }
    Ok(axes)
}

fn launcher(scope: &Scope<'_>, written: &Option<List>) -> Result<Option<Launcher>> {
    let (Some(argv), Some(first)) = (scope.words(written)?, items(written).first()) else {
        return Ok(None);
    };
    if argv.len() < 2 {
        let name = scope.read(first, |text| one_of(text, &["mpirun", "none"]))?;
        return Ok(Some(match name.as_str() {
            "none" => Launcher::None,
            _ => Launcher::Mpirun,
        }));
    }
    // `${NAME}` is a shell variable, and not a field.
    let fields = argv
        .iter()
        .flat_map(|word| word.split('{').zip(word.split('{').skip(1)));
    let mut fields = fields
        .filter(|(before, _)| !before.ends_with('$'))
        .filter_map(|(_, rest)| Some(rest.split_once('}')?.0));
    let is_field =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    match fields.find(|name| is_field(name) && !LAUNCHER_FIELDS.contains(name)) {
        Some(name) => Err(scope
            .error(first, format!("a launcher has no {{{name}}}"))
            .help(suggest(name, LAUNCHER_FIELDS))),
        None => Ok(Some(Launcher::Other(argv))),
    }
}

pub(super) fn gfx_target(text: &str) -> Result<String, String> {
    let target = text.to_lowercase();
    let is_one = target.strip_prefix("gfx").is_some_and(|digits| {
        (3..=4).contains(&digits.len()) && digits.chars().all(|c| c.is_ascii_hexdigit())
    });
    is_one
        .then_some(target)
        .ok_or_else(|| format!("`{text}` is not a gfx target such as gfx90a"))
}

pub(super) fn one_of(text: &str, known: &[&str]) -> Result<String, String> {
    let name = text.replace('_', "-").to_lowercase();
    if known.contains(&name.as_str()) {
        return Ok(name);
    }
    Err(format!("unknown value `{text}`: {}", suggest(text, known)))
}
