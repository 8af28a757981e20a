//! Opens a bundle. A bundle is untrusted, so it may name nothing on this machine but its own files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::confine::Confinement;
use super::portable::Portable;
use super::{EDITS, LOCK, MANIFEST, RECIPE};
use crate::builder::{BuildContext, BuildOptions, Builder, BundleInputs};
use crate::error::{Context, Error, Result};
use crate::format::bundle::{BUNDLE_FILE, BundleManifest};
use crate::model::gfx::GfxTargets;
use crate::model::report::{REPORT_FILE, Report};
use crate::recipe;
use crate::rt::file::read_text;
use crate::run::earlier::{MAX_JSON, read_bundle_files, read_reports, variant_folders};
use crate::source::SnapshotFiles;
use crate::text::{printable, secrets, some_of};

/// Whether `path` is a bundle, or an output folder with one. Any gzip file counts, as no recipe or OCI archive is one.
pub fn is_bundle(path: &Path) -> bool {
    let mut magic = [0; 2];
    if path.is_file()
        && std::fs::File::open(path)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok()
    {
        return magic == [0x1f, 0x8b];
    }
    path.join(BUNDLE_FILE).is_file()
}

pub struct Bundle {
    context: BuildContext,
    /// The unpacked bundle, without its logs.
    folder: tempfile::TempDir,
    pub manifest: BundleManifest,
    pub report: Report,
    /// The names of the secrets that were scrubbed from the bundle. Giving one with `--set` is no change of recipe.
    pub secrets: BTreeSet<String>,
}

impl Bundle {
    /// `path` is a bundle, or the output folder that holds one.
    pub fn open(context: &BuildContext, path: &Path) -> Result<Self> {
        let path = &if path.is_dir() {
            bundle_in(path)?
        } else {
            path.to_owned()
        };
        let folder = context.session.store.scratch_dir()?;
        read_bundle_files(path, |name, content| {
            if !name.starts_with("logs") {
                let file = folder.path().join(name);
                fs_err::create_dir_all(file.parent().unwrap_or(&file))?;
                std::io::copy(content, &mut fs_err::File::create(file)?)?;
            }
            Ok(())
        })?;
        let (mut manifest, report) = read_index(folder.path())
            .context(format_args!("reading the bundle {}", path.display()))?;

        // Which of this machine's variables a bench sees is the user's choice, with --env NAME.
        manifest.bench.pass_nothing_through();
        let passed: BTreeSet<_> = manifest
            .cases
            .iter()
            .flat_map(|case| &case.passed)
            .collect();
        for name in &passed {
            let name = printable(name);
            context.session.events.note(format_args!(
                "the run passed {name} through, whose value is not recorded; give it with --env {name}=VALUE"
            ));
        }
        let mut secrets = BTreeSet::new();
        for name in [MANIFEST, REPORT_FILE, RECIPE] {
            let text = read_text(&folder.path().join(name), MAX_JSON).unwrap_or_default();
            secrets.extend(secrets::hidden_names(&text).into_iter().map(String::from));
        }
        Ok(Self {
            context: context.clone(),
            secrets,
            folder,
            manifest,
            report,
        })
    }

    /// The gfx targets of the recorded image.
    pub fn targets(&self) -> GfxTargets {
        self.report
            .image
            .as_ref()
            .map(|image| image.stack.targets())
            .unwrap_or_default()
    }

    /// The recorded recipe, lock and inputs, to be packed into the replay's own bundle.
    pub(super) fn portable(&self) -> Result<Portable> {
        let root = self.folder.path();
        let mut portable = Portable {
            prebuilt: self.manifest.prebuilt.clone(),
            ..Portable::default()
        };
        for file in ignore::WalkBuilder::new(root)
            .standard_filters(false)
            .hidden(true)
            .build()
            .flatten()
        {
            let name = file
                .path()
                .strip_prefix(root)
                .unwrap_or(file.path())
                .to_string_lossy();
            if file.path().is_file() && name != MANIFEST && name != REPORT_FILE {
                let blob = self.context.session.store.blobs.put(|out| {
                    std::io::copy(&mut fs_err::File::open(file.path())?, out)?;
                    Ok(())
                })?;
                portable.blobs.insert(name.into_owned(), blob);
            }
        }
        Ok(portable)
    }

