//! A layer's `pip`: its requirements, and the keys that they imply.

use std::collections::BTreeSet;

use super::model::Layer;
use super::scope::Scope;
use super::values::List;
use crate::error::Result;
use crate::text::shell_words;

/// The requirements, sorted, since their order means nothing. An empty item is left out, so that a param can hold none.
pub fn requirements(scope: &Scope<'_>, list: &List) -> Result<Vec<String>> {
    let mut requirements = BTreeSet::new();
    for item in list.items() {
        requirements.extend(scope.read(item, requirement)?);
    }
    Ok(requirements.into_iter().collect())
}

/// pip would take a URL, a path or an option too, none of which a lock could pin.
fn requirement(text: &str) -> Result<Option<String>, String> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || " ._-[],<>=!~*+;()'\"".contains(c);
    if text.starts_with(char::is_alphanumeric)
        && text.chars().all(is_allowed)
        && !text.contains(" -")
        && !text.ends_with(".whl")
    {
        return Ok(Some(text.to_owned()));
    }
    Err(format!(
        "`{text}` is not a requirement such as numpy>=2; URLs, paths and options cannot be pinned"
    ))
}

/// Puts the virtual environment on the search paths, so that its wheels are found from another layer's Python too,
/// and has the image checked for its Python. `has_apt` says that pip itself can come from a package.
pub fn add_implied_keys(layer: &mut Layer, has_apt: bool) {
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
    fn only_what_an_index_has_is_a_requirement() {
        for text in ["numpy>=2,<3", "a[b] == 1.*", "a; python_version < '3.12'"] {
            assert_eq!(requirement(text), Ok(Some(text.to_owned())));
        }
        for text in [
            "-e .",
            "./a",
            "a.whl",
            "a @ https://example.org/a",
            "a\n--pre",
            "a --hash=x",
            "a # b",
        ] {
            assert!(requirement(text).is_err(), "{text}");
        }
    }
}
