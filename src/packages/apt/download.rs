//! Downloads pinned packages into the store.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Apt, AptRoot, bootstrap, web_roots};
use crate::error::{Error, Kind, Result};
use crate::event::Task;
use crate::format::lock::PackagesPin;
use crate::model::stack::ArchiveFile;
use crate::oci::Blob;
use crate::rt;
use crate::text::{count, some_of};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'+').add(b' ').add(b'%').add(b'#').add(b'?');
const AT_ONCE: usize = 8;
/// A snapshot is taken a little after the date in the archive's lists.
const SNAPSHOT_DELAY: SignedDuration = SignedDuration::from_hours(3);

impl Apt {
    /// Downloads the files that the store lacks. The packages of a `debian` base need no `root`.
    pub fn download(
        &self,
        files: &[ArchiveFile],
        root: Option<&AptRoot<'_>>,
        task: &Task,
    ) -> Result<Vec<Blob>> {
        let blobs = &self.session.store.blobs;
        let missing = files.iter().filter(|file| !blobs.has(&file.blob()));
        self.fetch(&missing.collect_vec(), root, true, task)?;
        Ok(files.iter().map(ArchiveFile::blob).collect())
    }

    /// Downloads every file, whatever the store has, so that the mirror vouches for it.
    pub fn download_from_mirror(&self, files: &[ArchiveFile], task: &Task) -> Result<Vec<Blob>> {
        self.fetch(&files.iter().collect_vec(), None, false, task)?;
        Ok(files.iter().map(ArchiveFile::blob).collect())
    }

    fn fetch(
        &self,
        files: &[&ArchiveFile],
        root: Option<&AptRoot<'_>>,
        trusts_store: bool,
        task: &Task,
    ) -> Result<()> {
        let Some(first) = files.first() else {
            return Ok(());
        };
        let what = format!("the package {} {}", first.name, first.version);
        let mut mirrors = Vec::new();
        let from_mirrors = self.session.require_network(&what).and_then(|()| {
            mirrors = self.mirror_urls(root)?;
            self.fetch_from(&mirrors, files, trusts_store, task)
        });
        let (error, root) = match (from_mirrors, root) {
            (Err(error), Some(root)) if !error.is_interrupt() => (error, root),
            (outcome, _) => return outcome,
        };
        // Only now is it worth a container to ask which other repositories the layers beneath have.
        let own = self.own_sources(root)?;
        let urls = own.urls_beside(&self.base_sources()?);
        let rest = self.copy_from_root(root, &urls, files)?;
        let mut others = web_roots(&urls);
        others.retain(|url| !mirrors.contains(url));
        if rest.is_empty() {
            return Ok(());
        }
        if self.session.is_offline || others.is_empty() && rest.len() == files.len() {
            return Err(error);
        }
        self.fetch_from(&[others, mirrors].concat(), &rest, trusts_store, task)
    }

    fn fetch_from(
        &self,
        mirrors: &[String],
        files: &[&ArchiveFile],
        trusts_store: bool,
        task: &Task,
    ) -> Result<()> {
        let text = format!("downloading {}", count(files.len(), "package"));
        task.transfer(text, Some(files.iter().map(|file| file.size).sum()));
        let dropped = rt::parallel(files, AT_ONCE, |file| {
            let path = utf8_percent_encode(&file.file, ESCAPED);
            let url = |mirror| format!("{mirror}{path}");
            let urls = mirrors.iter().map(url).collect_vec();
            let sha256 = trusts_store.then_some(&file.sha256);
            match self.mirror.fetch(&urls, sha256, file.size, task) {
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
        let name = |file: &&ArchiveFile| format!("{} {}", file.name, file.version);
        let names = some_of(&dropped.iter().map(name).collect_vec(), 10);
        let lock = self.pins.path.display();
        let message = format!("the mirror no longer has {names}, which {lock} pins");
        Err(Error::environment(message).help(format!(
            "keep these versions by {}, or take today's with `rocstack lock --update`",
            self.snapshot_help(first)
        )))
    }

    /// How to get `file` once the mirror has dropped it.
    fn snapshot_help(&self, file: &ArchiveFile) -> String {
        let is_file = |pinned: &ArchiveFile| pinned.sha256 == file.sha256;
        let pins = self.pins.all::<PackagesPin>();
        let pin = pins.iter().find(|pin| pin.packages.iter().any(is_file));
        let listed = pin.and_then(|pin| pin.listed.as_ref()?.parse::<Timestamp>().ok());
        let Some(time) = listed.and_then(|listed| listed.checked_add(SNAPSHOT_DELAY).ok()) else {
            return "naming a snapshot mirror with --apt-mirror".to_owned();
        };
        if let Some(suite) = &self.suite
            && let Some([main, security]) = bootstrap::snapshot_urls(suite, time)
        {
            return format!("adding `--apt-mirror {main} --apt-mirror {security}`");
        }
        format!("naming a snapshot mirror of {time} with --apt-mirror")
    }
}
