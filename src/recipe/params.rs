//! Gives a file's params their values.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use super::listed::{self, LATEST, ListedParam, ListedValue};
use super::scope::{Scope, references};
use super::source;
use super::values::{Map, Text, entries};
use super::written_param::{Listed, Param};
use crate::error::{Error, Result, TextFile};

/// A param as a file declares it.
pub struct Declared<'a> {
    pub file: &'a Arc<TextFile>,
    pub name: &'a Text,
    pub default: Option<&'a Param>,
}

impl<'a> Declared<'a> {
    pub fn all(file: &'a Arc<TextFile>, params: &'a Option<Map<Option<Param>>>) -> Vec<Self> {
        entries(params)
            .iter()
            .map(|(name, default)| Self {
                file,
                name,
                default: default.as_ref(),
            })
            .collect()
    }

    fn error(&self, message: impl Display) -> Error {
        self.name.position_in(self.file).error(message)
    }

    fn is_listed(&self) -> bool {
        matches!(self.default, Some(Param::Listed(_)))
    }

    fn names_any(&self, is_one: impl Fn(&str) -> bool) -> bool {
        let texts = self.default.map(Param::texts).unwrap_or_default();
        texts
            .iter()
            .flat_map(|text| references(&text.value))
            .any(is_one)
    }
}

/// What the listed params of a recipe and of its layer files share.
pub struct Lists<'a> {
    pub latest: &'a dyn Fn(&ListedParam) -> Result<String>,
    /// The values of `--set` for which the recipe has no param. They may be for a layer file's listed params.
    pub for_layer_files: BTreeMap<String, String>,
    /// The names of the listed params that have been declared so far, and those whose values have been used.
    pub declared: RefCell<BTreeSet<String>>,
    pub used: RefCell<Vec<ListedValue>>,
}

/// Whose params these are.
pub enum Owner<'a> {
    /// The function may replace each value.
    Recipe(&'a dyn Fn(&str, String) -> Result<String>),
    /// A file of the layer with this name, and the scope in which its `with` is written.
    Layer(&'a str, &'a Scope<'a>),
}

/// A param that gets its value when it is first used, so that a layer file's page is read only if need be.
pub struct Deferred {
    file: Arc<TextFile>,
    name: Text,
    default: Param,
    given: Option<String>,
    layer: Option<String>,
    pin_names: Vec<String>,
    value: OnceCell<String>,
}

impl Scope<'_> {
    /// Gives each param its value from `given`, or else its default, which may name other params.
    pub fn add_params(
        &mut self,
        mut pending: Vec<Declared<'_>>,
        mut given: BTreeMap<String, String>,
        owner: &Owner<'_>,
    ) -> Result<()> {
        if let Some(param) = pending.get(1000) {
            return Err(param.error("there can be at most 1000 params"));
        }
        while let Some(first) = pending.first() {
            let open: BTreeSet<&str> = pending
                .iter()
                .map(|param| param.name.value.as_str())
                .collect();
            let is_ready = |param: &Declared<'_>| {
                given.contains_key(&param.name.value) && !param.is_listed()
                    || !param.names_any(|name| open.contains(name))
            };
            let Some(index) = pending.iter().position(is_ready) else {
                return Err(first.error("these params depend on each other in a cycle"));
            };
            let param = pending.remove(index);
            self.add_param(&param, given.remove(&param.name.value), owner)?;
        }
        Ok(())
    }

    fn add_param(
        &mut self,
        param: &Declared<'_>,
        given: Option<String>,
        owner: &Owner<'_>,
    ) -> Result<()> {
        let name = &param.name.value;
        if param.is_listed() {
            let mut declared = self.lists.declared.borrow_mut();
            declared.insert(name.clone());
            if let Owner::Layer(layer, _) = owner {
                declared.insert(format!("{layer}.{name}"));
            }
        }
        let value = match (given, param.default) {
            (Some(value), _) if !param.is_listed() => value,
            (given, Some(default)) => {
                let deferred = Deferred::new(param, default, given, owner, self.lists);
                let waits =
                    param.is_listed() || param.names_any(|name| self.deferred.contains_key(name));
                if waits && matches!(owner, Owner::Layer(..)) {
                    self.deferred.insert(name.clone(), Rc::new(deferred));
                    return Ok(());
                }
                deferred.value(self)?.clone()
            }
            (_, None) => {
                return Err(param.error(format!("the param `{name}` has no value"))
                    .help("give it one with `--set`, or for a layer file in `with`; \"\" is the empty value"));
            }
        };
        let value = match owner {
            Owner::Recipe(settle) => settle(name, value)?,
            Owner::Layer(..) => value,
        };
        self.params.insert(name.clone(), value);
        Ok(())
    }

    /// A param's value, if there is such a param.
    pub fn param(&self, name: &str) -> Result<Option<&String>> {
        match self.deferred.get(name) {
            Some(deferred) => deferred.value(self).map(Some),
            None => Ok(self.params.get(name)),
        }
    }
}

