//! Sources: from what a recipe asks for, through the lock, to a snapshot in the store.

pub mod download;
pub mod fetched;
mod files;
mod git;
pub mod gzipped;
mod lfs;
mod listing;
pub mod lock;
mod own_output;
mod part;
mod patch;
pub mod revision;
pub mod scan;
pub mod snapshot;
mod unpack;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use download::Downloader;
pub use files::SnapshotFiles;
pub use git::history;
use lock::{LockPolicy, PinRequest, Pins};
pub use part::SourceView;
pub use patch::{difference, read as read_patch};
use scan::Scan;
pub use snapshot::Snapshot;
pub use unpack::{from_spool, import};

use crate::error::{Context, Error, Kind, Result};
use crate::event::{Phase, Task};
use crate::format::lock::{ContentPin, DownloadPin, ImagePin};
use crate::model::key::SourceInput;
use crate::model::stack::ArchiveFile;
use crate::oci::{Blob, Digest, EntryPath};
use crate::recipe::{Download, Fetch, GitSource, ImageSource, Origin, Source};
use crate::store::Store;
use crate::text::without_credentials;

/// The sources that take a container, which is the builder's business. apt finds Debian's source packages.
pub trait Containers: Sync {
    fn pin_package(&self, package: &str, names: &[&str], task: &Task) -> Result<ArchiveFile>;
    fn download_package(&self, file: &ArchiveFile, task: &Task) -> Result<Blob>;
    fn pin_image(&self, reference: &str, names: &[&str], task: &Task) -> Result<ImagePin>;
    fn copy_image(&self, image: &ImageSource, pin: &ImagePin, task: &Task) -> Result<Snapshot>;
    /// The digest of what the script leaves.
    fn pin_fetch(&self, fetch: &Fetch, task: &Task) -> Result<Digest>;
    /// Gets that very content again.
    fn fetch(&self, fetch: &Fetch, content: &Digest, task: &Task) -> Result<Snapshot>;
}

/// A source whose content is known, though it may not have been fetched.
#[derive(Clone, Debug)]
pub struct PinnedSource {
    pub input: SourceInput,
    pub pinned: SourcePin,
    pub patches: Vec<Vec<u8>>,
    /// The build must get no Git LFS pointer.
    lfs: bool,
}

#[derive(Clone, Debug)]
pub enum SourcePin {
    Local,
    Url(Download, Digest),
    Git(GitSource, String),
    /// The package as the recipe names it, and its file.
    Debian(String, ArchiveFile),
    Image(ImageSource, Box<ImagePin>),
    Fetch(Fetch),
}

/// How a remote source becomes a tree.
#[derive(Clone, Copy, PartialEq)]
enum Fidelity {
    Exact,
    /// Exact, except that a file in Git LFS stays a pointer.
    Pointers,
    /// As older locks pin it: hard links are copies, sparse files stay packed, and this machine's git filters apply.
    Legacy,
}

impl Fidelity {
    fn of(lfs: bool) -> Self {
        if lfs { Self::Exact } else { Self::Pointers }
    }
}

/// The content of each local source that a build has read, so that layers that share one read it once. The key is its
/// root, its `subdirs`, and whether it keeps ignored files.
pub type ReadFolders = Mutex<HashMap<(PathBuf, Vec<EntryPath>, bool), Arc<Mutex<Option<Digest>>>>>;

/// Pins and fetches sources.
pub struct Fetcher<'a> {
    pub folders: &'a ReadFolders,
    pub store: &'a Store,
    pub pins: &'a Pins,
    pub downloader: &'a Downloader,
    pub containers: Box<dyn Containers + 'a>,
    /// The files of `--secret`, which may lie in a local source and are no part of it.
    pub secret_files: Vec<&'a Path>,
}

