//! A recipe's matrix: the params that have several values.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;

use super::extends::{RecipeFile, read_chain};
use super::params::Declared;
use super::values::entries;
use crate::error::{Error, Position, Result};
use crate::model::point::{Axes, Point, combinations};

const MAX_VARIANTS: usize = 256;

#[derive(Default)]
pub(super) struct ParamMatrix<'a> {
    /// Each axis is a param, whether `params` has it or not.
    pub declared: Vec<Declared<'a>>,
    axes: Axes,
    position: Option<Position>,
}

impl<'a> ParamMatrix<'a> {
    /// The matrix of the nearest file that has one. `set` leaves an axis one value, and a nearer file's `params`
    /// takes it out.
    pub fn of(chain: &'a [RecipeFile], set: &BTreeMap<String, String>) -> Result<Self> {
        let mut matrix = Self::default();
        let Some(depth) = chain
            .iter()
            .position(|(written, _)| written.matrix.is_some())
        else {
            return Ok(matrix);
        };
        let (written, file) = &chain[depth];
        let nearer_params = chain[..depth]
            .iter()
            .flat_map(|(written, _)| entries(&written.params));
        let fixed = nearer_params.map(|(name, _)| &name.value).collect_vec();
        for (name, values) in entries(&written.matrix) {
            let values = values.items();
            if values.is_empty() {
                return Err(name
                    .position_in(file)
                    .error(format!("`{}` has no values", name.value)));
            }
            if let Some(twin) = values.iter().duplicates_by(|text| &text.value).next() {
                return Err(twin.position_in(file).error("this value is repeated"));
            }
            if let Some(text) = values.iter().find(|text| text.value.contains("${{")) {
                return Err(text
                    .position_in(file)
                    .error("a matrix's values cannot name params")
                    .help("let a param's default name the axis instead"));
            }
            if fixed.contains(&&name.value) {
                continue;
            }
            let values = match set.get(&name.value) {
                Some(value) => vec![value.clone()],
                None => values.iter().map(|text| text.value.clone()).collect(),
            };
            matrix.axes.insert(name.value.clone(), values);
            matrix.declared.push(Declared {
                file,
                name,
                default: None,
            });
            matrix.position.get_or_insert(name.position_in(file));
        }
        Ok(matrix)
    }

    fn error(&self, message: String) -> Error {
        Error {
            position: self.position.clone(),
            ..Error::input(message)
        }
    }

    fn variants(&self) -> Result<Vec<Point>> {
        combinations(&self.axes, MAX_VARIANTS).ok_or_else(|| {
            self.error(format!("the matrix has over {MAX_VARIANTS} variants"))
                .help("fix an axis with --set; what needs no image of its own belongs in a suite's `sweep`")
        })
    }

    /// The one variant, for a command that works with a single image.
    pub fn only_variant(&self) -> Result<Point> {
        let mut variants = self.variants()?;
        if variants.len() == 1 {
            return Ok(variants.remove(0));
        }
        let open = self.axes.iter().filter(|(_, values)| values.len() > 1);
        let flags =
            open.flat_map(|(name, values)| ["--set".to_owned(), format!("{name}={}", values[0])]);
        Err(self
            .error(format!(
                "the recipe has {} variants, and this command takes one",
                variants.len()
            ))
            .help(format!(
                "choose one, as with `{}`",
                crate::text::shell_words(flags)
            )))
    }
}

/// The variants that `set` leaves. A recipe with no matrix has one, which is empty.
pub fn variants(path: &Path, set: &BTreeMap<String, String>) -> Result<Vec<Point>> {
    ParamMatrix::of(&read_chain(path)?, set)?.variants()
}
