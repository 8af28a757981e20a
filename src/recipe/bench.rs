//! Resolves the bench section.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::scope::{Scope, absolute_path, boolean, number};
use super::values::{List, OneOr, entries};
use super::written;
use crate::error::{Result, suggest};
use crate::format::Name;
use crate::format::bench::Expect;
use crate::format::bench::{
    Bench, LAUNCHER_FIELDS, Launcher, MinBusbw, Mount, Program, Settings, Suite, parse_device,
    parse_ranks,
};
use crate::format::judgement::Transport;
use crate::text::{parse_duration, parse_size};

/// The names that a bench may use.
pub(super) struct BenchContext<'a> {
    pub layers: &'a [&'a Name],
    pub judges: &'a [&'a str],
}

pub(super) fn resolve(
    scope: &Scope<'_>,
    written: &Option<written::Bench>,
    context: &BenchContext<'_>,
) -> Result<Bench> {
    let Some(written) = written else {
        return Ok(Bench::default());
    };
    if let Some(name) = &written.name {
        return Err(scope
            .position(name)
            .error("`name` belongs to a suite")
            .help("list suites under `suites`"));
    }
    let mut bench = Bench {
        defaults: settings(scope, written, context)?,
        suites: Vec::new(),
    };
    for (index, suite) in written.suites.iter().flatten().enumerate() {
        let Some(name) = &suite.name else {
            let error = crate::error::Error::input(format!(
                "suite {} of the bench has no `name`",
                index + 1
            ));
            let program = suite
                .bins
                .iter()
                .chain(&suite.command)
                .flat_map(|list| list.items())
                .next();
            return Err(program.map_or(error.clone(), |text| error.at(&scope.position(text))));
        };
        let position = scope.position(name);
        let name = scope.text(name)?;
        let settings = settings(scope, suite, context)?;
        if suite.suites.is_some() {
            return Err(position.error("a suite cannot have `suites`"));
        }
        if bench.suites.iter().any(|other| other.name == name) {
            return Err(position.error(format!("two suites are named `{name}`")));
        }
        match settings
            .program
            .as_ref()
            .or(bench.defaults.program.as_ref())
        {
            Some(Program::Bins(words) | Program::Command(words)) if !words.is_empty() => {}
            _ => {
                return Err(position
                    .error(format!("the suite `{name}` runs nothing"))
                    .help("give it `bins` or a `command`"));
            }
        }
        if matches!(settings.program, Some(Program::Command(_))) && !settings.args.is_empty() {
            return Err(position
                .error("`args` is for `bins` only")
                .help("add them to `command`"));
        }
        bench.suites.push(Suite { name, settings });
    }
    Ok(bench)
}

fn settings(
    scope: &Scope<'_>,
    written: &written::Bench,
    context: &BenchContext<'_>,
) -> Result<Settings> {
    let program = match (scope.words(&written.bins)?, scope.words(&written.command)?) {
        (Some(_), Some(_)) => {
            let error = crate::error::Error::input("`bins` and `command` exclude each other");
            return Err(written
                .name
                .as_ref()
                .map_or(error.clone(), |name| error.at(&scope.position(name))));
        }
        (bins, command) => bins.map(Program::Bins).or(command.map(Program::Command)),
    };
    let mount = |text: &str| {
        text.parse().map(|mount: Mount| Mount {
            source: mount.source.map(|host| scope.path(&host.to_string_lossy())),
            ..mount
        })
    };
    let variables = |map| {
        scope.env(map).map(|env| {
            env.into_iter()
                .map(|(name, value)| (name, Some(value)))
                .collect()
        })
    };
    let optional = written
        .optional
        .as_ref()
        .map(|text| scope.text(text))
        .transpose()?;
    let any_host = optional.is_some_and(|text| {
        text.trim()
            .replace('_', "-")
            .eq_ignore_ascii_case("any-host")
    });
    Ok(Settings {
        program,
        args: scope.words(&written.args)?.unwrap_or_default(),
        emulated_args: scope.words(&written.emulated_args)?.unwrap_or_default(),
        emulate: scope.maybe(&written.emulate, boolean)?,
        mpi_args: scope.words(&written.mpi_args)?,
        wrap: scope.words(&written.wrap)?,
        launcher: launcher(scope, &written.launcher)?,
        ranks: scope.maybe(&written.ranks, parse_ranks)?,
        timeout: scope.maybe(&written.timeout, parse_duration)?,
        kill_after: scope.maybe(&written.kill_after, parse_duration)?,
        stall: scope.maybe(&written.stall, parse_duration)?,
        env: variables(&written.env)?,
        debug_env: variables(&written.debug_env)?,
        gpus: scope.maybe(&written.gpus, number)?,
        optional: if any_host {
            Some(true)
        } else {
            scope.maybe(&written.optional, boolean)?
        },
        any_host,
        judge: scope.maybe(&written.judge, |text| one_of(text, context.judges))?,
        expect: written
            .expect
            .as_ref()
            .map(|written| expect(scope, written, context))
            .transpose()?,
        mounts: written
            .mounts
            .as_ref()
            .map(|_| scope.each(&written.mounts, mount))
            .transpose()?,
        workdir: scope.maybe(&written.workdir, absolute_path)?,
        artifacts: written
            .artifacts
            .as_ref()
            .map(|list| scope.texts(list))
            .transpose()?,
        devices: written
            .devices
            .as_ref()
            .map(|_| scope.each(&written.devices, parse_device))
            .transpose()?,
        memory: scope.maybe(&written.memory, parse_size)?,
    })
}

