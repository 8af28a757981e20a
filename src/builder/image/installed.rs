//! Reads from an image what only its files tell: its distribution, its packages' sources, and the packages that it has
//! without rocstack's having installed them.

use std::collections::BTreeMap;
use std::io::Read;

use crate::builder::{Builder, FileSystem};
use crate::error::Result;
use crate::image::LayerSource;
use crate::model::stack::{InstalledPackage, Stack, System};
use crate::runtime::{ContainerSpec, Root, unless_missing};

/// dpkg's status, and the two places of `os-release`, of which the first is mostly a link.
const FILES: [&str; 3] = [
    "var/lib/dpkg/status",
    "etc/os-release",
    "usr/lib/os-release",
];

/// This reads the image's layers, so it is done only for an SBOM.
pub fn add_installed(builder: &Builder, layers: &FileSystem, stack: &mut Stack) -> Result<()> {
    let [status, own, vendors] = read_files(builder, layers, stack)?
        .map(|file| String::from_utf8_lossy(&file.unwrap_or_default()).into_owned());
    stack.system = parse_os_release(&own).or_else(|| parse_os_release(&vendors));
    let (mut installed, sources) = parse_status(&status);
    stack.source_packages = sources;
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

/// Each of [`FILES`], from the topmost layer that has it.
fn read_files(
    builder: &Builder,
    layers: &FileSystem,
    stack: &Stack,
) -> Result<[Option<Vec<u8>>; 3]> {
    let mut found = [None, None, None];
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
            let index = FILES
                .iter()
                .position(|file| *entry.path_bytes() == *file.as_bytes());
            if let Some(file @ None) = index.map(|index| &mut found[index]) {
                entry.read_to_end(file.insert(Vec::new()))?;
            }
        }
    }
    if let Some(image) = base_image.filter(|_| found.contains(&None)) {
        let (root, spec) = (Root::Named(image.id), ContainerSpec::bash(&[]));
        let container = builder.runtime()?.create(&root, &spec)?;
        for (path, file) in FILES
            .iter()
            .zip(&mut found)
            .filter(|(_, file)| file.is_none())
        {
            *file = unless_missing(container.read_file(&format!("/{path}")))?;
        }
    }
    Ok(found)
}

fn parse_os_release(text: &str) -> Option<System> {
    let field = |name: &str| {
        let mut lines = text.lines();
        let value = lines.find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='))?;
        Some(value.trim_matches(['"', '\'']).to_owned())
    };
    Some(System {
        id: field("ID")?,
        version: field("VERSION_ID").or_else(|| field("VERSION_CODENAME"))?,
    })
}

/// The installed packages, and the sources of those that name one.
fn parse_status(status: &str) -> (Vec<InstalledPackage>, BTreeMap<String, String>) {
    let mut sources = BTreeMap::new();
    let package = |paragraph: &str| {
        let field = |name: &str| {
            let mut lines = paragraph.lines();
            Some(
                lines
                    .find_map(|line| line.strip_prefix(name))?
                    .trim()
                    .to_owned(),
            )
        };
        // A package that was removed may have left its configuration.
        field("Status:").filter(|status| {
            !status.ends_with("config-files") && !status.ends_with("not-installed")
        })?;
        sources.extend(field("Package:").zip(field("Source:")));
        Some(InstalledPackage {
            name: field("Package:")?,
            version: field("Version:")?,
            architecture: field("Architecture:")?,
        })
    };
    let installed = status.split("\n\n").filter_map(package).collect();
    (installed, sources)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_package_is_not_installed() {
        let entry = |name, status| {
            format!(
                "Package: {name}\nStatus: {status}\nArchitecture: all\nSource: s (1)\nVersion: 1:2\n\n"
            )
        };
        let status = entry("a", "install ok installed") + &entry("b", "deinstall ok config-files");
        let (packages, sources) = parse_status(&status);
        let [package] = &packages[..] else { panic!() };
        assert_eq!((&*package.name, &*package.version), ("a", "1:2"));
        assert_eq!(sources, [("a".into(), "s (1)".into())].into());
    }

    #[test]
    fn a_release_with_no_number_goes_by_its_code_name() {
        let version = |text| parse_os_release(text).map(|system| system.version).unwrap();
        assert_eq!(
            version("ID_LIKE=debian\nID=ubuntu\nVERSION_ID=\"24.04\"\nVERSION_CODENAME=noble"),
            "24.04"
        );
        assert_eq!(version("VERSION_CODENAME=forky\nID=debian"), "forky");
    }
}