impl Fetcher<'_> {
    /// Pins a remote source, or snapshots a local one. `names` are those that `lock --update` may use.
    pub fn pin(&self, source: &Source, names: &[&str], task: &Task) -> Result<PinnedSource> {
        let pinned = self.pin_content(source, names, task)?;
        // Check before any key is looked up, because a cache may have a layer that was built from the pointers.
        if pinned.lfs {
            lfs::refuse_pointers(self.store, &pinned.input.content)?;
        }
        Ok(pinned)
    }

    fn pin_content(&self, source: &Source, names: &[&str], task: &Task) -> Result<PinnedSource> {
        let (pinned, request) = match &source.origin {
            Origin::Path { root, subdirs } => {
                let key = (root.clone(), subdirs.clone(), source.keeps_ignored);
                let shared = crate::rt::lock(self.folders)
                    .entry(key)
                    .or_default()
                    .clone();
                let mut shared = crate::rt::lock(&shared);
                let content = match *shared {
                    Some(content) => Ok(content),
                    None => self.scan(source, root, subdirs)?.snapshot(self.store),
                };
                let content = content.map_err(|error| error.at(&source.position))?;
                return with_patches(source, SourcePin::Local, *shared.insert(content));
            }
            Origin::Stored(content) => return with_patches(source, SourcePin::Local, *content),
            Origin::Url(download) => {
                let sha256 = pin_download(self.pins, self.downloader, download, names, task)?;
                let file = download::file_name(&download.url);
                let request = PinRequest::new("content", &file, &(sha256, &file))?;
                (SourcePin::Url(download.clone(), sha256), request)
            }
            Origin::Debian(package) => {
                let file = self.containers.pin_package(package, names, task)?;
                let what = format!("{package} {}", file.version);
                let request = PinRequest::new("content", what, &file.sha256)?;
                (SourcePin::Debian(package.clone(), file), request)
            }
            Origin::Image(image) => {
                let pin = self.containers.pin_image(&image.reference, names, task)?;
                let what = format!("the files of {}", download::file_name(&image.reference));
                let files = ("image", &pin.config.diff_ids, &image.subdirs);
                let request = PinRequest::new("content", what, &files)?;
                (SourcePin::Image(image.clone(), Box::new(pin)), request)
            }
            Origin::Fetch(fetch) => {
                let content = self.containers.pin_fetch(fetch, task)?;
                return with_patches(source, SourcePin::Fetch(fetch.clone()), content);
            }
            Origin::Git(git) => {
                let commit = revision::pin_commit(self.pins, self.downloader, git, names, task)?;
                let request = self.tree_request(git, &commit, source.lfs, task)?;
                (SourcePin::Git(git.clone(), commit), request)
            }
        };
        let fetch = || {
            Ok(ContentPin {
                content: self.fetch(&pinned, Fidelity::of(source.lfs), task)?.content,
            })
        };
        let content = self.pins.get_or(&request, &[], fetch)?.content;
        with_patches(source, pinned, content)
    }

    /// The pin request for a commit's content. An older lock has only the pin with pointers, which serves if there are
    /// none.
    fn tree_request(
        &self,
        git: &GitSource,
        commit: &str,
        lfs: bool,
        task: &Task,
    ) -> Result<PinRequest> {
        let what = format!("{} at {commit:.12}", git::name(git));
        let tree = (commit, &git.subdirs, git.submodules);
        let with_pointers = PinRequest::new("content", &what, &tree)?;
        let with_content = PinRequest::new("content", &what, &(tree, "lfs"))?;
        if !lfs {
            return Ok(with_pointers);
        }
        let older = self.pins.peek::<ContentPin>(&with_pointers);
        let Some(older) = older.filter(|_| !self.pins.has(&with_content)) else {
            return Ok(with_content);
        };
        let snapshot = match snapshot::find(self.store, &older.content) {
            Some(snapshot) => snapshot,
            None if self.pins.policy == LockPolicy::Preview => return Ok(with_pointers),
            None => {
                let pinned = SourcePin::Git(git.clone(), commit.to_owned());
                match self.fetch(&pinned, Fidelity::Pointers, task) {
                    Ok(snapshot) => snapshot,
                    Err(error) if error.is_interrupt() => return Err(error),
                    // A cache may have the layer. If it has to be built, the source is looked at then.
                    Err(_) => return Ok(with_pointers),
                }
            }
        };
        if snapshot.content != older.content || lfs::pointers(self.store, &snapshot)?.is_empty() {
            self.pins.adopt(&with_pointers, &with_content);
        }
        Ok(with_content)
    }

    /// What rocstack writes is no part of a source, or each run would change the key.
    pub fn scan(&self, source: &Source, root: &Path, subdirs: &[EntryPath]) -> Result<Scan> {
        let keep = if source.keeps_ignored {
            scan::Keep::Files
        } else {
            scan::Keep::Unignored
        };
        let mut scan = Scan::new(root, subdirs, keep)?;
        for unwanted in self
            .secret_files
            .iter()
            .chain(&[&self.pins.path, self.store.root()])
        {
            scan = scan.without(unwanted);
        }
        Ok(scan.without_own_output())
    }

    /// The source as it was identified, before any patch.
    pub fn snapshot(&self, source: &PinnedSource, task: &Task) -> Result<Snapshot> {
        let expected = source.input.content;
        if let Some(snapshot) = snapshot::find(self.store, &expected) {
            return Ok(snapshot);
        }
        if let SourcePin::Fetch(fetch) = &source.pinned {
            return self.containers.fetch(fetch, &expected, task);
        }
        let _only_one = self.store.lock(&expected, || ())?;
        if let Some(snapshot) = snapshot::find(self.store, &expected) {
            return Ok(snapshot);
        }
        let snapshot = self.fetch(&source.pinned, Fidelity::of(source.lfs), task)?;
        let content = snapshot.content;
        if content == expected {
            return Ok(snapshot);
        }
        let legacy = self.fetch(&source.pinned, Fidelity::Legacy, task)?;
        if legacy.content == expected {
            task.events.warn(
                "the lock pins a source without its hard links or sparse files, or through a git filter; \
                 `rocstack lock --update` pins it as it is",
            );
            return Ok(legacy);
        }
        Err(Error::build(format!(
            "its content is {content}, but the lock says {expected}"
        ))
        .help("if the lock was edited by hand, restore it or run `rocstack lock --update`"))
    }

    /// The source as its build gets it.
    pub fn patched(&self, source: &PinnedSource, task: &Task) -> Result<Snapshot> {
        let snapshot = self.snapshot(source, task)?;
        if source.lfs {
            lfs::refuse_pointers(self.store, &snapshot.content)?;
        }
        if source.patches.is_empty() {
            Ok(snapshot)
        } else {
            patch::apply(self.store, &snapshot, &source.patches)
        }
    }

    fn fetch(&self, pinned: &SourcePin, fidelity: Fidelity, task: &Task) -> Result<Snapshot> {
        let (blob, name) = match pinned {
            SourcePin::Image(image, pin) => return self.containers.copy_image(image, pin, task),
            SourcePin::Local | SourcePin::Fetch(_) => {
                return Err(Error::new(
                    Kind::Corrupt,
                    "a snapshot has vanished from the store",
                ));
            }
            SourcePin::Git(git, commit) => {
                let what = format!("{} at {commit:.12}", git::name(git));
                self.downloader.require_network(&what)?;
                task.phase(Phase::Fetching, format_args!("fetching {what}"));
                return git::snapshot(self.store, git, commit, fidelity)
                    .context(format_args!("fetching {what}"));
            }
            SourcePin::Url(download, sha256) => (
                self.downloader.fetch_one(download, Some(sha256), task)?,
                download::file_name(&download.url),
            ),
            SourcePin::Debian(_, file) => (
                self.containers.download_package(file, task)?,
                download::file_name(&file.file),
            ),
        };
        task.phase(Phase::Unpacking, format_args!("unpacking {name}"));
        unpack::snapshot(self.store, &blob, &name, fidelity)
    }
}

