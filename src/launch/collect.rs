//! Copies files out of a container. Links are not made, so nothing can land outside the folder.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::cluster::Enclosure;
use crate::error::{Error, Kind, Result};
use crate::oci::EntryPath;
use crate::oci::tar::{self, Node};

/// Copies what is in a container's `source` folder into `folder`. Returns the files written.
pub fn collect_folder(container: &dyn Enclosure, source: &str, folder: &Path) -> Result<Vec<PathBuf>> {
    let names = copy(container, &format!("{source}/."), folder, |_| true)?;
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

/// Copies the files, folders and globs of `patterns` into `folder`, and returns the files written for each.
/// They go by their own names. If two of those clash, all go by their whole paths.
pub fn collect_artifacts(
    container: &dyn Enclosure,
    patterns: &[String],
    folder: &Path,
) -> Result<Vec<Result<Vec<PathBuf>>>> {
    fs_err::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    let stage = |index: usize| staging.path().join(index.to_string());
    let found: Vec<Result<Found>> = patterns
        .iter()
        .enumerate()
        .map(|(index, pattern)| fetch(container, pattern, &stage(index)))
        .collect();

    let mut origins = BTreeMap::new();
    let mut has_clash = false;
    for Found { origin, names } in found.iter().flatten() {
        for top in names.iter().filter_map(|name| name.iter().next()) {
            has_clash |= *origins.entry(top).or_insert(origin) != origin;
        }
    }
    let place = |index: usize, Found { origin, names }: &Found| {
        let mut files = Vec::new();
        for name in names {
            let file = if has_clash { folder.join(origin).join(name) } else { folder.join(name) };
            fs_err::create_dir_all(file.parent().unwrap_or(folder))?;
            fs_err::rename(stage(index).join(name), &file)?;
            files.push(file);
        }
        Ok(files)
    };
    let files =
        found.iter().enumerate().map(|(index, found)| place(index, found.as_ref().map_err(Clone::clone)?));
    let files = files.collect();
    drop(staging);
    // This fails unless nothing was found.
    let _ = std::fs::remove_dir(folder);
    Ok(files)
}

struct Found {
    /// The container's folder that `names` start from, without its first slash.
    origin: PathBuf,
    names: Vec<PathBuf>,
}

fn fetch(container: &dyn Enclosure, pattern: &str, folder: &Path) -> Result<Found> {
    let pattern = pattern.trim_end_matches('/');
    if let Some(at) = pattern.find(['*', '?', '[', '{']) {
        let (root, rest) = pattern.split_at(pattern[..at].rfind('/').unwrap_or(0));
        let glob = globset::GlobBuilder::new(rest.trim_start_matches('/')).literal_separator(true).build();
        let glob = glob.map_err(Error::input)?.compile_matcher();
        let matches =
            |path: &EntryPath| path.as_path().ancestors().any(|path| path != "" && glob.is_match(path));
        return Ok(Found {
            origin: normal(root),
            names: copy(container, &format!("{root}/."), folder, matches)?,
        });
    }
    let mut origin = normal(pattern);
    let mut names = copy(container, pattern, folder, |_| true)?;
    let name = PathBuf::from(origin.file_name().unwrap_or_default());
    origin.pop();
    if names.is_empty() {
        // "LINK/." follows a link to a folder, such as bazel-testlogs.
        let inner = copy(container, &format!("{pattern}/."), &folder.join(&name), |_| true)?;
        names = inner.iter().map(|inner| name.join(inner)).collect();
    }
    Ok(Found { origin, names })
}

/// A relative path with no `..` in it.
fn normal(path: &str) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}

/// Unpacks the wanted files of the archive of `source`, and returns their names. If there is none, there are none.
fn copy(
    container: &dyn Enclosure,
    source: &str,
    folder: &Path,
    is_wanted: impl Fn(&EntryPath) -> bool,
) -> Result<Vec<PathBuf>> {
    let create = |name: &EntryPath| {
        let file = folder.join(name.as_path());
        fs_err::create_dir_all(file.parent().unwrap_or(folder))?;
        fs_err::File::create(file)
    };
    let mut names = Vec::new();
    // An archive has a hard-linked file's content only under its first name.
    let mut other_names: BTreeMap<EntryPath, Vec<EntryPath>> = BTreeMap::new();
    let read = container.archive(source).and_then(|archive| {
        tar::read(archive, |path, entry, content| {
            match entry.node {
                _ if !is_wanted(&path) => return Ok(()),
                Node::File { .. } => drop(std::io::copy(content, &mut create(&path)?)?),
                Node::HardLink(first) => other_names.entry(first).or_default().push(path.clone()),
                _ => return Ok(()),
            }
            names.push(path.as_path().to_owned());
            Ok(())
        })
    });
    match read {
        Err(error) if error.kind == Kind::Missing => return Ok(Vec::new()),
        read => read?,
    }
    if !other_names.is_empty() {
        tar::read(container.archive(source)?, |path, _, content| {
            let Some((one, others)) = other_names.get(&path).and_then(|names| names.split_first()) else {
                return Ok(());
            };
            std::io::copy(content, &mut create(one)?)?;
            for other in others {
                std::io::copy(&mut fs_err::File::open(folder.join(one.as_path()))?, &mut create(other)?)?;
            }
            Ok(())
        })?;
    }
    Ok(names)
}