impl Deferred {
    fn new(
        param: &Declared<'_>,
        default: &Param,
        given: Option<String>,
        owner: &Owner<'_>,
        lists: &Lists<'_>,
    ) -> Self {
        let name = &param.name.value;
        let mut deferred = Self {
            file: param.file.clone(),
            name: param.name.clone(),
            default: default.clone(),
            given,
            layer: None,
            pin_names: vec![name.clone()],
            value: OnceCell::new(),
        };
        if let Owner::Layer(layer, outer) = owner {
            let label = format!("{layer}.{name}");
            deferred.layer = Some(layer.to_string());
            // A file may be used twice, so its param's bare name does not reach a value that `with` has fixed.
            let is_fixed = deferred.given.as_ref().is_some_and(|value| value != LATEST);
            if is_fixed {
                deferred.pin_names.clear();
            }
            deferred
                .pin_names
                .extend([layer.to_string(), label.clone()]);
            // `with` may have passed on a param of the recipe, which is the name that its user knows.
            let passed_on = outer
                .params
                .iter()
                .filter(|(_, value)| deferred.given.as_ref() == Some(value));
            deferred
                .pin_names
                .extend(passed_on.map(|(name, _)| name.clone()));
            let by_name = lists.for_layer_files.get(name).filter(|_| !is_fixed);
            let set = lists.for_layer_files.get(&label).or(by_name);
            deferred.given = set.cloned().or(deferred.given);
        }
        deferred
    }

    fn value(&self, scope: &Scope<'_>) -> Result<&String> {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let scope = scope.in_file(&self.file);
        let value = match (&self.default, self.default.text(&self.file)) {
            (Param::Listed(written), _) => self.listed_value(&scope, written)?,
            (_, Some(text)) => scope.text(&text)?,
            (_, None) => return Err(scope.error(&self.name, "put this param's value in quotes")),
        };
        Ok(self.value.get_or_init(|| value))
    }

    fn listed_value(&self, scope: &Scope<'_>, written: &Listed) -> Result<String> {
        let param = ListedParam {
            name: self.name.value.clone(),
            layer: self.layer.clone(),
            url: scope.read(&written.list, source::url)?,
            pattern: scope.read(&written.r#match, listed::pattern)?,
            position: scope.position(&written.r#match),
            pin_names: self.pin_names.clone(),
        };
        let asked = match (&self.given, &written.default) {
            (Some(given), _) => given.clone(),
            (None, Some(default)) => scope.text(default)?,
            (None, None) => LATEST.to_owned(),
        };
        let is_latest = asked == LATEST;
        let value = if is_latest {
            (scope.lists.latest)(&param)?
        } else {
            asked
        };
        scope.lists.used.borrow_mut().push(ListedValue {
            param,
            value: value.clone(),
            is_latest,
        });
        Ok(value)
    }
}
