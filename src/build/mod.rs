//! Walks the plan: pins, keys, builds what no cache has, and assembles and checks the image.

mod apt;
mod base;
mod bootstrap;
pub mod cache;
mod capture;
mod check;
mod container;
mod cores;
mod device_code;
pub mod gc;
mod image;
mod incremental;
mod inventory;
mod layer;
pub mod load;
mod obtain;
pub mod preview;
mod session;
pub mod stack;
pub mod verify;
mod walk;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

pub use apt::AptSettings;
pub use cores::Cores;
pub use image::Image;
pub use load::{Destination, Layers};
pub use obtain::{Made, Status};
pub use session::Session;

use crate::engine::JobVolume;
use crate::error::{Context, Error, Kind, Result, suggest};
use crate::oci::{Digest, registry};
use crate::plan::{Plan, Step, StepId};
use crate::recipe::{Base, Name, Origin, Recipe, Source};
use crate::source::lock::{LockOptions, Pins, Policy};
use crate::source::{ArchiveFile, Identified, Sources};
use crate::text::{shell_words, some_of};

/// How one job departs from the recipe.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub lock: Option<PathBuf>,
    pub policy: Policy,
    /// Flags have changed the recipe, so the lock must not be written.
    pub variant: bool,
    pub sources: BTreeMap<String, PathBuf>,
    pub prebuilt: BTreeMap<String, PathBuf>,
    pub incremental: bool,
    /// The recipe and its lock are someone else's.
    pub foreign: bool,
    /// No container may have this host's network.
    pub isolated: bool,
    /// The recipe and its flags as the user gave them, for commands that errors suggest.
    pub invocation: Vec<String>,
}

impl Options {
    /// A rocstack command for the same recipe and flags.
    fn command(&self, verb: &str, flags: &[&str]) -> String {
        let words = ["rocstack", verb].into_iter().chain(self.invocation.iter().map(String::as_str));
        shell_words(words.chain(flags.iter().copied()))
    }

    /// How to get the pins that `--locked` misses.
    fn lock_remedy(&self, recipe: &Path) -> String {
        if !self.variant || self.lock.is_some() {
            return format!("run `{}`, or leave out --locked", self.command("lock", &[]));
        }
        let file = recipe.with_extension("variant.lock");
        let flag = ["--lock", &file.to_string_lossy()];
        format!(
            "run `{}` and add `{}` here, or leave out --locked",
            self.command("lock", &flag),
            shell_words(flag)
        )
    }
}

/// What is known of one step so far.
#[derive(Default)]
struct Slot {
    sources: OnceLock<BTreeMap<Name, Identified>>,
    packages: OnceLock<Vec<ArchiveFile>>,
    /// `None` once it is certain that it will not be made.
    made: OnceLock<Option<Made>>,
}

pub struct Builder<'a> {
    pub session: &'a Session,
    pub recipe: Recipe,
    pub plan: Plan,
    pub pins: Pins,
    pub options: Options,
    /// The sources that `--source` stands in for, without their patches.
    pub replaced: BTreeMap<(StepId, Name), Source>,
    /// The layers that the recipe has and its image does not need.
    unneeded: Vec<String>,
    base_pin: OnceLock<Result<base::Pin>>,
    base: OnceLock<Result<base::Base>>,
    slots: Vec<Slot>,
    default_sources: OnceLock<Result<Vec<String>>>,
    /// Where the containers that ask apt keep its package lists for each other.
    apt_lists: Mutex<Option<JobVolume>>,
}

