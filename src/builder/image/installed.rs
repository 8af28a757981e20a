//! Finds the packages that an image has without rocstack's having installed them: those of an `image` or `rootfs`
//! base, and any that a script added.

use std::io::Read;

use crate::builder::{Builder, FileSystem};
use crate::error::Result;
use crate::image::LayerSource;
use crate::model::stack::{InstalledPackage, Stack};
use crate::runtime::{ContainerSpec, Root, unless_missing};

const DPKG_STATUS: &str = "var/lib/dpkg/status";

/// This reads the image's layers, so it is done only for an SBOM.
pub fn add_unpinned_packages(
    builder: &Builder,
    layers: &FileSystem,
    stack: &mut Stack,
) -> Result<()> {
    let status = dpkg_status(builder, layers, stack)?.unwrap_or_default();
    let mut installed = parse_status(&String::from_utf8_lossy(&status));
    let shipped = stack.layers.iter().filter(|layer| layer.shipped.is_some());
    let of_layers = shipped.flat_map(|layer| &layer.packages);
    for pinned in stack.base.packages.iter().chain(of_layers) {
        installed.retain(|package| {
            let architecture = pinned.architecture();
            let is_foreign = architecture.is_some_and(|own| own != package.architecture);
            package.name != pinned.name || package.version != pinned.version || is_foreign
        });
    }
    stack.other_packages = installed;
    Ok(())
}

/// dpkg's status file, from the topmost layer that has one.
fn dpkg_status(builder: &Builder, layers: &FileSystem, stack: &Stack) -> Result<Option<Vec<u8>>> {
    let base_image = builder.base.held_image()?;
    let in_runtime = base_image.as_ref().map(|image| image.config.diff_ids.len());
    for diff_id in layers.diff_ids.iter().skip(in_runtime.unwrap_or(0)).rev() {
        let mut prefixes = stack.layers.iter().filter(|layer| layer.prefix.is_some());
        if prefixes.any(|layer| layer.shipped == Some(*diff_id)) {
            continue;
        }
        let path = builder.store().blobs.path(&layers.fetch(diff_id)?.digest);
        for entry in tar::Archive::new(fs_err::File::open(path)?).entries_with_seek()? {
            let mut entry = entry?;
            if *entry.path_bytes() == *DPKG_STATUS.as_bytes() {
                let mut status = Vec::new();
                entry.read_to_end(&mut status)?;
                return Ok(Some(status));
            }
        }
    }
    let Some(image) = base_image else {
        return Ok(None);
    };
    let (root, spec) = (Root::Named(image.id), ContainerSpec::bash(&[]));
    let container = builder.runtime()?.create(&root, &spec)?;
    unless_missing(container.read_file(&format!("/{DPKG_STATUS}")))
}

fn parse_status(status: &str) -> Vec<InstalledPackage> {
    let package = |paragraph: &str| {
        let field = |name: &str| {
            let mut lines = paragraph.lines();
            Some(lines.find_map(|line| line.strip_prefix(name))?.trim())
        };
        // A package that was removed may have left its configuration.
        field("Status:").filter(|status| {
            !status.ends_with("config-files") && !status.ends_with("not-installed")
        })?;
        Some(InstalledPackage {
            name: field("Package:")?.to_owned(),
            version: field("Version:")?.to_owned(),
            architecture: field("Architecture:")?.to_owned(),
        })
    };
    status.split("\n\n").filter_map(package).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_removed_package_is_not_installed() {
        let entry = |name, status| {
            format!("Package: {name}\nStatus: {status}\nArchitecture: all\nVersion: 1:2\n\n")
        };
        let status = entry("a", "install ok installed") + &entry("b", "deinstall ok config-files");
        let [package] = &super::parse_status(&status)[..] else {
            panic!()
        };
        assert_eq!(
            (package.name.as_str(), package.version.as_str()),
            ("a", "1:2")
        );
    }
}
