//! The bench section, resolved. It travels with a published image, so it can be serialised.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::scope::{Scope, boolean, number};
use super::values::{List, OneOr, entries};
use super::{Name, written};
use crate::error::{Result, suggest};
use crate::text::{parse_duration, parse_size};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bench {
    pub defaults: Settings,
    pub suites: Vec<Suite>,
}

impl Bench {
    /// Each suite's, and the section's own.
    pub fn all_settings(&self) -> impl Iterator<Item = &Settings> {
        self.suites.iter().map(|suite| &suite.settings).chain([&self.defaults])
    }

    /// For someone else's bench: which of the caller's variables it sees is the caller's choice.
    pub fn pass_nothing_through(&mut self) {
        for settings in self.suites.iter_mut().map(|suite| &mut suite.settings).chain([&mut self.defaults]) {
            settings.env.retain(|_, value| value.is_some());
            settings.debug_env.retain(|_, value| value.is_some());
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suite {
    pub name: String,
    pub settings: Settings,
}

/// One with no value, which only a matrix can have, is passed through from the caller.
pub type Variables = BTreeMap<String, Option<String>>;

/// What the section or a suite says. `None` leaves the choice to the level below.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub program: Option<Program>,
    pub args: Vec<String>,
    pub emulated_args: Vec<String>,
    pub emulate: Option<bool>,
    pub mpi_args: Option<Vec<String>>,
    pub wrap: Option<Vec<String>>,
    pub launcher: Option<Launcher>,
    pub ranks: Option<u32>,
    pub timeout: Option<Duration>,
    pub kill_after: Option<Duration>,
    pub env: Variables,
    pub debug_env: Variables,
    pub gpus: Option<u32>,
    pub optional: Option<bool>,
    /// `optional: any-host`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub any_host: bool,
    pub judge: Option<Judge>,
    pub expect: Option<Expect>,
    pub mounts: Option<Vec<Mount>>,
    pub workdir: Option<String>,
    pub artifacts: Option<Vec<String>>,
    pub devices: Option<Vec<String>>,
    pub memory: Option<u64>,
}

impl Settings {
    /// These settings on top of `below`. Arguments and variables add up; the rest replaces.
    pub fn over(self, below: &Self) -> Self {
        let mut below = below.clone();
        // A suite's own command takes no arguments from the section.
        if let Some(Program::Command(_)) = self.program {
            below.emulated_args.clear();
        }
        Self {
            program: self.program.or(below.program),
            args: [below.args, self.args].concat(),
            emulated_args: [below.emulated_args, self.emulated_args].concat(),
            emulate: self.emulate.or(below.emulate),
            mpi_args: self.mpi_args.or(below.mpi_args),
            wrap: self.wrap.or(below.wrap),
            launcher: self.launcher.or(below.launcher),
            ranks: self.ranks.or(below.ranks),
            timeout: self.timeout.or(below.timeout),
            kill_after: self.kill_after.or(below.kill_after),
            env: below.env.into_iter().chain(self.env).collect(),
            debug_env: below.debug_env.into_iter().chain(self.debug_env).collect(),
            gpus: self.gpus.or(below.gpus),
            any_host: if self.optional.is_some() { self.any_host } else { below.any_host },
            optional: self.optional.or(below.optional),
            judge: self.judge.or(below.judge),
            expect: self.expect.or(below.expect),
            mounts: self.mounts.or(below.mounts),
            workdir: self.workdir.or(below.workdir),
            artifacts: self.artifacts.or(below.artifacts),
            devices: self.devices.or(below.devices),
            memory: self.memory.or(below.memory),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Program {
    Bins(Vec<String>),
    Command(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Launcher {
    Mpirun,
    None,
    /// An argv with [`LAUNCHER_FIELDS`] in it, which the command follows.
    #[value(skip)]
    Other(Vec<String>),
}

/// What is filled in where a launcher's argv has one of these in braces.
pub const LAUNCHER_FIELDS: [&str; 8] =
    ["RANKS", "RANKS_PER_HOST", "HOSTS", "HOST_SLOTS", "HOST_COUNT", "HOST_INDEX", "FIRST_HOST", "AGENT"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Judge {
    RcclTests,
    Osu,
    Gtest,
    Exit,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Expect {
    pub min_busbw: Option<MinBusbw>,
    pub libraries: BTreeMap<String, Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum MinBusbw {
    Always(f64),
    ByTarget(BTreeMap<String, f64>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    /// Never serialised: whoever runs a published image chooses what it may see, with `--mount`.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    pub target: String,
    pub read_only: bool,
}

impl FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (paths, read_only) = match text.rsplit_once(':') {
            Some((paths, mode @ ("ro" | "rw"))) => (paths, mode == "ro"),
            _ => (text, false),
        };
        let (source, target) = paths.rsplit_once(':').unwrap_or((paths, paths));
        if source.is_empty() || !target.starts_with('/') {
            return Err(format!("`{text}` is not HOST:/CONTAINER or HOST:/CONTAINER:ro"));
        }
        Ok(Self { source: Some(source.into()), target: target.to_owned(), read_only })
    }
}

pub const MAX_RANKS: u32 = 65_536;

pub fn ranks(text: &str) -> Result<u32, String> {
    let ranks = text.trim().parse().ok().filter(|ranks| (1..=MAX_RANKS).contains(ranks));
    ranks.ok_or_else(|| format!("`{text}` is not a number of ranks from 1 to {MAX_RANKS}"))
}

pub(super) fn resolve(
    scope: &Scope<'_>,
    written: &Option<written::Bench>,
    layers: &[&Name],
) -> Result<Bench> {
    let Some(written) = written else { return Ok(Bench::default()) };
    if let Some(name) = &written.name {
        return Err(scope.site(name).error("`name` belongs to a suite").help("list suites under `suites`"));
    }
    let mut bench = Bench { defaults: settings(scope, written, layers)?, suites: Vec::new() };
    for (index, suite) in written.suites.iter().flatten().enumerate() {
        let Some(name) = &suite.name else {
            let error = crate::error::Error::input(format!("suite {} of the bench has no `name`", index + 1));
            let program = suite.bins.iter().chain(&suite.command).flat_map(|list| list.items()).next();
            return Err(program.map_or(error.clone(), |text| error.at(&scope.site(text))));
        };
        let (site, name, settings) = (scope.site(name), scope.text(name)?, settings(scope, suite, layers)?);
        if suite.suites.is_some() {
            return Err(site.error("a suite cannot have `suites`"));
        }
        if bench.suites.iter().any(|other| other.name == name) {
            return Err(site.error(format!("two suites are named `{name}`")));
        }
        match settings.program.as_ref().or(bench.defaults.program.as_ref()) {
            Some(Program::Bins(words) | Program::Command(words)) if !words.is_empty() => {}
            _ => {
                return Err(site
                    .error(format!("the suite `{name}` runs nothing"))
                    .help("give it `bins` or a `command`"));
            }
        }
        if matches!(settings.program, Some(Program::Command(_))) && !settings.args.is_empty() {
            return Err(site.error("`args` is for `bins` only").help("add them to `command`"));
        }
        bench.suites.push(Suite { name, settings });
    }
    Ok(bench)
}

fn settings(scope: &Scope<'_>, written: &written::Bench, layers: &[&Name]) -> Result<Settings> {
    let program = match (scope.words(&written.bins)?, scope.words(&written.command)?) {
        (Some(_), Some(_)) => {
            let error = crate::error::Error::input("`bins` and `command` exclude each other");
            return Err(written.name.as_ref().map_or(error.clone(), |name| error.at(&scope.site(name))));
        }
        (bins, command) => bins.map(Program::Bins).or(command.map(Program::Command)),
    };
    let mount = |text: &str| {
        text.parse().map(|mount: Mount| Mount {
            source: mount.source.map(|host| scope.path(&host.to_string_lossy())),
            ..mount
        })
    };
    let absolute = |text: &str| {
        text.starts_with('/').then(|| text.to_owned()).ok_or(format!("`{text}` is not an absolute path"))
    };
    let variables =
        |map| scope.env(map).map(|env| env.into_iter().map(|(name, value)| (name, Some(value))).collect());
    let optional = written.optional.as_ref().map(|text| scope.text(text)).transpose()?;
    let any_host =
        optional.is_some_and(|text| text.trim().replace('_', "-").eq_ignore_ascii_case("any-host"));
    Ok(Settings {
        program,
        args: scope.words(&written.args)?.unwrap_or_default(),
        emulated_args: scope.words(&written.emulated_args)?.unwrap_or_default(),
        emulate: scope.maybe(&written.emulate, boolean)?,
        mpi_args: scope.words(&written.mpi_args)?,
        wrap: scope.words(&written.wrap)?,
        launcher: launcher(scope, &written.launcher)?,
        ranks: scope.maybe(&written.ranks, ranks)?,
        timeout: scope.maybe(&written.timeout, parse_duration)?,
        kill_after: scope.maybe(&written.kill_after, parse_duration)?,
        env: variables(&written.env)?,
        debug_env: variables(&written.debug_env)?,
        gpus: scope.maybe(&written.gpus, number)?,
        optional: if any_host { Some(true) } else { scope.maybe(&written.optional, boolean)? },
        any_host,
        judge: scope.maybe(&written.judge, choice)?,
        expect: written.expect.as_ref().map(|written| expect(scope, written, layers)).transpose()?,
        mounts: written.mounts.as_ref().map(|_| scope.each(&written.mounts, mount)).transpose()?,
        workdir: scope.maybe(&written.workdir, absolute)?,
        artifacts: written.artifacts.as_ref().map(|list| scope.texts(list)).transpose()?,
        devices: written.devices.as_ref().map(|_| scope.each(&written.devices, absolute)).transpose()?,
        memory: scope.maybe(&written.memory, parse_size)?,
    })
}

fn launcher(scope: &Scope<'_>, written: &Option<List>) -> Result<Option<Launcher>> {
    let (Some(argv), Some(first)) = (scope.words(written)?, written.iter().flat_map(List::items).next())
    else {
        return Ok(None);
    };
    if argv.len() < 2 {
        return scope.read(first, choice).map(Some);
    }
    // `${NAME}` is a shell's.
    let fields = argv.iter().flat_map(|word| word.split('{').zip(word.split('{').skip(1)));
    let mut fields = fields
        .filter(|(before, _)| !before.ends_with('$'))
        .filter_map(|(_, rest)| Some(rest.split_once('}')?.0));
    let is_field = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    match fields.find(|name| is_field(name) && !LAUNCHER_FIELDS.contains(name)) {
        Some(name) => Err(scope
            .site(first)
            .error(format!("a launcher has no {{{name}}}"))
            .help(suggest(name, LAUNCHER_FIELDS))),
        None => Ok(Some(Launcher::Other(argv))),
    }
}

fn expect(scope: &Scope<'_>, written: &written::Expect, layers: &[&Name]) -> Result<Expect> {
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
            let floors = map
                .0
                .iter()
                .map(|(gfx, floor)| Ok((scope.read(gfx, gfx_target)?, scope.read(floor, bandwidth)?)));
            Some(MinBusbw::ByTarget(floors.collect::<Result<_>>()?))
        }
    };
    let mut libraries = BTreeMap::new();
    for (library, layer) in entries(&written.libraries) {
        let name = scope.read(layer, Name::from_str)?;
        if !layers.contains(&&name) {
            return Err(scope
                .site(layer)
                .error(format!("unknown layer `{name}`"))
                .help(suggest(name.as_str(), layers)));
        }
        libraries.insert(scope.text(library)?, name);
    }
    Ok(Expect { min_busbw, libraries })
}

pub(super) fn gfx_target(text: &str) -> Result<String, String> {
    let target = text.to_lowercase();
    let is_one = target.strip_prefix("gfx").is_some_and(|digits| {
        (3..=4).contains(&digits.len()) && digits.chars().all(|c| c.is_ascii_hexdigit())
    });
    is_one.then_some(target).ok_or_else(|| format!("`{text}` is not a gfx target such as gfx90a"))
}

fn choice<T: clap::ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(&text.replace('_', "-"), true).map_err(|_| {
        let known = T::value_variants()
            .iter()
            .filter_map(T::to_possible_value)
            .map(|value| value.get_name().to_owned());
        format!("unknown value `{text}`: {}", suggest(text, known))
    })
}
