//! Flags that several commands share.

pub mod given;
pub mod hosts;
pub mod run;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use clap::Args;
use clap::builder::{StyledStr, Styles};
use itertools::Itertools;

use crate::backend::SurveyOptions;
use crate::backend::local::Local;
use crate::builder::{BuildContext, BuildOptions, GivenSecrets};
use crate::error::Result;
use crate::event::Events;
use crate::model::env_name;
use crate::oci::registry::RegistryAccess;
use crate::packages::AptSettings;
use crate::report::timings::Timings;
use crate::rt::running::Channel;
use crate::rt::{lock, stdio};
use crate::runtime::{RuntimeChoice, RuntimeOptions};
use crate::session::{Cores, Session};
use crate::source::lock::LockPolicy;
use crate::store::{Access, Store};

#[derive(Args)]
#[command(next_help_heading = "General")]
pub struct Global {
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    /// Show the output of builds as it comes
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Print only the result, with any warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// At the end, chart where the time went
    #[arg(long, global = true)]
    timings: bool,
    #[arg(skip)]
    recorded: Arc<Mutex<Timings>>,
    /// What runs containers: docker, native or auto [default: auto, which is Docker if there is an engine]
    #[arg(long, global = true, value_name = "NAME", env = "ROCSTACK_RUNTIME", hide_short_help = true, value_parser = runtime)]
    runtime: Option<String>,
    /// A folder on this machine's own disk, for the native runtime's files [default: the store]
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "ROCSTACK_SCRATCH",
        hide_short_help = true
    )]
    scratch: Option<String>,
    /// Read the GPU host's sys/, proc/ and dev/ under this folder
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "ROCSTACK_HOST_ROOT",
        hide_short_help = true
    )]
    pub host_root: Option<PathBuf>,
}

impl Global {
    pub fn events(&self) -> Events {
        let events = crate::report::progress::events(self.verbose);
        let events = if self.quiet { events.quiet() } else { events };
        if !self.timings {
            return events;
        }
        let recorded = self.recorded.clone();
        events.and(move |event| lock(&recorded).record(event))
    }

    pub fn print_timings(&self) {
        if self.timings {
            let chart = format!("\n{}\n", lock(&self.recorded));
            let _ = stdio::offer(Channel::Stderr, chart.as_bytes());
        }
    }

    pub fn survey_options(&self) -> SurveyOptions {
        SurveyOptions {
            host_root: self.host_root.clone(),
            ..SurveyOptions::default()
        }
    }

    /// The back end of a command that only builds.
    pub fn this_host(&self, session: &Session) -> Local {
        Local::new(session, &self.survey_options())
    }
}

// Settings of this machine, which a recipe cannot name.
#[derive(Args, Default)]
#[command(next_help_heading = "This machine")]
pub struct MachineFlags {
    /// Cores to share between the layers that build at once [default: all, if there is 2 GiB for each]
    #[arg(short, long, value_name = "N", env = "ROCSTACK_JOBS", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    /// Fetch nothing
    #[arg(long, env = "ROCSTACK_OFFLINE", value_parser = clap::builder::FalseyValueParser::new())]
    offline: bool,
    /// Read layers from this registry repository or folder
    #[arg(
        long,
        value_name = "REF",
        env = "ROCSTACK_CACHE",
        value_delimiter = ','
    )]
    cache: Vec<String>,
    /// Write each layer to this registry repository or folder
    #[arg(
        long,
        value_name = "REF",
        env = "ROCSTACK_CACHE_TO",
        value_delimiter = ','
    )]
    cache_to: Vec<String>,
    /// A mirror's URL, or a whole `deb` line, in place of the base's apt sources
    #[arg(
        long,
        value_name = "URL",
        env = "ROCSTACK_APT_MIRROR",
        value_delimiter = ';',
        hide_env_values = true
    )]
    apt_mirror: Vec<String>,
    /// An option for apt, on top of the Acquire:: options of this machine's apt
    #[arg(long, value_name = "NAME=VALUE", env = "ROCSTACK_APT_OPTIONS")]
    #[arg(value_delimiter = ';', value_parser = pair, hide_env_values = true)]
    apt_option: Vec<(String, String)>,
    /// Reach this registry without TLS
    #[arg(
        long,
        value_name = "HOST:PORT",
        env = "ROCSTACK_PLAIN_HTTP",
        value_delimiter = ','
    )]
    plain_http: Vec<String>,
    /// Trust this certificate authority for registries, besides the system's
    #[arg(long, value_name = "FILE", env = "ROCSTACK_REGISTRY_CA")]
    registry_ca: Vec<PathBuf>,
}

