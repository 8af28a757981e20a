//! Reads a folder of this machine into a tree, hashing only the files that may have changed.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::tree::{Leaf, Snapshot, Tree};
use crate::error::{Context, Error, Result};
use crate::oci::{Blob, Digest, EntryPath};
use crate::store::{Record, Store};

#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    /// What git would commit: no ignored file and no empty folder.
    Unignored,
    /// Every file of a checkout.
    Files,
    /// Empty folders too.
    Everything,
}

/// Size, inode, modification time and change time. No program can set the last, so an edit that
/// keeps the size and restores the time still shows.
type Stamp = (u64, u64, i128, i128);

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct StatCache(HashMap<EntryPath, (Stamp, Digest)>);

impl Record for StatCache {
    const KIND: &'static str = "stats";
}

/// Snapshots a folder or a single file.
pub fn snapshot(store: &Store, root: &Path, subdirs: &[EntryPath], keep: Keep) -> Result<Digest> {
    let (folder, tree) = tree(store, root, subdirs, keep)?;
    self::keep(store, &folder, tree)
}

/// Snapshots a tree of `folder`, unless the store has it or is read-only.
pub fn keep(store: &Store, folder: &Path, tree: Tree) -> Result<Digest> {
    let content = tree.content()?;
    if store.is_writable() && Snapshot::find(store, &content).is_none() {
        take(store, folder, tree)?;
    }
    Ok(content)
}

/// Snapshots a folder that is about to be deleted.
pub fn snapshot_scratch(store: &Store, folder: &Path, keep: Keep) -> Result<Snapshot> {
    let (tree, _) = hash(folder, walk(folder, &[], keep)?, &StatCache::default())?;
    take(store, folder, tree)
}

fn take(store: &Store, folder: &Path, tree: Tree) -> Result<Snapshot> {
    Snapshot::take(store, tree, |path| fs_err::File::open(folder.join(path.as_path())).bad_input())
}

/// The tree at `root`, and the folder that its paths start from.
pub fn tree(store: &Store, root: &Path, subdirs: &[EntryPath], keep: Keep) -> Result<(PathBuf, Tree)> {
    let name = EntryPath::new(root.file_name().unwrap_or_default().as_bytes())?;
    let real = fs_err::canonicalize(root).bad_input()?;
    let (folder, found) = if real.is_dir() {
        (real.clone(), walk(&real, subdirs, keep)?)
    } else {
        (root.parent().unwrap_or(root).to_owned(), vec![(name, fs_err::metadata(&real).bad_input()?)])
    };
    let key = Digest::of([real.as_os_str().as_bytes(), &serde_json::to_vec(subdirs)?].concat());
    let known = store.get::<StatCache>(&key).unwrap_or_default();
    let (tree, cache) = hash(&folder, found, &known)?;
    if store.is_writable() && cache != known {
        store.put(&key, &cache)?;
    }
    Ok((folder, tree))
}

fn walk(root: &Path, subdirs: &[EntryPath], keep: Keep) -> Result<Vec<(EntryPath, Metadata)>> {
    if let Some(missing) = subdirs.iter().find(|subdir| !root.join(subdir.as_path()).exists()) {
        return Err(Error::input(format!("{} has no {missing}", root.display()))
            .help("a working tree stands in for the root of the source's repository"));
    }
    let ignoring = keep == Keep::Unignored;
    let in_repository = ignoring && root.ancestors().any(|folder| folder.join(".git").exists());
    let wanted: Vec<PathBuf> = subdirs.iter().map(|subdir| root.join(subdir.as_path())).collect();
    let is_wanted = move |path: &Path| {
        wanted.is_empty() || wanted.iter().any(|dir| path.starts_with(dir) || dir.starts_with(path))
    };
    let mut walker = ignore::WalkBuilder::new(root);
    // A user's global ignore file is not read: it would make the key depend on who builds.
    walker.standard_filters(false).git_ignore(ignoring).git_exclude(ignoring);
    walker.parents(in_repository).require_git(in_repository);
    let enter = is_wanted.clone();
    walker.filter_entry(move |entry| {
        (keep == Keep::Everything || entry.file_name() != ".git") && enter(entry.path())
    });

    let mut paths = Vec::new();
    for entry in walker.build().skip(1) {
        paths.push(entry.map_err(|error| Error::input(error.to_string()))?.into_path());
    }
    if in_repository {
        paths.extend(
            tracked_though_ignored(root)
                .into_iter()
                .filter(|path| is_wanted(path) && path.symlink_metadata().is_ok()),
        );
    }
    let mut found = Vec::new();
    for path in paths {
        let metadata = fs_err::symlink_metadata(&path).bad_input()?;
        if metadata.is_file() || metadata.is_symlink() || metadata.is_dir() && keep == Keep::Everything {
            found.push((
                EntryPath::new(path.strip_prefix(root).unwrap_or(&path).as_os_str().as_bytes())?,
                metadata,
            ));
        }
    }
    Ok(found)
}

/// Files that were added by force. A commit has them, so its working tree must too.
fn tracked_though_ignored(root: &Path) -> Vec<PathBuf> {
    let mut git = Command::new("git");
    git.arg("-C").arg(root).args(["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]);
    let listing = crate::rt::process::output(&mut git).unwrap_or_default();
    listing
        .split(|b| *b == 0)
        .filter(|path| !path.is_empty())
        .map(|path| root.join(std::ffi::OsStr::from_bytes(path)))
        .collect()
}

fn hash(root: &Path, found: Vec<(EntryPath, Metadata)>, known: &StatCache) -> Result<(Tree, StatCache)> {
    let now = jiff::Timestamp::now().as_nanosecond();
    let (mut tree, mut cache) = (Tree::default(), StatCache::default());
    for (path, metadata) in found {
        let full = root.join(path.as_path());
        let leaf = if metadata.is_symlink() {
            Leaf::Link(fs_err::read_link(&full).bad_input()?.into_os_string().into_vec())
        } else if metadata.is_dir() {
            Leaf::Dir
        } else {
            let nanos = |seconds: i64, nanos: i64| i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
            let changed = nanos(metadata.ctime(), metadata.ctime_nsec());
            let stamp =
                (metadata.len(), metadata.ino(), nanos(metadata.mtime(), metadata.mtime_nsec()), changed);
            let blob = match known.0.get(&path) {
                Some((was, digest)) if *was == stamp => Blob { digest: *digest, size: metadata.len() },
                _ => fs_err::File::open(&full).and_then(Blob::of_reader).bad_input()?,
            };
            // A second write within one tick of the file system's clock would leave the same stamp.
            let tick = if metadata.ctime_nsec() == 0 { 2_000_000_000 } else { 20_000_000 };
            if changed + tick < now {
                cache.0.insert(path.clone(), (stamp, blob.digest));
            }
            Leaf::file(blob, metadata.mode())
        };
        tree.insert(path, leaf);
    }
    Ok((tree, cache))
}
