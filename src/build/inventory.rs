//! What a layer holds that a run needs to know without opening it.

use std::collections::BTreeSet;
use std::io::{self, Read, Seek};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::oci::Blob;
use crate::store::Store;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// The absolute paths of its shared libraries and of the links to them.
    pub libraries: Vec<String>,
    /// The targets that its librccl has device code for. Compressed code is not seen.
    pub gfx_targets: BTreeSet<String>,
    /// The places under `/opt` where it has files, to a depth of three.
    #[serde(default)]
    pub occupied: BTreeSet<String>,
}

impl Inventory {
    /// Reads a layer that has just been written, seeking past all but librccl.
    pub fn take(store: &Store, layer: &Blob) -> Result<Self> {
        Ok(Self::of(fs_err::File::open(store.blob_path(&layer.digest))?)?)
    }

    fn of(layer: impl Read + Seek) -> io::Result<Self> {
        let mut inventory = Self::default();
        for entry in tar::Archive::new(layer).entries_with_seek()? {
            let entry = entry?;
            let path = format!("/{}", String::from_utf8_lossy(&entry.path_bytes()));
            let name = path.rsplit('/').next().unwrap_or_default();
            if path.starts_with("/opt/") && !name.is_empty() && !name.starts_with(".wh.") {
                inventory.occupied.insert(Vec::from_iter(path.split('/').take(4)).join("/"));
            }
            if name.starts_with("librccl.so") {
                bundled_targets(entry, &mut inventory.gfx_targets)?;
            }
            if name.starts_with("lib") && (name.ends_with(".so") || name.contains(".so.")) {
                inventory.libraries.push(path);
            }
        }
        Ok(inventory)
    }
}

/// Finds the entries of clang offload bundles, such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`.
fn bundled_targets(mut library: impl Read, targets: &mut BTreeSet<String>) -> io::Result<()> {
    static ENTRY: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?-u)amdgcn-amd-amdhsa--(gfx[0-9a-f]+(?:-[0-9]+)?(?:-generic)?)[^0-9a-z-]").ok()
    });
    let mut window = Vec::new();
    while library.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
        let found = ENTRY.iter().flat_map(|entry| entry.captures_iter(&window));
        targets.extend(found.map(|found| String::from_utf8_lossy(&found[1]).into_owned()));
        // Keep enough for a name that lies across two windows.
        window.drain(..window.len().saturating_sub(64));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_found_across_windows() {
        let code = [
            vec![0; (1 << 20) - 30],
            b"hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-\0hip-amdgcn-amd-amdhsa--gfx1100\0".to_vec(),
        ]
        .concat();
        let mut layer = Vec::new();
        let mut writer = crate::oci::tar::Writer::new(&mut layer);
        writer.file("opt/r/lib/librccl.so.1.0", &code).unwrap();
        writer.file("opt/r/lib/libother.so", b"amdgcn-amd-amdhsa--gfx803\0").unwrap();
        writer.file("opt/r/README", b"").unwrap();
        writer.finish().unwrap();
        let inventory = Inventory::of(io::Cursor::new(layer)).unwrap();
        assert_eq!(Vec::from_iter(inventory.gfx_targets), ["gfx1100", "gfx90a"]);
        assert_eq!(inventory.libraries, ["/opt/r/lib/librccl.so.1.0", "/opt/r/lib/libother.so"]);
    }
}
