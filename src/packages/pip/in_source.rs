//! The lines of `pip` that name a file or a folder in one of the layer's sources.

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;

use crate::error::{Context, Error, Result};
use crate::model::Name;
use crate::model::tree::Leaf;
use crate::oci::{Digest, EntryPath};
use crate::recipe::pip::path_in;
use crate::recipe::requirements::{self, Files};
use crate::source::SourceView;
use crate::text::{decoded, without_credentials};

const MAX_BYTES: u64 = 8 << 20;
const MAX_LINKS: usize = 40;

/// The lines that `line` stands for, with the source's requirements files read.
pub fn expand(line: &str, name: &Name, source: &SourceView<'_>) -> Result<Vec<String>> {
    let root = &Path::new("/src").join(name.as_str());
    requirements::flatten(line, root, &mut InSource { root, source })
}

/// The digest of what decides the packages that `line` needs.
pub fn digest(line: &str, name: &Name, source: &SourceView<'_>) -> Result<Digest> {
    let mut parts = Vec::new();
    for line in expand(line, name, source)? {
        let mut leaves = Vec::new();
        if let Some((_, path)) = path_in(&line) {
            let path = EntryPath::new(path.as_os_str().as_encoded_bytes())?;
            let is_project = !line.starts_with("--find-links");
            let counts =
                |inner: &EntryPath| !is_project || *inner == path || declares_requirements(inner);
            let within = source
                .tree
                .0
                .iter()
                .filter(|(inner, _)| inner.is_within(path.as_path()));
            leaves.extend(within.filter(|(inner, _)| counts(inner)));
        }
        parts.push((without_credentials(&line), leaves));
    }
    Digest::of_json(&parts)
}

/// An edit to a project's other files leaves its pins alone. If that guess is wrong, the install says so.
fn declares_requirements(path: &EntryPath) -> bool {
    matches!(path.name(), b"pyproject.toml" | b"setup.py" | b"setup.cfg")
        || path.as_bytes().contains_str("requirements")
}

struct InSource<'a> {
    root: &'a Path,
    source: &'a SourceView<'a>,
}

impl InSource<'_> {
    /// The entry at a path of the build, after any links.
    fn find(&self, wanted: &Path) -> Result<EntryPath> {
        let missing = || {
            Error::input(format!(
                "`pip` names {}, which {} does not have",
                wanted.display(),
                self.root.display()
            ))
        };
        let mut path = normalized(wanted);
        for _ in 0..MAX_LINKS {
            let inner = path.strip_prefix(self.root).map_err(|_| missing())?;
            let entry = EntryPath::new(inner.as_os_str().as_encoded_bytes())?;
            match self.source.tree.0.get(&entry) {
                Some(Leaf::Link(target)) => {
                    path = normalized(&path.with_file_name(&*target.to_str_lossy()))
                }
                Some(Leaf::HardLink(first)) => return Ok(first.clone()),
                None if !entry.is_root() => break,
                _ => return Ok(entry),
            }
        }
        Err(missing())
    }
}

impl Files for InSource<'_> {
    fn read(&mut self, path: &Path) -> Result<Option<String>> {
        let entry = self.find(path)?;
        let blob = self.source.tree.0.get(&entry).and_then(Leaf::blob);
        if blob.is_none_or(|blob| blob.size > MAX_BYTES) {
            return Err(Error::input(format!(
                "{} is not a requirements file",
                path.display()
            )));
        }
        let mut text = String::new();
        let read = decoded((self.source.open)(&entry)?).read_to_string(&mut text);
        read.bad_input().context(path.display())?;
        Ok(Some(text))
    }

    fn place(&mut self, path: &Path) -> Result<String> {
        let path = normalized(&self.root.join(self.find(path)?.as_path()));
        Ok(path.display().to_string())
    }

    fn checkout(&mut self, url: &str, _: &str) -> Result<String> {
        let url = without_credentials(url);
        Err(Error::input(format!(
            "git+{url} cannot be pinned from a file in a source"
        ))
        .help("patch that line out, and put it in the recipe's `pip`"))
    }
}

/// `path` without `.` and `..`.
fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::tree::Tree;
    use crate::oci::Blob;

    fn digest_with(edited: &str) -> Digest {
        let mut texts = BTreeMap::from([
            ("deps/rocm.txt", "-r ../common.txt\n-f wheels\n.".to_owned()),
            ("deps/cuda.txt", String::new()),
            ("deps/wheels/a.whl", String::new()),
            ("common.txt", "\u{feff}numpy\r\n".to_owned()),
            ("setup.py", String::new()),
            ("app.py", String::new()),
        ]);
        texts.entry(edited).and_modify(|text| *text += "\nscipy");
        let mut tree = Tree::default();
        for (path, text) in &texts {
            tree.insert(
                EntryPath::new(path).unwrap(),
                Leaf::File(Blob::of(text.as_bytes())),
            );
        }
        let open = &|path: &EntryPath| -> Result<Box<dyn Read>> {
            Ok(Box::new(std::io::Cursor::new(
                texts[&*path.to_string()].clone(),
            )))
        };
        let source = SourceView { tree: &tree, open };
        digest("-r /src/a/deps/rocm.txt", &"a".parse().unwrap(), &source).unwrap()
    }

    #[test]
    fn a_pin_follows_only_the_files_that_decide_it() {
        for file in [
            "deps/rocm.txt",
            "common.txt",
            "deps/wheels/a.whl",
            "setup.py",
        ] {
            assert_ne!(digest_with(file), digest_with(""), "{file}");
        }
        for file in ["deps/cuda.txt", "app.py"] {
            assert_eq!(digest_with(file), digest_with(""), "{file}");
        }
    }
}