impl MachineFlags {
    pub fn session(&self, global: &Global, access: Access) -> Result<Session> {
        let events = global.events();
        let store = Store::open(&Store::default_root()?, access, &events)?;
        let options = RuntimeOptions {
            choice: match global.runtime.as_deref() {
                Some("docker") => RuntimeChoice::Docker,
                Some("native") => RuntimeChoice::Native,
                _ => RuntimeChoice::Auto,
            },
            scratch: global
                .scratch
                .as_deref()
                .filter(|text| !text.is_empty())
                .map(expanded),
            registries: RegistryAccess {
                plain_http: self.plain_http.clone(),
                authorities: self.registry_ca.clone(),
            },
        };
        let mut session = Session::new(store, events, options);
        if let Some(jobs) = self.jobs {
            session.cores = Cores::given(jobs.into());
        }
        session.is_offline = self.offline;
        Ok(session)
    }

    /// The session of a command that may build.
    pub fn context(&self, global: &Global, access: Access) -> Result<BuildContext> {
        let caches = |texts| {
            not_blank(texts)
                .map(|text| text.parse())
                .collect::<Result<Vec<_>>>()
        };
        let (read, write) = (caches(&self.cache)?, caches(&self.cache_to)?);
        let apt = AptSettings::new(
            not_blank(&self.apt_mirror).cloned().collect(),
            self.apt_option.clone(),
        );
        Ok(BuildContext::new(
            self.session(global, access)?,
            &read,
            &write,
            apt,
        ))
    }
}

/// A CI template sets a variable to nothing where it has no value.
fn not_blank(values: &[String]) -> impl Iterator<Item = &String> {
    values.iter().filter(|value| !value.trim().is_empty())
}

// How a recipe is to be read.
#[derive(Args)]
#[command(next_help_heading = "Recipe")]
pub struct RecipeFlags {
    /// Set a param, or fix an axis of the matrix. The lock is not rewritten
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// Fail if the lock lacks a pin, and never write it
    #[arg(long, env = "ROCSTACK_LOCKED", value_parser = clap::builder::FalseyValueParser::new())]
    pub locked: bool,
    /// The lock [default: beside the recipe, ending in .lock]
    #[arg(long, value_name = "FILE")]
    pub lock: Option<PathBuf>,
    /// Read one of the recipe's `secrets` from a file. NAME alone lets a bundle have that variable
    #[arg(long, value_name = "NAME[=FILE]", value_parser = secret)]
    secret: Vec<(String, Option<PathBuf>)>,
    /// Use a working tree in place of a source's root
    #[arg(long, value_name = "NAME=DIR", value_parser = pair)]
    pub source: Vec<(String, String)>,
    /// Keep /src and $BUILD between builds. The result is unpinned
    #[arg(long)]
    pub incremental: bool,
    /// Use an existing install as a prefix layer. The result is unpinned
    #[arg(long, value_name = "LAYER=DIR", value_parser = pair)]
    pub prebuilt: Vec<(String, String)>,
    #[command(flatten)]
    pub machine: MachineFlags,
}

impl RecipeFlags {
    /// `path` is the recipe, or whatever else the command was given in its place.
    pub fn options(&self, path: &Path) -> BuildOptions {
        let mut options = BuildOptions {
            path: path.to_owned(),
            set: self.set.iter().cloned().collect(),
            sources: folders(&self.source),
            prebuilt: folders(&self.prebuilt),
            secrets: GivenSecrets::new(self.secret.iter().cloned().collect()),
            is_incremental: self.incremental,
            lock: self.lock.clone(),
            policy: if self.locked {
                LockPolicy::Locked
            } else {
                LockPolicy::Extend
            },
            ..BuildOptions::default()
        };
        options.is_lock_read_only = options.changes_recipe();
        options
    }
}

/// A shell does not expand the tilde in `--source rccl=~/rccl`, so that is done here.
fn expanded(text: &str) -> PathBuf {
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => text.into(),
    }
}

fn folders(pairs: &[(String, String)]) -> BTreeMap<String, PathBuf> {
    pairs
        .iter()
        .map(|(name, text)| (name.clone(), expanded(text)))
        .collect()
}

fn runtime(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        name @ ("" | "auto" | "docker" | "native") => Ok(name.to_owned()),
        _ => Err("expected docker, native or auto"),
    }
}

fn secret(text: &str) -> Result<(String, Option<PathBuf>), String> {
    match text.split_once('=') {
        Some(("id", rest)) if rest.contains(',') => Err("expected NAME=FILE".to_owned()),
        Some((name, file)) => Ok((env_name(name)?, Some(expanded(file)))),
        None => Ok((env_name(text)?, None)),
    }
}

/// The end of a command's `--help`, from pairs of a purpose and a command.
pub fn examples(examples: &[(&str, &str)]) -> StyledStr {
    let heading = *Styles::default().get_header();
    let lines = examples
        .iter()
        .map(|(purpose, command)| format!("  # {purpose}\n  {command}"))
        .join("\n");
    format!("{heading}Examples:{heading:#}\n{lines}").into()
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
