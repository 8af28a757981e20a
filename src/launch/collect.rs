//! Copies files out of a container. A link comes out as a copy of its file, so nothing can land outside the
//! folder.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Kind, Result};
use crate::oci::EntryPath;
use crate::oci::tar::{self, Entry, Node};
use crate::runtime::Container;
use crate::text::size;

/// Copies what is in a container's `source` folder into `folder`. Returns the files written.
pub fn collect_folder(
    container: &dyn Container,
    source: &str,
    folder: &Path,
) -> Result<Vec<PathBuf>> {
    let names = copy(container, &format!("{source}/."), folder, |_| true)?;
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

/// Copies the files, folders and globs of `patterns` into `folder`, and returns the files written for each.
/// Each match keeps only its own name. If two names clash, all keep their whole paths.
pub fn collect_artifacts(
    container: &dyn Container,
    patterns: &[String],
    folder: &Path,
) -> Result<Vec<Result<Vec<PathBuf>>>> {
    fs_err::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    let mut matches = Vec::new();
    for (index, pattern) in patterns.iter().enumerate() {
        let into = staging.path().join(index.to_string());
        matches.push(fetch(container, pattern, &into));
    }
    let has_clash = have_clashing_names(matches.iter().flatten());
    let files = matches
        .into_iter()
        .map(|found| found?.move_to(folder, has_clash))
        .collect();
    drop(staging);
    // Remove the folder if it is empty.
    let _ = std::fs::remove_dir(folder);
    Ok(files)
}

/// The files that one pattern matches.
struct Matched {
    /// Where the files have been copied to.
    staging: PathBuf,
    /// The container's folder that `names` start from, without its first slash.
    origin: PathBuf,
    names: Vec<PathBuf>,
}

impl Matched {
    fn move_to(&self, folder: &Path, keeps_whole_paths: bool) -> Result<Vec<PathBuf>> {
        let folder = if keeps_whole_paths {
            &folder.join(&self.origin)
        } else {
            folder
        };
        let mut files = Vec::new();
        for name in &self.names {
            let file = folder.join(name);
            fs_err::create_dir_all(file.parent().unwrap_or(folder))?;
            fs_err::rename(self.staging.join(name), &file)?;
            files.push(file);
        }
        Ok(files)
    }
}

fn have_clashing_names<'a>(matches: impl Iterator<Item = &'a Matched>) -> bool {
    let mut origins = BTreeMap::new();
    for Matched { origin, names, .. } in matches {
        for top in names.iter().filter_map(|name| name.iter().next()) {
            if *origins.entry(top).or_insert(origin) != origin {
                return true;
            }
        }
    }
    false
}

fn fetch(container: &dyn Container, pattern: &str, folder: &Path) -> Result<Matched> {
    let pattern = pattern.trim_end_matches('/');
    if let Some(at) = pattern.find(['*', '?', '[', '{']) {
        let (root, rest) = pattern.split_at(pattern[..at].rfind('/').unwrap_or(0));
        let glob = globset::GlobBuilder::new(rest.trim_start_matches('/'))
            .literal_separator(true)
            .build();
        let glob = glob.map_err(Error::input)?.compile_matcher();
        let matches = |path: &EntryPath| {
            path.as_path()
                .ancestors()
                .any(|path| path != "" && glob.is_match(path))
        };
        return Ok(Matched {
            staging: folder.to_owned(),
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
        let source = format!("{pattern}/.");
        let inner = copy(container, &source, &folder.join(&name), |_| true)?;
        names = inner.iter().map(|inner| name.join(inner)).collect();
    }
    Ok(Matched {
        staging: folder.to_owned(),
        origin,
        names,
    })
}

/// A relative path with no `..` in it.
fn normal(path: &str) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => {
                normal.pop();
            }
            _ => {}
        }
    }
    normal
}

