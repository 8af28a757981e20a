//! Reads a folder of this machine into a tree, hashing only the files that may have changed.

use std::collections::{HashMap, HashSet};
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Stat, statat};

use super::own_output::HEAD_BYTES;
pub use super::own_output::{FOLDER_MARK, OwnOutput, UNFINISHED, is_signed, is_signed_file};
use super::{Snapshot, listing, snapshot};
use crate::error::{Context, Error, Result};
use crate::format::records::{Stamp, StatCache, Unchanged};
use crate::model::tree::{Leaf, Tree};
use crate::oci::{Blob, Digest, EntryPath, Hasher};
use crate::store::Store;

/// In nanoseconds.
const SECOND: i128 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    /// What git would commit: no ignored file and no empty folder.
    Unignored,
    /// Every file of a checkout.
    Files,
    /// Empty folders and hard links too.
    Everything,
}

/// As much of a file's `stat` as a scan needs. There may be hundreds of thousands.
struct FileStat {
    stamp: Stamp,
    mode: u32,
    /// The file's device, if it has hard links.
    device: Option<u64>,
}

impl From<Stat> for FileStat {
    fn from(stat: Stat) -> Self {
        let nanos = |seconds, nanos| i128::from(seconds) * SECOND + i128::from(nanos);
        let modified = nanos(stat.st_mtime, stat.st_mtime_nsec);
        let changed = nanos(stat.st_ctime, stat.st_ctime_nsec);
        Self {
            stamp: (stat.st_size.unsigned_abs(), stat.st_ino, modified, changed),
            mode: stat.st_mode,
            device: (stat.st_nlink > 1).then_some(stat.st_dev),
        }
    }
}

/// A folder or a single file, as it is now.
pub struct Scan {
    /// Where the paths start from.
    pub folder: PathBuf,
    is_folder: bool,
    keep: Keep,
    leaves_out_signed: bool,
    key: Digest,
    found: Vec<(EntryPath, FileStat)>,
    /// Nanoseconds since 1970, from before the first file was looked at.
    began: i128,
}

impl Scan {
    pub fn new(root: &Path, subdirs: &[EntryPath], keep: Keep) -> Result<Self> {
        let began = jiff::Timestamp::now().as_nanosecond();
        let name = EntryPath::new(root.file_name().unwrap_or_default().as_bytes())?;
        let real = fs_err::canonicalize(root).bad_input()?;
        let (folder, found) = if real.is_dir() {
            (real.clone(), walk(&real, subdirs, keep)?)
        } else {
            let stat = rustix::fs::stat(&real)
                .map_err(std::io::Error::from)
                .context(real.display())
                .bad_input()?;
            let folder = root.parent().unwrap_or(root);
            (folder.to_owned(), vec![(name, stat.into())])
        };
        let key = Digest::of([real.as_os_str().as_bytes(), &serde_json::to_vec(subdirs)?].concat());
        Ok(Self {
            folder,
            is_folder: real.is_dir(),
            keep,
            leaves_out_signed: false,
            key,
            found,
            began,
        })
    }

    /// Leaves out a file or a folder, if it is there.
    pub fn without(mut self, unwanted: &Path) -> Self {
        if let Ok(unwanted) = unwanted.canonicalize()
            && let Ok(unwanted) = unwanted.strip_prefix(&self.folder)
        {
            self.found.retain(|(path, _)| !path.is_within(unwanted));
        }
        self
    }

    /// Leaves out what rocstack has written. A signed file is known when it is read to be hashed, at no further cost.
    pub fn without_own_output(mut self) -> Self {
        if self.is_folder {
            let mut output = OwnOutput::under(&self.folder);
            self.found.retain(|(path, _)| !output.is_vouched_for(path));
            self.leaves_out_signed = true;
            // A file in this scan's stat cache is taken to be unsigned, so no other kind of scan may share it.
            self.key = Digest::of(format!("{} unsigned", self.key));
        }
        self
    }

