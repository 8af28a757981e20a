//! Flags that several commands share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;

use super::bench_flags::ContainerFlags;
use super::place::Place;
use crate::build::cache::{Caches, Location};
use crate::build::{AptSettings, Builder, Cores, Destination, Options, Session};
use crate::error::Result;
use crate::event::Events;
use crate::oci::registry;
use crate::recipe;
use crate::source::lock::Policy;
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
    /// Read the GPU host's sys/, proc/ and dev/ under this folder
    #[arg(long, global = true, value_name = "DIR", env = "ROCSTACK_HOST_ROOT")]
    pub host_root: Option<PathBuf>,
}

impl Global {
    pub fn events(&self) -> Events {
        crate::report::progress::events(self.verbose)
    }
}

/// Settings of this machine, which a recipe cannot name.
#[derive(Args, Default)]
#[command(next_help_heading = "This machine")]
pub struct Machine {
    /// Cores to share between the layers that build at once [default: all, if there is 2 GiB for each]
    #[arg(short, long, value_name = "N", env = "ROCSTACK_JOBS", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    /// Fetch nothing
    #[arg(long, env = "ROCSTACK_OFFLINE", value_parser = clap::builder::FalseyValueParser::new())]
    offline: bool,
    /// Read layers from this registry repository or folder
    #[arg(long, value_name = "REF", env = "ROCSTACK_CACHE", value_delimiter = ',')]
    cache: Vec<String>,
    /// Write each layer to this registry repository or folder
    #[arg(long, value_name = "REF", env = "ROCSTACK_CACHE_TO", value_delimiter = ',')]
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
    #[arg(long, value_name = "NAME=VALUE", env = "ROCSTACK_APT_OPTIONS", value_delimiter = ';', value_parser = pair, hide_env_values = true)]
    apt_option: Vec<(String, String)>,
    /// Reach this registry without TLS
    #[arg(long, value_name = "HOST:PORT", env = "ROCSTACK_PLAIN_HTTP", value_delimiter = ',')]
    plain_http: Vec<String>,
    /// Trust this certificate authority for registries, besides the system's
    #[arg(long, value_name = "FILE", env = "ROCSTACK_REGISTRY_CA")]
    registry_ca: Vec<PathBuf>,
}

impl Machine {
    pub fn registry_access(&self) -> registry::Access {
        registry::Access { plain_http: self.plain_http.clone(), authorities: self.registry_ca.clone() }
    }

    pub fn session(&self, global: &Global, access: Access) -> Result<Session> {
        // A CI template sets these variables to nothing where it has no value.
        let given = |values: &[String]| {
            values.iter().filter(|value| !value.trim().is_empty()).cloned().collect::<Vec<_>>()
        };
        let locations =
            |values| given(values).iter().map(|text| text.parse()).collect::<Result<Vec<Location>>>();
        let caches = Caches::new(
            &locations(&self.cache)?,
            &locations(&self.cache_to)?,
            &self.registry_access(),
            self.offline,
        );
        let cores = self.jobs.map_or_else(Cores::of_this_machine, |jobs| Cores::given(jobs.into()));
        let events = global.events();
        let store = Arc::new(Store::open(&Store::default_root()?, access, &events)?);
        Ok(Session::new(
            store,
            events,
            cores,
            self.offline,
            AptSettings::new(given(&self.apt_mirror), self.apt_option.clone()),
            caches,
        ))
    }
}

/// How a recipe is to be read.
#[derive(Args)]
#[command(next_help_heading = "Recipe")]
pub struct RecipeFlags {
    /// Set a param. The lock is not rewritten
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// Fail if the lock lacks a pin, and never write it
    #[arg(long, env = "ROCSTACK_LOCKED", value_parser = clap::builder::FalseyValueParser::new())]
    pub locked: bool,
    /// The lock [default: beside the recipe, ending in .lock]
    #[arg(long, value_name = "FILE")]
    pub lock: Option<PathBuf>,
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
    pub machine: Machine,
}

impl RecipeFlags {
    pub fn options(&self, recipe: &Path) -> Options {
        // A shell does not expand the tilde in `--source rccl=~/rccl`.
        let folder = |text: &str| {
            text.strip_prefix("~/")
                .zip(std::env::home_dir())
                .map_or_else(|| text.into(), |(rest, home)| home.join(rest))
        };
        let folders = |pairs: &[(String, String)]| {
            pairs.iter().map(|(name, text)| (name.clone(), folder(text))).collect()
        };
        let mut invocation = vec![recipe.display().to_string()];
        for (flag, pairs) in
            [("--set", &self.set), ("--source", &self.source), ("--prebuilt", &self.prebuilt)]
        {
            invocation
                .extend(pairs.iter().flat_map(|(name, value)| [flag.to_owned(), format!("{name}={value}")]));
        }
        invocation
            .extend(self.lock.iter().flat_map(|lock| ["--lock".to_owned(), lock.display().to_string()]));
        invocation.extend(self.incremental.then(|| "--incremental".to_owned()));
        Options {
            lock: self.lock.clone(),
            policy: if self.locked { Policy::Locked } else { Policy::Extend },
            variant: !(self.set.is_empty() && self.source.is_empty() && self.prebuilt.is_empty()),
            sources: folders(&self.source),
            prebuilt: folders(&self.prebuilt),
            incremental: self.incremental,
            invocation,
            ..Options::default()
        }
    }

    /// For the recipe in a replay bundle.
    pub fn bundle_options(&self, bundle: &Path, allow_network: bool) -> Options {
        let mut options = Options { isolated: !allow_network, ..self.options(bundle) };
        if allow_network {
            options.invocation.push("--allow-network".to_owned());
        }
        options
    }

    pub fn load(&self, session: &Session, recipe: &Path, global: &Global) -> Result<recipe::Recipe> {
        self.load_for(&Place::open(session, global, &ContainerFlags::default())?, recipe, None)
    }

    /// With perhaps one more param set, and with `auto` meaning the GPUs of `place`.
    pub fn load_for(
        &self,
        place: &Place<'_>,
        recipe: &Path,
        param: Option<(String, String)>,
    ) -> Result<recipe::Recipe> {
        let set: BTreeMap<_, _> = self.set.iter().cloned().chain(param).collect();
        // A remote host is looked at from the recipe's base, which no gfx target changes.
        let base = |elsewhere: Option<&dyn Destination>| {
            let without_targets = recipe::load(recipe, &set, &|| Ok(String::new()))?;
            Builder::new(place.session, without_targets, self.options(recipe))?.load_base(elsewhere)
        };
        recipe::load(recipe, &set, &|| place.auto_targets(base))
    }

    pub fn builder<'a>(&self, session: &'a Session, recipe: &Path, global: &Global) -> Result<Builder<'a>> {
        Builder::new(session, self.load(session, recipe, global)?, self.options(recipe))
    }
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
