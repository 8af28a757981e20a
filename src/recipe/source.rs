//! Resolves a layer's sources.

use std::path::PathBuf;
use std::str::FromStr;

use super::model::{Download, GitSource, Origin, Source};
use super::scope::{Scope, boolean, word};
use super::values::{List, Text, items};
use super::written;
use crate::error::Result;
use crate::model::Name;
use crate::oci::{Digest, EntryPath};
use crate::text::without_credentials;

pub fn resolve(
    scope: &Scope<'_>,
    name: &Text,
    written: &written::Source,
) -> Result<(Name, Source)> {
    let position = scope.position(name);
    let is_url = written.url.is_some();
    let is_git = written.git.is_some();
    for (key, is_given, kind, is_of_kind) in [
        ("sha256", written.sha256.is_some(), "url", is_url),
        ("rev", written.rev.is_some(), "git", is_git),
        ("submodules", written.submodules.is_some(), "git", is_git),
        ("subdirs", written.subdirs.is_some(), "git", is_git),
    ] {
        if is_given && !is_of_kind {
            return Err(position.error(format!("`{key}` belongs to a `{kind}` source")));
        }
    }
    let origin = match (&written.path, &written.url, &written.git, &written.debian) {
        // The path's existence is checked later, because `--source` may replace it.
        (Some(path), None, None, None) => Origin::Path {
            root: scope.path(&scope.text(path)?),
            subdirs: Vec::new(),
        },
        (None, Some(urls), None, None) => {
            Origin::Url(download(scope, name, urls, &written.sha256)?)
        }
        (None, None, Some(url), None) => Origin::Git(git(scope, url, written)?),
        (None, None, None, Some(package)) => Origin::Debian(scope.read(package, word)?),
        _ => {
            return Err(
                position.error("a source has exactly one of `path`, `url`, `git` and `debian`")
            );
        }
    };
    let patches = items(&written.patches)
        .iter()
        .map(|patch| existing(scope, patch))
        .collect::<Result<_>>()?;
    let name = scope.read(name, Name::from_str)?;
    let source = Source {
        position,
        origin,
        patches,
        lfs: scope.maybe(&written.lfs, boolean)?.unwrap_or(true),
    };
    Ok((name, source))
}

fn git(scope: &Scope<'_>, url: &Text, written: &written::Source) -> Result<GitSource> {
    let mut subdirs = scope.each(&written.subdirs, |text| EntryPath::new(text))?;
    subdirs.sort();
    subdirs.dedup_by(|later, earlier| later.is_within(earlier.as_path()));
    subdirs.retain(|subdir| !subdir.is_root());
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
        subdirs,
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
    let optional_digest = |text: &str| {
        (!text.is_empty())
            .then(|| Digest::from_str(text))
            .transpose()
    };
    Ok(Download {
        url: urls
            .next()
            .unwrap_or_else(|| Err(scope.error(owner, "the list of URLs is empty")))?,
        mirrors: urls.collect::<Result<_>>()?,
        sha256: scope.maybe(sha256, optional_digest)?.flatten(),
    })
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