/// Unpacks the wanted files under `source`, and returns their names. If there is no `source`, there are none.
fn copy(
    container: &dyn Container,
    source: &str,
    folder: &Path,
    is_wanted: impl Fn(&EntryPath) -> bool,
) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    // An archive has a hard-linked file's content only under its first name.
    let mut hard_links: BTreeMap<EntryPath, Vec<PathBuf>> = BTreeMap::new();
    let mut symlinks = Vec::new();
    read_archive(container, source, |path, entry, content| {
        if !is_wanted(&path) {
            return Ok(());
        }
        let name = path.as_path().to_owned();
        match entry.node {
            Node::File { .. } => {
                write_file(&folder.join(&name), content)?;
                names.push(name);
            }
            Node::HardLink(first) => {
                hard_links
                    .entry(first)
                    .or_default()
                    .push(folder.join(&name));
                names.push(name);
            }
            Node::Symlink(target) => symlinks.push((name, target)),
            _ => {}
        }
        Ok(())
    })?;
    if !hard_links.is_empty() {
        read_archive(container, source, |path, _, content| {
            if let Some([one, others @ ..]) = hard_links.get(&path).map(Vec::as_slice) {
                write_file(one, content)?;
                for other in others {
                    write_file(other, &mut fs_err::File::open(one)?)?;
                }
            }
            Ok(())
        })?;
    }
    let archive_root = Path::new(source.rsplit_once('/').map_or("/", |(parent, _)| parent));
    for (name, target) in symlinks {
        let link = archive_root.join(&name);
        if copy_linked_file(container, link, target, &folder.join(&name))? {
            names.push(name);
        }
    }
    Ok(names)
}

/// Copies the file that the link at `path` leads to. Returns false if it leads to anything else.
fn copy_linked_file(
    container: &dyn Container,
    mut path: PathBuf,
    mut target: Vec<u8>,
    file: &Path,
) -> Result<bool> {
    const MAX_HOPS: usize = 8;

    for _ in 0..MAX_HOPS {
        path.pop();
        path.push(&*String::from_utf8_lossy(&target));
        path = Path::new("/").join(normal(&path.to_string_lossy()));
        let mut archive = match container.archive(&path.to_string_lossy()) {
            Err(error) if error.kind == Kind::Missing => return Ok(false),
            archive => ::tar::Archive::new(archive?),
        };
        // Only the first entry is read, for the link may lead to a huge folder.
        let mut entry = match archive.entries()?.next().transpose().map_err(Error::from) {
            Ok(Some(entry)) => entry,
            Err(error) if error.kind != Kind::Missing => return Err(error),
            _ => return Ok(false),
        };
        let kind = entry.header().entry_type();
        if kind.is_file() {
            write_file(file, &mut entry)?;
        }
        match entry.link_name_bytes() {
            Some(next) if kind.is_symlink() => target = next.into_owned(),
            _ => return Ok(kind.is_file()),
        }
    }
    Ok(false)
}

/// Reads a plain file of at most `limit` bytes. Returns its modification time in seconds, and its content.
pub fn read_file(
    container: &dyn Container,
    path: &str,
    limit: u64,
) -> Result<Option<(u64, Vec<u8>)>> {
    let read = || {
        let mut archive = ::tar::Archive::new(container.archive(path)?);
        let Some(mut entry) = archive.entries()?.next().transpose()? else {
            return Ok(None);
        };
        if !entry.header().entry_type().is_file() || entry.size() > limit {
            return Err(Error::input(format!(
                "{path} is not a plain file of at most {}",
                size(limit)
            )));
        }
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes)?;
        Ok(Some((entry.header().mtime()?, bytes)))
    };
    match read() {
        Err(error) if error.kind == Kind::Missing => Ok(None),
        read => read,
    }
}

/// Visits each entry under `path`. If there is no such path, there are none.
pub fn read_archive(
    container: &dyn Container,
    path: &str,
    visit: impl FnMut(EntryPath, Entry, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    match container
        .archive(path)
        .and_then(|archive| tar::read(archive, visit))
    {
        Err(error) if error.kind == Kind::Missing => Ok(()),
        read => read,
    }
}

fn write_file(file: &Path, content: &mut dyn Read) -> Result<()> {
    fs_err::create_dir_all(file.parent().unwrap_or(file))?;
    std::io::copy(content, &mut fs_err::File::create(file)?)?;
    Ok(())
}
