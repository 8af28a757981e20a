//! Pins a layer's packages, and Debian source packages, in the lock.

use std::collections::BTreeMap;

use serde::Serialize;

use super::listing::parse_listing;
use super::{Apt, AptRoot};
use crate::error::{Context, Error, Result};
use crate::event::Task;
use crate::model::stack::ArchiveFile;
use crate::oci::Digest;
use crate::packages::legacy;
use crate::source::lock::{LockPolicy, PinRequest};
use crate::source::pin_download;
use crate::text::{some_of, without_credentials};

/// A layer's `packages`, with all that decides which files they mean.
pub struct PackageRequest<'a> {
    pub layer: &'a str,
    pub packages: &'a [String],
    /// The one package is a program, and is left out if the base has it already, or has no apt.
    pub is_optional: bool,
    /// The names by which `lock --update` finds the pin.
    pub names: Vec<&'a str>,
    pub root: AptRoot<'a>,
    /// The identity of the base, and then each package of the parents.
    pub installed: Vec<Digest>,
    /// The digest of each script among the parents. A script may remove a package or add a repository.
    pub scripts: Vec<Digest>,
}

impl Apt {
    /// The request as the lock knows it, and as older locks did, which ignore scripts.
    fn lock_requests(&self, request: &PackageRequest<'_>, task: &Task) -> Result<[PinRequest; 2]> {
        let (packages, installed) = (request.packages, &request.installed);
        let repositories = self.repository_identities(&request.root, &request.names, task)?;
        let what = some_of(packages, 6);
        let older = PinRequest::new("packages", &what, &(packages, &repositories, installed))?;
        if request.scripts.is_empty() {
            return Ok([older.clone(), older]);
        }
        let identity = (packages, &repositories, installed, &request.scripts);
        Ok([PinRequest::new("packages", &what, &identity)?, older])
    }

    /// Whether [`Self::pin`] will look at the layer's parents, which must then have been built.
    pub fn needs_parents(&self, request: &PackageRequest<'_>, task: &Task) -> Result<bool> {
        let [current, older] = &self.lock_requests(request, task)?;
        if let Some(pin) = legacy::OlderPin::find(self, request, current, older) {
            return Ok(self.pins.can_resolve() || !pin.missing.is_empty());
        }
        Ok(self.pins.will_resolve(current, &request.names))
    }

    /// The files that the request adds to the layer's parents.
    pub fn pin(&self, request: &PackageRequest<'_>, task: &Task) -> Result<Vec<ArchiveFile>> {
        let [current, older] = &self.lock_requests(request, task)?;
        if let Some(pin) = legacy::OlderPin::find(self, request, current, older)
            && pin.is_enough(self, &request.root, task)?
        {
            self.pins.adopt(older, current);
        }
        let pin = self.pins.get_or(current, &request.names, || {
            let what = format!("the package list for {}", request.layer);
            self.session.require_network(&what)?;
            let verb = if request.is_optional {
                "offer"
            } else {
                "install"
            };
            self.files_for(verb, &request.root, request.packages, task)
                .context(format_args!("resolving the packages of {}", request.layer))
        })?;
        // Sort the files and drop repeats, as the key does, so that an edited lock cannot make a key mean two things.
        // A name has a file for each architecture.
        let mut by_name = BTreeMap::new();
        for file in pin.packages {
            by_name.insert((file.name.clone(), file.file.clone()), file);
        }
        Ok(by_name.into_values().collect())
    }

    /// The upstream tarball of a source package. `distribution` names the base.
    pub fn pin_source(
        &self,
        package: &str,
        distribution: &str,
        root: &AptRoot<'_>,
        names: &[&str],
        is_from_bundle: bool,
        task: &Task,
    ) -> Result<ArchiveFile> {
        const KIND: &str = "source package";
        let mut request = PinRequest::new(KIND, package, &(package, distribution))?;
        if !root.repositories.is_empty() {
            let repositories = self.repository_identities(root, names, task)?;
            let current = PinRequest::new(KIND, package, &(package, distribution, repositories))?;
            let must_follow_lock = self.pins.policy == LockPolicy::Locked || is_from_bundle;
            if !(must_follow_lock && legacy::has_source_pin(&self.pins, root, &current, &request)) {
                request = current;
            }
        }
        self.pins.get_or(&request, names, || {
            let what = format!("the source package {package}");
            self.session.require_network(&what)?;
            let listing = self.ask_online(root, "source", &[package.to_owned()], task)?;
            upstream_tarball(parse_listing(&listing)?)
                .ok_or_else(|| Error::input(format!("{what} has no upstream tarball")))
        })
    }

    /// What tells one set of repositories from another, with no password.
    fn repository_identities<'a>(
        &self,
        root: &AptRoot<'a>,
        names: &[&str],
        task: &Task,
    ) -> Result<Vec<impl Serialize + use<'a>>> {
        let pin = |key| pin_download(&self.pins, &self.downloader, key, names, task);
        let mut identities = Vec::new();
        for repository in root.repositories.iter().copied() {
            let archive = repository.archive.as_ref();
            let url = archive.map(|archive| without_credentials(&archive.url));
            let key = archive.and_then(|archive| archive.key.as_ref());
            let key = key.map(pin).transpose()?;
            let (suite, components) = (&repository.suite, &repository.components);
            identities.push((url, suite, components, key, repository.priority));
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
