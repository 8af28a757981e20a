//! Reads the pins of locks that earlier releases wrote.

use std::collections::BTreeSet;

use super::pip::WheelRequest;
use super::{Apt, AptRoot, PackageRequest};
use crate::error::Result;
use crate::event::Task;
use crate::format::lock::PackagesPin;
use crate::model::stack::ArchiveFile;
use crate::oci::EntryPath;
use crate::oci::tar::Entry;
use crate::runtime::{CONTROL, ContainerSpec, Volume};
use crate::source::lock::{LockPolicy, PinRequest, Pins};

/// Prints the names of the installed packages, and of all that they and the packages in this folder provide.
const PRINT_PROVIDED: &str = r"dpkg-query -Wf '${db:Status-Status} ${Package} ${Provides}\n' | grep '^installed ' &&
    find . -name '*.deb' -exec dpkg-deb --field {} Provides ';'";

/// A pin of packages that was made without regard to the scripts beneath it.
pub struct OlderPin<'a> {
    files: Vec<ArchiveFile>,
    /// The names that were asked for and that none of the files has.
    pub missing: Vec<&'a str>,
}

impl<'a> OlderPin<'a> {
    /// The pin for the `older` form of a request, if there is none for its `current` form.
    pub fn find(
        apt: &Apt,
        request: &PackageRequest<'a>,
        current: &PinRequest,
        older: &PinRequest,
    ) -> Option<Self> {
        if apt.pins.has(current) {
            return None;
        }
        let pin = apt.pins.peek::<PackagesPin>(older)?;
        (!pin.covers_scripts).then(|| Self {
            missing: not_among(request.packages, &pin.packages),
            files: pin.packages,
        })
    }

    /// Whether the files, with what `root` has installed, give each package that is asked for.
    pub fn is_enough(&self, apt: &Apt, root: &AptRoot<'_>, task: &Task) -> Result<bool> {
        let store = &apt.session.store;
        if self.missing.is_empty() || apt.pins.policy == LockPolicy::Preview || !store.is_writable()
        {
            return Ok(true);
        }
        let debs = apt.download(&self.files, Some(root), task)?;
        let mut spec = ContainerSpec::bash(&["-c", PRINT_PROVIDED]);
        spec.workdir = Some(CONTROL.to_owned());
        spec.volumes = vec![Volume::scratch(CONTROL)];
        let container = apt.session.runtime()?.create(&(root.load)()?, &spec)?;
        container.upload(CONTROL, &|tar| {
            for deb in &debs {
                let name = EntryPath::new(format!("{}.deb", deb.digest.hex()))?;
                tar.append(&name, &Entry::file(deb.size), store.blobs.read(deb)?)?;
            }
            Ok(())
        })?;
        let printed = container.output()?;
        let provided: BTreeSet<&str> = printed.split([' ', ',', '\n']).collect();
        Ok(self.missing.iter().all(|name| provided.contains(name)))
    }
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

/// Older locks pin a source package without its repositories, all of which then had a `url`.
pub fn has_source_pin(
    pins: &Pins,
    root: &AptRoot<'_>,
    current: &PinRequest,
    older: &PinRequest,
) -> bool {
    let mut repositories = root.repositories.iter();
    repositories.all(|each| each.archive.is_some()) && pins.has(older) && !pins.has(current)
}

/// An older lock pins every dependency of a layer's wheels, whatever lies beneath. That pin serves, for a build
/// installs only what it lacks.
pub fn wheel_request(
    request: &WheelRequest<'_>,
    current: &PinRequest,
) -> Result<Option<PinRequest>> {
    let identity = (&request.identity, &request.installed);
    let older = PinRequest::new("wheels", &current.what, &identity)?;
    let pins = request.pins;
    let is_kept = pins.has(&older) && !pins.has(current) && !pins.is_to_update(&request.names);
    Ok(is_kept.then_some(older))
}