impl<'a> Builder<'a> {
    /// Checks all that can be checked without an engine or a network.
    pub fn new(session: &'a Session, mut recipe: Recipe, options: Options) -> Result<Self> {
        let unneeded = Plan::new(&recipe)?.unneeded();
        let mut replaced = BTreeMap::new();
        for (id, layer) in recipe.layers.values().enumerate() {
            let sources =
                layer.sources.iter().filter(|(name, _)| options.sources.contains_key(name.as_str()));
            replaced.extend(sources.map(|(name, source)| {
                ((id, name.clone()), Source { patches: Vec::new(), ..source.clone() })
            }));
        }
        substitute(&mut recipe, &options)?;
        let plan = Plan::new(&recipe)?;
        for step in plan.order(&plan.image) {
            for (name, source) in &plan.steps[step].layer.sources {
                if let Origin::Path { root, .. } = &source.origin
                    && !root.exists()
                {
                    return Err(source
                        .site
                        .error(format!("the source `{name}` is not at {}", root.display()))
                        .help("a path is relative to the file that says it"));
                }
            }
        }
        if let Some(step) = plan.steps.iter().find(|step| step.layer.network && options.isolated) {
            return Err(needs_network(&step.name));
        }
        let lock = LockOptions {
            path: options.lock.clone().unwrap_or_else(|| recipe.path.with_extension("lock")),
            policy: options.policy.clone(),
            is_variant: options.variant,
            is_offline: session.downloader.offline,
            remedy: options.lock_remedy(&recipe.path),
        };
        let pins = Pins::open(session.store.clone(), session.events.clone(), session.resolved.clone(), lock)?;
        let slots = plan.steps.iter().map(|_| Slot::default()).collect();
        Ok(Self {
            session,
            recipe,
            plan,
            pins,
            options,
            replaced,
            unneeded,
            base_pin: OnceLock::new(),
            base: OnceLock::new(),
            slots,
            default_sources: OnceLock::new(),
            apt_lists: Mutex::default(),
        })
    }

    /// Runs `job`, and again from the start whenever it trips over a damaged blob, which by then
    /// has been dropped.
    pub fn repairing<T>(&mut self, job: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let mut tries = 2 * self.slots.len() + 4;
        loop {
            match job(self) {
                Err(error) if error.kind == Kind::Corrupt && tries > 0 => {
                    self.session.events.warn(format_args!("{error}; making it again"));
                    tries -= 1;
                    (self.base_pin, self.base) = (OnceLock::new(), OnceLock::new());
                    self.slots.fill_with(Slot::default);
                }
                outcome => return outcome,
            }
        }
    }

    /// Pins every layer, building only the system layers that apt has to look at.
    pub fn lock(&self) -> Result<()> {
        if let Policy::Update(Some(name)) = &self.options.policy {
            let mut known = vec!["base"];
            for id in 0..self.slots.len() {
                known.extend(self.names(id));
            }
            known.extend(self.plan.source_names().into_iter().map(Name::as_str));
            if !known.contains(&name.as_str()) {
                return Err(Error::input(format!("no layer, source or package is named `{name}`"))
                    .help(suggest(name, known)));
            }
        }
        self.base_pin()?;
        for id in self.plan.everything() {
            self.sources(id)?;
            self.packages(id, &self.session.events.task(&self.plan.steps[id].name))?;
        }
        self.pins.finish(true)
    }

    /// The names by which `lock --update` finds a step's packages.
    fn names(&self, id: StepId) -> Vec<&str> {
        let step = &self.plan.steps[id];
        step.name.split(':').take(1).chain(step.layer.packages.iter().map(String::as_str)).collect()
    }

