//! A layer's `pip`: its lines, and the sources and keys that they imply.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::model::{GitSource, Layer, Origin, Source};
use super::parse::MAX_BYTES;
use super::requirements::{self, Files, is_plain};
use super::scope::{Scope, shell_variables, word};
use super::values::List;
use crate::error::{Error, Position, Result, suggest};
use crate::model::Name;
use crate::rt::file::read_text;
use crate::text::shell_words;

/// Starts the name of a source that stands for a path or a repository in `pip`.
const IMPLIED: &str = "pip.";

pub fn is_implied_source(name: &Name) -> bool {
    name.as_str().starts_with(IMPLIED)
}

/// The lines, with the files beside the recipe read. Each path or repository that they name is added to `sources`.
pub(super) fn lines(
    scope: &Scope<'_>,
    list: &List,
    sources: &mut IndexMap<Name, Source>,
) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for item in list.items() {
        let position = scope.position(item);
        let mut files = BesideRecipe {
            scope,
            position: &position,
            sources,
        };
        let flat = requirements::flatten(&scope.text(item)?, &scope.path(""), &mut files);
        lines.extend(flat.map_err(|error| error.at(&position))?);
    }
    // The order of indexes means something, and that of names does not.
    if lines.iter().all(|line| is_plain(line)) {
        lines.sort();
        lines.dedup();
    }
    Ok(lines)
}

struct BesideRecipe<'a> {
    scope: &'a Scope<'a>,
    position: &'a Position,
    sources: &'a mut IndexMap<Name, Source>,
}

impl BesideRecipe<'_> {
    /// Returns the source's folder in the build.
    fn add(&mut self, origin: Origin, keeps_ignored: bool) -> Result<String> {
        let name = format!("{IMPLIED}{}", self.sources.len() + 1);
        let source = Source {
            keeps_ignored,
            ..Source::new(self.position.clone(), origin)
        };
        self.sources
            .insert(name.parse().map_err(Error::input)?, source);
        Ok(format!("/src/{name}"))
    }

    /// A recipe that is itself under /src has its own files there.
    fn is_in_a_source(&self, path: &Path) -> bool {
        let beside = self.scope.path("");
        path.starts_with("/src")
            && !(beside.starts_with("/src") && path.starts_with(beside) && path.exists())
    }
}

impl Files for BesideRecipe<'_> {
    fn read(&mut self, path: &Path) -> Result<Option<String>> {
        if self.is_in_a_source(path) {
            return Ok(None);
        }
        let text = read_text(self.scope.readable(path)?, 8 * MAX_BYTES as u64)?;
        self.scope.budget.spend(text.len())?;
        Ok(Some(text))
    }

    fn place(&mut self, path: &Path) -> Result<String> {
        if self.is_in_a_source(path) {
            return Ok(path.display().to_string());
        }
        if !self.scope.readable(path)?.exists() {
            return Err(
                Error::input(format!("there is no file or folder {}", path.display()))
                    .help("a path is relative to the recipe; a file in a source is /src/NAME/FILE"),
            );
        }
        let is_project = ["pyproject.toml", "setup.py"].map(|file| path.join(file).exists());
        let origin = Origin::Path {
            root: path.to_owned(),
            subdirs: Vec::new(),
        };
        let folder = self.add(origin, !is_project.contains(&true))?;
        Ok(match path.file_name().filter(|_| path.is_file()) {
            Some(file) => format!("{folder}/{}", file.display()),
            None => folder,
        })
    }

    fn checkout(&mut self, url: &str, rev: &str) -> Result<String> {
        let git = GitSource {
            url: url.to_owned(),
            rev: word(rev).map_err(Error::input)?,
            subdirs: Vec::new(),
            submodules: true,
        };
        self.add(Origin::Git(git), false)
    }
}

/// The source that a line names, and the path within it.
pub fn path_in(line: &str) -> Option<(Name, PathBuf)> {
    let start = match line.find("file:///src/") {
        Some(start) => start,
        None => line.starts_with("/src/").then_some(0)?,
    };
    let word = line[start..].split([' ', '#', ';', '[']).next()?;
    let path = requirements::local_path(word)?;
    let mut parts = path.strip_prefix("/src").ok()?.iter();
    let name = parts.next()?.to_str()?.parse().ok()?;
    Some((name, parts.as_path().to_owned()))
}

pub fn sources_in(lines: &[String]) -> BTreeSet<Name> {
    let paths = lines.iter().filter_map(|line| path_in(line));
    paths.map(|(name, _)| name).collect()
}

/// Refuses a source that the layer lacks, and a secret that pip would not put in.
pub(super) fn check(layer: &Layer) -> Result<()> {
    for name in sources_in(&layer.pip) {
        if !layer.sources.contains_key(&name) {
            let message = format!("`pip` names /src/{name}, but the layer has no such source");
            let help = suggest(name.as_str(), layer.sources.keys());
            return Err(layer.position.error(message).help(help));
        }
    }
    for line in &layer.pip {
        let is_secret = |name: &&str| layer.secrets.iter().any(|secret| secret == name);
        for name in shell_variables(line).filter(is_secret) {
            if !line.contains(&format!("${{{name}}}")) || name != name.to_uppercase() {
                let message = format!("pip would not put the secret {name} in");
                let help = format!(
                    "write ${{{}}}, with braces and capitals",
                    name.to_uppercase()
                );
                return Err(layer.position.error(message).help(help));
            }
        }
    }
    Ok(())
}

/// Puts the virtual environment on the search paths, so that its wheels are found from another layer's Python too,
/// and has the image checked for its Python. `has_apt` says that pip itself can come from a package.
pub(super) fn add_implied_keys(layer: &mut Layer, has_apt: bool) {
    let Some(prefix) = layer.prefix.as_ref().filter(|_| !layer.pip.is_empty()) else {
        return;
    };
    // Skip duplicates: a bundle's recipe already has the implied keys.
    let add = |list: &mut Vec<String>, item: String| {
        if !list.contains(&item) {
            list.push(item);
        }
    };
    for (variable, folder) in [
        ("PYTHONPATH", ""),
        ("PYTHONPATH", "/lib/python3/site-packages"),
        ("PATH", "/bin"),
        ("LD_LIBRARY_PATH", "/lib"),
    ] {
        let folders = layer.paths.entry(variable.to_owned()).or_default();
        add(folders, format!("{prefix}{folder}"));
    }
    // The shell would pass over a link to a Python that only the build had. A prebuilt folder may have no link.
    let python = shell_words([format!("{prefix}/bin/python3")]);
    add(
        &mut layer.check,
        format!("if [ -L {python} ]; then {python} --version; else python3 --version; fi"),
    );
    if has_apt {
        add(&mut layer.build_packages, "python3-pip".to_owned());
        layer.build_packages.sort();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_becomes_a_source_that_the_script_does_not_start_in() {
        let pip = "['a @ git+https://h/a@v1', -r /src/own/all/r.txt, b]";
        let text =
            format!("layers: {{l: {{prefix: /opt/l, pip: {pip}, sources: {{own: {{path: .}}}}}}}}");
        let layer = &crate::recipe::from_text(&text).unwrap().layers[0];
        let named: Vec<_> = layer.pip.iter().filter_map(|line| path_in(line)).collect();
        let expected = [("pip.1", ""), ("own", "all/r.txt")];
        assert_eq!(
            named,
            expected.map(|(name, path)| (name.parse().unwrap(), path.into()))
        );
        assert!(matches!(&layer.sources[1].origin, Origin::Git(git) if git.rev == "v1"));
        assert_eq!(layer.first_source().unwrap().as_str(), "own");
    }
}
