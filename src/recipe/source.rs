//! Resolves a layer's sources.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::model::{Download, GitSource, ImageSource, Origin, Source};
use super::scope::{Scope, boolean, word};
use super::values::{List, Text, items};
use super::{fetch, written};
use crate::error::{Error, Result};
use crate::model::Name;
use crate::oci::{Digest, EntryPath};
use crate::text::without_credentials;

pub fn resolve(
    scope: &Scope<'_>,
    name: &Text,
    written: &written::Source,
) -> Result<(Name, Source)> {
    let position = scope.position(name);
    let kinds = [
        ("path", written.path.is_some()),
        ("url", written.url.is_some()),
        ("git", written.git.is_some()),
        ("debian", written.debian.is_some()),
        ("image", written.image.is_some()),
        ("fetch", written.fetch.is_some()),
    ];
    let is_one_of = |names: &[&str]| names.iter().any(|name| kinds.contains(&(name, true)));
    for (key, is_given, owners) in [
        ("sha256", written.sha256.is_some(), &["url"][..]),
        ("rev", written.rev.is_some(), &["git"]),
        ("submodules", written.submodules.is_some(), &["git"]),
        ("subdirs", written.subdirs.is_some(), &["git", "image"]),
        ("secrets", written.secrets.is_some(), &["fetch"]),
        ("reads", written.reads.is_some(), &["fetch"]),
    ] {
        if is_given && !is_one_of(owners) {
            let owners = owners.join("` or `");
            return Err(position.error(format!("`{key}` belongs to a `{owners}` source")));
        }
    }
    let not_one_kind = || {
        position.error(
            "a source has exactly one of `path`, `url`, `git`, `debian`, `image` and `fetch`",
        )
    };
    if kinds.iter().filter(|(_, is_given)| *is_given).count() > 1 {
        return Err(not_one_kind());
    }
    let own_name = scope.read(name, Name::from_str)?;
    let origin = if let Some(path) = &written.path {
        // The path's existence is checked later, because `--source` may replace it.
        Origin::Path {
            root: scope.path(&scope.text(path)?),
            subdirs: Vec::new(),
        }
    } else if let Some(urls) = &written.url {
        Origin::Url(download(scope, name, urls, &written.sha256)?)
    } else if let Some(url) = &written.git {
        Origin::Git(git(scope, url, written)?)
    } else if let Some(package) = &written.debian {
        Origin::Debian(scope.read(package, word)?)
    } else if let Some(reference) = &written.image {
        Origin::Image(ImageSource {
            reference: scope.read(reference, image)?,
            subdirs: subdirs(scope, written)?,
        })
    } else if let Some(script) = &written.fetch {
        Origin::Fetch(fetch::resolve(scope, &own_name, script, written)?)
    } else {
        return Err(not_one_kind());
    };
    let mut source = Source::new(position, origin);
    source.lfs = scope.maybe(&written.lfs, boolean)?.unwrap_or(true);
    for item in items(&written.patches) {
        source.patches.extend(patches(scope, item)?);
    }
    Ok((own_name, source))
}

/// The file that an item names, or the files that it matches in the order of their names.
fn patches(scope: &Scope<'_>, item: &Text) -> Result<Vec<PathBuf>> {
    let text = scope.text(item)?;
    if !text.contains(['*', '?', '[']) || scope.path(&text).is_file() {
        return Ok(vec![existing(scope, item)?]);
    }
    let folder = glob::Pattern::escape(&scope.readable(&scope.path(""))?.to_string_lossy());
    let pattern = Path::new(&folder).join(&text);
    // As in a shell, `*` passes over hidden files, such as an editor's.
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let found = glob::glob_with(&pattern.to_string_lossy(), options);
    let mut files = Vec::new();
    for path in found.map_err(|why| scope.error(item, why.msg))? {
        files.push(path.map_err(|why| scope.error(item, why))?);
    }
    files.retain(|path| !path.is_dir());
    if files.is_empty() {
        return Err(scope
            .error(
                item,
                format!("no file matches {}", scope.path(&text).display()),
            )
            .help("a path is relative to the file that says it"));
    }
    Ok(files)
}

fn subdirs(scope: &Scope<'_>, written: &written::Source) -> Result<Vec<EntryPath>> {
    let mut subdirs = scope.each(&written.subdirs, |text| EntryPath::new(text))?;
    subdirs.sort();
    subdirs.dedup_by(|later, earlier| later.is_within(earlier.as_path()));
    subdirs.retain(|subdir| !subdir.is_root());
    Ok(subdirs)
}

/// An image's reference.
pub fn image(text: &str) -> Result<String> {
    crate::oci::registry::parse(text).map(|_| text.to_owned())
}

fn git(scope: &Scope<'_>, url: &Text, written: &written::Source) -> Result<GitSource> {
    let url = scope.text(url)?;
    // As for git, a colon before the first slash means another machine.
    let is_remote = url
        .split('/')
        .next()
        .is_some_and(|start| start.contains(':'));
    Ok(GitSource {
        url: if is_remote {
            url
        } else {
            std::path::absolute(scope.path(&url))?.display().to_string()
        },
        rev: scope
            .maybe(&written.rev, word)?
            .unwrap_or_else(|| "HEAD".to_owned()),
        subdirs: subdirs(scope, written)?,
        submodules: scope.maybe(&written.submodules, boolean)?.unwrap_or(false),
    })
}

/// The error for an empty list of URLs points at `owner`.
pub fn download(
    scope: &Scope<'_>,
    owner: &Text,
    urls: &List,
    sha256: &Option<Text>,
) -> Result<Download> {
    let mut urls = urls.items().iter().map(|text| scope.read(text, url));
    Ok(Download {
        url: urls
            .next()
            .unwrap_or_else(|| Err(scope.error(owner, "the list of URLs is empty")))?,
        mirrors: urls.collect::<Result<_>>()?,
        sha256: digest(scope, sha256)?,
    })
}

/// A `sha256`, which may be empty so that a param can leave it to the lock.
fn digest(scope: &Scope<'_>, sha256: &Option<Text>) -> Result<Option<Digest>> {
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose();
    Ok(scope.maybe::<_, Error>(sha256, unless_empty)?.flatten())
}

pub fn url(text: &str) -> Result<String, String> {
    match reqwest::Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https" | "file") => Ok(url.into()),
        Err(_) if without_credentials(text) != text => Err(format!(
            "the login of `{}` cannot be read: write a `/`, `?` or `#` in it as %2F, %3F or %23",
            without_credentials(text)
        )),
        _ => Err(format!(
            "`{}` is not an http, https or file URL",
            without_credentials(text)
        )),
    }
}

/// A file that must be there, named relative to the scope's file.
pub fn existing(scope: &Scope<'_>, text: &Text) -> Result<PathBuf> {
    let path = scope.path(&scope.text(text)?);
    if path.is_file() {
        return Ok(path);
    }
    Err(scope
        .error(text, format!("there is no file {}", path.display()))
        .help("a path is relative to the file that says it"))
}