    pub fn fetcher(&self, step: StepId) -> Sources<'_> {
        Sources {
            store: &self.session.store,
            pins: &self.pins,
            downloader: &self.session.downloader,
            packages: Box::new(apt::StepSources { builder: self, step }),
        }
    }

    /// A step's sources, identified once for the whole job.
    pub fn sources(&self, id: StepId) -> Result<&BTreeMap<Name, Identified>> {
        let (step, slot) = (&self.plan.steps[id], &self.slots[id].sources);
        if let Some(sources) = slot.get() {
            return Ok(sources);
        }
        let task = self.session.events.task(&step.name);
        let mut sources = BTreeMap::new();
        for (name, source) in &step.layer.sources {
            let identified = self.fetcher(id).identify(source, &[&step.name, name.as_str()], &task);
            sources.insert(name.clone(), identified.context(format_args!("source {name}"))?);
        }
        Ok(slot.get_or_init(|| sources))
    }

    /// A step that has been made.
    pub fn made(&self, id: StepId) -> Result<&Made> {
        let made = self.slots[id].made.get().and_then(Option::as_ref);
        made.ok_or_else(|| Error::build(format!("{} was not built", self.plan.steps[id].name)))
    }

    /// The base's layer, unless the base is an image.
    pub fn made_base(&self) -> Result<Option<&Made>> {
        Ok(self.base()?.made.as_ref())
    }

    /// A base image's exact place in its registry, and its number of layers.
    pub fn base_origin(&self) -> Result<Option<(registry::Reference, usize)>> {
        let (Base::Image(name), base::Pin::Image(pin)) = (&self.recipe.base, self.base_pin()?) else {
            return Ok(None);
        };
        let reference = registry::parse(name)?;
        Ok(pin
            .digest
            .map(|digest| (reference.clone_with_digest(digest.to_string()), pin.config.diff_ids.len())))
    }

    /// The base alone, which is enough of an image to look at an engine's host with. Returns its name there.
    pub fn load_base(&self, elsewhere: Option<&dyn Destination>) -> Result<String> {
        let Some(destination) = elsewhere else {
            return self.load_file_system(&[], &self.session.events.task("base"));
        };
        let base = self.file_system(Vec::new())?;
        destination.receive(&base.config(), &base)?;
        Ok(self.session.own_name(&base.config().digest()?))
    }

    fn warn_of_unneeded_layers(&self) {
        if !self.unneeded.is_empty() && !self.options.foreign {
            self.session.events.warn(format_args!(
                "the image leaves out {}, which nothing needs; to ship a layer, list it in `image.layers`",
                some_of(&self.unneeded, 10)
            ));
        }
    }

    /// Changes whenever anything here that decides the image or its checks does. Nothing is built.
    pub fn fingerprint(&self) -> Result<Digest> {
        let mut steps = Vec::new();
        for id in self.plan.order(&self.plan.image) {
            let Step { layer, beneath, .. } = &self.plan.steps[id];
            let asked = (&layer.packages, format!("{:?}", layer.repositories));
            steps.push((
                self.inputs_but_packages(id)?,
                asked,
                beneath,
                &layer.env,
                &layer.paths,
                &layer.check,
            ));
        }
        let image = &self.recipe.image;
        let exclude: Vec<&str> = image.exclude.iter().map(globset::Glob::glob).collect();
        let lock = std::fs::read(&self.pins.path).ok().map(Digest::of);
        Digest::of_json(&(self.base_pin()?.key()?, lock, steps, &self.plan.image, exclude, &image.env))
    }
}

fn needs_network(what: &str) -> Error {
    Error::input(format!("{what} would run the recipe's programs with this host's network"))
        .help("allow that with --allow-network")
}

/// Applies `--source` and `--prebuilt`.
fn substitute(recipe: &mut Recipe, options: &Options) -> Result<()> {
    let known: Vec<Name> = recipe.layers.values().flat_map(|layer| layer.sources.keys().cloned()).collect();
    for (name, folder) in &options.sources {
        if !known.iter().any(|known| known.as_str() == name) {
            return Err(
                Error::input(format!("--source: no source is named `{name}`")).help(suggest(name, &known))
            );
        }
        fs_err::metadata(folder).bad_input().context("--source")?;
        for source in recipe.layers.values_mut().filter_map(|layer| layer.sources.get_mut(name.as_str())) {
            let subdirs =
                if let Origin::Git(git) = &source.origin { git.subdirs.clone() } else { Vec::new() };
            source.origin = Origin::Path { root: folder.clone(), subdirs };
        }
    }
    let known: Vec<Name> = recipe
        .layers
        .iter()
        .filter(|(_, layer)| layer.prefix.is_some())
        .map(|(name, _)| name.clone())
        .collect();
    for (name, folder) in &options.prebuilt {
        let Some(layer) = recipe.layers.get_mut(name.as_str()).filter(|layer| layer.prefix.is_some()) else {
            return Err(Error::input(format!("--prebuilt: no prefix layer is named `{name}`"))
                .help(suggest(name, &known)));
        };
        fs_err::read_dir(folder).bad_input().context("--prebuilt")?;
        // Nothing is built, so what it needed only has to ship, in the same order.
        layer.run_needs = [std::mem::take(&mut layer.needs), std::mem::take(&mut layer.run_needs)].concat();
        layer.build_needs.clear();
        layer.build_packages.clear();
        layer.sources.clear();
        (layer.run, layer.network) = (None, false);
    }
    Ok(())
}
