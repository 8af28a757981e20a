//! Debian source packages, from the base's repositories and those that a step sees.

use super::ask::Question;
use super::parse_listing;
use crate::build::Builder;
use crate::error::{Error, Result};
use crate::event::Task;
use crate::oci::Blob;
use crate::plan::StepId;
use crate::recipe::Base;
use crate::source::lock::{Ask, Policy};
use crate::source::{ArchiveFile, SourcePackages};

pub struct StepSources<'a> {
    pub builder: &'a Builder<'a>,
    pub step: StepId,
}

impl StepSources<'_> {
    fn request(&self, package: &str, task: &Task) -> Result<Ask> {
        let Self { builder, step } = *self;
        let distribution = match &builder.recipe.base {
            Base::Debian(name) | Base::Image(name) => name,
            Base::Rootfs(_) => &builder.base_identity()?.to_string(),
        };
        let from_base = Ask::new("source package", package, &(package, distribution))?;
        let repositories = builder.plan.repositories(step);
        if repositories.is_empty() {
            return Ok(from_base);
        }
        let identities = builder.repository_identities(step, task)?;
        let from_all = Ask::new("source package", package, &(package, distribution, identities))?;
        // Older locks pin a source without its repositories, all of which then had a `url`.
        let must_keep_lock = builder.pins.policy == Policy::Locked || builder.options.foreign;
        let may_be_older = repositories.iter().all(|repository| repository.archive.is_some());
        if must_keep_lock && may_be_older && builder.pins.has(&from_base) && !builder.pins.has(&from_all) {
            return Ok(from_base);
        }
        Ok(from_all)
    }
}

impl SourcePackages for StepSources<'_> {
    fn pin(&self, package: &str, names: &[&str], task: &Task) -> Result<ArchiveFile> {
        let Self { builder, step } = *self;
        builder.pins.get_or(&self.request(package, task)?, names, || {
            builder.session.downloader.require_network(&format!("the source package {package}"))?;
            let listing = builder.ask_apt(Some(step), Question::Source, &[package.to_owned()], task)?;
            // A native package has one tarball, and no ".orig" in its name.
            let tarballs = parse_listing(&listing)?.into_iter().filter(|file| {
                file.file.contains(".tar.") && !file.file.contains(".debian.") && !file.file.ends_with(".asc")
            });
            tarballs
                .max_by_key(|file| file.file.contains(".orig.tar."))
                .ok_or_else(|| Error::input(format!("the source package {package} has no upstream tarball")))
        })
    }

    fn download(&self, file: &ArchiveFile, task: &Task) -> Result<Blob> {
        self.builder.download_packages(std::slice::from_ref(file), Some(self.step), task)?;
        Ok(Blob { digest: file.sha256, size: file.size })
    }
}
