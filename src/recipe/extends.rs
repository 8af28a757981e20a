//! A recipe with the recipes that it extends, and how their keys merge.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use super::model::{Layer, Need};
use super::scope::Scope;
use super::values::{List, Map, Text, entries};
use super::{parse, written};
use crate::error::{Result, TextFile};
use crate::model::{Name, env_name};
use crate::oci::image::Env;

const MAX_FILES: usize = 8;

pub type RecipeFile = (written::Recipe, Arc<TextFile>);

/// A recipe's file, then the one that it extends, and so on.
pub fn read_chain(path: &Path) -> Result<Vec<RecipeFile>> {
    let mut chain: Vec<RecipeFile> = vec![parse::read(path)?];
    while let Some((written, file)) = chain.last() {
        parse::known_schema(file, &written.schema)?;
        let Some(parent) = &written.extends else {
            break;
        };
        let position = parent.position_in(file);
        if chain.len() == MAX_FILES {
            return Err(position.error(format!(
                "recipes extend each other in a cycle, or more than {MAX_FILES} deep"
            )));
        }
        let folder = file.path.parent().unwrap_or(Path::new(""));
        let path = folder.join(&parent.value);
        if !path.is_file() {
            return Err(position
                .error(format!("there is no file {}", path.display()))
                .help(
                    "a path is relative to the file that says it, and this one can have no param",
                ));
        }
        chain.push(parse::read(&path)?);
    }
    Ok(chain)
}

/// One part of a recipe, as each file of its chain has it. The nearest file that has a key gives its value.
pub struct Merged<'a, T> {
    nearest: (&'a Scope<'a>, &'a T),
    further: Vec<(&'a Scope<'a>, &'a T)>,
}

impl<'a, T> Merged<'a, T> {
    pub fn one(scope: &'a Scope<'a>, part: &'a T) -> Self {
        Self {
            nearest: (scope, part),
            further: Vec::new(),
        }
    }

    /// `parts` has the nearest file's first. Returns `None` if it is empty.
    pub fn new(parts: impl IntoIterator<Item = (&'a Scope<'a>, &'a T)>) -> Option<Self> {
        let mut parts = parts.into_iter();
        Some(Self {
            nearest: parts.next()?,
            further: parts.collect(),
        })
    }

    /// Each file's part, the nearest first.
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = (&'a Scope<'a>, &'a T)> {
        [self.nearest]
            .into_iter()
            .chain(self.further.iter().copied())
    }

    /// The nearest part that `has` something, or else the nearest of all.
    pub fn nearest_with(&self, has: impl Fn(&T) -> bool) -> (&'a Scope<'a>, &'a T) {
        self.parts()
            .find(|(_, part)| has(part))
            .unwrap_or(self.nearest)
    }

    /// A key's value, with the scope of the file that it is in.
    pub fn get<V>(&self, key: fn(&T) -> &Option<V>) -> Option<(&'a Scope<'a>, &'a V)> {
        self.parts()
            .find_map(|(scope, part)| Some((scope, key(part).as_ref()?)))
    }

    /// A key whose own keys merge in turn.
    pub fn section<V>(&self, key: fn(&T) -> &Option<V>) -> Option<Merged<'a, V>> {
        Merged::new(
            self.parts()
                .filter_map(|(scope, part)| Some((scope, key(part).as_ref()?))),
        )
    }

    pub fn read<V, U>(
        &self,
        key: fn(&T) -> &Option<V>,
        read: impl FnOnce(&Scope<'_>, &V) -> Result<U>,
    ) -> Result<Option<U>> {
        self.get(key)
            .map(|(scope, value)| read(scope, value))
            .transpose()
    }

    pub fn maybe<U, E: Display>(
        &self,
        key: fn(&T) -> &Option<Text>,
        convert: impl FnOnce(&str) -> Result<U, E>,
    ) -> Result<Option<U>> {
        self.read(key, |scope, text| scope.read(text, convert))
    }

    pub fn each<U, E: Display>(
        &self,
        key: fn(&T) -> &Option<List>,
        convert: impl Fn(&str) -> Result<U, E>,
    ) -> Result<Option<Vec<U>>> {
        self.read(key, |scope, list| {
            list.items()
                .iter()
                .map(|text| scope.read(text, &convert))
                .collect()
        })
    }

    pub fn words(&self, key: fn(&T) -> &Option<List>) -> Result<Option<Vec<String>>> {
        let (scope, part) = self.nearest_with(|part| key(part).is_some());
        scope.words(key(part))
    }

    /// Variables merge by name.
    pub fn env(&self, key: fn(&T) -> &Option<Map<Text>>) -> Result<Env> {
        self.env_with(key, Scope::text)
    }

    /// Like [`Self::env`], where a value may have a source's revision.
    pub fn env_with_revisions(&self, key: fn(&T) -> &Option<Map<Text>>) -> Result<Env> {
        self.env_with(key, |scope, text| scope.with_revisions().text(text))
    }

    fn env_with(
        &self,
        key: fn(&T) -> &Option<Map<Text>>,
        read: impl Fn(&Scope<'a>, &Text) -> Result<String>,
    ) -> Result<Env> {
        let mut env = Env::new();
        for (scope, part) in self.parts().rev() {
            for (name, value) in entries(key(part)) {
                env.insert(scope.read(name, env_name)?, read(scope, value)?);
            }
        }
        Ok(env)
    }
}

/// Merges the parts that have one name. `named` has the furthest file's first, and the result keeps that order.
pub fn by_name<'a, K: std::hash::Hash + Eq, T>(
    named: Vec<(K, &'a Scope<'a>, &'a T)>,
) -> IndexMap<K, Merged<'a, T>> {
    let mut parts: IndexMap<K, Vec<_>> = IndexMap::new();
    for (name, scope, part) in named {
        parts.entry(name).or_default().insert(0, (scope, part));
    }
    parts
        .into_iter()
        .filter_map(|(name, parts)| Some((name, Merged::new(parts)?)))
        .collect()
}

/// The image of a recipe with no `image.layers`: the `last` layer of each file, the furthest file's first. A layer
/// that was added for an earlier one to depend on ships only if that dependency says so.
pub fn default_image(layers: &IndexMap<Name, Layer>, last: &[Name]) -> Vec<Need> {
    let mut roots: Vec<&Name> = Vec::new();
    for name in last {
        let is_dependency = |root: &&Name| reached(layers, root, true).contains(name);
        if !roots.iter().any(is_dependency) {
            // A root that the new one brings keeps the place that `needs` gives it.
            let brought = reached(layers, name, false);
            roots.retain(|root| !brought.contains(root));
            roots.push(name);
        }
    }
    let need = |name: &Name| {
        Some(Need {
            name: name.clone(),
            position: layers.get(name)?.position.clone(),
        })
    };
    roots.into_iter().filter_map(need).collect()
}

/// The layers that ship with `start`, and, if `with_builds`, the layers that their builds need.
fn reached<'a>(
    layers: &'a IndexMap<Name, Layer>,
    start: &'a Name,
    with_builds: bool,
) -> BTreeSet<&'a Name> {
    let mut seen = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(name) = pending.pop() {
        if let Some(layer) = layers.get(name)
            && seen.insert(name)
        {
            let builds = layer.build_needs.iter().filter(|_| with_builds);
            let needs = layer.needs.iter().chain(&layer.run_needs).chain(builds);
            pending.extend(needs.map(|need| &need.name));
        }
    }
    seen
}
