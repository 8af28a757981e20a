//! Packages from a `file:` repository in the layers beneath, such as vendors' installers make.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::{Apt, AptRoot};
use crate::error::{Error, Result};
use crate::model::stack::ArchiveFile;
use crate::oci::tar::{self, Node};
use crate::runtime::{ContainerSpec, LocalContainer, unless_missing};

const MAX_LINKS: usize = 8;

impl Apt {
    /// Stores the `files` that are in the local repositories among `urls`, and returns those that the store still lacks.
    pub(super) fn copy_from_root<'a>(
        &self,
        root: &AptRoot<'_>,
        urls: &[&str],
        files: &[&'a ArchiveFile],
    ) -> Result<Vec<&'a ArchiveFile>> {
        let folders: Vec<_> = urls.iter().filter_map(|url| folder_of(url)).collect();
        let mut rest = files.to_vec();
        if folders.is_empty() {
            return Ok(rest);
        }
        let runtime = self.session.runtime()?;
        let container = runtime.create(&(root.load)()?, &ContainerSpec::bash(&[]))?;
        for folder in folders {
            for file in rest.clone() {
                if !self.session.store.blobs.has(&file.blob()) {
                    self.copy_file(&*container, folder.join(&file.file))?;
                }
            }
            rest.retain(|file| !self.session.store.blobs.has(&file.blob()));
        }
        Ok(rest)
    }

    /// Stores the file at `path`, if there is one.
    fn copy_file(&self, container: &dyn LocalContainer, mut path: PathBuf) -> Result<()> {
        for _ in 0..MAX_LINKS {
            let Some(archive) = unless_missing(container.archive(&path.to_string_lossy()))? else {
                return Ok(());
            };
            let mut target = None;
            unless_missing(tar::read(archive, |_, entry, content| {
                if let Node::Symlink(link) = entry.node {
                    target = Some(String::from_utf8_lossy(&link).into_owned());
                    return Ok(());
                }
                let copy =
                    |out: &mut dyn std::io::Write| Ok(std::io::copy(content, out).map(drop)?);
                self.session.store.blobs.put(copy).map(drop)
            }))?;
            let Some(target) = target else { return Ok(()) };
            path = path.with_file_name(target);
        }
        Err(Error::input(format!(
            "the link {} leads in a circle",
            path.display()
        )))
    }
}

/// The folder of a `file:` or `copy:` URL, which apt takes with any number of slashes.
fn folder_of(url: &str) -> Option<PathBuf> {
    let path = url.strip_prefix("file:").or(url.strip_prefix("copy:"))?;
    let path = percent_decode_str(path.trim_start_matches('/')).decode_utf8_lossy();
    Some(PathBuf::from("/").join(&*path))
}
