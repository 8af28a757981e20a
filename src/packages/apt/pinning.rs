//! Pins a layer's packages, and Debian source packages, in the lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::error::{Context, Error, Result};
use crate::event::Task;
use crate::format::lock::PackagesPin;
use crate::model::stack::ArchiveFile;
use crate::oci::Digest;
use crate::packages::{Apt, AptRoot, PackageDownloader};
use crate::recipe::AptRepository;
use crate::source::download::Downloader;
use crate::source::lock::{PinRequest, Pins, Policy};
use crate::source::pin_download;
use crate::text::{some_of, without_credentials};

/// A layer's `packages`, with all that decides which files they mean.
pub struct PackageRequest<'a> {
    pub layer: &'a str,
    pub packages: &'a [String],
    /// The names by which `lock --update` finds the pin.
    pub names: Vec<&'a str>,
    pub root: AptRoot<'a>,
    /// The identity of the base, and then each package of the parents.
    pub installed: Vec<Digest>,
    /// What each script among the parents is given. One may remove a package or add a repository.
    pub scripts: Vec<Digest>,
}

pub struct PackagePins {
    pub pins: Arc<Pins>,
    pub apt: Arc<Apt>,
    pub downloader: Arc<Downloader>,
    pub packages: Arc<PackageDownloader>,
    /// The lock is someone else's, and must be followed as it is.
    pub is_foreign: bool,
}

impl PackagePins {
    /// The request as the lock knows it, and as older locks did, which ignore scripts.
    fn lock_requests(&self, request: &PackageRequest<'_>, task: &Task) -> Result<[PinRequest; 2]> {
        let PackageRequest {
            packages,
            installed,
            scripts,
            ..
        } = request;
        let repositories = self.repository_identities(&request.root, &request.names, task)?;
        let what = some_of(packages, 6);
        let older = PinRequest::new("packages", &what, &(packages, &repositories, installed))?;
        if scripts.is_empty() {
            return Ok([older.clone(), older]);
        }
        Ok([
            PinRequest::new(
                "packages",
                &what,
                &(packages, &repositories, installed, scripts),
            )?,
            older,
        ])
    }

    /// An older lock's pin, if there is no newer one.
    fn older_pin(&self, [current, older]: &[PinRequest; 2]) -> Option<Vec<ArchiveFile>> {
        if self.pins.has(current) {
            return None;
        }
        self.pins
            .peek::<PackagesPin>(older)
            .filter(|pin| !pin.covers_scripts)
            .map(|pin| pin.packages)
    }

    /// Whether [`Self::pin`] will look at the layer's parents, which must then have been built.
    pub fn needs_parents(&self, request: &PackageRequest<'_>, task: &Task) -> Result<bool> {
        let requests = self.lock_requests(request, task)?;
        if let Some(files) = self.older_pin(&requests) {
            return Ok(self.pins.can_resolve() || !not_among(request.packages, &files).is_empty());
        }
        Ok(self.pins.will_resolve(&requests[0], &request.names))
    }

    /// The files that the request adds to the layer's parents.
    pub fn pin(&self, request: &PackageRequest<'_>, task: &Task) -> Result<Vec<ArchiveFile>> {
        let requests = self.lock_requests(request, task)?;
        let [current, older] = &requests;
        if let Some(files) = self.older_pin(&requests)
            && self.is_enough(request, &files, task)?
        {
            self.pins.adopt(older, current);
        }
        let resolve = || {
            self.downloader
                .require_network(&format!("the package list for {}", request.layer))?;
            let pin = self
                .apt
                .files_to_install(&request.root, request.packages, task);
            pin.context(format_args!("resolving the packages of {}", request.layer))
        };
        let files = self.pins.get_or(current, &request.names, resolve)?.packages;
        // In one order and once each, as the key has them, so that an edited lock cannot make a key mean two things.
        // A name has a file for each architecture.
        let by_name: BTreeMap<_, _> = files
            .into_iter()
            .map(|file| ((file.name.clone(), file.file.clone()), file))
            .collect();
        Ok(by_name.into_values().collect())
    }

