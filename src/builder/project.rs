//! A recipe as one command wants it built: with its flags applied, its plan, and its lock.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::{BuildContext, GivenSecrets, listed};
use crate::error::{Context, Error, Kind, Result, suggest};
use crate::model::Name;
use crate::oci::compress::Compression;
use crate::packages::network_refusal;
use crate::plan::{Plan, Step, StepId};
use crate::publish::ExportedLayer;
use crate::recipe::{Origin, Recipe, Source, revisions};
use crate::source::lock::{LockOptions, LockPolicy, Pins};
use crate::source::revision;
use crate::text::{secrets, shell_words, without_secrets};

/// How one command departs from the recipe.
#[derive(Clone, Debug, Default)]
pub struct BuildOptions {
    /// The recipe or bundle, as the user named it.
    pub path: PathBuf,
    pub set: BTreeMap<String, String>,
    pub sources: BTreeMap<String, PathBuf>,
    pub prebuilt: BTreeMap<String, PathBuf>,
    pub secrets: GivenSecrets,
    pub is_incremental: bool,
    pub lock: Option<PathBuf>,
    pub policy: LockPolicy,
    /// New pins are not written to the lock.
    pub is_lock_read_only: bool,
    /// Lets a bundle's recipe have this host's network.
    pub allows_network: bool,
    /// How the image is going to be published, if it is.
    pub compression: Option<Compression>,
}

impl BuildOptions {
    pub fn changes_recipe(&self) -> bool {
        !(self.set.is_empty() && self.sources.is_empty() && self.prebuilt.is_empty())
    }

    /// `recipe` is the path of the recipe's own file.
    pub(super) fn lock_options(&self, context: &BuildContext, recipe: &Path) -> LockOptions {
        LockOptions {
            path: self.lock.clone().unwrap_or(recipe.with_extension("lock")),
            policy: self.policy.clone(),
            is_read_only: self.is_lock_read_only,
            is_offline: context.session.is_offline,
            remedy: lock_remedy(self, &self.arguments()),
        }
    }

    /// The recipe and these options, as a command line has them. A secret is left for the user to fill in.
    pub fn arguments(&self) -> Vec<String> {
        let mut words = vec![self.path.display().to_string()];
        for (name, value) in &self.set {
            let is_secret = secrets::known().has(value) || without_secrets(value) != *value;
            let value = if is_secret { "..." } else { value };
            words.extend(["--set".to_owned(), format!("{name}={value}")]);
        }
        for (flag, folders) in [("--source", &self.sources), ("--prebuilt", &self.prebuilt)] {
            for (name, folder) in folders {
                words.extend([flag.to_owned(), format!("{name}={}", folder.display())]);
            }
        }
        words.extend(self.secrets.arguments());
        if let Some(lock) = &self.lock {
            words.extend(["--lock".to_owned(), lock.display().to_string()]);
        }
        if self.is_incremental {
            words.push("--incremental".to_owned());
        }
        if self.allows_network {
            words.push("--allow-network".to_owned());
        }
        words
    }
}

/// What a bundle brings beside its recipe.
pub struct BundleInputs {
    pub lock: PathBuf,
    pub prebuilt: BTreeMap<String, PathBuf>,
}

/// What the variants of one recipe share, when they are built together.
#[derive(Default)]
pub struct Siblings {
    /// The variants' one lock, once the first of them has opened it.
    pub pins: Option<Arc<Pins>>,
    /// By a step's name, how many different builds of it may run at once.
    pub copies: BTreeMap<String, usize>,
}

pub struct Project {
    pub recipe: Recipe,
    pub plan: Plan,
    pub pins: Arc<Pins>,
    pub options: BuildOptions,
    /// The recipe and its lock come from a bundle, and so may be someone else's.
    pub is_from_bundle: bool,
    /// The sources that `--source` stands in for, without their patches.
    pub replaced: BTreeMap<(StepId, Name), Source>,
    /// The layers that the recipe has and its image does not need.
    pub unneeded: Vec<String>,
    /// The user's recipe and flags, for commands that errors suggest.
    arguments: Vec<String>,
    copies: BTreeMap<String, usize>,
}