    pub fn tree(&self, store: &Store) -> Result<Tree> {
        let mut cache: StatCache = store.records.get(&self.key).unwrap_or_default();
        let (tree, has_learnt) = self.hash(&mut cache)?;
        if store.is_writable() && has_learnt {
            cache.0.retain(|path, _| tree.0.contains_key(path));
            store.records.put(&self.key, &cache)?;
        }
        Ok(tree)
    }

    /// Snapshots the files, unless the store has them or is read-only, and returns their content digest.
    pub fn snapshot(mut self, store: &Store) -> Result<Digest> {
        let stamps = self.stamps();
        let last = store.records.get::<Unchanged>(&self.key);
        if let Some(last) = &last
            && Some(last.stamps) == stamps
            && snapshot::exists(store, &last.content)
        {
            return Ok(last.content);
        }
        let tree = self.tree(store)?;
        // Free the listing before another tree is loaded.
        self.found = Vec::new();
        let content = tree.content()?;
        if !store.is_writable() {
            return Ok(content);
        }
        if !snapshot::exists(store, &content) {
            let similar = last.and_then(|last| snapshot::find(store, &last.content));
            self.take(store, tree, similar.as_ref())?;
        }
        // With files too new for stamps, store a digest that never matches. The record still gives the next scan a
        // parent.
        let stamps = stamps.unwrap_or(Digest::of(""));
        store
            .records
            .put(&self.key, &Unchanged { stamps, content })?;
        Ok(content)
    }

    fn take(&self, store: &Store, tree: Tree, similar: Option<&Snapshot>) -> Result<Snapshot> {
        snapshot::take(store, tree, similar, |path| {
            fs_err::File::open(self.folder.join(path.as_path())).bad_input()
        })
    }

    /// `None` for a file so new that a second write, in the same tick of the file system's clock, would leave the same
    /// stamp.
    fn stamp(&self, stat: &FileStat) -> Option<Stamp> {
        let (.., changed) = stat.stamp;
        let tick = if changed % SECOND == 0 {
            2 * SECOND
        } else {
            SECOND / 50
        };
        (changed + tick < self.began).then_some(stat.stamp)
    }

    /// A digest of every name with its stamp.
    fn stamps(&self) -> Option<Digest> {
        let mut all = Hasher::default();
        all.update(&[self.keep as u8]);
        for (path, stat) in &self.found {
            let (size, inode, modified, changed) = self.stamp(stat)?;
            all.update(path.as_bytes());
            all.update(&[0]);
            let numbers = [size.into(), inode.into(), modified, changed];
            all.update(numbers.map(i128::to_le_bytes).as_flattened());
        }
        Some(all.blob().digest)
    }

    /// Hashes a file, unless it is to be left out for its signature.
    fn read(&self, file: &Path) -> std::io::Result<Option<Blob>> {
        let mut file = fs_err::File::open(file)?;
        let mut head = Vec::new();
        if self.leaves_out_signed {
            head.reserve(HEAD_BYTES as usize);
            file.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
            if is_signed(&head) {
                return Ok(None);
            }
        }
        Blob::of_reader(head.as_slice().chain(file)).map(Some)
    }

