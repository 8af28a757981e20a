//! Copies files out of a container. Links are not made, so nothing can land outside the folder.

use std::path::{Path, PathBuf};

use super::cluster::Enclosure;
use crate::error::{Error, Result};
use crate::oci::EntryPath;
use crate::oci::tar::{self, Node};

/// Copies the file or folder at `pattern`, or what it matches as a glob, into `folder`.
/// A folder's contents land in `folder` itself if `flat`. Returns the files written.
pub fn collect(container: &dyn Enclosure, pattern: &str, folder: &Path, flat: bool) -> Result<Vec<PathBuf>> {
    let pattern = pattern.trim_end_matches('/');
    let (root, glob) = match pattern.find(['*', '?', '[', '{']) {
        Some(at) => {
            let (root, rest) = pattern.split_at(pattern[..at].rfind('/').unwrap_or(0));
            let glob =
                globset::GlobBuilder::new(rest.trim_start_matches('/')).literal_separator(true).build();
            (root, Some(glob.map_err(Error::input)?.compile_matcher()))
        }
        None => (pattern, None),
    };
    let copy = |from: &str, to: &Path| {
        let mut written = Vec::new();
        tar::read(container.archive(from)?, |path, entry, content| {
            let matches = |glob: &globset::GlobMatcher| {
                path.ancestors().chain([path.clone()]).any(|path| glob.is_match(path.as_path()))
            };
            if matches!(entry.node, Node::File { .. }) && glob.as_ref().is_none_or(matches) {
                let file = to.join(path.as_path());
                fs_err::create_dir_all(file.parent().unwrap_or(to))?;
                std::io::copy(content, &mut fs_err::File::create(&file)?)?;
                written.push(file);
            }
            Ok(())
        })?;
        Ok(written)
    };
    // "FOLDER/." gives its contents, and also follows a link to a folder, such as bazel-testlogs.
    let contents = format!("{root}/.");
    if flat || glob.is_some() {
        return copy(&contents, folder);
    }
    let name = EntryPath::new(root.rsplit('/').next().unwrap_or_default()).unwrap_or_default();
    let files = copy(root, folder)?;
    if files.is_empty() { copy(&contents, &folder.join(name.as_path())) } else { Ok(files) }
}
