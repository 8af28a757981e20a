//! From what pip has downloaded to a pin, and the check of a pin that was read from a lock.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::format::lock::{PackagesPin, WheelBuild};
use crate::model::stack::ArchiveFile;
use crate::oci::Blob;

/// A package in the answer of `resolver.py`.
#[derive(Deserialize)]
pub struct Resolved {
    name: String,
    /// Empty for a wheel.
    version: String,
    /// A file's name, or a folder under `/src`.
    from: String,
    subdirectory: String,
    /// The file names of the wheels that its build needs.
    requires: Vec<String>,
}

/// `files` has each download by its name.
pub fn of(mut resolved: Vec<Resolved>, files: &BTreeMap<String, Blob>) -> Result<PackagesPin> {
    let unusable = |file: &str| Error::build(format!("pip gave {file}, which cannot be pinned"));
    let wheel_named = |file: &String| {
        let found = files.get(file).and_then(|blob| wheel(file, *blob));
        found.ok_or_else(|| unusable(file))
    };
    let mut pin = PackagesPin {
        packages: Vec::new(),
        covers_scripts: true,
        listed: None,
        builds: Vec::new(),
    };
    resolved.sort_by_key(|package| canonical(&package.name));
    for package in resolved {
        if package.from.ends_with(".whl") {
            pin.packages.push(wheel_named(&package.from)?);
            continue;
        }
        let name = canonical(&package.name);
        if let Some(blob) = files.get(&package.from) {
            pin.packages.push(ArchiveFile {
                name: name.clone(),
                version: package.version,
                file: package.from.clone(),
                size: blob.size,
                sha256: blob.digest,
            });
        }
        pin.builds.push(WheelBuild {
            name,
            from: package.from,
            subdirectory: package.subdirectory,
            requires: package
                .requires
                .iter()
                .sorted()
                .map(wheel_named)
                .try_collect()?,
        });
    }
    if !is_sound(&pin) {
        return Err(unusable("a file"));
    }
    Ok(pin)
}

/// The key has one file for each name, and the names reach pip and a container's folders. An edited lock may change
/// neither.
pub fn is_sound(pin: &PackagesPin) -> bool {
    let is_wheel = |file: &ArchiveFile| wheel(&file.file, file.blob()).as_ref() == Some(file);
    let is_built = |file: &ArchiveFile| {
        let mut builds = pin.builds.iter();
        is_plain(&file.file)
            && builds.any(|build| build.name == file.name && build.from == file.file)
    };
    let has_source = |build: &WheelBuild| {
        build.from.starts_with("/src/") || pin.packages.iter().any(|file| file.file == build.from)
    };
    pin.packages
        .iter()
        .all(|file| is_wheel(file) || is_built(file))
        && pin.packages.iter().map(|file| &file.name).all_unique()
        && pin.builds.iter().map(|build| &build.name).all_unique()
        && pin.builds.iter().all(|build| {
            is_plain(&build.name) && has_source(build) && build.requires.iter().all(is_wheel)
        })
}

fn is_plain(file: &str) -> bool {
    file.starts_with(char::is_alphanumeric)
        && file
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c))
}

fn canonical(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

/// Reads a file name such as `typing_extensions-4.12.2-py3-none-any.whl`.
pub fn wheel(file: &str, blob: Blob) -> Option<ArchiveFile> {
    let stem = file.strip_suffix(".whl").filter(|_| is_plain(file))?;
    let (name, version, _) = stem.splitn(3, '-').collect_tuple()?;
    Some(ArchiveFile {
        name: canonical(name),
        version: version.to_owned(),
        file: file.to_owned(),
        size: blob.size,
        sha256: blob.digest,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wheel_is_known_by_its_file_name() {
        let read = |file| {
            wheel(file, Blob::of(b"")).map(|wheel| format!("{} {}", wheel.name, wheel.version))
        };
        assert_eq!(
            read("Typing_Extensions-4.1+x-py3-none-any.whl").unwrap(),
            "typing-extensions 4.1+x"
        );
        for file in [
            "a-1.tar.gz",
            "../a-1-py3-none-any.whl",
            "-r-1-x.whl",
            "a\n-1-x.whl",
            "a.whl",
        ] {
            assert_eq!(read(file), None, "{file}");
        }
    }
}
