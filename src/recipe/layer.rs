//! Resolves one layer, through the layer files that it uses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::FromStr;

use indexmap::IndexMap;
use itertools::Itertools;

use super::extends::Merged;
use super::model::{AptRepository, Archive, Layer, Need, Source};
use super::params::{Declared, Owner};
use super::scope::{Scope, absolute_glob, boolean, number, shell_variables, word};
use super::secrets::secret_names;
use super::values::{List, Map, Text, entries};
use super::{parse, pip, source, written};
use crate::error::{Position, Result, suggest};
use crate::model::{Name, Prefix, env_name};

const MAX_USES: usize = 8;

/// `position` is where the recipe names the layer.
pub fn resolve(
    name: &Name,
    position: Position,
    written: &Merged<'_, written::Layer>,
) -> Result<Layer> {
    if written
        .parts()
        .any(|(_, part)| part.schema.is_some() || part.params.is_some())
    {
        return Err(position
            .error("`schema` and `params` belong at the top of a file")
            .help("a layer file's values go in `with`"));
    }
    let mut layer = Layer::empty(position.clone());
    let mut for_pip = IndexMap::new();
    merge(
        name,
        written,
        &mut layer,
        &mut for_pip,
        &mut BTreeSet::new(),
        0,
    )?;
    for (name, source) in for_pip {
        if let Some(own) = layer.sources.insert(name, source) {
            return Err(own.position.error("`pip` needs this name for a source"));
        }
    }

    for (key, is_empty) in [
        ("build_needs", layer.build_needs.is_empty()),
        ("run_needs", layer.run_needs.is_empty()),
        ("build_packages", layer.build_packages.is_empty()),
        ("pip", layer.pip.is_empty()),
        ("ccache", !layer.ccache),
    ] {
        if layer.prefix.is_none() && !is_empty {
            let message = format!("`{name}` is a system layer, so it cannot have `{key}`");
            let help = match key {
                "ccache" => "compile in a layer that has a `prefix`",
                _ => "give it a `prefix`, or use `needs` and `packages`",
            };
            return Err(position.error(message).help(help));
        }
    }
    if layer.prefix.is_some() && !layer.packages.is_empty() {
        return Err(position
            .error(format!(
                "`{name}` has a prefix, so it cannot have `packages`"
            ))
            .help("use `build_packages`, or move them to a system layer that this one needs"));
    }
    // No shell reads these values, so a Dockerfile's `PATH: /x:$PATH` would lose the path.
    let mut exports = layer.env.iter().collect_vec();
    for (variable, folders) in &layer.paths {
        exports.extend(folders.iter().map(|folder| (variable, folder)));
    }
    for (variable, value) in exports {
        if let Some(word) =
            shell_variables(value).find(|word| word == variable || *word == "PREFIX")
        {
            return Err(position
                .error(format!(
                    "`{name}` has ${word} in the value of {variable}, where it would not be expanded"
                ))
                .help("write the folder out; `paths` puts folders in front of a variable"));
        }
    }
    if layer.run.is_none() && layer.pip.is_empty() && !layer.secrets.is_empty() {
        return Err(position
            .error(format!("`{name}` has secrets but no `run` or `pip`"))
            .help("the secrets of a `fetch` go in that source"));
    }
    // An object could hold a secret, where no search would find it.
    layer.ccache &= layer.run.is_some() && layer.secrets.is_empty();
    pip::check(&layer)?;
    let is_for_pip = |source: &Name| pip::sources_in(&layer.pip).contains(source);
    if layer.run.is_none() && !layer.sources.is_empty() && !layer.sources.keys().any(is_for_pip) {
        return Err(position
            .error(format!("`{name}` has sources but no `run`"))
            .help("sources do not ship: add a script that installs them"));
    }
    Ok(layer)
}

