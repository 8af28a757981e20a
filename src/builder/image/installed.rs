//! Finds the packages that an image has without rocstack's having installed them: those of an `image` or `rootfs`
//! base, and any that a script added.

use std::io::Read;

use crate::builder::{Builder, FileSystem};
use crate::error::{Kind, Result};
use crate::image::LayerSource;
use crate::model::stack::{InstalledPackage, Stack};
use crate::runtime::ContainerSpec;

const DPKG_STATUS: &str = "var/lib/dpkg/status";

/// This reads the image's layers, so it is done only for an SBOM.
pub fn add_unpinned_packages(
    builder: &Builder,
    file_system: &FileSystem,
    stack: &mut Stack,
) -> Result<()> {
    let mut installed = parse_status(&String::from_utf8_lossy(&dpkg_status(
        builder,
        file_system,
        stack,
    )?));
    let shipped = stack.layers.iter().filter(|layer| layer.shipped.is_some());
    for pinned in stack
        .base
        .packages
        .iter()
        .chain(shipped.flat_map(|layer| &layer.packages))
    {
        installed.retain(|package| {
            let is_foreign = pinned
                .architecture()
                .is_some_and(|architecture| architecture != package.architecture);
            package.name != pinned.name || package.version != pinned.version || is_foreign
        });
    }
    stack.other_packages = installed;
    Ok(())
}

/// From the topmost layer that has it. It is empty if none has.
fn dpkg_status(builder: &Builder, file_system: &FileSystem, stack: &Stack) -> Result<Vec<u8>> {
    let base_image = builder.layers.base.engine_image()?;
    let in_engine = base_image
        .as_ref()
        .map_or(0, |image| image.config.diff_ids.len());
    let is_prefix = |diff_id| {
        stack
            .layers
            .iter()
            .any(|layer| layer.prefix.is_some() && layer.shipped == Some(diff_id))
    };
    for diff_id in file_system
        .diff_ids
        .iter()
        .skip(in_engine)
        .rev()
        .filter(|diff_id| !is_prefix(**diff_id))
    {
        let path = builder
            .context
            .session
            .store
            .blobs
            .path(&file_system.fetch(diff_id)?.digest);
        for entry in tar::Archive::new(fs_err::File::open(path)?).entries_with_seek()? {
            let mut entry = entry?;
            if *entry.path_bytes() == *DPKG_STATUS.as_bytes() {
                let mut status = Vec::new();
                entry.read_to_end(&mut status)?;
                return Ok(status);
            }
        }
    }
    let Some(image) = base_image else {
        return Ok(Vec::new());
    };
    let spec = ContainerSpec {
        image: image.id,
        argv: vec!["bash".into()],
        ..Default::default()
    };
    match builder
        .context
        .session
        .engine
        .get()?
        .create(&spec)?
        .read_file(&format!("/{DPKG_STATUS}"))
    {
        Err(error) if error.kind == Kind::Missing => Ok(Vec::new()),
        status => status,
    }
}

fn parse_status(status: &str) -> Vec<InstalledPackage> {
    let package = |paragraph: &str| {
        let field = |name: &str| {
            paragraph
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        // One that was removed may have left its configuration.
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