impl Project {
    /// Checks all that can be checked without a runtime. It takes the network only to fill in a source's revision.
    pub fn new(
        context: &BuildContext,
        mut recipe: Recipe,
        mut options: BuildOptions,
        bundle: Option<BundleInputs>,
        siblings: &Siblings,
    ) -> Result<Self> {
        let mut lock = options.lock_options(context, &recipe.path);
        let mut of_variant = options.clone();
        of_variant.set.extend(recipe.variant.0.clone());
        let arguments = of_variant.arguments();
        let is_from_bundle = bundle.is_some();
        if let Some(bundle) = bundle {
            lock.path = bundle.lock;
            lock.is_read_only = true;
            for (name, folder) in bundle.prebuilt {
                options.prebuilt.entry(name).or_insert(folder);
            }
        }

        let unneeded = Plan::new(&recipe)?.unneeded();
        let replaced = replace_sources(&mut recipe, &options.sources)?;
        let pins = match &siblings.pins {
            Some(pins) => pins.clone(),
            None => Arc::new(context.open_pins(lock)?),
        };
        listed::adopt(context, &recipe.listed, &pins)?;
        fill_revisions(&mut recipe, context, &pins)?;
        use_prebuilt(&mut recipe, &options.prebuilt)?;
        let plan = Plan::new(&recipe)?;
        require_local_sources(&plan)?;
        let project = Self {
            recipe,
            plan,
            pins,
            copies: siblings.copies.clone(),
            options,
            is_from_bundle,
            replaced,
            unneeded,
            arguments,
        };
        // The scrubber learns each value now, for a bench may print one although no script runs.
        for name in project.recipe.secret_names() {
            let _ = project.secret(name);
        }
        if project.is_isolated()
            && let Some(step) = project.plan.steps.iter().find(|step| step.layer.network)
        {
            return Err(network_refusal(&step.name));
        }
        Ok(project)
    }

    /// No container may have this host's network.
    pub fn is_isolated(&self) -> bool {
        self.is_from_bundle && !self.options.allows_network
    }

    pub fn step(&self, id: StepId) -> &Step {
        &self.plan.steps[id]
    }

    /// The steps that the image needs, each after its parents.
    pub fn needed_steps(&self) -> Vec<StepId> {
        self.plan.order(&self.plan.shipped())
    }

    /// How a step's layer is going to be published, if it ships just as it is built.
    pub fn compression_of(&self, id: StepId) -> Option<Compression> {
        let layer = &self.step(id).layer;
        let has_exclusions = layer.prefix.is_some() && !self.recipe.image.exclude.is_empty();
        let is_trimmed = has_exclusions || !layer.keep.is_empty();
        let ships_whole = self.plan.shipped().contains(&id) && !is_trimmed;
        self.options.compression.filter(|_| ships_whole)
    }

    /// How many variants may be building a step of this name at once.
    pub fn copies_of(&self, id: StepId) -> usize {
        self.copies.get(&self.step(id).name).copied().unwrap_or(1)
    }

    /// Saves the lock. After a `complete` pass it drops the pins that nothing asked for, unless another variant
    /// may need them.
    pub fn finish_pins(&self, complete: bool) -> Result<()> {
        self.pins.finish(complete && self.recipe.variant.is_empty())
    }

    /// The command that opens a step's build environment.
    pub fn shell_command(&self, id: StepId) -> String {
        let (arguments, name) = (shell_words(&self.arguments), &self.step(id).name);
        format!("rocstack shell {arguments} --layer {name}")
    }

    /// The image's layers, as `export --dir` needs them.
    pub fn exported_layers(&self) -> Vec<ExportedLayer<'_>> {
        let layers = self.plan.image.iter().map(|id| &self.step(*id).layer);
        let exported = layers.map(|layer| ExportedLayer {
            prefix: layer.prefix.as_ref(),
            packages: &layer.packages,
            env: &layer.env,
            paths: &layer.paths,
        });
        exported.collect()
    }
}