    /// Returns the tree, and whether anything was added to `cache`.
    fn hash(&self, cache: &mut StatCache) -> Result<(Tree, bool)> {
        let mut tree = Tree::default();
        let mut has_learnt = false;
        for (path, stat) in &self.found {
            let full = self.folder.join(path.as_path());
            let kind = FileType::from_raw_mode(stat.mode);
            let leaf = if kind.is_symlink() {
                let target = fs_err::read_link(&full).bad_input()?;
                Leaf::Link(target.into_os_string().into_vec())
            } else if kind.is_dir() {
                Leaf::Dir
            } else {
                let stamp = self.stamp(stat);
                let blob = match cache.0.get(path) {
                    Some((was @ (size, ..), digest)) if Some(*was) == stamp => Blob {
                        digest: *digest,
                        size: *size,
                    },
                    _ => {
                        let Some(blob) = self.read(&full).bad_input()? else {
                            continue;
                        };
                        if let Some(stamp) = stamp {
                            cache.0.insert(path.clone(), (stamp, blob.digest));
                            has_learnt = true;
                        }
                        blob
                    }
                };
                Leaf::file(blob, stat.mode)
            };
            tree.insert(path.clone(), leaf);
        }
        if self.keep == Keep::Everything {
            let mut inodes = HashMap::new();
            for (path, stat) in &self.found {
                let (_, inode, ..) = stat.stamp;
                inodes.extend(stat.device.map(|device| (path, (device, inode))));
            }
            tree.join_hard_links(|path| inodes.get(path).copied());
        }
        Ok((tree, has_learnt))
    }
}

/// Snapshots a folder that is about to be deleted.
pub fn snapshot_scratch(store: &Store, folder: &Path, keep: Keep) -> Result<Snapshot> {
    let scan = Scan::new(folder, &[], keep)?;
    scan.take(store, scan.hash(&mut StatCache::default())?.0, None)
}

pub fn tree_of_scratch(folder: &Path, keep: Keep) -> Result<Tree> {
    let scan = Scan::new(folder, &[], keep)?;
    Ok(scan.hash(&mut StatCache::default())?.0)
}

fn walk(root: &Path, subdirs: &[EntryPath], keep: Keep) -> Result<Vec<(EntryPath, FileStat)>> {
    if let Some(missing) = subdirs
        .iter()
        .find(|subdir| !root.join(subdir.as_path()).exists())
    {
        return Err(Error::input(format!("{} has no {missing}", root.display()))
            .help("a working tree stands in for the root of the source's repository"));
    }
    let paths = listing::list(root, subdirs, keep)?;
    let look = |paths: &&[PathBuf]| {
        let mut found = Vec::new();
        let mut open = None;
        for path in *paths {
            // From an open folder, the kernel has only one name to look up.
            let parent = path.parent().unwrap_or(root);
            let name = path.file_name().unwrap_or_default();
            let folder = match open
                .take()
                .filter(|(known, _)| *known == parent.as_os_str())
            {
                Some((_, folder)) => Ok(folder),
                None => std::fs::File::open(parent),
            };
            let stat = folder.and_then(|folder| {
                let stat = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW);
                open = Some((parent.as_os_str(), folder));
                Ok(stat?)
            });
            let stat = match stat {
                // git lists a tracked file that has been deleted.
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    continue;
                }
                stat => stat.context(path.display()).bad_input()?,
            };
            let kind = FileType::from_raw_mode(stat.st_mode);
            if kind.is_file() || kind.is_symlink() || kind.is_dir() && keep == Keep::Everything {
                found.push((
                    EntryPath::new(&path.as_os_str().as_bytes()[root.as_os_str().len()..])?,
                    FileStat::from(stat),
                ));
            }
        }
        Ok(found)
    };
    // For fewer files, more threads would only take the cores from an engine that is being asked at the same time.
    let chunks: Vec<_> = paths.chunks(4096).collect();
    let by_chunk = crate::rt::parallel(&chunks, 4, look)?;
    let mut found = Vec::with_capacity(paths.len());
    drop(paths);
    found.extend(by_chunk.into_iter().flatten());
    // git also lists the tracked files of a folder that has become a link.
    let links = found
        .iter()
        .filter(|(_, stat)| FileType::from_raw_mode(stat.mode).is_symlink());
    let links: HashSet<EntryPath> = links.map(|(path, _)| path.clone()).collect();
    if !links.is_empty() {
        found.retain(|(path, _)| !path.ancestors().any(|folder| links.contains(&folder)));
    }
    Ok(found)
}
