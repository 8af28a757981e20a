//! Packages: real apt says which files a request means, and rocstack pins and downloads those itself.

mod ask;
mod listing;
mod settings;
mod sources;

use std::collections::BTreeMap;

pub use listing::parse_listing;
pub use settings::AptSettings;
pub(super) use sources::StepSources;

use super::Builder;
use super::base::PackagesPin;
use crate::error::{Context, Error, Kind, Result};
use crate::event::Task;
use crate::oci::Blob;
use crate::plan::StepId;
use crate::recipe::{Archive, Repository};
use crate::rt;
use crate::source::download::Downloader;
use crate::source::lock::{Ask, Policy};
use crate::source::{ArchiveFile, pin_download};
use crate::text::{count, some_of, without_credentials};
use ask::Question;
use listing::roots_in;

/// The package in `NAME=VERSION`, `NAME/SUITE` or `NAME:ARCH`. `None` for a pattern or a removal.
fn plain_name(asked: &str) -> Option<&str> {
    let name = asked.split(['=', '/', ':']).next()?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    (is_plain && !name.ends_with('-')).then_some(name)
}

impl Builder<'_> {
    /// The files that a step's `packages` add to what is beneath it.
    pub(super) fn packages(&self, id: StepId, task: &Task) -> Result<&[ArchiveFile]> {
        let (step, slot) = (&self.plan.steps[id], &self.slots[id].packages);
        if step.layer.packages.is_empty() {
            return Ok(&[]);
        }
        if let Some(packages) = slot.get() {
            return Ok(packages);
        }
        // The answer depends on what is installed already, so new pins below mean new pins here.
        let mut installed = vec![self.base_identity()?];
        for below in &step.beneath {
            installed.extend(self.packages(*below, task)?.iter().map(|package| package.sha256));
        }
        let repositories = self.repository_identities(id, task)?;
        let asked = &step.layer.packages;
        let mut ask = Ask::new("packages", some_of(asked, 6), &(asked, &repositories, &installed))?;
        // A script beneath can remove a package or add a repository.
        let scripts = self.scripts_beneath(id)?;
        if !scripts.is_empty() {
            let without_scripts = ask;
            ask = Ask::new("packages", some_of(asked, 6), &(asked, &repositories, &installed, scripts))?;
            if !self.pins.has(&ask)
                && let Some(older) = self.pins.peek::<PackagesPin>(&without_scripts)
                && !older.covers_scripts
                && self.is_enough(id, &older.packages, task)?
            {
                self.pins.adopt(&without_scripts, &ask);
            }
        }
        let resolve = || {
            self.session.downloader.require_network(&format!("the package list for {}", step.name))?;
            if step.beneath.iter().any(|id| self.made(*id).is_err()) {
                self.make(&step.beneath)?;
            }
            let listing = self
                .ask_apt(Some(id), Question::Install, asked, task)
                .context(format_args!("resolving the packages of {}", step.name))?;
            Ok(PackagesPin { packages: parse_listing(&listing)?, covers_scripts: true })
        };
        let packages = self.pins.get_or(&ask, &self.names(id), resolve)?.packages;
        // As the key has them, so that an edited lock cannot make one key mean two things.
        let by_name: BTreeMap<_, _> =
            packages.into_iter().map(|package| (package.name.clone(), package)).collect();
        Ok(slot.get_or_init(|| by_name.into_values().collect()))
    }

    /// What decides the doings of each script beneath a step.
    fn scripts_beneath(&self, id: StepId) -> Result<Vec<impl serde::Serialize>> {
        let mut scripts = Vec::new();
        for below in &self.plan.steps[id].beneath {
            let step = &self.plan.steps[*below];
            if let Some(run) = &step.layer.run {
                let sources = self.inputs_but_packages(*below)?.sources;
                scripts.push((run, sources, self.plan.env(&Default::default(), &step.beneath)));
            }
        }
        Ok(scripts)
    }

    /// Whether `pinned`, with what is installed beneath a step, has each package that it names.
    fn is_enough(&self, id: StepId, pinned: &[ArchiveFile], task: &Task) -> Result<bool> {
        let step = &self.plan.steps[id];
        let mut missing: Vec<&str> =
            step.layer.packages.iter().filter_map(|asked| plain_name(asked)).collect();
        missing.retain(|name| !pinned.iter().any(|package| package.name == *name));
        if missing.is_empty() || self.pins.policy == Policy::Preview {
            return Ok(true);
        }
        self.make(&step.beneath)?;
        let debs = self.download_packages(pinned, Some(id), task)?;
        let present = self.package_names(id, &debs, task)?;
        missing.retain(|name| !present.split([' ', ',', '\n']).any(|word| word == *name));
        Ok(missing.is_empty())
    }

    /// The repositories that a step sees, as the lock tells one request from another.
    fn repository_identities(&self, id: StepId, task: &Task) -> Result<Vec<impl serde::Serialize>> {
        let mut identities = Vec::new();
        for Repository { archive, suite, components, priority } in self.plan.repositories(id) {
            let url = archive.as_ref().map(|archive| without_credentials(&archive.url));
            let pin_key = |archive: &Archive| {
                pin_download(&self.pins, &self.session.downloader, &archive.key, &self.names(id), task)
            };
            identities.push((url, suite, components, archive.as_ref().map(pin_key).transpose()?, priority));
        }
        Ok(identities)
    }

    /// Downloads the files that the store lacks, from the repositories that `step` or the base sees.
    pub(super) fn download_packages(
        &self,
        files: &[ArchiveFile],
        step: Option<StepId>,
        task: &Task,
    ) -> Result<Vec<Blob>> {
        let store = &self.session.store;
        let blobs: Vec<Blob> =
            files.iter().map(|file| Blob { digest: file.sha256, size: file.size }).collect();
        // A base's packages run their scripts outside any container. If someone else chose them,
        // only the mirror can vouch for them: their recipe may have put anything in the store.
        let afresh = self.options.foreign && step.is_none();
        let missing: Vec<_> = files
            .iter()
            .zip(&blobs)
            .filter(|(_, blob)| afresh || !store.has_blob(blob))
            .map(|(file, _)| file)
            .collect();
        let Some(first) = missing.first() else { return Ok(blobs) };
        self.session.downloader.require_network(&format!("the package {} {}", first.name, first.version))?;
        let roots = self.roots(step, task)?;
        let downloader = Downloader::new(store.clone(), false, self.session.apt.proxies());
        task.transfer(
            format_args!("downloading {}", count(missing.len(), "package")),
            Some(missing.iter().map(|file| file.size).sum()),
        );
        let download = |file: &&ArchiveFile| {
            const ESCAPED: &percent_encoding::AsciiSet =
                &percent_encoding::CONTROLS.add(b'+').add(b' ').add(b'%').add(b'#').add(b'?');
            let path = percent_encoding::utf8_percent_encode(&file.file, ESCAPED);
            let urls: Vec<String> = roots.iter().map(|root| format!("{root}{path}")).collect();
            match downloader.fetch(&urls, Some(&file.sha256).filter(|_| !afresh), task) {
                Ok(blob) if blob.digest != file.sha256 => {
                    Err(Error::build(format!("the mirror's {} is not the one that the lock pins", file.name)))
                }
                Ok(_) => Ok(None),
                Err(error) if error.kind == Kind::Missing => {
                    Ok(Some(format!("{} {}", file.name, file.version)))
                }
                Err(error) => Err(error),
            }
        };
        let dropped: Vec<String> = rt::parallel(&missing, 8, download)?.into_iter().flatten().collect();
        if dropped.is_empty() {
            return Ok(blobs);
        }
        Err(Error::environment(format!("the mirror no longer has {}, which {} pins", some_of(&dropped, 10), self.pins.path.display()))
            .help("keep these versions by naming a snapshot mirror with --apt-mirror, or take today's with `rocstack lock --update`"))
    }

    fn roots(&self, step: Option<StepId>, task: &Task) -> Result<Vec<String>> {
        let mut sources = self.base_sources()?;
        if sources.is_empty() {
            sources =
                Vec::from_iter(self.ask_apt(step, Question::Roots, &[], task)?.lines().map(String::from));
        }
        let extra = step
            .into_iter()
            .flat_map(|id| self.plan.repositories(id))
            .filter_map(|repository| Some(repository.archive.as_ref()?.url.as_str()));
        let base = sources.iter().filter_map(|line| line.split(' ').find(|word| word.starts_with("http")));
        Ok(roots_in(&extra.chain(base).map(|url| format!("root {url}\n")).collect::<String>()))
    }
}
