//! Opens a bundle. It is outside input: it may name nothing on this machine but its own files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::portable::Portable;
use super::{EDITS, FILE, FORMAT, LOCK, MANIFEST, Manifest, RECIPE};
use crate::build::load::layers_held;
use crate::build::{Builder, Destination, Image, Layers, Options, Session};
use crate::error::{Context, Error, Result};
use crate::gfx::Targets;
use crate::oci::compress::decompress;
use crate::oci::registry::{self, Access};
use crate::oci::tar::{self, Node};
use crate::oci::{Blob, Digest};
use crate::publish::Published;
use crate::recipe::{self, Archive, Base, Origin, Recipe};
use crate::report::{self, Report};
use crate::source::tree::Snapshot;
use crate::text::{size, versioned_json};

const MAX_UNPACKED: u64 = 32 << 30;
const MAX_JSON: u64 = 1 << 30;

/// Visits the plain files of a bundle. Links and devices are not unpacked at all.
fn read(path: &Path, mut visit: impl FnMut(&Path, &mut dyn Read) -> Result<()>) -> Result<()> {
    let mut total = 0u64;
    let read = tar::read(decompress(fs_err::File::open(path).bad_input()?)?, |name, entry, content| {
        match entry.node {
            Node::File { size: bytes } => {
                total = total.saturating_add(bytes);
                if total > MAX_UNPACKED {
                    Err(Error::input(format!("it unpacks to over {}", size(MAX_UNPACKED))))
                } else {
                    visit(name.as_path(), content)
                }
            }
            Node::Dir => Ok(()),
            _ => Err(Error::input(format!("{name} is not a plain file"))),
        }
    });
    read.bad_input().context(format_args!("{} is not a usable replay bundle", path.display()))
}

/// Whether `path` is gzipped, as no recipe or OCI archive is, or is an output folder with a bundle.
pub fn is_bundle(path: &Path) -> bool {
    let mut magic = [0; 2];
    path.join(FILE).is_file()
        || path.is_file()
            && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
            && magic == [0x1f, 0x8b]
}

pub fn read_report(path: &Path) -> Result<Report> {
    let mut json = String::new();
    read(path, |name, content| {
        if name == report::FILE {
            Ok(content.take(MAX_JSON).read_to_string(&mut json).map(drop)?)
        } else {
            Ok(())
        }
    })?;
    Report::parse(&json).context(format_args!("the report in {}", path.display()))
}

pub struct Bundle<'a> {
    session: &'a Session,
    folder: tempfile::TempDir,
    pub manifest: Manifest,
    pub report: Report,
}

impl<'a> Bundle<'a> {
    /// `path` is a bundle, or the output folder that holds one.
    pub fn open(session: &'a Session, path: &Path) -> Result<Self> {
        let path = &if path.is_dir() { path.join(FILE) } else { path.to_owned() };
        let folder = session.store.scratch_dir()?;
        read(path, |name, content| {
            if !name.starts_with("logs") {
                let file = folder.path().join(name);
                fs_err::create_dir_all(file.parent().unwrap_or(&file))?;
                std::io::copy(content, &mut fs_err::File::create(file)?)?;
            }
            Ok(())
        })?;
        let text = |name: &str| match folder.path().join(name) {
            file if file.is_file() => crate::text::read_file(&file, MAX_JSON),
            _ => Err(Error::input(format!("it has no {name}"))),
        };
        let parse = || {
            Ok::<_, Error>((versioned_json(&text(MANIFEST)?, FORMAT)?, Report::parse(&text(report::FILE)?)?))
        };
        let (mut manifest, report): (Manifest, _) =
            parse().context(format_args!("reading the bundle {}", path.display()))?;
        manifest.jobs.iter().try_for_each(|job| job.launch.check()).context(path.display())?;
        manifest.bench.pass_nothing_through();
        // Which of this machine's variables a bench sees is the user's choice, with --env NAME.
        let passed: BTreeSet<String> =
            manifest.jobs.iter_mut().flat_map(|job| std::mem::take(&mut job.launch.passed)).collect();
        for name in passed {
            let name = crate::text::printable(&name);
            session.events.note(format_args!(
                "the run passed {name} through, whose value is not recorded; give it with --env {name}=VALUE"
            ));
        }
        Ok(Self { session, folder, manifest, report })
    }

    /// Those of the recorded image.
    pub fn targets(&self) -> Targets {
        self.report.image.as_ref().map(|image| image.stack.targets()).unwrap_or_default()
    }

    pub fn is_emulated(&self) -> bool {
        self.manifest.jobs.iter().any(|job| job.launch.emulated.is_some())
    }

    fn has_recipe(&self) -> bool {
        self.folder.path().join(RECIPE).is_file()
    }

    /// Its recipe and lock with their files, for the bundle of a replay.
    pub(super) fn portable(&self) -> Result<Portable> {
        let mut portable = Portable { prebuilt: self.manifest.prebuilt.clone(), ..Portable::default() };
        for file in ignore::WalkBuilder::new(self.folder.path())
            .standard_filters(false)
            .hidden(true)
            .build()
            .flatten()
        {
            let name = file.path().strip_prefix(self.folder.path()).unwrap_or(file.path()).to_string_lossy();
            if file.path().is_file() && ![MANIFEST, report::FILE].contains(&&*name) {
                let copy = |out: &mut dyn std::io::Write| {
                    Ok(std::io::copy(&mut fs_err::File::open(file.path())?, out).map(drop)?)
                };
                portable.blobs.insert(name.into_owned(), self.session.store.put_blob(copy)?);
            }
        }
        Ok(portable)
    }