/// How to get the pins that `--locked` misses.
fn lock_remedy(options: &BuildOptions, arguments: &[String]) -> String {
    let command = format!("rocstack lock {}", shell_words(arguments));
    if !options.is_lock_read_only || options.lock.is_some() {
        return format!("run `{command}`, or leave out --locked");
    }
    let lock = options.path.with_extension("variant.lock");
    let flag = shell_words(["--lock", &lock.to_string_lossy()]);
    format!("run `{command} {flag}` and add `{flag}` here, or leave out --locked")
}

/// Applies `--source`, and returns the sources that were there.
fn replace_sources(
    recipe: &mut Recipe,
    folders: &BTreeMap<String, PathBuf>,
) -> Result<BTreeMap<(StepId, Name), Source>> {
    let sources = recipe.layers.values().map(|layer| &layer.sources);
    let known = sources.flat_map(|map| map.keys().cloned()).collect_vec();
    let mut replaced = BTreeMap::new();
    for (name, folder) in folders {
        let Some(name) = known.iter().find(|known| known.as_str() == name) else {
            let error = Error::input(format!("--source: no source is named `{name}`"));
            return Err(error.help(suggest(name, &known)));
        };
        fs_err::metadata(folder).bad_input().context("--source")?;
        for (id, layer) in recipe.layers.values_mut().enumerate() {
            let Some(source) = layer.sources.get_mut(name) else {
                continue;
            };
            let mut original = source.clone();
            original.patches.clear();
            replaced.insert((id, name.clone()), original);
            let subdirs = match &source.origin {
                Origin::Git(git) => git.subdirs.clone(),
                Origin::Image(image) => image.subdirs.clone(),
                _ => Vec::new(),
            };
            source.origin = Origin::Path {
                root: folder.clone(),
                subdirs,
            };
        }
    }
    Ok(replaced)
}

/// Fills in each `${{ sources.NAME.commit }}` and `.describe`.
fn fill_revisions(recipe: &mut Recipe, context: &BuildContext, pins: &Pins) -> Result<()> {
    revisions::fill(recipe, &mut |layer, name, source, which| {
        let task = context.session.events.task(layer.as_str());
        let (wanted, names) = ((&source.origin, which), [layer.as_str(), name.as_str()]);
        match revision::of(pins, &context.downloader, wanted, &names, &task) {
            // `plan` looks nothing up. No cache has a layer with this in its key.
            Err(error) if error.kind == Kind::Inconclusive => Ok("(not pinned yet)".to_owned()),
            value => value.map_err(|error| {
                error
                    .about(format_args!("source {name}"))
                    .at(&source.position)
            }),
        }
    })
}

/// Applies `--prebuilt`.
fn use_prebuilt(recipe: &mut Recipe, folders: &BTreeMap<String, PathBuf>) -> Result<()> {
    let mut known = recipe.layers.keys().cloned().collect_vec();
    known.retain(|name| recipe.layers[name].prefix.is_some());
    for (name, folder) in folders {
        let layer = recipe.layers.get_mut(name.as_str());
        let Some(layer) = layer.filter(|layer| layer.prefix.is_some()) else {
            let error = Error::input(format!("--prebuilt: no prefix layer is named `{name}`"));
            return Err(error.help(suggest(name, &known)));
        };
        fs_err::read_dir(folder).bad_input().context("--prebuilt")?;
        // Nothing is built, so what the layer needed only has to ship, in the same order.
        layer.needs.append(&mut layer.run_needs);
        layer.run_needs = std::mem::take(&mut layer.needs);
        layer.build_needs.clear();
        layer.build_packages.clear();
        layer.pip.clear();
        layer.sources.clear();
        layer.run = None;
        layer.secrets.clear();
        layer.network = false;
        layer.ccache = false;
    }
    Ok(())
}

fn require_local_sources(plan: &Plan) -> Result<()> {
    for id in plan.order(&plan.image) {
        for (name, source) in &plan.steps[id].layer.sources {
            if let Origin::Path { root, .. } = &source.origin
                && !root.exists()
            {
                let error = source
                    .position
                    .error(format!("the source `{name}` is not at {}", root.display()));
                return Err(error.help("a path is relative to the file that says it"));
            }
        }
    }
    Ok(())
}
