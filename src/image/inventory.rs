//! What a layer holds that a run needs to know without opening it.

use std::io::{self, Read, Seek};
use std::path::Path;

use itertools::Itertools;

use super::device_code::{bundled_targets, kpack_target};
use crate::error::Result;
use crate::format::records::Inventory;
use crate::oci::Blob;
use crate::store::Store;

/// Reads a layer that has just been written, seeking past all but librccl.
pub fn take(store: &Store, layer: &Blob) -> Result<Inventory> {
    Ok(read(fs_err::File::open(store.blobs.path(&layer.digest))?)?)
}

fn read(layer: impl Read + Seek) -> io::Result<Inventory> {
    let mut inventory = Inventory {
        has_read_packed_code: true,
        ..Inventory::default()
    };
    for entry in tar::Archive::new(layer).entries_with_seek()? {
        let entry = entry?;
        let path = format!("/{}", String::from_utf8_lossy(&entry.path_bytes()));
        let name = path.rsplit('/').next().unwrap_or_default();
        if path.starts_with("/opt/") && !name.is_empty() && !name.starts_with(".wh.") {
            inventory.occupied.insert(path.split('/').take(4).join("/"));
        }
        if name.starts_with("librccl.so") {
            inventory.gfx_targets.extend(bundled_targets(entry)?);
        }
        inventory.gfx_targets.extend(kpack_target(name));
        if name.starts_with("lib") && (name.ends_with(".so") || name.contains(".so.")) {
            inventory.libraries.push(path);
        }
    }
    Ok(inventory)
}

/// The layer whose librccl the dynamic loader finds first. `layers` are an image's, bottom first.
pub fn with_loaded_librccl<'a>(
    layers: &[&'a Inventory],
    library_path: &str,
) -> Option<&'a Inventory> {
    let topmost = |is_it: &dyn Fn(&Path) -> bool| {
        layers
            .iter()
            .rev()
            .copied()
            .find(|layer| layer.libraries.iter().any(|path| is_it(Path::new(path))))
    };
    let is_named = |path: &Path, start: &str| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    // A program asks for the name with a version. The plain name is for the linker.
    let is_librccl = |path: &Path| is_named(path, "librccl.so.");
    let in_folder = |folder: &str| {
        topmost(&|path| is_librccl(path) && path.parent() == Some(Path::new(folder)))
    };
    library_path
        .split(':')
        .find_map(in_folder)
        .or_else(|| topmost(&|path| is_librccl(path) && !path.starts_with("/opt")))
        .or_else(|| topmost(&|path| is_named(path, "librccl.so")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inventory(files: &[(&str, &str)]) -> Inventory {
        let mut layer = Vec::new();
        let mut writer = crate::oci::tar::Writer::new(&mut layer);
        for (path, content) in files {
            writer.file(path, content.as_bytes()).unwrap();
        }
        writer.finish().unwrap();
        read(io::Cursor::new(layer)).unwrap()
    }

    #[test]
    fn only_librccls_code_counts() {
        let inventory = inventory(&[
            ("opt/r/.kpack/blas_lib_gfx908.kpack", ""),
            ("opt/r/.kpack/rccl_lib_gfx942.kpack", ""),
            ("opt/r/lib/librccl.so.1.0", "amdgcn-amd-amdhsa--gfx90a\0"),
            ("opt/r/lib/libother.so", "amdgcn-amd-amdhsa--gfx803\0"),
            ("opt/r/README", ""),
        ]);
        assert_eq!(Vec::from_iter(inventory.gfx_targets), ["gfx90a", "gfx942"]);
        assert_eq!(
            inventory.libraries,
            ["/opt/r/lib/librccl.so.1.0", "/opt/r/lib/libother.so"]
        );
    }

    #[test]
    fn the_librccl_that_loads_is_the_first_on_the_path() {
        let layers = [
            "usr/lib/librccl.so.1",
            "usr/lib/librccl.so",
            "opt/a/lib/librccl.so.1",
            "opt/b/lib/librccl.so.1",
        ]
        .map(|path| inventory(&[(path, "")]));
        let loaded = |path| {
            with_loaded_librccl(&layers.each_ref(), path)
                .unwrap()
                .libraries[0]
                .clone()
        };
        assert_eq!(
            loaded("/opt/c/lib:/opt/a/lib/:/opt/b/lib"),
            "/opt/a/lib/librccl.so.1"
        );
        assert_eq!(loaded(""), "/usr/lib/librccl.so.1");
    }
}