    /// The recorded image, if the engine, the store or a registry that it was published to has it.
    pub fn find_image(&self, access: &Access, elsewhere: Option<&dyn Destination>) -> Result<Option<Image>> {
        let (session, Some(config), Some(recorded)) =
            (self.session, &self.manifest.config, &self.report.image)
        else {
            return Ok(None);
        };
        // The recorded checks passed in this very image, so they need not run again.
        if config.digest()? == recorded.config_digest {
            let held = if elsewhere.is_some() { 0 } else { layers_held(session.engine()?, config, None)? };
            if config.diff_ids.iter().skip(held).all(|diff_id| session.store.blob(diff_id).is_some()) {
                let image = Image::new(config.clone(), recorded.stack.clone())?;
                match session.deliver(&image, &Local { session, held }, elsewhere) {
                    Ok(()) => return Ok(Some(image)),
                    Err(_) => crate::rt::check_interrupt()?,
                }
            }
        }
        for reference in &self.manifest.published {
            let published = registry::parse(reference)
                .and_then(|reference| Published::from_registry(session, &reference, access));
            match published.and_then(|published| {
                (published.config == *config).then(|| published.image(elsewhere)).transpose()
            }) {
                Ok(None) => {}
                Err(error) if !error.is_interrupt() => session.events.warn(error),
                found => return found,
            }
        }
        Ok(None)
    }

    /// A builder for the recorded recipe, with `options` on top.
    pub fn builder(&self, mut options: Options, set: &BTreeMap<String, String>) -> Result<Builder<'a>> {
        if !self.has_recipe() {
            return Err(Error::environment("the run used a published image, which cannot be found, and the bundle has no recipe to rebuild it from")
                .help("run that image once on this machine, and replay again"));
        }
        let mut recipe =
            recipe::load_confined(&self.folder.path().join(RECIPE), set).context("the bundle's recipe")?;
        self.confine(&mut recipe).context("the bundle's recipe")?;
        for (index, (layer, member)) in self.manifest.prebuilt.iter().enumerate() {
            let folder = self.folder.path().join(format!(".prebuilt-{index}"));
            fs_err::create_dir(&folder)?;
            self.snapshot(&self.folder.path().join(member))?.write_to(&self.session.store, &folder)?;
            options.prebuilt.entry(layer.clone()).or_insert(folder);
        }
        options.lock = Some(self.folder.path().join(LOCK));
        (options.variant, options.foreign) = (true, true);
        // A working tree takes the place of the recorded edit, too.
        let sources = recipe.layers.values_mut().flat_map(|layer| &mut layer.sources);
        for (_, source) in sources.filter(|(name, _)| options.sources.contains_key(name.as_str())) {
            source.patches.retain(|patch| !patch.starts_with(self.folder.path().join(EDITS)));
        }
        recipe.params = self
            .report
            .image
            .iter()
            .flat_map(|image| image.stack.params.clone())
            .chain(recipe.params)
            .collect();
        recipe.bench = self.manifest.bench.clone();
        Builder::new(self.session, recipe, options)
    }

    fn own(&self, path: &Path) -> Result<PathBuf> {
        let real = path
            .canonicalize()
            .ok()
            .filter(|real| self.folder.path().canonicalize().is_ok_and(|folder| real.starts_with(folder)));
        real.ok_or_else(|| {
            Error::input(format!(
                "it names {}, which is not in the bundle",
                path.strip_prefix(self.folder.path()).unwrap_or(path).display()
            ))
        })
    }

    fn snapshot(&self, archive: &Path) -> Result<Snapshot> {
        crate::source::import(&self.session.store, fs_err::File::open(self.own(archive)?)?)
    }

    /// Refuses what would read this machine's files, and turns each path source into the snapshot that it is.
    fn confine(&self, recipe: &mut Recipe) -> Result<()> {
        if let Base::Rootfs(archive) = &recipe.base {
            self.own(archive)?;
        }
        let remote = |url: &String| match url.starts_with('/')
            || url.to_lowercase().starts_with("file:")
            || url.contains("::") && !url.contains('[')
        {
            true => Err(Error::input(format!("it names {url}, which is on this machine"))),
            false => Ok(()),
        };
        for layer in recipe.layers.values_mut() {
            for Archive { url, key } in layer.repositories.iter().flat_map(|repository| &repository.archive) {
                [url, &key.url].into_iter().chain(&key.mirrors).try_for_each(remote)?;
            }
            for source in layer.sources.values_mut() {
                source.patches.iter().try_for_each(|patch| self.own(patch).map(drop))?;
                match &source.origin {
                    Origin::Path { root, .. } => {
                        source.origin = Origin::Stored(self.snapshot(root)?.tree.content()?)
                    }
                    Origin::Url(download) => {
                        [&download.url].into_iter().chain(&download.mirrors).try_for_each(remote)?
                    }
                    Origin::Git(git) => remote(&git.url)?,
                    Origin::Debian(_) | Origin::Stored(_) => {}
                }
            }
        }
        Ok(())
    }
}

/// Layers that this machine already has.
struct Local<'a> {
    session: &'a Session,
    held: usize,
}

impl Layers for Local<'_> {
    fn size(&self, diff_id: &Digest) -> Option<u64> {
        self.session.store.blob(diff_id).map(|blob| blob.size)
    }

    fn fetch(&self, diff_id: &Digest) -> Result<Blob> {
        self.session
            .store
            .blob(diff_id)
            .ok_or_else(|| Error::environment(format!("the store has no layer {diff_id}")))
    }

    fn held(&self) -> Result<usize> {
        Ok(self.held)
    }
}
