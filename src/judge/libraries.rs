//! Proves which copy of a library each rank loaded, from the dynamic loader's own account.
//! Asking the loader works with any RCCL, and sees `dlopen` and `LD_PRELOAD` too.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

use super::assessment::Assessment;
use super::claims::Claim;
use crate::error::Result;
use crate::model::bench::Expect;
use crate::model::case::PlacedCase;
use crate::model::judgement::Verdict;
use crate::model::stack::LayerInfo;
use crate::oci::tar;
use crate::text::{Lines, ranks_in_words};

/// The copies of the expected libraries that an image has, and those that a case loaded.
pub struct Libraries {
    /// The layer that each path of the image is from.
    owners: BTreeMap<PathBuf, String>,
    /// The libraries that each rank's processes initialised.
    loaded: BTreeMap<u32, BTreeSet<PathBuf>>,
    /// Where the path of a loaded library leads, once its links are followed.
    real_paths: BTreeMap<PathBuf, PathBuf>,
}

impl Libraries {
    pub fn new(layers: &[LayerInfo]) -> Self {
        // If several shipped layers have a path, the last one's file is the one that is there.
        let mut owners = BTreeMap::new();
        for layer in layers.iter().filter(|layer| layer.shipped.is_some()) {
            for path in &layer.libraries {
                owners.insert(normal(path), layer.name.clone());
            }
        }
        Self {
            owners,
            loaded: BTreeMap::new(),
            real_paths: BTreeMap::new(),
        }
    }

    /// Adds an archive of the loader's `RANK.PID` files, and the watching library's `RANK.real`.
    pub fn read(&mut self, archive: impl Read, expect: &Expect) -> Result<()> {
        let is_expected = |path: &Path| expect.libraries.keys().any(|name| is_named(path, name));
        let mut buffer = vec![0; 64 * 1024];
        tar::read(archive, |path, _, content| {
            let file_name = String::from_utf8_lossy(path.name());
            let Some(Ok(rank)) = file_name.split('.').next().map(str::parse) else {
                return Ok(());
            };
            let mut lines = Lines::default();
            while let n @ 1.. = content.read(&mut buffer)? {
                lines.feed(&buffer[..n], |line| {
                    if let Some((_, library)) = line.split_once("calling init: ")
                        && is_expected(Path::new(library))
                    {
                        self.loaded.entry(rank).or_default().insert(normal(library));
                    } else if let Some(paths) = line.strip_prefix("real path: ")
                        && let Some((library, real)) = paths.split_once(" => ")
                        && is_expected(Path::new(library))
                    {
                        self.real_paths.insert(normal(library), normal(real));
                    }
                });
            }
            Ok(())
        })
    }

    /// The layer of the file that `path` leads to. If that file has another name, the stack does not list it, so the
    /// link decides.
    fn owner(&self, path: &Path, name: &str) -> Option<&str> {
        let file = match self.real_paths.get(path) {
            Some(real) if is_named(real, name) => real.clone(),
            Some(real) if !self.owners.contains_key(path) => real.with_file_name(path.file_name()?),
            _ => path.to_owned(),
        };
        self.owners.get(&file).map(String::as_str)
    }

    pub fn assess(&self, placed: &PlacedCase, has_ended_well: bool, whole: &mut Assessment) {
        for (name, layer) in &placed.case.expect().libraries {
            let claim = || Claim::Library(name.clone(), layer.clone());
            let mut ranks_by_copy: BTreeMap<Option<&PathBuf>, Vec<u32>> = BTreeMap::new();
            for rank in 0..placed.launch.ranks() {
                let loaded = self.loaded.get(&rank).into_iter().flatten();
                let copies = loaded.filter(|path| is_named(path, name)).collect_vec();
                if copies.is_empty() {
                    ranks_by_copy.entry(None).or_default().push(rank);
                }
                for copy in copies {
                    ranks_by_copy.entry(Some(copy)).or_default().push(rank);
                }
            }
            let is_loaded_by_all = !ranks_by_copy.contains_key(&None);
            for (copy, ranks) in ranks_by_copy {
                let ranks = ranks_in_words(&ranks);
                match copy {
                    Some(path) if self.owner(path, name) != Some(layer.as_str()) => {
                        let path = path.display();
                        let text = format!(
                            "{ranks} loaded {path}, which is not the {name} of the layer {layer}"
                        );
                        whole.refute(claim(), Verdict::Invalid, text);
                    }
                    Some(path) if is_loaded_by_all => {
                        whole.hold(claim(), format_args!("{ranks} loaded {}", path.display()))
                    }
                    // A rank that died early has loaded nothing, and that is no news.
                    None if has_ended_well => {
                        let text = format!(
                            "{ranks} never loaded {name}, which the layer {layer} was to provide"
                        );
                        whole.refute(claim(), Verdict::Invalid, text);
                    }
                    _ => {}
                }
            }
        }
    }
}

/// `librccl.so` and `librccl` both name `librccl.so.1`, and neither names `librccl-net.so`.
fn is_named(path: &Path, name: &str) -> bool {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    file.strip_prefix(name)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Resolves `..`, and spells `/lib` as `/usr/lib`, to which it is a link.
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