    /// Whether `files`, with what the parents have installed, give each package that is asked for.
    fn is_enough(
        &self,
        request: &PackageRequest<'_>,
        files: &[ArchiveFile],
        task: &Task,
    ) -> Result<bool> {
        let missing = not_among(request.packages, files);
        if missing.is_empty()
            || self.pins.policy == Policy::Preview
            || !self.packages.store.is_writable()
        {
            return Ok(true);
        }
        let debs = self.packages.get(files, Some(&request.root), task)?;
        let provided = self.apt.provided_names(&request.root, &debs)?;
        Ok(missing.iter().all(|name| provided.contains(*name)))
    }

    /// The upstream tarball of a source package. `distribution` names the base.
    pub fn pin_source(
        &self,
        package: &str,
        distribution: &str,
        root: &AptRoot<'_>,
        names: &[&str],
        task: &Task,
    ) -> Result<ArchiveFile> {
        let mut request = PinRequest::new("source package", package, &(package, distribution))?;
        if !root.repositories.is_empty() {
            let repositories = self.repository_identities(root, names, task)?;
            let with_repositories = PinRequest::new(
                "source package",
                package,
                &(package, distribution, repositories),
            )?;
            // Older locks pin a source without its repositories, all of which then had a `url`.
            let is_older = root
                .repositories
                .iter()
                .all(|repository| repository.archive.is_some())
                && self.pins.has(&request)
                && !self.pins.has(&with_repositories);
            let must_follow_lock = self.pins.policy == Policy::Locked || self.is_foreign;
            if !(is_older && must_follow_lock) {
                request = with_repositories;
            }
        }
        self.pins.get_or(&request, names, || {
            self.downloader
                .require_network(&format!("the source package {package}"))?;
            upstream_tarball(self.apt.source_files(root, package, task)?).ok_or_else(|| {
                Error::input(format!(
                    "the source package {package} has no upstream tarball"
                ))
            })
        })
    }

    /// What tells one set of repositories from another. It has no password.
    fn repository_identities<'a>(
        &self,
        root: &AptRoot<'a>,
        names: &[&str],
        task: &Task,
    ) -> Result<Vec<impl Serialize + use<'a>>> {
        let mut identities = Vec::new();
        for AptRepository {
            archive,
            suite,
            components,
            priority,
        } in root.repositories.iter().copied()
        {
            let mut url = None;
            let mut key = None;
            if let Some(archive) = archive {
                url = Some(without_credentials(&archive.url));
                key = Some(pin_download(
                    &self.pins,
                    &self.downloader,
                    &archive.key,
                    names,
                    task,
                )?);
            }
            identities.push((url, suite, components, key, priority));
        }
        Ok(identities)
    }
}

/// A native package has one tarball, with no ".orig" in its name.
fn upstream_tarball(mut files: Vec<ArchiveFile>) -> Option<ArchiveFile> {
    files.retain(|ArchiveFile { file, .. }| {
        file.contains(".tar.") && !file.contains(".debian.") && !file.ends_with(".asc")
    });
    files
        .into_iter()
        .max_by_key(|file| file.file.contains(".orig.tar."))
}

/// The names in `packages` that none of `files` has. Patterns and removals are passed over.
fn not_among<'a>(packages: &'a [String], files: &[ArchiveFile]) -> Vec<&'a str> {
    let mut missing = Vec::new();
    for package in packages {
        // From NAME=VERSION, NAME/SUITE or NAME:ARCH.
        let name = package.split(['=', '/', ':']).next().unwrap_or_default();
        let is_plain = name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
            && !name.ends_with('-');
        if is_plain && !files.iter().any(|file| file.name == name) {
            missing.push(name);
        }
    }
    missing
}