/// The download's SHA-256: the recipe's, else the lock's, else that of a fresh download.
pub fn pin_download(
    pins: &Pins,
    downloader: &Downloader,
    download: &Download,
    names: &[&str],
    task: &Task,
) -> Result<Digest> {
    if let Some(sha256) = download.sha256 {
        return Ok(sha256);
    }
    let name = download::file_name(&download.url);
    let request = PinRequest::new("download", &name, &without_credentials(&download.url))?;
    let resolve = || {
        let blob = downloader.fetch_one(download, None, task)?;
        unpack::verify(&downloader.store, &blob, &name)?;
        Ok(DownloadPin {
            sha256: blob.digest,
        })
    };
    Ok(pins.get_or(&request, names, resolve)?.sha256)
}

fn with_patches(source: &Source, pinned: SourcePin, content: Digest) -> Result<PinnedSource> {
    let patches: Vec<_> = source
        .patches
        .iter()
        .map(|path| patch::read(path))
        .collect::<Result<_>>()?;
    Ok(PinnedSource {
        input: SourceInput {
            content,
            patches: patches.iter().map(Digest::of).collect(),
        },
        pinned,
        patches,
        // A bundle's snapshot is what its build got, and a package or an image has no more to give.
        lfs: source.lfs
            && !matches!(
                source.origin,
                Origin::Stored(_) | Origin::Debian(_) | Origin::Image(_)
            ),
    })
}