fn launcher(scope: &Scope<'_>, written: &Option<List>) -> Result<Option<Launcher>> {
    let (Some(argv), Some(first)) = (
        scope.words(written)?,
        written.iter().flat_map(List::items).next(),
    ) else {
        return Ok(None);
    };
    if argv.len() < 2 {
        let name = scope.read(first, |text| one_of(text, &["mpirun", "none"]))?;
        return Ok(Some(if name == "none" {
            Launcher::None
        } else {
            Launcher::Mpirun
        }));
    }
    // `${NAME}` is a shell's.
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
            .position(first)
            .error(format!("a launcher has no {{{name}}}"))
            .help(suggest(name, LAUNCHER_FIELDS))),
        None => Ok(Some(Launcher::Other(argv))),
    }
}

fn expect(
    scope: &Scope<'_>,
    written: &written::Expect,
    context: &BenchContext<'_>,
) -> Result<Expect> {
    let bandwidth = |text: &str| {
        number::<f64>(text)
            .ok()
            .filter(|value| value.is_finite())
            .ok_or(format!("`{text}` is not a number of GB/s"))
    };
    let min_busbw = match &written.min_busbw {
        None => None,
        Some(OneOr::One(text)) => Some(MinBusbw::Always(scope.read(text, bandwidth)?)),
        Some(OneOr::Many(map)) => {
            let floors = map.0.iter().map(|(gfx, floor)| {
                Ok((scope.read(gfx, gfx_target)?, scope.read(floor, bandwidth)?))
            });
            Some(MinBusbw::ByTarget(floors.collect::<Result<_>>()?))
        }
    };
    let mut libraries = BTreeMap::new();
    for (library, layer) in entries(&written.libraries) {
        let name = scope.read(layer, Name::from_str)?;
        if !context.layers.contains(&&name) {
            return Err(scope
                .position(layer)
                .error(format!("unknown layer `{name}`"))
                .help(suggest(name.as_str(), context.layers)));
        }
        libraries.insert(scope.text(library)?, name);
    }
    Ok(Expect {
        min_busbw,
        libraries,
        transport: scope.maybe(&written.transport, transport)?,
    })
}

fn transport(text: &str) -> Result<Transport, String> {
    let known = Transport::ALL
        .into_iter()
        .find(|known| known.to_string().eq_ignore_ascii_case(text.trim()));
    known.ok_or_else(|| format!("`{text}` is not rdma, socket, p2p or shm"))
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

fn one_of(text: &str, known: &[&str]) -> Result<String, String> {
    let name = text.replace('_', "-").to_lowercase();
    if known.contains(&name.as_str()) {
        return Ok(name);
    }
    Err(format!("unknown value `{text}`: {}", suggest(text, known)))
}
