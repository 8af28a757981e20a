//! Proves which copy of a library each rank loaded, from the dynamic loader's own account.
//! That works with any RCCL, and sees `dlopen` and `LD_PRELOAD` too.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fmt::Display;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

use crate::error::Result;
use crate::format::Name;
use crate::format::stack::LayerInfo;
use crate::oci::tar;
use crate::text::{Lines, ranks_in_words};

/// For each rank, the libraries that its processes initialised.
pub type Loaded = BTreeMap<u32, BTreeSet<PathBuf>>;

/// Some ranks did not load a library from the layer that was to provide it.
pub struct WrongLibrary {
    name: String,
    layer: Name,
    /// The copy that they loaded instead, if any.
    pub loaded: Option<PathBuf>,
    ranks: Vec<u32>,
}

impl Display for WrongLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            layer,
            loaded,
            ranks,
        } = self;
        let ranks = ranks_in_words(ranks);
        match loaded {
            Some(other) => {
                write!(
                    f,
                    "{ranks} loaded {}, which is not the {name} of the layer {layer}",
                    other.display()
                )
            }
            None => write!(
                f,
                "{ranks} never loaded {name}, which the layer {layer} was to provide"
            ),
        }
    }
}

/// Adds an archive of the loader's `RANK.PID` files, keeping the libraries of `expected`.
pub fn read(
    archive: impl Read,
    expected: &BTreeMap<String, Name>,
    loaded: &mut Loaded,
) -> Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    tar::read(archive, |path, _, content| {
        let file_name = String::from_utf8_lossy(path.name());
        let Some(Ok(rank)) = file_name.split('.').next().map(str::parse) else {
            return Ok(());
        };
        let mut lines = Lines::default();
        while let n @ 1.. = content.read(&mut buffer)? {
            lines.feed(&buffer[..n], |line| {
                let Some((_, library)) = line.split_once("calling init: ") else {
                    return;
                };
                let library = normal(library);
                if expected.keys().any(|name| is_named(&library, name)) {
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
    file.strip_prefix(name)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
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
        Ok(rest) if rest.starts_with("lib") || rest.starts_with("lib64") => {
            Path::new("/usr").join(rest)
        }
        _ => normal,
    }
}

/// What is wrong with the libraries that `ranks` ranks loaded.
pub fn check(
    loaded: &Loaded,
    ranks: u32,
    expected: &BTreeMap<String, Name>,
    layers: &[LayerInfo],
) -> Vec<WrongLibrary> {
    // If several shipped layers have a path, the last one's file is the one that is there.
    let mut owners = BTreeMap::new();
    for layer in layers.iter().filter(|layer| layer.shipped.is_some()) {
        owners.extend(
            layer
                .libraries
                .iter()
                .map(|path| (normal(path), layer.name.as_str())),
        );
    }
    let mut wrong = Vec::new();
    for (name, layer) in expected {
        let mut ranks_by_copy: BTreeMap<Option<&PathBuf>, Vec<u32>> = BTreeMap::new();
        for rank in 0..ranks {
            let copies = loaded
                .get(&rank)
                .into_iter()
                .flatten()
                .filter(|path| is_named(path, name))
                .collect_vec();
            let foreign = copies
                .iter()
                .find(|path| owners.get(**path) != Some(&layer.as_str()));
            if foreign.is_some() || copies.is_empty() {
                ranks_by_copy
                    .entry(foreign.copied())
                    .or_default()
                    .push(rank);
            }
        }
        for (copy, ranks) in ranks_by_copy {
            wrong.push(WrongLibrary {
                name: name.clone(),
                layer: layer.clone(),
                loaded: copy.cloned(),
                ranks,
            });
        }
    }
    wrong
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_library_agree() {
        assert_eq!(
            normal("/opt/x/bin/../lib/./librccl.so.1"),
            Path::new("/opt/x/lib/librccl.so.1")
        );
        assert_eq!(
            normal("/lib/x/libmpi.so.40"),
            normal("/usr/lib/x/libmpi.so.40")
        );
        assert!(
            is_named(Path::new("/l/librccl.so.1"), "librccl")
                && !is_named(Path::new("/l/librccl-net.so"), "librccl")
        );
    }
}
