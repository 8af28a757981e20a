//! Downloads pinned packages into the store.

use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::error::{Error, Kind, Result};
use crate::event::Task;
use crate::model::stack::ArchiveFile;
use crate::oci::Blob;
use crate::packages::{Apt, AptRoot};
use crate::rt;
use crate::source::download::Downloader;
use crate::store::Store;
use crate::text::{count, some_of};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'+').add(b' ').add(b'%').add(b'#').add(b'?');
const AT_ONCE: usize = 8;

pub struct PackageDownloader {
    pub store: Arc<Store>,
    pub apt: Arc<Apt>,
    /// One that uses apt's proxies.
    pub downloader: Downloader,
    /// For errors.
    pub lock_path: PathBuf,
}

impl PackageDownloader {
    /// Downloads the files that the store lacks. The packages of a `debian` base need no `root`.
    pub fn get(
        &self,
        files: &[ArchiveFile],
        root: Option<&AptRoot<'_>>,
        task: &Task,
    ) -> Result<Vec<Blob>> {
        let missing = files
            .iter()
            .filter(|file| !self.store.blobs.has(&file.blob()))
            .collect_vec();
        self.download(&missing, root, true, task)?;
        Ok(files.iter().map(ArchiveFile::blob).collect())
    }

    /// Downloads them all, whatever the store has, so that the mirror vouches for them.
    pub fn get_from_mirror(&self, files: &[ArchiveFile], task: &Task) -> Result<Vec<Blob>> {
        self.download(&files.iter().collect_vec(), None, false, task)?;
        Ok(files.iter().map(ArchiveFile::blob).collect())
    }

    fn download(
        &self,
        files: &[&ArchiveFile],
        root: Option<&AptRoot<'_>>,
        trusts_store: bool,
        task: &Task,
    ) -> Result<()> {
        let Some(first) = files.first() else {
            return Ok(());
        };
        self.downloader
            .require_network(&format!("the package {} {}", first.name, first.version))?;
        let mirrors = self.apt.mirror_urls(root)?;
        let error = match self.download_from(&mirrors, files, trusts_store, task) {
            Err(error) if !error.is_interrupt() => error,
            outcome => return outcome,
        };
        // Only now is it worth a container to ask which other repositories the layers beneath have.
        let mut others = root.map_or(Ok(Vec::new()), |root| self.apt.own_urls(root))?;
        others.retain(|url| !mirrors.contains(url));
        if others.is_empty() {
            return Err(error);
        }
        self.download_from(&[others, mirrors].concat(), files, trusts_store, task)
    }

    fn download_from(
        &self,
        mirrors: &[String],
        files: &[&ArchiveFile],
        trusts_store: bool,
        task: &Task,
    ) -> Result<()> {
        let total = files.iter().map(|file| file.size).sum();
        task.transfer(
            format_args!("downloading {}", count(files.len(), "package")),
            Some(total),
        );
        let dropped = rt::parallel(files, AT_ONCE, |file| {
            let path = utf8_percent_encode(&file.file, ESCAPED);
            let urls = mirrors
                .iter()
                .map(|mirror| format!("{mirror}{path}"))
                .collect_vec();
            match self.downloader.fetch(
                &urls,
                trusts_store.then_some(&file.sha256),
                file.size,
                task,
            ) {
                Ok(blob) if blob.digest == file.sha256 => Ok(None),
                Ok(_) => Err(Error::build(format!(
                    "the mirror's {} is not the one that the lock pins",
                    file.name
                ))),
                Err(error) if error.kind == Kind::Missing => Ok(Some(*file)),
                Err(error) => Err(error),
            }
        })?;
        let dropped = dropped.into_iter().flatten().collect_vec();
        let Some(first) = dropped.first() else {
            return Ok(());
        };
        let names = dropped
            .iter()
            .map(|file| format!("{} {}", file.name, file.version))
            .collect_vec();
        let message = format!(
            "the mirror no longer has {}, which {} pins",
            some_of(&names, 10),
            self.lock_path.display()
        );
        Err(Error::environment(message).help(format!(
            "keep these versions by {}, or take today's with `rocstack lock --update`",
            self.apt.snapshot_help(first)
        )))
    }
}