/// Sets the keys of `written` that are not `taken`, then those of its layer file. A key that is
/// replaced is never resolved, so its paths need not exist. `for_pip` gets the sources that `pip` implies.
fn merge(
    name: &Name,
    written: &Merged<'_, written::Layer>,
    layer: &mut Layer,
    for_pip: &mut IndexMap<Name, Source>,
    taken: &mut BTreeSet<&'static str>,
    depth: usize,
) -> Result<()> {
    macro_rules! take {
        ($key:ident, $scope:ident => $value:expr) => {
            if let Some(($scope, $key)) = written.get(|part| &part.$key)
                && taken.insert(stringify!($key))
            {
                layer.$key = $value;
            }
        };
    }
    take!(prefix, scope => Some(scope.read(prefix, Prefix::from_str)?));
    take!(needs, scope => self::needs(scope, needs.items())?);
    take!(build_needs, scope => self::needs(scope, build_needs.items())?);
    take!(run_needs, scope => self::needs(scope, run_needs.items())?);
    take!(packages, scope => package_names(scope, packages)?);
    take!(build_packages, scope => package_names(scope, build_packages)?);
    take!(pip, scope => pip::lines(scope, pip, for_pip)?);
    take!(repositories, scope => repositories.iter().map(|each| repository(scope, each)).try_collect()?);
    take!(sources, scope => sources.0.iter().map(|(name, each)| source::resolve(scope, name, each)).try_collect()?);
    take!(run, scope => Some(scope.with_revisions().text(run)?));
    take!(secrets, scope => secret_names(scope, secrets.items())?);
    // A layer file's list is what its files need at run time, so the recipe's adds to it.
    for (scope, part) in written.parts() {
        layer.keep.extend(scope.each(&part.keep, absolute_glob)?);
    }
    take!(paths, scope => search_paths(scope, paths)?);
    take!(check, scope => scope.with_revisions().texts(check)?);
    take!(ccache, scope => scope.read(ccache, boolean)?);
    take!(network, scope => scope.read(network, boolean)?);
    if written.get(|part| &part.env).is_some() && taken.insert("env") {
        layer.env = written.env_with_revisions(|part| &part.env)?;
    }

    let Some((scope, used)) = written.get(|part| &part.r#use) else {
        for (scope, part) in written.parts() {
            if let Some((name, _)) = entries(&part.with).first() {
                return Err(scope.error(
                    name,
                    "`with` gives values to a layer file, but there is no `use`",
                ));
            }
        }
        return Ok(());
    };
    if depth == MAX_USES {
        return Err(scope.error(
            used,
            format!("layer files use each other in a cycle, or more than {MAX_USES} deep"),
        ));
    }
    let (inner, file): (written::Layer, _) = parse::read(&source::existing(scope, used)?)?;
    parse::known_schema(&file, &inner.schema)?;
    scope.budget.spend(file.text.len())?;
    let declared = Declared::all(&file, &inner.params);
    let given = given_values(written, &file.path, &declared)?;
    let mut inner_scope = Scope::new(file.clone(), scope.budget, scope.lists);
    inner_scope.add_params(declared, given, &Owner::Layer(name.as_str(), scope))?;
    merge(
        name,
        &Merged::one(&inner_scope, &inner),
        layer,
        for_pip,
        taken,
        depth + 1,
    )
}

/// The values of `with`, by name. Recipes beyond the one with the `use` are skipped: their values were for another
/// file.
fn given_values(
    written: &Merged<'_, written::Layer>,
    used: &Path,
    declared: &[Declared<'_>],
) -> Result<BTreeMap<String, String>> {
    let known = declared.iter().map(|param| &param.name.value).collect_vec();
    let mut given = BTreeMap::new();
    for (scope, part) in written
        .parts()
        .take_while_inclusive(|(_, part)| part.r#use.is_none())
    {
        for (name, value) in entries(&part.with) {
            if !known.contains(&&name.value) {
                let message = format!("{} has no param `{}`", used.display(), name.value);
                return Err(scope.error(name, message).help(suggest(&name.value, known)));
            }
            given
                .entry(name.value.clone())
                .or_insert(scope.text(value)?);
        }
    }
    Ok(given)
}

fn search_paths(scope: &Scope<'_>, paths: &Map<List>) -> Result<BTreeMap<String, Vec<String>>> {
    paths
        .0
        .iter()
        .map(|(name, folders)| Ok((scope.read(name, env_name)?, scope.texts(folders)?)))
        .collect()
}

pub fn needs(scope: &Scope<'_>, names: &[Text]) -> Result<Vec<Need>> {
    names
        .iter()
        .map(|text| {
            Ok(Need {
                name: scope.read(text, Name::from_str)?,
                position: scope.position(text),
            })
        })
        .collect()
}

/// The names, sorted, since their order means nothing. An item may hold several names or none, so that a param can.
fn package_names(scope: &Scope<'_>, list: &List) -> Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for item in list.items() {
        let split = |text: &str| {
            text.split([' ', '\n', '\t', ','])
                .filter(|name| !name.is_empty())
                .map(word)
                .collect::<Result<Vec<_>, _>>()
        };
        names.extend(scope.read(item, split)?);
    }
    Ok(names.into_iter().collect())
}

fn repository(scope: &Scope<'_>, written: &written::Repository) -> Result<AptRepository> {
    let suite = scope.read(&written.suite, word)?;
    let mut components = scope.each(&written.components, word)?;
    if components.is_empty() && !suite.ends_with('/') {
        components.push("main".to_owned());
    }
    let is_trusted = scope.maybe(&written.trusted, boolean)?.unwrap_or(false);
    let archive = match (&written.url, &written.key) {
        (None, None) if !is_trusted => None,
        // A layer file has one `key` for all channels, and a param says which of them are unsigned.
        (Some(url), _) if is_trusted => Some(Archive {
            url: scope.read(url, source::url)?,
            key: None,
        }),
        (Some(url), Some(key)) => Some(Archive {
            url: scope.read(url, source::url)?,
            key: Some(source::download(scope, url, &key.url, &key.sha256)?),
        }),
        _ => {
            let message = "a repository has both `url` and `key`, or neither";
            let help = "with neither, it is a suite of the base's own mirror; an unsigned one has `url` and `trusted: true`";
            return Err(scope.error(&written.suite, message).help(help));
        }
    };
    Ok(AptRepository {
        archive,
        suite,
        components,
        priority: scope.maybe(&written.priority, number)?,
    })
}
