//! Proves which copy of a library each rank loaded, from the dynamic loader's own account.
//! That works with any RCCL, and sees `dlopen` and `LD_PRELOAD` too.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use crate::build::stack::LayerInfo;
use crate::error::Result;
use crate::oci::tar;
use crate::recipe::Name;
use crate::text::{Lines, ranks_in_words};

/// For each rank, the libraries that its processes initialised.
pub type Loaded = BTreeMap<u32, BTreeSet<PathBuf>>;

/// Adds an archive of the loader's `RANK.PID` files, keeping the libraries of `expected`.
pub fn read(archive: impl Read, expected: &BTreeMap<String, Name>, loaded: &mut Loaded) -> Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    tar::read(archive, |path, _, content| {
        let Some(rank) =
            String::from_utf8_lossy(path.name()).split('.').next().and_then(|rank| rank.parse().ok())
        else {
            return Ok(());
        };
        let mut lines = Lines::default();
        while let n @ 1.. = content.read(&mut buffer)? {
            lines.feed(&buffer[..n], |line| {
                let library = line.split_once("calling init: ").map(|(_, path)| normal(path));
                if let Some(library) = library.filter(|path| expected.keys().any(|name| is_named(path, name)))
                {
                    loaded.entry(rank).or_default().insert(library);
                }
            });
        }
        Ok(())
    })
}

/// `librccl.so` and `librccl` both name `librccl.so.1`, and neither names `librccl-net.so`.
fn is_named(path: &Path, name: &str) -> bool {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    file.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Without `..`, and with `/lib` spelt `/usr/lib`, to which it is a link.
fn normal(path: &str) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in Path::new(path).components() {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    match normal.strip_prefix("/") {
        Ok(rest) if rest.starts_with("lib") || rest.starts_with("lib64") => Path::new("/usr").join(rest),
        _ => normal,
    }
}

/// What is wrong with the libraries that `ranks` ranks loaded.
pub fn faults(
    loaded: &Loaded,
    ranks: u32,
    expected: &BTreeMap<String, Name>,
    layers: &[LayerInfo],
) -> Vec<String> {
    let mut faults = Vec::new();
    for (name, layer) in expected {
        // Of the shipped layers that have a path, the last one's file is the one that is there.
        let shipped = layers.iter().filter(|info| info.shipped.is_some());
        let owners: BTreeMap<_, _> =
            shipped.flat_map(|info| info.libraries.iter().map(|path| (normal(path), &info.name))).collect();
        let mut by_fault: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for rank in 0..ranks {
            let used: Vec<_> =
                loaded.get(&rank).into_iter().flatten().filter(|path| is_named(path, name)).collect();
            let fault = match used
                .iter()
                .find(|path| owners.get(**path).is_none_or(|owner| *owner != layer.as_str()))
            {
                Some(other) => {
                    format!("loaded {}, which is not the {name} of the layer {layer}", other.display())
                }
                None if used.is_empty() => {
                    format!("never loaded {name}, which the layer {layer} was to provide")
                }
                None => continue,
            };
            by_fault.entry(fault).or_default().push(rank);
        }
        faults.extend(by_fault.iter().map(|(fault, ranks)| format!("{} {fault}", ranks_in_words(ranks))));
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_library_agree() {
        assert_eq!(normal("/opt/x/bin/../lib/./librccl.so.1"), Path::new("/opt/x/lib/librccl.so.1"));
        assert_eq!(normal("/lib/x/libmpi.so.40"), normal("/usr/lib/x/libmpi.so.40"));
        assert!(
            is_named(Path::new("/l/librccl.so.1"), "librccl")
                && !is_named(Path::new("/l/librccl-net.so"), "librccl")
        );
    }
}