    /// Writes the recipe with the secrets that the user has given again, to a dotfile that [`Self::portable`] skips.
    fn recipe_with_secrets(&self) -> Result<PathBuf> {
        let stored = read_text(&self.folder.path().join(RECIPE), MAX_JSON)?;
        let restored = secrets::restore_json(&stored, |value| value.replace("${{", "$${{"));
        if let Some(name) = secrets::hidden_names(&restored).pop_first().map(printable) {
            return Err(Error::input(format!("the image has to be built again, and needs the secret {name}, which is never stored"))
                .help(format!("give it again with --set {name}=VALUE")));
        }
        if secrets::has_lost_secret(&restored) {
            self.context.session.events
                .warn("the recipe had a secret written in a URL, so its image is built with *** in that place");
        }
        let path = self.folder.path().join(format!(".{RECIPE}"));
        fs_err::write(&path, &*restored)?;
        Ok(path)
    }

    /// A builder for the recorded recipe, with `options` on top.
    pub fn builder(&self, mut options: BuildOptions) -> Result<Builder> {
        options.set.retain(|name, _| !self.secrets.contains(name));
        let root = self.folder.path();
        if !root.join(RECIPE).is_file() {
            return Err(Error::environment("the run used a published image, which cannot be found, and the bundle has no recipe to rebuild it from")
                .help("run that image once on this machine, and replay again"));
        }
        let confinement = Confinement {
            store: &self.context.session.store,
            folder: root,
        };
        let mut recipe = recipe::load_confined(&self.recipe_with_secrets()?, &options.set)
            .context("the bundle's recipe")?;
        confinement
            .apply(&mut recipe)
            .context("the bundle's recipe")?;

        // `--source` replaces the recorded run's own `--source` tree too, so drop the patch that stands for that.
        for (name, source) in recipe
            .layers
            .values_mut()
            .flat_map(|layer| &mut layer.sources)
        {
            if options.sources.contains_key(name.as_str()) {
                source
                    .patches
                    .retain(|patch| !patch.starts_with(root.join(EDITS)));
            }
        }
        if let Some(image) = &self.report.image {
            recipe.params = image
                .stack
                .params
                .clone()
                .into_iter()
                .chain(recipe.params)
                .collect();
        }
        recipe.bench = self.manifest.bench.clone();

        let mut inputs = BundleInputs {
            lock: root.join(LOCK),
            prebuilt: BTreeMap::new(),
        };
        for (index, (layer, member)) in self.manifest.prebuilt.iter().enumerate() {
            let folder = root.join(format!(".prebuilt-{index}"));
            if !folder.exists() {
                fs_err::create_dir(&folder)?;
                let snapshot = confinement.snapshot(&root.join(member))?;
                SnapshotFiles::new(&self.context.session.store, &snapshot)
                    .write_to(&snapshot.tree, &folder)?;
            }
            inputs.prebuilt.insert(layer.clone(), folder);
        }
        Builder::open(&self.context, recipe, options, Some(inputs))
    }
}

/// Finds an output folder's bundle. A matrix has one for each variant: if only one variant did not pass, picks that.
fn bundle_in(folder: &Path) -> Result<PathBuf> {
    let own = folder.join(BUNDLE_FILE);
    if own.exists() {
        return Ok(own);
    }
    let mut variants = variant_folders(folder);
    let has_passed = |variant: &PathBuf| {
        read_reports(variant).is_ok_and(|reports| reports.iter().all(Report::passed))
    };
    if !variants.iter().all(has_passed) {
        variants.retain(|variant| !has_passed(variant));
    }
    match &variants[..] {
        [] => Ok(own),
        [only] => Ok(only.join(BUNDLE_FILE)),
        several => {
            let paths: Vec<_> = several.iter().map(|variant| variant.display()).collect();
            Err(Error::input("each variant has a bundle of its own")
                .help(format!("choose one of {}", some_of(&paths, 8))))
        }
    }
}

fn read_index(folder: &Path) -> Result<(BundleManifest, Report)> {
    let text = |name: &str| match folder.join(name) {
        file if file.is_file() => read_text(&file, MAX_JSON),
        _ => Err(Error::input(format!("it has no {name}"))),
    };
    Ok((
        BundleManifest::parse(&secrets::restore_json(&text(MANIFEST)?, str::to_owned))?,
        crate::format::report::parse_report(&text(REPORT_FILE)?)?,
    ))
}
