//! Lists the files of a local source. In a repository, git says which count.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use ignore::WalkBuilder;

use super::git;
use super::scan::Keep;
use crate::error::{Error, Result};
use crate::oci::EntryPath;
use crate::rt::process;

/// Absolute paths under `root`, of which some may be folders or be gone.
pub fn list(root: &Path, subdirs: &[EntryPath], keep: Keep) -> Result<Vec<PathBuf>> {
    let mut starts: Vec<PathBuf> = subdirs
        .iter()
        .map(|subdir| root.join(subdir.as_path()))
        .collect();
    if starts.is_empty() {
        starts.push(root.to_owned());
    }
    let mut paths = Vec::new();
    for start in starts {
        if !is_folder(&start) {
            paths.push(start);
        } else if keep != Keep::Unignored {
            paths.extend(everything(&start, keep)?);
        } else if start.ancestors().any(is_repository) {
            paths.extend(in_repository(&start)?);
        } else {
            paths.extend(outside_repository(root, &start)?);
        }
    }
    Ok(paths)
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir())
}

fn is_repository(folder: &Path) -> bool {
    folder.join(".git").is_file() || folder.join(".git/HEAD").exists()
}

fn walker(folder: &Path) -> WalkBuilder {
    let mut walker = WalkBuilder::new(folder);
    walker
        .standard_filters(false)
        .require_git(false)
        .filter_entry(|entry| entry.file_name() != ".git");
    walker
}

fn paths_of(walker: &WalkBuilder) -> Result<Vec<PathBuf>> {
    walker
        .build()
        .skip(1)
        .map(|entry| Ok(entry.map_err(Error::input)?.into_path()))
        .collect()
}

fn everything(folder: &Path, keep: Keep) -> Result<Vec<PathBuf>> {
    match keep {
        Keep::Everything => paths_of(WalkBuilder::new(folder).standard_filters(false)),
        _ => paths_of(&walker(folder)),
    }
}

/// What lies in `start`, less what the `.gitignore` files from `root` down leave out.
fn outside_repository(root: &Path, start: &Path) -> Result<Vec<PathBuf>> {
    let (found, repositories) = mpsc::channel();
    let (start, is_whole) = (start.to_owned(), start == root);
    let mut walker = walker(root);
    walker.git_ignore(true).filter_entry(move |entry| {
        let path = entry.path();
        let is_wanted = is_whole || path.starts_with(&start) || start.starts_with(path);
        if entry.file_name() == ".git" || !is_wanted {
            return false;
        }
        if entry.file_type().is_some_and(|kind| kind.is_dir()) && is_repository(path) {
            let _ = found.send(path.to_owned());
            return false;
        }
        true
    });
    let mut paths = paths_of(&walker)?;
    for repository in repositories.try_iter() {
        paths.extend(known_to_git(&repository)?);
    }
    Ok(paths)
}

fn in_repository(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = known_to_git(folder)?;
    let is_placeholder = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b".git") || name == ".keep")
    };
    // The recipe names this folder, so a rule from above that covers all of it does not count.
    if paths.iter().all(is_placeholder) && !is_repository(folder) {
        return outside_repository(folder, folder);
    }
    Ok(paths)
}

/// What `git add --all` would commit, here and in each repository within.
fn known_to_git(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut git = git::command(folder);
    git.args([
        "ls-files",
        "-z",
        "-t",
        "--stage",
        "--others",
        "--exclude-standard",
    ]);
    let listing = match process::output(&mut git) {
        Ok(listing) => listing,
        Err(error) => return without_git(folder, error),
    };
    let mut paths = Vec::new();
    for line in listing.split(|byte| *byte == 0) {
        let Some((name, is_nested)) = parse_line(line) else {
            continue;
        };
        let path = folder.join(OsStr::from_bytes(name));
        if is_nested && path != folder && is_folder(&path) {
            let nested = if is_repository(&path) {
                known_to_git(&path)
            } else {
                outside_repository(&path, &path)
            };
            paths.extend(nested?);
        } else if path != folder {
            paths.push(path);
        }
    }
    Ok(paths)
}

/// The name in `? NAME` or `H MODE OBJECT STAGE\tNAME`, and whether it is another repository.
fn parse_line(line: &[u8]) -> Option<(&[u8], bool)> {
    if let Some(untracked) = line.strip_prefix(b"? ") {
        let folder = untracked.strip_suffix(b"/");
        return Some((folder.unwrap_or(untracked), folder.is_some()));
    }
    let tab = memchr::memchr(b'\t', line)?;
    Some((&line[tab + 1..], line.get(2..)?.starts_with(b"160000 ")))
}

/// Lists a repository after git has failed. Fails if any file is ignored, because git may track it all the same.
fn without_git(folder: &Path, refusal: Error) -> Result<Vec<PathBuf>> {
    crate::rt::check_interrupt()?;
    let mut ignoring = walker(folder);
    ignoring
        .git_ignore(true)
        .git_exclude(true)
        .git_global(true)
        .parents(true);
    let unignored = paths_of(&ignoring)?;
    if unignored.len() == paths_of(&walker(folder))?.len() {
        return Ok(unignored);
    }
    let message = format!(
        "cannot tell which of the ignored files in {} git tracks: {refusal}",
        folder.display()
    );
    Err(refusal.reworded(message))
}
